"""The leading eigenfunctions of a Mercer expansion."""

from typing import Any, Self

from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from .._data.parameters import check_count
from ._curves import CurvesDisplay
from ._estimators import FittedStep
from ._tables import FeatureSlice
from ._x_axis import XAxis


class EigenfunctionDisplay(CurvesDisplay):
    """The leading eigenfunctions φⱼ of a :class:`~skrkhs.MercerFeatures`.

    Create one with :meth:`from_estimator`. The parameters are stored as attributes.

    Parameters
    ----------
    grid : ndarray of shape (n_points,)
        The values of the column: numbers, dates, durations, or labels as objects.
    values : ndarray of shape (n_points, n_functions)
        The eigenfunctions there, that of the largest eigenvalue first.
    feature_name : str, default="x"
        The name of the column.

    Attributes
    ----------
    lines_ : list of matplotlib.lines.Line2D
        One for each eigenfunction.
    ax_ : matplotlib.axes.Axes
        The axes.
    figure_ : matplotlib.figure.Figure
        Their figure.

    Examples
    --------
    >>> import numpy as np
    >>> from skrkhs import MercerFeatures
    >>> from skrkhs.plotting import EigenfunctionDisplay
    >>> X = np.linspace(0, 1, 50)[:, None]
    >>> display = EigenfunctionDisplay.from_estimator(MercerFeatures().fit(X), X)
    >>> (np.diff(np.sign(display.values), axis=0) != 0).sum(axis=0)  # their zeros
    array([0, 1, 2, 3])
    """

    _ylabel = "eigenfunction"

    def _get_legend_labels(self, x_axis: XAxis) -> list[str]:
        return [f"j = {j + 1}" for j in range(self.values.shape[1])]

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        *,
        n_functions: int = 4,
        feature: int | str | None = None,
        at: dict[Any, Any] | None = None,
        grid: int | ArrayLike = 200,
        ax: Axes | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw the first eigenfunctions along one column.

        Parameters
        ----------
        estimator : MercerFeatures
            A fitted one, or a pipeline or search that contains it.
        X : array or frame of shape (n_samples, n_features)
            Samples in the estimator's input format, which set the range.
        n_functions : int, default=4
            The maximum number of eigenfunctions to draw.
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
        EigenfunctionDisplay
            The display, with its data as attributes.
        """
        model = FittedStep(estimator, "eigenfunctions", "a MercerFeatures")
        n_functions = check_count(n_functions, "n_functions")
        feature_slice = FeatureSlice(X, feature, at, grid)
        inputs = model.transform_inputs(feature_slice.make_samples())
        values = model.step.eigenfunctions(inputs)[:, :n_functions]
        return cls._from_slice(feature_slice, values).plot(ax, **kwargs)
