"""Lookup of an estimator in a pipeline or a search, and of a kernel or a target."""

from collections.abc import Iterator
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from .._typing import Array
from ..function import RKHSFunction
from ._tables import Table


class FittedStep:
    """The last fitted step that has ``attribute``, and the steps before it.

    Attributes
    ----------
    step : estimator
        That step.
    """

    def __init__(self, estimator: Any, attribute: str, description: str) -> None:
        steps = list(_iter_steps(estimator))
        while steps and not hasattr(steps[-1], attribute):
            check_is_fitted(steps.pop())
        if not steps:
            raise ValueError(
                f"This display needs {description}, alone or in a pipeline or a "
                f"search; got {type(estimator).__name__}."
            )
        *self._transformers, self.step = steps
        check_is_fitted(self.step)

    def transform_inputs(self, X: Any) -> Any:
        """Return what the step receives when the whole estimator is given X."""
        if get_tags(self.step).input_tags.pairwise and not self._transformers:
            raise ValueError(
                "This display evaluates new samples, which kernel='precomputed' does "
                "not support. Fit with the kernel itself."
            )
        for transformer in self._transformers:
            X = transformer.transform(X)
        return X


def _iter_steps(estimator: Any) -> Iterator[Any]:
    if isinstance(estimator, Pipeline):
        for _, step in estimator.steps:
            if step not in (None, "passthrough"):
                yield from _iter_steps(step)
    elif hasattr(estimator, "best_estimator_"):
        yield from _iter_steps(estimator.best_estimator_)
    else:
        yield estimator


def resolve_kernel(kernel: Any, table: Table) -> Any:
    """Return a kernel object; for ``"auto"``, scaled to X and not to a slice of it."""
    samples = table.take_rows(np.arange(table.n_samples))
    return RKHSFunction(kernel, samples, np.zeros(table.n_samples)).kernel


def select_target(values: Array, target: object, has_target_axis: bool) -> Array:
    """Return one target's part of a result, whose second axis may be the targets'."""
    values = values if has_target_axis else values[:, None]
    n_targets = values.shape[1]
    if target is None and n_targets == 1:
        return values[:, 0]
    if not (isinstance(target, Integral) and -n_targets <= int(target) < n_targets):
        raise ValueError(
            f"The model has {n_targets} target(s). Choose one by its index, as in "
            f"target=0; got {target!r}."
        )
    return values[:, int(target)]
