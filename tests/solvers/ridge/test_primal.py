from fractions import Fraction

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import LinAlgWarning
from sklearn.linear_model import Ridge

from skrkhs import RepresenterRidge
from skrkhs.kernels import Gaussian, Linear, Polynomial


def solve_exact_least_squares(X, y):
    """Fitted values, from the normal equations in rational arithmetic."""
    table = np.vectorize(Fraction)(np.column_stack([np.ones(len(X)), X, y]))
    system = table[:, :-1].T @ table
    for j in range(len(system)):
        pivot_row = system[j] / system[j, j]
        system -= np.outer(system[:, j], pivot_row)
        system[j] = pivot_row
    return (table[:, :-1] @ system[:, -1]).astype(float)


@pytest.mark.parametrize(
    ("kernel", "fit_intercept"), [("linear", True), (Linear(), False)]
)
def test_fit_is_accurate_on_collinear_features_of_mixed_scale(
    kernel, fit_intercept, rng
):
    """Yearly series like Longley's: a Gram matrix would lose every digit."""
    years = np.arange(1947.0, 1963.0)
    trends = (years[:, None] - 1900) * (1 + 1e-3 * rng.standard_normal((16, 5)))
    X = np.column_stack([trends * [2, 1e4, 50, 0.01, 2e3], years])
    y = 700 * years + 300 * rng.standard_normal(16)
    model = RepresenterRidge(0, kernel=kernel, fit_intercept=fit_intercept).fit(X, y)
    assert model.solver_ == "primal"
    assert_allclose(
        model.predict(X), solve_exact_least_squares(X, y), atol=1e-9 * y.std(), rtol=0
    )


def test_fit_is_accurate_on_timestamps_and_small_features(rng):
    X = np.column_stack([1.7e9 + np.arange(60), 1e-6 * rng.standard_normal(60)])
    y = np.arange(60) + 1e7 * X[:, 1] + rng.standard_normal(60)
    model = RepresenterRidge(0, kernel="linear").fit(X, y)
    assert_allclose(
        model.predict(X), solve_exact_least_squares(X, y), atol=1e-6 * y.std()
    )


@pytest.mark.parametrize("shape", [(40, 3), (10, 30)])
@pytest.mark.parametrize("alpha", [0, 0.5])
def test_redundant_features_give_the_minimum_norm_solution(shape, alpha, rng):
    X, y = rng.standard_normal(shape), rng.standard_normal(shape[0])
    X = np.column_stack([X, 3 * X[:, 0], np.full(len(X), 0.1)])
    T, mean = rng.standard_normal((5, X.shape[1])), X.mean(axis=0)
    stacked = np.vstack([X - mean, alpha**0.5 * np.eye(X.shape[1])])
    slopes = np.linalg.pinv(stacked, rcond=1e-12)[:, : len(X)] @ (y - y.mean())
    model = RepresenterRidge(alpha, kernel="linear", solver="primal").fit(X, y)
    assert_allclose(model.predict(T), (T - mean) @ slopes + y.mean(), atol=1e-10)
    assert_allclose(X.T @ model.dual_coef_, slopes, atol=1e-10)


def test_many_samples_are_factorized_in_chunks(rng):
    X, weights = rng.standard_normal((200_000, 4)), rng.random(200_000)
    y = X[:, 0] + rng.standard_normal(len(X))
    model = RepresenterRidge(50, kernel="linear").fit(X, y, weights)
    assert_allclose(
        model.predict(X), Ridge(50).fit(X, y, weights).predict(X), atol=1e-10
    )


@pytest.mark.parametrize(
    "kernel",
    [Polynomial(4, 0.2, 0), 2 * Linear().on([0]) * Linear().on([1, 2]) + Linear() ** 2],
    ids=repr,
)
def test_primal_equals_dual(kernel, textbook_ridge, data):
    model = RepresenterRidge(kernel=kernel, solver="primal").fit(data.X, data.y)
    expected = textbook_ridge(kernel(data.X), kernel(data.T, data.X), data.y, 1.0)
    assert_allclose(model.predict(data.T), expected, atol=1e-9)


def test_primal_needs_finite_features(data):
    with pytest.raises(ValueError, match="finite features"):
        RepresenterRidge(kernel=Gaussian() + Linear(), solver="primal").fit(
            data.X, data.y
        )


@pytest.mark.parametrize("n_columns", [3, 150, 700])
def test_auto_is_accurate_with_a_timestamp_feature(n_columns, rng):
    X = rng.standard_normal((200, n_columns))
    X[:, 0] = 1.7e9 + 1e6 * X[:, 0]
    y = X[:, 1] + X[:, 2]
    U, s, _ = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    expected = y.mean() + U @ (s**2 / (s**2 + 1) * (U.T @ (y - y.mean())))
    for landmarks in (None, n_columns):
        model = RepresenterRidge(kernel="linear", n_components=landmarks).fit(X, y)
        assert_allclose(model.predict(X), expected, atol=1e-6)
    with pytest.warns(LinAlgWarning, match="Scale the columns"):
        RepresenterRidge(kernel="linear", solver="cholesky").fit(X, y)


def test_full_rank_wide_data_needs_no_primal_solve(rng):
    X, y = rng.standard_normal((50, 2000)), rng.standard_normal(50)
    model = RepresenterRidge(0, kernel="linear").fit(X, y)
    assert model.solver_ == "cholesky"
    assert_allclose(model.predict(X), y, atol=1e-10)


def test_fit_is_accurate_under_a_few_huge_weights(textbook_ridge, data):
    weights, K = np.where(np.arange(150) < 2, 1e30, 1), data.X @ data.X.T
    model = RepresenterRidge(kernel="linear").fit(data.X, data.y, weights)
    assert_allclose(
        model.predict(data.X), textbook_ridge(K, K, data.y, 1, weights), atol=1e-8
    )
    with pytest.raises(ValueError, match="sample_weight"):
        model.set_params(solver="primal").fit(data.X, data.y, weights)
