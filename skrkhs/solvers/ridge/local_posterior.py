"""The approximate posterior of an exact fit that is too large to factor.

Each cell of a k-d partition is conditioned only on nearby samples, and on sparser ones
further away. Omitting samples can only raise a variance, so this gives upper bounds.

A cell costs a large factorization. Where a trial shows that they are as accurate, the
much smaller solves of `CutVariances` serve the queries near the samples instead.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import numpy as np
from scipy.linalg import qr
from scipy.spatial import KDTree

from ..._arrays.points import PreparedInputs
from ..._data.lazy import materialize
from ..._data.replicates import ReplicateError
from ..._linalg import neighbors
from ..._runtime.memory import MemoryBudget, MemoryLimitError
from ..._runtime.threads import get_thread_count, run_tasks
from ..._typing import Array, Samples
from ...kernels.capabilities import (
    Coordinates,
    require_capability,
)
from ...operators import KernelOperator
from ..base import RidgeProblem, SolverFailedError, compute_column_norms
from . import sample_tree
from .amplitude import compute_dual_terms
from .cut_variances import CutVariances, select_cut_variances
from .posterior import CholeskyPosterior, Posterior
from .probing import estimate_loo_precisions
from .variance_gradient import VarianceGradient

# The samples of a cell share one factorization.
_CELL_SIZE = 256
# Each level keeps one in this many samples of the previous one.
_LEVEL_THINNING = 8
# The neighbors at each level, from that of all samples.
_NEIGHBORS_PER_LEVEL = 900, 250, 200, 150
#: About the number of samples on which a cell is conditioned.
N_NEIGHBORS = sum(_NEIGHBORS_PER_LEVEL)
# With fewer cells, the trial of cuts would cost too much of what it can save.
_MIN_CELLS_FOR_CUTS = 128
# The cells whose leave-one-out results test the cuts, and the cells' own accuracy.
_N_TRIAL_CELLS = 4
# The relative excess of the leave-one-out residuals above which they are corrected.
_LOO_RTOL = 0.02
# A query is in a gap unless its nearest sample has fewer than this many that are
# closer to it.
_N_SURROUNDING_SAMPLES = 8
# The memory of a neighborhood's factorization, for each pair of its samples.
_BYTES_PER_PAIR = 16
# That of the coordinates, the trees and the cells, in vectors of length n_samples.
_N_PARTITION_COLUMNS = 8


class LocalPosterior(Posterior):
    """The posterior of each query given its neighbors, and the exact ``coef``."""

    def __init__(
        self,
        operator: KernelOperator,
        problem: RidgeProblem,
        replicate_error: ReplicateError,
        coef: Array,
        budget: MemoryBudget,
    ) -> None:
        super().__init__(operator, problem, replicate_error)
        self._coef, self._budget = coef, budget
        self._kernel = require_capability(operator.kernel, Coordinates, operator.inputs)
        self._coordinates = coordinates = self._kernel.compute_coordinates(
            operator.inputs
        )
        self._tree = KDTree(coordinates)
        self._levels = [(np.arange(len(coordinates)), self._tree)]
        for level in range(1, len(_NEIGHBORS_PER_LEVEL)):
            row_indices = self._tree.indices[:: _LEVEL_THINNING**level]
            self._levels.append((row_indices, KDTree(coordinates[row_indices])))
        self._cells = neighbors.partition_kd(
            coordinates, np.arange(len(coordinates)), _CELL_SIZE
        )
        self._cell_indices = np.empty(len(coordinates), int)
        for cell, row_indices in enumerate(self._cells):
            self._cell_indices[row_indices] = cell
        # These samples alone determine the unpenalized basis.
        order = qr(problem.basis.T, mode="r", pivoting=True)[1]
        self._basis_indices = order[: problem.basis.shape[1]]
        self.alpha = self._condition_on(self._find_neighbors(0)).alpha
        self._terms = compute_dual_terms(problem.y, coef, self.alpha)
        self._regularized = problem._replace(alphas=np.array([self.alpha]))
        self._cuts = self._select_cuts()

    @staticmethod
    def estimate_memory(operator: KernelOperator, problem: RidgeProblem) -> float:
        """Return the memory for each thread's factor, and for the partitions."""
        factor_bytes = _BYTES_PER_PAIR * get_thread_count() * N_NEIGHBORS**2
        kernel = require_capability(operator.kernel, Coordinates, operator.inputs)
        n_coordinates = kernel.compute_coordinates(operator.inputs[:1]).size
        n_columns = _N_PARTITION_COLUMNS
        if 2 * len(operator) > _CELL_SIZE * _MIN_CELLS_FOR_CUTS:
            n_columns += sample_tree.N_FIXED_COLUMNS
            n_columns += sample_tree.N_COLUMNS_PER_COORDINATE * n_coordinates
        return factor_bytes + operator.estimate_memory(columns=n_columns)

    def compute_variance(self, X: Samples, basis: Array) -> Array:
        return self._select_variances(X, basis)[0]

    def compute_variance_gradient(self, X: Samples, basis: Array) -> VarianceGradient:
        inputs = self._prepare_queries(X)
        cells, is_in_gap = self._locate_queries(inputs)

        def compute_cells(rows: Array) -> Array:
            return self._map_cells(
                lambda local, _, queries: np.hstack(
                    local.compute_variance_gradient(X[queries], basis[queries])
                ),
                cells,
                rows,
            )

        if self._cuts is None:
            gradients = compute_cells(np.arange(len(cells)))
        else:
            gradients = self._cuts.compute_gradients(inputs, basis)
            rows = np.flatnonzero(is_in_gap | np.isnan(gradients).any(axis=1))
            if len(rows):
                rows = rows[self._select_variances(X[rows], basis[rows])[1]]
            if len(rows):
                gradients[rows] = compute_cells(rows)
        n_features = gradients.shape[1] - basis.shape[1]
        return VarianceGradient(*np.hsplit(gradients, [n_features]))

    def compute_covariance(self, X: Samples, basis: Array) -> Array:
        inputs = self._prepare_queries(X)
        weights: Array | None = None
        cells, is_in_gap = self._locate_queries(inputs)
        if self._cuts is None or is_in_gap.any():
            neighbor_indices = np.unique(
                np.concatenate([self._find_neighbors(i) for i in np.unique(cells)])
            )
        else:
            neighbor_indices, weights = self._cuts.find_shared_observations(inputs)
        self._budget.check_fits(
            CholeskyPosterior.estimate_memory(
                self._operator.take_rows(neighbor_indices), self._problem
            ),
            f"A covariance given {len(neighbor_indices):,} neighbors",
            "pass samples from a smaller region, or use return_std",
        )
        local = self._condition_on(neighbor_indices, weights)
        return local.compute_covariance(X, basis)

    def compute_loo_residuals(self, row_indices: Array) -> tuple[Array, Array]:
        """Return the residuals of the exact fit, and the local variances.

        A residual is ``coef`` times the exact variance plus the noise. If the local
        variances are too loose for that, probes of the whole system replace them.
        """
        variances = np.full(len(row_indices), np.nan)
        if self._cuts is not None:
            variances = self._cuts.compute_loo_variances(row_indices)
        if (is_missing := np.isnan(variances)).any():
            _, variances[is_missing] = self._compute_cell_loo(row_indices[is_missing])
        noise = self._regularized.noise[row_indices]
        factors = variances + noise
        if self._estimate_loo_excess() > _LOO_RTOL:
            # Where no solver finishes, the upper bounds remain.
            with suppress(SolverFailedError, MemoryLimitError):
                order = self._tree.indices.argsort()[row_indices].argsort()
                precisions = estimate_loo_precisions(
                    self._operator, self._regularized, row_indices[order], self._budget
                )
                factors = 1 / precisions[order.argsort()].clip(1 / factors, 1 / noise)
        return self._coef[row_indices] * factors[:, None], variances

    @cached_property
    def _cell_trial(self) -> tuple[Array, Array, Array]:
        """The samples of a few cells, and the result of `_compute_cell_loo` there."""
        cells = np.random.default_rng(0).permutation(len(self._cells))[:_N_TRIAL_CELLS]
        row_indices = np.sort(np.concatenate([self._cells[cell] for cell in cells]))
        row_indices = row_indices[self._problem.is_removable()[row_indices]]
        return row_indices, *self._compute_cell_loo(row_indices)

    def _estimate_loo_excess(self) -> float:
        """Return ρ − 1, where the cells overstate a residual's variance by a factor ρ.

        If the exact residual is r, the cells' variances imply ρ r. Their own residual
        is r plus an independent error, and has ρ times its variance. So the two differ
        by ρ − 1 times the latter, in mean square.
        """
        row_indices, residuals, variances = self._cell_trial
        total_variances = variances + self._regularized.noise[row_indices]
        differences = residuals - self._coef[row_indices] * total_variances[:, None]
        norms = compute_column_norms(residuals, 1 / total_variances)
        errors = compute_column_norms(differences, 1 / total_variances)
        return float(np.max(errors / np.where(norms > 0, norms, np.inf)) ** 2)

    def _select_cuts(self) -> CutVariances | None:
        """Return the smallest cuts that are accurate, or None to use only the cells."""
        if len(self._cells) < _MIN_CELLS_FOR_CUTS:
            return None
        operator, problem = self._operator, self._regularized
        tree = sample_tree.SampleTree(
            operator, self._coordinates, problem.weights, self.alpha
        )
        row_indices, _, bounds = self._cell_trial
        return select_cut_variances(
            operator, problem, tree, self._basis_indices, row_indices, bounds
        )

    def _select_variances(self, X: Samples, basis: Array) -> tuple[Array, Array]:
        """Return the variances, and whether each is that of a cell.

        A query in a gap gets the lower of its cut's variance and its cell's bound.
        """
        inputs = self._prepare_queries(X)
        cells, is_in_gap = self._locate_queries(inputs)
        variances, bounds = np.full((2, len(cells)), np.inf)
        if self._cuts is not None:
            variances = self._cuts.compute_variances(inputs, basis)
        if len(rows := np.flatnonzero(is_in_gap | ~np.isfinite(variances))):
            bounds[rows] = self._map_cells(
                lambda local, _, queries: local.compute_variance(
                    X[queries], basis[queries]
                ),
                cells,
                rows,
            )
        return np.fmin(variances, bounds), ~(variances < bounds)

    def _compute_cell_loo(self, row_indices: Array) -> tuple[Array, Array]:
        """Return the leave-one-out residuals and variances of the cells' own fits."""

        def compute_cell(
            local: CholeskyPosterior, neighbor_indices: Array, queries: Array
        ) -> Array:
            positions = neighbor_indices.searchsorted(row_indices[queries])
            return np.column_stack(local.compute_loo_residuals(positions))

        cells = self._cell_indices[row_indices]
        results = self._map_cells(compute_cell, cells, np.arange(len(cells)))
        return results[:, :-1], results[:, -1]

    def _map_cells(
        self,
        compute_cell: Callable[[CholeskyPosterior, Array, Array], Array],
        cells: Array,
        query_indices: Array,
    ) -> Array:
        """Return a value for each of ``query_indices``, which index ``cells``.

        ``compute_cell`` takes a cell's posterior, its neighbors and its queries.
        """
        order = cells[query_indices].argsort(kind="stable")
        query_indices = query_indices[order]

        def run_cell(queries: Array) -> Array:
            neighbor_indices = self._find_neighbors(cells[queries[0]])
            return compute_cell(
                self._condition_on(neighbor_indices), neighbor_indices, queries
            )

        starts = np.flatnonzero(np.diff(cells[query_indices])) + 1
        results = run_tasks(
            run_cell,
            np.split(query_indices, starts),
            "Cells",
            threaded=self._operator.kernel.is_thread_safe,
        )
        return np.concatenate(results)[order.argsort()]

    def _prepare_queries(self, X: Samples) -> PreparedInputs:
        return self._operator.kernel.prepare_inputs(
            materialize(X), self._operator.inputs
        )

    def _locate_queries(self, inputs: PreparedInputs) -> tuple[Array, Array]:
        """Return the cell of each query's nearest sample, and its gap indicator."""
        distances, nearest = self._tree.query(self._kernel.compute_coordinates(inputs))
        is_in_gap = np.ones(len(nearest), bool)
        if self._cuts is not None:
            radii, _ = self._tree.query(
                self._coordinates[nearest], [_N_SURROUNDING_SAMPLES + 1]
            )
            is_in_gap = distances > radii[:, 0]
        return self._cell_indices[nearest], is_in_gap

    def _find_neighbors(self, cell: int) -> Array:
        group = self._coordinates[self._cells[cell]]
        index_arrays = [self._cells[cell], self._basis_indices]
        n_candidates = neighbors.count_candidates(group.shape[1])
        for (row_indices, tree), n_neighbors in zip(
            self._levels, _NEIGHBORS_PER_LEVEL, strict=True
        ):
            _, candidate_ranks = tree.query(
                group.mean(axis=0), min(n_candidates, tree.n)
            )
            candidates = row_indices[np.sort(candidate_ranks, axis=None)]
            nearest = neighbors.find_nearest_neighbors(
                group, self._coordinates[candidates], n_neighbors
            )
            index_arrays.append(candidates[nearest])
        return np.unique(np.concatenate(index_arrays))

    def _condition_on(
        self, row_indices: Array, weights: Array | None = None
    ) -> CholeskyPosterior:
        """Return the posterior given some samples, optionally with other weights."""
        problem = self._problem._replace(
            y=self._problem.y[row_indices],
            weights=self._problem.weights[row_indices] if weights is None else weights,
            basis=self._problem.basis[row_indices],
        )
        replicate_error = ReplicateError.make_zeros(len(row_indices), problem.n_targets)
        return CholeskyPosterior(
            self._operator.take_rows(row_indices), problem, replicate_error
        )
