"""`plan_fit`, and the rules that all families of models share."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from .._data.dataset import Dataset
from .._runtime import backend
from .._runtime.distributed import Partitions
from .._runtime.memory import MemoryBudget
from .._typing import Samples
from ..kernels.base import Kernel, check_device_support, check_kernel_samples
from ..kernels.capabilities import count_finite_features
from ..kernels.expressions import convert_kernel


@dataclass(frozen=True, eq=False, kw_only=True)
class FitPlan:
    """The decisions of one fit, with the data and the kernel that they apply to.

    Attributes
    ----------
    dataset : Dataset
        All training samples.
    kernel : kernel object
        The resolved ``kernel`` parameter. For ``"precomputed"``, a `Precomputed`.
    """

    dataset: Dataset
    kernel: Any


@dataclass(frozen=True, eq=False, kw_only=True)
class FitSettings[Plan: FitPlan](ABC):
    """An estimator's validated parameters.

    Attributes
    ----------
    budget : MemoryBudget
        The limit of ``max_memory``.
    random_state : int, RandomState or None
        The seed for subsamples and pivots.
    """

    budget: MemoryBudget
    random_state: Any

    def get_landmarks(self) -> int | Samples | None:
        """Return the validated ``n_components`` of a predictor."""
        return getattr(self, "landmarks", None)

    @abstractmethod
    def build_plan(self, dataset: Dataset, kernel: Any, native_kernel: Kernel) -> Plan:
        """Apply this family's rules. Only `plan_fit` calls this."""


def plan_fit[Plan: FitPlan](
    dataset: Dataset, kernel: Any, settings: FitSettings[Plan]
) -> Plan:
    """Decide between an exact and a Nyström fit, any subsampling, and the solvers.

    Raises
    ------
    MemoryLimitError
        If no solver can fit the dataset within ``settings.budget``.
    UnsupportedDeviceError
        If the kernel cannot run on the dataset's device.
    """
    native_kernel = check_device_support(
        convert_kernel(kernel, dataset.n_features), dataset.X
    )
    if hasattr(landmarks := settings.get_landmarks(), "shape"):
        try:
            check_kernel_samples(native_kernel, None, landmarks)
        except ValueError as error:
            message = f"The landmarks in n_components do not match X. {error}"
            raise ValueError(message) from error
    return settings.build_plan(dataset, kernel, native_kernel)


def covers_feature_space(kernel: Kernel, X: Samples, landmarks: int | Samples) -> bool:
    """Return whether so many landmarks would span all of a finite feature space.

    A fit on the features themselves is then more accurate, but needs X in memory.
    """
    if not isinstance(landmarks, int) or isinstance(X, Partitions):
        return False
    first_input = kernel.prepare_inputs(backend.take(X, slice(1)))
    return landmarks >= count_finite_features(kernel, first_input)
