"""The product methods that iterative solvers choose from."""

from typing import Any

from .base import KernelOperator
from .cached import CachedKernelOperator, Float32KernelOperator, SplitKernelOperator
from .fast import FastKernelOperator
from .grid import GridKernelOperator, find_exact_grid_operator
from .scattered import ScatteredKernelOperator

#: The alternatives to the tiled or distributed product of the solver's own operator.
#: Of two with the same estimated cost, the earlier is used.
OPERATOR_TYPES: list[type[KernelOperator]] = [
    GridKernelOperator,
    CachedKernelOperator,
    Float32KernelOperator,
    SplitKernelOperator,
]


def find_fast_operator(source: KernelOperator) -> FastKernelOperator[Any] | None:
    """Return an operator that can replace all direct products with ``source``."""
    if (grid_operator := find_exact_grid_operator(source)) is not None:
        return grid_operator
    if (structure := source.scattered_structure) is None:
        return None
    return ScatteredKernelOperator(source, structure)
