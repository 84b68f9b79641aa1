"""Sufficient statistics for least squares on landmarks, accumulated in chunks."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ..._data.dataset import Dataset
from ..._linalg import blas, qr
from ..._linalg.dense import add_to_diagonal, compute_column_dots, solve_triangular
from ..._linalg.tiling import accumulate_chunks, get_chunk_rows, make_slices
from ..._persistence import Record
from ..._runtime import backend
from ..._runtime.threads import get_thread_count, track_progress
from ..._runtime.workload import declare_workload
from ..._typing import EPS, Array, Samples
from ...spectrum.nystroem import NystroemBasis
from .landmark_design import ChunkReader, DesignChunk, DesignRows, LandmarkDesign
from .nystroem import has_uneven_weights

# The fraction of a pivot that may be rounding error.
_MAX_PIVOT_ERROR = 1e-8
# An estimate of that fraction from a condition number may exceed it by this factor.
_ESTIMATED_ERROR_FACTOR = 30
# The least pivot of an unpenalized column, relative to the total weight.
_MIN_TREND_PIVOT = 1e-20
# If the estimated number of leading pivots is too few, this fraction of all is tried.
_RETRY_PIVOT_FRACTION = 1 / 32
# A pilot pass has this many samples per landmark, and at most this fraction of all.
_PILOT_SAMPLES_PER_LANDMARK, _MAX_PILOT_FRACTION = 2, 1 / 32


@dataclass(frozen=True, eq=False)
class SufficientStatistics(Record, kind="sufficient_statistics"):
    """Sufficient statistics for weighted least squares on Nyström features.

    With ``D = sqrt(w) * [trend_design, features]``, ``R`` is upper triangular,
    ``R.T @ R == D.T @ D`` and ``R.T @ qty == D.T @ (sqrt(w) * y)``.

    Attributes
    ----------
    R : ndarray of shape (n_columns, n_columns)
        The triangular factor of D.
    qty : ndarray of shape (n_columns, n_targets)
        Qᵀ √w y.
    residual_squares : ndarray of shape (n_targets,)
        Σ w y² − ‖qty‖².
    n_samples : int
        The number of samples.
    total_weight, kernel_trace : float
        Σ w, and Σ w k(x, x).
    requires_qr : bool
        Whether normal equations formed from ``R`` would be less accurate than it is.
    """

    device_fields = ("R", "qty")

    R: Array
    qty: Array
    residual_squares: Array
    n_samples: int
    total_weight: float
    kernel_trace: float
    requires_qr: bool

    def merge(self, other: SufficientStatistics) -> SufficientStatistics:
        """Return the statistics of both sets of samples, by a QR update."""
        R, qty, squares = qr.update_factorization(self.R, self.qty, other.R, other.qty)
        mean_weights = [part.total_weight / part.n_samples for part in (self, other)]
        is_uneven = has_uneven_weights(np.array(mean_weights))
        return SufficientStatistics(
            R,
            qty,
            self.residual_squares + other.residual_squares + squares,
            self.n_samples + other.n_samples,
            self.total_weight + other.total_weight,
            self.kernel_trace + other.kernel_trace,
            self.requires_qr or other.requires_qr or is_uneven,
        )


def estimate_memory(n_columns: int, n_targets: int) -> float:
    """Return the memory that `accumulate_statistics` needs."""
    n_threads = get_thread_count()
    n_factor_rows = (4 + n_threads) * n_columns
    n_chunk_rows = (4 + 2 * n_threads) * 2 * get_chunk_rows()
    return 8 * (n_columns + n_targets) * (n_factor_rows + n_chunk_rows)


def accumulate_statistics(
    landmarks: NystroemBasis,
    build_chunk: Callable[[Samples, Array, Array], DesignChunk],
    dataset: Dataset,
    alpha: float | None,
) -> SufficientStatistics:
    """Return the statistics of a dataset with positive weights.

    ``build_chunk`` maps some X, y and weights to a `DesignChunk`. Normal equations are
    used if they resolve ``alpha``, the least penalty; None selects Householder QR,
    which is slower and more accurate.
    """
    # Each partition must resolve a fraction of alpha in proportion to its size.
    alpha_per_sample = None if alpha is None else alpha / dataset.n_samples
    accumulate_partition = partial(
        _run_with_workload,
        dataset.n_samples * len(landmarks),
        partial(_accumulate_partition, landmarks, build_chunk, alpha_per_sample),
    )
    return dataset.map_reduce(accumulate_partition, SufficientStatistics.merge)


def _run_with_workload[Result](
    n_entries: int, function: Callable[..., Result], *arguments: Any
) -> Result:
    """Declare the workload in the task itself, which may run in another process."""
    with declare_workload(n_entries):
        return function(*arguments)


def _accumulate_partition(
    landmarks: NystroemBasis,
    build_chunk: Callable[[Samples, Array, Array], DesignChunk],
    alpha_per_sample: float | None,
    X: Samples,
    y: Array,
    weights: Array,
) -> SufficientStatistics:
    def read_chunk(rows: slice | Array) -> DesignChunk:
        return build_chunk(backend.take(X, rows), backend.take(y, rows), weights[rows])

    requires_qr = has_uneven_weights(weights)
    is_tall = len(weights) > 2 * len(landmarks)
    if alpha_per_sample is not None and is_tall and not requires_qr:
        alpha = alpha_per_sample * len(weights)
        design = LandmarkDesign(landmarks, read_chunk, len(weights))
        counts = _select_pivot_counts(design, read_chunk, weights, alpha_per_sample)
        for n_leading in counts:
            statistics = _accumulate_normal_equations(design, weights, alpha, n_leading)
            if statistics is not None:
                return statistics
        requires_qr = True
    statistics = _accumulate_qr(landmarks, read_chunk, weights)
    return replace(statistics, requires_qr=requires_qr)


def _select_pivot_counts(
    design: LandmarkDesign,
    read_chunk: ChunkReader,
    weights: Array,
    alpha_per_sample: float,
) -> list[int]:
    """Return the ascending numbers of leading pivots with which to attempt a pass.

    Only a finished pass shows whether it was accurate. Before a long one, a pilot pass
    over evenly spaced samples therefore removes the numbers that would fail. It errs
    toward more pivots, since fewer samples give a worse conditioned cross product.
    """
    landmarks, n_samples = design.landmarks, len(weights)
    estimated_count = _count_leading_pivots(landmarks.L)
    retry_count = max(estimated_count, int(_RETRY_PIVOT_FRACTION * len(landmarks)))
    counts = sorted({estimated_count, retry_count, len(landmarks)})
    n_pilot_samples = _PILOT_SAMPLES_PER_LANDMARK * len(landmarks)
    # Under a local kernel, a pilot would have no samples near some landmarks.
    if design.has_cells or n_pilot_samples > _MAX_PILOT_FRACTION * n_samples:
        return counts

    indices = np.arange(n_pilot_samples) * n_samples // n_pilot_samples
    pilot = LandmarkDesign(
        landmarks, lambda rows: read_chunk(indices[rows]), len(indices)
    )
    alpha = alpha_per_sample * n_pilot_samples
    while len(counts) > 1 and not _accumulate_normal_equations(
        pilot, weights[indices], alpha, counts[0]
    ):
        del counts[0]
    return counts


def _count_leading_pivots(L: Array) -> int:
    """Return how many pivots of L to eliminate before forming normal equations.

    Eliminating all doubles the work. Eliminating none squares the condition number
    of the landmarks' Gram matrix, most of which is due to the first few.
    """
    inverse = solve_triangular(L, backend.eye(L.shape[0], like=L), lower=True)
    trace, inverse_trace = (
        compute_column_dots(M, M)[::-1].cumsum()[::-1] for M in (L, inverse)
    )
    condition = trace * inverse_trace / np.arange(L.shape[0], 0, -1)
    max_error = _ESTIMATED_ERROR_FACTOR * _MAX_PIVOT_ERROR
    return int(np.count_nonzero(EPS * condition**2 > max_error))


def _accumulate_normal_equations(
    design: LandmarkDesign,
    weights: Array,
    alpha: float,
    n_leading_pivots: int,
) -> SufficientStatistics | None:
    """Return the statistics by normal equations, or None if those are inaccurate."""
    landmarks, L = design.landmarks, design.landmarks.L
    n_basis, n_targets = design.n_basis, design.n_targets
    n_columns = n_basis + len(landmarks)
    leading, trailing = slice(n_leading_pivots), slice(n_leading_pivots, len(landmarks))

    def add_chunk(chunk: slice, sums: list[Array]) -> None:
        for rows in design.iter_rows(chunk):
            add_rows(rows, sums)

    def add_rows(rows: DesignRows, sums: list[Array]) -> None:
        cross_product, rhs, squares, trace = sums
        D, y, chunk_trace = rows
        C = D[:, n_basis:]
        if n_leading_pivots:
            blas.solve_triangular_right(
                C[:, leading], L[leading, leading], transposed=True
            )
            blas.gemm_update(C[:, trailing], C[:, leading], L[trailing, leading])
        blas.add_cross_product(cross_product, D)
        rhs += backend.dot(D.T, y)
        squares += backend.move_like(compute_column_dots(y, y), y)
        trace += chunk_trace

    cross_product, rhs, squares, trace = accumulate_chunks(
        add_chunk,
        design.chunks,
        [(n_columns, n_columns), (n_columns, n_targets), (n_targets,), ()],
        "Samples",
        landmarks.kernel.is_thread_safe,
        like=L,
    )
    factor = _factorize_with_jitter(cross_product)
    if factor is None:
        return None
    # T completes the elimination, on the trailing landmarks.
    T, start = backend.eye(n_columns, like=L), n_basis + n_leading_pivots
    T[start:, start:] = L[trailing, trailing]

    # The rounding error of a diagonal entry matters relative to its pivot plus alpha.
    diagonal = backend.get_diagonal(cross_product)
    penalties = np.append(
        np.full(n_basis, _MIN_TREND_PIVOT * diagonal[0]),
        alpha * backend.get_diagonal(T)[n_basis:] ** 2,
    )
    pivots = backend.get_diagonal(factor) ** 2
    if (EPS * diagonal > _MAX_PIVOT_ERROR * (pivots + penalties)).any():
        return None

    qty = solve_triangular(factor, rhs, lower=True)
    is_nonzero = backend.move_like(np.where(diagonal > 0, 1.0, 0.0), L)
    R = backend.ensure_order(factor.T * is_nonzero, "F")
    blas.solve_triangular_right(R, T, transposed=True)
    squares = backend.to_numpy(squares) - compute_column_dots(qty, qty)
    return SufficientStatistics(
        R, qty, squares, len(weights), weights.sum(), float(trace), requires_qr=False
    )


def _factorize_with_jitter(cross_product: Array) -> Array | None:
    """Return a Cholesky factor, to within rounding. A zero column gets a pivot of 1."""
    diagonal = backend.get_diagonal(cross_product)
    for jitter in (0, 4 * EPS, 16 * len(diagonal) ** 0.5 * EPS):
        factor = backend.copy(cross_product, order="F")
        add_to_diagonal(factor, jitter * diagonal + (diagonal == 0))
        if blas.factorize_cholesky(factor):
            return backend.get_namespace(factor).tril(factor)
    return None


def _accumulate_qr(
    landmarks: NystroemBasis, read_chunk: ChunkReader, weights: Array
) -> SufficientStatistics:
    first_chunk = read_chunk(slice(1))
    n_columns = first_chunk.trend_design.shape[1] + len(landmarks)
    n_targets = first_chunk.y.shape[1]
    R, qty = np.empty((0, n_columns)), np.empty((0, n_targets))
    squares, trace = np.zeros(n_targets), 0.0
    chunks = make_slices(len(weights), 2 * get_chunk_rows())
    for chunk in track_progress(chunks, "Samples"):
        X, trend_design, y, chunk_weights = read_chunk(chunk)
        sqrt_weights = backend.move_like(np.sqrt(chunk_weights)[:, None], y)
        D = backend.concatenate([trend_design, landmarks.transform(X)], axis=1)
        D = sqrt_weights * D
        R, qty, chunk_squares = qr.update_factorization(R, qty, D, sqrt_weights * y)
        squares += chunk_squares
        diagonal = landmarks.kernel.compute_diagonal(landmarks.prepare_inputs(X))
        trace += chunk_weights @ diagonal
    return SufficientStatistics(
        R, qty, squares, len(weights), weights.sum(), trace, requires_qr=False
    )
