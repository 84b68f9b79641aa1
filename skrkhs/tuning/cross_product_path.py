"""The regularization path on tall features whose cross product is already known."""

from collections.abc import Callable

import numpy as np

from .._linalg.dense import compute_column_dots, compute_eigh
from .._linalg.tiling import parallel_matmul
from .._runtime import backend
from .._runtime.threads import use_blas_threads
from .._typing import EPS, Array
from .blocks import SampleBlock, TuningData
from .regularization_path import (
    Decomposition,
    FeaturePath,
    compute_rank_atol,
    project_out,
)

# The least eigenvalue must exceed the round-off error of the largest by this factor.
_MIN_EIGENVALUE_MARGIN = 1e3
# The fraction of 1 − leverage, which divides a residual, that may be round-off error.
_MAX_LEVERAGE_ERROR = 1e-6


class CrossProductPath(FeaturePath):
    """The path on features Z = U S Vᵀ, with S and V from their cross product.

    U = Z V S⁻¹ is then one matrix product. Its columns are only as orthogonal as the
    cross product is accurate, so that is checked.

    Parameters
    ----------
    block : SampleBlock
        The samples, without splits.
    reduced : TuningData
        A few rows, on which the features ``reduced.X`` and the trend basis have the
        same weighted cross product as on ``block``.
    multiply_features : callable
        Returns Z M, in a new array, for M of shape (n_features, n_features).

    Raises
    ------
    numpy.linalg.LinAlgError
        If the cross product is too ill-conditioned, so that Z needs its own SVD.
    """

    def __init__(
        self,
        block: SampleBlock,
        reduced: TuningData,
        multiply_features: Callable[[Array], Array],
    ) -> None:
        self._reduced_block = SampleBlock(reduced)
        self._multiply_features = multiply_features
        super().__init__(block, reduced.X)
        self._check_leverages()

    def set_targets(self, block: SampleBlock) -> None:
        """Project the targets twice, which squares the loss of orthogonality."""
        super().set_targets(block)
        correction = parallel_matmul(self._V.T, self._y_null)
        self._y_spectral = self._y_spectral + backend.to_numpy(correction)
        self._y_null -= backend.to_numpy(parallel_matmul(self._V, correction))

    def _decompose_matrix(
        self, matrix: Array, sqrt_weights: Array, Q: Array
    ) -> Decomposition:
        reduced = self._reduced_block
        factor = backend.move_like(reduced.sqrt_weights, matrix) * matrix
        rank_atol = compute_rank_atol(factor, len(Q))
        factor = project_out(backend.move_like(reduced.Q, factor), factor)
        with use_blas_threads(factor.shape[1]):
            eigenvalues, V = compute_eigh(backend.dot(factor.T, factor))
        round_off = _MIN_EIGENVALUE_MARGIN * EPS * eigenvalues.max(initial=0)
        if not eigenvalues.min(initial=np.inf) > max(round_off, rank_atol**2):
            raise np.linalg.LinAlgError("The cross product is numerically singular.")

        singular_values = backend.move_like(np.sqrt(eigenvalues), V)
        U = self._multiply_features(V / singular_values)
        U *= backend.move_like(sqrt_weights, U)
        U = project_out(backend.move_like(Q, U), U)
        return Decomposition.from_svd(U, np.sqrt(eigenvalues), V, rank_atol)

    def _check_leverages(self) -> None:
        """Raise unless H = U Uᵀ has (H²)ᵢᵢ = Hᵢᵢ, as a projection does.

        The samples i are those whose ranks by descending leverage are powers of 2.
        """
        U, block = self._V, self.block
        diagonal = compute_column_dots(U.T, U.T)
        complements = 1 - diagonal - np.sum(block.Q**2, axis=1)
        indices = np.flatnonzero(block.is_removable)
        indices = indices[complements[indices].argsort()]
        indices = indices[2 ** np.arange(len(indices).bit_length()) - 1]
        H = parallel_matmul(U, backend.take(U, indices).T)
        errors = abs(compute_column_dots(H, H) - diagonal[indices])
        if not (errors < _MAX_LEVERAGE_ERROR * complements[indices]).all():
            raise np.linalg.LinAlgError("The singular vectors are not orthonormal.")
