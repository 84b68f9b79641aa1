"""Sentinel values in one column do not degrade ``kernel="auto"``."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone, is_classifier
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from skrkhs import (
    FourierFeatures,
    MercerFeatures,
    RepresenterClassifier,
    RepresenterRegressor,
    RepresenterRidge,
    RepresenterRidgeCV,
    TaylorFeatures,
)

MODELS = [
    RepresenterRidge(),
    RepresenterRidgeCV(),
    RepresenterRegressor(),
    RepresenterClassifier(),
    make_pipeline(MercerFeatures(n_components=30), Ridge(0.1)),
    make_pipeline(FourierFeatures(random_state=0), Ridge(0.1)),
    make_pipeline(TaylorFeatures(), Ridge(0.1)),
]


def make_data(n_samples, n_sentinels, rng):
    X = rng.uniform(size=(n_samples, 2))
    y = 10 * np.sin(3 * X[:, 0]) + 2 * X[:, 1] + 0.5 * rng.normal(size=n_samples)
    X[:n_sentinels, 0] = np.resize([999_999, 999_999, -9999], n_sentinels)
    return X, y


@pytest.mark.parametrize("n_sentinels", [3, 80])
@pytest.mark.parametrize("model", MODELS)
def test_score_matches_fit_without_sentinel_samples(model, n_sentinels, rng):
    X, y = make_data(500, n_sentinels, rng)
    y = y > np.median(y) if is_classifier(model) else y
    score, expected = (
        clone(model).fit(X[start:200], y[start:200]).score(X[200:], y[200:])
        for start in (0, n_sentinels)
    )
    assert score > expected - 0.05 > 0.8


@pytest.mark.parametrize("container", ["float32", "sparse", "dask"])
def test_large_data_set_has_the_scale_of_its_inliers(container, rng):
    X, _ = make_data(21_000, 8000, rng)
    X = X.astype(np.float32)
    expected = FourierFeatures().fit(X.astype(np.float64)).kernel_.length_scale
    assert_allclose(expected, np.sqrt(2 / 12), rtol=0.03)
    if container == "sparse":
        X = sparse.csr_array(X)
    elif container == "dask":
        X = pytest.importorskip("dask.array").from_array(X, chunks=(6000, 2))
    assert_allclose(FourierFeatures().fit(X).kernel_.length_scale, expected)
