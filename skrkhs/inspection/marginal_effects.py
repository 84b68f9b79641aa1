"""Marginal effects, as finite differences of the fitted function."""

from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import Bunch

from .._data.categorical import count_levels, find_label_columns
from .._data.column_statistics import compute_column_scales
from .._data.frames import get_categorical_columns
from .._data.missing import find_missing_cells
from .._data.parameters import check_number
from .._data.samples import as_dense
from .._runtime.memory import MemoryBudget
from .._runtime.threads import execution_context
from .._typing import Array
from ..kernels.encoding import Encoding
from ..models.posterior import RidgePosterior
from ._explained import ExplainedModel

# The standard error of an average takes the covariance of twice as many points.
_MAX_SAMPLES = 2000
# A numeric feature with at most this many values is discrete.
_MAX_DISCRETE_LEVELS = 10
# The most levels of one categorical feature to report.
_MAX_REPORTED_LEVELS = 20


class _Contrast(NamedTuple):
    """The effect (f(x with ``upper``) − f(x with ``lower``)) / ``widths``."""

    name: str
    kind: str
    lower: Any
    upper: Any
    widths: Any


def compute_marginal_effects(model: Any, X: Any, *, step: float = 0.1) -> Bunch:
    """Return how the prediction changes with each feature, with standard errors.

    Every effect is a difference between two predictions, since the slope of a kernel
    expansion at a discrete value says little about the change to the next one.

    - A continuous feature gets the central difference quotient, per unit. The unit of
      dates and durations is one second.
    - A numeric feature with at most 10 values gets the change to its next value, per
      unit; at its largest value, the change from the previous one.
    - A categorical feature gets one effect for each of its 20 most frequent levels:
      the change from the most frequent level. Without standard errors, the levels
      are counted in ``X_fit_``.

    The standard errors are posterior standard deviations of the Gaussian process, so
    they include the uncertainty from smoothing. Only ``RepresenterRidge`` and
    ``RepresenterRidgeCV`` have them; for other predictors they are NaN.

    Parameters
    ----------
    model : estimator
        A fitted skrkhs predictor. Unless it is a ridge regressor, the effects are on
        the scale of its ``function_``: before any link function or calibration.
    X : array or frame of shape (n_samples, n_features)
        At most 2,000 samples at which to evaluate the effects.
    step : float, default=0.1
        The half-width of the central difference, in standard deviations of the
        feature in the training samples.

    Returns
    -------
    Bunch
        With several targets, each array has one more axis for them.

        - ``feature_names``: one name for each effect, such as ``"color=red"``.
        - ``kinds``: ``"continuous"``, ``"discrete"`` or ``"categorical"`` for each.
        - ``pointwise``, ``pointwise_standard_error``: (n_samples, n_effects). They
          are NaN where the sample lacks a numeric value.
        - ``average``, ``standard_error``: (n_effects,).
        - ``trend_standard_error``: that of ``trend_coef_``, if there is a trend.

    Examples
    --------
    >>> import numpy as np
    >>> from skrkhs import RepresenterRidgeCV
    >>> from skrkhs.inspection import compute_marginal_effects
    >>> rng = np.random.default_rng(0)
    >>> X = np.column_stack([rng.normal(size=200), rng.integers(0, 2, 200)])
    >>> y = 0.5 * X[:, 0] + 2 * X[:, 1] + 0.05 * rng.normal(size=200)
    >>> effects = compute_marginal_effects(RepresenterRidgeCV().fit(X, y), X)
    >>> effects.average.round(1), effects.kinds
    (array([0.5, 2. ]), ['continuous', 'discrete'])
    """
    explained, step = ExplainedModel(model), check_number(step, "step")
    samples = explained.check_samples(X)
    if len(samples) > _MAX_SAMPLES:
        raise ValueError(
            f"X has {len(samples):,} samples, but the standard errors take quadratic "
            f"time, so the limit is {_MAX_SAMPLES:,}. Pass a random subsample."
        )
    ridge, posterior = explained.ridge, None
    if ridge is None:
        training = as_dense(explained.functions[0].centers)
        weights = np.ones(len(training))
    else:
        training = as_dense(ridge.training.unique.X_unique)
        weights = ridge.training.unique.weights
    categorical = _find_categorical_columns(explained, X, training)

    names, kinds, estimates = [], [], []
    with execution_context(model.verbose):
        if ridge is not None:
            posterior = ridge.get_posterior(lambda: MemoryBudget(model.max_memory))
        for column, name in enumerate(explained.feature_names):
            if column in categorical:
                contrasts = list(
                    _iter_level_contrasts(name, training[:, column], weights)
                )
            else:
                contrasts = _build_numeric_contrasts(
                    name, training[:, column], samples[:, column], step, ridge is None
                )
            for contrast in contrasts:
                names.append(contrast.name)
                kinds.append(contrast.kind)
                estimates.append(
                    _estimate_effect(explained, posterior, samples, column, contrast)
                )
        if not estimates:
            raise ValueError("No feature varies in the training samples of model.")
        result = Bunch(feature_names=names, kinds=kinds)
        if ridge is not None and posterior is not None and ridge.trend.spec.columns:
            stds = posterior.compute_slope_stds(training[:1])
            result.trend_standard_error = explained.match_output_shape(stds)

    keys = "pointwise", "pointwise_standard_error", "average", "standard_error"
    for key, arrays in zip(keys, zip(*estimates, strict=True), strict=True):
        result[key] = explained.match_output_shape(np.stack(arrays, axis=-2))
    return result


def _find_categorical_columns(
    explained: ExplainedModel, X: Any, training: Array
) -> set[int]:
    columns = {*get_categorical_columns(X), *find_label_columns(training)}
    for function in explained.functions:
        encoding = Encoding.from_kernel(function.kernel)
        columns.update(encoding.nominal_columns)
        if encoding.recoding is not None:
            columns.update(column for column, _ in encoding.recoding.ordered_levels)
    return columns


def _iter_level_contrasts(
    name: str, training_values: Array, weights: Array
) -> Iterator[_Contrast]:
    """Yield the contrasts with the level of the largest total weight."""
    counts = count_levels(training_values)
    totals: Counter[Any] = Counter()
    for level, weight in zip(training_values.tolist(), weights.tolist(), strict=True):
        if level in counts:
            totals[level] += weight
    levels = [level for level, _ in totals.most_common(_MAX_REPORTED_LEVELS + 1)]
    if len(levels) > _MAX_REPORTED_LEVELS:  # an identifier has no recurring level
        levels = [level for level in levels if counts[level] > 1]
    for level in levels[1:]:
        label = f"{level:g}" if isinstance(level, float) else level
        yield _Contrast(f"{name}={label}", "categorical", levels[0], level, 1.0)


def _build_numeric_contrasts(
    name: str, training_values: Array, values: Array, step: float, is_subset: bool
) -> list[_Contrast]:
    """Return one contrast, or none for a constant feature.

    If ``is_subset``, ``training_values`` are those of the landmarks or the support
    vectors, which can be too few to show the feature's levels; ``values`` add to them.
    """
    observed = training_values[~find_missing_cells(training_values[:, None])[:, 0]]
    observed, values = observed.astype(np.float64), values.astype(np.float64)
    is_missing = np.isnan(values)
    levels = np.unique(observed)
    if is_subset and len(levels) <= _MAX_DISCRETE_LEVELS:
        observed = np.concatenate([observed, values[~is_missing]])
        levels = np.unique(observed)
    if len(levels) < 2:
        return []
    values = np.where(is_missing, levels[0], values)
    if len(levels) <= _MAX_DISCRETE_LEVELS:
        indices = levels.searchsorted(values, side="right").clip(1, len(levels) - 1)
        kind, lower, upper = "discrete", levels[indices - 1], levels[indices]
    else:
        (scale,) = compute_column_scales(observed[:, None], np.ones(len(observed)))
        kind, lower, upper = "continuous", values - step * scale, values + step * scale
    widths = np.where(is_missing, np.nan, upper - lower)
    return [_Contrast(name, kind, lower, upper, widths)]


def _estimate_effect(
    explained: ExplainedModel,
    posterior: RidgePosterior | None,
    samples: Array,
    column: int,
    contrast: _Contrast,
) -> tuple[Array, Array, Array, Array]:
    """Return the pointwise effects and errors, and the average effect and its error."""
    n = len(samples)
    points = np.concatenate([samples, samples])
    points[:n, column], points[n:, column] = contrast.lower, contrast.upper
    predictions = explained.predict(points)
    factors = np.broadcast_to(1 / contrast.widths, n)
    pointwise = (predictions[n:] - predictions[:n]) * factors[:, None]
    n_defined = np.count_nonzero(~np.isnan(factors)) or np.nan
    average = np.nansum(pointwise, axis=0) / n_defined
    if posterior is None:
        return pointwise, np.nan * pointwise, average, np.nan * average

    C = posterior.compute_covariance(points)
    differences = C[n:, n:] - C[n:, :n] - C[:n, n:] + C[:n, :n]
    variances = np.einsum("iit->it", differences).clip(0)
    weights = np.nan_to_num(factors) / n_defined
    variance = np.einsum("i,ijt,j->t", weights, differences, weights).clip(0)
    return pointwise, np.sqrt(variances) * factors[:, None], average, np.sqrt(variance)
