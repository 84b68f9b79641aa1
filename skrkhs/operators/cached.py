"""Products with a cached triangle of K, in float64 or float32."""

from collections.abc import Callable
from typing import ClassVar, Self

import numpy as np

from .. import _costs
from .._linalg.packed import PackedSymmetricMatrix
from .._runtime import backend
from .._typing import Array
from .base import KernelOperator, ProductCost, ProductRequest
from .stored import multiply_packed, should_compile_products

#: The mean diagonal entries for which K stays well within the range of float32.
FLOAT32_MIN_SCALE, FLOAT32_MAX_SCALE = 1e-20, 1e20
#: The largest round-off error of a float32 product, relative to the targets, at which
#: the iteration still makes progress between exact residuals.
FLOAT32_MAX_RELATIVE_ERROR = 0.01


class CachedKernelOperator(KernelOperator):
    """Products with a packed float64 triangle of K.

    The triangle belongs to ``source``, so that a solver that falls back to a
    factorization reuses it.
    """

    dtype: ClassVar[type[np.floating]] = np.float64

    def __init__(self, source: KernelOperator) -> None:
        super().__init__(source.kernel, source.validated_inputs)
        self.source = source

    @classmethod
    def create_candidate(
        cls, source: KernelOperator, request: ProductRequest
    ) -> Self | None:
        # With no direct solver as the alternative, a distributed fit stays on the
        # workers, whatever the client could cache.
        if source.is_distributed and not request.has_time_limit:
            return None
        return cls(source)

    def estimate_cost(self, request: ProductRequest) -> ProductCost | None:
        if not request.can_allocate(self.estimate_memory(self.dtype)):
            return None
        time_ns = self.estimate_cached_time(request)
        return ProductCost(is_quadratic=True, time_ns=time_ns)

    def prepare_product(
        self, request: ProductRequest, precondition: Callable[[Array], Array]
    ) -> KernelOperator | None:
        self.source.cache_within_budget(request.budget, request.reserved_bytes)
        return self.source

    def matmat(self, V: Array) -> Array:
        return self.source.matmat(V)


class Float32KernelOperator(CachedKernelOperator):
    """Approximate products with a packed float32 triangle, in half the memory."""

    dtype = np.float32

    def estimate_cost(self, request: ProductRequest) -> ProductCost | None:
        """Return less than the float64 cost only if exact products are cheap too."""
        cost = super().estimate_cost(request)
        if cost is None or self.source.is_cached or not self._has_compiled_kernel():
            return cost
        residual_ns = self.estimate_uncached_time(request)
        time_ns = _costs.FLOAT32_MATVEC_RATIO * cost.time_ns
        time_ns += _costs.FLOAT32_RESIDUALS_PER_ITERATION * residual_ns
        return cost._replace(time_ns=time_ns)

    def _has_compiled_kernel(self) -> bool:
        """Return whether `estimate_uncached_time` is reliable for this kernel."""
        tile = self.kernel.compile_block(self.inputs, self.inputs)
        return tile is not None and self.has_coordinates

    def prepare_product(
        self, request: ProductRequest, precondition: Callable[[Array], Array]
    ) -> KernelOperator | None:
        if not _is_float32_sufficient(self, request.y, precondition):
            return None
        self._multiply = self.source.make_float32_product()
        return self

    def prepare_exact_product(self, request: ProductRequest) -> None:
        """Free the triangle, and cache one in float64 if that fits."""
        self._multiply = self.source.matmat
        self.source.cache_within_budget(request.budget, request.reserved_bytes)

    def matmat(self, V: Array) -> Array:
        return self._multiply(V)


class SplitKernelOperator(CachedKernelOperator):
    """Approximate products with H, where K = H + L for two float32 triangles.

    H is K rounded to float32, and L is the rounding error. They take the memory of one
    float64 triangle and hold 49 of its 53 bits. An iteration reads only H, and a true
    residual reads both instead of evaluating the kernel again.
    """

    @classmethod
    def create_candidate(
        cls, source: KernelOperator, request: ProductRequest
    ) -> Self | None:
        # A fallback solver cannot reuse the triangles, so the kernel must be cheap.
        if source.is_cached or not source.has_coordinates:
            return None
        if not should_compile_products(request.y):  # sums must be in float64
            return None
        return super().create_candidate(source, request)

    def estimate_cost(self, request: ProductRequest) -> ProductCost | None:
        if (cost := super().estimate_cost(request)) is None:
            return None
        return cost._replace(time_ns=_costs.SPLIT_MATVEC_RATIO * cost.time_ns)

    def prepare_product(
        self, request: ProductRequest, precondition: Callable[[Array], Array]
    ) -> KernelOperator | None:
        if not _is_float32_sufficient(self, request.y, precondition):
            return None
        self._low = PackedSymmetricMatrix(len(self), np.float32)

        def split_block(block: Array, row_slice: slice, column_slice: slice) -> Array:
            high = block.astype(np.float32)
            np.subtract(block, high, out=self._low.get_block(row_slice, column_slice))
            return high

        self._high = self.to_packed(np.float32, split_block)
        return self

    def matmat(self, V: Array) -> Array:
        return multiply_packed(self._high, V)

    def get_exact_operator(self, source: KernelOperator) -> KernelOperator:
        return _PackedSumOperator(source, self._high, self._low)


class _PackedSumOperator(KernelOperator):
    """The matrix of ``source``, stored as the sum of two triangles."""

    def __init__(
        self,
        source: KernelOperator,
        high: PackedSymmetricMatrix,
        low: PackedSymmetricMatrix,
    ) -> None:
        super().__init__(source.kernel, source.validated_inputs)
        self._high, self._low = high, low

    @property
    def is_cached(self) -> bool:
        return True

    def matmat(self, V: Array) -> Array:
        return multiply_packed(self._high, V) + multiply_packed(self._low, V)


def _is_float32_sufficient(
    operator: KernelOperator, y: Array, precondition: Callable[[Array], Array]
) -> bool:
    """Return whether eps √n mean|Kᵢᵢ| mean|c| is small against mean|y|.

    That is the round-off error of an entry of K c in float32, for the approximate
    solution ``c = precondition(y)``.
    """
    scale = float(abs(operator.diagonal).mean())
    if not FLOAT32_MIN_SCALE < scale < FLOAT32_MAX_SCALE:
        return False
    coef_sums, y_sums = (backend.compute_sum(abs(V), 0) for V in (precondition(y), y))
    error = np.finfo(np.float32).eps * len(operator) ** 0.5 * scale * coef_sums
    return bool((error <= FLOAT32_MAX_RELATIVE_ERROR * y_sums).all())
