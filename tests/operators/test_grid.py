"""Products, fits and predictions by FFT, against dense matrices."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from skrkhs import RepresenterRidge, RepresenterRidgeCV, _costs
from skrkhs._linalg.grids import detect_grid
from skrkhs._planning import tuning
from skrkhs.expansions.fast import evaluate_by_product
from skrkhs.kernels import Gaussian, Laplacian, Linear, Matern, Periodic
from skrkhs.kernels.expressions import convert_kernel
from skrkhs.kernels.warps import Projected
from skrkhs.operators import KernelOperator, grid_structure
from skrkhs.operators.grid import find_exact_grid_operator
from skrkhs.solvers.ridge import cg, selection, vecchia_grid

SHEARED = Projected(Matern(nu=1.5), np.array([[0.5, 0.4], [0.0, 0.2]]))
SEASONAL = Linear(coef0=0) + Gaussian(90.0) * Periodic(1.0, 7.0) + Matern(2.0, nu=0.5)


@pytest.fixture(autouse=True)
def enable_small_grids(monkeypatch):
    monkeypatch.setattr(_costs, "GRID_MIN_SAMPLES", 10)
    monkeypatch.setattr(_costs, "FAST_PREDICTION_MIN_SAMPLES", 1)
    monkeypatch.setattr(_costs, "STACKED_PREDICTION_NS", 0)
    monkeypatch.setattr(_costs, "FFT_PRODUCT_NS", 1e-3)


def make_grid(shape, hole_fraction=0.2):
    """Return shuffled nodes with unequal spacings and an offset, and the holes."""
    rng = np.random.default_rng(0)
    indices = np.indices(shape).reshape(len(shape), -1).T
    nodes = rng.permutation(indices * np.array([0.7, 0.3, 1.1])[: len(shape)] - 5.3)
    n_holes = int(hole_fraction * len(nodes))
    return nodes[n_holes:], nodes[:n_holes]


def make_targets(X):
    noise = np.random.default_rng(1).standard_normal((len(X), 2))
    return np.sin(X.sum(axis=1))[:, None] + [0.1, 1] * noise + 3


def predict_densely(kernel, alpha, X, y, weights, X_test):
    """Solve the saddle-point system of a fit with an intercept."""
    ones = np.ones((len(X), 1))
    system = np.block([[kernel(X) + np.diag(alpha / weights), ones], [ones.T, 0]])
    solution = np.linalg.solve(system, np.vstack([y, np.zeros(y.shape[1])]))
    return kernel(X_test, X) @ solution[:-1] + solution[-1]


@pytest.mark.parametrize(
    ("kernel", "shape"),
    [
        (SEASONAL, (150,)),
        (SHEARED + 2.0, (13, 16)),
        (Laplacian([1.0, 4.0]), (1, 90)),
        (Matern([1.0, 2.0, 5.0]), (5, 7, 6)),
        (Matern().on([1]) + Linear().on([0]), (4, 50)),
    ],
)
def test_product_equals_dense_product(kernel, shape):
    X, _ = make_grid(shape)
    V = np.random.default_rng(0).standard_normal((len(X), 3))
    source = KernelOperator(convert_kernel(kernel, len(shape)), X)
    expected = kernel(X) @ V
    product = find_exact_grid_operator(source) @ V
    assert_allclose(product, expected, rtol=0, atol=1e-12 * abs(expected).max())


def test_irregular_samples_and_nonstationary_kernels_are_rejected():
    X, _ = make_grid((20, 20))
    assert detect_grid(X, max_lags=39**2).shape == (20, 20)
    assert detect_grid(X, max_lags=39**2 - 1) is None
    assert detect_grid(np.random.default_rng(0).random((400, 2)), 1e4) is None
    assert KernelOperator(Matern() * Linear(), X).grid_structure is None
    assert KernelOperator(Matern().after(np.exp), X).grid_structure is None
    rounded = X.astype(np.float32).astype(float)
    assert not KernelOperator(Matern(), rounded).grid_structure.is_exact
    X[7, 0] += 0.01
    assert detect_grid(X, 1e4) is None


def test_sparse_factor_is_exact_if_all_samples_are_neighbors():
    # Under a Markov kernel, the nearest earlier sample on each side is sufficient.
    X, _ = make_grid((200,), hole_fraction=0)
    noise = np.full(len(X), 1e-12)
    operator = find_exact_grid_operator(KernelOperator(Matern(9.0, nu=0.5), X))
    grid, lag_values = operator.structure.grid, operator.lag_values
    G = vecchia_grid.build_sparse_factor(grid, lag_values, noise).toarray()
    assert_allclose(G @ operator.to_dense() @ G.T, np.eye(len(X)), atol=1e-8)


@pytest.mark.parametrize(
    ("kernel", "shape", "alpha"),
    [
        (SEASONAL, (400,), 0.1),
        (SHEARED, (18, 22), 1e-3),
        (Matern([0.5, 20.0], nu=0.5), (18, 22), 1e-2),
        (Matern([1.0, 2.0, 5.0]), (6, 9, 7), 1e-2),
    ],
)
def test_fit_equals_dense_solve(kernel, shape, alpha, direct_products, monkeypatch):
    monkeypatch.delattr(cg, "_select_preconditioner")  # the sparse one must suffice
    X, holes = make_grid(shape)
    X = np.vstack([X, X[:30]])
    y, weights = make_targets(X), np.random.default_rng(2).uniform(0.1, 9, len(X))
    model = RepresenterRidge(alpha, kernel=kernel, solver="cg").fit(X, y, weights)
    assert not direct_products
    for X_test in holes, holes + 0.0123:
        expected = predict_densely(kernel, alpha, X, y, weights, X_test)
        assert_allclose(model.predict(X_test), expected, rtol=0, atol=1e-7)


def test_general_preconditioner_takes_over(direct_products, monkeypatch):
    monkeypatch.setattr(_costs, "SPARSE_VECCHIA_MAX_ITERATIONS", 2)
    X, holes = make_grid((18, 22))
    y, kernel = make_targets(X), Gaussian(3.0)
    model = RepresenterRidge(0.1, kernel=kernel, solver="cg").fit(X, y)
    assert not direct_products
    expected = predict_densely(kernel, 0.1, X, y, np.ones(len(X)), holes)
    assert_allclose(model.predict(holes), expected, rtol=0, atol=1e-7)


@pytest.mark.parametrize("max_deviation", [1e-9, 1e-3])
@pytest.mark.parametrize("n_rounded", [1, None])
def test_rounded_coordinates_keep_the_accuracy(max_deviation, n_rounded, monkeypatch):
    # At the larger limit, only the check of sampled rows detects the rounding.
    monkeypatch.setattr(grid_structure, "MAX_EXACT_DEVIATION", max_deviation)
    X, holes = make_grid((18, 22))
    X[:n_rounded] += np.random.default_rng(0).uniform(-3e-5, 3e-5, X[:n_rounded].shape)
    y, kernel = make_targets(X), Matern(nu=0.5)
    model = RepresenterRidge(0.01, kernel=kernel, solver="cg").fit(X, y)
    expected = predict_densely(kernel, 0.01, X, y, np.ones(len(X)), holes)
    assert_allclose(model.predict(holes), expected, rtol=0, atol=1e-8)


def test_prediction_uses_the_fft_only_on_the_grid():
    X, holes = make_grid((18, 22))
    coef, kernel = make_targets(X), convert_kernel(SHEARED, 2)
    centers = KernelOperator(kernel, X)
    for X_test in holes, holes + np.array([0.35, 6.0]):
        values = evaluate_by_product(centers, coef, X_test)
        assert_allclose(values, kernel(X_test, X) @ coef, rtol=0, atol=1e-10)
    assert evaluate_by_product(centers, coef, holes + 0.0123) is None


def test_dates_form_a_grid(direct_products):
    frame = pd.DataFrame({"day": pd.bdate_range("2024-01-01", periods=300)})
    y = np.random.default_rng(0).standard_normal(len(frame))
    kernel = Matern(timedelta(days=9)) + Periodic(periodicity=timedelta(days=7))
    model = RepresenterRidge(0.1, kernel=kernel, solver="cg").fit(frame[:250], y[:250])
    assert not direct_products
    predictions = model.predict(frame)
    model.set_params(solver="cholesky").fit(frame[:250], y[:250])
    assert_allclose(predictions, model.predict(frame), rtol=0, atol=1e-8)


def test_sample_limits_apply_only_off_the_grid(monkeypatch):
    monkeypatch.setattr(selection, "MAX_EXACT_SAMPLES", 100)
    monkeypatch.setattr(_costs, "MAX_DENSE_SAMPLES", 100)
    monkeypatch.setattr(_costs, "MAX_PLANAR_SAMPLES", 100)
    monkeypatch.setattr(tuning, "MAX_PLANAR_SAMPLES", 100)
    X, _ = make_grid((12, 14))
    y, scattered = make_targets(X), X + np.random.default_rng(0).random(X.shape)
    assert len(RepresenterRidge(kernel=Matern()).fit(X, y).X_fit_) == len(X)
    with pytest.raises(MemoryError, match="exceeds the limit of 100"):
        RepresenterRidge(kernel=Matern()).fit(scattered, y)
    tuned = RepresenterRidgeCV(optimizer=None)
    assert tuned.fit(X, y).n_components_ is None
    assert tuned.fit(scattered, y).n_components_ is not None
