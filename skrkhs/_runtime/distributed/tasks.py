"""Build and compute Dask task graphs."""

from collections.abc import Callable, Sequence
from itertools import batched
from operator import attrgetter
from types import SimpleNamespace
from typing import Any

import numpy as np
lazy import dask
lazy import dask.array
lazy import dask.dataframe.utils
lazy import distributed

from ..allocator import raise_malloc_thresholds
from ..blas_threads import blas_limiter
from ..threads import get_thread_count, run_serially
from .config import deterministic_shuffle, large_graphs_allowed

#: A value that Dask can compute, and recompute if a worker is lost.
type Task = Any


def is_dask(X: Any) -> bool:
    """Return whether X is a Dask array, frame or series."""
    return type(X).__module__.startswith("dask.")


def make_meta(X: Any) -> Any:
    """Return an empty in-memory prototype of a Dask collection, or X unchanged."""
    if not is_dask(X):
        return X
    if isinstance(X, dask.array.Array):
        return np.empty((0, *X.shape[1:]), X.dtype)
    return dask.dataframe.utils.make_meta(X)


def get_partitions(
    X: Any, *, optimize_graph: bool = True
) -> tuple[list[Task], list[float]]:
    """Return a task for each row partition of X, and its length or NaN if unknown."""
    if not isinstance(X, dask.array.Array):
        with deterministic_shuffle:
            partitions = X.to_delayed(optimize_graph=optimize_graph)
        return _check_row_order(partitions), [np.nan] * len(partitions)
    if X.ndim == 0 or np.isnan(X.shape[1:]).any():
        raise ValueError(
            "A Dask array must have at least one axis, and a known length on every "
            f"axis but the first; got shape {X.shape}. Call compute_chunk_sizes()."
        )
    X = X.rechunk(dict.fromkeys(range(1, X.ndim), -1))
    return _check_row_order(list(X.to_delayed().ravel())), list(X.chunks[0])


def gather_to_client(values: Any) -> Any:
    """Compute a Dask collection in partition order; return other values unchanged."""
    if not is_dask(values):
        return values
    get_partitions(values)  # raises if the row order is nondeterministic
    with deterministic_shuffle:
        return compute_tasks(values)[0]


def wrap_delayed(value: Any) -> Task:
    """Return a task for ``value``, which is sent to each worker at most once."""
    return dask.delayed([value], traverse=False)[0]


def persist_value(value: Any) -> Task:
    """Return a task for ``value``, which workers cache between computations."""
    # A local scheduler stores the result in the graph, where Dask would take a tuple
    # that starts with a callable for a task. It does not look inside other objects.
    with large_graphs_allowed:
        container = wrap_delayed(SimpleNamespace(value=value)).persist()
    return submit_task(attrgetter("value"), container)


def submit_task(function: Callable[..., Any] | Task, *arguments: Any) -> Task:
    """Return a task that computes ``function(*arguments)`` on a single thread."""
    return dask.delayed(_run_task)(function, *arguments)


def tree_reduce(merge: Callable[[Any, Any], Any], tasks: Sequence[Task]) -> Task:
    """Reduce ``tasks`` by merging adjacent pairs, in a deterministic order."""
    while len(tasks) > 1:
        pairs = batched(tasks, 2, strict=False)
        tasks = [
            submit_task(merge, *pair) if len(pair) == 2 else pair[0] for pair in pairs
        ]
    return tasks[0]


def compute_tasks(*tasks: Task) -> tuple[Any, ...]:
    """Return the results of ``tasks``, or raise the exception of one that fails."""
    with large_graphs_allowed:
        return dask.compute(*tasks)


def map_on_workers(function: Callable[[Any], Any], values: Sequence[Any]) -> list[Any]:
    """Return ``function(value)`` for each of the client's values, in one task each."""
    delayed_function = wrap_delayed(function)
    results = [submit_task(delayed_function, wrap_delayed(value)) for value in values]
    return list(compute_tasks(*results))


def count_worker_threads() -> int:
    """Return the number of tasks that can run at once."""
    try:
        return max(sum(distributed.get_client().nthreads().values()), 1)
    except ValueError:  # without a client, Dask uses this machine's threads
        return get_thread_count()


def _run_task(function: Callable[..., Any], *arguments: Any) -> Any:
    raise_malloc_thresholds()
    with run_serially(), blas_limiter.hold_limit(delegate=True):
        return function(*arguments)


def _check_row_order(partitions: list[Task]) -> list[Task]:
    """Return ``partitions``, or raise if they come from a disk shuffle."""
    if any("zpartd" in str(key) for key in partitions[0].dask):
        raise ValueError(
            "This Dask input comes from a shuffle on disk, whose row order differs "
            "between computations, so X and y would be misaligned. Call persist() on "
            "the frame before selecting X and y from it."
        )
    return partitions
