"""libsvm works at any kernel scale, and leaves the process's state unchanged."""

import sys
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.svm import SVC

from skrkhs import RepresenterClassifier, RepresenterRegressor
from skrkhs.kernels import Gaussian
from skrkhs.solvers.convex import libsvm

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


@pytest.fixture(params=["binary", "multiclass", "regression"])
def problem(request, data):
    """An estimator that uses libsvm, and its X and y."""
    X, y = data.X[:50], data.y[:50]
    if request.param == "regression":
        return RepresenterRegressor(loss="epsilon_insensitive"), X, y
    thresholds = [0] if request.param == "binary" else [-0.5, 0.5]
    return RepresenterClassifier(loss="hinge"), X, np.digitize(y, thresholds)


def compute_scores(model, X):
    return model.function_(X) + model.intercept_


@pytest.mark.parametrize("scale", [1e-60, 1e60])
def test_kernel_outside_float32_range(problem, scale):
    model, X, y = problem
    expected = compute_scores(model.set_params(kernel=Gaussian()).fit(X, y), X)
    model.set_params(alpha=scale, kernel=scale * Gaussian()).fit(X, y)
    assert_allclose(compute_scores(model, X), expected, atol=1e-3)
    assert model.n_iter_ == 1


def test_fit_preserves_global_random_state(problem):
    model, X, y = problem
    generator = np.random.get_bit_generator()
    expected = repr(generator.state)
    model.fit(X, y)
    assert repr(generator.state) == expected


def test_threaded_fits_preserve_warning_filters(problem):
    model, X, y = problem
    model.fit(X, y)
    expected, switch_interval = list(warnings.filters), sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as executor:
            list(executor.map(lambda _: clone(model).fit(X, y), range(24)))
    finally:
        sys.setswitchinterval(switch_interval)
    assert warnings.filters == expected


def test_iteration_limit_emits_no_warning(data, monkeypatch):
    y = np.arange(150) % 2
    monkeypatch.setattr(libsvm, "_MAX_ITER_PER_SAMPLE", 0)
    model = RepresenterClassifier(1e-3, loss="hinge", kernel="rbf", gamma=1, tol=1e-8)
    expected = SVC(C=500, gamma=1, tol=1e-9).fit(data.X, y).decision_function(data.T)
    assert_allclose(model.fit(data.X, y).decision_function(data.T), expected, atol=1e-2)
    assert model.n_iter_ > 1


@pytest.mark.parametrize("n_samples", [100, 24_000, 10**6])
def test_cache_size_fits_in_32_bit_long(n_samples):
    cache_bytes = libsvm.compute_cache_size(n_samples, np.int32) * 2**20
    assert min(4 * n_samples**2, 2e9) <= cache_bytes < 2**31
