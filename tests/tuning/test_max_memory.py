"""A fit that succeeds within some max_memory also succeeds within any larger one."""

from unittest.mock import Mock

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier

from skrkhs import (
    RepresenterClassifier,
    RepresenterClassifierCV,
    RepresenterRidge,
    RepresenterRidgeCV,
)
from skrkhs.kernels import Matern, Polynomial
from skrkhs.solvers.base import SolverFailedError
from skrkhs.solvers.ridge import cholesky, mixed_precision


def make_dataset(n_samples, n_features=3):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_samples, n_features))
    return X, np.sin(X[:, 0]) + 0.1 * rng.standard_normal(n_samples)


def fits_within(estimator, X, y, max_memory):
    try:
        model = clone(estimator).set_params(max_memory=max_memory).fit(X, y)
    except MemoryError:
        return False
    assert model.score(X, y) > 0.8
    return True


@pytest.mark.parametrize(
    ("estimator", "n_samples", "largest_limit"),
    [
        (RepresenterRidgeCV(optimizer=None), 1600, 2.5e7),
        (RepresenterRidgeCV(optimizer=None, cv=2), 300, 6e6),
        (RepresenterRidgeCV(optimizer=None, n_components=None), 200, 4e6),
        (RepresenterRidgeCV(kernel=Matern()), 100, 8e5),
        (RepresenterRidgeCV(kernel=Polynomial(5), optimizer=None), 400, 8e6),
        (RepresenterClassifierCV(optimizer=None), 1600, 2.5e7),
        (RepresenterClassifierCV([1], loss="log_loss", optimizer=None, cv=2), 150, 2e6),
        (RepresenterRidge(), 600, 2e7),
        (RepresenterRidge(kernel=Polynomial(6), n_components=500), 500, 3.2e7),
        (RepresenterRidge(0, kernel=Polynomial(5)), 400, 8e6),
    ],
    ids=repr,
)
def test_success_is_monotone_in_max_memory(estimator, n_samples, largest_limit):
    X, y = make_dataset(n_samples)
    y = y > 0 if is_classifier(estimator) else y
    limits = np.geomspace(largest_limit / 32, largest_limit, 12)
    successes = [fits_within(estimator, X, y, limit) for limit in limits]
    assert successes == sorted(successes)
    assert not successes[0]
    assert successes[-1]


def test_landmarks_are_used_if_the_exact_alpha_path_exceeds_max_memory():
    # The Cholesky factor takes 4 n² bytes, and the alpha path 48 n².
    X, y = make_dataset(1000)
    params = {"kernel": Matern(2.0), "max_memory": 16 * len(X) ** 2}
    model = RepresenterRidgeCV(optimizer=None, **params).fit(X, y)
    assert model.n_components_ < len(X)
    refitted = RepresenterRidge(model.alpha_, n_components=model.X_fit_, **params)
    assert_allclose(model.predict(X), refitted.fit(X, y).predict(X), atol=1e-6)


def test_classifier_uses_fewer_landmarks_if_its_solver_exceeds_max_memory(monkeypatch):
    original_fit = RepresenterClassifier.fit

    def fit_with_landmark_limit(self, *args):
        if self.n_components is None or self.n_components > 60:
            self.max_memory = 1
        return original_fit(self, *args)

    monkeypatch.setattr(RepresenterClassifier, "fit", fit_with_landmark_limit)
    X, y = make_dataset(240)
    model = RepresenterClassifierCV([1], loss="log_loss", optimizer=None, cv=2)
    assert model.fit(X, y > 0).n_components_ == 60
    expected = clone(model).set_params(n_components=60).fit(X, y > 0)
    assert_allclose(model.predict_proba(X), expected.predict_proba(X))
    with pytest.raises(MemoryError, match="max_memory"):
        model.set_params(n_components=None).fit(X, y > 0)


def test_cg_is_resumed_if_mixed_fails_and_cholesky_exceeds_max_memory(monkeypatch):
    X, y = make_dataset(600)
    model = RepresenterRidge(1e-3, kernel=Matern())
    expected = model.fit(X, y).predict(X)
    monkeypatch.setattr(cholesky, "estimate_memory", Mock(return_value=np.inf))
    monkeypatch.setattr(mixed_precision, "solve", Mock(side_effect=SolverFailedError))
    assert model.fit(X, y).solver_ == "cg"
    mixed_precision.solve.assert_called_once()
    assert_allclose(model.predict(X), expected, atol=1e-6)
