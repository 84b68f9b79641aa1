"""The passes in which sufficient statistics are accumulated."""

import numpy as np
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import Matern as SklearnMatern

from skrkhs import RepresenterRidge
from skrkhs.kernels import Matern
from skrkhs.solvers.ridge import statistics


def test_too_few_leading_pivots_are_detected_before_the_full_pass(monkeypatch, rng):
    X, T, alpha = rng.random((21_000, 3)), rng.random((64, 3)), 1e-6
    y = np.sin(3 * X).sum(axis=1)
    accumulate, passes = statistics._accumulate_normal_equations, []

    def record_pass(design, weights, *arguments):
        result = accumulate(design, weights, *arguments)
        passes.append((len(weights), result is not None))
        return result

    monkeypatch.setattr(statistics, "_accumulate_normal_equations", record_pass)
    monkeypatch.setattr(statistics, "_count_leading_pivots", lambda L: 0)
    model = RepresenterRidge(alpha, kernel=Matern(5.0, nu=2.5), n_components=T)
    model.fit(X, y)
    assert passes[0] == (2 * len(T), False)
    assert [item for item in passes if item[0] > 2 * len(T)] == [(len(X), True)]

    kernel = SklearnMatern(5.0, nu=2.5)
    design = np.c_[kernel(X, T), np.ones(len(X))]
    penalty = np.c_[np.linalg.cholesky(alpha * kernel(T)).T, np.zeros(len(T))]
    coef = np.linalg.lstsq(np.vstack([design, penalty]), np.r_[y, np.zeros(len(T))])[0]
    assert_allclose(model.predict(X[:200]), design[:200] @ coef, atol=1e-7)
