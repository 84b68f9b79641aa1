"""The augmented Lagrangian method for a regularized piecewise linear risk.

Each outer iteration smooths the loss around the current multipliers, minimizes the
smooth risk by Newton's method, and takes its derivatives as the next multipliers. Only
samples near a breakpoint have nonzero curvature, so the factorizations are small.
"""

from dataclasses import dataclass

import numpy as np

from ..._typing import Array
from .losses import PiecewiseLinearLoss, SmoothLoss
from .newton import NewtonSolver
from .parameterizations import Iterate
from .risk import Risk

# Below this fraction of the score scale, the smoothing is dominated by round-off.
_MIN_RELATIVE_SMOOTHING = 1e-7
# The initial smoothing after a warm start is the score scale divided by this.
_WARM_START_REDUCTION = 10
# The inner iterations end at this fraction of the gap that they cannot reduce.
_INNER_GAP_FRACTION = 0.3
# Less smoothing needs fewer outer iterations, but more inner ones in each. It shrinks
# by the first factor after fewer than _SLOW_INNER_ITERATIONS, and else by the second.
_FAST_REDUCTION, _SLOW_REDUCTION = 4, 1.5
_SLOW_INNER_ITERATIONS = 8


@dataclass
class AugmentedLagrangianLoss(SmoothLoss):
    """A piecewise linear loss with a quadratic region around each breakpoint."""

    breakpoints: Array
    left_slopes: Array
    right_slopes: Array
    multipliers: Array
    smoothing: float

    def compute_multipliers(self, scores: Array) -> Array:
        """Return the derivative of each term: (n_observations, n_terms)."""
        unclipped = self.multipliers + (scores - self.breakpoints) / self.smoothing
        return np.minimum(np.maximum(unclipped, self.left_slopes), self.right_slopes)

    def compute_loss(self, y: Array, scores: Array) -> Array:
        duals = self.compute_multipliers(scores)
        proximal_term = self.smoothing * (duals - self.multipliers) ** 2 / 2
        return duals * (scores - self.breakpoints) - proximal_term

    def compute_gradient(self, y: Array, scores: Array) -> Array:
        return self.compute_multipliers(scores).sum(axis=1, keepdims=True)

    def compute_hessian(self, y: Array, scores: Array) -> Array:
        duals = self.compute_multipliers(scores)
        is_quadratic = (self.left_slopes < duals) & (duals < self.right_slopes)
        return is_quadratic.sum(axis=1, keepdims=True) / self.smoothing


def compute_slackness_gap(
    risk: Risk[PiecewiseLinearLoss], iterate: Iterate, slopes: Array
) -> float:
    """Return the duality gap of an iterate that is stationary for these slopes."""
    breakpoints, left_slopes, right_slopes = risk.loss.get_breakpoints(risk.y)
    offsets = risk.expand_scores(iterate.scores) - breakpoints
    terms = np.maximum(
        (left_slopes - slopes) * offsets, (right_slopes - slopes) * offsets
    )
    return float(risk.weights @ terms.sum(axis=1))


def minimize_risk(
    newton: NewtonSolver,
    risk: Risk[PiecewiseLinearLoss],
    alpha: float,
    warm_start: tuple[Iterate, Array] | None,
    tol: float,
) -> tuple[Iterate, Array, float]:
    """Return the minimizer, its multipliers and its absolute duality gap."""
    breakpoints, left_slopes, right_slopes = risk.loss.get_breakpoints(risk.y)
    score_scale = risk.loss.compute_score_scale(risk.y)
    lagrangian = AugmentedLagrangianLoss(
        breakpoints, left_slopes, right_slopes, np.zeros(breakpoints.shape), score_scale
    )
    smooth_risk: Risk[SmoothLoss] = risk.replace_loss(lagrangian)
    if warm_start is None:
        iterate = newton.make_initial_iterate(smooth_risk)
    else:
        iterate, lagrangian.multipliers = warm_start
        lagrangian.smoothing = score_scale / _WARM_START_REDUCTION
    objective_scale = newton.compute_objective_scale(risk, alpha, iterate)

    def compute_atol(iterate: Iterate) -> float:
        slopes = lagrangian.compute_multipliers(risk.expand_scores(iterate.scores))
        outer_gap = compute_slackness_gap(risk, iterate, slopes)
        return max(_INNER_GAP_FRACTION * outer_gap, tol * objective_scale / 2)

    while True:
        initial_n_iter = newton.n_iter
        iterate, gap, correction = newton.minimize_risk(
            smooth_risk, alpha, iterate, compute_atol
        )
        scores = risk.expand_scores(iterate.scores)
        slopes = lagrangian.compute_multipliers(scores)
        # Complementary slackness is a duality gap only at duals that sum to zero.
        shifted_scores = scores + correction.intercept_step
        slope_change = lagrangian.compute_multipliers(shifted_scores) - slopes
        feasible_slopes = slopes + correction.fraction * slope_change
        gap += compute_slackness_gap(risk, iterate, feasible_slopes)
        objective_scale = newton.compute_objective_scale(risk, alpha, iterate)
        lagrangian.multipliers = slopes
        newton.n_iter = max(newton.n_iter, initial_n_iter + 1)
        if gap <= tol * objective_scale or newton.n_iter >= newton.max_iter:
            return iterate, slopes, gap
        is_slow = newton.n_iter - initial_n_iter >= _SLOW_INNER_ITERATIONS
        reduction = _SLOW_REDUCTION if is_slow else _FAST_REDUCTION
        min_smoothing = _MIN_RELATIVE_SMOOTHING * score_scale
        lagrangian.smoothing = max(lagrangian.smoothing / reduction, min_smoothing)
