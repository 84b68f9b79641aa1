"""Minimize a risk subject to ‖f‖ ≤ max_norm, by root finding on the penalty α.

By weak duality, the constrained minimum is at least min J − α max_norm² for any α.
Each penalized fit thus gives a lower bound, and each feasible function an upper bound.
"""

from functools import cache

import numpy as np
from scipy.optimize import brentq

from .losses import CustomLoss
from .parameterizations import Iterate
from .regularized import OptimizeResult, RiskMinimizer
from .risk import Risk

_MAX_FITS = 40
# Each penalized fit reaches this fraction of tol.
_PENALIZED_TOL_FACTOR = 0.1
# The ratio of successive penalties, until they bracket the constraint's multiplier.
_BRACKET_FACTOR = 10
# The gap is relative to at least this fraction of the first fit's objective.
_MIN_RELATIVE_SCALE = 0.01
# A lower bound on ‖f‖², so that its logarithm is finite.
_MIN_SQUARED_NORM = 1e-300
# A result is rescaled to the boundary only if that multiplies f by less than this.
_MAX_RESCALING = 2


def minimize_with_norm_constraint(
    minimizer: RiskMinimizer, risk: Risk, max_norm: float
) -> OptimizeResult:
    """Return the constrained minimizer, with its Lagrange multiplier as ``alpha``."""
    parameterization, tol = minimizer.parameterization, minimizer.settings.tol
    max_squared_norm = max_norm**2
    zero_scores = np.zeros((len(parameterization.diagonal), risk.y.shape[1]))
    log_alpha = np.log(risk.compute_robust_magnitude(zero_scores) / max_squared_norm)

    @cache
    def solve_penalized(log_alpha: float) -> OptimizeResult:
        alpha = float(np.exp(log_alpha))
        return minimizer.minimize_regularized_risk(risk, alpha, _PENALIZED_TOL_FACTOR)

    # Subtract the initial losses per observation, so that outliers cancel exactly.
    initial = solve_penalized(log_alpha)
    initial_losses = risk.compute_losses(initial.iterate.scores)

    def compute_excess_risk(result: OptimizeResult) -> float:
        losses = risk.compute_losses(result.iterate.scores)
        return float(risk.weights @ (losses - initial_losses))

    is_nonnegative = not isinstance(risk.loss, CustomLoss)
    lower_bound = -risk.weights @ initial_losses if is_nonnegative else -np.inf
    results: dict[float, OptimizeResult] = {}  # by ‖f‖²
    best, n_iter = initial, 0

    @cache
    def compute_log_norm_ratio(log_alpha: float) -> float:
        """Return log(‖f‖² / max_norm²), or 0 once the search has terminated."""
        nonlocal lower_bound, best, n_iter
        result = solve_penalized(log_alpha)
        squared_norm = parameterization.compute_squared_norm(result.iterate)
        squared_norm = max(squared_norm, _MIN_SQUARED_NORM)
        results[squared_norm] = result
        n_iter += result.n_iter
        constraint_term = result.alpha * (squared_norm - max_squared_norm)
        slack = constraint_term - result.gap * result.objective_scale
        lower_bound = max(lower_bound, compute_excess_risk(result) + slack)

        candidates = _list_feasible_candidates(results, max_squared_norm)
        best = min(candidates, key=compute_excess_risk)
        min_scale = _MIN_RELATIVE_SCALE * initial.objective_scale
        risk_scale = max(risk.compute_robust_magnitude(best.iterate.scores), min_scale)
        gap = max(compute_excess_risk(best) - lower_bound, 0)
        best = best._replace(gap=gap / risk_scale)
        is_done = best.gap <= tol or result.gap > tol
        return 0.0 if is_done else np.log(squared_norm / max_squared_norm)

    step = np.copysign(np.log(_BRACKET_FACTOR), compute_log_norm_ratio(log_alpha))
    for _ in range(_MAX_FITS):
        if not (log_ratio := compute_log_norm_ratio(log_alpha)):
            break
        if log_ratio * compute_log_norm_ratio(log_alpha + step) < 0:
            bracket = log_alpha, log_alpha + step
            brentq(compute_log_norm_ratio, *bracket, maxiter=_MAX_FITS, disp=False)
            break
        log_alpha += step
    return best._replace(n_iter=n_iter)


def _list_feasible_candidates(
    results: dict[float, OptimizeResult], max_squared_norm: float
) -> list[OptimizeResult]:
    """Return the two results nearest to the boundary, rescaled and interpolated."""
    feasible_keys = [key for key in results if key <= max_squared_norm]
    infeasible_keys = [key for key in results if key > max_squared_norm]
    feasible_key = max(feasible_keys, default=None)
    infeasible_key = min(infeasible_keys, default=None)
    candidates = [] if feasible_key is None else [results[feasible_key]]
    for key in (feasible_key, infeasible_key):
        if key is not None and _MAX_RESCALING**2 * key > max_squared_norm:
            scale = (max_squared_norm / key) ** 0.5
            candidates.append(_rescale_result(results[key], scale))
    if feasible_key is not None and infeasible_key is not None:
        # The interpolation is feasible, since ‖f‖² is convex.
        fraction = (max_squared_norm - feasible_key) / (infeasible_key - feasible_key)
        feasible, infeasible = results[feasible_key], results[infeasible_key]
        candidates.append(_interpolate_results(feasible, infeasible, fraction))
    return candidates


def _rescale_result(result: OptimizeResult, scale: float) -> OptimizeResult:
    """Return ``result`` with f multiplied by ``scale``, and the same intercept."""
    coef, values, intercept = result.iterate
    iterate = Iterate(scale * coef, scale * values, intercept)
    return result._replace(iterate=iterate, dual_coef=scale * result.dual_coef)


def _interpolate_results(
    start: OptimizeResult, end: OptimizeResult, fraction: float
) -> OptimizeResult:
    iterate_change = end.iterate.add_scaled(-1, start.iterate)
    return start._replace(
        iterate=start.iterate.add_scaled(fraction, iterate_change),
        dual_coef=start.dual_coef + fraction * (end.dual_coef - start.dual_coef),
        alpha=start.alpha + fraction * (end.alpha - start.alpha),
    )
