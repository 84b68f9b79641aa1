"""The posterior of a banded fit, in time and memory of order n."""

import numpy as np

from ..._data.replicates import ReplicateError
from ..._linalg.tiling import CHUNK_ROWS, make_slices
from ..._typing import Array, Samples
from ...kernels.capabilities import (
    StateSpace,
    require_capability,
)
from ...kernels.state_space import StateSpaceModel
from ...operators import KernelOperator
from ..base import ObjectiveTerms, RidgeProblem
from . import state_space
from .amplitude import MIN_ALPHA
from .kalman import KalmanSmoother, fit_gls_trend
from .posterior import LikelihoodTerms, Posterior
from .variance_gradient import VarianceGradient, compute_dual_variance_gradient


class StateSpacePosterior(Posterior):
    """The posterior by Kalman's smoother. New samples are added as unobserved steps."""

    def __init__(
        self,
        operator: KernelOperator,
        problem: RidgeProblem,
        replicate_error: ReplicateError,
        model: StateSpaceModel,
    ) -> None:
        super().__init__(operator, problem, replicate_error)
        self._model, self.alpha = model, max(problem.alphas[0], MIN_ALPHA)
        self._noise = problem._replace(alphas=np.array([self.alpha])).noise
        self._smoother = KalmanSmoother(model, self._noise)
        self._gls_fit = fit_gls_trend(self._smoother, problem.basis, problem.y)
        self._basis_map = np.linalg.inv(self._gls_fit.R)
        function_norm = self._gls_fit.residual_norm
        self._terms = ObjectiveTerms(
            np.zeros(len(function_norm)), function_norm, self.alpha
        )

    @staticmethod
    def estimate_memory(model: StateSpaceModel, n_targets: int) -> float:
        """Return the memory for its smoother, and a longer one with new samples."""
        return 2 * state_space.estimate_memory(model, n_targets + 2)

    def compute_log_determinant(self) -> float:
        """Return log det C + log det UᵀC⁻¹U, for C = K + α W⁻¹."""
        pivots = abs(self._gls_fit.R.diagonal())
        return 2 * np.log(pivots).sum() - np.log(self._smoother.precisions).sum()

    def compute_likelihood_terms(self) -> LikelihoodTerms:
        return LikelihoodTerms(
            self.compute_log_determinant(), self._compute_quadratic_form()
        )

    def compute_variance_gradient(self, X: Samples, basis: Array) -> VarianceGradient:
        smoother = self._smoother

        def solve_system(rhs: Array) -> Array:
            return smoother.smooth(rhs[smoother.order]).coef[smoother.inverse_order]

        return compute_dual_variance_gradient(
            self._operator, solve_system, self._problem.basis, X, basis
        )

    def compute_variance(self, X: Samples, basis: Array) -> Array:
        def compute_chunk(chunk: slice) -> Array:
            smoother, steps, factor = self._append_unobserved(X[chunk], basis[chunk])
            return smoother.compute_variances()[steps] + np.square(factor).sum(axis=1)

        chunks = make_slices(len(basis), max(len(self._operator) // 2, 4 * CHUNK_ROWS))
        return np.concatenate([compute_chunk(chunk) for chunk in chunks])

    def compute_covariance(self, X: Samples, basis: Array) -> Array:
        smoother, step_indices, basis_factor = self._append_unobserved(X, basis)
        ranks = step_indices.argsort().argsort()
        sorted_covariance = smoother.compute_covariances(np.sort(step_indices))
        return sorted_covariance[np.ix_(ranks, ranks)] + basis_factor @ basis_factor.T

    def compute_loo_residuals(self, row_indices: Array) -> tuple[Array, Array]:
        smoother, basis = self._smoother, self._problem.basis
        on_basis = smoother.smooth(basis[smoother.order]).coef @ self._basis_map
        basis_term = np.square(on_basis).sum(axis=1)
        step_indices = smoother.inverse_order[row_indices]
        precisions = (smoother.compute_inverse_diagonal() - basis_term)[step_indices]
        coef = smoother.smooth(self._gls_fit.residuals).coef[step_indices]
        variances = 1 / precisions - self._noise[row_indices]
        return coef / precisions[:, None], variances.clip(0)

    def _append_unobserved(
        self, X: Samples, basis: Array
    ) -> tuple[KalmanSmoother, Array, Array]:
        """Return a smoother that includes X, its steps, and the factor due to b."""
        operator, model = self._operator, self._model
        kernel = require_capability(operator.kernel, StateSpace, operator.inputs)
        inputs = operator.kernel.prepare_inputs(X, reference=operator.inputs)
        new_model = kernel.build_state_space_model(inputs)
        smoother = KalmanSmoother(
            model._replace(times=np.append(model.times, new_model.times)),
            np.append(self._noise, np.full(len(basis), np.inf)),
        )
        step_indices = smoother.inverse_order[len(operator) :]
        all_basis = np.vstack([self._problem.basis, basis])[smoother.order]
        fitted = smoother.smooth(all_basis).states[0].T[step_indices]
        return smoother, step_indices, (basis - fitted) @ self._basis_map
