"""The rules for blending a landmark model with an exact fit to a random subset."""

import math
from dataclasses import replace

from .._costs import MAX_DENSE_SAMPLES, MAX_PLANAR_SAMPLES
from .._data.dataset import Dataset
from .._runtime.memory import MemoryBudget
from .._typing import Array
from ..solvers.ridge.nystroem import count_landmarks
from ..solvers.ridge.registry import is_exact_fit_feasible
from .cells import estimate_sample_memory
from .ridge import RidgePlan
from .tuning import get_exact_limit

#: The size of the subset, as a multiple of the size of its trial.
TRIAL_RATIO = 4
#: The most held-out samples that judge the subset's fit, and calibrate intervals.
MAX_VALIDATION_SAMPLES = 8000
#: The least fraction of the squared errors that the subset must explain.
MIN_GAIN = 0.005
# The least fraction of the samples that is held out.
_MIN_HELD_OUT_FRACTION = 0.05
# Up to this multiple of the subset's size, any gain from cells replaces the trial.
_MAX_UNTRIED_RATIO = 2
# The factor by which a subset shrinks until its exact fit is within max_memory.
_SHRINK_FACTOR = 0.95
# The memory of a triangle of float64 values, per entry of the full matrix.
_BYTES_PER_ENTRY = 4


def plan_subset_fit(
    plan: RidgePlan, samples: Dataset, order: Array
) -> RidgePlan | None:
    """Return the plan of the largest exact fit that ``n_components="auto"`` allows.

    It takes the first unique ``samples`` in ``order``. There is none if they would not
    outnumber the landmarks of the streamed ``plan``.
    """
    if plan.settings.solver == "primal":  # it requires finitely many features
        return None
    sample_bytes = len(order) * estimate_sample_memory(plan)
    budget = MemoryBudget(plan.settings.budget.limit_bytes - sample_bytes)
    settings = replace(plan.settings, landmarks=None, subsample=None, budget=budget)
    max_dense_size = math.sqrt(max(budget.limit_bytes, 0) / _BYTES_PER_ENTRY)
    size = min(get_exact_limit(samples.n_features), MAX_PLANAR_SAMPLES)
    size = min(size, (1 - _MIN_HELD_OUT_FRACTION) * len(order))
    while size > count_landmarks(plan.settings.landmarks):
        subset = samples.take_unique(order[: int(size)])
        exact = settings.build_plan(subset, plan.kernel, plan.native_kernel)
        if is_exact_fit_feasible(exact.operator, subset.n_targets, budget):
            return exact
        size = min(_SHRINK_FACTOR * size, MAX_DENSE_SAMPLES, max_dense_size)
    return None


def needs_trial(plan: RidgePlan, n_samples: int, has_cells: bool) -> bool:
    """Return whether a smaller fit must predict the gain of a subset's ``plan``.

    An exact fit to most of the samples gains about as much as their cells, or more.
    """
    return not has_cells or n_samples > _MAX_UNTRIED_RATIO * len(plan.operator)
