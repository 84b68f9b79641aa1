"""An adaptive tree of cubic boxes, and the method by which each pair of them interacts.

Both come from one traversal of the pairs of boxes of equal size. A pair of adjacent
boxes is split into the pairs of their children only if that is cheaper than evaluating
it directly, so clusters, gaps and surfaces need no special treatment.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._linalg.tiling import expand_ranges
from ..._typing import Array
from .basis import Resolution, select_resolution
from .kernel import BoxKernel

#: The cost of a pair of interpolated boxes in kernel values: fixed, per node, and per
#: pair of nodes.
PAIR_COST, NODE_COST, NODE_PAIR_COST = 100, 3, 0.05
#: Under a kernel that cannot be interpolated, boxes are split until its support has a
#: radius of at least half this many. Smaller ones would skip few more entries.
MAX_SUPPORT_BOXES = 8


@dataclass(slots=True)
class Level:
    """The boxes of one size, in the order of their points.

    Attributes
    ----------
    size : float
        The length of an edge.
    resolution : Resolution
        The interpolation of the kernel in these boxes.
    ranges : ndarray of shape (n_boxes, 2)
        The start and the stop of each box's points.
    centers : ndarray of shape (n_boxes, n_axes)
        The center of each box.
    parents, orthants : ndarray of shape (n_boxes,)
        The box of the previous level that contains it, and its position there: bit j is
        set if it is the upper half along axis j.
    """

    size: float
    resolution: Resolution
    ranges: Array
    centers: Array
    parents: Array
    orthants: Array

    @property
    def counts(self) -> Array:
        """The number of points in each box."""
        return self.ranges[:, 1] - self.ranges[:, 0]

    def take_boxes(self, mask: Array) -> Level:
        """Return the level with only the boxes in ``mask``."""
        arrays = self.ranges, self.centers, self.parents, self.orthants
        return Level(self.size, self.resolution, *(array[mask] for array in arrays))

    def estimate_pair_cost(self) -> float:
        """Return the cost of one interpolated pair, in kernel values."""
        return estimate_pair_cost(self.resolution, self.centers.shape[1])


class BoxPairs(NamedTuple):
    """Unordered pairs of one level, where ``second`` is ``offsets`` boxes away."""

    first: Array
    second: Array
    offsets: Array  # (n_pairs, n_axes)

    def take_pairs(self, selection: Array) -> BoxPairs:
        """Return the pairs at a mask or at some indices."""
        return BoxPairs(*(array[selection] for array in self))


class BoxTree(NamedTuple):
    """The boxes, and their interactions.

    Attributes
    ----------
    order : ndarray of shape (n_points,)
        The permutation in which each box is a range of points.
    levels : list of Level
        From the root.
    far_pairs, direct_pairs, split_pairs : list of BoxPairs
        For each level, the pairs that interact through their bases, through their
        points, and through their children.
    """

    order: Array
    levels: list[Level]
    far_pairs: list[BoxPairs]
    direct_pairs: list[BoxPairs]
    split_pairs: list[BoxPairs]

    def list_direct_blocks(self) -> Array:
        """Return the rows and the columns of the direct pairs, as (2, n_blocks, 2).

        A much larger box gives the columns, over which the loops are vectorized.
        """
        blocks = []
        for level, (first, second, _) in zip(
            self.levels, self.direct_pairs, strict=True
        ):
            is_swapped = level.counts[first] > 2 * level.counts[second]
            boxes = np.where(is_swapped, [second, first], [first, second])
            blocks.append(level.ranges[boxes])
        return np.concatenate(blocks, axis=1)


def estimate_pair_cost(resolution: Resolution, n_axes: int) -> float:
    """Return the cost of one interpolated pair of boxes, in kernel values."""
    rank = resolution.estimate_rank(n_axes)
    return PAIR_COST + NODE_COST * rank + NODE_PAIR_COST * rank**2


def get_orthant_bits(orthants: Array, n_axes: int) -> Array:
    """Return 0 for the lower and 1 for the upper half, as (n_orthants, n_axes)."""
    return ((orthants[:, None] >> np.arange(n_axes)) & 1).astype(np.int8)


def build_tree(points: Array, kernel: BoxKernel, tolerance: float) -> BoxTree:
    """Partition (n_points, n_axes) points, for entries within ``tolerance``."""
    n_points, n_axes = points.shape
    # With sizes that are powers of two, the centers have no rounding error.
    size = float(np.ldexp(2.0, np.frexp(abs(points).max())[1]))
    root = np.zeros(1, np.intp)
    resolution = select_resolution(kernel, size, tolerance)
    ranges, center = np.array([[0, n_points]]), np.zeros((1, n_axes))
    level = Level(size, resolution, ranges, center, root, root)
    is_size_limited = kernel.max_box_size < np.inf  # otherwise offsets stay small
    offsets = np.zeros((1, n_axes), np.int64 if is_size_limited else np.int8)
    pairs = BoxPairs(root, root, offsets)
    tree = BoxTree(np.arange(n_points), [], [], [], [])
    while len(pairs.first):
        counts, resolution = level.counts, level.resolution
        n_entries = counts[pairs.first] * counts[pairs.second]
        is_far = abs(pairs.offsets).max(axis=1) > kernel.max_adjacent_offset
        is_far |= resolution.is_smooth
        is_far &= level.size <= kernel.max_box_size
        is_negligible = is_far & (resolution.order == 0)
        if is_size_limited:
            gaps = level.size * (abs(pairs.offsets) - 1)
            is_negligible |= kernel.compute_envelope(gaps) <= tolerance
        is_large = n_entries > level.estimate_pair_cost()
        is_interpolated = is_far & is_large & ~is_negligible

        is_split = ~is_far & is_large & ~is_negligible
        if kernel.max_box_size == 0:
            radii = MAX_SUPPORT_BOXES * level.size / 2 * np.eye(n_axes)
            is_split &= kernel.compute_envelope(radii).min() <= tolerance
        parents = np.union1d(pairs.first[is_split], pairs.second[is_split])
        child_resolution = select_resolution(kernel, level.size / 2, tolerance)
        children = _split_boxes(points, tree.order, level, parents, child_resolution)
        n_children = np.bincount(children.parents, minlength=len(counts))
        n_child_pairs = n_children[pairs.first] * n_children[pairs.second]
        is_split &= n_entries > n_child_pairs * children.estimate_pair_cost()

        is_direct = ~(is_negligible | is_interpolated | is_split)
        tree.levels.append(level)
        tree.far_pairs.append(pairs.take_pairs(is_interpolated))
        tree.direct_pairs.append(pairs.take_pairs(is_direct))
        pairs = pairs.take_pairs(is_split)
        tree.split_pairs.append(pairs)
        parents = np.union1d(pairs.first, pairs.second)
        level = children.take_boxes(np.isin(children.parents, parents))
        pairs = _split_pairs(pairs, level)
    return tree


def list_children(boxes: Array, children: Level) -> tuple[Array, Array]:
    """Return the number of children of each of ``boxes``, and all their indices."""
    starts = children.parents.searchsorted(boxes)
    counts = children.parents.searchsorted(boxes, side="right") - starts
    return counts, expand_ranges(starts, counts)


def _split_boxes(
    points: Array, order: Array, level: Level, boxes: Array, resolution: Resolution
) -> Level:
    """Return the nonempty children of some boxes, and sort ``order`` into them."""
    n_axes, counts = points.shape[1], level.counts[boxes]
    positions = expand_ranges(level.ranges[boxes, 0], counts)
    indices = order[positions]
    keys = np.repeat(boxes << n_axes, counts)
    for axis in range(n_axes):
        is_upper = points[indices, axis] >= level.centers[boxes, axis].repeat(counts)
        keys += is_upper << axis
    order[positions] = indices[keys.argsort(kind="stable")]

    key_counts = np.bincount(keys)
    child_keys = np.flatnonzero(key_counts)
    child_counts = key_counts[child_keys]
    starts = positions[np.cumsum(child_counts) - child_counts]
    parents, orthants = np.divmod(child_keys, 1 << n_axes)
    size = level.size / 2
    centers = level.centers[parents] + size * (get_orthant_bits(orthants, n_axes) - 0.5)
    ranges = np.column_stack([starts, starts + child_counts])
    return Level(size, resolution, ranges, centers, parents, orthants)


def _split_pairs(pairs: BoxPairs, children: Level) -> BoxPairs:
    """Return each unordered pair of the children of ``pairs``."""
    counts, first = list_children(pairs.first, children)
    second, offsets = pairs.second.repeat(counts), pairs.offsets.repeat(counts, axis=0)
    counts, second = list_children(second, children)
    first, offsets = first.repeat(counts), offsets.repeat(counts, axis=0)
    bits = get_orthant_bits(children.orthants, offsets.shape[1])
    offsets = 2 * offsets + bits[second] - bits[first]
    return BoxPairs(first, second, offsets).take_pairs(first <= second)
