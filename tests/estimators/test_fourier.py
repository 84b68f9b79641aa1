import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.gaussian_process import kernels as sk
from sklearn.kernel_approximation import RBFSampler
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from skrkhs import FourierFeatures, TaylorFeatures
from skrkhs.estimators.base import get_fitted_model
from skrkhs.expansions.fourier import compute_tangent_fraction
from skrkhs.kernels import (
    Anova,
    Cauchy,
    Constant,
    Cosine,
    Delta,
    FourierSeries,
    Gaussian,
    Laplacian,
    Linear,
    Matern,
    Periodic,
    PeriodicSobolev,
    RationalQuadratic,
    Wendland,
)
from skrkhs.kernels.sampling import orthonormalize_rows

X = np.random.default_rng(0).standard_normal((25, 6)) / 2


def estimate_gram(kernel, samples, n_components, seed=0):
    Z = FourierFeatures(
        kernel, n_components=n_components, random_state=seed
    ).fit_transform(samples)
    return Z @ Z.T


@pytest.mark.parametrize(
    "kernel",
    [
        Gaussian([1, 2, 3, np.inf, 1, 1]),
        Gaussian().on([0, 1]),
        *[Matern(2, nu) for nu in (0.01, 0.5, 2.5, np.inf)],
        Laplacian(3),
        Cauchy(),
        RationalQuadratic(1, 0.4),
        Anova(1, [0, 0.2, 0.4, 0.6, 0.8, 1]),
        Periodic([2, 3], [1, 2]).on([4, 1]),
        Cosine([1, -1, 0, 2, 0, 0]),
        Constant(2),
        FourierSeries([1, 0, 2], 3).on(0),
        PeriodicSobolev(1).on(0),
        3 * Gaussian() + Laplacian().on(0) + 1,
        Cosine(2).on(0) * Cosine(1).on(0),
        FourierSeries([0, 1]).on(0) * FourierSeries([0, 1]).on(1),
        (Cauchy() + Cosine()) * (Matern() + 2) ** 2,
        (2 * Gaussian()).exp().normalized(),
        2 * sk.Matern(2.0) + sk.RationalQuadratic(),
    ],
    ids=repr,
)
def test_features_converge_to_kernel(kernel):
    K, estimate = kernel(X), estimate_gram(kernel, X, 40_000)
    assert_allclose(estimate, K, atol=0.04 * K.max())


@pytest.mark.parametrize(("n_components", "n_features"), [(1, 6), (4, 1), (7, 6)])
def test_few_features_are_unbiased(n_components, n_features):
    kernel, samples = Matern() + Gaussian(0.5), X[:3, :n_features]
    estimates = np.array(
        [estimate_gram(kernel, samples, n_components, seed) for seed in range(300)]
    )
    error = 4 * estimates.std(axis=0) / 300**0.5 + 1e-12
    assert (abs(estimates.mean(axis=0) - kernel(samples)) <= error).all()


def test_variance_is_below_independent_sampling():
    pair = np.array([[0.0], [1.0]])
    k, k_doubled = Gaussian()([[0]], [[1], [2]])[0]
    paired_variance, random_phase_variance = (
        (1 + k_doubled - 2 * k**2) / 200,
        (1 + k_doubled / 2 - k**2) / 200,
    )
    assert_allclose(
        [paired_variance, random_phase_variance],
        [0.00199788200447, 0.00349894100223],
        rtol=1e-10,
    )
    assert (
        np.mean(
            [
                (estimate_gram(Gaussian(), pair, 200, s)[0, 1] - k) ** 2
                for s in range(50)
            ]
        )
        < paired_variance / 10
    )


@pytest.mark.parametrize("n_features", [2, 20, 200])
def test_error_is_below_rbf_sampler(n_features, rng):
    samples, kernel = rng.standard_normal((100, n_features)), Gaussian(n_features**0.5)
    Z = RBFSampler(
        gamma=0.5 / n_features, n_components=400, random_state=0
    ).fit_transform(samples)
    errors = [
        np.linalg.norm(K - kernel(samples))
        for K in (estimate_gram(kernel, samples, 400), Z @ Z.T)
    ]
    assert errors[0] < errors[1]


def test_features_are_invariant_to_offset_scale_and_container(rng):
    i = np.arange(50.0)[:, None]
    assert_allclose(
        estimate_gram(Gaussian(), i + 1.7e9, 50),
        estimate_gram(Gaussian(), i, 50),
        atol=1e-12,
    )
    assert_allclose(
        *(FourierFeatures().fit_transform(r) for r in (X, 1e3 * X + 7)), atol=1e-9
    )
    frame = pd.DataFrame({"note": "text", "x": X[:, 0]})
    assert_allclose(
        estimate_gram(Matern().on("x"), frame, 50),
        estimate_gram(Matern(), X[:, :1], 50),
    )
    X_sparse = sparse.random(30, 500, 0.01, random_state=0)
    assert_allclose(
        estimate_gram("rbf", X_sparse, 50),
        estimate_gram("rbf", X_sparse.toarray(), 50),
        atol=1e-12,
    )


@pytest.mark.parametrize(
    "kernel",
    [
        Wendland(),
        Linear(),
        Gaussian() + 0 * Delta(),
        Gaussian().after(np.sin),
        "sigmoid",
    ],
    ids=repr,
)
def test_kernel_without_spectral_measure_raises(kernel):
    with pytest.raises(ValueError, match="no known spectral measure"):
        FourierFeatures(kernel).fit(X)


def test_low_amplitude_term_of_sum_receives_features():
    t = np.arange(0, 40, 1 / 12)[:, None]
    y = 1.5 * t[:, 0] + 3 * np.sin(2 * np.pi * t[:, 0])
    kernel = 2500 * Gaussian(50) + 4 * Gaussian(100) * Periodic()
    model = make_pipeline(FourierFeatures(kernel), Ridge(0.01)).fit(t, y)
    assert abs(model.predict(t) - y).max() < 0.1


def test_float32_features_are_accurate_for_large_phases():
    model, samples = FourierFeatures(Laplacian(1e-3)).fit(X), X.astype(np.float32)
    assert_allclose(
        model.transform(samples), model.transform(samples.astype(float)), atol=1e-6
    )


@pytest.mark.parametrize("transformer_class", [FourierFeatures, TaylorFeatures])
@pytest.mark.parametrize("kernel", ["auto", "rbf"])
def test_fit_applies_weights_without_deduplicating(
    transformer_class, kernel, monkeypatch
):
    monkeypatch.delattr("skrkhs._data.deduplicated.find_unique_rows")
    weights = np.arange(len(X)) % 3
    weighted = transformer_class(kernel).fit(X, sample_weight=weights)
    repeated = transformer_class(kernel).fit(np.repeat(X, weights, axis=0))
    assert_allclose(weighted.transform(X), repeated.transform(X), atol=1e-10)


def test_float32_features_converge_under_heavy_tailed_spectrum():
    kernel, samples = Matern(2.0, nu=0.01), X.astype(np.float32)
    Z = FourierFeatures(kernel, n_components=20_000).fit_transform(samples)
    assert_allclose(Z @ Z.T, kernel(samples), atol=0.04)


def test_tangent_fraction_has_accurate_angle():
    x = np.linspace(-0.5, 0.5, 20_001)
    assert_allclose(np.arctan2(*compute_tangent_fraction(x)), np.pi * x, 0, 1e-15)


@pytest.mark.parametrize("n_samples", [1, 200])
def test_features_match_cosines_and_sines(n_samples, rng):
    model = FourierFeatures(Gaussian(0.1), n_components=101).fit(X)
    queries, fitted = rng.standard_normal((n_samples, 6)), get_fitted_model(model)
    angles = (queries - fitted.origin) @ model.frequencies_.T + fitted.phases
    waves = np.hstack([np.cos(angles), np.sin(angles)[:, :-1]])
    assert_allclose(model.transform(queries), np.sqrt(2 / 101) * waves, atol=1e-13)


@pytest.mark.parametrize("dimension", [20, 39, 40, 300])
def test_orthonormal_rows_match_gram_schmidt(dimension, rng):
    blocks = rng.standard_normal((3, 20, dimension))
    expected = blocks.copy()
    for block in expected:
        for index, row in enumerate(block):
            row -= (block[:index] @ row) @ block[:index]
            row /= np.linalg.norm(row)
    assert_allclose(orthonormalize_rows(blocks), expected, atol=1e-11)
