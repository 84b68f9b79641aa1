"""The criterion by which a ridge model chose its penalty."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from .._data.parameters import check_choice
from ._axes import (
    MAX_LEGEND_ENTRIES,
    Display,
    label_axes,
    make_legend_label,
    merge_line_style,
)
from ._estimators import FittedStep

_CRITERIA = {
    "loo": "leave-one-out mean squared error",
    "cv": "cross-validated mean squared error",
    "likelihood": "negative log marginal likelihood",
}
# Errors that span a larger ratio would leave their minimum flat on a linear scale.
_MAX_LINEAR_RATIO = 10


class AlphaPathDisplay(Display):
    """The criterion of a :class:`~skrkhs.RepresenterRidgeCV` at each alpha.

    It is the one that chose ``alpha_``, under the final kernel: fit with
    ``criterion="loo"`` for the leave-one-out path. A dot marks the choice. Make one
    with :meth:`from_estimator`. The parameters are stored as attributes.

    Parameters
    ----------
    alphas : ndarray of shape (n_alphas,)
        The penalties, in ascending order.
    losses : ndarray of shape (n_alphas,) or (n_alphas, n_targets)
        Minus the score at each, so that lower is better.
    best_alpha : float or ndarray of shape (n_targets,)
        The selected penalty.
    criterion : {"loo", "cv", "likelihood"}
        What the losses are.
    name : str, default=None
        The name in the legend.

    Attributes
    ----------
    lines_ : list of matplotlib.lines.Line2D
        One curve, or with ``alpha_per_target`` one for each target.
    ax_ : matplotlib.axes.Axes
        The axes.
    figure_ : matplotlib.figure.Figure
        Their figure.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from skrkhs import RepresenterRidgeCV
    >>> from skrkhs.plotting import AlphaPathDisplay
    >>> model = RepresenterRidgeCV(optimizer=None).fit(*load_diabetes(return_X_y=True))
    >>> display = AlphaPathDisplay.from_estimator(model)
    >>> display.criterion, bool(display.alphas[display.losses.argmin()] == model.alpha_)
    ('loo', True)
    """

    def __init__(
        self,
        *,
        alphas: ArrayLike,
        losses: ArrayLike,
        best_alpha: ArrayLike,
        criterion: str,
        name: str | None = None,
    ) -> None:
        check_choice(criterion, "criterion", tuple(_CRITERIA))
        self.alphas, self.losses = np.asarray(alphas), np.asarray(losses)
        self.best_alpha, self.criterion, self.name = best_alpha, criterion, name

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        name: str | None = None,
        ax: Axes | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw the path that a fit recorded.

        Parameters
        ----------
        estimator : RepresenterRidgeCV
            A fitted one, or a pipeline or search that ends in it.
        name : str, default=None
            The model's name in the legend.
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. By default, those of a new figure.
        **kwargs : dict
            Properties of the lines, for :meth:`matplotlib.axes.Axes.plot`.

        Returns
        -------
        AlphaPathDisplay
            The display, with its data as attributes.
        """
        ridge = FittedStep(estimator, "criterion_", "a RepresenterRidgeCV").step
        display = cls(
            alphas=ridge.cv_results_["alpha"],
            losses=-ridge.cv_results_["score"],
            best_alpha=ridge.alpha_,
            criterion=ridge.criterion_,
            name=name,
        )
        return display.plot(ax, **kwargs)

    def plot(self, ax: Axes | None = None, **kwargs: Any) -> Self:
        """Draw the path.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. By default, those of a new figure.
        **kwargs : dict
            Properties of the lines, for :meth:`matplotlib.axes.Axes.plot`.

        Returns
        -------
        self : AlphaPathDisplay
            The display.
        """
        ax = self._set_axes(ax)
        curves = self.losses.reshape(len(self.alphas), -1).T
        best_indices = np.searchsorted(self.alphas, np.ravel(self.best_alpha))
        self.lines_ = []
        for target, losses in enumerate(curves):
            best_index = best_indices[target]
            label = self._make_label(target, len(curves), self.alphas[best_index])
            style = merge_line_style(
                kwargs, marker="o", markevery=[best_index], label=label
            )
            self.lines_ += ax.plot(self.alphas, losses, **style)
        if self.alphas[0] > 0:
            ax.set_xscale("log")
        elif len(self.alphas) > 1:
            ax.set_xscale("symlog", linthresh=self.alphas[1])
        has_wide_range = 0 < _MAX_LINEAR_RATIO * curves.min() < curves.max()
        if self.criterion != "likelihood" and has_wide_range:
            ax.set_yscale("log")
        label_axes(ax, "alpha", _CRITERIA[self.criterion])
        return self

    def _make_label(self, target: int, n_targets: int, alpha: float) -> str | None:
        """Return one curve's legend label, or None if there are too many curves."""
        if n_targets > MAX_LEGEND_ENTRIES:
            return None
        parts = [self.name] if self.name else []
        if n_targets > 1:
            parts.append(f"target {target}")
        return make_legend_label(", ".join([*parts, f"alpha = {alpha:.3g}"]))
