"""A sparse preconditioner on scattered samples: H with HᵀH ≈ (K + R)⁻¹, for R = α W⁻¹.

Vecchia's approximation conditions each sample on a few earlier neighbors. It fails
where the noise R exceeds the variation of f between them, as so few samples cannot
average it out. There, K has low numerical rank within a whole k-d cell, so the cell's
samples are first replaced by their least-squares estimates of f at a few pivots.

With K ≈ F Fᵀ in a cell, L the rows of F at the pivots, and R^(−1/2) F = Q T, those
estimates are E Qᵀ R^(−1/2) y for E = L T⁻¹, and have the noise covariance E Eᵀ. If G is
Vecchia's factor for all estimates, then H = (I + Q (G E − I) Qᵀ) R^(−1/2).
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import get_lapack_funcs, qr, solve_triangular
from scipy.spatial import KDTree

from ..._compiled import vecchia as compiled
from ..._linalg import neighbors
from ..._linalg.tiling import make_slices
from ..._runtime.threads import iterate_until_cancelled, run_tasks
from ..._typing import Array
from ...kernels.distance_terms import DistanceTerm
from ..base import LinearMap
from .vecchia_grid import MIN_RELATIVE_NOISE, WIDTH, assemble_factor

#: The most pivots of a cell.
MAX_CELL_RANK = 32
#: The most pivots of a periodic term.
MAX_PERIODIC_RANK = 64
# The fewest samples of a cell, which is also the size of the subsample that tests it.
_MIN_CELL_SIZE = 96
# The variance that the pivots leave, in multiples of `_compute_residual_unit`: below
# which none is added, and above which the cell is split.
_MIN_RESIDUAL_RATIO, _MAX_RESIDUAL_RATIO = 1.0, 10.0
# A sample at which they leave more than this multiple is removed from the cell.
_MAX_MEMBER_RESIDUAL_RATIO = 24.0
# The most entries in a row of G. Fewer estimates get more, at the same total cost.
_MAX_WIDTH = 96
# The covariances that one task holds.
_TASK_ENTRIES = 2**17


class Whitening(NamedTuple):
    """The products with H and with Hᵀ."""

    apply_factor: LinearMap
    apply_transpose: LinearMap


class _Cell(NamedTuple):
    """The samples of a cell, their variances R, and the matrices of the estimates."""

    indices: Array
    pivots: Array
    noise: Array
    Q: Array
    E: Array


def factorize_periodic_terms(
    terms: list[DistanceTerm], noise: Array
) -> tuple[list[DistanceTerm], list[Array]]:
    """Return the other terms, and a factor F of each periodic one with F Fᵀ near it.

    A periodic term correlates distant samples, which neighbors cannot represent
    together with a local term. At least one term remains.
    """
    local_terms, factors = list(terms), []
    for index, term in reversed(list(enumerate(terms))):
        if len(local_terms) == 1 or not term.is_angle.all():
            continue
        order = np.lexsort(np.mod(term.points.T, 2 * np.pi))
        if pivoted := _find_pivots([term], noise, order, MAX_PERIODIC_RANK):
            factors.append(_compute_factor([term], np.arange(len(noise)), *pivoted))
            del local_terms[index]
    return local_terms, factors


def build_whitening(terms: list[DistanceTerm], noise: Array) -> Whitening:
    """Return H for K = Σ ``terms``, R = diag(noise), or raise `SolverFailedError`."""
    n_samples, coordinates = len(noise), _combine_coordinates(terms)
    order = KDTree(coordinates, leafsize=4).indices
    cells = run_tasks(
        lambda cell: _compress_cell(terms, noise, *cell),
        list(_iter_low_rank_cells(terms, noise, order)),
    )
    if not cells:
        G = _build_factor(terms, coordinates, order, sparse.diags_array(noise[order]))
        G = sparse.csr_array((G.data, order[G.indices].astype(np.int32), G.indptr))
        return Whitening(G.dot, G.T.dot)

    is_single = np.ones(n_samples, bool)
    noise = noise.copy()
    for cell in cells:
        is_single[cell.indices], noise[cell.indices] = False, cell.noise
    singles = order[is_single[order]]
    pivots = np.concatenate([singles, *(cell.pivots for cell in cells)])
    samples = np.concatenate([singles, *(cell.indices for cell in cells)])
    Q = _stack_blocks(np.ones(len(singles)), [cell.Q for cell in cells])
    single_scales = np.sqrt(noise[singles])
    E = _stack_blocks(single_scales, [cell.E for cell in cells])
    pivot_noise = _stack_blocks(noise[singles], [cell.E @ cell.E.T for cell in cells])
    del cells
    G = _build_factor(terms, coordinates, pivots, pivot_noise)
    scales, positions = noise[samples, None] ** -0.5, samples.argsort()

    def apply_factor(V: Array) -> Array:
        scaled = scales * V[samples]
        projected = Q.T @ scaled
        return scaled + Q @ (G @ (E @ projected) - projected)

    def apply_transpose(V: Array) -> Array:
        projected = Q.T @ V
        return (scales * (V + Q @ (E.T @ (G.T @ projected) - projected)))[positions]

    return Whitening(apply_factor, apply_transpose)


def _combine_coordinates(terms: list[DistanceTerm]) -> Array:
    """Weight each metric's coordinates by the slope of f between nearby samples."""
    if len(terms) == 1 and len(terms[0].metrics) == 1:
        return terms[0].embed_points()[0]
    blocks = []
    for term in terms:
        n_samples, n_axes = term.points.shape
        selectors = np.eye(len(term.metrics))
        for points, selector in zip(term.embed_points(), selectors, strict=True):
            extent = np.ptp(np.quantile(points, [0.1, 0.9], axis=0), axis=0).max()
            spacing = (extent or 1.0) * (WIDTH / n_samples) ** (1 / n_axes)
            distance = spacing if term.is_manhattan else spacing**2
            variation = term.variance - term.compute_value(distance * selector)
            blocks.append(points * (abs(variation) ** 0.5 / spacing))
    return np.hstack(blocks)


def _compute_block(terms: list[DistanceTerm], rows: Array, columns: Array) -> Array:
    K = terms[0].compute_block(rows, columns)
    for term in terms[1:]:
        K += term.compute_block(rows, columns)
    return K


def _compute_residual_unit(
    terms: list[DistanceTerm], cell_noise: Array, variance: float
) -> float:
    """Return the noise variance of a cell's mean, or else the rounding error.

    Under a Laplacian term, the residuals of all cells that share a coordinate are
    correlated, so they add up and must be smaller by that number.
    """
    unit = 1 / np.sum(1 / cell_noise)
    if manhattan_axes := [term.points.shape[1] for term in terms if term.is_manhattan]:
        n_cells = len(terms[0].points) / len(cell_noise)
        unit /= n_cells ** (1 - 1 / max(manhattan_axes))
    return max(unit, MIN_RELATIVE_NOISE * variance)


def _find_pivots(
    terms: list[DistanceTerm], noise: Array, indices: Array, max_rank: int
) -> tuple[Array, Array] | None:
    """Return the pivots and L of some samples, or None unless they have low rank.

    That is tested by pivoted Cholesky on a subsample that follows the weights.
    """
    pstrf = get_lapack_funcs("pstrf", dtype=np.float64)
    quantiles = (np.arange(_MIN_CELL_SIZE) + 0.5) / _MIN_CELL_SIZE
    precisions = np.cumsum(1 / noise[indices])
    subsample = indices[precisions.searchsorted(quantiles * precisions[-1])]
    K = _compute_block(terms, subsample, subsample)
    unit = _compute_residual_unit(terms, noise[indices], K[0, 0])
    tolerance = _MIN_RESIDUAL_RATIO * unit
    L, pivots, rank, _ = pstrf(K.T, tolerance, lower=True, overwrite_a=True)
    residual = L[max_rank, max_rank] ** 2 if rank > max_rank else 0
    if rank == 0 or residual > _MAX_RESIDUAL_RATIO * unit:
        return None
    rank = min(rank, max_rank)
    return subsample[pivots[:rank] - 1], np.tril(L[:rank, :rank])


def _compute_factor(
    terms: list[DistanceTerm], indices: Array, pivots: Array, L: Array
) -> Array:
    """Return the rows ``indices`` of the pivoted Cholesky factor F."""
    K = _compute_block(terms, indices, pivots)
    return solve_triangular(L, K.T, lower=True, overwrite_b=True, check_finite=False).T


def _iter_low_rank_cells(
    terms: list[DistanceTerm], noise: Array, order: Array
) -> Iterator[tuple[Array, Array, Array]]:
    """Yield the samples, the pivots and L of the largest cells of low rank."""
    candidates = [order]
    while candidates and len(candidates[-1]) >= _MIN_CELL_SIZE:
        remaining = []
        for indices in iterate_until_cancelled(candidates):
            if (cell := _find_pivots(terms, noise, indices, MAX_CELL_RANK)) is None:
                remaining += np.split(indices, [len(indices) // 2])
            else:
                yield indices, *cell
        candidates = remaining


def _compress_cell(
    terms: list[DistanceTerm], noise: Array, indices: Array, pivots: Array, L: Array
) -> _Cell:
    """Factorize one cell, without the outliers that its subsample has missed.

    The variance that the pivots leave at the other samples counts as noise.
    """
    F = _compute_factor(terms, indices, pivots, L)
    residuals = L[0, 0] ** 2 - np.einsum("ij,ij->i", F, F)
    unit = _compute_residual_unit(terms, noise[indices], L[0, 0] ** 2)
    is_resolved = residuals <= _MAX_MEMBER_RESIDUAL_RATIO * unit
    indices, F = indices[is_resolved], F[is_resolved]
    cell_noise = noise[indices] + residuals[is_resolved].clip(0)
    F /= np.sqrt(cell_noise)[:, None]
    Q, T = qr(F, mode="economic", check_finite=False)
    E = solve_triangular(T, L.T, trans="T", check_finite=False).T
    return _Cell(indices, pivots, cell_noise, Q, E)


def _stack_blocks(diagonal: Array, blocks: list[Array]) -> sparse.csr_array:
    """Return a block diagonal matrix: 1 × 1 blocks, and then dense ones."""
    heights, widths = np.array([block.shape for block in blocks]).T
    first_columns = len(diagonal) + np.cumsum(widths) - widths
    values = np.concatenate([diagonal, *(block.ravel() for block in blocks)])
    index_dtype = sparse.get_index_dtype(maxval=len(values))
    columns = [np.arange(len(diagonal), dtype=index_dtype)]
    for first, height, width in zip(first_columns, heights, widths, strict=True):
        columns.append(
            np.tile(np.arange(first, first + width, dtype=index_dtype), height)
        )
    row_sizes = np.append(np.ones(len(diagonal), int), widths.repeat(heights))
    row_starts = np.append(0, np.cumsum(row_sizes)).astype(index_dtype)
    return sparse.csr_array((values, np.concatenate(columns), row_starts))


def _build_factor(
    terms: list[DistanceTerm],
    coordinates: Array,
    samples: Array,
    noise: sparse.sparray,
) -> sparse.csr_array:
    """Return G for ``samples`` in a spatial order, whose ``noise`` has dense blocks."""
    width = min(int(WIDTH * (len(coordinates) / len(samples)) ** (1 / 3)), _MAX_WIDTH)
    indices, sizes = neighbors.find_earlier_neighbors(coordinates[samples], width)
    term_points = [
        [np.ascontiguousarray(points) for points in term.embed_points(samples)]
        for term in terms
    ]
    min_noise = MIN_RELATIVE_NOISE * width / WIDTH * sum(t.variance for t in terms)
    noise, values = sparse.csr_array(noise), np.zeros(indices.shape)
    noise_arrays = noise.data, noise.indptr.astype(np.int64)
    first_columns = noise.indices[noise.indptr[:-1]].astype(np.int64)

    def fill_rows(rows: slice) -> None:
        covariances = np.zeros((len(values[rows]), width * (width + 1) // 2))
        for term, metric_points in zip(terms, term_points, strict=True):
            distances = [
                compiled.compute_neighbor_distances(
                    points, indices[rows], term.is_manhattan
                )
                for points in metric_points
            ]
            covariances += term.amplitude * term.profile(*distances)
        compiled.solve_factor_rows(
            covariances,
            (indices[rows], sizes[rows], *noise_arrays, first_columns),
            min_noise,
            values[rows],
        )

    n_rows = 2 * _TASK_ENTRIES // width**2
    run_tasks(fill_rows, make_slices(len(samples), n_rows), "Neighbors")
    return assemble_factor(indices, values)
