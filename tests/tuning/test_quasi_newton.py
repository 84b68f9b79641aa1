"""Projected L-BFGS, against closed forms and SciPy's L-BFGS-B."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize, rosen, rosen_der

from skrkhs.tuning.quasi_newton import StepOptions, minimize_loss

N_PARAMETERS = 6
WIDE_BOUNDS = np.tile([-50.0, 50.0], (N_PARAMETERS, 1))
OPTIONS = StepOptions(200, 1e-10, 0.7, np.ones(N_PARAMETERS))
ORIGIN = np.zeros(N_PARAMETERS)


class Quadratic:
    """An ill-conditioned quadratic loss that records the points of its evaluations."""

    def __init__(self, rng):
        factor = rng.standard_normal((20, N_PARAMETERS)) * np.logspace(0, 1.5, 6)
        self.hessian = factor.T @ factor
        self.minimizer = rng.standard_normal(N_PARAMETERS)
        self.points = []

    def __call__(self, x):
        self.points.append(x)
        gradient = self.hessian @ (x - self.minimizer)
        return gradient @ (x - self.minimizer) / 2, gradient


@pytest.mark.parametrize("seed", range(10))
def test_active_and_equal_bounds_match_scipy(seed):
    loss = Quadratic(np.random.default_rng(seed))
    bounds = np.tile([-0.5, 0.5], (N_PARAMETERS, 1))
    bounds[seed % N_PARAMETERS] = 0.25
    result = minimize_loss(loss, ORIGIN, bounds, OPTIONS)
    assert (np.clip(loss.points, *bounds.T) == loss.points).all()
    expected = minimize(loss, ORIGIN, jac=True, bounds=bounds, tol=1e-14)
    assert_allclose(result.x, expected.x, atol=1e-4)


def test_nonconvex_valley():
    result = minimize_loss(
        lambda x: (rosen(x), rosen_der(x)), ORIGIN, WIDE_BOUNDS, OPTIONS
    )
    assert_allclose(result.x, 1, atol=1e-4)


def test_curvature_shortens_a_run_on_a_shifted_loss(rng):
    loss = Quadratic(rng)
    first = minimize_loss(loss, ORIGIN, WIDE_BOUNDS, OPTIONS)
    loss.minimizer = loss.minimizer + rng.normal(0, 0.2, N_PARAMETERS)
    options = OPTIONS._replace(max_steps=3)
    cold = minimize_loss(loss, first.x, WIDE_BOUNDS, options)
    warm = minimize_loss(loss, first.x, WIDE_BOUNDS, options, first.curvature)
    assert warm.loss < cold.loss / 10


@pytest.mark.parametrize("should_raise", [False, True])
def test_failed_evaluations_are_rejected(should_raise):
    def evaluate_loss(x):
        if x.max() < 0.3:
            return 100 * np.sum((x - 0.25) ** 2), 200 * (x - 0.25)
        if should_raise:
            raise np.linalg.LinAlgError
        return np.nan, x

    result = minimize_loss(evaluate_loss, ORIGIN, WIDE_BOUNDS, OPTIONS)
    assert_allclose(result.x, 0.25, atol=1e-6)
    assert minimize_loss(evaluate_loss, ORIGIN + 1, WIDE_BOUNDS, OPTIONS).loss == np.inf


def test_unreachable_required_loss_stops_the_run(rng):
    loss = Quadratic(rng)
    options = OPTIONS._replace(required_loss=-1e12)
    minimize_loss(loss, ORIGIN, WIDE_BOUNDS, options)
    assert len(loss.points) < 6
    options = OPTIONS._replace(required_loss=1e-3)
    assert minimize_loss(loss, ORIGIN, WIDE_BOUNDS, options).loss < 1e-3
