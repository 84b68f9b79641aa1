"""The plan of a tuned ridge fit: ``n_components="auto"``, and how alphas are scored."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .._costs import (
    DEFAULT_N_LANDMARKS,
    MAX_DENSE_SAMPLES,
    MAX_PLANAR_SAMPLES,
    MAX_SINGLE_BLOCK_SAMPLES,
    MIN_N_LANDMARKS,
    estimate_feature_path_memory,
)
from .._data.dataset import Dataset
from .._data.lazy import MAX_EXACT_SAMPLES
from .._data.samples import get_n_features
from .._runtime import backend
from .._runtime.memory import MemoryBudget
from .._typing import Samples
from ..kernels.base import Kernel
from ..kernels.capabilities import (
    Coordinates,
    StateSpace,
    count_finite_features,
    get_capability,
    has_capability,
)
from ..operators import KernelOperator
from ..operators.registry import find_fast_operator
from ..solvers.ridge.nystroem import count_landmarks
from ..solvers.ridge.registry import check_exact_fit_size, is_exact_fit_feasible
from ..spectrum.nystroem import get_subsample_size
from .base import FitPlan, FitSettings
from .ridge import RidgePlan, RidgeSettings

# The first stage of a search uses this many samples, in blocks of at most this size.
_INITIAL_STAGE_SAMPLES, _INITIAL_BLOCK_SIZE = 1800, 400
# The most samples that its second stage uses.
_FINAL_STAGE_SAMPLES = 16_000
# The size of a block of nearest neighbors. Twice as many learned no better kernels.
_NEIGHBORHOOD_SIZE = 500
# The fraction of a multiscale layout's samples at each level, from the finest.
_LEVEL_FRACTIONS = (0.4, 0.3, 0.2, 0.1)
# Each level draws its neighborhoods from a subsample that is this many times smaller.
_LEVEL_THINNING = 4
# In the plane, (block_size, n_samples) at each level. Smaller blocks have little
# boundary there, and many of them average over regions of unequal roughness.
_PLANAR_LEVELS = (100, 100_000), (125, 16_000), (250, 6000), (400, 1600)
# A level has at most this fraction of all samples, or the finest would dominate.
_MAX_PLANAR_LEVEL_FRACTION = 0.3
# The first stage uses this fraction of each level's samples.
_PLANAR_INITIAL_FRACTION = 0.1
# Raises the smallest alpha, so that an iterative solver can converge in the final fit.
_ITERATIVE_MIN_ALPHA_FACTOR = 1e5
# A search holds about five float64 arrays of the size of each block's Gram matrix.
_SEARCH_BYTES_PER_ELEMENT = 40
# With fewer unique samples, a fold is too small to select amplitudes.
_MIN_CROSS_FIT_SAMPLES = 4
# Cross-fitting holds about twenty such arrays for all samples.
_CROSS_FIT_BYTES_PER_ELEMENT = 160
# The most unique samples of a tuned logistic regression, and its memory for each pair.
_MAX_LOGISTIC_SAMPLES, _LOGISTIC_BYTES_PER_ELEMENT = 10_000, 24


class BlockLayout(NamedTuple):
    """Blocks of samples, on which a criterion is summed.

    Attributes
    ----------
    block_size : int
        The most samples in one block.
    n_samples : int
        The most samples in all blocks together.
    n_candidates : int or None
        The size of the random subsample in which neighbors are found, or None for all
        samples. In a smaller subsample, a block spans a longer range.
    is_stratified : bool
        Whether the blocks are stratified over the kernel's coordinates. Otherwise
        they are random and disjoint.
    """

    block_size: int
    n_samples: int
    n_candidates: int | None = None
    is_stratified: bool = False


class PathPlan(NamedTuple):
    """The matrices from which a regularization path is computed.

    Attributes
    ----------
    block_layouts : list of BlockLayout
        The blocks whose Gram matrices are decomposed. If empty, one feature matrix of
        all samples is decomposed instead.
    landmarks : int, array or None
        The landmarks of those features, or None for the kernel's own finite features.
    min_alpha_factor : float
        Multiplies the smallest alpha that a Gram matrix's round-off error allows.
    """

    block_layouts: list[BlockLayout]
    landmarks: int | Samples | None = None
    min_alpha_factor: float = 1.0


@dataclass(frozen=True, eq=False, kw_only=True)
class TuningPlan(FitPlan):
    """The sizes at which to tune and fit, in order of preference.

    Attributes
    ----------
    attempts : iterator of RidgePlan
        Each is made when it is needed. The memory of a search, or of a solver's
        fallback, shows only during the fit, which then moves on to the next.
    n_attempts : int
        Their number.
    allows_cells : bool
        Whether fits within cells may be added to a landmark model.
    """

    attempts: Iterator[RidgePlan]
    n_attempts: int
    allows_cells: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class TuningSettings(FitSettings[TuningPlan]):
    """The parameters of a tuned ridge fit.

    Attributes
    ----------
    ridge : RidgeSettings
        Those of the final fit, without alphas.
    is_auto_size : bool
        Whether ``n_components="auto"`` replaces ``ridge.landmarks``.
    allows_cells : bool
        Whether it may also add fits within cells to a landmark model.
    """

    ridge: RidgeSettings
    is_auto_size: bool
    allows_cells: bool = False

    def get_landmarks(self) -> int | Samples | None:
        return self.ridge.landmarks

    def build_plan(
        self, dataset: Dataset, kernel: Any, native_kernel: Kernel
    ) -> TuningPlan:
        if self.is_auto_size:
            plans, counts = self._plan_auto_size(dataset, kernel, native_kernel)
        else:
            plans, counts = [self.ridge.build_plan(dataset, kernel, native_kernel)], []
            if plans[0].is_exact:
                operator, solver = plans[0].operator, self.ridge.solver
                check_exact_fit_size(solver, operator, dataset.n_targets, self.budget)

        def iter_attempts() -> Iterator[RidgePlan]:
            while plans:
                yield plans.pop()
            for n_landmarks in counts:
                settings = replace(self.ridge, landmarks=n_landmarks)
                yield settings.build_plan(dataset, kernel, native_kernel)

        return TuningPlan(
            dataset=dataset,
            kernel=kernel,
            attempts=iter_attempts(),
            n_attempts=len(plans) + len(counts),
            allows_cells=self.is_auto_size and self.allows_cells,
        )

    def _plan_auto_size(
        self, dataset: Dataset, kernel: Any, native_kernel: Kernel
    ) -> tuple[list[RidgePlan], list[int]]:
        """Return the exact plan if it is feasible, and the landmark counts to try."""
        n_samples, n_features = dataset.n_samples, dataset.n_features
        plans = []
        can_gather = n_samples <= min(MAX_EXACT_SAMPLES, get_exact_limit(n_features))
        if not self.ridge.use_cluster or can_gather:
            gathered = dataset.gather()
            n_samples = gathered.unique.n_unique
            if n_samples <= get_exact_limit(n_features) or self._has_fast_products(
                gathered, native_kernel
            ):
                plan = self.ridge.build_plan(gathered, kernel, native_kernel)
                if is_exact_fit_feasible(plan.operator, dataset.n_targets, self.budget):
                    plans.append(plan)
        n_landmarks = select_n_landmarks(n_samples, dataset.n_targets, self.budget)
        return plans, list_landmark_counts(n_landmarks)

    def _has_fast_products(self, dataset: Dataset, native_kernel: Kernel) -> bool:
        """Return whether the tuned kernel will have products in about linear time."""
        is_auto_kernel = self.ridge.is_auto_kernel
        if is_auto_kernel and dataset.n_features != 2:
            return False  # only in the plane is its search space stationary
        operator = KernelOperator(native_kernel, dataset.unique.X_unique)
        if find_fast_operator(operator) is None:
            return False
        return not is_auto_kernel or len(native_kernel.get_active_columns(2)) == 2


def select_n_landmarks(n_samples: int, n_targets: int, budget: MemoryBudget) -> int:
    """Return the default number of landmarks, or fewer if their path needs it."""
    n_landmarks = min(DEFAULT_N_LANDMARKS, n_samples)
    n_rows = min(n_samples, get_subsample_size(n_landmarks) + n_landmarks)
    while n_landmarks > 2 * MIN_N_LANDMARKS and not budget.can_allocate(
        estimate_feature_path_memory(n_rows, 1.5 * n_landmarks, n_targets)
    ):
        n_landmarks = n_landmarks * 9 // 10
    return n_landmarks


def list_landmark_counts(n_landmarks: int) -> list[int]:
    """Return ``n_landmarks``, halved repeatedly down to `MIN_N_LANDMARKS`.

    The last count does not depend on ``max_memory``, so a fit that succeeds under one
    limit also does under any larger one.
    """
    counts = []
    while n_landmarks > MIN_N_LANDMARKS:
        counts.append(n_landmarks)
        n_landmarks //= 2
    return [*counts, MIN_N_LANDMARKS]


def list_smaller_landmark_counts(
    n_landmarks: int | None, n_samples: int, n_targets: int, budget: MemoryBudget
) -> list[int]:
    """Return the counts to try after a fit on ``n_landmarks``, or an exact one."""
    if n_landmarks is None:
        return list_landmark_counts(select_n_landmarks(n_samples, n_targets, budget))
    return list_landmark_counts(n_landmarks // 2)


def plan_initial_blocks(
    kernel: Kernel, X: Samples, has_splits: bool
) -> list[BlockLayout]:
    """Return the blocks for the first stage of a search."""
    if not has_splits and _is_large_and_planar(kernel, X):
        return _plan_planar_blocks(X.shape[0], _PLANAR_INITIAL_FRACTION)
    if X.shape[0] > MAX_DENSE_SAMPLES:
        return plan_final_blocks(kernel, X, has_splits, 2 * _INITIAL_STAGE_SAMPLES)
    return [
        BlockLayout(_INITIAL_BLOCK_SIZE, _INITIAL_STAGE_SAMPLES, _INITIAL_STAGE_SAMPLES)
    ]


def plan_final_blocks(
    kernel: Kernel,
    X: Samples,
    has_splits: bool,
    max_samples: int = _FINAL_STAGE_SAMPLES,
) -> list[BlockLayout]:
    """Return the blocks on which a criterion is finally evaluated."""
    n_samples = X.shape[0]
    if has_splits or n_samples <= MAX_SINGLE_BLOCK_SAMPLES:
        return [BlockLayout(MAX_SINGLE_BLOCK_SAMPLES, max_samples)]
    if n_samples <= MAX_DENSE_SAMPLES:
        return [BlockLayout(_NEIGHBORHOOD_SIZE, max_samples)]
    if _is_large_and_planar(kernel, X):
        return _plan_planar_blocks(n_samples)
    # Among so many samples, nearest neighbors show no long-range correlation.
    layouts = []
    for level, fraction in enumerate(_LEVEL_FRACTIONS):
        n_selected = int(fraction * min(max_samples, _FINAL_STAGE_SAMPLES))
        n_candidates = max(n_samples // _LEVEL_THINNING**level, n_selected)
        layouts.append(BlockLayout(_NEIGHBORHOOD_SIZE, n_selected, n_candidates))
    return layouts


def _is_large_and_planar(kernel: Kernel, X: Samples) -> bool:
    """Return whether K is not dense, and depends on distances in two features."""
    n_samples, n_features = X.shape[0], get_n_features(X)
    if n_samples <= MAX_DENSE_SAMPLES or backend.is_device_array(X):
        return False
    if len(kernel.get_active_columns(n_features)) != 2:
        return False
    return has_capability(kernel, Coordinates, kernel.prepare_inputs(X[:1]))


def _plan_planar_blocks(n_samples: int, fraction: float = 1) -> list[BlockLayout]:
    """Return stratified blocks at each scale, with a ``fraction`` of the samples."""
    max_selected = _MAX_PLANAR_LEVEL_FRACTION * n_samples
    return [
        BlockLayout(
            block_size,
            int(fraction * min(n_selected, max_selected)),
            n_samples // _LEVEL_THINNING**level,
            is_stratified=True,
        )
        for level, (block_size, n_selected) in enumerate(_PLANAR_LEVELS)
    ]


def plan_regularization_path(
    kernel: Kernel,
    X: Samples,
    settings: RidgeSettings,
    *,
    n_targets: int,
    has_splits: bool,
    prefer_single_block: bool,
) -> PathPlan:
    """Select Gram matrices, finite features or Nyström features for the samples X.

    With ``prefer_single_block``, a Gram matrix covers all samples if it can be dense.
    """
    n_samples, landmarks = X.shape[0], settings.landmarks
    first_input = kernel.prepare_inputs(backend.take(X, slice(1)))
    n_features = count_finite_features(kernel, first_input)
    if landmarks is None and n_features >= min(n_samples, MAX_SINGLE_BLOCK_SAMPLES):
        is_dense = n_samples <= MAX_DENSE_SAMPLES
        if prefer_single_block and is_dense:
            return PathPlan([BlockLayout(n_samples, n_samples)])
        layouts = plan_final_blocks(kernel, X, has_splits, n_samples)
        factor = 1.0 if is_dense else _ITERATIVE_MIN_ALPHA_FACTOR
        return PathPlan(layouts, min_alpha_factor=factor)

    if isinstance(landmarks, int) and landmarks >= n_features:
        landmarks = None  # they would span the same space as the finite features
    if landmarks is not None:
        n_features = min(n_features, count_landmarks(landmarks))
    check_feature_path_memory(
        n_samples, min(n_features, n_samples), n_targets, settings.budget
    )
    return PathPlan([], landmarks)


def check_feature_path_memory(
    n_samples: int, n_features: float, n_targets: int, budget: MemoryBudget
) -> None:
    """Raise if the SVD of a feature matrix exceeds the budget."""
    budget.check_fits(
        estimate_feature_path_memory(n_samples, n_features, n_targets),
        f"A regularization path on {n_samples:,} samples and {n_features:,} features",
        "lower n_components",
    )


def check_kernel_path_memory(
    block_sizes: list[int], n_targets: int, budget: MemoryBudget
) -> None:
    """Raise if the eigendecompositions of the blocks exceed the budget."""
    # Each block keeps K, its eigenvectors and copies of y; one also needs workspace.
    n_elements = sum(size * (2 * size + 5 * n_targets) for size in block_sizes)
    n_elements += 4 * max(block_sizes) ** 2
    is_large = max(block_sizes) > MAX_SINGLE_BLOCK_SAMPLES
    budget.check_fits(
        8 * n_elements,
        f"A regularization path on {sum(block_sizes):,} unique samples",
        "set n_components" if is_large else "fit RepresenterRidge",
    )


def check_search_memory(block_sizes: list[int], budget: MemoryBudget) -> None:
    """Raise if a criterion and its gradient on the blocks exceed the budget."""
    budget.check_fits(
        _SEARCH_BYTES_PER_ELEMENT * sum(size**2 for size in block_sizes),
        f"A hyperparameter search on {sum(block_sizes):,} samples",
        "fit RepresenterRidge, with n_components",
    )


def can_cross_fit(n_samples: int, budget: MemoryBudget) -> bool:
    """Return whether to cross-fit a search. More samples leave little to overfit."""
    if not _MIN_CROSS_FIT_SAMPLES <= n_samples <= MAX_SINGLE_BLOCK_SAMPLES:
        return False
    return budget.can_allocate(_CROSS_FIT_BYTES_PER_ELEMENT * n_samples**2)


def can_validate_on_blocks(plan: RidgePlan, n_samples: int) -> bool:
    """Return whether samples that a search omits can judge it, in neighborhoods."""
    if (
        plan.is_streamed
        or not MAX_SINGLE_BLOCK_SAMPLES < n_samples <= MAX_DENSE_SAMPLES
    ):
        return False
    return can_cross_fit(MAX_SINGLE_BLOCK_SAMPLES, plan.settings.budget)


def can_tune_logistic(n_samples: int, budget: MemoryBudget) -> bool:
    """Return whether a classifier can afford the log loss instead of a ridge fit."""
    return (
        n_samples <= _MAX_LOGISTIC_SAMPLES
        and can_cross_fit(min(n_samples, MAX_SINGLE_BLOCK_SAMPLES), budget)
        and budget.can_allocate(_LOGISTIC_BYTES_PER_ELEMENT * n_samples**2)
    )


def should_score_by_state_space(plan: RidgePlan, kernel: Kernel, X: Samples) -> bool:
    """Return whether to score all of the unique samples X by a Kalman smoother."""
    if not plan.is_exact or plan.settings.solver not in ("auto", "banded"):
        return False
    if X.shape[0] <= MAX_SINGLE_BLOCK_SAMPLES:
        return False
    return get_capability(kernel, StateSpace, kernel.prepare_inputs(X[:1])) is not None


def needs_structured_kernel(plan: RidgePlan, n_samples: int) -> bool:
    """Return whether ``kernel="auto"`` must suit a solver that needs no dense K."""
    is_dense = n_samples <= MAX_DENSE_SAMPLES and plan.settings.solver != "banded"
    return plan.is_exact and not is_dense


def get_exact_limit(n_features: int) -> float:
    """Return the most unique samples that any kernel is fitted exactly to."""
    limits = {1: float("inf"), 2: MAX_PLANAR_SAMPLES}
    return limits.get(n_features, MAX_DENSE_SAMPLES)
