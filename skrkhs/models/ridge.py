"""The fitted models of kernel ridge regression."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, fields
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from .._data.dataset import Dataset
from .._data.samples import apply_sparse_interface
from .._data.trend import FittedTrend
from .._linalg.dense import sum_by_group
from .._runtime import backend
from .._runtime.memory import MemoryBudget
from .._typing import Array, Samples
from ..expansions import Expansion, FeatureExpansion, KernelExpansion, MarkovExpansion
from ..kernels.base import Kernel
from ..kernels.expressions import convert_kernel
from ..kernels.foreign import Precomputed
from ..operators import KernelOperator
from ..solvers.base import RidgeProblem
from ..solvers.ridge.design import RidgeDesign, build_ridge_design
from ..solvers.ridge.feature_posterior import PosteriorStatistics
from ..solvers.ridge.posterior_plans import (
    PosteriorPlan,
    plan_dual_posterior,
    plan_nystroem_posterior,
    plan_primal_posterior,
    plan_state_space_posterior,
)
from ..solvers.ridge.statistics import SufficientStatistics
from ..solvers.ridge.streaming import StreamingDesign
from ..spectrum.nystroem import NystroemBasis
from ..tuning.cross_fitting import estimate_optimism
from .base import FittedModel, build_precomputed_expansion
from .known_noise import KnownNoise
from .posterior import RidgePosterior


@dataclass(frozen=True, eq=False, kw_only=True)
class RidgeModel(FittedModel):
    """The function ``f(x) + trend(x)`` that minimizes the penalized squared error.

    Attributes
    ----------
    training : Dataset
        The training samples; for a streamed fit, a subsample of them.
    alphas : ndarray of shape (n_targets,)
        The penalties.
    dual_coef : ndarray of shape (n_centers, n_targets)
        One coefficient for each training sample, or for each landmark.
    trend : FittedTrend
        The intercept and the slopes.
    solver : str
        The name of the solver that finished.
    signal_std, noise_std : ndarray of shape (n_targets,)
        The REML estimates of the kernel's amplitude σ and of σ √alpha.
    n_tuned_parameters : int
        The number of hyperparameters that were fitted to these samples.
    known_noise : KnownNoise or None
        The ``noise_variance`` of the fit. If there is one, ``alphas``, ``noise_std``
        and the weights of ``training`` are those of the equivalent ridge fit.
    optimism : float or None
        The factor by which tuning has shrunk the leave-one-out residuals, if it was
        cross-fitted. Otherwise ``n_tuned_parameters`` gives an estimate.
    noise_model : {"auto", "homoscedastic", "heteroscedastic"}
        Whether the scale of the noise in intervals may depend on the sample.
    cache : dict
        Factorizations that are too large to store, and can be computed again.
    """

    training: Dataset
    alphas: Array
    dual_coef: Array
    trend: FittedTrend
    solver: str
    signal_std: Array
    noise_std: Array
    n_tuned_parameters: int
    known_noise: KnownNoise | None = None
    optimism: float | None = None
    noise_model: str = "homoscedastic"
    cache: dict[str, Any] = field(default_factory=dict, init=False)

    @property
    @abstractmethod
    def functions(self) -> Expansion:
        """The function f of each target."""

    @property
    @abstractmethod
    def X_fit(self) -> Samples:
        """The samples that ``dual_coef`` belongs to."""

    @property
    def n_landmarks(self) -> int | None:
        """The number of landmarks, or None for an exact fit."""
        return None

    @property
    def has_all_samples(self) -> bool:
        """Whether ``training`` holds every sample that was fitted."""
        return True

    def predict(self, X: Samples) -> Array:
        values = self.functions(X)
        self.trend.add_values(X, values)
        return values

    def predict_gradient(self, X: Samples) -> Array:
        """Return the gradient of `predict`: (n_samples, n_features, n_targets)."""
        gradient = self.functions.compute_gradient(X)
        gradient[:, self.trend.spec.columns] += self.trend.slopes
        return gradient

    def get_optimism(self, n_samples: int) -> float:
        """Return ``optimism``, or its estimate for a search on ``n_samples``."""
        return self.optimism or estimate_optimism(self.n_tuned_parameters, n_samples)

    def match_target_shape(self, values: Array) -> Any:
        """Drop the last axis, that of the targets, if y was one-dimensional."""
        if self.training.y.ndim == 2:
            return values
        return values[..., 0] if values.ndim > 1 else float(values[0])

    def get_attributes(self) -> dict[str, Any]:
        noise_std = self.noise_std
        if (noise := self.known_noise) is not None:
            noise_std = self.signal_std * noise.alpha**0.5
        by_target = {
            "dual_coef_": self.dual_coef,
            "intercept_": self.trend.intercept,
            "trend_coef_": self.trend.slopes,
            "signal_std_": self.signal_std,
            "noise_std_": noise_std,
        }
        shaped = {name: self.match_target_shape(v) for name, v in by_target.items()}
        X_fit = apply_sparse_interface(self.X_fit)
        return shaped | {"X_fit_": X_fit, "solver_": self.solver}


@dataclass(frozen=True, eq=False, kw_only=True)
class PrecomputedRidgeModel(RidgeModel, kind="precomputed_ridge"):
    """A fit to a Gram matrix. ``dual_coef`` is 0 outside any landmarks.

    Attributes
    ----------
    is_exact : bool
        Whether the fit has no landmarks.
    gram_fingerprint : ndarray of shape (2, n_samples), or None
        Enough of the matrix to recognize it. Earlier stored formats lack it.
    """

    is_exact: bool
    gram_fingerprint: Array | None = None

    @cached_property
    def functions(self) -> Expansion:
        return build_precomputed_expansion(self.dual_coef)

    @property
    def X_fit(self) -> None:
        return None

    @property
    def n_landmarks(self) -> int | None:
        return None if self.is_exact else max(int(self.dual_coef.any(axis=1).sum()), 1)

    def attach_kernel(self, dataset: Dataset, kernel: Precomputed) -> KernelRidgeModel:
        """Return the same fit under a known kernel, given its Gram matrix again.

        The samples of ``dataset`` are indices into that matrix.
        """
        arguments = {
            f.name: getattr(self, f.name) for f in fields(RidgeModel) if f.init
        }
        arguments |= {
            "training": dataset,
            "kernel": kernel,
            "n_features": 1,
            "prediction_kernel": kernel,
            "requested_kernel": kernel,
            "requested_landmarks": self.n_landmarks,
        }
        if self.is_exact:
            unique = dataset.unique
            coef = self.dual_coef[unique.nonzero_weight_indices]
            merged_coef = sum_by_group(coef, unique.inverse_indices, unique.n_unique)
            return DualRidgeModel(
                **arguments,
                unique_indices=unique.unique_indices,
                merged_coef=merged_coef,
            )
        indices = np.flatnonzero(self.dual_coef.any(axis=1))
        if len(indices) == 0:  # the trend explains y, so any landmark gives this fit
            indices = kernel.gram.diagonal().argmax(keepdims=True)
        arguments["dual_coef"] = self.dual_coef[indices]
        return NystroemRidgeModel(**arguments, centers=dataset.X[indices])


@dataclass(frozen=True, eq=False, kw_only=True)
class KernelRidgeModel(RidgeModel):
    """A fit under a known kernel, which has a posterior and can take more samples.

    Attributes
    ----------
    prediction_kernel : kernel object
        The kernel of f: ``kernel``, or its reparameterization for the trend.
    requested_kernel : kernel object or None
        The resolved ``kernel`` parameter; None for ``"auto"``.
    requested_landmarks : int, samples or None
        The validated ``n_components`` parameter.
    """

    prediction_kernel: Any
    requested_kernel: Any
    requested_landmarks: int | Samples | None

    @cached_property
    def native_kernel(self) -> Kernel:
        return convert_kernel(self.prediction_kernel, self.n_features)

    @property
    def expansion(self) -> Expansion:
        """The function f, together with its form as a sum over centers."""
        return self.functions

    @property
    def has_posterior(self) -> bool:
        """Whether `get_posterior` has cached its result."""
        return "posterior" in self.cache

    def get_posterior(self, get_budget: Callable[[], MemoryBudget]) -> RidgePosterior:
        """Return the posterior given the stored samples, which is cached."""
        if not self.has_posterior:
            self.cache["posterior"] = self.build_posterior(self.training, get_budget())
        return self.cache["posterior"]

    def build_posterior(self, dataset: Dataset, budget: MemoryBudget) -> RidgePosterior:
        """Return the posterior, with leave-one-out residuals at ``dataset``.

        That must be ``training``, unless the model does not have all its samples.
        """
        operator = KernelOperator(self.native_kernel, dataset.unique.X_unique)
        design, plan = self._plan_posterior(dataset, operator, budget)
        budget.check_fits(
            plan.n_bytes,
            f"The posterior of {len(operator):,} unique samples",
            "fit on fewer landmarks, with n_components",
        )
        return RidgePosterior(
            dataset,
            design,
            plan,
            budget,
            self.signal_std,
            self.noise_std,
            self.get_optimism(dataset.unique.n_unique),
            self.known_noise,
            self.noise_model,
        )

    def _plan_posterior(
        self, dataset: Dataset, operator: KernelOperator, budget: MemoryBudget
    ) -> tuple[RidgeDesign, PosteriorPlan]:
        design = build_ridge_design(
            dataset.unique, dataset.targets, self.alphas, self.trend.spec, 0.0, budget
        )
        return design, self.select_posterior(operator, design.problem, budget)

    @abstractmethod
    def select_posterior(
        self, operator: KernelOperator, problem: RidgeProblem, budget: MemoryBudget
    ) -> PosteriorPlan:
        """Return the factorization that suits this kind of fit, under any kernel."""


@dataclass(frozen=True, eq=False, kw_only=True)
class DualRidgeModel(KernelRidgeModel, kind="dual_ridge"):
    """An exact fit, ``f(x) = k(x, X[unique_indices]) @ merged_coef``."""

    device_fields = ("dual_coef", "merged_coef")

    unique_indices: Array
    merged_coef: Array

    @property
    def X_fit(self) -> Samples:
        return self.training.X

    @cached_property
    def functions(self) -> Expansion:
        return self._build_kernel_expansion()

    def _build_kernel_expansion(self) -> KernelExpansion:
        centers = backend.take(self.training.X, self.unique_indices)
        return KernelExpansion(self.native_kernel, centers, self.merged_coef)

    def select_posterior(
        self, operator: KernelOperator, problem: RidgeProblem, budget: MemoryBudget
    ) -> PosteriorPlan:
        return plan_dual_posterior(operator, problem, self.merged_coef, budget)


@dataclass(frozen=True, eq=False, kw_only=True)
class StateSpaceRidgeModel(DualRidgeModel, kind="state_space_ridge"):
    """An exact fit on one feature, which predicts from Kalman smoother ``states``."""

    states: Array

    @cached_property
    def functions(self) -> Expansion:
        expansion = self._build_kernel_expansion()
        if backend.is_device_array(self.merged_coef):  # the recurrences need NumPy
            return expansion
        return MarkovExpansion(expansion, self.states)

    def select_posterior(
        self, operator: KernelOperator, problem: RidgeProblem, budget: MemoryBudget
    ) -> PosteriorPlan:
        plan = plan_state_space_posterior(operator, problem)
        return plan or super().select_posterior(operator, problem, budget)


@dataclass(frozen=True, eq=False, kw_only=True)
class PrimalRidgeModel(KernelRidgeModel, kind="primal_ridge"):
    """An exact fit on a kernel's finite features z, ``f(x) = z(x) @ primal_coef``."""

    device_fields = ("dual_coef", "primal_coef")

    primal_coef: Array

    @property
    def X_fit(self) -> Samples:
        return self.training.X

    @cached_property
    def functions(self) -> Expansion:
        return FeatureExpansion(self.native_kernel, self.primal_coef)

    @property
    def expansion(self) -> Expansion:
        dual = KernelExpansion(self.native_kernel, self.X_fit, self.dual_coef)
        return FeatureExpansion(self.native_kernel, self.primal_coef, dual)

    def select_posterior(
        self, operator: KernelOperator, problem: RidgeProblem, budget: MemoryBudget
    ) -> PosteriorPlan:
        return plan_primal_posterior(operator, problem)


@dataclass(frozen=True, eq=False, kw_only=True)
class NystroemRidgeModel(KernelRidgeModel, kind="nystroem_ridge"):
    """A fit in the span of landmarks, ``f(x) = k(x, centers) @ dual_coef``."""

    device_fields: ClassVar[tuple[str, ...]] = ("dual_coef", "centers")

    centers: Samples

    @property
    def X_fit(self) -> Samples:
        return self.centers

    @property
    def n_landmarks(self) -> int:
        return self.centers.shape[0]

    @cached_property
    def functions(self) -> Expansion:
        return KernelExpansion(self.native_kernel, self.centers, self.dual_coef)

    def build_basis(self, budget: MemoryBudget) -> NystroemBasis:
        """Return the orthonormal basis of the landmarks' span."""
        return NystroemBasis.from_centers(self.native_kernel, self.centers, budget)

    def select_posterior(
        self, operator: KernelOperator, problem: RidgeProblem, budget: MemoryBudget
    ) -> PosteriorPlan:
        if operator.kernel is self.native_kernel:
            basis = self.build_basis(budget)
        else:
            basis = NystroemBasis.from_centers(operator.kernel, self.centers, budget)
        return plan_nystroem_posterior(operator, problem, basis)


@dataclass(frozen=True, eq=False, kw_only=True)
class StreamedRidgeModel(NystroemRidgeModel, kind="streamed_ridge"):
    """A Nyström fit that keeps sufficient statistics of all samples, and a subsample.

    Attributes
    ----------
    cholesky_factor : ndarray of shape (n_landmarks, n_landmarks)
        That of the landmarks' Gram matrix, which defines the features.
    design : StreamingDesign
        The centering under which ``statistics`` were accumulated.
    statistics : SufficientStatistics
        Those of all samples.
    """

    device_fields = ("dual_coef", "centers", "cholesky_factor")

    cholesky_factor: Array
    design: StreamingDesign
    statistics: SufficientStatistics

    @property
    def has_all_samples(self) -> bool:
        n_stored = np.count_nonzero(self.training.sample_weight)
        return self.statistics.n_samples == n_stored

    def build_basis(self, budget: MemoryBudget) -> NystroemBasis:
        return NystroemBasis(self.native_kernel, self.centers, self.cholesky_factor)

    def _plan_posterior(
        self, dataset: Dataset, operator: KernelOperator, budget: MemoryBudget
    ) -> tuple[RidgeDesign, PosteriorPlan]:
        if self.has_all_samples:
            return super()._plan_posterior(dataset, operator, budget)
        design, totals = self._build_design_and_totals(dataset)
        basis = self.build_basis(budget)
        return design, plan_nystroem_posterior(operator, design.problem, basis, totals)

    def _build_design_and_totals(
        self, dataset: Dataset
    ) -> tuple[RidgeDesign, PosteriorStatistics]:
        """Return the problem on some of the samples, and the statistics of all."""
        design = self.design.build_subsample_design(
            self.statistics, dataset, self.alphas
        )
        independent_fraction = dataset.unique.compute_independent_fraction(
            dataset.targets
        )
        totals = self.design.build_totals(
            self.statistics, design.basis, independent_fraction
        )
        return design, totals
