"""Fits above STREAMING_MIN_SAMPLES, which process X in chunks."""

import importlib
import pickle
import pkgutil
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss
from sklearn.model_selection import KFold
from threadpoolctl import threadpool_limits

import skrkhs
from skrkhs import (
    MercerFeatures,
    RepresenterClassifier,
    RepresenterClassifierCV,
    RepresenterRegressor,
    RepresenterRidge,
    RepresenterRidgeCV,
)
from skrkhs._data.deduplication import find_unique_rows
from skrkhs.kernels import Brownian, Gaussian, Matern

N_SAMPLES = 23_000
# The tests that make many passes lower STREAMING_MIN_SAMPLES to this.
LOW_THRESHOLD = 4000


def make_dataset(n_samples, rng):
    X = rng.standard_normal((n_samples, 3))
    y = np.sin(X[:, 0]) + X[:, 1] + 0.3 * rng.standard_normal(n_samples)
    return X, y, rng.random(n_samples)


@pytest.fixture
def large_dataset(rng):
    return make_dataset(N_SAMPLES, rng)


@pytest.fixture(scope="module")
def package_modules():
    """Every module, since one imported during a patch would keep the patched value."""
    infos = pkgutil.walk_packages(skrkhs.__path__, "skrkhs.")
    return [importlib.import_module(info.name) for info in infos]


@pytest.fixture
def low_threshold(package_modules, monkeypatch):
    for module in package_modules:
        if "STREAMING_MIN_SAMPLES" in vars(module):
            monkeypatch.setattr(module, "STREAMING_MIN_SAMPLES", LOW_THRESHOLD)


@pytest.fixture
def small_dataset(low_threshold, rng):
    """A data set that is streamed because it exceeds LOW_THRESHOLD."""
    return make_dataset(LOW_THRESHOLD + 600, rng)


@pytest.fixture
def disable_streaming(monkeypatch):
    """Return a function that makes subsequent fits use the in-memory code path."""
    return lambda: monkeypatch.setattr(
        "skrkhs.spectrum.nystroem.STREAMING_MIN_SAMPLES", 10**6
    )


@pytest.mark.parametrize("solver", ["auto", "primal"])
@pytest.mark.parametrize(("gamma", "alpha"), [(0.3, 0), (0.3, [0.1, 9]), (0.01, 1e-3)])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_ridge_matches_nystroem_ridge_pipeline(
    solver, gamma, alpha, fit_intercept, small_dataset
):
    X, y, weights = small_dataset
    y = np.column_stack([y, 50 - y])
    model = RepresenterRidge(
        alpha,
        kernel="rbf",
        gamma=gamma,
        n_components=30,
        solver=solver,
        fit_intercept=fit_intercept,
    ).fit(X, y, weights)
    Z = Nystroem(gamma=gamma, n_components=30).fit(model.X_fit_).transform(X)
    ridge = Ridge(np.full(2, alpha), fit_intercept=fit_intercept, solver="svd")
    assert_allclose(model.predict(X), ridge.fit(Z, y, weights).predict(Z), atol=1e-6)


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_streamed_trend_and_uncertainty_match_in_memory_fit(
    fit_intercept, large_dataset, disable_streaming
):
    X, y, weights = large_dataset
    flag, rare = X[:, 2] > 0, np.arange(N_SAMPLES) % 11_000 == 5
    X = np.column_stack([X, flag, ~flag, rare, 0 * y, 0 * y + 3, 1e6 + X[:, 0] ** 2])
    model = RepresenterRidge(
        kernel=Matern().on([0, 1]),
        n_components=X[:20],
        trend=list(range(2, 9)),
        fit_intercept=fit_intercept,
    )
    streamed = pickle.loads(pickle.dumps(clone(model).fit(X, y, weights)))
    disable_streaming()
    model.fit(X, y, weights)
    assert len(streamed._model.training.X) < len(model._model.training.X)
    for compute_output in [
        lambda m: m.predict(X[:9], return_std=True),
        lambda m: m.predict(X[:9], return_cov=True)[1],
        lambda m: m.noise_std_,
    ]:
        assert_allclose(
            compute_output(streamed), compute_output(model), rtol=1e-6, atol=1e-7
        )
    loo_predictions = streamed.loo_predict(X[:99], y[:99], weights[:99])
    assert_allclose(loo_predictions, model.loo_predict()[:99], atol=1e-6)
    intervals = streamed.predict(X, return_interval=True)[1]
    assert np.mean((intervals[:, 0] < y) & (y < intervals[:, 1])) == pytest.approx(
        0.95, abs=0.012
    )
    with pytest.raises(ValueError, match=r"loo_predict\(X, y\)"):
        streamed.loo_predict()
    with pytest.raises(ValueError, match="without X, y and sample_weight"):
        model.loo_predict(X, y)


def test_extreme_weight_ratio_matches_qr_solution(large_dataset):
    X, y, _ = large_dataset
    weights = np.where(np.arange(N_SAMPLES) < 3, 1e14, 1e-2)
    model = RepresenterRidge(kernel="rbf", n_components=X[:20], fit_intercept=False)
    Z = Nystroem(n_components=20).fit(X[:20]).transform(X)
    sqrt_weights = np.sqrt(weights)
    Q, R = np.linalg.qr(np.vstack([sqrt_weights[:, None] * Z, np.eye(20)]))
    expected = Z @ np.linalg.solve(R, Q[:N_SAMPLES].T @ (sqrt_weights * y))
    assert_allclose(model.fit(X, y, weights).predict(X), expected, atol=1e-7)


def test_brownian_origin_is_below_global_minimum(large_dataset):
    x, y = 1e9 + large_dataset[0][:, :1], large_dataset[1]
    x[-1] -= 50
    model = RepresenterRidge(kernel=Brownian(), n_components=20).fit(x, y)
    assert model.kernel_.origin < x.min()


MODELS = [
    RepresenterRidge(n_components=15, trend=[1]),
    RepresenterRegressor(n_components=15),
    RepresenterClassifier(n_components=15),
    MercerFeatures(n_components=3),
]


def fit_and_evaluate(model, X, y, weights=None):
    model = clone(model).fit(X, y > 0 if is_classifier(model) else y, weights)
    methods = "decision_function", "predict", "transform"
    return next(getattr(model, name) for name in methods if hasattr(model, name))(X)


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_float32_memmap_is_not_copied(model, low_threshold, rng, tmp_path):
    shape = 16 * LOW_THRESHOLD, 160
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float32, shape)
    X[:, :2] = rng.standard_normal((len(X), 2))
    y, X = np.sin(X[:, 0]), np.load(tmp_path / "X.npy", "r")
    if not isinstance(model, RepresenterRidge):
        model = clone(model).set_params(kernel=Gaussian().on([0, 1]))
    Gaussian()(X[:1800, :2])  # Load Numba, whose import would count in the peak.
    tracemalloc.start()
    with threadpool_limits(2):  # each thread adds its own tiles to the peak
        fit_and_evaluate(model, X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < X.nbytes


@pytest.mark.parametrize("model", MODELS, ids=repr)
def test_output_is_invariant_to_container_scale_and_zero_weights(
    model, low_threshold, rng
):
    # A subsample has about 25 pairs of duplicates.
    X = rng.integers(-34, 34, (2 * LOW_THRESHOLD + 200, 3))
    y = np.sin(X[:, 0] / 14)
    expected = fit_and_evaluate(model, X.astype(float), y)
    for X_variant in (X, pd.DataFrame(X.astype(np.float32)), 1e3 * X + 1e6):
        assert_allclose(fit_and_evaluate(model, X_variant, y), expected, atol=1e-5)
    padded = np.vstack([9 * X[:500], X]), np.r_[y[:500] + 1, y]
    weights = np.arange(len(y) + 500) >= 500
    assert_allclose(
        fit_and_evaluate(model, *padded, weights)[500:], expected, atol=1e-5
    )


def test_streamed_sparse_input_matches_dense(large_dataset):
    X, y, _ = large_dataset
    outputs = (
        fit_and_evaluate(MODELS[0], X_variant, y)
        for X_variant in (X, sparse.csr_array(X))
    )
    assert_allclose(*outputs, atol=1e-8)


def test_nan_error_names_column_of_large_float32_frame(large_dataset):
    frame = pd.DataFrame(large_dataset[0].astype(np.float32), columns=["a", "b", "c"])
    frame.loc[N_SAMPLES - 1, "b"] = np.nan
    with pytest.raises(ValueError, match="column 'b'"):
        RepresenterRidge(kernel="rbf", n_components=5).fit(frame, large_dataset[1])


def test_find_unique_rows_matches_numpy_on_large_input(rng):
    X = rng.integers(-12, 12, (N_SAMPLES, 4)) * [0.0, 1, 1, 1]
    unique_indices, inverse_indices = find_unique_rows(X)
    X_unique, expected = np.unique(X + 0.0, axis=0, return_inverse=True)
    assert_array_equal(X[unique_indices], X_unique)
    assert_array_equal(inverse_indices, expected)


@pytest.mark.parametrize(
    "model",
    [
        RepresenterClassifier(),
        RepresenterClassifier(loss="squared_hinge"),
        RepresenterClassifier(loss="squared_error"),
        RepresenterClassifier(loss="squared_error", fit_intercept=False),
        RepresenterRegressor(loss="quantile"),
        RepresenterRegressor(delta=0.5, max_norm=2),
    ],
    ids=repr,
)
def test_streamed_convex_losses_match_in_memory_fit(
    model, small_dataset, disable_streaming, monkeypatch
):
    X, y, weights = small_dataset
    y = np.digitize(y, [-1, 1]) if is_classifier(model) else y
    model.set_params(kernel=Gaussian(2.0), n_components=X[:8], tol=1e-7)
    monkeypatch.setattr("skrkhs._planning.convex.MAX_CACHED_FEATURE_BYTES", 0)
    streamed = clone(model).fit(X, y, weights)
    disable_streaming()
    model.fit(X, y, weights)
    outputs = (m.function_(X[:99]) + m.intercept_ for m in (streamed, model))
    assert_allclose(*outputs, atol=3e-3)


@pytest.fixture(scope="module")
def nystroem_reference():
    """X, sample weights, and Nystroem features of ``Gaussian(2.0)`` on X."""
    rng = np.random.default_rng(0)
    n_samples = 2 * LOW_THRESHOLD + 200
    X, weights = rng.standard_t(4, (n_samples, 2)), rng.random(n_samples)
    # Under this measure, the residual of 300 Nystroem features is negligible.
    ridge = RepresenterRidge(kernel=Gaussian(2.0), n_components=300)
    landmarks = ridge.fit(X, X[:, 0]).X_fit_
    nystroem = Nystroem(gamma=1 / 8, n_components=len(landmarks))
    return X, weights, nystroem.fit(landmarks).transform(X)


@pytest.mark.parametrize(("n_components", "center"), [(8, True), (0.9, False)])
def test_mercer_features_diagonalize_full_weighted_covariance(
    center, n_components, nystroem_reference, low_threshold
):
    X, weights, F = nystroem_reference
    model = MercerFeatures(Gaussian(2.0), n_components=n_components, center=center)
    Z = model.fit_transform(X, sample_weight=weights)
    probabilities = weights / weights.sum()
    assert_allclose(
        Z.T @ (probabilities[:, None] * Z), np.diag(model.eigenvalues_), atol=1e-10
    )
    mean = center * (probabilities @ F)
    F = F - mean
    top_eigenvalues = np.linalg.eigvalsh(F.T @ (probabilities[:, None] * F))[::-1][
        : Z.shape[1]
    ]
    trace = 1 - mean @ mean
    assert trace - model.eigenvalues_.sum() < 1.02 * (trace - top_eigenvalues.sum())
    assert_allclose(model.explained_variance_ratio_, top_eigenvalues / trace, rtol=0.02)
    errors = probabilities[:900] @ model.truncation_error(X[:900])
    expected = probabilities[:900] @ (np.sum(F[:900] ** 2, 1) - np.sum(Z[:900] ** 2, 1))
    assert errors == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(
    ("params", "rtol"),
    [({"criterion": "likelihood"}, 1e-8), ({"cv": KFold(2)}, 1e-8), ({}, 0.02)],
    ids=str,
)
def test_streamed_alpha_scores_match_in_memory_fit(
    params, rtol, large_dataset, disable_streaming
):
    X, y, weights = large_dataset
    model = RepresenterRidgeCV(
        [0.01, 10, 1e4],
        kernel=Matern(3.0),
        optimizer=None,
        n_components=X[:20],
        trend=[2],
        **params,
    )
    streamed = clone(model).fit(X, y, weights)
    disable_streaming()
    model.fit(X, y, weights)
    assert_allclose(*(m.cv_results_["score"] for m in (streamed, model)), rtol=rtol)
    assert_allclose(streamed.predict(X[:99]), model.predict(X[:99]), atol=1e-8)
    assert streamed.n_components_ == 20


def test_classifier_cv_is_calibrated(large_dataset, rng):
    X = large_dataset[0]
    true_probabilities = 1 / (1 + np.exp(-2 * X[:, 0]))
    model = RepresenterClassifierCV(
        kernel=Gaussian(3.0), optimizer=None, n_components=20
    )
    model.fit(X, rng.random(N_SAMPLES) < true_probabilities)
    assert abs(model.predict_proba(X)[:, 1] - true_probabilities).mean() < 0.02


@pytest.mark.parametrize("is_weighted", [False, True])
def test_landmarks_cover_high_weight_and_rare_samples(is_weighted, rng):
    X = rng.standard_normal((90_000, 1)) * is_weighted
    X[:10, 0], weights = (
        20 + 3 * np.arange(10),
        np.full(len(X), 1e-6 if is_weighted else 1),
    )
    weights[:10] = 1e3 if is_weighted else 1
    model = RepresenterRidge(1e-4, kernel=Gaussian(), n_components=20)
    model.fit(X, np.sin(X[:, 0]), weights)
    assert_allclose(model.predict(X[:10]), np.sin(X[:10, 0]), atol=1e-3)
    features = MercerFeatures(Gaussian(), n_components=5, center=True)
    assert features.fit(X, sample_weight=weights).n_components_ == 5


def test_duplicates_match_weights_in_noise_estimate(large_dataset):
    X, y, _ = large_dataset
    model = RepresenterRidge(kernel=Gaussian(), n_components=X[:20])
    expected = model.fit(X, y, 2.0).noise_std_
    assert model.fit(np.tile(X, (2, 1)), np.tile(y, 2)).noise_std_ == pytest.approx(
        expected
    )
    assert len(model._model.training.X) == 2 * 20_000
    with pytest.raises(ValueError, match="only training rows"):
        model.loo_predict(X[:3], y[:3], 1e6)


def test_verbose_streaming_shows_progress(large_dataset, capsys):
    RepresenterRidge(n_components=5, verbose=1).fit(*large_dataset)
    assert "Samples: 100%" in capsys.readouterr().err


@pytest.mark.usefixtures("low_threshold")
def test_calibration_on_a_subsample_counts_class_weights_once(rng):
    y = rng.random(16_000) < 0.04
    X = (np.where(y, 0.2, 1) * rng.standard_normal(len(y)) + y)[:, None]
    model = RepresenterClassifierCV(
        kernel=Gaussian(0.5), optimizer=None, n_components=10, class_weight="balanced"
    ).fit(X, y)
    weights = 1 / np.bincount(y)[y.astype(int)]
    expected = log_loss(y, model.predict_proba(X), sample_weight=weights)
    assert -model.best_score_ == pytest.approx(expected, rel=0.05)
