"""One column of a user's table, converted to NumPy and back to its native type."""

import datetime
from decimal import Decimal
from numbers import Integral, Real
from typing import Any

import numpy as np

from .._data.cells import convert_cells
from .._data.frames import has_category_dtype, make_series_like, read_series
from .._data.missing import find_missing_cells
from .._data.parameters import check_count
from .._typing import Array


class Column:
    """A column of numbers, dates, durations or labels, from an array or a frame.

    Attributes
    ----------
    native : ndarray or narwhals.Series
        The column as its table stores it.
    values : ndarray
        The same in NumPy. Labels, and nothing else, have the type ``object``.
    is_present : ndarray of bool
        False where a value is missing, which a pipeline may allow.
    """

    def __init__(self, native: Any, name: str) -> None:
        self.native, self.name = native, name
        self.is_series = not isinstance(native, np.ndarray)
        self.time_zone = getattr(native.dtype, "time_zone", None)
        if self.is_series:
            self.values, self.is_present = read_series(native)
        else:
            is_missing = find_missing_cells(convert_cells(native)[0]).ravel()
            self.values, self.is_present = native, ~is_missing
        if not (self.is_series and has_category_dtype(native)):
            self.values = _infer_dtype(self.values, self.is_present)
        if self.values.dtype.kind == "f":  # polars distinguishes NaN from null
            self.is_present = self.is_present & np.isfinite(self.values)
        self.is_categorical = self.values.dtype == object

    @property
    def label(self) -> str:
        """The name for an axis, on which dates with a time zone are in UTC."""
        return f"{self.name} (UTC)" if self.time_zone else self.name

    def get_present_values(self) -> Array:
        """Return the values that are not missing."""
        if not self.is_present.any():
            raise ValueError(f"Column {self.name!r} has no values. Fill or drop it.")
        return self.values[self.is_present]

    def compute_typical_value(self) -> Any:
        """Return the median, as a value that occurs, or the most frequent label."""
        present = self.get_present_values()
        if self.is_categorical:
            labels, counts = np.unique(present, return_counts=True)
            return labels[counts.argmax()]
        return np.sort(present)[(len(present) - 1) // 2]

    def make_grid(self, grid: Any) -> Array:
        """Return at most ``grid`` values across the column, or those in ``grid``."""
        if np.ndim(grid):
            values = self.convert_values(grid)
            return values if self.is_categorical else np.sort(values)
        n_points, present = check_count(grid, "grid"), self.get_present_values()
        if self.is_categorical:
            return self._get_categories(n_points)
        low, high = present.min(), present.max()
        if low == high:
            raise ValueError(
                f"Column {self.name!r} is constant, so it has no range to draw. Pass "
                "the values as grid."
            )
        if present.dtype.kind == "f":
            return np.linspace(float(low), float(high), n_points)
        # Integers may be category codes, and times are multiples of their unit.
        span = high - low
        steps = np.linspace(0, span.astype(np.int64), n_points).round()
        return low + np.unique(steps).astype(np.int64).astype(span.dtype)

    def convert_values(self, values: Any) -> Array:
        """Return a user's values as an array compatible with ``self.values``."""
        if not len(values):
            raise ValueError(f"Pass at least one value of column {self.name!r}.")
        if self.is_categorical:
            return np.fromiter(values, object)
        are_numbers = np.asarray(values).dtype.kind in "iuf"
        has_times = self.values.dtype.kind in "mM"
        if are_numbers == has_times:
            kind = "times" if has_times else "numbers"
            raise ValueError(f"Column {self.name!r} contains {kind}; got {values!r}.")
        if not has_times:
            return np.ravel(values)
        naive = [_to_naive_utc(value) for value in np.ravel(values)]
        return np.array(naive, self.values.dtype)

    def to_native(self, values: Array) -> Any:
        """Return values in the column's native container and dtype."""
        if self.is_categorical:  # indexing preserves a frame's categories
            return self.native[self._find_category_indices(values)]
        return make_series_like(self.native, values) if self.is_series else values

    def _get_categories(self, max_categories: int) -> Array:
        if self.is_series:  # a frame's categories may have an order of their own
            labels = self.native.drop_nulls().unique().sort().to_list()
        else:
            labels = np.unique(self.get_present_values())
        if len(labels) > max_categories:
            raise ValueError(
                f"Column {self.name!r} has {len(labels):,} labels, more than "
                f"grid={max_categories}. Pass the labels to show as grid."
            )
        return np.fromiter(labels, object)

    def _find_category_indices(self, labels: Array) -> Array:
        present_indices = np.flatnonzero(self.is_present)
        indices = dict(zip(self.get_present_values(), present_indices, strict=True))
        if unseen := [label for label in labels if label not in indices]:
            raise ValueError(
                f"Column {self.name!r} does not contain {unseen[0]!r}. Choose a label "
                "that occurs in X."
            )
        return np.array([indices[label] for label in labels])


def _infer_dtype(values: Array, is_present: Array) -> Array:
    """Return numbers and times in a NumPy dtype, and other values as objects."""
    if values.dtype.kind in "iu":  # the range of a narrow type could overflow it
        return values.astype(np.int64)
    if values.dtype.kind in "fmM":
        return values
    values = values.astype(object)
    types = set(map(type, values[is_present]))
    for python_types, dtype in (
        (Integral, "int64"),
        ((Real, Decimal), "float64"),
        (datetime.date, "datetime64[us]"),
        (datetime.timedelta, "timedelta64[us]"),
    ):
        if all(
            issubclass(element_type, python_types) and element_type is not bool
            for element_type in types
        ):
            elements = np.where(is_present, values, 0)
            return np.array([_to_naive_utc(element) for element in elements], dtype)
    return values


def _to_naive_utc(element: Any) -> Any:
    """Convert an aware datetime to naive UTC, since NumPy has no time zones."""
    if getattr(element, "tzinfo", None) is None:
        return element
    return element.astimezone(datetime.UTC).replace(tzinfo=None)
