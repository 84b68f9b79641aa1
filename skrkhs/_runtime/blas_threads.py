"""The reference-counted guard through which every BLAS thread limit is set.

MKL and OpenMP builds have one limit per thread. Other builds of OpenBLAS have one
per process, and threadpoolctl ignores changes to it from all threads but the one that
set it. threadpoolctl does not detect Accelerate, which is never limited.
"""

import os
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import cache

from threadpoolctl import LibController, ThreadpoolController


@cache
def _get_libraries() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@cache
def _get_empty_controller() -> ThreadpoolController:
    """Return a controller whose ``limit()`` context only keeps a thread's ownership.

    The thread that sets OpenBLAS's limit owns it until its outermost context exits.
    """
    return ThreadpoolController().select(user_api=[])


def _read_thread_count() -> int:
    """Return the lowest current BLAS limit, or the environment's if there is none."""
    if libraries := _get_libraries():
        return min(library.num_threads for library in libraries)
    for variable in ("VECLIB_MAXIMUM_THREADS", "OMP_NUM_THREADS"):
        value = os.environ.get(variable, "")
        if value.isdigit() and int(value) > 0:
            return int(value)
    return os.process_cpu_count() or 1


def get_thread_local_limits() -> dict[LibController, int]:
    """Return this thread's limit for each library that may have one per thread."""
    return {
        library: library.num_threads
        for library in _get_libraries()
        if library.internal_api != "openblas" or library.threading_layer == "openmp"
    }


def set_thread_local_limits(limits: dict[LibController, int]) -> None:
    """Apply the result of `get_thread_local_limits` to a new thread."""
    for library, n_threads in limits.items():
        if library.num_threads != n_threads:
            library.set_num_threads(n_threads)


class _ThreadOverrides:
    """The BLAS limits that one thread has changed, and that it alone can restore."""

    def __init__(self) -> None:
        self.original_limits: dict[LibController, int] = {}
        self._ownership: AbstractContextManager[object] | None = None

    def limit_libraries(self) -> bool:
        """Limit each library to one thread; return whether every limit applied."""
        is_effective = True
        for library in _get_libraries():
            original_limit = library.num_threads
            if original_limit == 1:
                continue
            if self._ownership is None:
                self._ownership = _get_empty_controller().limit().__enter__()
            library.set_num_threads(1)
            if library.num_threads == 1:
                self.original_limits.setdefault(library, original_limit)
            else:
                is_effective = False
        return is_effective

    def set_limits(self, n_threads: int) -> None:
        for library in self.original_limits:
            library.set_num_threads(n_threads)

    def restore_limits(self) -> None:
        # An ExitStack would add a quarter to the cost of opening a thread pool.
        ownership, self._ownership = self._ownership, None
        try:
            while self.original_limits:
                library, original_limit = self.original_limits.popitem()
                library.set_num_threads(original_limit)
        finally:
            if ownership is not None:
                ownership.__exit__(None, None, None)


class BlasThreadLimiter:
    """Limit BLAS to one thread for as long as any thread holds the guard.

    Each holder restores exactly the limits that it changed. If other holders remain,
    a delegate thread sets the limits again, and restores them after the last holder.
    threadpoolctl therefore always sees a live owner, and ignores other threads' limits.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._holders: dict[int, _ThreadOverrides] = {}
        self._delegate: ThreadPoolExecutor | None = None
        self._delegate_overrides = _ThreadOverrides()
        self._original_thread_count = 1
        self._suspending_thread: int | None = None

    def get_thread_count(self) -> int:
        """Return the number of threads that BLAS would use without the guard."""
        with self._lock:
            if self._holders:
                return self._original_thread_count
            return _read_thread_count()

    @contextmanager
    def hold_limit(self, *, delegate: bool = False) -> Iterator[bool]:
        """Hold the guard, reentrantly, and yield whether the limit is effective.

        It is not if another thread is inside its own ``threadpool_limits`` block.
        BLAS is briefly multithreaded when a holder passes its limits to the delegate.
        ``delegate=True`` avoids that for tasks that are expected to overlap, at the
        cost of starting the delegate at once.
        """
        thread_id = threading.get_ident()
        is_outermost = thread_id not in self._holders
        try:
            with self._lock:
                if is_outermost:
                    self._original_thread_count = self.get_thread_count()
                    self._holders[thread_id] = _ThreadOverrides()
                if delegate and any(
                    library.num_threads > 1 for library in _get_libraries()
                ):
                    self._delegate_limits()
                is_suspended = self._suspending_thread is not None
                is_effective = (
                    self._suspending_thread == thread_id
                    or self._holders[thread_id].limit_libraries()
                    or is_suspended
                )
            yield is_effective
        finally:
            if is_outermost and thread_id in self._holders:
                self._release_limit(thread_id)

    @contextmanager
    def suspend_limit(self, n_threads: int) -> Iterator[None]:
        """Let BLAS use ``n_threads``, if the calling thread is the only holder."""
        thread_id = threading.get_ident()
        with ExitStack() as cleanup:
            with self._lock:
                is_only_holder = self._holders.keys() == {thread_id}
                if is_only_holder and n_threads > 1 and self._suspending_thread is None:
                    cleanup.callback(self._resume_limit)
                    self._suspending_thread = thread_id
                    self._set_limits(n_threads)
            yield

    def resume_limit_if_shared(self) -> None:
        """End this thread's `suspend_limit` early if there is now another holder."""
        if len(self._holders) > 1:
            self._resume_limit()

    def _resume_limit(self) -> None:
        with self._lock:
            if self._suspending_thread == threading.get_ident():
                self._set_limits(1)
                self._suspending_thread = None

    def _set_limits(self, n_threads: int) -> None:
        self._holders[threading.get_ident()].set_limits(n_threads)
        if self._delegate is not None:
            set_limits = self._delegate_overrides.set_limits
            self._delegate.submit(set_limits, n_threads).result()

    def _delegate_limits(self) -> None:
        if self._delegate is None:
            self._delegate = ThreadPoolExecutor(1)
        self._delegate.submit(self._delegate_overrides.limit_libraries).result()

    def _release_limit(self, thread_id: int) -> None:
        with self._lock:
            overrides = self._holders.pop(thread_id)
            had_overrides = bool(overrides.original_limits)
            overrides.restore_limits()
            if self._holders and had_overrides:
                self._delegate_limits()
            elif not self._holders and self._delegate is not None:
                delegate, self._delegate = self._delegate, None
                with delegate:
                    delegate.submit(self._delegate_overrides.restore_limits).result()


blas_limiter = BlasThreadLimiter()
