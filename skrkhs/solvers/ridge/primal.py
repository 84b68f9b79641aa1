"""Ridge on explicit features, by QR, which does not square their condition number."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ... import _costs
from ..._data.lazy import MAX_EXACT_SAMPLES
from ..._linalg import qr
from ..._linalg.dense import (
    compute_squared_norms,
    compute_svd,
    run_factorization,
    solve_linear,
    solve_triangular,
)
from ..._runtime import backend
from ..._runtime.memory import MemoryBudget
from ..._typing import Array
from ...kernels.capabilities import (
    FiniteFeatures,
    count_finite_features,
    require_capability,
)
from ...operators import KernelOperator
from ..base import (
    Cost,
    Factorization,
    ObjectiveTerms,
    RidgeProblem,
    RidgeSolution,
    RidgeSolver,
    Solution,
    SolverContext,
    compute_column_norms,
)
from . import amplitude, cholesky

# Above this ratio, a square root of a weight is near the rounding error of another.
_MAX_WEIGHT_RATIO = 1e18
# A solve on K is accurate if its pivots are this many times their rounding error.
_MIN_PIVOT_RATIO = 1e6
# The number of samples from which the smallest eigenvalue of K is estimated.
_N_EIGENVALUE_SAMPLES = 256


class PrimalSolver(RidgeSolver):
    """Solves on a kernel's finite features, where that is faster or more accurate."""

    name = "primal"
    is_structured = True
    requires_qr = True

    def estimate_cost(
        self, operator: KernelOperator, problem: RidgeProblem, budget: MemoryBudget
    ) -> Cost | None:
        if not _should_use_primal(operator, problem, budget):
            return None
        return self.estimate_requested_cost(operator, problem, budget)

    def estimate_requested_cost(
        self, operator: KernelOperator, problem: RidgeProblem, budget: MemoryBudget
    ) -> Cost:
        n_features = count_finite_features(operator.kernel, operator.inputs)
        if n_features == np.inf:
            raise ValueError(
                "solver='primal' needs a kernel with finite features, such as Linear "
                f"or Polynomial, and {operator.kernel!r} has none. Use solver='auto', "
                "or set n_components."
            )
        time = _costs.QR_NS * len(operator) * n_features * n_features
        return Cost(time, estimate_memory(n_features, problem))

    def check_memory(
        self, cost: Cost, operator: KernelOperator, budget: MemoryBudget
    ) -> None:
        n_features = count_finite_features(operator.kernel, operator.inputs)
        operation = f"The primal solver on {n_features:,} features"
        budget.check_fits(cost.n_bytes, operation, "use solver='auto'")

    def can_replace_landmarks(
        self,
        operator: KernelOperator,
        problem: RidgeProblem,
        budget: MemoryBudget,
        landmark_bytes: float,
        is_requested: bool,
    ) -> bool:
        if is_requested:
            return count_finite_features(operator.kernel, operator.inputs) < np.inf
        return _should_use_primal(operator, problem, budget, landmark_bytes)

    def factorize(
        self, operator: KernelOperator, problem: RidgeProblem, context: SolverContext
    ) -> Factorization:
        inputs = operator.inputs
        kernel = require_capability(operator.kernel, FiniteFeatures, inputs)
        n_features = int(kernel.count_features(inputs))
        feature_qr = FeatureQR(
            lambda row_slice: kernel.compute_features(inputs[row_slice]),
            n_features,
            problem,
        )
        return _PrimalFactorization(feature_qr, operator, problem)


class _PrimalFactorization(NamedTuple):
    feature_qr: FeatureQR
    operator: KernelOperator
    problem: RidgeProblem

    def solve(self, initial_coef: Array | None = None) -> RidgeSolution:
        operator, problem = self.operator, self.problem
        solution = self.feature_qr.solve()
        dual_coef, terms = self.feature_qr.compute_dual_coef(solution)
        if solution.coef.shape[0] >= len(operator):
            # The posterior then factorizes K instead of the features.
            alphas = amplitude.clip_gram_alpha(
                problem.alphas, operator.diagonal, problem.weights
            )
            terms = terms._replace(alpha=alphas)
        return RidgeSolution(
            PrimalSolver.name,
            dual_coef,
            solution.basis_coef,
            solution.coef,
            terms=terms,
        )


def _should_use_primal(
    operator: KernelOperator,
    problem: RidgeProblem,
    budget: MemoryBudget,
    landmark_bytes: float = 0,
) -> bool:
    """Return whether to prefer features to K, or to landmarks of ``landmark_bytes``."""
    n_features = count_finite_features(operator.kernel, operator.inputs)
    if n_features == np.inf or not are_weights_resolvable(n_features, problem):
        return False
    return budget.can_allocate(estimate_memory(n_features, problem)) and (
        n_features * _costs.PRIMAL_MIN_SAMPLES_PER_FEATURE <= len(operator)
        or len(operator) > MAX_EXACT_SAMPLES
        or not budget.can_allocate(cholesky.estimate_memory(operator, problem))
        or not budget.can_allocate(landmark_bytes)
        or _is_gram_ill_conditioned(operator, problem, n_features)
    )


def _is_gram_ill_conditioned(
    operator: KernelOperator, problem: RidgeProblem, n_features: float
) -> bool:
    """Return whether K, with the features' squared condition number, is inexact."""
    min_pivot = _MIN_PIVOT_RATIO * operator.rank_rtol * operator.diagonal.max()
    if (problem.noise > min_pivot).all():
        return False
    if n_features < len(operator):
        return True
    # With more features than samples K may have full rank, and then needs no alpha.
    subsample = operator.inputs[:: len(operator) // _N_EIGENVALUE_SAMPLES + 1]
    eigenvalues = run_factorization(
        np.linalg.eigvalsh, operator.kernel.compute_block(subsample, subsample)
    )
    return bool(float(eigenvalues[0]) < min_pivot)


def estimate_memory(n_features: float, problem: RidgeProblem) -> float:
    """Return the memory that `FeatureQR` needs."""
    n_samples, n_targets = problem.y.shape
    return (
        qr.estimate_memory(n_samples, n_features)
        + 8 * (5 * n_samples + n_features) * n_targets
    )


def are_weights_resolvable(n_features: float, problem: RidgeProblem) -> bool:
    """Return whether the largest weights leave enough other samples above round-off."""
    weights = problem.weights
    if weights.max() <= _MAX_WEIGHT_RATIO * weights.min():
        return True
    # The n_features largest weights can each determine one direction on their own.
    largest_weights = np.sort(weights)[-int(n_features) - 1 :]
    return weights.max() <= _MAX_WEIGHT_RATIO * largest_weights[0]


class FeatureQR:
    """The ridge problem for f = Z β, reduced by one pass of Householder QR.

    Parameters
    ----------
    features : callable
        Returns the rows of Z in a slice.
    n_features : int
        The number of columns of Z.
    problem : RidgeProblem
        The targets, weights and basis.
    """

    def __init__(
        self, features: Callable[[slice], Array], n_features: int, problem: RidgeProblem
    ) -> None:
        if not are_weights_resolvable(n_features, problem):
            raise ValueError(
                f"A few samples have sample_weight up to {problem.weights.max():g}, "
                "over 1e18 times that of the rest, which a least-squares solve cannot "
                "resolve. Lower the largest weights."
            )
        self._compute_features, self._problem = features, problem
        n_basis = problem.basis.shape[1]
        sqrt_weights = backend.move_like(np.sqrt(problem.weights)[:, None], problem.y)

        def build_rows(row_slice: slice) -> Array:
            columns = [problem.basis[row_slice], features(row_slice)]
            return sqrt_weights[row_slice, :] * backend.concatenate(columns, axis=1)

        R, c = qr.factorize_in_chunks(
            build_rows, n_basis + n_features, sqrt_weights * problem.y
        )
        # The basis comes first, so the rest of R is for Z projected off the basis.
        self._z_on_basis = solve_linear(R[:n_basis, :n_basis], R[:n_basis, n_basis:])
        self._y_on_basis = solve_linear(R[:n_basis, :n_basis], c[:n_basis, :])
        norms = np.sqrt(backend.compute_sum(R[:, n_basis:] ** 2, axis=0))
        self._column_norms = norms
        self._column_scales = np.where(norms > 0, norms, 1)
        self._R, self._c = self._truncate_rank(R[n_basis:, n_basis:], c[n_basis:, :])

    def solve(self) -> Solution:
        """Return β and b."""
        coef = backend.empty((self._R.shape[1], self._c.shape[1]), like=self._R)
        for targets, problem in self._problem.iter_by_alpha():
            inverse = self._compute_ridge_inverse(problem.alphas[0])
            target_coef = inverse @ backend.take(self._c, targets, axis=1)
            backend.assign_at(coef, targets, target_coef, axis=1)
        return Solution(coef, self._y_on_basis - self._z_on_basis @ coef)

    def compute_dual_coef(self, solution: Solution) -> tuple[Array, ObjectiveTerms]:
        """Return the c for which β = Zᵀc, and the objective, from one pass over Z."""
        y, weights, basis, alphas, _ = self._problem
        basis = backend.move_like(basis, y)
        # c = W (y − Z β − U b) / α; and at α = 0, c = W Z (ZᵀWZ)⁺ β.
        coef, basis_coef = (backend.copy(part) for part in solution)
        if (is_unpenalized := alphas == 0).any():
            inverse = self._compute_ridge_inverse(0)
            unpenalized = backend.take(coef, is_unpenalized, axis=1)
            unpenalized = -inverse @ (inverse.T @ unpenalized)
            backend.assign_at(coef, is_unpenalized, unpenalized, axis=1)
            trend_coef = -self._z_on_basis @ unpenalized
            backend.assign_at(basis_coef, is_unpenalized, trend_coef, axis=1)
        y_factors = backend.move_like(1.0 - is_unpenalized, y)
        residuals = dual_residuals = y * y_factors - basis @ basis_coef
        if is_unpenalized.any():
            residuals = y - basis @ solution.basis_coef
        for row_slice in qr.make_chunks(y.shape[0], coef.shape[0]):
            features = self._compute_features(row_slice)
            dual_residuals[row_slice, :] -= features @ coef
            if residuals is not dual_residuals:
                residuals[row_slice, :] -= features @ solution.coef
        min_penalties = amplitude.compute_min_penalties(
            self._column_norms**2, y.shape[0], basis.shape[1] + coef.shape[0]
        )
        terms = ObjectiveTerms(
            compute_column_norms(residuals, weights),
            compute_column_norms(solution.coef),
            np.maximum(alphas, min_penalties.min()),
        )
        divisors = backend.move_like(alphas + is_unpenalized, y)
        return backend.move_like(weights[:, None], y) * dual_residuals / divisors, terms

    def estimate_function_norm(self, alpha: float) -> Array:
        """Estimate √(cᵀ (R Rᵀ + αI)⁻¹ c) per target, from the diagonal of R Rᵀ.

        This is the objective at ``alpha`` over α, less the least-squares residual.
        R Rᵀ is close to diagonal if the features come from a pivoted factor.
        """
        diagonal = compute_squared_norms(self._R)
        return compute_column_norms(self._c, 1 / (diagonal + alpha))

    def _truncate_rank(self, R: Array, c: Array) -> tuple[Array, Array]:
        """Drop the directions in which the columns differ by rounding alone."""
        rank_rtol = qr.compute_rank_rtol(self._problem.y.shape[0], R.shape[1])
        # The scaling makes the rank independent of the units of the features.
        scaled = R / backend.move_like(self._column_scales, R)
        if (abs(backend.get_diagonal(scaled)) > rank_rtol**0.5).all():
            return R, c
        U, singular_values, _ = compute_svd(scaled)
        is_retained = singular_values > rank_rtol * max(singular_values[0], 1)
        retained = backend.take(U, is_retained, axis=1)
        if retained.shape == U.shape:
            return R, c
        return retained.T @ R, retained.T @ c

    def _compute_ridge_inverse(self, alpha: float) -> Array:
        """Return (RᵀR + αI)⁻¹ Rᵀ, or at α = 0 its limit, the pseudo-inverse."""
        R = self._R
        rank, n_features = R.shape
        sqrt_penalty = math.sqrt(alpha) * backend.eye(rank, like=R)
        if rank == n_features:
            Q, T = qr.factorize_stacked(R, sqrt_penalty)
            return solve_triangular(T, Q[:rank, :].T, lower=False)
        # The same matrix is Rᵀ (R Rᵀ + αI)⁻¹. QR is stable with the large rows first.
        order = np.argsort(-self._column_scales)
        Q, T = qr.factorize_stacked(backend.take(R.T, order), sqrt_penalty)
        return solve_linear(T, backend.take(Q, np.argsort(order)).T).T
