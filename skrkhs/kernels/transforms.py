"""A user's input transformation: its validated values, and its exact gradient."""

from collections.abc import Callable
from numbers import Number
from typing import Any

import numpy as np

from .._data.frames import get_column_names
from .._data.samples import as_dense, as_numeric, check_samples
from .._typing import EPS, Array, Samples
from .parameters import format_parameter

#: A function that maps an array of samples to an array with one row per sample.
Transform = Callable[[Any], Any]
#: A transformed sample may vary with its batch by this much, to allow for float32.
BATCH_RTOL = 1e-5
#: The imaginary step. Its square is negligible, and it causes no cancellation.
COMPLEX_STEP = 1e-150
#: The (relative, absolute) steps of the finite differences. One of them must agree.
VERIFICATION_STEPS = ((1e-5, 1e-5), (1e-5, 1e-9), (1e-11, 1e-11))
#: Their allowed truncation error, relative to each derivative and to the largest one.
VERIFICATION_RTOL, VERIFICATION_MAX_RTOL = 1e-3, 1e-8
#: The allowed relative rounding error in the values of the function.
FUNCTION_RTOL = 16 * EPS


def apply_transform(function: Transform, X: Samples) -> Samples:
    """Return the validated ``function(X)``, if it maps each sample independently."""
    if not callable(function):
        raise ValueError(
            f"The kernel needs a callable function or basis; got {function!r}."
        )
    transformed = _call_transform(function, X)
    if X.shape[0] <= 1 or transformed.dtype == object:
        return transformed
    # Kernels are evaluated in tiles, so the result must not depend on the batch.
    tolerance = BATCH_RTOL * abs(transformed).max()
    for row_slice in slice(1), slice(-1, None):
        actual = as_dense(_call_transform(function, X[row_slice]))
        expected = as_dense(transformed[row_slice])
        if actual.shape != expected.shape or abs(actual - expected).max() > tolerance:
            raise ValueError(
                f"{format_parameter(function)} must map each row on its own, but its "
                "result depends on the other rows of X. Fit such steps in a Pipeline."
            )
    return transformed


def _call_transform(function: Transform, X: Samples) -> Samples:
    try:
        result = function(as_dense(X).copy())
    except TypeError as error:
        if X.dtype == object:
            error.add_note(
                "The function got an array with dtype=object. To pass it only numeric "
                "columns, select them last, as in kernel.after(f).on(columns)."
            )
        raise
    try:
        is_vector = get_column_names(result) is None and isinstance(
            next(iter(result), None), Number | np.bool_
        )
        transformed = check_samples(
            np.reshape(result, (-1, 1)) if is_vector else result
        )
    except (TypeError, ValueError) as error:
        raise ValueError(
            f"{format_parameter(function)} returned invalid values, so X may lie "
            f"outside its domain. {error}"
        ) from error
    if transformed.shape[0] != X.shape[0]:
        raise ValueError(
            f"{format_parameter(function)} must return one row for each of the "
            f"{X.shape[0]} samples; it returned shape {transformed.shape}."
        )
    return transformed


def compute_transform_vjp(function: Transform, X: Samples, G: Array) -> Array:
    """Return Σₖ Gᵢₖ ∂Tₖ(xᵢ)/∂xᵢ for T = ``function``, of shape (n_samples, n_features).

    Complex-step differentiation is exact to rounding for an analytic function.
    Central finite differences verify that assumption.
    """
    X = as_dense(as_numeric(X))

    def evaluate_shifted(shift: Array) -> Array:
        return np.reshape(function(X + shift), G.shape)

    def differentiate_along(direction: Array) -> Array:
        derivative = (
            np.imag(evaluate_shifted(1j * COMPLEX_STEP * direction)) / COMPLEX_STEP
        )
        truncation_tol = VERIFICATION_RTOL * abs(derivative)
        truncation_tol += VERIFICATION_MAX_RTOL * abs(derivative).max()
        magnitudes = abs(X @ direction)[:, None]
        is_verified = np.zeros(G.shape, bool)
        for relative_step, absolute_step in VERIFICATION_STEPS:
            step = relative_step * magnitudes + absolute_step
            forward = evaluate_shifted(step * direction)
            backward = evaluate_shifted(-step * direction)
            rounding_tol = FUNCTION_RTOL * (abs(forward) + abs(backward)) / step
            error = abs((forward - backward) / (2 * step) - derivative)
            is_verified |= error <= truncation_tol + rounding_tol
        if not is_verified.all():
            raise ValueError(
                "its complex-step derivative fails a finite-difference check"
            )
        return derivative

    try:
        with np.errstate(all="ignore"):
            derivatives = map(differentiate_along, np.eye(X.shape[1]))
            return np.column_stack([(G * dT).sum(axis=1) for dT in derivatives])
    except (TypeError, ValueError) as error:
        raise NotImplementedError(
            f"The gradient through {format_parameter(function)} is not known: {error}. "
            "Write it in NumPy functions that take complex numbers, such as log."
        ) from error
