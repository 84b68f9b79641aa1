"""Fitted functions and feature maps, evaluated on chunks of samples.

Format 2 pickles of an `RKHSFunction` import the expansion classes from this package.
"""

from .base import Expansion, Functions
from .features import FeatureExpansion, Features
from .fourier import Waves
from .kernel import KernelExpansion
from .markov import MarkovExpansion

__all__ = [
    "Expansion",
    "FeatureExpansion",
    "Features",
    "Functions",
    "KernelExpansion",
    "MarkovExpansion",
    "Waves",
]
