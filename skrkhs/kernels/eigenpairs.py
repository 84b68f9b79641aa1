"""Closed-form eigenvalues and eigenfunctions, the factors of Mercer expansions.

Format 2 pickles name these classes, but loading one discards their instances.
"""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import newton

from .._typing import EPS, Array
from ..measures import Measure, Uniform

#: The relative tolerance within which an interval is an integer number of periods.
PERIOD_RTOL = 16 * EPS
#: Newton's method starts this far above jπ, below the root and away from the pole at 0.
NEWTON_START_OFFSET = 1e-6
#: Its last step in ω · width. Quadratic convergence leaves a far smaller error.
NEWTON_STEP_TOL = 1e-9
#: Its iteration limit, which allows for the slow start near ω = 0.
NEWTON_MAX_ITER = 200


class Eigenpairs(ABC):
    """The leading λⱼ and φⱼ of a kernel, where each φⱼ varies along one direction."""

    #: The λⱼ, in descending order.
    eigenvalues: Array
    #: The sum of all eigenvalues, including those that are not listed.
    trace: float
    #: The direction in feature space along which `evaluate_derivatives` differentiates.
    direction: Any = 1.0

    @abstractmethod
    def evaluate_eigenfunctions(self, X: Array, n_terms: int) -> Array:
        """Return the first ``n_terms`` φⱼ(x), of shape (n_samples, n_terms)."""

    @abstractmethod
    def evaluate_derivatives(self, X: Array, n_terms: int) -> Array:
        """Return gⱼ(x) with ∇φⱼ(x) = gⱼ(x) `direction`: (n_samples, n_terms)."""


class Factor(NamedTuple):
    """Eigenpairs on a subset of features. Those on disjoint subsets multiply."""

    columns: list[int]
    pairs: Eigenpairs


class Flat(Eigenpairs):
    """The single eigenpair of a constant kernel."""

    def __init__(self, value: float) -> None:
        self.eigenvalues = np.array([float(value)])
        self.trace = value

    def evaluate_eigenfunctions(self, X: Array, n_terms: int) -> Array:
        return np.ones((len(X), 1))

    def evaluate_derivatives(self, X: Array, n_terms: int) -> Array:
        return np.zeros((len(X), 1))


class Harmonics(Eigenpairs):
    """The Fourier eigenpairs of Σⱼ cⱼ cos(2π j (x − x′) / p).

    The measure must satisfy `is_uniform_over_periods`.
    """

    def __init__(self, weights: Array, period: float, trace: float) -> None:
        # The constant, then a cosine and a sine for each harmonic.
        eigenvalues = np.append(weights[0], np.repeat(weights[1:] / 2, 2))
        order = np.argsort(-eigenvalues, kind="stable")
        is_sine = (order > 0) & (order % 2 == 0)
        self.eigenvalues = eigenvalues[order]
        self.trace = trace
        self._period = period
        self._harmonics = (order + 1) // 2
        self._phase_offsets = np.where(is_sine, np.pi / 2, 0)
        self._amplitudes = np.where(order > 0, 2**0.5, 1)

    def evaluate_eigenfunctions(self, X: Array, n_terms: int) -> Array:
        return self._amplitudes[:n_terms] * np.cos(self._compute_phases(X, n_terms))

    def evaluate_derivatives(self, X: Array, n_terms: int) -> Array:
        factors = 2 * np.pi * self._harmonics * self._amplitudes / self._period
        return -factors[:n_terms] * np.sin(self._compute_phases(X, n_terms))

    def _compute_phases(self, X: Array, n_terms: int) -> Array:
        angles = compute_angles(X, self._period)
        return angles * self._harmonics[:n_terms] - self._phase_offsets[:n_terms]


def is_uniform_over_periods(measure: Measure, period: float) -> bool:
    """Return whether a measure is uniform over an integer number of periods."""
    if not isinstance(measure, Uniform):
        return False
    n_periods = measure.width / period
    return abs(n_periods - round(n_periods)) < PERIOD_RTOL * n_periods


def compute_angles(X: Array, periods: Any) -> Array:
    """Return 2π x / p up to a multiple of 2π. ``fmod`` is exact for any finite x."""
    return 2 * np.pi * np.fmod(X, periods) / periods


class Sines(Eigenpairs):
    """The eigenpairs of a first-order Markov kernel, under a uniform measure.

    They are sinusoids with Robin boundary conditions: the tangent at each endpoint
    crosses zero at the distance r outside it, given in ``boundary_lengths``. The
    frequencies solve ω · width − Σ arccot(r ω) = jπ, by Newton's method. A subclass
    defines the eigenvalues, and the extension outside the interval.
    """

    def __init__(
        self, measure: Uniform, boundary_lengths: tuple[float, float], n_terms: int
    ) -> None:
        self._measure = measure
        self._boundary_lengths = np.array(boundary_lengths)[:, None]
        width = measure.width
        target_phases = np.pi * np.arange(n_terms)

        def compute_offsets(omega: Array) -> Array:
            return np.arctan2(1, self._boundary_lengths * omega)

        def compute_residual(omega: Array) -> Array:
            return omega * width - compute_offsets(omega).sum(axis=0) - target_phases

        def compute_derivative(omega: Array) -> Array:
            return width + np.sin(2 * compute_offsets(omega)).sum(axis=0) / (2 * omega)

        # The residual is concave, so the iterates increase monotonically to each root.
        offset = NEWTON_START_OFFSET * min(1, width / (min(boundary_lengths) + width))
        roots = newton(
            compute_residual,
            (target_phases + offset) / width,
            compute_derivative,
            tol=NEWTON_STEP_TOL / width,
            maxiter=NEWTON_MAX_ITER,
        )
        self.frequencies = np.atleast_1d(roots)
        self._phase_offsets = compute_offsets(self.frequencies)[
            0
        ]  # at the lower endpoint
        self._amplitudes = np.sqrt(2 * width / compute_derivative(self.frequencies))

    @abstractmethod
    def evaluate_tail(self, t: Array) -> tuple[Array, Array]:
        """Return φ(x) / φ(endpoint) and its derivative, t boundary lengths out."""

    def evaluate_eigenfunctions(self, X: Array, n_terms: int) -> Array:
        phases, t = self._compute_phases(X, n_terms)
        tail, _ = self.evaluate_tail(t)
        return self._amplitudes[:n_terms] * np.cos(phases) * tail

    def evaluate_derivatives(self, X: Array, n_terms: int) -> Array:
        # The extension is continuously differentiable at the endpoints.
        phases, t = self._compute_phases(X, n_terms)
        _, tail_derivative = self.evaluate_tail(t)
        factors = (self._amplitudes * self.frequencies)[:n_terms]
        return factors * np.sin(phases) * tail_derivative

    def _compute_phases(self, X: Array, n_terms: int) -> tuple[Array, Array]:
        """Return the phases at X clipped to the interval, and t for `evaluate_tail`."""
        clipped = X.clip(self._measure.low, self._measure.high)
        lengths = np.where(clipped > X, *self._boundary_lengths)
        t = np.divide(
            abs(X - clipped), lengths, out=np.zeros(X.shape), where=clipped != X
        )
        phases = (clipped - self._measure.low) * self.frequencies[:n_terms]
        return phases - self._phase_offsets[:n_terms], t
