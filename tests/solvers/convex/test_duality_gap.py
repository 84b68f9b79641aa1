"""dual_gap_ bounds the distance from the optimum, with an unpenalized intercept."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize, minimize_scalar
from scipy.special import log_softmax, rel_entr, softmax

from skrkhs import RepresenterClassifier, RepresenterRegressor
from skrkhs.kernels import Gaussian, Linear
from skrkhs.solvers.convex.dual_feasibility import compute_dual_correction
from skrkhs.solvers.convex.losses import Huber, Multinomial
from skrkhs.solvers.convex.risk import Risk

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

N_SAMPLES = 20


def make_problem(loss, rng):
    """Return an estimator, X, y, and the loss as the maximum of affine functions.

    The loss at each sample is ``max(slopes * score + offsets)`` over the first axis.
    """
    X = rng.normal(size=(N_SAMPLES, 2))
    signal = X[:, 0] + rng.normal(size=N_SAMPLES)
    quantile, zeros = rng.uniform(0.1, 0.9), np.zeros(N_SAMPLES)
    if loss == "hinge":
        y = np.where(signal > np.quantile(signal, quantile), 1, -1)
        slopes, offsets = np.array([-y, zeros]), np.array([zeros + 1, zeros])
        return RepresenterClassifier(loss=loss), X, y, slopes, offsets
    y = np.exp(signal)
    if loss == "quantile":
        slopes = np.array([zeros - quantile, zeros + 1 - quantile])
        model = RepresenterRegressor(loss=loss, quantile=quantile)
        return model, X, y, slopes, -slopes * y
    slopes = np.array([zeros - 1, zeros, zeros + 1])
    offsets = np.array([y - 0.2, zeros, -y - 0.2])
    return RepresenterRegressor(loss=loss, epsilon=0.2), X, y, slopes, offsets


def solve_epigraph_form(K, slopes, offsets, weights, alpha, max_norm):
    """Return the minimum objective, from SLSQP on (intercept, coef, losses)."""
    eigenvalues, eigenvectors = np.linalg.eigh(K)
    features = eigenvectors * np.sqrt(eigenvalues.clip(0))
    design = np.column_stack([np.ones(N_SAMPLES), features])
    is_coef = np.r_[0, np.ones(N_SAMPLES), np.zeros(N_SAMPLES)]
    costs = np.r_[np.zeros(N_SAMPLES + 1), weights]
    A = np.vstack([np.hstack([-s[:, None] * design, np.eye(len(s))]) for s in slopes])
    constraints = [
        {"type": "ineq", "fun": lambda v: A @ v - offsets.ravel(), "jac": lambda v: A}
    ]
    if max_norm is not None:
        constraints.append(
            {
                "type": "ineq",
                "fun": lambda v: max_norm**2 - is_coef @ v**2,
                "jac": lambda v: -2 * is_coef * v,
            }
        )
    result = minimize(
        lambda v: costs @ v + alpha * is_coef @ v**2,
        np.r_[np.zeros(N_SAMPLES + 1), offsets.max(axis=0)],
        jac=lambda v: costs + 2 * alpha * is_coef * v,
        method="SLSQP",
        constraints=constraints,
        options={"ftol": 1e-12, "maxiter": 500},
    )
    return result.fun


@pytest.mark.parametrize("loss", ["hinge", "quantile", "epsilon_insensitive"])
@pytest.mark.parametrize("parameterization", ["dual", "features", "landmarks"])
@pytest.mark.parametrize("max_norm", [None, 0.3])
def test_gap_bounds_suboptimality(loss, parameterization, max_norm):
    rng = np.random.default_rng(0)
    for _ in range(5):
        model, X, y, slopes, offsets = make_problem(loss, rng)
        weights = rng.uniform(0.5, 2, N_SAMPLES)
        base_kernel = Linear() if parameterization == "features" else Gaussian()
        kernel = 10 ** rng.uniform(-7, 0) * base_kernel
        K = kernel(X)
        if parameterization == "landmarks":
            model.set_params(n_components=X[:4])
            K = K[:, :4] @ np.linalg.solve(K[:4, :4], K[:4])
        alpha = 0 if max_norm else 10 ** rng.uniform(-1, 2)
        model.set_params(alpha=alpha or 1, max_norm=max_norm, kernel=kernel)
        model.fit(X, y, weights)

        scores = model.function_(X) + model.intercept_
        objective = weights @ (slopes * scores + offsets).max(axis=0)
        objective += alpha * model.function_.norm() ** 2
        expected = solve_epigraph_form(K, slopes, offsets, weights, alpha, max_norm)
        assert model.dual_gap_ <= model.tol
        assert -1e-7 <= 1 - expected / objective <= model.dual_gap_ + 1e-8


@pytest.mark.parametrize("tol", [1e-4, 1e-10])
@pytest.mark.parametrize("seed", range(5))
def test_intercept_converges_without_curvature(seed, tol):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(31, 2)), 1e3 * rng.lognormal(size=31)
    model = RepresenterRegressor(1e3, delta=0.01, kernel=1e-4 * Gaussian(), tol=tol)
    weights = rng.uniform(0.1, 2, 31)
    residuals = y - model.fit(X, y, weights).predict(X)

    def compute_risk(shift):
        errors = abs(residuals - shift)
        return weights @ np.where(errors < 0.01, errors**2, 0.02 * errors - 1e-4)

    expected = minimize_scalar(compute_risk, tol=1e-12).fun
    assert compute_risk(0) <= (1 + tol) * expected
    assert model.n_iter_ < 30


def test_gap_of_unfinished_multinomial_fit_bounds_suboptimality(data):
    y = np.digitize(data.y, [-1, 0.5])

    def fit_objective(tol):
        model = RepresenterClassifier(0.1, kernel="rbf", tol=tol).fit(data.X, y)
        losses = -log_softmax(model.decision_function(data.X), axis=1)[range(150), y]
        return losses.sum() + 0.1 * np.sum(model.function_.norm() ** 2), model.dual_gap_

    (objective, gap), (expected, _) = fit_objective(0.1), fit_objective(1e-12)
    assert 0 < objective - expected <= gap * objective


def test_corrected_huber_duals_are_feasible(rng):
    y, scores = 10 * rng.normal(size=(30, 1)), rng.normal(4, 1, (30, 1))
    risk = Risk(Huber(0.1), y, rng.uniform(0.5, 2, 30), np.arange(30))
    gradient, curvatures = (
        risk.compute_gradient(scores),
        risk.compute_hessian_diagonal(scores),
    )
    correction = compute_dual_correction(risk, scores, gradient, curvatures, 1e-4)

    duals = (gradient + correction.dual_change) / risk.weights[:, None]
    assert_allclose(risk.weights @ duals, 0, atol=1e-12)
    assert abs(duals).max() <= 0.2 + 1e-15
    conjugates = duals * y + duals**2 / 4
    fenchel_gaps = risk.compute_losses(scores) + (conjugates - duals * scores)[:, 0]
    assert 0 < risk.weights @ fenchel_gaps <= correction.fenchel_gap < np.inf


def test_corrected_multinomial_duals_are_feasible(rng):
    y, scores = np.eye(3)[np.arange(30) % 3], rng.normal(size=(30, 3))
    risk = Risk(Multinomial(), y, rng.uniform(0.5, 2, 30), np.arange(30))
    gradient, curvatures = (
        risk.compute_gradient(scores),
        risk.compute_hessian_diagonal(scores),
    )
    correction = compute_dual_correction(risk, scores, gradient, curvatures, 1e-4)

    probabilities = y + (gradient + correction.dual_change) / risk.weights[:, None]
    assert_allclose(risk.weights @ probabilities, risk.weights @ y)
    assert_allclose(probabilities.sum(axis=1), 1)
    divergences = rel_entr(probabilities, softmax(scores, axis=1)).sum(axis=1)
    assert 0 < risk.weights @ divergences <= correction.fenchel_gap < np.inf
