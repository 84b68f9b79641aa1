"""Detection of missing and infinite values in converted samples."""

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
from scipy import sparse

from .._runtime import backend
from .._typing import Array, Samples
from .cells import replace_labels
from .lazy import LazySamples

_GENERAL_REMEDY = "Drop those samples, or use sklearn.impute.SimpleImputer."


def find_missing_cells(samples: Array) -> Array:
    """Return the mask of NaN in a dense array, of shape (n_samples, n_features)."""
    return np.isnan(_keep_floats(samples))


def find_incomplete_columns(
    samples: Samples, names: Sequence[Any] | None = None
) -> list[int]:
    """Return the indices of the columns that contain NaN.

    Raises
    ------
    ValueError
        If a value is infinite, or is NaN in a sparse array or on a device. The message
        takes the column's name from ``names``.
    """
    if sparse.issparse(samples):
        _raise_if_any(samples.indices[~np.isfinite(samples.data)], names)
        return []
    if isinstance(samples, LazySamples):
        values = samples.source
    else:
        values = _keep_floats(samples)
    minimum, maximum = backend.compute_min(values), backend.compute_max(values)
    if math.isfinite(minimum) and math.isfinite(maximum):
        return []
    if device := backend.get_device(values):
        is_invalid = backend.compute_any(~device.xp.isfinite(values), axis=0)
        _raise_if_any(np.flatnonzero(is_invalid), names)
    # fmin and fmax skip NaN, and min propagates it. None of them allocates a mask.
    extremes = np.fmin.reduce(values), np.fmax.reduce(values)
    _raise_if_any(np.flatnonzero(np.isinf(extremes).any(axis=0)), names, "infinity")
    return np.flatnonzero(np.isnan(values.min(axis=0))).tolist()


def check_complete_columns(
    columns_with_nan: Collection[int],
    names: Sequence[Any] | None,
    remedy: str = _GENERAL_REMEDY,
) -> None:
    """Raise an error that names the first of these columns, if there is any."""
    _raise_if_any(columns_with_nan, names, "NaN", remedy)


def _raise_if_any(
    columns: Collection[int],
    names: Sequence[Any] | None,
    value_name: str = "NaN or infinity",
    remedy: str = _GENERAL_REMEDY,
) -> None:
    if len(columns):
        column = int(min(columns))
        label = column if names is None else names[column]
        raise ValueError(f"Input X contains {value_name} in column {label!r}. {remedy}")


def _keep_floats(samples: Array) -> Array:
    """Return a float matrix in which every other object is replaced by 0."""
    if samples.dtype != object:
        return samples
    return replace_labels(samples, 0.0).reshape(len(samples), -1)
