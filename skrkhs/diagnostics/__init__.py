"""Kernel diagnostics: positive semidefiniteness, capacity, and hypothesis tests.

The first argument is the kernel: a kernel object, a name, ``"auto"`` as in
:class:`~skrkhs.MercerFeatures`, or a function of two samples. A flat list or a series
is treated as one column.
"""

from .bochner import check_bochner
from .capacity import effective_dimension, power_function, rademacher_complexity
from .definiteness import check_psd
from .paths import sample_paths
from .permutation_tests import hsic, mmd

__all__ = [
    "check_bochner",
    "check_psd",
    "effective_dimension",
    "hsic",
    "mmd",
    "power_function",
    "rademacher_complexity",
    "sample_paths",
]
