"""QR factorization of a tall matrix, one chunk of rows at a time."""

from collections.abc import Callable

import numpy as np
from scipy.linalg.lapack import dtpmqrt

from .._runtime import backend
from .._runtime.progress import track_progress
from .._runtime.threads import use_blas_threads
from .._typing import EPS, Array
from .dense import compute_column_dots, run_factorization
from .lapack import update_triangular_factor
from .tiling import get_tile_size, make_slices

# A chunk with this many rows per column amortizes the refactorization of R.
_MIN_CHUNK_ASPECT_RATIO = 4
# An upper bound on the simultaneous copies of a chunk and R, including LAPACK's.
_N_WORKSPACE_COPIES = 7
# The margin over the typical round-off of QR, which is sqrt(n_rows + n_columns) * EPS.
_RANK_SAFETY_FACTOR = 8


def make_chunks(n_rows: int, n_columns: int) -> list[slice]:
    """Return row slices that are long enough to amortize refactorizing R."""
    return make_slices(n_rows, _get_chunk_height(n_columns))


def estimate_memory(n_rows: int, n_columns: float) -> float:
    """Return the peak bytes of `factorize_in_chunks` and a factorization of R."""
    n_chunk_rows = min(n_rows, _get_chunk_height(n_columns))
    n_stored_rows = n_chunk_rows + 2 * min(n_rows, n_columns)
    return 8 * _N_WORKSPACE_COPIES * n_stored_rows * n_columns


def compute_rank_rtol(n_rows: int, n_columns: int) -> float:
    """Return the relative tolerance below which a singular value is round-off."""
    return _RANK_SAFETY_FACTOR * (n_rows + n_columns) ** 0.5 * EPS


def factorize_stacked(top: Array, bottom: Array) -> tuple[Array, Array]:
    """Return the QR factors of ``top`` stacked on ``bottom``."""
    with use_blas_threads(min(top.shape[0] + bottom.shape[0], top.shape[1])):
        Q, R = run_factorization(np.linalg.qr, backend.concatenate([top, bottom]))
    return Q, R


def factorize_in_chunks(
    get_rows: Callable[[slice], Array], n_columns: int, Y: Array
) -> tuple[Array, Array]:
    """Return R and QᵀY for Z = Q R, where ``get_rows(rows)`` returns ``Z[rows]``."""
    R, QtY = np.empty((0, n_columns)), np.empty((0, Y.shape[1]))
    for rows in track_progress(make_chunks(Y.shape[0], n_columns), "Features"):
        Q, R = factorize_stacked(R, get_rows(rows))
        QtY = Q.T @ backend.move_like(backend.concatenate([QtY, Y[rows, :]]), Q)
    return R, QtY


def update_factorization(
    R: Array, QtY: Array, Z: Array, Y: Array
) -> tuple[Array, Array, Array]:
    """Update the QR factor R and ``QtY`` with the new rows Z and their targets Y.

    Returns the new R and QᵀY, and the increase in each target's residual sum of
    squares. The cost is proportional to ``len(Z)``.
    """
    n_columns, n_rows = Z.shape[1], R.shape[0]
    padded_R = backend.zeros((n_columns, n_columns), order="F", like=Z)
    backend.copy_into(padded_R[:n_rows, :], R)
    QtY = backend.concatenate([QtY, np.zeros((n_columns - n_rows, Y.shape[1]))])
    if backend.is_device_array(Z):
        Q, R = factorize_stacked(padded_R, Z)
        residuals = backend.concatenate([QtY, Y])
        QtY = Q.T @ residuals
        residuals -= Q @ QtY
    else:
        with use_blas_threads(len(padded_R)):
            R = padded_R
            reflectors, block_factors = update_triangular_factor(R, Z)
            QtY, residuals, _ = dtpmqrt(0, reflectors, block_factors, QtY, Y, trans="T")
    return R, QtY, compute_column_dots(residuals, residuals)


def _get_chunk_height(n_columns: float) -> int:
    min_height = _MIN_CHUNK_ASPECT_RATIO * n_columns
    return int(max(min_height, get_tile_size() // (n_columns + 1)))
