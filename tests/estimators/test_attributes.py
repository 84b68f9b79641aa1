"""coef_, feature_importances_ and the names of Taylor features."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.feature_selection import RFE, SelectFromModel
from sklearn.gaussian_process.kernels import DotProduct
from sklearn.linear_model import Ridge
from sklearn.preprocessing import PolynomialFeatures
from sklearn.svm import SVC
from sklearn.utils import estimator_html_repr

from skrkhs import (
    RepresenterClassifier,
    RepresenterClassifierCV,
    RepresenterRegressorCV,
    RepresenterRidge,
    RepresenterRidgeCV,
    TaylorFeatures,
)
from skrkhs.kernels import Gaussian, Linear, Polynomial
from skrkhs.models import base


def test_coef_matches_the_linear_models(data):
    X, Y = data.X, np.column_stack([data.y, data.X[:, 2]])
    for y in Y, Y[:, 0]:
        model = RepresenterRidge(kernel="linear").fit(X, y)
        assert_allclose(model.coef_, Ridge().fit(X, y).coef_)
    model = RepresenterRidge(kernel=2 * Linear().on([0, 1]), trend=[2]).fit(X, Y)
    assert_allclose(model.predict(X) - model.predict(0 * X), X @ model.coef_.T)
    labels = data.y > 0
    svm = RepresenterClassifier(0.5, loss="hinge", kernel="linear", tol=1e-9)
    expected = SVC(kernel="linear", tol=1e-8).fit(X, labels).coef_
    assert_allclose(svm.fit(X, labels).coef_, expected, atol=1e-3)
    assert not hasattr(RepresenterRidge(kernel=Linear() * Linear()).fit(X, Y), "coef_")


@pytest.mark.parametrize("kernel", ["linear", DotProduct()], ids=repr)
def test_coef_of_the_cv_estimators_gives_their_scores(kernel, data):
    X, options = data.X[:40], {"kernel": kernel, "optimizer": None}
    regressor = RepresenterRegressorCV([1.0], **options).fit(X, data.y[:40])
    assert_allclose(
        X @ regressor.coef_, regressor.predict(X) - regressor.predict(0 * X)
    )
    for thresholds, n_functions in ([0], 1), ([-0.5, 0.5], 3):
        labels = np.digitize(data.y[:40], thresholds)
        classifier = RepresenterClassifierCV(**options).fit(X, labels)
        assert classifier.coef_.shape == (n_functions, 3)
        scores = classifier.function_(X) - classifier.function_(0 * X)
        assert_allclose(X @ classifier.coef_.T, scores.reshape(len(X), -1))


@pytest.mark.parametrize("cls", [RepresenterRidgeCV, RepresenterClassifierCV])
def test_importances_are_lazy_and_survive_pickling(cls, data, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(base, "compute_importances", lambda *_: pytest.fail("computed"))
        model = cls(optimizer=None).fit(data.X, data.y > 0)
        assert "feature_importances_" not in dir(model)
        estimator_html_repr(model)
        content = pickle.dumps(model)
    expected = model.feature_importances_
    assert_allclose(pickle.loads(content).feature_importances_, expected, rtol=1e-12)


@pytest.mark.parametrize("n_features", [4, 60])
def test_importances_of_a_linear_function_are_its_variance_shares(n_features, rng):
    units = 10.0 ** rng.integers(-1, 2, n_features)
    X = rng.normal(size=(250, n_features))
    model = RepresenterRidgeCV([1e-6], kernel="linear", optimizer=None)
    model.fit(X * units, 2 * X[:, 1] - X[:, 3])
    expected = np.zeros(n_features)
    expected[[1, 3]] = 0.8, 0.2
    assert_allclose(model.feature_importances_, expected, atol=0.05)
    assert_allclose(model.feature_importances_.sum(), 1)


def test_feature_selectors_find_nonlinear_features(data):
    X = np.column_stack([data.X, data.X[::-1, 0]])
    y = abs(X[:, 0]) + X[:, 2] ** 2 / 2
    selectors = [
        RFE(RepresenterRidgeCV(), n_features_to_select=2, step=2).fit(X, y),
        SelectFromModel(RepresenterClassifierCV(), threshold=0.1).fit(X, y > 1.2),
    ]
    for selector in selectors:
        assert selector.get_support(indices=True).tolist() == [0, 2]


@pytest.mark.parametrize(
    "kernel",
    [Polynomial(3), Linear(0).on([2]) * Linear().on([0, 1]) ** 2 + Polynomial(1)],
    ids=repr,
)
def test_each_taylor_feature_is_proportional_to_its_name(kernel, data):
    features, peer = TaylorFeatures(kernel).fit(data.X), PolynomialFeatures(3)
    monomials = peer.fit_transform(data.X).T
    by_factors = {
        frozenset(name.split()): values
        for name, values in zip(peer.get_feature_names_out(), monomials, strict=True)
    }
    names = features.get_feature_names_out()
    assert len(set(names)) == len(names)
    for name, values in zip(names, features.transform(data.X).T, strict=True):
        ratios = values / by_factors[frozenset(name.split(" (")[0].split())]
        assert_allclose(ratios, ratios[0])


def test_gaussian_series_names_skip_inactive_features(data):
    features = TaylorFeatures(Gaussian([1, np.inf, 1])).fit(data.X)
    expected = ["1", "x0", "x2", "x0^2", "x0 x2", "x2^2"]
    assert features.get_feature_names_out().tolist() == expected
