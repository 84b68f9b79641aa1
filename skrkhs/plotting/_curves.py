"""Several functions of one column on the same axes."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from ._axes import (
    MAX_LEGEND_ENTRIES,
    Display,
    label_axes,
    make_legend_label,
    merge_line_style,
)
from ._tables import FeatureSlice
from ._x_axis import XAxis


class CurvesDisplay(Display):
    """A line for each column of ``values``, over a ``grid``."""

    _ylabel: str

    def __init__(
        self, *, grid: ArrayLike, values: ArrayLike, feature_name: str = "x"
    ) -> None:
        self.grid, self.values = np.asarray(grid), np.asarray(values)
        self.feature_name = feature_name

    @classmethod
    def _from_slice(
        cls, feature_slice: FeatureSlice, values: ArrayLike, **parameters: Any
    ) -> Self:
        """Return the display of ``values`` on a slice's grid."""
        name = feature_slice.column.label
        return cls(
            grid=feature_slice.grid, values=values, feature_name=name, **parameters
        )

    def _get_legend_labels(self, x_axis: XAxis) -> Sequence[str]:
        """Return the lines' legend labels, if they have any."""
        return ()

    def plot(self, ax: Axes | None = None, **kwargs: Any) -> Self:
        """Draw the lines.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. By default, those of a new figure.
        **kwargs : dict
            Properties of the lines, for :meth:`matplotlib.axes.Axes.plot`.

        Returns
        -------
        self : object
            The display.
        """
        ax = self._set_axes(ax)
        x_axis = XAxis(ax, self.grid, self.feature_name)
        style: dict[str, Any] = {}
        if x_axis.is_categorical:
            style = {"marker": "o", "linestyle": ":"}
        names = self._get_legend_labels(x_axis)
        if 0 < len(names) <= MAX_LEGEND_ENTRIES:
            style["label"] = [make_legend_label(name) for name in names]
        self.lines_ = ax.plot(
            x_axis.to_coordinates(self.grid),
            self.values,
            **merge_line_style(kwargs, **style),
        )
        label_axes(ax, x_axis.label, self._ylabel)
        return self
