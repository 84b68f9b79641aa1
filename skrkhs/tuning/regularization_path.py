"""The ridge fits to one block for every alpha, from one spectral decomposition."""

from abc import ABC, abstractmethod
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from .._linalg import qr
from .._linalg.dense import compute_eigh, compute_svd, solve_linear, take_submatrix
from .._linalg.tiling import (
    MIN_PARALLEL_ELEMENTS,
    get_chunk_rows,
    parallel_matmul,
    split_evenly,
)
from .._runtime import backend
from .._runtime.threads import run_tasks, use_blas_threads
from .._typing import EPS, Array
from .blocks import TREND_RANK_RTOL, SampleBlock, Split

# The smallest alpha exceeds the eigenvalues' round-off error by this factor.
_ROUND_OFF_MARGIN = 16
# It also exceeds the magnitude of any negative eigenvalue by this factor.
_NEGATIVE_EIGENVALUE_MARGIN = 4
# A negative eigenvalue beyond this fraction of the trace is not round-off error.
_PSD_RTOL = 1e-5
# A fold is downdated if the rank exceeds this multiple of its size, and else refitted.
_MIN_RANK_PER_FOLD_SAMPLE = 3


class Decomposition(NamedTuple):
    """The spectrum from which a `RegularizationPath` follows."""

    eigenvalues: Array  # Λ, ascending
    eigenvectors: Array  # V
    coef_map: Array  # maps (Λ + α)⁻¹ Vᵀ √W y to coefficients of the matrix's columns
    min_alpha: float

    @classmethod
    def from_svd(
        cls, U: Array, singular_values: Array, V: Array, rank_atol: float
    ) -> Decomposition:
        """Return that of features U S Vᵀ, for ascending S above ``rank_atol``."""
        coef_map = V * backend.move_like(singular_values, V)
        return cls(singular_values**2, U, coef_map, _ROUND_OFF_MARGIN * rank_atol**2)


class RegularizationPath(ABC):
    """The eigendecomposition V Λ Vᵀ of √W K √W, orthogonal to the trend basis.

    In these weighted coordinates, the projected precision matrix of `criteria` is
    P = V (Λ + α)⁻¹ Vᵀ + N / α, where N projects on what neither V nor the trend basis
    spans. Results have shape (n_alphas, n_targets).

    Parameters
    ----------
    block : SampleBlock
        The samples.
    matrix : ndarray
        Their Gram matrix or feature matrix.
    min_alpha : float, default=0
        A lower bound on the attribute ``min_alpha``.
    min_alpha_factor : float, default=1
        Multiplies the bound that follows from round-off error.

    Attributes
    ----------
    eigenvalues : ndarray of shape (rank,)
        Λ, in ascending order.
    min_alpha : float
        The smallest alpha that is well above their round-off error.
    """

    def __init__(
        self,
        block: SampleBlock,
        matrix: Array,
        min_alpha: float = 0.0,
        min_alpha_factor: float = 1.0,
    ) -> None:
        self._matrix = matrix
        decomposition = self._decompose_matrix(matrix, block.sqrt_weights, block.Q)
        self.eigenvalues = decomposition.eigenvalues
        self.min_alpha = max(min_alpha_factor * decomposition.min_alpha, min_alpha)
        self._V = decomposition.eigenvectors
        self.set_targets(block)

    def set_targets(self, block: SampleBlock) -> None:
        """Reuse the decomposition for a block that differs only in its targets."""
        self.block = block
        y = project_out(block.Q, block.sqrt_weights * block.y)
        self._y_spectral = backend.to_numpy(parallel_matmul(self._V.T, y))
        self._nullity = block.dof - len(self.eigenvalues)
        if self._nullity:
            self._y_null = y - _multiply_to_numpy(self._V, self._y_spectral)
        else:
            self._y_null = np.zeros(y.shape)

    @abstractmethod
    def _decompose_matrix(
        self, matrix: Array, sqrt_weights: Array, Q: Array
    ) -> Decomposition:
        """Return the weighted spectrum, orthogonal to the columns of Q."""

    @abstractmethod
    def _take_submatrix(self, row_indices: Array, train_indices: Array) -> Array:
        """Return what a fit to ``train_indices`` needs to predict ``row_indices``."""

    def compute_likelihood_terms(self, alphas: Array) -> tuple[Array, Array]:
        """Return yᵀPy, and log det C + log det UᵀC⁻¹U, including any replicates."""
        filters = 1 / (self.eigenvalues + alphas[:, None])
        null_squares = np.sum(self._y_null**2, axis=0)
        quadratic_form = filters @ self._y_spectral**2 + null_squares / alphas[:, None]
        return add_likelihood_terms(
            self.block, self.eigenvalues, alphas, quadratic_form
        )

    def compute_cv_errors(self, alphas: Array) -> tuple[Array, float]:
        """Return the test samples' weighted squared error, and their total weight."""
        block = self.block
        if block.splits is None:
            test_indices = block.is_removable
            errors = self._compute_loo_errors(alphas)
        else:
            tests = [split.test for split in block.splits]
            test_indices = np.concatenate([np.arange(0), *tests])
            errors = np.zeros((len(alphas), block.y.shape[1]))
            for split in block.splits:
                if self._should_downdate(split):
                    errors += self._compute_downdated_errors(split, alphas)
                else:
                    errors += self._compute_refitted_errors(split, alphas)
        replicate_squares = block.replicate_error.squares[test_indices].sum(axis=0)
        return errors + replicate_squares, block.weights[test_indices].sum()

    def _compute_loo_errors(self, alphas: Array) -> Array:
        """Return the PRESS statistic, Σᵢ ((P y)ᵢ / Pᵢᵢ)²."""
        block, y_spectral = self.block, self._y_spectral
        filters = 1 / (self.eigenvalues[:, None] + alphas)  # (rank, n_alphas)

        def compute_chunk_errors(row_slice: slice) -> Array:
            V, y_null = self._V[row_slice, :], self._y_null[row_slice]
            is_removable = block.is_removable[row_slice, None]
            precisions = _multiply_to_numpy(V**2, filters)
            if self._nullity:
                trend_leverage = np.sum(block.Q[row_slice] ** 2, axis=1)
                leverage = backend.compute_sum(V**2, axis=1) + trend_leverage
                precisions += (1 - leverage).clip(0)[:, None] / alphas
            variances = is_removable / np.where(is_removable, precisions, 1)
            if block.y.shape[1] == 1:  # one matrix product serves every alpha
                dual_coef = (
                    _multiply_to_numpy(V, filters * y_spectral) + y_null / alphas
                )
                return np.sum((variances * dual_coef) ** 2, axis=0)[:, None]
            errors = []
            steps = zip(alphas, filters.T, variances.T**2, strict=True)
            for alpha, spectral_filter, squared_variances in steps:
                filtered = V * backend.move_like(spectral_filter, V)
                dual_coef = _multiply_to_numpy(filtered, y_spectral) + y_null / alpha
                errors.append(squared_variances @ dual_coef**2)
            return np.vstack(errors)

        min_chunk_rows = MIN_PARALLEL_ELEMENTS // max(self._V.shape[1], 1)
        chunks = split_evenly(len(block), min_chunk_rows, get_chunk_rows())
        return reduce(add, run_tasks(compute_chunk_errors, chunks))

    def _should_downdate(self, split: Split) -> bool:
        """Return whether the block's own decomposition gives the errors faster."""
        n_test, rank = len(split.test), len(self.eigenvalues)
        if len(split.left_out) != n_test:
            return False
        is_small = n_test == 1 or _MIN_RANK_PER_FOLD_SAMPLE * n_test < rank
        return is_small and self.block.can_remove(split.test)

    def _compute_downdated_errors(self, split: Split, alphas: Array) -> Array:
        """Return ‖P_II⁻¹ (P y)_I‖² for the test samples I."""
        V, Q = backend.take(self._V, split.test), self.block.Q[split.test]
        y_null = backend.move_like(self._y_null[split.test], V)
        y_spectral = backend.move_like(self._y_spectral, V)
        null_projector: Any = 0
        if self._nullity:
            Q = backend.move_like(Q, V)
            null_projector = backend.eye(V.shape[0], like=V) - Q @ Q.T - V @ V.T

        def compute_errors(alpha: float) -> Array:
            sqrt_filter = backend.move_like((self.eigenvalues + alpha) ** -0.5, V)
            factor = V * sqrt_filter
            dual_coef = backend.dot(factor * sqrt_filter, y_spectral) + y_null / alpha
            precision = backend.dot(factor, factor.T) + null_projector / alpha
            return backend.compute_sum(solve_linear(precision, dual_coef) ** 2, axis=0)

        is_threaded = backend.get_size(V) > MIN_PARALLEL_ELEMENTS
        return np.vstack(
            run_tasks(compute_errors, alphas.tolist(), threaded=is_threaded)
        )

    def _compute_refitted_errors(self, split: Split, alphas: Array) -> Array:
        """Return the test error from a new decomposition of the training samples."""
        block, test = self.block, split.test
        train = np.delete(np.arange(len(block)), split.left_out)
        Q, singular_values, Vt = np.linalg.svd(block.Q[train], full_matrices=False)
        is_nonzero = singular_values > TREND_RANK_RTOL
        Q = Q[:, is_nonzero]
        trend_coef_map = Vt[is_nonzero].T / singular_values[is_nonzero]
        sqrt_weights = block.sqrt_weights[train]
        train_matrix = self._take_submatrix(train, train)
        eigenvalues, V, coef_map, _ = self._decompose_matrix(
            train_matrix, sqrt_weights, Q
        )

        def subtract_trend(test_values: Array, train_values: Array) -> Array:
            operands = (
                trend_coef_map,
                Q,
                sqrt_weights,
                block.sqrt_weights[test],
                block.Q[test],
            )
            coef_map, Q_train, train_scales, test_scales, Q_test = backend.move_arrays(
                operands, test_values
            )
            trend_coef = coef_map @ (Q_train.T @ (train_scales * train_values))
            return test_scales * test_values - Q_test @ trend_coef

        y_test = subtract_trend(block.y[test], block.y[train])
        test_matrix = subtract_trend(self._take_submatrix(test, train), train_matrix)
        test_design = parallel_matmul(test_matrix, coef_map)
        y_spectral = V.T @ backend.move_like(sqrt_weights * block.y[train], V)
        errors = []
        for alpha in alphas:
            filtered = test_design / backend.move_like(eigenvalues + alpha, V)
            predictions = backend.to_numpy(filtered @ y_spectral)
            errors.append(np.sum((y_test - predictions) ** 2, axis=0))
        return np.vstack(errors)


class KernelPath(RegularizationPath):
    """The path from the eigendecomposition of a Gram matrix."""

    def compute_dual_coef(self, alphas: Array, targets: Array) -> Array:
        """Return √W V (Λ + α)⁻¹ Vᵀ √W y for some targets, each with its alpha."""
        filtered = self._y_spectral[:, targets] / (self.eigenvalues[:, None] + alphas)
        return self.block.sqrt_weights * parallel_matmul(self._V, filtered)

    def _decompose_matrix(
        self, matrix: Array, sqrt_weights: Array, Q: Array
    ) -> Decomposition:
        A, trace = deflate_gram_matrix(matrix, sqrt_weights, Q, sign=-1)
        with use_blas_threads(A.shape[0]):
            eigenvalues, V = compute_eigh(A)
        trend_rank = Q.shape[1]
        eigenvalues, V = eigenvalues[trend_rank:], V[:, trend_rank:]
        coef_map = backend.move_like(sqrt_weights, V) * V
        min_alpha = compute_gram_min_alpha(eigenvalues, trace)
        return Decomposition(eigenvalues.clip(0), V, coef_map, min_alpha)

    def _take_submatrix(self, row_indices: Array, train_indices: Array) -> Array:
        return take_submatrix(self._matrix, row_indices, train_indices)


class FeaturePath(RegularizationPath):
    """The path from the SVD of features Z, which is more accurate than from Z Zᵀ."""

    def _decompose_matrix(
        self, matrix: Array, sqrt_weights: Array, Q: Array
    ) -> Decomposition:
        Z = backend.move_like(sqrt_weights, matrix) * matrix
        rank_atol = compute_rank_atol(Z, Z.shape[0])
        with use_blas_threads(Z.shape[1]):
            U, singular_values, Vt = compute_svd(
                project_out(backend.move_like(Q, Z), Z)
            )
        ascending = np.flatnonzero(singular_values > rank_atol)[::-1]
        U, V = backend.take(U, ascending, axis=1), backend.take(Vt, ascending).T
        return Decomposition.from_svd(U, singular_values[ascending], V, rank_atol)

    def _take_submatrix(self, row_indices: Array, train_indices: Array) -> Array:
        return backend.take(self._matrix, row_indices)


def compute_rank_atol(Z: Array, n_rows: int) -> float:
    """Return the round-off in singular values of ``n_rows`` rows with the norm of Z."""
    norm = float(backend.get_namespace(Z).linalg.vector_norm(Z))
    return qr.compute_rank_rtol(n_rows, Z.shape[1]) * (norm or 1.0)


def deflate_gram_matrix(
    K: Array, sqrt_weights: Array, Q: Array, sign: int
) -> tuple[Array, float]:
    """Return (I − QQᵀ) A (I − QQᵀ) + sign · t QQᵀ, and the trace t of A = √W K √W.

    The columns of Q are then the eigenvectors at that end of the spectrum.
    """
    sqrt_weights, Q = backend.move_like(sqrt_weights, K), backend.move_like(Q, K)
    A = sqrt_weights * K
    A *= sqrt_weights.T
    trace = abs(backend.get_diagonal(A)).sum() or 1.0
    AQ = A @ Q
    shift = backend.move_like(sign * trace * np.eye(Q.shape[1]), A)
    update = AQ - Q @ (Q.T @ AQ + shift) / 2
    left = backend.concatenate([Q, update], axis=1)
    right = backend.concatenate([update, Q], axis=1)
    A -= left @ right.T
    return A, trace


def compute_gram_min_alpha(eigenvalues: Array, trace: float) -> float:
    """Return the least alpha well above round-off, or raise if K is indefinite."""
    min_eigenvalue = eigenvalues.min(initial=0)
    if min_eigenvalue < -_PSD_RTOL * trace:
        raise np.linalg.LinAlgError("The Gram matrix has a negative eigenvalue.")
    return max(
        _ROUND_OFF_MARGIN * EPS * trace, -_NEGATIVE_EIGENVALUE_MARGIN * min_eigenvalue
    )


def add_likelihood_terms(
    block: SampleBlock, eigenvalues: Array, alphas: Array, quadratic_form: Array
) -> tuple[Array, Array]:
    """Add the replicates to yᵀPy, and return it with log det C + log det UᵀC⁻¹U."""
    alphas, replicate_error = alphas[:, None], block.replicate_error
    noise_dof = block.dof - len(eigenvalues) + replicate_error.dof.sum()
    log_det = np.log(eigenvalues + alphas).sum(axis=1, keepdims=True)
    log_det += block.log_det_offset + noise_dof * np.log(alphas)
    return quadratic_form + replicate_error.squares.sum(axis=0) / alphas, log_det


def _multiply_to_numpy(A: Array, B: Array) -> Array:
    """Return A B as a NumPy array, for a NumPy array B with few columns."""
    return backend.to_numpy(backend.dot(A, backend.move_like(B, A)))


def project_out(Q: Array, values: Array) -> Array:
    """Return (I − Q Qᵀ) values."""
    return values - Q @ (Q.T @ values)
