import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

from skrkhs import RepresenterClassifier, RepresenterRidge, RepresenterRidgeCV
from skrkhs.kernels import Polynomial
from skrkhs.plotting import RelevanceDisplay


def compute_exact_relevance(f, X, weights):
    """Evaluate the definition of relevance as a sum over all pairs of samples."""
    n, relevances = len(X), []
    for j in range(X.shape[1]):
        changed = np.repeat(X, n, axis=0)
        changed[:, j] = np.tile(X[:, j], n)
        squared_differences = (f(changed).reshape(n, n) - f(X)[:, None]) ** 2
        relevances.append(weights @ squared_differences @ weights / weights.sum() ** 2)
    return np.array(relevances) / (2 * np.cov(f(X), aweights=weights, bias=True))


def assert_within_error(display, expected):
    assert (abs(display.relevance - expected) < 4 * display.standard_error + 1e-9).all()


def test_relevance_matches_sobol_total_index(ax):
    X = 2.0 * np.indices((2, 2, 2, 2)).reshape(4, -1).T - 1
    y = 2 * X[:, 1] + X[:, 1] * X[:, 3] + 3 * X[:, 2]  # variances 4, 1 and 9
    model = RepresenterRidge(1e-9, kernel=Polynomial(2)).fit(X, y)
    display = RelevanceDisplay.from_estimator(model, X, n_pairs=20_000, ax=ax)
    assert_within_error(display, np.array([0, 5, 9, 1]) / 14)
    assert display.standard_error.max() < 0.01
    assert_allclose(
        [b.get_width() for b in ax.patches], display.relevance[[2, 1, 3, 0]]
    )
    assert [t.get_text() for t in ax.get_yticklabels()] == ["x2", "x1", "x3", "x0"]


def test_learned_kernel_with_trend_matches_exact_relevance(data, rng, ax):
    X, weights = data.X[:40], rng.integers(0, 4, 40)
    model = RepresenterRidgeCV(trend=[1]).fit(X, data.y[:40])
    display = RelevanceDisplay.from_estimator(model, X, sample_weight=weights, ax=ax)
    assert_within_error(display, compute_exact_relevance(model.predict, X, weights))


@pytest.mark.parametrize("loss", ["log_loss", "hinge"])
def test_classifier_relevance_uses_probabilities_or_decision_function(data, loss, ax):
    X, y = data.X[:40], np.where(data.y[:40] > 0, "up", "down")
    model = RepresenterClassifier(loss=loss).fit(X, y)
    f = (
        model.decision_function
        if loss == "hinge"
        else lambda X: model.predict_proba(X)[:, 0]
    )
    display = RelevanceDisplay.from_estimator(model, X, ax=ax)
    assert_within_error(display, compute_exact_relevance(f, X, np.ones(40)))


def test_standard_error_matches_std_over_seeds(data, ax):
    model = RepresenterRidge(kernel="linear").fit(data.X, data.y)
    displays = [
        RelevanceDisplay.from_estimator(
            model, data.X, features=[0], n_pairs=400, random_state=seed, ax=ax
        )
        for seed in range(60)
    ]
    std_over_seeds = np.std([display.relevance for display in displays])
    assert_allclose(
        np.mean([d.standard_error for d in displays]), std_over_seeds, rtol=0.25
    )


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_relevance_is_invariant_to_units_and_dtypes(data, convert, ax):
    X = np.c_[data.X[:, 0], (100 * data.X[:, 1]).round(), data.X[:, 2] > 0]
    frame = pd.DataFrame(
        {
            "a": 1e6 * X[:, 0] + 5,
            "day": pd.Timestamp("2020") + pd.to_timedelta(X[:, 1], "D"),
            "kind": pd.Categorical(np.where(X[:, 2], "u", "v")),
        },
        index=np.arange(150) // 2,
    )
    relevances = [
        RelevanceDisplay.from_estimator(
            RepresenterRidge().fit(table, data.y + X[:, 2]), table, n_pairs=200, ax=ax
        ).relevance
        for table in (X, convert(frame))
    ]
    assert_allclose(*relevances, rtol=1e-6)


def test_targets_have_equal_weight_regardless_of_scale(data, ax):
    Y = np.c_[data.X[:, 0], 1e6 * data.X[:, 1], np.full(150, 0.1)]
    model = RepresenterRidge(0, kernel="linear").fit(data.X, Y)
    assert_within_error(
        RelevanceDisplay.from_estimator(model, data.X, ax=ax), [0.5, 0.5, 0]
    )
    second = RelevanceDisplay.from_estimator(model, data.X, target=1, max_bars=2, ax=ax)
    assert_within_error(second, [0, 1, 0])
    assert (len(second.bars_), ax.get_ylabel()) == (2, "the top 2 of 3 columns")
    with pytest.raises(ValueError, match="constant on X"):
        RelevanceDisplay.from_estimator(model, data.X, target=2)
    with pytest.raises(ValueError, match="list of columns"):
        RelevanceDisplay.from_estimator(model, data.X, features="x0")
