"""The mean and scale of each feature, resistant to outliers."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils.sparsefuncs import mean_variance_axis, min_max_axis

from .._linalg.tiling import get_tile_size, make_slices
from .._runtime import backend
from .._typing import EPS, Array, Samples
from .lazy import STREAMING_MIN_SAMPLES, compute_column_ranges, make_chunks
from .outliers import (
    WEIGHT_RTOL,
    find_inliers,
    screen_dense_columns,
    screen_sparse_columns,
)
from .samples import as_dense

#: The size of the subsample from which a large data set's outliers are detected.
_SUBSAMPLE_SIZE = 4000
#: Outliers that inflate a column's scale by less than this factor are kept.
_MAX_INFLATION = 4.0
#: NumPy's inner loops are too short on rows of this length, so columns are contiguous.
_MAX_TRANSPOSED_FEATURES = 32
#: A column is constant if it varies by less than this fraction of its magnitude.
CONSTANT_RTOL = 4 * EPS
#: A column whose range is within this many standard deviations has no heavy tail.
_MAX_RANGE_STDS = 8
#: A tail is heavy if the standard deviation exceeds this multiple of q95 - q05.
_MAX_TAIL_RATIO = 3
#: The value of q95 - q05 for the standard normal distribution.
_NORMAL_CENTRAL_RANGE = 3.29


class ColumnMoments(NamedTuple):
    """Mergeable statistics of weighted columns. Arrays have shape (n_features,)."""

    low: Array
    high: Array
    has_interior_values: Array  # whether any value lies between those
    mean_above_min: Array
    std: Array
    weight: float

    @property
    def mean(self) -> Array:
        """The weighted mean of each column."""
        return self.low + self.mean_above_min

    @classmethod
    def from_samples(cls, X: Samples, weights: Array) -> ColumnMoments:
        """Return the moments of weighted samples."""
        is_sparse, total = sparse.issparse(X), weights.sum()
        low, high = min_max_axis(X, axis=0) if is_sparse else compute_column_ranges(X)
        # Work in units of the range, where squares neither overflow nor vanish.
        unit = np.where(high > low, high - low, abs(low) + 1)
        if is_sparse:
            scaled = X @ sparse.diags_array(1 / unit)
            mean, variance = mean_variance_axis(scaled, 0, weights / total)
            mean -= low / unit
            is_interior = (X.data > low[X.indices]) & (X.data < high[X.indices])
            has_interior = np.bincount(X.indices[is_interior], minlength=len(unit)) > 0
            has_zero = np.bincount(X.indices, minlength=len(unit)) < X.shape[0]
            has_interior |= (low < 0) & (high > 0) & has_zero
        else:
            has_interior, (mean, variance) = low > high, np.zeros((2, len(unit)))
            chunks = make_chunks(X)
            offsets, divisors = backend.move_like(low, X), backend.move_like(unit, X)
            for chunk in chunks:
                position = (backend.take(X, chunk) - offsets) / divisors
                is_interior = (position > 0) & (position < 1)
                has_interior |= backend.compute_any(is_interior, axis=0)
                fractions = backend.move_like(weights[chunk] / total, position)
                mean += backend.to_numpy(fractions @ position)
            for chunk in chunks:
                if len(chunks) > 1:
                    position = (backend.take(X, chunk) - offsets) / divisors
                    fractions = backend.move_like(weights[chunk] / total, position)
                squares = (position - backend.move_like(mean, position)) ** 2
                variance += backend.to_numpy(fractions @ squares)
        return cls(
            low, high, has_interior, unit * mean, unit * np.sqrt(variance), total
        )

    def merge(self, other: ColumnMoments) -> ColumnMoments:
        """Return the moments of the union of both sets of samples, by Chan's update."""
        extremes = np.array([self.low, self.high, other.low, other.high])
        low, high, weight = extremes.min(0), extremes.max(0), self.weight + other.weight
        has_interior = ((extremes > low) & (extremes < high)).any(axis=0)
        # Subtracting the two parts separately avoids cancellation at a large offset.
        low_difference = other.low - self.low
        mean_difference = low_difference + (other.mean_above_min - self.mean_above_min)
        p, q = self.weight / weight, other.weight / weight
        terms = [
            p**0.5 * self.std,
            q**0.5 * other.std,
            (p * q) ** 0.5 * mean_difference,
        ]
        return ColumnMoments(
            low,
            high,
            has_interior | self.has_interior_values | other.has_interior_values,
            (self.low - low) + self.mean_above_min + q * mean_difference,
            np.hypot.reduce(terms),
            weight,
        )

    def compute_scales(self) -> Array:
        """Return each column's scale, outliers included.

        It is the weighted standard deviation; ``inf`` for a constant column; and half
        the range for a binary column, so that a rare indicator does not dominate.
        """
        span = self.high - self.low
        is_varying = span > CONSTANT_RTOL * np.maximum(abs(self.low), abs(self.high))
        scales = np.where(self.has_interior_values, self.std, span / 2)
        return np.where(is_varying, scales, np.inf)


def compute_column_scales(X: Samples, weights: Array) -> Array:
    """Return each column's scale from `compute_robust_statistics`."""
    return compute_column_statistics(X, weights)[1]


def compute_column_statistics(X: Samples, weights: Array) -> tuple[Array, Array]:
    """Return `compute_robust_statistics` of numeric samples in local memory."""
    is_narrow = X.shape[1] <= _MAX_TRANSPOSED_FEATURES
    if is_narrow and isinstance(X, np.ndarray) and len(X) <= STREAMING_MIN_SAMPLES:
        X = np.asfortranarray(X)
    moments = ColumnMoments.from_samples(X, weights)
    if X.shape[0] > STREAMING_MIN_SAMPLES:
        indices = select_subsample_indices(X.shape[0])
        X, weights = backend.take(X, indices), weights[indices]
    return compute_robust_statistics(moments, X, weights)


def select_subsample_indices(n_samples: int) -> Array:
    """Return the sorted indices of the samples in which to detect outliers."""
    if n_samples <= STREAMING_MIN_SAMPLES:
        return np.arange(n_samples)
    # A constant stride could alias with periodic data.
    rng = np.random.default_rng(0)
    return np.sort(rng.choice(n_samples, _SUBSAMPLE_SIZE, replace=False))


def compute_robust_statistics(
    moments: ColumnMoments, X: Samples, weights: Array
) -> tuple[Array, Array]:
    """Return column means and scales, without outliers that dominate them.

    Otherwise a sentinel such as 999999 makes all other values of its column
    indistinguishable to a kernel. Other columns keep their statistics exactly.

    Parameters
    ----------
    moments : ColumnMoments
        The moments of the whole data set.
    X : array or CSR array of shape (n_subsample, n_features)
        The samples at `select_subsample_indices`.
    weights : ndarray of shape (n_subsample,)
        Their weights.
    """
    means, scales = moments.mean, moments.compute_scales()
    is_candidate = moments.has_interior_values & (scales < np.inf)
    if sparse.issparse(X):
        max_magnitudes = np.maximum(-moments.low, moments.high)
        is_candidate &= screen_sparse_columns(X, weights, max_magnitudes)
        X = X.tocsc()
    candidates = np.flatnonzero(is_candidate)
    for chunk in make_slices(len(candidates), max(get_tile_size() // len(weights), 1)):
        columns = candidates[chunk]
        values = as_dense(
            X if len(columns) == len(scales) else backend.take(X, columns, axis=1)
        )
        low, high = moments.low[columns], moments.high[columns]
        has_gap, min_widths = screen_dense_columns(values, weights, low, high)
        has_long_tail = (high - low) / _MAX_RANGE_STDS > scales[columns]
        has_long_tail &= scales[columns] > _MAX_TAIL_RATIO * min_widths
        for index in np.flatnonzero(has_gap | has_long_tail).tolist():
            feature = columns[index]
            # The extremes get zero weight, and may be missing from a subsample.
            column = np.append(
                backend.to_numpy(values[:, index]), [low[index], high[index]]
            )
            means[feature], scales[feature] = _exclude_outliers(
                column, np.append(weights, [0, 0]), means[feature], scales[feature]
            )
    return means, scales


def _exclude_outliers(
    column: Array, weights: Array, mean: float, scale: float
) -> tuple[float, float]:
    """Return one column's mean and scale without outliers, given those with them."""
    values, inverse_indices = np.unique(column, return_inverse=True)
    probabilities = np.bincount(inverse_indices, weights) / weights.sum()
    inliers = find_inliers(values, probabilities)
    if len(values[inliers]) < len(values):
        values, probabilities = values[inliers], probabilities[inliers]
        moments = ColumnMoments.from_samples(values[:, None], probabilities)
        (inlier_scale,) = moments.compute_scales()
        if scale > _MAX_INFLATION * inlier_scale:
            mean, scale = probabilities @ values / probabilities.sum(), inlier_scale
    # A heavy tail can dominate the variance without any gap.
    quantiles = np.array([0.05, 0.25, 0.75, 0.95])
    low, lower, upper, high = compute_weighted_quantile(
        values, probabilities, quantiles
    )
    if lower < upper and scale > _MAX_TAIL_RATIO * (high - low):
        return (lower + upper) / 2, (high - low) / _NORMAL_CENTRAL_RANGE
    return mean, scale


def compute_weighted_quantile(
    values: Array, weights: Array, levels: Array | float
) -> Array:
    """Return the smallest values whose cumulative weight fractions reach ``levels``."""
    order = values.argsort()
    cumulative = weights[order].cumsum()
    thresholds = levels * cumulative[-1] * (1 - WEIGHT_RTOL)
    return values[order[cumulative.searchsorted(thresholds)]]


def compute_median_magnitude(values: Array, weights: Array | float = 1.0) -> float:
    """Return the median absolute value of the nonzero values, or 1 if all are zero."""
    magnitudes = abs(values).ravel()
    median = compute_weighted_quantile(magnitudes, weights * (magnitudes > 0), 0.5)
    return float(median) or 1.0
