"""Tests of equal distributions and of independence, by kernel mean embeddings."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import LinAlgWarning
from sklearn.utils import check_random_state

from .._data.conversion import convert_samples
from .._data.frames import get_column_names
from .._data.parameters import check_choice, check_count
from .._data.samples import (
    concatenate_samples,
    convert_samples_like,
    get_n_features,
)
from .._linalg.tiling import make_slices
from .._runtime.threads import open_thread_pool, run_tasks
from .._typing import Array
from ..kernels.resolve import Space
from ..operators import KernelOperator
from .inputs import (
    build_kernel_operator,
    center_finite_features,
    check_matrices_fit,
    ensure_table,
    make_vector_batches,
)

# A chunk of a permuted Gram matrix has this many elements, so that it stays in cache.
_CHUNK_ELEMENTS, _MIN_CHUNK_ROWS = 2**16, 4
# This many permutations are stored at once.
_PERMUTATIONS_PER_BATCH = 256
# With no more samples than this, one permutation does not amortize a task.
_MIN_THREADED_SAMPLES = 200
# The relative error of an entry of a centered Gram matrix, in machine epsilons.
_ENTRY_ERROR_ULPS = 16
# From this many permutations, a range of the statistics below this multiple of their
# rounding error causes a warning.
_MIN_CHECKED_PERMUTATIONS, _MIN_RANGE_TO_ERROR_RATIO = 20, 100


class PermutationTest(NamedTuple):
    """The result of `mmd` and of `hsic`."""

    statistic: float
    pvalue: float


def mmd(
    kernel: Any,
    X: Any,
    Y: Any,
    *,
    unbiased: bool = True,
    n_permutations: int = 1000,
    random_state: Any = 0,
) -> PermutationTest:
    """Test whether two samples come from one distribution.

    The statistic is the squared maximum mean discrepancy, ‖μ_X − μ_Y‖². The function
    that best separates the samples is the difference of their
    :meth:`~skrkhs.RKHSFunction.mean_embedding`.

    Parameters
    ----------
    kernel : kernel object, str or callable
        The kernel. ``"auto"`` is scaled to the two samples together.
    X : array, sparse matrix, frame or list of shape (n, n_features)
        The first sample.
    Y : array, sparse matrix, frame or list of shape (m, n_features)
        The second.
    unbiased : bool, default=True
        Whether to exclude the terms k(x, x). The estimate can then be negative.
    n_permutations : int, default=1000
        The number of random splits of X and Y concatenated.
    random_state : int, RandomState or None, default=0
        The seed for them.

    Returns
    -------
    result
        The ``statistic``, and its ``pvalue``: the fraction of the splits, including
        the observed one, whose statistic is at least as large.

    Examples
    --------
    >>> import numpy as np
    >>> from skrkhs.diagnostics import mmd
    >>> X, Y = np.random.default_rng(0).standard_normal((2, 100, 2))
    >>> mmd("auto", X, Y).pvalue > 0.05, mmd("auto", X, 2 * Y).pvalue < 0.01
    (True, True)
    """
    X, Y = ensure_table(X), ensure_table(Y)
    X_samples, kinds = convert_samples(X)
    n_features = get_n_features(X_samples)
    Y_samples = convert_samples_like(Y, n_features, get_column_names(X), kinds)
    samples = concatenate_samples([X_samples, Y_samples])
    n, m = X_samples.shape[0], Y_samples.shape[0]
    n_permutations, rng = _check_test_parameters(
        unbiased, n_permutations, random_state, min(n, m), min_samples=2
    )
    with open_thread_pool():
        space = Space.from_samples(kernel, X, samples)
        gram = center_finite_features(KernelOperator(space.native, samples))
        # Sums over the larger sample follow from the others without cancellation.
        is_in_X = np.arange(n + m) < n
        observed_mask = is_in_X if n <= m else ~is_in_X
        n, m = sorted([n, m])

        def compute_statistics(indicators: Array) -> Array:
            """Return the statistic for each column but the last, which is all ones."""
            products = gram @ indicators
            row_sums, indicators = products[:, -1], indicators[:, :-1]
            xx = np.einsum("ij,ij->j", indicators, products[:, :-1])
            xy = row_sums @ indicators - xx
            yy = row_sums.sum() - xx - 2 * xy
            if unbiased:
                diagonal_sums = gram.diagonal @ indicators
                xx, yy = xx - diagonal_sums, yy - (gram.diagonal.sum() - diagonal_sums)
            within = xx / (n * (n - unbiased)) + yy / (m * (m - unbiased))
            return within - 2 * xy / (n * m)

        statistics = []
        for batch in make_vector_batches(n_permutations + 1, n + m):
            splits = [
                rng.permutation(observed_mask) if i else observed_mask
                for i in range(n_permutations + 1)[batch]
            ]
            indicators = np.array([*splits, np.ones(n + m, bool)], float).T
            statistics.append(compute_statistics(indicators))
    return _compute_test_result(np.concatenate(statistics), _estimate_entry_error(gram))


def hsic(
    kernel: Any,
    X: Any,
    Y: Any,
    *,
    kernel_y: Any = None,
    unbiased: bool = True,
    n_permutations: int = 1000,
    random_state: Any = 0,
) -> PermutationTest:
    """Test whether paired samples are independent.

    The statistic is the Hilbert–Schmidt independence criterion, tr(K H L H) / n², for
    their Gram matrices K and L and the centering matrix H.

    Parameters
    ----------
    kernel : kernel object, str or callable
        The kernel on X, or ``"precomputed"``.
    X : array, sparse matrix, frame or list of shape (n, n_features)
        The first of each pair.
    Y : array, sparse matrix, frame or list of shape (n, n_other_features)
        The second.
    kernel_y : kernel object, str or callable, default=None
        The kernel on Y. By default it is ``kernel``.
    unbiased : bool, default=True
        Whether to use the unbiased estimate, which can be negative.
    n_permutations : int, default=1000
        The number of random pairings.
    random_state : int, RandomState or None, default=0
        The seed for them.

    Returns
    -------
    result
        The ``statistic``, and its ``pvalue``: the fraction of the pairings, including
        the observed one, whose statistic is at least as large.

    Examples
    --------
    >>> import numpy as np
    >>> from skrkhs.diagnostics import hsic
    >>> X, Y = np.random.default_rng(0).standard_normal((2, 100, 1))
    >>> hsic("auto", X, Y).pvalue > 0.05, hsic("auto", X, X**2).pvalue < 0.01
    (True, True)
    """
    with open_thread_pool():
        pairs = (kernel, X), (kernel if kernel_y is None else kernel_y, Y)
        grams = [center_finite_features(build_kernel_operator(*pair)) for pair in pairs]
        if (n := len(grams[0])) != len(grams[1]):
            raise ValueError(
                f"hsic requires paired samples; X has {n} and Y has {len(grams[1])}."
            )
        n_permutations, rng = _check_test_parameters(
            unbiased, n_permutations, random_state, n, min_samples=4
        )
        check_matrices_fit(2.5, n, "hsic")
        K, L = (_center_gram_matrix(gram.to_dense(), unbiased) for gram in grams)
        # Only K's lower triangle is read, in chunks that fit in the cache.
        chunk_rows = max(_CHUNK_ELEMENTS // n, _MIN_CHUNK_ROWS)
        chunks = [
            (row_slice, _take_doubled_lower_chunk(K, row_slice))
            for row_slice in make_slices(n, chunk_rows)
        ]

        def compute_statistic(permutation: Array) -> float:
            return sum(
                float(np.vdot(chunk, _take_permuted_chunk(L, permutation, row_slice)))
                for row_slice, chunk in chunks
            )

        statistics = [compute_statistic(np.arange(n))]
        threaded = n > _MIN_THREADED_SAMPLES
        for batch in make_slices(n_permutations, _PERMUTATIONS_PER_BATCH):
            permutations = [rng.permutation(n) for _ in range(n_permutations)[batch]]
            statistics += run_tasks(compute_statistic, permutations, threaded=threaded)
    errors = [_estimate_entry_error(gram) for gram in grams]
    atol = errors[0] * abs(L).mean() + errors[1] * abs(K).mean()
    return _compute_test_result(np.array(statistics) / (n * (n - 3 * unbiased)), atol)


def _check_test_parameters(
    unbiased: bool,
    n_permutations: int,
    random_state: Any,
    n_samples: int,
    min_samples: int,
) -> tuple[int, np.random.RandomState]:
    check_choice(unbiased, "unbiased", (True, False))
    if unbiased and n_samples < min_samples:
        raise ValueError(
            f"The unbiased estimate requires at least {min_samples} samples in each "
            f"of X and Y; got {n_samples}. Pass unbiased=False."
        )
    rng = check_random_state(random_state)
    return check_count(n_permutations, "n_permutations"), rng


def _center_gram_matrix(K: Array, unbiased: bool) -> Array:
    """Center K in place. With ``unbiased``, exclude the diagonal (U-centering)."""
    n = len(K) - 2 * unbiased
    if unbiased:
        np.fill_diagonal(K, 0)
    sums = K.sum(axis=0)
    means = sums / n - sums.sum() / (2 * n * (n + unbiased))
    K -= means
    K -= means[:, None]
    if unbiased:
        np.fill_diagonal(K, 0)
    return K


def _take_doubled_lower_chunk(K: Array, row_slice: slice) -> Array:
    """Return K's rows up to the diagonal block, with the blocks left of it doubled."""
    return np.hstack([2 * K[row_slice, : row_slice.start], K[row_slice, row_slice]])


def _take_permuted_chunk(L: Array, permutation: Array, row_slice: slice) -> Array:
    """Return rows of the symmetrically permuted L, up to their diagonal block."""
    rows = L.take(permutation[row_slice], 0)
    return rows.take(permutation[: row_slice.stop], 1, mode="clip")


def _estimate_entry_error(gram: KernelOperator) -> float:
    return _ENTRY_ERROR_ULPS * gram.kernel.machine_epsilon * abs(gram.diagonal).mean()


def _compute_test_result(statistics: Array, atol: float) -> PermutationTest:
    """Return ``statistics[0]`` and its p-value. Values within ``atol`` are ties."""
    is_unresolved = atol >= np.ptp(statistics) / _MIN_RANGE_TO_ERROR_RATIO
    if len(statistics) > _MIN_CHECKED_PERMUTATIONS and is_unresolved:
        warnings.warn(
            "The permuted statistics differ by little more than rounding error, "
            "because the kernel is nearly constant on these samples. Scale the "
            "columns or decrease the length scale.",
            LinAlgWarning,
            stacklevel=3,
        )
    pvalue = np.mean(statistics >= statistics[0] - atol)
    return PermutationTest(float(statistics[0]), float(pvalue))
