"""The Gaussian kernel, with its Hermite and Taylor expansions."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._arrays import distances
from .._arrays.distances import AugmentedInputs
from .._arrays.points import ArrayInputs
from .._data.samples import as_dense, as_numeric
from .._persistence import set_module
from .._typing import Array, Samples
from ..measures import Measure, Normal
from .base import Kernel, SpectralKernel
from .capabilities import ClosedFormEigenpairs
from .eigenpairs import Eigenpairs, Factor
from .finite import Finite
from .monomials import (
    compute_exponential_series,
    compute_exponential_series_vjp,
    count_monomials,
)
from .profiles import GAUSSIAN_PROFILE
from .radial import ClosedForm, Radial, draw_scaled_frequencies
from .sampling import QmcSampler

#: The Hermite recurrence is rescaled after this many steps, before it can overflow.
RESCALING_INTERVAL = 8
#: Standardized inputs are clipped to this value, where every eigenfunction is 0.
MAX_STANDARD_SCORE = 1e20
#: The Gaussian's profile, which is also its slope.
GAUSSIAN_FORM = ClosedForm(GAUSSIAN_PROFILE, slack=1.0)


@set_module("skrkhs.kernels")
class Gaussian(Radial, SpectralKernel):
    """The Gaussian kernel, k(x, x′) = exp(−s² / 2) with s = ‖(x − x′) / l‖.

    It is scikit-learn's ``RBF``, and ``"rbf"`` with the kernel coefficient
    gamma = 1 / (2 l²).

    Parameters
    ----------
    length_scale : float or array-like of shape (n_features,), default=1.0
        The length scale l, scalar or per feature (ARD). ``inf`` ignores a feature.
    length_scale_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        The range in which l may be tuned.

    Examples
    --------
    >>> from skrkhs.kernels import Gaussian
    >>> Gaussian(length_scale=2.0)([[0.0]], [[0.0], [2.0]]).round(4)
    array([[1.    , 0.6065]])
    """

    is_known_psd = True

    def profile(self, squares: Array) -> Array:
        return GAUSSIAN_PROFILE(squares)

    slope = profile

    def _get_closed_profile(self, A: AugmentedInputs) -> ClosedForm:
        return GAUSSIAN_FORM

    _get_closed_slope = _get_closed_profile

    def iter_block_and_gradients(
        self, A: AugmentedInputs, B: AugmentedInputs
    ) -> Iterator[Array]:
        squared_distances = distances.compute_squared_distances(A, B, slack=1.0)
        K = GAUSSIAN_PROFILE.evaluate_scaled(GAUSSIAN_PROFILE.scale * squared_distances)
        yield K
        yield from self.iter_length_scale_gradients(A, B, squared_distances, K)

    def draw_frequencies(self, A: AugmentedInputs, sampler: QmcSampler) -> Array:
        return draw_scaled_frequencies(sampler.draw_normal, A)

    def supports_capability(self, capability: type, inputs: Any) -> bool:
        if capability is ClosedFormEigenpairs:
            return self.has_marginal_type(inputs, Normal)
        return super().supports_capability(capability, inputs)

    def compute_eigenpairs(
        self, marginals: list[Measure], n_terms: int
    ) -> list[Factor]:
        return self.build_factors(marginals, Hermite, n_terms)

    def build_taylor_kernel(self, X: Samples, weights: Array, degree: int) -> Kernel:
        # The truncation error grows with the distance from the center.
        X = as_numeric(X)
        center = (weights / weights.sum()) @ X
        return GaussianSeries(self.check_length_scales(X.shape[1]), center, degree)


class Hermite(Eigenpairs):
    """The eigenpairs of a one-dimensional Gaussian kernel, under a normal measure.

    With u = (x − mean) / std, a = 1/4, b = (std / l)² / 2 and c = √(a² + 2ab), the
    eigenvalues are geometric with ratio b / (a + b + c), and φⱼ is proportional to
    exp(−(c − a) u²) Hⱼ(√(2c) u), for the Hermite polynomial Hⱼ.
    """

    trace = 1.0

    def __init__(self, length_scale: float, measure: Normal, n_terms: int) -> None:
        a = 1 / 4
        b = (measure.std / length_scale) ** 2 / 2
        c = np.sqrt(a**2 + 2 * a * b)
        ratio = b / (a + b + c)
        self.eigenvalues = (a + c) / (a + b + c) * ratio ** np.arange(n_terms)
        self._measure = measure
        self._c = c
        self._damping = 2 * a * b / (a + c)  # c − a, without cancellation

    def evaluate_eigenfunctions(self, X: Array, n_terms: int) -> Array:
        u = self._standardize_inputs(X)[:, 0]
        t = np.sqrt(2 * self._c) * u
        values = np.empty((n_terms, len(u)))
        # The three-term recurrence, with its scale stored as a logarithm so that
        # the polynomial cannot overflow nor its damping factor underflow.
        log_scale = np.log(4 * self._c) / 4 - self._damping * u**2
        previous, current = np.zeros(len(u)), np.ones(len(u))
        with np.errstate(over="ignore"):
            for j in range(n_terms):
                if j % RESCALING_INTERVAL == 0:
                    norm = np.hypot(previous, current)
                    previous, current = previous / norm, current / norm
                    log_scale += np.log(norm)
                    scale = np.exp(log_scale)
                values[j] = scale * current
                following = (2**0.5 * t * current - j**0.5 * previous) / (j + 1) ** 0.5
                previous, current = current, following
        return values.T

    def evaluate_derivatives(self, X: Array, n_terms: int) -> Array:
        values = self.evaluate_eigenfunctions(X, n_terms)
        derivatives = -2 * self._damping * self._standardize_inputs(X) * values
        derivatives[:, 1:] += (
            2 * np.sqrt(self._c * np.arange(1, n_terms)) * values[:, :-1]
        )
        return derivatives / self._measure.std

    def _standardize_inputs(self, X: Array) -> Array:
        scores = (X - self._measure.mean) / self._measure.std
        return np.clip(scores, -MAX_STANDARD_SCORE, MAX_STANDARD_SCORE)


@set_module("skrkhs.kernels")
class GaussianSeries(Finite):
    """The Taylor series of the Gaussian kernel about ``center``, up to ``degree``.

    With u = (x − center) / l, the features are exp(−|u|² / 2) u^j / √j!, for each
    multi-index j with |j| ≤ ``degree``.
    """

    def __init__(self, length_scale: Array, center: Array, degree: int) -> None:
        self.length_scale = length_scale
        self.center = center
        self.degree = degree

    def prepare_inputs(
        self, X: Samples, reference: ArrayInputs | None = None
    ) -> ArrayInputs:
        scaled = (as_dense(as_numeric(X)) - self.center) / self.length_scale
        return ArrayInputs(scaled[:, self.length_scale < np.inf])

    def iter_gradients(self, A: ArrayInputs, B: ArrayInputs) -> Iterator[Array]:
        return iter(())

    def count_features(self, A: ArrayInputs) -> int:
        return count_monomials(A.values.shape[1] + 1, self.degree)

    def compute_features(self, A: ArrayInputs) -> Array:
        U = A.values
        damping = np.exp(-np.einsum("ij,ij->i", U, U) / 2)
        return compute_exponential_series(U, self.degree, damping)

    def compute_feature_vjp(self, A: ArrayInputs, G: Array) -> Array:
        U, Z = A.values, self.compute_features(A)
        scaled_vjp = compute_exponential_series_vjp(U, self.degree, Z, G)
        scaled_vjp -= U * (G * Z).sum(axis=1, keepdims=True)  # from the damping factor
        is_active = self.length_scale < np.inf
        vjp = np.zeros((len(A), len(is_active)))
        vjp[:, is_active] = scaled_vjp / self.length_scale[is_active]
        return vjp
