import compileall
import os
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import settings

# Prevent idle BLAS and OpenMP threads from busy-waiting on the core of another worker.
os.environ.update(OPENBLAS_THREAD_TIMEOUT="4", OMP_WAIT_POLICY="passive")

settings.register_profile("quick", max_examples=25, derandomize=True, deadline=None)
settings.load_profile("quick")


def pytest_sessionstart(session):
    """Compile the package once, for the many subprocesses that import it."""
    if not hasattr(session.config, "workerinput"):
        compileall.compile_dir(Path(__file__).parents[1] / "skrkhs", quiet=2)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def data():
    """A smooth target on 150 training samples (X, y) and 50 test samples (T, yt)."""
    Z = np.random.default_rng(0).standard_normal((200, 3))
    f = np.sin(Z[:, 0]) + Z[:, 1] / 2
    return SimpleNamespace(X=Z[:150], y=f[:150], T=Z[150:], yt=f[150:])


@pytest.fixture
def textbook_ridge():
    """Predictions from an LU solve of the saddle-point system, given Gram matrices."""

    def predict(K, K_new, y, alpha, weights=None):
        n = len(K)
        system = np.ones((n + 1, n + 1))
        system[:n, :n] = K + np.diag(
            alpha / (np.ones(n) if weights is None else weights)
        )
        system[n, n] = 0
        solution = np.linalg.solve(system, np.insert(y, n, 0, axis=0))
        return K_new @ solution[:n] + solution[n]

    return predict


@pytest.fixture
def make_estimator():
    """A function that instantiates an estimator class with its required arguments."""

    def instantiate_class(cls):
        return cls(["rbf"]) if cls.__name__ == "MultipleKernelRidgeCV" else cls()

    return instantiate_class
