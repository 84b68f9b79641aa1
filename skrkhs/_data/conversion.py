"""Conversion of a user's X to the standard form of samples.

That form is a float64 matrix, a CSR array, or an array of objects in which every
number is a float. Dates and durations are seconds, and missing values are NaN. This
module checks shapes and types; `missing` checks the values.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils import check_array

from .._runtime import backend
from .._runtime.devices import Device, UnsupportedDeviceError, is_device_array
from .._runtime.distributed import Partitions, gather_to_client, is_dask, make_meta
from .._runtime.validation_lock import VALIDATION_LOCK
from .._typing import Array, Samples
from .cells import NUMBER, convert_cells
from .frames import get_common_dtype, is_frame, iter_columns, read_numeric_frame
from .lazy import STREAMING_MIN_SAMPLES, LazySamples, check_gatherable
from .schema import ColumnKinds


def convert_samples(
    X: Any, device: Device | None = None
) -> tuple[Samples, ColumnKinds]:
    """Return X in local memory, which it may share, and the kinds of its columns.

    X must be on ``device``; a caller that passes none supports only the host.
    """
    if is_dask(X):
        check_gatherable(len(Partitions.from_collection(X, convert_samples)))
        X = gather_to_client(X)
    if device or backend.get_dispatch_device(X):
        return _convert_device_array(X, device), {}
    kinds: ColumnKinds
    if sparse.issparse(X):
        samples, kinds = _convert_sparse(X), {}
    else:
        samples, kinds = _convert_frame(X) if is_frame(X) else _convert_array(X)
    is_list_of_objects = samples.ndim == 1 and samples.dtype == object
    if 0 in samples.shape or not (samples.ndim == 2 or is_list_of_objects):
        _raise_standard_error(samples, dtype=None)
    return samples, kinds


def convert_samples_lazily(
    X: Any, convert_partition: Callable[[Any], Samples], device: Device | None = None
) -> tuple[Samples, ColumnKinds]:
    """Like `convert_samples`, but leave a large X in its dtype or on its cluster."""
    if device:
        return convert_samples(X, device)
    if is_dask(X):
        partitions = Partitions.from_collection(X, convert_partition)
        is_matrix = partitions.ndim == 2 and partitions.size
        if not (is_matrix and len(partitions) > STREAMING_MIN_SAMPLES):
            check_gatherable(len(partitions))
            return convert_samples(gather_to_client(X))
        meta = make_meta(X)
        _, kinds = _convert_frame(meta) if is_frame(meta) else _convert_array(meta)
        return partitions, kinds

    shape: Any = getattr(X, "shape", ())
    is_large = len(shape) == 2 and shape[0] > STREAMING_MIN_SAMPLES and shape[1]
    if is_large and not (
        is_device_array(X) or sparse.issparse(X) or np.ma.isMaskedArray(X)
    ):
        dtype = get_common_dtype(X)
        if dtype is not None and dtype.kind in "biuf":
            source = np.asarray(X)
            if source.dtype.kind in "biuf" and source.dtype != np.float64:
                return LazySamples(source), {}
    return convert_samples(X)


def make_csr_array(X: Any, shape: tuple[int, int] | None = None) -> Samples:
    """Return a float64 CSR array, with 32-bit indices wherever they suffice.

    scikit-learn's compiled routines require those, and ``csr_array`` keeps 64-bit ones.
    """
    result = sparse.csr_array(X, shape, dtype=np.float64)
    if result.indices.dtype == result.indptr.dtype == np.int32:
        return result
    index_dtype = sparse.get_index_dtype(maxval=max(result.nnz, *result.shape))
    result.indices = result.indices.astype(index_dtype, copy=False)
    result.indptr = result.indptr.astype(index_dtype, copy=False)
    return result


def _raise_standard_error(X: Any, **options: Any) -> None:
    """Let scikit-learn reject X, with the message that its users know."""
    with VALIDATION_LOCK:
        check_array(X, "csr", **options)


def _convert_device_array(X: Any, device: Device | None) -> Samples:
    input_device = backend.get_dispatch_device(X)
    if device is None:
        raise UnsupportedDeviceError("This part of skrkhs", input_device)
    if input_device != device:
        raise ValueError(
            f"All samples must be on the device of X, {device}; got "
            f"{input_device or type(X).__name__}."
        )
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(
            f"Expected 2D array, with rows and columns; got shape {tuple(X.shape)}. "
            "For one column, reshape X to (-1, 1)."
        )
    return backend.to_float64(X, device)


def _convert_sparse(X: Any) -> Samples:
    if X.ndim != 2 or X.dtype.kind == "c":
        _raise_standard_error(X)
    samples = make_csr_array(X)
    if not (samples.has_canonical_format and samples.data.all()):
        samples = samples.copy()  # the next two calls work in place
        samples.sum_duplicates()
        samples.eliminate_zeros()
    return samples


def _convert_frame(X: Any) -> tuple[Array, ColumnKinds]:
    if (matrix := read_numeric_frame(X)) is not None:
        return matrix, {}
    return _stack_columns(list(iter_columns(X)), X.shape[0])


def _convert_array(X: Any) -> tuple[Array, ColumnKinds]:
    if np.ma.isMaskedArray(X):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    is_text = isinstance(X, list | tuple) and len(X) > 0 and isinstance(X[0], str)
    try:  # a fixed-width dtype would pad every string to the longest
        array = np.asarray(X, dtype=object if is_text else None)
    except ValueError:  # samples of unequal length, which a callable kernel may accept
        return np.fromiter(X, object), {}
    except (TypeError, RuntimeError) as error:
        if is_device_array(X):
            error.add_note("To work on X's device, set array_api_dispatch=True.")
        raise
    if array.dtype.kind in "SU":
        array = np.asarray(X, dtype=object)  # keeps the numbers of a nested list
    if array.ndim == 2 and array.dtype.kind not in "biuf":
        return _stack_columns(list(map(convert_cells, array.T)), len(array))
    return convert_cells(array)[0], {}


def _stack_columns(
    columns: list[tuple[Array, str]], n_samples: int
) -> tuple[Array, ColumnKinds]:
    has_objects = any(values.dtype == object for values, _ in columns)
    samples = np.empty((n_samples, len(columns)), object if has_objects else np.float64)
    kinds = {}
    for column, (values, kind) in enumerate(columns):
        samples[:, column] = values
        if kind != NUMBER:
            kinds[column] = kind
    return samples, kinds
