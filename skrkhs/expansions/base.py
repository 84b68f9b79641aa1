"""The base classes, which divide the samples among threads or Dask partitions."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from .._data.lazy import map_partitions
from .._data.samples import get_n_features
from .._linalg.tiling import get_tile_size, make_slices
from .._runtime import backend
from .._runtime.distributed import Partitions
from .._runtime.threads import run_tasks
from .._runtime.workload import declare_workload
from .._typing import Array, Samples
from ..kernels.base import Kernel

#: In a chunk with fewer samples, the overhead of the NumPy calls dominates.
MIN_CHUNK_SAMPLES = 64


class Functions(ABC):
    """A vector-valued function of a sample.

    Parameters
    ----------
    kernel : Kernel
        The kernel from which the function is built.
    n_terms : int
        The number of basis functions that are evaluated for each sample.
    n_outputs : int
        The number of outputs.
    """

    def __init__(self, kernel: Kernel, n_terms: int, n_outputs: int) -> None:
        self.kernel = kernel
        self.n_terms = n_terms
        self.n_outputs = n_outputs

    def __call__(self, X: Samples, dtype: DTypeLike = np.float64) -> Array:
        """Return the values on X, of shape (n_samples, n_outputs)."""
        if isinstance(X, Partitions):
            return map_partitions(X, partial(self, dtype=dtype))
        values = backend.empty((X.shape[0], self.n_outputs), dtype, like=X)
        return self._map_chunks(self._fill_finite_values, X, values)

    @abstractmethod
    def fill_values(self, X: Samples, out: Array) -> None:
        """Write the values on one chunk of samples to ``out``."""

    def _make_chunks(self, X: Samples) -> list[slice]:
        """Return the row slice of each task."""
        chunk_size = get_tile_size() // max(self.n_terms, self.n_outputs)
        return make_slices(X.shape[0], max(chunk_size, MIN_CHUNK_SAMPLES))

    def _fill_finite_values(self, X: Samples, out: Array) -> None:
        with np.errstate(over="ignore", invalid="ignore"):
            self.fill_values(X, out)
        if not backend.is_all_finite(out):
            raise ValueError(
                f"kernel={self.kernel!r} overflows on X. Scale the features of X."
            )

    def _map_chunks(
        self, fill_chunk: Callable[[Samples, Array], None], X: Samples, out: Array
    ) -> Array:
        """Call ``fill_chunk`` on corresponding chunks of X and ``out``."""
        chunks = self._make_chunks(X) if out.shape[0] else []
        # Slicing a sparse array would copy it.
        is_whole = len(chunks) == 1 and sparse.issparse(X)
        with declare_workload(out.shape[0] * self.n_terms):
            run_tasks(
                lambda rows: fill_chunk(
                    X if is_whole else backend.take(X, rows), out[rows, ...]
                ),
                chunks,
                "Samples",
                threaded=self.kernel.is_thread_safe,
            )
        return out


class Expansion(Functions):
    """Linear combinations of basis functions; ``coef`` is (n_terms, n_outputs)."""

    #: The same functions as a `KernelExpansion`, or None if that form is unknown.
    dual: Any
    #: Whether the functions belong to the Hilbert space of ``kernel``.
    is_in_kernel_space = True

    def __init__(self, kernel: Kernel, coef: Array) -> None:
        n_terms, n_outputs = coef.shape
        super().__init__(kernel, n_terms, n_outputs)
        self.coef = coef

    @abstractmethod
    def combine_outputs(self, W: Array) -> Expansion:
        """Return the expansion x ↦ f(x) @ W, for W with one row for each output."""

    @abstractmethod
    def _add_gradient(self, X: Samples, out: Array) -> None:
        """Add the gradients on one chunk of samples to ``out``."""

    def compute_gradient(self, X: Samples) -> Array:
        """Return ∂f/∂x, of shape (n_samples, n_features, n_outputs)."""
        gradient = np.zeros((X.shape[0], get_n_features(X), self.n_outputs))
        return self._map_chunks(self._add_gradient, X, gradient)
