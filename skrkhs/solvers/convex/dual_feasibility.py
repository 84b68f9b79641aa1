"""Dual-feasible points for a smooth risk with an unpenalized intercept.

The dual of ``risk(f + b) + alpha * ||f||**2`` has one variable for each score. It is
finite only if they are in the range of the loss's derivative and, because b is
unpenalized, sum to zero. The gradient of the risk meets the first condition. This
module corrects it so that it also meets the second.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ..._typing import Array
from .losses import Multinomial, SmoothLoss
from .risk import Risk

# The step in the intercept starts where its Fenchel gap is this fraction of atol. It
# then grows by this factor, at most this many times.
_INITIAL_GAP_FRACTION = 0.01
_BRACKET_FACTOR = 4
_MAX_BRACKET_EXPANSIONS = 200
# This removes the null space of the intercepts' Hessian, which is a shift of them all.
_RELATIVE_JITTER = 1e-12


class DualCorrection(NamedTuple):
    """A change that makes the gradient of the risk dual feasible.

    Attributes
    ----------
    dual_change : ndarray of shape (n_samples, n_outputs)
        The change. Added to the gradient, it gives columns that sum to zero.
    fenchel_gap : float
        An upper bound on ``risk(scores) + conjugate(duals) - <duals, scores>`` at the
        corrected duals. It is infinite if no feasible point was found.
    intercept_step : ndarray of shape (n_outputs,)
        A descent direction for the intercept.
    fraction : float
        For one output, ``dual_change`` is this fraction of the change in the gradient
        from ``scores`` to ``scores + intercept_step``.
    """

    dual_change: Array
    fenchel_gap: float
    intercept_step: Array
    fraction: float


def compute_dual_correction(
    risk: Risk[SmoothLoss],
    scores: Array,
    gradient: Array,
    curvatures: Array,
    atol: float,
) -> DualCorrection:
    """Return the correction that makes each column of ``gradient`` sum to zero.

    ``gradient`` is that of ``risk`` at ``scores``, and ``curvatures`` estimates its
    derivative. All have shape (n_samples, n_outputs). ``atol`` is the duality gap that
    the caller requires. These last two affect only how tight the bound is.
    """
    if not gradient.sum(axis=0).any():
        return make_zero_correction(gradient)
    if isinstance(risk.loss, Multinomial):
        return _linearize_softmax(risk, scores, gradient)
    return _bracket_intercept(risk, scores, gradient, float(curvatures.sum()), atol)


def make_zero_correction(gradient: Array) -> DualCorrection:
    """Return the correction for a ``gradient`` that is already dual feasible."""
    return DualCorrection(np.zeros_like(gradient), 0.0, np.zeros_like(gradient[0]), 0.0)


def _bracket_intercept(
    risk: Risk[SmoothLoss],
    scores: Array,
    gradient: Array,
    curvature: float,
    atol: float,
) -> DualCorrection:
    """Interpolate between the gradients on both sides of the optimal intercept.

    The step grows geometrically until the sum of the gradient changes sign. A convex
    combination of the two gradients then sums to zero, and is in the range of the
    loss's derivative. By convexity its Fenchel gap is at most ``-total * step``.
    """
    total = float(gradient.sum())
    step_size = _INITIAL_GAP_FRACTION * atol / abs(total)
    if curvature > 0:
        step_size = min(step_size, 2 * abs(total) / curvature)
    step = -np.sign(total) * max(step_size, np.spacing(abs(scores).max()))
    for _ in range(_MAX_BRACKET_EXPANSIONS):
        change = risk.compute_gradient(scores + step) - gradient
        ratio = -float(change.sum()) / total
        if ratio >= 1:
            step_vector = np.array([step])
            return DualCorrection(change / ratio, -total * step, step_vector, 1 / ratio)
        step *= _BRACKET_FACTOR
    return DualCorrection(np.zeros_like(gradient), np.inf, np.array([-total]), 0.0)


def _linearize_softmax(
    risk: Risk[SmoothLoss], scores: Array, gradient: Array
) -> DualCorrection:
    """Apply Newton's step in the intercepts to the linearized class probabilities.

    The probabilities ``p * (1 + step - p @ step)`` have the observed class totals, and
    are feasible unless one is negative. Their Fenchel gap is the Kullback-Leibler
    divergence from ``p``, which is at most the chi-squared divergence,
    ``-totals @ step``.
    """
    totals = gradient.sum(axis=0)
    probabilities = softmax(scores, axis=1)
    weighted_probabilities = risk.sum_by_sample(1.0) * probabilities
    # The Hessian is a graph Laplacian. Its row sums give a diagonal free of the
    # cancellation in p - p**2.
    hessian = -weighted_probabilities.T @ probabilities
    np.fill_diagonal(hessian, 0)
    diagonal = np.maximum(-hessian.sum(axis=1), np.finfo(float).tiny)
    np.fill_diagonal(hessian, (1 + _RELATIVE_JITTER) * diagonal)
    step = np.linalg.solve(hessian / diagonal[:, None], -totals / diagonal)
    step -= step.mean()
    relative_change = step - (probabilities @ step)[:, None]
    if not relative_change.min() >= -1:
        return DualCorrection(np.zeros_like(gradient), np.inf, step, 0.0)
    change = weighted_probabilities * relative_change
    return DualCorrection(change, abs(float(totals @ step)), step, 0.0)
