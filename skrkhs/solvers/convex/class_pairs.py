"""Minimize the hinge loss for all pairs of classes at once, and certify each pair.

An entry is one observation in one pair. The entries of all pairs are concatenated, so
that no step loops over the pairs in Python.
"""

import numpy as np

from ..._compiled.policy import declare_compiled_workload
from ..._compiled.smo import run_smo
from ..._linalg.tiling import expand_ranges
from ..._runtime.threads import run_tasks
from ..._typing import Array
from ...operators import KernelOperator
from .losses import Hinge
from .risk import Risk, clip_losses
from .working_set import VIOLATION_FACTORS, make_dual_variables
lazy from .libsvm import solve_hinge

# The most SMO steps for each entry of a pair, at each of the VIOLATION_FACTORS.
_MAX_ITER_PER_ENTRY = 20


class ClassPairs:
    """The problems of the pairs (0, 1), (0, 2), …, in which the later class is +1.

    Parameters
    ----------
    risk : Risk
        The hinge risk, whose targets are the encoded classes.
    n_classes : int
        The number of classes, each of which has an observation.
    alpha, tol : float
        The penalty, and the relative duality gap to reach.

    Attributes
    ----------
    indptr : ndarray of shape (n_pairs + 1,)
        The entries of pair p are ``indptr[p]:indptr[p + 1]``.
    observation_indices, y, coef : ndarray of shape (n_entries,)
        Each entry's observation, ±1 label and dual coefficient.
    intercept, gaps : ndarray of shape (n_pairs,)
        Each pair's intercept and relative duality gap, which is infinite if unsolved.
    """

    def __init__(
        self, risk: Risk[Hinge], n_classes: int, alpha: float, tol: float
    ) -> None:
        self._risk, self._alpha, self._tol = risk, alpha, tol
        self._labels = risk.y[:, 0].astype(np.intp)
        self._order = self._labels.argsort(kind="stable")
        self._class_sizes = np.bincount(self._labels)
        self._class_indptr = np.append(0, self._class_sizes.cumsum())
        self._pair_classes = np.column_stack(np.triu_indices(n_classes, 1))

        segment_sizes = self._class_sizes[self._pair_classes]
        self.indptr = np.append(0, segment_sizes.sum(axis=1).cumsum())
        # The index of each entry's observation, once those are sorted by class.
        self._ranks = expand_ranges(
            self._class_indptr[self._pair_classes].ravel(), segment_sizes.ravel()
        )
        self.observation_indices = self._order[self._ranks]
        n_pairs = len(self._pair_classes)
        self.y = np.repeat(np.tile([-1.0, 1.0], n_pairs), segment_sizes.ravel())
        weights = risk.weights[self.observation_indices]
        self._variables = make_dual_variables(
            risk.loss, self.y[:, None], weights, alpha
        )
        self.coef = self._variables.coef
        self.intercept, self.gaps = np.zeros(n_pairs), np.full(n_pairs, np.inf)

    def compute_values(self, entries: slice | Array = slice(None)) -> Array:
        """Return f(x) for each of ``entries``, where f is the function of its pair."""
        return self.y[entries] - self._variables.residuals[entries]

    def set_solution(self, entries: slice | Array, coef: Array, values: Array) -> None:
        """Replace the dual coefficients and the values f(x) of ``entries``."""
        self.coef[entries] = coef
        self._variables.residuals[entries] = self.y[entries] - values

    def solve_with_libsvm(self, operator: KernelOperator) -> None:
        """Solve all pairs in one call of libsvm, on the whole Gram matrix."""
        order, class_starts = self._order, self._class_indptr[:-1]
        K = operator.take_rows(self._risk.sample_indices[order]).to_dense()
        labels, weights = self._labels[order], self._risk.weights[order]
        solution = solve_hinge(K, labels, weights, self._alpha, self._tol)
        # libsvm has one row for each other class, and the earlier class is positive.
        segment_sizes = self._class_sizes[self._pair_classes].ravel()
        other_classes = np.repeat(self._pair_classes[:, ::-1].ravel(), segment_sizes)
        coef = -solution.dual_coef[other_classes - (self.y < 0), self._ranks]

        # Element (i, c) of these belongs to observation i in its pair with class c.
        coef_table, value_table = np.zeros((2, len(K), len(class_starts)))
        coef_table[self._ranks, other_classes] = coef
        for label, start in enumerate(class_starts):
            rows = slice(start, start + self._class_sizes[label])
            other_terms = K[rows] * coef_table[:, label]
            value_table[rows] = np.add.reduceat(other_terms, class_starts, axis=1)
            value_table[rows] += K[rows, rows].dot(coef_table[rows])
        self.set_solution(slice(None), coef, value_table[self._ranks, other_classes])
        self.intercept = -solution.intercept
        self.gaps = self._compute_gaps(np.arange(len(self.gaps)))

    def solve_with_smo(self, operator: KernelOperator, max_block_size: int) -> None:
        """Solve the pairs on Gram matrices of at most ``max_block_size`` observations.

        The classes are divided into groups of at most half that size, and each block
        joins two groups. The pairs of a class that exceeds a group remain unsolved.
        """
        groups = self._group_classes(max_block_size // 2)
        if len(self._order) <= max_block_size:
            groups[:] = 0
        n_groups = groups.max() + 1
        first, second = groups[self._pair_classes].T
        # The pairs within a group join the block with the next group, or the previous.
        is_within_group = first == second
        first = np.where(is_within_group, np.minimum(first, n_groups - 2), first)
        second = np.where(is_within_group, first + 1, second)
        block_keys = np.maximum(first, 0) * n_groups + second
        is_grouped = (groups[self._pair_classes] >= 0).all(axis=1)
        blocks = [
            np.flatnonzero(is_grouped & (block_keys == key))
            for key in np.unique(block_keys[is_grouped])
        ]
        # Each block writes the rows of its own entries.
        matrix_indices = np.empty(len(self.y), np.intp)

        def solve_block(pair_indices: Array) -> None:
            self._solve_block(operator, pair_indices, matrix_indices)

        with declare_compiled_workload():
            is_thread_safe = operator.kernel.is_thread_safe
            run_tasks(solve_block, blocks, "Class pairs", threaded=is_thread_safe)

    def _group_classes(self, max_group_size: int) -> Array:
        """Return each class's group of consecutive classes, or -1 if it fits none."""
        groups = np.full(len(self._class_sizes), -1)
        group, group_size = 0, 0
        for label in np.flatnonzero(self._class_sizes <= max_group_size):
            group_size += self._class_sizes[label]
            if group_size > max_group_size:
                group, group_size = group + 1, self._class_sizes[label]
            groups[label] = group
        return groups

    def _solve_block(
        self, operator: KernelOperator, pair_indices: Array, matrix_indices: Array
    ) -> None:
        """Run SMO on ``pair_indices``, and repeat it more accurately where needed."""
        classes = np.unique(self._pair_classes[pair_indices])
        ranks = expand_ranges(self._class_indptr[classes], self._class_sizes[classes])
        K = operator.take_rows(self._risk.sample_indices[self._order[ranks]]).to_dense()
        index_of_rank = np.empty(len(self._order), np.intp)
        index_of_rank[ranks] = np.arange(len(ranks))
        entries, _ = self._find_entries(pair_indices)
        matrix_indices[entries] = index_of_rank[self._ranks[entries]]

        for factor in VIOLATION_FACTORS:
            ranges = self.indptr[pair_indices[:, None] + [0, 1]]
            self.intercept[pair_indices] = run_smo(
                K,
                matrix_indices,
                matrix_indices,
                self._variables,
                ranges,
                factor * self._tol,
                _MAX_ITER_PER_ENTRY,
            )
            self.gaps[pair_indices] = self._compute_gaps(pair_indices)
            pair_indices = pair_indices[self.gaps[pair_indices] > self._tol]
            if len(pair_indices) == 0:
                break

    def _find_entries(self, pair_indices: Array) -> tuple[Array, Array]:
        """Return the indices of the entries of some pairs, and their count for each."""
        starts = self.indptr[pair_indices]
        sizes = self.indptr[pair_indices + 1] - starts
        return expand_ranges(starts, sizes), sizes

    def _compute_gaps(self, pair_indices: Array) -> Array:
        """Return the relative duality gaps, with all terms divided by 2α.

        With the residuals r = y − f(x) − b, the gap is the complementary slackness
        Σ max((upper − c) r, (lower − c) r). It is relative to the clipped risk plus
        the penalty, as in the other solvers.
        """
        entries, sizes = self._find_entries(pair_indices)
        coef, residuals, lower, upper = (array[entries] for array in self._variables)
        y = self.y[entries]
        penalties = coef * (y - residuals) / 2
        residuals -= np.repeat(self.intercept[pair_indices], sizes)
        slackness = np.maximum((upper - coef) * residuals, (lower - coef) * residuals)
        # The hinge loss at a zero score is 1.
        losses = (upper - lower) * clip_losses(np.maximum(y * residuals, 0), 1.0)
        starts = sizes.cumsum() - sizes
        scales = np.add.reduceat(losses + penalties, starts)
        return np.add.reduceat(slackness, starts) / abs(scales)
