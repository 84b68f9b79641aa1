"""Whether a similarity is positive semidefinite on given samples."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .._data.precomputed import check_square_matrix, get_input_epsilon
from .._linalg.dense import compute_eigh, run_factorization
from .._runtime.threads import open_thread_pool, use_blas_threads
from .._typing import EPS, Array
from ..kernels.resolve import Space, is_precomputed
from .inputs import check_input, check_matrices_fit

# The relative error that distances by matrix products may leave in an entry.
_ENTRY_ERROR = 1e-12
# The relative error of the eigenvalues, in units of n_samples times machine epsilon.
_ROUND_OFF_FACTOR = 10


@dataclass(frozen=True)
class Definiteness:
    """The result of `check_psd`, which is true if ``is_psd`` is."""

    is_psd: bool
    is_symmetric: bool
    min_eigenvalue: float
    witness: Array | None = field(repr=False)

    def __bool__(self) -> bool:
        return self.is_psd


def check_psd(kernel: Any, X: Any) -> Definiteness:
    """Test whether a similarity's matrix on X is positive semidefinite.

    A sample can refute a kernel, but cannot prove one. An eigenvalue counts as
    negative below −(10 n ε + 1e-12) times the largest. Where k(x, x) varies, the test
    is repeated with the diagonal scaled to 1, so that large entries mask nothing.

    Parameters
    ----------
    kernel : kernel object, str or callable
        The similarity. A callable gets two samples. With ``"precomputed"``, X is the
        matrix.
    X : array, sparse matrix, frame or list of shape (n, n_features)
        The samples.

    Returns
    -------
    result
        ``is_psd``, whether the matrix K is symmetric and has no negative eigenvalue;
        ``is_symmetric``; ``min_eigenvalue``, of (K + Kᵀ) / 2; and ``witness``, a unit
        vector c with cᵀKc < 0, or None if there is none. The function Σ cᵢ k(·, xᵢ)
        would have that negative squared norm.

    Examples
    --------
    >>> import numpy as np
    >>> from skrkhs.diagnostics import check_psd
    >>> result = check_psd(lambda x, y: np.tanh(x @ y + 1), [[0.0], [1.0], [3.0]])
    >>> result.is_psd, round(result.min_eigenvalue, 4)
    (False, -0.0179)
    """
    with open_thread_pool():
        K, eps = _compute_full_matrix(kernel, X)
        rtol = _ROUND_OFF_FACTOR * len(K) * eps + _ENTRY_ERROR
        scales = np.sqrt(abs(K.diagonal()))
        is_symmetric = bool(abs(K - K.T).max() <= eps**0.5 * abs(K).max())
        K = (K + K.T) / 2
        min_eigenvalue, witness = _compute_min_eigenpair(K, rtol)
        if witness is None and scales.min() < scales.max() / 2:
            scales = np.where(scales > 0, scales, scales.max())
            correlations = K / scales / scales[:, None]
            _, scaled_witness = _compute_min_eigenpair(correlations, rtol)
            if scaled_witness is not None:
                direction = scaled_witness / scales
                witness = direction / np.linalg.norm(direction)
                min_eigenvalue = min(min_eigenvalue, float(witness @ K @ witness))
    is_psd = is_symmetric and witness is None
    return Definiteness(is_psd, is_symmetric, min_eigenvalue, witness)


def _compute_full_matrix(kernel: Any, X: Any) -> tuple[Array, float]:
    """Return K with both triangles computed, and its relative rounding error."""
    X, samples = check_input(kernel, X)
    # K, its scaled copy, and four for eigh: its input, workspace of two, and result.
    check_matrices_fit(6, samples.shape[0], "check_psd")
    if is_precomputed(kernel):
        return check_square_matrix(samples), get_input_epsilon(X)
    native_kernel = Space.from_samples(kernel, X, samples).native
    inputs = native_kernel.prepare_inputs(samples)
    with np.errstate(over="ignore", invalid="ignore"):
        other_inputs = native_kernel.prepare_inputs(samples, reference=inputs)
        K = native_kernel.compute_matrix(inputs, other_inputs)
    if not np.isfinite(K).all():
        raise ValueError(f"The kernel {native_kernel!r} returns NaN or infinity on X.")
    return K, EPS


def _compute_min_eigenpair(K: Array, rtol: float) -> tuple[float, Array | None]:
    """Return λ_min, with its eigenvector if λ_min < −``rtol`` max |λ|."""
    with use_blas_threads(len(K)):
        eigenvalues = run_factorization(np.linalg.eigvalsh, K)
        if eigenvalues[0] >= -rtol * abs(eigenvalues).max():
            return float(eigenvalues[0]), None
        return float(eigenvalues[0]), compute_eigh(K)[1][:, 0].copy()
