"""The empirical risk Σ w ℓ(y, score), given the scores at the unique samples."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ..._data.column_statistics import compute_median_magnitude
from ..._typing import Array
from .losses import Loss, SmoothLoss

# The range of a loss in the scale of the risk, relative to the median at zero scores.
_MIN_RELATIVE_LOSS, _MAX_RELATIVE_LOSS = 1e-10, 10


def clip_losses(losses: Array, loss_scale: float) -> Array:
    """Return the magnitudes of ``losses``, clipped to a range around ``loss_scale``."""
    min_loss = _MIN_RELATIVE_LOSS * loss_scale
    return abs(losses).clip(min_loss, _MAX_RELATIVE_LOSS * loss_scale)


@dataclass(frozen=True, eq=False)
class Risk[AnyLoss: Loss]:
    """A loss summed over observations, several of which may share a sample.

    Attributes
    ----------
    loss : Loss
        The loss function.
    y : ndarray of shape (n_observations, n_outputs)
        The targets.
    weights : ndarray of shape (n_observations,)
        The positive weights.
    sample_indices : ndarray of shape (n_observations,)
        The index of each observation's sample. They ascend and include every sample.
    """

    loss: AnyLoss
    y: Array
    weights: Array
    sample_indices: Array

    @cached_property
    def is_one_to_one(self) -> bool:
        """Whether each sample has exactly one observation."""
        return len(self.sample_indices) == self.sample_indices[-1] + 1

    @cached_property
    def _group_starts(self) -> Array:
        return np.flatnonzero(np.diff(self.sample_indices, prepend=-1))

    @cached_property
    def _loss_scale(self) -> float:
        losses = self.loss.compute_loss(self.y, np.zeros(self.y.shape))
        return compute_median_magnitude(losses.sum(axis=1))

    def replace_loss[Other: Loss](self, loss: Other) -> Risk[Other]:
        """Return the risk of the same observations under another loss."""
        return Risk(loss, self.y, self.weights, self.sample_indices)

    def take_rows(self, observation_indices: Array, y: Array) -> tuple[Array, Self]:
        """Return the samples of some observations, and their risk with targets y."""
        row_indices, sample_indices = np.unique(
            self.sample_indices[observation_indices], return_inverse=True
        )
        return row_indices, type(self)(
            self.loss, y, self.weights[observation_indices], sample_indices
        )

    def expand_scores(self, scores: Array) -> Array:
        """Map scores (n_samples, n_outputs) to (n_observations, n_outputs)."""
        return scores if self.is_one_to_one else scores[self.sample_indices]

    def sum_by_sample(self, values: Array | float) -> Array:
        """Return the weighted sum of the observations' values for each sample."""
        weighted = self.weights[:, None] * values
        if self.is_one_to_one:
            return weighted
        return np.add.reduceat(weighted, self._group_starts)

    def compute_losses(self, scores: Array) -> Array:
        """Return each observation's loss."""
        return self.loss.compute_loss(self.y, self.expand_scores(scores)).sum(axis=1)

    def compute_robust_magnitude(self, scores: Array) -> float:
        """Return the scale of the risk, to which the duality gap is relative.

        Each loss is clipped to [1e-10, 10] times the median loss at zero scores, so
        that outliers cannot inflate the result, and interpolation cannot make it 0.
        """
        losses = clip_losses(self.compute_losses(scores), self._loss_scale)
        return float(self.weights @ losses)

    def compute_gradient(self: Risk[SmoothLoss], scores: Array) -> Array:
        """Return the derivative with respect to each score."""
        return self.sum_by_sample(
            self.loss.compute_gradient(self.y, self.expand_scores(scores))
        )

    def compute_hessian_diagonal(self: Risk[SmoothLoss], scores: Array) -> Array:
        """Return the second derivative with respect to each score."""
        return self.sum_by_sample(
            self.loss.compute_hessian(self.y, self.expand_scores(scores))
        )
