"""Sample paths of the prior and of the posterior."""

from typing import Any, Self

from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from .._data.parameters import check_count
from ..diagnostics import sample_paths
from ._curves import CurvesDisplay
from ._estimators import FittedStep, resolve_kernel, select_target
from ._tables import FeatureSlice


class SamplePathDisplay(CurvesDisplay):
    """Sample paths of the Gaussian process whose covariance is a kernel.

    :meth:`from_kernel` samples the prior, and :meth:`from_estimator` the posterior of
    a fit. The parameters are stored as attributes.

    Parameters
    ----------
    grid : ndarray of shape (n_points,)
        The values of the column: numbers, dates, durations, or labels as objects.
    values : ndarray of shape (n_points, n_paths)
        The paths there.
    feature_name : str, default="x"
        The name of the column.

    Attributes
    ----------
    lines_ : list of matplotlib.lines.Line2D
        One for each path.
    ax_ : matplotlib.axes.Axes
        The axes.
    figure_ : matplotlib.figure.Figure
        Their figure.

    Examples
    --------
    >>> from skrkhs.kernels import Matern
    >>> from skrkhs.plotting import SamplePathDisplay
    >>> display = SamplePathDisplay.from_kernel(Matern(), [0.0, 10.0], n_paths=3)
    >>> display.values.shape
    (200, 3)
    """

    _ylabel = "f(x)"

    @classmethod
    def from_kernel(
        cls,
        kernel: Any,
        X: Any,
        *,
        n_paths: int = 5,
        feature: int | str | None = None,
        at: dict[Any, Any] | None = None,
        grid: int | ArrayLike = 200,
        random_state: Any = 0,
        ax: Axes | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw functions with mean 0 and covariance k along one column.

        Parameters
        ----------
        kernel : kernel object, str or callable
            The kernel. ``"auto"`` is as in :class:`~skrkhs.MercerFeatures`, on X.
        X : array or frame of shape (n_samples, n_features)
            Samples that set the range. A flat list, as ``[0.0, 5.0]``, is one column.
        n_paths : int, default=5
            The number of functions.
        feature : int or str, default=None
            The column along the horizontal axis, if X has several.
        at : dict, default=None
            Fixed values for other columns, by index or name. The remaining columns
            are fixed at their median or their most frequent label.
        grid : int or array-like, default=200
            The maximum number of points across the column's range, or their values.
            A column of integers is evaluated at integers.
        random_state : int, RandomState or None, default=0
            The seed.
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. By default, those of a new figure.
        **kwargs : dict
            Properties of the lines, for :meth:`matplotlib.axes.Axes.plot`.

        Returns
        -------
        SamplePathDisplay
            The display, with its data as attributes.
        """
        feature_slice = FeatureSlice(X, feature, at, grid)
        kernel = resolve_kernel(kernel, feature_slice.table)
        values = sample_paths(
            kernel, feature_slice.make_samples(), n_paths, random_state=random_state
        )
        return cls._from_slice(feature_slice, values).plot(ax, **kwargs)

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        *,
        n_paths: int = 5,
        feature: int | str | None = None,
        at: dict[Any, Any] | None = None,
        grid: int | ArrayLike = 200,
        target: int | None = None,
        random_state: Any = 0,
        ax: Axes | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw functions from a ridge model's posterior, without noise.

        Parameters
        ----------
        estimator : RepresenterRidge or RepresenterRidgeCV
            A fitted one, or a pipeline or search that ends in it.
        X : array or frame of shape (n_samples, n_features)
            Samples in the estimator's input format, which set the range.
        n_paths : int, default=5
            The number of functions.
        feature : int or str, default=None
            The column along the horizontal axis, if X has several.
        at : dict, default=None
            Fixed values for other columns, by index or name. The remaining columns
            are fixed at their median or their most frequent label.
        grid : int or array-like, default=200
            The maximum number of points across the column's range, or their values.
            A column of integers is evaluated at integers.
        target : int, default=None
            The index of the target, if there are several.
        random_state : int, RandomState or None, default=0
            The seed.
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. By default, those of a new figure.
        **kwargs : dict
            Properties of the lines, for :meth:`matplotlib.axes.Axes.plot`.

        Returns
        -------
        SamplePathDisplay
            The display, with its data as attributes.
        """
        model = FittedStep(
            estimator, "sample_y", "a RepresenterRidge or RepresenterRidgeCV"
        )
        n_paths = check_count(n_paths, "n_paths")
        feature_slice = FeatureSlice(X, feature, at, grid)
        inputs = model.transform_inputs(feature_slice.make_samples())
        draws = model.step.sample_y(inputs, n_paths, random_state)
        values = select_target(draws, target, has_target_axis=draws.ndim == 3)
        return cls._from_slice(feature_slice, values).plot(ax, **kwargs)
