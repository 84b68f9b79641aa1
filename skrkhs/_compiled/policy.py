"""Whether a computation is large enough to justify loading the compiled loops.

The decision depends only on sizes, and never on what the process has already loaded,
so a call gives the same bits whatever ran before it.
"""

from contextlib import AbstractContextManager
from typing import Any

from .._runtime.workload import declare_workload, get_entry_limit, get_workload

#: Computations with fewer kernel values than this never import Numba.
MIN_COMPILED_ENTRIES = 2**17
#: Nor do those that take fewer nanoseconds than this on the array path.
MIN_ARRAY_TIME_NS = 1.5e7
#: Nor does a query of fewer samples than this, whose latency matters most.
MIN_COMPILED_SAMPLES = 4
#: The nanoseconds for one value of a typical profile on the array path.
PROFILE_NS = 6.0


def should_compile(shape: tuple[int, int], distance_ns: float = 0.0) -> bool:
    """Return whether to use compiled loops for the tiles of a matrix of this shape.

    ``distance_ns`` is the time for one distance on the array path. If the matrix is
    part of a larger declared workload, the size of that counts instead.
    """
    n_entries = max(min(shape[0] * shape[1], get_entry_limit()), get_workload())
    return (
        n_entries >= MIN_COMPILED_ENTRIES
        and n_entries * (PROFILE_NS + distance_ns) >= MIN_ARRAY_TIME_NS
        and min(shape) >= MIN_COMPILED_SAMPLES
    )


def declare_compiled_workload() -> AbstractContextManager[Any]:
    """Return a context that compiles all tiles, for a caller that needs Numba too."""
    return declare_workload(MIN_ARRAY_TIME_NS / PROFILE_NS)
