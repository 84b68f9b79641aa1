"""A k-d tree that assigns any point to one cell."""

import math
from dataclasses import dataclass

import numpy as np

from .._persistence import Record
from .._typing import Array

# The width of a node is estimated on about this many of its points.
_N_WIDTH_SAMPLES = 256
# The left child gets a random fraction of the cells, so that two trees differ.
_LEFT_FRACTION_RANGE = (0.35, 0.65)


@dataclass(frozen=True, eq=False)
class KdTree(Record, kind="kd_tree"):
    """A binary tree of axis-parallel splits, whose leaves are cells.

    Attributes
    ----------
    axes, thresholds : ndarray of shape (n_splits,)
        A point goes to the right if its coordinate exceeds the threshold.
    children : ndarray of shape (n_splits, 2)
        The index of a later split, or ``~cell`` for a leaf.
    """

    axes: Array
    thresholds: Array
    children: Array

    @classmethod
    def from_points(
        cls, points: Array, scaled: Array, max_size: int, rng: np.random.Generator
    ) -> KdTree:
        """Split until each cell has at most ``max_size`` points, or only equal ones.

        ``points`` has shape (n_points, n_axes), and may hold inf. ``scaled`` holds a
        finite increasing function of each axis. A node is split on the axis along which
        that has the largest variance.
        """
        axes, thresholds = list[int](), list[float]()
        children = list[list[int]]()
        n_cells = 0
        pending = [(np.arange(len(points)), [0], 0)]
        while pending:
            indices, siblings, side = pending.pop()
            is_large = len(indices) > max_size
            axis = _select_axis(scaled, indices) if is_large else None
            if axis is None:
                siblings[side] = ~n_cells
                n_cells += 1
                continue
            n_leaves = math.ceil(len(indices) / max_size)
            n_left = max(round(n_leaves * rng.uniform(*_LEFT_FRACTION_RANGE)), 1)
            values = points[indices, axis]
            threshold = _select_threshold(values, len(values) * n_left // n_leaves)
            siblings[side] = len(axes)
            axes.append(axis)
            thresholds.append(threshold)
            children.append([0, 0])
            is_right = values > threshold
            pending.append((indices[is_right], children[-1], 1))
            pending.append((indices[~is_right], children[-1], 0))
        child_array = np.array(children, np.intp).reshape(-1, 2)
        return cls(np.array(axes, np.intp), np.array(thresholds), child_array)

    @property
    def n_cells(self) -> int:
        """The number of leaves."""
        return len(self.axes) + 1

    def find_cells(self, points: Array) -> Array:
        """Return the cell of each point, in time proportional to the tree's depth."""
        nodes = np.full(len(points), 0 if len(self.axes) else ~0)
        active = np.flatnonzero(nodes >= 0)
        while len(active):
            current = nodes[active]
            is_right = points[active, self.axes[current]] > self.thresholds[current]
            nodes[active] = self.children[current, is_right.astype(np.intp)]
            active = active[nodes[active] >= 0]
        return ~nodes

    def group_points(self, points: Array) -> list[tuple[int, Array]]:
        """Return each cell that has any points, with their ascending indices."""
        cells = self.find_cells(points)
        order = cells.argsort(kind="stable")
        occupied, starts = np.unique(cells[order], return_index=True)
        return list(zip(occupied.tolist(), np.split(order, starts)[1:], strict=True))


def _select_axis(scaled: Array, indices: Array) -> int | None:
    """Return the axis of the largest variance, or None if all points are equal."""
    for step in max(len(indices) // _N_WIDTH_SAMPLES, 1), 1:
        values = scaled[indices[::step]]
        variances = (values - values[0]).var(axis=0)
        if variances.any():
            return int(variances.argmax())
    return None


def _select_threshold(values: Array, n_left: int) -> float:
    """Return the midpoint between two unequal values that is nearest to that rank."""
    ordered = np.sort(values)
    boundaries = np.flatnonzero(ordered[1:] > ordered[:-1]) + 1
    boundary = boundaries[abs(boundaries - n_left).argmin()]
    lower, upper = ordered[boundary - 1 : boundary + 1]
    midpoint = lower / 2 + upper / 2
    return float(midpoint if lower <= midpoint < upper else lower)
