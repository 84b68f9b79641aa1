"""Nyström features that are recomputed in each product, instead of being stored."""

from functools import partial
from operator import add

import numpy as np

from ..._costs import STREAMED_FEATURE_MATVEC_NS
from ..._data.dataset import Dataset
from ..._data.lazy import map_reduce, take_rows
from ..._linalg.tiling import CHUNK_ROWS, accumulate_chunks, make_slices
from ..._runtime.memory import MemoryBudget
from ..._runtime.threads import get_thread_count
from ..._typing import Array, Samples
from ...expansions import KernelExpansion
from ...spectrum.nystroem import NystroemBasis
from ..base import RidgeProblem, Solution
from ..ridge import statistics
from ..ridge.driver import solve_on_features
from ..ridge.landmark_design import DesignChunk
from .parameterizations import FeatureParameterization, compute_design_cross_product

# The number of arrays of the size of a chunk of features that a thread holds.
_CHUNKS_PER_THREAD = 3


class NystroemFeatures:
    """The matrix Z = ψ(X) − mean, whose rows are computed whenever they are read."""

    def __init__(self, basis: NystroemBasis, X: Samples, mean: Array) -> None:
        self.basis, self.X, self.mean = basis, X, mean
        self.shape = X.shape[0], len(basis)

    def __getitem__(self, row_indices: slice | Array) -> Array:
        return NystroemFeatures(self.basis, self.X[row_indices], self.mean).to_dense()

    def to_dense(self) -> Array:
        """Return all of Z."""
        Z = self.basis.transform(self.X)
        Z -= self.mean
        return Z

    def take_rows(self, row_indices: Array) -> NystroemFeatures:
        """Return the features of the samples at ``row_indices``."""
        return NystroemFeatures(self.basis, take_rows(self.X, row_indices), self.mean)

    def matmat(self, V: Array) -> Array:
        """Return Z V."""
        kernel, centers = self.basis.kernel, self.basis.centers
        function = KernelExpansion(kernel, centers, self.basis.compute_dual_coef(V))
        return function(self.X) - self.mean @ V

    def rmatmat(self, V: Array) -> Array:
        """Return Zᵀ V."""
        total = map_reduce(self.X, partial(_compute_kernel_rmatmat, self.basis), add, V)
        mean_term = np.outer(self.mean, V.sum(axis=0))
        return self.basis.compute_coordinates(total) - mean_term


def _compute_kernel_rmatmat(basis: NystroemBasis, X: Samples, V: Array) -> Array:
    """Return k(t, X) V."""

    def add_chunk(chunk: slice, sums: list[Array]) -> None:
        sums[0] += basis.rmatmat(X[chunk], V[chunk])

    chunks, shape = make_slices(len(V), CHUNK_ROWS), (len(basis), V.shape[1])
    is_thread_safe = basis.kernel.is_thread_safe
    (product,) = accumulate_chunks(add_chunk, chunks, [shape], threaded=is_thread_safe)
    return product


def _compute_chunk_cross_product(
    basis: NystroemBasis, mean: Array, intercept: float, X: Samples, weights: Array
) -> Array:
    Z = NystroemFeatures(basis, X, mean)
    return compute_design_cross_product(Z.__getitem__, weights, intercept)


def _make_design_chunk(X: Samples, y: Array, weights: Array) -> DesignChunk:
    return DesignChunk(X, np.ones((len(y), 1)), y, weights)


class StreamedParameterization(FeatureParameterization):
    """Linear combinations of streamed Nyström features.

    ``diagonal`` is an upper bound on their squared norms, which would cost more.
    """

    Z: NystroemFeatures

    def __init__(self, Z: NystroemFeatures, diagonal: Array) -> None:
        self.Z, self.diagonal = Z, diagonal
        n_chunk_rows = _CHUNKS_PER_THREAD * CHUNK_ROWS * get_thread_count()
        self.n_bytes = 8 * Z.shape[1] * (Z.shape[1] + n_chunk_rows)

    @classmethod
    def from_kernel_diagonal(
        cls, Z: NystroemFeatures, diagonal: Array
    ) -> StreamedParameterization:
        """Return the parameterization on Z, given k(x, x) at the samples."""
        mean = Z.mean
        squared_norms = diagonal - 2 * Z.matmat(mean[:, None])[:, 0] - mean @ mean
        return cls(Z, squared_norms.clip(0))

    def compute_values(self, coef: Array) -> Array:
        if not coef.any():
            return np.zeros((len(self.diagonal), coef.shape[1]))
        return self.Z.matmat(coef)

    def apply_adjoint(self, dual_coef: Array) -> Array:
        row_indices = np.flatnonzero(dual_coef.any(axis=1))
        return self.apply_adjoint_on_rows(row_indices, dual_coef[row_indices])

    def apply_adjoint_on_rows(self, row_indices: Array, dual_coef: Array) -> Array:
        if len(row_indices) == 0:
            return np.zeros((self.Z.shape[1], dual_coef.shape[1]))
        return self.Z.take_rows(row_indices).rmatmat(dual_coef)

    def compute_cross_product(
        self, row_indices: Array, weights: Array, intercept: float
    ) -> Array:
        map_chunk = partial(
            _compute_chunk_cross_product, self.Z.basis, self.Z.mean, intercept
        )
        return map_reduce(take_rows(self.Z.X, row_indices), map_chunk, add, weights)

    def take_rows(self, row_indices: Array) -> StreamedParameterization:
        return StreamedParameterization(
            self.Z.take_rows(row_indices), self.diagonal[row_indices]
        )

    def prepare_products(self, budget: MemoryBudget, reserved_bytes: float) -> float:
        self._check_memory(budget, reserved_bytes)
        return STREAMED_FEATURE_MATVEC_NS * self.Z.shape[0] * self.Z.shape[1]

    def solve_ridge(self, problem: RidgeProblem, budget: MemoryBudget) -> Solution:
        y, weights, trend_basis, alphas, tol = problem
        Z, n_trend = self.Z, trend_basis.shape[1]
        offset = problem.regress_on_basis(y)
        self._check_memory(budget, statistics.estimate_memory(Z.shape[1], y.shape[1]))
        dataset = Dataset(Z.X, y - trend_basis @ offset, weights)
        sufficient_statistics = statistics.accumulate_statistics(
            Z.basis, _make_design_chunk, dataset, alphas.min()
        )
        R, qty = sufficient_statistics.R, sufficient_statistics.qty
        reduced = RidgeProblem(qty, np.ones(len(qty)), R[:, :n_trend], alphas, tol)
        solution = solve_on_features(
            "auto", R[:, 1:], reduced, budget, sufficient_statistics.requires_qr
        )
        intercept = solution.basis_coef + offset + Z.mean @ solution.dual_coef
        return Solution(solution.dual_coef, intercept)
