"""The coefficients of f: dual, or on explicit features. Costs are in nanoseconds."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from ..._costs import STORED_FEATURE_MATVEC_NS, STORED_GRAM_MATVEC_NS
from ..._linalg.tiling import (
    BlockFunction,
    compute_cross_product,
    parallel_matmul,
    parallel_rmatmul,
)
from ..._runtime.memory import MemoryBudget
from ..._typing import Array
from ...operators import KernelOperator
from ..base import RidgeProblem, Solution, check_exact_fit_memory
from ..ridge import primal
from ..ridge.driver import solve_ridge
from ..ridge.registry import select_solvers


class Iterate(NamedTuple):
    """Functions f with intercepts b, or a search direction in both."""

    coef: Array
    values: Array  # of f, at the samples
    intercept: Array  # b

    @property
    def scores(self) -> Array:
        """The scores f + b, of shape (n_samples, n_outputs)."""
        return self.values + self.intercept

    def add_scaled(self, step: float, other: Iterate) -> Iterate:
        """Return ``self + step * other``."""
        fields = zip(self, other, strict=True)
        return Iterate(*(value + step * change for value, change in fields))


class Parameterization(ABC):
    """A function space, evaluated at the unique training samples.

    Attributes
    ----------
    diagonal : ndarray of shape (n_samples,)
        The values k(xᵢ, xᵢ) of its kernel.
    rank_rtol : float
        Their relative round-off error in a factorization.
    n_bytes : float
        The memory of the stored kernel values or features.
    """

    diagonal: Array
    rank_rtol: float
    n_bytes = 0.0

    @abstractmethod
    def compute_values(self, coef: Array) -> Array:
        """Return the function values at the samples: (n_samples, n_outputs)."""

    @abstractmethod
    def apply_adjoint(self, dual_coef: Array) -> Array:
        """Return the coefficients of Σ cᵢ k(·, xᵢ)."""

    def apply_adjoint_on_rows(self, row_indices: Array, dual_coef: Array) -> Array:
        """Return `apply_adjoint` for a sum over the samples at ``row_indices``."""
        scattered = np.zeros((len(self.diagonal), dual_coef.shape[1]))
        scattered[row_indices] = dual_coef
        return self.apply_adjoint(scattered)

    @abstractmethod
    def compute_inner_product(self, f: Iterate, g: Iterate) -> float:
        """Return ⟨f, g⟩, summed over the functions."""

    def compute_squared_norm(self, f: Iterate) -> float:
        """Return ‖f‖², summed over the functions."""
        return self.compute_inner_product(f, f)

    @abstractmethod
    def make_block_function(self, row_indices: Array) -> BlockFunction:
        """Return the Gram matrix of ``row_indices``, which may contain duplicates."""

    @abstractmethod
    def take_rows(self, row_indices: Array) -> Parameterization:
        """Return the parameterization on the samples at ``row_indices``."""

    @abstractmethod
    def prepare_products(self, budget: MemoryBudget, reserved_bytes: float) -> float:
        """Check memory and fill caches. Return the cost of one `compute_values`."""

    @abstractmethod
    def solve_ridge(self, problem: RidgeProblem, budget: MemoryBudget) -> Solution:
        """Solve a ridge problem on the samples."""

    def make_iterate(self, coef: Array, intercept: Array) -> Iterate:
        """Return the iterate with these coefficients and intercepts."""
        return Iterate(coef, self.compute_values(coef), intercept)


class DualParameterization(Parameterization):
    """The expansions Σ cᵢ k(·, xᵢ) of the representer theorem."""

    def __init__(self, operator: KernelOperator) -> None:
        self.operator = operator
        self.diagonal = operator.diagonal
        self.rank_rtol = operator.rank_rtol

    def compute_values(self, coef: Array) -> Array:
        return self.operator @ coef

    def apply_adjoint(self, dual_coef: Array) -> Array:
        return dual_coef

    def compute_inner_product(self, f: Iterate, g: Iterate) -> float:
        return float(np.vdot(f.coef, g.values))

    def make_block_function(self, row_indices: Array) -> BlockFunction:
        inputs = self.operator.inputs[row_indices]
        return self.operator.kernel.make_block_function(inputs, inputs)

    def take_rows(self, row_indices: Array) -> DualParameterization:
        return DualParameterization(self.operator.take_rows(row_indices))

    def prepare_products(self, budget: MemoryBudget, reserved_bytes: float) -> float:
        self._check_memory(budget, reserved_bytes)
        self.operator.cache_within_budget(budget, reserved_bytes)
        return STORED_GRAM_MATVEC_NS * len(self.operator) ** 2

    def _check_memory(self, budget: MemoryBudget, reserved_bytes: float) -> None:
        self.n_bytes = self.operator.estimate_memory(np.float64)
        check_exact_fit_memory(self.n_bytes + reserved_bytes, self.operator, budget)

    def solve_ridge(self, problem: RidgeProblem, budget: MemoryBudget) -> Solution:
        solvers = select_solvers("auto", self.operator, problem, budget)
        solution = solve_ridge(solvers, self.operator, None, problem, random_state=0)
        return Solution(solution.dual_coef, solution.basis_coef)


class Float32Parameterization(DualParameterization):
    """The same expansions, with products and Hessians in single precision.

    Its values are approximate, so its optimum serves only as an initial iterate.
    """

    def compute_values(self, coef: Array) -> Array:
        return self._multiply(coef)

    def compute_gram(self, row_indices: Array) -> Array:
        """Return the Gram matrix of ``row_indices``, in a new float32 array."""
        kernel, inputs = self.operator.kernel, self.operator.inputs[row_indices]
        if (tile := kernel.compile_block(inputs, inputs, np.float32)) is None:
            return kernel.compute_block(inputs, inputs).astype(np.float32)
        return tile.to_dense()

    @cached_property
    def _multiply(self) -> Callable[[Array], Array]:
        return self.operator.make_float32_product()

    def prepare_products(self, budget: MemoryBudget, reserved_bytes: float) -> float:
        # The exact iterations follow, so fail now if they would exceed the budget.
        self._check_memory(budget, reserved_bytes)
        # A Hessian's cost falls in the same proportion, so keep the float64 estimate.
        return STORED_GRAM_MATVEC_NS * len(self.operator) ** 2


def compute_design_cross_product(
    features: Callable[[slice], Array], weights: Array, intercept: float
) -> Array:
    """Return Σ w d dᵀ for d = (intercept, z), where ``features(chunk)`` gives z."""
    sqrt_weights = np.sqrt(weights)[:, None]

    def get_design_rows(chunk: slice) -> Array:
        return sqrt_weights[chunk] * np.insert(features(chunk), 0, intercept, axis=1)

    n_columns = features(slice(1)).shape[1] + 1
    return compute_cross_product(get_design_rows, (len(weights), n_columns))


class FeatureParameterization(Parameterization):
    """The sums Z β of features that are orthonormal in the kernel's space."""

    #: The feature matrix, of which this class uses only ``shape`` and row indexing.
    Z: Any
    rank_rtol = 1e-14

    @abstractmethod
    def compute_cross_product(
        self, row_indices: Array, weights: Array, intercept: float
    ) -> Array:
        """Return `compute_design_cross_product` of the samples at ``row_indices``."""

    def compute_inner_product(self, f: Iterate, g: Iterate) -> float:
        return float(np.vdot(f.coef, g.coef))

    def make_block_function(self, row_indices: Array) -> BlockFunction:
        Z = self.Z[row_indices]
        return lambda row_slice, column_slice: Z[row_slice].dot(Z[column_slice].T)

    def _check_memory(self, budget: MemoryBudget, reserved_bytes: float) -> None:
        n_samples, n_features = self.Z.shape
        operation = f"A fit of {n_samples:,} unique samples on {n_features:,} features"
        remedy = "set or lower n_components"
        budget.check_fits(self.n_bytes + reserved_bytes, operation, remedy)


class StoredFeatureParameterization(FeatureParameterization):
    """Features that are stored as a dense matrix."""

    Z: Array

    def __init__(self, Z: Array) -> None:
        self.Z, self.diagonal = Z, np.einsum("ij,ij->i", Z, Z)
        self.n_bytes = Z.nbytes

    def compute_values(self, coef: Array) -> Array:
        return parallel_matmul(self.Z, coef)

    def apply_adjoint(self, dual_coef: Array) -> Array:
        return parallel_rmatmul(self.Z, dual_coef)

    def compute_cross_product(
        self, row_indices: Array, weights: Array, intercept: float
    ) -> Array:
        return compute_design_cross_product(
            lambda chunk: self.Z[row_indices[chunk]], weights, intercept
        )

    def take_rows(self, row_indices: Array) -> StoredFeatureParameterization:
        return StoredFeatureParameterization(self.Z[row_indices])

    def prepare_products(self, budget: MemoryBudget, reserved_bytes: float) -> float:
        self._check_memory(budget, reserved_bytes)
        return STORED_FEATURE_MATVEC_NS * self.Z.size

    def solve_ridge(self, problem: RidgeProblem, budget: MemoryBudget) -> Solution:
        n_features = self.Z.shape[1]
        self._check_memory(budget, primal.estimate_memory(n_features, problem))
        return primal.FeatureQR(self.Z.__getitem__, n_features, problem).solve()

    def compute_dual_coef(
        self, coef: Array, initial_coef: Array, sums_to_zero: bool
    ) -> Array:
        """Return the c nearest to ``initial_coef`` for which Zᵀc = β."""
        feature_means = sums_to_zero * self.Z.mean(axis=0)
        dual_coef = initial_coef - sums_to_zero * initial_coef.mean(axis=0)
        cross_product = compute_cross_product(
            lambda row_slice: self.Z[row_slice] - feature_means, self.Z.shape
        )
        diagonal = np.einsum("ii->i", cross_product)
        diagonal += self.rank_rtol * len(diagonal) * diagonal + (diagonal == 0)
        residual = coef - self.apply_adjoint(dual_coef)
        correction = cho_solve(cho_factor(cross_product), residual)
        return dual_coef + self.compute_values(correction) - feature_means @ correction
