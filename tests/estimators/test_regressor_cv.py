"""The tuned regressor: held-out scores, coverage, outliers and counts."""

import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics import d2_pinball_score
from sklearn.model_selection import GridSearchCV, GroupKFold

from skrkhs import RepresenterRegressor, RepresenterRegressorCV
from skrkhs.kernels import Gaussian, Linear
from skrkhs.solvers.convex.losses import Huber, Poisson
from skrkhs.solvers.convex.risk import Risk
from skrkhs.tuning.approximate_loo import compute_loo_scores

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


def refit_without_each_sample(model, X, y):
    keep_masks = 1 - np.eye(len(y))
    return np.array(
        [model.fit(X, y, mask).predict(X[[i]])[0] for i, mask in enumerate(keep_masks)]
    )


@pytest.mark.parametrize(
    ("params", "loss", "max_relative_error"),
    [
        ({"delta": 1e3}, Huber(1e3), 1e-5),
        ({"delta": 1e3, "fit_intercept": False}, Huber(1e3), 1e-5),
        ({"delta": 2.0}, Huber(2.0), 0.3),
        ({"loss": "poisson"}, Poisson(), 0.1),
    ],
)
def test_approximate_loo_matches_refits(params, loss, max_relative_error, rng):
    X = rng.uniform(0, 6, (30, 1))
    y = rng.poisson(4 * np.exp(np.sin(X[:, 0]))).astype(float)
    model = RepresenterRegressor(0.5, kernel=Gaussian(), tol=1e-12, **params)
    link = np.log if isinstance(loss, Poisson) else np.asarray
    fitted = link(model.fit(X, y).predict(X))
    expected = link(refit_without_each_sample(model, X, y))
    risk = Risk(loss, y[:, None], np.ones(30), np.arange(30))
    actual = compute_loo_scores(
        Gaussian()(X), risk, fitted[:, None], 0.5, model.fit_intercept
    )
    error = np.median(abs(actual[:, 0] - expected))
    assert error < max_relative_error * np.median(abs(fitted - expected))


def test_replicates_are_left_out_one_at_a_time(rng):
    X = np.repeat(np.arange(4.0), 6)[:, None]
    y = np.sin(X[:, 0]) + rng.standard_normal(24)
    params = {"delta": 1e3, "kernel": Gaussian(), "tol": 1e-12}
    model = RepresenterRegressorCV(0.3, optimizer=None, **params).fit(X, y)
    expected = refit_without_each_sample(RepresenterRegressor(0.3, **params), X, y)
    assert_allclose(model.best_score_, -np.mean((y - expected) ** 2), rtol=1e-6)


def test_given_splits_score_as_a_grid_search_does(data):
    X, y, groups = (
        data.X[:60],
        data.y[:60] + np.cos(np.arange(60) ** 2),
        np.arange(60) % 6,
    )
    params = {"loss": "epsilon_insensitive", "epsilon": 0, "kernel": "rbf", "tol": 1e-8}
    alphas, cv = [0.01, 0.3, 30], GroupKFold(3)
    model = RepresenterRegressorCV(alphas, optimizer=None, cv=cv, **params)
    search = GridSearchCV(
        RepresenterRegressor(**params),
        {"alpha": alphas},
        scoring="neg_mean_absolute_error",
        cv=cv,
    )
    model.fit(X, y, groups=groups)
    search.fit(X, y, groups=groups)
    assert model.alpha_ == search.best_params_["alpha"]
    assert_allclose(model.best_score_, search.best_score_, rtol=1e-3)
    assert_allclose(model.predict(data.T), search.predict(data.T), atol=1e-3)


def test_quantiles_hold_on_new_data(rng):
    X = rng.uniform(size=(4300, 2))
    y = (0.1 + X[:, 0]) * rng.standard_normal(4300)
    levels = [0.1, 0.9]
    model = RepresenterRegressorCV(loss="quantile", quantile=levels)
    predictions = model.fit(X[:300], y[:300]).predict(X[300:])
    assert_allclose((y[300:, None] < predictions).mean(axis=0), levels, atol=0.04)
    scores = [
        d2_pinball_score(y[300:], column, alpha=level)
        for level, column in zip(levels, predictions.T, strict=True)
    ]
    assert model.score(X[300:], y[300:]) == pytest.approx(np.mean(scores))
    assert min(scores) > 0.04
    assert model.alpha_.shape == model.best_score_.shape == (2,)


def test_quantiles_do_not_cross_and_survive_storage(rng):
    X = rng.uniform(size=(60, 1))
    model = RepresenterRegressorCV(
        0.01, loss="quantile", quantile=[0.2, 0.8], kernel="linear", optimizer=None
    )
    model.fit(X, X[:, 0] * rng.standard_normal(60))
    X_new = np.array([[-50.0], [50.0]])
    lines = X_new @ model.coef_.T + model.intercept_
    assert (np.diff(lines) < 0).any()
    assert_allclose(model.predict(X_new), np.sort(lines))
    stored = skops.io.dumps(model)
    loaded = skops.io.loads(stored, trusted=skops.io.get_untrusted_types(data=stored))
    assert_array_equal(loaded.predict(X_new), model.predict(X_new))


def test_search_leaves_the_interpolating_plateau(rng):
    X = rng.standard_normal((60, 2))
    y = np.exp(np.sin(X[:, 0]) + 0.2 * rng.standard_normal(60))
    model = RepresenterRegressorCV(optimizer=None, fit_intercept=False, delta=1)
    expected = clone(model).set_params(alphas=np.geomspace(1e-3, 100, 11)).fit(X, y)
    assert model.fit(X, y).best_score_ > 1.01 * expected.best_score_


def test_overfitted_quantile_is_calibrated(rng):
    X = rng.standard_normal((3200, 40))
    y = rng.standard_normal(3200)
    model = RepresenterRegressorCV(
        0.01, loss="quantile", quantile=0.9, kernel=Linear(), optimizer=None
    )
    is_below = y[200:] < model.fit(X[:200], y[:200]).predict(X[200:])
    assert is_below.mean() == pytest.approx(0.9, abs=0.04)


def test_outliers_do_not_mislead_the_search(data):
    y = data.y + 1e6 * (np.arange(150) % 15 == 0)
    assert RepresenterRegressorCV().fit(data.X, y).score(data.T, data.yt) > 0.97


def test_counts_on_a_frame_with_strings_and_missing_values(rng):
    frame = pd.DataFrame(
        {"age": rng.uniform(0, 2, 400), "town": rng.choice(["a", "b", "c"], 400)}
    )
    rate = 3 * np.exp(frame["age"] + (frame["town"] == "b"))
    frame.loc[::20, "age"] = np.nan
    model = RepresenterRegressorCV(loss="poisson")
    model.fit(frame[:120], rng.poisson(rate[:120]))
    assert model.score(frame[120:], rate[120:]) > 0.85


@pytest.mark.parametrize("loss", ["huber", "quantile"])
def test_precomputed_matrix_matches_its_kernel(data, loss):
    X, y, kernel = data.X[:40], data.y[:40], Gaussian(2.0)
    model = RepresenterRegressorCV([0.01, 1], loss=loss, kernel=kernel, optimizer=None)
    expected = clone(model.set_params(cv=2)).fit(X, y).predict(data.T)
    model.set_params(kernel="precomputed").fit(kernel(X), y)
    assert_allclose(model.predict(kernel(data.T, X)), expected, atol=1e-3)


def test_memory_limit_selects_landmarks(rng):
    X = rng.uniform(0, 3, (300, 2))
    y = np.sin(X[:, 0]) + 0.05 * rng.standard_normal(300)
    model = RepresenterRegressorCV(optimizer=None, max_memory=4e6).fit(X, y)
    assert len(model.X_fit_) == model.n_components_ < 300
    assert model.score(X, np.sin(X[:, 0])) > 0.98


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"quantile": [0.1, 0.9]}, "only for loss='quantile'"),
        ({"quantile": [0.5]}, "needs loss='quantile'"),
        ({"loss": "quantile", "quantile": [0.9, 0.1]}, "increasing"),
        ({"loss": "quantile", "quantile": []}, "non-empty"),
        ({"loss": "quantile", "quantile": [0.5, 1]}, "between 0 and 1"),
        ({"alphas": [0, 1]}, "alphas must be positive"),
    ],
)
def test_invalid_parameters_raise(data, params, message):
    with pytest.raises(ValueError, match=message):
        RepresenterRegressorCV(**params).fit(data.X, data.y)
