"""Functions that have a separate kernel expansion in each cell of a partition."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .._data.cells import find_non_float_cells
from .._data.samples import as_dense
from .._linalg.kd_tree import KdTree
from .._linalg.tiling import make_slices
from .._persistence import Record
from .._runtime.distributed import Partitions
from .._runtime.threads import run_tasks
from .._runtime.workload import declare_workload
from .._typing import Array, Samples
from ..kernels.base import Kernel
from ..kernels.encoding import Encoding
from ..kernels.expressions import convert_kernel
from .base import Expansion
from .kernel import KernelExpansion

# The most samples whose coordinates are held at once.
_MAX_CHUNK_SAMPLES = 2**18


@dataclass(frozen=True, eq=False)
class CellCoordinates(Record, kind="cell_coordinates"):
    """The map from samples to the points that a `KdTree` splits.

    Attributes
    ----------
    kernel : kernel object
        The kernel of the landmark model.
    n_features : int
        The number of columns that it takes.
    centers, coef : samples and ndarray of shape (n_centers, n_axes), or None
        The coordinates are ``k(X, centers) @ coef``. With None they are the features,
        with inf for a missing value and a hash for each nominal label.
    """

    kernel: Any
    n_features: int
    centers: Samples | None = None
    coef: Array | None = None

    def compute_points(self, X: Samples) -> Array:
        """Return the coordinates of X, of shape (n_samples, n_axes)."""
        return self._transform(X)

    @cached_property
    def _transform(self) -> Callable[[Samples], Array]:
        if self.coef is not None:
            kernel = convert_kernel(self.kernel, self.n_features)
            return KernelExpansion(kernel, self.centers, self.coef)
        return _FeatureEncoder(Encoding.from_kernel(self.kernel))


@dataclass(frozen=True)
class _FeatureEncoder:
    encoding: Encoding

    def __call__(self, X: Samples) -> Array:
        values = self.encoding.recode_samples(as_dense(X))
        if values.dtype == object:
            values, is_label = values.copy(), find_non_float_cells(values)
            hash_label = cache(lambda text: zlib.crc32(text.encode(errors="replace")))
            values[is_label] = [hash_label(str(label)) for label in values[is_label]]
        return np.fmin(values.astype(np.float64, copy=False), np.inf)


@dataclass(frozen=True, eq=False, kw_only=True)
class CellFunction(Record, kind="cell_function"):
    """h(x) = Σ cⱼ k(x, xⱼ), summed over the stored samples xⱼ in the cell of x.

    Attributes
    ----------
    kernel : kernel object
        The kernel k.
    tree : KdTree
        The partition.
    sample_indices : ndarray of shape (n_centers,)
        The indices of the stored samples, cell by cell.
    cell_starts : ndarray of shape (n_cells + 1,)
        The offset of each cell in ``sample_indices``.
    coef : ndarray of shape (n_centers, n_outputs)
        The coefficients, in the same order.
    """

    kernel: Any
    tree: KdTree
    sample_indices: Array
    cell_starts: Array
    coef: Array

    def get_cell(self, cell: int) -> tuple[Array, Array]:
        """Return the indices of a cell's samples, and their coefficients."""
        rows = slice(*self.cell_starts[cell : cell + 2])
        return self.sample_indices[rows], self.coef[rows]


#: Maps the index of a function, one of its cells, and the indices of some samples in
#: that cell to an array with a row for each of them.
type CellEvaluator = Callable[[int, int, Array], Array]


@dataclass(frozen=True, eq=False)
class CellFunctionSum(Record, kind="cell_function_sum"):
    """A sum of ``functions``, which share the samples X and their ``coordinates``."""

    X: Samples
    coordinates: CellCoordinates
    functions: list[CellFunction]

    @cached_property
    def native_kernels(self) -> list[Kernel]:
        """The kernel of each function, converted to the internal protocol."""
        n_features = self.coordinates.n_features
        return [convert_kernel(f.kernel, n_features) for f in self.functions]

    @cached_property
    def n_terms(self) -> int:
        """The mean number of kernel values that one sample needs."""
        return sum(len(f.coef) // f.tree.n_cells for f in self.functions)

    def build_expansion(self, index: int, cell: int) -> KernelExpansion:
        """Return one of the functions within one of its cells."""
        indices, coef = self.functions[index].get_cell(cell)
        return KernelExpansion(self.native_kernels[index], self.X[indices], coef)

    def accumulate_cells(self, evaluate: CellEvaluator, X: Samples, out: Array) -> None:
        """Add to ``out`` the result of ``evaluate`` on each cell that has any of X."""
        is_threaded = all(kernel.is_thread_safe for kernel in self.native_kernels)
        for chunk in make_slices(X.shape[0], _MAX_CHUNK_SAMPLES):
            points = self.coordinates.compute_points(X[chunk])
            tasks = [
                (index, cell, chunk.start + rows)
                for index, function in enumerate(self.functions)
                for cell, rows in function.tree.group_points(points)
            ]
            results = run_tasks(
                lambda task: evaluate(*task), tasks, "Cells", threaded=is_threaded
            )
            for (_, _, rows), result in zip(tasks, results, strict=True):
                out[rows] += result


class PiecewiseExpansion(Expansion):
    """The sum of functions on ``landmarks``, on ``cells`` and on any ``subset``."""

    dual = None
    is_in_kernel_space = False

    def __init__(
        self,
        landmarks: KernelExpansion,
        cells: CellFunctionSum,
        subset: Expansion | None = None,
    ) -> None:
        super().__init__(landmarks.kernel, landmarks.coef)
        self.landmarks, self.cells, self.subset = landmarks, cells, subset
        self.n_terms += cells.n_terms + (subset.n_terms if subset else 0)

    def __call__(self, X: Samples, dtype: DTypeLike = np.float64) -> Array:
        if isinstance(X, Partitions):
            return super().__call__(X, dtype)

        def evaluate_cell(index: int, cell: int, rows: Array) -> Array:
            return self.cells.build_expansion(index, cell)(X[rows])

        with declare_workload(X.shape[0] * self.n_terms):
            values = self.landmarks(X)
            if self.subset:
                values += self.subset(X)
            self.cells.accumulate_cells(evaluate_cell, X, values)
        return values.astype(dtype, copy=False)

    def compute_gradient(self, X: Samples) -> Array:
        def differentiate_cell(index: int, cell: int, rows: Array) -> Array:
            return self.cells.build_expansion(index, cell).compute_gradient(X[rows])

        gradient = self.landmarks.compute_gradient(X)
        if self.subset:
            gradient += self.subset.compute_gradient(X)
        self.cells.accumulate_cells(differentiate_cell, X, gradient)
        return gradient

    def combine_outputs(self, W: Array) -> PiecewiseExpansion:
        functions = [replace(f, coef=f.coef @ W) for f in self.cells.functions]
        cells = replace(self.cells, functions=functions)
        subset = self.subset and self.subset.combine_outputs(W)
        return PiecewiseExpansion(self.landmarks.combine_outputs(W), cells, subset)

    def fill_values(self, X: Samples, out: Array) -> None:
        out[...] = self(X)

    def _add_gradient(self, X: Samples, out: Array) -> None:
        out += self.compute_gradient(X)
