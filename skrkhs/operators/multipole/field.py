"""A fixed sum of stationary kernels, evaluated at new points in logarithmic time."""

from typing import NamedTuple

import numpy as np

from ..._linalg.tiling import expand_ranges
from ..._typing import Array
from .matrix import MultipoleMatrix, apply_series, multiply_nodes
from .panels import PanelList, pad_points
from .tree import BoxPairs, Level, list_children


class Partners(NamedTuple):
    """For each box of a level, those that it is paired with, as in a CSR matrix."""

    starts: Array
    indices: Array

    @classmethod
    def from_pairs(cls, pairs: BoxPairs, n_boxes: int) -> Partners:
        """Return both directions of each unordered pair."""
        is_distinct = pairs.first != pairs.second
        boxes = np.append(pairs.first, pairs.second[is_distinct])
        partners = np.append(pairs.second, pairs.first[is_distinct])
        starts = np.append(0, np.cumsum(np.bincount(boxes, minlength=n_boxes)))
        return cls(starts, partners[boxes.argsort(kind="stable")])

    def expand_rows(self, rows: Array, boxes: Array) -> Array:
        """Return (row, partner) for each partner of each row's box, as (2, n_pairs)."""
        counts = self.starts[boxes + 1] - self.starts[boxes]
        partners = self.indices[expand_ranges(self.starts[boxes], counts)]
        return np.array([rows.repeat(counts), partners])


class MultipoleField:
    """The function x ↦ Σⱼ cⱼ k(x, xⱼ).

    A point descends through the boxes that contain it. The last one has a Chebyshev
    series for all that is distant. The other sources are in the boxes that those are
    paired with, and are summed as in a tree code: by their charges where they are
    distant from the point, and otherwise by their children or their points.

    Parameters
    ----------
    matrix : MultipoleMatrix
        The points xⱼ and the kernel k.
    coef : ndarray of shape (n_outputs, n_points)
        The coefficients cⱼ.
    """

    def __init__(self, matrix: MultipoleMatrix, coef: Array) -> None:
        tree = matrix.tree
        self._kernel, self._levels = matrix.kernel, tree.levels
        self._tolerance = matrix.tolerance
        self._orders = {depth: basis.order for depth, basis in matrix.bases.items()}
        self._direct_partners, self._split_partners = (
            [
                Partners.from_pairs(pairs, len(level.ranges))
                for level, pairs in zip(tree.levels, level_pairs, strict=True)
            ]
            for level_pairs in (tree.direct_pairs, tree.split_pairs)
        )
        self._children = _tabulate_children(tree.levels)
        coef = coef.take(tree.order, axis=1)
        charges = matrix.compute_charges(coef)
        self._series = {
            depth: multiply_nodes(potentials, matrix.bases[depth].coefficients.T)
            for depth, potentials in matrix.compute_potentials(charges).items()
        }

        sources, strengths, n_sources = [matrix.points], [coef], coef.shape[1]
        #: By depth, the sources that represent each box from a distance.
        self._far_ranges = {}
        for depth, basis in matrix.bases.items():
            level, rank = tree.levels[depth], len(basis.nodes)
            boxes = np.flatnonzero(level.counts > rank)
            positions = level.centers[boxes, None] + level.size / 2 * basis.nodes
            nodes = positions.reshape(-1, matrix.n_axes)
            sources.append(matrix.kernel.embed_points(nodes))
            box_charges = charges[depth][boxes].swapaxes(0, 1)
            strengths.append(box_charges.reshape(len(coef), -1))
            starts = n_sources + rank * np.arange(len(boxes))
            self._far_ranges[depth] = level.ranges.copy()
            self._far_ranges[depth][boxes] = np.column_stack([starts, starts + rank])
            n_sources += rank * len(boxes)
        self._sources = np.ascontiguousarray(np.concatenate(sources, axis=2))
        self._strengths = np.ascontiguousarray(np.hstack(strengths))

    def evaluate_points(self, points: Array) -> Array:
        """Return the values at (n_points, n_axes) points, as (n_outputs, n_points)."""
        points = points * self._kernel.axis_scales
        values = np.zeros((len(self._strengths), len(points)))
        is_inside = abs(points).max(axis=1) <= self._levels[0].size / 2
        rows, outside_rows = np.flatnonzero(is_inside), np.flatnonzero(~is_inside)
        boxes = np.zeros_like(rows)
        pending = np.array([outside_rows, np.zeros_like(outside_rows)])
        blocks: list[tuple[Array, Array]] = []
        bit_values = 1 << np.arange(points.shape[1])
        for depth, level in enumerate(self._levels):
            orthants = (points[rows] >= level.centers[boxes]) @ bit_values
            children = self._children[depth][boxes, orthants]
            has_child = children >= 0
            pairs = [pending]
            if len(self._direct_partners[depth].indices):
                pairs.append(self._direct_partners[depth].expand_rows(rows, boxes))
            if not has_child.all():
                last = rows[~has_child], boxes[~has_child]
                pairs.append(self._split_partners[depth].expand_rows(*last))
            if depth in self._series:
                is_last = ~(has_child & (depth + 1 in self._series))
                self._add_series(depth, points, rows[is_last], boxes[is_last], values)
            pending = self._resolve_pairs(depth, points, np.hstack(pairs), blocks)
            rows, boxes = rows[has_child], children[has_child]

        if blocks:
            block_rows, column_ranges = map(np.concatenate, zip(*blocks, strict=True))
            panels = PanelList(np.add.outer(block_rows, [0, 1]), column_ranges)
            values += panels.multiply_batches(
                range(len(panels.batches)),
                self._kernel.profile,
                self._kernel.embed_points(points),
                self._sources,
                self._strengths,
            )
        return values

    def _add_series(
        self, depth: int, points: Array, rows: Array, boxes: Array, values: Array
    ) -> None:
        """Add the Chebyshev series of each row's box to ``values``."""
        if len(rows) == 0:
            return
        level = self._levels[depth]
        offsets = (points[rows] - level.centers[boxes]) / (level.size / 2)
        sums = np.zeros((len(values), len(rows)))
        apply_series(
            pad_points(offsets.clip(-1, 1)),
            np.add.outer(np.arange(len(rows)), [0, 1]),
            [self._orders[depth]] * points.shape[1],
            sums,
            self._series[depth][boxes],
        )
        values[:, rows] += sums

    def _resolve_pairs(
        self, depth: int, points: Array, pairs: Array, blocks: list[tuple[Array, Array]]
    ) -> Array:
        """Append the rows and sources of some (row, box) pairs to ``blocks``.

        Returns the pairs of the next level that replace the others.
        """
        if pairs.size == 0:
            return pairs
        level, (rows, boxes) = self._levels[depth], pairs
        lags = abs(points[rows] - level.centers[boxes])
        if self._kernel.max_box_size < np.inf:
            envelope = self._kernel.compute_envelope(lags - level.size / 2)
            is_needed = envelope > self._tolerance
            rows, boxes, lags = rows[is_needed], boxes[is_needed], lags[is_needed]
        is_far = lags.max(axis=1) >= self._kernel.adjacent_radius * level.size / 2
        is_far |= level.resolution.is_smooth
        if depth in self._far_ranges:
            blocks.append((rows[is_far], self._far_ranges[depth][boxes[is_far]]))
        if depth in self._far_ranges or level.resolution.order == 0:
            rows, boxes = rows[~is_far], boxes[~is_far]

        counts, children = np.zeros_like(boxes), boxes[:0]
        if depth + 1 < len(self._levels):
            counts, children = list_children(boxes, self._levels[depth + 1])
        blocks.append((rows[counts == 0], level.ranges[boxes[counts == 0]]))
        return np.array([rows.repeat(counts), children])


def _tabulate_children(levels: list[Level]) -> list[Array]:
    """Return, for each level, the child of each box in each orthant, or −1."""
    n_orthants = 2 ** levels[0].centers.shape[1]
    tables = [np.full((len(level.ranges), n_orthants), -1) for level in levels]
    for table, level in zip(tables, levels[1:], strict=False):
        table[level.parents, level.orthants] = np.arange(len(level.ranges))
    return tables
