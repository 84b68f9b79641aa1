"""The cosine normalization of a kernel, which has a unit diagonal."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.gaussian_process import kernels as sk

from .._arrays.points import PreparedInputs
from .._linalg.tiling import make_slices
from .._persistence import set_module
from .._runtime import backend
from .._typing import Array, Samples
from .algebra import Composite, format_method_call
from .sampling import QmcSampler

#: The gradient of the diagonal is extracted from square blocks of this size.
GRADIENT_CHUNK_ROWS = 64


@dataclass(slots=True, eq=False)
class NormalizedInputs(PreparedInputs):
    """The operand's inputs, and r(x) = k(x, x)^−½, which is 0 where k(x, x) = 0."""

    inner: Any
    inverse_norms: Array


@set_module("skrkhs.kernels")
class Normalized(Composite):
    """The kernel ``kernel.normalized()``: r(x) k(x, x′) r(x′), for r = k(x, x)^−½."""

    build_taylor_kernel: Any = None

    def __init__(self, kernel: sk.Kernel) -> None:
        self.kernel = kernel

    def prepare_inputs(
        self, X: Samples, reference: NormalizedInputs | None = None
    ) -> NormalizedInputs:
        inner_reference = None if reference is None else reference.inner
        inner = self.kernel.prepare_inputs(X, inner_reference)
        with np.errstate(over="ignore"):
            diagonal = self.kernel.compute_diagonal(inner)
        if not 0 <= diagonal.min() <= diagonal.max() < np.inf:
            raise ValueError(
                f"{self.kernel!r} cannot be normalized, since k(x, x) is negative or "
                f"overflows on X: it ranges from {diagonal.min():g} to "
                f"{diagonal.max():g}. Scale the columns."
            )
        inverse_norms = np.where(diagonal > 0, diagonal, np.inf) ** -0.5
        return NormalizedInputs(inner, inverse_norms)

    def pair_operands(self, capability: type, inputs: Any) -> list[tuple[Any, Any]]:
        return [(self.kernel, inputs.inner)]

    def compute_block(self, A: NormalizedInputs, B: NormalizedInputs) -> Array:
        return _normalize_in_place(self.kernel.compute_block(A.inner, B.inner), A, B)

    def compute_diagonal(self, A: NormalizedInputs) -> Array:
        return np.sign(A.inverse_norms)

    def iter_gradients(
        self, A: NormalizedInputs, B: NormalizedInputs
    ) -> Iterator[Array]:
        K = self.compute_block(A, B)
        for dK, a_gradient, b_gradient in zip(
            self.kernel.iter_gradients(A.inner, B.inner),
            self._compute_log_norm_gradients(A),
            self._compute_log_norm_gradients(B),
            strict=True,
        ):
            norm_term = K * (
                backend.move_like(a_gradient[:, None], K)
                + backend.move_like(b_gradient, K)
            )
            yield _normalize_in_place(backend.copy(dK), A, B) - norm_term

    def compute_input_vjp(
        self, A: NormalizedInputs, B: NormalizedInputs, M: Array
    ) -> Array:
        scaled_M = _normalize_in_place(M.copy(), A, B)
        gradient = self.kernel.compute_input_vjp(A.inner, B.inner, scaled_M)
        return gradient - self._compute_log_norm_vjp(A, M * self.compute_block(A, B))

    def count_features(self, A: NormalizedInputs) -> int:
        return self.kernel.count_features(A.inner)

    def compute_features(self, A: NormalizedInputs) -> Array:
        features = self.kernel.compute_features(A.inner)
        return features * backend.move_like(A.inverse_norms[:, None], features)

    def compute_feature_vjp(self, A: NormalizedInputs, G: Array) -> Array:
        scaled_G = G * A.inverse_norms[:, None]
        gradient = self.kernel.compute_feature_vjp(A.inner, scaled_G)
        return gradient - self._compute_log_norm_vjp(A, G * self.compute_features(A))

    def draw_spectral_sample(
        self, A: NormalizedInputs, sampler: QmcSampler
    ) -> tuple[Array, Array]:
        frequencies, masses = self.kernel.draw_spectral_sample(A.inner, sampler)
        return frequencies, masses * A.inverse_norms[0] ** 2

    def _compute_log_norm_gradients(self, A: NormalizedInputs) -> Array:
        """Return −∂ log r / ∂θ, of shape (n_dims, len(A))."""
        diagonals = []
        for chunk in _split_inner_inputs(A):
            gradients = self.kernel.iter_gradients(chunk, chunk)
            diagonals.append([backend.get_diagonal(dK) for dK in gradients])
        return np.hstack(diagonals).reshape(-1, len(A)) * A.inverse_norms**2 / 2

    def _compute_log_norm_vjp(self, A: NormalizedInputs, terms: Array) -> Array:
        """Return −∂ log r(aᵢ) / ∂aᵢ times the sum of row i of ``terms``."""
        gradients = [
            self.kernel.compute_input_vjp(chunk, chunk, np.eye(len(chunk)))
            for chunk in _split_inner_inputs(A)
        ]
        factors = terms.sum(axis=1) * A.inverse_norms**2
        return np.vstack(gradients) * factors[:, None]

    def __repr__(self) -> str:
        return format_method_call(self.kernel, "normalized")


def _normalize_in_place(K: Array, A: NormalizedInputs, B: NormalizedInputs) -> Array:
    K *= backend.move_like(A.inverse_norms[:, None], K)
    K *= backend.move_like(B.inverse_norms, K)
    return K


def _split_inner_inputs(A: NormalizedInputs) -> list[PreparedInputs]:
    return [A.inner[chunk] for chunk in make_slices(len(A), GRADIENT_CHUNK_ROWS)]
