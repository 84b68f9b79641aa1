"""The random Fourier feature map."""

from functools import cache, cached_property

import numpy as np
from numpy.polynomial import Polynomial

from .._data.samples import as_dense, as_numeric, should_stay_sparse
from .._typing import Array, Samples
from ..kernels.base import Kernel
from .base import Functions

#: On fewer angles than this, one call to ``np.tan`` is faster than two polynomials.
MIN_REDUCED_SIZE = 4096
#: Far larger counts of cycles round to integers, whose reduction would make all angles
#: equal. ``np.tan`` distributes them uniformly, as a heavy-tailed spectrum requires.
MAX_REDUCED_CYCLES = 2.0**45
#: With this many terms of the continued fraction, the angle's error is below 1e-17.
N_FRACTION_TERMS = 11


class Waves(Functions):
    """The features aⱼ cos θⱼ followed by aⱼ sin θⱼ, with θⱼ = ωⱼ·(x − origin) + φⱼ.

    Parameters
    ----------
    kernel : Kernel
        The kernel that the features approximate.
    n_components : int
        The number of features: one cosine for each frequency, and then sines for the
        first frequencies.
    amplitudes : ndarray of shape (n_frequencies,)
        The values aⱼ.
    frequencies : ndarray of shape (n_frequencies, n_features)
        The vectors ωⱼ.
    phases : ndarray of shape (n_frequencies,)
        The values φⱼ.
    origin : ndarray of shape (n_features,)
        A point near the samples, whose subtraction keeps the angles small.
    """

    def __init__(
        self,
        kernel: Kernel,
        n_components: int,
        amplitudes: Array,
        frequencies: Array,
        phases: Array,
        origin: Array,
    ) -> None:
        super().__init__(kernel, n_components, n_components)
        # An input feature whose frequencies are all zero need not be numeric.
        is_active = frequencies.any(axis=0)
        self._active_features = None if is_active.all() else np.flatnonzero(is_active)
        # The unit of angles is one cycle, so that their range reduction is exact.
        self._frequencies = self._select_active(frequencies).T / (2 * np.pi)
        self._phases = phases / (2 * np.pi)
        self._origin = origin[is_active]
        self._amplitudes = amplitudes

    def _select_active(self, X: Samples) -> Samples:
        return X if self._active_features is None else X[:, self._active_features]

    @cached_property
    def _sparse_terms(self) -> tuple[Array, Array]:
        """The frequencies in the layout that SciPy needs, and the phases at x = 0."""
        frequencies = np.ascontiguousarray(self._frequencies)
        return frequencies, self._phases - self._origin @ frequencies

    def _compute_cycles(self, X: Samples) -> Array:
        """Return θ / 2π, of shape (n_samples, n_frequencies)."""
        X = as_numeric(self._select_active(X))
        if should_stay_sparse(X):
            frequencies, phases = self._sparse_terms
            cycles = X @ frequencies
        else:
            phases = self._phases
            cycles = (as_dense(X) - self._origin).dot(self._frequencies)
        cycles += phases
        return cycles

    def fill_values(self, X: Samples, out: Array) -> None:
        cycles, amplitudes = self._compute_cycles(X), self._amplitudes
        n_sines = self.n_outputs - len(amplitudes)
        cosines, sines = out[:, : len(amplitudes)], out[:, len(amplitudes) :]
        is_reduced = (
            cycles.size >= MIN_REDUCED_SIZE
            and max(cycles.max(), -cycles.min()) < MAX_REDUCED_CYCLES
        )
        if is_reduced:  # in float64, which preserves the accuracy of large angles
            cycles -= np.rint(cycles)
        if is_reduced and out.dtype == np.float32:
            angles = cycles.astype(np.float32)
            angles *= 2 * np.pi
            np.cos(angles, out=cosines)
            np.sin(angles[:, :n_sines], out=sines)
            out *= np.append(amplitudes, amplitudes[:n_sines]).astype(np.float32)
            return
        # With tan(θ / 2) = p / q and r = 2 a q / (p² + q²), a cos θ = r q − a and
        # a sin θ = r p.
        if is_reduced:
            p, q = compute_tangent_fraction(cycles)
        else:
            p, q = np.tan(np.pi * cycles), np.ones(1)
        ratios = np.square(p, out=cycles)
        ratios += q * q
        np.divide(q, ratios, out=ratios)
        ratios *= 2 * amplitudes
        np.multiply(ratios[:, :n_sines], p[:, :n_sines], out=sines)
        ratios *= q
        np.subtract(ratios, amplitudes, out=cosines)


def compute_tangent_fraction(x: Array) -> tuple[Array, Array]:
    """Return new p and q for which tan(π x) = p / q, for abs(x) ≤ 1/2.

    NumPy's float64 tangent is scalar on most CPUs. On a large array, a convergent of
    Lambert's continued fraction is three times as fast, and its angle is as accurate.
    """
    squares = np.square(x)
    p, q = (_evaluate_polynomial(terms, squares) for terms in _build_convergent())
    p *= x
    return p, q


@cache
def _build_convergent() -> tuple[Array, Array]:
    """Return the coefficients of P and Q, for tan(π x) ≈ x P(x²) / Q(x²).

    Lambert's continued fraction is tan t = t / (1 − t² / (3 − t² / (5 − …))).
    """
    t_squared = Polynomial([0, np.pi**2])
    numerator, denominator = Polynomial([0]), Polynomial([1])
    for term in range(2 * N_FRACTION_TERMS - 1, 0, -2):
        numerator, denominator = denominator, term * denominator - t_squared * numerator
    return np.multiply(np.pi, numerator.coef), denominator.coef


def _evaluate_polynomial(coefficients: Array, x: Array) -> Array:
    """Apply Horner's rule with one temporary array. The degrees ascend."""
    values = coefficients[-1] * x
    for coefficient in coefficients[-2:0:-1]:
        values += coefficient
        values *= x
    values += coefficients[0]
    return values
