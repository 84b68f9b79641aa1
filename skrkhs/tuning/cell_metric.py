"""Learn the metric of a k-d partition from the residuals of a landmark model.

A grid divides the ranks of axis j into 2ᵇ bins, for a depth b = depths[j]. It scores
well if a residual resembles the others in its grid cell, which takes one counting pass
to measure. The best grid shows how narrow a cell should be along each axis.
"""

from functools import cache

import numpy as np

from .._typing import Array

# The greatest depth of one axis, and of all together.
_MAX_AXIS_DEPTH, _MAX_TOTAL_DEPTH = 12, 20
# The initial grid has about this many samples in a cell.
_INITIAL_CELL_SIZE = 8
# The amounts by which a step can raise a depth. Larger ones cross plateaus.
_DEPTH_INCREMENTS = (1, 3)
# The number of zeros by which each cell's mean is shrunk.
_PRIOR_COUNT = 3
# A step must explain the variance of this many samples, which chance seldom does.
_MIN_GAIN = 10
# Residuals are clipped to these quantiles, so that outliers do not decide.
_CLIP_QUANTILES = (0.01, 0.99)
# The most principal components of the targets that are scored.
_MAX_COMPONENTS = 3
# The range of the scales of axes with depth 0, which are split after all others.
_UNSPLIT_SCALE_RANGE = (1e-3, 0.5)


def select_axis_scales(ranks: Array, residuals: Array, widths: Array) -> Array:
    """Return the factor for each axis of ``ranks`` under which cells should be cubes.

    Parameters
    ----------
    ranks : ndarray of shape (n_samples, n_axes)
        The relative ranks of the coordinates, from 0 to below 1.
    residuals : ndarray of shape (n_samples, n_targets)
        The residuals, in a common unit.
    widths : ndarray of shape (n_axes,)
        The extent of each axis under the landmark model. One search starts in that
        metric, and another with equal widths.
    """
    bins = (ranks.T * 2**_MAX_AXIS_DEPTH).astype(np.intp, order="C")
    starts = [_allocate_depths(w, len(ranks)) for w in (widths, np.ones(len(widths)))]
    depths = _search_depths(bins, _compute_components(residuals), starts)
    unsplit_scales = np.interp(widths, [0, widths.max()], _UNSPLIT_SCALE_RANGE)
    return np.where(depths > 0, 2.0**depths, unsplit_scales)


def _compute_components(residuals: Array) -> Array:
    """Return leading principal components, of shape (n_components, n_samples)."""
    clipped = residuals.clip(*np.quantile(residuals, _CLIP_QUANTILES, axis=0))
    clipped -= clipped.mean(axis=0)
    _, eigenvectors = np.linalg.eigh(clipped.T @ clipped)
    return eigenvectors[:, -_MAX_COMPONENTS:].T @ clipped.T


def _allocate_depths(widths: Array, n_samples: int) -> Array:
    """Return the depths that result from halving the widest axis repeatedly."""
    depths = np.zeros(len(widths), np.intp)
    for _ in range(int(np.log2(max(n_samples / _INITIAL_CELL_SIZE, 2)))):
        depths[np.argmax(widths / 2.0**depths)] += 1
    return depths.clip(max=_MAX_AXIS_DEPTH)


def _search_depths(bins: Array, components: Array, starts: list[Array]) -> Array:
    """Climb from each start, by steps that deepen one axis, coarsen one, or both."""

    @cache
    def compute_gain(*depths: int) -> float:
        is_valid = 0 <= min(depths) <= max(depths) <= _MAX_AXIS_DEPTH
        if not is_valid or sum(depths) > _MAX_TOTAL_DEPTH:
            return -np.inf
        return _compute_explained_squares(bins, components, np.array(depths))

    def select_best(candidates: Array) -> Array:
        return candidates[np.argmax([compute_gain(*row) for row in candidates])]

    def is_better(candidate: Array, current: Array) -> bool:
        return bool(compute_gain(*candidate) > compute_gain(*current) + min_gain)

    min_gain = _MIN_GAIN * components.var(axis=1).sum()
    steps = np.eye(len(bins), dtype=np.intp)
    increments = np.vstack([size * steps for size in _DEPTH_INCREMENTS])
    best = starts[0]
    for depths in starts:
        while True:
            deeper = select_best(depths + increments)
            candidate = select_best(np.vstack([deeper, depths - steps, deeper - steps]))
            if not is_better(candidate, depths):
                break
            depths = candidate
        if is_better(depths, best):
            best = depths
    return best


def _compute_explained_squares(bins: Array, components: Array, depths: Array) -> float:
    """Return the sum of squares that a regression on leave-one-out cell means gains."""
    cells = np.zeros(bins.shape[1], np.intp)
    for axis in np.flatnonzero(depths):
        cells <<= depths[axis]
        cells |= bins[axis] >> (_MAX_AXIS_DEPTH - depths[axis])
    denominators = np.bincount(cells)[cells] + _PRIOR_COUNT
    explained = 0.0
    for component in components:
        means = (np.bincount(cells, component)[cells] - component) / denominators
        if (covariance := means @ component) > 0:
            explained += covariance**2 / (means @ means)
    return explained
