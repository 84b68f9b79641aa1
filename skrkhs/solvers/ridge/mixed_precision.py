"""A float32 Cholesky factor as the preconditioner of a few float64 CG iterations."""

from typing import NamedTuple

import numpy as np

from ... import _costs
from ..._linalg import blas
from ..._linalg.dense import (
    add_to_diagonal,
    compute_squared_norms,
    solve_triangular,
)
from ..._runtime import backend
from ..._runtime.memory import MemoryBudget
from ..._runtime.threads import open_thread_pool
from ..._typing import Array
from ...operators import KernelOperator
from ...operators.base import SUBNORMAL_OFFSET
from ..base import (
    Cost,
    Factorization,
    LinearMap,
    RidgeProblem,
    RidgeSolution,
    RidgeSolver,
    Solution,
    SolverContext,
    SolverFailedError,
)
from . import cholesky, pcg

# Pivots this many times their float32 rounding error converge in some 30 iterations.
_MIN_PIVOT_RATIO = 10
# The most pivots that are eliminated in float64, and the fewest samples for each.
_MAX_LEADING_PIVOTS = 192
_MIN_LEADING_STRIDE = 24
# Eliminating them helps only if a typical one is below this fraction of k(x, x).
_MAX_SMOOTH_PIVOT = 1 / 16
# Within these ratios, products of entries stay in the range of float32.
_MAX_NOISE_RATIO = 1e20
_MAX_UNSCALED_MAGNITUDE = 1e8


class MixedPrecisionSolver(RidgeSolver):
    """Twice as fast as a float64 factorization, but fails if alpha is too small."""

    name = "mixed"
    stability = 10

    def estimate_cost(
        self, operator: KernelOperator, problem: RidgeProblem, budget: MemoryBudget
    ) -> Cost | None:
        has_fallback = budget.can_allocate(cholesky.estimate_memory(operator, problem))
        cholesky_time = cholesky.estimate_time(operator, problem)
        if has_fallback and _estimate_time(operator, problem) >= cholesky_time:
            return None
        cost = self.estimate_requested_cost(operator, problem, budget)
        if not has_fallback or len(operator) >= _costs.UNCACHED_REFINEMENT_MIN_SAMPLES:
            return cost
        can_cache = budget.can_allocate(
            cost.n_bytes + operator.estimate_memory(np.float64)
        )
        return cost._replace(is_last_resort=not can_cache)

    def estimate_requested_cost(
        self, operator: KernelOperator, problem: RidgeProblem, budget: MemoryBudget
    ) -> Cost:
        return Cost(
            _estimate_time(operator, problem),
            estimate_memory(operator, problem),
            is_reliable=is_float32_safe(operator, problem),
        )

    def factorize(
        self, operator: KernelOperator, problem: RidgeProblem, context: SolverContext
    ) -> Factorization:
        if not problem.is_regularized(operator).all():
            raise SolverFailedError
        with open_thread_pool():
            operator.cache_within_budget(
                context.budget, estimate_memory(operator, problem)
            )
            if is_float32_safe(operator, problem):
                precondition = _build_float32_preconditioner(operator, problem.noise)
            else:
                precondition = _build_schur_preconditioner(operator, problem.noise)
        return _Float32Factorization(operator, problem, precondition)


class _Float32Factorization(NamedTuple):
    operator: KernelOperator
    problem: RidgeProblem
    precondition: LinearMap

    def solve(self, initial_coef: Array | None = None) -> RidgeSolution:
        solution = solve(self.operator, self.problem, self.precondition, initial_coef)
        return RidgeSolution(MixedPrecisionSolver.name, *solution)


def estimate_memory(operator: KernelOperator, problem: RidgeProblem) -> float:
    """Return the bytes for the factor and the iteration, without a cached K."""
    n_columns = pcg.count_work_columns(problem.n_targets)
    if not is_float32_safe(operator, problem):
        n_columns += _MAX_LEADING_PIVOTS
    return operator.estimate_memory(np.float32, columns=n_columns)


def is_float32_safe(operator: KernelOperator, problem: RidgeProblem) -> bool:
    """Return whether alpha alone keeps the pivots well above their float32 error."""
    min_noise = 4 * _MIN_PIVOT_RATIO * _estimate_pivot_error(operator.diagonal)
    return bool((problem.noise > min_noise).all())


def solve(
    operator: KernelOperator,
    problem: RidgeProblem,
    precondition: LinearMap,
    initial_coef: Array | None,
) -> Solution:
    """Refine to ``problem.tol`` in float64, or raise `SolverFailedError`."""
    max_iter = _costs.MIN_REFINEMENT_ITERATIONS
    max_iter += len(operator) // _costs.SAMPLES_PER_REFINEMENT_ITERATION
    return pcg.solve(
        operator, problem, precondition, max_iter, initial_coef=initial_coef
    )


def _estimate_time(operator: KernelOperator, problem: RidgeProblem) -> float:
    n_samples = len(operator)
    return (
        _costs.FLOAT32_CHOLESKY_NS * n_samples**3
        + _costs.FLOAT32_OVERHEAD_NS * n_samples**2
        + _costs.N_REFINEMENT_MATVECS * problem.estimate_matmat_time()
    )


def _estimate_pivot_error(diagonal: Array) -> Array:
    """Return the error that a float32 factorization leaves in each pivot."""
    return len(diagonal) ** 0.5 * float(np.finfo(np.float32).eps) * abs(diagonal)


def _build_float32_preconditioner(
    operator: KernelOperator, noise: Array, F: Array | None = None
) -> LinearMap:
    """Return an approximate inverse of K − F Fᵀ + diag(noise)."""
    explained_variance = 0 if F is None else compute_squared_norms(F)
    diagonal = operator.diagonal - explained_variance
    pivot_error = _estimate_pivot_error(diagonal)
    # float32 has a narrow range, so the matrix and the residuals are scaled into it.
    magnitude = float(abs(diagonal).max() + noise.min())
    if noise.max() > _MAX_NOISE_RATIO * magnitude:
        raise SolverFailedError
    is_in_range = 1 / _MAX_UNSCALED_MAGNITUDE < magnitude < _MAX_UNSCALED_MAGNITUDE
    scale = 1.0 if is_in_range else 1 / magnitude

    def transform_block(block: Array, row_slice: slice, column_slice: slice) -> Array:
        if F is not None:
            block = backend.copy(block, np.float64, order="F")
            blas.gemm_update(block, F[row_slice, :], F[column_slice, :])
        if backend.compute_min(block) < SUBNORMAL_OFFSET * magnitude:
            block = block + SUBNORMAL_OFFSET * magnitude
        return block if scale == 1 else scale * block

    factor = operator.to_packed(np.float32, transform_block)
    # The jitter keeps the pivots of a few near-duplicate samples positive.
    factor.add_to_diagonal(scale * np.maximum(noise, pivot_error))
    min_pivots = scale * _MIN_PIVOT_RATIO * pivot_error

    def are_most_pivots_valid(row_slice: slice, pivots: Array) -> bool:
        return float(np.mean(pivots > min_pivots[row_slice])) > 0.5

    if not factor.factorize_cholesky(are_most_pivots_valid):
        raise SolverFailedError

    def precondition(residual: Array) -> Array:
        maxima = backend.compute_max(abs(residual), axis=0) + np.finfo(float).tiny
        residual_scale = backend.move_like(maxima, residual)
        return factor.solve(residual / residual_scale) * (scale * residual_scale)

    return precondition


def _build_schur_preconditioner(operator: KernelOperator, noise: Array) -> LinearMap:
    """Eliminate a few pivots in float64, and factorize the Schur complement in float32.

    Alpha is tiny where the kernel is smooth, and a few pivots then explain nearly all
    of K. The rounding error of float32 is relative to the small remainder.
    """
    n_samples = len(operator)
    stride = max(_MIN_LEADING_STRIDE, n_samples // _MAX_LEADING_PIVOTS + 1)
    leading_indices = np.arange(0, n_samples, stride)
    leading_inputs = operator.inputs[leading_indices]
    L = backend.ensure_order(
        operator.kernel.compute_block(leading_inputs, leading_inputs), "F"
    )
    add_to_diagonal(L, noise[leading_indices])
    if not blas.factorize_cholesky(L):
        raise SolverFailedError
    leading_diagonal = operator.diagonal[leading_indices]
    smooth_pivots = _MAX_SMOOTH_PIVOT * leading_diagonal
    if np.median(backend.get_diagonal(L) ** 2 - smooth_pivots) > 0:
        return _build_float32_preconditioner(operator, noise)
    F = operator.kernel.compute_matrix(leading_inputs, operator.inputs).T
    blas.solve_triangular_right(F, L, transposed=True)
    L = backend.get_namespace(L).tril(L)
    backend.assign_at(F, leading_indices, L)
    # The Schur complement is zero in the leading rows, so any positive pivot serves.
    padded_noise = noise.copy()
    padded_noise[leading_indices] += noise[leading_indices] + abs(leading_diagonal)
    solve_schur = _build_float32_preconditioner(operator, padded_noise, F)

    def precondition(residual: Array) -> Array:
        v = solve_triangular(L, backend.take(residual, leading_indices), lower=True)
        z = solve_schur(residual - F @ v)
        backend.assign_at(z, leading_indices, 0.0)
        leading_z = solve_triangular(L.T, v - F.T @ z, lower=False)
        backend.assign_at(z, leading_indices, leading_z)
        return z

    return precondition
