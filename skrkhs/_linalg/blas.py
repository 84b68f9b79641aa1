"""In-place BLAS and LAPACK operations for blocked Cholesky, which release the GIL.

``scipy.linalg.blas`` holds the GIL, so its calls cannot run in parallel. These
functions call the same routines through the pointers that SciPy exports for Cython.
Every matrix is a float32 or float64 view whose columns are contiguous. For a
device array they call its library, which may write both triangles.
"""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy import LowLevelCallable
from scipy.linalg import cython_blas, cython_lapack

from .._runtime import backend
from .._typing import Array
from .dense import solve_triangular
from .tiling import CHUNK_ROWS, make_slices

_get_capsule_pointer = ctypes.PYFUNCTYPE(
    ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p
)(("PyCapsule_GetPointer", ctypes.pythonapi))
_PRECISIONS = {"f": ("s", ctypes.c_float), "d": ("d", ctypes.c_double)}


@cache
def _load_routine(name: str) -> Callable[..., None]:
    module = cython_blas if name in cython_blas.__pyx_capi__ else cython_lapack
    exported = LowLevelCallable.from_cython(module, name)
    if ", int *" not in exported.signature:
        raise ImportError("skrkhs needs a SciPy whose Cython BLAS has 32-bit integers.")
    address = _get_capsule_pointer(exported.function, exported.signature.encode())
    return ctypes.CFUNCTYPE(None)(address)


def call_routine(name: str, prototype: Array, *arguments: Any) -> None:
    """Call the BLAS or LAPACK routine ``name`` in the precision of ``prototype``.

    Scalars are passed by reference. Each matrix expands to two arguments: its pointer
    and its leading dimension.
    """
    prefix, real_type = _PRECISIONS[prototype.dtype.char]
    references: list[Any] = []
    for value in arguments:
        value_type = type(value)
        if value_type is int:
            value = ctypes.byref(ctypes.c_int(value))
        elif value_type is float:
            value = ctypes.byref(real_type(value))
        elif isinstance(value, np.ndarray):
            n_rows, item_size = len(value), prototype.itemsize
            is_strided = value.size > 0 and n_rows > 1 and value.strides[0] != item_size
            if value.dtype != prototype.dtype or is_strided:
                raise TypeError(
                    f"{name} requires column-major matrices of dtype "
                    f"{prototype.dtype}; got dtype {value.dtype} and strides "
                    f"{value.strides}."
                )
            references.append(ctypes.c_void_p(value.ctypes.data))
            leading_dimension = max(value.strides[1] // item_size, n_rows, 1)
            value = ctypes.byref(ctypes.c_int(leading_dimension))
        references.append(value)
    _load_routine(prefix + name)(*references)


def _add_product(C: Array, A: Array, B: Array, sign: int) -> None:
    if A.shape[1]:
        backend.get_array_device(C).add_product(C, A, B, sign)


def _add_symmetric_product(C: Array, A: Array, sign: int) -> None:
    """C ← C ± A Aᵀ by chunks of rows, since the devices have no syrk."""
    for rows in make_slices(A.shape[0], CHUNK_ROWS):
        _add_product(C[rows, : rows.stop], A[rows, :], A[: rows.stop, :].T, sign)


def gemm_update(C: Array, A: Array, B: Array) -> None:
    """C ← C − A Bᵀ."""
    if backend.is_device_array(C):
        _add_product(C, A, B.T, -1)
    else:
        call_routine("gemm", C, b"N", b"T", *C.shape, A.shape[1], -1.0, A, B, 1.0, C)


def syrk_update(C: Array, A: Array) -> None:
    """C ← C − A Aᵀ, in the lower triangle."""
    if backend.is_device_array(C):
        _add_symmetric_product(C, A, -1)
    else:
        call_routine("syrk", C, b"L", b"N", *A.shape, -1.0, A, 1.0, C)


def add_cross_product(C: Array, A: Array, sign: int = 1) -> None:
    """C ← C + sign Aᵀ A, in the lower triangle."""
    if backend.is_device_array(C):
        _add_symmetric_product(C, A.T, sign)
    else:
        call_routine("syrk", C, b"L", b"T", *A.shape[::-1], float(sign), A, 1.0, C)


def solve_triangular_right(B: Array, L: Array, *, transposed: bool) -> None:
    """B ← B L⁻ᵀ or B L⁻¹, for a lower triangular L."""
    trsm_operation, trsv_operation = (b"T", b"N") if transposed else (b"N", b"T")
    if backend.is_device_array(B):
        T = backend.move_like(L if transposed else L.T, B)
        B[...] = solve_triangular(T, B.T, lower=transposed).T
    elif len(B) == 1:  # trsm would first copy L
        call_routine("trsv", B, b"L", trsv_operation, b"N", len(L), L, B)
    else:
        call_routine("trsm", B, b"R", b"L", trsm_operation, b"N", *B.shape, 1.0, L, B)


def factorize_cholesky(A: Array) -> bool:
    """A ← L with L Lᵀ = A, in the lower triangle; return whether it succeeded."""
    if device := backend.get_device(A):
        try:
            A[...] = device.factorize_cholesky(A)
        except np.linalg.LinAlgError:
            return False
        return True
    info = ctypes.c_int(0)
    call_routine("potrf", A, b"L", len(A), A, ctypes.byref(info))
    return info.value == 0


def solve_positive_definite(A: Array, B: Array) -> bool:
    """B ← A⁻¹ B in host memory, which overwrites A; return whether it succeeded."""
    info = ctypes.c_int(0)
    call_routine("posv", A, b"L", *B.shape, A, B, ctypes.byref(info))
    return info.value == 0
