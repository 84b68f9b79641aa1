"""Validation of numeric arrays and of sample weights."""

from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from .._runtime import backend
from .._runtime.validation_lock import VALIDATION_LOCK
from .._typing import Array


def check_finite_array(values: Any, name: str) -> Array:
    """Return a float64 copy. Clean arrays skip ``check_array``, which is slow."""
    values = backend.to_numpy(values)
    if type(values) is np.ndarray and values.dtype.kind in "biuf":
        if np.isfinite(values).all():
            return values.astype(np.float64)
    elif np.ma.is_masked(values):
        raise ValueError(f"Input {name} has masked entries. Drop those samples.")
    elif not sparse.issparse(values) and np.asarray(values).dtype.kind in "mM":
        raise ValueError(
            f"Input {name} holds times. Convert them to a unit, such as days."
        )
    with VALIDATION_LOCK:
        return check_array(
            values, dtype=np.float64, ensure_2d=False, copy=True, input_name=name
        )


def check_sample_weight(sample_weight: Any, n_samples: int) -> Array:
    """Return one non-negative weight per sample, with a positive sum."""
    if sample_weight is None:
        return np.ones(n_samples)
    if np.isscalar(sample_weight):
        sample_weight = np.full(n_samples, sample_weight)
    weights = check_nonnegative_weights(sample_weight)
    check_weight_shape(weights.shape, n_samples)
    check_positive_total_weight(weights.max())
    return weights


def check_nonnegative_weights(sample_weight: Any) -> Array:
    """Return a float64 copy of the weights, or raise if one is negative."""
    weights = check_finite_array(sample_weight, "sample_weight")
    if (weights < 0).any():
        raise ValueError(
            f"sample_weight has the negative entry {weights.min():g}; weights are "
            "repeat counts."
        )
    return weights


def check_weight_shape(shape: tuple[int, ...], n_samples: int) -> None:
    """Raise unless there is one weight per sample."""
    if shape != (n_samples,):
        raise ValueError(f"sample_weight needs shape ({n_samples},); got {shape}.")


def check_positive_total_weight(total: float) -> None:
    """Raise if the total sample weight is zero."""
    if total == 0:
        raise ValueError(
            "sample_weight is zero for every row, which leaves nothing to fit."
        )


def check_y_given(y: Any) -> Any:
    """Return y, or raise if it is None."""
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    return y
