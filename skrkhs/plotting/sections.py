"""A kernel as a function of one argument."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from .._typing import Array
from ..function import RKHSFunction
from ._curves import CurvesDisplay
from ._estimators import FittedStep, resolve_kernel
from ._tables import FeatureSlice
from ._x_axis import XAxis


class KernelSectionDisplay(CurvesDisplay):
    """Sections k(·, x′) of a kernel: the basis functions of a fitted function.

    Create one with :meth:`from_kernel` or :meth:`from_estimator`. The parameters are
    stored as attributes.

    Parameters
    ----------
    grid : ndarray of shape (n_points,)
        The values of the column: numbers, dates, durations, or labels as objects.
    values : ndarray of shape (n_points, n_centers)
        The sections there.
    centers : ndarray of shape (n_centers,)
        The column's value in each x′.
    feature_name : str, default="x"
        The name of the column.

    Attributes
    ----------
    lines_ : list of matplotlib.lines.Line2D
        One for each section.
    ax_ : matplotlib.axes.Axes
        The axes.
    figure_ : matplotlib.figure.Figure
        Their figure.

    Examples
    --------
    >>> from skrkhs.kernels import Brownian
    >>> from skrkhs.plotting import KernelSectionDisplay
    >>> display = KernelSectionDisplay.from_kernel(Brownian(), range(5), centers=2)
    >>> display.values.T
    array([[0., 1., 2., 2., 2.]])
    """

    _ylabel = "k(x, x′)"

    def __init__(
        self,
        *,
        grid: ArrayLike,
        values: ArrayLike,
        centers: ArrayLike,
        feature_name: str = "x",
    ) -> None:
        super().__init__(grid=grid, values=values, feature_name=feature_name)
        self.centers = np.asarray(centers)

    def _get_legend_labels(self, x_axis: XAxis) -> list[str]:
        return [f"x′ = {center}" for center in x_axis.format_values(self.centers)]

    @classmethod
    def from_kernel(
        cls,
        kernel: Any,
        X: Any,
        *,
        centers: Any = None,
        feature: int | str | None = None,
        at: dict[Any, Any] | None = None,
        grid: int | ArrayLike = 200,
        ax: Axes | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw sections of a kernel along one column.

        Parameters
        ----------
        kernel : kernel object, str or callable
            The kernel. ``"auto"`` is as in :class:`~skrkhs.MercerFeatures`, on X.
        X : array or frame of shape (n_samples, n_features)
            Samples that set the range. A flat list, as ``[0.0, 5.0]``, is one column.
        centers : value or array-like, default=None
            The values of the column at which x′ lies. By default, a quarter, half
            and three quarters of the way along the grid.
        feature : int or str, default=None
            The column along the horizontal axis, if X has several.
        at : dict, default=None
            Fixed values for other columns, by index or name. The remaining columns
            are fixed at their median or their most frequent label.
        grid : int or array-like, default=200
            The maximum number of points across the column's range, or their values.
            A column of integers is evaluated at integers.
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. By default, those of a new figure.
        **kwargs : dict
            Properties of the lines, for :meth:`matplotlib.axes.Axes.plot`.

        Returns
        -------
        KernelSectionDisplay
            The display, with its data as attributes.
        """
        feature_slice = FeatureSlice(X, feature, at, grid)
        kernel = resolve_kernel(kernel, feature_slice.table)
        return cls._compute_sections(feature_slice, kernel, centers).plot(ax, **kwargs)

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        *,
        centers: Any = None,
        feature: int | str | None = None,
        at: dict[Any, Any] | None = None,
        grid: int | ArrayLike = 200,
        ax: Axes | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw sections of a fitted ``kernel_``, such as a learned one.

        Parameters
        ----------
        estimator : estimator
            A fitted one with a ``kernel_``, or a pipeline or search that contains it.
        X : array or frame of shape (n_samples, n_features)
            Samples in the estimator's input format, which set the range.
        centers : value or array-like, default=None
            The values of the column at which x′ lies. By default, a quarter, half
            and three quarters of the way along the grid.
        feature : int or str, default=None
            The column along the horizontal axis, if X has several.
        at : dict, default=None
            Fixed values for other columns, by index or name. The remaining columns
            are fixed at their median or their most frequent label.
        grid : int or array-like, default=200
            The maximum number of points across the column's range, or their values.
            A column of integers is evaluated at integers.
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. By default, those of a new figure.
        **kwargs : dict
            Properties of the lines, for :meth:`matplotlib.axes.Axes.plot`.

        Returns
        -------
        KernelSectionDisplay
            The display, with its data as attributes.
        """
        model = FittedStep(estimator, "kernel_", "an estimator with a kernel_")
        feature_slice = FeatureSlice(X, feature, at, grid)
        display = cls._compute_sections(
            feature_slice, model.step.kernel_, centers, model.transform_inputs
        )
        return display.plot(ax, **kwargs)

    @classmethod
    def _compute_sections(
        cls,
        feature_slice: FeatureSlice,
        kernel: Any,
        centers: Any,
        transform_inputs: Callable[[Any], Any] = lambda samples: samples,
    ) -> Self:
        if centers is None:
            centers = _select_quartiles(feature_slice.grid)
        elif not np.ndim(centers):
            centers = [centers]
        centers = feature_slice.column.convert_values(centers)
        center_samples = transform_inputs(feature_slice.make_samples(centers))
        sections = RKHSFunction(kernel, center_samples, np.eye(len(centers)))
        values = sections(transform_inputs(feature_slice.make_samples()))
        return cls._from_slice(feature_slice, values, centers=centers)


def _select_quartiles(grid: Array) -> Array:
    """Return the values a quarter, half and three quarters of the way along a grid."""
    if grid.dtype.kind == "f":
        return np.linspace(grid[0], grid[-1], 5)[1:-1]
    return grid[np.unique(len(grid) * np.arange(1, 4) // 4)]
