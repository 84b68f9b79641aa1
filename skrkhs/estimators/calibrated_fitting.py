"""The final fit of `RepresenterClassifierCV`, and the calibration of its scores."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
from sklearn.utils import check_random_state

from .._data.dataset import Dataset
from .._data.labels import EncodedLabels, encode_labels_signed, expand_binary_scores
from .._data.lazy import STREAMING_MIN_SAMPLES, take_rows
from .._data.subsampling import draw_unique_subsample, estimate_inclusion_probabilities
from .._planning.kernel import index_gram_matrix
from .._planning.tuning import list_smaller_landmark_counts
from .._runtime.memory import MemoryBudget, MemoryLimitError
from .._runtime.threads import execution_context
from .._typing import Array, Samples
from ..kernels.resolve import is_auto, is_precomputed
from ..models.calibrated import score_ridge_leave_one_out
from ..models.local_ridge import LocalRidgeModel
from ..models.ridge import KernelRidgeModel, RidgeModel
from ..tuning.calibration import (
    HeldOutScores,
    fit_calibration_curve,
)
from ..tuning.out_of_fold import Calibration, OutOfFoldScorer, select_alpha
from .base import get_fitted_model
from .classifier import RepresenterClassifier
from .ridge_cv import RepresenterRidgeCV

# Another loss starts its search for alpha within these fractions of the ridge's
# largest alpha, which is a thousand times the Gram matrix's largest eigenvalue.
_INITIAL_ALPHA_RANGE = np.array([1e-8, 1e-4])


class CalibratedFit(NamedTuple):
    """A fit on all samples, its parameters, and the calibration of its scores."""

    estimator: Any
    kernel: Any
    n_components: int | None
    alpha: float
    calibration: Calibration


@dataclass(frozen=True, eq=False)
class Calibrator:
    """Scores the training samples by fits that have not seen them.

    Attributes
    ----------
    X : array, sparse matrix or frame
        The argument of ``fit``.
    samples : array of shape (n_samples, n_features)
        X after validation.
    labels : EncodedLabels
        The labels and their weights.
    loss : str, object or None
        The loss of the final fit, or None if that is the tuned ridge itself.
    alpha_grid : ndarray or None
        The user's ``alphas``.
    n_components : int, array, "auto" or None
        The user's ``n_components``.
    shared_params : dict
        The parameters that every `RepresenterClassifier` receives.
    get_budget : callable
        Returns the memory limit at the time of the call.
    """

    X: Any
    samples: Samples
    labels: EncodedLabels
    loss: Any
    alpha_grid: Array | None
    n_components: Any
    shared_params: dict[str, Any]
    get_budget: Callable[[], MemoryBudget]

    def fit_within_memory(self, ridge: RepresenterRidgeCV) -> CalibratedFit:
        """Fit ``ridge`` and calibrate it, on fewer landmarks while over the budget.

        Calibration, or another loss's solver, can need more memory than the ridge fit
        from which ``n_components="auto"`` was resolved.
        """
        X, labels = self.X, self.labels
        y_signed = encode_labels_signed(labels.y_encoded, len(labels.classes))
        ridge.fit(X, y_signed, labels.weights)
        with (
            suppress(MemoryLimitError) if is_auto(self.n_components) else nullcontext()
        ):
            return self._calibrate_scores(ridge)

        def refit_on_landmarks(n_landmarks: int) -> CalibratedFit:
            ridge.set_params(n_components=n_landmarks).fit(X, y_signed, labels.weights)
            return self._calibrate_scores(ridge)

        *counts, last_count = list_smaller_landmark_counts(
            ridge.n_components_, *y_signed.shape, self.get_budget()
        )
        for n_landmarks in counts:
            with suppress(MemoryLimitError):
                return refit_on_landmarks(n_landmarks)
        return refit_on_landmarks(last_count)

    def score_one_fold(self, classifier: RepresenterClassifier) -> HeldOutScores:
        """Return the scores on one stratified fold, of a fit to the other samples."""
        dataset = Dataset(self.samples, self.labels.y_encoded, self.labels.weights)
        scorer = OutOfFoldScorer(dataset, len(self.labels.classes), None)
        return scorer.score_folds(partial(self._fit_and_score, classifier), max_folds=1)

    def _calibrate_scores(self, ridge: RepresenterRidgeCV) -> CalibratedFit:
        """Return the final fit and its calibration, given the tuned ridge."""
        X, samples, labels = self.X, self.samples, self.labels
        model, is_ridge = get_fitted_model(ridge), self.loss is None
        tuned = ridge.kernel_, ridge.n_components_
        use_loo = is_ridge and ridge.cv is None and isinstance(model, KernelRidgeModel)
        dataset = Dataset(samples, labels.y_encoded, labels.weights)
        probabilities = None
        if is_precomputed(ridge.kernel):
            dataset, _ = index_gram_matrix(X, dataset, merge_duplicates=True)
        elif use_loo and not model.has_all_samples:  # a subsample is enough
            dataset, probabilities = _draw_calibration_samples(
                model, dataset, ridge.random_state
            )
        scorer = OutOfFoldScorer(dataset, len(labels.classes), ridge.cv, probabilities)
        if use_loo and dataset.unique.n_unique > 1:
            with execution_context(ridge.verbose):
                held_out = score_ridge_leave_one_out(
                    cast(KernelRidgeModel, model), scorer, self.get_budget()
                )
            return CalibratedFit(
                ridge, *tuned, float(ridge.alpha_), fit_calibration_curve(held_out)
            )

        is_auto_size = is_auto(self.n_components)
        classifier = RepresenterClassifier(
            loss="squared_error" if is_ridge else self.loss,
            kernel=ridge.kernel_,
            n_components=ridge.n_components_ if is_auto_size else self.n_components,
            **self.shared_params,
        )

        def score_folds(alpha: float) -> HeldOutScores:
            classifier.set_params(alpha=alpha)
            return scorer.score_folds(partial(self._fit_and_score, classifier))

        alpha_grid = np.array([ridge.alpha_]) if is_ridge else self.alpha_grid
        initial_range = _INITIAL_ALPHA_RANGE * ridge.cv_results_["alpha"][-1]
        initial_alpha = float(np.clip(ridge.alpha_, *initial_range))
        alpha, calibration = select_alpha(score_folds, alpha_grid, initial_alpha)
        if is_ridge:
            return CalibratedFit(ridge, *tuned, alpha, calibration)
        classifier.set_params(alpha=alpha).fit(X, labels.y_encoded, labels.weights)
        return CalibratedFit(classifier, *tuned, alpha, calibration)

    def _fit_and_score(
        self, classifier: RepresenterClassifier, weights: Array, test_indices: Array
    ) -> tuple[Array, Array]:
        """Fit with ``weights``, and return the classes and the test samples' scores."""
        model = get_fitted_model(classifier.fit(self.X, self.labels.y_encoded, weights))
        return classifier.classes_, model.predict(take_rows(self.samples, test_indices))


def _draw_calibration_samples(
    model: RidgeModel, dataset: Dataset, random_state: Any
) -> tuple[Dataset, Array]:
    """Return a subsample of the labeled ``dataset``, and its inclusion probabilities.

    A model with a subset stores a uniform subsample that is cheap to leave out.
    """
    if isinstance(model, LocalRidgeModel) and model.subset:
        y_encoded = expand_binary_scores(model.training.targets).argmax(axis=1)
        dataset = replace(model.training, y=y_encoded)
    arguments = dataset.X, dataset.sample_weight, STREAMING_MIN_SAMPLES
    indices = draw_unique_subsample(*arguments, check_random_state(random_state))
    probabilities = estimate_inclusion_probabilities(*arguments)
    return dataset.take_rows(indices), probabilities[indices]
