"""The reference solver: an in-place float64 Cholesky factorization of K + α W⁻¹."""

from typing import NamedTuple

import numpy as np

from ... import _costs
from ..._linalg.packed import PackedSymmetricMatrix
from ..._runtime.memory import MemoryBudget
from ..._typing import EPS, Array
from ...operators import KernelOperator
from ..base import (
    Cost,
    Factorization,
    RidgeProblem,
    RidgeSolution,
    RidgeSolver,
    SolverContext,
    SolverFailedError,
    solve_saddle_point_once,
)

#: The arrays of the size of y that a solve holds.
N_TARGET_COPIES = 4
# Without effective regularization, a pivot below this times k(x, x) may be round-off.
_MIN_RELATIVE_PIVOT = EPS**0.5


def estimate_memory(operator: KernelOperator, problem: RidgeProblem) -> float:
    """Return the bytes for the factor and the copies of the targets."""
    n_columns = N_TARGET_COPIES * problem.n_targets
    return operator.estimate_memory(np.float64, columns=n_columns)


def estimate_time(operator: KernelOperator, problem: RidgeProblem) -> float:
    """Return the nanoseconds for the factorization and the triangular solves."""
    return _costs.CHOLESKY_NS * len(operator) ** 3 + problem.estimate_matmat_time()


def factorize_regularized(
    operator: KernelOperator, noise: Array, min_pivots: Array | None = None
) -> PackedSymmetricMatrix | None:
    """Return the Cholesky factor of K + diag(noise), or None if a pivot is too small.

    ``noise`` and ``min_pivots`` have shape (n_samples,). Pivots must be positive.
    """

    def are_pivots_valid(row_slice: slice, pivots: Array) -> bool:
        return min_pivots is None or bool((pivots > min_pivots[row_slice]).all())

    factor = operator.to_packed(np.float64)
    factor.add_to_diagonal(noise)
    return factor if factor.factorize_cholesky(are_pivots_valid) else None


class CholeskySolver(RidgeSolver):
    """Fails only if K + α W⁻¹ is singular to machine precision."""

    name = "cholesky"
    stability = 20
    is_fallback = True
    supports_update = True

    def estimate_cost(
        self, operator: KernelOperator, problem: RidgeProblem, budget: MemoryBudget
    ) -> Cost:
        return Cost(
            estimate_time(operator, problem), estimate_memory(operator, problem)
        )

    def factorize(
        self, operator: KernelOperator, problem: RidgeProblem, context: SolverContext
    ) -> Factorization:
        min_pivots = np.where(
            problem.is_regularized(operator),
            0,
            _MIN_RELATIVE_PIVOT * abs(operator.diagonal),
        )
        factor = factorize_regularized(operator, problem.noise, min_pivots)
        if factor is None:
            raise SolverFailedError
        return CholeskyFactorization(factor, problem)


class CholeskyFactorization(NamedTuple):
    """The Cholesky factor of a problem's K + α W⁻¹."""

    factor: PackedSymmetricMatrix
    problem: RidgeProblem

    def solve(self, initial_coef: Array | None = None) -> RidgeSolution:
        basis, y = self.problem.basis, self.problem.y
        solution = solve_saddle_point_once(self.factor.solve, basis, y)
        return RidgeSolution(CholeskySolver.name, *solution)
