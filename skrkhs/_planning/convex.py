"""The plan of a fit under a convex loss: dual, finite features, or Nyström."""

from dataclasses import dataclass
from typing import Any

from sklearn.utils import check_random_state

from .._compiled.policy import should_compile
from .._costs import (
    LIBSVM_ENTRY_NS,
    LIBSVM_PAIR_NS,
    MAX_CACHED_FEATURE_BYTES,
    MAX_CLASS_BLOCK_SIZE,
    MAX_RETAINED_VARIABLES,
    N_VIOLATORS,
    SMO_BYTES_PER_ENTRY,
)
from .._data.dataset import Dataset
from .._data.lazy import take_rows
from .._data.subsampling import draw_subsample
from .._runtime.distributed import Partitions
from .._runtime.threads import get_thread_count
from .._typing import Array, Samples
from ..kernels.base import Kernel
from ..kernels.capabilities import count_finite_features
from ..kernels.foreign import Precomputed
from ..operators import KernelOperator
from ..solvers.convex.losses import EpsilonInsensitive, Hinge, Loss
from ..solvers.ridge.nystroem import count_landmarks
from ..spectrum.nystroem import get_subsample_size
from .base import FitPlan, FitSettings, covers_feature_space


@dataclass(frozen=True, eq=False, kw_only=True)
class ConvexPlan(FitPlan):
    """The parameterization of a fit, which the subclass names, and its solvers.

    Attributes
    ----------
    settings : ConvexSettings
        The parameters that it was made for.
    operator : KernelOperator
        The Gram matrix of the unique samples, or of a subsample if the plan has one.
    max_smo_observations : float
        Sequential minimal optimization (SMO) provides the initial iterate of a problem
        with at most this many observations. It is 0 where SMO is not applicable.
    """

    settings: ConvexSettings
    operator: KernelOperator
    max_smo_observations: float = 0

    def should_compile_smo(self, n_observations: int, n_pairs: int = 1) -> bool:
        """Return whether the compiled SMO loop should replace libsvm."""
        entry_ns = LIBSVM_ENTRY_NS + LIBSVM_PAIR_NS * n_pairs / n_observations**2
        return should_compile((n_observations, n_observations), entry_ns)

    def should_use_working_sets(self, n_observations: int) -> bool:
        """Return whether compiled SMO on working sets should solve one problem."""
        # This bounds the cached rows of K, the new rows and the working set's block.
        n_bytes = 8 * (n_observations + N_VIOLATORS + MAX_RETAINED_VARIABLES) ** 2
        fits_in_budget = self.settings.budget.can_allocate(n_bytes)
        return fits_in_budget and self.should_compile_smo(n_observations)

    def should_batch_pairs(self) -> bool:
        """Return whether SMO should solve the pairs of classes as a batch."""
        return self.settings.max_norm is None and self.max_smo_observations > 0

    def compute_class_block_size(self) -> int:
        """Return the most observations in a Gram matrix of a batch of class pairs."""
        # Each thread holds one such matrix, and a copy of the rows that a pair uses.
        max_size = self.max_smo_observations / (2 * get_thread_count()) ** 0.5
        return int(min(max_size, MAX_CLASS_BLOCK_SIZE))


@dataclass(frozen=True, eq=False, kw_only=True)
class DualPlan(ConvexPlan):
    """An exact fit with one coefficient for each unique sample."""


@dataclass(frozen=True, eq=False, kw_only=True)
class PrimalPlan(ConvexPlan):
    """An exact fit with one coefficient for each of the kernel's finite features."""


@dataclass(frozen=True, eq=False, kw_only=True)
class NystroemPlan(ConvexPlan):
    """A fit in the span of ``landmarks``, with its features in memory."""

    landmarks: int | Samples


@dataclass(frozen=True, eq=False, kw_only=True)
class SubsampledNystroemPlan(NystroemPlan):
    """A Nyström fit whose landmarks and feature means come from a subsample.

    Attributes
    ----------
    X_unique : samples of shape (n_unique, n_features)
        All unique samples, which may be lazy or on a Dask cluster.
    subsample_indices : ndarray
        The subsample's indices in ``X_unique``.
    X_subsample : samples
        The subsample, in memory.
    max_cached_landmarks : float
        The features of at most this many linearly independent landmarks are cached.
        With more, each product streams the samples and recomputes the features.
    """

    X_unique: Samples
    subsample_indices: Array
    X_subsample: Samples
    max_cached_landmarks: float


@dataclass(frozen=True, eq=False, kw_only=True)
class ConvexSettings(FitSettings[ConvexPlan]):
    """The parameters of a fit under a convex loss.

    Attributes
    ----------
    loss : Loss
        The loss function.
    alpha : float
        The penalty, unless ``max_norm`` is given.
    max_norm : float or None
        The bound on the norm of f, or None for a penalized fit.
    fit_intercept : bool
        Whether to fit an unpenalized intercept.
    landmarks : int, samples or None
        The number of landmarks, the landmarks, or None for an exact fit.
    tol : float
        The relative duality gap at which a solver stops.
    max_iter : int
        The maximum number of iterations of one penalized fit.
    """

    loss: Loss
    alpha: float
    max_norm: float | None
    fit_intercept: bool
    landmarks: int | Samples | None
    tol: float
    max_iter: int

    def build_plan(
        self, dataset: Dataset, kernel: Any, native_kernel: Kernel
    ) -> ConvexPlan:
        if plan := self._plan_subsampled_fit(dataset, kernel, native_kernel):
            return plan

        operator = KernelOperator(native_kernel, dataset.unique.X_unique)
        common: dict[str, Any] = {
            "dataset": dataset,
            "kernel": kernel,
            "settings": self,
            "operator": operator,
        }
        n_features = count_finite_features(native_kernel, operator.inputs)
        landmarks = self.landmarks
        if isinstance(landmarks, int) and landmarks >= min(len(operator), n_features):
            landmarks = None  # their span would contain the exact solution
        if landmarks is not None:
            self._check_feature_memory(operator, count_landmarks(landmarks))
            return NystroemPlan(**common, landmarks=landmarks)
        if n_features <= len(operator):
            self._check_feature_memory(operator, n_features)
            return PrimalPlan(**common)
        return DualPlan(**common, max_smo_observations=self._compute_smo_limit())

    def _plan_subsampled_fit(
        self, dataset: Dataset, kernel: Any, native_kernel: Kernel
    ) -> SubsampledNystroemPlan | None:
        """Return the plan with a subsample, or None if all samples stay in memory."""
        if self.landmarks is None or isinstance(native_kernel, Precomputed):
            return None
        unique, n_landmarks = dataset.unique, count_landmarks(self.landmarks)
        subsample_size = get_subsample_size(n_landmarks)
        if unique.n_unique <= subsample_size:
            return None
        X_unique = take_rows(dataset.X, unique.unique_indices)
        if covers_feature_space(native_kernel, X_unique, self.landmarks):
            return None

        rng = check_random_state(self.random_state)
        subsample_indices = draw_subsample(unique.weights, subsample_size, rng)
        X_subsample = X_unique[subsample_indices]
        operator = KernelOperator(native_kernel, X_subsample)
        self._check_feature_memory(operator, n_landmarks)
        cache_bytes = min(MAX_CACHED_FEATURE_BYTES, self.budget.limit_bytes / 2)
        if isinstance(X_unique, Partitions):
            cache_bytes = 0
        return SubsampledNystroemPlan(
            dataset=dataset,
            kernel=kernel,
            settings=self,
            operator=operator,
            landmarks=self.landmarks,
            X_unique=X_unique,
            subsample_indices=subsample_indices,
            X_subsample=X_subsample,
            max_cached_landmarks=cache_bytes / (8 * unique.n_unique),
        )

    def _compute_smo_limit(self) -> float:
        """Return the maximum number of observations that SMO can solve for."""
        if self.fit_intercept and isinstance(self.loss, Hinge | EpsilonInsensitive):
            return (self.budget.limit_bytes / SMO_BYTES_PER_ENTRY) ** 0.5
        return 0

    def _check_feature_memory(
        self, operator: KernelOperator, n_features: float
    ) -> None:
        """Raise unless the feature matrix and its centered copy fit in the budget."""
        self.budget.check_fits(
            operator.estimate_memory(columns=2 * n_features),
            f"A fit of {len(operator):,} unique samples on {n_features:,} features",
            "set or lower n_components",
        )
