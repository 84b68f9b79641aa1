"""The interface of products in about linear time that replace the direct ones."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Protocol, Self

import numpy as np
from numpy.typing import DTypeLike

from .._typing import Array
from .base import KernelOperator, ProductCost, ProductRequest

#: The number of rows on which a product is compared with direct evaluation.
N_CHECKED_ROWS = 64


class FastStructure(Protocol):
    """The property of a kernel and its samples that a fast product uses."""

    @property
    def n_finite_features(self) -> float:
        """The number of columns of Z."""

    def estimate_product_time(self) -> float:
        """Return the nanoseconds for a product with one vector."""

    def estimate_memory(self) -> float:
        """Return the bytes that the operator allocates."""


class FastKernelOperator[Structure: FastStructure](KernelOperator, ABC):
    """The Gram matrix K = S + Z Zᵀ, for a structured S and finite features Z.

    The error of a product with S has no bound, so a caller must accept a result by
    `estimate_error`, or verify it with a direct product.

    Parameters
    ----------
    source : KernelOperator
        The Gram matrix with direct products.
    structure : FastStructure
        Its structure.
    """

    def __init__(self, source: KernelOperator, structure: Structure) -> None:
        super().__init__(source.kernel, source.validated_inputs)
        self.structure = structure

    @property
    @abstractmethod
    def finite_features(self) -> Array:
        """Z, of shape (n_samples, n_finite_features)."""

    @abstractmethod
    def _multiply_structured(self, V: Array) -> Array:
        """Return ``S @ V``, in a new array."""

    def matmat(self, V: Array) -> Array:
        product = self._multiply_structured(V)
        if self.structure.n_finite_features:
            product += self.finite_features @ (self.finite_features.T @ V)
        return product

    def estimate_memory(self, *packed_dtypes: DTypeLike, columns: float = 0) -> float:
        n_bytes = super().estimate_memory(*packed_dtypes, columns=columns)
        return n_bytes + self.structure.estimate_memory()

    def estimate_cost(self, request: ProductRequest) -> ProductCost | None:
        time_ns = request.y.shape[1] * self.structure.estimate_product_time()
        return ProductCost(is_quadratic=False, time_ns=time_ns)

    def iter_by_accuracy(self) -> Iterator[Self]:
        """Yield this operator, and then any more accurate and slower version of it."""
        yield self

    def estimate_error(self, V: Array, product: Array, start: int = 0) -> Array:
        """Return the RMS error of each column of ``product = self @ V``.

        Some rows from ``start`` on are evaluated directly.
        """
        row_indices = self.select_checked_rows(start)
        errors = product[row_indices] - self.matmat_rows(row_indices, V)
        return np.hypot.reduce(errors, axis=0) / len(row_indices) ** 0.5

    def select_checked_rows(self, start: int = 0) -> Array:
        """Return rows from ``start`` on that represent the error of a product."""
        return np.linspace(start, len(self) - 1, N_CHECKED_ROWS).astype(int)
