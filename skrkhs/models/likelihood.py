"""The log marginal likelihood of a ridge model, as a function of its hyperparameters.

With C = K + α W⁻¹, the trend basis U, and P as in `LikelihoodTerms`, it is

    −(dof log 2πσ² + log det C + log det UᵀC⁻¹U + yᵀPy / σ²) / 2.

That is the restricted likelihood (REML), and without a trend the ordinary one.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone

from .._data.dataset import Dataset
from .._data.targets import check_target_magnitude
from .._planning.ridge import reparameterize_kernel
from .._runtime.memory import MemoryBudget
from .._typing import Array
from ..kernels.base import Kernel
from ..kernels.expressions import convert_kernel
from ..operators import KernelOperator
from ..solvers.base import RidgeProblem
from ..solvers.ridge.design import build_ridge_design
from ..solvers.ridge.posterior import CholeskyPosterior, Posterior
from ..tuning.criteria import LOG_OFFSET
from .known_noise import KnownNoise
from .ridge import KernelRidgeModel

# The step of central differences in θ, which balances truncation and rounding errors.
_DIFFERENCE_STEP = 1e-4


class LikelihoodValue(NamedTuple):
    """The log likelihood, summed over the targets that share one factorization.

    Attributes
    ----------
    value : float
        The log likelihood.
    signal_variances : ndarray of shape (n_targets,)
        The σ² at which it was evaluated.
    posterior : Posterior
        The factorization.
    """

    value: float
    signal_variances: Array
    posterior: Posterior


class MarginalLikelihood:
    """The likelihood of a model's training data, by the model's kind of factorization.

    Parameters
    ----------
    model : KernelRidgeModel
        A fit that stores all its samples.
    budget : MemoryBudget
        The limit of ``max_memory``.
    """

    def __init__(self, model: KernelRidgeModel, budget: MemoryBudget) -> None:
        self._model, self._budget = model, budget
        dataset = model.training
        check_target_magnitude(dataset.targets)
        if model.known_noise is not None:
            dataset = Dataset(dataset.X, dataset.y, model.known_noise.sample_weight)
        self._dataset, unique = dataset, dataset.unique
        self._replicate_dof = unique.compute_replicate_error(dataset.targets).dof
        # The scale of U shifts the likelihood, so U must not follow other weights.
        self._basis = self._build_problem(dataset, model.alphas).basis
        self._counts = None
        if self._replicate_dof.any():
            self._counts = unique.find_observations(dataset.targets).counts

    def compute_value(self, theta: Array | None = None) -> float:
        """Return the log likelihood at ``theta``, or at the fitted hyperparameters.

        ``theta`` is that of the model's kernel, optionally followed by log alpha.
        """
        return sum(result.value for result in self._iter_theta_values(theta))

    def compute_value_and_gradient(self, theta: Array) -> tuple[float, Array]:
        """Return `compute_value` and its gradient.

        A Cholesky factor of K gives the kernel's entries in closed form. The other
        factorizations take time linear in n_samples, and central differences keep that.
        """
        n_kernel_entries = _count_theta_entries(self._model.kernel)
        # scikit-learn's kernels include values of 0 and inf in theta; ours fix them.
        indices = np.flatnonzero(np.isfinite(theta))
        kernel_indices = indices[indices < n_kernel_entries]
        value, gradient, is_closed_form = 0.0, np.zeros(len(theta)), False
        for result in self._iter_theta_values(theta):
            value += result.value
            if isinstance(posterior := result.posterior, CholeskyPosterior):
                is_closed_form = True
                gradient[kernel_indices] += posterior.compute_theta_gradient(
                    result.signal_variances
                )
        for index in indices[len(kernel_indices) if is_closed_form else 0 :]:
            step = _DIFFERENCE_STEP * (np.arange(len(theta)) == index)
            change = self.compute_value(theta + step) - self.compute_value(theta - step)
            gradient[index] = change / (2 * _DIFFERENCE_STEP)
        return value, gradient

    def evaluate_noise(self, noise: KnownNoise) -> LikelihoodValue:
        """Return one target's likelihood under the fitted kernel and ``noise``."""
        (result,) = self._iter_values(self._model.native_kernel, None, noise)
        return result

    def _iter_theta_values(self, theta: Array | None) -> Iterator[LikelihoodValue]:
        model = self._model
        if theta is None:
            return self._iter_values(model.native_kernel, None, model.known_noise)
        n_kernel_entries = _count_theta_entries(model.kernel)
        kernel = clone(model.kernel)
        kernel.theta = theta[:n_kernel_entries]
        native_kernel = reparameterize_kernel(
            convert_kernel(kernel, model.n_features),
            self._dataset.unique.X_unique,
            model.trend.spec,
        )
        alpha = float(np.exp(theta[-1])) if len(theta) > n_kernel_entries else None
        return self._iter_values(native_kernel, alpha, model.known_noise)

    def _iter_values(
        self, kernel: Kernel, alpha: float | None, noise: KnownNoise | None
    ) -> Iterator[LikelihoodValue]:
        """Yield a value for each unique alpha. Only ``noise`` can fix σ²."""
        model, dataset, budget = self._model, self._dataset, self._budget
        if noise is not None:
            noise = noise if alpha is None else noise.replace_scales(alpha)
            alpha, weights = noise.compute_ridge_weights()
            dataset = Dataset(dataset.X, dataset.y, weights)
        alphas = model.alphas if alpha is None else np.full(dataset.n_targets, alpha)
        unique, y = dataset.unique, dataset.targets
        operator = KernelOperator(kernel, unique.X_unique)
        joint_problem = self._build_problem(dataset, alphas)._replace(basis=self._basis)
        plan = model.select_posterior(operator, joint_problem, budget)
        plan = plan.exact or plan
        budget.check_fits(
            plan.n_bytes,
            f"The marginal likelihood of {len(operator):,} unique samples",
            "fit on fewer landmarks, with n_components",
        )

        error = unique.compute_replicate_error(y)
        replicate_dof = self._replicate_dof.sum()
        replicate_squares = error.squares.sum(axis=0)
        log_det_offset = self._compute_replicate_offset(dataset)
        dof = unique.n_unique - self._basis.shape[1] + replicate_dof
        for targets, problem in joint_problem.iter_by_alpha():
            posterior = plan.build(problem, error.take_targets(targets), targets)
            log_det, squares, _ = posterior.compute_likelihood_terms()
            log_det += replicate_dof * np.log(posterior.alpha) + log_det_offset
            squares = squares + replicate_squares[targets] / posterior.alpha
            if noise is None:
                variances = squares / max(dof, 1) + LOG_OFFSET
            else:
                variances = np.array([noise.signal_variance])
            losses = dof * np.log(2 * np.pi * variances) + log_det + squares / variances
            yield LikelihoodValue(-losses.sum() / 2, variances, posterior)

    def _build_problem(self, dataset: Dataset, alphas: Array) -> RidgeProblem:
        trend, y = self._model.trend.spec, dataset.targets
        design = build_ridge_design(dataset.unique, y, alphas, trend, 0.0, self._budget)
        return design.problem

    def _compute_replicate_offset(self, dataset: Dataset) -> float:
        """Return the log determinant that merging replicates drops, apart from α's.

        For a sample whose replicates have weights w, it is log Σ w − Σ log w.
        """
        if (counts := self._counts) is None:
            return 0.0
        unique, dof = dataset.unique, self._replicate_dof
        _, indices, weights, _ = unique.find_observations(dataset.targets)
        log_weight_sums = np.bincount(indices, counts * np.log(weights / counts))
        mean_log_weights = log_weight_sums / np.bincount(indices, counts)
        offsets = np.log(unique.weights) - (dof + 1) * mean_log_weights
        return float(offsets[dof > 0].sum())


def check_theta(theta: Any, kernel: Any) -> Array:
    """Return ``theta`` as an array with the kernel's entries, and perhaps log alpha."""
    values = np.asarray(theta, dtype=np.float64)
    n_entries = _count_theta_entries(kernel)
    if values.shape not in ((n_entries,), (n_entries + 1,)) or np.isnan(values).any():
        raise ValueError(
            f"theta must hold the {n_entries} entries of kernel_.theta, optionally "
            f"followed by log(alpha); got {theta!r}."
        )
    return values


def _count_theta_entries(kernel: Any) -> int:
    with np.errstate(divide="ignore"):
        return len(kernel.theta)
