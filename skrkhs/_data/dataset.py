"""Validated training data."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from .._persistence import Record
from .._runtime import backend
from .._runtime.distributed import Partitions
from .._typing import Array, Samples
from .deduplicated import DeduplicatedDataset
from .lazy import (
    compute_column_ranges,
    is_dense_float,
    map_reduce,
    materialize,
    take_rows,
)
from .samples import concatenate_samples, get_n_features
from .subsampling import RandomGenerator, draw_unique_subsample


@dataclass(frozen=True, eq=False)
class Dataset(Record, kind="dataset"):
    """Training samples with their targets and weights.

    Attributes
    ----------
    X : samples of shape (n_samples, n_features)
        In memory, converted lazily, or in partitions on a Dask cluster. With
        ``kernel="precomputed"`` its only column indexes the Gram matrix.
    y : ndarray of shape (n_samples,) or (n_samples, n_targets), or None
        The targets or encoded labels; None for a transformer.
    sample_weight : ndarray of shape (n_samples,)
        Non-negative repeat counts.
    """

    device_fields = ("X", "y")

    X: Samples
    y: Any
    sample_weight: Any

    @property
    def n_samples(self) -> int:
        """The number of samples, including those of zero weight."""
        return len(self.sample_weight)

    @property
    def n_features(self) -> int:
        """The number of columns of X."""
        return get_n_features(self.X)

    @property
    def n_targets(self) -> int:
        """The number of columns of y."""
        return math.prod(self.y.shape[1:])

    @property
    def targets(self) -> Array:
        """A view of y with shape (n_samples, n_targets)."""
        y = self.y
        return y if y.ndim == 2 else y[:, None]

    @cached_property
    def unique(self) -> DeduplicatedDataset:
        """The unique samples of positive weight, found on first access."""
        return DeduplicatedDataset(self.X, self.sample_weight)

    def gather(self) -> Dataset:
        """Return the dataset in local memory."""
        if isinstance(self.X, Partitions):
            return Dataset(materialize(self.X), self.y, self.sample_weight)
        return self

    def copy_samples(self) -> Dataset:
        """Return the dataset with a private float64 copy of X, for a model to keep."""
        return Dataset(backend.copy(materialize(self.X)), self.y, self.sample_weight)

    def take_rows(self, indices: Array) -> Self:
        """Return the samples at some ascending indices."""
        y = None if self.y is None else backend.take(self.y, indices)
        return type(self)(take_rows(self.X, indices), y, self.sample_weight[indices])

    def take_unique(self, unique_indices: Array) -> Self:
        """Return some of the unique samples, with their duplicates."""
        unique = self.unique
        is_selected = np.isin(unique.inverse_indices, unique_indices)
        return self.take_rows(unique.nonzero_weight_indices[is_selected])

    def drop_rows(self, indices: Array) -> Self:
        """Return all samples except those at some ascending indices."""
        return self.take_rows(np.delete(np.arange(self.n_samples), indices))

    def drop_zero_weights(self) -> Self:
        """Return the samples of positive weight."""
        if self.sample_weight.all():
            return self
        return self.take_rows(np.flatnonzero(self.sample_weight))

    def concatenate(self, other: Dataset) -> Dataset:
        """Return a copy of these samples followed by those of ``other``."""
        X = concatenate_samples([materialize(self.X), materialize(other.X)])
        y = np.concatenate([self.y, other.y.reshape(-1, *self.y.shape[1:])])
        return Dataset(X, y, np.append(self.sample_weight, other.sample_weight))

    def draw_subsample(self, size: int, rng: RandomGenerator) -> Array | None:
        """Return the indices of ``size`` random unique samples with their duplicates.

        Returns None if the subsample would hold every sample of positive weight.
        """
        indices = draw_unique_subsample(self.X, self.sample_weight, size, rng)
        return indices if len(indices) < np.count_nonzero(self.sample_weight) else None

    def find_extreme_samples(self) -> Samples:
        """Return a few samples with the column ranges of all the weighted ones."""
        X = self.drop_zero_weights().X
        return compute_column_ranges(X) if is_dense_float(X) else X

    def map_reduce[Result](
        self,
        map_chunk: Callable[[Samples, Array, Array], Result],
        merge: Callable[[Result, Result], Result],
    ) -> Result:
        """Return ``map_chunk(X, y, sample_weight)``, merged over any partitions."""
        return map_reduce(self.X, map_chunk, merge, self.y, self.sample_weight)
