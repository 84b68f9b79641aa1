"""Accelerated randomly pivoted Cholesky (Epperly, Tropp and Webber, 2024)."""

from collections.abc import Callable

import numpy as np

from .._linalg import blas
from .._linalg.dense import compute_squared_norms
from .._linalg.tiling import get_max_task_rows, make_slices, split_evenly
from .._runtime import backend
from .._runtime.memory import MemoryBudget
from .._runtime.progress import track_progress
from .._runtime.threads import open_thread_pool, run_tasks
from .._typing import Array
from ..kernels.capabilities import count_finite_features
from ..operators import KernelOperator, NotPositiveSemidefiniteError
from .basis import CholeskyBasis

#: The pivots proposed in one block. It is fixed, so the seed determines the result.
MAX_PROPOSALS = 128
# A last block proposes twice the remaining pivots and this many, for the rejections.
_N_EXTRA_PROPOSALS = 8
# Growing to full rank doubles the rank and adds this, so that it takes few steps.
_RANK_INCREMENT = 256
#: Small pivots are assumed not to amplify round-off by more than this factor.
MAX_ERROR_AMPLIFICATION = 1e6
# The relative error of a kernel value, in units of the kernel's machine epsilon.
_KERNEL_ERROR_ULPS = 4
# Fewer rows of the factor are not worth a thread.
_MIN_TASK_ROWS = 512
# Up to this many samples per pivot, a K that fits in one tile is evaluated at once.
# That takes fewer kernel values than the columns and the blocks of proposals do.
_MAX_DENSE_SAMPLES_PER_PIVOT = 2.5
# The order of the residual submatrix that is tested for negative eigenvalues.
_PSD_CHECK_SIZE = 256


class PivotedCholesky(CholeskyBasis):
    """A growing factorization K ≈ F Fᵀ, with random pivots.

    A sample becomes the next pivot with probability proportional to its weight times
    its residual diagonal. Column j of F holds the values of ψⱼ, where the ψⱼ are an
    orthonormal basis of the span of k(·, x) over the pivots x.

    Parameters
    ----------
    gram : KernelOperator
        The matrix K, of shape (n_samples, n_samples).
    weights : ndarray of shape (n_samples,)
        The sample weights.
    rng : RandomState
        The generator of the pivots.

    Attributes
    ----------
    pivots : ndarray of shape (rank,)
        The indices of the pivots, in order.
    residual_diagonal : ndarray of shape (n_samples,)
        The diagonal of K − F Fᵀ, with entries at the round-off level set to 0.
    """

    def __init__(
        self, gram: KernelOperator, weights: Array, rng: np.random.RandomState
    ) -> None:
        self.gram = gram
        self.pivots = np.arange(0)
        self.residual_diagonal = gram.diagonal.copy()
        self._weights = weights
        self._rng = rng
        device = gram.kernel.get_device(gram.inputs)
        self._buffer = backend.empty((len(gram), 0), order="F", like=device)
        self._dense_gram: Array | None = None
        self._min_residuals = gram.rank_rtol * gram.diagonal
        self._max_rank = min(len(gram), count_finite_features(gram.kernel, gram.inputs))
        self._zero_negligible_residuals()

    @classmethod
    def from_full_rank(
        cls, gram: KernelOperator, budget: MemoryBudget
    ) -> PivotedCholesky:
        """Factorize K to its numerical rank, with equal weights and a fixed seed."""
        cholesky = cls(gram, np.ones(len(gram)), np.random.RandomState(0))
        operation = f"A Cholesky factor on {len(gram):,} samples"
        cholesky.grow_to_full_rank(budget, operation, "use fewer")
        return cholesky

    @property
    def rank(self) -> int:
        """The current number of pivots."""
        return len(self.pivots)

    @property
    def factor(self) -> Array:
        """F, of shape (n_samples, rank)."""
        return self._buffer[:, : self.rank]

    @property
    def residual_trace(self) -> float:
        """The weighted trace of K − F Fᵀ. It is 0 at the numerical rank."""
        return float(self._weights @ self.residual_diagonal)

    def get_cholesky_factor(self) -> Array:
        return backend.take(self.factor, self.pivots)

    def reserve_columns(self, rank: int) -> None:
        """Allocate ``rank`` columns, so that growing to that rank copies nothing."""
        rank = int(min(rank, self._max_rank))
        if rank > self._buffer.shape[1]:
            buffer = backend.empty((len(self.gram), rank), order="F", like=self._buffer)
            buffer[:, : self.rank] = self.factor
            self._buffer = buffer

    def release_memory(self) -> None:
        """Free the factor. The object must not be used afterward."""
        del self._buffer

    def grow_to_rank(self, rank: int) -> None:
        """Add pivots up to ``rank``, or up to the numerical rank of K."""
        self.reserve_columns(rank)
        max_dense_samples = min(
            _MAX_DENSE_SAMPLES_PER_PIVOT * (rank - self.rank),
            self.gram.kernel.tile_size**0.5,
        )
        blocks = iter(lambda: self.rank < rank and self.residual_trace > 0, False)
        with open_thread_pool():
            if len(self.gram) <= max_dense_samples and self._max_rank >= rank:
                self._dense_gram = self.gram.to_dense()
            for _ in track_progress(blocks, "Pivots"):
                max_pivots = int(min(rank, self._max_rank)) - self.rank
                pivots, L = self._draw_pivots(max_pivots)
                self._append_columns(pivots, L)
        if not self.gram.kernel.is_known_psd:
            self._check_residual_psd()
        self._dense_gram = None

    def grow_to_full_rank(
        self, budget: MemoryBudget, operation: str, remedy: str
    ) -> None:
        """Add pivots up to the numerical rank of K, or raise `MemoryLimitError`."""
        while self.residual_trace > 0:
            rank = min(2 * self.rank + _RANK_INCREMENT, len(self.gram))
            n_bytes = self.gram.estimate_memory(columns=rank + self.rank)
            budget.check_fits(n_bytes, operation, remedy)
            self.grow_to_rank(rank)

    def _compute_kernel_block(self, indices: Array) -> Array:
        """Return the principal submatrix of K at ``indices``."""
        if self._dense_gram is not None:
            return backend.take(backend.take(self._dense_gram, indices), indices, 1)
        inputs = self.gram.inputs[indices]
        return self.gram.kernel.compute_block(inputs, inputs)

    def _compute_residual_block(self, indices: Array) -> Array:
        """Return the principal submatrix of K − F Fᵀ at ``indices``."""
        F = backend.take(self.factor, indices)
        return backend.to_numpy(self._compute_kernel_block(indices) - F @ F.T)

    def _draw_pivots(self, max_pivots: int) -> tuple[Array, Array]:
        """Return new pivots, and the Cholesky factor of their residual block.

        Rejection sampling gives them the distribution of pivots drawn one at a time.
        """
        residuals, diagonal = self.residual_diagonal, self.gram.diagonal
        n_proposals = min(MAX_PROPOSALS, 2 * max_pivots + _N_EXTRA_PROPOSALS)
        proposal_draws, acceptance_draws = self._rng.random_sample((2, n_proposals))
        cumulative = np.cumsum(self._weights * residuals)
        cumulative /= cumulative[-1]
        proposals = cumulative.searchsorted(proposal_draws, side="right")

        block = self._compute_residual_block(proposals)
        block_residuals = block.diagonal()
        round_off = self._estimate_round_off(proposals, block_residuals)
        is_negligible = block_residuals <= round_off
        if is_negligible.all():  # then so are all residuals of that relative size
            rtol = (residuals[proposals] / diagonal[proposals]).max()
            residuals[residuals <= rtol * diagonal] = 0
        residuals[proposals[is_negligible]] = 0

        thresholds = np.maximum(acceptance_draws * block_residuals, round_off)
        accepted, L = accept_proposals(block, thresholds, max_pivots)
        return proposals[accepted], L

    def _estimate_round_off(self, indices: Array, residuals: Array) -> Array:
        """Return the error in the residuals at ``indices``.

        Small pivots amplify it: by Σⱼ cⱼ² k(tⱼ, tⱼ), where the c are the coefficients
        of a sample's projection on the pivots t.
        """
        minima = self._min_residuals[indices]
        if self.rank == 0 or (residuals > MAX_ERROR_AMPLIFICATION * minima).all():
            return minima
        coef = self.compute_dual_coef(backend.take(self.factor, indices).T)
        pivot_diagonal = backend.move_like(self.gram.diagonal[self.pivots], coef)
        amplification = backend.to_numpy(pivot_diagonal @ coef**2)
        kernel_rtol = _KERNEL_ERROR_ULPS * self.gram.kernel.machine_epsilon
        return minima + kernel_rtol * amplification

    def _append_columns(self, pivots: Array, L: Array) -> None:
        """Append the columns ``(K[:, pivots] - F @ F[pivots].T) @ inv(L).T`` to F."""
        if len(pivots) == 0:
            return
        F = self.factor
        F_pivots = backend.ensure_order(backend.take(F, pivots), "F")
        new_columns = self._buffer[:, self.rank : self.rank + len(pivots)]
        fill_columns = self._make_column_filler(pivots, F_pivots, L)

        def fill_chunk(chunk: slice) -> None:
            G = new_columns[chunk, :]
            fill_columns(chunk, F[chunk, :], G)
            self.residual_diagonal[chunk] -= compute_squared_norms(G)

        chunks = split_evenly(new_columns.shape[0], _MIN_TASK_ROWS, get_max_task_rows())
        run_tasks(fill_chunk, chunks, threaded=self.gram.kernel.is_thread_safe)
        # These rows are known exactly, which keeps the factor on the pivots triangular.
        backend.assign_at(new_columns, self.pivots, 0.0)
        backend.assign_at(new_columns, pivots, L)
        self.pivots = np.concatenate([self.pivots, pivots])
        self._zero_negligible_residuals()

    def _make_column_filler(
        self, pivots: Array, F_pivots: Array, L: Array
    ) -> Callable[[slice | Array, Array, Array], None]:
        """Return a function of some indices, their rows F, and an output G.

        It sets ``G = (K[indices, pivots] - F @ F_pivots.T) @ inv(L).T``.
        """
        kernel, inputs, K = self.gram.kernel, self.gram.inputs, self._dense_gram
        pivot_inputs = inputs[pivots] if K is None else None

        def fill_columns(indices: slice | Array, F: Array, G: Array) -> None:
            if K is not None:
                G[...] = backend.take(backend.take(K, pivots), indices, 1).T
            else:
                row_inputs = inputs[indices]
                for tile in make_slices(G.shape[0], kernel.tile_size // len(pivots)):
                    G[tile, :] = kernel.compute_block(pivot_inputs, row_inputs[tile]).T
            blas.gemm_update(G, F, F_pivots)
            blas.solve_triangular_right(G, L, transposed=True)

        return fill_columns

    def _zero_negligible_residuals(self) -> None:
        residuals = self.residual_diagonal
        if not self.gram.kernel.is_known_psd:
            self._check_nonnegative(residuals.min())
        residuals[residuals <= self._min_residuals] = 0
        residuals[self.pivots] = 0
        if self.rank >= self._max_rank:
            residuals[:] = 0

    def _check_residual_psd(self) -> None:
        """Test a submatrix of K − F Fᵀ, which is positive semidefinite if K is."""
        n_samples = len(self.gram)
        indices = np.arange(0, n_samples, n_samples // _PSD_CHECK_SIZE + 1)
        eigenvalues = np.linalg.eigvalsh(self._compute_residual_block(indices))
        self._check_nonnegative(eigenvalues[0])

    def _check_nonnegative(self, value: float) -> None:
        kernel = self.gram.kernel
        if value < -(kernel.machine_epsilon**0.5) * abs(self.gram.diagonal).max():
            raise NotPositiveSemidefiniteError(kernel)


def accept_proposals(
    block: Array, thresholds: Array, max_pivots: int
) -> tuple[list[int], Array]:
    """Eliminate, in order, each proposal whose residual still exceeds its threshold.

    ``block`` is K − F Fᵀ on the proposals. Returns the indices of at most
    ``max_pivots`` of them, and the column-major Cholesky factor of their submatrix.
    """
    residuals = block.diagonal().copy()
    accepted: list[int] = []
    Lt = np.empty_like(block)
    for j, threshold in enumerate(thresholds.tolist()):
        if (residual := residuals.item(j)) > threshold:
            column = Lt[len(accepted)]
            previous = Lt[: len(accepted)]
            np.subtract(block[j], previous[:, j].dot(previous), out=column)
            column /= residual**0.5
            residuals -= column * column
            accepted.append(j)
            if len(accepted) == max_pivots:
                break
    return accepted, np.asfortranarray(np.tril(Lt[: len(accepted), accepted].T))
