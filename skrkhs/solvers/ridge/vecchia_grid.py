"""Vecchia's approximation on a regular grid: a sparse G with GᵀG ≈ (T + α W⁻¹)⁻¹.

T is the Gram matrix of a stationary kernel, so its entries are read from a table of
lags. The nodes are ordered from coarse to fine subgrids, and the neighbors of a sample
are the most correlated earlier ones on its own subgrid. That needs no search tree, and
adapts to anisotropy and to seasonal lags.
"""

import math

import numpy as np
from scipy import sparse

from ..._compiled.vecchia import fill_factor_rows
from ..._linalg.grids import Grid
from ..._linalg.tiling import make_slices
from ..._runtime.threads import run_tasks
from ..._typing import EPS, Array
from ..base import SolverFailedError

#: The most entries of G in each row.
WIDTH = 25
# The number of nearby nodes among which a sample's neighbors are selected.
_N_CANDIDATE_LAGS = 4096
#: The least noise, relative to the diagonal, that keeps the pivots positive.
MIN_RELATIVE_NOISE = 100 * WIDTH * EPS
# The number of rows of G in one task.
_TASK_SIZE = 8192


def build_sparse_factor(
    grid: Grid, lag_values: Array, noise: Array
) -> sparse.csr_array:
    """Return G, of shape (n_samples, n_samples), or raise `SolverFailedError`.

    ``lag_values`` has the shape ``grid.lag_shape``, and ``noise`` is the diagonal
    α W⁻¹. In that shape's row-major order, a difference of two flat positions
    identifies the lag, and a step beyond the grid's boundary finds an empty position.
    """
    n_samples, center = len(noise), lag_values.size // 2
    positions = center + np.ravel_multi_index(tuple(grid.node_indices), grid.lag_shape)
    sample_at = np.full(3 * center + 1, -1, np.int32)
    sample_at[positions] = np.arange(n_samples)
    if np.count_nonzero(sample_at >= 0) < n_samples:  # some samples share a node
        raise SolverFailedError
    covariances = lag_values.ravel()[center:]
    levels, ranks = _order_coarse_to_fine(grid)
    level_lags = _rank_candidate_lags(grid, covariances, levels.max() + 1)
    noise = np.maximum(noise, MIN_RELATIVE_NOISE * covariances[0])
    inputs = positions, ranks, levels, level_lags, sample_at, covariances, noise

    indices = np.zeros((n_samples, WIDTH), np.int32)
    values = np.zeros((n_samples, WIDTH))
    run_tasks(
        lambda row_slice: fill_factor_rows(row_slice, inputs, indices, values),
        make_slices(n_samples, _TASK_SIZE),
        "Neighbors",
    )
    return assemble_factor(indices, values)


def assemble_factor(indices: Array, values: Array) -> sparse.csr_array:
    """Return G from rows of shape (n_samples, width), or raise if one has failed."""
    n_samples, width = values.shape
    if not np.isfinite(values).all():
        raise SolverFailedError
    index_dtype = sparse.get_index_dtype(maxval=values.size)
    row_starts = np.arange(0, values.size + 1, width, dtype=index_dtype)
    shape = n_samples, n_samples
    return sparse.csr_array((values.ravel(), indices.ravel(), row_starts), shape)


def _order_coarse_to_fine(grid: Grid) -> tuple[Array, Array]:
    """Return each sample's level, and its rank in the ordering.

    A node has level l if 2ˡ is the largest power of two that divides all its indices.
    Within a level, the centers of the coarser cells precede their faces and edges.
    """
    max_level = max(grid.shape).bit_length()
    bits = np.bitwise_or.reduce(grid.node_indices, axis=0) | (1 << max_level)
    levels = np.bitwise_count((bits & -bits) - 1).astype(np.int64)
    n_odd_indices = ((grid.node_indices >> levels) & 1).sum(axis=0)
    order = np.lexsort([-n_odd_indices, -levels])
    ranks = np.empty(len(order), np.int64)
    ranks[order] = np.arange(len(order))
    return levels, ranks


def _rank_candidate_lags(grid: Grid, covariances: Array, n_levels: int) -> Array:
    """Return the flat lags of each level's subgrid, by decreasing covariance.

    The result has shape (n_levels, n_candidates), and is padded with lag 0.
    """
    n_axes = max(sum(size > 1 for size in grid.shape), 1)
    radius = int(_N_CANDIDATE_LAGS ** (1 / n_axes) / 2)
    strides = [math.prod(grid.lag_shape[j + 1 :]) for j in range(len(grid.shape))]
    level_lags = np.zeros((n_levels, (2 * radius + 1) ** n_axes), np.int64)
    for level in range(n_levels):
        radii = np.minimum(radius, (np.array(grid.shape) - 1) >> level)
        steps = np.indices(2 * radii + 1).reshape(len(radii), -1).T - radii
        lags = (steps << level) @ strides
        order = np.lexsort([np.square(steps).sum(axis=1), -covariances[abs(lags)]])
        level_lags[level, : len(lags)] = lags[order]
    return level_lags
