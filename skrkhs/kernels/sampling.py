"""Randomized quasi-Monte Carlo (QMC) sampling of spectral measures."""

import numpy as np
from scipy.special import gammaincinv, ndtri
from scipy.stats import qmc

from .._typing import Array

#: In more dimensions, a Latin hypercube is as accurate as Sobol points, and cheaper.
MAX_SOBOL_DIMENSION = 32
#: Sobol points give normal vectors of lower error than orthogonal directions up to this
#: dimension d, given at least `MIN_SOBOL_DENSITY` · d² draws.
MAX_SOBOL_NORMAL_DIMENSION = 10
MIN_SOBOL_DENSITY = 3
#: The number of mutually orthogonal directions, which bounds the cost of each QR.
MAX_ORTHOGONAL_BLOCK_SIZE = 512
#: At this ratio of columns to rows, a Gaussian matrix has a condition number near 6.
MIN_CHOLESKY_QR_ASPECT_RATIO = 2
#: Uniform variates are at least this far from 0 and 1, so that quantiles are finite.
UNIFORM_MARGIN = 2.0**-53
#: The number of mantissa bits in float64, and so the resolution of Sobol points.
SOBOL_BITS = 52


class QmcSampler:
    """A generator of ``n_draws`` variates per call, in arrays with one row per draw.

    Each draw has the stated distribution and separate calls are independent, so
    estimates are unbiased. The draws of one call are stratified, to reduce variance.
    """

    def __init__(self, n_draws: int, rng: np.random.RandomState) -> None:
        self.n_draws = int(n_draws)
        self.rng = rng

    def draw_uniform(self, dimension: int) -> Array:
        """Return points in the open unit cube, of shape (n_draws, dimension)."""
        if dimension > MAX_SOBOL_DIMENSION:
            # qmc.LatinHypercube would give other points for the same random_state.
            keys, offsets = self.rng.random_sample((2, self.n_draws, dimension))
            points = (keys.argsort(axis=0) + offsets) / self.n_draws
        else:
            points = draw_sobol_points(self.n_draws, dimension, self.rng.randint(2**31))
        return self.rng.permutation(points.clip(UNIFORM_MARGIN, 1 - UNIFORM_MARGIN))

    def draw_gamma(self, shape: float) -> Array:
        """Return gamma variates with mean 1, in an array of shape (n_draws, 1)."""
        return gammaincinv(shape, self.draw_uniform(1)) / shape

    def draw_normal(self, dimension: int) -> Array:
        """Return standard normal vectors, of shape (n_draws, dimension).

        They are transformed Sobol points in few dimensions. Otherwise they are
        orthogonal random features: Haar-distributed directions with chi-distributed
        norms.
        """
        is_dense = self.n_draws >= MIN_SOBOL_DENSITY * dimension**2
        if dimension <= MAX_SOBOL_NORMAL_DIMENSION and is_dense:
            return ndtri(self.draw_uniform(dimension))
        block_size = min(dimension, self.n_draws, MAX_ORTHOGONAL_BLOCK_SIZE)
        n_blocks = -(-self.n_draws // block_size)
        blocks = self.rng.standard_normal((n_blocks, dimension, block_size))
        vectors = orthonormalize_rows(blocks.mT).reshape(-1, dimension)[: self.n_draws]
        vectors *= np.sqrt(dimension * self.draw_gamma(dimension / 2))
        return self.rng.permutation(vectors)

    def draw_cauchy(self, dimension: int) -> Array:
        """Return independent standard Cauchy variates: (n_draws, dimension)."""
        return np.tan(np.pi * (self.draw_uniform(dimension) - 0.5))


def orthonormalize_rows(blocks: Array) -> Array:
    """Return the Gram-Schmidt vectors of the rows of each Gaussian random matrix.

    ``blocks`` has shape (n_blocks, n_rows, dimension). Such a matrix A is well
    conditioned if it is wide, so that L⁻¹ A with L Lᵀ = A Aᵀ (Cholesky QR) is accurate.
    That is several times as fast as Householder QR.
    """
    _, n_rows, dimension = blocks.shape
    if dimension >= MIN_CHOLESKY_QR_ASPECT_RATIO * n_rows:
        return np.linalg.inv(np.linalg.cholesky(blocks @ blocks.mT)) @ blocks
    Q, R = np.linalg.qr(blocks.mT)
    Q *= np.sign(R.diagonal(axis1=1, axis2=2))[:, None]
    return Q.mT


def find_quantile_indices(masses: Array, quantiles: Array) -> Array:
    """Return the inverse CDF of a discrete distribution with unnormalized masses."""
    cumulative = np.cumsum(masses)
    return np.searchsorted(cumulative, quantiles * cumulative[-1])


def draw_sobol_points(n_points: int, dimension: int, seed: int) -> Array:
    """Return scrambled Sobol points in the unit cube: (n_points, dimension)."""
    engine = qmc.Sobol(dimension, bits=SOBOL_BITS, seed=seed)
    return engine.random_base2((n_points - 1).bit_length())[:n_points]
