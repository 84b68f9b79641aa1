"""Products by FFT, for a stationary kernel on samples that lie on a regular grid."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Self, cast

import numpy as np

from .._linalg.grids import ToeplitzMatrix
from .._linalg.tiling import make_slices
from .._runtime.threads import run_tasks
from .._typing import Array
from ..kernels.capabilities import FiniteFeatures, require_capability
from .base import KernelOperator, ProductCost, ProductRequest
from .fast import FastKernelOperator
from .grid_structure import GridStructure

#: With a larger error relative to the targets, a solver needs too many direct products.
MAX_RELATIVE_ERROR = 1e-5
#: The number of lags that one task evaluates.
LAG_CHUNK_SIZE = 2**15


class GridKernelOperator(FastKernelOperator[GridStructure]):
    """The Gram matrix, with products by circulant embedding.

    They treat each sample as if it lay exactly on its node.

    Parameters
    ----------
    source : KernelOperator
        The Gram matrix with direct products.
    structure : GridStructure
        Its ``grid_structure``.
    is_primary : bool, default=False
        Whether this is a solver's own operator instead of a candidate. The solver then
        accounts for its memory and its error.
    """

    def __init__(
        self, source: KernelOperator, structure: GridStructure, is_primary: bool = False
    ) -> None:
        super().__init__(source, structure)
        self.is_primary = is_primary

    @classmethod
    def create_candidate(
        cls, source: KernelOperator, request: ProductRequest
    ) -> Self | None:
        if isinstance(source, FastKernelOperator) or source.grid_structure is None:
            return None
        return cls(source, source.grid_structure)

    def estimate_cost(self, request: ProductRequest) -> ProductCost | None:
        n_bytes = self.structure.estimate_memory()
        if not (self.is_primary or request.can_allocate(n_bytes)):
            return None
        return super().estimate_cost(request)

    def prepare_product(
        self, request: ProductRequest, precondition: Callable[[Array], Array]
    ) -> KernelOperator | None:
        if self.is_primary:
            return self
        coef = precondition(request.y)
        max_error = MAX_RELATIVE_ERROR * abs(request.y).mean(axis=0)
        error = self.estimate_error(coef, self @ coef)
        return self if (error <= max_error).all() else None

    @cached_property
    def lag_values(self) -> Array:
        """The stationary terms at each lag, of shape ``grid.lag_shape``."""
        grid, columns, kernel, *_ = self.structure
        n_features = cast(Array, self.X).shape[1]
        origin = kernel.prepare_inputs(np.zeros((1, n_features)))
        center = math.prod(grid.lag_shape) // 2

        def evaluate_lags(chunk: slice) -> Array:
            flat_indices = center + np.arange(chunk.start, chunk.stop)
            indices = np.column_stack(np.unravel_index(flat_indices, grid.lag_shape))
            lags = np.zeros((len(indices), n_features))
            lags[:, columns] = (indices - grid.shape + 1) * grid.spacings
            inputs = kernel.prepare_inputs(lags, reference=origin)
            return kernel.compute_block(origin, inputs)[0]

        chunks = make_slices(center + 1, LAG_CHUNK_SIZE)
        # The kernel is even, so the first half of the table mirrors the second.
        values = np.concatenate(
            run_tasks(evaluate_lags, chunks, threaded=kernel.is_thread_safe)
        )
        return np.concatenate([values[:0:-1], values]).reshape(grid.lag_shape)

    @cached_property
    def finite_features(self) -> Array:
        blocks = [np.empty((len(self), 0))]
        for term in self.structure.finite_kernels:
            inputs = term.prepare_inputs(self.X)
            kernel = require_capability(term, FiniteFeatures, inputs)
            blocks.append(kernel.compute_features(inputs))
        return np.hstack(blocks)

    @cached_property
    def _toeplitz(self) -> ToeplitzMatrix:
        return ToeplitzMatrix(self.structure.grid, self.lag_values)

    def _multiply_structured(self, V: Array) -> Array:
        return self._toeplitz.matmat(V)

    def select_checked_rows(self, start: int = 0) -> Array:
        """Include the sample that is farthest from its node."""
        row_indices = super().select_checked_rows(start)
        row_indices[1] = start + self.structure.grid.deviations[start:].argmax()
        return row_indices


def find_exact_grid_operator(source: KernelOperator) -> GridKernelOperator | None:
    """Return the FFT operator, if the samples are on a grid up to round-off error."""
    structure = source.grid_structure
    if structure is None or not structure.is_exact:
        return None
    return GridKernelOperator(source, structure, is_primary=True)
