"""BLAS limits under overlapping calls, without a visible BLAS, and after Ctrl-C."""

import itertools
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
import scipy.linalg
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits

from skrkhs import MercerFeatures, RepresenterRidgeCV
from skrkhs._linalg import lapack, qr
from skrkhs._linalg.dense import compute_eigh, compute_svd
from skrkhs._runtime import blas_threads, threads
from skrkhs._runtime.threads import (
    get_thread_count,
    limit_threads,
    open_thread_pool,
    run_tasks,
    use_blas_threads,
)

TIMEOUT = 30


def get_blas_limits():
    libraries = threadpool_info()
    return {info["num_threads"] for info in libraries if info["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def three_blas_threads():
    """Set a known limit, from a thread that does not keep ownership of it."""
    if not get_blas_limits():
        pytest.skip("threadpoolctl finds no BLAS library")
    with ThreadPoolExecutor(1) as executor:
        limiter = executor.submit(threadpool_limits, 3, "blas").result()
    yield
    with ThreadPoolExecutor(1) as executor:
        executor.submit(limiter.restore_original_limits).result()


class ContextThread:
    """A thread that enters and exits context managers on request."""

    def __init__(self, executor):
        self.executor, self.stack = executor, ExitStack()

    def run_function(self, function, *arguments):
        return self.executor.submit(function, *arguments).result(TIMEOUT)

    def enter_context(self, make_context):
        self.run_function(lambda: self.stack.enter_context(make_context()))

    def exit_contexts(self):
        self.run_function(self.stack.close)


@contextmanager
def start_threads(n_threads):
    with ExitStack() as stack:
        executors = [
            stack.enter_context(ThreadPoolExecutor(1)) for _ in range(n_threads)
        ]
        yield [ContextThread(executor) for executor in executors]


@pytest.mark.parametrize("exit_order", list(itertools.permutations(range(3))))
def test_limit_lasts_until_last_overlapping_call_exits(exit_order):
    n_threads_before = threading.active_count()
    with start_threads(3) as callers:
        callers[0].enter_context(open_thread_pool)
        callers[1].enter_context(lambda: limit_threads(2))
        callers[2].enter_context(open_thread_pool)
        assert [caller.run_function(get_thread_count) for caller in callers] == [
            3,
            2,
            3,
        ]
        for index in exit_order:
            assert callers[index].run_function(get_blas_limits) == {1}
            callers[index].exit_contexts()
        assert get_blas_limits() == {3}
        with threadpool_limits(2):  # no caller still owns the limit
            assert get_blas_limits() == {2}
    assert threading.active_count() == n_threads_before


def test_lapack_is_multithreaded_only_with_one_holder():
    with start_threads(1) as (other,):
        other.enter_context(open_thread_pool)
        with limit_threads(2), open_thread_pool():
            with use_blas_threads(1000):
                assert get_blas_limits() == {1}
            other.exit_contexts()
            with use_blas_threads(1000):
                assert get_blas_limits() == {2}
            assert get_blas_limits() == {1}
    assert get_blas_limits() == {3}


def test_new_caller_ends_multithreaded_lapack(monkeypatch):
    monkeypatch.setattr(threads, "_MIN_INTERRUPTIBLE_COST", 0)
    resumed = threading.Event()
    resume = blas_threads.blas_limiter.resume_limit_if_shared

    def resume_and_notify():
        resume()
        if get_blas_limits() == {1}:
            resumed.set()

    def factorize():
        other.enter_context(open_thread_pool)
        return resumed.wait(TIMEOUT)

    limiter = blas_threads.blas_limiter
    monkeypatch.setattr(limiter, "resume_limit_if_shared", resume_and_notify)
    with start_threads(1) as (other,):
        with open_thread_pool(), use_blas_threads(1000):
            assert threads.run_interruptibly(factorize, (1000, 1000))
        other.exit_contexts()
    assert get_blas_limits() == {3}


@pytest.mark.parametrize("user_limit", [1, 2])
def test_limit_of_another_thread_is_not_made_permanent(user_limit):
    with start_threads(1) as (caller,):
        with threadpool_limits(user_limit):
            caller.enter_context(open_thread_pool)
            assert caller.run_function(get_thread_count) == user_limit
        caller.run_function(run_tasks, abs, range(10))
        caller.exit_contexts()
    assert get_blas_limits() == {3}


@pytest.mark.parametrize(("n_jobs", "expected"), [(1, 1), (2, 2), (None, 5)])
def test_n_jobs_applies_without_visible_blas(n_jobs, expected, monkeypatch, data):
    monkeypatch.setattr(blas_threads, "_get_libraries", list)
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", "5")
    pool_sizes = set()

    def make_pool(*arguments, original=threads._ThreadPool):
        pool = original(*arguments)
        pool_sizes.add(pool.n_workers)
        return pool

    monkeypatch.setattr(threads, "_ThreadPool", make_pool)
    model = RepresenterRidgeCV(kernel="rbf", optimizer=None, n_jobs=n_jobs)
    model.fit(data.X[:20], data.y[:20])
    assert pool_sizes == {expected}


@pytest.mark.parametrize(
    ("module", "routine", "operation"),
    [
        (np.linalg, "eigh", compute_eigh),
        (np.linalg, "eigh", lambda A: run_tasks(compute_eigh, [A, A])),
        (np.linalg, "svd", compute_svd),
        (np.linalg, "qr", lambda A: qr.factorize_stacked(A, A)),
        (lapack, "call_routine", lambda A: qr.update_factorization(A, A, A, A)),
        (lapack, "call_routine", MercerFeatures(solver="dense").fit),
        (lapack, "call_routine", MercerFeatures(n_components=2, solver="dense").fit),
    ],
    ids=["eigh", "eigh in workers", "svd", "qr", "tpqrt", "syevd", "syevr"],
)
def test_ctrl_c_does_not_wait_for_lapack(module, routine, operation, monkeypatch, rng):
    original = getattr(module, routine)
    interrupt_handled, call_finished = threading.Event(), threading.Event()
    caller_is_waiting, signal_permit = threading.Event(), threading.Semaphore()

    def block_until_interrupt_is_handled(*arguments, **options):
        is_workspace_query = any(type(a) is int and a == -1 for a in arguments)
        if not is_workspace_query:
            if signal_permit.acquire(blocking=False):
                caller_is_waiting.wait(TIMEOUT)
                signal.raise_signal(signal.SIGINT)
            interrupt_handled.wait(TIMEOUT)
            call_finished.set()
        return original(*arguments, **options)

    monkeypatch.setattr(module, routine, block_until_interrupt_is_handled)
    monkeypatch.setattr(threads, "_MIN_INTERRUPTIBLE_COST", 0)
    limiter = blas_threads.blas_limiter
    monkeypatch.setattr(limiter, "resume_limit_if_shared", caller_is_waiting.set)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    threads_before = set(threading.enumerate())
    try:
        with (
            pytest.raises(KeyboardInterrupt),
            open_thread_pool(),
            use_blas_threads(1000),
        ):
            operation(rng.standard_normal((40, 40)))
        assert not call_finished.is_set()
        assert get_blas_limits() == {3}
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        interrupt_handled.set()
        for thread in set(threading.enumerate()) - threads_before:
            thread.join(TIMEOUT)
    assert get_blas_limits() == {3}


def test_background_factorization_raises_its_error(monkeypatch):
    monkeypatch.setattr(threads, "_MIN_INTERRUPTIBLE_COST", 0)
    with pytest.raises(np.linalg.LinAlgError, match="converge"):
        compute_svd(np.full((3, 3), np.nan))


@pytest.mark.parametrize("min_cost", [0, 10**9])
@pytest.mark.parametrize(("order", "n_eigenpairs"), [(1, 1), (70, 3), (70, 70)])
def test_eigenpairs_match_scipy(order, n_eigenpairs, min_cost, monkeypatch, rng):
    monkeypatch.setattr(threads, "_MIN_INTERRUPTIBLE_COST", min_cost)
    A = rng.standard_normal((order, order))
    A += A.T
    eigenvalues, U = lapack.compute_largest_eigenpairs(A.copy(), n_eigenpairs)
    assert_allclose(eigenvalues, scipy.linalg.eigvalsh(A)[-n_eigenpairs:], atol=1e-12)
    assert_allclose(A @ U, U * eigenvalues, atol=1e-12)
    assert_allclose(U.T @ U, np.eye(n_eigenpairs), atol=1e-12)
