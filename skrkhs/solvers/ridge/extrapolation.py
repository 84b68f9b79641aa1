"""The prior variance of a landmark model outside the region of its samples."""

from collections.abc import Iterator

import numpy as np

from ..._arrays.points import PreparedInputs
from ..._linalg.dense import compute_squared_norms
from ..._linalg.tiling import make_slices
from ..._typing import Array, Samples
from ...operators import KernelOperator
from ...spectrum.nystroem import NystroemBasis
from .variance_gradient import compute_diagonal_gradient

# The threshold is this quantile of the remainder, on about this many samples.
_THRESHOLD_QUANTILE, _N_THRESHOLD_SAMPLES = 0.99, 1000
# The samples whose features are held at once.
_CHUNK_SIZE = 512


class ExtrapolationVariance:
    """The excess a (ρ(x) − τ)₊ of the remainder ρ(x) = k(x, x) − ‖z(x)‖².

    Cells fit the part of the remainder that occurs among the samples, which is below τ.
    Their own prior variance is only that of the residuals, so far from all samples the
    prior of the landmark model's kernel must be restored.

    Parameters
    ----------
    basis : NystroemBasis
        The features z.
    operator : KernelOperator
        Its kernel on training samples, which determine τ.
    amplitude : float
        The factor a.
    """

    def __init__(
        self, basis: NystroemBasis, operator: KernelOperator, amplitude: float
    ) -> None:
        self._kernel, self._reference = operator.kernel, operator.inputs
        self._basis, self._amplitude = basis.with_reference(operator.inputs), amplitude
        step = max(len(operator) // _N_THRESHOLD_SAMPLES, 1)
        inputs = operator.inputs[np.arange(0, len(operator), step)]
        _, remainders = self._compute_remainders(inputs)
        self._threshold = max(np.quantile(remainders, _THRESHOLD_QUANTILE), 0.0)

    def compute_variance(self, X: Samples) -> Array:
        """Return the variances at X, of shape (n_samples,)."""
        remainders = [self._compute_remainders(A)[1] for A in self._prepare_chunks(X)]
        return self._compute_excess(np.concatenate(remainders))

    def compute_covariance(self, X: Samples) -> Array:
        """Return the remainder's covariance at X, rescaled to those variances."""
        inputs = self._kernel.prepare_inputs(X, self._reference)
        Z, remainders = self._compute_remainders(inputs)
        excess = self._compute_excess(remainders)
        factors = np.sqrt(excess / np.where(excess > 0, remainders, 1))
        covariance = self._kernel.compute_matrix(inputs, inputs) - Z @ Z.T
        return factors[:, None] * covariance * factors

    def compute_gradient(self, X: Samples) -> Array:
        """Return the gradient of `compute_variance`: (n_samples, n_features)."""
        gradients = []
        for inputs in self._prepare_chunks(X):
            Z, remainders = self._compute_remainders(inputs)
            gradient = compute_diagonal_gradient(self._kernel, inputs)
            gradient -= self._basis.compute_feature_vjp(inputs, 2 * Z)
            gradients.append(gradient * (remainders > self._threshold)[:, None])
        return self._amplitude * np.vstack(gradients)

    def _prepare_chunks(self, X: Samples) -> Iterator[PreparedInputs]:
        for rows in make_slices(X.shape[0], _CHUNK_SIZE):
            yield self._kernel.prepare_inputs(X[rows], self._reference)

    def _compute_remainders(self, inputs: PreparedInputs) -> tuple[Array, Array]:
        """Return the features z, and ρ."""
        Z = self._basis.transform_prepared(inputs)
        return Z, self._kernel.compute_diagonal(inputs) - compute_squared_norms(Z)

    def _compute_excess(self, remainders: Array) -> Array:
        return self._amplitude * (remainders - self._threshold).clip(0)
