"""Adapters for external kernels: objects, names, callables and Gram matrices."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from scipy import sparse
from sklearn import config_context
from sklearn.gaussian_process import kernels as sk
from sklearn.metrics.pairwise import kernel_metrics

from .._arrays.points import ArrayInputs
from .._data.samples import apply_sparse_interface, as_dense, as_numeric
from .._linalg.dense import take_submatrix
from .._linalg.tiling import TILE_ELEMENTS, make_slices
from .._persistence import set_module
from .._runtime import backend
from .._runtime.devices import Device
from .._typing import Array, Samples
from .base import DIAGONAL_CHUNK_ROWS, Kernel


class ExternalKernel(Kernel):
    """A kernel whose formula is unknown, so that its values must be validated."""

    is_known_psd = False
    tile_size = 2 * TILE_ELEMENTS  # amortizes the external input validation

    @abstractmethod
    def evaluate_external(self, X: Samples, Y: Samples | None) -> Any:
        """Return k(X, Y), or k(X) if Y is None."""

    def prepare_inputs(
        self, X: Samples, reference: ArrayInputs | None = None
    ) -> ArrayInputs:
        return ArrayInputs(as_numeric(X) if self.requires_vector_input else X)

    def compute_block(self, A: ArrayInputs, B: ArrayInputs) -> Array:
        Y = None if A is B else B.values
        return self._check_values(self.evaluate_external(A.values, Y))

    def compute_diagonal(self, A: ArrayInputs) -> Array:
        chunks = [A[chunk] for chunk in make_slices(len(A), DIAGONAL_CHUNK_ROWS)]
        return np.concatenate(
            [self.compute_block(chunk, chunk).diagonal() for chunk in chunks]
        )

    def iter_gradients(self, A: ArrayInputs, B: ArrayInputs) -> Iterator[Array]:
        return iter(())

    def _check_values(self, values: Any) -> Array:
        if backend.is_device_array(values):
            K = backend.copy(values)
        else:
            K = np.array(values, dtype=np.float64)
        if not backend.is_all_finite(K):
            raise ValueError(f"The kernel {self!r} returned NaN or infinity.")
        return K


@set_module("skrkhs.kernels")
class Adapted(ExternalKernel):
    """A kernel object on scikit-learn's interface."""

    is_tiled_in_theta = False

    def __init__(self, kernel: sk.Kernel) -> None:
        self.kernel = kernel

    @property
    def requires_vector_input(self) -> bool:
        return self.kernel.requires_vector_input

    def evaluate_external(self, X: Samples, Y: Samples | None) -> Any:
        return self.kernel(as_dense(X), as_dense(Y))

    def iter_gradients(self, A: ArrayInputs, B: ArrayInputs) -> Iterator[Array]:
        # scikit-learn differentiates k(X) alone, so stack the two sets of samples.
        X, Y = as_dense(A.values), as_dense(B.values)
        stacked = X if A is B else np.concatenate([X, Y])
        _, gradient = self.kernel(stacked, eval_gradient=True)
        return iter(np.moveaxis(gradient[: len(X), -len(Y) :], -1, 0))

    def __repr__(self) -> str:
        return repr(self.kernel)


@set_module("skrkhs.kernels")
class Overridden(Adapted):
    """A subclass of a built-in kernel that overrides ``__call__`` or ``diag``."""

    def compute_diagonal(self, A: ArrayInputs) -> Array:
        expected = super().compute_diagonal(A)
        actual = self._check_values(self.kernel.diag(as_dense(A.values)))
        error = abs(actual - expected).max()
        if error > self.machine_epsilon**0.5 * abs(expected).max():
            raise ValueError(
                f"{type(self.kernel).__name__}.diag(X) differs from the diagonal of "
                f"its __call__(X) by {error:.3g}. Override both methods consistently, "
                "or only __call__."
            )
        return actual


@set_module("skrkhs.kernels")
class Named(ExternalKernel):
    """A kernel that scikit-learn's ``pairwise_kernels`` knows by name."""

    def __init__(self, name: str, params: dict[str, Any]) -> None:
        self.name = name
        self.params = params

    def evaluate_external(self, X: Samples, Y: Samples | None) -> Any:
        if "chi2" in self.name:  # these read only dense, writeable arrays
            X, Y = (Z if Z is None else as_dense(Z).copy() for Z in (X, Y))
        with config_context(assume_finite=True, skip_parameter_validation=True):
            return kernel_metrics()[self.name](X, Y, **self.params)


@set_module("skrkhs.kernels")
class Pairwise(ExternalKernel):
    """A function of two samples, which may be arbitrary objects."""

    is_thread_safe = False  # it holds the GIL, and may keep state
    requires_vector_input = False

    def __init__(self, function: Callable[..., float], params: dict[str, Any]) -> None:
        self.function = function
        self.params = params

    def evaluate_external(self, X: Samples, Y: Samples | None) -> Any:
        left = _split_samples(X)
        right = left if Y is None else _split_samples(Y)
        K = np.zeros((len(left), len(right)))
        for i, x in enumerate(left):
            right_samples = right[: i + 1] if Y is None else right
            K[i, : len(right_samples)] = [
                self._evaluate_pair(x, y) for y in right_samples
            ]
        return K + np.tril(K, -1).T if Y is None else K

    def compute_diagonal(self, A: ArrayInputs) -> Array:
        return self._check_values(
            [self._evaluate_pair(x, x) for x in _split_samples(A.values)]
        )

    def _evaluate_pair(self, x: Any, y: Any) -> float:
        value = self.function(x, y, **self.params)
        if isinstance(value, float):
            return value
        value = np.asarray(value.toarray() if sparse.issparse(value) else value)
        if value.size != 1:
            raise ValueError(
                "A callable kernel gets two samples and must return one number; it "
                f"returned shape {value.shape}."
            )
        return value.item()


def _split_samples(X: Samples) -> list[Any]:
    """Return the samples; each sparse one has shape (1, n_features)."""
    if not sparse.issparse(X):
        return list(X)
    X = apply_sparse_interface(X)
    return [X[index : index + 1] for index in range(X.shape[0])]


@set_module("skrkhs.kernels")
class Precomputed(ExternalKernel):
    """A precomputed Gram matrix, whose samples are its row indices."""

    tile_size = Kernel.tile_size
    requires_vector_input = False

    def __init__(self, gram: Array, machine_epsilon: float) -> None:
        self.gram = gram
        self.machine_epsilon = machine_epsilon

    def prepare_inputs(
        self, X: Samples, reference: ArrayInputs | None = None
    ) -> ArrayInputs:
        return ArrayInputs(X.reshape(-1).astype(np.intp, copy=False))

    def get_device(self, A: ArrayInputs) -> Device | None:
        return backend.get_device(self.gram)

    def evaluate_external(self, X: Samples, Y: Samples | None) -> Any:
        row_key = _simplify_indices(X)
        column_key = _simplify_indices(X if Y is None else Y)
        return take_submatrix(self.gram, row_key, column_key)

    def compute_diagonal(self, A: ArrayInputs) -> Array:
        return backend.get_diagonal(self.gram)[A.values]

    def __repr__(self) -> str:
        return "'precomputed'"


def _simplify_indices(indices: Array) -> slice | Array:
    """Return consecutive indices as a slice, which avoids fancy indexing."""
    is_consecutive = (np.diff(indices) == 1).all()
    return slice(int(indices[0]), int(indices[-1]) + 1) if is_consecutive else indices
