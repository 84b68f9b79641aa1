"""A kernel's parameters: their validation, and their representation as ``theta``."""

import copy
from collections.abc import Iterator
from functools import cache
from numbers import Integral, Real
from types import FunctionType
from typing import Any, Self

import joblib
import numpy as np
from sklearn.gaussian_process import kernels as sk

from .._data.cells import convert_durations
from .._data.parameters import check_number
from .._typing import Array

type Bounds = Any
DEFAULT_BOUNDS = (1e-5, 1e5)


def check_exponent(value: Any, name: str) -> int:
    """Return ``value`` as an int, or raise if it is not a positive integer."""
    if not check_number(value, name).is_integer():
        raise ValueError(
            f"{name} must be an integer, since a fractional power of a kernel "
            f"need not be positive semidefinite; got {value!r}."
        )
    return int(value)


def check_per_feature(
    value: Any, name: str, n_features: int, **check_options: bool
) -> Array:
    """Broadcast ``value`` to shape (n_features,), and validate it by `check_number`."""
    values = np.asarray(value)
    if values.size == 1:
        return np.full(n_features, check_number(values, name, **check_options))
    if values.shape != (n_features,):
        raise ValueError(
            f"{name} has {values.size} values, but the kernel gets {n_features} "
            "columns. Pass a scalar, or one value for each column."
        )
    for extremum in np.sort(values)[[0, -1]]:
        check_number(extremum, name, **check_options)
    return values.astype(np.float64)


def check_series_weights(value: Any) -> Array:
    """Return the non-negative weights of a kernel's terms as a 1-D array."""
    weights = np.asarray(value)
    if weights.ndim != 1 or weights.size == 0:
        raise ValueError(f"weights must be a list of numbers; got {value!r}.")
    for extremum in np.sort(weights)[[0, -1]]:
        check_number(extremum, "Each entry of weights", zero=True)
    return weights.astype(np.float64)


def _find_tunable_indices(value: Any) -> Array:
    """Return the indices of the entries that have a finite logarithm."""
    values = np.ravel(value)
    if values.dtype == object:
        values = values.astype(np.float64)  # None becomes NaN
    return ((values > 0) & (values < np.inf)).nonzero()[0]


def tunable(name: str) -> property:
    """Declare a kernel's parameter as a hyperparameter, which ``theta`` includes.

    Parameters
    ----------
    name : str
        The parameter. Its bounds are the parameter ``<name>_bounds``.

    Returns
    -------
    property
        To be assigned to ``hyperparameter_<name>`` in the class.

    Examples
    --------
    >>> from skrkhs.kernels import Gaussian, tunable
    >>> tunable("length_scale").fget(Gaussian([1.0, 2.0])).n_elements
    2
    """

    def get_specification(kernel: sk.Kernel) -> sk.Hyperparameter:
        value = convert_durations(getattr(kernel, name))
        bounds = convert_durations(getattr(kernel, f"{name}_bounds"))
        indices = _find_tunable_indices(value)
        if len(indices) == 0:
            return sk.Hyperparameter(name, "numeric", "fixed", np.size(value))
        if np.ndim(bounds) == 2 and len(bounds) == np.size(value):
            bounds = np.asarray(bounds)[indices]
        return sk.Hyperparameter(name, "numeric", bounds, len(indices))

    return property(get_specification)


@cache
def _list_tunable_names(cls: type) -> list[str]:
    prefix = "hyperparameter_"
    return [name.removeprefix(prefix) for name in dir(cls) if name.startswith(prefix)]


def get_operands(kernel: sk.Kernel) -> dict[str, sk.Kernel]:
    """Return the direct subkernels of a kernel, by parameter name."""
    return {
        name: value
        for name, value in vars(kernel).items()
        if isinstance(value, sk.Kernel)
    }


def iter_subkernels(kernel: sk.Kernel) -> Iterator[sk.Kernel]:
    """Yield a kernel and all of its subkernels in preorder, scikit-learn's too."""
    yield kernel
    for operand in get_operands(kernel).values():
        yield from iter_subkernels(operand)


class Parameterized(sk.Kernel):
    """scikit-learn's parameter protocol, for kernels that may contain other kernels.

    ``theta`` lists a kernel's own free parameters in alphabetical order, then
    those of each operand. Only finite, positive entries can be free.
    """

    #: The parameters in the units of X, which for a date column may be timedeltas.
    duration_parameters: tuple[str, ...] = ("length_scale", "periodicity")
    _summary: tuple[str, str] = ("", "")

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the parameters; if ``deep``, the operands' too."""
        params = super().get_params()
        for name, operand in get_operands(self).items() if deep else ():
            params |= {f"{name}__{k}": v for k, v in operand.get_params().items()}
        return params

    def set_params(self, **params: Any) -> Self:
        """Set parameters. Operands go first, so that their keys reach the new ones."""
        valid_names = self.get_params(deep=False)
        nested_params: dict[str, dict[str, Any]] = {}
        for key, value in params.items():
            name, separator, nested_key = key.partition("__")
            if name not in valid_names:
                raise ValueError(
                    f"Invalid parameter {name} for kernel {type(self).__name__}. Its "
                    f"parameters are {list(valid_names)}."
                )
            if separator:
                nested_params.setdefault(name, {})[nested_key] = value
            else:
                setattr(self, name, value)
        for name, operand_params in nested_params.items():
            getattr(self, name).set_params(**operand_params)
        return self

    def list_terms(self) -> list[sk.Kernel]:
        """Return the operands in ``theta`` order, with operator chains flattened."""
        return list(get_operands(self).values())

    @property
    def hyperparameters(self) -> list[sk.Hyperparameter]:
        """The specification of every tunable parameter."""
        return super().hyperparameters + [
            inner._replace(name=f"{name}__{inner.name}")
            for name, operand in get_operands(self).items()
            for inner in operand.hyperparameters
        ]

    def get_numeric_value(self, name: str) -> Any:
        """Return a parameter, in seconds if it may be a timedelta and is one."""
        value = getattr(self, name)
        return convert_durations(value) if name in self.duration_parameters else value

    def get_free_indices(self, name: str) -> Array:
        """Return the indices, within one parameter, of the entries in ``theta``."""
        if isinstance(getattr(self, f"{name}_bounds"), str):  # "fixed"
            return np.arange(0)
        return _find_tunable_indices(self._get_values(name))

    def get_free_features(self, name: str) -> list[int | None]:
        """Return the feature index of each free entry, or [None] for a free scalar."""
        is_shared = self._get_values(name).size == 1
        return [None if is_shared else j for j in self.get_free_indices(name)]

    def get_free_names(self) -> list[str]:
        """Return the names of this kernel's own parameters that are in ``theta``."""
        names = _list_tunable_names(type(self))  # type: ignore[arg-type]
        return [name for name in names if len(self.get_free_indices(name))]

    @property
    def n_dims(self) -> int:
        """The number of free parameters."""
        names = _list_tunable_names(type(self))  # type: ignore[arg-type]
        n_own_dims = sum(len(self.get_free_indices(name)) for name in names)
        return n_own_dims + sum(operand.n_dims for operand in self.list_terms())

    @property
    def theta(self) -> Array:
        """The logarithms of the free hyperparameters, of shape (n_dims,)."""
        segments = [np.empty(0)]
        for name in self.get_free_names():
            values = self._get_values(name).ravel()[self.get_free_indices(name)]
            segments.append(np.log(values, dtype=float))
        segments += [operand.theta for operand in self.list_terms()]
        return np.hstack(segments)

    @theta.setter
    def theta(self, theta: Array) -> None:
        if len(theta) != self.n_dims:
            raise ValueError(f"theta needs {self.n_dims} entries; got {len(theta)}.")
        for name in self.get_free_names():
            indices = self.get_free_indices(name)
            self._set_entries(name, indices, np.exp(theta[: len(indices)]))
            theta = theta[len(indices) :]
        for operand in self.list_terms():
            n_dims = operand.n_dims
            operand.theta = theta[:n_dims]
            theta = theta[n_dims:]

    def replace_free(self, **values: Any) -> Self:
        """Return a copy in which the free entries of these parameters are replaced."""
        result = copy.copy(self)
        for name in values.keys() & self.get_free_names():
            indices = self.get_free_indices(name)
            new_values = np.broadcast_to(values[name], self._get_values(name).size)
            result._set_entries(name, indices, new_values[indices])
        return result

    def _get_values(self, name: str) -> Array:
        return np.asarray(convert_durations(getattr(self, name)))

    def _set_entries(self, name: str, indices: Array, new_values: Array) -> None:
        values = self._get_values(name).astype(float)
        values.flat[indices] = new_values
        setattr(self, name, values if values.ndim else float(values))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Parameterized) or type(other) is not type(self):
            return False
        other_params = _get_comparable_params(other)
        return all(
            _are_values_equal(value, other_params[name])
            for name, value in _get_comparable_params(self).items()
        )

    def __repr__(self) -> str:
        arguments = [
            f"{name}={format_parameter(value)}"
            for name, value in self.get_params(deep=False).items()
            if not name.endswith("_bounds")
        ]
        return f"{type(self).__name__}({', '.join(arguments)})"

    def __str__(self) -> str:
        expression = repr(self)
        summarized_expression, summary = self._summary
        return summary if expression == summarized_expression else expression

    def set_summary(self, summary: str) -> None:
        """Set what ``str`` returns for as long as the parameters stay the same."""
        self._summary = repr(self), summary


def are_kernels_equivalent(a: Any, b: Any) -> bool:
    """Return whether two kernels are equal, whatever the bounds on their parameters."""
    if a is b:
        return True
    if not (isinstance(a, sk.Kernel) and type(a) is type(b)):
        return _are_values_equal(a, b)
    other_params = _get_comparable_params(b)
    return all(
        name.endswith("_bounds") or are_kernels_equivalent(value, other_params[name])
        for name, value in _get_comparable_params(a).items()
    )


def _get_comparable_params(kernel: sk.Kernel) -> dict[str, Any]:
    """Return a kernel's own parameters, with timedeltas in seconds."""
    params = kernel.get_params(deep=False)
    for name in params:
        if name.removesuffix("_bounds") in getattr(kernel, "duration_parameters", ()):
            params[name] = convert_durations(params[name])
    return params


def _are_values_equal(a: Any, b: Any) -> bool:
    # A selector or a bound method has no equality of its own, and clone copies it.
    is_copied = callable(a) and not isinstance(a, sk.Kernel | FunctionType)
    if is_copied and a is not b and type(a) is type(b):
        return joblib.hash(a) == joblib.hash(b)
    if isinstance(a, list | tuple) and isinstance(b, list | tuple):  # may be ragged
        return len(a) == len(b) and all(map(_are_values_equal, a, b, strict=True))
    return np.array_equal(a, b)


def format_parameter(value: Any) -> str:
    """Return a short representation of a parameter value."""
    if isinstance(value, np.timedelta64):  # which NumPy registers as an integer
        return repr(value)
    if isinstance(value, Integral):
        return str(value)
    if isinstance(value, Real):
        return f"{value:.4g}"
    if isinstance(value, list | tuple) or (
        isinstance(value, np.ndarray) and value.ndim
    ):
        return f"[{', '.join(map(format_parameter, value))}]"
    return getattr(value, "__name__", None) or repr(value)
