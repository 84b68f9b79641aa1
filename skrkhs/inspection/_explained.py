"""The function that an explanation describes."""

from typing import Any

from sklearn.base import is_classifier, is_regressor
from sklearn.utils.validation import check_is_fitted

from .._data.lazy import materialize
from .._data.samples import as_dense
from .._typing import Array
from ..estimators.base import KernelEstimator, check_model_input, get_fitted_model
from ..kernels.resolve import is_precomputed
from ..models.multiple_kernels import MultipleKernelModel
from ..models.ridge import KernelRidgeModel


class ExplainedModel:
    """A predictor's ``function_`` plus its intercept and trend, on validated samples.

    Attributes
    ----------
    functions : list of RKHSFunction
        The penalized part, as one function for each of the model's kernels.
    ridge : KernelRidgeModel or None
        The model, if it has a posterior.
    feature_names : list of str
        The names seen in ``fit``, or x0, x1 and so on.
    """

    def __init__(self, estimator: Any) -> None:
        if not (
            isinstance(estimator, KernelEstimator)
            and (is_classifier(estimator) or is_regressor(estimator))
        ):
            raise TypeError(
                f"model must be a skrkhs predictor; got {type(estimator).__name__}. "
                "For a pipeline, pass its last step and the transformed X; for a "
                "search, its best_estimator_."
            )
        check_is_fitted(estimator)
        model: Any = get_fitted_model(estimator).innermost_scorer
        if is_precomputed(model.kernel):
            raise ValueError(
                "model was fitted to a precomputed kernel, so it has no features to "
                "explain. Fit it with the kernel itself."
            )
        self.estimator: Any = estimator
        self._model = model
        self.ridge = model if isinstance(model, KernelRidgeModel) else None
        if isinstance(model, MultipleKernelModel):
            self.functions = model.list_functions()
        else:
            self.functions = [self.estimator.function_]
        outputs = self.ridge.training.y if self.ridge else self.functions[0].coef
        self._output_shape = outputs.shape[1:]
        if is_classifier(estimator) and self._output_shape == (1,):
            self._output_shape = ()  # two classes have one score
        default_names = [f"x{column}" for column in range(model.n_features)]
        self.feature_names = list(
            getattr(estimator, "feature_names_in_", default_names)
        )

    def check_samples(self, X: Any) -> Array:
        """Return X as a dense table, which the kernel can read."""
        samples = as_dense(materialize(check_model_input(self.estimator, X)))
        if samples.ndim != 2:
            raise ValueError("X must be a table of features, not a list of objects.")
        return samples

    def predict(self, X: Array) -> Array:
        """Return the values, of shape (n_samples, n_outputs)."""
        return self._model.predict(X)

    def match_output_shape(self, values: Array) -> Array:
        """Remove the last axis of an array if the function has scalar values."""
        return values.reshape(values.shape[:-1] + self._output_shape)[()]
