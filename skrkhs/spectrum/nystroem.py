"""The Nyström basis: an orthonormal basis of the span of k(·, t) over landmarks t."""

from collections.abc import Callable

import numpy as np

from .._arrays.points import PreparedInputs
from .._data.lazy import STREAMING_MIN_SAMPLES
from .._linalg import blas
from .._linalg.tiling import get_chunk_rows, make_slices
from .._runtime import backend
from .._runtime.memory import MemoryBudget
from .._runtime.threads import run_tasks
from .._runtime.workload import declare_workload
from .._typing import EPS, Array, Samples
from ..kernels.base import Kernel
from ..kernels.capabilities import InputGradient, require_capability
from ..operators import KernelOperator
from .basis import CholeskyBasis
from .pivoted_cholesky import PivotedCholesky

# Pivoting needs several candidates for each landmark that it selects.
_MIN_CANDIDATES_PER_LANDMARK = 4
# With fewer landmarks in a tile, the overhead of each call would dominate.
_MIN_TILE_LANDMARKS = 16


def get_subsample_size(n_landmarks: float) -> int:
    """Return the maximum number of samples from which to select landmarks."""
    return int(max(STREAMING_MIN_SAMPLES, _MIN_CANDIDATES_PER_LANDMARK * n_landmarks))


class NystroemBasis(CholeskyBasis):
    """Landmarks T, with the orthonormal basis ψ = k(·, T) L⁻ᵀ of their span.

    Parameters
    ----------
    kernel : Kernel
        The kernel, in native form.
    centers : samples of shape (n_landmarks, n_features)
        The landmarks T.
    L : ndarray of shape (n_landmarks, n_landmarks)
        The Cholesky factor of k(T, T).
    reference : PreparedInputs, default=None
        Prepared inputs with which the landmarks must be compatible.
    """

    def __init__(
        self,
        kernel: Kernel,
        centers: Samples,
        L: Array,
        reference: PreparedInputs | None = None,
    ) -> None:
        self.kernel = kernel
        self.centers = centers
        self.L = backend.ensure_order(L, "F")
        self._center_inputs = kernel.prepare_inputs(centers, reference)

    @classmethod
    def from_cholesky(cls, cholesky: PivotedCholesky, X: Samples) -> NystroemBasis:
        """Return the basis on the pivots of a factorization of k(X, X)."""
        L = cholesky.get_cholesky_factor()
        return cls(cholesky.gram.kernel, backend.take(X, cholesky.pivots), L)

    @classmethod
    def from_centers(
        cls, kernel: Kernel, centers: Samples, budget: MemoryBudget
    ) -> NystroemBasis:
        """Factorize k(T, T) in the given order; if it is singular, with pivoting."""
        gram = KernelOperator(kernel, centers)
        L = backend.ensure_order(gram.to_dense(), "F")
        if blas.factorize_cholesky(L):
            return cls(kernel, centers, backend.get_namespace(L).tril(L))
        return cls.from_cholesky(PivotedCholesky.from_full_rank(gram, budget), centers)

    def with_reference(self, reference: PreparedInputs) -> NystroemBasis:
        """Return the same basis, compatible with the inputs ``reference``."""
        return NystroemBasis(self.kernel, self.centers, self.L, reference)

    def __len__(self) -> int:
        return self.L.shape[0]

    def get_cholesky_factor(self) -> Array:
        return self.L

    def prepare_inputs(self, X: Samples) -> PreparedInputs:
        """Prepare samples for kernel evaluations against the landmarks."""
        return self.kernel.prepare_inputs(X, reference=self._center_inputs)

    def compute_kernel_values(
        self,
        inputs: PreparedInputs,
        out: Array | None = None,
        landmark_indices: Array | None = None,
    ) -> Array:
        """Return k(X, T), column-major, on all landmarks or on ``landmark_indices``."""
        centers = self._center_inputs
        if landmark_indices is not None:
            centers = centers[landmark_indices]
        if out is None:
            out = backend.empty((len(inputs), len(centers)), order="F", like=self.L)
        for columns in make_slices(len(centers), self._get_tile_width(len(inputs))):
            block = self.kernel.compute_block(centers[columns], inputs)
            if not backend.is_all_finite(block):
                raise ValueError(f"The kernel {self.kernel!r} overflows on X.")
            out[:, columns] = block.T
        return out

    def find_active_landmarks(self, inputs: PreparedInputs) -> Array:
        """Return the indices of the columns of k(X, T) that are not negligible.

        Every entry of another column is below the rounding error of the largest entry
        in its row.
        """
        column_maxima, row_maxima = np.empty(len(self)), np.zeros(len(inputs))
        for columns in make_slices(len(self), self._get_tile_width(len(inputs))):
            block = abs(self.kernel.compute_block(self._center_inputs[columns], inputs))
            column_maxima[columns] = block.max(axis=1)
            np.maximum(row_maxima, block.max(axis=0), out=row_maxima)
        threshold = max(EPS / 2 * row_maxima.min(), np.finfo(float).tiny)
        return np.flatnonzero(~(column_maxima < threshold))  # retains NaN

    def rmatmat(self, X: Samples, V: Array) -> Array:
        """Return k(T, X) V, for V of shape (n_samples, k)."""
        inputs = self.prepare_inputs(X)
        products = [
            self.kernel.compute_block(self._center_inputs[landmarks], inputs).dot(V)
            for landmarks in make_slices(len(self), self._get_tile_width(X.shape[0]))
        ]
        return np.vstack(products)

    def transform_prepared(
        self, inputs: PreparedInputs, out: Array | None = None
    ) -> Array:
        """Return ψ(X), column-major and of shape (n_samples, n_landmarks)."""
        Z = self.compute_kernel_values(inputs, out)
        blas.solve_triangular_right(Z, self.L, transposed=True)
        return Z

    def compute_feature_vjp(self, inputs: PreparedInputs, G: Array) -> Array:
        """Return Σₖ Gᵢₖ ∂ψₖ(xᵢ)/∂xᵢ, of shape (n_samples, n_features)."""
        cotangent = np.array(G, order="F")
        blas.solve_triangular_right(cotangent, self.L, transposed=False)
        kernel = require_capability(self.kernel, InputGradient, inputs)
        return kernel.compute_input_vjp(inputs, self._center_inputs, cotangent)

    def transform(self, X: Samples) -> Array:
        """Return ψ(X) for validated samples, in parallel chunks."""
        Z = backend.empty((X.shape[0], len(self)), order="F", like=self.L)
        return self._fill_in_chunks(Z, X, self.transform_prepared)

    def multiply_features(self, X: Samples, M: Array) -> Array:
        """Return ψ(X) M as k(X, T) (L⁻ᵀ M), with no triangular solve per sample."""
        dual_coef = self.compute_dual_coef(M)

        def fill_rows(inputs: PreparedInputs, out: Array) -> None:
            out[...] = backend.dot(self.compute_kernel_values(inputs), dual_coef)

        product = backend.empty((X.shape[0], M.shape[1]), like=self.L)
        return self._fill_in_chunks(product, X, fill_rows)

    def _fill_in_chunks(
        self,
        out: Array,
        X: Samples,
        fill_rows: Callable[[PreparedInputs, Array], object],
    ) -> Array:
        """Call ``fill_rows`` on chunks of X and of ``out``, and return ``out``."""

        def fill_chunk(chunk: slice) -> None:
            fill_rows(self.prepare_inputs(backend.take(X, chunk)), out[chunk, :])

        chunks = make_slices(out.shape[0], get_chunk_rows())
        with declare_workload(out.shape[0] * len(self)):
            run_tasks(fill_chunk, chunks, threaded=self.kernel.is_thread_safe)
        return out

    def _get_tile_width(self, n_samples: int) -> int:
        """Return the number of landmarks in a tile against ``n_samples`` samples."""
        return max(self.kernel.tile_size // n_samples, _MIN_TILE_LANDMARKS)
