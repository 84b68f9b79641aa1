"""Products with the Gram matrix of a stationary kernel, in linear time.

Each level has *charges* and *potentials* at the nodes of its boxes, in arrays of shape
(n_boxes, n_vectors, rank). Charges move up the tree, become the potentials of distant
boxes, and those are interpolated down the tree.
"""

from functools import cached_property, reduce
from operator import iadd
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebpts1

from ..._compiled import summation
from ..._linalg.tiling import expand_ranges, split_evenly
from ..._runtime.threads import get_thread_count, iterate_until_cancelled, run_tasks
from ..._typing import Array
from ...kernels.distance_terms import MAX_AXES
from .basis import BoxBasis, build_basis
from .kernel import BoxKernel
from .panels import PanelList
from .tree import BoxPairs, build_tree, get_orthant_bits

#: The least and the most leaves in one task.
MIN_TASK_LEAVES, MAX_TASK_LEAVES = 64, 512


class Translation(NamedTuple):
    """The pairs of boxes of one level that have one offset, and so one matrix."""

    offset: Array
    first: Array
    second: Array


class MultipoleMatrix:
    """The matrix k(xᵢ, xⱼ), with entries within about ``tolerance``.

    Parameters
    ----------
    points : ndarray of shape (n_points, n_axes)
        The points xᵢ, before ``kernel.axis_scales``.
    kernel : BoxKernel
        The kernel k.
    tolerance : float
        The absolute error of each interpolation.

    Attributes
    ----------
    tree : BoxTree
        The partition.
    points : ndarray of shape (n_metrics, 3, n_points)
        The embedded points, in the order of the tree.
    bases : dict of BoxBasis
        By depth, from the first level with interpolated pairs.
    """

    def __init__(self, points: Array, kernel: BoxKernel, tolerance: float):
        self.kernel, self.tolerance, self.n_axes = kernel, tolerance, kernel.n_axes
        points = points * kernel.axis_scales
        self.tree = tree = build_tree(points, kernel, tolerance)
        points = points[tree.order]
        self.points = kernel.embed_points(points)
        far_depths = np.flatnonzero([len(pairs.first) for pairs in tree.far_pairs])
        depths = range(far_depths[0], far_depths[-1] + 1) if len(far_depths) else []

        def build_level_basis(depth: int) -> BoxBasis:
            size, resolution = tree.levels[depth].size, tree.levels[depth].resolution
            return build_basis(kernel, size, resolution, tolerance)

        self.bases = dict(
            zip(depths, run_tasks(build_level_basis, depths), strict=True)
        )
        #: By the child's depth, the parent's functions at the nodes of each orthant.
        self._transfers = {depth: self._build_transfers(depth) for depth in depths[1:]}
        self._leaves = {depth: self._find_leaves(depth) for depth in depths}
        self._local_points = self._convert_to_local(points)

    def matmat(self, V: Array) -> Array:
        """Return the product with V, of shape (n_vectors, n_points)."""
        V = V.take(self.tree.order, axis=1)
        panels, n_tasks = self._panels, get_thread_count()

        def multiply_near_field(index: int) -> Array:
            batch_indices = range(index, len(panels.batches), n_tasks)
            return panels.multiply_batches(
                batch_indices, self.kernel.profile, self.points, self.points, V
            )

        sorted_product = reduce(iadd, run_tasks(multiply_near_field, range(n_tasks)))
        potentials = self.compute_potentials(self.compute_charges(V))
        self._map_leaves(sorted_product, potentials, is_adjoint=False)
        product = np.empty_like(sorted_product)
        product[:, self.tree.order] = sorted_product
        return product

    def compute_charges(self, V: Array) -> dict[int, Array]:
        """Return the charges by depth, for V in the order of the tree."""
        levels = self.tree.levels
        charges = {
            depth: np.zeros((len(levels[depth].ranges), len(V), len(basis.nodes)))
            for depth, basis in self.bases.items()
        }
        self._map_leaves(V, charges, is_adjoint=True)
        for depth, transfers in reversed(self._transfers.items()):
            for orthant, transfer in enumerate(transfers):
                boxes = np.flatnonzero(levels[depth].orthants == orthant)
                transferred = multiply_nodes(charges[depth][boxes], transfer)
                charges[depth - 1][levels[depth].parents[boxes]] += transferred
        return charges

    def compute_potentials(self, charges: dict[int, Array]) -> dict[int, Array]:
        """Return the potentials by depth, including those that each box inherits."""
        n_tasks = get_thread_count()

        def translate_part(index: int) -> dict[int, Array]:
            return {
                depth: self._translate_charges(
                    depth, items[index::n_tasks], charges[depth]
                )
                for depth, items in self._translations.items()
            }

        parts = run_tasks(translate_part, range(n_tasks))
        potentials = {
            depth: reduce(iadd, [part[depth] for part in parts]) for depth in self.bases
        }
        for depth, transfers in self._transfers.items():
            level = self.tree.levels[depth]
            for orthant, transfer in enumerate(transfers):
                boxes = np.flatnonzero(level.orthants == orthant)
                inherited = potentials[depth - 1][level.parents[boxes]]
                potentials[depth][boxes] += multiply_nodes(inherited, transfer.T)
        return potentials

    @cached_property
    def _panels(self) -> PanelList:
        return PanelList(*self.tree.list_direct_blocks())

    @cached_property
    def _translations(self) -> dict[int, list[Translation]]:
        return {depth: _group_pairs(self.tree.far_pairs[depth]) for depth in self.bases}

    def _build_transfers(self, depth: int) -> list[Array]:
        basis, parent_basis = self.bases[depth], self.bases[depth - 1]
        orthants = get_orthant_bits(np.arange(2**self.n_axes), self.n_axes)
        grids = chebpts1(basis.order) / 2 + (orthants[..., None] - 0.5)
        return [
            parent_basis.evaluate_on_grid(axes)[basis.node_indices] for axes in grids
        ]

    def _find_leaves(self, depth: int) -> Array:
        """Return the boxes of a level that have no children with a basis."""
        boxes = np.arange(len(self.tree.levels[depth].ranges))
        if depth + 1 not in self.bases:
            return boxes
        return np.setdiff1d(boxes, self.tree.levels[depth + 1].parents)

    def _convert_to_local(self, points: Array) -> Array:
        """Return the padded points, in [−1, 1] relative to their leaves."""
        local_points = np.zeros((MAX_AXES, len(points)))
        for depth, leaves in self._leaves.items():
            level = self.tree.levels[depth]
            counts = level.counts[leaves]
            indices = expand_ranges(level.ranges[leaves, 0], counts)
            for axis, centers in enumerate(level.centers[leaves].T):
                offsets = points[indices, axis] - centers.repeat(counts)
                local_points[MAX_AXES - self.n_axes + axis, indices] = offsets * (
                    2 / level.size
                )
        # Only a box smaller than the rounding error of its center needs the clipping.
        return local_points.clip(-1, 1, out=local_points)

    def _map_leaves(self, V: Array, values: dict[int, Array], is_adjoint: bool) -> None:
        """Add the leaves' potentials to V, or set their charges from V."""

        def map_boxes(task: tuple[int, Array]) -> None:
            depth, boxes = task
            order, coefficients = (
                self.bases[depth].order,
                self.bases[depth].coefficients,
            )
            ranges = self.tree.levels[depth].ranges[boxes]
            arguments = self._local_points, ranges, [order] * self.n_axes, V
            if is_adjoint:
                moments = np.zeros((len(boxes), len(V), len(coefficients)))
                apply_series(*arguments, moments, is_adjoint=True)
                values[depth][boxes] = multiply_nodes(moments, coefficients)
            else:
                series = multiply_nodes(values[depth][boxes], coefficients.T)
                apply_series(*arguments, series)

        tasks = [
            (depth, leaves[chunk])
            for depth, leaves in self._leaves.items()
            if len(leaves)
            for chunk in split_evenly(len(leaves), MIN_TASK_LEAVES, MAX_TASK_LEAVES)
        ]
        run_tasks(map_boxes, tasks)

    def _translate_charges(
        self, depth: int, translations: list[Translation], charges: Array
    ) -> Array:
        """Return the potentials from some pairs of boxes of one level."""
        size = self.tree.levels[depth].size
        nodes = size / 2 * self.bases[depth].nodes
        potentials = np.zeros_like(charges)
        for offset, first, second in iterate_until_cancelled(translations):
            K = self.kernel.compute_matrix(nodes, nodes + size * offset)
            potentials[first] += multiply_nodes(charges[second], K.T)
            if offset.any():
                potentials[second] += multiply_nodes(charges[first], K)
        return potentials


def apply_series(
    points: Array,
    ranges: Array,
    orders: list[int],
    V: Array,
    series: Array,
    is_adjoint: bool = False,
) -> None:
    """Call `summation.apply_chebyshev`, with the ``orders`` of the unpadded axes."""
    padded_orders = np.array([1] * (MAX_AXES - len(orders)) + orders, np.int64)
    loop = summation.get_compiled(summation.apply_chebyshev)
    loop(points, ranges.astype(np.uint64), padded_orders, is_adjoint, V, series)


def multiply_nodes(values: Array, matrix: Array) -> Array:
    """Return ``values @ matrix`` for (n_boxes, n_vectors, rank), in one BLAS call."""
    product = values.reshape(-1, len(matrix)).dot(matrix)
    return product.reshape(*values.shape[:2], matrix.shape[1])


def _group_pairs(pairs: BoxPairs) -> list[Translation]:
    """Group the pairs by their offset, up to its sign."""
    if len(pairs.first) == 0:
        return []
    signs = np.sign(pairs.offsets)
    is_negated = signs @ 2 ** np.arange(signs.shape[1]) < 0  # the last nonzero sign
    first = np.where(is_negated, pairs.second, pairs.first)
    second = np.where(is_negated, pairs.first, pairs.second)
    offsets = np.where(is_negated[:, None], -pairs.offsets, pairs.offsets)
    order = np.lexsort(offsets.T)
    starts = 1 + np.flatnonzero(np.diff(offsets[order], axis=0).any(axis=1))
    return [
        Translation(offsets[indices[0]], first[indices], second[indices])
        for indices in np.split(order, starts)
    ]
