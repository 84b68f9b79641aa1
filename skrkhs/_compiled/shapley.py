"""The compiled loop for the Shapley values of a product of univariate factors."""

from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial.legendre import leggauss

from .._typing import Array
from .jit import compile_loop

#: The centers in a chunk, whose workspace stays in the L1 cache.
CHUNK = 64
#: The quadrature nodes in one pass, which the loop's tuple ``t`` keeps in registers.
N_NODES = 5
#: After one row for each node, the workspace of a pair of factors has two rows for
#: the sample's factors, and two for their Shapley values.
FACTOR_ROW, VALUE_ROW, N_ROWS = N_NODES, N_NODES + 2, N_NODES + 4


def sum_product_values(factors: Array, n_samples: int) -> Array:
    """Return the Shapley values of Πⱼ aⱼ against Πⱼ bⱼ, summed over the background.

    By Owen's multilinear extension, φⱼ = (aⱼ − bⱼ) ∫₀¹ Πₗ≠ⱼ (bₗ + t (aₗ − bₗ)) dt. The
    integrand is a polynomial, so Gauss-Legendre quadrature is exact.

    Parameters
    ----------
    factors : ndarray of shape (n_factors, n_samples + n_background, n_centers)
        The factors a at the samples, followed by the factors b at the background.
    n_samples : int
        The number of samples.

    Returns
    -------
    ndarray of shape (n_factors, n_samples, n_centers)
    """
    n_factors, _, n_centers = factors.shape
    out = np.empty((n_factors, n_samples, n_centers))
    loop = compile_loop(_fill_product_values, np.float64, _make_signature)
    loop(factors, *_make_quadrature(n_factors), out)
    return out


@cache
def _make_quadrature(n_factors: int) -> tuple[Array, Array]:
    """Return nodes in (0, 1) and their weights, each of shape (n_passes, N_NODES)."""
    n_passes = -(-n_factors // (2 * N_NODES))
    nodes, weights = leggauss(n_passes * N_NODES)
    return (nodes.reshape(n_passes, -1) + 1) / 2, weights.reshape(n_passes, -1) / 2


def _make_signature(real: Any) -> tuple[Any, ...]:
    tensor, matrix = real[:, :, ::1], real[:, ::1]
    return tensor, matrix, matrix, tensor


def _fill_product_values(
    factors: Array, nodes: Array, weights: Array, out: Array
) -> None:
    """Write the values to ``out``. The factors are padded with ones to whole pairs."""
    n_factors, n_samples, n_centers = out.shape
    n_pairs, n_background = (n_factors + 1) // 2, factors.shape[1] - n_samples
    # In a single array of constant strides, LLVM can rule out aliasing and vectorize.
    workspace = np.ones((n_pairs + 1, N_ROWS, CHUNK))
    background = np.ones((n_background, 2 * n_pairs, CHUNK))
    for start in range(0, n_centers, CHUNK):
        size = min(CHUNK, n_centers - start)
        for j in range(n_factors):
            for reference in range(n_background):
                row = factors[j, n_samples + reference, start:]
                for c in range(size):
                    background[reference, j, c] = row[c]
        for sample in range(n_samples):
            for j in range(n_factors):
                row = factors[j, sample, start:]
                for c in range(size):
                    workspace[j // 2, FACTOR_ROW + j % 2, c] = row[c]
                    workspace[j // 2, VALUE_ROW + j % 2, c] = 0.0
            for reference in range(n_background):
                b = background[reference]
                for index in range(len(nodes)):
                    node = nodes[index]
                    t = node[0], node[1], node[2], node[3], node[4]
                    for k in range(N_NODES):
                        weight = weights[index, k]
                        for c in range(CHUNK):
                            workspace[0, k, c] = weight
                    # The prefix products, of all earlier pairs.
                    for pair in range(n_pairs - 1):
                        for c in range(CHUNK):
                            b0, b1 = b[2 * pair, c], b[2 * pair + 1, c]
                            step0 = workspace[pair, FACTOR_ROW, c] - b0
                            step1 = workspace[pair, FACTOR_ROW + 1, c] - b1
                            for k in range(N_NODES):
                                both = (b0 + t[k] * step0) * (b1 + t[k] * step1)
                                workspace[pair + 1, k, c] = workspace[pair, k, c] * both
                    # Each prefix product is used, and replaced by a suffix product.
                    for n_done in range(n_pairs):
                        # A possibly negative index would prevent vectorization.
                        pair = max(n_pairs - 1 - n_done, 0)
                        for c in range(CHUNK):
                            b0, b1 = b[2 * pair, c], b[2 * pair + 1, c]
                            step0 = workspace[pair, FACTOR_ROW, c] - b0
                            step1 = workspace[pair, FACTOR_ROW + 1, c] - b1
                            integral0 = integral1 = 0.0
                            for k in range(N_NODES):
                                factor0, factor1 = b0 + t[k] * step0, b1 + t[k] * step1
                                suffix = workspace[pair + 1, k, c]
                                others = workspace[pair, k, c] * suffix
                                integral0 += others * factor1
                                integral1 += others * factor0
                                workspace[pair, k, c] = suffix * factor0 * factor1
                            workspace[pair, VALUE_ROW, c] += step0 * integral0
                            workspace[pair, VALUE_ROW + 1, c] += step1 * integral1
            for j in range(n_factors):
                row = out[j, sample, start:]
                for c in range(size):
                    row[c] = workspace[j // 2, VALUE_ROW + j % 2, c]
