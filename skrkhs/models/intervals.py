"""Conformal prediction intervals from leave-one-out residuals."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy.stats import t as student_t

from .._data.dataset import Dataset
from .._runtime import backend
from .._typing import Array
from ..solvers.base import RidgeProblem
from ..solvers.ridge.posterior import Posterior

#: The most observations whose leave-one-out residuals calibrate an interval.
MAX_CALIBRATION_SAMPLES = 4000
# Sums of weights that differ by less than this fraction are equal up to round-off.
_WEIGHT_RTOL = 1e-12


class CalibrationScores(NamedTuple):
    """Nonconformity scores, ``abs(residual) / sqrt(variance + alpha)``.

    Attributes
    ----------
    scores : ndarray of shape (n_observations, n_targets)
        The scores.
    counts : ndarray of shape (n_observations,)
        The number of measurements that each stands for.
    row_indices : ndarray of shape (n_observations,)
        Their indices among all samples.
    predictions, residuals : ndarray of shape (n_observations, n_targets)
        Their leave-one-out predictions, and y minus those.
    """

    scores: Array
    counts: Array
    row_indices: Array
    predictions: Array
    residuals: Array


def compute_calibration_scores(
    dataset: Dataset,
    problem: RidgeProblem,
    posteriors: Iterable[tuple[slice | Array, Posterior]],
    noise_ratios: Array | None = None,
) -> CalibrationScores:
    """Return the leave-one-out scores of a random subsample of the observations.

    An observation is a unique (sample, y) pair. Replicates with another y stay in
    the fit, as they would when a new measurement of that sample is predicted.
    ``noise_ratios`` holds each sample's noise variance in units of alpha, or is 1.
    """
    unique, y = dataset.unique, backend.to_numpy(dataset.targets)
    observations = unique.find_observations(y)
    selected = np.flatnonzero(problem.is_removable()[observations.unique_indices])
    if len(selected) == 0:
        raise ValueError(
            f"return_interval needs more unique samples than the {unique.n_unique} "
            "that the intercept and the trend already determine."
        )
    selected = np.random.default_rng(0).permutation(selected)[:MAX_CALIBRATION_SAMPLES]
    sample_indices, inverse_indices = np.unique(
        observations.unique_indices[selected], return_inverse=True
    )
    weights = observations.weights[selected, None]
    total_weights = unique.weights[sample_indices][inverse_indices, None]
    is_replicated = weights < total_weights * (1 - _WEIGHT_RTOL)
    row_indices = observations.row_indices[selected]
    scores = unique.compute_deviations(y)[row_indices]
    all_residuals = np.empty(scores.shape)
    noise: Array | float = 1.0
    if noise_ratios is not None:
        noise = noise_ratios[row_indices, None]

    for targets, posterior in posteriors:
        # First without all replicates of the sample, then conditioned on the others.
        mean_residuals, variances = posterior.compute_loo_residuals(sample_indices)
        fit_noise, irreducible = posterior.alpha, np.zeros(len(sample_indices))
        if is_replicated.any():
            fit_noise, irreducible = posterior.compute_approximation_terms(
                sample_indices
            )
        mean_residuals = mean_residuals[inverse_indices]
        variances = (variances - irreducible).clip(0)[inverse_indices, None]
        residuals = scores[:, targets] + mean_residuals
        other_weights = is_replicated * (total_weights - weights)
        gain = variances / (fit_noise + other_weights * variances)
        other_residuals = total_weights * mean_residuals - weights * residuals
        residuals -= is_replicated * gain * other_residuals
        all_residuals[:, targets] = residuals
        variances = fit_noise * gain + irreducible[inverse_indices, None]
        total_variances = variances + posterior.alpha * noise
        scores[:, targets] = abs(residuals) / np.sqrt(total_variances)
    predictions = y[row_indices] - all_residuals
    return CalibrationScores(
        scores, observations.counts[selected], row_indices, predictions, all_residuals
    )


def compute_conformal_quantiles(
    calibration: CalibrationScores, coverage: float
) -> Array:
    """Return each target's quantile of the scores at level ``coverage (1 + 1 / n)``."""
    scores, counts = calibration.scores, calibration.counts
    n_scores = len(counts)
    level = coverage * (1 + 1 / n_scores)
    if level > 1:  # too few scores to show this tail, so assume that it is Gaussian
        rms = np.sqrt(np.average(scores**2, axis=0, weights=counts))
        t_quantile = student_t.ppf((1 + coverage) / 2, max(n_scores - 1, 1))
        return np.maximum(t_quantile * rms, scores.max(axis=0))
    cumulative = counts[scores.argsort(axis=0)].cumsum(axis=0)
    ranks = np.sum(cumulative < (level - _WEIGHT_RTOL) * counts.sum(), axis=0)
    return np.sort(scores, axis=0)[ranks, np.arange(scores.shape[1])]
