"""Temporary overrides of Dask's process-wide configuration."""

import threading
from collections.abc import Callable
from contextlib import ExitStack

lazy import dask.config
lazy import dask.utils

_GRAPH_WARNING_KEY = "distributed.admin.large-graph-warning-threshold"


class _SharedOverride:
    """A reference-counted ``dask.config.set``, which overlapping threads can share.

    The first thread to enter applies ``get_settings()``; the last to exit reverts it.
    """

    def __init__(self, get_settings: Callable[[], dict[str, str]]) -> None:
        self._get_settings = get_settings
        self._lock = threading.Lock()
        self._reference_count = 0
        self._cleanup = ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if self._reference_count == 0:
                self._cleanup.enter_context(dask.config.set(self._get_settings()))
            self._reference_count += 1

    def __exit__(self, *exception_info: object) -> None:
        with self._lock:
            self._reference_count -= 1
            if self._reference_count == 0:
                self._cleanup.close()


def _get_graph_warning_settings() -> dict[str, str]:
    # Reverting a key that distributed has not defined yet would delete all the defaults
    # that it adds when the computation imports it.
    if dask.config.get(_GRAPH_WARNING_KEY, None) is None:
        return {}
    return {_GRAPH_WARNING_KEY: "1TB"}


def _get_shuffle_settings() -> dict[str, str]:
    if dask.utils.get_default_shuffle_method() != "disk":
        return {}
    return {"dataframe.shuffle.method": "tasks"}


#: Silences the advice to scatter large values, which are lost if their worker exits.
large_graphs_allowed = _SharedOverride(_get_graph_warning_settings)
#: Replaces the disk shuffle, whose row order differs between computations.
deterministic_shuffle = _SharedOverride(_get_shuffle_settings)
