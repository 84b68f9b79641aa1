"""Marginal effects or Shapley values, by feature name."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Bunch
lazy from matplotlib.axes import Axes

from .._data.parameters import check_count
from ._axes import ERROR_BAR_FACTOR, Display, label_ranked_features
from ._estimators import select_target

# The half-height of each feature's band of points, in units of the row spacing.
_JITTER = 0.3


class EffectsDisplay(Display):
    """The distribution over samples of each feature's marginal effect or Shapley value.

    Create one with :meth:`from_result`. The parameters are stored as attributes.

    Parameters
    ----------
    values : ndarray of shape (n_samples, n_features)
        The value at each sample, drawn as a point.
    feature_names : list of str
        The names of the features.
    standard_error : ndarray of shape (n_features,), default=None
        If given, each mean is drawn with an error bar of twice this.
    label : str, default="effect"
        The label of the horizontal axis.

    Attributes
    ----------
    scatter_ : matplotlib.collections.PathCollection
        The points. The feature of the largest mean magnitude is at the top.
    errorbar_ : matplotlib.container.ErrorbarContainer or None
        The means.
    ax_ : matplotlib.axes.Axes
        The axes.
    figure_ : matplotlib.figure.Figure
        Their figure.

    Examples
    --------
    >>> import numpy as np
    >>> from skrkhs import RepresenterRidge
    >>> from skrkhs.inspection import compute_shapley_values
    >>> from skrkhs.plotting import EffectsDisplay
    >>> X = np.random.default_rng(0).normal(size=(100, 3))
    >>> model = RepresenterRidge().fit(X, X[:, 2])
    >>> display = EffectsDisplay.from_result(compute_shapley_values(model, X, X[:10]))
    >>> display.ax_.get_yticklabels()[0].get_text()
    'x2'
    """

    def __init__(
        self,
        *,
        values: ArrayLike,
        feature_names: Sequence[str],
        standard_error: ArrayLike | None = None,
        label: str = "effect",
    ) -> None:
        self.values = np.asarray(values)
        self.feature_names = list(feature_names)
        self.standard_error = standard_error
        self.label = label

    @classmethod
    def from_result(
        cls,
        result: Bunch,
        *,
        target: int | None = None,
        max_features: int = 20,
        ax: Axes | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw the result of a function of :mod:`skrkhs.inspection`.

        Parameters
        ----------
        result : Bunch
            From ``compute_marginal_effects`` or ``compute_shapley_values``.
        target : int, default=None
            The index of the target, class or quantile, if there are several.
        max_features : int, default=20
            The maximum number of features to show.
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. By default, those of a new figure.
        **kwargs : dict
            Properties of the points, for :meth:`matplotlib.axes.Axes.scatter`.

        Returns
        -------
        EffectsDisplay
            The display, with its data as attributes.
        """
        is_shapley = "shapley_values" in result
        values = result.shapley_values if is_shapley else result.pointwise
        has_target_axis = values.ndim == 3
        if has_target_axis:
            values = values.swapaxes(1, 2)  # select_target indexes axis 1
        errors = None
        if not is_shapley:
            errors = select_target(result.standard_error, target, has_target_axis)
        display = cls(
            values=select_target(values, target, has_target_axis),
            feature_names=result.feature_names,
            standard_error=errors,
            label="Shapley value" if is_shapley else "marginal effect",
        )
        return display.plot(ax, max_features=max_features, **kwargs)

    def plot(
        self, ax: Axes | None = None, *, max_features: int = 20, **kwargs: Any
    ) -> Self:
        """Draw the points, and any means.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. By default, those of a new figure.
        max_features : int, default=20
            The maximum number of features to show.
        **kwargs : dict
            Properties of the points, for :meth:`matplotlib.axes.Axes.scatter`.

        Returns
        -------
        self : EffectsDisplay
            The display.
        """
        max_features = check_count(max_features, "max_features")
        values: Any = np.ma.masked_invalid(self.values)
        magnitudes = abs(values).mean(axis=0).filled(0)
        shown_indices = np.argsort(-magnitudes, stable=True)[:max_features]
        positions = np.arange(len(shown_indices))
        offsets = np.random.default_rng(0).uniform(-_JITTER, _JITTER, (len(values), 1))
        ax = self._set_axes(ax)
        ax.axvline(0, color="0.6", linewidth=1)
        style: dict[str, Any] = {"s": 8, "alpha": 0.4, "linewidths": 0} | kwargs
        self.scatter_ = ax.scatter(
            values[:, shown_indices], positions + offsets, **style
        )
        self.errorbar_ = None
        if self.standard_error is not None:
            half_widths = (
                ERROR_BAR_FACTOR * np.nan_to_num(self.standard_error)[shown_indices]
            )
            means = values[:, shown_indices].mean(axis=0)
            self.errorbar_ = ax.errorbar(
                means, positions, xerr=half_widths, fmt="o", color="0.1"
            )
        label_ranked_features(
            ax, self.label, self.feature_names, shown_indices, "features"
        )
        return self
