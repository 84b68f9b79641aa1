"""Monomials of a feature matrix, which are the features of a power of a kernel."""

from collections.abc import Iterator
from math import comb
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._compiled.elementary import compute_integer_power
from .._runtime import backend
from .._typing import Array


def compute_power_derivative(values: Array, exponent: int) -> Array:
    """Return ``exponent * values ** (exponent - 1)``."""
    if exponent == 1:
        return backend.get_namespace(values).ones_like(values)
    return float(exponent) * compute_integer_power(values, exponent - 1)


def count_monomials(n_variables: int, degree: int) -> int:
    """Return the number of monomials of exactly ``degree`` in ``n_variables``."""
    return comb(n_variables + int(degree) - 1, int(degree))


class _Step(NamedTuple):
    """The monomials of one degree, each as a lower-degree one times a variable."""

    parent_indices: Array
    variable_indices: Array
    #: The exponent of that variable in the new monomial.
    exponents: Array


def _iter_steps(n_variables: int, degree: int) -> Iterator[_Step]:
    """Yield the steps for degrees 1 to ``degree``, with nondecreasing variables."""
    last_variables, exponents = np.zeros(1, int), np.zeros(1)
    for _ in range(int(degree)):
        is_ordered = last_variables[:, None] <= np.arange(n_variables)
        parents, variables = np.nonzero(is_ordered)
        is_repeated = variables == last_variables[parents]
        exponents = np.where(is_repeated, exponents[parents] + 1, 1)
        last_variables = variables
        yield _Step(parents, variables, exponents)


def compute_monomials(Z: Array, degree: int) -> Array:
    """Return m(z) = √(degree! / j!) z^j for each multi-index with |j| = degree.

    By the multinomial theorem, m(z)·m(z′) = (z·z′)^degree. The shape is
    (len(Z), `count_monomials`).
    """
    if degree > 1:  # gathering contiguous columns is faster
        Z = backend.ensure_order(Z, "F")
    terms = Z
    for order, step in enumerate(_iter_steps(Z.shape[1], degree), 1):
        if order > 1:
            terms = backend.take(terms, step.parent_indices, axis=1)
            terms *= backend.take(Z, step.variable_indices, axis=1)
            terms *= backend.move_like(np.sqrt(order / step.exponents), Z)
    return terms


def compute_monomial_vjp(Z: Array, degree: int, G: Array) -> Array:
    """Return Σₖ Gᵢₖ ∂mₖ(zᵢ)/∂zᵢ for `compute_monomials`, by backpropagation."""
    gradient = np.zeros(Z.shape)
    steps = list(_iter_steps(Z.shape[1], degree))
    for order in range(len(steps), 1, -1):
        step = steps[order - 1]
        G = G * np.sqrt(order / step.exponents)
        parent_terms = compute_monomials(Z, order - 1)[:, step.parent_indices]
        gradient += _sum_columns_by_group(G * parent_terms, step.variable_indices)
        G = _sum_columns_by_group(G * Z[:, step.variable_indices], step.parent_indices)
    return gradient + G


def _sum_columns_by_group(values: Array, groups: Array) -> Array:
    column_indices = np.arange(len(groups))
    return values @ sparse.csr_array((np.ones(len(groups)), (column_indices, groups)))


def compute_exponential_series(Z: Array, degree: int, factors: Array) -> Array:
    """Return ``factors`` times z^j / √j!, for each multi-index with |j| ≤ degree.

    With unit ``factors``, the inner product of two rows is the Taylor polynomial of
    exp(z·z′). The columns are ordered by degree.
    """
    blocks = [factors[:, None]]
    for step in _iter_steps(Z.shape[1], degree):
        terms = blocks[-1][:, step.parent_indices] * Z[:, step.variable_indices]
        blocks.append(np.multiply(terms, step.exponents**-0.5, out=terms))
    return np.hstack(blocks)


def compute_exponential_series_vjp(
    Z: Array, degree: int, series: Array, G: Array
) -> Array:
    """Return the VJP in Z of `compute_exponential_series`, whose result is ``series``.

    It uses backpropagation, and treats ``factors`` as constant.
    """
    gradient = np.zeros(Z.shape)
    if Z.shape[1] == 0:
        return gradient
    steps = list(_iter_steps(Z.shape[1], degree))
    offsets = np.cumsum([1, *(len(step.exponents) for step in steps)])[:-1]
    blocks, cotangents = np.hsplit(series, offsets), np.hsplit(G, offsets)
    cotangent = cotangents.pop()
    for step, block in zip(steps[::-1], blocks[-2::-1], strict=True):
        cotangent = cotangent * step.exponents**-0.5
        variable_terms = cotangent * block[:, step.parent_indices]
        gradient += _sum_columns_by_group(variable_terms, step.variable_indices)
        parent_terms = cotangent * Z[:, step.variable_indices]
        cotangent = cotangents.pop() + _sum_columns_by_group(
            parent_terms, step.parent_indices
        )
    return gradient
