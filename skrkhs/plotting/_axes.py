"""The base class of the displays, and helpers for axes, labels and legends."""

from collections.abc import Sequence
from typing import Any

lazy from matplotlib import cbook, pyplot
lazy from matplotlib.axes import Axes
lazy from matplotlib.lines import Line2D

from .._typing import Array

#: Text properties that render `escape_mathtext` output literally under any rcParams.
LITERAL_TEXT: dict[str, Any] = {"usetex": False, "parse_math": True}
#: The default color cycle repeats after this many lines, making a legend ambiguous.
MAX_LEGEND_ENTRIES = 10
#: The half-width of an error bar, in standard errors.
ERROR_BAR_FACTOR = 2


class Display:
    """Base class of a plot that stores its data."""

    def _set_axes(self, ax: Axes | None) -> Axes:
        """Set ``ax_`` and ``figure_``, creating them if ``ax`` is None."""
        if ax is None:
            try:
                _, ax = pyplot.subplots(layout="constrained")
            except ModuleNotFoundError as error:
                error.add_note("The extra 'plot' of skrkhs installs matplotlib.")
                raise
        self.ax_, self.figure_ = ax, ax.figure
        return ax


def escape_mathtext(text: object) -> str:
    """Return text with dollar signs escaped, so that none starts mathtext."""
    return str(text).replace("$", r"\$")


def make_legend_label(name: object) -> str | None:
    """Return a label that any legend, including the user's, renders as ``name``."""
    if name is None:
        return None
    label = escape_mathtext(name)
    # A legend omits labels that start with an underscore.
    return "\N{ZERO WIDTH SPACE}" + label if label.startswith("_") else label


def merge_line_style(overrides: dict[str, Any], **defaults: Any) -> dict[str, Any]:
    """Return a line's properties, resolving aliases such as ``ls`` in overrides."""
    return defaults | cbook.normalize_kwargs(overrides, Line2D)


def label_axes(ax: Axes, xlabel: object, ylabel: object) -> None:
    """Set the axis labels, and add a legend if any artist has a label."""
    ax.set_xlabel(escape_mathtext(xlabel), **LITERAL_TEXT)
    ax.set_ylabel(escape_mathtext(ylabel), **LITERAL_TEXT)
    if ax.get_legend_handles_labels()[0]:
        # An explicit loc suppresses the warning that "best" is slow on many points.
        for text in ax.legend(loc=pyplot.rcParams["legend.loc"]).get_texts():
            text.set(**LITERAL_TEXT)


def set_tick_labels(axis: Any, names: Sequence[object], **properties: Any) -> None:
    """Set ``names`` as the labels of ticks at 0, 1, 2 and so on."""
    labels = [escape_mathtext(name) for name in names]
    axis.set_ticks(range(len(names)), labels, **LITERAL_TEXT, **properties)


def label_ranked_features(
    ax: Axes, xlabel: str, names: Sequence[str], shown_indices: Array, noun: str
) -> None:
    """Label a chart with one row for each of ``shown_indices``, from the top down."""
    set_tick_labels(ax.yaxis, [names[j] for j in shown_indices])
    ax.yaxis.set_inverted(True)
    ylabel = ""
    if len(shown_indices) < len(names):
        ylabel = f"the top {len(shown_indices)} of {len(names):,} {noun}"
    label_axes(ax, xlabel, ylabel)
