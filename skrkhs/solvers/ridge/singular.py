"""Minimum-norm least squares on a pivoted Cholesky factor, for singular K + α W⁻¹."""

import warnings
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.linalg import LinAlgWarning
from sklearn.utils import check_random_state

from ..._runtime import backend
from ..._runtime.memory import MemoryBudget
from ..._typing import Array
from ...kernels.capabilities import (
    count_finite_features,
)
from ...operators import KernelOperator, NotPositiveSemidefiniteError
from ...spectrum.pivoted_cholesky import PivotedCholesky
from ..base import (
    Cost,
    Factorization,
    RidgeProblem,
    RidgeSolution,
    RidgeSolver,
    SolverContext,
)
from . import cholesky, primal
from .amplitude import clip_gram_alpha
from .cholesky import CholeskySolver


class SingularSolver(RidgeSolver):
    """Factorizes K = F Fᵀ at its numerical rank, and solves on the features F by QR."""

    name = "singular"
    stability = 30
    is_public = False
    is_fallback = True

    def estimate_cost(
        self, operator: KernelOperator, problem: RidgeProblem, budget: MemoryBudget
    ) -> Cost:
        # The rank is unknown, so `factorize` checks the memory as the factor grows.
        n_bytes = cholesky.estimate_memory(operator, problem)
        return Cost(np.inf, n_bytes, is_last_resort=True)

    def factorize(
        self, operator: KernelOperator, problem: RidgeProblem, context: SolverContext
    ) -> Factorization:
        if not (operator.kernel.is_known_psd or _is_semidefinite(operator, problem)):
            raise NotPositiveSemidefiniteError(operator.kernel)
        operation, remedy = "A fit with a singular Gram matrix", "raise alpha"
        rng = check_random_state(context.random_state)
        pivoted = PivotedCholesky(operator, problem.weights, rng)
        pivoted.grow_to_full_rank(context.budget, operation, remedy)
        warn_if_truncated(pivoted, problem)
        F = pivoted.factor
        n_bytes = 8 * backend.get_size(F) + primal.estimate_memory(
            pivoted.rank, problem
        )
        context.budget.check_fits(n_bytes, operation, remedy)
        feature_qr = primal.FeatureQR(partial(backend.take, F), pivoted.rank, problem)
        return _SingularFactorization(pivoted, feature_qr, operator, problem)


class _SingularFactorization(NamedTuple):
    pivoted: PivotedCholesky
    feature_qr: primal.FeatureQR
    operator: KernelOperator
    problem: RidgeProblem

    def solve(self, initial_coef: Array | None = None) -> RidgeSolution:
        pivoted, problem = self.pivoted, self.problem
        solution = self.feature_qr.solve()
        dual_coef = backend.zeros(problem.y.shape, like=problem.y)
        backend.assign_at(
            dual_coef, pivoted.pivots, pivoted.compute_dual_coef(solution.coef)
        )
        terms = problem.compute_objective_terms(pivoted.factor, solution)
        alphas = clip_gram_alpha(
            problem.alphas, self.operator.diagonal, problem.weights
        )
        function_norm = terms.function_norm
        if alphas[0] > problem.alphas[0]:
            # The solution fits noise along directions that this alpha would suppress.
            function_norm = np.minimum(
                function_norm, self.feature_qr.estimate_function_norm(alphas[0])
            )
        terms = terms._replace(function_norm=function_norm, alpha=alphas)
        # To users, the pivoted factorization is a variant of solver="cholesky".
        return RidgeSolution(
            CholeskySolver.name, dual_coef, solution.basis_coef, terms=terms
        )


def compute_min_alpha(pivoted: PivotedCholesky, weights: Array) -> float:
    """Return the alpha below which the truncation of ``pivoted`` affects a fit."""
    operator = pivoted.gram
    n_features = count_finite_features(operator.kernel, operator.inputs)
    if pivoted.residual_trace > 0 or pivoted.rank == min(len(operator), n_features):
        return 0.0
    return weights.max() * operator.rank_rtol * operator.diagonal.max()


def warn_if_truncated(pivoted: PivotedCholesky, problem: RidgeProblem) -> None:
    """Warn if a positive alpha is below the rounding level that ended the factor."""
    alphas = problem.alphas[problem.alphas > 0]
    if len(alphas) and alphas.min() < compute_min_alpha(pivoted, problem.weights):
        warnings.warn(
            f"alpha={alphas.min():g} is below the rounding error of the Gram "
            f"matrix, so the fit uses only its {pivoted.rank} resolved directions. "
            "Scale the columns of X, or raise alpha.",
            LinAlgWarning,
            stacklevel=2,
        )


def _is_semidefinite(operator: KernelOperator, problem: RidgeProblem) -> bool:
    """Return whether K + α W⁻¹ is positive semidefinite, to within rounding."""
    jitter = len(operator) ** 0.5 * operator.rank_rtol * abs(operator.diagonal).max()
    noise = problem.noise + jitter + np.finfo(float).tiny
    return cholesky.factorize_regularized(operator, noise) is not None
