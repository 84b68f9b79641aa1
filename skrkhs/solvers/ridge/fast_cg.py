"""The "cg" solver where a product with K is an FFT or a fast summation.

Products are then so cheap that a sparse preconditioner with more iterations is the
fastest. Where it converges slowly, as under a smooth kernel with little noise, the
general preconditioners take over, with the same products.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ... import _costs
from ..._runtime.memory import MemoryBudget
from ..._runtime.threads import open_thread_pool
from ..._typing import Array
from ...operators import KernelOperator
from ...operators.fast import FastKernelOperator
from ...operators.grid import GridKernelOperator
from ...operators.incremental import IncrementalKernelOperator
from ...operators.registry import find_fast_operator
from ...operators.scattered import MIN_COARSE_TOLERANCE, ScatteredKernelOperator
from ..base import (
    Cost,
    Factorization,
    LinearMap,
    RidgeProblem,
    RidgeSolution,
    SolverContext,
    SolverFailedError,
)
from . import cg, pcg, vecchia_grid, vecchia_scattered
from .fast_refinement import refine_solution
from .woodbury import build_woodbury_inverse

type FastOperator = FastKernelOperator[Any]

# The vectors of length n_samples in the sparse factor and in building it, and those
# that compressed cells of scattered samples add.
_N_FACTOR_COLUMNS = 2 * vecchia_grid.WIDTH + 8
_N_CELL_COLUMNS = 2 * vecchia_scattered.MAX_CELL_RANK
# The vectors for the factor of a periodic term, and for its whitened copy.
_N_PERIODIC_COLUMNS = 2 * vecchia_scattered.MAX_PERIODIC_RANK
# The vectors per target that an `IncrementalKernelOperator` holds.
_N_INCREMENT_COLUMNS = 3
# The iterations interpolate K within this multiple of the noise of the mean of y.
_ITERATION_TOLERANCE_FACTOR = 0.3


class FastProductSolver(cg.ConjugateGradientSolver):
    """Conjugate gradients that need no pass over all pairs, where K has a structure."""

    def estimate_requested_cost(
        self, operator: KernelOperator, problem: RidgeProblem, budget: MemoryBudget
    ) -> Cost:
        fast_operator = select_fast_operator(operator, problem.n_targets, budget)
        if fast_operator is None or not cg.is_applicable(operator, problem):
            return super().estimate_requested_cost(operator, problem, budget)
        iteration_time = _estimate_iteration_time(fast_operator, problem.n_targets)
        return Cost(
            _costs.SPARSE_VECCHIA_MIN_ITERATIONS * iteration_time,
            _estimate_memory(fast_operator, problem.n_targets),
            is_lower_bound=True,
        )

    def factorize(
        self, operator: KernelOperator, problem: RidgeProblem, context: SolverContext
    ) -> Factorization:
        fast_operator = select_fast_operator(
            operator, problem.n_targets, context.budget
        )
        if fast_operator is None or not cg.is_applicable(operator, problem):
            return super().factorize(operator, problem, context)
        arguments = fast_operator, problem, context
        builders: list[Callable[[], cg.PreconditionedSystem]] = [
            partial(_build_sparse_system, *arguments)
        ]
        n_bytes = cg.estimate_memory(fast_operator, problem.n_targets)
        if context.budget.can_allocate(n_bytes):
            builders.append(partial(cg.build_system, *arguments))
        return _FastSystem(operator, fast_operator, builders)


class _FastSystem(NamedTuple):
    """The direct and the fast operator, and the preconditioned systems to try."""

    operator: KernelOperator
    fast_operator: FastOperator
    builders: list[Callable[[], cg.PreconditionedSystem]]

    def solve(self, initial_coef: Array | None = None) -> RidgeSolution:
        for build_system in self.builders:
            with suppress(SolverFailedError), open_thread_pool():
                system = build_system()
                solution = system.solve(initial_coef)
                return refine_solution(
                    solution, system, self.fast_operator, self.operator
                )
        raise SolverFailedError


def select_fast_operator(
    operator: KernelOperator, n_targets: int, budget: MemoryBudget
) -> FastOperator | None:
    """Return the fast operator, if a solve with it is faster and fits in memory."""
    fast_operator = find_fast_operator(operator)
    if fast_operator is None:
        return None
    if isinstance(fast_operator, ScatteredKernelOperator):
        cache_bytes = operator.estimate_memory(np.float32)
        can_cache = budget.can_allocate(cache_bytes + cg.estimate_memory(operator, 1))
        if can_cache and fast_operator.structure.is_slower_than_cache:
            return None
    fits = budget.can_allocate(_estimate_memory(fast_operator, n_targets))
    return fast_operator if fits else None


def _estimate_memory(operator: FastOperator, n_targets: int) -> float:
    """Return the bytes for a solve with the sparse preconditioner."""
    n_columns = _N_FACTOR_COLUMNS + pcg.count_work_columns(n_targets)
    if isinstance(operator, ScatteredKernelOperator):
        n_periodic_terms = sum(all(t.is_angle) for t in operator.structure.terms)
        if operator.structure.interpolates_three_axes:
            n_columns += _N_INCREMENT_COLUMNS * n_targets
        n_columns += _N_CELL_COLUMNS + _N_PERIODIC_COLUMNS * n_periodic_terms
    return operator.estimate_memory(
        columns=n_columns + operator.structure.n_finite_features
    )


def _estimate_iteration_time(operator: FastOperator, n_targets: int) -> float:
    """Return the nanoseconds for one iteration with the sparse preconditioner."""
    apply_time = _costs.SPARSE_VECCHIA_APPLY_NS * len(operator)
    return n_targets * (operator.structure.estimate_product_time() + apply_time)


def _build_sparse_system(
    operator: FastOperator, problem: RidgeProblem, context: SolverContext
) -> cg.PreconditionedSystem:
    """Precondition by Vecchia's factor, with Woodbury's identity for finite terms."""
    whiten: LinearMap
    whiten_transposed: LinearMap
    max_iter: float = _costs.SPARSE_VECCHIA_MAX_ITERATIONS
    features = operator.finite_features
    exact_operator: KernelOperator = operator
    if isinstance(operator, GridKernelOperator):
        G = vecchia_grid.build_sparse_factor(
            operator.structure.grid, operator.lag_values, problem.noise
        )
        whiten, whiten_transposed, approximate_matvec = G.dot, G.T.dot, None
    else:
        local_terms, factors = vecchia_scattered.factorize_periodic_terms(
            operator.structure.terms, problem.noise
        )
        features = np.hstack([features, *factors])
        del factors
        whiten, whiten_transposed = vecchia_scattered.build_whitening(
            local_terms, problem.noise
        )
        approximate_matvec = _make_coarse_product(operator, problem)
        if approximate_matvec and operator.structure.interpolates_three_axes:
            exact_operator = IncrementalKernelOperator(operator)
        if operator.structure.has_manhattan_term:  # no local preconditioner suits it
            max_iter = _costs.CG_MAX_ITERATIONS

    def precondition(residual: Array) -> Array:
        return whiten_transposed(whiten(residual))

    preconditioner: LinearMap = precondition
    if features.shape[1]:
        whitened_features = np.asfortranarray(whiten(features))
        preconditioner = build_woodbury_inverse(
            whitened_features, whiten, whiten_transposed, np.float64
        )
    iteration_time = _estimate_iteration_time(operator, problem.n_targets)
    max_iter = min(context.time_limit / iteration_time, max_iter)
    if not context.budget.can_allocate(cg.estimate_memory(operator, problem.n_targets)):
        max_iter = _costs.CG_MAX_ITERATIONS  # no other preconditioner fits
    return cg.PreconditionedSystem(
        exact_operator, problem, preconditioner, int(max_iter), approximate_matvec
    )


def _make_coarse_product(
    operator: FastOperator, problem: RidgeProblem
) -> LinearMap | None:
    """Return a cheaper summation whose error is small against the noise, if any."""
    terms = operator.structure.terms
    mean_noise = 1 / np.sum(1 / problem.noise)
    tolerance = (
        _ITERATION_TOLERANCE_FACTOR * mean_noise / sum(t.variance for t in terms)
    )
    if tolerance < MIN_COARSE_TOLERANCE or operator.structure.has_manhattan_term:
        return None
    return ScatteredKernelOperator(operator, operator.structure, tolerance).matmat
