"""Detection of a kernel whose terms depend on distances in at most three axes."""

from typing import NamedTuple

import numpy as np

from .. import _costs
from .._arrays.points import PreparedInputs
from .._typing import Array
from ..kernels.base import Kernel
from ..kernels.capabilities import Coordinates, get_capability
from ..kernels.distance_terms import (
    MAX_AXES,
    MAX_FINITE_FEATURES,
    DistanceTerm,
    split_kernel,
)
from .manhattan import BYTES_PER_SCAN, count_scans
from .multipole.kernel import BoxKernel
from .multipole.planning import estimate_extra_entries, plan_box_kernel

#: The most axes of all terms together, in which neighbors are still found quickly.
MAX_TOTAL_AXES = 8
#: The largest coordinate in length scales, which bounds the depth of a tree of boxes.
MAX_COORDINATE = 2.0**60
#: The memory of a term's two multipole matrices, with a product's buffers: per
#: sample, and for the bases of each number of axes.
MULTIPOLE_BYTES_PER_SAMPLE = 500
MULTIPOLE_BASIS_BYTES = {0: 0, 1: 2e6, 2: 2e7, 3: 6e8}
#: The memory per sample of each further metric, and of each of its extra entries.
METRIC_BYTES_PER_SAMPLE, BYTES_PER_EXTRA_ENTRY = 100, 0.2
#: The memory of a Laplacian term's sorted coordinates, per sample and axis.
MANHATTAN_BYTES_PER_AXIS = 40


class ScatteredStructure(NamedTuple):
    """K = Σ ``terms`` + Z Zᵀ.

    Attributes
    ----------
    terms : list of DistanceTerm
        The functions of distances.
    finite_features : ndarray of shape (n_samples, n_finite_features)
        Z.
    box_kernels : list of BoxKernel or None
        The kernel of each term's multipole summation, or None for a Laplacian term.
    n_extra_entries : float
        The distances per sample that limits on the sizes of boxes add to a product.
    """

    terms: list[DistanceTerm]
    finite_features: Array
    box_kernels: list[BoxKernel | None]
    n_extra_entries: float

    @property
    def n_finite_features(self) -> int:
        """The number of columns of Z."""
        return self.finite_features.shape[1]

    @property
    def has_manhattan_term(self) -> bool:
        """Whether a term is a Laplacian kernel, which has no multipole expansion."""
        return any(term.is_manhattan for term in self.terms)

    @property
    def interpolates_three_axes(self) -> bool:
        """Whether a term has bases in three axes, where accuracy is expensive."""
        return MAX_AXES in self._count_interpolated_axes()

    @property
    def is_slower_than_cache(self) -> bool:
        """Whether a solver should rather cache K, if that fits in memory."""
        is_small = len(self.finite_features) < _costs.MULTIPOLE_MIN_CACHED_SAMPLES_3D
        return is_small and self.interpolates_three_axes

    def estimate_product_time(self) -> float:
        """Return the nanoseconds for a product with one vector."""
        n_entries = len(self.finite_features) * self.n_extra_entries
        time_ns = _costs.MULTIPOLE_ENTRY_NS * n_entries
        for term, n_axes in zip(
            self.terms, self._count_interpolated_axes(), strict=True
        ):
            n_samples = len(term.points)
            if term.is_manhattan:
                time_ns += n_samples * _costs.SCAN_NS * count_scans(*term.points.shape)
            else:
                sample_time = len(term.metrics) * _costs.MULTIPOLE_PRODUCT_NS[n_axes]
                time_ns += n_samples * sample_time
        return time_ns

    def estimate_memory(self) -> float:
        """Return the bytes that a `ScatteredKernelOperator` allocates."""
        n_entries = len(self.finite_features) * self.n_extra_entries
        n_bytes = self.finite_features.nbytes + BYTES_PER_EXTRA_ENTRY * n_entries
        for term in self.terms:
            n_samples, n_axes = term.points.shape
            if term.is_manhattan:
                n_scans = count_scans(n_samples, n_axes)
                n_bytes += n_samples * (
                    BYTES_PER_SCAN * n_scans + MANHATTAN_BYTES_PER_AXIS * n_axes
                )
            else:
                n_bytes += n_samples * MULTIPOLE_BYTES_PER_SAMPLE
                n_bytes += n_samples * METRIC_BYTES_PER_SAMPLE * (len(term.metrics) - 1)
        n_axes_by_term = self._count_interpolated_axes()
        return n_bytes + sum(MULTIPOLE_BASIS_BYTES[n_axes] for n_axes in n_axes_by_term)

    def _count_interpolated_axes(self) -> list[int]:
        """Return the axes of each term's boxes, or 0 if none are interpolated."""
        return [k.n_axes if k and k.max_box_size else 0 for k in self.box_kernels]


def find_scattered_structure(
    kernel: Kernel, inputs: PreparedInputs
) -> ScatteredStructure | None:
    """Return the structure of K, or None unless fast summation is faster."""
    n_samples = len(inputs)
    if n_samples < _costs.SCATTERED_MIN_SAMPLES or not kernel.is_thread_safe:
        return None
    if get_capability(kernel, Coordinates, inputs) is None:
        return None
    if (kernel_terms := split_kernel(kernel, inputs)) is None:
        return None
    terms, feature_blocks = kernel_terms
    features = np.hstack([np.empty((n_samples, 0)), *feature_blocks])
    if not 1 <= sum(term.points.shape[1] for term in terms) <= MAX_TOTAL_AXES:
        return None
    if features.shape[1] > MAX_FINITE_FEATURES or not all(map(_is_supported, terms)):
        return None
    box_kernels = [None if t.is_manhattan else plan_box_kernel(t) for t in terms]
    n_extra_entries = sum(
        len(term.metrics) * estimate_extra_entries(box_kernel, term.points)
        for term, box_kernel in zip(terms, box_kernels, strict=True)
        if box_kernel is not None
    )
    max_entries = _costs.MULTIPOLE_MAX_EXTRA_FRACTION * n_samples
    if n_extra_entries > min(max_entries, _costs.MULTIPOLE_MAX_EXTRA_ENTRIES):
        return None
    return ScatteredStructure(terms, features, box_kernels, n_extra_entries)


def _is_supported(term: DistanceTerm) -> bool:
    n_samples, n_axes = term.points.shape
    if n_axes == MAX_AXES and n_samples < _costs.SCATTERED_MIN_SAMPLES_3D:
        return False
    if not abs(term.points).max() <= MAX_COORDINATE:
        return False
    return term.is_manhattan or 0 < term.variance < np.inf
