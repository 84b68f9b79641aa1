"""The inverse of a low-rank matrix plus a remainder, by Woodbury's identity."""

from functools import reduce
from operator import iadd

import numpy as np

from ..._linalg import blas
from ..._linalg.dense import add_to_diagonal, solve_triangular
from ..._linalg.tiling import (
    compute_cross_product,
    parallel_matmul,
    parallel_rmatmul,
    split_evenly,
)
from ..._runtime import backend
from ..._runtime.threads import run_tasks
from ..._typing import EPS, Array
from ...operators.stored import (
    convert_in_place,
    multiply_stored,
    multiply_stored_transpose,
)
from ..base import LinearMap, SolverFailedError

# Fewer columns of a factor are not worth a thread.
_MIN_TASK_COLUMNS = 96
# This fraction of a cross product's diagonal covers its rounding error.
_RELATIVE_JITTER = 16 * EPS


def build_woodbury_inverse(
    GF: Array, whiten: LinearMap, whiten_transposed: LinearMap, dtype: type
) -> LinearMap:
    """Return (F Fᵀ + R)⁻¹ = Gᵀ (I − GF (I + GFᵀ GF)⁻¹ GFᵀ) G, where R⁻¹ = GᵀG.

    ``GF`` has shape (n_samples, rank), and the two maps multiply by G and Gᵀ.
    It is column-major, and is rounded to ``dtype`` in place. That perturbs only F;
    the sums stay in float64, since the identity cancels all but 1 / κ of them.
    """
    if dtype is np.float32:
        GF = convert_in_place(GF.T).T
    L = compute_cross_product(
        lambda rows: backend.astype(GF[rows, :], np.float64), GF.shape, like=GF
    ).T
    add_to_diagonal(L, 1 + _RELATIVE_JITTER * backend.get_diagonal(L))
    if not blas.factorize_cholesky(L):
        raise SolverFailedError

    def precondition(residual: Array) -> Array:
        whitened = whiten(residual)
        forward = solve_triangular(
            L, _multiply_factor_transpose(GF, whitened), lower=True
        )
        coef = solve_triangular(L.T, forward, lower=False)
        return whiten_transposed(whitened - _multiply_factor(GF, coef))

    return precondition


def _multiply_factor(F: Array, coef: Array) -> Array:
    """Return ``F @ coef`` in float64, for a tall, column-major F."""
    if backend.get_dtype(F) == np.float64:
        return parallel_matmul(F, coef)
    products = run_tasks(
        lambda columns: multiply_stored_transpose(F[:, columns].T, coef[columns]),
        split_evenly(F.shape[1], _MIN_TASK_COLUMNS),
    )
    return reduce(iadd, products, np.zeros((len(F), coef.shape[1])))


def _multiply_factor_transpose(F: Array, V: Array) -> Array:
    """Return ``F.T @ V`` in float64, for a tall, column-major F."""
    if backend.get_dtype(F) == np.float64:
        return parallel_rmatmul(F, V)
    products = run_tasks(
        lambda columns: multiply_stored(F[:, columns].T, V),
        split_evenly(F.shape[1], _MIN_TASK_COLUMNS),
    )
    return np.vstack([np.empty((0, V.shape[1])), *products])
