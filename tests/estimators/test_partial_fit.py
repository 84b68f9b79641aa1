"""Equivalence of partial_fit on batches and fit on their concatenation."""

import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone

from skrkhs import RepresenterRidge, RepresenterRidgeCV
from skrkhs.kernels import Brownian, Gaussian, Matern, Spline


def fit_in_batches(model, split_indices, *arrays):
    for start, stop in zip([0, *split_indices], [*split_indices, None], strict=True):
        model.partial_fit(*(array[start:stop] for array in arrays))
    return model


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"alpha": [0.1, 2.0]},
        {"alpha": 0, "kernel": Matern(0.3, 0.5)},
        {"solver": "cg"},
        {"kernel": "poly"},
        {"kernel": Spline().on([0]), "trend": [0]},
        {"trend": [1, 2], "fit_intercept": False},
        {"n_components": 2 * np.sin(np.arange(45) ** 2).reshape(15, 3)},
        {"n_components": np.eye(3), "trend": "linear", "solver": "primal"},
        {"n_components": np.eye(3), "trend": [2], "fit_intercept": False},
    ],
    ids=str,
)
def test_partial_fit_matches_fit(params, rng):
    X, weights = rng.standard_normal((700, 3)), rng.integers(3, size=700) + 0.0
    X[400:420], X[:300, 2], weights[[0, 300]] = X[:20], 7, 1
    y = np.sin(X[:, :2]) + 0.1 * rng.standard_normal((700, 2)) + 100
    model = RepresenterRidge(**{"alpha": 0.1, "kernel": Gaussian()} | params)
    reference = clone(model).fit(X, y, weights)
    fit_in_batches(model, [40, 300, 301, 330], X, y, weights)
    for compute_output in [
        lambda m: m.predict(X[::9] + 0.1),
        lambda m: m.predict(X[::9] + 0.1, return_interval=True)[1],
        lambda m: m.loo_predict(),
        lambda m: m.trend_coef_,
    ]:
        assert_allclose(compute_output(model), compute_output(reference), atol=1e-6)


@settings(max_examples=16)
@given(st.sets(st.integers(1, 599), max_size=5), st.booleans())
def test_result_is_invariant_to_batch_boundaries(split_indices, is_sparse):
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal((600, 2)), rng.standard_normal(600)
    model = RepresenterRidge(0.3, kernel=Matern(), fit_intercept=False)
    fit_in_batches(
        model, sorted(split_indices), sparse.csr_array(X) if is_sparse else X, y
    )
    expected = np.linalg.solve(Matern()(X) + 0.3 * np.eye(600), y)
    assert_allclose(model.dual_coef_, expected, atol=1e-9)


def test_exact_update_evaluates_only_new_kernel_rows(data):
    calls = []

    def kernel(x, y):
        calls.append(1)
        return float(np.exp(-abs(x - y).sum()))

    model = fit_in_batches(RepresenterRidge(kernel=kernel), [70], data.X, data.y)
    calls.clear()
    model.partial_fit(data.T[:2], data.yt[:2])
    assert len(calls) < 5 * len(data.X)


def test_auto_kernel_is_kept_without_drift_and_alpha_may_change(data):
    model = fit_in_batches(RepresenterRidge(), [50], data.X[:100], data.y[:100])
    model = pickle.loads(pickle.dumps(model)).partial_fit(
        data.X[100:120], data.y[100:120]
    )
    model.set_params(alpha=0.2).partial_fit(data.X[120:], data.y[120:])
    kernel = RepresenterRidge().fit(data.X[:50], data.y[:50]).kernel_
    reference = RepresenterRidge(0.2, kernel=kernel).fit(data.X, data.y)
    assert_allclose(model.predict(data.T), reference.predict(data.T), atol=1e-9)


def test_small_batches_reach_n_components(data):
    model = RepresenterRidge(kernel=Gaussian(), n_components=25)
    fit_in_batches(model, range(10, 150, 10), data.X, data.y)
    assert len(model.X_fit_) == 25
    reference = clone(model).set_params(n_components=model.X_fit_).fit(data.X, data.y)
    assert_allclose(model.predict(data.T), reference.predict(data.T), atol=1e-9)


def test_long_stream_retains_uniform_subsample_of_fixed_size(rng):
    X = np.column_stack([np.linspace(0, 1, 70_000), rng.random(70_000)])
    y = X[:, 1] + (1 + 4 * X[:, 0]) * rng.standard_normal(len(X))
    model = RepresenterRidge(kernel=Matern(), n_components=X[::7000])
    reference = clone(model).fit(X, y)
    fit_in_batches(model, [15_000, 19_000, 23_000, 60_000], X, y)
    assert model._model.training.X.shape == (20_000, 2)
    assert model._model.training.X[:, 0].mean() == pytest.approx(0.5, abs=0.01)
    outputs = (m.predict(X[::999], return_std=True) for m in (model, reference))
    assert_allclose(*outputs, atol=1e-9)


@pytest.mark.parametrize(
    "change",
    [
        {"kernel": Matern(2.0)},
        {"kernel": "auto"},
        {"trend": [0]},
        {"fit_intercept": False},
        {"n_components": 9},
    ],
    ids=str,
)
def test_changing_fixed_parameter_raises(change, data):
    model = RepresenterRidge(kernel=Matern()).fit(data.X, data.y).set_params(**change)
    with pytest.raises(ValueError, match=f"{next(iter(change))} has changed"):
        model.partial_fit(data.T, data.yt)


def test_invalid_batch_leaves_model_unchanged(data):
    model = RepresenterRidge().fit(data.X, data.y)
    expected = model.predict(data.T)
    with pytest.raises(ValueError, match="2 targets"):
        model.partial_fit(data.T, np.column_stack([data.yt, data.yt]))
    with pytest.raises(MemoryError):
        model.set_params(max_memory=1).partial_fit(data.T, data.yt)
    assert_allclose(model.predict(data.T), expected)
    assert len(model.X_fit_) == len(data.X)


def test_partial_fit_is_absent_if_unsupported():
    assert not hasattr(RepresenterRidge(kernel="precomputed"), "partial_fit")
    assert not hasattr(RepresenterRidgeCV(), "partial_fit")


@pytest.mark.parametrize("n_first", [40, 21_000])
def test_batch_below_brownian_origin_is_fitted(n_first, rng):
    X_first, X_lower = 9 + rng.random((n_first, 1)), 9 * rng.random((300, 1))
    model = RepresenterRidge(0.01, kernel=Brownian(), n_components=np.c_[0.5:10:0.5])
    model.partial_fit(X_first, np.sin(X_first))
    model.partial_fit(X_lower, np.sin(X_lower))
    assert model.score(X_lower, np.sin(X_lower)) > 0.99


def test_auto_kernel_uses_features_that_start_to_vary(data):
    model = fit_in_batches(RepresenterRidge(), range(1, 150), data.X, data.y)
    assert model.score(data.T, data.yt) > 0.8


def test_auto_uses_feature_that_starts_to_vary_after_subsampling(rng):
    X = rng.random((21_010, 2))
    X[:-10, 1] = 0
    model = fit_in_batches(RepresenterRidge(n_components=5), [21_000], X, X[:, 0])
    expected = clone(model).fit(X, X[:, 0]).kernel_.k2.length_scale
    assert_allclose(model.kernel_.k2.length_scale, expected, rtol=0.01)


def make_ordered_data(n_samples, n_features, rng):
    """Return X sorted by its first feature, a noisy y, and its noise-free signal."""
    X = rng.uniform(0, 100, (n_samples, n_features))
    X[:, 0].sort()
    signal = np.sin(X[:, 0] / 10) + X[:, -1] / 100
    return X, signal + 0.3 * rng.standard_normal(n_samples), signal


@pytest.mark.parametrize(
    ("n_samples", "n_features", "batch_size", "n_components", "direction"),
    [
        (1000, 1, 20, None, 1),
        (150, 3, 1, None, -1),
        (2000, 3, 40, 50, 1),
        (36_000, 1, 3000, 40, 1),
        (36_000, 1, 3000, 40, -1),
    ],
)
def test_ordered_batches_are_as_accurate_as_one_fit(
    n_samples, n_features, batch_size, n_components, direction, rng
):
    X, y, signal = (
        array[::direction] for array in make_ordered_data(n_samples, n_features, rng)
    )
    model = RepresenterRidge(n_components=n_components, random_state=0)
    expected = clone(model).fit(X, y)
    fit_in_batches(model, range(batch_size, n_samples, batch_size), X, y)
    assert model.score(X, signal) > expected.score(X, signal) - 0.02
    assert model.noise_std_ == pytest.approx(expected.noise_std_, rel=0.25)


def test_small_distant_batch_updates_auto_kernel(rng):
    X, y, _ = make_ordered_data(480, 1, rng)
    X[-10:] += 250
    model = fit_in_batches(RepresenterRidge(), [470], X, y)
    expected = clone(model).fit(X, y)
    assert_allclose(model.predict(X), expected.predict(X), atol=1e-9)


def test_refit_count_is_logarithmic_for_ordered_batches(rng):
    X, y, _ = make_ordered_data(1000, 1, rng)
    model, length_scales = RepresenterRidge(), set()
    for indices in np.split(np.arange(1000), 50):
        model = pickle.loads(pickle.dumps(model)).partial_fit(X[indices], y[indices])
        length_scales.add(model.kernel_.k2.length_scale[0])
    assert 5 < len(length_scales) < 20


def test_shuffled_batches_keep_kernel_and_landmarks(rng):
    X, y = rng.standard_normal((30_000, 3)), rng.standard_normal(30_000)
    model = RepresenterRidge(n_components=20, random_state=0).fit(X[:1000], y[:1000])
    expected = RepresenterRidge(kernel=model.kernel_, n_components=model.X_fit_)
    fit_in_batches(model, range(1000, 29_000, 1000), X[1000:], y[1000:])
    assert_allclose(model.predict(X[:50]), expected.fit(X, y).predict(X[:50]))


def test_new_landmarks_retain_information_from_discarded_samples(rng):
    X = np.append(rng.random(400_000), 10 + rng.random(500))[:, None]
    y = np.sin(3 * X) + rng.standard_normal((len(X), 2))
    model = RepresenterRidge(kernel=Gaussian(), n_components=14, random_state=0)
    fit_in_batches(model, [400_000], X, y)
    expected = clone(model).set_params(n_components=model.X_fit_).fit(X, y)
    assert model.score(X[-500:], np.sin(3 * X[-500:]) * [1, 1]) > 0.9
    # A fit to the subsample alone has an error of about 0.01.
    errors = model.predict(X[:500]) - expected.predict(X[:500])
    assert np.sqrt(np.mean(errors**2)) < 0.003


def test_unrepresentative_subsample_raises_and_leaves_model_unchanged(rng):
    X = rng.random((200_000, 1))
    model = RepresenterRidge(kernel=Matern(0.1), n_components=10, random_state=0)
    model.fit(X, X[:, 0]).partial_fit([[0.5]], [0.0], [1e7])
    expected = model.predict(X[:9])
    with pytest.raises(ValueError, match="do not represent all 200,001"):
        model.partial_fit(X[:100] + 10, X[:100, 0], np.full(100, 1e6))
    assert_allclose(model.predict(X[:9]), expected)


def test_landmarks_cover_small_distant_batch_after_subsampling(rng):
    X = rng.random((21_000, 1))
    model = RepresenterRidge(0.01, kernel="rbf", n_components=8, random_state=0)
    model.fit(X, X[:, 0]).partial_fit(X[:50] + 10, X[:50, 0])
    assert model.score(X[:50] + 10, X[:50, 0]) > 0.9
    assert model.score(X, X[:, 0]) > 0.99
