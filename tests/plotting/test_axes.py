import io
import subprocess
import sys
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text

from skrkhs import RepresenterRidge
from skrkhs.plotting import FitDisplay, RelevanceDisplay

COLUMN, TARGET, NAME = "$x_1$", r"50% \$ & $\bad{$", "_a $b$"
LABELS = [r"$\alpha$", "_low", "C:\\new\\"]


def draw_special_character_names():
    X = pd.DataFrame({COLUMN: pd.Categorical(LABELS * 3), "_u": np.arange(9.0)})
    y = pd.Series(np.arange(9.0) ** 2, name=TARGET)
    model, figure = RepresenterRidge().fit(X, y), Figure()
    left, right = figure.subplots(1, 2)
    FitDisplay.from_estimator(model, X, y, feature=COLUMN, name=NAME, ax=left)
    RelevanceDisplay.from_estimator(model, X, n_pairs=50, ax=right)
    return figure, left, right


def get_rendered_texts(figure):
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg := io.StringIO(), format="svg")
    nodes = ElementTree.fromstring(svg.getvalue()).iterfind(".//{*}text")
    return [node.text.lstrip("\N{ZERO WIDTH SPACE}") for node in nodes]


@pytest.mark.parametrize(
    "settings", [{}, {"text.parse_math": False}, {"text.usetex": True}]
)
def test_names_are_rendered_literally(settings):
    with mpl.rc_context(settings):
        figure, left, right = draw_special_character_names()
        # Numeric tick labels follow rcParams, and would need LaTeX.
        left.set_yticks([])
        right.set_xticks([])
        assert not any(t.get_usetex() and t.get_text() for t in figure.findobj(Text))
        texts = get_rendered_texts(figure)
    assert {TARGET, NAME, "_u", "95% interval", *LABELS} <= set(texts)
    assert texts.count(COLUMN) == 2


def test_names_are_rendered_in_user_created_legend():
    figure, left, _ = draw_special_character_names()
    left.legend(loc="upper left")
    assert NAME in get_rendered_texts(figure)


def test_matplotlib_is_required_only_for_plotting():
    script = """
import sys, skrkhs.plotting
assert "matplotlib" not in sys.modules
sys.modules["matplotlib"] = None
skrkhs.plotting.SamplePathDisplay.from_kernel("rbf", [0.0, 1.0])
"""
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True
    )
    assert "The extra 'plot'" in result.stderr.splitlines()[-1]
