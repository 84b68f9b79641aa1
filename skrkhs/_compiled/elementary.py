"""The elementary functions in which kernel profiles are written.

A profile that uses only arithmetic, float literals and these functions is valid on
an array of any library and, once compiled, on a scalar. The versions here serve
arrays; `scalar` has the ones that replace them in a compiled loop.
"""

import math
from typing import Any

import numpy as np

from .._runtime import backend

#: exp is 0 below this. Products of smaller values would be subnormal, and slow.
MIN_EXPONENT = -345.0
#: The exponent of a compiled `compute_integer_power` has at most this many bits.
N_POWER_BITS = 6


def exp(x: Any) -> Any:
    """Return exp(x) for x ≤ 0, or 0 where that is below 1e-150. It overwrites x."""
    ufuncs = backend.get_ufuncs(x)
    if backend.compute_min(x) > MIN_EXPONENT:
        return ufuncs.exp(x, out=x)
    ufuncs.exp(ufuncs.clip(x, MIN_EXPONENT, np.inf, out=x), out=x)
    x -= math.exp(MIN_EXPONENT)
    return x


def log1p(x: Any) -> Any:
    """Return log(1 + x) for x > −1. It overwrites x."""
    return backend.get_ufuncs(x).log1p(x, out=x)


def sqrt(x: Any) -> Any:
    """Return √x, for an x that may have rounded below 0. It overwrites x."""
    ufuncs = backend.get_ufuncs(x)
    return ufuncs.sqrt(ufuncs.abs(x, out=x), out=x)


def negative(x: Any) -> Any:
    """Return −x. It overwrites x."""
    return backend.get_ufuncs(x).negative(x, out=x)


def reciprocal(x: Any) -> Any:
    """Return 1 / x. It overwrites x."""
    return backend.get_ufuncs(x).divide(1, x, out=x)


def minimum(x: Any, y: Any) -> Any:
    """Return the smaller of x and y. It overwrites x."""
    return backend.get_ufuncs(x).minimum(x, y, out=x)


def compute_integer_power(values: Any, exponent: float) -> Any:
    """Return ``values ** exponent`` by repeated squaring, which is faster than pow."""
    if exponent == 1:
        return values
    result = backend.get_namespace(values).square(
        compute_integer_power(values, exponent // 2)
    )
    if exponent % 2:
        result *= values
    return result
