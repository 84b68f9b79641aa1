"""A Cholesky factor that is extended as samples arrive, for ``partial_fit``."""

from typing import NamedTuple

import numpy as np

from ... import _costs
from ..._linalg.packed import PackedSymmetricMatrix
from ..._runtime.memory import MemoryBudget
from ..._typing import Array
from ...kernels.base import Kernel
from ...kernels.parameters import are_kernels_equivalent
from ...operators import KernelOperator
from ..base import (
    Cost,
    Factorization,
    RidgeProblem,
    RidgeSolution,
    RidgeSolver,
    SolverContext,
    SolverFailedError,
)
from . import cholesky
from .cholesky import CholeskyFactorization


class _CachedFactor(NamedTuple):
    factor: PackedSymmetricMatrix
    kernel: Kernel
    noise: Array

    def is_prefix_of(self, kernel: Kernel, noise: Array) -> bool:
        return are_kernels_equivalent(self.kernel, kernel) and np.array_equal(
            self.noise, noise[: len(self.noise)]
        )


class IncrementalCholesky:
    """The factor of K + α W⁻¹ on the samples in order of arrival, with duplicates."""

    def __init__(self) -> None:
        self._cached: _CachedFactor | None = None

    def extend(self, operator: KernelOperator, noise: Array) -> PackedSymmetricMatrix:
        """Return the factor for samples that begin with those of the previous call."""
        cached, self._cached = self._cached, None  # an interrupted update is invalid
        factor: PackedSymmetricMatrix | None
        if cached is not None and cached.is_prefix_of(operator.kernel, noise):
            is_definite = cached.factor.extend(operator.get_block, noise)
            factor = cached.factor if is_definite else None
        else:
            del cached
            factor = cholesky.factorize_regularized(operator, noise)
        if factor is None:
            raise SolverFailedError
        self._cached = _CachedFactor(factor, operator.kernel, noise)
        return factor

    def clear(self) -> None:
        """Release the factor's memory."""
        self._cached = None


class CholeskyUpdate(NamedTuple):
    """A previous factor, and the order in which all samples arrived."""

    factor: IncrementalCholesky
    inverse_indices: Array  # of each sample among the unique ones
    weights: Array  # of each sample


class IncrementalCholeskySolver(RidgeSolver):
    """Appends rows to a previous factor, if all targets share one alpha."""

    name = "incremental_cholesky"

    def __init__(self, update: CholeskyUpdate) -> None:
        self._update = update

    def estimate_cost(
        self, operator: KernelOperator, problem: RidgeProblem, budget: MemoryBudget
    ) -> Cost | None:
        max_samples = _costs.INCREMENTAL_MAX_DUPLICATION * len(operator)
        if np.ptp(problem.alphas) > 0 or len(self._update.weights) > max_samples:
            return None
        return Cost(
            problem.estimate_matmat_time(),
            cholesky.estimate_memory(operator, problem),
            is_lower_bound=True,
        )

    def factorize(
        self, operator: KernelOperator, problem: RidgeProblem, context: SolverContext
    ) -> Factorization:
        factor, indices, weights = self._update
        operator = operator.take_rows(indices)
        expanded = problem._replace(
            y=problem.y[indices], weights=weights, basis=problem.basis[indices]
        )
        n_bytes = cholesky.estimate_memory(operator, expanded)
        if not (
            expanded.is_regularized(operator).all()
            and context.budget.can_allocate(n_bytes)
        ):
            raise SolverFailedError
        extended = CholeskyFactorization(
            factor.extend(operator, expanded.noise), expanded
        )
        return _MergedFactorization(extended, indices, len(problem.weights))


class _MergedFactorization(NamedTuple):
    """A factorization with duplicate samples, whose coefficients are summed."""

    factorization: CholeskyFactorization
    inverse_indices: Array
    n_unique: int

    def solve(self, initial_coef: Array | None = None) -> RidgeSolution:
        solution = self.factorization.solve()
        merged_coef = np.zeros((self.n_unique, solution.dual_coef.shape[1]))
        np.add.at(merged_coef, self.inverse_indices, solution.dual_coef)
        return solution._replace(dual_coef=merged_coef)
