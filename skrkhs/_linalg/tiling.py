"""Assemble and multiply matrices one cache-sized tile at a time.

Products use ``dot`` instead of ``@``, which holds the GIL when the result is small, and
is several times slower on a single column.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np

from .._runtime import backend
from .._runtime.allocator import raise_malloc_thresholds
from .._runtime.progress import track_progress
from .._runtime.threads import (
    can_run_in_parallel,
    get_thread_count,
    iterate_until_cancelled,
    run_tasks,
)
from .._typing import Array

#: ``get_block(rows, columns)`` returns that block of a matrix.
type BlockFunction = Callable[[slice, slice], Array]

#: The number of elements in a tile: 2 MB, which stays in cache between NumPy calls,
#: and is large enough that threads seldom contend for the GIL.
TILE_ELEMENTS = 2**18
#: The number of elements below which starting a thread costs more than it saves.
MIN_PARALLEL_ELEMENTS = 2**17
#: The number of rows in a chunk of a tall matrix.
CHUNK_ROWS = 1024
# A shorter chunk of a cross product does not amortize a task.
_MIN_CHUNK_ROWS = 256
# Memory-bound passes over a symmetric matrix need more elements to gain from threads.
_MIN_PARALLEL_SYMMETRIC_ELEMENTS = 8 * MIN_PARALLEL_ELEMENTS
# A thread's part of a product of rows needs this many columns and multiply-adds.
_MIN_TASK_COLUMNS, _MIN_TASK_MULTIPLICATIONS = 256, 2**24
# The number of float64 elements in a 4 kB memory page, and in a cache line.
_PAGE_ELEMENTS, _CACHE_LINE_ELEMENTS = 512, 8
# A symmetric matrix's tiles lose one element in this many, so that their width is not
# a power of two either.
_TILE_REDUCTION_DIVISOR = 18
# The most chunks in one task.
_MAX_TASK_CHUNKS = 4
# The number of chunks that each thread accumulates between progress bar updates.
_CHUNKS_PER_BATCH = 8


def get_tile_size() -> int:
    """Return `TILE_ELEMENTS`, scaled for the device of the current call."""
    return TILE_ELEMENTS * backend.get_tile_scale() ** 2


def get_chunk_rows() -> int:
    """Return `CHUNK_ROWS`, scaled for the device of the current call."""
    return CHUNK_ROWS * backend.get_tile_scale()


def get_max_task_rows() -> int:
    """Return the most rows in a task; more would balance the threads poorly."""
    return _MAX_TASK_CHUNKS * get_chunk_rows()


def make_slices(stop: int, step: int) -> list[slice]:
    """Split ``range(stop)`` into consecutive slices of length at most ``step``."""
    step = max(step, 1)
    return [slice(start, min(start + step, stop)) for start in range(0, stop, step)]


def expand_ranges(starts: Array, sizes: Array) -> Array:
    """Return the concatenation of ``range(start, start + size)`` for each pair."""
    offsets = np.cumsum(sizes) - sizes
    return np.arange(sizes.sum()) + np.repeat(starts - offsets, sizes)


def split_evenly(
    stop: int, min_length: int, max_length: int | None = None
) -> list[slice]:
    """Split ``range(stop)`` into slices of equal length, to divide among the threads.

    The length is at most ``max_length``. Subject to that, there is one slice for each
    thread, or fewer if they would be shorter than ``min_length``.
    """
    n_slices = stop // max(min_length, 1)
    n_slices = 1 if n_slices < 2 else min(n_slices, get_thread_count())
    if max_length is not None and n_slices * max_length < stop:
        n_slices *= -(-stop // (n_slices * max_length))
    return make_slices(stop, -(-stop // n_slices))


def get_slice_length(index_slice: slice) -> int:
    """Return the length of a slice with explicit bounds and unit step."""
    return index_slice.stop - index_slice.start


def make_tile_grid(
    shape: tuple[int, int], tile_size: int
) -> tuple[list[slice], list[slice]]:
    """Return the row and column slices of near-square tiles of ``tile_size``."""
    n_rows, n_columns = shape
    side = int(tile_size**0.5)
    height = min(n_rows, max(side, tile_size // max(n_columns, 1)))
    width = tile_size // max(height, 1)
    return make_slices(n_rows, height), make_slices(n_columns, width)


def make_lower_slices(rows: slice, tile_size: int) -> list[slice]:
    """Return the column slices of the tiles left of the diagonal block of ``rows``."""
    return make_slices(rows.start, tile_size // get_slice_length(rows))


def assemble_matrix(
    get_block: BlockFunction,
    shape: tuple[int, int],
    tile_size: int,
    threaded: bool = True,
    like: Any = None,
) -> Array:
    """Return the dense matrix of ``shape`` whose blocks ``get_block`` returns."""
    matrix, size = backend.empty(shape, like=like), shape[0] * shape[1]
    raise_malloc_thresholds(size)
    row_slices, column_slices = make_tile_grid(shape, tile_size)

    def fill_rows(rows: slice) -> None:
        for columns in iterate_until_cancelled(column_slices):
            matrix[rows, columns] = get_block(rows, columns)

    run_tasks(fill_rows, row_slices, threaded=threaded and size > MIN_PARALLEL_ELEMENTS)
    return matrix


def assemble_symmetric(
    get_blocks: Callable[[slice, slice], Iterable[Array]],
    shape: tuple[int, int],
    tile_size: int,
    threaded: bool = True,
    like: Any = None,
) -> Array:
    """Return a stack of symmetric matrices, evaluating only their lower triangles.

    ``shape`` is (n_matrices, n), and ``get_blocks(rows, columns)`` yields that block of
    each n × n matrix.
    """
    n_matrices, n = shape
    stack = backend.empty((n_matrices, n, n), like=like)
    xp = backend.get_namespace(stack)
    raise_malloc_thresholds(n_matrices * n * n)
    # Rows whose length is a power of two share cache lines, and transpose slowly.
    height = int(tile_size**0.5) // 2
    if tile_size < n * n:
        height -= _CACHE_LINE_ELEMENTS
    tile_size -= tile_size // _TILE_REDUCTION_DIVISOR

    def fill_rows(rows: slice) -> None:
        indices = backend.move_like(np.arange(get_slice_length(rows)), stack)
        is_lower = indices[:, None] >= indices
        for i, block in zip(range(n_matrices), get_blocks(rows, rows), strict=True):
            stack[i, rows, rows] = xp.where(is_lower, block, block.T)
        for columns in make_lower_slices(rows, tile_size):
            blocks = get_blocks(rows, columns)
            for i, block in zip(range(n_matrices), blocks, strict=True):
                stack[i, rows, columns], stack[i, columns, rows] = block, block.T

    if n * n > _MIN_PARALLEL_SYMMETRIC_ELEMENTS and get_thread_count() > 1:
        # Touch each 4 kB page first, so that threads do not fault on the same page.
        pages = stack.reshape(-1)[::_PAGE_ELEMENTS]
        run_tasks(
            lambda page_slice: pages[page_slice].fill(0), split_evenly(len(pages), 1)
        )
    run_tasks(
        fill_rows,
        make_slices(n, height)[::-1],
        threaded=threaded and n * n > MIN_PARALLEL_ELEMENTS,
    )
    return stack


def symmetric_matmul(
    get_block: BlockFunction,
    row_slices: list[slice],
    V: Array,
    tile_size: int,
    threaded: bool = True,
) -> Array:
    """Multiply a symmetric matrix by V, reading each tile of one triangle once."""
    if len(row_slices) == 1:
        return backend.dot(get_block(row_slices[0], row_slices[0]), V)
    raise_malloc_thresholds(V.shape[0] ** 2)
    is_large = V.shape[0] ** 2 > _MIN_PARALLEL_SYMMETRIC_ELEMENTS
    thread_chunks = balance_chunks(row_slices, get_thread_count() if is_large else 1)
    partial_products = run_tasks(
        lambda chunks: partial_symmetric_matmul(get_block, chunks, V, tile_size),
        thread_chunks,
        threaded=threaded,
    )
    return backend.ensure_order(reduce(iadd, partial_products).T, "C")


def balance_chunks(row_slices: list[slice], n_groups: int) -> list[list[slice]]:
    """Assign a triangle's ``row_slices`` to at most ``n_groups`` groups of equal cost.

    The assignment is static, so that round-off does not depend on thread timing.
    """
    groups: list[list[slice]] = [[] for _ in row_slices[:n_groups]]
    for rows in reversed(row_slices):
        min(groups, key=lambda group: sum(chunk.stop for chunk in group)).append(rows)
    return groups


def partial_symmetric_matmul(
    get_block: BlockFunction, row_slices: list[slice], V: Array, tile_size: int
) -> Array:
    """Return the terms of (K V)ᵀ from ``row_slices`` of K's lower triangle.

    Each off-diagonal tile contributes both itself and its transpose.
    """
    # If V has few columns, BLAS is 1.5 times as fast on the transposed product.
    product = backend.zeros(V.shape[::-1], like=V)
    for rows in row_slices:
        product[:, rows] += backend.dot(V[rows, :].T, get_block(rows, rows).T)
        for columns in iterate_until_cancelled(make_lower_slices(rows, tile_size)):
            values = get_block(rows, columns)
            product[:, rows] += backend.dot(V[columns, :].T, values.T)
            product[:, columns] += backend.dot(V[rows, :].T, values)
    return product


def accumulate_chunks(
    add_chunk: Callable[[slice, list[Array]], None],
    row_slices: list[slice],
    shapes: Sequence[tuple[int, ...]],
    label: str | None = None,
    threaded: bool = True,
    like: Any = None,
) -> list[Array]:
    """Return column-major sums of ``shapes``, updated by ``add_chunk(rows, sums)``.

    Each thread has its own sums and a fixed subset of ``row_slices``, so that round-off
    does not depend on thread timing.
    """
    n_threads = min(get_thread_count() if threaded else 1, len(row_slices))
    sums = [
        [backend.zeros(shape, order="F", like=like) for shape in shapes]
        for _ in range(n_threads)
    ]

    def accumulate_task(task: tuple[list[slice], list[Array]]) -> None:
        thread_slices, thread_sums = task
        for rows in iterate_until_cancelled(thread_slices):
            add_chunk(rows, thread_sums)

    batches = make_slices(len(row_slices), _CHUNKS_PER_BATCH * n_threads)
    for batch in track_progress(batches, label):
        tasks = [(row_slices[batch][i::n_threads], sums[i]) for i in range(n_threads)]
        run_tasks(accumulate_task, tasks)
    return [reduce(iadd, thread_sums) for thread_sums in zip(*sums, strict=True)]


def make_cross_product_chunks(n_rows: int) -> list[slice]:
    """Return the row slices in which to accumulate the products of a tall matrix."""
    return split_evenly(n_rows, _MIN_CHUNK_ROWS, get_chunk_rows())


def compute_cross_product(
    get_rows: Callable[[slice], Array], shape: tuple[int, int], like: Any = None
) -> Array:
    """Return ZᵀZ for a tall matrix Z, where ``get_rows(rows)`` returns ``Z[rows]``."""
    n_rows, n_columns = shape

    def add_chunk(rows: slice, sums: list[Array]) -> None:
        Z = get_rows(rows)
        sums[0] += (Z.T @ Z).T

    chunks = make_cross_product_chunks(n_rows)
    (total,) = accumulate_chunks(add_chunk, chunks, [(n_columns, n_columns)], like=like)
    return total.T


def compute_row_products(A: Array, B: Array) -> Array:
    """Return A Bᵀ. Idle threads divide the columns, if there are many.

    A small matrix is a single tile, so its rows give the threads no work.
    """
    n_products, n_columns = A.shape[0] * B.shape[0], A.shape[1]
    min_columns = max(_MIN_TASK_MULTIPLICATIONS // (n_products + 1), _MIN_TASK_COLUMNS)
    is_wide_tile = n_columns >= 2 * min_columns and n_products <= TILE_ELEMENTS
    if not (is_wide_tile and can_run_in_parallel()):
        return A @ B.T
    column_slices = split_evenly(n_columns, min_columns)
    products = run_tasks(lambda columns: A[:, columns] @ B[:, columns].T, column_slices)
    return reduce(iadd, products)


def parallel_matmul(Z: Array, V: Array) -> Array:
    """Return Z V for a tall matrix Z."""
    product = backend.empty((Z.shape[0], V.shape[1]), like=Z)
    V, matmul = backend.move_like(V, Z), backend.get_ufuncs(Z).matmul
    min_rows = MIN_PARALLEL_ELEMENTS // max(Z.shape[1], 1)
    row_slices = split_evenly(Z.shape[0], min_rows, get_max_task_rows())
    run_tasks(lambda rows: matmul(Z[rows, :], V, out=product[rows, :]), row_slices)
    return product


def parallel_rmatmul(Z: Array, V: Array) -> Array:
    """Return Zᵀ V for a tall, column-major matrix Z."""
    column_slices = split_evenly(
        Z.shape[1], MIN_PARALLEL_ELEMENTS // (Z.shape[0] * V.shape[1])
    )
    products = run_tasks(lambda columns: backend.dot(Z[:, columns].T, V), column_slices)
    return backend.move_like(
        backend.concatenate([np.empty((0, V.shape[1])), *products]), Z
    )
