"""Edge cases in which a naive default would silently give a wrong result."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import polars.selectors as cs
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse

from skrkhs import (
    RepresenterClassifierCV,
    RepresenterRegressor,
    RepresenterRidge,
    RepresenterRidgeCV,
)
from skrkhs.kernels import Gaussian


@pytest.mark.parametrize("unit", [1, 0.37])
def test_noise_free_xor_is_learned(unit, rng):
    bits = rng.integers(0, 2, (400, 2))
    model = RepresenterClassifierCV().fit(unit * bits, bits[:, 0] ^ bits[:, 1])
    probabilities = model.predict_proba(
        unit * np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
    )
    assert_allclose(probabilities[:, 1], [0, 1, 1, 0], atol=0.05)


def test_noise_free_categorical_target_is_learned():
    X, y = pd.DataFrame({"c": pd.Categorical([*"abcde"] * 40)}), [3, 1, 4, 1.5, 9] * 40
    assert_allclose(RepresenterRidgeCV().fit(X, y).predict(X), y, atol=1e-3)


def test_precomputed_kernel_groups_duplicates_in_validation(data, rng):
    indices, kernel = rng.integers(0, 150, 300), Gaussian(1.5)
    X, y = data.X[indices], (data.y + 0.4 * rng.standard_normal(150))[indices]
    kernel_model = RepresenterRidgeCV(kernel=kernel, optimizer=None).fit(X, y)
    precomputed_model = RepresenterRidgeCV(kernel="precomputed", optimizer=None).fit(
        kernel(X), y
    )
    assert precomputed_model.alpha_ == pytest.approx(kernel_model.alpha_)
    assert_allclose(
        precomputed_model.predict(kernel(data.T, X)), kernel_model.predict(data.T)
    )


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_single_outlier_does_not_inflate_feature_scale(container, data):
    X = data.X.copy()
    X[0, 0] = 999_999
    clean, contaminated = (
        RepresenterRidge().fit(container(X_train), data.y) for X_train in (data.X, X)
    )
    assert contaminated.score(data.T, data.yt) > clean.score(data.T, data.yt) - 0.01


def test_landmarks_adapt_to_drifting_batches():
    x = np.linspace(0, 100, 2000)[:, None]
    y, model = (
        np.sin(x[:, 0] / 5),
        RepresenterRidge(0.01, kernel="rbf", n_components=100),
    )
    for batch in np.split(np.arange(2000), 10):
        model.partial_fit(x[batch], y[batch])
    assert model.score(x, y) > 0.99


def test_zero_weight_batch_leaves_model_unchanged(data):
    model = RepresenterRidge().fit(data.X, data.y)
    expected = model.predict(data.T)
    assert_array_equal(model.partial_fit(data.T, data.yt, 0).predict(data.T), expected)
    with pytest.raises(ValueError, match="sample_weight needs shape"):
        model.partial_fit(data.T, data.yt, np.zeros(3))


@pytest.mark.parametrize("scale", [1e160, 1e-160])
def test_targets_with_unrepresentable_squares_raise(scale, data):
    ridge = RepresenterRidge().fit(data.X, scale * data.y)
    for call in (
        lambda: RepresenterRidgeCV().fit(data.X, scale * data.y),
        lambda: RepresenterRegressor().fit(data.X, scale * data.y),
        lambda: ridge.predict(data.T, return_std=True),
        lambda: ridge.sample_y(data.T),
    ):
        with pytest.raises(ValueError, match="Rescale y"):
            call()


def test_selected_alpha_triggers_no_solver_warning():
    x = np.linspace(0, 1, 300)[:, None]
    model = RepresenterRidgeCV(kernel=Gaussian(), optimizer=None, n_components=50)
    with warnings.catch_warnings(action="error"):
        assert model.fit(x, np.sin(x[:, 0])).score(x, np.sin(x[:, 0])) > 1 - 1e-9


def test_period_matches_its_start_timestamp(data):
    months = pd.period_range("2000-01", periods=150, freq="M")
    frames = (pd.DataFrame({"t": t}) for t in (months, months.to_timestamp()))
    assert_array_equal(*(RepresenterRidge().fit(X, data.y).predict(X) for X in frames))


def test_polars_selector_selects_columns(data):
    frame = pl.DataFrame({"a": data.X[:, 0], "note": ["text"] * 150, "b": data.X[:, 1]})
    model = RepresenterRidge(kernel=Gaussian().on(cs.numeric())).fit(frame, data.y)
    assert model.kernel_.columns == [0, 2]
