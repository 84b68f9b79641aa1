"""Positive semidefinite kernels on scikit-learn's kernel interface.

Combine them with ``+``, ``*``, ``**``, and the methods ``on``, ``on_sphere``,
``after``, ``normalized`` and ``exp``. Write your own on :class:`Radial`.
"""

# ruff: noqa: F401
from . import expressions  # registers the conversion of composite kernels
from .algebra import Constant, Exp, Power, Product, Sum
from .anova import Anova
from .categories import Delta, Hamming
from .counts import Spectrum, Tanimoto
from .embedded import Embedded
from .finite import Series
from .foreign import Adapted, Named, Overridden, Pairwise, Precomputed
from .gaussian import Gaussian, GaussianSeries
from .harmonic import Cosine, FourierSeries, PeriodicSobolev
from .imputed import Imputed
from .inner_product import Linear, Polynomial
from .interval import Brownian, BrownianBridge, FixedOrigin, Restarted, Spline
from .laplacian import Laplacian
from .mapped import After, OnColumns, OnSphere
from .matern import Matern
from .normalized import Normalized
from .parameters import tunable
from .periodic import Periodic
from .radial import Radial
from .rational import Cauchy, RationalQuadratic
from .recoded import Recoded
from .warps import Projected, Warped
from .wendland import Wendland

# Pickles name every kernel class by this package. Only these names are documented.
__all__ = [
    "Anova",
    "Brownian",
    "BrownianBridge",
    "Cauchy",
    "Constant",
    "Cosine",
    "Delta",
    "FourierSeries",
    "Gaussian",
    "Hamming",
    "Laplacian",
    "Linear",
    "Matern",
    "Periodic",
    "PeriodicSobolev",
    "Polynomial",
    "Radial",
    "RationalQuadratic",
    "Series",
    "Spectrum",
    "Spline",
    "Tanimoto",
    "Wendland",
    "tunable",
]
