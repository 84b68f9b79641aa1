import pickle
import re

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.datasets import load_wine
from sklearn.decomposition import PCA, KernelPCA
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from skrkhs import MercerFeatures, RepresenterRidge
from skrkhs.kernels import Cosine, Gaussian, Laplacian, Linear, Matern, Polynomial
from skrkhs.measures import Normal

pytestmark = pytest.mark.parametrize("solver", ["auto", "dense", "pivoted"])


def test_reference_values(solver):
    model = MercerFeatures(Gaussian(), n_components=2, solver=solver)
    model.fit([[0], [1], [2]], sample_weight=[2, 1, 1])
    assert model.eigenvalues_[0] == pytest.approx(0.6586191395, rel=1e-9)
    assert model.truncation_error([[0.5]]) == pytest.approx(0.0749030848452, rel=1e-9)


def test_centered_features_match_kernel_pca(solver, data):
    model = MercerFeatures("rbf", n_components=50, center=True, solver=solver).fit(
        data.X
    )
    reference = KernelPCA(50, kernel="rbf", eigen_solver="dense").fit(data.X)
    assert_allclose(model.eigenvalues_, reference.eigenvalues_ / 150, atol=1e-12)
    assert_allclose(
        abs(model.transform(data.T)), abs(reference.transform(data.T)), atol=1e-8
    )


@pytest.mark.parametrize("n_components", [None, 0.9, 0.999])
def test_linear_kernel_matches_pca(solver, n_components, rng):
    X = rng.standard_normal((700, 6)) * [9, 5, 2, 1, 0.5, 0.1] + 20
    model = MercerFeatures(
        "linear", n_components=n_components, center=True, solver=solver
    )
    reference = PCA(n_components)
    assert_allclose(
        abs(model.fit_transform(X)), abs(reference.fit_transform(X)), atol=1e-8
    )
    assert_allclose(
        model.explained_variance_ratio_, reference.explained_variance_ratio_, atol=1e-11
    )


@pytest.mark.parametrize("kernel", [Gaussian(), Laplacian()], ids=repr)
@pytest.mark.parametrize("center", [False, True])
def test_ridge_on_all_components_matches_representer_ridge(
    solver, kernel, center, data
):
    features = MercerFeatures(kernel, n_components=150, center=center, solver=solver)
    pipeline = make_pipeline(features, Ridge(0.01)).fit(data.X, data.y)
    direct = RepresenterRidge(0.01, kernel=kernel).fit(data.X, data.y)
    assert_allclose(pipeline.predict(data.T), direct.predict(data.T), atol=1e-8)


@pytest.mark.parametrize("kernel", [Gaussian(2.0), Matern(nu=0.5)], ids=repr)
@pytest.mark.parametrize("center", [False, True])
def test_eigenfunctions_are_orthonormal_and_error_matches_residual(
    solver, kernel, center, rng
):
    X, X_test = rng.standard_normal((800, 2)), 2 * rng.standard_normal((30, 2))
    weights = rng.integers(0, 4, 800)
    probabilities = weights / weights.sum()
    model = MercerFeatures(kernel, n_components=20, center=center, solver=solver)
    Z = model.fit_transform(X, sample_weight=weights)
    phi = model.eigenfunctions(X)
    assert_allclose(phi.T @ (probabilities[:, None] * phi), np.eye(20), atol=1e-8)
    assert_allclose(Z, phi * np.sqrt(model.eigenvalues_), atol=1e-12)

    mean = center * kernel(X_test, X) @ probabilities
    K = (
        kernel(X_test)
        - mean
        - mean[:, None]
        + center * probabilities @ kernel(X) @ probabilities
    )
    residual = K - model.transform(X_test) @ model.transform(X_test).T
    assert_allclose(model.truncation_error(X_test), residual.diagonal(), atol=1e-10)
    assert np.linalg.eigvalsh(residual)[0] > -1e-10
    trace = model.eigenvalues_.sum() + probabilities @ model.truncation_error(X)
    assert_allclose(model.explained_variance_ratio_, model.eigenvalues_ / trace)


@pytest.mark.parametrize("kernel", [Gaussian(), Laplacian()], ids=repr)
def test_fractional_n_components_reaches_trace_fraction(solver, kernel, rng):
    X = rng.standard_normal((900, 2))
    model = MercerFeatures(kernel, n_components=0.9, solver=solver)
    Z = model.fit_transform(X)
    assert_allclose(Z, model.transform(X), atol=1e-9)
    trace_fractions = np.cumsum((Z**2).mean(axis=0))
    assert trace_fractions[-2] <= 0.9 < trace_fractions[-1]


def test_weights_match_shuffled_rescaled_duplicates(solver, rng):
    X, weights = rng.standard_normal((700, 3)), rng.integers(0, 3, 700)
    model = MercerFeatures(n_components=10, solver=solver)
    expected = model.fit(X, sample_weight=weights).transform(X)
    X_rescaled = X * [1, 1e3, 1e-3] + 50
    model.fit(rng.permutation(np.repeat(X_rescaled, weights, axis=0)))
    assert_allclose(model.transform(X_rescaled), expected, atol=1e-7)


def test_precomputed_matrix_matches_kernel_pca(solver, data):
    K, K_test = Matern()(data.X), Matern()(data.T, data.X)
    model = MercerFeatures("precomputed", n_components=60, center=True, solver=solver)
    expected = KernelPCA(60, kernel="precomputed").fit(K).transform(K_test)
    assert_allclose(abs(model.fit(K).transform(K_test)), abs(expected), atol=1e-8)
    with pytest.raises(ValueError, match=r"k\(x, x\)"):
        model.truncation_error(K_test)


def test_float32_round_off_does_not_increase_rank(solver, data):
    K = (data.X @ data.X.T).astype(np.float32)
    assert MercerFeatures("precomputed", solver=solver).fit(K).n_components_ == 3


@pytest.mark.parametrize("n_components", [0, -1, 1.0, 2.5, "all", True])
def test_invalid_n_components_raises(solver, n_components, data):
    with pytest.raises(ValueError, match="n_components"):
        MercerFeatures(n_components=n_components, solver=solver).fit(data.X)


def test_centering_identical_samples_raises(solver):
    with pytest.raises(ValueError, match="no variance"):
        MercerFeatures(center=True, solver=solver).fit(np.ones((9, 2)))


@pytest.mark.parametrize("offset", [0, [5e5, 5e6, 0], 1e7])
def test_linear_kernel_matches_pca_with_large_offset(solver, offset, rng):
    X = rng.standard_normal((600, 3)) * [3, 2, 1]
    Z = (
        MercerFeatures("linear", center=True, solver=solver)
        .fit(X + offset)
        .transform(X + offset)
    )
    assert_allclose(abs(Z), abs(PCA().fit_transform(X)), atol=1e-7)


@pytest.mark.parametrize("kernel", [Linear(), Polynomial(2)], ids=repr)
def test_unscaled_features_retain_all_components(solver, kernel):
    X, y = load_wine(return_X_y=True)
    features = MercerFeatures(kernel, n_components=None, solver=solver)
    pipeline = make_pipeline(features, Ridge(solver="svd")).fit(X, y)
    direct = RepresenterRidge(kernel=kernel).fit(X, y)
    assert_allclose(pipeline.predict(X), direct.predict(X), atol=1e-7)


def test_none_degree_and_coef0_use_defaults(solver, data):
    model = MercerFeatures("poly", degree=None, coef0=None, solver=solver)
    Z = model.fit_transform(data.X)
    assert_allclose(Z @ Z.T, (data.X @ data.X.T / 3 + 1) ** 3, atol=1e-9)


@pytest.mark.parametrize(
    "params",
    [
        {"center": True},
        {"kernel": "linear"},
        {"kernel": "precomputed", "center": True},
        {"kernel": Cosine(), "measure": Normal()},
    ],
    ids=str,
)
def test_pickle_round_trips_without_internal_classes(solver, params, data):
    X = data.X[:20, :1]
    if params.get("kernel") == "precomputed":
        X = Gaussian()(X)
    model = MercerFeatures(n_components=2, solver=solver, **params).fit(X)
    content = pickle.dumps(model)
    assert not re.search(rb"skrkhs\.(_|estimators|models|spectrum)", content)
    assert_allclose(pickle.loads(content).transform(X), model.transform(X), rtol=0)
