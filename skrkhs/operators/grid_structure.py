"""Detection of a stationary kernel on samples that lie on a regular grid.

The grid may have holes. The kernel may also have terms with a few finite features,
such as a linear trend: K = T + Z Zᵀ, for a multilevel Toeplitz matrix T.
"""

import math
from functools import reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from .. import _costs
from .._linalg.grids import Grid, detect_grid
from .._typing import Samples
from ..kernels.algebra import Sum
from ..kernels.base import Kernel
from ..kernels.capabilities import count_finite_features
from ..kernels.distance_terms import MAX_FINITE_FEATURES

#: Each axis doubles the size of the FFT.
MAX_AXES = 3
#: Samples this close to their nodes, in spacings, are on the grid up to round-off.
MAX_EXACT_DEVIATION = 1e-9
#: The table, its eigenvalues and the buffers of a transform, per lag.
BYTES_PER_LAG = 48


class GridStructure(NamedTuple):
    """A grid of samples, and the terms of the kernel on it.

    Attributes
    ----------
    grid : Grid
        The grid in the features ``columns``, on which ``stationary_kernel`` depends.
    stationary_kernel : Kernel
        The sum of the stationary terms.
    finite_kernels : list of Kernel
        The other terms, which have ``n_finite_features`` together.
    """

    grid: Grid
    columns: list[int]
    stationary_kernel: Kernel
    finite_kernels: list[Kernel]
    n_finite_features: float

    @property
    def is_exact(self) -> bool:
        """Whether the samples differ from their nodes only by round-off error."""
        return bool(self.grid.deviations.max() <= MAX_EXACT_DEVIATION)

    def estimate_product_time(self) -> float:
        """Return the nanoseconds for a product with one vector."""
        n_lags = math.prod(self.grid.lag_shape)
        return _costs.FFT_PRODUCT_NS * n_lags * math.log2(n_lags + 1)

    def estimate_memory(self) -> float:
        """Return the bytes that a `GridKernelOperator` allocates."""
        n_columns = self.n_finite_features + len(self.columns) + 2
        n_sample_bytes = 8 * len(self.grid.deviations) * n_columns
        return BYTES_PER_LAG * math.prod(self.grid.lag_shape) + n_sample_bytes


def find_grid_structure(kernel: Kernel, X: Samples | None) -> GridStructure | None:
    """Return the structure of K on X, or None unless FFT products are faster."""
    if not isinstance(X, np.ndarray) or len(X) < _costs.GRID_MIN_SAMPLES:
        return None
    if X.dtype.kind != "f" or X.ndim != 2:
        return None
    terms: list[Any] = kernel.list_terms() if type(kernel) is Sum else [kernel]
    stationary_terms = [term for term in terms if term.is_stationary()]
    if not stationary_terms:
        return None
    stationary_kernel = reduce(add, stationary_terms)
    columns = sorted(stationary_kernel.get_active_columns(X.shape[1]))
    if not 1 <= len(columns) <= MAX_AXES:
        return None
    finite_kernels = [term for term in terms if not term.is_stationary()]
    n_finite_features = sum(
        count_finite_features(term, term.prepare_inputs(X[:1]))
        for term in finite_kernels
    )
    if n_finite_features > MAX_FINITE_FEATURES:
        return None
    grid = detect_grid(X[:, columns], _costs.MAX_LAGS_PER_SAMPLE * len(X))
    if grid is None:
        return None
    return GridStructure(
        grid, columns, stationary_kernel, finite_kernels, n_finite_features
    )
