"""A sparse G with GᵀG ≈ R⁻¹, for the remainder R = K − F Fᵀ + α W⁻¹.

The samples are ordered from coarse to fine, and each is conditioned only on earlier
ones near it (Vecchia, 1988). Close samples share their neighbors, so that one dense
factorization serves a whole group.
"""

from typing import NamedTuple

import numpy as np

from ... import _costs
from ..._linalg import blas, neighbors
from ..._linalg.dense import add_to_diagonal, compute_squared_norms
from ..._runtime.threads import run_tasks
from ..._typing import Array
from ...kernels.capabilities import (
    Coordinates,
    require_capability,
)
from ...operators import KernelOperator
from ...operators.base import SUBNORMAL_OFFSET
from ...operators.stored import BlockDiagonalMatrix
from ..base import SolverFailedError

# The samples of a group share their neighbors, and one dense factorization. A group
# has at most this many samples, or this fraction of its neighbors if that is more.
_GROUP_SIZE, _GROUP_FRACTION = 128, 1 / 4
_MIN_NEIGHBORS, _MAX_NEIGHBORS, _MAX_FLOAT32_NEIGHBORS = 256, 512, 768
# The least noise, as a multiple of the rounding error of K − F Fᵀ.
_JITTER_FACTOR = 100
# Above this fraction of its diagonal entry, a pivot is accurate in float32.
_MIN_FLOAT32_PIVOT = 3e-4
# Within this many decades of the mean of k(x, x), noise is in the range of float32.
_MAX_FLOAT32_NOISE_DECADES = 20
#: The most memory of each row of G, in float64 entries.
MAX_WIDTH = _GROUP_SIZE + _MAX_NEIGHBORS


def select_neighbor_count(
    product_time: float, n_samples: int, is_quadratic: bool, dtype: type
) -> int:
    """Return the number of neighbors, given the nanoseconds of a product with K.

    A subquadratic product implies few dimensions, where few neighbors are sufficient.
    ``dtype`` is the precision in which G will be stored.
    """
    if not is_quadratic:
        return _MIN_NEIGHBORS
    n_neighbors = product_time / (_costs.VECCHIA_PRODUCT_NS_PER_NEIGHBOR * n_samples)
    max_neighbors = _MAX_FLOAT32_NEIGHBORS if dtype is np.float32 else _MAX_NEIGHBORS
    return int(np.clip(n_neighbors, _MIN_NEIGHBORS, max_neighbors))


class _Neighborhood(NamedTuple):
    """A group's neighbors and then its samples, with F and the factor of R on them."""

    row_indices: Array
    F: Array
    L: Array


class Vecchia:
    """The matrix G, whose entries `factorize` computes.

    Parameters
    ----------
    operator : KernelOperator
        K, whose kernel must have coordinates.
    noise : ndarray of shape (n_samples,)
        The diagonal α W⁻¹.
    F : ndarray of shape (n_samples, rank)
        A partial Cholesky factor of K.
    n_neighbors : int, default=512
        The number of earlier samples on which each group is conditioned.

    Attributes
    ----------
    width : int
        The typical number of entries in a row of G.
    """

    def __init__(
        self,
        operator: KernelOperator,
        noise: Array,
        F: Array,
        n_neighbors: int = _MAX_NEIGHBORS,
    ) -> None:
        group_size = max(_GROUP_SIZE, int(_GROUP_FRACTION * n_neighbors))
        self._n_neighbors = n_neighbors
        self._operator = operator
        # R is factorized in units of this, which keeps it in the range of float32.
        self._kernel_scale = float(operator.diagonal.mean()) or 1.0
        self._F = np.divide(F, self._kernel_scale**0.5, order="C")
        min_noise = _JITTER_FACTOR * operator.rank_rtol * operator.diagonal
        self._noise = np.maximum(noise, min_noise) / self._kernel_scale
        # These samples, such as the pivots of F, are zero in K − F Fᵀ.
        self._is_explained = operator.diagonal - compute_squared_norms(F) <= min_noise
        kernel = require_capability(operator.kernel, Coordinates, operator.inputs)
        coordinates = kernel.compute_coordinates(operator.inputs)
        groups = neighbors.order_coarse_to_fine(coordinates, group_size)
        self._order = np.concatenate(groups)
        self._coordinates = coordinates[self._order]
        self.width = n_neighbors + len(groups[-1])
        stops = np.cumsum([len(group) for group in groups]).tolist()
        self._groups = list(map(slice, [0, *stops[:-1]], stops, strict=True))

    def estimate_solve_time(
        self, product_time: float, apply_cost: float, dtype: type
    ) -> float:
        """Return the nanoseconds of `factorize` and CG, given those of one product.

        ``apply_cost`` is the time to apply G, relative to one vector in float64.
        """
        error = self.estimate_approximation_error()
        n_iter = (
            _costs.VECCHIA_MIN_ITERATIONS + _costs.VECCHIA_ITERATION_SCALE * error**0.5
        )
        n_entries = len(self._operator) * self.width
        iteration_time = product_time + apply_cost * _costs.VECCHIA_APPLY_NS * n_entries
        setup_time: float = _costs.VECCHIA_SETUP_NS * len(self._groups) * self.width**2
        if dtype is np.float32:
            setup_time *= _costs.VECCHIA_FLOAT32_SETUP_RATIO
        return setup_time + n_iter * iteration_time

    def estimate_approximation_error(self) -> float:
        """Return the typical fall in a sample's log variance due to distant neighbors.

        The more distant half of the neighbors represents all omitted samples.
        """

        def compute_variance_reduction(group: slice) -> float:
            L = self._factorize_neighborhood(group).L
            n_neighbors = len(L) - (group.stop - group.start)
            distant_entries = L[n_neighbors:, n_neighbors // 2 : n_neighbors]
            distant_variance = np.square(distant_entries).sum(axis=1)
            return np.log1p(distant_variance / L.diagonal()[n_neighbors:] ** 2).mean()

        sampled_groups = [
            self._groups[i * len(self._groups) // 9] for i in (3, 5, 7, 8)
        ]
        return float(np.mean(run_tasks(compute_variance_reduction, sampled_groups)))

    def factorize(self, dtype: type = np.float64) -> Array:
        """Compute G, rounded to ``dtype``, and return G F in float64.

        Each row is stored with a unit diagonal, which keeps it in range for float32.
        """
        self._row_scales = np.empty((len(self._F), 1))
        whitened = np.empty(self._F.shape, order="F")
        # The last group is on the finest level, where the pivots are the smallest.
        is_float32 = bool(
            dtype is np.float32
            and abs(np.log10(self._noise)).max() < _MAX_FLOAT32_NOISE_DECADES
            and self._factorize_neighborhood(self._groups[-1], try_float32=True).L.dtype
            == dtype
        )

        def factorize_group(group: slice) -> tuple[Array, Array]:
            row_indices, F, L = self._factorize_neighborhood(group, is_float32)
            group_size = group.stop - group.start
            # The last rows of L⁻¹, each multiplied by its diagonal entry of L.
            sqrt_pivots = L.diagonal()[-group_size:, None]
            G = np.eye(group_size, len(L), len(L) - group_size, L.dtype, order="F")
            G *= sqrt_pivots
            blas.solve_triangular_right(G, L, transposed=False)
            G = G.astype(dtype, order="C")
            scales = 1 / sqrt_pivots.astype(np.float64)
            self._row_scales[group] = scales / self._kernel_scale**0.5
            whitened[group] = scales * G.dot(F)
            return row_indices, G

        results = run_tasks(factorize_group, self._groups, "Neighbors")
        # G is a block-diagonal matrix, applied to the samples at these indices.
        self._sample_indices = np.concatenate([indices for indices, _ in results])
        self._blocks = BlockDiagonalMatrix([block for _, block in results])
        del self._F
        return whitened

    def matmul(self, V: Array) -> Array:
        """Return G V."""
        return self._row_scales * self._blocks.matmul(V.take(self._sample_indices, 0))

    def rmatmul(self, V: Array) -> Array:
        """Return Gᵀ V."""
        terms = self._blocks.matmul(self._row_scales * V, transposed=True)
        return np.column_stack(
            [np.bincount(self._sample_indices, column) for column in terms.T]
        )

    def _factorize_neighborhood(
        self, group: slice, try_float32: bool = False
    ) -> _Neighborhood:
        """Factorize R on a group and its neighbors.

        With ``try_float32``, the factor is in float32 if that resolves its pivots.
        """
        neighbor_indices = neighbors.find_nearest_neighbors(
            self._coordinates[group],
            self._coordinates[: group.start],
            self._n_neighbors,
        )
        row_indices = self._order[np.r_[neighbor_indices, group]]
        inputs = self._operator.inputs[row_indices]
        R = np.asfortranarray(self._operator.kernel.compute_block(inputs, inputs).T)
        if self._kernel_scale != 1:
            R /= self._kernel_scale
        noise, F = self._noise[row_indices], self._F[row_indices]
        add_to_diagonal(R, noise)
        if try_float32:
            is_explained = self._is_explained[row_indices]
            L = _factorize_in_float32(R, F, noise, is_explained)
            if L is not None:
                return _Neighborhood(row_indices, F, L)
        if not _factorize_remainder(R, F):
            raise SolverFailedError
        return _Neighborhood(row_indices, F, R)


def _factorize_in_float32(
    A: Array, F: Array, noise: Array, is_explained: Array
) -> Array | None:
    """Return the Cholesky factor of A − F Fᵀ in float32, or None if it is inaccurate.

    Where ``is_explained``, that matrix has only ``noise`` on its diagonal. Those rows
    are set directly, since the subtraction would leave only rounding error.
    """
    L, F = A.astype(np.float32), F.astype(np.float32) + SUBNORMAL_OFFSET
    L += SUBNORMAL_OFFSET
    indices = np.flatnonzero(is_explained)
    L[indices] = L[:, indices] = F[indices] = 0
    L[indices, indices] = A.diagonal()[indices]
    min_pivots = _MIN_FLOAT32_PIVOT * A.diagonal()
    if not (_factorize_remainder(L, F) and (L.diagonal() ** 2 > min_pivots).all()):
        return None
    L[indices, indices] = np.sqrt(noise[indices])
    return L


def _factorize_remainder(A: Array, F: Array) -> bool:
    """Overwrite A with the Cholesky factor of A − F Fᵀ; return whether it succeeded."""
    blas.add_cross_product(A, F.T, sign=-1)
    return blas.factorize_cholesky(A)
