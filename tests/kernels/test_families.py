"""Each further kernel_class's values, against its definition, and its refusals."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import kernels as sk
from sklearn.metrics.pairwise import haversine_distances
from sklearn.preprocessing import scale

from skrkhs import RepresenterRidge, RKHSFunction
from skrkhs.kernels import (
    Anova,
    Brownian,
    BrownianBridge,
    Cauchy,
    Cosine,
    Delta,
    FourierSeries,
    Gaussian,
    Hamming,
    Laplacian,
    Linear,
    Matern,
    PeriodicSobolev,
    Radial,
    RationalQuadratic,
    Series,
    Spectrum,
    Spline,
    Tanimoto,
    Wendland,
    tunable,
)
from skrkhs.testing import check_kernel

X = np.random.default_rng(0).uniform(size=(15, 3))
D = X[:, None] - X


@pytest.mark.parametrize(
    ("kernel", "x", "y", "expected"),
    [
        (RationalQuadratic(2, 1.5), [0], [1], 0.886863621074),
        (Wendland(2, smoothness=2), [0, 0], [0.6, 0.8], 0.108072916667),
        (PeriodicSobolev(2), [0.3], [0], -0.000448611111111),
        (Spline(), [0.2], [0.7], 0.0126666666667),
        (Spectrum(2), "abab", "bab", 3),
        (Tanimoto(), [1, 1, 0], [0, 1, 1], 0.333333333333),
        (Tanimoto(), [0, 0], [0, 0], 1),
        (Linear(0).normalized(), [0, 0], [0, 0], 0),
    ],
)
def test_reference_values(kernel, x, y, expected):
    assert_allclose(kernel([x], [y]), [[expected]], rtol=1e-10)


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (Cauchy(2), sk.RationalQuadratic(2**0.5, 1)(X)),
        (RationalQuadratic(0.5, 0.2), sk.RationalQuadratic(0.5, 0.2)(X)),
        (RationalQuadratic(1, 1e13), sk.RBF()(X)),
        (Wendland(1, 0), np.maximum(1 - cdist(X, X), 0) ** 2),
        (Wendland([1, np.inf, np.inf], 0), 1 - abs(D[..., 0])),
        (Anova([1, 2, 3], 0.3), np.prod(0.7 + 0.3 * np.exp(-abs(D) / [1, 2, 3]), -1)),
        (Anova(2, 1), Laplacian(2)(X)),
        (Cosine([1, -2, 0]), np.cos(D @ [1, -2, 0])),
        (FourierSeries([1, 0, 2], 3).on(0), 1 + 2 * np.cos(4 * np.pi * D[..., 0] / 3)),
        (Brownian().on(0), np.minimum(X[:, :1], X[:, 0])),
        (
            BrownianBridge(2).on(0),
            np.minimum(X[:, :1], X[:, 0]) - X[:, :1] * X[:, 0] / 2,
        ),
        (Series(np.exp, [1, 2, 3]), np.exp(X) * [1, 2, 3] @ np.exp(X).T),
        (Linear(0).exp().normalized(), sk.RBF()(X)),
        (Gaussian().after(np.log), sk.RBF()(np.log(X))),
    ],
    ids=lambda value: "" if isinstance(value, np.ndarray) else repr(value),
)
def test_values_match_definition(kernel, expected):
    assert_allclose(kernel(X), expected, atol=1e-12)


@pytest.mark.parametrize("order", [2, 3, 12, 60])
def test_sobolev_kernel_matches_fourier_series(order):
    j = np.arange(1.0, 20_000)
    terms = (
        2
        * np.cos(2 * np.pi * D[0, :, :1] * j / 0.4)
        * (2 * np.pi * j) ** (-2.0 * order)
    )
    K = PeriodicSobolev(order, 0.4).on(0)(X)
    assert_allclose(K[0], terms.sum(axis=1), atol=1e-12 * K.max())


@pytest.mark.parametrize(
    "kernel",
    [
        Cauchy(),
        Wendland(9),
        Anova(),
        Cosine(0.7),
        FourierSeries([1, 1], 7.3),
        PeriodicSobolev(1, 7.3),
    ],
    ids=repr,
)
def test_unix_timestamps_cause_no_cancellation(kernel):
    t = np.arange(50.0)[:, None]
    assert_allclose(kernel(t + 1.7e9), kernel(t), atol=1e-12)


@pytest.mark.parametrize("nu", [0.01, 0.8, 4, 29.5])
def test_interpolated_matern_matches_direct_evaluation(nu):
    x = np.append(0, np.geomspace(1e-9, 1e4, 499))[:, None]
    large, small = (
        Matern(1, nu)(samples, eval_gradient=True) for samples in (x, x[::5])
    )
    for kernel, expected in zip(large, small, strict=True):
        assert_allclose(kernel[::5, ::5], expected, atol=1e-12)


def test_on_sphere_uses_chordal_distance(rng):
    places = rng.uniform([-90, -400], [90, 400], (30, 2))
    chords = 2 * 6371 * np.sin(haversine_distances(np.radians(places)) / 2)
    frame = pd.DataFrame({"lon": places[:, 1], "name": "x", "lat": places[:, 0]})
    K = Cauchy(3000).on_sphere(["lat", "lon"])(frame)
    assert_allclose(K, 1 / (1 + (chords / 3000) ** 2), atol=1e-12)


@given(
    st.lists(st.text("ab\0é😀 ", max_size=40), min_size=2, max_size=8),
    st.sampled_from([1, 2, 3, 30]),
)
def test_spectrum_kernel_counts_substrings(texts, k):
    counts = [Counter(t[i : i + k] for i in range(len(t) - k + 1)) for t in texts]
    K = np.array([[sum(a[u] * b[u] for u in a) for b in counts] for a in counts])
    assert_array_equal(Spectrum(k)(texts), K)
    assert_array_equal(Spectrum(k)(texts[:1], texts[1:]), K[:1, 1:])
    assert_array_equal(Spectrum(k)(texts[1:], texts[:1]), K[1:, :1])


def test_spectrum_kernel_is_exact_on_long_texts():
    assert Spectrum(1)(["a" * 10_001])[0, 0] == 10_001**2


@pytest.mark.parametrize("density", [0.01, 0.5])
def test_tanimoto_matches_jaccard_index(density, rng):
    bits = rng.uniform(size=(40, 300)) < density
    for samples in (bits, sparse.csr_array(bits)):
        assert_allclose(
            Tanimoto()(samples), 1 - cdist(bits, bits, "jaccard"), atol=1e-15
        )


def test_categories_match_by_value_in_every_column():
    left = [["red", 1], ["red", 2], ["new", 1]]
    right = [["red", 1], ["blue", 1], ["other", 2]]
    differing = np.array([[0, 1, 2], [1, 2, 1], [1, 1, 2]])
    assert_array_equal(Delta()(left, right), differing == 0)
    assert_allclose(Hamming(2)(left, right), np.exp(-differing / 2))


@pytest.mark.parametrize(
    ("kernel", "samples", "message"),
    [
        (Brownian(), [[-0.5]], "-0.5 is outside the domain of Brownian"),
        (Spline(), [[-1]], "outside the domain of Spline"),
        (BrownianBridge(2), [[2.5]], "from 0 to 2"),
        (Brownian(), X, "takes one column"),
        (PeriodicSobolev(1.5), [[0]], "order"),
        (FourierSeries([1, -1]), [[0]], "weights must be a finite non-negative"),
        (Series(np.exp, [1, -1, 1]), X, "weights must be a finite non-negative"),
        (Series(np.exp, [1, 1]), X, "basis gives 3 columns"),
        (Anova(weight=1.5), X, "weight must be from 0 to 1"),
        (Anova(weight=-0.5), X, "weight"),
        (Wendland(smoothness=3), X, "smoothness"),
        (RationalQuadratic(alpha=0), X, "alpha"),
        (Cosine(np.nan), X, "frequency"),
        (Spectrum(0), ["a"], "k must be"),
        (Spectrum(), X, "list of strings"),
        (Delta(), [[2**53], [2**53 + 1]], "as strings"),
        (Gaussian().on_sphere([0, 1]), [[120, 40]], "latitude first"),
        (Gaussian().on_sphere([0]), X, "two columns"),
        (Gaussian().after(scale), X, "each row on its own"),
        (Gaussian().after(np.transpose), X, "one row for each"),
        (
            Gaussian().after(lambda X: np.where(X > 0.5, X, np.nan)),
            X,
            "outside its domain",
        ),
        (Linear().exp().normalized(), [[1e3]], "overflows"),
    ],
)
def test_invalid_parameter_or_input_raises(kernel, samples, message):
    with pytest.raises(ValueError, match=message):
        kernel(samples)


def test_transform_does_not_modify_input():
    samples = X.copy()
    Gaussian().after(lambda X: np.log(X, out=X))(samples)
    assert_array_equal(samples, X)


@pytest.mark.parametrize("function", [np.abs, np.floor])
def test_non_analytic_transform_gradient_raises(function):
    f = RKHSFunction(Gaussian().after(function), X, np.ones(15))
    with pytest.raises(NotImplementedError, match="complex"):
        f.gradient(X)


class PoweredExponential(Radial):
    hyperparameter_power = tunable("power")

    def __init__(
        self,
        length_scale=1.0,
        power=1.5,
        length_scale_bounds=(0.1, 9),
        power_bounds=(0.1, 2),
    ):
        super().__init__(length_scale, length_scale_bounds)
        self.power, self.power_bounds = power, power_bounds

    def profile(self, squares):
        return 2 * np.exp(-(squares ** (self.power / 2)))

    def slope(self, squares):
        rate = np.where(squares > 0, squares, 1) ** (self.power / 2 - 1)
        return self.power * rate * self.profile(squares)

    def sensitivity(self, squares, name):
        t = squares ** (self.power / 2)
        return -t * np.log(np.where(t > 0, t, 1)) * self.profile(squares)


class Triangle(Gaussian):
    def profile(self, squares):
        return np.maximum(1 - np.sqrt(squares), 0)


def test_custom_radial_kernel_implements_protocol(rng, textbook_ridge):
    kernel, samples = PoweredExponential([1.0, 2.0, 3.0]), rng.uniform(size=(700, 3))
    check_kernel(kernel, X)
    K = 2 * np.exp(-(cdist(samples / [1, 2, 3], samples / [1, 2, 3]) ** 1.5))
    model = RepresenterRidge(kernel=kernel).fit(samples, samples[:, 0])
    assert_allclose(
        model.predict(samples), textbook_ridge(K, K, samples[:, 0], 1), atol=1e-8
    )


def test_subclass_inherits_no_formula_or_psd_guarantee():
    assert_allclose(Triangle()(X), np.maximum(1 - cdist(X, X), 0), atol=1e-12)
    grid = np.mgrid[:12, :12].reshape(2, -1).T * 0.7
    with pytest.raises(ValueError, match="not positive semidefinite"):
        RepresenterRidge(1e-9, kernel=Triangle()).fit(grid, grid[:, 0])


def test_batch_dependent_transform_raises_on_sorted_input():
    with pytest.raises(ValueError, match="each row on its own"):
        Gaussian().after(lambda Z: Z / Z.max())(np.sort(X[:, :1], axis=0))


def test_check_kernel_accepts_domain_boundary_and_sparse_input():
    check_kernel(BrownianBridge(), np.linspace(0, 1, 20)[:, None])
    check_kernel(Tanimoto(), sparse.csr_array(X))
