import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import ExpSineSquared

from skrkhs.diagnostics import check_bochner, check_psd
from skrkhs.kernels import Cauchy, Gaussian, Laplacian, Linear, Matern, Wendland

POINTS_1D = np.random.default_rng(0).uniform(-9, 9, (80, 1))


def evaluate_cosine(x, y):
    return np.cos(np.pi * np.linalg.norm(x - y) / 2)


def evaluate_triangle(r):
    return np.maximum(1 - r, 0)


@pytest.mark.parametrize(
    ("kernel", "side", "min_eigenvalue"),
    [(ExpSineSquared(), 1, -0.33838630233), (evaluate_cosine, 4, -0.906989602068)],
)
def test_periodic_profiles_are_kernels_only_on_the_line(kernel, side, min_eigenvalue):
    accepted, refuted = (
        check_psd(kernel, POINTS_1D),
        check_psd(kernel, side * np.eye(3, 2, -1)),
    )
    assert accepted
    assert accepted.witness is None
    assert not refuted
    assert_allclose(refuted.min_eigenvalue, min_eigenvalue, rtol=1e-10)


def test_the_witness_has_a_negative_squared_norm(data):
    K = np.tanh(data.X @ data.X.T + 1)
    for result in (
        check_psd("precomputed", K),
        check_psd(lambda x, y: np.tanh(x @ y + 1), data.X),
    ):
        assert not result.is_psd
        assert_allclose(result.witness @ K @ result.witness, np.linalg.eigvalsh(K)[0])


def test_negative_eigenvalue_is_detected_despite_large_diagonal_entry():
    K = np.array([[1e20, 0, 0], [0, 1, 2], [0, 2, 1]])
    witness = check_psd("precomputed", K).witness
    assert_allclose(witness @ K @ witness, -1)


def test_asymmetric_similarity_is_not_psd():
    result = check_psd(lambda x, y: 1.0 * (x >= y), [[0], [1]])
    assert (result.is_psd, result.is_symmetric) == (False, False)


def test_rounding_error_does_not_fail_psd_check(data):
    assert check_psd("precomputed", Gaussian(9)(data.X).astype(np.float32))
    assert check_psd(Gaussian(), np.repeat(30 * data.X[:4], 3, axis=0))
    assert check_psd(Linear(0), data.X * np.geomspace(1e-9, 1e9, 150)[:, None])


@pytest.mark.parametrize(
    ("profile", "max_valid_dimension", "scale"),
    [
        (evaluate_triangle, 1, 1e-6),
        (evaluate_triangle, 1, 1),
        (evaluate_triangle, 1, 1e6),
        (lambda r: evaluate_triangle(r) ** 2, 3, 1e6),
        (lambda r: np.cos(np.pi * r / 2), 1, 1e-6),
        (np.sinc, 3, 1e6),
        (lambda r: np.exp(-2 * np.sin(r) ** 2), 1, 1),
        (lambda r: np.exp(-(r**2.1)), 0, 1e-6),
        (lambda r: 1.0 * (r < 1), 0, 1),
        (lambda r: np.exp(-r) - 0.1, 0, 1e6),
    ],
)
def test_bochner_result_depends_on_dimension(profile, max_valid_dimension, scale):
    def evaluate_scaled(r):
        return profile(r / scale)

    assert max_valid_dimension == 0 or check_bochner(
        evaluate_scaled, max_valid_dimension
    )
    assert not check_bochner(evaluate_scaled, max_valid_dimension + 1)


@pytest.mark.parametrize(
    ("kernel", "dimension"),
    [
        (Gaussian(3), 50),
        (Matern(nu=0.5), 50),
        (Cauchy(), 1),
        (Wendland(2, 0), 2),
        (2 + Gaussian(), 10),
    ],
    ids=repr,
)
def test_valid_kernels_are_accepted(kernel, dimension):
    assert check_bochner(kernel, dimension).witness is None


def test_spectral_density_matches_reference_values():
    result = check_bochner(evaluate_triangle, 2)
    at_seven, at_witness = np.interp(
        [7, result.witness], result.frequencies, result.density
    )
    assert_allclose(at_seven, -0.000531714196724, rtol=1e-3)
    assert at_witness < 0
    normal = check_bochner(Gaussian(2), 3)
    expected = (2 / np.pi) ** 1.5 * np.exp(-2 * normal.frequencies**2)
    assert_allclose(normal.density, expected, atol=1e-9)


@pytest.mark.parametrize("kernel", [Laplacian(), Gaussian([1, 2]), Linear()], ids=repr)
def test_bochner_raises_for_non_radial_kernel(kernel):
    with pytest.raises(ValueError, match="not a function of the Euclidean distance"):
        check_bochner(kernel, 2)
