"""The regressor: outliers, units, quantiles and counts."""

import pickle
import tarfile
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.metrics import mean_poisson_deviance

from skrkhs import RepresenterRegressor, RepresenterRidge
from skrkhs.kernels import Gaussian

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

ROBUST = "huber", "quantile", "epsilon_insensitive"


@pytest.mark.parametrize("loss", ROBUST)
@pytest.mark.parametrize("outlier_magnitude", [1e3, 1e12])
def test_robust_losses_resist_outliers(data, loss, outlier_magnitude):
    y = data.y + outlier_magnitude * (np.arange(150) % 15 == 0)
    assert RepresenterRegressor(loss=loss).fit(data.X, y).score(data.T, data.yt) > 0.85


@pytest.mark.parametrize("loss", ["huber", "quantile", "poisson"])
@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_defaults_are_invariant_to_scale_and_offset(data, rng, loss, unit):
    y = np.exp(data.y + 0.2 * rng.standard_normal(150))
    model, offset = (
        RepresenterRegressor(loss=loss, tol=1e-12),
        1e6 * (loss != "poisson"),
    )
    expected = clone(model).fit(data.X, y).predict(data.T)
    actual = model.fit(data.X / unit, unit * (y + offset)).predict(data.T / unit)
    assert_allclose(actual / unit - offset, expected, atol=1e-4)


@pytest.mark.parametrize("loss", [*ROBUST, "poisson"])
def test_constant_target_is_predicted(data, loss):
    model = RepresenterRegressor(loss=loss)
    for X in (data.X, data.X[:1]):
        actual = model.fit(X, np.full(len(X), 3)).predict(data.T)
        assert_allclose(actual, 3, atol=0.1 if loss == "epsilon_insensitive" else 1e-6)


def test_huber_with_large_delta_matches_ridge(data):
    model = RepresenterRegressor(delta=1e3, tol=1e-13).fit(data.X, data.y)
    expected = RepresenterRidge().fit(data.X, data.y).predict(data.T)
    assert_allclose(model.predict(data.T), expected, atol=1e-6)


def test_auto_delta_scales_with_noise(rng):
    X = rng.uniform(0, 6, (1000, 1))
    y = 20 * np.sin(X[:, 0]) + rng.standard_normal(1000)
    model = RepresenterRegressor(0.01, kernel=Gaussian()).fit(X, y)
    assert_allclose(model.delta_, 1.345, rtol=0.15)


@pytest.mark.parametrize("quantile", [0.1, 0.9])
def test_quantile_coverage_on_test_samples(rng, quantile):
    X = rng.uniform(0, 6, (6000, 1))
    y = np.sin(X[:, 0]) + X[:, 0] * rng.exponential(0.2, 6000)
    model = RepresenterRegressor(loss="quantile", quantile=quantile)
    below = y[1000:] < model.fit(X[:1000], y[:1000]).predict(X[1000:])
    assert_allclose(below.mean(), quantile, atol=0.03)


@pytest.mark.parametrize("rate", [0.05, 1e6])
def test_poisson_predictions_preserve_total_count(data, rng, rate):
    y = rng.poisson(rate * np.exp(data.y))
    model = RepresenterRegressor(loss="poisson", tol=1e-6)  # the total is within √tol
    assert_allclose(model.fit(data.X, y).predict(data.X).sum(), y.sum(), rtol=1e-3)


@pytest.mark.parametrize("rate", [0.05, 0.3, 5])
def test_poisson_deviance_is_below_mean_baseline(rng, rate):
    X = rng.standard_normal((5000, 5))
    y = rng.poisson(rate * np.exp(X[:, 0] / 2))
    actual = (
        RepresenterRegressor(loss="poisson").fit(X[:1000], y[:1000]).predict(X[1000:])
    )
    baseline = np.full(4000, y[:1000].mean())
    assert mean_poisson_deviance(y[1000:], actual) < mean_poisson_deviance(
        y[1000:], baseline
    )
    assert_allclose(actual.mean(), baseline[0], rtol=0.15)


def test_gap_with_max_norm_bounds_excess_loss(data):
    def compute_loss_and_gap(tol):
        model = RepresenterRegressor(delta=1e3, kernel="rbf", max_norm=3, tol=tol)
        residuals = data.y - model.fit(data.X, data.y).predict(data.X)
        return residuals @ residuals, model.dual_gap_

    (approximate, gap), (minimum, _) = (
        compute_loss_and_gap(1e-3),
        compute_loss_and_gap(1e-9),
    )
    assert approximate - minimum <= gap * approximate <= 1e-3 * approximate


@pytest.mark.parametrize("loss", [*ROBUST, "poisson"])
def test_norm_constraint_is_active(data, loss):
    model = RepresenterRegressor(loss=loss, kernel=Gaussian(), max_norm=1.5, tol=1e-6)
    y = np.exp(data.y)
    assert_allclose(model.fit(data.X, y).function_.norm(), 1.5, rtol=1e-5)
    penalized = clone(model).set_params(max_norm=None, alpha=model.alpha_)
    penalized.set_params(delta=model.delta_ or "auto").fit(data.X, y)
    assert_allclose(model.predict(data.T), penalized.predict(data.T), atol=0.02)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"quantile": 0.9}, "only for loss='quantile'"),
        ({"loss": "quantile", "delta": 1}, "only for loss='huber'"),
        ({"loss": "poisson", "epsilon": 1}, "only for loss='epsilon_insensitive'"),
        ({"loss": "quantile", "quantile": 1}, "between 0 and 1"),
        ({"delta": 0}, "delta must be"),
        ({"max_norm": -1}, "max_norm must be"),
        ({"loss": "poisson"}, "non-negative"),
    ],
)
def test_invalid_parameters_raise(data, params, message):
    with pytest.raises(ValueError, match=message):
        RepresenterRegressor(**params).fit(data.X, data.y)


@pytest.mark.parametrize("unit", [1e-45, 1e-3, 1e9])
def test_auto_epsilon_scales_with_target(data, unit):
    model = RepresenterRegressor(loss="epsilon_insensitive", tol=1e-10)
    expected = model.fit(data.X, data.y).predict(data.T)
    model.fit(data.X, unit * (data.y + 100))
    assert_allclose(model.predict(data.T) / unit - 100, expected, atol=1e-4)
    deviation = np.median(abs(data.y - np.median(data.y)))
    assert_allclose(model.epsilon_ / unit, 0.1 * deviation, rtol=0.05)


@pytest.mark.parametrize("params", [{"kernel": "rbf"}, {"epsilon": 0.1}])
def test_epsilon_is_absolute_if_explicit_or_kernel_is_given(data, params):
    model = RepresenterRegressor(1e-3, loss="epsilon_insensitive", tol=1e-10, **params)
    residuals = 3 * data.y - model.fit(data.X, 3 * data.y).predict(data.X)
    assert model.epsilon_ == 0.1
    assert np.isclose(abs(residuals), 0.1, atol=1e-4).sum() > 10


@pytest.mark.parametrize(
    ("case", "expected_epsilon"), [("default", None), ("epsilon", 0.1)]
)
@pytest.mark.parametrize("loss", [*ROBUST, "poisson"])
@pytest.mark.filterwarnings("ignore:Trying to unpickle")
def test_format_2_model_gains_fitted_epsilon_and_refits(
    data, case, expected_epsilon, loss
):
    with tarfile.open(Path(__file__).parents[1] / "stored/archive_2.tar.xz") as archive:
        loaded = pickle.load(archive.extractfile(f"regressor-{case}.pickle"))
    assert loaded.epsilon_ == expected_epsilon
    X, y = data.X[:30], np.exp(data.y[:30])
    assert clone(loaded).set_params(loss=loss).fit(X, y).score(X, y) > 0.5
