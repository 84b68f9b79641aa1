"""Scalar versions of the `elementary` functions, which LLVM can vectorize.

A call to the C library's ``exp`` or ``log1p`` would keep a loop scalar, so these are
branch-free polynomials. They are accurate to about one unit in the last place. The
upper-case constants are those of float64; `FLOAT32_CONSTANTS` replaces them.
"""

from typing import Any

import numpy as np

from . import elementary

FLOAT: Any = np.float64
INTEGER: Any = np.int64
MANTISSA_BITS = 52
EXPONENT_BIAS = 1023
MIN_EXPONENT = elementary.MIN_EXPONENT
MIN_FLOAT32_EXPONENT = -40.0
N_POWER_BITS = elementary.N_POWER_BITS
MIN_NORMAL = 1e-300
#: The lower bound of each factor of the ANOVA product, since gradients divide by it.
#: It is far above the value at which `exp` becomes 0.
MIN_FACTOR = 1e-120
#: Distances are capped at this, so that a polynomial times exp(−d) is never inf · 0.
MAX_DISTANCE = 1e150
#: Adding this rounds a number to an integer, which lands in the low mantissa bits.
ROUNDING_SHIFT = 1.5 * 2.0**52
#: The leading bits of log 2, whose product with an exponent is exact, and the rest.
LOG2_HEAD, LOG2_TAIL = 0.6931471803691238, 1.9082149292705877e-10
#: exp(r) for abs(r) ≤ log(2) / 2: its Taylor series, economized to degree 11 by
#: Chebyshev polynomials. The rows hold the degrees 8 to 11, 4 to 7 and 0 to 3.
EXP_COEFFICIENTS: Any = (
    (
        2.4801521299750923e-05,
        2.755725540441763e-06,
        2.7620086491464503e-07,
        2.5105215165633446e-08,
    ),
    (
        0.04166666666662413,
        0.008333333333326136,
        0.001388888891721154,
        0.00019841269874817515,
    ),
    (1.0, 1.0, 0.5000000000000001, 0.1666666666666667),
)
#: The Taylor coefficients of (atanh(s) / s − 1) / s², in descending powers of s².
ATANH_COEFFICIENTS: Any = tuple(1 / degree for degree in range(21, 1, -2))

FLOAT32_CONSTANTS = {
    "FLOAT": np.float32,
    "INTEGER": np.int32,
    "MANTISSA_BITS": 23,
    "EXPONENT_BIAS": 127,
    "MIN_EXPONENT": MIN_FLOAT32_EXPONENT,
    "MIN_NORMAL": 1e-37,
    "MIN_FACTOR": 1e-18,
    "MAX_DISTANCE": 1e18,
    "ROUNDING_SHIFT": 1.5 * 2.0**23,
    "LOG2_HEAD": 0.693359375,
    "LOG2_TAIL": -2.12194440e-4,
    "EXP_COEFFICIENTS": EXP_COEFFICIENTS[1:],
    "ATANH_COEFFICIENTS": ATANH_COEFFICIENTS[-4:],
}


def get_min_exponent(dtype: type) -> float:
    """Return the argument below which `exp` is 0 in a loop of this precision."""
    return MIN_FLOAT32_EXPONENT if dtype is np.float32 else MIN_EXPONENT


def exp(x: float) -> float:
    """Return exp(x) for x ≤ 0, as 2ᵏ exp(r) with r = x − k log 2 (Cody and Waite)."""
    clipped = x if x > MIN_EXPONENT else MIN_EXPONENT
    shifted = clipped * 1.4426950408889634 + ROUNDING_SHIFT
    k = shifted - ROUNDING_SHIFT
    r = (clipped - k * LOG2_HEAD) - k * LOG2_TAIL
    # Estrin's scheme has half the latency of Horner's, which limits this loop.
    r_squared = r * r
    c0, c1, c2, c3 = EXP_COEFFICIENTS[0]
    series = (c0 + c1 * r) + r_squared * (c2 + c3 * r)
    for c0, c1, c2, c3 in EXP_COEFFICIENTS[1:]:
        cubic = (c0 + c1 * r) + r_squared * (c2 + c3 * r)
        series = cubic + series * (r_squared * r_squared)
    exponent_bits = (FLOAT(shifted).view(INTEGER) + EXPONENT_BIAS) << MANTISSA_BITS
    value = series * INTEGER(exponent_bits).view(FLOAT)
    return value if x > MIN_EXPONENT else 0.0


def log1p(x: float) -> float:
    """Return log(1 + x), as k log 2 + 2 atanh((m − 1) / (m + 1)) for 1 + x = 2ᵏ m."""
    u = max(1.0 + x, MIN_NORMAL)
    # The factor √2 puts m between 1 / √2 and √2.
    biased_k = FLOAT(u * 1.4142135623730951).view(INTEGER) >> MANTISSA_BITS
    m = u * INTEGER((2 * EXPONENT_BIAS - biased_k) << MANTISSA_BITS).view(FLOAT)
    shifted_k = INTEGER(FLOAT(ROUNDING_SHIFT).view(INTEGER) + biased_k - EXPONENT_BIAS)
    k = shifted_k.view(FLOAT) - ROUNDING_SHIFT
    s = (m - 1.0) / (m + 1.0)
    s_squared = s * s
    series = ATANH_COEFFICIENTS[0]
    for coefficient in ATANH_COEFFICIENTS[1:]:
        series = series * s_squared + coefficient
    rounding_error = (x - (u - 1.0)) / u
    small_terms = 2.0 * s * s_squared * series + rounding_error + k * LOG2_TAIL
    return k * LOG2_HEAD + (2.0 * s + small_terms)


def sqrt(x: float) -> float:
    """Return √x."""
    return np.sqrt(x)


def negative(x: float) -> float:
    """Return −x."""
    return -x


def reciprocal(x: float) -> float:
    """Return 1 / x."""
    return 1.0 / x


def compute_integer_power(value: float, exponent: float) -> float:
    """Return ``value ** exponent``, in a loop of fixed length that LLVM unrolls."""
    result = 1.0
    for bit in range(N_POWER_BITS - 1, -1, -1):
        result *= result * (value if (int(exponent) >> bit) & 1 else 1.0)
    return result


def minimum(x: float, y: float) -> float:
    """Return the smaller of x and y."""
    return x if x < y else y


#: The replacement of each array function in a compiled loop.
REPLACEMENTS = {
    elementary.exp: exp,
    elementary.log1p: log1p,
    elementary.sqrt: sqrt,
    elementary.negative: negative,
    elementary.reciprocal: reciprocal,
    elementary.compute_integer_power: compute_integer_power,
    elementary.minimum: minimum,
}
