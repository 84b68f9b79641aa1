"""A regression function, with its interval and the data."""

from inspect import signature
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.constants import golden_ratio
from sklearn.base import is_regressor
from sklearn.utils import check_random_state
lazy from matplotlib import cbook
lazy from matplotlib.axes import Axes
lazy from matplotlib.collections import Collection

from .._data.parameters import check_count
from .._data.targets import check_targets
from .._typing import Array
from ._axes import Display, label_axes, make_legend_label, merge_line_style
from ._estimators import FittedStep, select_target
from ._tables import FeatureSlice, Table
from ._x_axis import XAxis

_DEFAULT_COVERAGE = 0.95
_BAND_OPACITY = 0.2
# On a categorical axis, the fit is a horizontal dash at each label.
_CATEGORY_LINE_STYLE = {
    "marker": "_",
    "markersize": 24,
    "markeredgewidth": 2,
    "linestyle": "",
}
# The width of its interval, in points, and of its data, in units of the label spacing.
_CATEGORY_BAND_WIDTH, _JITTER_WIDTH = 12, 0.4


class FitDisplay(Display):
    """A fit along one column, with the interval for a new y, over the data.

    If X has other columns, they are fixed. Each point is then projected onto that
    slice: it shows the fit there plus its own residual. Create one with
    :meth:`from_estimator`. The parameters are stored as attributes.

    Parameters
    ----------
    grid : ndarray of shape (n_points,)
        The values of the column: numbers, dates, durations, or labels as objects.
    prediction : ndarray of shape (n_points,)
        The fit there.
    interval : ndarray of shape (n_points, 2), default=None
        The lower and upper bounds for a new y.
    coverage : float, default=0.95
        The fraction of new values that the interval should contain.
    points : tuple of two ndarrays, default=None
        The column's values in the data, and the y coordinates at which to draw them.
    is_slice : bool, default=False
        Whether other columns were fixed.
    feature_name : str, default="x"
        The name of the column.
    target_name : str, default="y"
        The name of the target.
    name : str, default=None
        The model's name in the legend.

    Attributes
    ----------
    line_ : matplotlib.lines.Line2D
        The fit.
    band_ : matplotlib.collections.Collection or None
        The interval.
    scatter_ : matplotlib.collections.PathCollection or None
        The data.
    ax_ : matplotlib.axes.Axes
        The axes.
    figure_ : matplotlib.figure.Figure
        Their figure.

    Examples
    --------
    >>> import numpy as np
    >>> from skrkhs import RepresenterRidge
    >>> from skrkhs.plotting import FitDisplay
    >>> X = np.linspace(0, 6, 80)[:, None]
    >>> y = np.sin(X[:, 0]) + np.random.default_rng(0).normal(0, 0.2, 80)
    >>> display = FitDisplay.from_estimator(RepresenterRidge().fit(X, y), X, y)
    >>> low, high = display.interval.T
    >>> bool(np.all((low < np.sin(display.grid)) & (np.sin(display.grid) < high)))
    True
    """

    def __init__(
        self,
        *,
        grid: ArrayLike,
        prediction: ArrayLike,
        interval: Array | None = None,
        coverage: float = _DEFAULT_COVERAGE,
        points: tuple[Array, Array] | None = None,
        is_slice: bool = False,
        feature_name: str = "x",
        target_name: str = "y",
        name: str | None = None,
    ) -> None:
        self.grid, self.prediction = np.asarray(grid), np.asarray(prediction)
        self.interval, self.coverage = interval, coverage
        self.points, self.is_slice = points, is_slice
        self.feature_name, self.target_name, self.name = feature_name, target_name, name

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        y: ArrayLike | None = None,
        *,
        feature: int | str | None = None,
        at: dict[Any, Any] | None = None,
        grid: int | ArrayLike = 200,
        target: int | str | None = None,
        coverage: float | str | None = "auto",
        max_points: int = 1000,
        random_state: Any = 0,
        name: str | None = None,
        ax: Axes | None = None,
        band_kw: dict[str, Any] | None = None,
        scatter_kw: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw a regressor's fit along one column.

        Parameters
        ----------
        estimator : regressor
            A fitted one, or a pipeline or search that ends in it.
        X : array or frame of shape (n_samples, n_features)
            Samples in the estimator's input format, which set the range.
        y : array-like of shape (n_samples,) or (n_samples, n_targets), default=None
            Their targets. Without them no data are drawn.
        feature : int or str, default=None
            The column along the horizontal axis, if X has several.
        at : dict, default=None
            Fixed values for other columns, by index or name. The remaining columns
            are fixed at their median or their most frequent label.
        grid : int or array-like, default=200
            The maximum number of points across the column's range, or their values.
            A column of integers is evaluated at integers.
        target : int or str, default=None
            The target, if there are several: its index, or its name in y. For a model
            with a list of quantiles, the index of the quantile.
        coverage : float, "auto" or None, default="auto"
            The fraction of new values that the interval should contain, or None for no
            interval. ``"auto"`` is 0.95 if the estimator has intervals.
        max_points : int, default=1000
            The maximum number of samples to draw.
        random_state : int, RandomState or None, default=0
            The seed for choosing them.
        name : str, default=None
            The model's name in the legend.
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. By default, those of a new figure.
        band_kw, scatter_kw : dict, default=None
            Properties of the interval, and of the data's points.
        **kwargs : dict
            Properties of the lines, for :meth:`matplotlib.axes.Axes.plot`.

        Returns
        -------
        FitDisplay
            The display, with its data as attributes.
        """
        model = FittedStep(estimator, "predict", "a regressor")
        resolved_coverage = _resolve_coverage(model.step, coverage)
        feature_slice = FeatureSlice(X, feature, at, grid)
        table, column = feature_slice.table, feature_slice.column
        max_points = check_count(max_points, "max_points")
        rng = check_random_state(random_state)
        if isinstance(target, str) and y is not None:
            target = Table(y).get_column_index(target, "target")

        def select_plotted_target(values: Array, ndim: int = 1) -> Array:
            return select_target(values, target, has_target_axis=values.ndim > ndim)

        def predict(samples: Any, **options: Any) -> Any:
            return model.step.predict(model.transform_inputs(samples), **options)

        grid_samples = feature_slice.make_samples()
        if resolved_coverage is None:
            grid_prediction = predict(grid_samples)
        else:
            grid_prediction, interval = predict(
                grid_samples, return_interval=True, coverage=resolved_coverage
            )
        display = cls(
            grid=feature_slice.grid,
            prediction=select_plotted_target(grid_prediction),
            is_slice=table.n_features > 1,
            feature_name=column.label,
            name=name,
        )
        if resolved_coverage is not None:
            display.interval = select_plotted_target(interval, ndim=2)
            display.coverage = resolved_coverage
        if y is not None:
            targets = check_targets(y, table.n_samples)
            # All the columns of a model with a list of quantiles predict the same y.
            has_quantiles = np.ndim(getattr(model.step, "quantile", 0)) > 0
            y_target = None if has_quantiles else target
            n_targets = 1 if has_quantiles else grid_prediction[0].size
            if targets[0].size != n_targets:
                raise ValueError(
                    f"y has {targets[0].size} target(s), but the model has "
                    f"{n_targets}. Pass them all, and choose one with target."
                )
            present_indices = np.flatnonzero(column.is_present)
            row_indices = np.sort(rng.permutation(present_indices)[:max_points])
            x_values = column.values[row_indices]
            y_values = select_target(targets[row_indices], y_target, targets.ndim > 1)
            if display.is_slice:
                slice_prediction = predict(feature_slice.make_samples(x_values))
                sample_prediction = predict(table.take_rows(row_indices))
                y_values += select_plotted_target(slice_prediction - sample_prediction)
            display.points = x_values, y_values
            if (target_table := Table(y)).is_frame:
                target_index = target_table.get_column_index(y_target, "target")
                display.target_name = target_table.names[target_index]
        return display.plot(ax, band_kw=band_kw, scatter_kw=scatter_kw, **kwargs)

    def plot(
        self,
        ax: Axes | None = None,
        *,
        band_kw: dict[str, Any] | None = None,
        scatter_kw: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw the fit.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. By default, those of a new figure.
        band_kw, scatter_kw : dict, default=None
            Properties of the interval, and of the data's points.
        **kwargs : dict
            Properties of the lines, for :meth:`matplotlib.axes.Axes.plot`.

        Returns
        -------
        self : FitDisplay
            The display.
        """
        for part, properties, parameter in (
            (self.interval, band_kw, "band_kw"),
            (self.points, scatter_kw, "scatter_kw"),
        ):
            if part is None and properties:
                raise ValueError(f"This display has nothing for {parameter} to style.")
        ax = self._set_axes(ax)
        x_axis = XAxis(ax, self.grid, self.feature_name)
        style = _CATEGORY_LINE_STYLE if x_axis.is_categorical else {}
        label = make_legend_label("fit" if self.name is None else self.name)
        (self.line_,) = ax.plot(
            x_axis.to_coordinates(self.grid),
            self.prediction,
            **merge_line_style(kwargs, label=label, **style),
        )
        self.band_ = self.scatter_ = None
        if self.interval is not None:
            self.band_ = self._draw_band(x_axis, self.interval)
            self.band_.set(**band_kw or {})
        if self.points is not None:
            self.scatter_ = self._draw_points(x_axis, *self.points, scatter_kw or {})
        label_axes(ax, x_axis.label, self.target_name)
        return self

    def _draw_band(self, x_axis: XAxis, interval: Array) -> Collection:
        low, high = np.transpose(interval)
        draw = self.ax_.vlines if x_axis.is_categorical else self.ax_.fill_between
        return draw(
            x_axis.to_coordinates(self.grid),
            low,
            high,
            color=self.line_.get_color(),
            alpha=_BAND_OPACITY,
            linewidth=_CATEGORY_BAND_WIDTH if x_axis.is_categorical else 0,
            label=f"{100 * self.coverage:g}% interval",
        )

    def _draw_points(
        self, x_axis: XAxis, values: Array, y_values: Array, overrides: dict[str, Any]
    ) -> Collection:
        x_coordinates = x_axis.to_coordinates(values)
        if x_axis.is_categorical:
            # A low-discrepancy jitter, which is near uniform for any sample order.
            fractions = np.arange(len(x_coordinates)) * golden_ratio % 1
            x_coordinates += _JITTER_WIDTH * (fractions - 0.5)
        label = "fit + residual" if self.is_slice else "data"
        style: dict[str, Any] = {"s": 10, "alpha": 0.5, "linewidth": 0, "label": label}
        if "c" not in overrides:
            style["color"] = "0.3"
        style |= cbook.normalize_kwargs(overrides, Collection)
        return self.ax_.scatter(x_coordinates, y_values, **style)


def _resolve_coverage(regressor: Any, coverage: Any) -> float | None:
    """Return the coverage of the interval to draw, if any."""
    class_name = type(regressor).__name__
    if not is_regressor(regressor):
        raise ValueError(
            f"FitDisplay needs a regressor; got {class_name}. For a classifier, use "
            "scikit-learn's DecisionBoundaryDisplay or PartialDependenceDisplay."
        )
    has_intervals = "return_interval" in signature(regressor.predict).parameters
    if coverage == "auto":
        return _DEFAULT_COVERAGE if has_intervals else None
    if coverage is not None and not has_intervals:
        raise ValueError(
            f"{class_name} has no intervals. Omit coverage, or fit RepresenterRidge."
        )
    return coverage
