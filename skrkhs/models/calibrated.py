"""A classifier whose scores pass through a calibration curve."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from .._data.labels import expand_binary_scores
from .._runtime.memory import MemoryBudget
from .._typing import Array, Samples
from ..expansions import Functions
from ..tuning import calibration
from ..tuning.out_of_fold import OutOfFoldScorer
from .base import FittedModel
from .ridge import KernelRidgeModel


@dataclass(frozen=True, eq=False, kw_only=True)
class CalibratedModel(FittedModel, kind="calibrated"):
    """The logits ``g(scorer.predict(X))``, for a piecewise linear, increasing g.

    Attributes
    ----------
    scorer : FittedModel
        Gives one score for each class, or a single one for two classes.
    knots, knot_values : ndarray of shape (n_knots,)
        The breakpoints of g, and its values there.
    classes : ndarray of shape (n_classes,)
        The labels.
    """

    scorer: FittedModel
    knots: Array
    knot_values: Array
    classes: Array

    @property
    def functions(self) -> Functions:
        return self.scorer.functions

    @cached_property
    def complete_columns(self) -> set[int]:
        return self.scorer.complete_columns

    @property
    def innermost_scorer(self) -> FittedModel:
        return self.scorer.innermost_scorer

    def predict(self, X: Samples) -> Array:
        scores = expand_binary_scores(self.scorer.predict(X))
        return calibration.compute_logits(scores, self.knots, self.knot_values)

    def get_attributes(self) -> dict[str, Any]:
        return {"classes_": self.classes}


def score_ridge_leave_one_out(
    model: KernelRidgeModel, scorer: OutOfFoldScorer, budget: MemoryBudget
) -> calibration.HeldOutScores:
    """Return the held-out scores of a ridge fit to signed labels, without refitting."""
    dataset = model.training if model.has_all_samples else scorer.observations
    # Not cached in the model, since its factorization is as large as the Gram matrix.
    posterior = model.build_posterior(dataset, budget)
    loo_scores = posterior.predict_leave_one_out(model.predict)
    if model.optimism is not None:
        loo_scores = dataset.targets - model.optimism * (dataset.targets - loo_scores)
    if model.has_all_samples:
        loo_scores = loo_scores[scorer.row_indices]
    return scorer.score_leave_one_out(loo_scores, model.predict)
