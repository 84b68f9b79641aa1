"""Exponential and Matérn functions of a distance, without overflow or cancellation."""

from functools import cache, lru_cache

import numpy as np
from numpy.polynomial import Polynomial
from scipy.interpolate import CubicSpline
from scipy.special import gammaln, kve

from .._compiled.elementary import exp, negative, sqrt
from .._compiled.profile import Profile
from .._typing import Array

#: Above this order, K_ν overflows at small distances and Debye's series is accurate.
MAX_BESSEL_ORDER = 30
#: The number of correction terms with which that series reaches float64 accuracy.
N_DEBYE_TERMS = 8
#: Above this argument, the Matérn function of such an order underflows to 0.
MAX_BESSEL_ARGUMENT = 1000
#: The grid in log z on which a cubic spline interpolates log K_ν to float64 accuracy.
TABLE_START, TABLE_STEP, TABLE_INTERVALS = -14, 2**-10, 21 * 2**10


def _evaluate_matern_1_2(z_squared: Array) -> Array:
    return exp(negative(sqrt(z_squared)))


def _evaluate_matern_3_2(z_squared: Array) -> Array:
    z = sqrt(z_squared)
    polynomial = z + 1.0
    polynomial *= exp(negative(z))
    return polynomial


def _evaluate_matern_5_2(z_squared: Array) -> Array:
    z = sqrt(z_squared)
    polynomial = z * (1.0 / 3.0)
    polynomial += 1.0
    polynomial *= z
    polynomial += 1.0
    polynomial *= exp(negative(z))
    return polynomial


#: exp(−x).
decay = Profile(exp, scale=-1.0)
#: exp(−s² / 2), as a function of s².
GAUSSIAN_PROFILE = Profile(exp, scale=-0.5)
#: The orders ν for which M_ν has a closed form, and that form as a function of z².
MATERN_FORMULAS = {
    0.5: _evaluate_matern_1_2,
    1.5: _evaluate_matern_3_2,
    2.5: _evaluate_matern_5_2,
}


def compute_matern(z_squared: Array, nu: float) -> Array:
    """Return M_ν(z) = 2^(1−ν) z^ν K_ν(z) / Γ(ν). It may overwrite ``z_squared``."""
    if nu in MATERN_FORMULAS:
        return Profile(MATERN_FORMULAS[nu])(z_squared)
    z = sqrt(z_squared)
    if nu > MAX_BESSEL_ORDER:
        return _compute_matern_by_debye(z, nu)
    # K_ν overflows only at and next to z = 0, where M_ν is 1.
    return np.fmin(_compute_bessel_term(z, nu, order=nu), 1)


def compute_matern_slope(z_squared: Array, nu: float) -> Array:
    """Return −M_ν′(z) / z, or 0 where that is infinite. It may overwrite its input."""
    if nu > 1:
        values = compute_matern(z_squared, nu - 1)
        return np.multiply(values, 1 / (2 * nu - 2), out=values)
    z = sqrt(z_squared)
    if nu == 0.5:
        z[z == 0] = np.inf
        return np.divide(decay(z.copy()), z, out=z)
    return np.nan_to_num(_compute_bessel_term(z, nu, order=nu - 1), posinf=0)


def _compute_bessel_term(z: Array, nu: float, order: float) -> Array:
    """Return 2^(1−ν) z^order K_order(z) / Γ(ν), evaluated in log space."""
    z = np.minimum(z, MAX_BESSEL_ARGUMENT)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        if z.size < 2 * TABLE_INTERVALS:  # building the table would cost more
            logarithm = _compute_log_bessel(z, order) - z
        else:
            logarithm = _interpolate_log_bessel(z, order) - z
        return np.exp(logarithm + ((1 - nu) * np.log(2) - gammaln(nu)))


def _compute_log_bessel(z: Array, order: float) -> Array:
    """Return log(z^order K_order(z) e^z), which is smooth in log z."""
    return order * np.log(z) + np.log(kve(order, z))


@lru_cache(16)
def _build_bessel_table(order: float) -> Array:
    """Return the cubic spline coefficients, of shape (4, TABLE_INTERVALS)."""
    knots = np.arange(TABLE_INTERVALS + 1)
    values = _compute_log_bessel(np.exp(TABLE_START + TABLE_STEP * knots), order)
    return CubicSpline(knots, values).c


def _interpolate_log_bessel(z: Array, order: float) -> Array:
    """Return `_compute_log_bessel` from the uniform spline, by Horner's rule."""
    offsets = (np.log(z) - TABLE_START) / TABLE_STEP
    is_below_table = offsets < 0
    offsets[is_below_table] = 0
    knot_indices = offsets.astype(np.intp)
    offsets -= knot_indices
    values = np.zeros(z.shape)
    for coefficients in _build_bessel_table(order):
        values *= offsets
        values += coefficients.take(knot_indices)
    values[is_below_table] = _compute_log_bessel(z[is_below_table], order)
    return values


@cache
def _build_debye_polynomials() -> list[Polynomial]:
    """Return the polynomials uₖ(p) of Debye's expansion (DLMF 10.41.9)."""
    p = Polynomial([0, 1])
    polynomials = [Polynomial([1])]
    for _ in range(N_DEBYE_TERMS):
        u = polynomials[-1]
        derivative_term = p**2 * (1 - p**2) * u.deriv() / 2
        polynomials.append(derivative_term + ((1 - 5 * p**2) * u).integ() / 8)
    return polynomials


def _compute_matern_by_debye(z: Array, nu: float) -> Array:
    """Return M_ν(z) by the uniform expansion of K_ν for large ν (DLMF 10.41.4)."""
    terms = (u * (-1 / nu) ** k for k, u in enumerate(_build_debye_polynomials()))
    series = sum(terms, Polynomial([0]))
    t_squared = (z / nu) ** 2
    q = np.sqrt(1 + t_squared)
    q_minus_one = t_squared / (1 + q)
    exponential = decay(nu * (q_minus_one - np.log1p(q_minus_one / 2)))
    return exponential * series(1 / q) / (series(1.0) * np.sqrt(q))
