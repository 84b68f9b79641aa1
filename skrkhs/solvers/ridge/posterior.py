"""A ridge fit read as a Gaussian process: covariances and leave-one-out residuals.

The model is y = f + U b + noise, where f has covariance σ² k, a sample's noise has
variance σ² α / w, and b has a flat prior. Variances here are in units of σ².
"""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._arrays.points import PreparedInputs
from ..._data.replicates import ReplicateError
from ..._linalg.dense import compute_squared_norms, run_factorization
from ..._linalg.tiling import get_slice_length, make_slices, split_evenly
from ..._runtime import backend
from ..._runtime.threads import get_thread_count, run_tasks
from ..._typing import Array, Samples
from ...operators import KernelOperator, NotPositiveSemidefiniteError
from ..base import ObjectiveTerms, RidgeProblem, make_saddle_point_solver
from . import amplitude
from .cholesky import N_TARGET_COPIES, factorize_regularized
from .variance_gradient import VarianceGradient, compute_dual_variance_gradient

# The least alpha is the rounding level times these, until K + α W⁻¹ can be factorized.
_JITTER_FACTORS = np.array([1, 100, 10_000])
# The samples in one chunk: enough for fast BLAS calls, and few enough for the cache.
_MIN_CHUNK_ROWS = 64
_MAX_CHUNK_ROWS = 768


class CovarianceFactors(NamedTuple):
    """A covariance of K − E Eᵀ + A Aᵀ, or without E just A Aᵀ."""

    explained: Array | None  # E
    added: Array  # A


class LikelihoodTerms(NamedTuple):
    """The parts of the restricted likelihood, for C = K + α W⁻¹ on unique samples.

    Attributes
    ----------
    log_det : float
        log det C + log det UᵀC⁻¹U.
    quadratic_form : ndarray of shape (n_targets,)
        yᵀPy, where P = C⁻¹ − C⁻¹U (UᵀC⁻¹U)⁻¹ UᵀC⁻¹.
    amplitude_ratio : float
        The posterior's σ² over the factor of C in the covariance of y. It is below 1
        for landmarks, whose approximation error counts as noise.
    """

    log_det: float
    quadratic_form: Array
    amplitude_ratio: float = 1.0


class Posterior(ABC):
    """The posterior of the targets that share one alpha.

    Attributes
    ----------
    alpha : float
        The noise at unit weight, raised to the rounding error if it was below.
    """

    alpha: float
    # The minimized objective, and the count over which its residual trace is averaged.
    _terms: ObjectiveTerms
    _n_samples: float = 1

    def __init__(
        self,
        operator: KernelOperator,
        problem: RidgeProblem,
        replicate_error: ReplicateError,
    ) -> None:
        self._operator, self._problem = operator, problem
        self._replicate_squares = replicate_error.squares.sum(axis=0)
        n_observations = len(operator) + replicate_error.dof.sum()
        self._dof = max(n_observations - problem.basis.shape[1], 1)

    @cached_property
    def signal_variance(self) -> Array:
        """The restricted maximum likelihood estimate of σ²: (n_targets,)."""
        signal_std, _ = amplitude.estimate_amplitudes(
            self._terms, np.sqrt(self._replicate_squares), self._dof, self._n_samples
        )
        return signal_std**2

    @abstractmethod
    def compute_variance(self, X: Samples, basis: Array) -> Array:
        """Return the variance of f + U b at the samples X, given U there."""

    @abstractmethod
    def compute_covariance(self, X: Samples, basis: Array) -> Array:
        """Return the covariance of f + U b between the samples X, given U there."""

    @abstractmethod
    def compute_loo_residuals(self, row_indices: Array) -> tuple[Array, Array]:
        """Return leave-one-out residuals and variances at sorted ``row_indices``."""

    @abstractmethod
    def compute_variance_gradient(self, X: Samples, basis: Array) -> VarianceGradient:
        """Return the partial derivatives of `compute_variance`."""

    def compute_approximation_terms(self, row_indices: Array) -> tuple[float, Array]:
        """Return the noise that the fit assumes, and the irreducible variance.

        The second has a value for each of ``row_indices``. For an exact kernel they are
        alpha and 0; the approximation error of landmarks adds to both.
        """
        return self.alpha, np.zeros(len(row_indices))

    def compute_likelihood_terms(self) -> LikelihoodTerms:
        """Return the parts of the likelihood. Only an exact factorization has them."""
        raise NotImplementedError(f"{type(self).__name__} has no log determinant.")

    def _compute_quadratic_form(self) -> Array:
        terms = self._terms
        return terms.residual_norm**2 / self.alpha + terms.function_norm**2


class FactoredPosterior(Posterior):
    """A posterior whose covariance is given by `CovarianceFactors`."""

    @abstractmethod
    def _compute_factors(
        self, inputs: PreparedInputs, basis: Array
    ) -> CovarianceFactors:
        """Return the factors of the covariance at ``inputs``."""

    @abstractmethod
    def _compute_loo_chunk(self, row_indices: Array) -> tuple[Array, Array]:
        """Return `compute_loo_residuals` for one chunk."""

    @abstractmethod
    def _make_chunks(self, n_samples: int) -> list[slice]:
        """Return the slices of samples to process at a time."""

    def compute_variance(self, X: Samples, basis: Array) -> Array:
        kernel = self._operator.kernel

        def compute_chunk(chunk: slice) -> Array:
            X_chunk = backend.take(X, chunk)
            inputs = kernel.prepare_inputs(X_chunk, reference=self._operator.inputs)
            factors = self._compute_factors(inputs, basis[chunk])
            return self._compute_diagonal(inputs, factors)

        chunks = self._make_chunks(X.shape[0])
        variances = run_tasks(
            compute_chunk, chunks, "Variances", threaded=kernel.is_thread_safe
        )
        return np.concatenate(variances)

    def compute_covariance(self, X: Samples, basis: Array) -> Array:
        kernel = self._operator.kernel
        inputs = kernel.prepare_inputs(X, reference=self._operator.inputs)
        factors = self._compute_factors(inputs, basis)
        explained, added = factors
        covariance = added @ added.T
        if explained is not None:
            covariance += kernel.compute_matrix(inputs, inputs)
            covariance -= explained @ explained.T
        backend.fill_diagonal(covariance, self._compute_diagonal(inputs, factors))
        return covariance

    def compute_loo_residuals(self, row_indices: Array) -> tuple[Array, Array]:
        results = run_tasks(
            lambda chunk: self._compute_loo_chunk(row_indices[chunk]),
            self._make_chunks(len(row_indices)),
            "Leave one out",
            threaded=self._operator.kernel.is_thread_safe,
        )
        residuals, variances = zip(*results, strict=True)
        return np.vstack(residuals), np.concatenate(variances).clip(0)

    def _compute_diagonal(
        self, inputs: PreparedInputs, factors: CovarianceFactors
    ) -> Array:
        residual_variance = self._compute_residual_variance(inputs, factors.explained)
        return compute_squared_norms(factors.added) + residual_variance

    def _compute_residual_variance(
        self, inputs: PreparedInputs, explained: Array | None
    ) -> Array:
        if explained is None:
            return np.zeros(len(inputs))
        diagonal = self._operator.kernel.compute_diagonal(inputs)
        return (diagonal - compute_squared_norms(explained)).clip(0)


class CholeskyPosterior(FactoredPosterior):
    """The posterior by a Cholesky factor L of K + α W⁻¹."""

    def __init__(
        self,
        operator: KernelOperator,
        problem: RidgeProblem,
        replicate_error: ReplicateError,
    ) -> None:
        super().__init__(operator, problem, replicate_error)
        y, weights, basis, alphas, _ = problem
        rounding_level = amplitude.clip_gram_alpha(
            np.zeros(1), operator.diagonal, weights
        )
        for min_alpha in rounding_level * _JITTER_FACTORS:
            self.alpha = max(alphas[0], min_alpha)
            self._noise = problem._replace(alphas=np.array([self.alpha])).noise
            factor = factorize_regularized(operator, self._noise)
            if factor is not None:
                self._factor = factor
                break
        else:
            raise NotPositiveSemidefiniteError(operator.kernel)
        basis = backend.move_like(basis, y)
        self._coef = make_saddle_point_solver(self._factor.solve, basis)(y).coef
        self._terms = amplitude.compute_dual_terms(y, self._coef, self.alpha)
        whitened = self._factor.solve_lower(backend.copy(basis.T, order="F"))
        self._Q, R = run_factorization(np.linalg.qr, whitened.T)
        self._basis_map = np.linalg.inv(backend.to_numpy(R))

    @staticmethod
    def estimate_memory(operator: KernelOperator, problem: RidgeProblem) -> float:
        """Return the memory for the factor and for each thread's chunk of K."""
        n_chunk_rows = _MAX_CHUNK_ROWS * backend.get_tile_scale() * get_thread_count()
        n_columns = N_TARGET_COPIES * problem.n_targets + min(
            len(operator), n_chunk_rows
        )
        return operator.estimate_memory(np.float64, columns=n_columns)

    def compute_likelihood_terms(self) -> LikelihoodTerms:
        factor = self._factor
        pivots = [factor.get_block(rows, rows).diagonal() for rows in factor.row_slices]
        log_det = 2 * np.log(np.concatenate(pivots)).sum()
        log_det -= 2 * np.log(np.abs(self._basis_map.diagonal())).sum()
        return LikelihoodTerms(log_det, self._compute_quadratic_form())

    def compute_theta_gradient(self, signal_variances: Array) -> Array:
        """Return the gradient in θ of the log likelihood, summed over the targets.

        It is Σᵢⱼ Mᵢⱼ ∂Kᵢⱼ/∂θ, where M = Σₜ (cₜ cₜᵀ / σₜ² − P) / 2 is formed in chunks
        of rows. ``signal_variances`` holds each target's σ².
        """
        kernel, inputs = self._operator.kernel, self._operator.inputs
        n_samples, n_targets = self._coef.shape
        solve = make_saddle_point_solver(self._factor.solve, self._problem.basis)
        scaled_coef = self._coef / np.sqrt(signal_variances)
        n_rows = max(kernel.tile_size // n_samples, _MIN_CHUNK_ROWS)
        gradient = np.zeros(kernel.n_dims)
        if not kernel.is_tiled_in_theta:
            n_rows = n_samples
        for rows in make_slices(n_samples, n_rows):
            unit_vectors = np.eye(n_samples, get_slice_length(rows), -rows.start)
            M = scaled_coef[rows] @ scaled_coef.T
            M -= n_targets * solve(unit_vectors).coef.T
            A = inputs if len(M) == n_samples else inputs[rows]
            gradient += kernel.compute_theta_vjp(A, inputs, M / 2)
        return gradient

    def compute_variance_gradient(self, X: Samples, basis: Array) -> VarianceGradient:
        return compute_dual_variance_gradient(
            self._operator, self._factor.solve, self._problem.basis, X, basis
        )

    def _make_chunks(self, n_samples: int) -> list[slice]:
        return split_evenly(
            n_samples, _MIN_CHUNK_ROWS, _MAX_CHUNK_ROWS * backend.get_tile_scale()
        )

    def _compute_factors(
        self, inputs: PreparedInputs, basis: Array
    ) -> CovarianceFactors:
        kernel, centers = self._operator.kernel, self._operator.inputs
        K = backend.empty((len(inputs), len(centers)), order="F", like=self._Q)
        for column_slice in make_slices(len(centers), kernel.tile_size // len(inputs)):
            K[:, column_slice] = kernel.compute_block(centers[column_slice], inputs).T
        explained = self._factor.solve_lower(K)
        basis_factor = backend.move_like(basis @ self._basis_map, K)
        return CovarianceFactors(
            explained, basis_factor - backend.dot(explained, self._Q)
        )

    def _compute_loo_chunk(self, row_indices: Array) -> tuple[Array, Array]:
        all_indices = backend.move_like(np.arange(len(self._operator)), self._Q)
        is_selected = all_indices[:, None] == backend.move_like(row_indices, self._Q)
        unit_vectors = backend.astype(is_selected, np.float64).T
        self._factor.solve_lower(unit_vectors, first=int(row_indices[0]))
        precision = compute_squared_norms(unit_vectors)
        precision -= compute_squared_norms(backend.dot(unit_vectors, self._Q))
        coef = backend.to_numpy(backend.take(self._coef, row_indices))
        return coef / precision[:, None], 1 / precision - self._noise[row_indices]
