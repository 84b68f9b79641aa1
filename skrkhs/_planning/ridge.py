"""The plan of a ridge fit: exact, Nyström, or Nyström with streamed samples."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from .._data.dataset import Dataset
from .._data.lazy import STREAMING_MIN_SAMPLES
from .._data.samples import get_n_features
from .._data.trend import TrendSpec
from .._typing import Array, Samples
from ..kernels.base import Kernel
from ..kernels.foreign import Precomputed
from ..operators import DistributedKernelOperator, KernelOperator
from ..solvers.ridge.design import RidgeDesign, build_ridge_design
from ..solvers.ridge.nystroem import count_landmarks
from ..solvers.ridge.registry import SolverPlan, select_solvers
from ..spectrum.nystroem import get_subsample_size
from .base import FitPlan, FitSettings, covers_feature_space


@dataclass(frozen=True, eq=False, kw_only=True)
class RidgePlan(FitPlan):
    """The size of a ridge fit, which does not depend on alpha.

    Attributes
    ----------
    settings : RidgeSettings
        The parameters that it was made for.
    is_streamed : bool
        Whether the samples are read in chunks, and only a subsample is kept.
    in_memory : Dataset
        That subsample, from which landmarks are selected; or else all samples.
    subsample_indices : ndarray or None
        The subsample's indices in ``dataset``, if this plan drew it.
    operator : KernelOperator
        The Gram matrix of the unique samples of ``in_memory``, under the kernel as
        reparameterized for the trend.
    native_kernel : Kernel
        The kernel in native form, before that reparameterization.
    """

    settings: RidgeSettings
    is_streamed: bool
    in_memory: Dataset
    subsample_indices: Array | None
    operator: KernelOperator
    native_kernel: Kernel

    @property
    def is_exact(self) -> bool:
        """Whether the fit ranges over the kernel's whole space."""
        return self.settings.landmarks is None


@dataclass(frozen=True, eq=False, kw_only=True)
class InMemoryRidgePlan(RidgePlan):
    """The plan for known alphas and samples in memory, with its solvers in order."""

    design: RidgeDesign
    solvers: SolverPlan


@dataclass(frozen=True, eq=False, kw_only=True)
class RidgeSettings(FitSettings[RidgePlan]):
    """The parameters of a ridge fit.

    Attributes
    ----------
    alphas : ndarray of shape (n_targets,), or None
        The penalties; None while they are still to be tuned.
    trend : TrendSpec
        The unpenalized terms.
    landmarks : int, samples or None
        The number of landmarks, the landmarks, or None for an exact fit.
    solver : str
        The requested solver, or ``"auto"``.
    tol : float
        The relative residual at which an iterative solver stops.
    is_auto_kernel : bool
        Whether the kernel was derived from the samples by ``kernel="auto"``.
    use_cluster : bool
        Whether X came from Dask, whose workers can compute kernel products.
    n_tuned_parameters : int
        The number of hyperparameters that were fitted to these samples.
    subsample : Dataset or None
        The subsample of a streamed fit, if it was drawn before.
    """

    alphas: Array | None
    trend: TrendSpec
    landmarks: int | Samples | None
    solver: str
    tol: float
    is_auto_kernel: bool
    use_cluster: bool = False
    n_tuned_parameters: int = 0
    subsample: Dataset | None = None

    def build_plan(
        self, dataset: Dataset, kernel: Any, native_kernel: Kernel
    ) -> RidgePlan:
        indices, in_memory = None, self.subsample
        if in_memory is None:
            indices = self._draw_subsample(dataset, native_kernel)
            selected = dataset if indices is None else dataset.take_rows(indices)
            in_memory = selected.gather()
        is_streamed = indices is not None or self.subsample is not None
        unique = in_memory.unique

        X_range = dataset.find_extreme_samples() if is_streamed else unique.X_unique
        used_kernel = reparameterize_kernel(native_kernel, X_range, self.trend)
        is_distributed = self.use_cluster and self.landmarks is None
        operator_type = DistributedKernelOperator if is_distributed else KernelOperator
        operator = operator_type(used_kernel, unique.X_unique)
        decisions: dict[str, Any] = {
            "dataset": dataset,
            "kernel": kernel,
            "settings": self,
            "is_streamed": is_streamed,
            "in_memory": in_memory,
            "subsample_indices": indices,
            "operator": operator,
            "native_kernel": native_kernel,
        }
        if self.alphas is None or is_streamed:
            return RidgePlan(**decisions)

        design = build_ridge_design(
            unique, in_memory.targets, self.alphas, self.trend, self.tol, self.budget
        )
        solvers = select_solvers(
            self.solver, operator, design.problem, self.budget, self.landmarks
        )
        return InMemoryRidgePlan(**decisions, design=design, solvers=solvers)

    def _draw_subsample(self, dataset: Dataset, kernel: Kernel) -> Array | None:
        """Return the indices of a subsample, or None if all samples stay in memory."""
        if (
            self.landmarks is None
            or dataset.n_samples <= STREAMING_MIN_SAMPLES
            or isinstance(kernel, Precomputed)
            or covers_feature_space(kernel, dataset.X, self.landmarks)
        ):
            return None
        size = get_subsample_size(count_landmarks(self.landmarks))
        return dataset.draw_subsample(size, check_random_state(self.random_state))


def reparameterize_kernel(kernel: Kernel, X: Samples, trend: TrendSpec) -> Kernel:
    """Return a better-conditioned kernel with the same exact fit to X under a trend."""
    if not trend.fit_intercept:
        return kernel
    is_linear = np.zeros(get_n_features(X), bool)
    is_linear[trend.columns] = True
    return kernel.reparameterize_for_trend(X, is_linear)
