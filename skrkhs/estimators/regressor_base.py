"""The losses and predictions that both regressors with a convex loss share."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.utils import Tags, column_or_1d

from .._data.column_statistics import (
    compute_median_magnitude,
    compute_weighted_quantile,
)
from .._data.dataset import Dataset
from .._data.parameters import check_number
from .._data.targets import check_target_magnitude, check_targets
from .._data.validation import check_sample_weight
from .._runtime.validation_lock import VALIDATION_LOCK
from .._typing import Array, Samples
from ..kernels.resolve import is_auto
from ..models.convex import PredictorModel, QuantilesModel
from ..solvers.convex import losses
from .convex_base import BaseConvexEstimator
from .dispatch import dispatch_prediction
from .scoring import RegressorScoreMixin

# SVR's default epsilon.
_DEFAULT_EPSILON = 0.1
# The parameter of each loss, and the values that other losses accept for it. Stored
# models have epsilon=0.1 whatever their loss.
_LOSS_PARAMETERS: dict[str, tuple[str, Any]] = {
    "huber": ("delta", ["auto"]),
    "quantile": ("quantile", [0.5]),
    "epsilon_insensitive": ("epsilon", ["auto", _DEFAULT_EPSILON]),
}


class BaseRegressor(RegressorScoreMixin, BaseConvexEstimator[PredictorModel]):
    """Predicts one target under the loss that its parameters specify."""

    loss: Any
    delta: float | str
    epsilon: float | str

    @dispatch_prediction
    def predict(self, X: Any) -> Array:
        """Return f(x) + b or, for ``"poisson"``, its exponential.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            The samples; for ``"precomputed"``, their kernel values with the
            training samples.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_quantiles)
            The predictions, with columns only for a list of quantiles.
        """
        outputs = self._predict_outputs(X)
        return outputs if isinstance(self._model, QuantilesModel) else outputs[:, 0]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    def _check_loss(self, quantile: Any, y: Array, weights: Array) -> losses.Loss:
        """Return the loss, after checking it against the targets of positive weight."""
        for loss_name, (name, defaults) in _LOSS_PARAMETERS.items():
            value = quantile if name == "quantile" else getattr(self, name)
            if self.loss != loss_name and value not in defaults:
                raise ValueError(
                    f"{name} is only for loss={loss_name!r}, and loss={self.loss!r} "
                    "would ignore it."
                )
        if (quantile := check_number(quantile, "quantile")) >= 1:
            raise ValueError(f"quantile must be between 0 and 1; got {quantile!r}.")
        epsilon = _DEFAULT_EPSILON
        if not is_auto(self.epsilon):
            epsilon = check_number(self.epsilon, "epsilon", zero=True)
        elif self.loss == "epsilon_insensitive" and is_auto(self.kernel):
            epsilon *= _compute_target_scale(y, weights)
        delta = 1.0 if is_auto(self.delta) else check_number(self.delta, "delta")
        loss = losses.check_loss(
            self.loss,
            {
                "huber": partial(losses.Huber, delta),
                "quantile": partial(losses.Pinball, quantile),
                "epsilon_insensitive": partial(losses.EpsilonInsensitive, epsilon),
                "poisson": losses.Poisson,
            },
        )
        if isinstance(loss, losses.Huber):
            magnitude = compute_median_magnitude(y, weights)
            check_target_magnitude(np.full((1, 1), magnitude))
        if isinstance(loss, losses.Poisson) and (y.min() < 0 or y.max() == 0):
            raise ValueError(
                "loss='poisson' requires y to be non-negative and not all zero; got "
                f"values from {y.min():g} to {y.max():g}."
            )
        return loss

    def _compute_offset(self, loss: losses.Loss, y: Array, weights: Array) -> float:
        """Return the median of y, if the loss depends only on the residuals, or 0.

        Subtracting it avoids cancellation if the targets are far from zero.
        """
        is_shift_invariant = isinstance(loss, losses.Huber | losses.PiecewiseLinearLoss)
        if self.fit_intercept and is_shift_invariant:
            return float(compute_weighted_quantile(y, weights, 0.5))
        return 0.0

    def _get_loss_attributes(self, loss: losses.Loss) -> dict[str, float | None]:
        return {
            "delta_": getattr(loss, "delta", None),
            "epsilon_": getattr(loss, "epsilon", None),
        }


def check_dataset(samples: Samples, y: Any, sample_weight: Any) -> Dataset:
    """Return the training data, with y of shape (n_samples,)."""
    weights = check_sample_weight(sample_weight, samples.shape[0])
    targets = check_targets(y, samples.shape[0])
    with VALIDATION_LOCK:
        targets = column_or_1d(targets, warn=True)
    return Dataset(samples, targets, weights)


def _compute_target_scale(y: Array, weights: Array) -> float:
    """Return the median nonzero ``abs(y - median(y))``, or 0 if ``y`` is constant."""
    deviations = y - compute_weighted_quantile(y, weights, 0.5)
    return compute_median_magnitude(deviations, weights) if deviations.any() else 0.0
