"""Minimize a regularized risk, with the solver that suits its loss."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, TypeGuard

import numpy as np

from ..._costs import FLOAT32_NEWTON_MIN_SAMPLES
from ..._runtime.memory import MemoryBudget
from ..._typing import Array
from ...operators.cached import FLOAT32_MAX_SCALE, FLOAT32_MIN_SCALE
from ..base import RidgeProblem
from . import augmented_lagrangian, libsvm_start, working_set
from .losses import CustomLoss, PiecewiseLinearLoss, Squared
from .newton import NewtonSolver
from .parameterizations import (
    DualParameterization,
    Float32Parameterization,
    Iterate,
    Parameterization,
)
from .risk import Risk
from .warm_start import WarmStart

# The ratio of successive penalties in the continuation, and each stage's relative gap.
_CONTINUATION_FACTOR, _CONTINUATION_TOL = 10.0, 10.0
# Iterations in float32 require at most this estimated relative error in a step.
_MAX_FLOAT32_STEP_ERROR = 0.02
# They end at this fraction of tol, at this relative gap or after this many iterations.
_FLOAT32_TOL_FACTOR, _MIN_FLOAT32_TOL, _MAX_FLOAT32_ITER = 0.7, 1e-7, 100
# The relative residual of a ridge solve.
_RIDGE_RTOL = 1e-10
# The derivative of a custom loss is checked on scores up to this magnitude.
_MAX_CHECKED_SCORE = 2


class SolverSettings(NamedTuple):
    """The settings that all optimization problems of one fit share."""

    has_intercept: bool
    tol: float
    max_iter: int
    budget: MemoryBudget
    max_smo_observations: float
    should_use_working_sets: Callable[[int], bool]  # given n_observations


class OptimizeResult(NamedTuple):
    """A minimizer of risk + α ‖f‖²."""

    iterate: Iterate
    alpha: float
    dual_coef: Array  # the gradient of the risk, divided by −2α
    gap: float  # relative to objective_scale
    objective_scale: float
    n_iter: int


class RiskMinimizer:
    """Solves a sequence of problems on the same observations, with warm starts.

    ``warm_start`` is SMO's solution of the first problem, if already computed.
    """

    def __init__(
        self,
        parameterization: Parameterization,
        settings: SolverSettings,
        warm_start: WarmStart | None = None,
    ) -> None:
        self.parameterization, self.settings = parameterization, settings
        self._iterate: Iterate | None = None
        self._multipliers = np.empty(0)
        self._warm_start = warm_start

    def minimize_regularized_risk(
        self, risk: Risk, alpha: float, tol_factor: float = 1
    ) -> OptimizeResult:
        """Minimize risk + α ‖f‖², to a relative gap of ``tol_factor * tol``."""
        if isinstance(risk.loss, Squared):
            return self._solve_ridge(risk, alpha)
        settings, parameterization = self.settings, self.parameterization
        tol = settings.tol * tol_factor
        newton = NewtonSolver(
            parameterization, settings.has_intercept, settings.max_iter, settings.budget
        )
        is_smooth = not isinstance(risk.loss, PiecewiseLinearLoss)
        solve = self._minimize_smooth if is_smooth else self._minimize_piecewise_linear
        iterate, slopes, gap = solve(newton, risk, alpha, tol)
        self._iterate = iterate
        objective_scale = newton.compute_objective_scale(risk, alpha, iterate)

        # A sample with zero gradient has a zero dual coefficient at the optimum.
        is_dual = isinstance(parameterization, DualParameterization)
        if is_dual and iterate.coef[slopes == 0].any():
            pruned_coef = iterate.coef * (slopes != 0)
            pruned = parameterization.make_iterate(pruned_coef, iterate.intercept)
            change = self._compute_objective_change(risk, alpha, iterate, pruned)
            if gap + change <= tol * objective_scale:
                iterate, gap = pruned, max(gap + change, 0)
        return OptimizeResult(
            iterate=iterate,
            alpha=alpha,
            dual_coef=slopes / (-2 * alpha),
            gap=gap / objective_scale,
            objective_scale=objective_scale,
            n_iter=newton.n_iter,
        )

    def _minimize_smooth(
        self, newton: NewtonSolver, risk: Risk, alpha: float, tol: float
    ) -> tuple[Iterate, Array, float]:
        if isinstance(risk.loss, CustomLoss):
            scores = np.linspace(-_MAX_CHECKED_SCORE, _MAX_CHECKED_SCORE, len(risk.y))
            risk.loss.check_gradient(risk.y, scores[:, None])
        iterate = self._iterate
        if iterate is None:
            iterate = self._compute_initial_iterate(newton, risk, alpha, tol)
        iterate, gap = _run_newton(newton, risk, alpha, iterate, tol)
        return iterate, risk.compute_gradient(iterate.scores), gap

    def _compute_initial_iterate(
        self, newton: NewtonSolver, risk: Risk, alpha: float, tol: float
    ) -> Iterate:
        """Approach the optimum from f = 0, in single precision if that is accurate.

        It uses continuation in α, since Newton steps are short far from the optimum.
        """
        parameterization, settings = self.parameterization, self.settings
        iterate = newton.make_initial_iterate(risk)
        curvatures = risk.compute_hessian_diagonal(iterate.scores)
        # Each sample's term in the Hessian, relative to that of the penalty.
        relative_terms = curvatures.T * parameterization.diagonal / alpha
        alpha_ratio = max(relative_terms.mean(), 1)
        n_stages = int(np.log(alpha_ratio) / np.log(_CONTINUATION_FACTOR))

        solver = newton
        if _is_float32_suitable(parameterization, relative_terms.max()):
            solver = NewtonSolver(
                Float32Parameterization(parameterization.operator),
                settings.has_intercept,
                min(settings.max_iter, _MAX_FLOAT32_ITER),
                settings.budget,
            )
        for stage in range(n_stages, 0, -1):
            stage_alpha = alpha * _CONTINUATION_FACTOR**stage
            iterate, _ = _run_newton(
                solver, risk, stage_alpha, iterate, _CONTINUATION_TOL
            )
        if solver is newton:
            return iterate
        float32_tol = max(_FLOAT32_TOL_FACTOR * tol, _MIN_FLOAT32_TOL)
        iterate, _ = _run_newton(solver, risk, alpha, iterate, float32_tol)
        newton.n_iter = solver.n_iter
        return parameterization.make_iterate(iterate.coef, iterate.intercept)

    def _minimize_piecewise_linear(
        self, newton: NewtonSolver, risk: Risk, alpha: float, tol: float
    ) -> tuple[Iterate, Array, float]:
        warm_start = None
        if self._iterate is not None:
            warm_start = WarmStart(self._iterate, self._multipliers)
        for warm_start in self._iter_smo_solutions(risk, alpha, tol):
            iterate, slopes = warm_start
            gap = augmented_lagrangian.compute_slackness_gap(risk, iterate, slopes)
            if gap <= tol * newton.compute_objective_scale(risk, alpha, iterate):
                break
        else:
            iterate, slopes, gap = augmented_lagrangian.minimize_risk(
                newton, risk, alpha, warm_start, tol
            )
        self._multipliers = slopes
        return iterate, risk.sum_by_sample(slopes.sum(axis=1, keepdims=True)), gap

    def _iter_smo_solutions(
        self, risk: Risk, alpha: float, tol: float
    ) -> Iterable[WarmStart]:
        """Return SMO's solutions by increasing accuracy, or none if inapplicable."""
        warm_start, self._warm_start = self._warm_start, None
        if warm_start is not None:
            return [warm_start]
        if len(risk.y) > self.settings.max_smo_observations:
            return []
        assert isinstance(self.parameterization, DualParameterization)
        operator = self.parameterization.operator
        if self.settings.should_use_working_sets(len(risk.y)):
            return working_set.iter_warm_starts(operator, risk, alpha, tol)
        return [libsvm_start.solve_warm_start(operator, risk, alpha, tol)]

    def _compute_objective_change(
        self, risk: Risk, alpha: float, old: Iterate, new: Iterate
    ) -> float:
        """Return the objective at ``new`` minus that at ``old``."""
        compute_squared_norm = self.parameterization.compute_squared_norm
        squared_norm_change = compute_squared_norm(new) - compute_squared_norm(old)
        loss_changes = risk.compute_losses(new.scores) - risk.compute_losses(old.scores)
        return float(risk.weights @ loss_changes + alpha * squared_norm_change)

    def _solve_ridge(self, risk: Risk, alpha: float) -> OptimizeResult:
        parameterization = self.parameterization
        weights = risk.sum_by_sample(1.0)
        y_means = risk.sum_by_sample(risk.y) / weights
        basis = np.ones((len(weights), int(self.settings.has_intercept)))
        alphas = np.full(risk.y.shape[1], alpha)
        problem = RidgeProblem(y_means, weights[:, 0], basis, alphas, _RIDGE_RTOL)
        coef, intercept = parameterization.solve_ridge(problem, self.settings.budget)
        iterate = parameterization.make_iterate(coef, intercept.sum(axis=0))
        penalty = alpha * parameterization.compute_squared_norm(iterate)
        objective_scale = risk.compute_robust_magnitude(iterate.scores) + penalty
        dual_coef = risk.compute_gradient(iterate.scores) / (-2 * alpha)
        return OptimizeResult(iterate, alpha, dual_coef, 0.0, objective_scale, 1)


def _run_newton(
    newton: NewtonSolver, risk: Risk, alpha: float, iterate: Iterate, tol: float
) -> tuple[Iterate, float]:
    """Iterate to a relative gap of ``tol``. Return the result and its absolute gap."""

    def compute_atol(iterate: Iterate) -> float:
        return tol * newton.compute_objective_scale(risk, alpha, iterate)

    iterate, gap, _ = newton.minimize_risk(risk, alpha, iterate, compute_atol)
    return iterate, gap


def _is_float32_suitable(
    parameterization: Parameterization, max_relative_term: float
) -> TypeGuard[DualParameterization]:
    """Return whether float32 products with K are worthwhile, and accurate enough.

    ``max_relative_term`` is the largest curvature times k(x, x), divided by α.
    """
    if not isinstance(parameterization, DualParameterization):
        return False
    diagonal = parameterization.diagonal
    step_error = np.finfo(np.float32).eps * len(diagonal) ** 0.5 * max_relative_term
    return bool(
        len(diagonal) >= FLOAT32_NEWTON_MIN_SAMPLES
        and FLOAT32_MIN_SCALE < diagonal.mean() < FLOAT32_MAX_SCALE
        and step_error <= _MAX_FLOAT32_STEP_ERROR
    )
