"""The horizontal axis of a column of numbers, dates, durations or labels."""

from typing import Any

import numpy as np
lazy from matplotlib import dates
lazy from matplotlib.axes import Axes

from .._typing import Array
from ._axes import set_tick_labels

_UNITS: dict[Any, str] = {"D": "days", "h": "hours", "m": "minutes", "s": "seconds"}
# The number of tick label characters that fit horizontally at the default figure width.
_MAX_LABEL_CHARACTERS = 50
_ROTATED_TEXT = {"rotation": 40, "rotation_mode": "xtick"}
# A formatted value has this many digits below the leading digit of the grid's range.
_N_LABEL_DIGITS = 2
_MONTH = np.timedelta64(30, "D")


class XAxis:
    """Converts a column's values to x coordinates, and sets the ticks for a grid."""

    def __init__(self, ax: Axes, grid: Array, name: str) -> None:
        self.grid, self.label = grid, name
        self.is_categorical = grid.dtype == object
        if self.is_categorical:
            n_characters = len(grid) * max(len(str(label)) for label in grid)
            style = _ROTATED_TEXT if n_characters > _MAX_LABEL_CHARACTERS else {}
            set_tick_labels(ax.xaxis, list(grid), **style)
            ax.set_xlim(-0.5, len(grid) - 0.5)
        elif grid.dtype.kind == "M":
            ax.xaxis.set_major_locator(locator := dates.AutoDateLocator())
            ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))
        elif grid.dtype.kind == "m":
            unit = _select_unit(np.abs(grid).max())
            self.unit, self.label = np.timedelta64(1, unit), f"{name} ({_UNITS[unit]})"

    def to_coordinates(self, values: Array) -> Array:
        """Return the x coordinates of values, with NaN for a label not in ``grid``."""
        if self.is_categorical:
            indices = {label: i for i, label in enumerate(self.grid)}
            return np.array([indices.get(value, np.nan) for value in values], float)
        return values / self.unit if self.grid.dtype.kind == "m" else values

    def format_values(self, values: Array) -> list[str]:
        """Return values as text, rounded to about 1% of the range of ``grid``."""
        if self.is_categorical:
            return [str(value) for value in values]
        if self.grid.dtype.kind == "M":
            spans_months = np.ptp(self.grid) > _MONTH
            return np.datetime_as_string(values, "D" if spans_months else "s").tolist()
        grid_range = np.ptp(self.to_coordinates(self.grid)) or 1
        n_decimals = _N_LABEL_DIGITS - int(np.log10(grid_range))
        # Adding 0 converts -0.0 to 0.0.
        rounded = [round(x, n_decimals) + 0 for x in self.to_coordinates(values)]
        return [f"{value:.12g}" for value in rounded]


def _select_unit(duration: np.timedelta64) -> Any:
    """Return the longest unit of which ``duration`` exceeds two, or else seconds."""
    return next((unit for unit in _UNITS if duration > np.timedelta64(2, unit)), "s")
