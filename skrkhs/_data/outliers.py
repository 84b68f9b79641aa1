"""Detection of sentinel values, such as 999999 or -9999, in numeric columns."""

import numpy as np

from .._runtime import backend
from .._typing import Array, Samples

#: The minimum ratio of the gap before an outlier to the range of the inliers.
_MIN_GAP_RATIO = 3.0
#: The same ratio if the inliers take two values, where wide gaps occur by chance.
_BINARY_GAP_RATIO = 50.0
#: The minimum fraction of the weight on inliers that differ from the median.
_MIN_VARYING_FRACTION = 0.02
#: The maximum weight of outliers other than codes, relative to those inliers.
_MAX_ERROR_FRACTION = 0.05
#: The most codes are one for each so many unique inliers, clipped to the range.
_INLIERS_PER_CODE, _CODE_COUNT_RANGE = 4, (4, 10)
#: With less weight than this away from the median, a column is sparse.
_MIN_DENSE_FRACTION = 0.25
#: Screening uses slightly lower weight thresholds, so that round-off hides no column.
_SCREENING_MARGIN, _MIN_SCREENED_DENSITY = 0.999, 0.249
#: Sums of weights that differ by less than this fraction of the total are equal.
WEIGHT_RTOL = 1e-12


def screen_dense_columns(
    X: Array, weights: Array, low: Array, high: Array
) -> tuple[Array, Array]:
    """Return which columns may have outliers, at the cost of one vectorized sort.

    The inliers of `find_inliers` hold half the weight, hence at least ``count``
    samples. So an outlier follows a gap that is several times wider than the window
    of ``count`` sorted samples next to it.

    Parameters
    ----------
    X : array of shape (n_samples, n_features)
        The samples, or a subsample of them.
    weights : ndarray of shape (n_samples,)
        Their weights.
    low, high : ndarray of shape (n_features,)
        The column minima and maxima of the whole data set.

    Returns
    -------
    has_gap : ndarray of shape (n_features,)
        False where `find_inliers` would keep every value.
    min_widths : ndarray of shape (n_features,)
        A lower bound on the width of any interval that holds half the weight.
    """
    cumulative = np.sort(weights)[::-1].cumsum()
    min_weights = (_SCREENING_MARGIN * cumulative[-1]) * np.array(
        [0.5, _MIN_VARYING_FRACTION]
    )
    count, varying_count = (cumulative.searchsorted(min_weights) + 1).tolist()
    xp = backend.get_namespace(X)
    ordered = xp.sort(backend.concatenate([low[None], X, high[None]]), axis=0)
    gaps = (ordered[1:, :] - ordered[:-1, :]) / _MIN_GAP_RATIO
    widths = ordered[count:-1, :] - ordered[1:-count, :]
    has_gap_below, has_gap_above = gaps[:-count, :] > widths, gaps[count:, :] > widths
    has_gap = backend.compute_any(has_gap_below | has_gap_above, axis=0)
    if has_gap.any():  # discard gaps next to a mode at the column's minimum or maximum
        n_windows = widths.shape[0]
        values_above = ordered[varying_count:, :][:n_windows, :]
        values_below = ordered[:-varying_count, :][-n_windows:, :]
        has_gap_below &= values_above < backend.move_like(high, X)
        has_gap_above &= values_below > backend.move_like(low, X)
        has_gap = backend.compute_any(has_gap_below | has_gap_above, axis=0)
    return has_gap, backend.compute_min(widths, axis=0)


def screen_sparse_columns(X: Samples, weights: Array, max_magnitudes: Array) -> Array:
    """Return which columns of a CSR array are worth `screen_dense_columns`.

    Those are the columns in which a quarter of the weight is on nonzero values. In
    the others the median is zero, so an outlier's magnitude is several times that
    of any inlier. ``max_magnitudes`` holds each column's maximum in the whole data set.
    """
    entry_weights = np.repeat(weights / weights.sum(), np.diff(X.indptr))
    densities = np.bincount(X.indices, entry_weights, X.shape[1])
    min_fraction = _SCREENING_MARGIN * _MIN_VARYING_FRACTION
    is_candidate = densities >= _MIN_SCREENED_DENSITY
    is_undecided = ~is_candidate & (densities >= min_fraction)
    entries = np.flatnonzero(is_undecided[X.indices])
    entries = entries[abs(X.data[entries]).argsort()]
    entries = entries[X.indices[entries].argsort(kind="stable")]
    columns, magnitudes = X.indices[entries], abs(X.data[entries])

    is_last = np.diff(columns, append=-1) != 0
    successors = np.where(is_last, max_magnitudes[columns], np.roll(magnitudes, -1))
    preceding_weights = np.append(0, (densities * is_undecided).cumsum())[columns]
    fractions = entry_weights[entries].cumsum() - preceding_weights
    has_gap = (successors > _MIN_GAP_RATIO * magnitudes) & (fractions >= min_fraction)
    is_candidate[columns[has_gap]] = True
    return is_candidate


def find_inliers(values: Array, probabilities: Array) -> slice:
    """Return the slice of a column's sorted unique values that excludes outliers.

    The inliers are the single-linkage cluster of the weighted median: start from the
    values nearest to it that hold half the weight, and add every value within
    ``ratio * range`` of the cluster until none is left. `_compute_gap_ratio` gives
    the ratio.

    The remaining values are outliers if they are a few repeated codes, of any weight,
    plus a small weight of other values. Otherwise they are a second mode of the
    distribution, and the slice covers the whole column.

    Parameters
    ----------
    values : ndarray of shape (n_unique,)
        The unique values, in ascending order.
    probabilities : ndarray of shape (n_unique,)
        Their weights, which sum to 1.
    """
    median_index = probabilities.cumsum().searchsorted(0.5 - WEIGHT_RTOL)
    median_probability = probabilities[median_index]
    distances = abs(values - values[median_index])
    order = distances.argsort(kind="stable")
    min_probability = max(0.5, median_probability + _MIN_VARYING_FRACTION)
    count = (
        probabilities[order].cumsum().searchsorted(min_probability - WEIGHT_RTOL) + 1
    )
    start, stop = order[:count].min(), order[:count].max() + 1
    if stop - start < 2 or median_probability > 1 - _MIN_VARYING_FRACTION + WEIGHT_RTOL:
        return slice(None)

    previous_count = 0
    while (count := stop - start) > previous_count:
        previous_count = count
        varying_probability = probabilities[start:stop].sum() - median_probability
        ratio = _compute_gap_ratio(count, varying_probability)
        low, high = values[start], values[stop - 1]
        start = values.searchsorted(low - ratio * (high - low))
        stop = values.searchsorted(high + ratio * (high - low), side="right")

    outlier_probabilities = np.append(probabilities[:start], probabilities[stop:])
    max_code_count = np.clip(count // _INLIERS_PER_CODE, *_CODE_COUNT_RANGE)
    error_probability = np.sort(outlier_probabilities)[:-max_code_count].sum()
    if error_probability > _MAX_ERROR_FRACTION * varying_probability + WEIGHT_RTOL:
        return slice(None)
    return slice(start, stop)


def _compute_gap_ratio(n_unique: int, varying_probability: float) -> float:
    """Return the gap, in units of the inliers' range, that separates an outlier.

    A range underestimates the scale if it rests on few unique values, or on little
    weight away from the median, as in a sparse column. Both raise the ratio.
    """
    sparsity_factor = max(_MIN_DENSE_FRACTION / varying_probability, 1) ** 2
    margin = (_BINARY_GAP_RATIO - _MIN_GAP_RATIO) / (n_unique - 1)
    return _MIN_GAP_RATIO + sparsity_factor * margin
