"""Validation of a user's X, and operations on samples in their standard form."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import get_config

from .._runtime import backend
from .._runtime.devices import Device
from .._typing import Array, Samples
from .conversion import convert_samples
from .frames import get_column_names
from .missing import check_complete_columns, find_incomplete_columns
from .schema import ColumnKinds, check_column_kinds

_CSR_CLASSES = {"sparray": sparse.csr_array, "spmatrix": sparse.csr_matrix}
# The cost of a nonzero entry and of a row in sparse arithmetic, in dense entries.
_SPARSE_ENTRY_COST, _SPARSE_ROW_COST = 20, 64


def check_samples(X: Any, *, allow_nan: bool = False) -> Samples:
    """Return X in the standard form of `conversion`, without infinite values."""
    samples, _ = convert_samples(X)
    names = get_column_names(X)
    incomplete_columns = find_incomplete_columns(samples, names)
    if not allow_nan:
        check_complete_columns(incomplete_columns, names)
    return samples


def convert_samples_like(
    Y: Any,
    n_features: int,
    names: list[Any] | None,
    kinds: ColumnKinds | None,
    device: Device | None = None,
) -> Samples:
    """Convert Y, which must have these features. Its values are not checked.

    An unnamed matrix of numbers may hold times in seconds, so it implies no ``kinds``.
    """
    samples, other_kinds = convert_samples(Y, device)
    other_names = get_column_names(Y)
    if get_n_features(samples) != n_features:
        raise ValueError(
            f"Both sets of samples need the same columns; got {n_features} and "
            f"{get_n_features(samples)} of them."
        )
    if names and other_names and names != other_names:
        raise ValueError(
            f"Both sets of samples need the same columns; got {names} and "
            f"{other_names}."
        )
    if kinds is not None and (names or kinds) and samples.ndim == 2:
        check_column_kinds(Y, samples, other_kinds, kinds, "the first set of samples")
    return samples


def concatenate_samples(parts: Sequence[Samples]) -> Samples:
    """Return a copy of several sets of samples, stacked vertically."""
    if all(map(sparse.issparse, parts)):
        return sparse.vstack(parts, "csr")
    shape = -1, *parts[0].shape[1:]
    return np.concatenate([as_dense(part).reshape(shape) for part in parts])


def get_n_features(X: Samples) -> int:
    """Return the number of columns. A list of objects has one."""
    return X.shape[1] if X.ndim == 2 else 1


def select_columns(X: Samples, columns: Sequence[int]) -> Samples:
    """Return some columns, as floats if they hold no other object."""
    return narrow_dtype(backend.take(X, columns, axis=1))


def narrow_dtype(X: Samples) -> Samples:
    """Return an object array as float64 if it holds only floats."""
    if X.dtype == object and set(map(type, X.flat)) == {float}:
        return X.astype(np.float64)
    return X


def as_numeric(X: Samples) -> Samples:
    """Return samples as a float64 matrix, dense or CSR."""
    if (X := narrow_dtype(X)).dtype != object:
        return X
    for value in X.flat:
        if isinstance(value, str | bytes):
            raise ValueError(
                f"This kernel needs numbers, but X holds the string {value!r}. Encode "
                "the text (OneHotEncoder), or choose columns with kernel.on(columns)."
            )
    try:
        return check_samples(X.astype(np.float64))
    except TypeError as error:
        raise TypeError(
            "This kernel needs numbers, dates or durations. Convert X's other columns, "
            f"or choose columns with kernel.on(columns): {error}"
        ) from error


def as_single_feature(X: Samples, kernel: object) -> Array:
    """Return the values of the only feature, for a univariate kernel."""
    if get_n_features(X) != 1:
        raise ValueError(
            f"{kernel!r} takes one column, but got {get_n_features(X)}. Choose it "
            "with .on(column), and add or multiply such kernels for more."
        )
    return as_dense(as_numeric(X))[:, 0]


def as_dense(X: Samples) -> Array:
    """Return samples as a dense array."""
    return X.toarray() if sparse.issparse(X) else X


def apply_sparse_interface(X: Any) -> Any:
    """Return a CSR result in the class that scikit-learn's ``sparse_interface`` sets.

    The result shares the buffers of ``X``. Dense input is returned unchanged.
    """
    if not sparse.issparse(X):
        return X
    interface = get_config()["sparse_interface"]
    if interface not in _CSR_CLASSES:
        raise ValueError(
            f"sparse_interface must be one of {list(_CSR_CLASSES)}; got {interface!r}."
        )
    result = _CSR_CLASSES[interface](X)
    # The constructor makes views, which pickle would store a second time.
    result.data, result.indices, result.indptr = X.data, X.indices, X.indptr
    return result


def should_stay_sparse(X: Samples) -> bool:
    """Return whether X is wide and sparse enough for sparse arithmetic to be faster."""
    if not sparse.issparse(X):
        return False
    n_samples, n_features = X.shape
    return _SPARSE_ENTRY_COST * X.nnz < n_samples * (n_features - _SPARSE_ROW_COST)
