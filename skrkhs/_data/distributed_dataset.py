"""Training data on a Dask cluster, of which the client sees sums and subsamples."""

from functools import cached_property, partial
from itertools import accumulate
from typing import Any, NamedTuple, Self

import numpy as np
from sklearn.utils.sparsefuncs import min_max_axis

from .._runtime import backend
from .._runtime.distributed import Partitions, is_dask, tasks
from .._typing import Array, Samples
from .conversion import make_csr_array
from .dataset import Dataset
from .lazy import (
    MAX_EXACT_SAMPLES,
    compute_column_ranges,
    is_dense_float,
    map_reduce,
    materialize,
)
from .samples import concatenate_samples
from .subsampling import RandomGenerator, draw_sampling_keys, draw_seed, make_generator
from .targets import check_target_shape, check_targets
from .validation import (
    check_finite_array,
    check_nonnegative_weights,
    check_positive_total_weight,
    check_sample_weight,
    check_weight_shape,
)

#: The sampling keys of some samples, and their indices.
type _Candidates = tuple[Array, Array]


class _WeightStatistics(NamedTuple):
    """The number, sum and range of one partition's positive weights."""

    n_nonzero: int
    total: float
    minimum: float
    maximum: float


class DistributedDataset(Dataset):
    """A dataset whose X, y and sample_weight are `Partitions` of equal lengths."""

    @classmethod
    def from_collections(cls, X: Partitions, y: Any, sample_weight: Any) -> Self:
        """Validate y and sample_weight, in memory or in Dask, and align them with X."""
        n_samples = len(X)
        if is_dask(y):
            y = Partitions.from_collection(y, partial(check_finite_array, name="y"))
            check_target_shape(y.shape, n_samples)
        else:
            y = check_targets(y, n_samples)

        weights: Any
        if is_dask(sample_weight):
            weights = Partitions.from_collection(
                sample_weight, check_nonnegative_weights
            )
            check_weight_shape(weights.shape, n_samples)
        elif np.ndim(sample_weight) == 0:
            (value,) = check_sample_weight(sample_weight, 1)
            parts = [tasks.submit_task(np.full, length, value) for length in X.lengths]
            weights = Partitions(parts, X.lengths, ())
        else:
            weights = check_sample_weight(sample_weight, n_samples)
        return cls(X, X.align_array(y), X.align_array(weights))

    @property
    def _arrays(self) -> tuple[Partitions, Partitions, Partitions]:
        return self.X, self.y, self.sample_weight

    @cached_property
    def _weight_statistics(self) -> tuple[_WeightStatistics, ...]:
        parts = self.sample_weight.map_partitions(_compute_weight_statistics)
        return tasks.compute_tasks(*parts)

    def gather(self) -> Dataset:
        X, y, sample_weight = map(materialize, self._arrays)
        check_positive_total_weight(sample_weight.max())
        return Dataset(X, y, sample_weight)

    def take_rows(self, indices: Array) -> Self:
        return type(self)(*(array.take_rows(indices) for array in self._arrays))

    def drop_rows(self, indices: Array) -> Self:
        return type(self)(*(array.drop_rows(indices) for array in self._arrays))

    def drop_zero_weights(self) -> Self:
        lengths = [statistics.n_nonzero for statistics in self._weight_statistics]
        if lengths == self.X.lengths:
            return self
        filtered = []
        for array in self._arrays:
            parts = array.map_partitions(_take_nonzero_weights, self.sample_weight)
            filtered.append(Partitions(parts, lengths, array.shape[1:]))
        return type(self)(*filtered)

    def find_extreme_samples(self) -> Samples:
        X = self.drop_zero_weights().X
        return map_reduce(X, _find_extreme_samples, _merge_extreme_samples)

    def draw_subsample(self, size: int, rng: RandomGenerator) -> Array | None:
        """Make the draws of `subsampling.draw_subsample`. Duplicates are not merged."""
        counts, totals, minima, maxima = zip(*self._weight_statistics, strict=True)
        n_nonzero = sum(counts)
        check_positive_total_weight(n_nonzero)
        if n_nonzero <= size:
            if self.n_samples > MAX_EXACT_SAMPLES:  # all would have to be gathered
                raise ValueError(
                    f"Only {n_nonzero:,} of these {self.n_samples:,} samples have a "
                    "nonzero sample_weight. Filter the others out."
                )
            return None

        seed = draw_seed(rng)
        if n_nonzero == self.n_samples and min(minima) == max(maxima):
            return np.sort(make_generator(seed).choice(n_nonzero, size, replace=False))
        find_candidates = partial(_find_candidates, seed, sum(totals) / n_nonzero, size)
        offsets = accumulate(counts, initial=0)
        partitions = zip(self.sample_weight.parts, self.X.starts, offsets, strict=False)
        candidates = [tasks.submit_task(find_candidates, *args) for args in partitions]
        selection = tasks.tree_reduce(partial(_select_smallest_keys, size), candidates)
        ((_, indices),) = tasks.compute_tasks(selection)
        return np.sort(indices)


def check_regression_dataset(X: Samples, y: Any, sample_weight: Any) -> Dataset:
    """Validate y and sample_weight against the validated X, in memory or in Dask."""
    if isinstance(X, Partitions):
        return DistributedDataset.from_collections(X, y, sample_weight)
    weights = check_sample_weight(sample_weight, X.shape[0])
    return Dataset(X, check_targets(y, X.shape[0], backend.get_device(X)), weights)


def _compute_weight_statistics(weights: Array) -> _WeightStatistics:
    positive = weights[weights > 0]
    minimum, maximum = positive.min(initial=np.inf), positive.max(initial=0)
    return _WeightStatistics(len(positive), positive.sum(), minimum, maximum)


def _take_nonzero_weights(values: Samples, weights: Array) -> Samples:
    return values[np.flatnonzero(weights)]


def _find_extreme_samples(X: Samples) -> Samples:
    """Return a few samples with the same range as X in each numeric column."""
    if is_dense_float(X):
        return compute_column_ranges(X)
    if X.dtype != object:  # sparse
        return make_csr_array(np.vstack(min_max_axis(X, axis=0)))
    indices = [0]
    for column in X.reshape(len(X), -1).T:
        if isinstance(column[0], float):
            indices += [int(np.argmin(column)), int(np.argmax(column))]
    return X[indices]


def _merge_extreme_samples(first: Samples, second: Samples) -> Samples:
    return _find_extreme_samples(concatenate_samples([first, second]))


def _find_candidates(
    seed: int, mean_weight: float, size: int, weights: Array, start: int, offset: int
) -> _Candidates:
    """Return the ``size`` smallest sampling keys of one partition.

    Its first sample has index ``start``, and ``offset`` weighted samples precede it.
    """
    indices = np.flatnonzero(weights)
    rng = make_generator(seed, offset)
    keys = draw_sampling_keys(weights[indices], mean_weight, rng)
    return _select_smallest_keys(size, (keys, start + indices))


def _select_smallest_keys(size: int, *candidates: _Candidates) -> _Candidates:
    keys, indices = map(np.concatenate, zip(*candidates, strict=True))
    if len(keys) <= size:
        return keys, indices
    selected = keys.argpartition(size)[:size]
    return keys[selected], indices[selected]
