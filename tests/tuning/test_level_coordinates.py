"""Learned coordinates for the levels of a nominal feature."""

import pickle

import numpy as np
import pandas as pd
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.metrics import root_mean_squared_error

from skrkhs import RepresenterRidge, RepresenterRidgeCV
from skrkhs._data.replicates import ReplicateError
from skrkhs.kernels import Embedded, Matern
from skrkhs.tuning import warped_ard_space
from skrkhs.tuning.blocks import TuningData
from skrkhs.tuning.level_effects import estimate_level_effects


def test_embedding_looks_up_levels_and_puts_others_at_zero():
    X = np.array([[0.5, "a"], [1.0, "b"], [2.0, np.nan], [3.0, "unseen"]], object)
    kernel = Embedded(Matern(), [(1, ["b", None, "a"])], np.array([1.0, 2.0, -1.0]))
    assert_allclose(kernel(X), Matern()([[0.5, -1], [1, 1], [2, 2], [3, 0]]))


def test_level_effects_match_a_dense_ridge_regression(rng):
    codes, covariates = rng.integers(5, size=60), rng.standard_normal((60, 2))
    y, ones = codes + covariates[:, 0] + rng.standard_normal(60), np.ones((60, 1))
    no_error = ReplicateError.make_zeros(60, 1)
    data = TuningData(
        1.0 * codes[:, None], y[:, None], no_error, ones[:, 0], ones, None
    )
    effects = estimate_level_effects(data, [(0, [0, 1, 2, 3, 4])], covariates)
    design = np.hstack([np.eye(5)[codes], covariates, ones])
    expected = Ridge(3, fit_intercept=False).fit(design, y).coef_[:5]
    assert_allclose(effects, expected / expected[codes].std(), atol=1e-7)


def test_similar_levels_share_their_samples(rng, monkeypatch):
    x, codes = rng.uniform(-1, 1, 700), rng.integers(24, size=700)
    y = np.choose(codes % 3, [np.sin(5 * x), 1 + np.cos(5 * x), 2 - np.sin(4 * x)])
    y += 0.2 * rng.standard_normal(700)
    X = pd.DataFrame({"x": x, "site": pd.Categorical(codes)})
    model = RepresenterRidgeCV().fit(X[:240], y[:240])
    predictions = model.predict(X[240:])
    assert "site" in str(model.kernel_)
    kernel = pickle.loads(pickle.dumps(model.kernel_))
    refitted = RepresenterRidge(model.alpha_, kernel=kernel).fit(X[:240], y[:240])
    assert_allclose(refitted.predict(X[240:]), predictions, atol=1e-6)

    monkeypatch.setattr(warped_ard_space, "select_frequent_levels", lambda *_: [])
    equidistant = RepresenterRidgeCV().fit(X[:240], y[:240])
    error = root_mean_squared_error(y[240:], predictions)
    assert error < 0.9 * root_mean_squared_error(y[240:], equidistant.predict(X[240:]))
