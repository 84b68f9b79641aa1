"""The interface of a fitted model."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._persistence import Record
from .._typing import Array, Samples
from ..expansions import FeatureExpansion, Functions
from ..kernels import Linear
from ..kernels.base import Kernel
from ..kernels.expressions import convert_kernel
from .importance import compute_importances
from .imputation import HotDeck


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedModel(Record, ABC):
    """Everything that a fit learned. Its fields are what a pickle stores.

    Whatever else a model needs is derived from the fields on first use.

    Attributes
    ----------
    kernel : kernel object or "precomputed"
        The estimator's ``kernel_``.
    n_features : int
        The number of columns that the kernel takes.
    """

    kernel: Any
    n_features: int

    @cached_property
    def native_kernel(self) -> Kernel:
        """The kernel, converted to the internal protocol."""
        return convert_kernel(self.kernel, self.n_features)

    @cached_property
    def complete_columns(self) -> set[int]:
        """The columns in which `predict` cannot read NaN."""
        if isinstance(self.kernel, str):
            return set(range(self.n_features))
        return self.native_kernel.get_complete_columns(self.n_features)

    @property
    def innermost_scorer(self) -> FittedModel:
        """The model that holds the fitted function: this one, unless it wraps one."""
        return self

    @cached_property
    def hot_deck(self) -> HotDeck | None:
        """The donors that fill those columns, if the model stores any samples."""
        if (scorer := self.innermost_scorer) is not self:
            return scorer.hot_deck
        dual = getattr(self.functions, "dual", None)
        return HotDeck(dual.centers) if dual and dual.n_terms else None

    @cached_property
    def feature_importances(self) -> Array:
        """The normalized total effect of each feature on the model's scores."""
        model: Any = self.innermost_scorer
        if not hasattr(model, "training"):
            function = model.expansion
            return compute_importances([function], None, function.dual.centers)
        samples = model.training.unique.X_unique
        return compute_importances([model.expansion], model.trend, samples)

    @property
    @abstractmethod
    def functions(self) -> Functions:
        """The kernel-dependent part of the model. Subclasses cache it."""

    @property
    def n_terms(self) -> int:
        """The number of kernel values or features that one prediction needs."""
        return self.functions.n_terms

    @abstractmethod
    def predict(self, X: Samples) -> Array:
        """Return the raw outputs at validated samples: (n_samples, n_outputs)."""

    @abstractmethod
    def get_attributes(self) -> dict[str, Any]:
        """Return the estimator's public fitted attributes, other than ``kernel_``."""


def build_precomputed_expansion(coef: Array) -> FeatureExpansion:
    """Return the map ``K_test -> K_test @ coef`` of ``kernel="precomputed"``."""
    return FeatureExpansion(Linear(coef0=0), coef)


def scatter_coef(coef: Array, row_indices: Array, n_samples: int) -> Array:
    """Return coefficients for all samples, which are 0 outside ``row_indices``."""
    scattered = np.zeros((n_samples, coef.shape[1]))
    scattered[row_indices] = coef
    return scattered
