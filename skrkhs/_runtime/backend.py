"""Array operations that the array API standard lacks, or that it makes slow in NumPy.

The namespace and the device always come from an array, as in scikit-learn. On NumPy
arrays each function is one type check and one NumPy call.

Samples, kernel values, factors and coefficients may be on a device. Parameters,
weights, indices, Gram diagonals and norms are always NumPy arrays, and so are the
results of the reductions here. No operator mixes the two: `move_like` and `to_numpy`
are the only transfers. A ``like`` argument is an array, a `Device`, or None for NumPy.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import wraps
from typing import Any, Literal

import numpy as np
from numpy import ndarray
from numpy.typing import DTypeLike
from sklearn import get_config

from .._typing import Array
from .devices import Device, get_array_device, is_device_array
from .distributed import gather_to_client
from .threads import open_thread_pool, run_serially

type Order = Literal["C", "F"]
#: An index into one axis: a slice, integers or a boolean mask, on the host.
type Index = slice | Sequence[int] | Array

# A GPU needs larger tiles than a CPU cache holds, to amortize each kernel launch.
_GPU_TILE_SCALE = 8
# With over 32 GiB free, the temporaries of still larger tiles are negligible.
_LARGE_GPU_BYTES, _LARGE_GPU_TILE_SCALE = 2**35, 16

_tile_scale: ContextVar[int] = ContextVar("tile_scale", default=1)

#: Returns the tile side of the current call, as a multiple of that on a CPU.
get_tile_scale = _tile_scale.get


def get_device(like: Any) -> Device | None:
    """Return the device of an array, or None for NumPy's and for any other object."""
    if type(like) is ndarray or like is None:
        return None
    if isinstance(like, Device):
        return like
    return get_array_device(like) if is_device_array(like) else None


def get_namespace(x: Any) -> Any:
    """Return the array API namespace of ``x``."""
    if type(x) is ndarray or (device := get_device(x)) is None:
        return np
    return device.xp


def get_ufuncs(x: Any) -> Any:
    """Return a namespace of the standard's elementwise functions, with ``out=``."""
    if type(x) is ndarray or (device := get_device(x)) is None:
        return np
    return device.ufuncs


def get_dispatch_device(X: Any) -> Device | None:
    """Return the device of a user's X under ``array_api_dispatch``, or None."""
    if type(X) is ndarray or not is_device_array(X):
        return None
    if not get_config()["array_api_dispatch"]:
        return None
    if not (device := get_array_device(X)).supports_array(X):
        raise TypeError(
            "X must be a dense, writeable array on a device that supports float64; got "
            f"a {type(X).__name__} in {device}. Convert X to NumPy or SciPy."
        )
    return device


@contextmanager
def configure_execution(device: Device | None) -> Iterator[None]:
    """Set the tile size, the threads and the float32 precision for a device's work."""
    if device is None:
        yield
        return
    with device.make_current(), device.use_full_precision(), run_serially():
        tile_scale = 1
        if (free_bytes := device.get_free_memory()) is not None:
            is_large = free_bytes > _LARGE_GPU_BYTES
            tile_scale = _LARGE_GPU_TILE_SCALE if is_large else _GPU_TILE_SCALE
        with _tile_scale.set(tile_scale):
            yield


@contextmanager
def configure_host_execution() -> Iterator[None]:
    """Restore the CPU's tile size and thread pool, within `configure_execution`."""
    with _tile_scale.set(1), run_serially(False), open_thread_pool():
        yield


def dispatch_on_input_device[Method: Callable[..., Any]](method: Method) -> Method:
    """Configure a method for the device of its X, and move its results there."""

    @wraps(method)
    def wrapper(self: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
        if (device := get_dispatch_device(X)) is None:
            return method(self, X, *args, **kwargs)
        with configure_execution(device):
            return move_arrays(method(self, X, *args, **kwargs), device)

    return wrapper  # type: ignore[return-value]


def to_numpy(values: Any) -> Any:
    """Copy a device array to NumPy, or compute a Dask one; pass others through."""
    if type(values) is ndarray:
        return values
    if is_device_array(values):
        return get_array_device(values).copy_to_numpy(values)
    return gather_to_client(values)


def move_like(values: Any, like: Any) -> Any:
    """Return ``values`` on the device of ``like``, copied only if it is on another."""
    if type(values) is type(like) is ndarray or values is None:
        return values
    if (device := get_device(like)) is None:
        return to_numpy(values)
    if get_device(values) == device:
        return values
    return device.copy_from_numpy(to_numpy(values))


def move_arrays(value: Any, like: Any) -> Any:
    """Apply `move_like` to an array, or to each array in a tuple."""
    if type(value) is tuple:
        return tuple(move_arrays(entry, like) for entry in value)
    if isinstance(value, ndarray) or is_device_array(value):
        return move_like(value, like)
    return value


def to_float64(values: Any, device: Device) -> Array:
    """Return a user's real array as float64 on ``device``, without any gradients."""
    values = device.detach_gradients(move_like(values, device))
    if device.xp.isdtype(values.dtype, "complex floating"):
        raise ValueError("Complex data not supported: pass real and imaginary columns.")
    return astype(values, np.float64)


def empty(
    shape: Any, dtype: DTypeLike = np.float64, order: Order = "C", *, like: Any
) -> Array:
    """Return an uninitialized array on the device of ``like``."""
    if type(like) is ndarray or (device := get_device(like)) is None:
        return np.empty(shape, dtype, order)
    return device.create_array("empty", shape, dtype, order)


def zeros(
    shape: Any, dtype: DTypeLike = np.float64, order: Order = "C", *, like: Any
) -> Array:
    """Return an array of zeros on the device of ``like``."""
    if type(like) is ndarray or (device := get_device(like)) is None:
        return np.zeros(shape, dtype, order)
    return device.create_array("zeros", shape, dtype, order)


def full(shape: Any, value: float, *, like: Any) -> Array:
    """Return a float64 array filled with ``value`` on the device of ``like``."""
    filled = empty(shape, like=like)
    filled[...] = float(value)
    return filled


def eye(n_rows: int, *, like: Any) -> Array:
    """Return a column-major identity matrix on the device of ``like``."""
    identity = zeros((n_rows, n_rows), order="F", like=like)
    fill_diagonal(identity, 1.0)
    return identity


def copy(values: Any, dtype: DTypeLike | None = None, order: Order = "C") -> Any:
    """Return a copy of ``values`` on the same device."""
    if is_device_array(values):
        copied = empty(values.shape, dtype or get_dtype(values), order, like=values)
        copy_into(copied, values)
        return copied
    if dtype is None and order == "C":
        return values.copy()
    return np.array(values, dtype, order=order)


def copy_into(out: Array, values: Any) -> None:
    """Set ``out[...] = values``, with any transfer and cast that this takes."""
    if type(out) is not ndarray and is_device_array(out):
        values = astype(move_like(values, out), get_dtype(out))
    out[...] = values


def get_dtype(x: Array) -> np.dtype:
    """Return the NumPy dtype that corresponds to that of ``x``."""
    if type(x) is ndarray or (device := get_device(x)) is None:
        return x.dtype
    return device.get_numpy_dtype(x)


def get_size(x: Any) -> int:
    """Return the number of stored elements. In PyTorch, ``size`` is a method."""
    return math.prod(x.shape) if is_device_array(x) else x.size


def astype(x: Array, dtype: DTypeLike) -> Array:
    """Return ``x`` in a NumPy ``dtype``, copied only to convert it."""
    if type(x) is ndarray or (device := get_device(x)) is None:
        return x.astype(dtype, copy=False)
    return device.xp.astype(x, device.get_native_dtype(dtype), copy=False)


def ensure_order(values: Array, order: Order) -> Array:
    """Return a NumPy array in memory ``order``, or a device array unchanged."""
    return values if is_device_array(values) else np.asarray(values, order=order)


def take(x: Any, index: Index, axis: int = 0) -> Any:
    """Return ``x[index]``, or ``x[:, index]`` for axis 1. A slice gives a view."""
    if type(x) is ndarray or (device := get_device(x)) is None:
        return x[:, index] if axis else x[index]
    if isinstance(index, slice):
        return x[_make_key(x, index, axis)]
    return device.take_indices(x, _to_indices(index), axis)


def assign_at(x: Array, index: Index, values: Any, axis: int = 0) -> None:
    """Set the entries of ``x`` at the unique ``index`` along ``axis``."""
    if type(x) is ndarray or (device := get_device(x)) is None:
        x[(slice(None),) * axis + (index,)] = values
    elif isinstance(index, slice):
        copy_into(x[_make_key(x, index, axis)], values)
    else:
        indices, xp = _to_indices(index), device.xp
        shape = *x.shape[:axis], len(indices), *x.shape[axis + 1 :]
        values = xp.broadcast_to(astype(move_like(values, x), get_dtype(x)), shape)
        x, values = xp.moveaxis(x, axis, 0), xp.moveaxis(values, axis, 0)
        device.assign_rows(x, indices, values)


def concatenate(arrays: Sequence[Any], axis: int = 0) -> Array:
    """Join arrays along ``axis``, on the device of any that is on one."""
    for array in arrays:
        if type(array) is not ndarray and (device := get_device(array)):
            return device.xp.concat([move_like(a, device) for a in arrays], axis=axis)
    return np.concatenate(arrays, axis)


def dot(A: Array, B: Array) -> Array:
    """Return A B. NumPy's ``@`` holds the GIL for a small result, unlike ``dot``."""
    if type(A) is ndarray or (device := get_device(A)) is None:
        return A.dot(B)
    return device.xp.matmul(A, B)


def get_diagonal(A: Array) -> Array:
    """Return the diagonal of a matrix as a NumPy array, which may be a view."""
    if type(A) is ndarray or (device := get_device(A)) is None:
        return A.diagonal()
    return to_numpy(device.xp.linalg.diagonal(A))


def fill_diagonal(A: Array, values: Array | float) -> None:
    """Set the diagonal of a square matrix."""
    if (device := get_device(A)) is None:
        np.fill_diagonal(A, values)
    else:
        device.set_diagonal(A, astype(move_like(values, A), get_dtype(A)))


def compute_min(x: Array, axis: int | None = None) -> Any:
    """Return the minimum along ``axis``, in NumPy."""
    return x.min(axis) if type(x) is ndarray else _reduce_to_numpy("min", x, axis)


def compute_max(x: Array, axis: int | None = None) -> Any:
    """Return the maximum along ``axis``, in NumPy."""
    return x.max(axis) if type(x) is ndarray else _reduce_to_numpy("max", x, axis)


def compute_sum(x: Array, axis: int | None = None) -> Any:
    """Return the sum along ``axis``, in NumPy."""
    return x.sum(axis) if type(x) is ndarray else _reduce_to_numpy("sum", x, axis)


def compute_any(x: Array, axis: int | None = None) -> Any:
    """Return whether any entry along ``axis`` is nonzero, in NumPy."""
    return x.any(axis) if type(x) is ndarray else _reduce_to_numpy("any", x, axis)


def is_all_finite(x: Array) -> bool:
    """Return whether ``x`` has no NaN and no infinity."""
    if type(x) is ndarray or (device := get_device(x)) is None:
        return bool(np.isfinite(x).all())
    return bool(device.xp.all(device.xp.isfinite(x)))


def _reduce_to_numpy(name: str, x: Any, axis: int | None) -> Any:
    if (device := get_device(x)) is None:
        return getattr(x, name)(axis=axis)
    return device.copy_to_numpy(getattr(device.xp, name)(x, axis=axis))[()]


def _make_key(x: Array, index: slice, axis: int) -> tuple[Any, ...]:
    """Return a key for every axis, within the bounds, as the standard requires."""
    bounded = slice(*index.indices(x.shape[axis]))
    return (slice(None),) * axis + (bounded, ...)


def _to_indices(index: Sequence[int] | Array) -> Array:
    indices = np.asarray(index)
    if indices.dtype == bool:
        return np.flatnonzero(indices)
    return indices.astype(np.int64, copy=False)
