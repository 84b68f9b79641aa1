"""Direct products with selected blocks of a stationary kernel's matrix."""

from collections.abc import Sequence

import numpy as np

from ..._compiled import summation
from ..._linalg.tiling import expand_ranges, make_slices
from ..._runtime.threads import iterate_until_cancelled
from ..._typing import Array
from ...kernels.distance_terms import MAX_AXES, DistanceProfile

#: The kernel values that are computed at a time, which stay in the L2 cache.
BATCH_SIZE = 2**16
#: The batches are shaped as matrices with this many rows, as profiles require.
N_BATCH_ROWS = 8


def pad_points(points: Array) -> Array:
    """Return (n_points, n_axes) points in the layout of the compiled loops."""
    padded = np.zeros((MAX_AXES, len(points)))
    padded[MAX_AXES - points.shape[1] :] = points.T
    return padded


def compute_profile_matrix(
    profile: DistanceProfile, targets: Array, sources: Array
) -> Array:
    """Return the kernel between two arrays of shape (n_metrics, 3, n_points)."""
    n_rows, n_columns = targets.shape[2], sources.shape[2]
    matrix = np.empty((n_rows, n_columns))
    ranges = np.array([[0, n_columns]], np.uint64)
    for rows in make_slices(n_rows, BATCH_SIZE // n_columns + 1):
        panels = np.array([[rows.start, rows.stop, 0, 1, n_columns]], np.uint64)
        distances = np.empty((len(targets), *matrix[rows].shape))
        _fill_distances(targets, sources, panels, ranges, distances)
        matrix[rows] = profile(*distances)
    return matrix


def _fill_distances(
    targets: Array, sources: Array, panels: Array, ranges: Array, out: Array
) -> None:
    """Write the panels' squared distances to the start of ``out[metric]``."""
    fill_distances = summation.get_compiled(summation.fill_squared_distances)
    for metric in range(len(out)):
        flat_out = out[metric].ravel()
        fill_distances(targets[metric], sources[metric], panels, ranges, flat_out)


class PanelList:
    """Disjoint blocks of a matrix, merged into panels where they have the same rows.

    Parameters
    ----------
    row_ranges, column_ranges : ndarray of shape (n_blocks, 2)
        The start and the stop of each block's rows and columns.

    Attributes
    ----------
    batches : list of ndarray
        The panels, as `summation` defines them, in groups of about `BATCH_SIZE` values.
    """

    def __init__(self, row_ranges: Array, column_ranges: Array) -> None:
        self.batches: list[Array] = []
        if len(row_ranges) == 0:
            return
        order = np.lexsort(row_ranges.T[::-1])
        row_ranges, column_ranges = row_ranges[order], column_ranges[order]
        self._ranges = np.ascontiguousarray(column_ranges, np.uint64)
        is_first = np.diff(row_ranges, axis=0, prepend=-1).any(axis=1)
        bounds = np.append(np.flatnonzero(is_first), len(order))
        n_columns = np.add.reduceat(np.diff(column_ranges)[:, 0], bounds[:-1])
        panels = np.column_stack(
            [row_ranges[is_first], bounds[:-1], bounds[1:], n_columns]
        )

        max_rows = np.maximum(BATCH_SIZE // n_columns, N_BATCH_ROWS)
        n_parts = -((panels[:, 0] - panels[:, 1]) // max_rows)
        panels, max_rows = panels.repeat(n_parts, axis=0), max_rows.repeat(n_parts)
        panels[:, 0] += max_rows * expand_ranges(np.zeros_like(n_parts), n_parts)
        panels[:, 1] = np.minimum(panels[:, 1], panels[:, 0] + max_rows)
        sizes = (panels[:, 1] - panels[:, 0]) * panels[:, 4]
        batch_starts = np.flatnonzero(np.diff(np.cumsum(sizes) // BATCH_SIZE)) + 1
        self.batches = np.split(panels.astype(np.uint64), batch_starts)
        self._sizes = np.add.reduceat(sizes, np.append(0, batch_starts)).tolist()

    def multiply_batches(
        self,
        batch_indices: Sequence[int],
        profile: DistanceProfile,
        targets: Array,
        sources: Array,
        V: Array,
    ) -> Array:
        """Return the product of some batches with V, of shape (n_vectors, n_sources).

        The points have the shape (n_metrics, 3, n_points). If they are one array, the
        matrix is symmetric, and the blocks cover one triangle. The result has the shape
        (n_vectors, n_targets).
        """
        multiply = summation.get_compiled(summation.multiply_panels)
        product = np.zeros((len(V), targets.shape[2]))
        for index in iterate_until_cancelled(batch_indices):
            panels = self.batches[index]
            n_columns = self._sizes[index] // N_BATCH_ROWS + 1
            distances = np.empty((len(targets), N_BATCH_ROWS, n_columns))
            distances.reshape(len(targets), -1)[:, -N_BATCH_ROWS:] = 0
            _fill_distances(targets, sources, panels, self._ranges, distances)
            values = profile(*distances).ravel()
            multiply(values, panels, self._ranges, targets is sources, V, product)
        return product
