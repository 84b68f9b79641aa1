"""How much a fitted function depends on each column."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import is_classifier
from sklearn.utils import check_random_state
lazy from matplotlib.axes import Axes

from .._data.parameters import check_count
from .._data.validation import check_sample_weight
from .._typing import EPS, Array
from ._axes import ERROR_BAR_FACTOR, Display, label_ranked_features
from ._estimators import FittedStep, select_target
from ._tables import Table

# Predictions are constant if their range is below this fraction of their magnitude.
_CONSTANT_RTOL = 100 * EPS


class RelevanceDisplay(Display):
    """Each column's total effect on the predictions, as a fraction of their variance.

    The relevance of column j is E (f(x) − f(x′))² / (2 Var f(x)), where x is a sample
    of X, and x′ is x with its j-th value taken from another. On independent columns it
    is Sobol's total index: 0 for a column that f ignores, 1 if f depends on no other.
    An interaction counts for each of its columns, so the sum can exceed 1; where
    columns are correlated, it can be far less.

    It reads predictions and not length scales, so it holds for any kernel, trend or
    pipeline, and has no units. It describes the model: of two redundant columns, the
    one that f uses is the relevant one, and x′ may then be outside the distribution of
    X. Create one with :meth:`from_estimator`. The parameters are stored as attributes.

    Parameters
    ----------
    relevance : ndarray of shape (n_features,)
        The total effect of each column.
    standard_error : ndarray of shape (n_features,)
        Its Monte Carlo standard error. The error bars show twice this.
    feature_names : list of str
        The names of the columns.

    Attributes
    ----------
    bars_ : matplotlib.container.BarContainer
        The bars, longest first.
    ax_ : matplotlib.axes.Axes
        The axes.
    figure_ : matplotlib.figure.Figure
        Their figure.

    Examples
    --------
    >>> import numpy as np
    >>> from skrkhs import RepresenterRidge
    >>> from skrkhs.plotting import RelevanceDisplay
    >>> X = np.random.default_rng(0).standard_normal((500, 3)) * [1, 1000, 1]
    >>> model = RepresenterRidge().fit(X, 3 * X[:, 0] + X[:, 1] / 1000)
    >>> RelevanceDisplay.from_estimator(model, X).relevance.round(1)
    array([0.9, 0.1, 0. ])
    """

    def __init__(
        self,
        *,
        relevance: ArrayLike,
        standard_error: ArrayLike,
        feature_names: Sequence[str],
    ) -> None:
        self.relevance = np.asarray(relevance)
        self.standard_error = np.asarray(standard_error)
        self.feature_names = list(feature_names)

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        X: Any,
        *,
        sample_weight: ArrayLike | None = None,
        features: Sequence[int | str] | None = None,
        target: int | None = None,
        n_pairs: int = 2000,
        random_state: Any = 0,
        max_bars: int = 20,
        ax: Axes | None = None,
        **kwargs: Any,
    ) -> Self:
        """Measure and draw the relevance of the columns of X.

        Parameters
        ----------
        estimator : regressor or classifier
            A fitted one, or a pipeline or search that ends in it. A classifier's f is
            its probabilities, or if it has none its decision function.
        X : array or frame of shape (n_samples, n_features)
            Samples in the estimator's input format.
        sample_weight : array-like of shape (n_samples,), default=None
            Repeat counts.
        features : list of int or str, default=None
            The columns to measure, by default all. Each costs one call to predict.
        target : int, default=None
            The index of one target or class. By default, the mean over all.
        n_pairs : int, default=2000
            The number of sample pairs. The error is proportional to 1 / √n_pairs.
        random_state : int, RandomState or None, default=0
            The seed for drawing them.
        max_bars : int, default=20
            The maximum number of columns to show.
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. By default, those of a new figure.
        **kwargs : dict
            Properties of the bars, for :meth:`matplotlib.axes.Axes.barh`.

        Returns
        -------
        RelevanceDisplay
            The display, with its data as attributes.
        """
        model = FittedStep(estimator, "predict", "a regressor or classifier")
        table = Table(X)
        keys = range(table.n_features) if features is None else features
        if not (np.ndim(keys) and len(keys)):
            raise ValueError(f"features must be a list of columns; got {features!r}.")
        column_indices = [table.get_column_index(key, "features") for key in keys]
        weights = check_sample_weight(sample_weight, table.n_samples)
        n_pairs = check_count(n_pairs, "n_pairs")
        rng = check_random_state(random_state)
        row_indices, replacement_indices = rng.choice(
            table.n_samples, (2, n_pairs), p=weights / weights.sum()
        )

        def predict_with_replacements(replacements: dict[int, Any]) -> Array:
            samples = table.take_rows(row_indices, replacements)
            values = _predict_response(model.step, model.transform_inputs(samples))
            if target is None:
                return values
            return select_target(values, target, has_target_axis=True)[:, None]

        baseline = predict_with_replacements({})
        estimates = []
        for j in column_indices:
            replacement = table.get_native_column(j)[replacement_indices]
            perturbed = predict_with_replacements({j: replacement})
            estimates.append(_estimate_total_effect(baseline, perturbed))
        relevance, error = np.transpose(estimates)
        names = [table.names[j] for j in column_indices]
        display = cls(relevance=relevance, standard_error=error, feature_names=names)
        return display.plot(ax, max_bars=max_bars, **kwargs)

    def plot(
        self, ax: Axes | None = None, *, max_bars: int = 20, **kwargs: Any
    ) -> Self:
        """Draw the bars.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, default=None
            The axes to draw on. By default, those of a new figure.
        max_bars : int, default=20
            The maximum number of columns to show.
        **kwargs : dict
            Properties of the bars, for :meth:`matplotlib.axes.Axes.barh`.

        Returns
        -------
        self : RelevanceDisplay
            The display.
        """
        max_bars = check_count(max_bars, "max_bars")
        shown_indices = np.argsort(-self.relevance, stable=True)[:max_bars]
        ax = self._set_axes(ax)
        half_widths = ERROR_BAR_FACTOR * self.standard_error[shown_indices]
        style: dict[str, Any] = {"xerr": half_widths, "ecolor": "0.2"} | kwargs
        self.bars_ = ax.barh(
            range(len(shown_indices)), self.relevance[shown_indices], **style
        )
        ax.set_xlim(left=0, auto=None)
        xlabel = "fraction of the predictions' variance"
        label_ranked_features(ax, xlabel, self.feature_names, shown_indices, "columns")
        return self


def _predict_response(predictor: Any, X: Any) -> Array:
    """Return a column of numbers for each target or class."""
    if not is_classifier(predictor):
        values = predictor.predict(X)
    elif hasattr(predictor, "predict_proba"):
        values = predictor.predict_proba(X)
    else:
        values = predictor.decision_function(X)
    return np.reshape(values, (len(values), -1))


def _estimate_total_effect(baseline: Array, perturbed: Array) -> tuple[float, float]:
    """Return Jansen's estimate, as a mean over the targets, and its standard error."""
    is_varying = np.ptp(baseline, axis=0) > _CONSTANT_RTOL * abs(baseline).max(axis=0)
    if not is_varying.any():
        raise ValueError(
            "The predictions are constant on X, so their variance is 0 and relevance "
            "is undefined. Pass samples that differ, or a model that is not constant."
        )
    baseline, perturbed = baseline[:, is_varying], perturbed[:, is_varying]
    variance = baseline.var(axis=0)
    scaled_errors = (perturbed - baseline) ** 2 / (2 * variance)
    total_effects = scaled_errors.mean(axis=0)
    # The variance comes from the same samples, so its error is part of the ratio's.
    squared_deviations = (baseline - baseline.mean(axis=0)) ** 2
    influence = scaled_errors - total_effects * squared_deviations / variance
    return total_effects.mean(), influence.mean(axis=1).std() / np.sqrt(len(baseline))
