"""Sample paths of the Gaussian process whose covariance is a kernel."""

from typing import Any

from sklearn.utils import check_random_state

from .._data.parameters import check_count
from .._linalg.tiling import parallel_matmul
from .._runtime.memory import MemoryBudget
from .._runtime.threads import open_thread_pool
from .._typing import Array
from ..spectrum.pivoted_cholesky import PivotedCholesky
from .inputs import build_kernel_operator


def sample_paths(
    kernel: Any, X: Any, n_paths: int = 1, *, random_state: Any = 0
) -> Array:
    """Sample random functions with mean 0 and covariance k, evaluated at X.

    No jitter is added, so paths are as smooth as the kernel, and equal samples get
    equal values. For a path that can be evaluated anywhere, multiply
    :class:`~skrkhs.MercerFeatures` by one standard normal vector.

    Parameters
    ----------
    kernel : kernel object, str or callable
        The covariance, or ``"precomputed"``.
    X : array, sparse matrix, frame or list of shape (n, n_features)
        The samples.
    n_paths : int, default=1
        The number of functions.
    random_state : int, RandomState or None, default=0
        The seed.

    Returns
    -------
    ndarray of shape (n, n_paths)
        One column for each function.

    Examples
    --------
    >>> from skrkhs.diagnostics import sample_paths
    >>> from skrkhs.kernels import Brownian
    >>> sample_paths(Brownian(), [[0.0], [1.0], [4.0]], 10_000).std(axis=1).round(1)
    array([0., 1., 2.])
    """
    n_paths = check_count(n_paths, "n_paths")
    rng = check_random_state(random_state)
    with open_thread_pool():
        gram = build_kernel_operator(kernel, X)
        F = PivotedCholesky.from_full_rank(gram, MemoryBudget(None)).factor
        return parallel_matmul(F, rng.standard_normal((n_paths, F.shape[1])).T)
