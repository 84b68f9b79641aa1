"""Periodic kernels that are defined as sums of cosines."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyder, polyval
from numpy.typing import ArrayLike
from scipy.special import factorial, zeta

from .._arrays.points import PreparedInputs
from .._data.parameters import check_count, check_number
from .._data.samples import as_dense, as_numeric, as_single_feature
from .._persistence import set_module
from .._typing import EPS, Array, Samples
from ..measures import Measure
from .base import SpectralKernel
from .capabilities import ClosedFormEigenpairs
from .eigenpairs import (
    Eigenpairs,
    Factor,
    Harmonics,
    compute_angles,
    is_uniform_over_periods,
)
from .finite import FeatureInputs, Finite
from .parameters import (
    DEFAULT_BOUNDS,
    Bounds,
    Parameterized,
    check_per_feature,
    check_series_weights,
    tunable,
)
from .sampling import QmcSampler, find_quantile_indices

#: An eigenvalue of the cosine kernel below this is rounding error, and is dropped.
MIN_EIGENVALUE = 8 * EPS


@set_module("skrkhs.kernels")
class Cosine(Finite, SpectralKernel):
    """The cosine kernel, k(x, x′) = cos(ω·(x − x′)), whose space is one sinusoid.

    The cosine of the angle between two samples is ``Linear(0).normalized()``.

    Parameters
    ----------
    frequency : float or array-like of shape (n_features,), default=1.0
        The vector ω, in radians for each unit of x.
    frequency_bounds : pair of floats or "fixed", default="fixed"
        The range in which the positive entries of ω may be tuned.

    Examples
    --------
    >>> import numpy as np
    >>> from skrkhs.kernels import Cosine
    >>> Cosine(frequency=np.pi)([[0.0]], [[1.0], [2.0]]).round(4)
    array([[-1.,  1.]])
    """

    hyperparameter_frequency = tunable("frequency")

    def __init__(
        self, frequency: ArrayLike = 1.0, frequency_bounds: Bounds = "fixed"
    ) -> None:
        self.frequency = frequency
        self.frequency_bounds = frequency_bounds

    def prepare_inputs(
        self, X: Samples, reference: FeatureInputs | None = None
    ) -> FeatureInputs:
        X = as_dense(as_numeric(X))
        frequency = self._check_frequency(X.shape[1])
        return FeatureInputs(
            _stack_cos_sin(_compute_phases(X, frequency)), X, frequency
        )

    def iter_gradients(self, A: FeatureInputs, B: FeatureInputs) -> Iterator[Array]:
        frequency = A.gradient_factors
        for feature in self.get_free_features("frequency"):
            features = slice(None) if feature is None else [feature]
            origin = B.X[0]
            a_phases = (A.X - origin)[:, features] @ frequency[features]
            b_phases = (B.X - origin)[:, features] @ frequency[features]
            derivative = _differentiate_cos_sin(A.features) @ B.features.T
            yield np.subtract.outer(a_phases, b_phases) * derivative

    def compute_feature_vjp(self, A: FeatureInputs, G: Array) -> Array:
        phase_vjp = (G * _differentiate_cos_sin(A.features)).sum(axis=1)
        return np.outer(phase_vjp, A.gradient_factors)

    def draw_frequencies(self, A: FeatureInputs, sampler: QmcSampler) -> Array:
        signs = sampler.rng.choice([-1, 1], (sampler.n_draws, 1))
        return signs * A.gradient_factors

    def compute_eigenpairs(
        self, marginals: list[Measure], n_terms: int
    ) -> list[Factor]:
        frequency = self._check_frequency(len(marginals))
        active_features = np.flatnonzero(frequency).tolist()
        active_marginals = [marginals[j] for j in active_features]
        eigenpairs = Sinusoid(frequency[active_features], active_marginals)
        return [Factor(active_features, eigenpairs)]

    def is_stationary(self) -> bool:
        return True

    def _check_frequency(self, n_features: int) -> Array:
        return check_per_feature(
            self.frequency, "frequency", n_features, zero=True, negative=True
        )


class Sinusoid(Eigenpairs):
    """The two eigenpairs of cos(ω·(x − x′)), under any product measure.

    With m = E exp(2i ω·x), the eigenvalues are (1 ± |m|) / 2, and the eigenfunctions
    are proportional to the cosine and sine of ω·x − arg(m) / 2.
    """

    trace = 1.0

    def __init__(self, frequency: Array, marginals: list[Measure]) -> None:
        factors = [
            measure.compute_characteristic_function(2 * component)
            for measure, component in zip(marginals, frequency, strict=True)
        ]
        mean = np.prod(factors)
        eigenvalues = np.array([1 + abs(mean), 1 - abs(mean)]) / 2
        self.eigenvalues = eigenvalues[eigenvalues > MIN_EIGENVALUE]
        self.direction = frequency
        self._phase_offset = np.angle(mean) / 2

    def evaluate_eigenfunctions(self, X: Array, n_terms: int) -> Array:
        cos_sin = _stack_cos_sin(
            _compute_phases(X, self.direction) - self._phase_offset
        )
        return cos_sin[:, :n_terms] / np.sqrt(self.eigenvalues[:n_terms])

    def evaluate_derivatives(self, X: Array, n_terms: int) -> Array:
        cos_sin = _stack_cos_sin(
            _compute_phases(X, self.direction) - self._phase_offset
        )
        derivatives = _differentiate_cos_sin(cos_sin)
        return derivatives[:, :n_terms] / np.sqrt(self.eigenvalues[:n_terms])


def _compute_phases(X: Array, frequency: Array) -> Array:
    """Return ω·x up to a multiple of 2π, of shape (n_samples, 1)."""
    is_active = frequency != 0
    angles = compute_angles(X[:, is_active], 2 * np.pi / frequency[is_active])
    return angles.sum(axis=1, keepdims=True)


def _stack_cos_sin(phases: Array) -> Array:
    return np.hstack([np.cos(phases), np.sin(phases)])


def _differentiate_cos_sin(cos_sin: Array) -> Array:
    """Return the derivative of `_stack_cos_sin` in the phases, given its result."""
    cosines, sines = np.hsplit(cos_sin, 2)
    return np.hstack([-sines, cosines])


@set_module("skrkhs.kernels")
class FourierSeries(Finite, SpectralKernel):
    """The periodic kernel k(x, x′) = Σⱼ cⱼ cos(2π j (x − x′) / p), on one feature.

    Parameters
    ----------
    weights : array-like of shape (n_terms,)
        The cⱼ ≥ 0, from the constant c₀ on.
    periodicity : float or timedelta, default=1.0
        The period p.
    weights_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        The range in which the cⱼ may be tuned.
    periodicity_bounds : pair of floats or "fixed", default="fixed"
        The range in which p may be tuned.

    Examples
    --------
    >>> from skrkhs.kernels import FourierSeries
    >>> FourierSeries([1.0, 0.5], periodicity=12.0)([[0.0]], [[6.0], [12.0]])
    array([[0.5, 1.5]])
    """

    hyperparameter_periodicity = tunable("periodicity")
    hyperparameter_weights = tunable("weights")

    def __init__(
        self,
        weights: ArrayLike,
        periodicity: float | timedelta = 1.0,
        weights_bounds: Bounds = DEFAULT_BOUNDS,
        periodicity_bounds: Bounds = "fixed",
    ) -> None:
        self.weights = weights
        self.periodicity = periodicity
        self.weights_bounds = weights_bounds
        self.periodicity_bounds = periodicity_bounds

    def prepare_inputs(
        self, X: Samples, reference: FeatureInputs | None = None
    ) -> FeatureInputs:
        x = as_single_feature(X, self)
        sqrt_weights = np.sqrt(check_series_weights(self.weights))
        period = _check_period(self)
        harmonics = np.arange(1, len(sqrt_weights))
        phases = np.outer(compute_angles(x, period), harmonics)
        sinusoids = _stack_cos_sin(phases) * np.tile(sqrt_weights[1:], 2)
        features = np.insert(sinusoids, 0, sqrt_weights[0], axis=1)
        frequencies = np.tile(2 * np.pi * harmonics / period, 2)
        return FeatureInputs(features, x, frequencies)

    def iter_gradients(self, A: FeatureInputs, B: FeatureInputs) -> Iterator[Array]:
        for _ in self.get_free_indices("periodicity"):
            derivative = self._differentiate_sinusoids(A) @ B.features[:, 1:].T
            yield -np.subtract.outer(A.X, B.X) * derivative
        n_harmonics = A.features.shape[1] // 2
        for j in self.get_free_indices("weights"):
            columns = [j, j + n_harmonics] if j else [0]
            yield A.features[:, columns] @ B.features[:, columns].T

    def compute_feature_vjp(self, A: FeatureInputs, G: Array) -> Array:
        return (G[:, 1:] * self._differentiate_sinusoids(A)).sum(axis=1, keepdims=True)

    def draw_frequencies(self, A: FeatureInputs, sampler: QmcSampler) -> Array:
        quantiles = sampler.draw_uniform(1)[:, 0]
        harmonics = find_quantile_indices(np.asarray(self.weights), quantiles)
        return _draw_signed_frequencies(harmonics, _check_period(self), sampler)

    def supports_capability(self, capability: type, inputs: Any) -> bool:
        if capability is ClosedFormEigenpairs:
            return is_uniform_over_periods(inputs[0], _check_period(self))
        return True

    def compute_eigenpairs(
        self, marginals: list[Measure], n_terms: int
    ) -> list[Factor]:
        weights = check_series_weights(self.weights)
        return [Factor([0], Harmonics(weights, _check_period(self), weights.sum()))]

    def is_stationary(self) -> bool:
        return True

    def _differentiate_sinusoids(self, A: FeatureInputs) -> Array:
        """Return ∂z/∂x for all features but the constant."""
        return _differentiate_cos_sin(A.features[:, 1:]) * A.gradient_factors


@dataclass(slots=True, eq=False)
class SobolevInputs(PreparedInputs):
    """The angles in [0, 2π), the samples, and the kernel's polynomial coefficients."""

    angles: Array
    x: Array
    coefficients: Array
    shared_fields = ("coefficients",)


@set_module("skrkhs.kernels")
class PeriodicSobolev(SpectralKernel):
    """The kernel of periodic splines, k(x, x′) = Σⱼ 2 cos(2π j d / p) / (2π j)^2m.

    The sum over j ≥ 1 is a Bernoulli polynomial in d = x − x′, on one feature. For
    p = 1 its space holds the periodic functions of mean zero, with ‖f‖² = ∫ f⁽ᵐ⁾².
    Its values are small, 1/720 at most for m = 2, so it needs a small alpha.

    Parameters
    ----------
    order : int, default=2
        The order m ≥ 1 of the derivative that is penalized.
    periodicity : float or timedelta, default=1.0
        The period p.
    periodicity_bounds : pair of floats or "fixed", default="fixed"
        The range in which p may be tuned.

    Examples
    --------
    >>> from skrkhs.kernels import PeriodicSobolev
    >>> (24 * PeriodicSobolev(order=1)([[0.0]], [[0.5], [1.0]])).round(4)
    array([[-1.,  2.]])
    """

    hyperparameter_periodicity = tunable("periodicity")

    def __init__(
        self,
        order: int = 2,
        periodicity: float | timedelta = 1.0,
        periodicity_bounds: Bounds = "fixed",
    ) -> None:
        self.order = order
        self.periodicity = periodicity
        self.periodicity_bounds = periodicity_bounds

    def prepare_inputs(
        self, X: Samples, reference: SobolevInputs | None = None
    ) -> SobolevInputs:
        x = as_single_feature(X, self)
        period = _check_period(self)
        coefficients = _compute_sobolev_coefficients(check_count(self.order, "order"))
        return SobolevInputs(compute_angles(x, period) % (2 * np.pi), x, coefficients)

    def compute_block(self, A: SobolevInputs, B: SobolevInputs) -> Array:
        t = np.subtract.outer(A.angles, B.angles)
        np.abs(t, out=t)
        t -= np.pi
        return polyval(np.square(t, out=t), A.coefficients)

    def compute_diagonal(self, A: SobolevInputs) -> Array:
        return np.full(len(A), polyval(np.pi**2, A.coefficients))

    def iter_gradients(self, A: SobolevInputs, B: SobolevInputs) -> Iterator[Array]:
        for _ in self.get_free_indices("periodicity"):
            yield -np.subtract.outer(A.x, B.x) * self._compute_derivative(A, B)

    def compute_input_vjp(self, A: SobolevInputs, B: SobolevInputs, M: Array) -> Array:
        return (M * self._compute_derivative(A, B)).sum(axis=1, keepdims=True)

    def draw_frequencies(self, A: SobolevInputs, sampler: QmcSampler) -> Array:
        harmonics = sampler.rng.zipf(2 * self.order, sampler.n_draws)
        return _draw_signed_frequencies(harmonics, _check_period(self), sampler)

    def supports_capability(self, capability: type, inputs: Any) -> bool:
        if capability is ClosedFormEigenpairs:
            return is_uniform_over_periods(inputs[0], _check_period(self))
        return True

    def compute_eigenpairs(
        self, marginals: list[Measure], n_terms: int
    ) -> list[Factor]:
        exponent = 2.0 * self.order
        first_weight = 2 * (2 * np.pi) ** -exponent
        harmonics = np.arange(1, n_terms // 2 + 2)
        weights = np.append(0, first_weight * harmonics**-exponent)
        trace = first_weight * zeta(exponent)
        return [Factor([0], Harmonics(weights, _check_period(self), trace))]

    def is_stationary(self) -> bool:
        return True

    def _compute_derivative(self, A: SobolevInputs, B: SobolevInputs) -> Array:
        """Return ∂k(aᵢ, bⱼ)/∂aᵢ, of shape (len(A), len(B))."""
        differences = np.subtract.outer(A.angles, B.angles)
        t = abs(differences) - np.pi
        frequency = 2 * np.pi / _check_period(self)
        derivative = polyval(t**2, polyder(A.coefficients))
        return 2 * frequency * np.sign(differences) * t * derivative


def _check_period(kernel: Parameterized) -> float:
    return check_number(kernel.get_numeric_value("periodicity"), "periodicity")


def _compute_sobolev_coefficients(order: int) -> Array:
    """Return the kernel's coefficients as a polynomial in (|angle difference| − π)².

    For m = ``order``, coefficient j ≤ m is −2 (−1)^j η(2m − 2j) / ((2j)! (2π)^2m),
    where η is the Dirichlet eta function.
    """
    powers = np.arange(order + 1)
    s = 2.0 * (order - powers)
    zeta_values = np.where(s > 0, zeta(np.maximum(s, 2)), -0.5)
    eta = (1 - 2 ** (1 - s)) * zeta_values
    unscaled = -2 * eta * (-1.0) ** powers / factorial(2 * powers)
    return unscaled * (2 * np.pi) ** (-2.0 * order)


def _draw_signed_frequencies(
    harmonics: Array, period: float, sampler: QmcSampler
) -> Array:
    """Return ±2π j / p as a column. Products of kernels need the random signs."""
    signs = sampler.rng.choice([-1, 1], sampler.n_draws)
    return (2 * np.pi * signs * harmonics / period)[:, None]
