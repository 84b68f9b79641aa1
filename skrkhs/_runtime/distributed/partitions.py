"""Validated samples in Dask partitions, which are recomputed for each pass."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import pairwise
from operator import getitem
from typing import Any

import numpy as np
from scipy import sparse

from ..._typing import Array, Samples
from . import tasks
from .tasks import Task

# The number of leading rows that are cached on the client, to infer dtypes and formats.
_HEAD_ROWS = 1000


class Partitions:
    """An array that is partitioned by rows, with one Dask task for each partition.

    Parameters
    ----------
    parts : list of tasks
        The partitions, in row order. Empty ones are dropped.
    lengths : list of int
        The number of rows in each partition.
    row_shape : tuple
        The shape of one row.
    """

    def __init__(
        self, parts: Sequence[Task], lengths: Sequence[int], row_shape: tuple[int, ...]
    ) -> None:
        self.parts = [part for part, n in zip(parts, lengths, strict=True) if n]
        self.lengths = [int(n) for n in lengths if n]
        self.starts = np.cumsum([0, *self.lengths])
        self.shape = int(self.starts[-1]), *row_shape
        self.ndim, self.size = len(self.shape), math.prod(self.shape)

    @classmethod
    def from_collection(cls, X: Any, validate: Callable[[Any], Samples]) -> Partitions:
        """Return the partitions of a Dask collection, each passed through ``validate``.

        Nothing is computed, except partition lengths that are unknown.
        """
        parts, lengths = tasks.get_partitions(X)
        if np.isnan(lengths).any():
            lengths = list(
                tasks.compute_tasks(*(tasks.submit_task(_count_rows, p) for p in parts))
            )
        validate_partition = partial(_validate_partition, validate)
        parts = [
            tasks.submit_task(validate_partition, *pair)
            for pair in zip(parts, lengths, strict=True)
        ]
        return cls(parts, [*map(int, lengths)], tasks.make_meta(X).shape[1:])

    def __len__(self) -> int:
        return self.shape[0]

    @cached_property
    def head(self) -> Samples:
        """The leading rows of the first partition, cached on the client."""
        return tasks.compute_tasks(
            tasks.submit_task(getitem, self.parts[0], slice(_HEAD_ROWS))
        )[0]

    @property
    def dtype(self) -> np.dtype:
        """The dtype of the validated rows."""
        return self.head.dtype

    def __getitem__(self, indices: slice | Array) -> Samples:
        """Gather the rows at ``indices`` on the client."""
        if isinstance(indices, slice):
            row_range = range(len(self))[indices]
            if row_range.step == 1 and row_range.stop <= min(
                _HEAD_ROWS, self.lengths[0]
            ):
                return self.head[row_range.start : row_range.stop]
            indices = np.array(row_range)
        unique_indices, inverse_indices = np.unique(indices, return_inverse=True)
        parts = tasks.compute_tasks(*self.take_rows(unique_indices).parts)
        return _concatenate_rows(*parts)[inverse_indices] if parts else self.head[:0]

    def take_rows(self, indices: Array) -> Partitions:
        """Return the rows at the ascending ``indices``."""
        local_indices = self._split_indices(indices)
        parts = [
            tasks.submit_task(getitem, *pair)
            for pair in zip(self.parts, local_indices, strict=True)
        ]
        return Partitions(parts, [*map(len, local_indices)], self.shape[1:])

    def drop_rows(self, indices: Array) -> Partitions:
        """Return all rows except those at the ascending ``indices``."""
        local_indices = self._split_indices(indices)
        parts = [
            tasks.submit_task(_drop_rows, *pair)
            for pair in zip(self.parts, local_indices, strict=True)
        ]
        lengths = [
            n - len(dropped_indices)
            for n, dropped_indices in zip(self.lengths, local_indices, strict=True)
        ]
        return Partitions(parts, lengths, self.shape[1:])

    def align_array(self, values: Partitions | Array) -> Partitions:
        """Return ``values``, of equal length, with the same partition boundaries."""
        row_ranges = list(pairwise(self.starts.tolist()))
        if not isinstance(values, Partitions):
            parts = [
                tasks.wrap_delayed(values[start:stop]) for start, stop in row_ranges
            ]
        elif values.lengths == self.lengths:
            return values
        else:
            parts = [values._slice_rows(start, stop) for start, stop in row_ranges]
        return Partitions(parts, self.lengths, values.shape[1:])

    def map_partitions(
        self, function: Callable[..., Any], *others: Partitions | Array
    ) -> list[Task]:
        """Return ``function`` of each partition and the same rows of ``others``."""
        function_task, arrays = (
            tasks.wrap_delayed(function),
            [self, *map(self.align_array, others)],
        )
        groups = zip(*(array.parts for array in arrays), strict=True)
        return [tasks.submit_task(function_task, *group) for group in groups]

    def _split_indices(self, indices: Array) -> list[Array]:
        """Split ascending ``indices`` by partition, relative to its first row."""
        groups = np.split(indices, indices.searchsorted(self.starts[1:-1]))
        pairs = zip(groups, self.starts, strict=False)
        return [group - start for group, start in pairs]

    def _slice_rows(self, start: int, stop: int) -> Task:
        first_partition = self.starts.searchsorted(start, side="right") - 1
        parts = self.parts[first_partition : self.starts.searchsorted(stop)]
        offsets = self.starts[first_partition:].tolist()
        sliced_parts = [
            tasks.submit_task(
                getitem, part, slice(max(start - offset, 0), stop - offset)
            )
            for part, offset in zip(parts, offsets, strict=False)
        ]
        return tasks.submit_task(_concatenate_rows, *sliced_parts)


def _count_rows(partition: Any) -> int:
    return partition.shape[0]


def _validate_partition(
    validate: Callable[[Any], Samples], partition: Any, expected_length: int
) -> Samples:
    if partition.shape[0] != expected_length:
        raise ValueError(
            f"A Dask partition had {expected_length} rows, but {partition.shape[0]} "
            "when recomputed. Call persist() on input that can change between reads."
        )
    return validate(partition)


def _drop_rows(rows: Samples, indices: Array) -> Samples:
    return rows[np.delete(np.arange(rows.shape[0]), indices)]


def _concatenate_rows(*parts: Samples) -> Samples:
    if sparse.issparse(parts[0]):
        return sparse.vstack(parts, "csr")
    return np.concatenate(parts)
