"""The monomial that each finite feature of a polynomial kernel is proportional to."""

from collections import Counter
from itertools import combinations_with_replacement, product
from typing import Any

import numpy as np

from .algebra import Constant, Power, Product, Sum
from .gaussian import GaussianSeries
from .inner_product import Linear, Polynomial
from .mapped import Mapped, OnColumns
from .parameters import iter_subkernels

#: The names of a monomial's factors, with repetitions.
type Monomial = tuple[str, ...]


def is_linear_kernel(kernel: Any) -> bool:
    """Return whether every function of a native kernel is affine in the features."""
    if type(kernel) in (Linear, Polynomial):
        return kernel.degree == 1
    if type(kernel) not in (Sum, Product, OnColumns):
        return False
    operands = [k for k in kernel.list_terms() if not _is_constant(k)]
    if type(kernel) is Product and len(operands) > 1:
        return False
    return bool(operands) and all(map(is_linear_kernel, operands))


def _is_constant(kernel: Any) -> bool:
    return type(kernel.kernel if type(kernel) is Power else kernel) is Constant


def list_feature_names(
    series: Any, input_names: list[str], n_features: int
) -> list[str]:
    """Return unique names, in the notation of ``PolynomialFeatures``."""
    if any(
        type(k) is not OnColumns and isinstance(k, Mapped)
        for k in iter_subkernels(series)
    ):
        return [f"term{index}" for index in range(n_features)]  # of transformed inputs
    names, n_occurrences = [], Counter[str]()
    for monomial in _list_monomials(series, input_names):
        powers = Counter(monomial).items()
        factors = [f"{base}^{power}" if power > 1 else base for base, power in powers]
        name = " ".join(factors) or "1"
        n_occurrences[name] += 1
        names.append(
            name if n_occurrences[name] == 1 else f"{name} ({n_occurrences[name]})"
        )
    return names


def _list_monomials(kernel: Any, names: list[str]) -> list[Monomial]:
    """Return the monomials in the order of ``compute_features``."""
    variables: list[Monomial] = [(name,) for name in names]
    match kernel:
        case Constant():
            return [()]
        case Polynomial():
            return _raise_to_power([()] * (kernel.coef0 > 0) + variables, kernel.degree)
        case GaussianSeries():
            active = [
                variables[j] for j in np.flatnonzero(kernel.length_scale < np.inf)
            ]
            degrees = range(kernel.degree + 1)
            return [m for degree in degrees for m in _raise_to_power(active, degree)]
        case Sum():
            return _list_monomials(kernel.k1, names) + _list_monomials(kernel.k2, names)
        case Product():
            factors = (_list_monomials(k, names) for k in (kernel.k1, kernel.k2))
            return [left + right for left, right in product(*factors)]
        case Power():
            return _raise_to_power(
                _list_monomials(kernel.kernel, names), kernel.exponent
            )
        case OnColumns():
            names = [names[j] for j in kernel.columns]
    return _list_monomials(kernel.kernel, names)


def _raise_to_power(monomials: list[Monomial], degree: int) -> list[Monomial]:
    choices = combinations_with_replacement(monomials, int(degree))
    return [sum(choice, ()) for choice in choices]
