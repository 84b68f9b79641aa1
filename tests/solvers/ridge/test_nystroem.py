import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from skrkhs import RepresenterRidge
from skrkhs._runtime.memory import MemoryBudget
from skrkhs.kernels import Gaussian
from skrkhs.solvers.base import RidgeProblem
from skrkhs.solvers.ridge.driver import solve_on_features

pytestmark = pytest.mark.parametrize(
    "solver", ["auto", "cholesky", "mixed", "cg", "primal"]
)


def test_reference_value_with_a_repeated_landmark(solver):
    model = RepresenterRidge(
        0.1, kernel=Gaussian(), n_components=[[0], [1.5], [3], [0]], solver=solver
    )
    model.fit([[0], [0.5], [1.5], [2], [3]], [1, 2, 0, -1, 0.5], [1, 2, 1, 0.5, 1])
    assert model.predict([[1]]) == pytest.approx(0.720831174447, rel=1e-9)
    assert len(model.X_fit_) == 3


@pytest.mark.parametrize("alpha", [0, [0.01, 1.0]])
@pytest.mark.parametrize("fit_intercept", [False, True])
def test_fit_matches_nystroem_followed_by_ridge(solver, alpha, fit_intercept, rng):
    X, weights = rng.standard_normal((1500, 3)), rng.random(1500)
    y = np.sin(X[:, :2]) + 5
    model = RepresenterRidge(
        alpha, kernel="rbf", n_components=40, solver=solver, fit_intercept=fit_intercept
    ).fit(X, y, weights)
    assert model.X_fit_.shape == (40, 3)
    assert model.dual_coef_.shape == (40, 2)
    Z = Nystroem(n_components=40).fit(model.X_fit_).transform(X)
    ridge = Ridge(np.full(2, alpha), fit_intercept=fit_intercept, solver="svd")
    assert_allclose(model.predict(X), ridge.fit(Z, y, weights).predict(Z), atol=1e-7)


def test_all_samples_as_landmarks_match_the_exact_fit(solver, data):
    exact = RepresenterRidge(0.01).fit(data.X, data.y).predict(data.T)
    for landmarks in (1000, data.X):
        model = RepresenterRidge(0.01, n_components=landmarks, solver=solver)
        assert_allclose(model.fit(data.X, data.y).predict(data.T), exact, atol=1e-7)


def test_landmarks_of_a_precomputed_matrix(solver, data):
    K, K_new = Gaussian()(data.X), Gaussian()(data.T, data.X)
    model = RepresenterRidge(kernel="precomputed", n_components=20, solver=solver)
    landmarks = data.X[np.flatnonzero(model.fit(K, data.y).dual_coef_)]
    features = Nystroem(gamma=0.5, n_components=20).fit(landmarks)
    ridge = Ridge().fit(features.transform(data.X), data.y)
    assert_allclose(
        model.predict(K_new), make_pipeline(features, ridge).predict(data.T), atol=1e-8
    )


def test_fit_is_accurate_under_very_uneven_weights(solver, data, rng):
    weights, model = (
        10 ** rng.uniform(-8, 8, 150),
        RepresenterRidge(1e-6, kernel="laplacian"),
    )
    exact = model.fit(data.X, data.y, weights).predict(data.T)
    model.set_params(n_components=150, solver=solver).fit(data.X, data.y, weights)
    assert_allclose(model.predict(data.T), exact, atol=1e-6)


def solve_in_long_double(A, b):
    """Return A⁻¹b by Gauss-Jordan elimination, for a positive definite A."""
    augmented = np.column_stack([A, b])
    for index in range(len(A)):
        pivot_row = augmented[index] / augmented[index, index]
        augmented -= np.outer(augmented[:, index], pivot_row)
        augmented[index] = pivot_row
    return augmented[:, -1]


@pytest.mark.skipif(np.finfo(np.longdouble).eps > 1e-18, reason="needs long double")
@pytest.mark.parametrize(("alpha", "noise"), [(1e-12, 0), (1e-7, 0.1), (1e-3, 0.1)])
def test_all_samples_as_landmarks_match_long_double(solver, alpha, noise, rng):
    X, X_test = np.split(rng.uniform(-1.5, 1.5, (180, 2)), [150])
    y = np.sin(2 * X[:, 0]) + noise * rng.standard_normal(150)
    differences = np.vstack([X, X_test]).astype(np.longdouble)[:, None] - X
    K, K_test = np.split(np.exp(-(differences**2).sum(axis=2) / 2), [150])
    expected = K_test @ solve_in_long_double(K + alpha * np.eye(150), y)
    model = RepresenterRidge(
        alpha, kernel=Gaussian(), fit_intercept=False, solver=solver
    )
    for landmarks in (150, 1000, X[::-1], np.vstack([X + 5, X])):
        model.set_params(n_components=landmarks).fit(X, y)
        assert_allclose(model.predict(X_test), expected, rtol=0, atol=1e-7 * y.std())


def test_given_landmarks_still_restrict_later_batches(solver, data):
    model = RepresenterRidge(
        1e-8, kernel=Gaussian(), n_components=data.X[:30], solver=solver
    )
    expected = model.fit(data.X, data.y).predict(data.T)
    model.fit(data.X[:30], data.y[:30]).partial_fit(data.X[30:], data.y[30:])
    assert len(model.X_fit_) == 30
    assert_allclose(model.predict(data.T), expected, atol=1e-8)


@pytest.mark.parametrize(
    ("noise", "scale", "is_subtracted"),
    [(0.3, 1.0, True), (1e-7, 1.0, False), (0.3, 1e-160, False), (0.3, 1e160, False)],
)
def test_residual_norm_is_subtracted_only_if_accurate(
    solver, noise, scale, is_subtracted, rng
):
    Z, weights = rng.standard_normal((80, 5)), 0.5 + rng.random(80)
    basis = np.c_[np.ones(80), rng.random(80)]
    y = 3 + Z[:, :2] + noise * rng.standard_normal((80, 2))
    problem = RidgeProblem(scale * y, weights, basis, np.array([1e-9, 1e-2]), 0.0)
    solution = solve_on_features(solver, Z, problem, MemoryBudget(np.inf), False)
    assert (solution.terms is not None) == (is_subtracted and solver != "primal")
    if solution.terms is not None:
        residuals = y - Z @ solution.dual_coef - basis @ solution.basis_coef
        assert_allclose(solution.terms.residual_norm**2, weights @ residuals**2, 1e-11)
