"""Fitted attributes that describe a predictor's function. The mixins have no state."""

from typing import Any

import numpy as np

from .._typing import Array
from ..expansions.cells import PiecewiseExpansion
from ..kernels.feature_names import is_linear_kernel


class LinearCoefMixin:
    """Gives a predictor with a linear kernel its ``coef_``."""

    @property
    def coef_(self: Any) -> Array:
        """The weight of each feature, with any trend. Only for a linear kernel.

        Its shape is (n_features,) for a regressor with one target, and otherwise
        (n_outputs, n_features). Without an intercept, a constant term of the kernel
        also adds ``function_`` at the origin to each prediction. A classifier's
        weights are those of ``function_``, before any calibration.
        """
        function, model = self.function_, self._model.innermost_scorer
        if not is_linear_kernel(model.native_kernel):
            raise AttributeError(
                f"coef_ needs a linear kernel, but kernel_ is {model.kernel!r}."
            )
        coef = function.gradient(np.zeros((1, model.n_features)))[0].T
        if (trend := getattr(model, "trend", None)) is not None:
            slopes = model.match_target_shape(trend.slopes).T
            coef[..., trend.spec.columns] += slopes
        return np.atleast_2d(coef) if hasattr(self, "classes_") else coef


class ApproximationMixin:
    """Gives a tuned predictor its ``approximation_``."""

    @property
    def approximation_(self: Any) -> str:
        """The form of the fit: "exact", or "landmarks" plus any refinements."""
        if self.n_components_ is None:
            return "exact"
        if not isinstance(functions := self._model.functions, PiecewiseExpansion):
            return "landmarks"
        return "landmarks+subset+cells" if functions.subset else "landmarks+cells"


class FeatureImportanceMixin:
    """Gives a predictor its ``feature_importances_``."""

    @property
    def feature_importances_(self: Any) -> Array:
        """Each feature's fraction of the total effects on the uncalibrated scores.

        They are non-negative, sum to 1, and are estimated on first access from up to
        256 training samples; unless the loss is squared, from those of ``X_fit_``.
        """
        self._get_space("feature_importances_", AttributeError)
        if not hasattr(self, "n_features_in_"):
            raise AttributeError("feature_importances_ needs a table of features.")
        return self._model.feature_importances.copy()
