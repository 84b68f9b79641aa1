"""The base class of the feature maps."""

from functools import partial
from typing import Any

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags

from .._data.dataset import Dataset
from .._data.frames import is_float32
from .._data.lazy import STREAMING_MIN_SAMPLES
from .._data.validation import check_sample_weight
from .._runtime.threads import execution_context
from .._typing import Array
from ..models.features import FeatureModel
from .base import KernelEstimator
from .dispatch import dispatch_prediction


class BaseFeatureMap[Model: FeatureModel](
    ClassNamePrefixFeaturesOutMixin, TransformerMixin, KernelEstimator[Model]
):
    """A transformer whose features z satisfy z(x)·z(x′) ≈ k(x, x′)."""

    n_components_: int

    @dispatch_prediction
    def transform(self, X: Any) -> Array:
        """Return the features.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            The samples; for ``"precomputed"``, their kernel values with the
            training samples.

        Returns
        -------
        ndarray of shape (n_samples, n_components_)
            The features, in float32 if X is.
        """
        queries = self._check_queries(X)
        transform = partial(self._model.transform, dtype=get_output_dtype(X))
        with execution_context(self.verbose, queries.X.shape[0] * self._model.n_terms):
            return queries.evaluate_function(transform)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _allows_nan(self) -> bool:
        # The other feature maps are expansions of a kernel on numbers.
        measure = getattr(self, "measure", None)
        return isinstance(measure, str) and super()._allows_nan()

    @property
    def _n_features_out(self) -> int:
        return self.n_components_

    def _check_dataset(self, X: Any, sample_weight: Any) -> Dataset:
        """Discard any earlier fit, and validate the training samples and weights."""
        samples = self._check_training_samples(X)
        weights = check_sample_weight(sample_weight, samples.shape[0])
        dataset = Dataset(samples, None, weights)
        is_small = dataset.n_samples <= STREAMING_MIN_SAMPLES
        return dataset.gather() if is_small else dataset


def get_output_dtype(X: Any) -> type:
    """Return the dtype of the features of the unvalidated input X."""
    return np.float32 if is_float32(X) else np.float64
