"""Observations that are copies of each other up to rounding."""

import numpy as np

from .._typing import Array
from .cells import find_non_float_cells
from .dataset import Dataset
from .deduplication import find_unique_rows
from .lazy import STREAMING_MIN_SAMPLES

# Two values are equal if they differ by at most this fraction of both their magnitude
# and their column's range. It covers float32, and six significant digits.
_ROUNDING_RTOL = 1e-5


def merge_near_duplicates(dataset: Dataset) -> Dataset:
    """Return the dataset with exact copies in place of those up to rounding.

    Otherwise each would predict its copy, and the noise would seem to be 0. Sorting by
    a random projection of X and y makes such copies adjacent.
    """
    X, y = dataset.X, dataset.targets
    if not isinstance(X, np.ndarray) or X.ndim != 2 or len(X) > STREAMING_MIN_SAMPLES:
        return dataset
    rows = np.flatnonzero(dataset.sample_weight)
    values, groups = _split_columns(np.hstack([X[rows], y[rows]]))
    ranges = np.ptp(values, axis=0)
    values, ranges = values[:, ranges > 0], ranges[ranges > 0]
    direction = np.random.default_rng(0).uniform(1, 2, len(ranges))
    keys = np.vecdot((values - values.min(axis=0)) / ranges, direction)
    order = np.lexsort([keys, groups])
    rows, values, groups = rows[order], values[order], groups[order]
    differences = abs(np.diff(values, axis=0))
    tolerances = _ROUNDING_RTOL * np.minimum(abs(values[1:]), ranges)
    is_copy = (differences <= tolerances).all(axis=1) & (np.diff(groups) == 0)
    if not differences[is_copy].any():
        return dataset
    is_first = np.append(True, ~is_copy)
    sources = np.arange(len(X))
    sources[rows] = rows[is_first][is_first.cumsum() - 1]
    return Dataset(X[sources], dataset.y[sources], dataset.sample_weight)


def _split_columns(table: Array) -> tuple[Array, Array]:
    """Return the numbers, with 0 for NaN, and a code for everything else in a row."""
    is_label = np.zeros(table.shape[1], bool)
    if table.dtype == object:
        is_label = np.array([find_non_float_cells(cells).any() for cells in table.T])
    values = table[:, ~is_label].astype(np.float64)
    is_missing = np.isnan(values)
    groups = np.zeros(len(table), int)
    for part in (table[:, is_label], 1.0 * is_missing[:, is_missing.any(axis=0)]):
        if part.size:
            groups = len(table) * groups + find_unique_rows(part)[1]
    return np.where(is_missing, 0, values), groups
