"""State-space models of the kernels that are Gauss-Markov covariances."""

from math import factorial
from typing import NamedTuple

import numpy as np
from scipy.special import gammainc

from .._arrays.distances import ScaledInputs
from .._typing import Array

#: Scaled time steps are clipped here: exp(−s) is negligible, and not yet subnormal.
MAX_SCALED_STEP = 150


class StateSpaceModel(NamedTuple):
    """The linear stochastic differential equation (d/dt + rate)^order f = white noise.

    The state z has ``order`` entries, with f first. Over a time step it becomes Φ z
    plus noise with covariance Q. If ``rate`` is 0, this is integrated Brownian motion
    with z = 0 at time 0, and negative times belong to an independent copy that runs
    backward. Otherwise it is the stationary Matérn process with variance ``amplitude``.
    """

    times: Array  # of shape (n_samples,)
    order: int
    rate: float = 0.0
    amplitude: float = 1.0

    @property
    def origin(self) -> float:
        """The time at which the state is known to be 0."""
        return -np.inf if self.rate else 0.0

    def compute_steps(self) -> tuple[Array, Array, int]:
        """Return the sort order of ``times``, their time deltas, and ``n_backward``.

        The ``n_backward`` times below ``origin`` come first, in descending order.
        The others follow in ascending order. Both runs start from ``origin``.
        """
        order = self.times.argsort(kind="stable")
        times = self.times[order]
        n_backward = int(times.searchsorted(self.origin))
        time_deltas = np.diff(times[n_backward:], prepend=self.origin)
        if n_backward:
            order[:n_backward] = order[:n_backward][::-1]
            backward_deltas = np.diff(-times[:n_backward][::-1], prepend=0)
            time_deltas = np.append(backward_deltas, time_deltas)
        return order, time_deltas, n_backward

    def compute_transitions(self, time_deltas: Array) -> Array:
        """Return Φ, of shape (order, order, len(time_deltas)).

        For a scaled step s, superdiagonal k is sᵏ / k!, times exp(−s) if ``rate`` > 0.
        """
        s, order = self._scale_steps(time_deltas), self.order
        transitions = np.zeros((order, order, len(s)))
        term = np.exp(-s) if self.rate else 1
        for k in range(order):
            transitions[range(order - k), range(k, order)] = term
            term = term * s / (k + 1)
        return transitions

    def compute_process_noise(self, time_deltas: Array) -> Array:
        """Return Q, of shape (order, order, len(time_deltas)).

        It integrates the impulse response, which avoids the cancellation in the usual
        formula Π − Φ Π Φᵀ, where Π is the stationary covariance.
        """
        integrals = self._integrate_powers(self._scale_steps(time_deltas))
        powers = range(self.order - 1, -1, -1)
        covariance = [
            [integrals[a + b] / (factorial(a) * factorial(b)) for b in powers]
            for a in powers
        ]
        return self.amplitude * np.array(covariance)

    def compute_typical_step(self) -> tuple[float, float]:
        """Return the median step between distinct times, and its noise variance."""
        time_deltas = np.diff(np.unique(self.times))
        median = np.median(time_deltas if len(time_deltas) else [0.0], keepdims=True)
        return median.item(), self.compute_process_noise(median)[0, 0].item()

    def _scale_steps(self, time_deltas: Array) -> Array:
        if self.rate:
            return np.minimum(self.rate * time_deltas, MAX_SCALED_STEP)
        return time_deltas

    def _integrate_powers(self, s: Array) -> list[Array]:
        """Return ∫₀ˢ uᵏ w(u) du for k from 0 to 2 ``order`` − 2.

        If ``rate`` is 0, w = 1. Otherwise w is proportional to exp(−2u), normalized to
        unit stationary variance, and the integrals are incomplete gamma functions.
        """
        max_power = 2 * self.order - 2
        if not self.rate:
            return [s ** (k + 1) / (k + 1) for k in range(max_power + 1)]
        x = 2 * s
        exponential = np.exp(-x)
        # The downward recurrence adds positive terms, so it has no cancellation.
        gamma_values = [gammainc(max_power + 1, x) if max_power else -np.expm1(-x)]
        for k in range(max_power, 0, -1):
            gamma_values.insert(0, gamma_values[0] + x**k / factorial(k) * exponential)
        normalization = factorial(self.order - 1) ** 2 / factorial(max_power)
        return [
            normalization * factorial(k) * 2 ** (max_power - k) * value
            for k, value in enumerate(gamma_values)
        ]


def has_matern_model(A: ScaledInputs, nu: float) -> bool:
    """Return whether ``nu`` is 0.5, 1.5 or 2.5, and A has one active NumPy feature."""
    return (
        nu in (0.5, 1.5, 2.5)
        and isinstance(A.X, np.ndarray)
        and bool(np.count_nonzero(A.scaling.mantissa) == 1)
    )


def build_matern_model(A: ScaledInputs, nu: float) -> StateSpaceModel:
    """Return the model of a Matérn kernel. It requires `has_matern_model`."""
    (feature,) = np.flatnonzero(A.scaling.mantissa)
    rate = A.scaling.mantissa[feature] * (2 * nu) ** 0.5
    return StateSpaceModel(A.X[:, feature], int(nu + 0.5), rate)
