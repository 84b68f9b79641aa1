"""MultipleKernelRidgeCV against separate fits with each target's own kernel."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import cross_val_predict

from skrkhs import MultipleKernelRidgeCV
from skrkhs._planning import multiple_kernels as planning
from skrkhs.inspection import compute_marginal_effects
from skrkhs.kernels import Gaussian, Hamming, Linear

SPACES = [
    Linear(0).on(slice(0, 5)),
    Gaussian(2.0).on([5, 6]),
    Linear(0).on(slice(7, 12)),
]
rng = np.random.default_rng(0)
X = rng.normal(size=(200, 12)) * np.repeat([1, 1, 100], [5, 2, 5])
SIGNALS = np.array([X[:, 0] - X[:, 3], 2 * np.sin(X[:, 5]), X[:, 8] / 70]).T
Y = np.column_stack([SIGNALS, SIGNALS[:, :2].sum(axis=1)]) + 5
Y += 0.3 * rng.normal(size=Y.shape)
GRAMS = np.array([kernel(X, X[:120]) for kernel in SPACES])


def test_each_target_is_a_ridge_fit_with_its_own_kernel(textbook_ridge):
    weights = rng.uniform(0.5, 2, 120)
    model = MultipleKernelRidgeCV(SPACES).fit(X[:120], Y[:120], weights)
    predictions, parts = model.predict(X[120:]), model.predict(X[120:], split=True)
    for target, alpha in enumerate(model.alpha_):
        K = np.tensordot(model.kernel_weights_[:, target], GRAMS, 1)
        expected = textbook_ridge(K[:120], K[120:], Y[:120, target], alpha, weights)
        assert_allclose(predictions[:, target], expected, atol=1e-7)
    assert_allclose(parts.sum(axis=0) + model.intercept_, predictions)
    is_used = parts.std(axis=1) > 0.3
    assert is_used.tolist() == [[1, 0, 0, 1], [0, 1, 0, 1], [0, 0, 1, 0]]
    assert_allclose(model.kernel_weights_.sum(axis=0), 1)
    assert model.score(X[120:], Y[120:]) > 0.92


def test_precomputed_stack_matches_the_kernels():
    weights = np.append(0, np.ones(119))
    expected = MultipleKernelRidgeCV(SPACES).fit(X[:120], Y[:120], weights)
    model = MultipleKernelRidgeCV("precomputed").fit(GRAMS[:, :120], Y[:120], weights)
    assert_allclose(
        model.predict(GRAMS[:, 120:], split=True),
        expected.predict(X[120:], split=True),
        atol=1e-7,
    )
    assert_allclose(model.predict(GRAMS), expected.predict(X))
    with pytest.raises(ValueError, match="stack of 3 matrices"):
        model.predict(GRAMS[:2])


def test_cv_score_matches_kernel_ridge_refits():
    model = MultipleKernelRidgeCV(
        SPACES, alphas=[0.1, 1, 10], cv=4, fit_intercept=False
    )
    y = Y[:120, 3] - 5
    model.fit(X[:120], y)
    K = np.tensordot(model.kernel_weights_, GRAMS[:, :120], 1)
    peer = KernelRidge(model.alpha_, kernel="precomputed")
    errors = cross_val_predict(peer, K, y, cv=4) - y
    assert_allclose(model.best_score_, -np.mean(errors**2))
    assert_allclose(model.predict(X[:120]), peer.fit(K, y).predict(K), atol=1e-8)


def test_targets_are_chunked_within_max_memory():
    targets = np.tile(Y[:120], 250)
    model = MultipleKernelRidgeCV(SPACES, n_candidates=1, max_memory=7e6)
    expected = model.fit(X[:120], Y[:120]).predict(X)
    tracemalloc.start()
    model.fit(X[:120], targets)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 7e6
    assert_allclose(model.predict(X), np.tile(expected, 250))
    with pytest.raises(MemoryError, match="3 kernels and 1,000 targets"):
        model.set_params(max_memory=1e6).fit(X[:120], targets)


def test_concurrent_candidates_give_the_same_model(monkeypatch):
    model = MultipleKernelRidgeCV(SPACES, n_candidates=4)
    monkeypatch.setattr(planning, "get_thread_count", lambda: 1)
    expected = model.fit(X[:120], Y[:120]).predict(X, split=True)
    monkeypatch.setattr(planning, "get_thread_count", lambda: 3)
    monkeypatch.setattr(planning, "_MAX_CHUNK_TARGETS", 3)
    assert_allclose(model.fit(X[:120], Y[:120]).predict(X, split=True), expected)


def test_effects_and_importances_include_every_kernel():
    frame = pd.DataFrame({"x": X[:, 0], "side": np.where(X[:, 1] > -0.5, "a", "b")})
    frame["unused"] = X[:, 2]
    is_second = (frame["side"] == "b").to_numpy()
    model = MultipleKernelRidgeCV([Linear().on("x"), Hamming().on("side")])
    model.set_params(n_candidates=1).fit(frame, X[:, 0] - 2 * is_second)
    effects = compute_marginal_effects(model, frame)
    assert effects.feature_names == ["x", "side=b", "unused"]
    assert_allclose(effects.average, [1, -2, 0], atol=1e-6)
    variances = np.array([X[:, 0].var(), 4 * is_second.var(), 0])
    assert_allclose(model.feature_importances_, variances / variances.sum(), atol=0.05)


def test_model_on_a_raw_frame_round_trips():
    frame = pd.DataFrame({"x": X[:, 5], "side": np.where(X[:, 0] > 0, "left", "right")})
    frame.loc[::20, "x"] = np.nan
    model = MultipleKernelRidgeCV(["auto", Hamming().on("side")]).fit(frame, Y[:, :2])
    assert model.score(frame, Y[:, :2]) > 0.5
    content = skops.io.dumps(model)
    trusted = skops.io.get_untrusted_types(data=content)
    for copy in pickle.loads(pickle.dumps(model)), skops.io.loads(content, trusted):
        assert_allclose(copy.predict(frame), model.predict(frame))


@pytest.mark.parametrize("kernels", ["rbf", [], ["precomputed"], Gaussian()])
def test_invalid_kernels_raise(kernels):
    with pytest.raises(ValueError, match="kernels must be 'precomputed', or a list"):
        MultipleKernelRidgeCV(kernels).fit(X, Y)
