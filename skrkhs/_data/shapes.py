"""Scalars and flat arrays as samples, for kernels, functions and diagnostics.

Estimators do not use this module: scikit-learn requires them to reject a flat X.
"""

from typing import Any

import numpy as np

from .cells import is_numeric_cell
from .frames import is_series


def is_flat(X: Any) -> bool:
    """Return whether X is a one-dimensional sequence of numbers, dates or durations.

    A list of strings or other objects is not flat: it is a valid set of samples.
    """
    if _is_matrix(X):
        return False
    if isinstance(X, np.ndarray):
        is_vector = X.ndim == 1
    else:
        is_vector = isinstance(X, list | tuple | range) or is_series(X)
    return (
        is_vector and len(X) > 0 and all(map(is_numeric_cell, _list_cell_examples(X)))
    )


def is_single_sample(X: Any, n_features: int) -> bool:
    """Return whether X is a scalar, or a flat array of ``n_features`` > 1 values."""
    if _is_matrix(X):
        return False
    if is_flat(X):
        return 1 < len(X) == n_features
    if isinstance(X, np.ndarray):
        return X.ndim == 0
    return isinstance(X, str) or is_numeric_cell(X)


def ensure_2d(X: Any, n_features: int = 1) -> Any:
    """Return a single sample as one row, and any other flat array as one column."""
    if _is_matrix(X):
        return X
    if is_single_sample(X, n_features):
        return [X] if isinstance(X, str) else np.asanyarray(X).reshape(1, -1)
    return np.asanyarray(X).reshape(-1, 1) if is_flat(X) else X


def ensure_2d_pair(X: Any, Y: Any) -> tuple[Any, Any]:
    """Apply `ensure_2d` to two sets of samples that have the same features."""
    if _is_matrix(X) and _is_matrix(Y):
        return X, Y
    if is_flat(X) and is_flat(Y) and len(X) == len(Y) > 1:
        raise ValueError(
            f"X and Y are both flat with {len(X)} values, so they could be samples of "
            "one feature or two single samples. Reshape either to (-1, 1) or (1, -1)."
        )
    return ensure_2d(X, _count_columns(Y)), ensure_2d(Y, _count_columns(X))


def _is_matrix(X: Any) -> bool:
    """Return True for the usual two-dimensional inputs, which must stay fast."""
    if type(X) is list:
        return bool(X) and type(X[0]) is list
    return len(getattr(X, "shape", ())) > 1


def _list_cell_examples(X: Any) -> Any:
    """Return cells that cover all the types in a vector, lazily for objects."""
    if isinstance(X, list | tuple | range):
        return X
    values = np.asarray(X)
    return values if values.dtype == object else values[:1]


def _count_columns(X: Any) -> int:
    """Return the number of columns of a matrix or a nested list, and otherwise 1."""
    if (
        isinstance(X, list | tuple)
        and X
        and isinstance(X[0], list | tuple | np.ndarray)
    ):
        return len(X[0])
    shape: Any = getattr(X, "shape", ())
    return shape[1] if len(shape) == 2 else 1
