"""The "cg" solver: conjugate gradients, with the preconditioner of least total time.

K + α W⁻¹ is F Fᵀ, for a pivoted Cholesky factor F, plus a remainder. Where K has low
rank, α W⁻¹ approximates the remainder. Where K is local, Vecchia's approximation does.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from ... import _costs
from ..._linalg.tiling import (
    get_chunk_rows,
)
from ..._runtime import backend
from ..._runtime.memory import MemoryBudget
from ..._runtime.threads import get_thread_count, open_thread_pool
from ..._typing import EPS, Array
from ...operators import KernelOperator, NotPositiveSemidefiniteError
from ...operators.stored import (
    should_compile_products,
)
from ...spectrum.pivoted_cholesky import PivotedCholesky
from ..base import (
    Cost,
    Factorization,
    LinearMap,
    RidgeProblem,
    RidgeSolution,
    RidgeSolver,
    SolverContext,
    SolverFailedError,
)
from . import cholesky, pcg, vecchia
from .products import MatvecPlan
from .woodbury import build_woodbury_inverse

# The rank of the pivoted factor that accompanies Vecchia's approximation.
_VECCHIA_RANK = 256
# Woodbury's identity is stable above this ratio of alpha to the weighted trace.
_MIN_RELATIVE_ALPHA = 1e5 * EPS
# The number of ranks at which the total time is predicted.
_N_CANDIDATE_RANKS = 16


class ConjugateGradientSolver(RidgeSolver):
    """Needs no factor of K, and is the fastest if K has low rank or is local."""

    name = "cg"

    def estimate_cost(
        self, operator: KernelOperator, problem: RidgeProblem, budget: MemoryBudget
    ) -> Cost | None:
        if len(operator) < _costs.CG_MIN_SAMPLES and budget.can_allocate(
            cholesky.estimate_memory(operator, problem)
        ):
            return None
        return self.estimate_requested_cost(operator, problem, budget)

    def estimate_requested_cost(
        self, operator: KernelOperator, problem: RidgeProblem, budget: MemoryBudget
    ) -> Cost:
        return Cost(
            problem.estimate_matmat_time(),
            estimate_memory(operator, problem.n_targets),
            is_lower_bound=True,
            is_reliable=is_applicable(operator, problem),
        )

    def factorize(
        self, operator: KernelOperator, problem: RidgeProblem, context: SolverContext
    ) -> Factorization:
        return build_system(operator, problem, context)


def build_system(
    operator: KernelOperator, problem: RidgeProblem, context: SolverContext
) -> PreconditionedSystem:
    """Select the preconditioner and the product, or raise `SolverFailedError`."""
    if not is_applicable(operator, problem):
        raise SolverFailedError
    budget, n_targets = context.budget, problem.n_targets
    max_rank = _get_max_rank(len(operator))
    while max_rank > _VECCHIA_RANK and not budget.can_allocate(
        estimate_memory(operator, n_targets, max_rank)
    ):
        max_rank = max_rank * 9 // 10
    max_matvecs = context.time_limit / _costs.estimate_matvec_time(len(operator))
    rng = check_random_state(context.random_state)
    with open_thread_pool():
        products = MatvecPlan(
            operator,
            problem,
            budget,
            estimate_memory(operator, n_targets),
            max_matvecs,
        )
        try:
            precondition, n_columns = _select_preconditioner(
                PivotedCholesky(operator, problem.weights, rng),
                max_rank,
                products,
                context.time_limit,
            )
        except NotPositiveSemidefiniteError:
            # K + α W⁻¹ may still be positive definite.
            raise SolverFailedError from None
        reserved_bytes = estimate_memory(operator, n_targets, n_columns)
        approximate_matvec = products.prepare_matvec(precondition, reserved_bytes)
    affordable_iter = _costs.CG_TIME_LIMIT_FACTOR * max_matvecs / products.step_cost
    max_iter = int(min(affordable_iter + 1, _costs.CG_MAX_ITERATIONS))
    return PreconditionedSystem(
        products.get_exact_operator(),
        problem,
        precondition,
        max_iter,
        approximate_matvec,
        products.prepare_exact_matvec,
    )


class PreconditionedSystem(NamedTuple):
    """The arguments of `pcg.solve`."""

    operator: KernelOperator
    problem: RidgeProblem
    precondition: LinearMap
    max_iter: int
    approximate_matvec: LinearMap | None
    prepare_exact_matvec: Callable[[], None] = lambda: None

    def solve(self, initial_coef: Array | None = None) -> RidgeSolution:
        solution = pcg.solve(*self, initial_coef=initial_coef)
        return RidgeSolution(ConjugateGradientSolver.name, *solution)


class _TracePoint(NamedTuple):
    """The residual trace of a pivoted factor at one rank."""

    rank: int
    residual_trace: float


def estimate_memory(
    operator: KernelOperator, n_targets: int, rank: int | None = None
) -> float:
    """Return the bytes for a factor of some ``rank``; by default, the least needed."""
    rank = rank or min(
        _get_max_rank(len(operator)), vecchia.MAX_WIDTH + 3 * _VECCHIA_RANK
    )
    n_columns = rank + pcg.count_work_columns(n_targets)
    workspace_bytes = 8 * rank * (4 * rank + get_chunk_rows() * get_thread_count())
    return operator.estimate_memory(columns=n_columns) + workspace_bytes


def is_applicable(operator: KernelOperator, problem: RidgeProblem) -> bool:
    """Return whether there is a preconditioner for this alpha."""
    return _can_use_woodbury(operator, problem) or _can_use_vecchia(operator, problem)


def _get_max_rank(n_samples: int) -> int:
    return min(n_samples, int(_costs.PIVOTED_MAX_RANK_FACTOR * n_samples**0.5))


def _can_use_woodbury(operator: KernelOperator, problem: RidgeProblem) -> bool:
    trace = problem.weights @ abs(operator.diagonal)
    return bool(problem.alphas.min() > _MIN_RELATIVE_ALPHA * trace)


def _can_use_vecchia(operator: KernelOperator, problem: RidgeProblem) -> bool:
    return (
        len(operator) >= _costs.VECCHIA_MIN_SAMPLES
        and operator.has_coordinates
        and bool(problem.is_regularized(operator).all())
    )


def _select_storage_dtype(problem: RidgeProblem) -> type:
    """Return float32 if the preconditioner's products can still sum in float64."""
    is_compiled = should_compile_products(problem.y)
    return np.float32 if is_compiled else np.float64


def _get_apply_cost(problem: RidgeProblem) -> float:
    """Return the time to precondition all targets, relative to one in float64."""
    if _select_storage_dtype(problem) is np.float32:
        return _costs.FLOAT32_MATVEC_RATIO
    return problem.step_cost / _costs.MATMAT_OVERHEAD if problem.n_targets > 1 else 1


def _select_preconditioner(
    pivoted: PivotedCholesky, max_rank: int, products: MatvecPlan, time_limit: float
) -> tuple[LinearMap, int]:
    """Return a preconditioner, and the number of columns of n_samples that it holds."""
    operator, problem = pivoted.gram, products.problem
    n_samples = len(operator)
    pivoted.reserve_columns(max_rank)
    dtype = _select_storage_dtype(problem)
    vecchia_time, vecchia_factor = np.inf, None
    if _can_use_vecchia(operator, problem):
        pivoted.grow_to_rank(_VECCHIA_RANK // 2)
        previous = _TracePoint(pivoted.rank, pivoted.residual_trace)
        pivoted.grow_to_rank(_VECCHIA_RANK)
        product_time = products.step_cost * _costs.estimate_matvec_time(n_samples)
        n_neighbors = vecchia.select_neighbor_count(
            product_time, n_samples, products.is_quadratic, dtype
        )
        vecchia_factor = vecchia.Vecchia(
            operator, problem.noise, pivoted.factor, n_neighbors
        )
        vecchia_time = vecchia_factor.estimate_solve_time(
            product_time, _get_apply_cost(problem), dtype
        )
    else:
        pivoted.grow_to_rank(int(n_samples**0.5 / 2) + 1)
        previous = _TracePoint(pivoted.rank, pivoted.residual_trace)
        pivoted.grow_to_rank(2 * pivoted.rank)

    if _can_use_woodbury(operator, problem) and _grow_to_optimal_rank(
        pivoted, previous, max_rank, products, min(time_limit, vecchia_time)
    ):
        noise_scales = backend.move_like(problem.noise[:, None] ** -0.5, problem.y)
        F = pivoted.factor
        F *= noise_scales
        whiten = noise_scales.__mul__
        return build_woodbury_inverse(F, whiten, whiten, dtype), pivoted.rank + 1
    if vecchia_factor is None or vecchia_time > time_limit:
        raise SolverFailedError
    pivoted.release_memory()
    precondition = build_woodbury_inverse(
        vecchia_factor.factorize(dtype),
        vecchia_factor.matmul,
        vecchia_factor.rmatmul,
        dtype,
    )
    return precondition, min(vecchia_factor.width, vecchia.MAX_WIDTH) + _VECCHIA_RANK


def _grow_to_optimal_rank(
    pivoted: PivotedCholesky,
    previous: _TracePoint,
    max_rank: int,
    products: MatvecPlan,
    time_limit: float,
) -> bool:
    """Add pivots while they save time; return False if that exceeds ``time_limit``.

    The residual trace is extrapolated as a power of the rank. The largest residual
    eigenvalue is then about trace / rank, which sets the number of iterations.
    """
    problem = products.problem
    n_samples, alpha = len(problem.weights), problem.alphas[0]
    product_time = products.step_cost * _costs.estimate_matvec_time(n_samples)
    time_per_rank = (
        _costs.PIVOTED_PRECONDITIONER_APPLY_NS * n_samples * _get_apply_cost(problem)
    )
    while pivoted.residual_trace > 0 and pivoted.rank > previous.rank:
        rank, trace = pivoted.rank, pivoted.residual_trace
        decay = np.log(previous.residual_trace / trace) / np.log(rank / previous.rank)
        ranks = np.geomspace(rank, max(rank, max_rank), _N_CANDIDATE_RANKS)
        condition = trace * (rank / ranks) ** decay / (ranks * alpha)
        n_iter = (
            _costs.PIVOTED_MIN_ITERATIONS
            + _costs.PIVOTED_ITERATION_SCALE * np.sqrt(condition)
        )
        setup_times = _costs.PIVOTED_PRECONDITIONER_SETUP_NS * n_samples * ranks**2
        times = setup_times + n_iter * (product_time + time_per_rank * ranks)
        best_rank = ranks[times.argmin()]
        is_final = best_rank < _costs.PIVOTED_MIN_RANK_GROWTH * rank
        is_early = (
            rank <= _costs.PIVOTED_EARLY_RANK_FACTOR * n_samples**0.5 and not is_final
        )
        tolerance = _costs.PIVOTED_EARLY_TIME_TOLERANCE if is_early else 1
        if times.min() > tolerance * time_limit:
            return False
        if is_final:
            break
        previous = _TracePoint(rank, trace)
        pivoted.grow_to_rank(int(min(best_rank, 2 * rank)))
    return True
