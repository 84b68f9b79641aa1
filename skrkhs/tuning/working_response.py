"""Least-squares problems on which to tune the kernel for another loss."""

from collections.abc import Callable

import numpy as np

from .._data.column_statistics import (
    compute_median_magnitude,
    compute_weighted_quantile,
)
from .._typing import Array

# The pilot fit sees y clipped to this many median deviations from its median.
_MAX_DEVIATION = 6.0
# An outlier's residual exceeds this multiple of this quantile of the residuals. Under
# Gaussian noise, that is 3.8 standard deviations.
_OUTLIER_FACTOR, _OUTLIER_QUANTILE = 3.0, 0.8
# Half of this quantile of the positive counts is added before taking the logarithm.
_OFFSET_QUANTILE = 0.1


def make_log_response(y: Array, weights: Array) -> Array:
    """Return log(y + offset), of shape (n_samples, 1). For counts the offset is 1/2."""
    offset = compute_weighted_quantile(y, weights * (y > 0), _OFFSET_QUANTILE) / 2
    return np.log(y.clip(0) + offset)[:, None]


def make_robust_response(
    y: Array, weights: Array, tail_level: float, fit_pilot: Callable[[Array], Array]
) -> tuple[Array, Array]:
    """Return targets (n_samples, n_targets), and weights that are 0 for outliers.

    The first target is y. A quantile other than the median also depends on the noise
    scale, so the square root of the absolute residual is then a second target.

    Parameters
    ----------
    y, weights : ndarray of shape (n_samples,)
        The targets and their weights.
    tail_level : float
        The largest of τ and 1 − τ over the quantiles to predict; otherwise 0.5.
    fit_pilot : callable
        Maps targets (n_samples,) to the fitted values of a least-squares fit.
    """
    median = compute_weighted_quantile(y, weights, 0.5)
    radius = _MAX_DEVIATION * compute_median_magnitude(y - median, weights)
    fitted = fit_pilot(y.clip(median - radius, median + radius))
    residuals = abs(y - fitted)
    level = max(_OUTLIER_QUANTILE, tail_level)
    threshold = _OUTLIER_FACTOR * compute_weighted_quantile(residuals, weights, level)
    # Where the pilot interpolates, its residuals are round-off error.
    is_inlier = residuals <= np.maximum(threshold, radius / _MAX_DEVIATION**2)
    columns = [np.where(is_inlier, y, fitted)]
    if tail_level > 0.5:
        columns.append(np.sqrt(is_inlier * residuals))
    return np.column_stack(columns), is_inlier * weights
