"""Detection of duplicate samples, so that a repeat is equivalent to a weight."""

import sys
from itertools import pairwise

import numpy as np
from scipy import sparse

from .._runtime import backend
from .._runtime.distributed import Partitions
from .._typing import Array, Samples
from .lazy import STREAMING_MIN_SAMPLES
from .object_keys import compute_object_keys
from .samples import concatenate_samples

_SIGN_BIT = np.int64(-(2**63))


def find_unique_rows(X: Samples) -> tuple[Array, Array]:
    """Return the first indices and the inverse indices, as ``np.unique`` does.

    Numeric samples are sorted lexicographically, which does not depend on the order,
    the units or the sparsity of the input. Samples on a Dask cluster are not merged.
    """
    if isinstance(X, Partitions):
        return np.arange(len(X)), np.arange(len(X))
    if sparse.issparse(X):
        keys = _compute_sparse_keys(X)
    elif X.dtype == object:
        if (codes := _encode_strings(X)) is not None:
            return find_unique_rows(codes)
        keys = compute_object_keys(X)
    elif backend.is_device_array(X):
        keys = _compute_ranks(X)
    elif (result := _sort_without_ties(X[:, 0])) is not None:
        return result  # the first column decides the order alone
    elif X.shape[1] == 1:
        keys = X[:, 0]
    elif X.shape[0] > STREAMING_MIN_SAMPLES:
        keys = _compute_ranks(X)
    else:
        keys = _to_sortable_bits(X).view(f"V{8 * X.shape[1]}").ravel()
    _, first_indices, inverse_indices = np.unique(
        keys, return_index=True, return_inverse=True
    )
    return first_indices, inverse_indices


def match_rows(X: Samples, candidates: Samples) -> Array:
    """Return the index of the first candidate that equals each sample of X, or −1."""
    n_candidates = candidates.shape[0]
    first_indices, inverse_indices = find_unique_rows(
        concatenate_samples([candidates, X])
    )
    matches = first_indices[inverse_indices[n_candidates:]]
    return np.where(matches < n_candidates, matches, -1)


def _sort_without_ties(values: Array) -> tuple[Array, Array] | None:
    """Return the sorting permutation and its inverse, or None given a tie or NaN."""
    order = values.argsort()
    ordered = values[order]
    if not (ordered[:-1] < ordered[1:]).all():
        return None
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order))
    return order, ranks


def _encode_strings(X: Array) -> Array | None:
    """Return floats that sort like X, if its columns hold either floats or strings."""
    table = X.reshape(len(X), -1)
    codes = np.empty(table.shape)
    for column, cells in enumerate(table.T.tolist()):
        types = set(map(type, cells))
        if not types <= {float, str}:
            return None
        if str in types:
            levels = {cell for cell in cells if cell == cell}
            if float in set(map(type, levels)):
                return None
            ranks = {level: rank for rank, level in enumerate(sorted(levels))}
            cells = [ranks.get(cell, np.nan) for cell in cells]
        codes[:, column] = cells
    return codes


def _compute_ranks(X: Samples) -> Array:
    """Return the lexicographic rank of each sample, reading one column at a time."""
    ranks, tied = np.zeros(X.shape[0], int), np.arange(X.shape[0])
    for j in range(X.shape[1]):
        if device := backend.get_device(X):  # only the ranks are transferred
            xp, values = device.xp, backend.take(X[:, j], tied)
            column = backend.to_numpy(xp.searchsorted(xp.sort(values), values))
        else:
            column = np.fmin(X[tied, j], np.inf)  # so that NaN equals NaN
        order = np.lexsort([column, ranks[tied]])
        tied, column, positions = tied[order], column[order], np.arange(len(tied))
        was_first = np.diff(ranks[tied], prepend=-1) > 0
        is_first = was_first | (column != np.roll(column, 1))
        ranks[tied] += np.maximum.accumulate(positions * is_first)
        ranks[tied] -= np.maximum.accumulate(positions * was_first)
        if len(tied := tied[~(is_first & np.roll(is_first, -1))]) == 0:
            break
    return ranks


def _to_sortable_bits(values: Array) -> Array:
    """Return integers whose bytes sort as the floats do."""
    # Every NaN becomes inf, and -0.0 becomes 0.0.
    bits = np.add(np.fmin(values, np.inf), 0.0, order="C").view(np.int64)
    bits ^= (bits >> 63) | _SIGN_BIT
    return bits.byteswap(inplace=True) if sys.byteorder == "little" else bits


def _compute_sparse_keys(X: Samples) -> Array:
    # The earlier a nonzero entry, the further its sample sorts from the zero vector.
    position = np.sign(X.data) * (X.shape[1] - X.indices)
    entries = _to_sortable_bits(np.column_stack([position, X.data])).tobytes()
    zeros = _to_sortable_bits(np.zeros(1)).tobytes()
    offsets = (16 * X.indptr.astype(np.int64)).tolist()  # an entry is two floats
    keys = [entries[start:stop] + zeros for start, stop in pairwise(offsets)]
    return np.array(keys, dtype=object)
