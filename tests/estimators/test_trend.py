import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.interpolate import make_smoothing_spline
from sklearn.linear_model import LinearRegression

from skrkhs import RepresenterRidge
from skrkhs.kernels import Brownian, Gaussian, Linear, Polynomial, Spline


def solve_universal_kriging(K, U, y, noise):
    system = np.block([[K + np.diag(noise), U], [U.T, np.zeros((U.shape[1],) * 2)]])
    solution = np.linalg.solve(system, np.pad(y, [(0, U.shape[1]), (0, 0)]))
    return solution[: len(K)], solution[len(K) :]


@pytest.mark.parametrize("fit_intercept", [True, False])
@pytest.mark.parametrize(
    "params",
    [
        *[
            {"kernel": Gaussian(), "solver": name}
            for name in ("cholesky", "mixed", "cg")
        ],
        {"kernel": Gaussian(), "n_components": 150},
        {"kernel": Polynomial(2), "solver": "primal"},
    ],
)
def test_trend_matches_universal_kriging(params, fit_intercept, data, rng):
    X, T, weights = data.X + 1, data.T + 1, rng.uniform(0.5, 2, 150)
    y, kernel = np.column_stack([data.y + 5 * X[:, 2], data.y**2]), params["kernel"]
    U, V = (
        np.column_stack([Z[:, [2, 0]], np.ones(len(Z))])[:, : 2 + fit_intercept]
        for Z in (X, T)
    )
    coef, slopes = solve_universal_kriging(kernel(X), U, y, 0.1 / weights)
    model = RepresenterRidge(0.1, trend=[2, 0], fit_intercept=fit_intercept, **params)
    model.fit(X, y, weights)
    assert_allclose(model.predict(T), kernel(T, X) @ coef + V @ slopes, atol=1e-7)
    assert_allclose(model.trend_coef_, slopes[:2], atol=1e-7)
    sum_of_terms = (
        model.function_(T) + T[:, [2, 0]] @ model.trend_coef_ + model.intercept_
    )
    assert_allclose(sum_of_terms, model.predict(T), atol=1e-10)


@pytest.mark.parametrize("offset", [0, -5, 1958, 1.7e9])
@pytest.mark.parametrize(
    ("kernel", "alpha"), [(Spline(), 0.01), ((2 * Spline()).on(0), 0.02)]
)
def test_spline_kernel_matches_smoothing_spline(kernel, alpha, offset, rng):
    t = np.cumsum(rng.integers(1, 9, 80)) / 32
    y, weights = np.sin(t) + rng.normal(0, 0.1, 80), rng.uniform(0.5, 2, 80)
    spline = make_smoothing_spline(t, y, weights, lam=0.01)
    model = RepresenterRidge(alpha, kernel=kernel, trend="linear").fit(
        t[:, None] + offset, y, weights
    )
    t_test = t[1:] - 1 / 64
    model = pickle.loads(pickle.dumps(model))
    assert_allclose(model.predict(t_test[:, None] + offset), spline(t_test), atol=1e-8)
    slopes = (
        model.function_.gradient(t_test[:, None] + offset)[:, 0] + model.trend_coef_
    )
    assert_allclose(slopes, spline(t_test, 1), atol=1e-8)


@pytest.mark.parametrize(
    ("kernel", "trend"), [(Brownian(), None), (Spline(), "linear"), (Spline(), None)]
)
def test_offset_data_matches_dense_solve(kernel, trend, rng):
    X, T = rng.uniform(5, 8, (30, 1)), np.linspace(0, 12, 25)[:, None]
    U, V = (Z ** np.arange(2 if trend else 1) for Z in (X, T))
    coef, slopes = solve_universal_kriging(kernel(X), U, np.sin(X), np.full(30, 0.1))
    model = RepresenterRidge(0.1, kernel=kernel, trend=trend).fit(X, np.sin(X))
    assert_allclose(model.predict(T), kernel(T, X) @ coef + V @ slopes, atol=1e-8)
    assert_allclose(model.dual_coef_, coef, atol=1e-8)
    assert_allclose(
        model.function_.norm() ** 2, (coef.T @ kernel(X) @ coef)[0], rtol=1e-7
    )


def compute_dense_posterior(kernel, X, y, X_test, n_trend_terms, alpha):
    """Return the universal kriging mean, and the covariance in units of σ²."""
    U, U_test = (Z ** np.arange(n_trend_terms) for Z in (X, X_test))
    zeros = np.zeros((n_trend_terms, n_trend_terms))
    system = np.block([[kernel(X) + alpha * np.eye(len(X)), U], [U.T, zeros]])
    cross = np.hstack([kernel(X_test, X), U_test])
    coefficients = np.linalg.solve(system, cross.T).T
    return coefficients[:, : len(X)] @ y, kernel(X_test) - coefficients @ cross.T


@pytest.mark.parametrize(
    ("kernel", "trend"), [(Brownian(), None), (Spline(), "linear")], ids=repr
)
@pytest.mark.parametrize(
    ("compose", "params"),
    [
        (lambda k: k, {"solver": "banded"}),
        (lambda k: (3 * k).on([0]), {"solver": "banded"}),
        (lambda k: k, {"solver": "cholesky"}),
        (lambda k: k.on([0]) * 2 + Gaussian(0.1), {"solver": "cg"}),
        (lambda k: k, {"n_components": 20}),
        (lambda k: k + Gaussian(0.1), {"n_components": np.c_[1:3:0.5]}),
    ],
)
def test_posterior_left_of_first_sample_matches_dense_solve(
    kernel, trend, compose, params
):
    X, X_test = np.linspace(5, 8, 20)[:, None], np.c_[[3, 0, 4.9, 1.2, 6.1, 12, 3]]
    y, kernel = np.sin(2 * X[:, 0]), compose(kernel)
    if np.ndim(params.get("n_components")):
        params = {"n_components": np.vstack([params["n_components"], X])}
    model = RepresenterRidge(0.1, kernel=kernel, trend=trend, **params).fit(X, y)
    model = pickle.loads(pickle.dumps(model))
    mean, cov = compute_dense_posterior(kernel, X, y, X_test, 2 if trend else 1, 0.1)
    cov *= model.signal_std_**2
    std = np.sqrt(cov.diagonal())
    assert_allclose(model.predict(X_test, return_std=True), [mean, std], atol=1e-6)
    assert_allclose(model.predict(X_test, return_cov=True)[1], cov, atol=1e-6)
    widths = np.ptp(model.predict(X_test, return_interval=True)[1], axis=1)
    multipliers = widths / np.hypot(std, model.noise_std_)
    assert_allclose(multipliers, multipliers[4], rtol=1e-6)
    draws = model.sample_y(X_test, 20_000, random_state=0)
    assert_allclose(draws.std(axis=1), std, rtol=0.03)


@pytest.mark.parametrize("solver", ["banded", "cholesky"])
@pytest.mark.parametrize("origin_sample", [5.0, 20.0])
@pytest.mark.parametrize(
    ("kernel", "trend"), [(Brownian(), None), (Spline(), "linear")], ids=repr
)
def test_fitted_kernel_refits_on_samples_below_its_origin(
    kernel, trend, origin_sample, solver, rng
):
    X, X_test = rng.uniform(1, 8, (30, 1)), np.linspace(0, 25, 26)[:, None]
    y = np.sin(X[:, 0])
    model = RepresenterRidge(0.1, kernel=kernel, trend=trend, n_components=5)
    model.fit(X / 8 + origin_sample, y)
    model.set_params(kernel=model.kernel_, n_components=None, solver=solver).fit(X, y)
    mean, cov = compute_dense_posterior(kernel, X, y, X_test, 2 if trend else 1, 0.1)
    assert_allclose(model.predict(X_test), mean, atol=1e-7)
    actual_cov = model.predict(X_test, return_cov=True)[1] / model.signal_std_**2
    assert_allclose(actual_cov, cov, rtol=1e-7, atol=1e-7)
    differences = model.function_(X_test + 2e-6) - model.function_(X_test)
    gradient = model.function_.gradient(X_test + 1e-6)[:, 0]
    assert_allclose(gradient, differences / 2e-6, atol=1e-4)


@pytest.mark.parametrize("kernel", [Gaussian().on([0, 1, 2]), Linear().on([0, 1, 2])])
def test_predictions_are_invariant_to_collinear_trend_columns(kernel, data):
    def append_collinear_columns(X):
        flag = X[:, 2] > 0
        return np.column_stack(
            [X, 1e9 + X[:, 0], 1e-8 * X[:, 1], 0 * flag + 0.1, flag, ~flag]
        )

    model = RepresenterRidge(kernel=kernel, trend="linear").fit(
        append_collinear_columns(data.X), data.y
    )
    reference = RepresenterRidge(kernel=kernel, trend=[0, 1, 2, 6]).fit(
        sparse.csr_array(append_collinear_columns(data.X)), data.y
    )
    assert_allclose(
        model.predict(append_collinear_columns(data.T)),
        reference.predict(append_collinear_columns(data.T)),
        atol=1e-6,
    )


@pytest.mark.parametrize("kernel", ["auto", "linear"])
@pytest.mark.parametrize("n_samples", [1, 3, 4])
def test_interpolating_trend_gives_zero_rkhs_norm(kernel, n_samples, data):
    model = RepresenterRidge(kernel=kernel, trend="linear").fit(
        data.X[:n_samples], data.y[:n_samples]
    )
    assert_allclose(model.predict(data.X[:n_samples]), data.y[:n_samples], atol=1e-12)
    assert model.function_.norm() < 1e-10


def test_large_alpha_reduces_to_least_squares_on_trend(data):
    days = pd.to_datetime(np.arange(150), unit="D", origin="2024-01-01")
    frame = pd.DataFrame(
        {"kind": pd.Categorical(data.y > 0), "x": data.X[:, 0], "day": days}
    )
    model = RepresenterRidge(1e14, trend=["day", "x"]).fit(frame, data.y)
    expected = LinearRegression().fit(
        np.column_stack([np.arange(150), data.X[:, 0]]), data.y
    )
    assert_allclose(model.trend_coef_ * [86_400, 1], expected.coef_, atol=1e-9)
    with pytest.raises(ValueError, match="'kind' holds categories"):
        model.set_params(trend="linear").fit(frame, data.y)


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"trend": "quadratic"}, "trend must be"),
        ({"trend": True}, "trend must be"),
        ({"trend": [5]}, "Cannot select"),
        ({"trend": "linear", "kernel": "precomputed"}, "precomputed"),
    ],
)
def test_invalid_trend_raises(params, message):
    with pytest.raises(ValueError, match=message):
        RepresenterRidge(**params).fit(np.eye(3), [1, 2, 3])


def test_nystroem_spline_is_translation_invariant():
    x = np.arange(200.0)[:, None] / 8
    model = RepresenterRidge(kernel=Spline(), trend="linear", n_components=40)
    unshifted, shifted = (model.fit(t, np.sin(x)).predict(t) for t in (x, x + 1e6))
    assert_allclose(shifted, unshifted, atol=1e-6)
    f = model.function_
    assert_allclose(f(x + 1e6), f.kernel(x + 1e6, f.centers) @ f.coef, atol=1e-6)
