"""A user's X, read by column, and modified copies of it in the same container."""

from numbers import Integral
from typing import Any

import numpy as np
from scipy import sparse

from .._data.frames import wrap_table
from .._typing import Array
from ._columns import Column

# The most column names in an error message.
_MAX_LISTED_NAMES = 8


class Table:
    """An array or a frame. A flat list or a series is treated as one column."""

    def __init__(self, X: Any) -> None:
        if sparse.issparse(X):
            raise ValueError(
                "A display changes one column at a time, which needs a dense X. Pass "
                "X.toarray(), or a dense subsample."
            )
        data: Any = wrap_table(X)
        self.is_frame = data is not None
        if not self.is_frame:
            data = np.asarray(X)
            # A string dtype would convert the numeric columns to strings too.
            data = np.asarray(X, object) if data.dtype.kind in "US" else data
        if len(data.shape) not in (1, 2) or 0 in data.shape:
            raise ValueError(
                f"X must be nonempty and 1D or 2D; got shape {data.shape}."
            )
        self.is_flat = len(data.shape) == 1 and isinstance(data[0], str)
        self.data: Any = data if len(data.shape) == 2 else data[:, None]
        self.n_samples, self.n_features = self.data.shape
        if self.is_frame:
            self.names = [str(name) for name in self.data.columns]
        else:
            self.names = [f"x{j}" for j in range(self.n_features)]

    def get_column_index(self, key: Any, parameter: str) -> int:
        """Return the nonnegative index of a column, given its name or index."""
        if key is None and self.n_features == 1:
            return 0
        if isinstance(key, Integral) and -self.n_features <= int(key) < self.n_features:
            return int(key) % self.n_features
        if isinstance(key, str) and key in self.names:
            return self.names.index(key)
        names = ", ".join(map(repr, self.names[:_MAX_LISTED_NAMES]))
        if self.n_features > _MAX_LISTED_NAMES:
            names += ", ..."
        raise ValueError(
            f"{parameter} must choose among the {self.n_features} column(s), by "
            f"index or by name ({names}); got {key!r}."
        )

    def get_native_column(self, j: int) -> Any:
        """Return a column as it is stored."""
        if self.is_frame:
            return self.data.get_column(self.data.columns[j])
        return self.data[:, j]

    def get_column(self, j: int) -> Column:
        """Return the column at index ``j``."""
        return Column(self.get_native_column(j), self.names[j])

    def take_rows(
        self, row_indices: Array, replacements: dict[int, Any] | None = None
    ) -> Any:
        """Return rows in the user's container, with columns replaced by index."""
        rows, replacements = self.data[row_indices], replacements or {}
        if self.is_frame:
            return rows.with_columns(*replacements.values()).to_native()
        rows = rows.astype(np.result_type(rows, *replacements.values()), copy=False)
        for j, native_column in replacements.items():
            rows[:, j] = native_column
        return rows[:, 0] if self.is_flat else rows


class FeatureSlice:
    """Samples in which one column varies and the other columns are fixed.

    Attributes
    ----------
    table : Table
        The user's samples.
    column : Column
        The column that varies.
    grid : ndarray
        The values at which to draw.
    """

    def __init__(self, X: Any, feature: Any, at: Any, grid: Any) -> None:
        self.table = table = Table(X)
        self.column_index = table.get_column_index(feature, "feature")
        self.column = table.get_column(self.column_index)
        self.grid = self.column.make_grid(grid)
        if not (at is None or isinstance(at, dict)):
            raise ValueError(f"at must be a dict from column to value; got {at!r}.")
        user_values = {
            table.get_column_index(key, "at"): value
            for key, value in (at or {}).items()
        }
        if self.column_index in user_values:
            raise ValueError(
                f"at cannot contain {self.column.name!r}, which is the feature that "
                "varies. Pass its values as grid."
            )
        self._fixed_values = {}
        for j in set(range(table.n_features)) - {self.column_index}:
            column = table.get_column(j)
            if j in user_values:
                value = user_values[j]
            elif column.is_present.any():
                value = column.compute_typical_value()
            else:
                continue  # an empty column stays missing
            self._fixed_values[j] = column.to_native(column.convert_values([value]))

    def make_samples(self, values: Array | None = None) -> Any:
        """Return samples with ``values`` in the column, by default ``grid``."""
        values = self.grid if values is None else values
        zero_indices = np.zeros(len(values), int)
        replacements = {
            j: fixed_value[zero_indices]
            for j, fixed_value in self._fixed_values.items()
        }
        replacements[self.column_index] = self.column.to_native(values)
        return self.table.take_rows(zero_indices, replacements)
