"""Warm starts for small hinge and epsilon-insensitive problems, computed by libsvm.

Its SMO iterations are much cheaper than Newton's, but use float32 and can converge
slowly. Their number is limited, and the augmented Lagrangian method refines the result.
"""

from ...operators import KernelOperator
from .losses import Hinge
from .risk import Risk
from .warm_start import WarmStart, build_warm_start
lazy from .libsvm import solve_epsilon_insensitive, solve_hinge


def solve_warm_start(
    operator: KernelOperator, risk: Risk, alpha: float, tol: float
) -> WarmStart:
    """Return libsvm's solution under a hinge or epsilon-insensitive ``risk``."""
    K = operator.take_rows(risk.sample_indices).to_dense()
    y, weights = risk.y[:, 0], risk.weights
    if isinstance(risk.loss, Hinge):
        solution = solve_hinge(K, y.astype(int), weights, alpha, tol)
    else:
        tol *= risk.loss.compute_score_scale(risk.y)
        epsilon = risk.loss.epsilon
        solution = solve_epsilon_insensitive(K, y, weights, alpha, tol, epsilon)
    dual_coef = solution.dual_coef[0]
    values = K.dot(dual_coef)
    return build_warm_start(risk, alpha, dual_coef, values, solution.intercept)
