"""When Numba is loaded, and how the loops behave across processes and caches."""

import os
import subprocess
import sys
from textwrap import dedent

import numba
import numpy as np
import pytest
from numpy.testing import assert_allclose

from skrkhs._compiled import jit
from skrkhs._runtime.threads import execution_context, run_tasks
from skrkhs._runtime.workload import get_workload
from skrkhs.kernels.profiles import decay

PREAMBLE = """
import sys
import numpy as np
from numpy.testing import assert_allclose, assert_array_equal
from skrkhs import RKHSFunction, RepresenterRidge, RepresenterRidgeCV
from skrkhs.kernels import Anova, Gaussian
X = np.random.default_rng(0).standard_normal((3600, 3))
y = np.sin(X[:, 0])
"""


def run_script(script, cache_directory):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(cache_directory)}
    command = [sys.executable, "-c", PREAMBLE + dedent(script)]
    result = subprocess.run(
        command, env=environment, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stderr


def test_small_inputs_do_not_import_numba(tmp_path):
    script = """
    RepresenterRidgeCV().fit(X[:300], y[:300] + X[300:600, 0]).predict(X[:300])
    RepresenterRidge(kernel=Anova()).fit(np.tile(X[:300], 30), y[:300])
    samples = np.random.default_rng(0).random((3000, 3))
    RepresenterRidge(n_components=100).fit(samples, samples[:, 0]).predict(samples)
    centers = np.tile(X, (60, 10))
    RKHSFunction(Anova(), centers, np.ones(len(centers)))(centers[:1])
    assert "numba" not in sys.modules
    """
    run_script(script, tmp_path)


def test_parallel_search_fills_a_cold_cache(tmp_path):
    script = """
    from sklearn.model_selection import GridSearchCV
    model = RepresenterRidge(kernel=Gaussian())
    small_matrix = Gaussian()(X[:200])
    search = GridSearchCV(model, {"alpha": [0.1]}, cv=2, n_jobs=2, refit=False)
    assert search.fit(X, y).best_score_ > 0.99
    assert_allclose(Gaussian()(X[:1800])[:200, :200], small_matrix, atol=1e-12)
    from skrkhs._compiled.jit import _loops
    statistics = [getattr(loop, "stats", loop) for loop in _loops.values()]
    assert statistics and all(entry.cache_hits for entry in statistics)
    assert_array_equal(Gaussian()(X[:200]), small_matrix)
    """
    run_script(script, tmp_path)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="requires fork")
def test_fork_during_compilation_does_not_deadlock(tmp_path):
    script = """
    import os, signal, threading, time
    from skrkhs.kernels.profiles import decay
    thread = threading.Thread(target=decay, args=(np.ones((40, 40)), True))
    thread.start()
    while "numba" not in sys.modules and thread.is_alive():
        time.sleep(0.001)
    if (process_id := os.fork()) == 0:
        signal.alarm(120)
        os._exit(int(not np.allclose(decay(np.ones((40, 40)), True), np.exp(-1))))
    assert os.waitpid(process_id, 0)[1] == 0
    """
    run_script(script, tmp_path)


def test_loops_compile_without_a_writable_cache(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "file" / "cache"))
    locator = "UserProvidedCacheLocator"
    monkeypatch.setattr(numba.config, "CACHE_LOCATOR_CLASSES", locator)
    monkeypatch.setattr(jit, "_loops", {})
    assert_allclose(decay(np.ones((40, 40)), is_compiled=True), np.exp(-1))
    (loop,) = jit._loops.values()
    assert loop.stats.cache_path is None


def test_worker_threads_see_the_workload():
    with execution_context(0, 10**7):
        assert run_tasks(lambda _: get_workload(), range(4)) == [10**7] * 4
    with execution_context(0):
        assert get_workload() == 0
