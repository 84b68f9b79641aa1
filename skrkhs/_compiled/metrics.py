"""How two samples are compared in one feature, as scalar functions for the loops.

``a`` and ``b`` are pairs, whose second entry only the ANOVA metrics read.
"""

from collections.abc import Callable
from typing import NamedTuple

from .elementary import exp
from .scalar import MIN_FACTOR

type Pair = tuple[float, float]


class Metric(NamedTuple):
    """A distance or a product over the features.

    Attributes
    ----------
    combine : callable
        Takes ``(total, a, b, weight)``, and returns the total with this feature.
    initial : float
        The total of no features: 0 for a distance, and 1 for a product.
    differentiate : callable
        Takes ``(m, a, b, weight)``. Returns m times the derivative in a, and m times
        that in the logarithm of the weight. For a product, these are the derivatives
        of its logarithm.
    cost : float
        The nanoseconds for each feature and pair of samples on the array path.
    """

    combine: Callable[[float, Pair, Pair, float], float]
    initial: float
    differentiate: Callable[[float, Pair, Pair, float], Pair]
    cost: float


def _add_squared_difference(total: float, a: Pair, b: Pair, weight: float) -> float:
    difference = a[0] - b[0]
    return total + (weight * difference) * difference


def _differentiate_square(m: float, a: Pair, b: Pair, weight: float) -> Pair:
    difference = a[0] - b[0]
    term = m * weight * difference
    return 2.0 * term, term * difference


def _add_absolute_difference(total: float, a: Pair, b: Pair, weight: float) -> float:
    return total + weight * abs(a[0] - b[0])


def _differentiate_absolute(m: float, a: Pair, b: Pair, weight: float) -> Pair:
    difference = a[0] - b[0]
    term = _apply_sign(m * weight, a[0], b[0])
    return term, term * difference


def _add_mismatch(total: float, a: Pair, b: Pair, weight: float) -> float:
    return total + (weight if a[0] != b[0] else 0.0)


def _differentiate_mismatch(m: float, a: Pair, b: Pair, weight: float) -> Pair:
    return 0.0, (m * weight if a[0] != b[0] else 0.0)


def _multiply_mismatch(total: float, a: Pair, b: Pair, weight: float) -> float:
    # A conditional factor of 1 would compile to a masked store, which is slow on AMD.
    indicator = 1.0 if a[0] == b[0] else 0.0
    return total * (weight if weight > indicator else indicator)


def _differentiate_mismatch_factor(m: float, a: Pair, b: Pair, weight: float) -> Pair:
    return 0.0, (m if a[0] != b[0] else 0.0)


def _apply_sign(value: float, left: float, right: float) -> float:
    """Return ``value * sign(left - right)``."""
    return (value if left > right else 0.0) - (value if left < right else 0.0)


def _compute_anova_factor(decay: float, weight: float) -> float:
    """Return 1 − w + w exp(−|a − b|), given that exponential."""
    return weight * decay + max(1.0 - weight, MIN_FACTOR)


def _differentiate_anova_factor(m: float, decay: float, weight: float) -> Pair:
    """Return m times the derivatives of the factor's log in −|a − b| and in log w."""
    ratio = m * weight / _compute_anova_factor(decay, weight)
    return ratio * decay, ratio * (decay - 1.0)


def _multiply_anova(total: float, a: Pair, b: Pair, weight: float) -> float:
    return total * _compute_anova_factor(exp(-a[1] * abs(a[0] - b[0])), weight)


def _differentiate_anova(m: float, a: Pair, b: Pair, weight: float) -> Pair:
    decay = exp(-a[1] * abs(a[0] - b[0]))
    term, by_weight = _differentiate_anova_factor(m, decay, weight)
    return _apply_sign(term, b[0], a[0]), by_weight


def _multiply_factorized(total: float, a: Pair, b: Pair, weight: float) -> float:
    ratio, inverse = a[0] * b[1], a[1] * b[0]
    return total * _compute_anova_factor(ratio if ratio < inverse else inverse, weight)


def _differentiate_factorized(m: float, a: Pair, b: Pair, weight: float) -> Pair:
    ratio, inverse = a[0] * b[1], a[1] * b[0]
    decay = ratio if ratio < inverse else inverse
    term, by_weight = _differentiate_anova_factor(m, decay, weight)
    return _apply_sign(term, inverse, ratio), by_weight


#: Σ w (a − b)².
SQUARED_EUCLIDEAN = Metric(_add_squared_difference, 0.0, _differentiate_square, 0.05)
#: Σ w |a − b|.
MANHATTAN = Metric(_add_absolute_difference, 0.0, _differentiate_absolute, 0.5)
#: Σ w [a ≠ b].
HAMMING = Metric(_add_mismatch, 0.0, _differentiate_mismatch, 2.0)
#: Π w^[a ≠ b], which is exp(−Σ v [a ≠ b]) for w = exp(−v), with no exponential.
FACTORIZED_HAMMING = Metric(
    _multiply_mismatch, 1.0, _differentiate_mismatch_factor, HAMMING.cost
)
#: Π (1 − w + w exp(−c |a − b|)), from pairs (a, c). Its derivative is in c a.
ANOVA = Metric(_multiply_anova, 1.0, _differentiate_anova, 4.0)
#: The same product from pairs (exp(c a), exp(−c a)), with no exponential in the loop.
#: Its derivative is that of equal samples where c |a − b| is below machine epsilon.
FACTORIZED_ANOVA = Metric(_multiply_factorized, 1.0, _differentiate_factorized, 4.0)
