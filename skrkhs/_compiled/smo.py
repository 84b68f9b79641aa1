"""Sequential minimal optimization (SMO) of a batch of support vector dual problems."""

from typing import Any, NamedTuple

import numpy as np
lazy import numba

from .._typing import EPS, Array
from .jit import compile_loop

# The curvature along a step is at least this, so that a zero kernel divides safely.
_MIN_CURVATURE = 1e-290
#: The most variables in one problem. The lowest bits of a sort key hold their indices.
MAX_VARIABLES = 2**11
_INDEX_MASK = MAX_VARIABLES - 1
_SIGN_SHIFT, _MAGNITUDE_MASK, _MIN_KEY = 63, 2**63 - 1, -(2**63)


class DualVariables(NamedTuple):
    """The variables c of ``min c @ K @ c / 2 - targets @ c``, where ``sum(c) == 0``.

    Attributes
    ----------
    coef : ndarray of shape (n_variables,)
        A feasible c.
    residuals : ndarray of shape (n_variables,)
        The negative gradient, ``targets - K @ c``.
    lower, upper : ndarray of shape (n_variables,)
        The bounds on c.
    """

    coef: Array
    residuals: Array
    lower: Array
    upper: Array


def run_smo(
    matrix: Array,
    row_indices: Array,
    column_indices: Array,
    variables: DualVariables,
    ranges: Array,
    max_violation: float,
    max_iter_per_variable: int,
) -> Array:
    """Update ``variables.coef`` and ``variables.residuals`` in place.

    Each step optimizes two variables, chosen by the second-order rule of Fan, Chen and
    Lin (2005). A problem is solved when no variable that can increase has a residual
    more than ``max_violation`` above that of a variable that can decrease.

    Parameters
    ----------
    matrix : C-contiguous ndarray
        The kernel values: ``K[i, j] = matrix[row_indices[i], column_indices[j]]``.
    row_indices, column_indices : ndarray of shape (n_variables,)
        The row and the column of each variable in ``matrix``.
    variables : DualVariables
        The variables of all problems, concatenated.
    ranges : ndarray of shape (n_problems, 2)
        The start and the stop of the variables of each problem to solve.
    max_violation : float
        The tolerance of the optimality conditions.
    max_iter_per_variable : int
        A problem stops after this many steps for each of its variables.

    Returns
    -------
    ndarray of shape (n_problems,)
        The intercepts, which are the multipliers of ``sum(c) == 0``.
    """
    loop = compile_loop(_solve_problems, np.float64, _make_signature)
    intercepts = np.empty(len(ranges))
    max_size = np.diff(ranges).max()
    assert max_size <= MAX_VARIABLES
    loop(
        matrix,
        row_indices,
        column_indices,
        *variables,
        ranges,
        max_violation,
        max_iter_per_variable,
        np.empty(max_size**2),
        intercepts,
    )
    return intercepts


def add_scaled_rows(matrix: Array, row_indices: Array, coef: Array, out: Array) -> None:
    """Add ``coef @ matrix[row_indices]`` to ``out``, without copying those rows."""
    loop = compile_loop(_add_scaled_rows, np.float64, _make_rows_signature)
    loop(matrix, row_indices, coef, out)


def _make_rows_signature(real: Any) -> tuple[Any, ...]:
    return real[:, ::1], numba.intp[::1], real[::1], real[::1]


def _add_scaled_rows(
    matrix: Array, row_indices: Array, coef: Array, out: Array
) -> None:
    for i in range(len(coef)):
        row, factor = matrix[row_indices[i]], coef[i]
        if factor != 0:
            for t in range(len(out)):
                out[t] += factor * row[t]


def _make_signature(real: Any) -> tuple[Any, ...]:
    vector, index = real[::1], numba.intp
    kernel_types = real[:, ::1], index[::1], index[::1]
    variable_types = (vector,) * len(DualVariables._fields)
    return *kernel_types, *variable_types, index[:, ::1], real, index, vector, vector


def _solve_problems(
    matrix: Array,
    row_indices: Array,
    column_indices: Array,
    all_coef: Array,
    all_residuals: Array,
    all_lower: Array,
    all_upper: Array,
    ranges: Array,
    max_violation: float,
    max_iter_per_variable: int,
    buffer: Array,
    intercepts: Array,
) -> None:
    """The loop of `run_smo`. ``buffer`` holds the rows of K that a problem has used."""
    capacity = int(len(buffer) ** 0.5) + 1
    diagonal, is_loaded = np.empty(capacity), np.empty(capacity, np.bool_)
    # These are 0 if a variable can move in that direction, and infinite otherwise.
    up_barrier, down_barrier = np.empty(capacity), np.empty(capacity)
    for problem in range(len(ranges)):
        start, stop = ranges[problem, 0], ranges[problem, 1]
        size = stop - start
        rows, columns = row_indices[start:stop], column_indices[start:stop]
        coef, residuals = all_coef[start:stop], all_residuals[start:stop]
        lower, upper = all_lower[start:stop], all_upper[start:stop]
        for t in range(size):
            diagonal[t], is_loaded[t] = matrix[rows[t], columns[t]], False
            up_barrier[t] = _compute_barrier(upper[t] - coef[t])
            down_barrier[t] = _compute_barrier(coef[t] - lower[t])

        remaining_iter = max_iter_per_variable * size
        while True:
            key = _MIN_KEY
            for t in range(size):
                key = max(key, _make_sort_key(residuals[t] - up_barrier[t], t))
            i = key & _INDEX_MASK
            row_i = buffer[i * size : (i + 1) * size]
            if not is_loaded[i]:
                _gather_row(matrix[rows[i]], columns, row_i)
                is_loaded[i] = True

            max_residual, diagonal_i = residuals[i] - up_barrier[i], diagonal[i]
            key, n_violations = _MIN_KEY, 0
            for t in range(size):
                slope = max(max_residual - residuals[t] - down_barrier[t], 0.0)
                curvature = _compute_curvature(diagonal_i + diagonal[t], row_i[t])
                key = max(key, _make_sort_key(slope * slope / curvature, t))
                n_violations += slope > max_violation
            if n_violations == 0 or remaining_iter == 0:
                break
            remaining_iter -= 1
            j = key & _INDEX_MASK
            row_j = buffer[j * size : (j + 1) * size]
            if not is_loaded[j]:
                _gather_row(matrix[rows[j]], columns, row_j)
                is_loaded[j] = True
            max_increase, max_decrease = upper[i] - coef[i], coef[j] - lower[j]
            curvature = _compute_curvature(diagonal_i + diagonal[j], row_i[j])
            slope = max(max_residual - residuals[j], 0.0)
            step = min(slope / curvature, max_increase, max_decrease)
            coef[i] = upper[i] if step == max_increase else coef[i] + step
            coef[j] = lower[j] if step == max_decrease else coef[j] - step
            for t in (i, j):
                up_barrier[t] = _compute_barrier(upper[t] - coef[t])
                down_barrier[t] = _compute_barrier(coef[t] - lower[t])
            for t in range(size):
                residuals[t] -= step * (row_i[t] - row_j[t])
        min_residual = np.inf
        for t in range(size):
            min_residual = min(min_residual, residuals[t] + down_barrier[t])
        intercepts[problem] = (max_residual + min_residual) / 2


def _make_sort_key(value: float, index: int) -> Any:
    """Return an integer that sorts as ``value`` does, with ``index`` in its low bits.

    The maximum of such keys vectorizes, and an argmax of floats does not.
    """
    bits = np.float64(value).view(np.int64)
    bits ^= (bits >> _SIGN_SHIFT) & _MAGNITUDE_MASK
    return bits & ~_INDEX_MASK | index


def _compute_curvature(trace: float, off_diagonal: float) -> float:
    """Return the second derivative along a step, from its 2 x 2 block of K."""
    return max(trace - 2 * off_diagonal, EPS * trace + _MIN_CURVATURE)


def _compute_barrier(distance_to_bound: float) -> float:
    return 0.0 if distance_to_bound > 0 else np.inf


def _gather_row(values: Array, indices: Array, out: Array) -> None:
    for t in range(len(out)):
        out[t] = values[indices[t]]
