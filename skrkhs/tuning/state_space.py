"""Exact tuning on all samples in O(n_samples), for kernels with a state-space model."""

import numpy as np
from scipy.optimize import minimize

from .._runtime.progress import track_progress
from .._typing import Array
from ..kernels.base import Kernel
from ..kernels.capabilities import StateSpace, require_capability
from ..operators import KernelOperator
from ..solvers.base import RidgeProblem
from ..solvers.ridge.kalman import KalmanSmoother, fit_gls_trend
from ..solvers.ridge.state_space_posterior import StateSpacePosterior
from .alpha_selection import (
    CONSTANT_FIT_RATIO,
    INTERPOLATION_RATIO,
    compute_profile_likelihood,
    find_best_index,
)
from .blocks import TuningData
from .criteria import LOG_OFFSET
from .search import Candidate

# The smallest alpha of a differentiable process, relative to the rank tolerance of K.
_RANK_TOLERANCE_MARGIN = 4
# That of other processes, relative to the variance of a typical increment.
_MIN_INCREMENT_NOISE_RATIO = 2e-10
# The spacing of the coarse grid of alphas, and of its refinements, in decades.
_COARSE_STEP, _REFINEMENT_STEPS = 2, (1, 1 / 2, 1 / 4)
# Exponents are rounded, so that the same grid point is not scored twice.
_EXPONENT_DECIMALS = 9
# The bounds on log alpha, relative to the best point of the grid.
_LOG_ALPHA_OFFSETS = (-25, 25)
# COBYQA's evaluation limit, and its resolution in the log parameters.
_MAX_EVALUATIONS_PER_PARAMETER, _FINAL_TRUST_RADIUS = 15, 0.02


class StateSpaceScorer:
    """Computes a criterion by one pass of the Kalman smoother for each alpha.

    Attributes
    ----------
    min_alpha : float
        An alpha above which the smoother is stable for any spacing of the samples.
    """

    def __init__(self, kernel: Kernel, data: TuningData, criterion: str) -> None:
        self._data, self._criterion = data, criterion
        self._operator = operator = KernelOperator(kernel, data.X)
        markov_kernel = require_capability(kernel, StateSpace, operator.inputs)
        self._model = model = markov_kernel.build_state_space_model(operator.inputs)
        self._scores: dict[float, Array] = {}
        if model.rate and model.order > 1:
            ratio = _RANK_TOLERANCE_MARGIN * operator.rank_rtol
            variance = operator.diagonal.max()
        else:
            ratio = _MIN_INCREMENT_NOISE_RATIO
            variance = self._compute_increment_variance()
        self.min_alpha = ratio * (variance or 1) * data.weights.max()

    def score_alphas(self, alphas: Array) -> Array:
        """Return the log likelihood or the negative MSE: (n_alphas, n_targets)."""
        alphas = alphas.clip(self.min_alpha)
        for alpha in track_progress(np.setdiff1d(alphas, list(self._scores)), "Alphas"):
            self._scores[alpha] = self._compute_score(alpha)
        return np.array([self._scores[alpha] for alpha in alphas])

    def make_alpha_grid(self, extra_alphas: list[float]) -> Array:
        """Return a geometric grid, bisected near the best alpha of each target."""
        weights = self._data.weights
        increment_scale = self._compute_increment_variance() * np.median(weights)
        lower = max(increment_scale / INTERPOLATION_RATIO, self.min_alpha)
        upper = CONSTANT_FIT_RATIO * (weights @ self._operator.diagonal or 1)
        exponents = np.arange(np.log10(upper), np.log10(lower), -_COARSE_STEP)
        for step in _REFINEMENT_STEPS:
            scores = self.score_alphas(10**exponents)
            scores = np.column_stack([scores, scores.mean(axis=1)])
            best_exponents = exponents[scores.argmax(axis=0)]
            neighbors = np.add.outer(best_exponents, [-step, step])
            exponents = np.union1d(exponents, neighbors.round(_EXPONENT_DECIMALS))
        return np.unique(np.append(10**exponents, extra_alphas).clip(self.min_alpha))

    def _compute_increment_variance(self) -> float:
        _, variance = self._model.compute_typical_step()
        return variance

    def _compute_score(self, alpha: float) -> Array:
        data = self._data
        alphas = np.full(data.y.shape[1], alpha)
        problem = RidgeProblem(data.y, data.weights, data.trend_basis, alphas, 0)
        if data.splits is not None:
            return -self._compute_cv_error(problem)
        posterior = StateSpacePosterior(
            self._operator, problem, data.replicate_error, self._model
        )
        if self._criterion == "loo":
            test_indices = np.flatnonzero(problem.is_removable())
            residuals, _ = posterior.compute_loo_residuals(test_indices)
            return -self._compute_mean_squared_error(residuals, test_indices)
        replicate_dof = data.replicate_error.dof.sum()
        dof = data.n_samples - data.trend_basis.shape[1] + replicate_dof
        log_det = posterior.compute_log_determinant() + replicate_dof * np.log(alpha)
        return compute_profile_likelihood(posterior.signal_variance, log_det, dof)

    def _compute_cv_error(self, problem: RidgeProblem) -> Array:
        """Return the test MSE, giving each split's left-out samples infinite noise."""
        test_residuals, splits = [], self._data.splits or []
        for split in splits:
            noise = problem.noise
            noise[split.left_out] = np.inf
            smoother = KalmanSmoother(self._model, noise)
            detrended = fit_gls_trend(smoother, problem.basis, problem.y).residuals
            residuals = detrended - smoother.smooth(detrended).states[0].T
            test_residuals.append(residuals[smoother.inverse_order[split.test]])
        test_indices = np.concatenate([split.test for split in splits])
        return self._compute_mean_squared_error(np.vstack(test_residuals), test_indices)

    def _compute_mean_squared_error(self, residuals: Array, indices: Array) -> Array:
        weights = self._data.weights[indices]
        replicate_squares = self._data.replicate_error.squares[indices].sum(axis=0)
        return (weights @ residuals**2 + replicate_squares) / (weights.sum() or 1)


def refine_on_all_samples(
    initial: Candidate, data: TuningData, criterion: str, alpha_grid: Array | None
) -> Candidate:
    """Refine a candidate from blocks on the exact criterion, by COBYQA.

    With ``alpha_grid``, alpha is fixed at its best value for the initial kernel.
    """
    scorer = StateSpaceScorer(initial.build_native_kernel(), data, criterion)
    grid = scorer.make_alpha_grid([]) if alpha_grid is None else alpha_grid
    best_index = find_best_index(scorer.score_alphas(grid).mean(axis=1))
    log_alpha = np.log(max(float(grid[best_index]), scorer.min_alpha))
    offsets = _LOG_ALPHA_OFFSETS if alpha_grid is None else (0, 0)

    def compute_loss(x: Array) -> float:
        """Return the criterion on the scale of a negative log likelihood."""
        kernel = initial.space.build_native_kernel(x[:-1])
        scores = StateSpaceScorer(kernel, data, criterion).score_alphas(np.exp(x[-1:]))
        if criterion == "likelihood":
            return -scores.mean()
        return data.n_samples * np.log(LOG_OFFSET - scores.mean()) / 2

    x_initial = np.append(initial.theta, log_alpha)
    result = minimize(
        compute_loss,
        x_initial,
        method="COBYQA",
        bounds=np.vstack([initial.bounds, np.add(log_alpha, offsets)]),
        options={
            "maxfev": _MAX_EVALUATIONS_PER_PARAMETER * len(x_initial),
            "final_tr_radius": _FINAL_TRUST_RADIUS,
        },
    )
    theta, alpha = result.x[:-1], np.exp(result.x[-1])
    return initial._replace(theta=theta, alpha=alpha, loss=result.fun)
