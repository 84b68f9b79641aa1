"""The held-out error of a weighted sum of kernels, against scikit-learn and refits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime, minimize
from sklearn.metrics import log_loss

from skrkhs import RepresenterClassifier, RepresenterRidge
from skrkhs._data.replicates import ReplicateError
from skrkhs.kernels import Gaussian, Laplacian
from skrkhs.tuning import logistic
from skrkhs.tuning.blocks import TuningData
from skrkhs.tuning.logistic import LogisticFold
from skrkhs.tuning.stacking import GeneralizedLeastSquares, RidgeFold, fit_amplitudes


@pytest.fixture
def tuning_data(rng):
    X, y = rng.standard_normal((2, 30, 2))
    replicate_error = ReplicateError(np.zeros((30, 2)), np.zeros(30))
    weights = rng.uniform(0.5, 2, 30)
    return TuningData(X, y, replicate_error, weights, np.ones((30, 1)), None)


def test_fold_error_and_gradient_match_a_refit(tuning_data):
    X, y, _, weights, *_ = tuning_data
    is_test, scales = np.arange(30) % 3 == 0, np.array([2.0, 0.5, 0.3])
    fold = RidgeFold(tuning_data, is_test, [Gaussian()(X), Laplacian()(X)], scales)

    def compute_refitted_error(amplitudes):
        smooth, rough, alpha = (amplitudes * scales).tolist()
        model = RepresenterRidge(
            alpha, kernel=smooth * Gaussian() + rough * Laplacian()
        )
        model.fit(X[~is_test], y[~is_test], weights[~is_test])
        return np.sum(weights[is_test] @ (y[is_test] - model.predict(X[is_test])) ** 2)

    amplitudes = np.array([0.7, 1.3, 2.0])
    error, gradient, _ = fold.compute_error(amplitudes)
    assert_allclose(error, compute_refitted_error(amplitudes))
    expected = approx_fprime(amplitudes, compute_refitted_error, 1e-6)
    assert_allclose(gradient / amplitudes, expected, rtol=1e-3)


def test_logistic_fold_matches_a_refit(tuning_data, monkeypatch):
    monkeypatch.setattr(logistic, "_MIN_STEP_GAIN", 1e-14)
    X, y, _, weights, basis, *_ = tuning_data
    labels, is_test = y[:, 0] + X[:, 0] > 0.5, np.arange(30) % 3 == 0
    counts = weights[:, None] * np.column_stack([~labels, labels])
    test_counts, matrices = is_test[:, None] * counts, [Gaussian()(X), Laplacian()(X)]
    fold = LogisticFold(counts - test_counts, test_counts, basis, matrices, np.ones(3))

    def compute_refitted_loss(amplitudes):
        smooth, rough, divisor = amplitudes.tolist()
        kernel = smooth * Gaussian() + rough * Laplacian()
        model = RepresenterClassifier(divisor / 2, kernel=kernel, tol=1e-14)
        model.fit(X[~is_test], labels[~is_test], weights[~is_test])
        probabilities = model.predict_proba(X[is_test])
        return log_loss(
            labels[is_test],
            probabilities,
            sample_weight=weights[is_test],
            normalize=False,
        )

    amplitudes = np.array([7.0, 1.3, 0.5])
    loss, gradient, _ = fold.compute_error(amplitudes)
    assert_allclose(loss, compute_refitted_loss(amplitudes), rtol=1e-5)
    expected = approx_fprime(amplitudes, compute_refitted_loss, 1e-3)
    assert_allclose(gradient / amplitudes, expected, rtol=2e-2)


def test_gauss_newton_reaches_the_minimum(tuning_data):
    X, y, *_ = tuning_data
    data = tuning_data._replace(y=np.sin(2 * X) + y / 10)
    matrices, scales = [Gaussian()(X), Laplacian()(X)], np.ones(3)
    fold = RidgeFold(data, np.arange(30) % 2 == 0, matrices, scales)

    def compute_objective(log_amplitudes):
        error = fold.compute_error(np.exp(log_amplitudes)).value
        return 15 * np.log(error) / 2 + np.hypot(1, log_amplitudes / 2).sum()

    amplitudes = fit_amplitudes([fold], np.ones(3), [np.ones(3)]).amplitudes
    expected = minimize(compute_objective, np.zeros(3)).fun
    assert compute_objective(np.zeros(3)) > expected + 2
    assert compute_objective(np.log(amplitudes)) < expected + 0.2


def test_precisions_give_the_leave_one_out_residuals(tuning_data):
    X, y, _, weights, basis, *_ = tuning_data
    system = GeneralizedLeastSquares(Gaussian()(X), 0.2 / weights, basis)
    residuals = system.solve_system(y)[0] / system.compute_precisions()[:, None]
    model = RepresenterRidge(0.2, kernel=Gaussian()).fit(X, y, weights)
    assert_allclose(residuals, y - model.loo_predict())
