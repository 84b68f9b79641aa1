"""The eigenvalues of a Mercer expansion."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
lazy from matplotlib.axes import Axes

from .._data.parameters import check_choice
from .._typing import EPS
from ._axes import Display, label_axes, make_legend_label, merge_line_style
from ._estimators import FittedStep

# The error that each term adds to the cumulative sum of the variance ratios.
_ROUND_OFF_PER_TERM = 10 * EPS


class SpectrumDisplay(Display):
    """The eigenvalues λⱼ of a :class:`~skrkhs.MercerFeatures`, on a log scale.

    The faster they decay, the fewer features approximate the kernel. Create one with
    :meth:`from_estimator`. The parameters are stored as attributes.

    Parameters
    ----------
    eigenvalues : ndarray of shape (n_components,)
        The λⱼ, largest first.
    missed : ndarray of shape (n_components,)
        The residual fraction of the trace after the first 1, 2, 3 and more features.
    name : str, default=None
        The name in the legend.

    Attributes
    ----------
    line_ : matplotlib.lines.Line2D
        The curve.
    ax_ : matplotlib.axes.Axes
        The axes.
    figure_ : matplotlib.figure.Figure
        Their figure.

    Examples
    --------
    >>> from skrkhs import MercerFeatures
    >>> from skrkhs.kernels import Delta
    >>> from skrkhs.plotting import SpectrumDisplay
    >>> features = MercerFeatures(Delta(), n_components=2).fit(list("aaaaabbbcd"))
    >>> display = SpectrumDisplay.from_estimator(features)
    >>> display.eigenvalues, display.missed
    (array([0.5, 0.3]), array([0.5, 0.2]))
    """

    def __init__(
        self, *, eigenvalues: ArrayLike, missed: ArrayLike, name: str | None = None
    ) -> None:
        self.eigenvalues, self.missed = np.asarray(eigenvalues), np.asarray(missed)
        self.name = name

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        *,
        kind: str = "eigenvalues",
        name: str | None = None,
        ax: Axes | None = None,
        **kwargs: Any,
    ) -> Self:
        """Draw the spectrum of a fitted expansion.

        Parameters
        ----------
        estimator : MercerFeatures
            A fitted one, or a pipeline or search that contains it.
        kind : {"eigenvalues", "missed"}, default="eigenvalues"
            The attribute to draw.
        name : str, default=None
            The model's name in the legend.
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. By default, those of a new figure.
        **kwargs : dict
            Properties of the lines, for :meth:`matplotlib.axes.Axes.plot`.

        Returns
        -------
        SpectrumDisplay
            The display, with its data as attributes.
        """
        features = FittedStep(estimator, "eigenfunctions", "a MercerFeatures").step
        residuals = 1 - features.explained_variance_ratio_.cumsum()
        residuals[residuals < len(residuals) * _ROUND_OFF_PER_TERM] = 0
        display = cls(eigenvalues=features.eigenvalues_, missed=residuals, name=name)
        return display.plot(ax, kind=kind, **kwargs)

    def plot(
        self, ax: Axes | None = None, *, kind: str = "eigenvalues", **kwargs: Any
    ) -> Self:
        """Draw the spectrum.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. By default, those of a new figure.
        kind : {"eigenvalues", "missed"}, default="eigenvalues"
            The attribute to draw.
        **kwargs : dict
            Properties of the lines, for :meth:`matplotlib.axes.Axes.plot`.

        Returns
        -------
        self : SpectrumDisplay
            The display.
        """
        labels = {
            "eigenvalues": ("index j", "eigenvalue"),
            "missed": ("number of features", "residual fraction of the trace"),
        }
        check_choice(kind, "kind", tuple(labels))
        ax, values = self._set_axes(ax), getattr(self, kind)
        style = merge_line_style(kwargs, marker=".", label=make_legend_label(self.name))
        (self.line_,) = ax.plot(1 + np.arange(len(values)), values, **style)
        if values.any():
            ax.set_yscale("log", nonpositive="mask")
        if ax.get_xscale() == "linear":
            ax.locator_params("x", integer=True, min_n_ticks=1)
        label_axes(ax, *labels[kind])
        return self
