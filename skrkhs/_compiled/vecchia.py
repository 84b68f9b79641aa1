"""The rows of Vecchia's sparse factor, on a regular grid and on scattered samples."""

from typing import Any

import numpy as np
lazy import numba

from .._typing import Array
from .jit import compile_loop

#: The constant that `_add_constant` adds, relative to the covariance, is this factor
#: times its ratio to the semivariance, up to this limit.
CONSTANT_FACTOR, MAX_RELATIVE_CONSTANT = 0.25, 30.0


def fill_factor_rows(
    row_slice: slice, inputs: tuple[Array, ...], indices: Array, values: Array
) -> None:
    """Fill some rows of the outputs of `_fill_rows`, given its array inputs."""
    loop = compile_loop(_fill_rows, np.float64, _make_signature)
    loop(row_slice.start, row_slice.stop, *inputs, indices, values)


def _fill_rows(
    start: int,
    stop: int,
    positions: Array,
    ranks: Array,
    levels: Array,
    level_lags: Array,
    sample_at: Array,
    covariances: Array,
    noise: Array,
    indices: Array,
    values: Array,
) -> None:
    """Condition each sample on the first earlier ones in its level's list of lags.

    Parameters
    ----------
    start, stop : int
        The range of samples.
    positions, ranks, levels : ndarray of shape (n_samples,)
        Each sample's index in ``sample_at``, in the ordering, and in ``level_lags``.
    level_lags : ndarray of shape (n_levels, n_candidates)
        Differences of positions, from the most informative.
    sample_at : ndarray
        The sample at each position, or -1.
    covariances : ndarray
        The kernel value for each absolute difference of positions.
    noise : ndarray of shape (n_samples,)
        The diagonal that is added to K.
    indices, values : ndarray of shape (n_samples, width)
        Receive the nonzero entries of each row, and must start as zeros.
    """
    width = indices.shape[1]
    L = np.empty((width, width))
    members = np.empty(width, np.int64)
    for sample in range(start, stop):
        size = 0
        for lag in level_lags[levels[sample]]:
            other = sample_at[positions[sample] + lag]
            if other >= 0 and ranks[other] < ranks[sample]:
                indices[sample, size] = other
                size += 1
                if size == width - 1:
                    break
        indices[sample, size] = sample
        size += 1
        for i in range(size):
            members[i] = positions[indices[sample, i]]
            for j in range(i):
                L[i, j] = covariances[abs(members[i] - members[j])]
            L[i, i] = covariances[0] + noise[indices[sample, i]]
        _solve_last_row(L, size, values[sample])


def compute_neighbor_distances(
    points: Array, indices: Array, is_manhattan: bool
) -> Array:
    """Return the distances among the points in each row of ``indices``.

    A row of the result is a lower triangle, by rows. Euclidean distances are squared.
    """
    width = indices.shape[1]
    distances = np.empty((len(indices), width * (width + 1) // 2))
    loop = compile_loop(_fill_distances, np.float64, _make_distance_signature)
    loop(points, indices, is_manhattan, distances)
    return distances


def _fill_distances(
    points: Array, indices: Array, is_manhattan: bool, distances: Array
) -> None:
    width = indices.shape[1]
    members = np.zeros((3, width))
    for row in range(len(indices)):
        for i in range(width):
            for axis in range(points.shape[1]):
                members[axis, i] = points[indices[row, i], axis]
        offset = np.uint64(0)
        for i in range(width):
            x, y, z = members[0, i], members[1, i], members[2, i]
            for j in range(np.uint64(i + 1)):
                dx, dy, dz = members[0, j] - x, members[1, j] - y, members[2, j] - z
                if is_manhattan:
                    distances[row, offset + j] = abs(dx) + abs(dy) + abs(dz)
                else:
                    distances[row, offset + j] = dx * dx + dy * dy + dz * dz
            offset += np.uint64(i + 1)


def solve_factor_rows(
    covariances: Array, inputs: tuple[Array, ...], min_noise: float, values: Array
) -> None:
    """Call `_solve_rows`, with ``inputs`` from ``indices`` to ``first_columns``."""
    loop = compile_loop(_solve_rows, np.float64, _make_solve_signature)
    loop(covariances, *inputs, min_noise, values)


def _solve_rows(
    covariances: Array,
    indices: Array,
    sizes: Array,
    noise: Array,
    row_starts: Array,
    first_columns: Array,
    min_noise: float,
    values: Array,
) -> None:
    """Condition the last of each row's samples on the others.

    Parameters
    ----------
    covariances : ndarray of shape (n_rows, width * (width + 1) // 2)
        The lower triangle of K among each row's samples.
    indices : ndarray of shape (n_rows, width)
        Those samples.
    sizes : ndarray of shape (n_rows,)
        The number of valid ``indices``.
    noise, row_starts, first_columns : ndarray
        A matrix with dense diagonal blocks, which is added to K: its CSR values and row
        pointers, and the first column of each row.
    min_noise : float
        Is added to the diagonal too.
    values : ndarray of shape (n_rows, width)
        Receives the factor's entries, and must start as zeros.
    """
    L = np.empty((indices.shape[1], indices.shape[1]))
    for row in range(len(indices)):
        offset = 0
        for i in range(sizes[row]):
            sample = indices[row, i]
            start, first = row_starts[sample], first_columns[sample]
            stop = first + row_starts[sample + 1] - start
            for j in range(i + 1):
                L[i, j] = covariances[row, offset + j]
                if first <= indices[row, j] < stop:
                    L[i, j] += noise[start + indices[row, j] - first]
            L[i, i] += min_noise
            offset += i + 1
        _add_constant(L, sizes[row])
        _solve_last_row(L, sizes[row], values[row])


def _add_constant(L: Array, size: int) -> None:
    """Add a constant to the covariance of a sample and its highly correlated neighbors.

    Given all earlier samples, the weights of such a sample would sum to almost 1. Given
    only its neighbors they fall short, and that error is coherent over a length scale.
    With the constant, the condition number no longer grows with the density.
    """
    last, covariance = size - 1, 0.0
    for j in range(last):
        covariance += max(L[last, j], 0.0) / last
    ratio = CONSTANT_FACTOR * covariance / abs(L[last, last] - covariance)
    constant = covariance * min(ratio, MAX_RELATIVE_CONSTANT)
    for i in range(size):
        for j in range(np.uint64(i + 1)):
            L[i, j] += constant


def _solve_last_row(L: Array, size: int, row: Array) -> None:
    """Factorize the leading block of L in place, and set ``row`` to the last of L⁻¹.

    ``row`` must start as zeros. A pivot that is not positive leaves NaN.
    """
    for j in range(size):
        pivot = L[j, j]
        for k in range(np.uint64(j)):
            pivot -= L[j, k] * L[j, k]
        inverse_pivot = 1.0 / np.sqrt(pivot)
        L[j, j] = inverse_pivot
        for i in range(np.uint64(j + 1), np.uint64(size)):
            entry = L[i, j]
            for k in range(np.uint64(j)):
                entry -= L[i, k] * L[j, k]
            L[i, j] = entry * inverse_pivot

    row[size - 1] = 1.0
    for i in range(size - 1, -1, -1):
        value = row[i] * L[i, i]
        row[i] = value
        for k in range(np.uint64(i)):
            row[k] -= L[i, k] * value


def _make_distance_signature(scalar: Any) -> tuple[Any, ...]:
    return scalar[:, ::1], numba.int32[:, ::1], numba.boolean, scalar[:, ::1]


def _make_solve_signature(scalar: Any) -> tuple[Any, ...]:
    matrix, vector = scalar[:, ::1], numba.int64[::1]
    noise = scalar[::1], vector, vector, scalar
    return matrix, numba.int32[:, ::1], vector, *noise, matrix


def _make_signature(scalar: Any) -> tuple[Any, ...]:
    index, vector = numba.int64, numba.int64[::1]
    inputs = vector, vector, vector, index[:, ::1], numba.int32[::1]
    outputs = numba.int32[:, ::1], scalar[:, ::1]
    return index, index, *inputs, scalar[::1], scalar[::1], *outputs
