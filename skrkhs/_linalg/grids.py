"""Regular grids with holes, and multilevel Toeplitz products on them."""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy import fft

from .._runtime.threads import get_thread_count
from .._typing import Array

#: A coordinate may differ from its node by this fraction of the spacing.
MAX_NODE_DEVIATION = 1e-3
#: Coordinates that differ by less than this fraction of their range are one node.
MIN_RELATIVE_SPACING = 1e-12


class Grid(NamedTuple):
    """A regular grid, and the node of each point. Points may share a node.

    Attributes
    ----------
    shape : tuple of int
        The number of nodes along each axis.
    spacings : ndarray of shape (n_axes,)
        The distance between adjacent nodes.
    node_indices : ndarray of shape (n_axes, n_points)
        The node of each point.
    deviations : ndarray of shape (n_points,)
        Each point's largest distance from its node along an axis, in spacings.
    """

    shape: tuple[int, ...]
    spacings: Array
    node_indices: Array
    deviations: Array

    @property
    def lag_shape(self) -> tuple[int, ...]:
        """The shape of an array with one entry for each difference of two nodes."""
        return tuple(2 * size - 1 for size in self.shape)


def detect_grid(points: Array, max_lags: float) -> Grid | None:
    """Return the axis-aligned grid of ``points``, of shape (n_points, n_axes).

    Returns None if there is none with at most ``max_lags`` differences of two nodes.
    """
    shape, spacings, node_indices = [], [], []
    deviations = np.zeros(len(points))
    for coordinates in points.T:
        coordinates = coordinates.astype(np.float64)
        spacing = _estimate_spacing(np.unique(coordinates), (max_lags + 1) / 2)
        if spacing is None:
            return None
        positions = (coordinates - coordinates.min()) / spacing
        indices = np.rint(positions)
        deviations = np.maximum(deviations, abs(positions - indices))
        if deviations.max() > MAX_NODE_DEVIATION:
            return None
        shape.append(int(indices.max()) + 1)
        spacings.append(spacing)
        node_indices.append(indices.astype(np.intp))
        max_lags /= 2 * shape[-1] - 1
    return Grid(tuple(shape), np.array(spacings), np.array(node_indices), deviations)


def _estimate_spacing(values: Array, max_nodes: float) -> float | None:
    """Return the likely spacing of sorted unique values, or None if it is too fine."""
    extent = float(values[-1]) - float(values[0])
    if not math.isfinite(extent):
        return None
    if extent == 0:
        return 1.0
    gaps = np.diff(values)
    gaps = gaps[gaps > MIN_RELATIVE_SPACING * extent]
    # The mean cancels the rounding errors of the gaps between adjacent nodes.
    unit_gap = gaps[gaps < 1.5 * gaps.min()].mean()
    n_steps = np.rint(gaps / unit_gap).sum()
    return extent / n_steps if n_steps + 1 <= max_nodes else None


class ToeplitzMatrix:
    """The matrix T[i, j] = t(node i − node j), for the points of a grid and even t.

    T is a submatrix of a multilevel circulant matrix with twice the nodes along each
    axis, which the FFT diagonalizes. A product takes time N log N for N nodes.

    Parameters
    ----------
    grid : Grid
        The points.
    lag_values : ndarray of shape ``grid.lag_shape``
        The values of t, with lag 0 at the center.
    """

    def __init__(self, grid: Grid, lag_values: Array) -> None:
        self._shape = grid.shape
        self._flat_indices = np.ravel_multi_index(tuple(grid.node_indices), grid.shape)
        self._fft_shape = [fft.next_fast_len(n, real=True) for n in grid.lag_shape]
        lags = [np.arange(1 - size, size) for size in grid.shape]
        first_column = np.zeros(self._fft_shape)
        first_column[np.ix_(*lags)] = lag_values
        spectrum = fft.rfftn(first_column, workers=get_thread_count())
        self._eigenvalues = spectrum.real.copy()

    def matmat(self, V: Array) -> Array:
        """Return ``T @ V``, for V of shape (n_points, n_vectors)."""
        product = np.empty(V.shape)
        for column in range(V.shape[1]):
            product[:, column] = self._multiply_vector(V[:, column])
        return product

    def _multiply_vector(self, vector: Array) -> Array:
        """Return ``T @ vector``. Each axis is padded only when it is transformed."""
        shape, fft_shape, workers = self._shape, self._fft_shape, get_thread_count()
        leading_axes = range(len(shape) - 1)
        values = np.bincount(self._flat_indices, vector, math.prod(shape))
        values = fft.rfft(values.reshape(shape), fft_shape[-1], workers=workers)
        for axis in leading_axes:
            values = fft.fft(values, fft_shape[axis], axis, workers=workers)
        values *= self._eigenvalues
        for axis in leading_axes:
            values = fft.ifft(values, axis=axis, overwrite_x=True, workers=workers)
            values = values[*[slice(None)] * axis, : shape[axis]]
        values = fft.irfft(values, fft_shape[-1], workers=workers)
        return values[..., : shape[-1]].ravel()[self._flat_indices]
