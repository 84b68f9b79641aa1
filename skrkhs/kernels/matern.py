"""The Matérn kernels."""

from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import distances
from .._arrays.distances import AugmentedInputs
from .._compiled.profile import Profile
from .._data.parameters import check_number
from .._persistence import set_module
from .._typing import Array, Samples
from ..measures import Measure, Normal, Uniform
from .base import Kernel, SpectralKernel
from .capabilities import ClosedFormEigenpairs, StateSpace, TaylorSeries
from .eigenpairs import Factor
from .gaussian import GAUSSIAN_FORM, Gaussian, Hermite
from .laplacian import OrnsteinUhlenbeck
from .parameters import DEFAULT_BOUNDS, Bounds
from .profiles import (
    GAUSSIAN_PROFILE,
    MATERN_FORMULAS,
    compute_matern,
    compute_matern_slope,
)
from .radial import ClosedForm, Radial, draw_scaled_frequencies
from .sampling import QmcSampler
from .state_space import StateSpaceModel, build_matern_model, has_matern_model

#: Gamma variates underflow for a small ``nu``, and are clipped to this value.
MIN_GAMMA_VARIATE = 1e-60
#: From this order, M_ν is smooth in s² at 0, where an error of either sign is harmless.
MIN_SMOOTH_ORDER = 1.5


@set_module("skrkhs.kernels")
class Matern(Radial, SpectralKernel):
    """The Matérn kernel, k(x, x′) = 2^(1−ν) z^ν K_ν(z) / Γ(ν).

    Here z = √(2ν) ‖(x − x′) / l‖, as in scikit-learn's ``Matern``.

    Parameters
    ----------
    length_scale : float or array-like of shape (n_features,), default=1.0
        The length scale l, scalar or per feature (ARD). ``inf`` ignores a feature.
    nu : float, default=1.5
        The smoothness ν > 0; ``inf`` gives the Gaussian. The values 0.5, 1.5
        and 2.5 need no Bessel function, and are faster than others.
    length_scale_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        The range in which l may be tuned.

    Examples
    --------
    >>> from skrkhs.kernels import Matern
    >>> Matern(length_scale=2.0, nu=0.8)([[0.0]], [[0.0], [1.0]]).round(4)
    array([[1.    , 0.6958]])
    """

    is_known_psd = True

    def __init__(
        self,
        length_scale: ArrayLike = 1.0,
        nu: float = 1.5,
        length_scale_bounds: Bounds = DEFAULT_BOUNDS,
    ) -> None:
        super().__init__(length_scale, length_scale_bounds)
        self.nu = nu

    @property
    def runs_on_device(self) -> bool:  # type: ignore[override]
        """Whether the profile needs no Bessel function."""
        return self.nu in (0.5, 1.5, 2.5, np.inf)

    def prepare_inputs(
        self, X: Samples, reference: AugmentedInputs | None = None
    ) -> AugmentedInputs:
        check_number(self.nu, "nu", infinite=True)
        return super().prepare_inputs(X, reference)

    def profile(self, squares: Array) -> Array:
        if self.nu == np.inf:
            return GAUSSIAN_PROFILE(squares)
        squares *= 2 * self.nu
        return compute_matern(squares, float(self.nu))

    def slope(self, squares: Array) -> Array:
        if self.nu == np.inf:
            return GAUSSIAN_PROFILE(squares)
        squares *= 2 * self.nu
        slopes = compute_matern_slope(squares, float(self.nu))
        slopes *= 2 * self.nu
        return slopes

    def _get_closed_profile(self, A: AugmentedInputs) -> ClosedForm | None:
        return _make_closed_form(float(self.nu), order=float(self.nu))

    def _get_closed_slope(self, A: AugmentedInputs) -> ClosedForm | None:
        return _make_closed_form(float(self.nu), order=float(self.nu) - 1)

    def compute_block(self, A: AugmentedInputs, B: AugmentedInputs) -> Array:
        if self.nu in MATERN_FORMULAS or not MIN_SMOOTH_ORDER <= self.nu < np.inf:
            return super().compute_block(A, B)
        z_squared = distances.compute_squared_distances(
            A, B, slack=1.0, factor=2 * self.nu
        )
        return compute_matern(z_squared, float(self.nu))

    def supports_capability(self, capability: type, inputs: Any) -> bool:
        if capability is StateSpace:
            return has_matern_model(inputs, self.nu)
        if capability is TaylorSeries:
            return self.nu == np.inf
        if capability is not ClosedFormEigenpairs:
            return super().supports_capability(capability, inputs)
        if self.nu == np.inf:
            return self.has_marginal_type(inputs, Normal)
        is_laplacian = self.nu == 0.5 and len(self.get_active_columns(len(inputs))) == 1
        return is_laplacian and self.has_marginal_type(inputs, Uniform)

    def build_state_space_model(self, A: AugmentedInputs) -> StateSpaceModel:
        return build_matern_model(A, self.nu)

    def draw_frequencies(self, A: AugmentedInputs, sampler: QmcSampler) -> Array:
        """Return draws from Student's t distribution with 2ν degrees of freedom."""
        if self.nu == np.inf:
            return draw_scaled_frequencies(sampler.draw_normal, A)
        precisions = sampler.draw_gamma(self.nu).clip(MIN_GAMMA_VARIATE)
        return precisions**-0.5 * draw_scaled_frequencies(sampler.draw_normal, A)

    def compute_eigenpairs(
        self, marginals: list[Measure], n_terms: int
    ) -> list[Factor]:
        eigenpairs_type = Hermite if self.nu == np.inf else OrnsteinUhlenbeck
        return self.build_factors(marginals, eigenpairs_type, n_terms)

    def build_taylor_kernel(self, X: Samples, weights: Array, degree: int) -> Kernel:
        return Gaussian(self.length_scale).build_taylor_kernel(X, weights, degree)


@lru_cache(16)
def _make_closed_form(nu: float, order: float) -> ClosedForm | None:
    """Return the profile if ``order`` is ν, or the slope if it is ν − 1.

    The slope is ν / (ν − 1) times the Matérn function of order ν − 1, at the same z.
    """
    if nu == np.inf:
        return GAUSSIAN_FORM
    if order not in MATERN_FORMULAS:
        return None
    function = Profile(MATERN_FORMULAS[order], scale=2 * nu, amplitude=nu / order)
    return ClosedForm(function, slack=float(order >= MIN_SMOOTH_ORDER))
