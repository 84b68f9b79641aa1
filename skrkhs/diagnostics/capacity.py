"""Capacity measures of a kernel's function space, and interpolation error bounds."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import LinAlgWarning
from sklearn.utils import check_random_state

from .._data.conversion import convert_samples
from .._data.parameters import check_count, check_number
from .._data.samples import check_samples
from .._data.validation import check_finite_array, check_sample_weight
from .._linalg.dense import run_factorization
from .._linalg.tiling import CHUNK_ROWS, make_slices
from .._runtime.memory import MemoryBudget
from .._runtime.threads import open_thread_pool, use_blas_threads
from .._typing import Array
from ..kernels.resolve import Space
from ..operators import KernelOperator, NotPositiveSemidefiniteError
from ..spectrum import finite
from ..spectrum.dense import NEGATIVE_EIGENVALUE_MARGIN
from ..spectrum.pivoted_cholesky import PivotedCholesky
from .inputs import (
    build_kernel_operator,
    check_matrices_fit,
    ensure_table,
    make_vector_batches,
)

# Below this multiple of the rank tolerance, alpha is sensitive to dropped eigenvalues.
_MIN_ALPHA_RATIO = 10


def effective_dimension(
    kernel: Any, X: Any, alpha: ArrayLike = 1.0, sample_weight: ArrayLike | None = None
) -> Any:
    """Return Σⱼ μⱼ / (μⱼ + alpha) over the Gram matrix's eigenvalues μⱼ.

    It is the degrees of freedom of a ridge fit without intercept, and about the
    number of landmarks that such a fit needs.

    Parameters
    ----------
    kernel : kernel object, str or callable
        The kernel, or ``"precomputed"``.
    X : array, sparse matrix, frame or list of shape (n, n_features)
        The samples.
    alpha : float or array-like, default=1.0
        The ridge penalty, or several. At 0 the result is the numerical rank.
    sample_weight : array-like of shape (n,), default=None
        Repeat counts.

    Returns
    -------
    float or ndarray
        One value for each alpha.

    Examples
    --------
    >>> from skrkhs.diagnostics import effective_dimension
    >>> from skrkhs.kernels import Delta
    >>> effective_dimension(Delta(), ["a", "b", "b", "b"], alpha=[0.0, 1.0]).round(2)
    array([2.  , 1.25])
    """
    alphas = check_finite_array(np.atleast_1d(alpha), "alpha").reshape(np.shape(alpha))
    if (alphas < 0).any():
        raise ValueError(f"alpha must be at least 0; got {alpha!r}.")
    n_samples = check_samples(ensure_table(X), allow_nan=True).shape[0]
    weights = check_sample_weight(sample_weight, n_samples)
    with open_thread_pool():
        gram = build_kernel_operator(kernel, X, weights)
        eigenvalues = _compute_eigenvalues(gram, weights, alphas)
    dimensions = (eigenvalues / np.add.outer(alphas, eigenvalues)).sum(axis=-1)
    return dimensions if alphas.ndim else float(dimensions)


def _compute_eigenvalues(gram: KernelOperator, weights: Array, alphas: Array) -> Array:
    """Return the weighted Gram matrix's eigenvalues above the rank tolerance."""
    if finite.is_applicable(gram, MemoryBudget(None)):
        eigenpairs = finite.compute_eigenfeatures(
            gram, weights / weights.sum(), center=False, n_components=len(gram)
        )
        return weights.sum() * eigenpairs.eigenvalues
    check_matrices_fit(2, len(gram), "effective_dimension")
    K = gram.to_dense()
    K *= np.sqrt(weights)
    K *= np.sqrt(weights)[:, None]
    with use_blas_threads(len(K)):
        eigenvalues = run_factorization(np.linalg.eigvalsh, K)
    min_eigenvalue = gram.rank_rtol * abs(eigenvalues).max()
    tolerance = NEGATIVE_EIGENVALUE_MARGIN * min_eigenvalue
    if not gram.kernel.is_known_psd and eigenvalues[0] < -tolerance:
        raise NotPositiveSemidefiniteError(gram.kernel)
    is_too_small = (alphas > 0) & (alphas < _MIN_ALPHA_RATIO * min_eigenvalue)
    if eigenvalues[0] <= min_eigenvalue and is_too_small.any():
        warnings.warn(
            f"Eigenvalues under {min_eigenvalue:.3g} are below machine precision, but "
            f"contribute at alpha={alphas[alphas > 0].min():.3g}. Scale the columns "
            "of X, or increase alpha.",
            LinAlgWarning,
            stacklevel=3,
        )
    return eigenvalues[eigenvalues > min_eigenvalue]


def power_function(kernel: Any, centers: Any, X: Any) -> Array:
    """Return the distance from k(·, x) to the span of k(·, t) over the centers t.

    Any g differs from its interpolant at the centers by at most this times ‖g‖. It is
    also the standard deviation of a Gaussian process that is known at the centers.

    Parameters
    ----------
    kernel : kernel object, str or callable
        The kernel.
    centers : array, sparse matrix, frame or list of shape (n, n_features)
        The points where a function is known.
    X : array, sparse matrix, frame or list of shape (m, n_features)
        The points at which to bound the error.

    Returns
    -------
    ndarray of shape (m,)
        The power function. Values below about 1e-7 √k(x, x) are rounding error.

    Examples
    --------
    >>> from skrkhs.diagnostics import power_function
    >>> from skrkhs.kernels import Gaussian
    >>> power_function(Gaussian(), [[0.0], [1.0]], [[0.5], [9.0]]).round(4)
    array([0.1745, 1.    ])
    """
    centers = ensure_table(centers)
    center_samples, kinds = convert_samples(centers)
    space = Space.from_samples(kernel, centers, center_samples, kinds=kinds)
    native_kernel, samples = space.native, space.check_samples(ensure_table(X))
    with open_thread_pool():
        cholesky = PivotedCholesky.from_full_rank(
            KernelOperator(native_kernel, center_samples), MemoryBudget(None)
        )
        pivots = cholesky.gram.inputs[cholesky.pivots]
        inputs = native_kernel.prepare_inputs(samples, reference=cholesky.gram.inputs)
        squared_distances = native_kernel.compute_diagonal(inputs)
        for row_slice in make_slices(len(inputs), CHUNK_ROWS) if cholesky.rank else ():
            coordinates = cholesky.compute_coordinates(
                native_kernel.compute_matrix(pivots, inputs[row_slice])
            )
            squared_distances[row_slice] -= np.square(coordinates).sum(axis=0)
    return np.sqrt(np.maximum(squared_distances, 0))


class Complexity(NamedTuple):
    """The result of `rademacher_complexity`."""

    estimate: float
    bound: float


def rademacher_complexity(
    kernel: Any,
    X: Any,
    max_norm: float = 1.0,
    *,
    n_draws: int = 1000,
    random_state: Any = 0,
) -> Complexity:
    """Return the empirical Rademacher complexity of the ball ‖f‖ ≤ ``max_norm`` on X.

    That is E sup (1/n) Σ sᵢ f(xᵢ) = ``max_norm`` E √(sᵀKs) / n, over signs s.

    Parameters
    ----------
    kernel : kernel object, str or callable
        The kernel, or ``"precomputed"``.
    X : array, sparse matrix, frame or list of shape (n, n_features)
        The samples.
    max_norm : float, default=1.0
        The radius of the ball.
    n_draws : int, default=1000
        The number of sign vectors. The estimate's relative standard error is at most
        1 / √n_draws. If 2ⁿ ≤ ``n_draws``, all are enumerated, and it is exact.
    random_state : int, RandomState or None, default=0
        The seed for the signs.

    Returns
    -------
    result
        The ``estimate``, and the upper ``bound`` ``max_norm`` √(tr K) / n, which is at
        most √2 times the true value.

    Examples
    --------
    >>> from skrkhs.diagnostics import rademacher_complexity
    >>> from skrkhs.kernels import Constant
    >>> estimate, bound = rademacher_complexity(Constant(), [[0], [1], [2], [3]])
    >>> round(estimate, 3), round(bound, 3)
    (0.375, 0.5)
    """
    radius = check_number(max_norm, "max_norm", zero=True)
    n_draws = check_count(n_draws, "n_draws")
    rng = check_random_state(random_state)
    with open_thread_pool():
        gram = build_kernel_operator(kernel, X)
        n, trace = len(gram), gram.diagonal.sum()
        n_draws = min(n_draws, 2**n)
        batch_norms = []
        for batch in make_vector_batches(n_draws, n):
            draw_indices = np.arange(batch.start, batch.stop)
            if n_draws == 2**n:
                bits = draw_indices >> np.arange(n)[:, None] & 1
            else:
                bits = rng.randint(2, size=(n, len(draw_indices)), dtype=np.int8)
            signs = 2.0 * bits - 1
            batch_norms.append(np.einsum("ij,ij->j", signs, gram @ signs))
    squared_norms = np.concatenate(batch_norms)
    tolerance = n * gram.rank_rtol * abs(trace)
    if not gram.kernel.is_known_psd and squared_norms.min() < -tolerance:
        raise NotPositiveSemidefiniteError(gram.kernel)
    estimate = np.sqrt(squared_norms.clip(0)).mean()
    return Complexity(float(radius * estimate / n), float(radius * np.sqrt(trace) / n))
