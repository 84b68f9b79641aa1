"""The fitted models of eigenfeatures."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from .._linalg.dense import compute_squared_norms
from .._linalg.tiling import CHUNK_ROWS, make_slices
from .._persistence import Record
from .._runtime import backend
from .._typing import Array, Samples
from ..expansions import Expansion, FeatureExpansion, Features, KernelExpansion
from ..kernels.base import Kernel
from ..measures import Measure
from ..spectrum.closed_form import MercerSeries
from .base import build_precomputed_expansion
from .features import FeatureModel

# Bounds the temporary feature matrix, and still gives every thread several tasks.
_ERROR_CHUNK_ROWS = 8 * CHUNK_ROWS


@dataclass(frozen=True, eq=False, kw_only=True)
class Centering(Record):
    """The effect of replacing each k(·, x) by k(·, x) − μ."""

    def subtract_offset(self, features: Array) -> None:
        """Subtract the coordinates of μ from the features, in place."""

    def center_diagonal(self, diagonal: Array, kernel: Kernel, X: Samples) -> None:
        """Replace k(x, x) by ‖k(·, x) − μ‖², in place."""


@dataclass(frozen=True, eq=False, kw_only=True)
class NoCentering(Centering, kind="no_centering"):
    """The case μ = 0."""


@dataclass(frozen=True, eq=False, kw_only=True)
class OffsetCentering(Centering, kind="offset_centering"):
    """A mean embedding μ of which only the coordinates are known.

    Attributes
    ----------
    offset : ndarray of shape (n_components,)
        The inner product of μ with each feature's function.
    """

    device_fields: ClassVar[tuple[str, ...]] = ("offset",)

    offset: Array

    def subtract_offset(self, features: Array) -> None:
        features -= self.offset

    def center_diagonal(self, diagonal: Array, kernel: Kernel, X: Samples) -> None:
        raise NotImplementedError("The mean embedding has no known expansion.")


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelCentering(OffsetCentering, kind="kernel_centering"):
    """The mean embedding μ = Σᵢ cᵢ k(·, xᵢ).

    Attributes
    ----------
    centers : samples of shape (n_centers, n_features)
        The points xᵢ.
    coef : ndarray of shape (n_centers, 1)
        The coefficients cᵢ.
    squared_norm : float
        ‖μ‖².
    """

    device_fields = ("offset", "centers", "coef")

    centers: Samples
    coef: Array
    squared_norm: float

    def center_diagonal(self, diagonal: Array, kernel: Kernel, X: Samples) -> None:
        embedding = KernelExpansion(kernel, self.centers, self.coef)
        diagonal += self.squared_norm - 2 * backend.to_numpy(embedding(X)[:, 0])


@dataclass(frozen=True, eq=False, kw_only=True)
class MercerModel(FeatureModel):
    """The features zⱼ = √λⱼ φⱼ, from the leading eigenpairs of the integral operator.

    Attributes
    ----------
    eigenvalues : ndarray of shape (n_components,)
        The λⱼ, in descending order.
    explained_variance_ratio : ndarray of shape (n_components,)
        The λⱼ divided by the operator's trace.
    residual_trace : float
        A bound on the total error of the eigenvalues.
    solver : str
        The name of the solver that finished.
    centering : Centering
        The mean embedding that is subtracted.
    """

    eigenvalues: Array
    explained_variance_ratio: Array
    residual_trace: float
    solver: str
    centering: Centering

    @property
    @abstractmethod
    def functions(self) -> Expansion:
        """The features before centering."""

    @property
    def is_centered(self) -> bool:
        """Whether the features belong to the centered kernel."""
        return not isinstance(self.centering, NoCentering)

    def transform(self, X: Samples, dtype: type = np.float64) -> Array:
        features = self.functions(X)  # in float64, since centering can cancel
        self.centering.subtract_offset(features)
        return backend.astype(features, dtype)

    def compute_truncation_error(self, X: Samples) -> Array:
        """Return k(x, x) − ‖z(x)‖², with k centered if z is: (n_samples,)."""
        kernel = self.native_kernel
        errors = np.empty(X.shape[0])
        chunks = make_slices(len(errors), _ERROR_CHUNK_ROWS)
        for chunk in chunks:
            inputs = kernel.prepare_inputs(backend.take(X, chunk))
            errors[chunk] = kernel.compute_diagonal(inputs)
        self.centering.center_diagonal(errors, kernel, X)
        for chunk in chunks:
            features = self.transform(backend.take(X, chunk))
            errors[chunk] -= compute_squared_norms(features)
        return np.maximum(errors, 0)

    def get_attributes(self) -> dict[str, Any]:
        return {
            "n_components_": len(self.eigenvalues),
            "eigenvalues_": self.eigenvalues,
            "explained_variance_ratio_": self.explained_variance_ratio,
            "residual_trace_": self.residual_trace,
            "solver_": self.solver,
        }


@dataclass(frozen=True, eq=False, kw_only=True)
class DualMercerModel(MercerModel, kind="dual_mercer"):
    """The features ``k(X, centers) @ coef``."""

    device_fields = ("centers", "coef")

    centers: Samples
    coef: Array

    @cached_property
    def functions(self) -> Expansion:
        return KernelExpansion(self.native_kernel, self.centers, self.coef)


@dataclass(frozen=True, eq=False, kw_only=True)
class PrimalMercerModel(MercerModel, kind="primal_mercer"):
    """The kernel's finite features, multiplied by ``coef``."""

    device_fields = ("coef",)

    coef: Array

    @cached_property
    def functions(self) -> Expansion:
        return FeatureExpansion(self.native_kernel, self.coef)


@dataclass(frozen=True, eq=False, kw_only=True)
class PrecomputedMercerModel(MercerModel, kind="precomputed_mercer"):
    """The features ``K_test @ coef``, where ``coef`` has a row for every sample."""

    coef: Array

    @cached_property
    def functions(self) -> Expansion:
        return build_precomputed_expansion(self.coef)


@dataclass(frozen=True, eq=False, kw_only=True)
class ClosedFormMercerModel(MercerModel, kind="closed_form_mercer"):
    """Terms of the kernel's known Mercer series under ``measure``.

    Attributes
    ----------
    term_indices : ndarray of shape (n_components, n_factors)
        For each feature, the index of its eigenpair in each factor of the kernel.
    """

    measure: Measure
    term_indices: Array

    @cached_property
    def functions(self) -> Expansion:
        marginals = self.measure.get_marginals(self.n_features)
        series = MercerSeries(self.native_kernel, marginals, self.term_indices)
        return Features(series, len(self.eigenvalues))
