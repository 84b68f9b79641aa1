"""Exact eigenfeatures, from an eigendecomposition of the dense Gram matrix."""

import numpy as np

from .._costs import MAX_SUBSET_EIGEN_FRACTION
from .._linalg import lapack
from .._linalg.dense import compute_eigh
from .._runtime import backend
from .._runtime.threads import use_blas_threads
from .._typing import Array
from ..operators import KernelOperator, NotPositiveSemidefiniteError
from .operator import Eigenfeatures, IntegralOperator

# K, LAPACK's workspace and the results take this many n × n matrices.
_N_DENSE_MATRICES = 4
#: A negative eigenvalue within this multiple of the rank tolerance is round-off.
NEGATIVE_EIGENVALUE_MARGIN = 4


def estimate_memory(gram: KernelOperator) -> float:
    """Return the bytes that `compute_eigenfeatures` needs."""
    return gram.estimate_memory(columns=_N_DENSE_MATRICES * len(gram))


def compute_eigenfeatures(
    operator: IntegralOperator, n_components: float
) -> Eigenfeatures:
    """Return ``n_components`` eigenfeatures or, below 1, that fraction of the trace.

    With Q = diag(q) and K centered if requested, √Q K √Q = U Λ Uᵀ gives the
    coefficients √Q U Λ^(−1/2), of shape (n_samples, n_components).
    """
    gram, sqrt_probabilities = operator.gram, operator.sqrt_probabilities
    n_samples, is_known_psd = len(gram), gram.kernel.is_known_psd
    K = gram.to_dense()
    column_means = operator.compute_offset(K)
    if operator.center:
        mean = operator.compute_offset(column_means[:, None])
        operator = operator.with_mean_squared_norm(float(mean[0]))
        K -= column_means
        K -= (column_means - operator.mean_squared_norm)[:, None]
    sqrt_probabilities = backend.move_like(sqrt_probabilities, K)
    K *= sqrt_probabilities.T
    K *= sqrt_probabilities

    # Detecting an indefinite kernel requires the whole spectrum.
    is_subset = is_known_psd and (
        1 <= n_components < MAX_SUBSET_EIGEN_FRACTION * n_samples
    )
    n_eigenpairs = int(n_components) if is_subset else n_samples
    with use_blas_threads(n_samples):
        eigenvalues, U = _compute_largest_eigenpairs(K.T, n_eigenpairs)
    norm = abs(eigenvalues).max() + abs(operator.mean_squared_norm)
    tolerance = NEGATIVE_EIGENVALUE_MARGIN * gram.rank_rtol * norm
    if not is_known_psd and eigenvalues[0] < -tolerance:
        raise NotPositiveSemidefiniteError(gram.kernel)

    n_retained = operator.count_components(eigenvalues[::-1], n_components)
    eigenvalues = eigenvalues[::-1][:n_retained]
    U = backend.get_namespace(U).flip(U, axis=1)[:, :n_retained]
    sqrt_eigenvalues = backend.move_like(np.sqrt(eigenvalues), U)
    coef = sqrt_probabilities * U / sqrt_eigenvalues
    if operator.center:  # the column sums are 0, up to round-off over small eigenvalues
        column_sums = backend.get_namespace(coef).sum(coef, axis=0)
        coef -= backend.move_like(operator.probabilities[:, None], coef) * column_sums
    return Eigenfeatures(
        solver="dense",
        eigenvalues=eigenvalues,
        center_indices=np.arange(n_samples),
        coef=coef,
        offset=column_means @ coef,
        values=U * sqrt_eigenvalues / sqrt_probabilities,
        trace=operator.trace,
        mean_squared_norm=operator.mean_squared_norm,
    )


def _compute_largest_eigenpairs(K: Array, n_eigenpairs: int) -> tuple[Array, Array]:
    """Return at least ``n_eigenpairs`` of the largest, in ascending order."""
    if not isinstance(K, np.ndarray):
        return compute_eigh(K)
    return lapack.compute_largest_eigenpairs(K, n_eigenpairs)
