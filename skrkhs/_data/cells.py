"""Conversion of NumPy arrays of any dtype to floats, or to floats among objects."""

import datetime
from numbers import Number
from types import NoneType
from typing import Any

import numpy as np

from .._typing import Array

# The kinds of column that a schema distinguishes, as error messages name them.
NUMBER, STRING, DURATION = "numbers", "strings", "durations"
NAIVE_DATETIME = "dates without a time zone"
AWARE_DATETIME = "dates with a time zone"
#: Other objects, several kinds, or no value at all. It is compatible with every kind.
MIXED = "objects"
TEMPORAL_KINDS = (NAIVE_DATETIME, AWARE_DATETIME, DURATION)

# pandas need not be installed, so its scalars are recognized by name.
_MISSING_TYPE_NAMES = ("NoneType", "NAType", "NaTType")
_PANDAS_SCALARS = ("NAType", "NaTType", "Period")
_NUMERIC_TYPES = (Number, np.bool_, np.datetime64, datetime.date, datetime.timedelta)
_SECOND = datetime.timedelta(seconds=1)


def convert_cells(values: Array) -> tuple[Array, str]:
    """Return the values in their standard form, and their kind.

    Numbers become float64, dates and durations seconds, and missing values NaN. The
    result has the dtype ``object`` if and only if some other value remains.
    """
    match values.dtype.kind:
        case "c":
            raise ValueError(
                "Complex data not supported: pass real and imaginary columns."
            )
        case "M":
            return convert_cells(values - np.datetime64(0, "s"))[0], NAIVE_DATETIME
        case "m":
            if np.datetime_data(values.dtype)[0] in ("Y", "M"):
                raise ValueError(
                    f"A duration of dtype {values.dtype} has no fixed length. Give it "
                    "in days, as in timedelta(days=365.25)."
                )
            return np.asarray(values / np.timedelta64(1, "s")), DURATION
        case "O" | "S" | "T" | "U":
            return _convert_objects(values.astype(object, copy=False))
    return values.astype(np.float64, copy=False), NUMBER


def convert_durations(value: Any) -> Any:
    """Return a parameter with each timedelta, of any library, replaced by its seconds.

    The parameter is a scalar or a nested sequence. Other values are left unchanged.
    """
    if isinstance(value, float | str):
        return value
    if isinstance(value, list | tuple):
        return [convert_durations(entry) for entry in value]
    if isinstance(value, datetime.timedelta):
        return value / _SECOND
    if hasattr(value, "as_py"):  # a pyarrow scalar
        return convert_durations(value.as_py())
    values = np.asarray(value)
    if values.dtype.kind == "m":
        return convert_cells(values)[0].tolist()
    if values.dtype == object and values.ndim:
        return convert_durations(values.tolist())
    return value


def is_numeric_cell(cell: Any) -> bool:
    """Return whether `convert_cells` reads a value as a number, date or duration."""
    return isinstance(cell, _NUMERIC_TYPES) or type(cell).__name__ in _PANDAS_SCALARS


def find_non_float_cells(values: Array) -> Array:
    """Return the mask of the cells of a converted array that are not floats."""
    if values.dtype != object:
        return np.zeros(values.shape, bool)
    is_float = np.fromiter(map(float.__instancecheck__, values.flat), bool, values.size)
    return ~is_float.reshape(values.shape)


def replace_labels(values: Array, fill_value: float = np.nan) -> Array:
    """Return a converted array as float64, with ``fill_value`` for each non-float."""
    return np.where(find_non_float_cells(values), fill_value, values).astype(np.float64)


def _convert_objects(cells: Array) -> tuple[Array, str]:
    types = set(map(type, cells.flat))
    # The two common cases need no Python call for each cell.
    if types <= {float, int, bool, np.float64, NoneType}:
        return cells.astype(np.float64), MIXED if types <= {NoneType} else NUMBER
    if types <= {str, float, NoneType}:
        if NoneType in types:
            cells = np.where(cells == np.array(None), np.nan, cells)
        numbers = cells[~find_non_float_cells(cells)].astype(np.float64)
        return cells, STRING if np.isnan(numbers).all() else MIXED

    values, kinds = zip(*map(_convert_cell, cells.flat), strict=True)
    converted = np.fromiter(values, object, cells.size).reshape(cells.shape)
    if not find_non_float_cells(converted).any():
        converted = converted.astype(np.float64)
    distinct_kinds = set(kinds) - {None}
    return converted, distinct_kinds.pop() if len(distinct_kinds) == 1 else MIXED


def _convert_cell(cell: Any) -> tuple[Any, str | None]:
    """Return one value in its standard form, and its kind unless it is missing."""
    if isinstance(cell, str):
        return str.__str__(cell), STRING
    if type(cell).__name__ in _MISSING_TYPE_NAMES:
        return np.nan, None
    if type(cell).__name__ == "Period":
        cell = cell.start_time
    if isinstance(cell, datetime.datetime) and cell.tzinfo is not None:
        return cell.timestamp(), AWARE_DATETIME
    if isinstance(cell, datetime.timedelta):
        return cell / _SECOND, DURATION
    if isinstance(cell, datetime.date):
        cell = np.datetime64(cell)
    kind = NUMBER
    if isinstance(cell, np.datetime64 | np.timedelta64):
        cell, kind = convert_cells(np.asarray(cell))
    elif hasattr(cell, "__len__") or not hasattr(cell, "__float__"):
        return cell, MIXED
    number = float(cell)
    return number, kind if number == number else None
