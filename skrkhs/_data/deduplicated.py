"""Training samples with duplicates merged, so that a weight equals a repeat."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from .._linalg.dense import sum_by_group
from .._runtime import backend
from .._typing import Array, Samples
from .deduplication import find_unique_rows
from .lazy import materialize, take_rows
from .replicates import ReplicateError

# A feature with more unique values than this is not a factor of a discrete design.
_MAX_FACTOR_LEVELS = 32
# A design is discrete if it has at least this many samples per factor combination.
_MIN_SAMPLES_PER_CELL = 4


class Observations(NamedTuple):
    """The unique (sample, y) pairs of a dataset. All have shape (n_observations,).

    Attributes
    ----------
    row_indices : ndarray
        The index of each pair among all samples.
    unique_indices : ndarray
        The index of its sample among the unique samples, in ascending order.
    weights : ndarray
        Its total weight.
    counts : ndarray
        The number of independent measurements that it stands for.
    """

    row_indices: Array
    unique_indices: Array
    weights: Array
    counts: Array


class DeduplicatedDataset:
    """The unique samples of positive weight, sorted, each with its total weight.

    Parameters
    ----------
    X : samples of shape (n_samples, n_features)
        All samples. Samples on a Dask cluster are never merged.
    sample_weight : ndarray of shape (n_samples,)
        Their non-negative weights.
    groups : ndarray of shape (n_samples,), default=None
        If given, only samples with the same non-negative integer are merged.

    Attributes
    ----------
    nonzero_weight_indices : ndarray of shape (n_nonzero,)
        The indices of the samples of positive weight.
    inverse_indices : ndarray of shape (n_nonzero,)
        For each of those, its index among the unique samples.
    unique_indices : ndarray of shape (n_unique,)
        For each unique sample, the index of its first occurrence in X.
    weights : ndarray of shape (n_unique,)
        For each unique sample, its total weight.
    """

    def __init__(
        self, X: Samples, sample_weight: Array, groups: Array | None = None
    ) -> None:
        self.X, self.sample_weight = X, sample_weight
        nonzero = np.flatnonzero(sample_weight)
        X_nonzero = X if len(nonzero) == len(sample_weight) else take_rows(X, nonzero)
        first_indices, inverse_indices = find_unique_rows(X_nonzero)
        if groups is not None:
            keys = inverse_indices * (groups.max() + 1) + groups[nonzero]
            _, first_indices, inverse_indices = np.unique(
                keys, return_index=True, return_inverse=True
            )
        self.nonzero_weight_indices = nonzero
        self.inverse_indices = inverse_indices
        self.unique_indices = nonzero[first_indices]
        self.weights = np.bincount(inverse_indices, sample_weight[nonzero])

    @property
    def n_unique(self) -> int:
        """The number of unique samples."""
        return len(self.unique_indices)

    @property
    def has_duplicates(self) -> bool:
        """Whether any two samples of positive weight were merged."""
        return self.n_unique < len(self.nonzero_weight_indices)

    @cached_property
    def X_unique(self) -> Samples:
        """The unique samples, in local memory."""
        return materialize(take_rows(self.X, self.unique_indices))

    def split_by_groups(self, groups: Array) -> DeduplicatedDataset:
        """Return the same samples, merged only within each group."""
        return DeduplicatedDataset(self.X, self.sample_weight, groups)

    def average_duplicates(self, values: Array) -> Array:
        """Map values (n_samples, k) to their weighted means (n_unique, k)."""
        if not self.has_duplicates:
            return backend.take(values, self.unique_indices)
        fractions = backend.move_like(self._compute_weight_fractions(), values)
        terms = fractions * backend.take(values, self.nonzero_weight_indices)
        return sum_by_group(terms, self.inverse_indices, self.n_unique)

    def compute_deviations(self, values: Array) -> Array:
        """Return values (n_samples, k) minus the mean over each sample's duplicates."""
        nonzero = self.nonzero_weight_indices
        means = backend.take(self.average_duplicates(values), self.inverse_indices)
        deviations = backend.zeros(values.shape, like=values)
        backend.assign_at(deviations, nonzero, backend.take(values, nonzero) - means)
        return deviations

    def find_observations(self, y: Array) -> Observations:
        """Return the unique (sample, y) pairs, for y of shape (n_samples, n_targets).

        Equal pairs are copies of one measurement and count once, unless y has so few
        unique values that independent measurements can be equal.
        """
        nonzero, y = self.nonzero_weight_indices, backend.to_numpy(y)
        pairs = np.column_stack([self.inverse_indices, y[nonzero]])
        first_indices, pair_indices = find_unique_rows(pairs)
        weights = np.bincount(pair_indices, self.sample_weight[nonzero])
        row_indices = nonzero[first_indices]
        n_unique_targets = len(find_unique_rows(y[row_indices])[0])
        is_discrete = 2 * n_unique_targets <= len(row_indices)
        counts = weights.clip(1) if is_discrete else np.ones(len(row_indices))
        unique_indices = self.inverse_indices[first_indices]
        return Observations(row_indices, unique_indices, weights, counts)

    def compute_replicate_error(self, y: Array) -> ReplicateError:
        """Return the pure error of y (n_samples, n_targets), in NumPy arrays."""
        if not self.has_duplicates:
            shape = self.n_unique, y.shape[1]
            return ReplicateError(np.zeros(shape), np.zeros(self.n_unique))
        y = backend.to_numpy(y)
        variances = self.average_duplicates(self.compute_deviations(y) ** 2)
        squares = self.weights[:, None] * variances
        if self._is_discrete_design():
            # Samples must recur there, so duplicates with equal y are replicates too.
            return ReplicateError(squares, self.weights.clip(1) - 1)
        observations = self.find_observations(y)
        has_replicates = np.bincount(observations.unique_indices) > 1
        dof = np.bincount(observations.unique_indices, observations.counts) - 1
        return ReplicateError(has_replicates[:, None] * squares, has_replicates * dof)

    def compute_independent_fraction(self, y: Array) -> float:
        """Return the fraction of the weighted samples that are not mere copies."""
        n_independent = self.n_unique + self.compute_replicate_error(y).dof.sum()
        return n_independent / len(self.nonzero_weight_indices)

    def expand_dual_coef(self, merged_coef: Array, y: Array, alphas: Array) -> Array:
        """Map ridge dual coefficients (n_unique, n_targets) to (n_samples, n_targets).

        Duplicates divide the merged coefficient by weight, and then differ as
        ``c = w (y - y_pred) / alpha`` does. Those differences cancel in the function,
        so predictions use the merged coefficients.
        """
        dual_coef = backend.zeros(y.shape, like=y)
        if not self.has_duplicates:
            backend.assign_at(dual_coef, self.unique_indices, merged_coef)
            return dual_coef
        nonzero = self.nonzero_weight_indices
        differences = backend.take(self.compute_deviations(y), nonzero)
        factors = self.sample_weight[nonzero, None] / np.where(alphas, alphas, np.inf)
        differences *= backend.move_like(factors, y)
        fractions = backend.move_like(self._compute_weight_fractions(), y)
        divided = fractions * backend.take(merged_coef, self.inverse_indices)
        backend.assign_at(dual_coef, nonzero, divided + differences)
        return dual_coef

    def _is_discrete_design(self) -> bool:
        """Return whether samples far outnumber the combinations of feature levels."""
        X = backend.take(self.X, self.unique_indices)
        if X.ndim == 1:
            X = X[:, None]
        samples_per_cell = float(len(self.nonzero_weight_indices))
        for column in range(X.shape[1]):
            n_levels = len(find_unique_rows(X[:, column : column + 1])[0])
            samples_per_cell /= n_levels
            if (
                n_levels > _MAX_FACTOR_LEVELS
                or samples_per_cell < _MIN_SAMPLES_PER_CELL
            ):
                return False
        return True

    def _compute_weight_fractions(self) -> Array:
        """Return each weighted sample's fraction of its duplicates' total weight."""
        weights = self.sample_weight[self.nonzero_weight_indices]
        return (weights / self.weights[self.inverse_indices])[:, None]
