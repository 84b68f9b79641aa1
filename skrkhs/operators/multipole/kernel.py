"""A stationary kernel in the coordinates of a tree of boxes."""

from typing import NamedTuple

import numpy as np

from ..._typing import Array
from ...kernels.distance_terms import DistanceProfile
from ...kernels.term_metrics import TermMetric
from .panels import compute_profile_matrix, pad_points


class BoxKernel(NamedTuple):
    """The kernel ``profile(d₁², d₂², ...)``, with one distance for each metric.

    Attributes
    ----------
    profile : callable
        The function of the squared distances.
    metrics : tuple of TermMetric
        The distances, in the coordinates of the tree.
    axis_scales : ndarray of shape (n_axes,)
        The factors from a term's points to those coordinates.
    max_box_size : float
        The largest box in which the kernel can be interpolated. A periodic factor
        limits it, and a kink at a positive distance reduces it to 0.
    max_adjacent_offset : int
        Two boxes are adjacent if they are at most this many apart along each axis. An
        anisotropic cusp needs more than 1.
    """

    profile: DistanceProfile
    metrics: tuple[TermMetric, ...]
    axis_scales: Array
    max_box_size: float = np.inf
    max_adjacent_offset: int = 1

    @classmethod
    def from_radial_profile(cls, profile: DistanceProfile, n_axes: int) -> BoxKernel:
        """Return the kernel ``profile(‖x − y‖²)``."""
        return cls(profile, (TermMetric(np.ones(n_axes)),), np.ones(n_axes))

    @property
    def n_axes(self) -> int:
        """The number of coordinates of a point."""
        return len(self.axis_scales)

    @property
    def adjacent_radius(self) -> int:
        """The coordinate at which the boxes end that are adjacent to [−1, 1]."""
        return 2 * self.max_adjacent_offset + 1

    @property
    def is_radial(self) -> bool:
        """Whether the kernel depends only on the distance in the tree."""
        scales, radius = self.metrics[0]
        return len(self.metrics) == 1 and not radius and bool((scales == 1).all())

    def list_periods(self) -> list[tuple[int, float]]:
        """Return the axis and the period of each periodic metric."""
        return [
            (int(scales.argmax()), 2 * np.pi / scales.max())
            for scales, radius in self.metrics
            if radius
        ]

    def embed_points(self, points: Array) -> Array:
        """Return the padded points of each metric, as (n_metrics, 3, n_points)."""
        return np.array([pad_points(m.embed_points(points)) for m in self.metrics])

    def compute_matrix(self, targets: Array, sources: Array) -> Array:
        """Return the kernel between two arrays of shape (n_points, n_axes)."""
        embedded = self.embed_points(targets), self.embed_points(sources)
        return compute_profile_matrix(self.profile, *embedded)

    def compute_envelope(self, gaps: Array) -> Array:
        """Return the largest value for each row of (n_pairs, n_axes) least distances.

        That requires a profile that decreases in each distance. A negative gap is 0.
        """
        gaps = gaps.clip(0)
        squares = [metric.compute_min_squares(gaps)[None] for metric in self.metrics]
        return abs(self.profile(*squares)[0])
