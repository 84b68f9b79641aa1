"""Fit a ridge model to samples whose noise variance is partly known.

A known variance v enters the fit as v / σ², so the amplitude σ² can no longer be
estimated after the fit. It is found first, by maximizing the restricted likelihood.
"""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy.optimize import minimize, minimize_scalar

from .._data.dataset import Dataset
from .._planning import plan_fit
from .._planning.ridge import RidgeSettings
from .._runtime.memory import MemoryBudget
from .._typing import Array
from ..operators import KernelOperator
from .known_noise import KnownNoise
from .likelihood import MarginalLikelihood
from .ridge import KernelRidgeModel, PrecomputedRidgeModel, RidgeModel
from .ridge_fitting import fit_ridge

# The range of log σ², relative to the value at which the prior has the variance of y.
_LOG_VARIANCE_OFFSETS = np.array([-20, 25])
# The resolution of log σ².
_LOG_VARIANCE_ATOL = 1e-3
# The range of the log noise variance, relative to the variance of y.
_LOG_NOISE_OFFSETS = np.array([-35, 2])
# L-BFGS-B's step for forward differences, and the gradient at which it stops.
_LBFGS_OPTIONS = {"eps": 1e-5, "gtol": 3e-3, "maxiter": 50}


def fit_known_noise_ridge(
    dataset: Dataset, kernel: Any, settings: RidgeSettings, variances: Array
) -> RidgeModel:
    """Return the fit at the alpha of ``settings``, with σ² by maximum likelihood."""
    (alpha,) = np.asarray(settings.alphas)
    target_variance = compute_target_variance(dataset, variances, settings)
    noise = KnownNoise(variances, dataset.sample_weight, alpha, target_variance)
    # The first fit selects the kind of factorization, and any landmarks.
    model = _fit_weighted(dataset, kernel, settings, noise)
    estimator = NoiseEstimator(model, kernel, target_variance, settings.budget)
    noise, _ = estimator.estimate_amplitude(alpha)
    return fit_at_noise(dataset, kernel, settings, estimator, noise)


def compute_target_variance(
    dataset: Dataset, variances: Array, settings: RidgeSettings
) -> float:
    """Return the mean square of y about any intercept, plus the mean known variance."""
    y, weights = dataset.targets[:, 0], dataset.sample_weight
    if settings.trend.fit_intercept:
        y = y - np.average(y, weights=weights)
    return float(np.average(y**2 + variances, weights=weights))


class NoiseEstimator:
    """Maximizes the likelihood over the scales of `KnownNoise`, for a fixed kernel.

    Parameters
    ----------
    model : RidgeModel
        A fit with a ``known_noise``.
    kernel : kernel object
        Its resolved ``kernel`` parameter.
    target_variance : float
        The result of `compute_target_variance`.
    budget : MemoryBudget
        The limit of ``max_memory``.
    """

    def __init__(
        self,
        model: RidgeModel,
        kernel: Any,
        target_variance: float,
        budget: MemoryBudget,
    ) -> None:
        if not model.has_all_samples:
            raise ValueError(
                "noise_variance needs all samples in memory, and this fit on "
                f"{model.n_landmarks} landmarks streams them. Set n_components=None, "
                "or pass sample_weight=1 / noise_variance to give only the ratios."
            )
        if isinstance(model, PrecomputedRidgeModel):
            model = model.attach_kernel(model.training, kernel)
        assert isinstance(model, KernelRidgeModel)
        assert model.known_noise is not None
        self._noise = model.known_noise
        self.likelihood = MarginalLikelihood(model, budget)
        operator = KernelOperator(model.native_kernel, model.training.unique.X_unique)
        prior_variance = operator.diagonal.mean() or 1
        self._bounds = np.log(target_variance / prior_variance) + _LOG_VARIANCE_OFFSETS
        self._noise_bounds = np.log(target_variance) + _LOG_NOISE_OFFSETS

    def estimate_amplitude(self, alpha: float) -> tuple[KnownNoise, float]:
        """Return the best noise at this alpha by Brent's method, and its likelihood."""

        def compute_loss(log_variance: float) -> float:
            noise = self._noise.replace_scales(alpha, np.exp(log_variance))
            return -self.likelihood.evaluate_noise(noise).value

        result = minimize_scalar(
            compute_loss, bounds=self._bounds, options={"xatol": _LOG_VARIANCE_ATOL}
        )
        return self._noise.replace_scales(alpha, np.exp(result.x)), -result.fun

    def estimate_scales(
        self, signal_variance: float, noise_variance: float, alpha_grid: Array | None
    ) -> tuple[KnownNoise, float]:
        """Return the best noise over σ² and alpha, and its likelihood.

        L-BFGS-B starts at the given σ² and σ² alpha. With ``alpha_grid``, the result
        is the better of the two entries that enclose the optimum.
        """
        if alpha_grid is not None and len(alpha_grid) == 1:
            return self.estimate_amplitude(alpha_grid[0])

        def build_noise(x: Array) -> KnownNoise:
            return self._noise.replace_scales(np.exp(x[1] - x[0]), np.exp(x[0]))

        bounds = np.array([self._bounds, self._noise_bounds])
        result = minimize(
            lambda x: -self.likelihood.evaluate_noise(build_noise(x)).value,
            np.log(np.clip([signal_variance, noise_variance], *np.exp(bounds.T))),
            method="L-BFGS-B",
            bounds=bounds,
            options=_LBFGS_OPTIONS,
        )
        noise = build_noise(result.x)
        if alpha_grid is None:
            return noise, -result.fun
        index = int(alpha_grid.searchsorted(noise.alpha))
        alphas = alpha_grid[max(index - 1, 0) : index + 1]
        return max(map(self.estimate_amplitude, alphas), key=lambda pair: pair[1])


def fit_at_noise(
    dataset: Dataset,
    kernel: Any,
    settings: RidgeSettings,
    estimator: NoiseEstimator,
    noise: KnownNoise,
) -> RidgeModel:
    """Return the fit whose standard deviations are those of ``noise``."""
    posterior = estimator.likelihood.evaluate_noise(noise).posterior
    ratio = posterior.compute_likelihood_terms().amplitude_ratio
    alpha = posterior.alpha
    del posterior  # frees its memory for the solver
    signal_std = np.sqrt([ratio * noise.signal_variance])
    model = _fit_weighted(dataset, kernel, settings, noise)
    return replace(model, signal_std=signal_std, noise_std=signal_std * alpha**0.5)


def _fit_weighted(
    dataset: Dataset, kernel: Any, settings: RidgeSettings, noise: KnownNoise
) -> RidgeModel:
    alpha, weights = noise.compute_ridge_weights()
    weighted = Dataset(dataset.X, dataset.y, weights)
    plan = plan_fit(weighted, kernel, replace(settings, alphas=np.array([alpha])))
    return replace(fit_ridge(plan), known_noise=noise, noise_model="homoscedastic")
