"""The search space of ``kernel="auto"`` for large data sets with two features.

The kernel is a sum of a long-range and a short-range Matérn kernel, with one geometric
anisotropy: the samples determine that of a long range poorly. Unlike a warped ANOVA
kernel it is radial, so one fast multipole summation evaluates both terms.
"""

from collections.abc import Callable
from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np

from .._data.samples import as_dense, as_numeric
from .._typing import Array, Samples
from ..kernels import Constant, Matern
from ..kernels.warps import Projected
from .blocks import TuningData
from .reverse_mode import Expression, ParameterBinding
from .search_spaces import ExpressionSpace, TiledGram


class _Term(NamedTuple):
    nu: float
    initial_length_scale: float  # as a multiple of the feature scales


_TERMS = (_Term(0.5, 1), _Term(1.5, 1 / 30))
# The bounds of the parameters, relative to their initial values. A longer length scale
# would only add a large constant to the kernel.
_ANISOTROPY_BOUND_OFFSETS = ((-6, 6), (-6, 6))
_TERM_BOUND_OFFSETS = ((-8, 8), (-6, 3))
# The powers of the aspect ratio on the two axes, which preserve areas.
_ASPECT_EXPONENTS = np.array([0.5, -0.5])


class SpatialSpace(ExpressionSpace):
    """θ holds a log aspect ratio, a shear, and each log amplitude and length scale."""

    max_iter = 40
    # So many samples determine so few parameters that small gains are significant.
    tolerance_factor = 0.1

    def __init__(self, data: TuningData, feature_scales: Array) -> None:
        self._feature_scales = feature_scales
        self._origin = as_dense(as_numeric(data.X[:1]))
        theta = [0.0] * len(_ANISOTROPY_BOUND_OFFSETS)
        for term in _TERMS:
            theta += [np.log(1 / len(_TERMS)), np.log(term.initial_length_scale)]
        self.initial_thetas = [np.array(theta)]

    def get_bounds(self, initial_theta: Array) -> Array:
        offsets = _ANISOTROPY_BOUND_OFFSETS + len(_TERMS) * _TERM_BOUND_OFFSETS
        return initial_theta[:, None] + np.array(offsets)

    def build_expression(self, theta: Array) -> Expression:
        anisotropy_slice = slice(len(_ANISOTROPY_BOUND_OFFSETS))
        kernels, bindings = [], []
        for i, term in enumerate(_TERMS):
            start = anisotropy_slice.stop + i * len(_TERM_BOUND_OFFSETS)
            amplitude = Constant(float(np.exp(theta[start])))
            matern = Matern(float(np.exp(theta[start + 1])), nu=term.nu)
            kernels.append(amplitude * matern)
            bindings += [
                ParameterBinding(amplitude, "constant_value", slice(start, start + 1)),
                ParameterBinding(matern, "length_scale", slice(start + 1, start + 2)),
            ]
        anisotropy = theta[anisotropy_slice]
        kernel = Projected(reduce(add, kernels), self._compute_directions(anisotropy))
        pull_back = partial(self._pull_back_directions, anisotropy)
        bindings.append(
            ParameterBinding(kernel, "directions", anisotropy_slice, pull_back)
        )
        return Expression(kernel, bindings)

    def make_gram_function(self, X: Samples) -> Callable[[Array], TiledGram]:
        # The kernel is stationary, and centering avoids cancellation in its gradient.
        return super().make_gram_function(as_dense(as_numeric(X)) - self._origin)

    def _compute_directions(self, anisotropy: Array) -> Array:
        """Return diag(1 / feature_scales) [[1, shear], [0, 1]] diag(√a, 1 / √a)."""
        log_aspect_ratio, shear = anisotropy
        axis_factors = np.exp(log_aspect_ratio * _ASPECT_EXPONENTS)
        directions = np.array([[1, shear], [0, 1]]) * axis_factors
        return directions / self._feature_scales[:, None]

    def _pull_back_directions(self, anisotropy: Array, gradient: Array) -> Array:
        """Return the vector-Jacobian product of `_compute_directions`."""
        directions = self._compute_directions(anisotropy)
        aspect_gradient = np.sum(gradient * directions * _ASPECT_EXPONENTS)
        shear_derivative = directions[1, 1] * self._feature_scales[1]
        shear_derivative /= self._feature_scales[0]
        return np.array([aspect_gradient, gradient[0, 1] * shear_derivative])
