"""Marginal effects against least squares and known effects."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skrkhs import RepresenterRegressor, RepresenterRidge, RepresenterRidgeCV
from skrkhs.inspection import compute_marginal_effects, compute_shapley_values
from skrkhs.kernels import Constant, Gaussian
from skrkhs.plotting import EffectsDisplay


@pytest.fixture(scope="module")
def fitted():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "age": rng.normal(40, 10, 200),
            "treated": rng.integers(0, 2, 200),
            "dose": rng.choice([0, 5, 20], 200),
            "site": rng.choice(["$north$", "south", "west"], 200, p=[0.2, 0.6, 0.2]),
        }
    )
    y = frame["age"] / 10 + 2 * frame["treated"] + frame["dose"] / 10
    y += 3 * (frame["site"] == "west") + 0.2 * rng.normal(size=200)
    frame.loc[:1, "age"] = np.nan
    return RepresenterRidgeCV().fit(frame, y), frame


def test_each_kind_of_feature_has_its_true_effect(fitted):
    result = compute_marginal_effects(*fitted)
    truth = {"age": 0.1, "treated": 2, "dose": 0.1, "site=west": 3, "site=$north$": 0}
    expected = np.array([truth[name] for name in result.feature_names])
    assert result.kinds == ["continuous", *2 * ["discrete"], *2 * ["categorical"]]
    assert (abs(result.average - expected) < 3 * result.standard_error).all()
    assert (result.standard_error < [0.005, 0.06, 0.006, 0.08, 0.08]).all()
    assert np.isnan(result.pointwise).sum(axis=0).tolist() == [2, 0, 0, 0, 0]


def test_trend_has_the_standard_errors_of_least_squares(rng):
    X = rng.normal(size=(40, 2)) @ [[1, 50], [0, 100]] + 1000
    y = X[:, 0] + rng.normal(size=40)
    model = RepresenterRidge(kernel=Constant(1e-12), trend="linear").fit(X, y)
    design = np.column_stack([X - 1000, np.ones(40)])
    coef, (squares,), *_ = np.linalg.lstsq(design, y)
    errors = np.sqrt(squares / 37 * np.linalg.inv(design.T @ design).diagonal())
    result = compute_marginal_effects(model, X)
    assert_allclose(result.average, coef[:2], rtol=1e-6)
    assert_allclose(result.standard_error, errors[:2], rtol=1e-5)
    assert_allclose(result.trend_standard_error, errors[:2], rtol=1e-5)
    assert_allclose(result.pointwise_standard_error[7], errors[:2], rtol=1e-5)


def test_small_step_gives_the_gradient(data):
    model = RepresenterRegressor(kernel=Gaussian()).fit(data.X, data.y)
    result = compute_marginal_effects(model, data.T, step=1e-5)
    assert_allclose(result.pointwise, model.function_.gradient(data.T), atol=1e-7)
    assert np.isnan(result.standard_error).all()
    with pytest.raises(ValueError, match="limit is 2,000"):
        compute_marginal_effects(model, np.zeros((2001, 3)))


def test_display_shows_both_results_by_name(fitted):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    model, frame = fitted
    effects = compute_marginal_effects(model, frame[:30])
    display = EffectsDisplay.from_result(effects, max_features=2)
    labels = [label.get_text() for label in display.ax_.get_yticklabels()]
    assert labels == ["site=west", "treated"]
    assert_allclose(display.errorbar_[0].get_xdata(), [3, 2], atol=0.2)
    shapley = compute_shapley_values(model, frame[:5], frame[5:8])
    display = EffectsDisplay.from_result(shapley)
    drawn = display.scatter_.get_offsets()[:, 0]
    assert_allclose(np.sort(drawn), np.sort(shapley.shapley_values, axis=None))
    pyplot.close("all")
