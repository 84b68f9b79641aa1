"""The size limits of a search for alpha under a convex loss."""

import numpy as np

from .._data.lazy import STREAMING_MIN_SAMPLES
from .._runtime.memory import MemoryBudget
from ..solvers.convex.losses import SmoothLoss
from .convex import ConvexPlan

#: Folds are scored until they have held out this many unique samples.
MAX_HELD_OUT_SAMPLES = 4000
# The search takes tens of fits, so it is exact only up to this many unique samples.
_MAX_EXACT_SAMPLES, _N_LANDMARKS = 4000, 1000
# The same limits for the pilot fit, which only has to reveal outliers.
_MAX_EXACT_PILOT_SAMPLES, _N_PILOT_LANDMARKS = 1000, 300
# The peak memory of a search, for each entry of its Gram or feature matrix.
_BYTES_PER_ENTRY = 48
# The same for each entry of the landmarks' Gram matrix, with the ridge's workspace.
_BYTES_PER_LANDMARK_PAIR = 400


def select_landmark_count(n_unique: int, budget: MemoryBudget) -> int | None:
    """Return what ``n_components="auto"`` stands for. None is an exact fit."""
    if _can_factorize(n_unique, budget):
        return None
    bytes_per_landmark = _BYTES_PER_ENTRY * min(n_unique, STREAMING_MIN_SAMPLES)
    max_landmarks = min(
        budget.limit_bytes / bytes_per_landmark,
        (budget.limit_bytes / _BYTES_PER_LANDMARK_PAIR) ** 0.5,
    )
    return int(np.clip(max_landmarks, 1, _N_LANDMARKS))


def select_pilot_landmarks[Landmarks](
    n_unique: int, landmarks: Landmarks
) -> Landmarks | int:
    """Return the pilot fit's ``n_components``, given that of the final fit."""
    if isinstance(landmarks, int):
        return min(int(landmarks), _N_PILOT_LANDMARKS)
    is_large = landmarks is None and n_unique > _MAX_EXACT_PILOT_SAMPLES
    return _N_PILOT_LANDMARKS if is_large else landmarks


def should_approximate_loo(plan: ConvexPlan) -> bool:
    """Return whether approximate leave-one-out is valid and affordable.

    Under a piecewise linear loss, a removed sample moves a smooth fit past several
    breakpoints, which one Newton step cannot follow.
    """
    is_smooth = isinstance(plan.settings.loss, SmoothLoss)
    return is_smooth and _can_factorize(
        plan.dataset.unique.n_unique, plan.settings.budget
    )


def _can_factorize(n_unique: int, budget: MemoryBudget) -> bool:
    n_bytes = _BYTES_PER_ENTRY * n_unique**2
    return n_unique <= _MAX_EXACT_SAMPLES and budget.can_allocate(n_bytes)
