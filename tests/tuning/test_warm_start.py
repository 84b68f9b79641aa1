"""``warm_start`` resumes the search for the kernel."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from skrkhs import RepresenterClassifierCV, RepresenterRegressorCV, RepresenterRidgeCV
from skrkhs.kernels import Gaussian, Matern
from skrkhs.tuning.objective import Objective


@pytest.fixture
def noisy(data, rng):
    return data.X, data.y + 0.1 * rng.standard_normal(len(data.y))


@pytest.fixture
def evaluated_points(monkeypatch):
    """The points (θ, log alpha) at which the searches evaluate their objective."""
    points, evaluate = [], Objective.__call__

    def record_point(objective, x):
        points.append(x.copy())
        return evaluate(objective, x)

    monkeypatch.setattr(Objective, "__call__", record_point)
    return points


@pytest.mark.parametrize("n_components", [None, 30])
def test_search_starts_at_the_previous_kernel(n_components, noisy, evaluated_points):
    X, y = noisy
    model = RepresenterRidgeCV(kernel=Matern(np.ones(3)), n_components=n_components)
    previous_theta = model.fit(X[:58], y[:58]).kernel_.theta
    cold = clone(model).fit(X[:60], y[:60])
    model = pickle.loads(pickle.dumps(model)).set_params(warm_start=True)
    evaluated_points.clear()
    model.fit(X[:60], y[:60])
    assert_allclose(evaluated_points[0][:-1], previous_theta)
    assert_allclose(model.predict(X[:60]), cold.predict(X[:60]), atol=0.05)


@pytest.mark.parametrize(
    "estimator", [RepresenterRidgeCV, RepresenterClassifierCV, RepresenterRegressorCV]
)
def test_auto_kernel_needs_fewer_evaluations(estimator, noisy, evaluated_points):
    X, y = noisy
    y = y > 0 if estimator is RepresenterClassifierCV else y
    model = estimator(warm_start=True).fit(X[:58], y[:58])
    n_cold_evaluations = len(evaluated_points)
    evaluated_points.clear()
    assert model.fit(X[:60], y[:60]).score(X[60:], y[60:]) > 0.85
    assert len(evaluated_points) < n_cold_evaluations / 2


@pytest.mark.parametrize(
    ("params", "n_samples", "n_features"),
    [
        ({"warm_start": False}, 21, 3),
        ({"kernel": Gaussian()}, 21, 3),
        ({"kernel": Matern(np.ones(2))}, 21, 2),
        ({}, 41, 3),
    ],
)
def test_search_starts_from_scratch(params, n_samples, n_features, noisy):
    X, y = noisy
    model = RepresenterRidgeCV(kernel=Matern(), warm_start=True).fit(X[:20], y[:20])
    X, y = X[:n_samples, :n_features], y[:n_samples]
    model.set_params(**params).fit(X, y)
    assert model.kernel_ == clone(model).fit(X, y).kernel_


@pytest.mark.parametrize(
    "params", [{"warm_start": "yes"}, {"warm_start": True, "optimizer": None}]
)
def test_invalid_warm_start(params, noisy):
    with pytest.raises(ValueError, match="warm_start"):
        RepresenterRidgeCV(**params).fit(*noisy)


def test_dropped_feature_returns_when_it_becomes_relevant(rng):
    X = rng.uniform(size=(30, 2))
    model = RepresenterRidgeCV(kernel=Matern(np.ones(2), nu=2.5), warm_start=True)
    noise = 0.05 * rng.standard_normal(30)
    model.fit(X, np.sin(4 * X[:, 0]) + noise)
    # At this length scale, the gradient for the second feature is negligible.
    model._search_state["theta"][1] = np.log(1e4)
    y = np.sin(4 * X[:, 0]) + np.sin(4 * X[:, 1]) + noise
    cold = clone(model).fit(X, y)
    assert_allclose(model.fit(X, y).predict(X), cold.predict(X), atol=0.05)


def test_search_restarts_after_a_change_of_units(noisy):
    X, y = noisy
    model = RepresenterRidgeCV(kernel=Gaussian(), warm_start=True)
    expected = clone(model).fit(X / 1000, y).predict(X / 1000)
    assert_allclose(model.fit(X, y).fit(X / 1000, y).predict(X / 1000), expected)


@pytest.mark.parametrize("noise_std", [0, 0.1])
def test_close_samples_determine_the_noise(noise_std):
    rng = np.random.default_rng(1)
    # The isolated samples are too few to predict each other.
    X = np.vstack([rng.uniform(size=(20, 4)), rng.normal(0.4, 0.02, size=(25, 4))])
    f = np.sin(9 * X).prod(axis=1) + np.cos(7 * X).sum(axis=1)
    y = f + noise_std * rng.standard_normal(len(X))
    model = RepresenterRidgeCV(warm_start=True).fit(X[:-2], y[:-2]).fit(X, y)
    assert model.noise_std_ == pytest.approx(noise_std, rel=0.6, abs=2e-3)
