"""A kernel's integral operator under a discrete measure, and its eigenfeatures."""

from copy import copy
from typing import NamedTuple, cast

import numpy as np

from .._linalg.tiling import compute_cross_product
from .._runtime import backend
from .._typing import Array
from ..operators import KernelOperator


class Eigenfeatures(NamedTuple):
    """The features ``z(x) = k(x, X[center_indices]) @ coef - offset``.

    Attributes
    ----------
    solver : str
        The name of the solver that computed them.
    eigenvalues : ndarray of shape (n_components,)
        The eigenvalues, in descending order.
    center_indices : ndarray of shape (n_centers,), or None
        Indices of samples; None if ``coef`` multiplies the kernel's finite features.
    coef : ndarray of shape (n_centers, n_components)
        The coefficients.
    offset : ndarray of shape (n_components,)
        The mean that centering subtracts, or zeros.
    values : ndarray of shape (n_samples, n_components)
        The features at the samples.
    trace : float
        The trace of the operator.
    mean_squared_norm : float
        The squared norm of the mean embedding that centering subtracts, or 0.
    residual_trace : float
        A bound on the total underestimate of the eigenvalues.
    """

    solver: str
    eigenvalues: Array
    center_indices: Array | None
    coef: Array
    offset: Array
    values: Array
    trace: float
    mean_squared_norm: float
    residual_trace: float = 0.0


def count_components(
    eigenvalues: Array, min_eigenvalue: float, n_components: float, trace: float
) -> int:
    """Return how many of the descending eigenvalues to retain.

    ``n_components`` is a count or, below 1, the fraction of ``trace`` to exceed. Only
    eigenvalues above ``min_eigenvalue`` are retained.
    """
    rank = int(np.count_nonzero(eigenvalues > min_eigenvalue))
    if n_components < 1:
        sums = np.cumsum(eigenvalues[:rank])
        n_components = int(sums.searchsorted(n_components * trace, side="right")) + 1
    return min(int(n_components), rank)


class IntegralOperator:
    """The map f ↦ Σᵢ qᵢ k(·, xᵢ) f(xᵢ), with the kernel optionally centered.

    Parameters
    ----------
    gram : KernelOperator
        The Gram matrix of the samples xᵢ.
    probabilities : ndarray of shape (n_samples,)
        Their probabilities qᵢ.
    center : bool
        Whether to subtract the mean embedding μ = Σᵢ qᵢ k(·, xᵢ) from each k(·, x).
    """

    def __init__(
        self, gram: KernelOperator, probabilities: Array, center: bool
    ) -> None:
        self.gram = gram
        self.probabilities = probabilities
        self.center = center
        self.sqrt_probabilities = np.sqrt(probabilities)[:, None]
        self._mean_squared_norm: float | None = None if center else 0.0

    @property
    def mean_squared_norm(self) -> float:
        """‖μ‖², or 0 without centering. Unless it is known, it costs a pass over K."""
        if self._mean_squared_norm is None:
            device = self.gram.inputs.device
            self.multiply_gram(backend.empty((len(self.gram), 0), like=device))
        return cast(float, self._mean_squared_norm)

    @property
    def trace(self) -> float:
        """The trace of the operator."""
        return float(self.probabilities @ self.gram.diagonal) - self.mean_squared_norm

    def with_mean_squared_norm(self, value: float) -> IntegralOperator:
        """Return a copy that takes ``value`` for ‖μ‖², instead of computing it."""
        operator = copy(self)
        operator._mean_squared_norm = value
        return operator

    def multiply_gram(self, coef: Array) -> Array:
        """Return ``K @ coef``, and compute ‖μ‖² in the same pass if it is unknown."""
        if self._mean_squared_norm is not None:
            return self.gram @ coef
        column = backend.move_like(self.probabilities[:, None], coef)
        products = self.gram @ backend.concatenate([column, coef], axis=1)
        self._mean_squared_norm = float(column[:, 0] @ products[:, 0])
        return products[:, 1:]

    def count_components(self, eigenvalues: Array, n_components: float) -> int:
        """Return `count_components` for eigenvalues with the round-off error of K."""
        norm = eigenvalues.max(initial=0) + abs(self.mean_squared_norm)
        min_eigenvalue = self.gram.rank_rtol * norm
        return count_components(eigenvalues, min_eigenvalue, n_components, self.trace)

    def compute_offset(self, values: Array) -> Array:
        """Return the means of values (n_samples, k), or zeros without centering."""
        if self.center:
            return backend.move_like(self.probabilities, values) @ values
        return backend.zeros(values.shape[1], like=values)

    def compute_second_moments(self, values: Array) -> Array:
        """Return Vᵀ diag(q) V, where V is values (n_samples, k) minus its offset."""
        offset = self.compute_offset(values)

        def compute_weighted_chunk(chunk: slice) -> Array:
            deviations = values[chunk, :] - offset
            deviations *= backend.move_like(self.sqrt_probabilities[chunk], values)
            return deviations

        return compute_cross_product(compute_weighted_chunk, values.shape, like=values)
