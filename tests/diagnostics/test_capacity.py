import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import LinAlgWarning
from sklearn.gaussian_process import GaussianProcessRegressor

from skrkhs import RepresenterRidge, RKHSFunction
from skrkhs.diagnostics import (
    effective_dimension,
    power_function,
    rademacher_complexity,
    sample_paths,
)
from skrkhs.kernels import Brownian, Gaussian, Linear, Matern

E = np.array([[0], [0.5], [1.5], [2], [3]])


def test_reference_values():
    dimension = effective_dimension(Gaussian(), [[0], [1], [2]], 0.1, [0.5, 0.25, 0.25])
    assert_allclose(dimension, 1.97379938257, rtol=1e-10)
    assert_allclose(
        power_function(Gaussian(), [[0], [1]], [[0.5]]), 0.174517537399, rtol=1e-10
    )
    complexity = rademacher_complexity(Gaussian(), E, max_norm=2)
    assert_allclose(complexity, [0.844834661262, 0.894427191], rtol=1e-10)
    bound = rademacher_complexity(
        Gaussian(), np.arange(1000)[:, None], 2, n_draws=1
    ).bound
    assert_allclose(
        2 * bound + 3 * np.sqrt(np.log(2 / 0.05) / 2000), 0.255331928911, rtol=1e-10
    )


def test_the_effective_dimension_is_the_trace_of_the_hat_matrix(data):
    model = RepresenterRidge(0.3, kernel=Matern(), fit_intercept=False)
    hat = model.fit(data.X, np.eye(150)).predict(data.X)
    assert_allclose(effective_dimension(Matern(), data.X, 0.3), np.trace(hat))
    assert effective_dimension(Linear(), data.X, 0) == 4


def test_power_function_equals_posterior_std_and_bounds_error(data):
    process = GaussianProcessRegressor(Matern(), alpha=0, optimizer=None).fit(
        data.X, data.y
    )
    power = power_function(Matern(), np.vstack([data.X, data.X]), data.T)
    assert_allclose(power, process.predict(data.T, return_std=True)[1], atol=1e-9)
    g = RKHSFunction(Matern(), data.T, data.yt)
    error = g - g.project(data.X)
    assert (abs(error(data.T)) <= power * error.norm()).all()
    assert_allclose(power_function(Brownian(), [[0]], [[4]]), 2)


def test_sampled_signs_estimate_the_exact_complexity(data):
    exact = rademacher_complexity(Matern(), data.X[:14], n_draws=2**14)
    sampled = rademacher_complexity("precomputed", Matern()(data.X[:14]))
    assert_allclose(sampled, exact, rtol=0.03)
    assert exact.bound / 2**0.5 <= exact.estimate <= exact.bound


def test_paths_have_the_kernel_as_covariance():
    samples = np.vstack([E, E[:1]])
    paths = sample_paths(Gaussian(), samples, 100_000)
    assert_allclose(paths @ paths.T / 100_000, Gaussian()(samples), atol=0.02)
    assert_allclose(paths[0], paths[-1], atol=1e-12)
    assert_allclose(
        np.diff(sample_paths(Linear(), np.arange(9.0)[:, None]), 2, axis=0),
        0,
        atol=1e-12,
    )


def test_matheron_rule_gives_posterior_covariance():
    # Unit targets give the smoother h, and with it the covariance of g − hᵀ(g(X) + ε).
    weights, T = np.array([1, 2, 1, 0.5, 1]), np.array([[1], [2.5]])
    h = RepresenterRidge(0.1, kernel=Gaussian()).fit(E, np.eye(5), weights).predict(T)
    combination = np.hstack([np.eye(2), -h])
    prior = Gaussian()(np.vstack([T, E])) + np.diag([0, 0, *0.1 / weights])
    assert_allclose(
        (combination @ prior @ combination.T)[0, 1], -0.016403171028, rtol=1e-9
    )


@pytest.mark.parametrize(
    "diagnostic", [effective_dimension, rademacher_complexity, sample_paths]
)
def test_indefinite_matrix_raises(diagnostic):
    with pytest.raises(ValueError, match="not positive semidefinite"):
        diagnostic("precomputed", [[1, 2], [2, 1]])


def test_input_exceeding_memory_limit_raises():
    with pytest.raises(MemoryError, match="pass a subsample"):
        effective_dimension(Gaussian(), np.zeros((10**6, 1)))


def test_the_effective_dimension_of_unscaled_columns(data):
    X = data.X + np.array([0, 0, 1.7e9])
    eigenvalues = np.linalg.svd(X, compute_uv=False) ** 2
    assert_allclose(
        effective_dimension(Linear(0), X), (eigenvalues / (eigenvalues + 1)).sum()
    )
    with pytest.warns(LinAlgWarning, match="below machine precision"):
        effective_dimension(Linear() + Gaussian(), X)
