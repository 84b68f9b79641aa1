"""The inverse Hessian of a regularized risk, subsampled to meet a cost limit.

For one function the Hessian is 2α I plus one rank-one term for each sample. With all
terms, a solve gives the Newton step. Above the cost limit, an importance-weighted
subsample of the terms replaces their sum.

The intercept b is represented by adding a constant B to the kernel, which damps a step
in b but does not penalize b. Costs are estimates in nanoseconds.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._costs import (
    HESSIAN_CUBIC_NS,
    HESSIAN_OVERHEAD_NS,
    HESSIAN_QUADRATIC_NS,
    HESSIAN_UPDATE_LINEAR_NS,
    HESSIAN_UPDATE_QUADRATIC_NS,
    MAX_FLOAT32_HESSIAN_ORDER,
    MIN_THREADED_HESSIAN_SAMPLES,
)
from ..._linalg import blas
from ..._linalg.dense import add_to_diagonal
from ..._linalg.packed import PackedSymmetricMatrix
from ..._linalg.tiling import TILE_ELEMENTS, BlockFunction
from ..._runtime.threads import get_thread_count, run_tasks
from ..._typing import EPS, Array
from ...operators.base import RANK_RTOL_FACTOR
from .parameterizations import (
    FeatureParameterization,
    Float32Parameterization,
    Iterate,
    Parameterization,
)

# A term of at least this magnitude, relative to the penalty, has probability 1.
_SAMPLING_THRESHOLD = 0.5
# The Hessian is formed in the features if it has this many terms for each of them.
_MIN_TERMS_PER_FEATURE = 2
# The multiples of the diagonal that are tried, in case round-off exceeds it.
_JITTER_FACTORS = 1, 100, 10_000
# Outputs are factorized in parallel if each thread has at least this many.
_MIN_OUTPUTS_PER_THREAD = 2

#: Maps a gradient to the coefficients and the intercepts of a step.
type StepFunction = Callable[[Iterate], tuple[Array, Array]]


class InverseHessian(NamedTuple):
    """A factored Hessian."""

    solve: StepFunction
    cost: float


class Hessian:
    """The block-diagonal part of the Hessian, with one block for each function.

    Parameters
    ----------
    parameterization : Parameterization
        The coefficients of f.
    alpha, constant : float
        The penalty, and B.
    """

    def __init__(
        self, parameterization: Parameterization, alpha: float, constant: float
    ) -> None:
        self._parameterization = parameterization
        self._penalty = 2 * alpha
        self._constant = constant

    def build_inverse(
        self, curvatures: Array, cost: float, n_bytes: float
    ) -> InverseHessian:
        """Return an approximate inverse within ``cost`` ns and ``n_bytes`` bytes."""
        n_samples, n_outputs = curvatures.shape
        invert_output = partial(
            self._invert_output, cost=cost / n_outputs, n_bytes=n_bytes / n_outputs
        )
        is_threaded = (
            n_outputs >= _MIN_OUTPUTS_PER_THREAD * get_thread_count()
            and n_samples > MIN_THREADED_HESSIAN_SAMPLES
        )
        inverses = run_tasks(invert_output, list(curvatures.T), threaded=is_threaded)

        def solve_output(gradient: Iterate, output: int) -> tuple[Array, Array]:
            columns = (field[..., output : output + 1] for field in gradient)
            return inverses[output].solve(Iterate(*columns))

        def solve_all(gradient: Iterate) -> tuple[Array, Array]:
            steps = [solve_output(gradient, output) for output in range(n_outputs)]
            coefs, intercepts = zip(*steps, strict=True)
            return np.hstack(coefs), np.hstack(intercepts)

        return InverseHessian(solve_all, sum(inverse.cost for inverse in inverses))

    def _invert_output(
        self, curvatures: Array, cost: float, n_bytes: float
    ) -> InverseHessian:
        """Return the inverse for one output, with ``curvatures`` of (n_samples,)."""
        parameterization = self._parameterization
        if isinstance(parameterization, FeatureParameterization):
            order = parameterization.Z.shape[1] + 1
            term_cost = (
                HESSIAN_UPDATE_QUADRATIC_NS * order**2
                + HESSIAN_UPDATE_LINEAR_NS * order
            )
            factorization_cost = _estimate_factorization_cost(order)
            n_terms = (cost - factorization_cost) / term_cost
            # Each thread has a partial sum, in addition to the Hessian and its factor.
            primal_bytes = 8 * order**2 * (get_thread_count() + 2)
            if n_terms > _MIN_TERMS_PER_FEATURE * order and primal_bytes < n_bytes:
                row_indices, weights = self._subsample_terms(curvatures, n_terms)
                solve = self._factorize_primal(parameterization, row_indices, weights)
                total_cost = factorization_cost + term_cost * len(row_indices)
                return InverseHessian(solve, total_cost)
        n_terms = min(
            (cost / HESSIAN_CUBIC_NS) ** (1 / 3),
            (cost / HESSIAN_QUADRATIC_NS) ** 0.5,
            (n_bytes / 8) ** 0.5,
        )
        row_indices, weights = self._subsample_terms(curvatures, max(n_terms, 1))
        solve = self._factorize_dual(row_indices, weights)
        return InverseHessian(solve, _estimate_factorization_cost(len(row_indices)))

    def _subsample_terms(
        self, curvatures: Array, n_terms: float
    ) -> tuple[Array, Array]:
        """Return the indices and importance weights of about ``n_terms`` terms."""
        diagonal = self._parameterization.diagonal + self._constant
        relative_magnitudes = curvatures * diagonal / self._penalty
        probabilities = np.minimum(relative_magnitudes / _SAMPLING_THRESHOLD, 1)
        if probabilities.sum() > n_terms:
            tail_sums = np.cumsum(np.sort(relative_magnitudes))[::-1][: int(n_terms)]
            threshold = np.min(tail_sums / (n_terms - np.arange(len(tail_sums))))
            probabilities = np.minimum(relative_magnitudes / threshold, 1)
        # Systematic sampling, which stratifies over the sorted samples.
        cumulative_counts = np.floor(np.cumsum(probabilities) + 0.5)
        row_indices = np.flatnonzero(np.diff(cumulative_counts, prepend=0))
        return row_indices, curvatures[row_indices] / probabilities[row_indices]

    def _factorize_dual(self, row_indices: Array, weights: Array) -> StepFunction:
        """Return a solver that applies Woodbury's identity to the sampled terms."""
        parameterization, constant = self._parameterization, self._constant
        solve: Callable[[Array], Array] = np.asarray
        if len(row_indices):
            diagonal = parameterization.diagonal[row_indices] + constant
            min_noise = parameterization.rank_rtol * diagonal
            noise = np.maximum(self._penalty / weights, min_noise)
            solve = self._factorize_gram(row_indices, diagonal, noise)

        def compute_step(gradient: Iterate) -> tuple[Array, Array]:
            targets = gradient.values[row_indices] + constant * gradient.intercept
            ridge_coef = solve(targets)
            coef = parameterization.apply_adjoint_on_rows(row_indices, ridge_coef)
            coef -= gradient.coef
            intercept = constant * (ridge_coef.sum() - gradient.intercept)
            return coef / self._penalty, intercept / self._penalty

        return compute_step

    def _factorize_gram(
        self, row_indices: Array, diagonal: Array, noise: Array
    ) -> Callable[[Array], Array]:
        """Return a solver for K + B + diag(noise), given the diagonal of K + B."""
        parameterization, constant = self._parameterization, self._constant
        rank_rtol = RANK_RTOL_FACTOR * len(noise) ** 0.5 * np.finfo(np.float32).eps
        if (
            isinstance(parameterization, Float32Parameterization)
            and len(noise) <= MAX_FLOAT32_HESSIAN_ORDER
            and (noise >= rank_rtol * diagonal).all()
        ):
            factor = parameterization.compute_gram(row_indices)
            factor = factor if factor.flags.f_contiguous else factor.T
            factor += constant
            add_to_diagonal(factor, noise)
            if blas.factorize_cholesky(factor):
                return partial(_solve_with_factor, factor)
        get_block = parameterization.make_block_function(row_indices)
        return _factorize_with_jitter(
            lambda rows, columns: get_block(rows, columns) + constant, noise
        )

    def _factorize_primal(
        self,
        parameterization: FeatureParameterization,
        row_indices: Array,
        weights: Array,
    ) -> StepFunction:
        """Return a solver by Cholesky factorization of the Hessian in (b, β)."""
        sqrt_constant, order = self._constant**0.5, parameterization.Z.shape[1] + 1
        if len(row_indices):
            hessian = parameterization.compute_cross_product(
                row_indices, weights, sqrt_constant
            )
        else:
            hessian = np.zeros((order, order))
        round_off = RANK_RTOL_FACTOR * order**0.5 * EPS * hessian.diagonal()
        diagonal = np.maximum(self._penalty, round_off)
        solve = _factorize_with_jitter(
            lambda rows, columns: hessian[rows, columns], diagonal
        )

        def compute_step(gradient: Iterate) -> tuple[Array, Array]:
            targets = np.vstack([sqrt_constant * gradient.intercept, gradient.coef])
            solution = -solve(targets)
            return solution[1:], sqrt_constant * solution[0]

        return compute_step


def _estimate_factorization_cost(order: int) -> float:
    cubic_cost = HESSIAN_CUBIC_NS * order**3
    return cubic_cost + HESSIAN_QUADRATIC_NS * order**2 + HESSIAN_OVERHEAD_NS


def _solve_with_factor(factor: Array, targets: Array) -> Array:
    """Return (L Lᵀ)⁻¹ ``targets`` in float64, for one column and L = ``factor``."""
    # The scaling keeps the targets within the range of the factor's dtype.
    scale = abs(targets).max() + np.finfo(float).tiny
    solution = (targets.T / scale).astype(factor.dtype)
    blas.solve_triangular_right(solution, factor, transposed=True)
    blas.solve_triangular_right(solution, factor, transposed=False)
    return scale * solution.T.astype(np.float64)


def _factorize_with_jitter(
    get_block: BlockFunction, diagonal: Array
) -> Callable[[Array], Array]:
    """Return a solver for a matrix plus a diagonal, or raise ``LinAlgError``."""
    factor = PackedSymmetricMatrix(len(diagonal), np.float64)
    for jitter_factor in _JITTER_FACTORS:
        factor.fill(get_block, TILE_ELEMENTS)
        factor.add_to_diagonal(jitter_factor * diagonal)
        if factor.factorize_cholesky(lambda row_indices, pivots: True):
            return factor.solve
    raise np.linalg.LinAlgError
