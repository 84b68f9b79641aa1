"""Plots of fits and kernels, in the style of scikit-learn's displays.

``from_estimator`` or ``from_kernel`` computes a plot's data, stores them as
attributes, and draws them; ``plot`` draws them again. An estimator may be inside a
pipeline or a fitted search. Names and labels are rendered literally, never
as mathtext. Drawing needs matplotlib, which the ``plot`` extra installs.
"""

from .alpha_path import AlphaPathDisplay
from .effects import EffectsDisplay
from .eigenfunctions import EigenfunctionDisplay
from .fit import FitDisplay
from .relevance import RelevanceDisplay
from .sample_paths import SamplePathDisplay
from .sections import KernelSectionDisplay
from .spectrum import SpectrumDisplay

__all__ = [
    "AlphaPathDisplay",
    "EffectsDisplay",
    "EigenfunctionDisplay",
    "FitDisplay",
    "KernelSectionDisplay",
    "RelevanceDisplay",
    "SamplePathDisplay",
    "SpectrumDisplay",
]
