"""Explanations and displays of models with several targets, classes or quantiles."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

from skrkhs import (
    RepresenterClassifierCV,
    RepresenterRegressor,
    RepresenterRegressorCV,
    RepresenterRidge,
    RepresenterRidgeCV,
)
from skrkhs.inspection import compute_marginal_effects, compute_shapley_values
from skrkhs.plotting import EffectsDisplay, FitDisplay

X = np.random.default_rng(0).normal(size=(31, 3))
COEF = np.array([[1.0, 2.0, 3.0], [-4.0, 5.0, -6.0]])
Y = X @ COEF.T


@pytest.mark.parametrize("target", [0, 1])
def test_effects_display_selects_the_target(target):
    model, ax = RepresenterRidge(0, kernel="linear").fit(X, Y), Figure().subplots()
    effects = compute_marginal_effects(model, X[:4])
    display = EffectsDisplay.from_result(effects, target=target, ax=ax)
    assert_allclose(display.values, np.tile(COEF[target], (4, 1)))
    assert_allclose(display.standard_error, effects.standard_error[:, target])

    shapley = compute_shapley_values(model, X[:4], background=np.zeros((1, 3)))
    display = EffectsDisplay.from_result(shapley, target=target, ax=ax)
    assert_allclose(display.values, X[:4] * COEF[target])
    with pytest.raises(ValueError, match="has 2 target"):
        EffectsDisplay.from_result(shapley, ax=ax)


def test_binary_classifier_has_no_output_axis():
    model = RepresenterClassifierCV(kernel="linear").fit(X, Y[:, 0] > 0)
    (expected,) = model.estimator_.coef_
    assert_allclose(compute_marginal_effects(model, X).average, expected, strict=True)
    shapley = compute_shapley_values(model, X, background=np.zeros((1, 3)))
    assert_allclose(shapley.shapley_values, X * expected, strict=True)


@pytest.mark.parametrize("quantiles", [[0.3], [0.2, 0.8]])
def test_list_of_quantiles_has_an_output_axis(quantiles):
    y = Y[:, 0] + np.sin(5 * X[:, 0])
    model = RepresenterRegressorCV(
        [1.0], loss="quantile", quantile=quantiles, kernel="linear"
    ).fit(X, y)
    scores = model.function_(X) + model.intercept_
    assert_allclose(np.sort(scores), model.predict(X), strict=True)
    assert model.coef_.shape == (len(quantiles), 3)

    display = FitDisplay.from_estimator(
        model, X, y, feature=0, target=-1, grid=X[:, 0], ax=Figure().subplots()
    )
    on_slice = np.tile(np.median(X, axis=0), (len(X), 1))
    on_slice[:, 0] = X[:, 0]
    residuals = y - model.predict(X)[:, -1]
    assert_allclose(display.points[1], model.predict(on_slice)[:, -1] + residuals)


def test_few_landmarks_do_not_make_a_feature_discrete():
    samples = np.column_stack([X[:, 0], np.arange(len(X)) % 3 == 2])
    model = RepresenterRegressor(kernel="rbf", n_components=samples[[0, 1, 3, 4]])
    effects = compute_marginal_effects(model.fit(samples, Y[:, 0]), samples)
    assert effects.kinds == ["continuous", "discrete"]
    lower, upper = samples * [1, 0], samples * [1, 0] + [0, 1]
    expected = model.predict(upper) - model.predict(lower)
    assert_allclose(effects.pointwise[:, 1], expected)


def test_error_for_nan_does_not_recommend_the_current_kernel():
    model = RepresenterRidge().fit(X, Y)
    with pytest.raises(ValueError, match=r"NaN in column 1\. That column was complete"):
        compute_marginal_effects(model, [[0, np.nan, 0]])


def test_trend_errors_have_the_layout_of_the_trend_coefficients():
    model = RepresenterRidge(kernel="rbf", trend=[0, 1, 2])
    targets = np.sin(Y)
    expected = [
        compute_marginal_effects(model.fit(X, y), X).trend_standard_error
        for y in targets.T
    ]
    errors = compute_marginal_effects(model.fit(X, targets), X).trend_standard_error
    assert errors.shape == model.trend_coef_.shape
    assert_allclose(errors.T, expected)


@pytest.mark.parametrize("most_frequent", ["a", "b", "c"])
def test_reference_level_counts_duplicates(most_frequent):
    frame = pd.DataFrame({"site": ["a", "b", "c", most_frequent]})
    model = RepresenterRidge().fit(frame, [0.0, 1.0, 2.0, 3.0])
    names = compute_marginal_effects(model, frame).feature_names
    assert set(names) == {f"site={level}" for level in "abc" if level != most_frequent}


def test_importances_of_a_landmark_fit_use_the_training_samples():
    landmarks = np.array([[1.0, 1.0, 0.0], [-1.0, 1.0, 0.0]])
    model = RepresenterRidgeCV(kernel="rbf", n_components=landmarks, optimizer=None)
    # Feature 1 is constant among the landmarks, but it changes the predictions.
    assert model.fit(X, X[:, 1]).feature_importances_[1] > 0.1
