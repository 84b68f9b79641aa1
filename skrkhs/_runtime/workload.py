"""The size of the current call, for code that sees only one chunk of its samples."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

_workload: ContextVar[float] = ContextVar("workload", default=0)
_entry_limit: ContextVar[float] = ContextVar("entry_limit", default=math.inf)

#: The number of kernel values that this call computes, or 0 if that is unknown.
get_workload = _workload.get
#: The most entries of a kernel matrix that this step evaluates, whatever its shape.
get_entry_limit = _entry_limit.get


def declare_entry_limit(n_entries: float) -> AbstractContextManager[Any]:
    """Return a context that evaluates only ``n_entries`` of a larger matrix."""
    return _entry_limit.set(n_entries)


def declare_workload(n_entries: float) -> AbstractContextManager[Any]:
    """Return a context in which the workload is at least ``n_entries``."""
    return _workload.set(max(n_entries, _workload.get()))


def bind_workload[Task, Result](
    function: Callable[[Task], Result],
) -> Callable[[Task], Result]:
    """Return a function that runs with the caller's workload on any thread."""
    n_entries, entry_limit = _workload.get(), _entry_limit.get()

    def run_task(task: Task) -> Result:
        with _workload.set(n_entries), _entry_limit.set(entry_limit):
            return function(task)

    return run_task
