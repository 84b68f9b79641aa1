"""Random pivots for a caller that needs their Cholesky factor, but not all of F.

Updating F for each pivot costs n r² in all. Residuals only decrease, so those of an
earlier rank bound the current ones, and rejection sampling from them draws pivots with
the same distribution. It computes only the rows of F at the proposals, and F is brought
up to date only when so many are rejected that this is cheaper.
"""

import numpy as np

from .._linalg.dense import compute_squared_norms
from .._linalg.tiling import make_slices, split_evenly
from .._runtime import backend
from .._runtime.threads import open_thread_pool, run_tasks
from .._typing import Array
from .pivoted_cholesky import (
    MAX_ERROR_AMPLIFICATION,
    MAX_PROPOSALS,
    PivotedCholesky,
    accept_proposals,
)

# Below this rank, or this many samples per pivot, deferring saves too little.
_MIN_RANK, _MIN_SAMPLES_PER_PIVOT = 512, 4
# F is updated if less than this fraction of the proposals survives the bounds, unless
# the remaining pivots need fewer proposals than the next fraction of n.
_MIN_SURVIVAL_RATE, _MAX_PROPOSAL_FRACTION = 0.3, 0.1
# With fewer pivots between two updates, the residuals fall too fast to serve as bounds
# or are near round-off, and the remaining pivots are not deferred.
_MIN_DEFERRED_PIVOTS = 2 * MAX_PROPOSALS
# A block of proposals is expected to keep this many after the first rejections.
_N_SURVIVORS = 2 * MAX_PROPOSALS
# Fewer proposals are not worth a thread.
_MIN_TASK_ROWS = 64


class DeferredPivotedCholesky(PivotedCholesky):
    """A `PivotedCholesky` that can also select pivots without completing F."""

    def select_pivots(self, rank: int) -> tuple[Array, Array]:
        """Return up to ``rank`` pivots, and the Cholesky factor of K on them.

        The attributes then describe only the first pivots.
        """
        rank = int(min(rank, self._max_rank))
        if (
            rank < _MIN_RANK
            or len(self.gram) < _MIN_SAMPLES_PER_PIVOT * rank
            or not self.gram.kernel.is_known_psd  # its checks need all residuals
            or backend.is_device_array(self.factor)
        ):
            self.grow_to_rank(rank)
        self.reserve_columns(rank)
        with open_thread_pool():
            while self.rank < rank and self.residual_trace > 0:
                pivots, L = self._draw_deferred_pivots(rank)
                if len(pivots) == rank:
                    return pivots, L
                start = self.rank
                for block in make_slices(len(pivots) - start, 2 * MAX_PROPOSALS):
                    rows = slice(start + block.start, start + block.stop)
                    self._append_columns(pivots[rows], L[rows, rows])
                if self.rank < start + _MIN_DEFERRED_PIVOTS:
                    self.grow_to_rank(rank)
        return self.pivots, self.get_cholesky_factor()

    def _draw_deferred_pivots(self, rank: int) -> tuple[Array, Array]:
        """Extend the pivots toward ``rank`` while few are rejected, with F unchanged.

        Returns all pivots, and their Cholesky factor in the top left of a column-major
        (rank, rank) matrix.
        """
        gram, pivots, bounds = self.gram, self.pivots, self.residual_diagonal
        L = np.zeros((rank, rank), order="F")
        L[: self.rank, : self.rank] = self.get_cholesky_factor()
        cumulative = np.cumsum(self._weights * bounds)
        cumulative /= cumulative[-1]
        # Above this, a residual is accurate without an estimate of its round-off.
        min_residuals = MAX_ERROR_AMPLIFICATION * self._min_residuals
        max_proposals = _MAX_PROPOSAL_FRACTION * len(gram)
        survival_rate = 1.0
        while n_remaining := rank - len(pivots):
            if survival_rate < min(_MIN_SURVIVAL_RATE, n_remaining / max_proposals):
                break
            n_survivors = min(_N_SURVIVORS, 2 * n_remaining + _MIN_TASK_ROWS)
            n_proposals = int(min(n_survivors / survival_rate, max_proposals)) + 1
            proposal_draws, acceptance_draws = self._rng.random_sample((2, n_proposals))
            proposals = cumulative.searchsorted(proposal_draws, side="right")
            thresholds = np.maximum(
                acceptance_draws * bounds[proposals], min_residuals[proposals]
            )
            F = self._compute_factor_rows(proposals, pivots, L)
            residuals = gram.diagonal[proposals] - compute_squared_norms(F)
            survivors = np.flatnonzero(residuals > thresholds)
            if len(survivors) == 0:
                break
            survival_rate = len(survivors) / n_proposals

            proposals, F = proposals[survivors], F[survivors]
            block = self._compute_kernel_block(proposals) - F @ F.T
            accepted, block_factor = accept_proposals(
                block, thresholds[survivors], n_remaining
            )
            if not accepted:
                break
            rows = slice(len(pivots), len(pivots) + len(accepted))
            L[rows, : rows.start], L[rows, rows] = F[accepted], block_factor
            pivots = np.concatenate([pivots, proposals[accepted]])
        return pivots, L

    def _compute_factor_rows(self, indices: Array, pivots: Array, L: Array) -> Array:
        """Return the rows of F at ``indices``, for ``pivots`` with the factor L."""
        stored, deferred = slice(self.rank), slice(self.rank, len(pivots))
        F = np.empty((len(indices), len(pivots)), order="F")
        F[:, stored] = self.factor[indices]
        if len(pivots) == self.rank:
            return F
        fill_columns = self._make_column_filler(
            pivots[deferred], L[deferred, stored], L[deferred, deferred]
        )

        def fill_chunk(chunk: slice) -> None:
            fill_columns(indices[chunk], F[chunk, stored], F[chunk, deferred])

        chunks = split_evenly(len(indices), _MIN_TASK_ROWS)
        run_tasks(fill_chunk, chunks, threaded=self.gram.kernel.is_thread_safe)
        return F
