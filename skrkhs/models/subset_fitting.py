"""Blend a landmark model with an exact fit to a random subset of its samples.

The subset is as large as the largest exact fit, and is tuned like one. Held-out samples
weight the two models, so the error has no systematic jump at that limit.

Let e be the landmark model's held-out errors, and g the exact fit's. The error that
only the first makes is A = E[e (e − g)], and B = E[g (g − e)] is that of the second.
The best weight of the exact fit is A / (A + B), and it lowers E[e²] by A² / (A + B).
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from .._data.dataset import Dataset
from .._planning import plan_fit
from .._planning import subset as rules
from .._planning.ridge import RidgePlan
from .._typing import Array
from .ridge import KernelRidgeModel, RidgeModel, StreamedRidgeModel
from .ridge_fitting import fit_ridge
from .subset import SubsetFit

# The relative residual at which an iterative solver stops in the trial.
_TRIAL_TOL = 1e-3


class ErrorComponents(NamedTuple):
    """The module's A and B, as fractions of E[e²]. Each has shape (n_targets,)."""

    landmarks: Array
    subset: Array

    def compute_weights(self) -> Array:
        """Return the best weight of the exact fit, between 0 and 1."""
        total = self.landmarks + self.subset
        return (self.landmarks / np.where(total > 0, total, np.inf)).clip(0, 1)

    def compute_gain(self) -> float:
        """Return the mean fraction of E[e²] that those weights remove."""
        weights, total = self.compute_weights(), self.landmarks + self.subset
        return float(np.mean(weights * (2 * self.landmarks - weights * total)))


class SubsetFitter:
    """Tries an exact fit to a subset, first on a fraction of its size.

    Parameters
    ----------
    model : StreamedRidgeModel
        The landmark model.
    plan : RidgePlan
        The plan of an exact fit to the subset, before any tuning.
    samples : Dataset
        All samples of positive weight, in memory.
    order : ndarray of shape (n_unique,)
        A random permutation of the unique samples, which begins with the subset.

    Attributes
    ----------
    is_held_out : ndarray of shape (n_unique,)
        Whether each unique sample is outside the subset.
    validation_indices : ndarray of shape (n_validation_samples,)
        The last of those in ``order``.
    validation : Dataset
        These samples, with their duplicates.
    """

    def __init__(
        self, model: StreamedRidgeModel, plan: RidgePlan, samples: Dataset, order: Array
    ) -> None:
        self._model, self._plan, self._samples = model, plan, samples
        self._subset_indices, held_out = np.split(order, [len(plan.operator)])
        self.is_held_out = np.isin(np.arange(len(order)), held_out)
        self.validation_indices = held_out[-rules.MAX_VALIDATION_SAMPLES :]
        self.validation = samples.take_unique(self.validation_indices)

    def estimate_gain(self, alphas: Array) -> float:
        """Extrapolate the gain from a smaller fit with the landmark model's kernel.

        The estimate is optimistic: A grows as √n with the size n, and B falls as 1 / n.
        """
        ratio = rules.TRIAL_RATIO
        indices = self._subset_indices[: len(self._subset_indices) // ratio]
        settings = replace(self._plan.settings, alphas=alphas, tol=_TRIAL_TOL)
        dataset = self._samples.take_unique(indices)
        trial = self._compare_errors(
            fit_ridge(plan_fit(dataset, self._model.kernel, settings))
        )
        landmarks = (ratio**0.5 * trial.landmarks).clip(max=1)
        return ErrorComponents(landmarks, trial.subset.clip(0) / ratio).compute_gain()

    def fit_subset(
        self, tune_and_fit: Callable[[RidgePlan], RidgeModel], min_gain: float
    ) -> SubsetFit | None:
        """Return the weighted fit, or None if it misses ``min_gain``."""
        model = cast(KernelRidgeModel, tune_and_fit(self._plan))
        components = self._compare_errors(model)
        if components.compute_gain() < min_gain:
            return None
        return SubsetFit(model=model, weights=components.compute_weights())

    def compute_residuals(self, model: KernelRidgeModel) -> Array:
        """Return the residuals of the subset's fit at all unique samples.

        Within the subset they are alpha c / w, which needs no kernel values.
        """
        samples, subset, is_held_out = self._samples, model.training, self.is_held_out
        unique, values = samples.unique, samples.targets.astype(np.float64)
        in_subset = ~is_held_out[unique.inverse_indices]
        values[in_subset] = (
            model.alphas * model.dual_coef / subset.sample_weight[:, None]
        )
        residuals = unique.average_duplicates(values)
        residuals[is_held_out] -= model.predict(unique.X_unique[is_held_out])
        return residuals

    @cached_property
    def _landmark_errors(self) -> Array:
        model, validation = self._model, self.validation
        posterior = model.build_posterior(validation, self._plan.settings.budget)
        return self._compute_errors(posterior.predict_leave_one_out(model.predict))

    def _compute_errors(self, predictions: Array) -> Array:
        validation = self.validation
        return validation.unique.average_duplicates(validation.targets - predictions)

    def _compare_errors(self, model: RidgeModel) -> ErrorComponents:
        e, g = (
            self._landmark_errors,
            self._compute_errors(model.predict(self.validation.X)),
        )
        weights = self.validation.unique.weights
        total = weights @ e**2
        total[total == 0] = np.inf
        return ErrorComponents(
            weights @ (e * (e - g)) / total, weights @ (g * (g - e)) / total
        )
