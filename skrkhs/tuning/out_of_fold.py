"""A classifier's scores for samples that it has not seen, on which to calibrate it."""

from collections.abc import Callable, Iterator
from functools import cache

import numpy as np

from .._data.dataset import Dataset
from .._data.labels import encode_labels_signed, expand_binary_scores
from .._typing import Array
from .calibration import HeldOutScores, fit_calibration_curve
from .cross_validation import IndexSplits

_N_FOLDS = 5
_MAX_LEVERAGE = 1 - 1e-6
# The line search over alpha: its step, its maximum steps in each direction, and the
# fraction of the log loss that a step must fall below.
_ALPHA_STEP, _MAX_ALPHA_STEPS, _MIN_IMPROVEMENT = 4.0, 6, 0.995
# The log likelihood that a step must also gain, since less is due to chance.
_MIN_TOTAL_GAIN = 0.1

#: Takes training weights for all samples and some indices. Returns the encoded
#: classes that have weight, and the scores of a fit for the indexed samples.
type FitAndScore = Callable[[Array, Array], tuple[Array, Array]]
#: The knots of a calibration curve, its values there, and its mean log loss.
type Calibration = tuple[Array, Array, float]


class OutOfFoldScorer:
    """Holds out each unique sample with its duplicates, which may stand for a weight.

    Where samples have many duplicates with different labels, those are replicates, as
    new samples will be. They are then held out one at a time.

    Parameters
    ----------
    dataset : Dataset
        The training samples, with encoded labels as y.
    n_classes : int
        The number of classes.
    splits : list of (train, test) or None
        The user's splits, which replace that rule.
    probabilities : ndarray of shape (n_samples,), default=None
        If the samples are a subsample, their inclusion probabilities. The weight of
        each score is divided by its sample's.

    Attributes
    ----------
    observations : Dataset
        The unique (sample, label) pairs, with labels encoded as ±1.
    row_indices : ndarray of shape (n_observations,)
        Their indices among all samples.
    """

    def __init__(
        self,
        dataset: Dataset,
        n_classes: int,
        splits: IndexSplits | None,
        probabilities: Array | None = None,
    ) -> None:
        self._probabilities = probabilities
        self._unique, self._y_encoded = dataset.unique, dataset.y
        self._n_classes, self._splits = n_classes, splits
        self._y_signed = encode_labels_signed(dataset.y, n_classes)
        replicate_error = self._unique.compute_replicate_error(self._y_signed)
        self._has_replicates = replicate_error.is_dominant()
        observations = self._unique.find_observations(dataset.y[:, None])
        self.row_indices, self._unique_indices, self._weights, _ = observations

    @property
    def observations(self) -> Dataset:
        rows = self.row_indices
        return Dataset(self._unique.X[rows], self._y_signed[rows], self._weights)

    def score_leave_one_out(
        self, loo_scores: Array, predict: Callable[[Array], Array]
    ) -> HeldOutScores:
        """Return held-out scores from a ridge fit to the signed labels.

        ``loo_scores`` has its leave-one-out predictions of the observations, and
        ``predict`` gives its ordinary ones.
        """
        rows, unique = self.row_indices, self._unique
        if self._has_replicates:
            # The fit moves from the leave-one-out score toward the mean label of the
            # replicates by their leverage, of which one replicate has a fraction.
            fitted = predict(unique.X[rows])
            means = unique.average_duplicates(self._y_signed)[self._unique_indices]
            residuals = means - loo_scores
            projections = np.sum((fitted - loo_scores) * residuals, axis=1)
            leverage = projections / (np.sum(residuals**2, axis=1) + 1e-300)
            fractions = self._weights.clip(max=1) / unique.weights[self._unique_indices]
            leverage = (fractions * leverage.clip(0, _MAX_LEVERAGE))[:, None]
            errors = self._y_signed[rows] - fitted
            loo_scores = fitted - errors * leverage / (1 - leverage)
        return self._build_held_out(
            expand_binary_scores(loo_scores), rows, self._weights
        )

    def score_folds(
        self, fit_and_score: FitAndScore, max_folds: int | None = None
    ) -> HeldOutScores:
        """Return the scores of a classifier that is refitted on each fold."""
        folds = [
            (train_weights, test_weights)
            for train_weights, test_weights in self._iter_fold_weights()
            if test_weights.any() and len(set(self._y_encoded[train_weights > 0])) > 1
        ][:max_folds]
        results = []
        # With one sample in each class, nothing can be held out.
        for train_weights, test_weights in folds or [(self._unique.sample_weight,) * 2]:
            rows = np.flatnonzero(test_weights)
            seen_classes, seen_scores = fit_and_score(train_weights, rows)
            seen_scores = expand_binary_scores(seen_scores)
            scores = np.full((len(rows), self._n_classes), seen_scores.min())
            scores[:, seen_classes] = seen_scores
            results.append((scores, rows, test_weights[rows]))
        return self._build_held_out(*map(np.concatenate, zip(*results, strict=True)))

    def _iter_fold_weights(self) -> Iterator[tuple[Array, Array]]:
        """Yield each fold's training and test weights, of shape (n_samples,)."""
        weights, n_samples = self._unique.sample_weight, len(self._unique.sample_weight)
        if self._splits is not None:
            for split in self._splits:
                train, test = (np.bincount(rows, minlength=n_samples) for rows in split)
                yield train * weights, test * weights
            return

        # Stratified folds: units are sorted by class and assigned round-robin. A unit
        # is one replicate, or else a unique sample with all its duplicates.
        labels = self._y_encoded[self.row_indices]
        if self._has_replicates:
            order = labels.argsort(kind="stable")
            n_units = np.ceil(self._weights)
            stops = n_units[order].cumsum()[order.argsort()]
        else:
            _, first_indices = np.unique(self._unique_indices, return_index=True)
            ranks = labels[first_indices].argsort(kind="stable").argsort()
            n_units, stops = np.ones(1), ranks[self._unique_indices]
        for fold in range(_N_FOLDS):
            n_tested = (stops - fold) // _N_FOLDS - (stops - n_units - fold) // _N_FOLDS
            test_fractions = n_tested / n_units
            train, test = (
                np.bincount(self.row_indices, fractions * self._weights, n_samples)
                for fractions in (1 - test_fractions, test_fractions)
            )
            yield train, test

    def _build_held_out(
        self, scores: Array, rows: Array, weights: Array
    ) -> HeldOutScores:
        if not self._has_replicates:
            weights = weights * len(self.row_indices) / self._weights.sum()
        if self._probabilities is not None:
            corrected = weights / self._probabilities[rows]
            weights = corrected * weights.sum() / corrected.sum()
        return HeldOutScores(scores, self._y_encoded[rows], weights)


def select_alpha(
    score_folds: Callable[[float], HeldOutScores],
    alpha_grid: Array | None,
    initial: float,
) -> tuple[float, Calibration]:
    """Return the alpha of least calibrated log loss on the folds, and its curve.

    Without ``alpha_grid``, a line search in log alpha starts from ``initial``.
    """
    score_folds = cache(score_folds)

    @cache
    def fit_calibration(alpha: float) -> Calibration:
        return fit_calibration_curve(score_folds(alpha))

    def compute_log_loss(alpha: float) -> float:
        return fit_calibration(alpha)[2]

    if alpha_grid is not None:
        alpha = min(alpha_grid[::-1].tolist(), key=compute_log_loss)
        return alpha, fit_calibration(alpha)
    alpha = initial
    min_gain = _MIN_TOTAL_GAIN / score_folds(alpha).weights.sum()
    for factor in (1 / _ALPHA_STEP, _ALPHA_STEP):
        for _ in range(_MAX_ALPHA_STEPS):
            loss = compute_log_loss(alpha)
            max_loss = min(_MIN_IMPROVEMENT * loss, loss - min_gain)
            if compute_log_loss(alpha * factor) > max_loss:
                break
            alpha *= factor
    return alpha, fit_calibration(alpha)
