"""The expansion of a kernel as a sum of products of univariate kernels."""

import copy
import math
from collections.abc import Iterator
from itertools import chain, product
from typing import Any, NamedTuple

import numpy as np

from .._data.samples import select_columns
from .._typing import Array
from ..kernels import (
    Anova,
    Cauchy,
    Constant,
    Delta,
    Embedded,
    Gaussian,
    Hamming,
    Imputed,
    Laplacian,
    Linear,
    Matern,
    OnColumns,
    Periodic,
    Power,
    Product,
    RationalQuadratic,
    Recoded,
    Sum,
    Warped,
)
from ._scale_mixture import approximate_gamma_mixture

# Types must match exactly, since a subclass may have changed the formula.
_PRODUCT_TYPES = (Anova, Delta, Gaussian, Hamming, Laplacian, Periodic)
_MIXTURE_TYPES = (Cauchy, Matern, RationalQuadratic)
_PER_FEATURE_PARAMETERS = ("length_scale", "weight", "periodicity")
# A smaller shape parameter would need hundreds of nodes.
_MIN_SHAPE = 0.25


class NotSeparableError(ValueError):
    """The kernel mixes features, so that it has no such expansion."""


class Factor(NamedTuple):
    """The matrix k(A, B) of a kernel that is a product over the columns of A and B.

    ``features`` holds the index of each column among the model's features.
    """

    kernel: Any
    A: Array
    B: Array
    features: list[int]

    def compute_block(self, rows: slice | Array, columns: slice) -> Array:
        """Return k(A[rows], B[columns])."""
        reference = self.kernel.prepare_inputs(self.B[columns])
        inputs = self.kernel.prepare_inputs(self.A[rows], reference)
        return self.kernel.compute_block(inputs, reference)

    def iter_univariate_factors(self) -> Iterator[Factor]:
        """Yield the factor of each active column."""
        n_columns = len(self.features)
        if n_columns == 1:
            yield self
            return
        for column in sorted(self.kernel.get_active_columns(n_columns)):
            kernel = copy.copy(self.kernel)
            for name in set(_PER_FEATURE_PARAMETERS) & vars(kernel).keys():
                values = np.broadcast_to(getattr(kernel, name), n_columns)
                setattr(kernel, name, values[column])
            A, B = self.A[:, column, None], self.B[:, column, None]
            yield Factor(kernel, A, B, [self.features[column]])


class Term(NamedTuple):
    """The kernel matrix ``weight * Π factors``."""

    weight: float
    factors: tuple[Factor, ...] = ()

    def group_factors(self) -> dict[int, list[Factor]]:
        """Return the univariate factors of each feature that the term depends on."""
        groups: dict[int, list[Factor]] = {}
        for factor in self.factors:
            for univariate in factor.iter_univariate_factors():
                groups.setdefault(univariate.features[0], []).append(univariate)
        return groups


def iter_terms(
    kernel: Any, A: Array, B: Array, features: list[int], tolerance: float
) -> Iterator[Term]:
    """Yield terms whose sum is k(A, B), for a native kernel.

    ``features`` names the columns of A and B. Scale mixtures become sums of Gaussians,
    within ``tolerance`` at every sample that combines the values of rows of A.
    """
    kernel_type = type(kernel)
    if kernel_type is Constant:
        yield Term(kernel.constant_value)
    elif len(features) == 1 or kernel_type in _PRODUCT_TYPES:
        yield Term(1.0, (Factor(kernel, A, B, features),))
    elif kernel_type is Sum:
        for operand in kernel.list_terms():
            yield from iter_terms(operand, A, B, features, tolerance)
    elif kernel_type in (Product, Power):
        operands = kernel.list_terms() * int(getattr(kernel, "exponent", 1))
        expansions = [
            iter_terms(operand, A, B, features, tolerance) for operand in operands
        ]
        yield from map(_multiply_terms, product(*expansions))
    elif kernel_type is OnColumns:
        A, B = select_columns(A, kernel.columns), select_columns(B, kernel.columns)
        yield from iter_terms(
            kernel.kernel, A, B, [features[j] for j in kernel.columns], tolerance
        )
    elif kernel_type in (Embedded, Recoded, Warped):
        A, B = kernel.transform_inputs(A), kernel.transform_inputs(B)
        yield from iter_terms(kernel.kernel, A, B, features, tolerance)
    elif kernel_type is Imputed:
        yield from _iter_imputed_terms(kernel, A, B, features, tolerance)
    elif kernel_type is Linear:
        yield Term(kernel.coef0)
        for column, feature in enumerate(features):
            a, b = A[:, column, None], B[:, column, None]
            yield Term(1.0, (Factor(Linear(0), a, b, [feature]),))
    elif kernel_type in _MIXTURE_TYPES:
        for weight, gaussian in _iter_gaussians(kernel, A, B, tolerance):
            yield Term(weight, (Factor(gaussian, A, B, features),))
    else:
        raise NotSeparableError(f"The kernel {kernel!r} mixes its features.")


def _multiply_terms(terms: tuple[Term, ...]) -> Term:
    weights, factors = zip(*terms, strict=True)
    return Term(math.prod(weights), tuple(chain.from_iterable(factors)))


def _iter_imputed_terms(
    kernel: Imputed, A: Array, B: Array, features: list[int], tolerance: float
) -> Iterator[Term]:
    columns = kernel.get_imputed_columns(len(features))
    scales = kernel.check_indicator_scales(len(features), len(columns))[columns]
    A, is_missing_a = kernel.impute_samples(A, columns)
    B, is_missing_b = kernel.impute_samples(B, columns)
    indicators = Term(1.0)
    if columns:
        a, b = 1.0 * is_missing_a[:, columns], 1.0 * is_missing_b[:, columns]
        imputed_features = [features[column] for column in columns]
        indicators = Term(1.0, (Factor(Laplacian(scales), a, b, imputed_features),))
    for term in iter_terms(kernel.kernel, A, B, features, tolerance):
        yield _multiply_terms((term, indicators))


def _iter_gaussians(
    kernel: Any, A: Array, B: Array, tolerance: float
) -> Iterator[tuple[float, Gaussian]]:
    """Yield the weighted Gaussian kernels that approximate a scale mixture."""
    scales = kernel.check_length_scales(A.shape[1])
    if type(kernel) is Cauchy:
        scales, shape, power = scales / np.sqrt(2), 1.0, 1
    elif type(kernel) is Matern:
        shape, power = kernel.nu, -1
    else:
        shape, power = kernel.alpha, 1
    if shape == np.inf:
        yield 1.0, Gaussian(scales)
        return
    if shape < _MIN_SHAPE:
        raise NotSeparableError(f"The kernel {kernel!r} is too wide a scale mixture.")
    is_active = scales < np.inf
    a, b = A[:, is_active].astype(float), B[:, is_active].astype(float)
    max_offsets = np.maximum(a.max(axis=0) - b, b - a.min(axis=0)) / scales[is_active]
    max_squared_distance = np.square(max_offsets).sum(axis=1).max()
    mixture = approximate_gamma_mixture(shape, power, max_squared_distance, tolerance)
    for weight, precision in zip(*mixture, strict=True):
        yield weight, Gaussian(scales / np.sqrt(precision))
