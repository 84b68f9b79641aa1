"""Convex losses ℓ(y, scores), with their derivatives with respect to the scores.

Targets and scores have shape (n_observations, n_outputs). Binary labels are ±1, and
η denotes a score.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit, softmax, xlogy

from ..._data.column_statistics import compute_median_magnitude
from ..._typing import Array

# The relative step and the tolerances of the finite differences of a custom loss.
_DIFFERENCE_STEP = 1e-4
_SLOPE_RTOL, _VALUE_RTOL = 1e-6, 1e-12


class Loss(ABC):
    """A convex function of the scores."""

    @abstractmethod
    def compute_loss(self, y: Array, scores: Array) -> Array:
        """Return terms of shape (n_observations, n_terms), whose row sums are ℓ."""


class SmoothLoss(Loss):
    """A continuously differentiable loss."""

    #: Whether the loss depends only on the differences among a sample's scores.
    is_shift_invariant = False

    @abstractmethod
    def compute_gradient(self, y: Array, scores: Array) -> Array:
        """Return the derivative in each score."""

    @abstractmethod
    def compute_hessian(self, y: Array, scores: Array) -> Array:
        """Return the second derivative in each score."""


class Squared(SmoothLoss):
    """(y − η)²."""

    def compute_loss(self, y: Array, scores: Array) -> Array:
        return (scores - y) ** 2

    def compute_gradient(self, y: Array, scores: Array) -> Array:
        return 2 * (scores - y)

    def compute_hessian(self, y: Array, scores: Array) -> Array:
        return np.full(scores.shape, 2.0)


class Logistic(SmoothLoss):
    """log(1 + exp(−y η))."""

    def compute_loss(self, y: Array, scores: Array) -> Array:
        return np.logaddexp(0, -y * scores)

    def compute_gradient(self, y: Array, scores: Array) -> Array:
        return -y * expit(-y * scores)

    def compute_hessian(self, y: Array, scores: Array) -> Array:
        return expit(scores) * expit(-scores)


class Multinomial(SmoothLoss):
    """−log softmax(η) at the class that y marks with a 1."""

    is_shift_invariant = True

    def compute_loss(self, y: Array, scores: Array) -> Array:
        true_score = np.sum(y * scores, axis=1, keepdims=True)
        max_score = scores.max(axis=1, keepdims=True)
        other_terms = np.exp(scores - max_score) * (1 - y)
        other_sum = other_terms.sum(axis=1, keepdims=True)
        log_normalizer = np.log1p(other_sum + np.expm1(true_score - max_score))
        return max_score - true_score + log_normalizer

    def compute_gradient(self, y: Array, scores: Array) -> Array:
        # Summing the other classes' probabilities avoids cancellation in 1 − p.
        other_probabilities = softmax(scores, axis=1) * (1 - y)
        return other_probabilities - y * other_probabilities.sum(axis=1, keepdims=True)

    def compute_hessian(self, y: Array, scores: Array) -> Array:
        magnitudes = abs(self.compute_gradient(y, scores)).clip(max=1)
        return magnitudes * (1 - magnitudes)


class SquaredHinge(SmoothLoss):
    """max(1 − y η, 0)²."""

    def compute_loss(self, y: Array, scores: Array) -> Array:
        return np.maximum(1 - y * scores, 0) ** 2

    def compute_gradient(self, y: Array, scores: Array) -> Array:
        return -2 * y * np.maximum(1 - y * scores, 0)

    def compute_hessian(self, y: Array, scores: Array) -> Array:
        return 2.0 * (y * scores < 1)


@dataclass(frozen=True)
class Huber(SmoothLoss):
    """(y − η)² for residuals within ±delta, and linear beyond."""

    delta: float

    def compute_loss(self, y: Array, scores: Array) -> Array:
        clipped = (scores - y).clip(-self.delta, self.delta)
        return clipped * (2 * (scores - y) - clipped)

    def compute_gradient(self, y: Array, scores: Array) -> Array:
        return 2 * (scores - y).clip(-self.delta, self.delta)

    def compute_hessian(self, y: Array, scores: Array) -> Array:
        return 2.0 * (abs(scores - y) <= self.delta)


class Poisson(SmoothLoss):
    """exp(η) − y η, minus its minimum."""

    def compute_loss(self, y: Array, scores: Array) -> Array:
        return np.exp(scores) - y - y * scores + xlogy(y, y)

    def compute_gradient(self, y: Array, scores: Array) -> Array:
        return np.exp(scores) - y

    def compute_hessian(self, y: Array, scores: Array) -> Array:
        return np.exp(scores)


@dataclass(frozen=True)
class CustomLoss(SmoothLoss):
    """A user's loss, whose three methods take and return vectors."""

    loss: Any

    METHODS = "value", "slope", "curvature"

    def compute_loss(self, y: Array, scores: Array) -> Array:
        return self._call_method("value", y, scores)

    def compute_gradient(self, y: Array, scores: Array) -> Array:
        return self._call_method("slope", y, scores)

    def compute_hessian(self, y: Array, scores: Array) -> Array:
        values = self._call_method("curvature", y, scores)
        if not (values >= 0).all():
            raise ValueError(
                f"The loss {self.loss!r} has a negative or NaN curvature. Only a "
                "convex loss has one optimum that can be certified."
            )
        return values

    def check_gradient(self, y: Array, scores: Array) -> None:
        """Raise unless ``loss.slope`` brackets finite differences of ``loss.value``."""
        step = _DIFFERENCE_STEP * (1 + abs(scores))
        left_losses = self.compute_loss(y, scores - step)
        change = self.compute_loss(y, scores + step) - left_losses
        min_change = 2 * step * self.compute_gradient(y, scores - step)
        max_change = 2 * step * self.compute_gradient(y, scores + step)
        atol = _SLOPE_RTOL * (abs(min_change) + abs(max_change))
        atol += _VALUE_RTOL * (1 + abs(left_losses))
        if not ((min_change - atol <= change) & (change <= max_change + atol)).all():
            raise ValueError(
                f"The slope of the loss {self.loss!r} is not the derivative of a "
                "convex value(y, score) in the score. Check its sign and its factor."
            )

    def _call_method(self, name: str, y: Array, scores: Array) -> Array:
        method = getattr(self.loss, name)
        values = np.asarray(method(y.flatten(), scores.flatten()), float)
        if values.shape != (len(y),):
            raise ValueError(
                f"loss.{name}(y, score) must return one number for each of the "
                f"{len(y)} samples; got shape {values.shape}."
            )
        return values[:, None]


class PiecewiseLinearLoss(Loss):
    """A sum of piecewise linear terms, each with one breakpoint."""

    @abstractmethod
    def get_breakpoints(self, y: Array) -> tuple[Array, Array, Array]:
        """Return each term's breakpoint, and its slopes to the left and the right."""

    def compute_loss(self, y: Array, scores: Array) -> Array:
        breakpoints, left_slopes, right_slopes = self.get_breakpoints(y)
        offsets = scores - breakpoints
        return np.maximum(left_slopes * offsets, right_slopes * offsets)

    def compute_score_scale(self, y: Array) -> float:
        """Return the median magnitude of the breakpoints."""
        return compute_median_magnitude(self.get_breakpoints(y)[0])


class Hinge(PiecewiseLinearLoss):
    """max(1 − y η, 0)."""

    def get_breakpoints(self, y: Array) -> tuple[Array, Array, Array]:
        return y, np.minimum(-y, 0), np.maximum(-y, 0)


@dataclass(frozen=True)
class Pinball(PiecewiseLinearLoss):
    """τ (y − η) below y, and (1 − τ)(η − y) above it."""

    quantile: float

    def get_breakpoints(self, y: Array) -> tuple[Array, Array, Array]:
        return y, np.array([-self.quantile]), np.array([1 - self.quantile])


@dataclass(frozen=True)
class EpsilonInsensitive(PiecewiseLinearLoss):
    """max(abs(y − η) − epsilon, 0)."""

    epsilon: float

    def get_breakpoints(self, y: Array) -> tuple[Array, Array, Array]:
        breakpoints = y + self.epsilon * np.array([-1, 1])
        return breakpoints, np.array([-1.0, 0.0]), np.array([0.0, 1.0])


def check_loss(loss: Any, named_losses: Mapping[str, Callable[[], Loss]]) -> Loss:
    """Return the `Loss` for a key of ``named_losses``, or for a user's loss object."""
    if isinstance(loss, str) and loss in named_losses:
        return named_losses[loss]()
    has_methods = all(
        callable(getattr(loss, name, None)) for name in CustomLoss.METHODS
    )
    if isinstance(loss, type) or not has_methods:
        raise ValueError(
            f"loss must be one of {list(named_losses)}, or an object with the methods "
            f"value, slope and curvature; got {loss!r}."
        )
    return CustomLoss(loss)
