"""Heteroscedastic noise: its scale as a function of the prediction and the features."""

from typing import NamedTuple

import numpy as np

from .._data.cells import find_non_float_cells, replace_labels
from .._data.column_statistics import compute_weighted_quantile
from .._data.lazy import materialize
from .._data.samples import as_dense
from .._runtime import backend
from .._typing import Array, Samples
from .intervals import CalibrationScores

#: The values of the parameter ``noise_model``.
NOISE_MODELS = ("auto", "homoscedastic", "heteroscedastic")
# Each covariate enters through a linear spline with knots at these quantiles.
_KNOT_QUANTILES = np.array([0.02, 0.15, 0.35, 0.65, 0.85, 0.98])
# The prior precisions of a spline's increments: for the prediction, and the candidates
# for the features. The first candidate all but excludes them.
_PREDICTION_PRECISION, _FEATURE_PRECISIONS = 4.0, (1e6, 100.0, 20.0, 4.0)
# That of a missingness indicator, which can hide all of a feature's effect.
_INDICATOR_PRECISION = 1.0
# The least spacing of the prediction's knots, in standard errors of the mean.
# On a finer scale, a leave-one-out prediction reveals its own residual.
_MIN_KNOT_SPACING = 2
# With more features, the prediction is the only covariate.
_MAX_FEATURES = 50
# The leave-one-out log score that "auto" must gain over a constant scale.
_MIN_GAIN = 2.0
# Scores are raised to this fraction of their mean, which bounds the log scale.
_MIN_RELATIVE_SCORE = 0.01
# Newton's method: its iteration limit, tolerance, and largest step in a log scale.
_MAX_ITER, _STEP_ATOL, _MAX_STEP = 30, 1e-6, 2.0
# Segments below this fraction of a covariate's range are round-off error.
_SEGMENT_RTOL = 1e-9


class NoiseProfile(NamedTuple):
    """A relative noise scale for each target, with unit mean square on the samples.

    Its logarithm is a sum of linear splines, which are constant beyond their knots.

    Attributes
    ----------
    columns : list of int
        The features that are covariates, after the prediction.
    knots : ndarray of shape (n_targets, n_covariates, n_knots)
        The knots of each spline.
    coef : ndarray of shape (n_targets, 1 + n_covariates * n_knots)
        The intercept, the increment over each segment, and each covariate's offset
        where it is missing.
    """

    columns: list[int]
    knots: Array
    coef: Array

    def compute_scales(self, X: Samples, mean: Array) -> Array:
        """Return the scales, given the predictions: (n_samples, n_targets) for both."""
        features = _extract_features(X, self.columns)
        steps = zip(backend.to_numpy(mean).T, self.knots, self.coef, strict=True)
        log_scales = [
            _build_design(np.column_stack([predictions, features]), knots) @ coef
            for predictions, knots, coef in steps
        ]
        return np.exp(np.column_stack(log_scales))


def fit_noise_profile(
    X: Samples, calibration: CalibrationScores, noise_model: str
) -> tuple[NoiseProfile | None, CalibrationScores]:
    """Return the profile, or None for constant noise, and the scores divided by it.

    X holds the samples of ``calibration``. Each score is divided by the scale from a
    fit without it, so that the quotients remain valid for conformal prediction.
    """
    if noise_model == "homoscedastic":
        return None, calibration
    columns = _list_numeric_columns(X)
    features, counts = _extract_features(X, columns), calibration.counts
    all_scores, all_knots, all_coef = calibration.scores.copy(), [], []
    standard_errors = np.linalg.norm(calibration.residuals, axis=0) / len(counts)
    for target, scores in enumerate(all_scores.T):
        covariates = np.column_stack([calibration.predictions[:, target], features])
        knots = np.array([_select_knots(values, counts) for values in covariates.T])
        _merge_close_knots(knots[0], _MIN_KNOT_SPACING * standard_errors[target])
        design = _build_design(covariates, knots)
        coef = np.zeros(design.shape[1])
        if scores.any():
            coef, loo_log_scales = _select_fit(design, scores, counts, noise_model)
            scores /= np.exp(loo_log_scales)
        all_knots.append(knots)
        all_coef.append(coef)
    if not np.any(all_coef):
        return None, calibration
    profile = NoiseProfile(columns, np.array(all_knots), np.array(all_coef))
    return profile, calibration._replace(scores=all_scores)


def _select_fit(
    design: Array, scores: Array, counts: Array, noise_model: str
) -> tuple[Array, Array]:
    """Return the coefficients of best log score, and their leave-one-out log scales."""
    scores = (scores / np.average(scores, weights=counts)).clip(_MIN_RELATIVE_SCORE)
    best = np.zeros(design.shape[1]), np.zeros(len(scores))
    best_loss = counts @ scores - _MIN_GAIN if noise_model == "auto" else np.inf
    n_covariates = (design.shape[1] - 1) // len(_KNOT_QUANTILES)
    for feature_precision in _FEATURE_PRECISIONS:
        precisions = np.full(design.shape[1], feature_precision)
        precisions[: len(_KNOT_QUANTILES)] = _PREDICTION_PRECISION
        precisions[-n_covariates:] = _INDICATOR_PRECISION
        precisions[0] = 0
        coef, log_scales = _fit_log_scales(design, scores, counts, precisions)
        loss = counts @ (log_scales + scores * np.exp(-log_scales))
        if loss < best_loss:
            offset = np.log(np.average(np.exp(2 * design @ coef), weights=counts)) / 2
            coef[0] -= offset
            best_loss, best = loss, (coef, log_scales - offset)
    return best


def _fit_log_scales(
    design: Array, scores: Array, counts: Array, precisions: Array
) -> tuple[Array, Array]:
    """Fit an exponential regression with a log link, by damped Newton steps.

    The loss is Σ c (η + s exp(−η)) with η = design @ coef. Returns coef, and each η
    after one Newton step without that observation.
    """
    coef = np.zeros(design.shape[1])
    for _ in range(_MAX_ITER):
        ratios = scores * np.exp(-design @ coef)
        gradient = (counts * (1 - ratios)) @ design + precisions * coef
        hessian = (design.T * (counts * ratios)) @ design + np.diag(precisions)
        step = np.linalg.solve(hessian, gradient)
        step_size = abs(design @ step).max()
        coef -= step / max(step_size / _MAX_STEP, 1)
        if step_size < _STEP_ATOL:
            break
    variances = np.vecdot(design @ np.linalg.inv(hessian), design)
    remainders = (1 - ratios * variances).clip(_STEP_ATOL)
    shifts = (variances * (1 - ratios) / remainders).clip(-_MAX_STEP, _MAX_STEP)
    return coef, design @ coef + shifts


def _list_numeric_columns(X: Samples) -> list[int]:
    if X.ndim != 2 or X.shape[1] > _MAX_FEATURES:
        return []
    is_label = find_non_float_cells(backend.to_numpy(as_dense(X))).any(axis=0)
    return np.flatnonzero(~is_label).tolist()


def _extract_features(X: Samples, columns: list[int]) -> Array:
    """Return the columns as floats, with NaN for any label."""
    if not columns:
        return np.empty((X.shape[0], 0))
    cells = backend.to_numpy(as_dense(materialize(X)))[:, columns]
    return replace_labels(cells)


def _select_knots(values: Array, counts: Array) -> Array:
    is_present = ~np.isnan(values)
    if not is_present.any():
        return np.zeros(len(_KNOT_QUANTILES))
    values, counts = values[is_present], counts[is_present]
    return compute_weighted_quantile(values, counts, _KNOT_QUANTILES)


def _merge_close_knots(knots: Array, min_spacing: float) -> None:
    """Move each knot onto the previous one if it is closer than ``min_spacing``."""
    for index in range(1, len(knots)):
        if knots[index] - knots[index - 1] < min_spacing:
            knots[index] = knots[index - 1]


def _build_design(covariates: Array, knots: Array) -> Array:
    """Return 1, ramps from −1/2 to 1/2 over each segment, and indicators of NaN."""
    widths = np.diff(knots)
    is_segment = widths > _SEGMENT_RTOL * widths.sum(axis=1, keepdims=True)
    offsets = (covariates[..., None] - knots[:, :-1]).clip(0, widths)
    ramps = np.nan_to_num(offsets / np.where(is_segment, widths, np.inf) - 0.5)
    ramps = ramps.reshape(len(covariates), -1)
    return np.column_stack([np.ones(len(covariates)), ramps, np.isnan(covariates)])
