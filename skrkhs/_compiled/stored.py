"""Products of a stored matrix with one vector, at the speed of memory.

BLAS reads a matrix once for ``K @ v`` and again for ``K.T @ u``, and sums a float32
matrix in float32. This loop reads it once, and always sums in float64.
"""

from typing import Any

import numpy as np
lazy import numba

from .._typing import Array
from .jit import Loop, compile_loop


def add_stored_products(
    K: Array, v: Array, u: Array, product: Array, transposed_product: Array
) -> None:
    """Add ``K @ v`` to ``product``, and ``K.T @ u`` to ``transposed_product``.

    K is C-contiguous, in float32 or float64. The vectors are contiguous, in float64,
    and the two outputs must not overlap.
    """
    compile_stored_products(K.dtype.type)(K, v, u, product, transposed_product)


def compile_stored_products(dtype: type) -> Loop:
    """Return `add_stored_products` for one dtype, for use on many small matrices."""
    return compile_loop(_accumulate_products, dtype, _make_signature)


def _accumulate_products(
    K: Array, v: Array, u: Array, product: Array, transposed_product: Array
) -> None:
    # Four distant rows in each pass keep four hardware prefetch streams active.
    stride = len(K) // 4
    for i0 in range(stride):
        i1, i2, i3 = i0 + stride, i0 + 2 * stride, i0 + 3 * stride
        u0, u1, u2, u3 = u[i0], u[i1], u[i2], u[i3]
        sum0 = sum1 = sum2 = sum3 = np.float64(0)
        for j in range(K.shape[1]):
            k0, k1, k2, k3, factor = K[i0, j], K[i1, j], K[i2, j], K[i3, j], v[j]
            sum0 += k0 * factor
            sum1 += k1 * factor
            sum2 += k2 * factor
            sum3 += k3 * factor
            transposed_product[j] += k0 * u0 + k1 * u1 + k2 * u2 + k3 * u3
        product[i0] += sum0
        product[i1] += sum1
        product[i2] += sum2
        product[i3] += sum3
    for i in range(4 * stride, len(K)):
        for j in range(K.shape[1]):
            product[i] += K[i, j] * v[j]
            transposed_product[j] += K[i, j] * u[i]


def _make_signature(scalar: Any) -> tuple[Any, ...]:
    matrix = numba.types.Array(scalar, 2, "C", readonly=True)
    vector = numba.types.Array(numba.float64, 1, "C", readonly=True)
    return matrix, vector, vector, numba.float64[::1], numba.float64[::1]
