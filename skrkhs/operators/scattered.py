"""Products by fast summation, for scattered samples in few dimensions."""

from collections.abc import Iterator
from functools import cached_property
from typing import Self

import numpy as np

from .. import _costs
from .._linalg.tiling import make_slices
from .._typing import EPS, Array
from .base import KernelOperator
from .fast import FastKernelOperator
from .manhattan import ManhattanMatrix
from .multipole.matrix import MultipoleMatrix
from .scattered_structure import ScatteredStructure

#: By the number of axes, the interpolation tolerance at which a product is within the
#: rounding error that a solver allows, in units of √n_samples machine epsilons.
EXACT_TOLERANCES = {1: 1, 2: 2, 3: 6}
#: By the number of axes, the least tolerance in machine epsilons. Below it, rounding
#: errors raise the rank of a basis, which in three axes would take gigabytes.
MIN_TOLERANCES = {1: 16, 2: 16, 3: 400}
#: Below this tolerance, a product saves too little over an exact one.
MIN_COARSE_TOLERANCE = 1e-11
#: No term is interpolated less accurately than this, relative to its own diagonal.
MAX_TOLERANCE = 1e-5
#: The number of vectors that are multiplied at a time, which bounds the memory.
MAX_VECTORS = 4


class ScatteredKernelOperator(FastKernelOperator[ScatteredStructure]):
    """The Gram matrix, with each term summed in its own scaled coordinates.

    Parameters
    ----------
    source : KernelOperator
        The Gram matrix with direct products.
    structure : ScatteredStructure
        Its ``scattered_structure``.
    tolerance : float or None, default=None
        The accepted error of an entry, relative to the diagonal of K. None selects
        `EXACT_TOLERANCES`, and a value below `MIN_TOLERANCES` is raised to that.
    """

    def __init__(
        self,
        source: KernelOperator,
        structure: ScatteredStructure,
        tolerance: float | None = None,
    ) -> None:
        super().__init__(source, structure)
        self._tolerance = tolerance

    @property
    def finite_features(self) -> Array:
        return self.structure.finite_features

    @cached_property
    def matrices(self) -> list[ManhattanMatrix | MultipoleMatrix]:
        """The matrix of each term, without its amplitude."""
        total_variance = sum(term.variance for term in self.structure.terms)
        matrices: list[ManhattanMatrix | MultipoleMatrix] = []
        terms, box_kernels = self.structure.terms, self.structure.box_kernels
        for term, box_kernel in zip(terms, box_kernels, strict=True):
            if box_kernel is None:
                matrices.append(ManhattanMatrix(term.points))
                continue
            n_axes, tolerance = box_kernel.n_axes, self._tolerance
            if tolerance is None:
                tolerance = EXACT_TOLERANCES[n_axes] * len(self) ** 0.5 * EPS
            tolerance = max(tolerance, MIN_TOLERANCES[n_axes] * EPS)
            tolerance = min(tolerance * total_variance, MAX_TOLERANCE * term.variance)
            matrices.append(
                MultipoleMatrix(term.points, box_kernel, tolerance / term.amplitude)
            )
        return matrices

    def iter_by_accuracy(self) -> Iterator[Self]:
        yield self
        is_small = len(self) < _costs.MULTIPOLE_MIN_TIGHTENED_SAMPLES_3D
        if is_small and self.structure.interpolates_three_axes:
            return
        if not all(term.is_manhattan for term in self.structure.terms):
            yield type(self)(self, self.structure, tolerance=0.0)

    def _multiply_structured(self, V: Array) -> Array:
        product = np.zeros(V.shape)
        for columns in make_slices(V.shape[1], MAX_VECTORS):
            vectors = np.ascontiguousarray(V[:, columns].T)
            for term, matrix in zip(self.structure.terms, self.matrices, strict=True):
                product[:, columns] += term.amplitude * matrix.matmat(vectors).T
        return product
