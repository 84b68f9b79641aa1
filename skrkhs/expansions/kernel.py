"""Linear combinations of kernel sections."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import _costs
from .._arrays.points import PreparedInputs
from .._data.lazy import LazySamples
from .._linalg.tiling import (
    MIN_PARALLEL_ELEMENTS,
    get_chunk_rows,
    make_tile_grid,
    split_evenly,
)
from .._runtime import backend
from .._runtime.threads import iterate_until_cancelled
from .._typing import Array, Samples
from ..kernels.base import Kernel
from ..kernels.capabilities import InputGradient, require_capability
from ..operators import KernelOperator, RectangularKernelOperator
from ..operators.base import ValidatedInputs
from .base import Expansion
from .fast import MultipoleExpansion, evaluate_by_product, should_use_multipoles

#: The maximum size of a task, in tiles and in standard row chunks. It bounds the
#: memory of the task's temporary arrays.
MAX_TASK_TILES = 8
#: The number of copies of a chunk of X that preparing it may allocate.
N_INPUT_COPIES = 4
#: The multiply-adds that justify a task, and the fewest samples that one may have.
MIN_TASK_OPERATIONS, MIN_TASK_SAMPLES = 32 * MIN_PARALLEL_ELEMENTS, 16
#: The cost of a kernel value in multiply-adds, beyond one per feature and per output.
KERNEL_VALUE_OPERATIONS = 3
#: The terms are summed in random order from this many centers, if these have at most so
#: many features that a copy is small.
MIN_SHUFFLED_CENTERS, MAX_SHUFFLED_FEATURES = 3000, 16


class KernelExpansion(Expansion):
    """f(x) = Σⱼ cⱼ k(x, xⱼ), for ``centers`` xⱼ and the rows cⱼ of ``coef``."""

    def __init__(self, kernel: Kernel, centers: Samples, coef: Array) -> None:
        super().__init__(kernel, coef)
        self.centers = centers

    def __getstate__(self) -> dict[str, Any]:
        cached_names = "_center_operator", "_multipole_expansion", "_summed_terms"
        items = self.__dict__.items()
        return {name: value for name, value in items if name not in cached_names}

    @property
    def dual(self) -> KernelExpansion:
        return self

    @cached_property
    def center_inputs(self) -> PreparedInputs:
        """The prepared centers, which are the reference for new samples."""
        return self.kernel.prepare_inputs(self.centers)

    def combine_outputs(self, W: Array) -> KernelExpansion:
        return KernelExpansion(self.kernel, self.centers, self.coef @ W)

    def __call__(self, X: Samples, dtype: DTypeLike = np.float64) -> Array:
        if self._may_have_structure(X):
            values = evaluate_by_product(self._center_operator, self.coef, X)
            if values is not None:
                return values.astype(dtype, copy=False)
            shape = X.shape[0], self.n_outputs
            is_faster = should_use_multipoles(self._center_operator, *shape)
            if is_faster and self._multipole_expansion.is_accurate:
                return self._multipole_expansion(X, dtype)
        return super().__call__(X, dtype)

    def _may_have_structure(self, X: Samples) -> bool:
        """Return whether the centers and X are numerous enough for a fast product."""
        is_dense = isinstance(self.centers, np.ndarray)
        if self.n_terms < _costs.GRID_MIN_SAMPLES or not is_dense:
            return False
        if not isinstance(X, np.ndarray | LazySamples):
            return False
        is_large = self.n_terms >= _costs.MULTIPOLE_QUERY_MIN_CENTERS
        return is_large or X.shape[0] >= _costs.FAST_PREDICTION_MIN_SAMPLES

    @cached_property
    def _center_operator(self) -> KernelOperator:
        diagonal = self.kernel.compute_diagonal(self.center_inputs)
        inputs = ValidatedInputs(self.center_inputs, diagonal, 0.0, self.centers)
        return KernelOperator(self.kernel, inputs)

    @cached_property
    def _multipole_expansion(self) -> MultipoleExpansion:
        return MultipoleExpansion(self._center_operator, self.coef)

    @cached_property
    def _summed_terms(self) -> tuple[PreparedInputs, Array]:
        """The prepared centers and their coefficients, in the order of summation.

        Sorted centers have long runs of coefficients with one sign. Their partial sums,
        and so the rounding error, are up to √n_terms times those in a random order.
        """
        centers = self.centers
        is_dense = isinstance(centers, np.ndarray) and isinstance(self.coef, np.ndarray)
        if not is_dense or self.n_terms < MIN_SHUFFLED_CENTERS:
            return self.center_inputs, self.coef
        if backend.get_size(centers) > MAX_SHUFFLED_FEATURES * self.n_terms:
            return self.center_inputs, self.coef
        order = np.random.default_rng(0).permutation(self.n_terms)
        return self.center_inputs[order], self.coef[order]

    def _make_chunks(self, X: Samples) -> list[slice]:
        n_samples = X.shape[0]
        if n_samples <= MIN_TASK_SAMPLES:
            return [slice(0, n_samples)]
        n_features = backend.get_size(X) // n_samples
        tile_size = self.kernel.tile_size

        entries_per_sample = max(
            self.n_terms, self.n_outputs, N_INPUT_COPIES * n_features
        )
        max_samples = min(
            MAX_TASK_TILES * tile_size // entries_per_sample,
            MAX_TASK_TILES * get_chunk_rows(),
        )
        max_samples = max(max_samples, int(tile_size**0.5))

        operations_per_term = n_features + self.n_outputs + KERNEL_VALUE_OPERATIONS
        operations_per_sample = len(self.center_inputs) * operations_per_term
        min_samples = max(
            MIN_TASK_OPERATIONS // operations_per_sample, MIN_TASK_SAMPLES
        )
        return split_evenly(n_samples, min_samples, max_samples)

    def fill_values(self, X: Samples, out: Array) -> None:
        center_inputs, coef = self._summed_terms
        inputs = self.kernel.prepare_inputs(X, reference=self.center_inputs)
        operator = RectangularKernelOperator(self.kernel, inputs, center_inputs)
        out[...] = operator.matmat(coef)

    def _add_gradient(self, X: Samples, out: Array) -> None:
        center_inputs = self.center_inputs
        inputs = self.kernel.prepare_inputs(X, reference=center_inputs)
        kernel = require_capability(self.kernel, InputGradient, inputs)
        row_slices, column_slices = make_tile_grid(
            (len(inputs), len(center_inputs)), self.kernel.tile_size
        )
        for row_slice in row_slices:
            A = inputs[row_slice]
            for column_slice in iterate_until_cancelled(column_slices):
                B = center_inputs[column_slice]
                for output, coef in enumerate(self.coef[column_slice].T):
                    cotangent = np.tile(coef, (len(A), 1))
                    out[row_slice, :, output] += kernel.compute_input_vjp(
                        A, B, cotangent
                    )
