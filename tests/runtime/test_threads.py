import itertools
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from threadpoolctl import threadpool_info, threadpool_limits

from skrkhs import MercerFeatures, RepresenterRidge
from skrkhs._runtime.threads import execution_context, get_thread_count, run_tasks
from skrkhs.kernels import Gaussian
from skrkhs.operators import KernelOperator


def get_blas_limits():
    return [p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"]


def test_thread_count_follows_blas_limit():
    with threadpool_limits(1):
        assert get_thread_count() == 1
        assert len(set(run_tasks(lambda _: threading.get_ident(), range(50)))) == 1


def test_predictions_are_independent_of_thread_count(rng):
    X = rng.standard_normal((1300, 3))
    predictions = []
    for limit in (1, 2, 5):
        with threadpool_limits(limit):
            model = RepresenterRidge(solver="mixed").fit(X, X[:, 0] ** 2)
            predictions.append(model.predict(X))
    assert_allclose(np.ptp(predictions, axis=0), 0, atol=1e-8)


def test_concurrent_fits_restore_blas_limit_and_leak_no_thread(rng):
    X = rng.standard_normal((700, 3))
    expected_state = get_blas_limits(), threading.active_count()

    def fit_and_predict(seed):
        MercerFeatures(solver="dense", n_components=5).fit(X)
        return RepresenterRidge().fit(X, X[:, 0]).predict(X)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(fit_and_predict, range(8)))
    assert_allclose(np.ptp(results, axis=0), 0, atol=1e-10)
    assert (get_blas_limits(), threading.active_count()) == expected_state


def test_only_verbose_fits_show_progress(rng, capsys):
    X = rng.standard_normal((600, 3))
    RepresenterRidge().fit(X, X[:, 0])
    assert capsys.readouterr().err == ""
    RepresenterRidge(verbose=1).fit(X, X[:, 0])
    assert "Cholesky factor" in capsys.readouterr().err


def test_ctrl_c_cancels_matmul_and_joins_workers(rng):
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:  # as in a background job
        signal.signal(signal.SIGINT, signal.default_int_handler)
    pytest.importorskip("polars")  # which installs a signal handler of its own
    blocks, expected_state = [], (get_blas_limits(), threading.active_count())

    block_counter = itertools.count()

    class InterruptingGaussian(Gaussian):
        def compute_block(self, A, B):
            blocks.append(block_index := next(block_counter))
            if block_index == 20:
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            return super().compute_block(A, B)

    operator = KernelOperator(InterruptingGaussian(), rng.standard_normal((60_000, 2)))
    with pytest.raises(KeyboardInterrupt):
        operator @ np.ones((len(operator), 1))
    assert len(blocks) < 3000  # the full product has about 7,000
    assert (get_blas_limits(), threading.active_count()) == expected_state


def test_executor_is_created_only_for_parallel_tasks(monkeypatch):
    executors = []

    def make_executor(*arguments, **options):
        executors.append(ThreadPoolExecutor(*arguments, **options))
        return executors[-1]

    monkeypatch.setattr("skrkhs._runtime.threads.ThreadPoolExecutor", make_executor)
    with execution_context(verbose=0):
        assert run_tasks(abs, [-1]) == [1]
        assert not executors
        for _ in range(2):
            assert run_tasks(abs, [-1, -2]) == [1, 2]
    assert len(executors) == 1
