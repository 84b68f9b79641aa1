"""The rules for adding fits within cells to a tuned landmark model."""

import math
from typing import NamedTuple

from scipy import sparse

from .._runtime import backend
from .._runtime.memory import MemoryBudget
from .._runtime.threads import get_thread_count
from .._typing import Samples
from ..kernels.algebra import Sum
from ..kernels.capabilities import count_finite_features
from ..kernels.parameters import iter_subkernels
from .ridge import RidgePlan

#: The number of samples in a cell of the largest fits, and of any search.
BASE_CELL_SIZE = 600
# Below this many samples a cell grows as 1 / n_samples, up to this factor, so that the
# error does not jump at the limit of exact fits.
_BASE_CELL_SAMPLES, _MAX_CELL_GROWTH = 200_000, 4
# The most samples that are left out of cells of the base size, to weight the fits.
_MAX_STACKING_SAMPLES = 100_000
# The float64 matrices of a cell's size that each thread holds.
_N_CELL_MATRICES = 2
#: The most partitions. A prediction evaluates one cell of each.
MAX_PARTITIONS = 3
#: With more features, cells are split along the kernel's principal components.
MAX_SPLIT_FEATURES = 40
#: The most samples that the cells hold, and therefore the model.
MAX_CELL_SAMPLES = 5_000_000
#: The least fraction of the squared residuals that a few cells must explain.
MIN_GAIN = 0.003
# With more samples, half the landmarks are kept if cells explain this fraction.
_MIN_SAMPLES_TO_HALVE_LANDMARKS, _MIN_GAIN_TO_HALVE_LANDMARKS = 150_000, 0.1
# With memory for fewer samples, the cells are too few to tune and to validate.
_MIN_CELLS = 20
# The samples' fraction of max_memory. The remainder is for the matrices of the cells.
_MEMORY_FRACTION = 0.5
# The float64 arrays that a fit holds for each entry of X, coordinate and target.
_N_SAMPLE_COPIES, _N_COORDINATE_COPIES, _N_TARGET_COPIES = 2, 4, 6 + MAX_PARTITIONS
# Its indices and weights, in bytes per sample.
_INDEX_BYTES = 120


class CellAttempt(NamedTuple):
    """Landmarks to fit on, and the gain in the first partition that would accept them.

    ``min_gain`` is a fraction of the squared residuals, or None for no cells.
    """

    landmarks: int | Samples | None
    min_gain: float | None


def list_cell_attempts(plan: RidgePlan, allows_cells: bool) -> list[CellAttempt]:
    """Return the streamed fits to make in order, until one has gained from cells.

    Half the landmarks take a quarter of the time. They suffice if the residuals are
    clearly local, since the cells then also fit what the other half would have.
    """
    landmarks = plan.settings.landmarks
    if not (allows_cells and isinstance(landmarks, int) and count_cell_samples(plan)):
        return [CellAttempt(landmarks, None)]
    attempts = [CellAttempt(landmarks, MIN_GAIN)]
    if plan.dataset.n_samples > _MIN_SAMPLES_TO_HALVE_LANDMARKS:
        attempts.insert(0, CellAttempt(landmarks // 2, _MIN_GAIN_TO_HALVE_LANDMARKS))
    return attempts


def count_cell_samples(plan: RidgePlan) -> int:
    """Return the most samples to fit in cells, or 0 to keep the landmark model alone.

    A user's kernel with finite features or with a sum restricts the form of f, to a
    polynomial or an additive function for example. Cells would not preserve that.
    """
    operator, X = plan.operator, plan.in_memory.X
    if backend.is_device_array(X):
        return 0
    if count_finite_features(operator.kernel, operator.inputs) < math.inf:
        return 0
    has_sum = any(isinstance(k, Sum) for k in iter_subkernels(plan.native_kernel))
    if has_sum and not plan.settings.is_auto_kernel:
        return 0

    available_bytes = _MEMORY_FRACTION * plan.settings.budget.limit_bytes
    n_samples = min(available_bytes / estimate_sample_memory(plan), MAX_CELL_SAMPLES)
    return int(n_samples) if n_samples >= _MIN_CELLS * BASE_CELL_SIZE else 0


def estimate_sample_memory(plan: RidgePlan) -> float:
    """Return the bytes that a fit holds for each sample of its cells."""
    X = plan.in_memory.X
    entries_per_sample = (1.5 if sparse.issparse(X) else 1) * X.size / X.shape[0]
    n_floats = _N_SAMPLE_COPIES * entries_per_sample
    n_floats += _N_COORDINATE_COPIES * min(plan.dataset.n_features, MAX_SPLIT_FEATURES)
    n_floats += _N_TARGET_COPIES * plan.dataset.n_targets
    return 8 * n_floats + _INDEX_BYTES


def select_cell_size(n_samples: int, budget: MemoryBudget) -> int:
    """Return the most samples in one cell."""
    growth = min(_BASE_CELL_SAMPLES / n_samples, _MAX_CELL_GROWTH)
    bytes_per_element = 8 * _N_CELL_MATRICES * get_thread_count()
    max_size = math.sqrt(
        (1 - _MEMORY_FRACTION) * budget.limit_bytes / bytes_per_element
    )
    return max(int(min(growth * BASE_CELL_SIZE, max_size)), BASE_CELL_SIZE)


def count_stacking_samples(cell_size: int) -> int:
    """Return the most samples to leave out, each of which costs ``cell_size``²."""
    return _MAX_STACKING_SAMPLES * BASE_CELL_SIZE // cell_size


def should_split_features(plan: RidgePlan) -> bool:
    """Return whether the cells are boxes in the features themselves.

    Otherwise they depend on a sample only through its kernel values, so they share any
    invariance of the kernel, such as a period.
    """
    X = plan.in_memory.X
    is_narrow = X.ndim == 2 and X.shape[1] <= MAX_SPLIT_FEATURES
    return plan.settings.is_auto_kernel and is_narrow
