"""The gradient of the posterior variance with respect to the query point."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Self

import numpy as np

from ..._arrays.points import PreparedInputs
from ..._linalg.tiling import make_slices
from ..._typing import Array, Samples
from ...kernels.base import DIAGONAL_CHUNK_ROWS, Kernel
from ...kernels.capabilities import InputGradient, require_capability
from ...operators import KernelOperator


class VarianceGradient(NamedTuple):
    """The partial derivatives of the variance v(x, u), where u is the trend basis.

    Attributes
    ----------
    input_gradient : ndarray of shape (n_samples, n_features)
        ∂v/∂x, through the kernel alone.
    basis_gradient : ndarray of shape (n_samples, n_basis)
        ∂v/∂u.
    """

    input_gradient: Array
    basis_gradient: Array

    @classmethod
    def stack_chunks(cls, chunks: Iterable[Self]) -> Self:
        """Return the gradients of consecutive chunks of samples, stacked."""
        return cls(*map(np.vstack, zip(*chunks, strict=True)))


def compute_diagonal_gradient(kernel: Kernel, inputs: PreparedInputs) -> Array:
    """Return d k(x, x) / dx, which by symmetry is twice the partial derivative."""
    differentiable = require_capability(kernel, InputGradient, inputs)
    gradients = []
    for row_slice in make_slices(len(inputs), DIAGONAL_CHUNK_ROWS):
        A = inputs[row_slice]
        gradients.append(differentiable.compute_input_vjp(A, A, 2 * np.eye(len(A))))
    return np.vstack(gradients)


def compute_dual_variance_gradient(
    operator: KernelOperator,
    solve: Callable[[Array], Array],
    training_basis: Array,
    X: Samples,
    basis: Array,
) -> VarianceGradient:
    """Return the gradient for an exact fit, from its kriging weights λ.

    With ``solve`` applying C⁻¹, and k = k(X_train, x), they solve C λ − U μ = k and
    Uᵀλ = u. They minimize the variance, so dv = dk(x, x) − 2 λᵀ dk + 2 μᵀ du.
    ``training_basis`` is U, and ``basis`` holds u for each sample of X.
    """
    kernel, centers = operator.kernel, operator.inputs
    differentiable = require_capability(kernel, InputGradient, centers)
    solved_basis = solve(training_basis) if training_basis.size else training_basis
    schur_complement = training_basis.T @ solved_basis

    def compute_chunk(row_slice: slice) -> VarianceGradient:
        inputs = kernel.prepare_inputs(X[row_slice], reference=centers)
        weights = solve(kernel.compute_block(centers, inputs))
        basis_residuals = basis[row_slice].T - training_basis.T @ weights
        multipliers = np.linalg.solve(schur_complement, basis_residuals)
        weights += solved_basis @ multipliers
        gradient = differentiable.compute_input_vjp(inputs, centers, -2 * weights.T)
        gradient += compute_diagonal_gradient(kernel, inputs)
        return VarianceGradient(gradient, 2 * multipliers.T)

    chunks = make_slices(len(basis), max(kernel.tile_size // len(centers), 1))
    return VarianceGradient.stack_chunks(map(compute_chunk, chunks))
