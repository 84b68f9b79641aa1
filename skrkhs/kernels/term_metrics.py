"""The Euclidean distances on which one term of a kernel depends."""

from typing import NamedTuple

import numpy as np

from .._typing import EPS, Array

#: Length scales are proportional if their ratios agree within this rounding error.
PROPORTIONALITY_RTOL = 8 * EPS


class TermMetric(NamedTuple):
    """The distance between two points after a scaling, or after a map to a circle.

    Attributes
    ----------
    scales : ndarray of shape (n_axes,)
        The factor of each axis, or 0 if it is ignored.
    radius : float
        If positive, the one scaled coordinate is an angle on a circle of this radius.
    """

    scales: Array
    radius: float = 0.0

    def embed_points(self, points: Array) -> Array:
        """Return coordinates whose Euclidean distance is this one."""
        if self.radius:
            angles = points @ self.scales
            return self.radius * np.column_stack([np.cos(angles), np.sin(angles)])
        if (self.scales == 1).all():
            return points
        axes = np.flatnonzero(self.scales)
        return points[:, axes] * self.scales[axes]

    def compute_min_squares(self, gaps: Array) -> Array:
        """Return the least squared distance of points ``gaps`` or more apart per axis.

        ``gaps`` has the shape (n_pairs, n_axes), and the result (n_pairs,).
        """
        return np.zeros(len(gaps)) if self.radius else gaps**2 @ self.scales**2

    def find_squared_ratio(self, reference: TermMetric) -> float:
        """Return the ratio of two squared distances, or 0 unless it is constant."""
        if self.radius or reference.radius:
            return 0.0
        ratio = self.scales.max() / reference.scales.max()
        expected = ratio * reference.scales
        errors = abs(self.scales - expected)
        return ratio**2 if (errors <= PROPORTIONALITY_RTOL * expected).all() else 0.0
