"""Minimize J = risk + α ‖f‖² for a smooth loss, by an inexact Newton method.

A factorized Hessian preconditions nonlinear conjugate gradients until those iterations
have cost as much as the factorization. The cost limit of a factorization grows with
the number of iterations.
"""

from collections.abc import Callable
from functools import cache, partial
from itertools import count

import numpy as np
from scipy.optimize import brentq

from ..._costs import (
    MIN_HESSIAN_BYTES,
    NEWTON_BYTES_PER_SCORE,
    NEWTON_OVERHEAD_NS,
    NEWTON_SCORE_NS,
)
from ..._runtime.memory import MemoryBudget
from ..._runtime.progress import track_progress
from ..._typing import Array
from .dual_feasibility import (
    DualCorrection,
    compute_dual_correction,
    make_zero_correction,
)
from .hessian import Hessian
from .losses import SmoothLoss
from .parameterizations import Iterate, Parameterization
from .risk import Risk

# A product with t > 1 outputs costs OVERHEAD + t / OUTPUTS_PER_MATVEC with one output.
_MATMAT_OVERHEAD, _OUTPUTS_PER_MATVEC = 2, 12
# An iteration multiplies by K for the gradient, and for the step.
_PRODUCTS_PER_ITERATION = 2
# A factorization may cost this many iterations, for one output and for several. Later
# it may cost one iteration for each _ITERATIONS_PER_COST_UNIT so far.
_SINGLE_OUTPUT_COST_LIMIT, _MULTI_OUTPUT_COST_LIMIT = 1, 0.5
_ITERATIONS_PER_COST_UNIT = 12
# The Hessian of several outputs omits their coupling, so a new one gains less. It is
# reused for this multiple of its cost, unless a step is shorter than this.
_MULTI_OUTPUT_REUSE_FACTOR, _MIN_REUSE_STEP_SIZE = 2.5, 0.25
# Round-off has stalled the descent if the gap has not halved in more than this many
# iterations, and the Newton decrement is below this fraction of the objective.
_MAX_STALLED_ITERATIONS, _STALLED_DECREMENT_RTOL = 5, 1e-14
# The constant kernel B exceeds the minimum for an undamped intercept by this factor.
# That minimum is at most _MAX_RELATIVE_CONSTANT times the kernel's mean diagonal.
_CONSTANT_FACTOR, _MAX_RELATIVE_CONSTANT = 30, 1e6
# The line search ends when the derivative is below this fraction of its initial value.
_LINE_SEARCH_RTOL = 0.05
# Its bracket grows by this factor, up to this step size.
_BRACKET_FACTOR, _MAX_STEP_SIZE = 4, 1e30
# Root finding needs finite derivatives, and only a relative tolerance on the step size.
_MAX_RELATIVE_SLOPE, _STEP_SIZE_ATOL = 1e6, 1e-300


class NewtonSolver:
    """Minimizes smooth risks, in at most ``max_iter`` iterations in total.

    Attributes
    ----------
    n_iter : int
        The number of iterations so far.
    """

    def __init__(
        self,
        parameterization: Parameterization,
        has_intercept: bool,
        max_iter: int,
        budget: MemoryBudget,
    ) -> None:
        self.parameterization = parameterization
        self.has_intercept = has_intercept
        self.max_iter = max_iter
        self.n_iter = 0
        self._budget = budget
        self._progress = iter(track_progress(count(), "Newton steps"))

    def make_initial_iterate(self, risk: Risk[SmoothLoss]) -> Iterate:
        """Return f = 0, with approximately optimal intercepts."""
        zeros = np.zeros((len(self.parameterization.diagonal), risk.y.shape[1]))
        iterate = Iterate(self.parameterization.apply_adjoint(zeros), zeros, zeros[0])
        return self._descend_intercept(risk, iterate) if self.has_intercept else iterate

    def compute_objective_scale(
        self, risk: Risk, alpha: float, iterate: Iterate
    ) -> float:
        """Return the scale of J, to which the duality gap is relative."""
        penalty = alpha * self.parameterization.compute_squared_norm(iterate)
        return risk.compute_robust_magnitude(iterate.scores) + penalty

    def minimize_risk(
        self,
        risk: Risk[SmoothLoss],
        alpha: float,
        iterate: Iterate,
        compute_atol: Callable[[Iterate], float],
    ) -> tuple[Iterate, float, DualCorrection]:
        """Iterate until the duality gap is at most ``compute_atol(iterate)``.

        For duals u that sum to zero, J − min J is at most their Fenchel gap plus
        ‖Σ uᵢ k(·, xᵢ) + 2α f‖² / 4α. Here u is the gradient of the risk plus a
        correction, computed once an estimate from ∇J is below ``atol``. If round-off
        stalls the descent first, the Newton decrement replaces the second term.

        Returns the last iterate, its duality gap and the correction.
        """
        parameterization, n_outputs = self.parameterization, risk.y.shape[1]
        prepare_iterations = cache(partial(self._prepare_iterations, risk, iterate))
        # After iterations in float32, one gradient usually certifies the iterate, and
        # does not justify storing K in float64.
        if self.n_iter == 0:
            prepare_iterations()
        remaining_cost, min_gap = 0.0, np.inf
        n_stalled, is_stalled = 0, False
        previous_gradient, direction, decrement = iterate, iterate, np.inf
        while True:
            if needs_factorization := remaining_cost <= 0:
                curvatures = risk.compute_hessian_diagonal(iterate.scores)
                constant = self._select_constant_kernel(curvatures, alpha)
                # The Hessian adds 2α / constant to the curvature in b. If that term
                # dominates, Newton's steps in b are too short.
                is_damped = constant * curvatures.sum() < 2 * alpha
            risk_gradient = risk.compute_gradient(iterate.scores)
            gradient = self._compute_gradient(risk_gradient, alpha, iterate)
            squared_norm = abs(parameterization.compute_squared_norm(gradient))
            intercept_term = constant * np.sum(gradient.intercept**2)
            gap = (squared_norm + intercept_term) / (4 * alpha)

            atol = compute_atol(iterate)
            is_exhausted = self.n_iter >= self.max_iter
            needs_certificate = gap <= atol or is_stalled or is_exhausted
            # The estimate's intercept term is pessimistic, so also try without it.
            if needs_certificate or squared_norm / (4 * alpha) <= atol:
                correction = self._correct_duals(
                    risk, iterate, risk_gradient, curvatures, atol
                )
                norm = squared_norm**0.5 + self._bound_norm(correction.dual_change)
                dual_gap = correction.fenchel_gap + norm**2 / (4 * alpha)
                if is_stalled and correction.fenchel_gap <= atol:
                    return iterate, correction.fenchel_gap + abs(decrement), correction
                if dual_gap <= atol or is_exhausted:
                    return iterate, dual_gap, correction
            iteration_cost, hessian_bytes = prepare_iterations()
            if needs_certificate:
                intercept_step = correction.intercept_step
                iterate = self._update_intercept(risk, iterate, intercept_step)
                remaining_cost, is_stalled = 0.0, False
                self.n_iter += 1
                continue

            if needs_factorization:
                cost_limit = iteration_cost * self._get_relative_cost_limit(risk)
                hessian = Hessian(parameterization, alpha, constant)
                solve, remaining_cost = hessian.build_inverse(
                    curvatures, cost_limit, hessian_bytes
                )
                if n_outputs > 1:
                    remaining_cost *= _MULTI_OUTPUT_REUSE_FACTOR
            newton_step = self._make_step(risk, *solve(gradient))
            # The Polak-Ribière update, restarted after each factorization.
            gradient_change = gradient.add_scaled(-1, previous_gradient)
            numerator = -self._compute_derivative(gradient_change, newton_step)
            beta = 0 if needs_factorization else max(numerator / decrement, 0)
            direction = newton_step.add_scaled(beta, direction)
            previous_gradient = gradient
            decrement = -self._compute_derivative(gradient, newton_step)

            step_size = self._find_step_size(risk, alpha, iterate, direction)
            iterate = iterate.add_scaled(step_size, direction)
            if self.has_intercept and is_damped:
                iterate = self._descend_intercept(risk, iterate)
            is_descent = step_size > 0 and decrement > 0
            remaining_cost = remaining_cost - iteration_cost if is_descent else 0
            if n_outputs > 1 and step_size < _MIN_REUSE_STEP_SIZE:
                remaining_cost = 0
            self.n_iter += 1
            next(self._progress)

            n_stalled = 0 if gap < min_gap / 2 else n_stalled + 1
            min_gap = min(min_gap, gap)
            if n_stalled > _MAX_STALLED_ITERATIONS:
                objective_scale = self.compute_objective_scale(risk, alpha, iterate)
                is_stalled = abs(decrement) <= _STALLED_DECREMENT_RTOL * objective_scale

    def _prepare_iterations(self, risk: Risk, iterate: Iterate) -> tuple[float, float]:
        """Fill caches. Return an iteration's nanoseconds, and a Hessian's bytes."""
        parameterization, budget = self.parameterization, self._budget
        n_samples, n_outputs = iterate.values.shape
        working_bytes = NEWTON_BYTES_PER_SCORE * risk.y.size
        reserved_bytes = working_bytes + MIN_HESSIAN_BYTES
        product_cost = parameterization.prepare_products(budget, reserved_bytes)
        if n_outputs > 1:
            product_cost *= _MATMAT_OVERHEAD + n_outputs / _OUTPUTS_PER_MATVEC
        other_cost = NEWTON_SCORE_NS * n_samples * n_outputs + NEWTON_OVERHEAD_NS
        hessian_bytes = budget.limit_bytes - parameterization.n_bytes - working_bytes
        return _PRODUCTS_PER_ITERATION * product_cost + other_cost, hessian_bytes

    def _get_relative_cost_limit(self, risk: Risk) -> float:
        """Return the number of iterations that a factorization may cost."""
        is_scalar = risk.y.shape[1] == 1
        limit = _SINGLE_OUTPUT_COST_LIMIT if is_scalar else _MULTI_OUTPUT_COST_LIMIT
        return max(limit, self.n_iter / _ITERATIONS_PER_COST_UNIT)

    def _make_step(
        self, risk: Risk[SmoothLoss], coef: Array, intercept: Array
    ) -> Iterate:
        if risk.loss.is_shift_invariant:
            # A shift of all scores would only add to the penalty.
            coef = coef - coef.mean(axis=1, keepdims=True)
            intercept = intercept - intercept.mean()
        return self.parameterization.make_iterate(coef, intercept)

    def _correct_duals(
        self,
        risk: Risk[SmoothLoss],
        iterate: Iterate,
        risk_gradient: Array,
        curvatures: Array,
        atol: float,
    ) -> DualCorrection:
        if not self.has_intercept:
            return make_zero_correction(risk_gradient)
        return compute_dual_correction(
            risk, iterate.scores, risk_gradient, curvatures, atol
        )

    def _bound_norm(self, coef: Array) -> float:
        """Bound ‖Σ coefᵢ k(·, xᵢ)‖ by the triangle inequality, in O(n_samples)."""
        section_norms = np.sqrt(abs(self.parameterization.diagonal))
        return float(np.linalg.norm(section_norms @ abs(coef)))

    def _descend_intercept(self, risk: Risk[SmoothLoss], iterate: Iterate) -> Iterate:
        """Return ``iterate`` after one steepest-descent step in the intercept."""
        step = -risk.compute_gradient(iterate.scores).sum(axis=0) / risk.weights.sum()
        return self._update_intercept(risk, iterate, step)

    def _update_intercept(
        self, risk: Risk[SmoothLoss], iterate: Iterate, step: Array
    ) -> Iterate:
        """Return ``iterate`` after a line search along ``step`` in the intercept."""
        zero_coef = np.zeros_like(iterate.coef)
        direction = Iterate(zero_coef, np.zeros_like(iterate.values), step)
        step_size = self._find_step_size(risk, 0, iterate, direction)
        return iterate.add_scaled(step_size, direction)

    def _compute_gradient(
        self, risk_gradient: Array, alpha: float, iterate: Iterate
    ) -> Iterate:
        """Return the gradient of J, in the inner product of the function space."""
        risk_coef = self.parameterization.apply_adjoint(risk_gradient)
        coef = risk_coef + 2 * alpha * iterate.coef
        intercept = risk_gradient.sum(axis=0) * self.has_intercept
        return self.parameterization.make_iterate(coef, intercept)

    def _select_constant_kernel(self, curvatures: Array, alpha: float) -> float:
        """Return a kernel constant B under which the intercept is barely damped."""
        if not self.has_intercept:
            return 0.0
        total_curvatures = curvatures.sum(axis=0)
        min_curvature = total_curvatures[total_curvatures > 0].min(initial=np.inf)
        mean_diagonal = self.parameterization.diagonal.mean() or alpha
        max_constant = _MAX_RELATIVE_CONSTANT * max(mean_diagonal, alpha)
        constant = np.clip(2 * alpha / min_curvature, mean_diagonal, max_constant)
        return _CONSTANT_FACTOR * float(constant)

    def _compute_derivative(self, gradient: Iterate, direction: Iterate) -> float:
        """Return the derivative along ``direction`` of a function with ``gradient``."""
        function_term = self.parameterization.compute_inner_product(gradient, direction)
        return function_term + np.vdot(gradient.intercept, direction.intercept)

    def _find_step_size(
        self, risk: Risk[SmoothLoss], alpha: float, iterate: Iterate, direction: Iterate
    ) -> float:
        """Return a step size at which J's derivative along ``direction`` is near 0."""
        parameterization = self.parameterization
        scores, score_change = iterate.scores, direction.scores
        inner_product = parameterization.compute_inner_product(iterate, direction)
        penalty_slope = 2 * alpha * inner_product
        penalty_curvature = 2 * alpha * parameterization.compute_squared_norm(direction)

        def compute_slope(step_size: float) -> float:
            with np.errstate(over="ignore", invalid="ignore"):
                risk_gradient = risk.compute_gradient(scores + step_size * score_change)
                risk_slope = np.vdot(risk_gradient, score_change)
            if not np.isfinite(risk_slope):
                return np.inf
            return risk_slope + penalty_slope + step_size * penalty_curvature

        if not (initial_slope := compute_slope(0)) < 0:
            return 0.0

        @cache
        def compute_relative_slope(step_size: float) -> float:
            """Return the relative slope, or 0 if it is small enough to stop."""
            if step_size == 0:
                return -1.0
            ratio = min(compute_slope(step_size) / -initial_slope, _MAX_RELATIVE_SLOPE)
            return ratio if abs(ratio) > _LINE_SEARCH_RTOL else 0.0

        low, high = 0.0, 1.0
        while compute_relative_slope(high) < 0 and high < _MAX_STEP_SIZE:
            low, high = high, _BRACKET_FACTOR * high
        if compute_relative_slope(high) <= 0:
            return high
        return brentq(
            compute_relative_slope, low, high, xtol=_STEP_SIZE_ATOL, disp=False
        )
