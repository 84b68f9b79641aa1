"""Long LAPACK calls on NumPy arrays that NumPy lacks, made interruptible.

The wrappers in ``scipy.linalg`` hold the GIL, so no other thread could handle Ctrl-C
until they return. These call the same routines through `blas.call_routine`.
"""

import ctypes
from typing import Any

import numpy as np

from .._runtime.threads import run_interruptibly
from .._typing import Array
from .blas import call_routine

_QR_BLOCK_SIZE = 64
# The workspace per row, beyond the minimum, for a blocked tridiagonal reduction.
_MAX_REDUCTION_BLOCK_SIZE = 64


def compute_largest_eigenpairs(A: Array, n_eigenpairs: int) -> tuple[Array, Array]:
    """Return at least ``n_eigenpairs`` of the largest eigenpairs, in ascending order.

    A is symmetric, of shape (n, n), and may be overwritten. A subset is computed by
    relatively robust representations (syevr), and all n by divide and conquer (syevd).
    Returns k eigenvalues, and the eigenvectors as the columns of an (n, k) array.
    """
    A = np.asfortranarray(A, dtype=np.float64)
    order = len(A)
    syevd_size = 2 * order**2 + (_MAX_REDUCTION_BLOCK_SIZE + 6) * order + 1
    can_use_syevd = syevd_size <= np.iinfo(np.intc).max  # LAPACK's integers are 32-bit
    if n_eigenpairs < order:
        eigenvalues, eigenvectors = _run_syevr(A.copy(order="F"), n_eigenpairs)
        if len(eigenvalues) == n_eigenpairs:  # syevr returns fewer if eigenvalues tie
            return eigenvalues, eigenvectors
    if not can_use_syevd:
        return _run_syevr(A, order)
    eigenvalues = np.empty(order)
    arguments = (b"V", b"L", order, A, _get_pointer(eigenvalues))
    _run_eigensolver(
        "syevd", A, *arguments, workspace_sizes=(syevd_size, 5 * order + 3)
    )
    return eigenvalues, A


def reduce_to_tridiagonal(A: Array, B: Array) -> tuple[Array, Array]:
    """Return T and Hᵀ B, for the Householder reduction A = H T Hᵀ (sytrd).

    A is symmetric and C-contiguous, of shape (n, n), and is overwritten. T has shape
    (2, n): the diagonal, and the subdiagonal followed by 0. B has shape (n, k).
    """
    A, order = A.T, len(A)
    bands, scales = np.zeros((2, order)), _get_pointer(np.empty(order))
    rotated = np.array(B, dtype=np.float64, order="F")
    size = 2 * _MAX_REDUCTION_BLOCK_SIZE * max(rotated.shape)
    workspace = _get_pointer(np.empty(size)), size

    def run_reduction() -> None:
        outputs = *map(_get_pointer, bands), scales
        _run_routine("sytrd", A, b"L", order, A, *outputs, *workspace)
        operands = *rotated.shape, A, scales, rotated
        _run_routine("ormtr", A, b"L", b"L", b"T", *operands, *workspace)

    run_interruptibly(run_reduction, A.shape)
    return bands, rotated


def compute_triangular_factor(Z: Array) -> Array:
    """Return R of Z = Q R, by recursive Householder QR (geqrt).

    Z is column-major, of shape (m, n) with m ≥ n, and is overwritten. R is (n, n).
    """
    n_columns = Z.shape[1]
    block_size = min(_QR_BLOCK_SIZE, n_columns)
    block_factors = np.empty((block_size, n_columns), order="F")
    workspace = _get_pointer(np.empty(block_factors.size))
    _run_routine("geqrt", Z, *Z.shape, block_size, Z, block_factors, workspace)
    return np.triu(Z[:n_columns])


def update_triangular_factor(R: Array, Z: Array) -> tuple[Array, Array]:
    """Overwrite R with the triangular QR factor of R stacked on Z (tpqrt).

    R is upper triangular and column-major, of shape (n, n); Z has shape (m, n).
    Returns the Householder reflectors and their block factors, as tpmqrt takes them.
    """
    reflectors = np.array(Z, dtype=np.float64, order="F")
    block_size = min(_QR_BLOCK_SIZE, len(R))
    block_factors = np.zeros((block_size, len(R)), order="F")
    workspace = _get_pointer(np.empty(block_factors.size))
    arguments = (*Z.shape, 0, block_size, R, reflectors, block_factors, workspace)
    run_interruptibly(
        lambda: _run_routine("tpqrt", R, *arguments), Z.shape, Z.size * len(R)
    )
    return reflectors, block_factors


def _run_syevr(A: Array, n_eigenpairs: int) -> tuple[Array, Array]:
    order = len(A)
    eigenvalues = np.empty(order)
    eigenvectors = np.empty((order, n_eigenpairs), order="F")
    support = np.empty(2 * order, np.intc)
    n_found = ctypes.c_int(0)
    # The unused range of values, the one-based range of indices, and the tolerance.
    selection = (0.0, 0.0, order - n_eigenpairs + 1, order, 0.0)
    outputs = (
        ctypes.byref(n_found),
        _get_pointer(eigenvalues),
        eigenvectors,
        _get_pointer(support),
    )
    arguments = (b"V", b"I", b"L", order, A, *selection, *outputs)
    sizes = (_MAX_REDUCTION_BLOCK_SIZE + 26) * order, 10 * order
    _run_eigensolver("syevr", A, *arguments, workspace_sizes=sizes)
    return eigenvalues[: n_found.value], eigenvectors[:, : n_found.value]


def _run_eigensolver(
    name: str, A: Array, *arguments: Any, workspace_sizes: tuple[int, int]
) -> None:
    """Run a routine with real and integer workspaces of the given sizes."""
    workspaces: list[Any] = []
    for size, dtype in zip(workspace_sizes, (np.float64, np.intc), strict=True):
        workspaces += [_get_pointer(np.empty(size, dtype)), size]
    run_interruptibly(lambda: _run_routine(name, A, *arguments, *workspaces), A.shape)


def _run_routine(name: str, A: Array, *arguments: Any) -> None:
    info = ctypes.c_int(0)
    call_routine(name, A, *arguments, ctypes.byref(info))
    if info.value != 0:
        raise np.linalg.LinAlgError(
            f"LAPACK's {name} failed with info={info.value} on a matrix of shape "
            f"{A.shape}. Check that the kernel's values are finite."
        )


def _get_pointer(vector: Array) -> ctypes.c_void_p:
    """Return a pointer that keeps ``vector`` alive."""
    return vector.ctypes.data_as(ctypes.c_void_p)
