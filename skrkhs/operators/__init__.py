"""Kernel matrices as linear operators: the boundary for all products with them."""

from .base import (
    KernelOperator,
    NotPositiveSemidefiniteError,
    ProductCost,
    ProductRequest,
)
from .distributed import DistributedKernelOperator
from .tiled import RectangularKernelOperator

__all__ = [
    "DistributedKernelOperator",
    "KernelOperator",
    "NotPositiveSemidefiniteError",
    "ProductCost",
    "ProductRequest",
    "RectangularKernelOperator",
]
