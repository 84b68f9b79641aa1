"""Checks for kernels, in the manner of scikit-learn's ``check_estimator``."""

import copy
import pickle
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.gaussian_process import kernels as sk

from ._arrays.points import PreparedInputs
from ._data.samples import as_dense, check_samples
from ._typing import EPS, Array
from .kernels.base import Kernel, convert_expression
from .kernels.capabilities import (
    FiniteFeatures,
    InputGradient,
    count_finite_features,
    get_capability,
    require_capability,
)
from .kernels.expressions import overrides_interface

__all__ = ["check_kernel"]

#: The step of central finite differences, close to the cube root of machine epsilon.
FINITE_DIFFERENCE_STEP = 1e-6
#: The tolerance of those differences, relative to the largest value or derivative.
GRADIENT_RTOL = 1e-5
#: The tolerance between two evaluations of the same kernel values.
VALUE_RTOL = 1e-10
#: The tolerance for each term of a sum of kernel values.
SUM_RTOL = 1e-9
#: The tolerance for a negative eigenvalue, per sample and relative to the largest.
EIGENVALUE_RTOL = 10 * EPS
#: The shift that tests stationarity, and the tolerance for the rounding that it adds.
SHIFT, SHIFT_RTOL = 0.375, 1e-7
#: A feature map of this dimension or more is too large to check.
MAX_CHECKED_FEATURES = 10_000


def check_kernel(kernel: sk.Kernel, X: Any) -> None:
    """Check that a kernel satisfies scikit-learn's interface and is valid on X.

    The matrix must be finite, symmetric and positive semidefinite, and agree
    with ``diag`` and with its own blocks. Gradients must match finite
    differences. ``clone`` and pickle must preserve the kernel, and calling it
    must modify neither the kernel nor X.

    Parameters
    ----------
    kernel : kernel object
        Any kernel that implements scikit-learn's kernel interface.
    X : array, dataframe or list
        A few dozen distinct samples in the kernel's domain, of about unit scale.

    Raises
    ------
    AssertionError
        Naming the first property that fails.

    Examples
    --------
    >>> import numpy as np
    >>> from skrkhs.kernels import Gaussian, Linear
    >>> from skrkhs.testing import check_kernel
    >>> X = np.random.default_rng(0).standard_normal((20, 2))
    >>> check_kernel(Gaussian() * Linear().on([0]), X)
    """
    X = as_dense(X)
    kernel_before, X_before = copy.deepcopy(kernel), copy.deepcopy(X)
    K = kernel(X)
    _check_values(kernel, X, K)
    _check_copies(kernel, X, K)
    _check_gradient(kernel, X, K)
    if isinstance(kernel, Kernel) and not overrides_interface(kernel):
        _check_internal_protocol(kernel, X, K)
    _assert_true(kernel == kernel_before, "Calling the kernel changed its parameters.")
    _assert_true(np.array_equal(X, X_before), "Calling the kernel changed X.")


def _assert_true(condition: Any, message: str) -> None:
    if not condition:
        raise AssertionError(message)


def _assert_close(
    actual: Array, expected: Array, tolerance: float, message: str
) -> None:
    _assert_true(
        np.shape(actual) == np.shape(expected), f"{message} The shapes differ."
    )
    assert_allclose(actual, expected, rtol=0, atol=tolerance, err_msg=message)


def _check_values(kernel: sk.Kernel, X: Any, K: Array) -> None:
    n_samples = len(X)
    _assert_true(
        K.shape == (n_samples, n_samples),
        f"k(X) has shape {K.shape}, not {(n_samples, n_samples)}.",
    )
    _assert_true(np.isfinite(K).all(), "k(X) is not finite.")
    tolerance = VALUE_RTOL * abs(K).max()
    split = max(n_samples // 3, 1)
    _assert_close(K, K.T, tolerance, "k(X) is not symmetric.")
    _assert_close(kernel(X, X), K, tolerance, "k(X, X) differs from k(X).")
    _assert_close(kernel.diag(X), K.diagonal(), tolerance, "diag(X) differs from k(X).")
    for row_slice, column_slice in [
        (slice(split), slice(None)),
        (slice(None), slice(1)),
    ]:
        block = kernel(X[row_slice], X[column_slice])
        _assert_close(
            block,
            K[row_slice, column_slice],
            tolerance,
            "k(X, Y) depends on other rows.",
        )
    eigenvalues = np.linalg.eigvalsh(K)
    _assert_true(
        eigenvalues[0] >= -EIGENVALUE_RTOL * n_samples * abs(eigenvalues).max(),
        f"k(X) is not positive semidefinite: it has eigenvalue {eigenvalues[0]:.3g}.",
    )
    if kernel.is_stationary() and isinstance(X, np.ndarray) and X.dtype == float:
        shifted = kernel(X + SHIFT)
        _assert_close(
            shifted,
            K,
            SHIFT_RTOL * abs(K).max(),
            "A stationary kernel changed under a shift.",
        )


def _check_copies(kernel: sk.Kernel, X: Any, K: Array) -> None:
    copies = {
        "clone": clone(kernel),
        "pickle": _copy_by_pickle(kernel),
        "set_params": clone(kernel).set_params(**clone(kernel).get_params()),
        "clone_with_theta": kernel.clone_with_theta(kernel.theta),
    }
    for name, kernel_copy in copies.items():
        _assert_close(
            kernel_copy(X), K, VALUE_RTOL * abs(K).max(), f"{name} changed the kernel."
        )
    _assert_true(copies["clone"] == kernel, "The kernel does not equal its clone.")
    _assert_true(
        len(kernel.bounds) == kernel.n_dims, "bounds and theta differ in length."
    )


def _copy_by_pickle(kernel: sk.Kernel) -> sk.Kernel:
    try:
        return pickle.loads(pickle.dumps(kernel))
    except (pickle.PicklingError, AttributeError) as error:
        raise AssertionError(
            f"The kernel cannot be pickled: {error}. Define its classes and functions "
            "at the top of a module."
        ) from error


def _check_gradient(kernel: sk.Kernel, X: Any, K: Array) -> None:
    values, gradient = kernel(X, eval_gradient=True)
    _assert_close(
        values, K, VALUE_RTOL * abs(K).max(), "eval_gradient changed the values."
    )
    expected = np.empty((*K.shape, kernel.n_dims))
    for j, step in enumerate(FINITE_DIFFERENCE_STEP * np.eye(kernel.n_dims)):
        forward = kernel.clone_with_theta(kernel.theta + step)
        backward = kernel.clone_with_theta(kernel.theta - step)
        expected[..., j] = (forward(X) - backward(X)) / (2 * FINITE_DIFFERENCE_STEP)
    tolerance = GRADIENT_RTOL * max(abs(K).max(), abs(expected).max(initial=0))
    _assert_close(gradient, expected, tolerance, "The gradient in theta is wrong.")


def _check_internal_protocol(kernel: Kernel, X: Any, K: Array) -> None:
    """Check the methods that the estimators call, on two disjoint sets of samples."""
    samples, split = check_samples(X), len(X) // 2
    converted = convert_expression(kernel, X, samples, use_equivalents=False)
    B = converted.prepare_inputs(samples[split:])
    A = converted.prepare_inputs(samples[:split], reference=B)
    M = np.random.default_rng(0).standard_normal((len(A), len(B)))
    _, gradient = kernel(X, eval_gradient=True)
    gradient = gradient[:split, split:]
    tolerance = SUM_RTOL * M.size * max(abs(K).max(), abs(gradient).max(initial=0))
    actual = converted.compute_theta_vjp(A, B, M)
    expected = np.einsum("ij,ijk->k", M, gradient)
    _assert_close(actual, expected, tolerance, "compute_theta_vjp is wrong.")
    if features := _get_small_feature_map(converted, A):
        Z = features.compute_features(A)
        _assert_true(
            Z.shape[1] == features.count_features(A), "count_features is wrong."
        )
        _assert_close(Z @ Z.T, K[:split, :split], tolerance, "The features are wrong.")
    if samples.dtype == float and get_capability(converted, InputGradient, A):
        # A transformation that is not analytic has no gradient to check.
        with suppress(NotImplementedError):
            _check_input_gradient(converted, samples[:split], B, M)


def _get_small_feature_map(kernel: Kernel, A: PreparedInputs) -> FiniteFeatures | None:
    if count_finite_features(kernel, A) >= MAX_CHECKED_FEATURES:
        return None
    return get_capability(kernel, FiniteFeatures, A)


def _check_input_gradient(
    kernel: Kernel, samples: Array, B: PreparedInputs, M: Array
) -> None:
    """Compare the input VJPs with central finite differences."""
    A = kernel.prepare_inputs(samples, reference=B)
    gradients = [
        require_capability(kernel, InputGradient, A).compute_input_vjp(A, B, M)
    ]
    if features := _get_small_feature_map(kernel, A):
        G = M @ features.compute_features(B)
        gradients.append(features.compute_feature_vjp(A, G))

    def compute_row_sums(shift: Array) -> Array:
        shifted = kernel.prepare_inputs(samples + shift, reference=B)
        return (M * kernel.compute_block(shifted, B)).sum(axis=1)

    is_differentiable = ~np.isnan(gradients[0]).all(axis=0)  # categories give NaN
    if not is_differentiable.any():
        return
    steps = FINITE_DIFFERENCE_STEP * np.eye(samples.shape[1])[is_differentiable]
    try:
        differences = [
            compute_row_sums(step) - compute_row_sums(-step) for step in steps
        ]
    except ValueError:  # a sample lies on the boundary of the kernel's domain
        return
    expected = np.transpose(differences) / (2 * FINITE_DIFFERENCE_STEP)
    magnitude = max(abs(kernel.compute_block(A, B)).max(), abs(expected).max())
    for gradient in gradients:
        _assert_close(
            gradient[:, is_differentiable],
            expected,
            GRADIENT_RTOL * magnitude,
            "The gradient in x is wrong.",
        )
