"""Ridge regression in the span of k(·, t) over some landmarks t."""

from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from ... import _costs
from ..._data.deduplication import find_unique_rows
from ..._data.samples import concatenate_samples
from ..._linalg import blas
from ..._linalg.dense import (
    compute_column_dots,
    compute_squared_norms,
)
from ..._linalg.tiling import (
    accumulate_chunks,
    get_chunk_rows,
    make_cross_product_chunks,
)
from ..._runtime import backend
from ..._runtime.memory import MemoryBudget
from ..._runtime.workload import declare_entry_limit
from ..._typing import EPS, Array, Samples
from ...kernels.foreign import Precomputed
from ...operators import KernelOperator
from ...spectrum.deferred_pivots import DeferredPivotedCholesky
from ...spectrum.nystroem import NystroemBasis
from ...spectrum.pivoted_cholesky import PivotedCholesky
from ..base import (
    Cost,
    Factorization,
    ObjectiveTerms,
    RidgeProblem,
    RidgeSolution,
    RidgeSolver,
    Solution,
    SolverContext,
    SolverFailedError,
    compute_column_norms,
)
from . import amplitude, primal, singular
from .primal import PrimalSolver
from .selection import SolverSelector, run_chains

# The largest ratio of sample weights that normal equations resolve.
_MAX_WEIGHT_RATIO = 1e8
# Above this ratio of a pivot's rounding error to alpha, predictions can err by 1e-8.
_MAX_ROUNDING_RATIO = 1e-10
# The residual sum of squares is found by subtraction if it exceeds its rounding error
# by this factor, and is too large for the squares of y to have underflowed.
_MIN_RESIDUAL_RATIO, _MIN_RESIDUAL_SQUARES = 1e10, 1e-250


class NystroemSolver(RidgeSolver):
    """Least squares on the features of a pivoted Cholesky factor.

    Parameters
    ----------
    selector : SolverSelector
        Selects the solvers of the normal equations.
    landmarks : int or samples
        The number of landmarks to select among the samples, or the landmarks.
    """

    name = "nystroem"

    def __init__(self, selector: SolverSelector, landmarks: int | Samples) -> None:
        self._selector, self._landmarks = selector, landmarks

    def estimate_cost(
        self, operator: KernelOperator, problem: RidgeProblem, budget: MemoryBudget
    ) -> Cost:
        n_landmarks = count_usable_landmarks(self._selector, operator, self._landmarks)
        if self._selector.requires_qr:
            n_bytes = operator.estimate_memory(columns=n_landmarks)
            n_bytes += primal.estimate_memory(n_landmarks, problem)
        else:
            n_bytes = estimate_memory(operator, n_landmarks, problem.n_targets)
        return Cost(_costs.QR_NS * len(operator) * n_landmarks**2, n_bytes)

    def check_memory(
        self, cost: Cost, operator: KernelOperator, budget: MemoryBudget
    ) -> None:
        n_landmarks = count_usable_landmarks(self._selector, operator, self._landmarks)
        check_landmark_memory(cost.n_bytes, n_landmarks, budget)

    def factorize(
        self, operator: KernelOperator, problem: RidgeProblem, context: SolverContext
    ) -> Factorization:
        rng = check_random_state(context.random_state)
        pivoted = factorize_landmarks(operator, problem.weights, self._landmarks, rng)
        singular.warn_if_truncated(pivoted, problem)
        return _NystroemFactorization(
            pivoted, self._landmarks, self._selector, operator, problem, context
        )


class _NystroemFactorization(NamedTuple):
    pivoted: PivotedCholesky
    landmarks: int | Samples
    selector: SolverSelector
    operator: KernelOperator
    problem: RidgeProblem
    context: SolverContext

    def solve(self, initial_coef: Array | None = None) -> RidgeSolution:
        problem, diagonal = self.problem, self.operator.diagonal
        Z = compute_features(self.pivoted, self.landmarks, self.context.X)
        solution = solve_least_squares(self.selector, Z, problem, self.context)
        if isinstance(self.landmarks, int):
            residual_trace = self.pivoted.residual_trace
        else:
            residual_diagonal = diagonal - compute_squared_norms(Z)
            residual_trace = float(problem.weights @ residual_diagonal.clip(0))
        trace = float(problem.weights @ diagonal)
        terms = solution.terms or problem.compute_objective_terms(
            Z, Solution(solution.dual_coef, solution.basis_coef)
        )
        terms = amplitude.clip_landmark_alpha(
            terms, problem.y, problem.weights, trace, len(diagonal)
        )
        return solution._replace(
            dual_coef=self.pivoted.compute_dual_coef(solution.dual_coef),
            landmark_indices=self.pivoted.pivots,
            terms=terms._replace(residual_trace=residual_trace),
        )


def estimate_memory(
    operator: KernelOperator, n_landmarks: int, n_targets: int
) -> float:
    """Return the bytes for the landmark features and their normal equations."""
    feature_bytes = operator.estimate_memory(columns=n_landmarks + 4 * n_targets)
    chunk_rows = min(get_chunk_rows(), len(operator))
    return feature_bytes + 8 * n_landmarks * (6 * n_landmarks + 4 * chunk_rows)


def check_landmark_memory(
    n_bytes: float, n_landmarks: int, budget: MemoryBudget
) -> None:
    """Raise `MemoryLimitError` if a fit on ``n_landmarks`` exceeds ``budget``."""
    budget.check_fits(
        n_bytes, f"A fit on {n_landmarks:,} landmarks", "lower n_components"
    )


def count_landmarks(landmarks: int | Samples) -> int:
    """Return the number of landmarks, given it or the landmarks themselves."""
    return landmarks if isinstance(landmarks, int) else landmarks.shape[0]


def count_usable_landmarks(
    selector: SolverSelector, operator: KernelOperator, landmarks: int | Samples
) -> int:
    """Return the number of landmarks, or raise if the requested solver takes none."""
    if selector.requested is not None:
        selector.requested.check_landmark_support()
    if isinstance(landmarks, int):
        return min(landmarks, len(operator))
    return landmarks.shape[0]


def is_inaccurate(operator: KernelOperator, problem: RidgeProblem) -> bool:
    """Return whether, with every sample a landmark, an exact solver is more accurate.

    Both have the same minimizer, by the representer theorem. The features factorize
    K alone, so they drop or distort the directions whose eigenvalues are near its
    rounding error. A small alpha needs those, and K + α W⁻¹ retains them.
    """
    rounding_error = operator.rank_rtol * (problem.weights * operator.diagonal).max()
    return bool(rounding_error > _MAX_ROUNDING_RATIO * problem.alphas.min())


def contains_all_samples(landmarks: Samples, X: Samples) -> bool:
    """Return whether every sample of X is one of the ``landmarks``."""
    stacked = concatenate_samples([backend.to_numpy(landmarks), backend.to_numpy(X)])
    _, inverse_indices = find_unique_rows(stacked)
    landmark_indices, sample_indices = np.split(inverse_indices, [landmarks.shape[0]])
    return bool(np.isin(sample_indices, landmark_indices).all())


def factorize_landmarks(
    operator: KernelOperator,
    weights: Array,
    landmarks: int | Samples,
    rng: np.random.RandomState,
) -> PivotedCholesky:
    """Return a factor whose pivots are the landmarks: among the samples, or given."""
    if not isinstance(landmarks, int):
        operator = KernelOperator(operator.kernel, landmarks)
        weights = np.ones(len(operator))
    pivoted = PivotedCholesky(operator, weights, rng)
    rank = min(count_landmarks(landmarks), len(operator))
    with declare_entry_limit(len(operator) * rank):
        pivoted.grow_to_rank(rank)
    _check_nonzero_rank(operator, pivoted.rank)
    return pivoted


def select_basis(
    operator: KernelOperator,
    weights: Array,
    landmarks: int | Samples,
    X: Samples,
    rng: np.random.RandomState,
) -> NystroemBasis:
    """Return the basis of landmarks among the samples X, without their features."""
    if not isinstance(landmarks, int):
        pivoted = factorize_landmarks(operator, weights, landmarks, rng)
        return build_basis(pivoted, landmarks, X)
    with declare_entry_limit(len(operator) * landmarks):
        cholesky = DeferredPivotedCholesky(operator, weights, rng)
        pivots, L = cholesky.select_pivots(landmarks)
    _check_nonzero_rank(operator, len(pivots))
    return NystroemBasis(operator.kernel, backend.take(X, pivots), L)


def _check_nonzero_rank(operator: KernelOperator, rank: int) -> None:
    if rank == 0:
        raise ValueError(f"The kernel {operator.kernel!r} is zero at every landmark.")


def build_basis(
    pivoted: PivotedCholesky, landmarks: int | Samples, X: Samples
) -> NystroemBasis:
    """Return the basis of the landmarks that ``pivoted`` selected for the samples X."""
    return NystroemBasis.from_cholesky(
        pivoted, X if isinstance(landmarks, int) else landmarks
    )


def compute_features(
    pivoted: PivotedCholesky, landmarks: int | Samples, X: Samples
) -> Array:
    """Return the features, (n_samples, rank), of the samples X of the fit."""
    if isinstance(landmarks, int):
        return pivoted.factor
    return NystroemBasis.from_cholesky(pivoted, landmarks).transform(X)


def has_uneven_weights(weights: Array) -> bool:
    """Return whether normal equations would lose the samples of small weight."""
    return bool(weights.max() > _MAX_WEIGHT_RATIO * weights.min())


def solve_least_squares(
    selector: SolverSelector,
    Z: Array,
    problem: RidgeProblem,
    context: SolverContext,
    requires_qr: bool = False,
) -> RidgeSolution:
    """Solve for f = Z β, with Z of shape (n_samples, rank). ``dual_coef`` holds β.

    The features are whitened, so their normal equations are as accurate as the exact
    fit. QR is used if those fail, or if `has_uneven_weights`.
    """
    if not (requires_qr or selector.requires_qr or has_uneven_weights(problem.weights)):
        with suppress(SolverFailedError):
            return _solve_normal_equations(selector, Z, problem, context)
    rank = Z.shape[1]
    n_bytes = 8 * backend.get_size(Z) + primal.estimate_memory(rank, problem)
    check_landmark_memory(n_bytes, rank, context.budget)
    solution = primal.FeatureQR(partial(backend.take, Z), rank, problem).solve()
    return RidgeSolution(PrimalSolver.name, *solution)


def _solve_normal_equations(
    selector: SolverSelector, Z: Array, problem: RidgeProblem, context: SolverContext
) -> RidgeSolution:
    """Solve (ZᵀWZ + αI) β = ZᵀWy, with the basis projected out of Z."""
    y, weights = problem.y, problem.weights
    z_on_basis = problem.regress_on_basis(Z)
    y_on_basis = problem.regress_on_basis(y)
    is_weighted = bool((weights != 1).any())
    sqrt_weights = backend.move_like(np.sqrt(weights)[:, None], Z)
    rank, n_targets = Z.shape[1], problem.n_targets
    basis = backend.move_like(np.asfortranarray(problem.basis), Z)
    projection_coef = backend.ensure_order(z_on_basis.T, "F")

    def add_chunk(row_slice: slice, sums: list[Array]) -> None:
        Z_chunk = backend.copy(Z[row_slice, :], order="F")
        blas.gemm_update(Z_chunk, basis[row_slice, :], projection_coef)
        y_chunk = y[row_slice, :]
        if is_weighted:
            Z_chunk *= sqrt_weights[row_slice, :]
            y_chunk = y_chunk * sqrt_weights[row_slice, :]
        sums[0] += (Z_chunk.T @ Z_chunk).T
        sums[1] += backend.dot(y_chunk.T, Z_chunk).T
        with np.errstate(over="ignore", invalid="ignore"):
            sums[2] += backend.move_like(compute_column_dots(y_chunk, y_chunk), Z)

    cross_product, rhs, y_squares = accumulate_chunks(
        add_chunk,
        make_cross_product_chunks(Z.shape[0]),
        [(rank, rank), (rank, n_targets), (n_targets,)],
        like=Z,
    )
    # This residual understates the error in f, so it is reduced to the rounding level.
    normal = RidgeProblem(
        rhs, np.ones(rank), np.empty((rank, 0)), problem.alphas, tol=0.0
    )
    operator = KernelOperator(Precomputed(cross_product.T, EPS), np.arange(rank))
    chains = selector.select_dense(operator, normal, context.budget)
    solution = run_chains(chains, operator, normal, context)
    coef = solution.dual_coef
    basis_moments = backend.move_like((problem.basis.T * weights) @ problem.basis, Z)
    with np.errstate(over="ignore", invalid="ignore"):
        trend_squares = compute_column_dots(y_on_basis, basis_moments @ y_on_basis)
        terms = _subtract_explained_squares(
            backend.to_numpy(y_squares),
            trend_squares,
            normal,
            coef,
            float(operator.diagonal.sum()),
        )
    basis_coef = y_on_basis - z_on_basis @ coef
    return RidgeSolution(solution.solver, coef, basis_coef, terms=terms)


def _subtract_explained_squares(
    y_squares: Array,
    trend_squares: Array,
    normal: RidgeProblem,
    coef: Array,
    trace: float,
) -> ObjectiveTerms | None:
    """Return the terms of the objective, or None if this formula would cancel.

    The residual sum of squares is ‖y‖² − ‖P y‖² − βᵀZᵀy − α ‖β‖², where P projects on
    the basis and ``trend_squares`` is ‖P y‖².

    ``normal`` holds the normal equations that ``coef``, β, solves, and ``trace`` is
    that of ZᵀZ. This saves a product of Z with all targets.
    """
    coef_squares = compute_column_dots(coef, coef)
    explained = compute_column_dots(coef, normal.y) + normal.alphas * coef_squares
    squares = y_squares - trend_squares - explained
    min_squares = _MIN_RESIDUAL_RATIO * EPS * (y_squares + trace * coef_squares)
    if not (squares > np.maximum(min_squares, _MIN_RESIDUAL_SQUARES)).all():
        return None
    return ObjectiveTerms(np.sqrt(squares), compute_column_norms(coef), normal.alphas)
