"""The Rademacher bound on a classifier's error rate, from its training margins."""

from dataclasses import dataclass

import numpy as np

from .._persistence import Record
from .._typing import Array

# Fitted norms are rounded up to 2**(j / _GRID_POINTS_PER_OCTAVE), for an integer j.
_GRID_POINTS_PER_OCTAVE = 4
_MIN_GRID_VALUE = 2.0**-30


@dataclass(frozen=True, eq=False, kw_only=True)
class MarginStatistics(Record, kind="margin_statistics"):
    """The quantities of a fit on which the margin bound depends.

    Attributes
    ----------
    margins, counts : ndarray of shape (n_margins,)
        The training margins, and the total sample weight of each.
    kernel_trace : float
        The weighted sum of k(x, x) over the training samples.
    function_norm : float
        The joint norm of all functions, or its bound if ``is_norm_fixed``.
    is_norm_fixed : bool
        Whether ``function_norm`` is independent of the training data.
    has_intercept : bool
        Whether intercepts were fitted.
    intercept_norm : float
        Their Euclidean norm.
    contraction_factor : float
        The factor by which multiple outputs increase the Rademacher complexity.
    """

    margins: Array
    counts: Array
    kernel_trace: float
    function_norm: float
    is_norm_fixed: bool
    has_intercept: bool
    intercept_norm: float
    contraction_factor: float

    def compute_bound(self, delta: float, margin: float) -> float:
        """Return a bound on the error rate that holds with probability 1 − delta."""
        n_samples, function_norm = self.counts.sum(), self.function_norm
        if not self.is_norm_fixed:
            function_norm, delta_fraction = _round_up_to_grid(function_norm)
            delta *= delta_fraction
        complexity = function_norm * np.sqrt(self.kernel_trace) / n_samples
        if self.has_intercept:
            intercept_norm, delta_fraction = _round_up_to_grid(self.intercept_norm)
            delta *= delta_fraction
            complexity += intercept_norm / np.sqrt(n_samples)
        ramp_risk = self.counts @ np.clip(1 - self.margins / margin, 0, 1) / n_samples
        complexity_term = 2 * self.contraction_factor * complexity / margin
        confidence_term = 3 * np.sqrt(np.log(2 / delta) / (2 * n_samples))
        return float(ramp_risk + complexity_term + confidence_term)


def compute_margins(scores: Array, y_encoded: Array) -> Array:
    """Return each sample's score for its class minus its largest other score."""
    is_true_class = y_encoded[:, None] == np.arange(scores.shape[1])
    return scores[is_true_class] - np.where(is_true_class, -np.inf, scores).max(axis=1)


def compute_contraction_factor(n_classes: int, is_one_vs_one: bool) -> float:
    """Return the factor of Maurer's vector contraction inequality, or 1 if binary.

    It is √2, times the root of the number of scores that a margin depends on, times
    the margin's Lipschitz constant: 1 for one-vs-one, and otherwise √2.
    """
    if n_classes == 2:
        return 1.0
    return (2 * (n_classes - 1) if is_one_vs_one else 4 * n_classes) ** 0.5


def _round_up_to_grid(value: float) -> tuple[float, float]:
    """Return the next point of a fixed grid, and the fraction of delta assigned to it.

    The fractions sum to less than 1, so the union bound covers all grid points.
    """
    index = np.ceil(_GRID_POINTS_PER_OCTAVE * np.log2(max(value, _MIN_GRID_VALUE)))
    delta_fraction = 1 / (2 * (abs(index) + 1) * (abs(index) + 2))
    return 2 ** (index / _GRID_POINTS_PER_OCTAVE), delta_fraction
