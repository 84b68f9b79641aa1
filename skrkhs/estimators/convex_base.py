"""The parameters and attributes that the estimators with a convex loss share."""

import os
import warnings
from pathlib import Path
from typing import Any

import sklearn
from sklearn.exceptions import ConvergenceWarning

from .._data.dataset import Dataset
from .._data.parameters import check_choice, check_count, check_number
from .._planning import plan_fit
from .._planning.amplitude import QuadraticApproximation, adapt_amplitude
from .._planning.convex import ConvexPlan, ConvexSettings
from .._planning.kernel import resolve_kernel
from ..function import RKHSFunction
from ..kernels.automatic import KernelFactory
from ..kernels.resolve import is_auto
from ..models.convex import PredictorModel
from ..solvers.convex.losses import Loss
from .attributes import LinearCoefMixin
from .base import KernelEstimator

# A warning is attributed to the first caller outside these packages.
_LIBRARY_DIRECTORIES = (
    f"{Path(__file__).parents[1]}{os.sep}",
    f"{Path(sklearn.__file__).parent}{os.sep}",
)


class BaseConvexEstimator[Model: PredictorModel](
    LinearCoefMixin, KernelEstimator[Model]
):
    """Minimizes a convex risk under a penalty or a norm constraint."""

    alpha: float
    max_norm: float | None
    fit_intercept: bool
    n_components: Any
    tol: float
    max_iter: int
    random_state: Any

    @property
    def function_(self) -> RKHSFunction:
        """The function f, without the intercept."""
        space = self._get_space("function_", AttributeError)
        terms = [self._model.scorer.expansion]
        return RKHSFunction.from_terms(space, terms, self._model.output_shape)

    def _check_settings(self, loss: Loss) -> ConvexSettings:
        """Validate the parameters of an estimator with a fixed penalty or norm."""
        alpha, max_norm = check_number(self.alpha, "alpha"), self.max_norm
        if max_norm is not None:
            max_norm = check_number(max_norm, "max_norm")
            if alpha != 1:
                raise ValueError(
                    f"max_norm={max_norm} replaces the penalty, so alpha={alpha} would "
                    "be ignored. Set only one of them."
                )
        return self._check_solver_settings(loss, self.n_components, alpha, max_norm)

    def _check_solver_settings(
        self,
        loss: Loss,
        n_components: Any,
        alpha: float = 1.0,
        max_norm: float | None = None,
    ) -> ConvexSettings:
        """Validate the parameters that all these estimators have."""
        check_choice(self.fit_intercept, "fit_intercept", (True, False))
        return ConvexSettings(
            loss=loss,
            alpha=alpha,
            max_norm=max_norm,
            fit_intercept=bool(self.fit_intercept),
            landmarks=self._check_landmarks(n_components),
            tol=check_number(self.tol, "tol"),
            max_iter=check_count(self.max_iter, "max_iter"),
            budget=self._get_budget(),
            random_state=self.random_state,
        )

    def _build_plan(
        self,
        X: Any,
        dataset: Dataset,
        settings: ConvexSettings,
        factory: KernelFactory,
        approximation: QuadraticApproximation,
    ) -> ConvexPlan:
        """Resolve the kernel and plan the fit. The last arguments define "auto"."""
        if settings.landmarks is None:
            dataset = dataset.gather()
        dataset, kernel = resolve_kernel(self._get_kernel_spec(), X, dataset, factory)
        if is_auto(self.kernel):
            adapt_amplitude(kernel, dataset, approximation, settings.fit_intercept)
        return plan_fit(dataset, kernel, settings)

    def _warn_if_not_converged(self, model: Model) -> None:
        n_iter, dual_gap = model.scorer.n_iter, model.scorer.dual_gap
        if not dual_gap <= self.tol:
            warnings.warn(
                f"The solver stopped after {n_iter} iterations, at a relative duality "
                f"gap of {dual_gap:.1e}, above tol={self.tol}. Increase max_iter, tol "
                "or alpha.",
                ConvergenceWarning,
                skip_file_prefixes=_LIBRARY_DIRECTORIES,
            )
