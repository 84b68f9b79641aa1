"""Matrix-free kernel products: evaluate one tile of K at a time, and multiply by it.

Fitting and prediction share the loop in `accumulate_product`, and `multiply_tile` is
the only function in which that loop evaluates the kernel.
"""

from collections.abc import Iterable, Sequence

from .._arrays.points import PreparedInputs
from .._compiled.tiles import multiply_dense
from .._linalg.tiling import make_lower_slices, make_tile_grid
from .._runtime import backend
from .._runtime.threads import iterate_until_cancelled
from .._typing import Array
from ..kernels.base import Kernel

#: Tiles that have the same rows: their row slice, and the column slice of each.
type TileRow = tuple[slice, Sequence[slice]]


def multiply_tile(
    kernel: Kernel,
    A: PreparedInputs,
    B: PreparedInputs,
    V: Array,
    U: Array | None = None,
) -> tuple[Array, Array | None]:
    """Return ``K @ V`` and ``K.T @ U`` for the tile K = k(A, B).

    V has shape (len(B), n_vectors) and U (len(A), n_vectors). If U is None, so is
    the second result.
    """
    if (tile := kernel.compile_block(A, B)) is not None:
        return tile.matmat(V, U)
    return multiply_dense(kernel.compute_block(A, B), V, U)


def accumulate_product(
    kernel: Kernel,
    A: PreparedInputs,
    B: PreparedInputs,
    tile_rows: Iterable[TileRow],
    V: Array,
    *,
    is_symmetric: bool,
) -> Array:
    """Return the contribution of some tiles of k(A, B) to ``k(A, B) @ V``.

    V has shape (len(B), n_vectors), and the result (len(A), n_vectors).
    ``is_symmetric`` requires ``A is B``. Each off-diagonal tile then also contributes
    its transpose, so ``tile_rows`` must list only one of the two.
    """
    product = backend.zeros(
        (len(A), V.shape[1]), order="F" if is_symmetric else "C", like=V
    )
    for row_slice, column_slices in tile_rows:
        row_inputs = A[row_slice]
        for column_slice in iterate_until_cancelled(column_slices):
            is_diagonal = is_symmetric and column_slice == row_slice
            column_inputs = row_inputs if is_diagonal else B[column_slice]
            U = V[row_slice, :] if is_symmetric and not is_diagonal else None
            row_product, column_product = multiply_tile(
                kernel, row_inputs, column_inputs, V[column_slice, :], U
            )
            product[row_slice, :] += row_product
            if column_product is not None:
                product[column_slice, :] += column_product
    return product


def multiply_symmetric_chunks(
    kernel: Kernel, inputs: PreparedInputs, chunks: Sequence[slice], V: Array
) -> Array:
    """Return the contribution of some chunks of one triangle of K to ``K @ V``.

    K is the Gram matrix of ``inputs``, and V has shape (n_samples, n_vectors). A
    chunk consists of its diagonal block and the tiles between it and earlier samples.
    The results for chunks that partition the samples sum to ``K @ V``.
    """
    tile_rows = [
        (row_slice, [chunk])
        for chunk in chunks
        for row_slice in [chunk, *make_lower_slices(chunk, kernel.tile_size)]
    ]
    return accumulate_product(kernel, inputs, inputs, tile_rows, V, is_symmetric=True)


class RectangularKernelOperator:
    """The matrix k(A, B), of shape (len(A), len(B)), which is never stored.

    Parameters
    ----------
    kernel : Kernel
        The kernel, in native form.
    inputs : PreparedInputs
        A, the inputs of the rows.
    column_inputs : PreparedInputs
        B. One of A and B must have been prepared with the other as its reference.
    """

    def __init__(
        self, kernel: Kernel, inputs: PreparedInputs, column_inputs: PreparedInputs
    ) -> None:
        self.kernel = kernel
        self.inputs = inputs
        self.column_inputs = column_inputs

    def matmat(self, V: Array) -> Array:
        """Return the product with V, of shape (len(B), n_vectors).

        It runs on the calling thread, since callers divide A or B among threads.
        """
        A, B = self.inputs, self.column_inputs
        if 0 < len(A) * len(B) <= self.kernel.tile_size:
            return multiply_tile(self.kernel, A, B, V)[0]
        row_slices, column_slices = make_tile_grid(
            (len(A), len(B)), self.kernel.tile_size
        )
        tile_rows = [(row_slice, column_slices) for row_slice in row_slices]
        return accumulate_product(self.kernel, A, B, tile_rows, V, is_symmetric=False)

    def __matmul__(self, V: Array) -> Array:
        return self.matmat(V)
