"""Each kernel against a closed form, a reference value or scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.special import gamma, kv
from sklearn.gaussian_process import kernels as sk
from sklearn.metrics import pairwise

from skrkhs.kernels import (
    Constant,
    Gaussian,
    Laplacian,
    Linear,
    Matern,
    Periodic,
    Polynomial,
)

SCALES = [0.5, 1.0, 3.0]
EQUIVALENTS = [
    (Gaussian(2.0), sk.RBF(2.0)),
    (Gaussian(SCALES), sk.RBF(SCALES)),
    *[(Matern(SCALES, nu), sk.Matern(SCALES, nu=nu)) for nu in (0.5, 1.5, 2.5, np.inf)],
    (Constant(3.0), sk.ConstantKernel(3.0)),
    (2 * Gaussian() + 1, 2 * sk.RBF() + 1),
    (Matern() ** 3 * Gaussian(2.0), sk.Matern() ** 3 * sk.RBF(2.0)),
]


@pytest.mark.parametrize(("kernel", "reference"), EQUIVALENTS, ids=repr)
def test_values_and_gradients_match_scikit_learn(kernel, reference, data):
    assert_allclose(kernel.theta, reference.theta)
    assert_allclose(kernel.bounds, reference.bounds)
    assert kernel.get_params().keys() == reference.get_params().keys()
    assert_allclose(kernel(data.X, data.T), reference(data.X, data.T), atol=1e-13)
    for actual, expected in zip(
        kernel(data.T, eval_gradient=True),
        reference(data.T, eval_gradient=True),
        strict=True,
    ):
        assert_allclose(actual, expected, atol=1e-12)


@pytest.mark.parametrize(
    ("kernel", "reference"),
    [
        (Gaussian(), sk.RBF()),
        (Matern(nu=0.5), sk.Matern(nu=0.5)),
        (Laplacian(2.0), lambda *XY: pairwise.laplacian_kernel(*XY, gamma=0.5)),
        (Linear(4.0), sk.DotProduct(2.0)),
        (
            Polynomial(5, 0.1, 2.0),
            lambda *XY: pairwise.polynomial_kernel(*XY, degree=5, gamma=0.1, coef0=2),
        ),
    ],
)
def test_tiled_matrix_matches_scikit_learn(kernel, reference, rng):
    X, Y = rng.standard_normal((1100, 3)), rng.standard_normal((700, 3))
    K = kernel(X)
    assert_array_equal(K, K.T)
    assert_allclose(K, reference(X), atol=1e-11)
    assert_allclose(kernel(Y, X), reference(Y, X), atol=1e-11)


@pytest.mark.parametrize(
    ("kernel", "x", "expected"),
    [
        (Matern(2.0, nu=0.8), [1.0], 0.695766579286),
        (Matern(2.0, nu=200), [1.0], 0.881977864764),
        (Periodic(2.0), [0.3, 0.4], 0.458631374528),
    ],
)
def test_reference_values(kernel, x, expected):
    assert kernel([np.zeros(len(x))], [x]).item() == pytest.approx(expected, rel=1e-11)


@given(st.floats(0.01, 60), st.floats(0.01, 20))
def test_matern_matches_bessel_formula(nu, distance):
    z = np.sqrt(2 * nu) * distance
    expected = 2 ** (1 - nu) / gamma(nu) * z**nu * kv(nu, z)
    assert Matern(nu=nu)([[0]], [[distance]]).item() == pytest.approx(
        expected, abs=1e-12
    )


def test_univariate_periodic_matches_exp_sine_squared(data):
    kernel = Periodic(0.7, 2.0, periodicity_bounds=(1e-5, 1e5))
    K, gradient = kernel(data.T[:, :1], eval_gradient=True)
    expected = sk.ExpSineSquared(0.7, 2.0)(data.T[:, :1], eval_gradient=True)
    assert_allclose(K, expected[0], atol=1e-13)
    assert_allclose(gradient, expected[1], atol=1e-11)


@pytest.mark.parametrize("kernel_class", [Gaussian, Matern, Laplacian, Periodic])
def test_infinite_length_scale_ignores_feature(kernel_class, data):
    kernel = kernel_class([1.0, np.inf, 2.0])
    assert_allclose(
        kernel(data.T), kernel_class([1.0, 2.0])(data.T[:, ::2]), atol=1e-14
    )
    assert_allclose(kernel.theta, np.log([1, 2]))
    assert_allclose(kernel.clone_with_theta([0, 0]).length_scale, [1, np.inf, 1])


@pytest.mark.parametrize(
    "kernel",
    [Gaussian(), Matern(nu=0.5), Laplacian(), Polynomial(), Periodic()],
    ids=repr,
)
@pytest.mark.parametrize("n_features", [5, 400])
def test_sparse_values_match_dense(kernel, n_features):
    X = sparse.random(
        60, n_features, density=3 / n_features, format="csr", random_state=0
    )
    dense = X.toarray()
    for left, right in [(X, X), (X, dense), (dense, X)]:
        assert_allclose(kernel(left, right), kernel(dense), atol=1e-12)
    assert_allclose(
        kernel(X, eval_gradient=True)[1],
        kernel(dense, eval_gradient=True)[1],
        atol=1e-11,
    )


@given(
    offset=st.sampled_from([0, 1e3, 1e9, 1e15]),
    std=st.sampled_from([1e-9, 1e-3, 1, 1e3]),
    unit=st.sampled_from([1e-200, 0.3, 1e200]),
    seed=st.integers(0, 99),
)
def test_distances_are_accurate_at_any_offset(offset, std, unit, seed):
    rng = np.random.default_rng(seed)
    X = unit * (offset * rng.integers(-1, 2, (40, 2)) + std * rng.random((40, 2)))
    gaps = (X[:, None] - X) / unit
    s = np.sqrt((gaps**2).sum(axis=-1))
    assert_allclose(Gaussian(unit)(X, X), np.exp(-(s**2) / 2), atol=1e-11)
    assert_allclose(Matern(unit, 0.5)(X, X), np.exp(-s), atol=1e-11)
    assert_allclose(
        Matern(unit)(X, X), (1 + 3**0.5 * s) * np.exp(-(3**0.5) * s), atol=1e-11
    )
    assert_allclose(Laplacian(unit)(X, X), np.exp(-abs(gaps).sum(axis=-1)), atol=1e-14)


@pytest.mark.parametrize("nu", [0.3, 0.5, 1.5, 2.5, 7, 100, np.inf])
def test_overflowing_distances_give_zero(nu):
    assert_allclose(Matern(nu=nu)([[0], [1e200], [-1e300]]), np.eye(3), atol=1e-15)
