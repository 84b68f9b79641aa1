"""Eigenfeatures within 2% of the optimal trace error, without storing K.

They are the Rayleigh-Ritz eigenpairs in a subspace of the RKHS, so the eigenvalues
are lower bounds. The subspace is spanned by the pivots of a randomly pivoted Cholesky
factorization, and is refined by subspace iteration if that is not accurate enough.
"""

import numpy as np

from .._costs import N_EXTRA_PIVOTS, PIVOTS_PER_COMPONENT
from .._linalg.dense import compute_eigh, run_factorization, solve_triangular
from .._linalg.tiling import parallel_matmul, parallel_rmatmul
from .._runtime import backend
from .._runtime.memory import MemoryBudget
from .._runtime.progress import track_progress
from .._runtime.threads import get_thread_count
from .._typing import Array
from ..kernels.capabilities import count_finite_features
from ..operators import KernelOperator, NotPositiveSemidefiniteError
from .operator import Eigenfeatures, IntegralOperator
from .pivoted_cholesky import PivotedCholesky

# The estimated excess over the optimal trace error at which to stop. The rest of the
# documented 2% is a margin for the estimate.
_EXCESS_RTOL = 0.015
# The optimal trace error is assumed to be at least this fraction of the current one.
_MIN_OPTIMAL_ERROR_FRACTION = 0.25
# No pivot covers a sample whose residual exceeds this fraction of k(x, x).
_UNCOVERED_RESIDUAL_FRACTION = 0.9
# Above this probability of uncovered samples, they may support a leading eigenfunction.
_MAX_UNCOVERED_PROBABILITY = 0.02
# To cover them, the rank doubles until it reaches this multiple of the initial rank.
_MAX_COVERAGE_RANK_FACTOR = 3
# The excess trace error decays about as the rank to the power of minus this.
_EXCESS_DECAY_EXPONENT = 3
# A subspace has this many dimensions per component, and some more, to converge fast.
_OVERSAMPLING_FACTOR = 1.25
_N_EXTRA_DIMENSIONS = 16
# The range of the estimated error reduction in half a step of subspace iteration.
_CONVERGENCE_RATIO_RANGE = 0.25, 0.95
_MAX_ITERATIONS = 30


def get_initial_rank(n_components: float) -> int:
    """Return the number of pivots to start with."""
    return int(PIVOTS_PER_COMPONENT * n_components) + N_EXTRA_PIVOTS


def get_subspace_size(n_components: int) -> int:
    """Return the dimension of a subspace in which to find ``n_components``."""
    return int(_OVERSAMPLING_FACTOR * n_components) + _N_EXTRA_DIMENSIONS


def check_memory(gram: KernelOperator, rank: int, budget: MemoryBudget) -> None:
    """Raise if a factor of this rank exceeds the budget."""
    budget.check_fits(
        _estimate_memory(gram, rank),
        f"A factor of rank {rank:,} on {len(gram):,} unique samples",
        "lower n_components",
    )


def compute_eigenfeatures(
    operator: IntegralOperator,
    n_components: float,
    budget: MemoryBudget,
    rng: np.random.RandomState,
) -> Eigenfeatures:
    """Return ``n_components`` eigenfeatures or, below 1, that fraction of the trace.

    With K ≈ F Fᵀ and F of shape (n_samples, rank), the Ritz values are the eigenvalues
    of Fᵀ diag(q) F. The rank grows until they are accurate, or until subspace iteration
    is cheaper.
    """
    gram = operator.gram
    cholesky = PivotedCholesky(gram, operator.probabilities, rng)
    rank = get_initial_rank(n_components)
    while True:
        check_memory(gram, rank, budget)
        cholesky.grow_to_rank(rank)
        F = cholesky.factor
        eigenvalues, V = compute_eigh(operator.compute_second_moments(F))
        eigenvalues, V = _reverse_eigenpairs(eigenvalues, V)
        # The projection of μ on the pivots is accurate enough for the tolerances, and
        # the exact norm can then share a pass over K with subspace iteration.
        estimate = operator
        if n_components >= 1:
            mean = operator.compute_offset(F)
            estimate = operator.with_mean_squared_norm(float(mean @ mean))
        n_retained = estimate.count_components(eigenvalues, n_components)
        required_rank = get_initial_rank(n_retained)

        # With a short length scale, a leading eigenfunction can be supported far from
        # all pivots, where neither the estimate nor subspace iteration detects it.
        residuals = cholesky.residual_diagonal
        is_uncovered = residuals > _UNCOVERED_RESIDUAL_FRACTION * gram.diagonal
        is_local = operator.probabilities @ is_uncovered > _MAX_UNCOVERED_PROBABILITY
        if is_local and rank < _MAX_COVERAGE_RANK_FACTOR * required_rank:
            rank *= 2
            continue

        deficit = _estimate_pivot_deficit(cholesky, eigenvalues, V, n_retained)
        excess = _compute_excess_ratio(estimate, eigenvalues[:n_retained], deficit)
        if excess <= 1 or n_retained == 0:
            V = V[:, :n_retained]
            coef, values = cholesky.compute_dual_coef(V), parallel_matmul(F, V)
            return _build_result(operator, eigenvalues, cholesky.pivots, coef, values)
        if rank < required_rank:  # a fraction of the trace needs more components
            rank = required_rank
            continue

        # A factor of rank r costs n r², and a product with K costs n² per component.
        estimated_rank = rank * max(excess, 2) ** (1 / _EXCESS_DECAY_EXPONENT)
        rank = int(min(estimated_rank, 2 * rank))
        is_iteration_cheaper = estimated_rank**2 > len(gram) * n_retained
        can_grow = budget.can_allocate(_estimate_memory(gram, rank))
        if is_iteration_cheaper or not can_grow:
            break

    if is_local:
        size = 2 * n_retained + _N_EXTRA_DIMENSIONS
    else:
        size = get_subspace_size(n_retained)
    size = estimate.count_components(eigenvalues, size)
    norms = backend.move_like(np.sqrt(eigenvalues[:size]), V)
    basis = parallel_matmul(F, V[:, :size] / norms)
    del cholesky, F
    return _run_subspace_iteration(operator, basis, n_components)


def _estimate_memory(gram: KernelOperator, rank: int) -> float:
    n_features = count_finite_features(gram.kernel, gram.inputs)
    rank, n_threads = int(min(rank, len(gram), n_features)), get_thread_count()
    # The factor and its copy while growing; and in a product with K, one accumulator
    # per thread, of half the factor's width.
    n_columns = (2 + n_threads / 2) * rank
    # The eigensolver's matrices, and each thread's sum of second moments.
    n_square_matrices = 4 + n_threads
    return gram.estimate_memory(columns=n_columns) + 8 * n_square_matrices * rank**2


def _reverse_eigenpairs(eigenvalues: Array, V: Array) -> tuple[Array, Array]:
    V = backend.get_namespace(V).flip(V, axis=1)
    return eigenvalues[::-1], backend.ensure_order(V, "C")


def _compute_excess_ratio(
    operator: IntegralOperator, eigenvalues: Array, deficit: float
) -> float:
    """Return ``deficit``, the eigenvalues' total underestimate, over its tolerance."""
    if deficit == 0:
        return 0.0
    error = operator.trace - eigenvalues.sum()
    optimal_error = max(error - deficit, _MIN_OPTIMAL_ERROR_FRACTION * error)
    round_off = operator.gram.rank_rtol * (operator.trace + operator.mean_squared_norm)
    return deficit / max(_EXCESS_RTOL * optimal_error, round_off)


def _estimate_pivot_deficit(
    cholesky: PivotedCholesky, eigenvalues: Array, V: Array, n_retained: int
) -> float:
    """Estimate the total underestimate of the first ``n_retained`` Ritz values.

    Each pivot adds a smaller fraction of its trace to them than the earlier pivots
    did. The fraction of the last quarter of the pivots, applied to the residual
    trace, is therefore conservative.
    """
    V_recent = V[-(V.shape[0] // 4 + 1) :, :]
    traces = backend.compute_sum(V_recent**2, axis=0) * abs(eigenvalues)
    fraction = traces[:n_retained].sum() / traces.sum() if traces.any() else 1
    return fraction * cholesky.residual_trace


def _run_subspace_iteration(
    operator: IntegralOperator, basis: Array, n_components: float
) -> Eigenfeatures:
    """Refine approximate eigenfunctions, by one product with K per iteration.

    ``basis``, of shape (n_samples, subspace_size), holds their values, which are
    orthonormal under the measure.
    """
    gram = operator.gram
    for _ in track_progress(range(_MAX_ITERATIONS), "Passes"):
        probabilities = backend.move_like(operator.probabilities[:, None], basis)
        coef = probabilities * (basis - operator.compute_offset(basis))
        values = operator.multiply_gram(coef)
        inner_products = backend.to_numpy(parallel_rmatmul(coef, values))
        moments = backend.to_numpy(operator.compute_second_moments(values))
        try:
            eigenvalues, V = _compute_generalized_eigh(moments, inner_products)
        except np.linalg.LinAlgError:
            raise NotPositiveSemidefiniteError(gram.kernel) from None
        n_retained = operator.count_components(eigenvalues, n_components)

        # These are the Ritz values of half an iteration earlier.
        previous = run_factorization(np.linalg.eigvalsh, inner_products)[::-1]
        deficit = _estimate_iteration_deficit(previous[:n_retained], eigenvalues)
        if _compute_excess_ratio(operator, eigenvalues[:n_retained], deficit) <= 1:
            V = V[:, :n_retained]
            coef, values = parallel_matmul(coef, V), parallel_matmul(values, V)
            indices = np.arange(len(gram))
            return _build_result(operator, eigenvalues, indices, coef, values)
        size = operator.count_components(eigenvalues, len(eigenvalues))
        basis = parallel_matmul(values, V[:, :size] / np.sqrt(eigenvalues[:size]))
    raise np.linalg.LinAlgError(
        f"solver='pivoted' did not converge in {_MAX_ITERATIONS} subspace iterations. "
        "Use solver='dense'."
    )


def _compute_generalized_eigh(A: Array, B: Array) -> tuple[Array, Array]:
    """Solve A V = B V Λ with Vᵀ B V = I, for descending eigenvalues.

    With B = L Lᵀ, this is the standard problem for L⁻¹ A L⁻ᵀ, and V = L⁻ᵀ U. Unlike
    in ``scipy.linalg.eigh``, both factorizations can be interrupted.
    """
    L = run_factorization(np.linalg.cholesky, B)
    half_reduced = solve_triangular(L, A, lower=True)
    eigenvalues, U = compute_eigh(solve_triangular(L, half_reduced.T, lower=True))
    return _reverse_eigenpairs(eigenvalues, solve_triangular(L.T, U, lower=False))


def _estimate_iteration_deficit(previous: Array, eigenvalues: Array) -> float:
    """Extrapolate the increase of the leading Ritz values as a geometric series.

    Half an iteration multiplies the error in λ by the ratio of the largest eigenvalue
    outside the subspace to λ. The smallest Ritz value estimates that eigenvalue.
    """
    leading = eigenvalues[: len(previous)]
    ratios = np.clip(eigenvalues[-1] / leading, *_CONVERGENCE_RATIO_RANGE)
    return float((leading - previous) @ (ratios / (1 - ratios)))


def _build_result(
    operator: IntegralOperator,
    ritz_values: Array,
    center_indices: Array,
    coef: Array,
    values: Array,
) -> Eigenfeatures:
    offset = operator.compute_offset(values)
    values -= offset
    return Eigenfeatures(
        solver="pivoted",
        eigenvalues=ritz_values[: coef.shape[1]].copy(),
        center_indices=center_indices,
        coef=coef,
        offset=offset,
        values=values,
        trace=operator.trace,
        mean_squared_norm=operator.mean_squared_norm,
        residual_trace=max(operator.trace - float(ritz_values.sum()), 0.0),
    )
