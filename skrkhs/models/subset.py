"""An exact fit to a subset of the samples, as one term of a larger model."""

from dataclasses import dataclass

import numpy as np

from .._data.deduplication import match_rows
from .._persistence import Record
from .._runtime.memory import MemoryBudget
from .._typing import Array, Samples
from .ridge import KernelRidgeModel


@dataclass(frozen=True, eq=False, kw_only=True)
class SubsetFit(Record, kind="subset_fit"):
    """The term w g of a blend (1 − w) f + w g with a landmark model f.

    Attributes
    ----------
    model : KernelRidgeModel
        The exact fit g, with a kernel and an alpha of its own.
    weights : ndarray of shape (n_targets,)
        The weights w, between 0 and 1.
    """

    model: KernelRidgeModel
    weights: Array

    def predict_leave_one_out(self, X: Samples, budget: MemoryBudget) -> Array:
        """Return g at the unique samples X, fitted without each of them.

        Only a sample of the subset needs the factorization of its Gram matrix.
        """
        model = self.model
        predictions, matches = model.predict(X), match_rows(X, model.training.X)
        if len(stored := np.flatnonzero(matches >= 0)):
            posterior = model.get_posterior(lambda: budget)
            loo_predictions = posterior.predict_leave_one_out(model.predict)
            predictions[stored] = loo_predictions[matches[stored]]
        return predictions
