"""Select the kernel and alpha of fits within cells, on a few of those cells."""

from itertools import accumulate, pairwise
from typing import Any, NamedTuple

import numpy as np

from .._runtime.memory import MemoryBudget
from .._typing import Array
from ..kernels.expressions import convert_kernel
from .alpha_selection import (
    build_kernel_paths,
    compute_path_scores,
    find_best_index,
    make_alpha_grid,
)
from .blocks import SampleBlock, TuningData
from .search import HyperparameterSearch
from .search_spaces import SearchSpace

# The number of cells on which a kernel is learned, and of others that then judge it.
_N_TUNING_CELLS = 10
# More cells judge it if only a fraction of their samples is left out, down to this one.
_MIN_TEST_FRACTION = 0.25
# The fraction of a search space's max_iter. The stacking weights correct the rest.
_ITER_FRACTION = 0.6


class CellParameters(NamedTuple):
    """A kernel and its alpha, with any mean squared leave-one-out error."""

    kernel: Any
    alpha: float
    error: float = np.nan


class CellTuner(NamedTuple):
    """The settings of the searches, one for each partition.

    Attributes
    ----------
    kernel : kernel object
        The kernel of the fit whose residuals these are, which is always a candidate.
    n_features : int
        The number of columns that it takes.
    space : SearchSpace or None
        The space in which another candidate is learned.
    criterion : {"likelihood", "loo"}
        The criterion of that search, and for alpha.
    alpha_grid : ndarray or None
        The user's ``alphas``.
    budget : MemoryBudget
        The memory limit.
    """

    kernel: Any
    n_features: int
    space: SearchSpace | None
    criterion: str
    alpha_grid: Array | None
    budget: MemoryBudget

    def select_parameters(
        self,
        data: TuningData,
        cells: list[Array],
        min_gain: float,
        rng: np.random.Generator,
    ) -> CellParameters | None:
        """Return the best candidate, or None unless it explains ``min_gain`` of y²."""
        order = rng.permutation(len(cells))
        test_fraction = 1 if data.is_test is None else data.is_test.mean()
        n_test_cells = round(_N_TUNING_CELLS / max(test_fraction, _MIN_TEST_FRACTION))
        test_cells = [cells[i] for i in order[::2][:n_test_cells]]
        test_data, test_blocks = _take_cells(data, test_cells)
        kernels = [self.kernel]
        if self.space is not None and len(order) > 1:
            train_cells = [cells[i] for i in order[1::2][:_N_TUNING_CELLS]]
            train_data, blocks = _take_cells(data, train_cells)
            if train_data.y.any(axis=0).all():
                search = HyperparameterSearch(
                    train_data, self.criterion, self.alpha_grid, self.budget, seed=0
                )
                learned = search.optimize_on_blocks(self.space, blocks, _ITER_FRACTION)
                kernels.append(self.space.build_kernel(learned.theta))

        candidates = [self._score_kernel(k, test_data, test_blocks) for k in kernels]
        best = min(candidates, key=lambda candidate: candidate.error)
        weights = test_data.weights
        if test_data.is_test is not None:
            weights = weights * test_data.is_test
        null_squares = np.sum(weights @ test_data.y**2)
        has_gain = best.error * weights.sum() < (1 - min_gain) * null_squares
        return best if has_gain else None

    def _score_kernel(
        self, kernel: Any, data: TuningData, cells: list[Array]
    ) -> CellParameters:
        native_kernel = convert_kernel(kernel, self.n_features)
        blocks = [SampleBlock(data, indices) for indices in cells]
        paths = build_kernel_paths(native_kernel, data, blocks, self.budget)
        grid = (
            make_alpha_grid(paths, []) if self.alpha_grid is None else self.alpha_grid
        )
        scores = compute_path_scores(paths, grid, self.criterion).sum(axis=1)
        alpha = float(grid[find_best_index(scores)])
        error = -compute_path_scores(paths, np.array([alpha]), "loo").sum()
        return CellParameters(kernel, alpha, float(error))


def _take_cells(data: TuningData, cells: list[Array]) -> tuple[TuningData, list[Array]]:
    """Return the samples of some cells, and each cell's indices among them."""
    offsets = accumulate(map(len, cells), initial=0)
    ranges = [np.arange(start, stop) for start, stop in pairwise(offsets)]
    return data.take_samples(np.concatenate(cells)), ranges
