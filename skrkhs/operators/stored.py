"""Products with stored matrices, in one pass over memory and with float64 sums."""

from functools import partial, reduce
from operator import iadd

import numpy as np

from .._compiled.policy import should_compile
from .._compiled.stored import add_stored_products, compile_stored_products
from .._linalg.packed import PackedSymmetricMatrix
from .._linalg.tiling import balance_chunks, get_slice_length, make_slices, split_evenly
from .._runtime import backend
from .._runtime.threads import get_thread_count, iterate_until_cancelled, run_tasks
from .._typing import Array

#: A smaller triangle stays in cache, where BLAS is as fast as the compiled loop.
MIN_COMPILED_ORDER = 1000
# The rows that `convert_in_place` converts at once.
_CONVERSION_ROWS = 16
# Fewer blocks of a block-diagonal matrix are not worth a thread.
_MIN_TASK_BLOCKS = 8


def should_compile_products(V: Array) -> bool:
    """Return whether a solve for the columns of V multiplies by the compiled loop."""
    n_samples, n_vectors = V.shape
    return (
        n_vectors == 1
        and n_samples >= MIN_COMPILED_ORDER
        and not backend.is_device_array(V)
        and should_compile((n_samples, n_samples))
    )


def convert_in_place(A: Array) -> Array:
    """Return a C-contiguous float64 matrix in float32, in the first half of its memory.

    A must not be used afterwards.
    """
    converted = A.reshape(-1, copy=False).view(np.float32)[: A.size].reshape(A.shape)
    for rows in make_slices(len(A), _CONVERSION_ROWS):
        converted[rows] = A[rows].astype(np.float32)
    return converted


def multiply_stored(A: Array, V: Array) -> Array:
    """Return ``A @ V`` in float64. A float32 matrix A must be C-contiguous."""
    if A.dtype == np.float64:
        return A.dot(V)
    products = np.zeros((V.shape[1], len(A)))
    zeros, unused = np.zeros(len(A)), np.zeros(len(V))
    for v, product in zip(np.ascontiguousarray(V.T), products, strict=True):
        add_stored_products(A, v, zeros, product, unused)
    return products.T


def multiply_stored_transpose(A: Array, U: Array) -> Array:
    """Return ``A.T @ U``, under the conditions of `multiply_stored`."""
    if A.dtype == np.float64:
        return A.T.dot(U)
    products = np.zeros((U.shape[1], A.shape[1]))
    zeros, unused = np.zeros(A.shape[1]), np.zeros(len(A))
    for u, product in zip(np.ascontiguousarray(U.T), products, strict=True):
        add_stored_products(A, zeros, u, unused, product)
    return products.T


class BlockDiagonalMatrix:
    """Rectangular blocks on a diagonal, each as `multiply_stored` requires."""

    def __init__(self, blocks: list[Array]) -> None:
        self._dtype = blocks[0].dtype.type
        self._blocks = []
        n_rows = n_columns = 0
        for block in blocks:
            rows = slice(n_rows, n_rows + block.shape[0])
            columns = slice(n_columns, n_columns + block.shape[1])
            n_rows, n_columns = rows.stop, columns.stop
            self._blocks.append((block, rows, columns))
        self.shape = n_rows, n_columns

    def matmul(self, V: Array, *, transposed: bool = False) -> Array:
        """Return the product of the matrix, or of its transpose, with V in float64."""
        product = np.zeros((self.shape[transposed], V.shape[1]), order="F")
        multiply_blocks = (
            self._multiply_by_blas
            if self._dtype is np.float64
            else self._multiply_by_loop
        )
        run_tasks(
            partial(multiply_blocks, np.asfortranarray(V), product, transposed),
            split_evenly(len(self._blocks), _MIN_TASK_BLOCKS),
        )
        return product

    def _multiply_by_blas(
        self, V: Array, product: Array, transposed: bool, block_slice: slice
    ) -> None:
        for block, rows, columns in self._blocks[block_slice]:
            if transposed:
                product[columns] = block.T.dot(V[rows])
            else:
                product[rows] = block.dot(V[columns])

    def _multiply_by_loop(
        self, V: Array, product: Array, transposed: bool, block_slice: slice
    ) -> None:
        # The loop computes both products, and the buffers serve the unneeded one.
        add_products = compile_stored_products(self._dtype)
        blocks = self._blocks[block_slice]
        zeros, unused = np.zeros((2, max(max(block.shape) for block, _, _ in blocks)))
        for v, out in zip(V.T, product.T, strict=True):
            for block, rows, columns in blocks:
                if transposed:
                    add_products(block, zeros, v[rows], unused, out[columns])
                else:
                    add_products(block, v[columns], zeros, out[rows], unused)


def multiply_packed(packed: PackedSymmetricMatrix, V: Array) -> Array:
    """Return ``packed @ V`` in float64, for V of shape (n_samples, n_vectors)."""
    if should_compile_products(V):
        return _multiply_vector(packed, np.ascontiguousarray(V[:, 0], float))[:, None]
    if packed.dtype == np.float64:
        return packed @ V
    # The scaling keeps each vector within the range of float32.
    maxima = backend.compute_max(abs(V), axis=0) + np.finfo(float).tiny
    scales = backend.move_like(maxima, V)
    return packed @ backend.astype(V / scales, np.float32) * scales


def _multiply_vector(packed: PackedSymmetricMatrix, v: Array) -> Array:
    def multiply_panels(row_slices: list[slice]) -> Array:
        product = np.zeros(len(v))
        for rows in iterate_until_cancelled(row_slices):
            left = slice(0, rows.start)
            # The transpose of a column-major block is C-contiguous.
            block = packed.get_block(rows, left).T
            add_stored_products(block, v[rows], v[left], product[left], product[rows])
            block = packed.get_block(rows, rows).T
            unused = np.zeros(get_slice_length(rows))
            add_stored_products(block, v[rows], v[rows], unused, product[rows])
        return product

    groups = balance_chunks(packed.row_slices, get_thread_count())
    return reduce(iadd, run_tasks(multiply_panels, groups))
