"""Run an elementwise function that is written in NumPy, such as a radial profile."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from .libraries import (
    Device,
    Native,
    UnsupportedDeviceError,
    get_array_device,
    is_device_array,
)

_STANDARD_NAMES = {
    "absolute": "abs",
    "fabs": "abs",
    "invert": "bitwise_invert",
    "power": "pow",
    **{
        f"arc{name}": f"a{name}"
        for name in ("cos", "cosh", "sin", "sinh", "tan", "tan2", "tanh")
    },
}
# PyTorch has functions of these names that are not elementwise, or differ at NaN.
_UNSUPPORTED_UFUNCS = {"heaviside", "matmul", "vecdot"}
_FILL_VALUES = {"empty_like": 0.0, "ones_like": 1.0, "zeros_like": 0.0}


def call_elementwise(function: Callable[..., Any], x: Any, *args: Any) -> Any:
    """Return ``function(x, *args)`` on the device of x, without a copy to the host.

    The function may use ufuncs, boolean masks, ``where``, ``clip`` and ``zeros_like``
    and its relatives. Anything else raises `UnsupportedDeviceError`.
    """
    if not is_device_array(x):
        return function(x, *args)
    operand = _Operand(x, get_array_device(x))
    return operand.convert_value(function(operand, *args), np.float64)


class _Operand(NDArrayOperatorsMixin):
    """A device array that forwards NumPy's elementwise functions to its library."""

    def __init__(self, native: Native, device: Device) -> None:
        self._native, self._device = native, device
        self.shape, self.ndim = tuple(native.shape), native.ndim
        self.dtype = device.get_numpy_dtype(native)

    def convert_value(self, value: Any, dtype: Any) -> Native:
        """Return an operand or a scalar as a native array of ``dtype``."""
        device = self._device
        if not isinstance(value, _Operand):
            return device.copy_from_numpy(np.asarray(value, dtype))
        native_dtype = device.get_native_dtype(dtype)
        return device.xp.astype(value._native, native_dtype, copy=False)

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise UnsupportedDeviceError("A conversion to NumPy", self._device)

    def __array_ufunc__(
        self, ufunc: np.ufunc, method: str, *inputs: Any, out: Any = (None,)
    ) -> _Operand:
        name, (out,) = ufunc.__name__, out
        function = getattr(self._device.xp, _STANDARD_NAMES.get(name, name), None)
        if function is None or method != "__call__" or name in _UNSUPPORTED_UFUNCS:
            raise UnsupportedDeviceError(f"The function {name}", self._device)
        input_dtypes = [np.result_type(getattr(x, "dtype", x)) for x in inputs]
        *dtypes, _ = ufunc.resolve_dtypes((*input_dtypes, None))
        result = function(*map(self.convert_value, inputs, dtypes, strict=True))
        return self._store_result(result, out)

    def __array_function__(
        self, function: Callable[..., Any], types: Any, args: Any, kwargs: Any
    ) -> _Operand:
        name, xp = function.__name__, self._device.xp
        if name in ("clip", "copy"):
            return getattr(_Operand, name)(*args, **kwargs)
        if name == "where" and len(args) == 3:
            dtypes = bool, np.float64, np.float64
            values = map(self.convert_value, args, dtypes, strict=True)
            return self._store_result(xp.where(*values))
        if name == "full_like" and len(args) == 2 and not kwargs:
            return self._store_result(xp.full_like(self._native, float(args[1])))
        if name in _FILL_VALUES and len(args) == 1 and not kwargs:
            return self._store_result(xp.full_like(self._native, _FILL_VALUES[name]))
        raise UnsupportedDeviceError(f"numpy.{name}", self._device)

    def __getitem__(self, mask: Any) -> _Operand:
        return self._store_result(self._native[self._check_mask(mask)])

    def __setitem__(self, mask: Any, value: Any) -> None:
        self._native[self._check_mask(mask)] = self.convert_value(value, self.dtype)

    def __bool__(self) -> bool:
        return bool(self._native)

    def astype(self, dtype: Any) -> _Operand:
        """Return a copy in ``dtype``."""
        return self._store_result(self.convert_value(self.copy(), dtype))

    def copy(self) -> _Operand:
        """Return a copy."""
        return self._store_result(self._device.xp.asarray(self._native, copy=True))

    def clip(self, min: Any = None, max: Any = None, out: Any = None) -> _Operand:
        """Return the values limited to the bounds."""
        clipped = np.maximum(self, -np.inf if min is None else min)
        return np.minimum(clipped, np.inf if max is None else max, out=out)

    def min(self, axis: None = None) -> float:
        """Return the smallest value."""
        return float(self._device.xp.min(self._native))

    def max(self, axis: None = None) -> float:
        """Return the largest value."""
        return float(self._device.xp.max(self._native))

    def _check_mask(self, mask: Any) -> Native:
        if not (isinstance(mask, _Operand) and mask.dtype == bool):
            raise UnsupportedDeviceError(f"Indexing by {mask!r}", self._device)
        return mask._native

    def _store_result(self, native: Native, out: _Operand | None = None) -> _Operand:
        """Return ``native`` as an operand, or written into ``out``."""
        result = _Operand(native, self._device)
        if out is None:
            return result
        out._native[...] = self.convert_value(result, out.dtype)
        return out
