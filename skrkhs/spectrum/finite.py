"""Exact eigenfeatures of a kernel with finite features, by principal components.

The Gram matrix squares the condition number of the feature matrix, and so loses
components that this solver resolves.
"""

import numpy as np

from .._linalg import qr
from .._linalg.dense import compute_svd
from .._runtime import backend
from .._runtime.memory import MemoryBudget
from .._runtime.threads import use_blas_threads
from .._typing import Array
from ..kernels.capabilities import (
    FiniteFeatures,
    count_finite_features,
    require_capability,
)
from ..operators import KernelOperator
from .operator import Eigenfeatures, count_components


def is_applicable(gram: KernelOperator, budget: MemoryBudget) -> bool:
    """Return whether the kernel has finite features, and they fit the budget."""
    n_features = count_finite_features(gram.kernel, gram.inputs)
    if n_features == np.inf:
        return False
    return budget.can_allocate(qr.estimate_memory(len(gram), n_features))


def compute_eigenfeatures(
    gram: KernelOperator, probabilities: Array, center: bool, n_components: float
) -> Eigenfeatures:
    """Return ``n_components`` eigenfeatures or, below 1, that fraction of the trace.

    A chunked QR factorization reduces the weighted feature matrix, of shape
    (n_samples, n_features), to R. The SVD R = U S Vᵀ gives the eigenvalues S² and the
    coefficients V.
    """
    kernel = require_capability(gram.kernel, FiniteFeatures, gram.inputs)
    n_samples, n_features = len(gram), int(kernel.count_features(gram.inputs))
    chunks = qr.make_chunks(n_samples, n_features)
    mean = backend.zeros(n_features, like=gram.inputs.device)
    fractions = backend.move_like(probabilities, mean)
    sqrt_probabilities = backend.move_like(np.sqrt(probabilities)[:, None], mean)

    def compute_features(chunk: slice) -> Array:
        return kernel.compute_features(gram.inputs[chunk]) - mean

    def compute_weighted_features(chunk: slice) -> Array:
        return sqrt_probabilities[chunk, :] * compute_features(chunk)

    if center:
        mean += sum(fractions[chunk] @ compute_features(chunk) for chunk in chunks)
    no_targets = np.empty((n_samples, 0))
    R, _ = qr.factorize_in_chunks(compute_weighted_features, n_features, no_targets)
    with use_blas_threads(R.shape[0]):
        _, singular_values, Vt = compute_svd(R)

    eigenvalues, mean_squared_norm = singular_values**2, float(mean @ mean)
    trace = float(eigenvalues.sum())
    rtol = qr.compute_rank_rtol(n_samples, n_features) ** 2
    min_eigenvalue = rtol * (eigenvalues[0] + mean_squared_norm)
    n_retained = count_components(eigenvalues, min_eigenvalue, n_components, trace)
    coef = backend.ensure_order(Vt[:n_retained, :].T, "C")
    return Eigenfeatures(
        solver="primal",
        eigenvalues=eigenvalues[:n_retained],
        center_indices=None,
        coef=coef,
        offset=mean @ coef,
        values=backend.concatenate(
            [compute_features(chunk) @ coef for chunk in chunks]
        ),
        trace=trace,
        mean_squared_norm=mean_squared_norm,
    )
