"""Factorizations and inverses in the precision that a search's tolerance requires.

For C = K + diag(noise), a factorization in float32 changes a log likelihood by about
eps Σ Cᵢᵢ / noiseᵢ. The errors from inverting an accurate factor in float32 have random
signs, and change a derivative by about 1 / √n of that. Either takes half of the time.
"""

import numpy as np

from .._linalg import blas
from .._linalg.inverse import invert_from_cholesky, invert_triangular
from .._typing import Array

# Below this order, the conversions cost as much as float32 saves.
_MIN_FLOAT32_ORDER = 300
_FLOAT32_EPS = float(np.finfo(np.float32).eps)
# The diagonal is within this factor of 1, so that no product overflows or underflows.
_MAX_FLOAT32_SCALE = 1e12
# Every entry is raised by this fraction of the least diagonal one. Otherwise those of
# a factor and its inverse can decay to subnormal numbers, which are slow.
_RELATIVE_OFFSET = 1e-10
# A right-hand side of zeros is divided by this.
_MIN_ROW_SCALE = 1e-300


class CholeskyFactor:
    """The factor L of C = L Lᵀ, in float32 if that is accurate enough.

    Parameters
    ----------
    C : ndarray of shape (n_samples, n_samples)
        A column-major matrix, whose lower triangle is read and may be overwritten.
    noise : ndarray of shape (n_samples,)
        The diagonal of C − K.
    atol : float
        The error that round-off may cause in a log likelihood and its derivatives. It
        must be well below 1, so that C stays positive definite.
    """

    def __init__(self, C: Array, noise: Array, atol: float) -> None:
        error = _estimate_float32_error(C.diagonal(), noise)
        self._L = _convert_to_float32(C) if error < atol else C
        self._is_inverse_float32 = error < atol * len(C) ** 0.5
        if not blas.factorize_cholesky(self._L):
            raise np.linalg.LinAlgError("K + alpha / weights is not positive definite.")

    def compute_log_det(self) -> float:
        """Return log det C."""
        return 2 * np.log(self._L.diagonal(), dtype=np.float64).sum()

    def solve_rows(self, B: Array, *, transposed: bool) -> None:
        """B ← B L⁻ᵀ or B L⁻¹, for a column-major float64 matrix B."""
        if self._L.dtype == B.dtype:
            blas.solve_triangular_right(B, self._L, transposed=transposed)
            return
        scales = abs(B).max(axis=1, keepdims=True).clip(_MIN_ROW_SCALE)
        scaled = np.asfortranarray(B / scales, dtype=np.float32)
        blas.solve_triangular_right(scaled, self._L, transposed=transposed)
        np.multiply(scaled, scales, out=B)

    def write_inverse(self, out: Array) -> None:
        """Write C⁻¹ to the lower triangle of ``out``. It invalidates the factor."""
        inverse = self._get_inversion_input()
        invert_from_cholesky(inverse)
        if inverse is not out:
            out[...] = inverse

    def compute_inverse_diagonal(self) -> Array:
        """Return the diagonal of C⁻¹, in the dtype of its computation."""
        inverse = np.asfortranarray(np.triu(self._get_inversion_input().T).T)
        invert_triangular(inverse)
        return np.einsum("ij,ij->j", inverse, inverse)

    def _get_inversion_input(self) -> Array:
        return _convert_to_float32(self._L) if self._is_inverse_float32 else self._L


def _convert_to_float32(A: Array) -> Array:
    """Return a matrix with a positive diagonal in float32: A itself, or a copy."""
    if A.dtype == np.float32:
        return A
    offset = _RELATIVE_OFFSET * A.diagonal().min()
    with np.errstate(over="ignore", invalid="ignore"):  # one triangle is uninitialized
        return np.add(A, offset, out=np.empty_like(A, dtype=np.float32))


def _estimate_float32_error(diagonal: Array, noise: Array) -> float:
    """Return eps Σ Cᵢᵢ / noiseᵢ, or infinity if the order or scale excludes float32."""
    if len(diagonal) < _MIN_FLOAT32_ORDER:
        return np.inf
    if not noise.min() > 1 / _MAX_FLOAT32_SCALE or diagonal.max() > _MAX_FLOAT32_SCALE:
        return np.inf
    return _FLOAT32_EPS * float(np.sum(diagonal / noise))
