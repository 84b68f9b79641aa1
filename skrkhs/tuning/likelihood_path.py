"""A block's likelihood for every alpha, from its tridiagonalized Gram matrix."""

import numpy as np
from scipy.linalg import eigvalsh_tridiagonal, solveh_banded

from .._linalg.lapack import reduce_to_tridiagonal
from .._runtime.threads import use_blas_threads
from .._typing import Array
from .blocks import SampleBlock
from .regularization_path import (
    add_likelihood_terms,
    compute_gram_min_alpha,
    deflate_gram_matrix,
    project_out,
)


class LikelihoodPath:
    """The likelihood of `KernelPath` without eigenvectors, in under half of the time.

    With the reduction H T Hᵀ of the deflated matrix, and z = Hᵀ √W y orthogonal to the
    trend, yᵀPy = zᵀ (T + α)⁻¹ z takes one tridiagonal solve for each alpha. The
    parameters and attributes are those of `RegularizationPath`, for a NumPy matrix.
    """

    def __init__(
        self, block: SampleBlock, matrix: Array, min_alpha_factor: float = 1.0
    ) -> None:
        self.block = block
        A, trace = deflate_gram_matrix(matrix, block.sqrt_weights, block.Q, sign=1)
        y = project_out(block.Q, block.sqrt_weights * block.y)
        with use_blas_threads(len(A)):
            self._bands, self._z = reduce_to_tridiagonal(np.ascontiguousarray(A), y)
        diagonal, subdiagonal = self._bands
        eigenvalues = eigvalsh_tridiagonal(
            diagonal, subdiagonal[:-1], lapack_driver="sterf"
        )[: block.dof]
        self.min_alpha = min_alpha_factor * compute_gram_min_alpha(eigenvalues, trace)
        self.eigenvalues = eigenvalues.clip(0)

    def compute_likelihood_terms(self, alphas: Array) -> tuple[Array, Array]:
        """Return yᵀPy, and log det C + log det UᵀC⁻¹U, including any replicates."""
        quadratic_form = np.empty((len(alphas), self._z.shape[1]))
        for index, alpha in enumerate(alphas):
            bands = self._bands + np.array([[alpha], [0]])
            solution = solveh_banded(bands, self._z, lower=True, check_finite=False)
            quadratic_form[index] = np.sum(self._z * solution, axis=0)
        return add_likelihood_terms(
            self.block, self.eigenvalues, alphas, quadratic_form
        )
