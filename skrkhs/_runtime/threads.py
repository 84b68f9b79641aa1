"""Run tasks on a thread pool of BLAS's size, with BLAS limited to one thread.

One pool evaluates both kernel tiles and factorizations. This avoids oversubscription,
and the large multithreaded calls in which OpenBLAS crashes.
"""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar, copy_context
from queue import Empty, SimpleQueue
from typing import Any

from .allocator import raise_malloc_thresholds
from .blas_threads import (
    blas_limiter,
    get_thread_local_limits,
    set_thread_local_limits,
)
from .progress import show_progress, track_progress
from .workload import bind_workload, declare_workload

# Matrix orders for multithreaded LAPACK: it is no faster below, and can crash above.
_MIN_THREADED_ORDER, _MAX_THREADED_ORDER = 500, 15_000
# A factorization of this cost, in multiplications, takes about 0.2 seconds.
_MIN_INTERRUPTIBLE_COST = 10**9
# BLAS uses one thread on matrices of up to this many elements, so they need no pool.
_MAX_UNPOOLED_ELEMENTS = 2**13
# The longest delay before a waiting thread handles Ctrl-C.
_POLL_INTERVAL_SECONDS = 0.1

_pool: ContextVar[_ThreadPool | None] = ContextVar("pool", default=None)
# None except in worker threads. The event is set when their pool closes, as on Ctrl-C.
_cancellation: ContextVar[threading.Event | None] = ContextVar(
    "cancellation", default=None
)
_max_threads: ContextVar[int | None] = ContextVar("max_threads", default=None)
_is_serial: ContextVar[bool] = ContextVar("is_serial", default=False)


def get_thread_count() -> int:
    """Return the maximum number of threads for the current call."""
    if _is_serial.get():
        return 1
    return _max_threads.get() or blas_limiter.get_thread_count()


def can_run_in_parallel() -> bool:
    """Return False on a worker thread or under `run_serially`."""
    return _cancellation.get() is None and not _is_serial.get()


def run_serially(is_serial: bool = True) -> AbstractContextManager[Any]:
    """Run all tasks on the calling thread, because a device or Dask parallelizes."""
    return _is_serial.set(is_serial)


@contextmanager
def limit_threads(max_threads: int) -> Iterator[None]:
    """Limit this call to ``max_threads``, whether or not BLAS can be limited."""
    if max_threads >= get_thread_count():
        yield
        return
    with _max_threads.set(max_threads), blas_limiter.hold_limit():
        yield


class _ThreadPool:
    """An executor that is created on first use, since small calls submit no task."""

    def __init__(self, n_threads: int, is_blas_limited: bool) -> None:
        self._n_threads = n_threads
        # Several workers that each call a multithreaded BLAS are slower than one.
        self.n_workers = n_threads if is_blas_limited else 1
        self._executor: ThreadPoolExecutor | None = None

    def submit_task[Task, Result](
        self, function: Callable[[Task], Result], task: Task
    ) -> Future[Result]:
        """Schedule ``function(task)``. Only the thread that opened the pool submits."""
        if self._executor is None:
            self._cancellation = threading.Event()
            self._executor = ThreadPoolExecutor(
                self.n_workers, initializer=self._initialize_worker
            )
        return self._executor.submit(bind_workload(function), task)

    def join_workers(self) -> None:
        """Cancel the pending and running tasks, and wait for the workers to exit."""
        if self._executor is not None:
            self._cancellation.set()
            self._executor.shutdown(cancel_futures=True)

    def _initialize_worker(self) -> None:
        _cancellation.set(self._cancellation)
        _max_threads.set(self._n_threads)
        set_thread_local_limits(dict.fromkeys(get_thread_local_limits(), 1))


def open_thread_pool() -> AbstractContextManager[Any]:
    """Open a pool that nested calls share, and join its workers on exit."""
    if (pool := _pool.get()) is not None or _is_serial.get():
        return nullcontext(pool)
    return _open_pool()


@contextmanager
def _open_pool() -> Iterator[_ThreadPool]:
    raise_malloc_thresholds()
    with blas_limiter.hold_limit() as is_blas_limited:
        pool = _ThreadPool(get_thread_count(), is_blas_limited)
        try:
            with _pool.set(pool):
                yield pool
        finally:
            pool.join_workers()


def iterate_until_cancelled[Step](steps: Iterable[Step]) -> Iterator[Step]:
    """Yield ``steps``; in a worker whose pool has closed, raise ``CancelledError``."""
    cancellation = _cancellation.get()
    for step in steps:
        if cancellation is not None and cancellation.is_set():
            raise CancelledError
        yield step


def use_blas_threads(order: int) -> AbstractContextManager[Any]:
    """Suspend the BLAS limit for a LAPACK call on a matrix of this ``order``.

    The limit remains for small orders, where threads give no speedup, and for very
    large ones, where multithreaded OpenBLAS can crash.
    """
    if _MIN_THREADED_ORDER < order < _MAX_THREADED_ORDER:
        return blas_limiter.suspend_limit(get_thread_count())
    return nullcontext()


def run_interruptibly[Result](
    factorize: Callable[[], Result], shape: tuple[int, ...], cost: int | None = None
) -> Result:
    """Return ``factorize()``, a LAPACK call that releases the GIL, or stop on Ctrl-C.

    ``shape`` is the matrix's, (m, n), and ``cost`` defaults to m n min(m, n).
    LAPACK cannot be cancelled, so a long call runs on a daemon thread. After an
    interrupt it finishes there, and must write only to arrays that are discarded.
    """
    if cost is None:
        cost = math.prod(shape) * min(shape)
    if cost < _MIN_INTERRUPTIBLE_COST:
        return factorize()
    future: Future[Result] = Future()
    limits = get_thread_local_limits()
    # An interrupted caller releases the limit, which the largest calls still need.
    needs_limit = min(shape) >= _MAX_THREADED_ORDER

    def run_factorization() -> None:
        try:
            set_thread_local_limits(limits)
            with blas_limiter.hold_limit() if needs_limit else nullcontext():
                future.set_result(factorize())
        except BaseException as error:
            future.set_exception(error)

    thread = threading.Thread(
        target=run_factorization,
        name="skrkhs-lapack",
        daemon=True,
        context=copy_context(),
    )
    thread.start()
    for _ in iterate_until_cancelled(iter(thread.is_alive, False)):
        thread.join(timeout=_POLL_INTERVAL_SECONDS)
        blas_limiter.resume_limit_if_shared()
    return future.result()


def run_tasks[Task, Result](
    function: Callable[[Task], Result],
    tasks: Sequence[Task],
    label: str | None = None,
    *,
    threaded: bool = True,
) -> list[Result]:
    """Return ``function(task)`` for each task.

    Tasks start in the order given, and nested calls run serially on their worker.
    ``label`` is the title of the progress bar. ``threaded=False`` runs all tasks on the
    calling thread.
    """
    if len(tasks) < 2 or not threaded or not can_run_in_parallel():
        results = map(function, iterate_until_cancelled(tasks))
        return list(track_progress(results, label, len(tasks)))
    with open_thread_pool() as pool:
        futures = [pool.submit_task(function, task) for task in tasks]
        try:
            return [
                _wait_for_result(future) for future in track_progress(futures, label)
            ]
        finally:
            for future in futures:
                future.cancel()


def _wait_for_result[Result](future: Future[Result]) -> Result:
    # Once polars is imported, Ctrl-C no longer ends a wait that has no timeout.
    # Polling the future itself could leave its condition locked by the interrupt.
    if not future.done():
        completed: SimpleQueue[Future[Result]] = SimpleQueue()
        future.add_done_callback(completed.put)
        while True:
            with suppress(Empty):
                return completed.get(timeout=_POLL_INTERVAL_SECONDS).result()
    return future.result()


@contextmanager
def execution_context(verbose: int, n_elements: float = math.inf) -> Iterator[None]:
    """Run one estimator call on one thread pool, with progress bars if ``verbose``.

    ``n_elements`` is the number of matrix elements that the call processes, if known.
    Small steps belong inside the context too: after a multithreaded call, BLAS threads
    busy-wait for longer than a small fit takes, on cores that the pool needs.
    """
    with (
        show_progress.set(bool(verbose)),
        declare_workload(n_elements if n_elements < math.inf else 0),
        open_thread_pool() if n_elements > _MAX_UNPOOLED_ELEMENTS else nullcontext(),
    ):
        yield
