"""Dense linear algebra on NumPy arrays or on a device."""

from collections.abc import Callable
from functools import partial

import numpy as np
import scipy.linalg
from scipy import sparse
from sklearn.utils.extmath import row_norms

from .._runtime import backend
from .._runtime.threads import run_interruptibly
from .._typing import Array, Samples


def solve_triangular(T: Array, B: Array, *, lower: bool) -> Array:
    """Return T⁻¹ B, reading only one triangle of T."""
    if (device := backend.get_device(T)) is None:
        return scipy.linalg.solve_triangular(T, B, lower=lower, check_finite=False)
    if 0 in B.shape:
        return B
    return device.solve_triangular(T, B, lower)


def solve_linear(A: Array, B: Array) -> Array:
    """Return A⁻¹ B for a square A, or raise NumPy's ``LinAlgError``."""
    if (device := backend.get_device(A)) is None:
        return np.linalg.solve(A, B)
    return device.call_linalg("solve", A, B)


def solve_normal_equations(A: Array, B: Array) -> Array:
    """Return A⁻¹ B for a small positive definite A, which is 1 × 1 for an intercept."""
    return B / A if A.shape[0] == 1 else solve_linear(A, B)


def add_to_diagonal(A: Array, values: Array | float) -> None:
    """Add to the diagonal of a square matrix, in place."""
    if device := backend.get_device(A):
        diagonal = backend.astype(device.xp.linalg.diagonal(A), np.float64)
        backend.fill_diagonal(A, diagonal + backend.move_like(values, A))
    else:
        np.einsum("ii->i", A)[...] += values


def compute_column_dots(A: Array, B: Array) -> Array:
    """Return the inner products of matching columns of A and B, as a NumPy array."""
    if (device := backend.get_device(A)) is None:
        return np.einsum("ij,ij->j", A, B)
    return backend.to_numpy(device.xp.sum(A * B, axis=0))


def run_factorization[Result](
    factorize: Callable[..., Result], A: Array, **options: bool
) -> Result:
    """Return ``factorize(A, **options)``, for a function of ``numpy.linalg``.

    Unlike a direct call, it raises ``KeyboardInterrupt`` without delay.
    """
    if device := backend.get_device(A):  # its stream belongs to the calling thread
        return device.call_linalg(factorize.__name__, A, **options)
    return run_interruptibly(partial(factorize, A, **options), A.shape)


def compute_eigh(A: Array) -> tuple[Array, Array]:
    """Return the ascending eigenvalues, as a NumPy array, and eigenvectors of A."""
    eigenvalues, eigenvectors = run_factorization(np.linalg.eigh, A)
    return backend.to_numpy(eigenvalues), eigenvectors


def compute_svd(A: Array) -> tuple[Array, Array, Array]:
    """Return the thin SVD of A, with the singular values as a NumPy array."""
    U, singular_values, Vt = run_factorization(np.linalg.svd, A, full_matrices=False)
    return U, backend.to_numpy(singular_values), Vt


def sum_by_group(values: Array, groups: Array, n_groups: int) -> Array:
    """Sum the rows of ``values`` by group; each of ``range(n_groups)`` must occur."""
    if not backend.is_device_array(values):
        sums = np.zeros((n_groups, values.shape[1]))
        np.add.at(sums, groups, values)
        return sums
    # Pairwise summation, because a device's scatter-add is nondeterministic.
    order = groups.argsort(kind="stable")
    values, groups = backend.take(values, order), groups[order]
    while len(groups) > n_groups:
        rank_in_group = np.arange(len(groups)) - groups.searchsorted(groups)
        odd_indices = np.flatnonzero(rank_in_group % 2)
        sums = backend.take(values, odd_indices - 1) + backend.take(values, odd_indices)
        backend.assign_at(values, odd_indices - 1, sums)
        is_even = rank_in_group % 2 == 0
        values, groups = backend.take(values, is_even), groups[is_even]
    return values


def compute_squared_norms(X: Samples) -> Array:
    """Return the squared Euclidean norm of each row of X, as a NumPy array."""
    if backend.is_device_array(X):
        return compute_column_dots(X.T, X.T)
    if sparse.issparse(X):
        return row_norms(X, squared=True)
    return np.einsum("ij,ij->i", X, X)


def take_submatrix(A: Array, rows: slice | Array, columns: slice | Array) -> Array:
    """Return the entries of A in some rows and columns, as a view for two slices."""
    if backend.is_device_array(A):
        return backend.take(backend.take(A, rows), columns, axis=1)
    if isinstance(rows, slice) or isinstance(columns, slice):
        return A[rows, columns]
    return A[np.ix_(rows, columns)]


def interpolate(x: Array, knots: Array, knot_values: Array) -> Array:
    """Return ``np.interp(x, knots, knot_values)`` on the device of the vector x."""
    if (device := backend.get_device(x)) is None:
        return np.interp(x, knots, knot_values)
    xp, widths = device.xp, np.diff(knots, append=np.inf)
    steps = np.diff(knot_values, append=knot_values[-1])
    slopes = steps / np.where(widths > 0, widths, np.inf)
    table = backend.move_like(np.array([knots, knot_values, slopes]), x)
    clipped = xp.clip(x, float(knots[0]), float(knots[-1]))
    segment_indices = xp.searchsorted(table[0, :], clipped, side="right") - 1
    segments = xp.take(table, segment_indices, axis=1)
    values = segments[1, :] + segments[2, :] * (clipped - segments[0, :])
    return xp.where(x < float(knots[0]), float(knot_values[0]), values)
