"""The inverse of a positive definite matrix, from its Cholesky factor."""

import ctypes

from .._typing import Array
from .blas import call_routine

#: Up to this order, LAPACK's trtri is as fast as the recursion.
MAX_UNBLOCKED_ORDER = 96


def invert_from_cholesky(L: Array) -> None:
    """L ← (L Lᵀ)⁻¹, in the lower triangle of a column-major matrix.

    It is LAPACK's potri, with a triangular inverse that is faster than OpenBLAS's.
    """
    if len(L) <= MAX_UNBLOCKED_ORDER:
        call_routine("potri", L, b"L", len(L), L, ctypes.byref(ctypes.c_int()))
        return
    invert_triangular(L)
    call_routine("lauum", L, b"L", len(L), L, ctypes.byref(ctypes.c_int()))


def invert_triangular(L: Array) -> None:
    """L ← L⁻¹ by recursion: the block below the diagonal is −L₂₂⁻¹ L₂₁ L₁₁⁻¹."""
    order = len(L)
    if order <= MAX_UNBLOCKED_ORDER:
        call_routine("trtri", L, b"L", b"N", order, L, ctypes.byref(ctypes.c_int()))
        return
    middle = order // 2
    L11, L21, L22 = L[:middle, :middle], L[middle:, :middle], L[middle:, middle:]
    invert_triangular(L11)
    invert_triangular(L22)
    call_routine("trmm", L, b"R", b"L", b"N", b"N", *L21.shape, -1.0, L11, L21)
    call_routine("trmm", L, b"L", b"L", b"N", b"N", *L21.shape, 1.0, L22, L21)
