"""Column statistics of samples on a Dask cluster."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from .._runtime.distributed import Partitions, tasks
from .._typing import Array, Samples
from .column_statistics import (
    ColumnMoments,
    compute_robust_statistics,
    select_subsample_indices,
)
from .lazy import map_reduce
from .missing import find_incomplete_columns
from .samples import as_dense, as_numeric, concatenate_samples


class ColumnStatistics(NamedTuple):
    """Column statistics of a distributed data set, computed in one pass.

    ``moments`` describes the numeric columns, and is valid if none is incomplete.
    ``pair`` holds two different values of each other column, if it has any.
    """

    numeric_columns: list[int]
    incomplete_columns: set[int]
    moments: ColumnMoments
    pair: Array
    subsample: Samples
    subsample_weights: Array

    @classmethod
    def from_partitions(
        cls, samples: Partitions, weights: Any, categorical_columns: list[int]
    ) -> ColumnStatistics:
        """Compute the statistics in one pass. The weights must be positive."""
        # Validation converts every number to a float, also in an object array.
        first = as_dense(samples[:1]).reshape(-1)
        numeric_columns = [j for j, cell in enumerate(first) if isinstance(cell, float)]
        numeric_columns = sorted({*numeric_columns} - {*categorical_columns})
        mask = _make_subsample_mask(samples)
        return map_reduce(
            samples,
            partial(_compute_statistics, numeric_columns),
            cls.merge,
            weights,
            mask,
        )

    def merge(self, other: ColumnStatistics) -> ColumnStatistics:
        """Return the statistics of the union of both sets of samples."""
        pair = _find_distinct_pair(
            np.vstack([self.pair, other.pair]), self.numeric_columns
        )
        return ColumnStatistics(
            self.numeric_columns,
            self.incomplete_columns | other.incomplete_columns,
            self.moments.merge(other.moments),
            pair,
            concatenate_samples([self.subsample, other.subsample]),
            np.append(self.subsample_weights, other.subsample_weights),
        )

    def make_equivalent_samples(self) -> tuple[Samples, Samples]:
        """Return a sample at the outlier-resistant mean, and two that give the scales.

        ``kernel="auto"`` resolves to the same kernel on those two as on all samples.
        """
        subsample = _select_numeric_columns(self.subsample, self.numeric_columns)
        means, scales = compute_robust_statistics(
            self.moments, subsample, self.subsample_weights
        )
        center, pair = self.pair[:1].copy(), self.pair.copy()
        center[:, self.numeric_columns] = means
        pair[:, self.numeric_columns] = np.outer(
            [-1, 1], np.where(scales < np.inf, scales, 0)
        )
        return center, pair

    def make_mean_sample(self) -> Samples:
        """Return one sample that holds the mean of each numeric column."""
        row = self.pair[:1].copy()
        row[:, self.numeric_columns] = self.moments.mean
        return row


def _make_subsample_mask(X: Partitions) -> Partitions:
    """Return the boolean mask of `select_subsample_indices`, partitioned like X."""
    indices = select_subsample_indices(X.shape[0])
    by_partition = np.split(indices, indices.searchsorted(X.starts[1:-1]))
    masks = [
        tasks.submit_task(_make_mask, selected - start, length)
        for selected, start, length in zip(
            by_partition, X.starts[:-1], X.lengths, strict=True
        )
    ]
    return Partitions(masks, X.lengths, ())


def _make_mask(indices: Array, length: int) -> Array:
    return np.bincount(indices, minlength=length) > 0


def _compute_statistics(
    numeric_columns: list[int], samples: Samples, weights: Array, mask: Array
) -> ColumnStatistics:
    table = samples if samples.ndim == 2 else samples[:, None]
    incomplete_columns = set(find_incomplete_columns(table))
    values = _select_numeric_columns(table, numeric_columns)
    if incomplete_columns:  # the moments are recomputed after imputation
        values = np.nan_to_num(values)
    return ColumnStatistics(
        numeric_columns,
        incomplete_columns,
        ColumnMoments.from_samples(values, weights),
        _find_distinct_pair(table, numeric_columns),
        table[mask],
        weights[mask],
    )


def _select_numeric_columns(table: Samples, numeric_columns: list[int]) -> Samples:
    if not numeric_columns:
        return np.zeros((table.shape[0], 1))
    is_all = len(numeric_columns) == table.shape[1]
    return as_numeric(table if is_all else table[:, numeric_columns])


def _find_distinct_pair(table: Samples, numeric_columns: list[int]) -> Array:
    pair = as_dense(table[[0, 0]])
    for j in sorted({*range(table.shape[1])} - {*numeric_columns}):
        cells = as_dense(table[:, [j]])[:, 0]
        is_different = (cells != cells[0]) & ((cells == cells) | (cells[0] == cells[0]))
        pair[1, j] = cells[np.argmax(is_different)]
    return pair
