"""Exact products with exp(−Σ |a − b|) in d ≤ 3 axes, in time n logᵈ⁻¹ n.

Along one axis, the sum is a linear recurrence over the sorted points. A further axis is
split recursively at medians m. For a ≤ m ≤ b its factor is exp(a − m) exp(m − b), a
product of two weights, so the pairs across a split are a problem with one axis fewer.
"""

import math
from collections.abc import Iterator
from functools import reduce
from operator import iadd
from typing import NamedTuple

import numpy as np

from .._compiled import summation
from .._runtime.threads import get_thread_count, iterate_until_cancelled, run_tasks
from .._typing import Array
from ..kernels.profiles import decay

#: The size of one point's entries in a `Scan`.
BYTES_PER_SCAN = 21


class Scan(NamedTuple):
    """The leading arguments of `summation.scan_exponentials`."""

    order: Array
    sides: Array
    opposite: int
    weights: Array
    decays: Array


def count_scans(n_points: int, n_axes: int) -> int:
    """Return the number of recurrences over all points in one product."""
    return math.comb((n_points - 1).bit_length() + n_axes - 2, n_axes - 1)


class ManhattanMatrix:
    """The matrix exp(−‖xᵢ − xⱼ‖₁), for points of shape (n_points, n_axes)."""

    def __init__(self, points: Array) -> None:
        n_points = len(points)
        # In this order, the indices of most scans are close to each other.
        self._order = points[:, 0].argsort()
        self._points = np.ascontiguousarray(points[self._order].T)
        self._sorted_indices = self._points.argsort(axis=1)
        self._ranks = self._sorted_indices.argsort(axis=1)
        order, n_levels = self._sorted_indices[0], (n_points - 1).bit_length()
        sides, weights = np.zeros(n_points, np.uint8), np.ones(n_points)
        self._scans = list(self._iter_scans(0, order, n_levels, sides, weights))

    def matmat(self, V: Array) -> Array:
        """Return the product with V, of shape (n_vectors, n_points)."""
        V, n_tasks = V.take(self._order, axis=1), get_thread_count()
        scan_exponentials = summation.get_compiled(summation.scan_exponentials)

        def run_scans(index: int) -> Array:
            partial_product = np.zeros_like(V)
            for scan in iterate_until_cancelled(self._scans[index::n_tasks]):
                scan_exponentials(*scan, V, partial_product)
            return partial_product

        product = np.empty_like(V)
        product[:, self._order] = V + reduce(iadd, run_tasks(run_scans, range(n_tasks)))
        return product

    def _iter_scans(
        self, axis: int, order: Array, n_levels: int, sides: Array, weights: Array
    ) -> Iterator[Scan]:
        """Yield the scans of the pairs within blocks of 2 ** n_levels in ``order``.

        Each block is sorted along ``axis``. ``sides`` and ``weights`` are those from
        the previous axes, indexed by point.
        """
        coordinates, n_points = self._points[axis, order], len(order)
        if axis == len(self._points) - 1:
            gaps = abs(np.diff(coordinates, prepend=np.inf, append=np.inf))
            decays = decay(gaps)
            decays[:: 2**n_levels] = 0
            indices = order.astype(np.uint32)
            yield Scan(indices, sides[order], 2**axis - 1, weights[order], decays)
            return

        positions, next_ranks = np.arange(n_points), self._ranks[axis + 1, order]
        for level in iterate_until_cancelled(range(1, n_levels + 1)):
            blocks = positions >> level
            medians = np.minimum((2 * blocks + 1) << (level - 1), n_points - 1)
            next_sides, next_weights = sides.copy(), weights.copy()
            is_upper = (positions >> (level - 1) & 1).astype(np.uint8)
            next_sides[order] |= is_upper << axis
            next_weights[order] *= decay(abs(coordinates - coordinates[medians]))
            offsets = blocks * n_points
            sorted_ranks = np.sort(offsets + next_ranks) - offsets
            next_order = self._sorted_indices[axis + 1, sorted_ranks]
            yield from self._iter_scans(
                axis + 1, next_order, level, next_sides, next_weights
            )
