"""Radial kernels that decay as a power of the distance."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import distances
from .._arrays.distances import AugmentedInputs
from .._compiled.elementary import exp, log1p, reciprocal
from .._compiled.profile import Profile
from .._data.parameters import check_number
from .._persistence import set_module
from .._runtime import backend
from .._typing import Array, Samples
from .base import Kernel, SpectralKernel
from .parameters import DEFAULT_BOUNDS, Bounds, tunable
from .radial import ClosedForm, Radial, draw_scaled_frequencies
from .sampling import QmcSampler


def _evaluate_cauchy(squares: Array) -> Array:
    squares += 1.0
    return reciprocal(squares)


def _evaluate_power(u: Array, exponent: float) -> Array:
    """Return (1 + u)^exponent, by log1p so that a large exponent is accurate."""
    logarithm = log1p(u)
    logarithm *= exponent
    return exp(logarithm)


_CAUCHY_FORM = ClosedForm(Profile(_evaluate_cauchy))


@set_module("skrkhs.kernels")
class Cauchy(Radial, SpectralKernel):
    """The Cauchy kernel, k(x, x′) = 1 / (1 + s²) with s = ‖(x − x′) / l‖.

    Parameters
    ----------
    length_scale : float or array-like of shape (n_features,), default=1.0
        The length scale l, scalar or per feature (ARD). ``inf`` ignores a feature.
    length_scale_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        The range in which l may be tuned.

    Examples
    --------
    >>> from skrkhs.kernels import Cauchy
    >>> Cauchy(length_scale=2.0)([[0.0]], [[0.0], [4.0]])
    array([[1. , 0.2]])
    """

    is_known_psd = True

    def profile(self, squares: Array) -> Array:
        return _CAUCHY_FORM.function(squares)

    def slope(self, squares: Array) -> Array:
        return 2 * Cauchy.profile(self, squares) ** 2

    def _get_closed_profile(self, A: AugmentedInputs) -> ClosedForm:
        return _CAUCHY_FORM

    def draw_frequencies(self, A: AugmentedInputs, sampler: QmcSampler) -> Array:
        stds = np.sqrt(2 * sampler.draw_gamma(1))
        return stds * draw_scaled_frequencies(sampler.draw_normal, A)


@set_module("skrkhs.kernels")
class RationalQuadratic(Radial, SpectralKernel):
    """The rational quadratic kernel, k(x, x′) = (1 + s² / (2a))^−a.

    Here s = ‖(x − x′) / l‖. It is a mixture of Gaussian kernels of many scales,
    and scikit-learn's ``RationalQuadratic``.

    Parameters
    ----------
    length_scale : float or array-like of shape (n_features,), default=1.0
        The length scale l, scalar or per feature (ARD). ``inf`` ignores a feature.
    alpha : float, default=1.0
        The shape a > 0. As it grows, the kernel becomes the Gaussian.
    length_scale_bounds, alpha_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        The ranges in which l and a may be tuned.

    Examples
    --------
    >>> from skrkhs.kernels import RationalQuadratic
    >>> RationalQuadratic(length_scale=2.0, alpha=1.5)([[0.0]], [[1.0]]).round(4)
    array([[0.8869]])
    """

    hyperparameter_alpha = tunable("alpha")
    is_known_psd = True

    def __init__(
        self,
        length_scale: ArrayLike = 1.0,
        alpha: float = 1.0,
        length_scale_bounds: Bounds = DEFAULT_BOUNDS,
        alpha_bounds: Bounds = DEFAULT_BOUNDS,
    ) -> None:
        super().__init__(length_scale, length_scale_bounds)
        self.alpha = alpha
        self.alpha_bounds = alpha_bounds

    def prepare_inputs(
        self, X: Samples, reference: AugmentedInputs | None = None
    ) -> AugmentedInputs:
        check_number(self.alpha, "alpha")
        return super().prepare_inputs(X, reference)

    def profile(self, squares: Array) -> Array:
        return self._make_power(-self.alpha)(squares)

    def slope(self, squares: Array) -> Array:
        return self._make_power(-self.alpha - 1)(squares)

    def sensitivity(self, squares: Array, name: str) -> Array:
        u = squares * (0.5 / self.alpha)
        log_derivative = self.alpha * (u / (1 + u) - np.log1p(u))
        return log_derivative * self._make_power(-self.alpha)(squares)

    def _get_closed_profile(self, A: AugmentedInputs) -> ClosedForm:
        return ClosedForm(self._make_power(-self.alpha), slack=min(self.alpha, 1))

    def _get_closed_slope(self, A: AugmentedInputs) -> ClosedForm:
        return ClosedForm(self._make_power(-self.alpha - 1), slack=min(self.alpha, 1))

    compute_theta_vjp = Kernel.compute_theta_vjp

    def iter_gradients(self, A: AugmentedInputs, B: AugmentedInputs) -> Iterator[Array]:
        return islice(RationalQuadratic.iter_block_and_gradients(self, A, B), 1, None)

    def iter_block_and_gradients(
        self, A: AugmentedInputs, B: AugmentedInputs
    ) -> Iterator[Array]:
        squared_distances = distances.compute_squared_distances(
            A, B, slack=min(self.alpha, 1)
        )
        alpha, ufuncs = float(self.alpha), backend.get_ufuncs(squared_distances)
        u = squared_distances * (0.5 / alpha)
        log_K = backend.get_namespace(u).log1p(u)
        log_K *= -alpha
        K = exp(backend.copy(log_K))
        yield K
        u += 1
        slopes = ufuncs.divide(K, u, out=u)
        for _ in self.get_free_indices("alpha"):
            alpha_gradient = ufuncs.multiply(log_K, K, out=log_K)
            alpha_gradient += 0.5 * slopes * squared_distances
            yield alpha_gradient
        yield from self.iter_length_scale_gradients(A, B, squared_distances, slopes)

    def draw_frequencies(self, A: AugmentedInputs, sampler: QmcSampler) -> Array:
        stds = np.sqrt(sampler.draw_gamma(self.alpha))
        return stds * draw_scaled_frequencies(sampler.draw_normal, A)

    def _make_power(self, exponent: float) -> Profile:
        """Return the function (1 + s² / (2 alpha))^exponent."""
        return Profile(_evaluate_power, 0.5 / self.alpha, (exponent,))
