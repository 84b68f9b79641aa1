"""Solve the dual of a piecewise linear risk by SMO on a sequence of working sets.

The dual has one variable for each term of each observation's loss. A working set holds
the variables that most violate the optimality conditions. Only their rows of K are
evaluated, so a problem with few support vectors costs far less than the Gram matrix.
"""

from collections.abc import Iterator

import numpy as np

from ..._compiled.policy import declare_compiled_workload
from ..._compiled.smo import DualVariables, add_scaled_rows, run_smo
from ..._costs import MAX_RETAINED_VARIABLES, N_VIOLATORS
from ..._typing import Array
from ...operators import KernelOperator
from .losses import PiecewiseLinearLoss
from .risk import Risk
from .warm_start import WarmStart, build_warm_start

#: The bounds on the violation of the optimality conditions, as multiples of ``tol``.
#: Each is tried only if the previous one leaves a duality gap above ``tol``.
VIOLATION_FACTORS = 1, 1e-1, 1e-2, 1e-3, 1e-4
# A working set is solved to this fraction of the violation of the whole problem, in at
# most this many steps per variable.
_WORKING_SET_RTOL = 0.2
_MAX_ITER_PER_VARIABLE = 4
# The working sets hold each sample at most this many times, on average.
_MAX_PASSES = 40


class _RowCache:
    """The rows of K that have been requested, in the order of their first request."""

    def __init__(self, operator: KernelOperator) -> None:
        self._operator = operator
        self._positions = np.full(len(operator), -1)
        self._n_rows = 0
        # The operating system allocates only the pages that are written.
        self.rows = np.empty((len(operator), len(operator)))

    def load_rows(self, sample_indices: Array) -> Array:
        """Evaluate any missing rows, and return each sample's index in ``rows``."""
        is_requested = np.zeros(len(self.rows), bool)
        is_requested[sample_indices] = True
        missing = np.flatnonzero(is_requested & (self._positions < 0))
        if len(missing):
            kernel, inputs = self._operator.kernel, self._operator.inputs
            with declare_compiled_workload():
                new_rows = kernel.compute_matrix(inputs[missing], inputs)
            offsets = np.arange(len(missing))
            new_rows[offsets, missing] = self._operator.diagonal[missing]
            self._positions[missing] = self._n_rows + offsets
            self.rows[self._n_rows : self._n_rows + len(missing)] = new_rows
            self._n_rows += len(missing)
        return self._positions[sample_indices]


def make_dual_variables(
    loss: PiecewiseLinearLoss, y: Array, weights: Array, alpha: float
) -> DualVariables:
    """Return the variables at f = 0, flattened from (n_observations, n_terms)."""
    breakpoints, left_slopes, right_slopes = loss.get_breakpoints(y)
    coef_per_slope = -weights[:, None] / (2 * alpha)
    return DualVariables(
        coef=np.zeros(breakpoints.size),
        residuals=breakpoints.flatten(),
        lower=(coef_per_slope * right_slopes).ravel(),
        upper=(coef_per_slope * left_slopes).ravel(),
    )


def iter_warm_starts(
    operator: KernelOperator, risk: Risk[PiecewiseLinearLoss], alpha: float, tol: float
) -> Iterator[WarmStart]:
    """Yield solutions of increasing accuracy, until the iteration limit is reached."""
    variables = make_dual_variables(risk.loss, risk.y, risk.weights, alpha)
    coef, residuals, lower, upper = variables
    targets, n_terms = residuals.copy(), len(coef) // len(risk.y)
    sample_indices = np.repeat(risk.sample_indices, n_terms)
    values, cache = np.zeros(len(operator)), _RowCache(operator)
    score_scale = risk.loss.compute_score_scale(risk.y)
    remaining_sets = _MAX_PASSES * (len(risk.y) // N_VIOLATORS + 1)
    working_set = np.empty(0, np.intp)
    for factor in VIOLATION_FACTORS:
        max_violation = factor * tol * score_scale
        while True:
            up_residuals = np.where(coef < upper, residuals, -np.inf)
            down_residuals = np.where(coef > lower, residuals, np.inf)
            max_residual, min_residual = up_residuals.max(), down_residuals.min()
            violation = max_residual - min_residual
            if not violation > max_violation or remaining_sets == 0:
                break
            remaining_sets -= 1
            working_set = _select_working_set(up_residuals, down_residuals, working_set)
            columns = sample_indices[working_set]
            positions = cache.load_rows(columns)
            subset = DualVariables(*(array[working_set] for array in variables))
            run_smo(
                cache.rows,
                positions,
                columns,
                subset,
                np.array([[0, len(working_set)]], np.intp),
                _WORKING_SET_RTOL * violation,
                _MAX_ITER_PER_VARIABLE,
            )
            coef_change = subset.coef - coef[working_set]
            add_scaled_rows(cache.rows, positions, coef_change, values)
            coef[working_set] = subset.coef
            np.subtract(targets, values[sample_indices], out=residuals)
            is_free = (subset.lower < subset.coef) & (subset.coef < subset.upper)
            working_set = working_set[is_free]
        intercept = np.array([(max_residual + min_residual) / 2])
        observation_coef = coef.reshape(-1, n_terms).sum(axis=1)
        observation_values = values[risk.sample_indices]
        yield build_warm_start(
            risk, alpha, observation_coef, observation_values, intercept
        )
        if remaining_sets == 0:
            return


def _select_working_set(
    up_residuals: Array, down_residuals: Array, free_indices: Array
) -> Array:
    """Return the worst violators in both directions, and some of ``free_indices``.

    Those are the last working set's variables that are not at a bound. Retaining them
    prevents zigzagging between two sets. The newest come last, and are preferred.
    """
    retained = free_indices[-MAX_RETAINED_VARIABLES:]
    n_per_direction = min(N_VIOLATORS // 2, len(up_residuals))
    is_new = np.zeros(len(up_residuals), bool)
    for keys in (-up_residuals, down_residuals.copy()):
        keys[retained] = np.inf
        is_new[keys.argpartition(n_per_direction - 1)[:n_per_direction]] = True
    is_new[retained] = False
    return np.concatenate([retained, np.flatnonzero(is_new)])
