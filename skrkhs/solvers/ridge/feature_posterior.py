"""The posterior of a fit on finitely many features: a kernel's own, or Nyström's."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._arrays.points import PreparedInputs
from ..._data.replicates import ReplicateError
from ..._linalg import qr
from ..._linalg.dense import compute_squared_norms, solve_triangular
from ..._linalg.tiling import get_tile_size, make_slices
from ..._runtime import backend
from ..._typing import EPS, Array, Samples
from ...operators import KernelOperator
from ..base import ObjectiveTerms, RidgeProblem, compute_column_norms
from . import amplitude
from .posterior import CovarianceFactors, FactoredPosterior, LikelihoodTerms
from .variance_gradient import VarianceGradient, compute_diagonal_gradient

# The fewest samples in a chunk for which BLAS calls are fast.
_MIN_FEATURE_CHUNK_ROWS = 256
# Rounding can raise a leverage above 1 by this much.
_LEVERAGE_TOL = 1e-3


class FeatureMap(NamedTuple):
    """The features z(x), and their derivative.

    Attributes
    ----------
    transform : callable
        Maps prepared inputs to Z, of shape (n_samples, n_components).
    compute_vjp : callable
        Maps them and G, shaped like Z, to Σₖ Gᵢₖ ∂zₖ(xᵢ)/∂xᵢ.
    is_exact : bool
        Whether k(x, x′) = z(x)·z(x′) holds exactly.
    """

    transform: Callable[[PreparedInputs], Array]
    compute_vjp: Callable[[PreparedInputs, Array], Array]
    is_exact: bool


class PosteriorStatistics(NamedTuple):
    """`SufficientStatistics`, converted to the trend basis U and the units of y.

    Unlike there, ``R`` is not triangular, and duplicates do not count as samples.
    """

    R: Array  # with RᵀR = DᵀD, for D = √w [U, z]
    c: Array  # with Rᵀc = Dᵀ √w y
    squares: Array  # Σ w y² − ‖c‖²
    n_samples: float  # the number of independent observations
    residual_trace: float  # Σ w (k(x, x) − ‖z(x)‖²)

    def take_targets(self, targets: slice | Array) -> PosteriorStatistics:
        """Return the totals of some of the targets."""
        return self._replace(
            c=backend.take(self.c, targets, axis=1), squares=self.squares[targets]
        )


class FeaturePosterior(FactoredPosterior):
    """The posterior of f = z·β, by a QR factor of the penalized features.

    Landmark features approximate the kernel. Its residual counts as noise at the
    training samples, and as prior variance at new ones. Given ``totals``, the problem
    may hold only a subsample.
    """

    def __init__(
        self,
        operator: KernelOperator,
        problem: RidgeProblem,
        replicate_error: ReplicateError,
        feature_map: FeatureMap,
        totals: PosteriorStatistics | None = None,
    ) -> None:
        super().__init__(operator, problem, replicate_error)
        self._feature_map = feature_map
        self._is_subsample = totals is not None
        n_samples, n_basis = problem.basis.shape
        first_features = feature_map.transform(operator.inputs[np.arange(1)])
        self._n_columns = n_basis + first_features.shape[1]
        R, c = self._factorize_design() if totals is None else (totals.R, totals.c)

        column_squares = compute_squared_norms(R[:, n_basis:].T)
        min_penalties = amplitude.compute_min_penalties(
            column_squares, n_samples, self._n_columns
        )
        self._penalties = np.maximum(problem.alphas[0], min_penalties)
        self.alpha = float(self._penalties.min())
        identity = backend.eye(self._n_columns, like=R)
        sqrt_penalties = backend.move_like(np.sqrt(self._penalties)[:, None], R)
        Q, T = qr.factorize_stacked(R, sqrt_penalties * identity[n_basis:, :])
        self._pivots = backend.get_diagonal(T).copy()
        self._inverse = solve_triangular(T, identity, lower=False)
        self._coef = self._inverse @ (Q[: c.shape[0], :].T @ c)

        if totals is None:
            self._n_samples = float(n_samples)
            loss, residual_trace = self._compute_residual_sums()
        else:
            self._n_samples, residual_trace = totals.n_samples, totals.residual_trace
            self._dof = max(totals.n_samples - n_basis, 1)
            squares = backend.compute_sum((c - R @ self._coef) ** 2, axis=0)
            loss = (squares + totals.squares).clip(0)
            self._replicate_squares = np.zeros(problem.n_targets)  # included in totals
        function_norm = compute_column_norms(self._coef[n_basis:, :])
        self._terms = ObjectiveTerms(
            np.sqrt(loss), function_norm, self.alpha, float(residual_trace)
        )
        if not feature_map.is_exact:
            trace = float(residual_trace + column_squares.sum())
            self._terms = amplitude.clip_landmark_alpha(
                self._terms, c, np.ones(c.shape[0]), trace, self._n_samples
            )
            self.alpha = float(self._terms.alpha)
        self._noise = self.alpha + residual_trace / self._n_samples

    def compute_likelihood_terms(self) -> LikelihoodTerms:
        """Return the terms for C = Z Zᵀ + α W⁻¹, by the matrix determinant lemma."""
        weights, n_basis = self._problem.weights, self._problem.basis.shape[1]
        log_det = 2 * np.log(np.abs(self._pivots)).sum() - np.log(self._penalties).sum()
        log_det += (len(weights) - n_basis) * np.log(self.alpha) - np.log(weights).sum()
        return LikelihoodTerms(
            log_det, self._compute_quadratic_form(), self.alpha / self._noise
        )

    def compute_approximation_terms(self, row_indices: Array) -> tuple[float, Array]:
        variances = np.zeros(len(row_indices))
        if not self._feature_map.is_exact:
            for chunk in self._make_chunks(len(row_indices)):
                inputs = self._operator.inputs[row_indices[chunk]]
                Z = self._feature_map.transform(inputs)
                variances[chunk] = self._compute_residual_variance(inputs, Z)
        return self._noise, variances

    def compute_variance_gradient(self, X: Samples, basis: Array) -> VarianceGradient:
        kernel, n_basis = self._operator.kernel, basis.shape[1]
        feature_map = self._feature_map

        def compute_chunk(row_slice: slice) -> VarianceGradient:
            inputs = kernel.prepare_inputs(X[row_slice], self._operator.inputs)
            Z = feature_map.transform(inputs)
            _, added = self._compute_feature_factors(Z, basis[row_slice])
            design_gradient = 2 * self._noise**0.5 * added @ self._inverse.T
            basis_gradient, feature_gradient = np.hsplit(design_gradient, [n_basis])
            if feature_map.is_exact:
                gradient = feature_map.compute_vjp(inputs, feature_gradient)
            else:  # the variance includes k(x, x) − ‖z(x)‖²
                gradient = feature_map.compute_vjp(inputs, feature_gradient - 2 * Z)
                gradient += compute_diagonal_gradient(kernel, inputs)
            return VarianceGradient(gradient, basis_gradient)

        chunks = self._make_chunks(len(basis))
        return VarianceGradient.stack_chunks(map(compute_chunk, chunks))

    def _factorize_design(self) -> tuple[Array, Array]:
        """Return R and Qᵀ √w y, for the QR factorization of √w [U, Z]."""
        y, weights = self._problem.y, self._problem.weights
        sqrt_weights = backend.move_like(np.sqrt(weights)[:, None], y)

        def build_rows(row_slice: slice) -> Array:
            return sqrt_weights[row_slice, :] * self._build_design(row_slice)

        return qr.factorize_in_chunks(build_rows, self._n_columns, sqrt_weights * y)

    def _compute_residual_sums(self) -> tuple[Array, float]:
        """Return the weighted sums of squared residuals and of k(x, x) − ‖z(x)‖²."""
        y, weights, basis, *_ = self._problem
        loss, residual_trace = np.zeros(y.shape[1]), 0.0
        for chunk in self._make_chunks(len(weights)):
            design = self._build_design(chunk)
            squares = (y[chunk, :] - design @ self._coef) ** 2
            loss += backend.to_numpy(backend.move_like(weights[chunk], y) @ squares)
            if not self._feature_map.is_exact:
                inputs, Z = self._operator.inputs[chunk], design[:, basis.shape[1] :]
                variances = self._compute_residual_variance(inputs, Z)
                residual_trace += weights[chunk] @ variances
        return loss, residual_trace

    def _build_design(self, row_slice: slice) -> Array:
        Z = self._feature_map.transform(self._operator.inputs[row_slice])
        return backend.concatenate([self._problem.basis[row_slice], Z], axis=1)

    def _make_chunks(self, n_samples: int) -> list[slice]:
        n_rows = max(get_tile_size() // self._n_columns, _MIN_FEATURE_CHUNK_ROWS)
        return make_slices(n_samples, n_rows)

    def _compute_factors(
        self, inputs: PreparedInputs, basis: Array
    ) -> CovarianceFactors:
        return self._compute_feature_factors(self._feature_map.transform(inputs), basis)

    def _compute_feature_factors(self, Z: Array, basis: Array) -> CovarianceFactors:
        design = backend.concatenate([basis, Z], axis=1)
        added = float(self._noise**0.5) * backend.dot(design, self._inverse)
        return CovarianceFactors(None if self._feature_map.is_exact else Z, added)

    def _compute_loo_chunk(self, row_indices: Array) -> tuple[Array, Array]:
        y = backend.take(self._problem.y, row_indices)
        weights = self._problem.weights[row_indices]
        basis = self._problem.basis[row_indices]
        inputs = self._operator.inputs[row_indices]
        Z = self._feature_map.transform(inputs)
        explained, added = self._compute_feature_factors(Z, basis)
        variance = compute_squared_norms(added)
        fitted = backend.dot(backend.concatenate([basis, Z], axis=1), self._coef)
        residuals = backend.to_numpy(y - fitted)
        leverage_complement = 1 - weights * variance / self._noise
        if self._is_subsample and leverage_complement.min() < -_LEVERAGE_TOL:
            raise ValueError(
                f"A sample in X has leverage {1 - leverage_complement.min():.3g}, "
                "but none in the fit can exceed 1. Pass only training rows, with "
                "their original sample_weight."
            )
        leverage_complement = leverage_complement.clip(EPS)
        unexplained = self._compute_residual_variance(inputs, explained)
        loo_residuals = residuals / leverage_complement[:, None]
        return loo_residuals, variance / leverage_complement + unexplained
