"""Library-specific operations that the array API standard lacks, or makes slow."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
lazy import array_api_compat  # the gpu extra
lazy import cupyx
lazy import cupyx.scipy.linalg
lazy import torch

from ..._typing import Array
from .precision import use_cupy_full_precision, use_torch_full_precision

#: An array of the underlying library, such as a ``torch.Tensor``.
type Native = Any

_DTYPE_NAMES = "float64", "float32", "bool", "int64"
# The device class and the namespace of each array type, which are slow to look up.
_LIBRARIES: dict[type, tuple[type[Device], Any]] = {}


class UnsupportedDeviceError(TypeError):
    """An operation that requires NumPy arrays was applied to a device array."""

    def __init__(self, operation: str, device: object) -> None:
        super().__init__(
            f"{operation} does not run in {device}, and skrkhs does not transfer data "
            "implicitly. Convert the arrays to NumPy first."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        # args holds the formatted message, so unpickling must bypass __init__.
        return type(self).__new__, (type(self), *self.args), self.__dict__


def is_device_array(X: Any) -> bool:
    """Return whether X is an array of a library other than NumPy."""
    array_type: type = type(X)
    return array_type is not np.ndarray and _is_device_type(array_type)


@cache
def _is_device_type(array_type: Any) -> bool:
    return (
        not issubclass(array_type, np.ndarray | np.generic)
        and hasattr(array_type, "__dlpack__")
        and hasattr(array_type, "device")
    )


def get_array_device(X: Native) -> Device:
    """Return the device of a non-NumPy array."""
    if type(X) not in _LIBRARIES:
        _LIBRARIES[type(X)] = _find_library(X)
    device_type, xp = _LIBRARIES[type(X)]
    return device_type(xp, X.device)


def _find_library(X: Native) -> tuple[type[Device], Any]:
    try:
        xp = array_api_compat.array_namespace(X)
    except ImportError as error:
        error.add_note("Arrays on a device need skrkhs's gpu extra, array-api-compat.")
        raise
    if array_api_compat.is_torch_namespace(xp):
        return Torch, xp
    return CuPy if array_api_compat.is_cupy_namespace(xp) else Device, xp


class _Ufuncs:
    """The elementwise functions of a device, with NumPy's ``out`` argument."""

    def __init__(self, device: Device) -> None:
        self._device = device

    def __getattr__(self, name: str) -> Callable[..., Native]:
        return partial(self._device.apply_elementwise, name)


@dataclass(frozen=True)
class Device:
    """An array namespace ``xp`` and one of its devices, using only the standard."""

    xp: Any
    native_device: Any

    def __str__(self) -> str:
        return f"{self.xp.__name__.rpartition('.')[2]} on {self.native_device}"

    @property
    def ufuncs(self) -> _Ufuncs:
        """A namespace of `apply_elementwise` for each function name."""
        return _Ufuncs(self)

    def make_current(self) -> AbstractContextManager[Any]:
        """Return a context in which this is the library's current device."""
        return nullcontext()

    def use_full_precision(self) -> AbstractContextManager[Any]:
        """Return a context in which float32 products are rounded only to float32."""
        return nullcontext()

    def get_free_memory(self) -> int | None:
        """Return the free memory in bytes, or None if the device uses host memory."""
        return None

    def supports_array(self, X: Native) -> bool:
        """Return whether X is dense and writeable, and the device has float64."""
        dtypes = self.xp.__array_namespace_info__().dtypes(device=self.native_device)
        return "float64" in dtypes and array_api_compat.is_writeable_array(X)

    def get_native_dtype(self, dtype: DTypeLike) -> Any:
        """Return the library's equivalent of a NumPy dtype."""
        return getattr(self.xp, np.dtype(dtype).name)

    def get_numpy_dtype(self, x: Native) -> np.dtype:
        """Return NumPy's equivalent of the dtype of ``x``."""
        names = (name for name in _DTYPE_NAMES if getattr(self.xp, name) == x.dtype)
        return np.dtype(next(names))

    def create_array(
        self, name: str, shape: Any, dtype: DTypeLike, order: str
    ) -> Native:
        """Return ``xp.<name>(shape)``; a matrix is column-major for order "F"."""
        shape = tuple(np.atleast_1d(shape).astype(int).tolist())
        if order == "F" and len(shape) == 2:
            return self.create_array(name, shape[::-1], dtype, "C").T
        return getattr(self.xp, name)(
            shape, dtype=self.get_native_dtype(dtype), device=self.native_device
        )

    def copy_from_numpy(self, values: Any) -> Native:
        """Return a copy of a NumPy array on this device."""
        return self.xp.asarray(np.array(values, order="C"), device=self.native_device)

    def copy_to_numpy(self, x: Native) -> Array:
        """Return a copy of ``x`` as a NumPy array."""
        return np.from_dlpack(x, device="cpu").copy()

    def detach_gradients(self, x: Native) -> Native:
        """Return ``x`` detached from any automatic differentiation graph."""
        return x

    def apply_elementwise(self, name: str, *operands: Any, out: Native) -> Native:
        """Write ``xp.<name>(*operands)`` into ``out``. An operand may be a scalar."""
        # Unlike a transfer from the host, full() does not synchronize the device.
        fill = partial(self.xp.full, (), dtype=out.dtype, device=self.native_device)
        arrays = [x if is_device_array(x) else fill(float(x)) for x in operands]
        self._call_with_output(getattr(self.xp, name), arrays, out)
        return out

    def _call_with_output(self, function: Any, arrays: list[Any], out: Native) -> None:
        out[...] = function(*arrays)

    def take_indices(self, x: Native, indices: Array, axis: int) -> Native:
        """Return the elements of ``x`` at ``indices`` along ``axis``."""
        return self.xp.take(x, self.copy_from_numpy(indices), axis=axis)

    def assign_rows(self, x: Native, indices: Array, values: Native) -> None:
        """Set ``x`` at unique ``indices``, which the standard allows only by a mask."""
        mask = self.copy_from_numpy(np.isin(np.arange(x.shape[0]), indices))
        x[mask] = self.take_indices(values, indices.argsort(), 0)

    def set_diagonal(self, A: Native, values: Native) -> None:
        """Set the diagonal of a square matrix."""
        eye = self.xp.eye(A.shape[0], dtype=self.xp.bool, device=self.native_device)
        A[...] = self.xp.where(eye, values, A)

    def add_product(self, C: Native, A: Native, B: Native, sign: int) -> None:
        """C ← C ± A B."""
        if sign > 0:
            C += A @ B
        else:
            C -= A @ B

    def call_linalg(self, name: str, *arrays: Native, **options: Any) -> Any:
        """Call ``xp.linalg.<name>``, and raise NumPy's ``LinAlgError`` if it fails."""
        return getattr(self.xp.linalg, name)(*arrays, **options)

    def factorize_cholesky(self, A: Native) -> Native:
        """Return the lower Cholesky factor of A, or raise ``LinAlgError``."""
        return self.call_linalg("cholesky", A)

    def solve_triangular(self, T: Native, B: Native, lower: bool) -> Native:
        """Return T⁻¹ B, reading only one triangle of T."""
        return self.xp.linalg.solve(self.xp.tril(T) if lower else self.xp.triu(T), B)


class _InPlaceDevice(Device):
    """A library with ``out=``, assignment by index arrays, and diagonal views."""

    def _call_with_output(self, function: Any, arrays: list[Any], out: Native) -> None:
        function(*arrays, out=out)

    def assign_rows(self, x: Native, indices: Array, values: Native) -> None:
        x[self.copy_from_numpy(indices)] = values

    def set_diagonal(self, A: Native, values: Native) -> None:
        A.diagonal()[...] = values


class Torch(_InPlaceDevice):
    """PyTorch."""

    @contextmanager
    def use_full_precision(self) -> Iterator[None]:
        autocast = torch.autocast(self.native_device.type, enabled=False)
        with use_torch_full_precision(), autocast:
            yield

    def supports_array(self, X: Native) -> bool:
        return X.layout == self.xp.strided and super().supports_array(X)

    def get_free_memory(self) -> int | None:
        if self.native_device.type != "cuda":
            return None
        cuda, device = self.xp.cuda, self.native_device
        cached_bytes = cuda.memory_reserved(device) - cuda.memory_allocated(device)
        return cuda.mem_get_info(device)[0] + cached_bytes

    def copy_to_numpy(self, x: Native) -> Array:
        return x.detach().to("cpu", copy=True).numpy()

    def detach_gradients(self, x: Native) -> Native:
        return x.detach()

    def add_product(self, C: Native, A: Native, B: Native, sign: int) -> None:
        C.addmm_(A, B, alpha=sign)

    def call_linalg(self, name: str, *arrays: Native, **options: Any) -> Any:
        if name == "svd" and self.native_device.type == "cuda":
            options["driver"] = "gesvd"  # Jacobi's method can misjudge the rank
        try:
            return super().call_linalg(name, *arrays, **options)
        except torch.linalg.LinAlgError as error:
            raise np.linalg.LinAlgError(str(error)) from error

    def solve_triangular(self, T: Native, B: Native, lower: bool) -> Native:
        return self.xp.linalg.solve_triangular(T, B, upper=not lower)


class CuPy(_InPlaceDevice):
    """CuPy."""

    def make_current(self) -> AbstractContextManager[Any]:
        return self.native_device

    def use_full_precision(self) -> AbstractContextManager[Any]:
        return use_cupy_full_precision()

    def get_free_memory(self) -> int:
        cached_bytes = self.xp.get_default_memory_pool().free_bytes()
        return self.native_device.mem_info[0] + cached_bytes

    def copy_to_numpy(self, x: Native) -> Array:
        return x.get()

    def call_linalg(self, name: str, *arrays: Native, **options: Any) -> Any:
        with cupyx.errstate(linalg="raise"):  # by default it returns invalid values
            return super().call_linalg(name, *arrays, **options)

    def solve_triangular(self, T: Native, B: Native, lower: bool) -> Native:
        return cupyx.scipy.linalg.solve_triangular(T, B, lower=lower)
