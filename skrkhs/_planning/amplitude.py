"""The amplitude of ``kernel="auto"`` in the estimators that do not tune it.

Near the best constant prediction, a loss with mean second derivative h is the squared
error of a working response, times h / 2. Under the default ``alpha=1``, the best
amplitude is then 2 / h times the signal-to-noise ratio of that response.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._data.column_statistics import select_subsample_indices
from .._data.dataset import Dataset
from .._data.deduplicated import DeduplicatedDataset
from .._data.deduplication import find_unique_rows
from .._data.lazy import STREAMING_MIN_SAMPLES
from .._data.replicates import ReplicateError
from .._data.samples import as_dense, as_numeric, get_n_features
from .._data.trend import TrendSpec
from .._linalg.dense import sum_by_group
from .._runtime import backend
from .._runtime.distributed import Partitions
from .._typing import Array
from ..kernels.automatic import get_amplitude_factor
from ..kernels.base import check_device_support
from ..kernels.encoding import Encoding
from ..kernels.signal_to_noise import (
    Replicates,
    estimate_signal_to_noise,
    select_quasi_random_indices,
)

# The estimate reads at most this many unique samples.
_MAX_SAMPLES = 4000
# Independent samples can be equal if no numeric feature has more values than this, and
# are taken to be so if the unique samples have at least this mean weight.
_MAX_LEVELS, _MIN_RECURRING_WEIGHT = 32, 4.0


class QuadraticApproximation(NamedTuple):
    """A loss near the best constant prediction. The default is the squared error.

    Attributes
    ----------
    compute_response : callable
        Maps targets (n_samples, n_targets) to any multiple of the loss's gradient.
    curvature : float
        The mean second derivative of the loss.
    """

    compute_response: Callable[[Array], Array] = operator.pos
    curvature: float = 2.0


def adapt_amplitude(
    kernel: Any,
    dataset: Dataset,
    loss: QuadraticApproximation,
    fit_intercept: bool,
    trend_columns: Sequence[int] = (),
) -> None:
    """Lower the amplitude of a new ``"auto"`` kernel, in place, to suit noisy targets.

    The result does not depend on alpha, nor on the order of up to
    ``STREAMING_MIN_SAMPLES`` samples, among which a weight equals a repeat.
    """
    check_device_support(kernel, dataset.X)
    if dataset.n_samples > STREAMING_MIN_SAMPLES or isinstance(dataset.X, Partitions):
        dataset = dataset.drop_zero_weights()
        indices = select_subsample_indices(dataset.n_samples)
        if len(indices) < dataset.n_samples:
            indices = indices[::2]  # limits the transfer from a Dask cluster
        dataset = dataset.take_rows(indices).gather()
    dataset = _clear_inactive_columns(dataset, kernel)
    unique = dataset.unique
    y = loss.compute_response(dataset.targets)
    means, error = _summarize_replicates(
        dataset, y, _has_recurring_samples(kernel, unique)
    )

    X, weights = unique.X_unique, unique.weights
    if unique.n_unique > _MAX_SAMPLES:
        rows = select_quasi_random_indices(unique.n_unique, _MAX_SAMPLES)
        X, means = backend.take(X, rows), backend.take(means, rows)
        weights = weights[rows]
        error = error.take_samples(rows)
    # The estimate reads at most _MAX_SAMPLES samples, so it runs on the host.
    X, means = backend.to_numpy(X), backend.to_numpy(means)
    trend_design = np.ones((len(weights), int(fit_intercept)))
    if trend_columns:
        columns = as_dense(as_numeric(X[:, list(trend_columns)]))
        offsets = fit_intercept * columns[0]
        trend_design = np.column_stack([trend_design, columns - offsets])
    mean_weight = weights.mean()
    data = Replicates(
        kernel.prepare_inputs(X),
        means,
        weights / mean_weight,
        ReplicateError(error.squares / mean_weight, error.dof),
        trend_design,
    )

    factor = get_amplitude_factor(kernel)
    max_amplitude = factor.constant_value
    max_ratio = max_amplitude * mean_weight * loss.curvature / 2
    ratio = estimate_signal_to_noise(kernel, max_amplitude, data, max_ratio)
    # Two digits are all that the estimate has, and hide differences in round-off.
    factor.constant_value = max_amplitude * float(f"{ratio / max_ratio:.1e}")


def adapt_ridge_amplitude(kernel: Any, dataset: Dataset, trend: TrendSpec) -> None:
    """Call `adapt_amplitude` for the squared error."""
    loss = QuadraticApproximation()
    adapt_amplitude(kernel, dataset, loss, trend.fit_intercept, trend.columns)


def _clear_inactive_columns(dataset: Dataset, kernel: Any) -> Dataset:
    """Make ignored columns constant, so that they cannot affect the sample order."""
    X, n_features = dataset.X, dataset.n_features
    if not isinstance(X, np.ndarray) or X.ndim != 2:
        return dataset
    inactive = list(set(range(n_features)) - kernel.get_active_columns(n_features))
    if not inactive:
        return dataset
    X = X.copy()
    X[:, inactive] = X[0, inactive]
    return Dataset(X, dataset.y, dataset.sample_weight)


def _has_recurring_samples(kernel: Any, unique: DeduplicatedDataset) -> bool:
    """Return whether the features are discrete, so that duplicates are replicates."""
    if unique.weights.mean() < _MIN_RECURRING_WEIGHT:
        return False
    X = unique.X_unique
    nominal_columns = Encoding.from_kernel(kernel).nominal_columns
    return all(
        len(find_unique_rows(X[:, column : column + 1])[0]) <= _MAX_LEVELS
        for column in range(get_n_features(X))
        if column not in nominal_columns
    )


def _summarize_replicates(
    dataset: Dataset, y: Array, has_recurring_samples: bool
) -> tuple[Array, ReplicateError]:
    """Return the mean of y at each unique sample, and the error around the means.

    Each column is divided by its largest magnitude, so that its squares are finite.
    Duplicates with equal y may be copies, which are no evidence that y is free of
    noise, so they count only with ``has_recurring_samples``.
    """
    unique = dataset.unique
    y_observed = backend.take(y, unique.nonzero_weight_indices)
    magnitudes = backend.compute_max(abs(y_observed), axis=0)
    y = y / backend.move_like(np.where(magnitudes, magnitudes, 1), y)
    means = unique.average_duplicates(y)
    if not (unique.has_duplicates or has_recurring_samples):
        return means, ReplicateError.make_zeros(*means.shape)
    y, means = backend.to_numpy(y), backend.to_numpy(means)
    rows, groups, weights, counts = unique.find_observations(y)
    squares = weights[:, None] * (y[rows] - means[groups]) ** 2
    if has_recurring_samples:
        dof = unique.weights.clip(1) - 1
    else:
        has_distinct_targets = np.bincount(groups) > 1
        dof = has_distinct_targets * (np.bincount(groups, counts) - 1)
    return means, ReplicateError(sum_by_group(squares, groups, len(means)), dof)
