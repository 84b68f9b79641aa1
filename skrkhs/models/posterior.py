"""A fitted ridge model as a Gaussian process: uncertainty, and leave-one-out fits."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
from scipy.special import ndtri

from .._data.dataset import Dataset
from .._data.deduplication import find_unique_rows
from .._data.lazy import materialize
from .._data.samples import get_n_features
from .._data.targets import check_target_magnitude
from .._linalg.dense import compute_eigh
from .._runtime import backend
from .._runtime.memory import MemoryBudget
from .._typing import Array, Samples
from ..solvers.ridge.design import RidgeDesign
from ..solvers.ridge.posterior import Posterior
from ..solvers.ridge.posterior_plans import PosteriorPlan
from .intervals import (
    CalibrationScores,
    compute_calibration_scores,
    compute_conformal_quantiles,
)
from .known_noise import KnownNoise
from .noise_profile import NoiseProfile, fit_noise_profile


class RidgePosterior:
    """The posterior of every target, with one factorization for each unique alpha.

    Factorizations are made on first use. As many are kept as ``budget`` allows, and
    always the latest.

    Parameters
    ----------
    dataset : Dataset
        The samples at which leave-one-out residuals are known.
    design : RidgeDesign
        Their ridge problem.
    plan : PosteriorPlan
        Builds the factorization for one alpha.
    budget : MemoryBudget
        The limit of ``max_memory``.
    signal_std, noise_std : ndarray of shape (n_targets,)
        The fit's estimates of σ and σ √alpha.
    optimism : float
        The factor by which tuning has shrunk the leave-one-out residuals.
    known_noise : KnownNoise or None
        The noise that the weights of ``dataset`` stand for.
    noise_model : {"auto", "homoscedastic", "heteroscedastic"}
        Whether the scale of the noise may depend on the sample.
    """

    def __init__(
        self,
        dataset: Dataset,
        design: RidgeDesign,
        plan: PosteriorPlan,
        budget: MemoryBudget,
        signal_std: Array,
        noise_std: Array,
        optimism: float,
        known_noise: KnownNoise | None,
        noise_model: str,
    ) -> None:
        self._dataset, self._design = dataset, design
        self._plan, self._budget = plan, budget
        self._signal_std, self._noise_std = signal_std, noise_std
        self._optimism = optimism
        self._known_noise, self._noise_model = known_noise, noise_model
        self._by_alpha: dict[float, Posterior] = {}
        self._signal_variances: dict[float, Array] = {}

    def compute_std(self, X: Samples) -> Array:
        """Return the standard deviation without noise: (n_samples, n_targets)."""
        basis = self._design.basis.evaluate_samples(X)
        variances = np.empty((len(basis), self._dataset.n_targets))
        for targets, posterior, signal_variance in self._iter_scaled_posteriors():
            variance = posterior.compute_variance(X, basis)
            variances[:, targets] = np.outer(variance, signal_variance)
        return np.sqrt(variances)

    def compute_std_gradient(self, X: Samples, std: Array) -> Array:
        """Return the gradient of ``std``, the result of `compute_std` at X.

        Its shape is (n_samples, n_features, n_targets). It is 0 where ``std`` is 0.
        """
        trend = self._design.basis
        basis = trend.evaluate_samples(X)
        gradients = np.empty((len(basis), get_n_features(X), std.shape[1]))
        for targets, posterior, signal_variance in self._iter_scaled_posteriors():
            gradient, basis_gradient = posterior.compute_variance_gradient(X, basis)
            if columns := trend.spec.columns:
                gradient[:, columns] += basis_gradient @ trend.get_jacobian().T
            gradients[..., targets] = gradient[..., None] * signal_variance
        return gradients / np.where(std > 0, 2 * std, np.inf)[:, None]

    def compute_covariance(self, X: Samples) -> Array:
        """Return the covariance without noise: (n_samples, n_samples, n_targets)."""
        n_samples, n_targets = X.shape[0], self._dataset.n_targets
        basis = self._design.basis.evaluate_samples(X)
        covariances = backend.empty((n_samples, n_samples, n_targets), like=X)
        for targets, posterior, signal_variance in self._iter_scaled_posteriors():
            covariance = posterior.compute_covariance(materialize(X), basis)
            scales = backend.move_like(signal_variance, covariance)
            scaled = covariance[..., None] * scales
            backend.assign_at(covariances, targets, scaled, axis=2)
        return covariances

    def compute_half_width(self, X: Samples, mean: Array, coverage: float) -> Array:
        """Return the half-width of the conformal interval: (n_samples, n_targets).

        It is ``q * sqrt(variance + alpha)``, where q is the ``coverage`` quantile of
        the leave-one-out residuals in the same unit, times `compute_noise_scales`.
        """
        basis = self._design.basis.evaluate_samples(X)
        half_widths = np.empty((len(basis), self._dataset.n_targets))
        half_widths[:] = self._compute_quantiles(coverage)
        for targets, posterior in self._iter_posteriors():
            alpha = (self._known_noise or posterior).alpha
            variance = posterior.compute_variance(X, basis) + alpha
            half_widths[:, targets] *= np.sqrt(variance)[:, None]
        return half_widths * self.compute_noise_scales(X, mean)

    def compute_noise_scales(self, X: Samples, mean: Array) -> Array:
        """Return the noise scale at X relative to its average, given the mean."""
        profile, _ = self._calibration
        if profile is None:
            return np.ones(mean.shape)
        return profile.compute_scales(X, mean)

    def compute_noise_half_width(self, variances: Array, coverage: float) -> Array:
        """Return the half-width due to known ``variances`` alone, in their shape.

        It adds to `compute_half_width` in quadrature. Known noise is calibrated along
        with the rest if the fit had some, and is otherwise taken to be Gaussian.
        """
        if (noise := self._known_noise) is None:
            return ndtri((1 + coverage) / 2) * np.sqrt(variances)
        relative_stds = np.sqrt(variances / noise.signal_variance)
        return self._compute_quantiles(coverage) * relative_stds

    def compute_slope_stds(self, sample: Samples) -> Array:
        """Return the standard deviations of the trend's slopes: (n_columns, n_targets).

        The variance at any one ``sample`` is quadratic in its trend basis b, with the
        covariance of the basis coefficients as the matrix. A second difference along
        each slope's direction d extracts dᵀ Cov d.
        """
        basis = self._design.basis
        origin = basis.evaluate_samples(sample)
        directions = basis.build_trend(np.eye(origin.shape[1])).slopes
        norms = np.linalg.norm(directions, axis=1, keepdims=True)
        steps = np.outer([-1, 0, 1], directions / np.where(norms > 0, norms, 1))
        points = origin + steps.reshape(-1, origin.shape[1])
        stds = np.empty((len(directions), self._dataset.n_targets))
        for targets, posterior, signal_variance in self._iter_scaled_posteriors():
            variances = posterior.compute_variance(sample[[0] * len(points)], points)
            curvatures = [0.5, -1, 0.5] @ variances.reshape(3, -1)
            stds[:, targets] = norms * np.sqrt(
                np.outer(curvatures.clip(0), signal_variance)
            )
        return stds

    def draw_deviations(
        self, X: Samples, n_draws: int, rng: np.random.RandomState
    ) -> Array:
        """Return zero-mean draws at X, of shape (n_samples, n_targets, n_draws)."""
        n_targets = self._dataset.n_targets
        draws = backend.move_like(
            rng.standard_normal((X.shape[0], n_targets, n_draws)), X
        )
        basis = self._design.basis.evaluate_samples(X)
        for targets, posterior, signal_variance in self._iter_scaled_posteriors():
            covariance = posterior.compute_covariance(X, basis)
            eigenvalues, eigenvectors = compute_eigh(covariance)
            factor = eigenvectors * backend.move_like(np.sqrt(eigenvalues.clip(0)), X)
            target_indices = np.arange(n_targets)[targets].tolist()
            for target, variance in zip(target_indices, signal_variance, strict=True):
                deviations = factor @ draws[:, target, :]
                draws[:, target, :] = float(variance**0.5) * deviations
        return draws

    def estimate_stds(self) -> tuple[Array, Array]:
        """Return the factorizations' own REML estimates of σ and σ √alpha."""
        check_target_magnitude(self._dataset.targets)
        signal_std, noise_std = np.empty((2, self._dataset.n_targets))
        for targets, posterior in self._iter_posteriors():
            signal_std[targets] = np.sqrt(posterior.signal_variance)
            noise_std[targets] = signal_std[targets] * posterior.alpha**0.5
        return signal_std, noise_std

    def check_samples_removable(self) -> None:
        """Raise if the trend is undetermined without some sample."""
        is_removable = self._design.problem.is_removable()
        if not is_removable.all():
            index = self._dataset.unique.unique_indices[~is_removable][0]
            raise ValueError(
                f"Without row {index} of X, the intercept or the trend is "
                "undetermined. Add samples, or list fewer columns in trend."
            )

    def predict_leave_one_out(self, predict: Callable[[Samples], Array]) -> Array:
        """Predict each sample without it and its duplicates: (n_samples, n_targets).

        ``predict`` is the full model, for the samples that it has never seen.
        """
        dataset, unique = self._dataset, self._dataset.unique
        predictions = unique.average_duplicates(backend.to_numpy(dataset.targets))
        for targets, posterior in self._iter_posteriors():
            residuals, _ = posterior.compute_loo_residuals(np.arange(unique.n_unique))
            predictions[:, targets] -= residuals

        # A sample of zero weight is left out with its duplicates, if it has any.
        first_indices, inverse_indices = find_unique_rows(dataset.X)
        fitted = inverse_indices[unique.unique_indices]
        values = np.empty((len(first_indices), dataset.n_targets))
        values[fitted] = predictions
        if len(unseen := np.delete(np.arange(len(first_indices)), fitted)):
            X_unseen = backend.take(dataset.X, first_indices[unseen])
            values[unseen] = backend.to_numpy(predict(X_unseen))
        return values[inverse_indices]

    def _compute_quantiles(self, coverage: float) -> Array:
        _, scores = self._calibration
        return self._optimism * compute_conformal_quantiles(scores, coverage)

    @cached_property
    def _calibration(self) -> tuple[NoiseProfile | None, CalibrationScores]:
        problem, posteriors = self._design.problem, self._iter_posteriors()
        noise = self._known_noise
        ratios = None if noise is None else noise.compute_relative_noise()[1]
        scores = compute_calibration_scores(self._dataset, problem, posteriors, ratios)
        X = backend.take(materialize(self._dataset.X), scores.row_indices)
        return fit_noise_profile(X, scores, self._noise_model)

    def _iter_posteriors(self) -> Iterator[tuple[slice | Array, Posterior]]:
        """Yield the targets that share each alpha, with their posterior."""
        for targets, problem in self._design.problem.iter_by_alpha():
            alpha = problem.alphas[0]
            if (posterior := self._by_alpha.get(alpha)) is None:
                n_bytes = (len(self._by_alpha) + 2) * self._plan.n_bytes
                if not self._budget.can_allocate(n_bytes):
                    self._by_alpha.clear()
                error = self._dataset.unique.compute_replicate_error(
                    self._dataset.targets
                )
                posterior = self._plan.build(
                    problem, error.take_targets(targets), targets
                )
                self._by_alpha[alpha] = posterior
            yield targets, posterior

    def _iter_scaled_posteriors(
        self,
    ) -> Iterator[tuple[slice | Array, Posterior, Array]]:
        """Yield the same, with the signal variance σ² of each of those targets."""
        if not self._signal_variances:
            check_target_magnitude(self._dataset.targets)
        for targets, posterior in self._iter_posteriors():
            alpha = self._design.problem.alphas[targets][0]
            if alpha not in self._signal_variances:
                # The fit's own σ² holds, unless the posterior had to raise alpha.
                signal_std = self._signal_std[targets]
                implied_noise_std = signal_std * posterior.alpha**0.5
                is_same = np.isclose(
                    implied_noise_std, self._noise_std[targets], atol=0
                )
                self._signal_variances[alpha] = np.where(
                    is_same, signal_std**2, posterior.signal_variance
                )
            yield targets, posterior, self._signal_variances[alpha]
