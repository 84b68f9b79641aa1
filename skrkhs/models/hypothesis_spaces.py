"""The parameterization that a plan selects, and the model that its optimum defines."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from sklearn.utils import check_random_state

from .._data.lazy import STREAMING_MIN_SAMPLES, map_partitions
from .._data.samples import as_dense
from .._linalg.tiling import make_slices
from .._planning.convex import (
    ConvexPlan,
    NystroemPlan,
    PrimalPlan,
    SubsampledNystroemPlan,
)
from .._typing import Array, Samples
from ..kernels.base import Kernel
from ..kernels.capabilities import FiniteFeatures, require_capability
from ..kernels.foreign import Precomputed
from ..operators import KernelOperator
from ..solvers.convex.nystroem_parameterization import (
    NystroemFeatures,
    StreamedParameterization,
)
from ..solvers.convex.parameterizations import (
    DualParameterization,
    Parameterization,
    StoredFeatureParameterization,
)
from ..solvers.convex.regularized import OptimizeResult
from ..solvers.ridge import nystroem
from ..spectrum.nystroem import NystroemBasis
from .base import scatter_coef
from .convex import (
    ConvexModel,
    KernelConvexModel,
    PrecomputedConvexModel,
    PrimalConvexModel,
)


class SubsetResult(NamedTuple):
    """The optimum of a problem on the unique samples at ``sample_indices``."""

    result: OptimizeResult
    sample_indices: Array


class FitSummary(NamedTuple):
    """The fields of a `ConvexModel` that do not depend on the parameterization."""

    intercept: Array
    alphas: Array
    dual_gap: float
    n_iter: int


@dataclass(frozen=True, eq=False)
class HypothesisSpace(ABC):
    """The functions over which a fit minimizes its risk.

    Attributes
    ----------
    plan : ConvexPlan
        The plan of the fit.
    parameterization : Parameterization
        The coefficients that the solvers work with.
    kernel_diagonal : ndarray of shape (n_unique,)
        The values k(x, x) of the exact kernel.
    """

    plan: ConvexPlan
    parameterization: Parameterization
    kernel_diagonal: Array

    @abstractmethod
    def build_model(self, results: list[SubsetResult]) -> ConvexModel:
        """Return the model of one problem on all samples, or of several on subsets."""

    def _summarize_results(self, results: list[SubsetResult]) -> FitSummary:
        optima = [result for result, _ in results]
        return FitSummary(
            intercept=np.concatenate([result.iterate.intercept for result in optima]),
            alphas=np.array([result.alpha for result in optima]),
            dual_gap=max(result.gap for result in optima),
            n_iter=max(1, *(result.n_iter for result in optima)),
        )

    def _collect_fields(self, summary: FitSummary) -> dict[str, Any]:
        """Return the fields that every kind of `ConvexModel` computes alike."""
        is_precomputed = isinstance(self.plan.kernel, Precomputed)
        return summary._asdict() | {
            "kernel": "precomputed" if is_precomputed else self.plan.kernel,
            "n_features": self.plan.dataset.n_features,
        }

    def _build_kernel_model(
        self, centers: Samples, dual_coef: Any, summary: FitSummary
    ) -> ConvexModel:
        fields = self._collect_fields(summary)
        if not isinstance(self.plan.kernel, Precomputed):
            return KernelConvexModel(**fields, centers=centers, dual_coef=dual_coef)
        row_indices, n_samples = centers[:, 0].astype(int), self.plan.dataset.n_samples
        dual_coef = scatter_coef(as_dense(dual_coef), row_indices, n_samples)
        return PrecomputedConvexModel(**fields, dual_coef=dual_coef)


@dataclass(frozen=True, eq=False)
class DualSpace(HypothesisSpace):
    """The span of k(·, x) over the unique samples."""

    def build_model(self, results: list[SubsetResult]) -> ConvexModel:
        coefs = [result.iterate.coef for result, _ in results]
        dual_coef = _stack_dual_coefs(self.plan, coefs, results)
        return self.build_dual_model(dual_coef, self._summarize_results(results))

    def build_dual_model(self, dual_coef: Any, summary: FitSummary) -> ConvexModel:
        """Return the model with ``dual_coef``, of shape (n_unique, n_functions)."""
        return self._build_kernel_model(*_select_centers(self.plan, dual_coef), summary)


@dataclass(frozen=True, eq=False)
class _CenteredSpace(HypothesisSpace):
    """The span of explicit features, from which ``feature_means`` are subtracted."""

    feature_means: Array

    def _summarize_results(self, results: list[SubsetResult]) -> FitSummary:
        summary = super()._summarize_results(results)
        offsets = self.feature_means @ _stack_coefs(results)
        return summary._replace(intercept=summary.intercept - offsets)


@dataclass(frozen=True, eq=False)
class PrimalSpace(_CenteredSpace):
    """The span of the kernel's finite features."""

    parameterization: StoredFeatureParameterization

    def build_model(self, results: list[SubsetResult]) -> ConvexModel:
        coefs, fit_intercept = [], self.plan.settings.fit_intercept
        for result, sample_indices in results:
            parameterization = self.parameterization
            if len(results) > 1:
                parameterization = parameterization.take_rows(sample_indices)
            coefs.append(
                parameterization.compute_dual_coef(
                    result.iterate.coef, result.dual_coef, fit_intercept
                )
            )
        dual_coef = _stack_dual_coefs(self.plan, coefs, results)
        centers, dual_coef = _select_centers(self.plan, dual_coef)
        return PrimalConvexModel(
            **self._collect_fields(self._summarize_results(results)),
            centers=centers,
            dual_coef=dual_coef,
            primal_coef=_stack_coefs(results),
        )


@dataclass(frozen=True, eq=False)
class NystroemSpace(_CenteredSpace):
    """The span of k(·, t) over the landmarks t of ``basis``."""

    basis: NystroemBasis

    def build_model(self, results: list[SubsetResult]) -> ConvexModel:
        dual_coef = self.basis.compute_dual_coef(_stack_coefs(results))
        summary = self._summarize_results(results)
        return self._build_kernel_model(self.basis.centers, dual_coef, summary)


def build_hypothesis_space(plan: ConvexPlan) -> HypothesisSpace:
    """Select any landmarks and compute any features that ``plan`` specifies."""
    if isinstance(plan, SubsampledNystroemPlan):
        return _build_subsampled_space(plan)
    operator, unique = plan.operator, plan.dataset.unique
    if isinstance(plan, NystroemPlan):
        rng = check_random_state(plan.settings.random_state)
        cholesky = nystroem.factorize_landmarks(
            operator, unique.weights, plan.landmarks, rng
        )
        basis = nystroem.build_basis(cholesky, plan.landmarks, unique.X_unique)
        features = nystroem.compute_features(cholesky, plan.landmarks, unique.X_unique)
        parameterization, means = _center_features(plan, features)
        return NystroemSpace(plan, parameterization, operator.diagonal, means, basis)
    if isinstance(plan, PrimalPlan):
        kernel = require_capability(operator.kernel, FiniteFeatures, operator.inputs)
        features = kernel.compute_features(operator.inputs)
        parameterization, means = _center_features(plan, features)
        return PrimalSpace(plan, parameterization, operator.diagonal, means)
    operator.check_semidefinite()
    return DualSpace(plan, DualParameterization(operator), operator.diagonal)


def _center_features(
    plan: ConvexPlan, features: Array
) -> tuple[StoredFeatureParameterization, Array]:
    """Return the centered features and their means, which are 0 without an intercept.

    A feature with a large mean would be nearly collinear with the intercept.
    """
    weights = plan.dataset.unique.weights
    means = plan.settings.fit_intercept * (weights @ features) / weights.sum()
    return StoredFeatureParameterization(np.subtract(features, means, order="F")), means


def _build_subsampled_space(plan: SubsampledNystroemPlan) -> NystroemSpace:
    weights = plan.dataset.unique.weights[plan.subsample_indices]
    rng = check_random_state(plan.settings.random_state)
    basis = nystroem.select_basis(
        plan.operator, weights, plan.landmarks, plan.X_subsample, rng
    )
    fractions = plan.settings.fit_intercept * weights[:, None] / weights.sum()
    uncentered = NystroemFeatures(basis, plan.X_subsample, np.zeros(len(basis)))
    means = uncentered.rmatmat(fractions)[:, 0]
    diagonal = map_partitions(plan.X_unique, partial(_compute_diagonal, basis.kernel))

    features = NystroemFeatures(basis, plan.X_unique, means)
    parameterization: Parameterization
    if len(basis) <= plan.max_cached_landmarks:
        parameterization = StoredFeatureParameterization(features.to_dense())
    else:
        parameterization = StreamedParameterization.from_kernel_diagonal(
            features, diagonal
        )
    return NystroemSpace(plan, parameterization, diagonal, means, basis)


def _compute_diagonal(kernel: Kernel, X: Samples) -> Array:
    chunks = make_slices(X.shape[0], STREAMING_MIN_SAMPLES)
    return np.concatenate([KernelOperator(kernel, X[rows]).diagonal for rows in chunks])


def _stack_coefs(results: list[SubsetResult]) -> Array:
    return np.hstack([result.iterate.coef for result, _ in results])


def _stack_dual_coefs(
    plan: ConvexPlan, coefs: list[Array], results: list[SubsetResult]
) -> Any:
    """Return one problem's ``coefs``, or a sparse column for each of several."""
    if len(results) == 1:
        return coefs[0]
    indices = np.concatenate([sample_indices for _, sample_indices in results])
    indptr = np.cumsum([0, *map(len, coefs)])
    entries = np.concatenate(coefs).ravel(), indices, indptr
    return sparse.csc_array(entries, (plan.dataset.unique.n_unique, len(coefs)))


def _select_centers(plan: ConvexPlan, dual_coef: Any) -> tuple[Samples, Any]:
    """Return the samples with a nonzero coefficient, or else the first, and theirs."""
    if sparse.issparse(dual_coef):
        dual_coef = dual_coef.tocsr()
        dual_coef.sum_duplicates()
        dual_coef.eliminate_zeros()
        center_indices = np.flatnonzero(np.diff(dual_coef.indptr))
    else:
        center_indices = np.flatnonzero(dual_coef.any(axis=1))
    if len(center_indices) == 0:
        center_indices = np.zeros(1, int)
    return plan.dataset.unique.X_unique[center_indices], dual_coef[center_indices]
