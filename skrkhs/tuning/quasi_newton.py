"""Projected L-BFGS with diagonal scaling, for losses in log likelihood units.

An evaluation costs a factorization, so there is no line search: each one yields a
curvature pair, and a step that raises the loss only shrinks a trust region.

The parameters are logarithms or logits, whose distances from their optima are all of
order 1. A large gradient therefore indicates a large curvature, and the initial Hessian
is diagonal in the recent gradient magnitudes, as in RMSProp.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from .._typing import Array

# The most curvature pairs, which covers most runs entirely.
_MAX_PAIRS = 30
# The weight of the earlier gradients in their moving mean square.
_GRADIENT_DECAY = 0.7
# The largest change of one parameter in a step.
_MAX_RADIUS = 2.0
# The bounds on the fraction of a rejected step that becomes the trust radius.
_MIN_SHRINKAGE, _MAX_SHRINKAGE = 0.1, 0.5
# Powell's damping keeps at least this fraction of the model's curvature along a step.
_MIN_CURVATURE_FRACTION = 0.2
# The number of accepted steps whose gains decide on convergence.
_N_RECENT_STEPS = 2
# A step that promises less than this fraction of the tolerance is never evaluated.
_NEGLIGIBLE_GAIN_FRACTION = 0.01
# A parameter with a gradient below the first is moved to where it reaches the second.
_SATURATED_GRADIENT, _UNSATURATED_GRADIENT = 0.05, 0.5
# A bound counts as at most this far away, so that an infinite range has a middle.
_MAX_OFFSET = 30


class Curvature(NamedTuple):
    """What a run has learned about the Hessian, with which another run can start.

    Attributes
    ----------
    steps, gradient_changes : ndarray of shape (n_pairs, n_parameters)
        The secant pairs (s, y), oldest first.
    squared_gradient : ndarray of shape (n_parameters,)
        A moving mean of the squared gradient.
    """

    steps: Array
    gradient_changes: Array
    squared_gradient: Array

    def scale_loss(self, factor: float) -> Curvature:
        """Return the curvature of ``factor`` times the loss."""
        return Curvature(
            self.steps,
            factor * self.gradient_changes,
            factor**2 * self.squared_gradient,
        )

    def add_pair(self, step: Array, gradient: Array, new_gradient: Array) -> Curvature:
        """Return the curvature with one more pair, damped so that sᵀy > 0."""
        change = new_gradient - gradient
        # For a quasi-Newton step, the model predicts the change −gradient.
        expected, measured = -step @ gradient, step @ change
        if measured < _MIN_CURVATURE_FRACTION * expected and expected > 0:
            weight = (1 - _MIN_CURVATURE_FRACTION) * expected / (expected - measured)
            change = weight * change - (1 - weight) * gradient
        return self._replace(
            steps=np.concatenate([self.steps[1 - _MAX_PAIRS :], step[None]]),
            gradient_changes=np.concatenate(
                [self.gradient_changes[1 - _MAX_PAIRS :], change[None]]
            ),
        )

    def add_gradient(self, gradient: Array) -> Curvature:
        """Return the curvature with one more term in the moving mean."""
        squares = _GRADIENT_DECAY * self.squared_gradient
        squares += (1 - _GRADIENT_DECAY) * gradient**2
        return self._replace(squared_gradient=squares)


class StepOptions(NamedTuple):
    """The scale of the steps, and when they stop.

    Attributes
    ----------
    max_steps : int
        The most evaluations after the first.
    tolerance : float
        The run stops when the last two accepted steps and the next together gain less.
    initial_step : float
        The largest change of a parameter while there is no curvature pair.
    min_curvatures : ndarray of shape (n_parameters,)
        The positive diagonal of the initial Hessian at a gradient of 0.
    required_loss : float
        The run also stops once its recent gains could not reach this in ``max_steps``.
    """

    max_steps: int
    tolerance: float
    initial_step: float
    min_curvatures: Array
    required_loss: float = np.inf


class Minimum(NamedTuple):
    """The best point of a run. The loss is infinite if the first evaluation failed."""

    x: Array
    loss: float
    curvature: Curvature | None


def minimize_loss(
    evaluate_loss: Callable[[Array], tuple[float, Array]],
    x: Array,
    bounds: Array,
    options: StepOptions,
    curvature: Curvature | None = None,
) -> Minimum:
    """Minimize a loss within bounds of shape (n_parameters, 2), starting at x.

    ``evaluate_loss`` returns the loss and its gradient. Where it raises
    ``LinAlgError`` or either is not finite, the step is rejected.
    """
    lower, upper = bounds.T
    x = x.clip(lower, upper)
    if (result := _try_evaluation(evaluate_loss, x)) is None:
        return Minimum(x, np.inf, None)
    loss, gradient = result
    # Until there are a few pairs, a small step may only show a poor Hessian estimate.
    min_steps = _N_RECENT_STEPS if curvature is None else 0
    if curvature is None:
        no_pairs = np.empty((0, len(x)))
        curvature = Curvature(no_pairs, no_pairs, gradient**2)
    elif (trial := _propose_unsaturated(x, gradient, bounds)) is not None:
        result = _try_evaluation(evaluate_loss, trial)
        if result is not None and result[0] < loss:
            x, (loss, gradient) = trial, result
    radius = 2 * options.initial_step
    gains: list[float] = []
    for n_remaining in range(options.max_steps, 0, -1):
        is_free = np.where(gradient > 0, x > lower, x < upper)
        direction = _compute_direction(curvature, gradient, is_free, options)
        direction *= radius / max(float(abs(direction).max()), radius)
        linear_gain = -float(gradient @ direction)
        if not linear_gain > _NEGLIGIBLE_GAIN_FRACTION * options.tolerance:
            break
        if len(gains) >= min_steps:
            recent_gains = [*gains[-_N_RECENT_STEPS:], linear_gain]
            mean_gain = sum(recent_gains) / len(recent_gains)
            is_unreachable = loss - n_remaining * mean_gain > options.required_loss
            if is_unreachable or (_N_RECENT_STEPS + 1) * mean_gain < options.tolerance:
                break
        trial = (x + direction).clip(lower, upper)
        step = trial - x
        step_size = abs(step).max()
        if (result := _try_evaluation(evaluate_loss, trial)) is None:
            radius = _MIN_SHRINKAGE * step_size
            continue
        trial_loss, trial_gradient = result
        curvature = curvature.add_pair(step, gradient, trial_gradient)
        if trial_loss < loss:
            gains.append(loss - trial_loss)
            x, loss, gradient = trial, trial_loss, trial_gradient
            curvature = curvature.add_gradient(gradient)
            radius = min(max(radius, 2 * step_size), _MAX_RADIUS)
        else:
            slope = float(step @ gradient)
            radius = step_size * _compute_shrinkage(slope, trial_loss - loss)
    return Minimum(x, loss, curvature)


def _try_evaluation(
    evaluate_loss: Callable[[Array], tuple[float, Array]], x: Array
) -> tuple[float, Array] | None:
    try:
        loss, gradient = evaluate_loss(x)
    except np.linalg.LinAlgError:
        return None
    return (loss, gradient) if np.isfinite(loss + gradient @ gradient) else None


def _propose_unsaturated(x: Array, gradient: Array, bounds: Array) -> Array | None:
    """Return x with the saturated parameters moved back, or None if there are none.

    An earlier run may have raised a length scale until its feature had no effect. If
    new samples favor that feature, the gradient points back to the middle of the
    bounds, but it is too small to cause a step, since it decays as exp(−2x).
    """
    offsets = (bounds - x[:, None]).clip(-_MAX_OFFSET, _MAX_OFFSET).mean(axis=1)
    is_saturated = (abs(gradient) < _SATURATED_GRADIENT) & (gradient * offsets < 0)
    is_saturated &= abs(offsets) > _MAX_RADIUS
    if not is_saturated.any():
        return None
    distances = np.log(_UNSATURATED_GRADIENT / abs(gradient[is_saturated])) / 2
    trial = x.copy()
    trial[is_saturated] += offsets[is_saturated].clip(-distances, distances)
    return trial


def _compute_direction(
    curvature: Curvature, gradient: Array, is_free: Array, options: StepOptions
) -> Array:
    """Return −H g on the free parameters, for the L-BFGS inverse Hessian H.

    It is the two-loop recursion in the compact form of Byrd, Nocedal and Schnabel:
    each loop is a triangular solve with the upper triangle of S Yᵀ.
    """
    diagonal = options.min_curvatures + np.sqrt(curvature.squared_gradient)
    S, Y = curvature.steps * is_free, curvature.gradient_changes * is_free
    gradient = gradient * is_free
    is_convex = np.vecdot(S, Y) > 0
    if not is_convex.any():
        return -options.initial_step * gradient / np.maximum(diagonal, abs(gradient))
    S, Y = S[is_convex], Y[is_convex]
    # The geometric mean of the two Barzilai-Borwein scalings.
    scale = np.sqrt((S[-1] ** 2 @ diagonal) / (Y[-1] ** 2 @ (1 / diagonal)))
    products = S @ Y.T
    first, _ = lapack.dtrtrs(products, S @ gradient)
    direction = scale * (gradient - first @ Y) / diagonal
    rhs = products.diagonal() * first - Y @ direction
    second, _ = lapack.dtrtrs(products, rhs, trans=1)
    return -(direction + second @ S)


def _compute_shrinkage(slope: float, increase: float) -> float:
    """Return the fraction of a rejected step that minimizes a parabola along it."""
    if slope >= 0:  # the bounds have removed the step's descent
        return _MAX_SHRINKAGE
    fraction = slope / (2 * (slope - increase))
    return min(max(fraction, _MIN_SHRINKAGE), _MAX_SHRINKAGE)
