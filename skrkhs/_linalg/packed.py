"""Block-packed storage of a symmetric matrix, and its Cholesky factorization."""

from collections.abc import Callable
from itertools import combinations
from threading import Event
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy.linalg.lapack import dpotrs

from .._runtime import backend
from .._runtime.threads import iterate_until_cancelled, open_thread_pool, run_tasks
from .._typing import Array
from . import blas
from .dense import add_to_diagonal
from .tiling import (
    MIN_PARALLEL_ELEMENTS,
    TILE_ELEMENTS,
    BlockFunction,
    get_slice_length,
    get_tile_size,
    make_lower_slices,
    make_slices,
    split_evenly,
    symmetric_matmul,
)

# Tall panels multiply faster; short ones balance the load and store less padding.
_MIN_PANEL_HEIGHT, _MAX_PANEL_HEIGHT = 256, 768
# Between those bounds, the height grows by one step for each 11 in the root of n.
_PANEL_HEIGHT_STEP, _SQRT_ORDER_PER_STEP = 64, 11
# Triangular solves with fewer right-hand sides do not amortize a task.
_MIN_ROWS_PER_THREAD, _MIN_TARGETS_PER_THREAD = 32, 64
# Neither does a product with part of a panel that has fewer multiplications.
_MIN_TASK_MULTIPLICATIONS = 4 * MIN_PARALLEL_ELEMENTS


def _get_panel_height(n: int) -> int:
    height = _PANEL_HEIGHT_STEP * round(n**0.5 / _SQRT_ORDER_PER_STEP)
    min_height = _MIN_PANEL_HEIGHT * backend.get_tile_scale()
    return max(min(height, _MAX_PANEL_HEIGHT), min_height)


def _make_panel_slices(n: int) -> list[slice]:
    return make_slices(n, _get_panel_height(n))


class PackedSymmetricMatrix:
    """The lower triangle of a symmetric n × n matrix, in about n² / 2 elements.

    A panel stores consecutive rows, from the first column to the end of their diagonal
    block. It is column-major, so every block is contiguous.
    """

    def __init__(self, n: int, dtype: DTypeLike, like: Any = None) -> None:
        self.row_slices = _make_panel_slices(n)
        self.dtype = np.dtype(dtype)
        self._is_threaded = n * n > 2 * MIN_PARALLEL_ELEMENTS
        # One allocation, so that it gets huge pages and is freed at once.
        buffer = backend.empty(self.count_entries(n), dtype, like=like)
        xp = backend.get_namespace(buffer)
        self._panels = {}
        for rows in self.row_slices:
            size = get_slice_length(rows) * rows.stop
            self._panels[rows.start] = xp.reshape(buffer[:size], (rows.stop, -1)).T
            buffer = buffer[size:]

    @staticmethod
    def count_entries(n: int) -> int:
        """Return the number of elements stored for an n × n matrix."""
        height = _get_panel_height(n)
        n_full_panels, n_remaining_rows = divmod(n, height)
        n_blocks = n_full_panels * (n_full_panels + 1) // 2
        return n_blocks * height**2 + n_remaining_rows * n

    def get_block(self, rows: slice, columns: slice) -> Array:
        """Return a view of ``columns`` in the panel ``rows``, one of `row_slices`."""
        return self._panels[rows.start][:, columns]

    def fill(
        self, get_values: BlockFunction, tile_size: int, threaded: bool = True
    ) -> None:
        """Copy a symmetric matrix from ``get_values``, in tiles of ``tile_size``."""

        def fill_panel(rows: slice) -> None:
            column_slices = [*make_lower_slices(rows, tile_size), rows]
            for columns in iterate_until_cancelled(column_slices):
                block = self.get_block(rows, columns)
                backend.copy_into(block, get_values(rows, columns))

        threaded = threaded and self._is_threaded
        run_tasks(fill_panel, self.row_slices[::-1], "Gram matrix", threaded=threaded)

    def add_to_diagonal(self, values: Array) -> None:
        """Add one value to each diagonal entry."""
        for rows in self.row_slices:
            add_to_diagonal(self.get_block(rows, rows), values[rows])

    def __matmul__(self, V: Array) -> Array:
        return symmetric_matmul(self.get_block, self.row_slices, V, 2 * get_tile_size())

    def factorize_cholesky(self, accept_pivots: Callable[[slice, Array], bool]) -> bool:
        """Overwrite the matrix A with L, where L Lᵀ = A; return whether it succeeded.

        It stops as soon as A is not positive definite, or ``accept_pivots(rows,
        pivots)`` is false for the values Lᵢᵢ² of a panel.
        """
        row_slices = self.row_slices
        if len(row_slices) == 1:
            return self._factorize_diagonal_block(row_slices[0], accept_pivots)
        # Step (i, j) computes block (i, j) of L. The last step of a panel also
        # factorizes its diagonal block, on which the next block column depends.
        steps = [(0, -1)]
        steps += [(i, j) for j, i in combinations(range(len(row_slices)), 2)]
        finished = {step: Event() for step in steps}
        failed = Event()

        def run_step(step: tuple[int, int]) -> None:
            i, j = step
            for dependency in [(i, j - 1), (j, j - 1)]:
                if j >= 0 and dependency in finished:
                    finished[dependency].wait()
            if j >= 0 and not failed.is_set():
                self._factorize_block(row_slices[i], row_slices[j])
            is_last = j == i - 1 and not failed.is_set()
            if is_last and not self._factorize_diagonal_block(
                row_slices[i], accept_pivots
            ):
                failed.set()
            finished[step].set()

        with open_thread_pool():
            try:
                run_tasks(
                    run_step, steps, "Cholesky factor", threaded=self._is_threaded
                )
                return not failed.is_set()
            finally:  # after Ctrl-C, no step may wait for one that was cancelled
                for event in [failed, *finished.values()]:
                    event.set()

    def _factorize_block(self, rows: slice, columns: slice) -> None:
        block, solved_columns = self.get_block(rows, columns), slice(0, columns.start)
        blas.gemm_update(
            block,
            self.get_block(rows, solved_columns),
            self.get_block(columns, solved_columns),
        )
        blas.solve_triangular_right(
            block, self.get_block(columns, columns), transposed=True
        )

    def _factorize_diagonal_block(
        self, rows: slice, accept_pivots: Callable[[slice, Array], bool]
    ) -> bool:
        block = self.get_block(rows, rows)
        if rows.start:
            blas.syrk_update(block, self.get_block(rows, slice(0, rows.start)))
        if not blas.factorize_cholesky(block):
            return False
        return accept_pivots(rows, backend.get_diagonal(block) ** 2)

    def extend(self, get_values: BlockFunction, noise: Array) -> bool:
        """Append rows to the Cholesky factor of A + diag(noise), up to ``len(noise)``.

        ``get_values`` returns blocks of A. If the extended matrix is not positive
        definite, this returns False and the factor must be discarded.
        """
        height = get_slice_length(_make_panel_slices(len(noise))[0])
        while (n_factorized := self.row_slices[-1].stop) < len(noise):
            # Fill a partial last panel first, so single rows do not each add a panel.
            last_rows = self.row_slices[-1]
            is_partial = get_slice_length(last_rows) < height
            panel_start = last_rows.start if is_partial else n_factorized
            stop = min(panel_start + height, len(noise))
            rows, n_new_rows = slice(n_factorized, stop), stop - n_factorized
            panel = np.zeros((stop - panel_start, stop), self.dtype, order="F")
            new_rows = np.empty((n_new_rows, stop), self.dtype, order="F")
            for columns in make_slices(stop, TILE_ELEMENTS // n_new_rows):
                new_rows[:, columns] = get_values(rows, columns)
            thread_slices = split_evenly(len(new_rows), _MIN_ROWS_PER_THREAD)
            chunks = [new_rows[chunk, :n_factorized] for chunk in thread_slices]
            run_tasks(self.solve_lower, chunks)
            diagonal_block = new_rows[:, n_factorized:]
            add_to_diagonal(diagonal_block, noise[rows])
            blas.syrk_update(diagonal_block, new_rows[:, :n_factorized])
            if not blas.factorize_cholesky(diagonal_block):
                return False
            panel[n_factorized - panel_start :] = new_rows
            if is_partial:
                partial_panel = self._panels[self.row_slices.pop().start]
                panel[: n_factorized - panel_start, :n_factorized] = partial_panel
            self.row_slices.append(slice(panel_start, rows.stop))
            self._panels[panel_start] = panel
        return True

    def solve_lower(self, B: Array, first: int = 0) -> Array:
        """Overwrite a column-major B with B L⁻ᵀ; ``B[:, :first]`` must be zero."""
        for columns in iterate_until_cancelled(self.row_slices):
            if columns.stop > first:
                solved_columns = slice(min(first, columns.start), columns.start)
                block = self.get_block(columns, solved_columns)
                if B.shape[0] == 1:  # a matrix product would first copy all of L
                    B[0, columns] -= backend.dot(block, B[0, solved_columns])
                else:
                    blas.gemm_update(B[:, columns], B[:, solved_columns], block)
                L = self.get_block(columns, columns)
                blas.solve_triangular_right(B[:, columns], L, transposed=True)
        return B

    def solve(self, B: Array) -> Array:
        """Return (L Lᵀ)⁻¹ B, once `factorize_cholesky` has run."""
        L = self._panels[0]
        is_small = (
            len(self.row_slices) == 1 and 0 < B.shape[1] < _MIN_TARGETS_PER_THREAD
        )
        if is_small and isinstance(L, np.ndarray) and L.dtype == np.float64:
            return np.ascontiguousarray(dpotrs(L, B, lower=True)[0])
        X = backend.copy(B, self.dtype)

        def multiply_solved(L: Array, rows: slice, columns: slice) -> Array:
            return backend.dot(L, X[columns, :])

        for rows in self.row_slices:
            for product in self._map_off_diagonal(rows, X, multiply_solved):
                X[rows, :] -= product
            self._solve_diagonal_block(rows, X, transposed=True)

        def subtract_solved(L: Array, rows: slice, columns: slice) -> None:
            X[columns, :] -= backend.dot(L.T, X[rows, :])

        for rows in reversed(self.row_slices):
            self._solve_diagonal_block(rows, X, transposed=False)
            self._map_off_diagonal(rows, X, subtract_solved)
        return backend.astype(X, np.float64)

    def _map_off_diagonal(
        self, rows: slice, X: Array, function: Callable[[Array, slice, slice], Any]
    ) -> list[Any]:
        """Map ``function`` over each thread's columns left of the diagonal block."""
        if rows.start == 0:
            return []
        min_columns = _MIN_TASK_MULTIPLICATIONS // (get_slice_length(rows) * X.shape[1])
        thread_slices = split_evenly(rows.start, min_columns)
        return run_tasks(
            lambda columns: function(self.get_block(rows, columns), rows, columns),
            thread_slices,
        )

    def _solve_diagonal_block(self, rows: slice, X: Array, transposed: bool) -> None:
        L = self.get_block(rows, rows)
        run_tasks(
            lambda targets: blas.solve_triangular_right(
                X[rows, targets].T, L, transposed=transposed
            ),
            split_evenly(X.shape[1], _MIN_TARGETS_PER_THREAD),
        )
