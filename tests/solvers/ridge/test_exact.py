"""Every solver gives the textbook solution, or falls back to a more stable one."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.gaussian_process import kernels as sk

from skrkhs import RepresenterRidge
from skrkhs.kernels import Gaussian, Laplacian, Matern, Polynomial

DENSE = ["cholesky", "mixed", "cg"]


@pytest.mark.parametrize("solver", [*DENSE, "primal"])
def test_weighted_fit_with_several_alphas_matches_dense_solve(
    solver, textbook_ridge, rng
):
    X, T = rng.standard_normal((900, 3)), rng.standard_normal((40, 3))
    y = np.sin(X) + rng.standard_normal((900, 3)) + [0, 10, -100]
    weights, alphas = rng.lognormal(size=900), [0.1, 3.0, 0.1]
    kernel = Polynomial(3, 0.3) if solver == "primal" else Matern()
    model = RepresenterRidge(alphas, kernel=kernel, solver=solver).fit(X, y, weights)
    assert model.solver_ == solver
    for j, alpha in enumerate(alphas):
        expected = textbook_ridge(kernel(X), kernel(T, X), y[:, j], alpha, weights)
        assert_allclose(model.predict(T)[:, j], expected, atol=1e-8)
    residuals = y - model.predict(X)
    assert_allclose(model.dual_coef_, weights[:, None] * residuals / alphas, atol=1e-6)


@pytest.mark.parametrize("solver", DENSE)
def test_reference_values(solver):
    X, y = np.array([[0], [0.5], [1.5], [2], [3]]), [1, 2, 0, -1, 0.5]
    model = RepresenterRidge(0.1, kernel=Gaussian(), solver=solver)
    c = model.fit(X, y, [1, 2, 1, 0.5, 1]).dual_coef_
    assert model.intercept_ == pytest.approx(0.582626248405, rel=1e-9)
    assert model.predict([[1]]) == pytest.approx(1.18990353432, rel=1e-9)
    assert c @ Gaussian()(X) @ c == pytest.approx(6.49314588591, rel=1e-9)


@given(
    solver=st.sampled_from(DENSE[1:]),
    family=st.sampled_from([Gaussian, Matern, Laplacian]),
    log_alpha=st.floats(-7, 4),
    log_scale=st.floats(-1.5, 2),
    log_weights=st.sampled_from([0, 1, 6]),
    n=st.integers(1, 400),
    fit_intercept=st.booleans(),
)
def test_iterative_solvers_match_cholesky(
    solver, family, log_alpha, log_scale, log_weights, n, fit_intercept
):
    rng = np.random.default_rng(n)
    X = rng.standard_normal((n + 20, 2))
    y, weights = np.sin(X[:n, 0]) + rng.random(n), 10 ** -(log_weights * rng.random(n))
    model = RepresenterRidge(
        10**log_alpha, kernel=family(10**log_scale), fit_intercept=fit_intercept
    )
    actual, expected = (
        model.set_params(solver=name).fit(X[:n], y, weights).predict(X)
        for name in (solver, "cholesky")
    )
    assert_allclose(actual, expected, atol=1e-6 * max(y.std(), 0.1))


@pytest.mark.parametrize("solver", DENSE)
@pytest.mark.parametrize(
    ("amplitude", "unit"), [(1e-60, 1e150), (1e60, 1e-200), (1, 1e200)]
)
def test_fit_is_equivariant_to_kernel_and_target_scale(solver, amplitude, unit, data):
    expected = (
        RepresenterRidge(0.1, kernel=Matern()).fit(data.X, data.y).predict(data.T)
    )
    model = RepresenterRidge(
        0.1 * amplitude, kernel=amplitude * Matern(), solver=solver
    )
    assert_allclose(
        model.fit(data.X, unit * data.y).predict(data.T) / unit, expected, atol=1e-8
    )
    assert model.solver_ == solver


@pytest.mark.parametrize("solver", DENSE)
def test_constant_targets_are_reproduced_exactly(solver, data):
    y = np.column_stack([data.y, np.zeros(150), np.full(150, 7.0)])
    model = RepresenterRidge(solver=solver).fit(data.X, y)
    assert_allclose(model.predict(data.T)[:, 1:], [[0, 7]] * 50, atol=1e-12)
    assert model.solver_ == solver


def test_mixed_reaches_a_tiny_alpha_on_a_smooth_kernel(textbook_ridge, rng):
    X = rng.standard_normal((1500, 4))
    y, kernel = np.sin(X[:, 0]), sk.Matern(30.0)
    model = RepresenterRidge(1e-9, kernel=kernel, solver="mixed").fit(X, y)
    assert model.solver_ == "mixed"
    expected = textbook_ridge(kernel(X), kernel(X / 2, X), y, 1e-9)
    assert_allclose(model.predict(X / 2), expected, atol=1e-6)


@pytest.mark.parametrize("solver", ["mixed", "cg"])
def test_failed_solver_falls_back_to_cholesky(solver, textbook_ridge, rng):
    X = rng.random((600, 1))
    y, kernel = np.sin(6 * X[:, 0]), sk.RBF(0.01)
    model = RepresenterRidge(1e-9, kernel=kernel, solver=solver).fit(X, y)
    assert model.solver_ == "cholesky"
    expected = textbook_ridge(kernel(X), kernel(X), y, 1e-9)
    assert_allclose(model.predict(X), expected, atol=1e-7)


def test_tol_sets_the_residual(rng):
    X = rng.standard_normal((800, 5))
    y, residuals = np.sin(X[:, 0]), []
    for tol in (1e-3, 1e-10):
        model = RepresenterRidge(0.1, solver="cg", tol=tol).fit(X, y)
        residuals.append(
            np.std(y - model.predict(X) - 0.1 * model.dual_coef_) / y.std()
        )
    assert residuals[1] < 1e-10 < 1e-7 < residuals[0] < 1e-3


@pytest.mark.parametrize(
    ("kernel", "n", "n_targets", "expected"),
    [
        ("rbf", 300, 1, "cholesky"),
        (Laplacian(0.3), 2000, 1, "mixed"),
        (Laplacian(0.3), 2000, 200, "cholesky"),
        ("rbf", 3500, 1, "cg"),
        ("linear", 300, 1, "primal"),
        ("poly", 300, 1, "primal"),
    ],
)
def test_auto_selects_the_expected_solver(kernel, n, n_targets, expected, rng):
    X, y = rng.standard_normal((n, 2)), rng.standard_normal((n, n_targets))
    model = RepresenterRidge(0.01, kernel=kernel).fit(X, y)
    assert model.solver_ == expected
    assert_allclose(y - model.predict(X), 0.01 * model.dual_coef_, atol=1e-8)


@pytest.mark.parametrize("solver", DENSE)
@pytest.mark.parametrize("alpha", [0, 1e-300])
@pytest.mark.parametrize("units", [1, [1, 10, 100]])
@pytest.mark.filterwarnings("ignore:alpha=1e-300")
def test_a_singular_matrix_gives_least_squares(solver, alpha, units, data):
    data.X, data.T = data.X * units, data.T * units
    K, K_new = data.X @ data.X.T, data.T @ data.X.T
    model = RepresenterRidge(
        alpha, kernel="precomputed", solver=solver, fit_intercept=False
    )
    expected = data.T @ np.linalg.lstsq(data.X, data.y, rcond=None)[0]
    assert_allclose(model.fit(K, data.y).predict(K_new), expected, atol=1e-9)


@pytest.mark.parametrize("fit_intercept", [False, True])
def test_zero_kernel_predicts_the_intercept(fit_intercept, data):
    for solver in [*DENSE, "primal"]:
        for alpha in (0, 1):
            model = RepresenterRidge(
                alpha, kernel="linear", solver=solver, fit_intercept=fit_intercept
            )
            predictions = model.fit(0 * data.X, data.y).predict(data.T)
            assert_allclose(predictions, fit_intercept * data.y.mean(), atol=1e-12)


@pytest.mark.parametrize("solver", DENSE)
def test_negligible_weights_match_dropped_samples(solver, data):
    model = RepresenterRidge(0.1, kernel=Matern(), solver=solver)
    weights = np.where(np.arange(150) < 50, 1e-300, 1)
    actual = model.fit(data.X, data.y, weights).predict(data.T)
    assert_allclose(
        actual, model.fit(data.X[50:], data.y[50:]).predict(data.T), atol=1e-8
    )
