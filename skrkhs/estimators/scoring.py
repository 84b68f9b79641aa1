"""scikit-learn's default scores, extended to Dask's lazy predictions."""

from collections.abc import Callable
from typing import Any

from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score

from .._runtime.distributed import gather_to_client


class RegressorScoreMixin(RegressorMixin):
    """Scores a regressor by R². It has no state."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the coefficient of determination, R².

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            The samples, as in `predict`.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their true targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights.

        Returns
        -------
        float
            1 is perfect, and the mean of y scores 0.
        """
        return _compute_score(r2_score, y, self.predict(X), sample_weight)


class ClassifierScoreMixin(ClassifierMixin):
    """Scores a classifier by its accuracy. It has no state."""

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            The samples, as in `predict`.
        y : array-like of shape (n_samples,)
            Their true labels.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights.

        Returns
        -------
        float
            The weighted fraction of the samples that are classified correctly.
        """
        return _compute_score(accuracy_score, y, self.predict(X), sample_weight)


def _compute_score(
    metric: Callable[..., float], y: Any, y_pred: Any, sample_weight: Any
) -> float:
    y, y_pred, sample_weight = map(gather_to_client, (y, y_pred, sample_weight))
    return metric(y, y_pred, sample_weight=sample_weight)
