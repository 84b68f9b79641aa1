"""The signal and noise scales of a ridge fit, read as a Gaussian process."""

import numpy as np

from ..._linalg import qr
from ..._linalg.dense import compute_column_dots
from ..._runtime import backend
from ..._typing import EPS, Array
from ..base import ObjectiveTerms, compute_column_norms, compute_column_units

#: Replaces alpha=0 where no rounding error bounds alpha from below.
MIN_ALPHA = 1e-300
# The rounding level of alpha, as a multiple of √n_samples · w k(x, x).
_ALPHA_RTOL = 4 * EPS


def estimate_amplitudes(
    terms: ObjectiveTerms, replicate_norm: Array | float, dof: float, n_samples: float
) -> tuple[Array, Array]:
    """Return the restricted maximum likelihood estimates of σ and σ √α, per target.

    σ² = (objective + replicate_norm²) / (dof · (α + residual_trace / n_samples)),
    where ``replicate_norm²`` is the weighted sum of squares within duplicate samples.
    """
    sqrt_alpha = np.sqrt(terms.alpha)
    error_norm = np.hypot(terms.residual_norm, replicate_norm)
    sqrt_noise = np.sqrt(terms.alpha + terms.residual_trace / n_samples)
    noise_fraction, sqrt_dof = sqrt_alpha / sqrt_noise, max(dof, 1) ** 0.5
    with np.errstate(over="ignore"):  # σ is unbounded as α tends to 0 on noisy y
        total = np.hypot(error_norm / sqrt_noise, noise_fraction * terms.function_norm)
    sqrt_objective = np.hypot(error_norm, sqrt_alpha * terms.function_norm)
    return total / sqrt_dof, noise_fraction * sqrt_objective / sqrt_dof


def compute_dual_terms(y: Array, coef: Array, alpha: Array | float) -> ObjectiveTerms:
    """Return the terms for c = (K + α W⁻¹)⁻¹ y. Both are (n_samples, n_targets)."""
    units = compute_column_units(y)
    divisors = backend.move_like(units, y)
    products = compute_column_dots(y / divisors, coef / divisors)
    norms = units * np.sqrt(np.maximum(products, 0))
    return ObjectiveTerms(np.zeros(len(norms)), norms, alpha)


def clip_gram_alpha(alpha: Array, diagonal: Array, weights: Array) -> Array:
    """Raise alpha to the rounding level of a Cholesky factor of K + α W⁻¹."""
    min_alpha_per_weight = (
        _ALPHA_RTOL * len(weights) ** 0.5 * (abs(diagonal).max() or 1)
    )
    if alpha.min() >= min_alpha_per_weight * weights.max():  # the median is slow
        return alpha
    return np.maximum(alpha, min_alpha_per_weight * np.median(weights))


def clip_landmark_alpha(
    terms: ObjectiveTerms, y: Array, weights: Array, trace: float, n_samples: float
) -> ObjectiveTerms:
    """Raise alpha above the rounding error of ``residual_trace / n_samples``.

    ``trace`` is Σ w k(x, x). The added penalty counts the function's norm only up to
    that of a signal as large as y: any excess is noise, which it would suppress.
    """
    min_alpha = max(_ALPHA_RTOL * trace / n_samples**0.5, MIN_ALPHA)
    if np.min(terms.alpha) >= min_alpha:
        return terms
    alpha = np.maximum(terms.alpha, min_alpha)
    max_norm = compute_column_norms(y, weights) * (n_samples / (trace or 1)) ** 0.5
    fraction = terms.alpha / alpha
    function_norm = np.hypot(
        np.sqrt(fraction) * terms.function_norm,
        np.sqrt(1 - fraction) * np.minimum(terms.function_norm, max_norm),
    )
    return terms._replace(function_norm=function_norm, alpha=alpha)


def compute_min_penalties(
    squared_norms: Array, n_samples: int, n_columns: int
) -> Array:
    """Return per feature the least alpha that a QR factor of n_columns resolves."""
    rank_rtol = qr.compute_rank_rtol(n_samples, n_columns)
    return (rank_rtol**2 * squared_norms).clip(MIN_ALPHA)
