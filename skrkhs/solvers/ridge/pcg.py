"""Preconditioned conjugate gradients in float64, for all targets at once."""

from collections.abc import Callable

import numpy as np

from ..._linalg.dense import compute_column_dots, solve_normal_equations
from ..._runtime import backend
from ..._runtime.progress import track_progress
from ..._runtime.threads import get_thread_count, open_thread_pool
from ..._typing import EPS, Array
from ...operators import KernelOperator
from ..base import (
    RidgeProblem,
    Solution,
    SolverFailedError,
    compute_column_norms,
    make_saddle_point_solver,
)

# The number of rows of K from which the residual gap is estimated.
_N_MONITORED_ROWS = 64
# The gap is estimated again once the residual has fallen by this factor.
_CHECK_REDUCTION = 8
# The true residual replaces the recursive one at this multiple of the gap. The larger
# one preserves conjugacy, but needs more exact products, so it requires a cached K.
_REPLACEMENT_RATIO, _CACHED_REPLACEMENT_RATIO = 2, 16
# An approximate product is dropped unless it reduced the true residual by this factor.
_MIN_RESTART_REDUCTION = 10
# A solve has stalled after this many iterations that did not halve the residual.
_MAX_STALLED_ITERATIONS = 50
# The recursive residual must reach this fraction of atol, as the true one is larger.
_RECURSIVE_TOL_FRACTION = 0.9
# A true residual below this multiple of √n rounding errors cannot be reduced.
_ROUNDING_TOL_FACTOR = 4
# The vectors held for each target, besides one partial product for each thread.
_N_WORK_VECTORS = 12


def count_work_columns(n_targets: int) -> int:
    """Return the number of vectors of length n that `solve` holds."""
    return (_N_WORK_VECTORS + get_thread_count()) * n_targets


def compute_tolerance(
    operator: KernelOperator,
    problem: RidgeProblem,
    coef: Array,
    rounding_factor: float | None = None,
) -> Array:
    """Return the RMS residual at which `solve` accepts ``coef``, for each target.

    It is at least ``rounding_factor`` times the rounding error of a row of K c. The
    default is the factor of `solve`, which allows for any order of summation.
    """
    weights = problem.weights / problem.weights.sum()
    y_std = compute_column_norms(problem.y - weights @ problem.y, weights)
    coef_norms = compute_column_norms(abs(operator.diagonal).mean() * coef)
    rounding_error = EPS * (coef_norms + weights @ abs(problem.y))
    if rounding_factor is None:
        rounding_factor = _ROUNDING_TOL_FACTOR * len(operator) ** 0.5
    return np.maximum(problem.tol * y_std, rounding_factor * rounding_error)


class _ScaledSystem:
    """(K + α W⁻¹) c + U b = y, with each target scaled to prevent overflow."""

    def __init__(self, operator: KernelOperator, problem: RidgeProblem) -> None:
        y = problem.y
        maxima = backend.compute_max(abs(y), axis=0) + np.finfo(float).tiny
        self.y_scale = backend.move_like(maxima, y)
        self.y = y / self.y_scale
        self.basis = backend.move_like(problem.basis, y)
        self.noise = backend.move_like(problem.noise[:, None], y)
        self._operator = operator
        self._weights = backend.move_like(problem.weights / problem.weights.sum(), y)
        self._kernel_scale = float(abs(operator.diagonal).mean())
        self._y_magnitude = backend.to_numpy(self._weights @ abs(self.y))
        self._basis_inverse = weighted = self.basis.T * self._weights
        if self.basis.shape[1]:
            normal_matrix = weighted @ self.basis
            self._basis_inverse = solve_normal_equations(normal_matrix, weighted)

    def enforce_constraint(self, coef: Array) -> None:
        """Project onto Uᵀc = 0 in place, by c ← c − W U (UᵀWU)⁻¹ Uᵀc."""
        coef -= backend.dot(self._basis_inverse.T, self.basis.T @ coef)

    def compute_y_std(self) -> Array:
        """Return the weighted standard deviation of each scaled target."""
        deviations = self.y - self._weights @ self.y
        return np.sqrt(backend.to_numpy(self._weights @ deviations**2))

    def compute_residual(self, coef: Array, basis_coef: Array) -> Array:
        """Return the true residual, by one exact product with K."""
        trend = self.basis @ basis_coef
        return self.y - trend - self._operator @ coef - self.noise * coef

    def estimate_residual_gap(
        self, row_indices: Array, coef: Array, basis_coef: Array, residual: Array
    ) -> Array:
        """Return the RMS of the true minus the recursive residual, on a few rows."""
        noise, y, basis, row_coef, residual = (
            backend.take(V, row_indices)
            for V in (self.noise, self.y, self.basis, coef, residual)
        )
        fitted = self._operator.matmat_rows(row_indices, coef) + noise * row_coef
        return _compute_rms(y - basis @ basis_coef - fitted - residual)

    def estimate_rounding_error(self, coef: Array) -> Array:
        """Return the error that one product with K leaves in a typical row."""
        squared_norms = backend.compute_sum((self._kernel_scale * coef) ** 2, axis=0)
        return EPS * (np.sqrt(squared_norms) + self._y_magnitude)

    def unscale_solution(self, coef: Array, basis_coef: Array) -> Solution:
        """Return the coefficients in the units of the problem's y."""
        return Solution(self.y_scale * coef, self.y_scale * basis_coef)


def solve(
    operator: KernelOperator,
    problem: RidgeProblem,
    precondition: Callable[[Array], Array],
    max_iter: int,
    approximate_matvec: Callable[[Array], Array] | None = None,
    prepare_exact_matvec: Callable[[], None] = lambda: None,
    initial_coef: Array | None = None,
) -> Solution:
    """Solve for one alpha to the problem's tolerance, or raise `SolverFailedError`.

    This is projected CG for (K + α W⁻¹) c + U b = y: the preconditioner solves a
    saddle-point system, so every direction keeps Uᵀc = 0 and an intercept costs no
    further products with K.

    ``approximate_matvec`` replaces K for as long as it reduces the true residual,
    which is recomputed when a few rows show a gap to the recursive one. If it is
    discarded, ``prepare_exact_matvec`` is called first. The iteration starts
    at ``initial_coef``, (n_samples, n_targets), projected onto Uᵀc = 0.
    """
    system, n_samples = _ScaledSystem(operator, problem), len(operator)
    y, basis, noise = system.y, system.basis, system.noise
    # Relative to the standard deviation of y, since its mean may be far larger.
    atol = problem.tol * system.compute_y_std()
    rounding_factor = _ROUNDING_TOL_FACTOR * n_samples**0.5
    monitored_indices = np.arange(0, n_samples, n_samples // _N_MONITORED_ROWS + 1)
    gap_ratio = _CACHED_REPLACEMENT_RATIO if operator.is_cached else _REPLACEMENT_RATIO

    coef = backend.zeros(y.shape, like=y)
    basis_coef = backend.zeros((basis.shape[1], y.shape[1]), like=y)
    direction = backend.zeros(y.shape, like=y)
    matvec_direction = backend.zeros(y.shape, like=y)
    residual = backend.copy(y)
    residual_gap, true_norms = np.zeros(y.shape[1]), _compute_rms(y)
    next_check_norms = true_norms / _CHECK_REDUCTION
    best_ratio, n_stalled = np.inf, 0
    with open_thread_pool():
        project = make_saddle_point_solver(precondition, basis)
        if initial_coef is not None:
            coef += backend.move_like(initial_coef, y) / system.y_scale
            system.enforce_constraint(coef)
            residual -= operator @ coef + noise * coef
            basis_coef += problem.regress_on_basis(residual)
            residual -= backend.dot(basis, basis_coef)

        for _ in track_progress(range(max_iter), "Conjugate gradients"):
            norms = _compute_rms(residual)
            rounding_error = system.estimate_rounding_error(coef)
            true_tol = np.maximum(atol, rounding_factor * rounding_error)
            # Exact products continue to the rounding level. Approximate ones stop
            # sooner, since each check of the true residual costs an exact product.
            recursive_tol = np.maximum(_RECURSIVE_TOL_FRACTION * atol, rounding_error)
            if approximate_matvec:
                recursive_tol = true_tol / 2

            if approximate_matvec and (norms <= next_check_norms).all():
                residual_gap = system.estimate_residual_gap(
                    monitored_indices, coef, basis_coef, residual
                )
                next_check_norms = norms / _CHECK_REDUCTION
            is_near_gap = norms <= gap_ratio * residual_gap
            has_large_gap = (is_near_gap & (residual_gap > recursive_tol)).any()
            has_converged = (norms <= recursive_tol).all()

            if has_converged or has_large_gap:
                # The recursive residual is inexact, so the true one decides.
                residual = system.compute_residual(coef, basis_coef)
                norms = _compute_rms(residual)
                if (norms <= true_tol).all():
                    return system.unscale_solution(coef, basis_coef)
                max_norms = np.maximum(true_norms / _MIN_RESTART_REDUCTION, true_tol)
                if approximate_matvec and (norms > max_norms).any():
                    prepare_exact_matvec()
                    approximate_matvec = None
                true_norms, next_check_norms = norms, norms / _CHECK_REDUCTION
                residual_gap[:] = 0
                best_ratio = np.inf

            worst_ratio = np.max(norms / (recursive_tol + np.finfo(float).tiny))
            n_stalled += 1
            if worst_ratio < best_ratio / 2:
                best_ratio, n_stalled = worst_ratio, 0
            if n_stalled > _MAX_STALLED_ITERATIONS:
                break

            preconditioned_residual, basis_step = project(residual)
            basis_coef += basis_step
            residual -= backend.dot(basis, basis_step)
            # Unlike the usual ratios, these two stay valid for a recomputed residual.
            direction_factor = -_divide_or_zero(
                compute_column_dots(preconditioned_residual, matvec_direction),
                compute_column_dots(direction, matvec_direction),
            )
            direction *= backend.move_like(direction_factor, y)
            direction += preconditioned_residual
            # After a residual replacement, that sum can cancel to rounding error. A
            # step along it would violate Uᵀc = 0, which no residual shows.
            system.enforce_constraint(direction)
            matvec_direction = (approximate_matvec or operator.matmat)(direction)
            matvec_direction += noise * direction
            curvature = compute_column_dots(direction, matvec_direction)
            if not (curvature >= 0).all():
                if approximate_matvec is None:  # the matrix is not positive definite
                    break
                prepare_exact_matvec()
                approximate_matvec = None
                direction[...] = 0.0
                residual[...] = 0.0  # so that the true one is computed
                continue
            slope = compute_column_dots(residual, direction)
            step_size = backend.move_like(_divide_or_zero(slope, curvature), y)
            coef += step_size * direction
            residual -= step_size * matvec_direction
    raise SolverFailedError


def _compute_rms(V: Array) -> Array:
    return np.sqrt(backend.compute_sum(V**2, axis=0) / V.shape[0])


def _divide_or_zero(numerator: Array, denominator: Array) -> Array:
    """Return the ratio for each target, and 0 for one that has converged."""
    return np.divide(
        numerator, denominator, out=np.zeros(len(numerator)), where=denominator > 0
    )
