"""Run libsvm on a Gram matrix, with no effect on the process's global state."""

from contextlib import ExitStack
from typing import Any, NamedTuple

import numpy as np
from sklearn import config_context
from sklearn.svm import SVC, SVR

from ..._runtime.validation_lock import VALIDATION_LOCK
from ..._typing import Array

# The iteration limit has a term for each sample, and a constant one.
_MAX_ITER_PER_SAMPLE, _MAX_ITER_OFFSET = 40, 1000
# libsvm's tol bounds the largest error in a score, and the gap is a few times that.
_GAP_PER_SCORE_ERROR = 10
# libsvm caches the kernel in float32, whose exponents range from -126 to 127.
_MAX_KERNEL_EXPONENT = 32


class LibsvmSolution(NamedTuple):
    """The dual coefficients and intercepts, in the sign convention of ``SVC``."""

    dual_coef: Array  # of shape (n_classes - 1, n_samples); one row for regression
    intercept: Array


class _IgnoreFitStatus:
    """Report convergence always, so that reaching ``max_iter`` emits no warning.

    The caller checks the duality gap, and continues with another solver if needed.
    """

    @property
    def fit_status_(self) -> int:
        return 0

    @fit_status_.setter
    def fit_status_(self, status: int) -> None:
        """Discard the status."""


class _Classifier(_IgnoreFitStatus, SVC):
    """``SVC`` without its ``ConvergenceWarning``."""


class _Regressor(_IgnoreFitStatus, SVR):
    """``SVR`` without its ``ConvergenceWarning``."""


def solve_hinge(
    K: Array, y: Array, weights: Array, alpha: float, tol: float
) -> LibsvmSolution:
    """Minimize the hinge loss for each pair of the integer labels in ``y``."""
    return _fit_svm(_Classifier(), K, y, weights, alpha, tol)


def solve_epsilon_insensitive(
    K: Array, y: Array, weights: Array, alpha: float, tol: float, epsilon: float
) -> LibsvmSolution:
    """Minimize the epsilon-insensitive loss. ``tol`` is in the units of ``y``."""
    return _fit_svm(_Regressor(epsilon=epsilon), K, y, weights, alpha, tol)


def compute_cache_size(n_samples: int, c_long: type[np.signedinteger]) -> float:
    """Return the ``cache_size`` in MiB that holds the float32 Gram matrix.

    libsvm converts it to bytes in a C ``long``, of type ``c_long``. On Windows that has
    32 bits, which limits the cache to 2 GiB.
    """
    return min(1 + 4 * n_samples**2 / 2**20, np.iinfo(c_long).max // 2**20)


def _fit_svm(
    svm: Any, K: Array, y: Array, weights: Array, alpha: float, tol: float
) -> LibsvmSolution:
    """Fit ``svm`` to ``K``, of shape (n_samples, n_samples), with C = 1 / (2 alpha).

    Dividing ``K`` and ``alpha`` by a scale multiplies the dual coefficients by it. So a
    ``K`` near the limits of float32 is scaled in place by a power of two, which is
    exact, and restored afterwards.
    """
    n_samples = len(y)
    exponent = int(np.frexp(K.diagonal().max())[1])
    if abs(exponent) <= _MAX_KERNEL_EXPONENT:
        exponent = 0
    svm.C = np.ldexp(1 / (2 * alpha), exponent)
    svm.tol = tol / _GAP_PER_SCORE_ERROR
    svm.max_iter = _MAX_ITER_PER_SAMPLE * n_samples + _MAX_ITER_OFFSET
    svm.cache_size = compute_cache_size(n_samples, np.long)
    # fit draws a seed that only probability estimates use, by default from NumPy's
    # global generator. PCG64 is much faster to seed than the default MT19937.
    svm.random_state = np.random.RandomState(np.random.PCG64(0))
    if exponent:
        np.ldexp(K, -exponent, out=K)
    _fit_with_validation_lock(svm, K, y, weights)
    if exponent:
        np.ldexp(K, exponent, out=K)
    dual_coef = np.zeros((len(svm.dual_coef_), n_samples))
    dual_coef[:, svm.support_] = np.ldexp(svm.dual_coef_, -exponent)
    return LibsvmSolution(dual_coef, svm.intercept_)


def _fit_with_validation_lock(svm: Any, K: Array, y: Array, weights: Array) -> None:
    """Fit ``svm``, holding ``VALIDATION_LOCK`` while it validates its input.

    ``fit`` calls a callable kernel after validation and before libsvm. The lock is
    released there, so that fits in different threads still run in parallel.
    """
    with (
        config_context(assume_finite=True, skip_parameter_validation=True),
        ExitStack() as validation,
    ):

        def get_gram_matrix(*samples: Array) -> Array:
            validation.close()
            return K

        svm.kernel = get_gram_matrix
        validation.enter_context(VALIDATION_LOCK)
        svm.fit(K, y, weights)
