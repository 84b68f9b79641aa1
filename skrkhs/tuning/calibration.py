"""Probability calibration: p = softmax(g(scores)), for one increasing function g.

All classes share g, so calibration never changes the predicted class.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from .._data.column_statistics import compute_weighted_quantile
from .._typing import Array

# The prior standard deviation of g's increment between two knots. It keeps the
# probabilities of separable classes as far from 0 and 1 as their sample size warrants.
_INCREMENT_PRIOR_STD = 4.0
# The largest ratio of two probabilities that n samples warrant, divided by n.
_MAX_RATIO_PER_SAMPLE = 3
# The number of segments is n^(1/3) / 2, up to this limit.
_MAX_SEGMENTS = 8
# The weight of a strictly increasing term that keeps distinct scores distinct.
_TIE_BREAK_WEIGHT = 1e-3
# Values that differ by less than this relative amount are equal up to round-off.
_ROUND_OFF_RTOL = 1e-9
# The least distance between two knots, as a fraction of the range of the scores.
_MIN_KNOT_SPACING = 1e-6
# The tolerance of L-BFGS-B. Log losses are compared between alphas, so it is tight.
_LOSS_RTOL = 1e-13


class HeldOutScores(NamedTuple):
    """The scores of observations from fits that excluded them.

    Attributes
    ----------
    scores : ndarray of shape (n_observations, n_classes)
        The decision values.
    y_true : ndarray of shape (n_observations,)
        The encoded labels.
    weights : ndarray of shape (n_observations,)
        Weights that sum to the number of independent observations.
    """

    scores: Array
    y_true: Array
    weights: Array


def compute_logits(scores: Array, knots: Array, knot_values: Array) -> Array:
    """Return g(scores), which is linear between knots and nearly constant outside."""
    normalized_scores = (scores - knots[0]) / (knots[-1] - knots[0])
    tie_break = _TIE_BREAK_WEIGHT * np.arcsinh(normalized_scores)
    return np.interp(scores, knots, knot_values) + tie_break


def fit_calibration_curve(held_out: HeldOutScores) -> tuple[Array, Array, float]:
    """Return the knots of g, its values there, and its mean log loss.

    This is multinomial logistic regression with nonnegative coefficients and a normal
    prior, on ramp functions that each increase by 1 between two adjacent knots.
    """
    scores, y_true, weights = held_out
    knots, row_indices = _select_knots(held_out), np.arange(len(y_true))
    n_segments = len(knots) - 1
    ramps = np.clip((scores[..., None] - knots[:-1]) / np.diff(knots), 0, 1)
    ramps -= ramps[row_indices, y_true, None]
    ramps = ramps.reshape(scores.size, n_segments)

    def compute_log_loss(increments: Array) -> tuple[float, Array]:
        log_proba = log_softmax(ramps.dot(increments).reshape(scores.shape), axis=1)
        gradient = (weights[:, None] * np.exp(log_proba)).ravel().dot(ramps)
        return -weights.dot(log_proba[row_indices, y_true]), gradient

    def compute_penalized_loss(increments: Array) -> tuple[float, Array]:
        loss, gradient = compute_log_loss(increments)
        prior_variance = _INCREMENT_PRIOR_STD**2
        penalty = increments.dot(increments) / (2 * prior_variance)
        return loss + penalty, gradient + increments / prior_variance

    increments = minimize(
        compute_penalized_loss,
        np.ones(n_segments),
        jac=True,
        method="L-BFGS-B",
        bounds=[(0, None)] * n_segments,
        options={"ftol": _LOSS_RTOL},
    ).x
    log_loss, _ = compute_log_loss(increments)
    return knots, np.cumsum([0, *increments]), log_loss / weights.sum()


def make_identity_curve(n_samples: float) -> tuple[Array, Array]:
    """Return the knots and values of g for a binary score that is already a logit."""
    knots = np.log(_MAX_RATIO_PER_SAMPLE * n_samples) * np.array([-0.5, 0.5])
    return knots, knots


def select_logit_curve(
    held_out: HeldOutScores, n_samples: float
) -> tuple[Array, Array, float]:
    """Return a curve for binary logits from ``n_samples``, and its mean log loss.

    It is the identity, unless a fitted curve is better by Akaike's criterion. That
    happens where some labels are wrong however far from the boundary they are.
    """
    scores, y_true, weights = held_out
    losses = -log_softmax(scores, axis=1)[np.arange(len(y_true)), y_true]
    identity_loss = float(np.average(losses, weights=weights))
    knots, knot_values, fitted_loss = fit_calibration_curve(held_out)
    fitted_loss += (len(knots) - 1) / weights.sum()
    if fitted_loss < identity_loss:
        return knots, knot_values, fitted_loss
    return *make_identity_curve(n_samples), identity_loss


def _select_knots(held_out: HeldOutScores) -> Array:
    """Return the extreme scores, and quantiles of each observation's top two.

    Each class has the same total weight, so that the scores of a rare one get knots.
    """
    scores, weights = held_out.scores, held_out.weights
    min_score, max_score = scores.min(), scores.max()
    score_range = max_score - min_score
    if score_range <= _ROUND_OFF_RTOL * max(abs(min_score), abs(max_score)):
        return np.array([min_score - 1, max_score + 1])
    n_segments = int(weights.sum() ** (1 / 3) / 2 + _ROUND_OFF_RTOL)
    n_segments = min(max(n_segments, 1), _MAX_SEGMENTS)
    top_scores = np.sort(scores, axis=1)[:, -2:].ravel()
    quantiles = np.arange(1, n_segments) / n_segments
    balanced_weights = weights / np.bincount(held_out.y_true, weights)[held_out.y_true]
    knots = compute_weighted_quantile(top_scores, balanced_weights.repeat(2), quantiles)
    min_spacing = _MIN_KNOT_SPACING * score_range
    is_distinct = np.diff(knots, prepend=min_score) > min_spacing
    is_distinct &= knots < max_score - min_spacing
    return np.array([min_score, *knots[is_distinct], max_score])
