"""Short sums of Gaussians that approximate a radial kernel on a range of distances."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammainccinv, gammaincinv, softmax

from .._typing import EPS, Array

# The quadrature step in log u for one digit, in standard deviations of log u.
_QUADRATURE_STEP = 1.4
# The quadrature that is compressed has this many more digits than the result.
_GUARD_DIGITS = 2
# The grid of squared distances: its step in the logarithm, and its uniform points.
_LOG_GRID_STEP, _N_UNIFORM_POINTS = 0.25, 48
# A tolerance that this many components miss is below the projection's round-off error.
_MAX_RANK = 80


class ScaleMixture(NamedTuple):
    """The profile k(r) = Σ weights exp(−precisions r² / 2). Both are positive."""

    weights: Array
    precisions: Array

    def evaluate_components(self, squared_distances: Array) -> Array:
        """Return the Gaussians, of shape (n_distances, n_components)."""
        return np.exp(np.outer(squared_distances, -self.precisions / 2))

    def evaluate_profile(self, squared_distances: Array) -> Array:
        """Return k(r), of shape (n_distances,)."""
        return self.evaluate_components(squared_distances) @ self.weights


def approximate_gamma_mixture(
    shape: float, power: int, max_squared_distance: float, tolerance: float
) -> ScaleMixture:
    """Return E exp(−p r² / 2) for p = (u / shape)^power and u ~ Gamma(shape).

    That is the Matérn profile if ``power`` is −1, and the rational quadratic one if it
    is 1. The absolute error is about ``tolerance`` at most, for r² up to
    ``max_squared_distance``. The trapezoidal rule in log u is accurate at all
    distances, and `_compress_mixture` shortens it.
    """
    tail = max(tolerance / 10**_GUARD_DIGITS, EPS)
    n_digits = -np.log10(tail)
    start, stop = np.log([gammaincinv(shape, tail), gammainccinv(shape, tail)])
    step = _QUADRATURE_STEP / np.sqrt(n_digits * (shape + n_digits / 12))
    log_ratios = np.arange(start, stop + step / 2, step) - np.log(shape)
    weights = softmax(shape * (log_ratios - np.expm1(log_ratios)))
    mixture = ScaleMixture(weights, np.exp(power * log_ratios))
    return _compress_mixture(mixture, max(max_squared_distance, EPS), tolerance)


def _compress_mixture(
    mixture: ScaleMixture, max_squared_distance: float, tolerance: float
) -> ScaleMixture:
    """Return the shortest Galerkin projection within ``tolerance``, or the mixture.

    With b = √weights and P = diag(precisions), k(r) = ‖exp(−P r² / 4) b‖². The leading
    right singular vectors V of these vectors on a grid (proper orthogonal
    decomposition) reduce b to Vᵀ b, and (P + shift)⁻¹ to Vᵀ (P + shift)⁻¹ V, whose
    eigenpairs give the new components. The inverse keeps the largest precisions from
    dominating.
    """
    weights, precisions = mixture
    log_max = np.log(max_squared_distance)
    log_min = -np.log(precisions.max()) - 1
    grid = np.append(
        np.exp(np.arange(log_min, log_max, _LOG_GRID_STEP)),
        np.linspace(0, max_squared_distance, _N_UNIFORM_POINTS),
    )
    components = mixture.evaluate_components(grid)
    expected = components @ weights
    Vt = np.linalg.svd(np.sqrt(components * weights), full_matrices=False).Vh
    shift = 2 / max_squared_distance
    resolvent, amplitudes = (Vt / (precisions + shift)) @ Vt.T, Vt @ np.sqrt(weights)
    bounds = 1 / (precisions.max() + shift), 1 / (precisions.min() + shift)
    for rank in range(1, min(len(Vt), _MAX_RANK)):
        eigenvalues, eigenvectors = np.linalg.eigh(resolvent[:rank, :rank])
        compressed = ScaleMixture(
            np.square(amplitudes[:rank] @ eigenvectors),
            np.maximum(1 / eigenvalues.clip(*bounds) - shift, precisions.min()),
        )
        if abs(compressed.evaluate_profile(grid) - expected).max() <= tolerance:
            return compressed
    return mixture
