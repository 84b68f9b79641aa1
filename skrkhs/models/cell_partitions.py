"""Tune and fit the cells of one k-d partition."""

from functools import partial
from itertools import batched, chain
from typing import NamedTuple

import numpy as np
from scipy.stats import rankdata

from .._linalg.kd_tree import KdTree
from .._planning import cells as rules
from .._planning.ridge import RidgePlan
from .._runtime.distributed import tasks
from .._runtime.threads import run_tasks
from .._typing import Array
from ..expansions.cells import CellFunction
from ..kernels.expressions import convert_kernel
from ..solvers.ridge.cells import CellData, CellSolution, solve_cells
from ..tuning.blocks import TuningData
from ..tuning.cell_kernel import CellParameters, CellTuner
from ..tuning.cell_metric import select_axis_scales

# The number of cells of the base size that one task on a Dask worker solves.
_CELLS_PER_DASK_TASK = 32


class PartitionFit(NamedTuple):
    """The fits in all cells of a partition, with results on the stacking samples."""

    function: CellFunction
    alpha: float
    loo_predictions: Array  # (n_stacking_samples, n_targets)
    loo_variances: Array  # (n_stacking_samples,), with the noise


class PartitionFitter:
    """Fits the same residuals on one partition after another.

    Parameters
    ----------
    plan : RidgePlan
        The plan of the landmark model.
    data : TuningData
        The unique samples, with their residuals as y. Only those of any ``is_test``
        are left out.
    points : ndarray of shape (n_samples, n_axes)
        Their coordinates.
    widths : ndarray of shape (n_axes,)
        The extent of each axis under the landmark model.
    tuner : CellTuner
        Selects each partition's kernel and alpha.
    rng : Generator
        Draws the subsamples and the splits.

    Attributes
    ----------
    stacking_indices : ndarray of shape (n_stacking_samples,)
        The ascending indices of the samples that every partition leaves out.
    """

    def __init__(
        self,
        plan: RidgePlan,
        data: TuningData,
        points: Array,
        widths: Array,
        tuner: CellTuner,
        rng: np.random.Generator,
    ) -> None:
        self._plan, self.data, self._tuner, self._rng = plan, data, tuner, rng
        self._points, self._widths = points, widths
        self._ranks = (rankdata(points, axis=0) - 0.5) / len(points)
        self._cell_size = rules.select_cell_size(len(points), plan.settings.budget)
        n_stacking_samples = rules.count_stacking_samples(self._cell_size)
        candidates = rng.permutation(len(points)).argsort()
        if data.is_test is not None:
            candidates = candidates[data.is_test[candidates]]
        self.stacking_indices = np.sort(candidates[:n_stacking_samples])
        self._is_left_out = np.isin(np.arange(len(points)), self.stacking_indices)

    def fit_partition(
        self, errors: Array, min_gain: float, default: CellParameters | None
    ) -> PartitionFit | None:
        """Return a new partition's fit, with a metric that suits the ``errors``.

        Those are the errors that remain on the stacking samples. If a few cells miss
        ``min_gain``, the fit has the ``default`` parameters, or there is none.
        """
        ranks = self._ranks[self.stacking_indices]
        scaled = select_axis_scales(ranks, errors, self._widths) * self._ranks
        tree, cells = self._build_cells(scaled, rules.BASE_CELL_SIZE)
        parameters = self._tuner.select_parameters(
            self.data, cells, min_gain, self._rng
        )
        if (parameters := parameters or default) is None:
            return None
        if self._cell_size > rules.BASE_CELL_SIZE:
            tree, cells = self._build_cells(scaled, self._cell_size)
        solutions = zip(*self._solve_cells(cells, parameters), strict=True)
        coef, predictions, variances = map(np.concatenate, solutions)

        indices = np.concatenate(cells)
        rows = self.stacking_indices.searchsorted(indices[self._is_left_out[indices]])
        loo_predictions = np.zeros(errors.shape)
        loo_predictions[rows] = predictions
        loo_variances = parameters.alpha / self.data.weights[self.stacking_indices]
        loo_variances[rows] += variances
        function = CellFunction(
            kernel=parameters.kernel,
            tree=tree,
            sample_indices=indices,
            cell_starts=np.cumsum([0, *map(len, cells)]),
            coef=coef,
        )
        return PartitionFit(function, parameters.alpha, loo_predictions, loo_variances)

    def _build_cells(self, scaled: Array, size: int) -> tuple[KdTree, list[Array]]:
        """Return a tree, and the indices of the samples in each of its cells."""
        tree = KdTree.from_points(self._points, scaled, size, self._rng)
        # Only samples with equal coordinates can exceed the size.
        return tree, [rows[:size] for _, rows in tree.group_points(self._points)]

    def _solve_cells(
        self, cells: list[Array], parameters: CellParameters
    ) -> list[CellSolution]:
        """Solve all cells, on threads or on the workers of a cluster."""
        kernel = convert_kernel(parameters.kernel, self._plan.dataset.n_features)
        workload = self.data.n_samples * self._cell_size
        solve = partial(solve_cells, kernel, parameters.alpha, workload)
        if self._plan.settings.use_cluster:
            batch_size = _CELLS_PER_DASK_TASK * rules.BASE_CELL_SIZE // self._cell_size
            batches = batched(map(self._read_cell, cells), batch_size, strict=False)
            results = tasks.map_on_workers(solve, list(map(list, batches)))
        else:
            results = run_tasks(
                lambda indices: solve([self._read_cell(indices)]),
                cells,
                "Cells",
                threaded=kernel.is_thread_safe,
            )
        return list(chain.from_iterable(results))

    def _read_cell(self, indices: Array) -> CellData:
        data, left_out = self.data, np.flatnonzero(self._is_left_out[indices])
        return CellData(
            data.X[indices], data.y[indices], data.weights[indices], left_out
        )
