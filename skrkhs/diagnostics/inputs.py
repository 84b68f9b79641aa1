"""Input conversion and memory checks that the diagnostics share."""

from typing import Any

import numpy as np

from .._data.precomputed import (
    check_square_matrix,
    check_symmetric_matrix,
    get_input_epsilon,
)
from .._data.samples import check_samples
from .._data.shapes import ensure_2d
from .._linalg.tiling import make_slices
from .._runtime.memory import MemoryBudget
from .._typing import Array, Samples
from ..kernels import Linear
from ..kernels.capabilities import (
    FiniteFeatures,
    count_finite_features,
    require_capability,
)
from ..kernels.foreign import Precomputed
from ..kernels.resolve import Space, is_precomputed
from ..operators import KernelOperator

# Centering stores the (n_samples, n_features) matrix, so wider maps are left implicit.
_MAX_CENTERED_FEATURES = 1000
# A batch of vectors has this many elements, 64 MB, unless that gives too few vectors.
_BATCH_ELEMENTS, _MIN_BATCH_SIZE = 2**23, 16


def ensure_table(X: Any) -> Any:
    """Return a series as a frame, which keeps its dtype, or else `ensure_2d`."""
    return X.to_frame("values") if hasattr(X, "to_frame") else ensure_2d(X)


def check_input(kernel: Any, X: Any) -> tuple[Any, Samples]:
    """Return X as a table, and its samples. Only a precomputed X must be complete."""
    X = ensure_table(X)
    return X, check_samples(X, allow_nan=not is_precomputed(kernel))


def make_vector_batches(n_vectors: int, n_samples: int) -> list[slice]:
    """Split ``n_vectors`` into batches, each for one product with the Gram matrix."""
    return make_slices(n_vectors, max(_BATCH_ELEMENTS // n_samples, _MIN_BATCH_SIZE))


def center_finite_features(gram: KernelOperator) -> KernelOperator:
    """Center a low-dimensional kernel's features, to avoid cancellation in K."""
    if count_finite_features(gram.kernel, gram.inputs) > _MAX_CENTERED_FEATURES:
        return gram
    kernel = require_capability(gram.kernel, FiniteFeatures, gram.inputs)
    Z = kernel.compute_features(gram.inputs)
    return KernelOperator(Linear(coef0=0), Z - Z.mean(axis=0))


def build_kernel_operator(
    kernel: Any, X: Any, weights: Array | None = None
) -> KernelOperator:
    """Return the Gram operator of a kernel on X, or of a precomputed matrix X."""
    X, samples = check_input(kernel, X)
    if is_precomputed(kernel):
        K, eps = check_square_matrix(samples), get_input_epsilon(X)
        check_symmetric_matrix(K, eps)
        return KernelOperator(Precomputed(K, eps), np.arange(samples.shape[0]))
    space = Space.from_samples(kernel, X, samples, weights)
    return KernelOperator(space.native, samples)


def check_matrices_fit(n_matrices: float, n_samples: int, operation: str) -> None:
    """Raise unless ``n_matrices`` float64 matrices of order ``n_samples`` fit."""
    MemoryBudget(None).check_fits(
        8 * n_matrices * n_samples**2,
        f"{operation} on {n_samples:,} samples",
        "pass a subsample",
    )
