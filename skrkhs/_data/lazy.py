"""Large sample arrays, which are read in chunks instead of being copied."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from .._linalg.tiling import get_tile_size, make_slices
from .._runtime import backend
from .._runtime.distributed import Partitions, tasks
from .._typing import Array, Samples

#: Above this many samples, an algorithm that can stream never holds them all.
STREAMING_MIN_SAMPLES = 20_000
#: The most samples that "auto" fits exactly, unless that takes linear time.
MAX_EXACT_SAMPLES = 300_000
# With fewer samples in a chunk, the overhead of each call would dominate.
_MIN_CHUNK_ROWS = 64


class LazySamples:
    """A row subset of a numeric array, converted to float64 on access."""

    ndim, dtype = 2, np.dtype(np.float64)

    def __init__(self, source: Array, index: Array | None = None) -> None:
        self.source, self.index = source, index
        self.shape = len(source if index is None else index), source.shape[1]
        self.size = self.shape[0] * self.shape[1]

    def __getitem__(self, key: Any) -> Array:
        row_key, *column_keys = key if isinstance(key, tuple) else (key,)
        if self.index is not None:
            row_key = self.index[row_key]
        return self.source[row_key, *column_keys].astype(np.float64, copy=False)


def take_rows(X: Samples, index: Array) -> Samples:
    """Return ``X[index]``, as a lazy view if it is large, dense and numeric."""
    if len(index) > STREAMING_MIN_SAMPLES and not backend.is_device_array(X):
        if isinstance(X, Partitions):
            return X.take_rows(index)
        if isinstance(X, LazySamples):
            source_index = index if X.index is None else X.index[index]
            return LazySamples(X.source, source_index)
        if is_dense_float(X):
            return LazySamples(X, index)
    return backend.take(X, index)


def materialize(X: Samples) -> Samples:
    """Return the samples as an array in local memory."""
    if isinstance(X, Partitions):
        check_gatherable(len(X))
    return X[:] if isinstance(X, LazySamples | Partitions) else X


def check_gatherable(n_samples: int) -> None:
    """Raise if ``n_samples`` is too many to gather from a Dask cluster."""
    if n_samples > MAX_EXACT_SAMPLES:
        raise ValueError(
            f"This call needs all {n_samples:,} samples in memory, but gathers at "
            f"most {MAX_EXACT_SAMPLES:,} from Dask. Set n_components, if this is an "
            "exact fit; or pass fewer samples, or X.compute()."
        )


def map_reduce[Result](
    X: Samples,
    map_chunk: Callable[..., Result],
    merge: Callable[[Result, Result], Result],
    *others: Any,
) -> Result:
    """Return ``map_chunk(X, *others)``, merged over any Dask partitions."""
    if not isinstance(X, Partitions):
        return map_chunk(X, *others)
    reduction = tasks.tree_reduce(merge, X.map_partitions(map_chunk, *others))
    (result,) = tasks.compute_tasks(reduction)
    return result


def map_partitions(X: Samples, map_chunk: Callable[[Samples], Array]) -> Array:
    """Return ``map_chunk(X)``, concatenated over any Dask partitions."""
    if not isinstance(X, Partitions):
        return map_chunk(X)
    return np.concatenate(tasks.compute_tasks(*X.map_partitions(map_chunk)))


def is_dense_float(X: Samples) -> bool:
    """Return whether validated samples are a dense float64 matrix."""
    if backend.is_device_array(X):
        return True
    return isinstance(X, np.ndarray | LazySamples) and X.dtype == np.float64


def make_chunks(X: Samples) -> list[slice]:
    """Return row slices of X that each fit in the CPU cache."""
    chunk_rows = get_tile_size() // math.prod(X.shape[1:])
    return make_slices(X.shape[0], max(chunk_rows, _MIN_CHUNK_ROWS))


def compute_column_ranges(X: Samples) -> Array:
    """Return the column minima and maxima, of shape (2, n_features)."""
    minima, maxima = [], []
    for row_slice in make_chunks(X):
        chunk = backend.take(X, row_slice)
        minima.append(backend.compute_min(chunk, axis=0))
        maxima.append(backend.compute_max(chunk, axis=0))
    return np.array([reduce(np.minimum, minima), reduce(np.maximum, maxima)])
