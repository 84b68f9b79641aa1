"""The fitted models of regression and classification under a convex loss."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from .._data.samples import apply_sparse_interface, as_dense
from .._typing import Array, Samples
from ..expansions import Expansion, FeatureExpansion, Functions, KernelExpansion
from .base import FittedModel, build_precomputed_expansion
from .margin_bound import MarginStatistics


@dataclass(frozen=True, eq=False, kw_only=True)
class ConvexModel(FittedModel):
    """The scores ``f(x) + intercept`` that minimize a regularized risk.

    Attributes
    ----------
    dual_coef : ndarray or CSR array of shape (n_centers, n_functions)
        The coefficients of f. Those of an exact one-vs-one fit are sparse.
    intercept : ndarray of shape (n_functions,)
        The intercepts, which are 0 if none were fitted.
    alphas : ndarray of shape (n_problems,)
        The penalty of each optimization problem: one, or one per pair of classes.
    dual_gap : float
        The largest relative duality gap of those problems.
    n_iter : int
        Their largest number of iterations.
    """

    dual_coef: Any
    intercept: Array
    alphas: Array
    dual_gap: float
    n_iter: int

    @property
    @abstractmethod
    def functions(self) -> Expansion:
        """The function f of each score."""

    @property
    @abstractmethod
    def X_fit(self) -> Samples:
        """The samples that ``dual_coef`` belongs to."""

    @property
    def expansion(self) -> Expansion:
        """The function f, together with its form as a sum over centers."""
        return self.functions

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The shape of f(x), which is a scalar if there is one function."""
        return () if len(self.intercept) == 1 else self.intercept.shape

    def predict(self, X: Samples) -> Array:
        return self.functions(X) + self.intercept

    def get_attributes(self) -> dict[str, Any]:
        dual_coef, intercept, alphas = self.dual_coef, self.intercept, self.alphas
        is_scalar = not self.output_shape
        return {
            "X_fit_": apply_sparse_interface(self.X_fit),
            "dual_coef_": (
                dual_coef[:, 0] if is_scalar else apply_sparse_interface(dual_coef)
            ),
            "intercept_": float(intercept[0]) if is_scalar else intercept,
            "alpha_": float(alphas[0]) if len(alphas) == 1 else alphas,
            "dual_gap_": self.dual_gap,
            "n_iter_": self.n_iter,
        }


@dataclass(frozen=True, eq=False, kw_only=True)
class PrecomputedConvexModel(ConvexModel, kind="precomputed_convex"):
    """A fit to a Gram matrix. ``dual_coef`` has a row for every training sample."""

    @cached_property
    def functions(self) -> Expansion:
        return build_precomputed_expansion(self.dual_coef)

    @property
    def X_fit(self) -> None:
        return None


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelConvexModel(ConvexModel, kind="kernel_convex"):
    """A dual or Nyström fit, ``f(x) = k(x, centers) @ dual_coef``."""

    centers: Samples

    @cached_property
    def functions(self) -> Expansion:
        return self._build_kernel_expansion()

    @property
    def X_fit(self) -> Samples:
        return self.centers

    def _build_kernel_expansion(self) -> KernelExpansion:
        coef = as_dense(self.dual_coef)
        return KernelExpansion(self.native_kernel, self.centers, coef)


@dataclass(frozen=True, eq=False, kw_only=True)
class PrimalConvexModel(KernelConvexModel, kind="primal_convex"):
    """An exact fit on a kernel's finite features z, ``f(x) = z(x) @ primal_coef``."""

    primal_coef: Array

    @cached_property
    def functions(self) -> Expansion:
        return FeatureExpansion(self.native_kernel, self.primal_coef)

    @property
    def expansion(self) -> Expansion:
        dual = self._build_kernel_expansion()
        return FeatureExpansion(self.native_kernel, self.primal_coef, dual)


@dataclass(frozen=True, eq=False, kw_only=True)
class PredictorModel(FittedModel):
    """The model of an estimator, whose outputs derive from those of ``scorer``."""

    scorer: ConvexModel

    @property
    def functions(self) -> Functions:
        return self.scorer.functions

    @property
    def output_shape(self) -> tuple[int, ...]:
        """The shape of f(x)."""
        return self.scorer.output_shape

    @property
    def innermost_scorer(self) -> FittedModel:
        return self.scorer.innermost_scorer

    def predict(self, X: Samples) -> Array:
        return self.scorer.predict(X)

    def get_attributes(self) -> dict[str, Any]:
        return self.scorer.get_attributes()


@dataclass(frozen=True, eq=False, kw_only=True)
class RegressorModel(PredictorModel, kind="regressor"):
    """Predicts the inverse of the ``link`` function at the score."""

    link: Literal["identity", "log"]

    def predict(self, X: Samples) -> Array:
        scores = self.scorer.predict(X)
        return np.exp(scores) if self.link == "log" else scores


@dataclass(frozen=True, eq=False, kw_only=True)
class QuantilesModel(PredictorModel, kind="quantiles"):
    """Predicts increasing quantiles, by sorting the scores of each sample.

    Sorting (monotone rearrangement) never increases their total pinball loss.
    """

    @property
    def output_shape(self) -> tuple[int, ...]:
        return self.scorer.intercept.shape

    def predict(self, X: Samples) -> Array:
        return np.sort(self.scorer.predict(X), axis=1)

    def get_attributes(self) -> dict[str, Any]:
        dual_coef = as_dense(self.scorer.dual_coef)
        return super().get_attributes() | {
            "dual_coef_": dual_coef,
            "intercept_": self.scorer.intercept,
            "alpha_": self.scorer.alphas,
        }


@dataclass(frozen=True, eq=False, kw_only=True)
class ClassifierModel(PredictorModel, kind="classifier"):
    """Predicts one score for each class, or that of the second of two classes.

    Attributes
    ----------
    classes : ndarray of shape (n_classes,)
        The labels.
    margin_statistics : MarginStatistics
        The inputs of the margin bound.
    """

    classes: Array
    margin_statistics: MarginStatistics

    def get_attributes(self) -> dict[str, Any]:
        return super().get_attributes() | {"classes_": self.classes}
