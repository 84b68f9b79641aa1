"""Radial kernels with compact support."""

import copy

import numpy as np
from numpy.typing import ArrayLike

from .._arrays.distances import AugmentedInputs
from .._compiled.elementary import N_POWER_BITS, compute_integer_power, minimum, sqrt
from .._compiled.profile import Profile
from .._persistence import set_module
from .._typing import Array, Samples
from .parameters import DEFAULT_BOUNDS, Bounds
from .radial import ClosedForm, ProfileFunction, Radial


@set_module("skrkhs.kernels")
class Wendland(Radial):
    """Wendland's piecewise polynomial kernel, which is 0 from s = ‖(x − x′) / l‖ = 1.

    With q = ``smoothness`` and D features, let j = ⌊D / 2⌋ + q + 1, the smallest
    exponent that is positive semidefinite. For s < 1 the kernel is

    - q = 0: (1 − s)^j
    - q = 1: (1 − s)^(j+1) ((j + 1) s + 1)
    - q = 2: (1 − s)^(j+2) ((j + 1)(j + 3) s² / 3 + (j + 2) s + 1)

    Parameters
    ----------
    length_scale : float or array-like of shape (n_features,), default=1.0
        The radius l of the support. ``inf`` ignores a feature, in D too.
    smoothness : {0, 1, 2}, default=1
        The kernel has twice this many continuous derivatives.
    length_scale_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        The range in which l may be tuned.

    Examples
    --------
    >>> from skrkhs.kernels import Wendland
    >>> Wendland(length_scale=2.0)([[0.0]], [[0.0], [1.0], [2.0]])
    array([[1.    , 0.3125, 0.    ]])
    """

    is_known_psd = True
    #: The number of features for which the profile is positive definite.
    _dimension = 1

    def __init__(
        self,
        length_scale: ArrayLike = 1.0,
        smoothness: int = 1,
        length_scale_bounds: Bounds = DEFAULT_BOUNDS,
    ) -> None:
        super().__init__(length_scale, length_scale_bounds)
        self.smoothness = smoothness

    def prepare_inputs(
        self, X: Samples, reference: AugmentedInputs | None = None
    ) -> AugmentedInputs:
        if self.smoothness not in (0, 1, 2):
            raise ValueError(f"smoothness must be 0, 1 or 2; got {self.smoothness!r}.")
        return super().prepare_inputs(X, reference)

    def get_profile_functions(
        self, A: AugmentedInputs
    ) -> tuple[ProfileFunction, ProfileFunction]:
        kernel = copy.copy(self)
        kernel._dimension = _count_active_features(A)
        return kernel.profile, kernel.slope

    def profile(self, squares: Array) -> Array:
        return self._make_profile(self._dimension).evaluate_scaled(squares)

    def slope(self, squares: Array) -> Array:
        q = int(self.smoothness)
        j = self._dimension // 2 + q + 1
        if q == 0:
            s = _compute_clipped_distances(squares)
            slopes = np.where((s > 0) & (s < 1), j * (1 - s) ** (j - 1), 0)
            return slopes / np.where(s > 0, s, 1)
        # The slope is proportional to the profile with smoothness q − 1 and the same j.
        factor = (j + 2 * q - 1) * (j + 2 * q) / (2 * q - 1)
        return factor * _make_polynomial(j, q - 1).evaluate_scaled(squares)

    def _get_closed_profile(self, A: AugmentedInputs) -> ClosedForm | None:
        profile = self._make_profile(_count_active_features(A))
        exponent = profile.parameters[0]
        return ClosedForm(profile) if exponent < 2**N_POWER_BITS else None

    def _make_profile(self, dimension: int) -> Profile:
        q = int(self.smoothness)
        return _make_polynomial(dimension // 2 + q + 1, q)


def _count_active_features(A: AugmentedInputs) -> int:
    return int(np.count_nonzero(A.scaling.inverse_scales))


def _make_polynomial(j: int, q: int) -> Profile:
    """Return the polynomial in the docstring of `Wendland`, as a function of s²."""
    linear = j + q if q > 0 else 0
    quadratic = (j + 1) * (j + 3) / 3 if q == 2 else 0
    return Profile(_evaluate_wendland, parameters=(j + q, linear, quadratic))


def _compute_clipped_distances(squared_distances: Array) -> Array:
    """Overwrite s² with min(s, 1)."""
    return minimum(sqrt(squared_distances), 1.0)


def _evaluate_wendland(
    squares: Array, exponent: float, linear: float, quadratic: float
) -> Array:
    """Return (1 − s)^exponent (1 + linear s + quadratic s²), or 0 from s = 1."""
    s = _compute_clipped_distances(squares)
    values = compute_integer_power(1.0 - s, exponent)
    if quadratic:
        values *= (quadratic * s + linear) * s + 1.0
    elif linear:
        values *= linear * s + 1.0
    return values
