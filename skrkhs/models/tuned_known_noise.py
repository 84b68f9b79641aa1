"""Tune a ridge model on samples whose noise variance is partly known.

The restricted likelihood is maximized by block coordinate ascent: over the kernel at
a fixed noise, and then over the amplitude and the remaining noise at a fixed kernel.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from .._data.dataset import Dataset
from .._planning import plan_fit
from .._planning.tuning import TuningSettings
from .._typing import Array
from ..tuning.ridge import AlphaScores, TuningOptions
from .known_noise import KnownNoise
from .known_noise_fitting import NoiseEstimator, compute_target_variance, fit_at_noise
from .ridge import KernelRidgeModel
from .tuned_ridge import TunedRidge, fit_tuned_ridge

# The initial estimate of the remaining noise, relative to the mean known variance.
_MIN_INITIAL_NOISE_RATIO = 0.1


def fit_tuned_known_noise_ridge(
    dataset: Dataset,
    kernel: Any,
    settings: TuningSettings,
    options: TuningOptions,
    variances: Array,
) -> TunedRidge:
    """Return the tuned fit, whose alpha is the noise beyond the known ``variances``."""
    alpha_grid, ridge_settings = options.alpha_grid, settings.ridge
    options = options._replace(alpha_grid=None, criterion="likelihood")
    target_variance = compute_target_variance(dataset, variances, ridge_settings)
    mean_variance = float(np.average(variances, weights=dataset.sample_weight))
    min_initial_noise = _MIN_INITIAL_NOISE_RATIO * mean_variance
    noise = KnownNoise(variances, dataset.sample_weight, min_initial_noise, 1.0)

    # The first search uses only the ratios between the noise variances.
    for is_first in True, False:
        alpha, weights = noise.compute_ridge_weights()
        if not is_first:
            options = options._replace(noise_variance=alpha * noise.signal_variance)
        plan = plan_fit(Dataset(dataset.X, dataset.y, weights), kernel, settings)
        tuned = fit_tuned_ridge(plan, options)
        model = replace(tuned.model, known_noise=noise)
        estimator = NoiseEstimator(model, kernel, target_variance, settings.budget)
        initial_noise = max(model.noise_std[0] ** 2 - mean_variance, min_initial_noise)
        noise, score = estimator.estimate_scales(
            model.signal_std[0] ** 2, initial_noise, alpha_grid
        )
        if model.n_tuned_parameters == 0:
            break

    landmarks = model.n_landmarks
    if isinstance(model, KernelRidgeModel):
        kernel, landmarks = model.kernel, model.requested_landmarks
    ridge_settings = replace(
        ridge_settings, landmarks=landmarks, n_tuned_parameters=model.n_tuned_parameters
    )
    model = fit_at_noise(dataset, kernel, ridge_settings, estimator, noise)
    scores = np.full((1, 1) if options.alpha_per_target else 1, score)
    alpha_scores = AlphaScores(np.array([noise.alpha]), scores, scores.argmax(axis=0))
    return tuned._replace(model=model, alpha_scores=alpha_scores)
