"""The memory that a fit may use."""

from .devices import Device
from .system_memory import get_memory_per_fit

# The remainder is left for the input data and the rest of the process.
_DEFAULT_MEMORY_FRACTION = 0.75


class MemoryLimitError(MemoryError, ValueError):
    """An operation needs more memory than ``max_memory`` allows."""


class MemoryBudget:
    """A limit in bytes on a fit's large arrays.

    By default it is three quarters of the memory of the machine or cgroup, divided
    among the worker processes or Dask worker threads that run concurrently. On a GPU
    it is three quarters of the free memory. ``is_settable`` is whether the caller has a
    ``max_memory`` parameter for the error message to suggest.
    """

    def __init__(
        self,
        max_memory: float | None,
        is_settable: bool = False,
        device: Device | None = None,
    ) -> None:
        self._is_settable = is_settable
        if max_memory is None:
            free_bytes = device.get_free_memory() if device else None
            available_bytes = free_bytes or get_memory_per_fit()
            max_memory = _DEFAULT_MEMORY_FRACTION * available_bytes
        self.limit_bytes = max_memory

    def can_allocate(self, n_bytes: float) -> bool:
        """Return whether ``n_bytes`` is within the limit."""
        return n_bytes <= self.limit_bytes

    def check_fits(self, n_bytes: float, operation: str, remedy: str) -> None:
        """Raise `MemoryLimitError` if ``n_bytes`` exceeds the limit.

        The message names the ``operation``, and ends with the imperative ``remedy``.
        """
        if self.can_allocate(n_bytes):
            return
        requirement = f"{operation} needs {n_bytes:,.0f} bytes, but"
        if self._is_settable:
            raise MemoryLimitError(
                f"{requirement} max_memory allows {self.limit_bytes:,.0f}. Raise "
                f"max_memory, or {remedy}."
            )
        raise MemoryLimitError(
            f"{requirement} the memory limit is {self.limit_bytes:,.0f}: {remedy}."
        )
