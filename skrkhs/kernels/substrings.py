"""Vectorized counting of the substrings (k-mers) of many texts."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .._data.conversion import make_csr_array
from .._typing import Array, Samples

#: Counting is faster than sorting if the range is below this multiple of the length.
MAX_COUNTING_RANGE_RATIO = 4


def count_substrings(
    texts: list[str], k: int, known_vocabulary: Array | None
) -> tuple[Samples, Array]:
    """Return the counts of the substrings of length k, and their vocabulary.

    The counts are a CSR array of shape (len(texts), len(vocabulary)). The vocabulary
    starts with ``known_vocabulary``, whose column indices are thus unchanged.
    """
    padded_text = "".join(texts) + " " * k  # so that a window starts at every character
    code_points = np.frombuffer(padded_text.encode("utf-32-le", "surrogatepass"), "<u4")
    lengths = np.array([len(text) for text in texts])
    n_windows = np.maximum(lengths - k + 1, 0)
    indptr = np.append(0, np.cumsum(n_windows))
    n_skipped = np.cumsum(lengths) - lengths - indptr[:-1]
    window_starts = np.arange(indptr[-1]) + np.repeat(n_skipped, n_windows)

    column_indices = _rank_windows(code_points, window_starts, k)
    representative_starts = np.zeros(column_indices.max(initial=0) + 1, int)
    representative_starts[column_indices] = window_starts
    windows = sliding_window_view(code_points, k)[representative_starts]
    vocabulary = windows.view(f"<U{k}")[:, 0]
    if known_vocabulary is not None:
        vocabulary, merged_indices = _merge_vocabularies(known_vocabulary, vocabulary)
        column_indices = merged_indices[column_indices]
    shape = len(texts), len(vocabulary)
    counts = make_csr_array(
        (np.ones(len(window_starts)), column_indices, indptr), shape
    )
    counts.sum_duplicates()
    return counts, vocabulary


def _merge_vocabularies(first: Array, second: Array) -> tuple[Array, Array]:
    """Return ``first`` extended by ``second``, and the indices of ``second`` in it."""
    order = np.argsort(first)
    indices = order[np.searchsorted(first, second, sorter=order) % len(first)]
    is_new = first[indices] != second
    indices[is_new] = len(first) + np.arange(is_new.sum())
    return np.append(first, second[is_new]), indices


def _rank_windows(code_points: Array, window_starts: Array, k: int) -> Array:
    """Return the dense rank of each window, by radix encoding as an int64."""
    symbols = _compute_dense_ranks(code_points)
    radix = int(symbols.max()) + 1
    codes, upper_bound = np.zeros(len(window_starts), np.int64), 1
    for offset in range(k):
        if upper_bound * radix > np.iinfo(np.int64).max:
            codes, upper_bound = _compute_dense_ranks(codes), len(codes)
        codes = codes * radix + symbols[offset:][window_starts]
        upper_bound *= radix
    return _compute_dense_ranks(codes)


def _compute_dense_ranks(values: Array) -> Array:
    """Return the index of each non-negative integer in ``np.unique(values)``."""
    if values.max(initial=0) >= MAX_COUNTING_RANGE_RATIO * len(values):
        return np.unique(values, return_inverse=True)[1]
    return (np.cumsum(np.bincount(values) > 0) - 1)[values]
