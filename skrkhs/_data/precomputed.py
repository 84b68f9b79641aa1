"""Validation of a precomputed Gram matrix."""

from typing import Any

import numpy as np

from .._linalg.tiling import (
    MIN_PARALLEL_ELEMENTS,
    TILE_ELEMENTS,
    make_lower_slices,
    make_slices,
)
from .._runtime.threads import run_tasks
from .._typing import Array, Samples
from .frames import is_float32
from .lazy import materialize
from .samples import as_dense, as_numeric

_SYMMETRY_CHUNK_ROWS = 256
# Two samples are duplicates if their squared distance in feature space is below
# this fraction of the sum of their squared norms.
_DUPLICATE_RTOL = 1e-14


def get_input_epsilon(X: Any) -> float:
    """Return the relative rounding error of the entries of an unvalidated X."""
    return float(np.finfo(np.float32 if is_float32(X) else np.float64).eps)


def check_square_matrix(X: Samples) -> Array:
    """Return validated input as a dense Gram matrix of shape (n_samples, n_samples)."""
    K = as_dense(as_numeric(materialize(X)))
    if K.shape[0] != K.shape[1]:
        raise ValueError(
            f"With kernel='precomputed', X must be a square Gram matrix; got {K.shape}."
        )
    return K


def check_symmetric_matrix(K: Array, eps: float) -> None:
    """Raise unless K, whose entries have relative error ``eps``, is symmetric."""

    def compute_asymmetry(rows: slice) -> float:
        blocks = [*make_lower_slices(rows, TILE_ELEMENTS), rows]
        maxima = [abs(K[rows, block] - K[block, rows].T).max() for block in blocks]
        return float(max(maxima))

    chunks = make_slices(len(K), _SYMMETRY_CHUNK_ROWS)
    threaded = K.size > MIN_PARALLEL_ELEMENTS
    asymmetry = max(run_tasks(compute_asymmetry, chunks, threaded=threaded))
    if asymmetry > eps**0.5 * abs(np.append(K.diagonal(), K[0])).max():
        raise ValueError(
            "With kernel='precomputed', X must be a Gram matrix, but it is not "
            f"symmetric: X and X.T differ by up to {asymmetry:.3g}. If that is "
            "rounding error, pass (X + X.T) / 2."
        )


def find_duplicate_indices(K: Array) -> Array:
    """Return for each sample i the first j with ``K[i, i] + K[j, j] == 2 K[i, j]``."""
    diagonal, first_indices = K.diagonal(), np.empty(len(K), int)
    for rows in make_slices(len(K), TILE_ELEMENTS // len(K)):
        norms = diagonal[rows, None] + diagonal
        is_duplicate = abs(norms - 2 * K[rows]) <= _DUPLICATE_RTOL * abs(norms)
        first_indices[rows] = is_duplicate.argmax(axis=1)
    return first_indices


def make_gram_fingerprint(K: Array) -> Array:
    """Return the diagonal and the first row of K, of shape (2, n_samples)."""
    return np.stack([K.diagonal(), K[0]])


def check_gram_fingerprint(K: Array, fingerprint: Array, eps: float) -> None:
    """Raise unless K, whose entries have relative error ``eps``, is the same matrix."""
    difference = abs(make_gram_fingerprint(K) - fingerprint).max()
    if difference > eps**0.5 * abs(fingerprint).max():
        raise ValueError(
            "X must be the Gram matrix that was passed to fit, but its entries differ "
            f"from that by {difference:.3g}."
        )
