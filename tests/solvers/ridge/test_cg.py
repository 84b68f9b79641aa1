"""Conjugate gradients are exact under any preconditioner or approximate product."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skrkhs import RepresenterRidge
from skrkhs.kernels import Gaussian, Laplacian, Matern
from skrkhs.operators import KernelOperator
from skrkhs.solvers.base import RidgeProblem, SolverFailedError
from skrkhs.solvers.ridge import pcg
from skrkhs.solvers.ridge.cg import PreconditionedSystem
from skrkhs.solvers.ridge.vecchia import Vecchia
from skrkhs.spectrum.pivoted_cholesky import PivotedCholesky


def test_vecchia_is_exact_if_all_samples_are_neighbors(rng):
    X, noise = rng.random((500, 2)), 0.01 + rng.random(500)
    F = np.linalg.cholesky(Matern()(X) + 1e-9 * np.eye(500))[:, :3]
    G = Vecchia(KernelOperator(Matern(), X), noise, F)
    assert_allclose(G.factorize(), G.matmul(F), atol=1e-12)
    remainder = Matern()(X) - F @ F.T + np.diag(noise)
    assert_allclose(G.rmatmul(G.matmul(remainder)), np.eye(500), atol=1e-9)


@pytest.mark.parametrize("amplitude", [1e-90, 1e90])
def test_float32_vecchia_factor_is_accurate_at_any_scale(amplitude, rng):
    X, noise = rng.random((300, 2)), amplitude * (0.01 + rng.random(300))
    kernel = amplitude * Matern()
    F = np.linalg.cholesky(kernel(X) + 1e-9 * amplitude * np.eye(300))[:, :3]
    G = Vecchia(KernelOperator(kernel, X), noise, F)
    assert_allclose(G.factorize(np.float32), G.matmul(F), atol=1e-12)
    remainder = kernel(X) - F @ F.T + np.diag(noise)
    assert_allclose(G.rmatmul(G.matmul(remainder)), np.eye(300), atol=1e-4)


@pytest.mark.parametrize(
    ("kernel", "is_float32"), [(Laplacian(), True), (Matern(3.0, nu=2.5), False)]
)
def test_vecchia_factorizes_in_float32_only_if_accurate(kernel, is_float32, rng):
    X, noise = rng.random((300, 4)), np.full(300, 1e-10)
    operator = KernelOperator(kernel, X)
    pivoted = PivotedCholesky(operator, np.ones(300), np.random.RandomState(0))
    pivoted.grow_to_rank(10)
    F = pivoted.factor
    vecchia = Vecchia(operator, noise, F)
    factor = vecchia._factorize_neighborhood(vecchia._groups[-1], True).L
    assert (factor.dtype == np.float32) == is_float32
    vecchia.factorize(np.float32)
    G = vecchia.matmul(np.eye(300))
    remainder = kernel(X) - F @ F.T + np.diag(noise)
    assert_allclose(G @ remainder @ G.T, np.eye(300), atol=1e-3)


@pytest.mark.parametrize("alpha", [1e-6, 0.1])
def test_float32_storage_keeps_the_float64_solution(alpha, rng):
    X = rng.random((1700, 2))
    y = np.sin(5 * X).sum(axis=1) + 0.1 * rng.standard_normal(len(X))
    iterative, direct = (
        RepresenterRidge(alpha, kernel=Gaussian(0.2), trend=[0], solver=solver).fit(
            X, y
        )
        for solver in ("cg", "cholesky")
    )
    assert iterative.solver_ == "cg"
    assert_allclose(iterative.predict(X[:50]), direct.predict(X[:50]), atol=1e-7)


def test_inaccurate_float32_product_is_replaced_by_a_float64_cache(monkeypatch, rng):
    uncached_products = []
    multiply_uncached = KernelOperator._multiply_uncached

    def count_product(operator, V):
        uncached_products.append(V)
        return multiply_uncached(operator, V)

    monkeypatch.setattr(KernelOperator, "_multiply_uncached", count_product)
    monkeypatch.setattr(KernelOperator, "make_float32_product", lambda _: np.array)
    X, y = rng.random((1700, 2)), rng.standard_normal(1700)
    model = RepresenterRidge(0.1, kernel=Gaussian(0.2), solver="cg").fit(X, y)
    assert model.solver_ == "cg"
    assert len(uncached_products) == 1  # the true residual that exposed the error
    assert_allclose(y - model.predict(X), 0.1 * model.dual_coef_, atol=1e-8)


def test_split_triangle_needs_no_uncached_product(monkeypatch, rng):
    monkeypatch.delattr(KernelOperator, "_multiply_uncached")
    systems, solve = [], pcg.solve

    def record_system(*system, **options):
        systems.append(PreconditionedSystem(*system))
        return solve(*system, **options)

    monkeypatch.setattr(pcg, "solve", record_system)
    X, y = rng.standard_normal((1700, 20)), rng.standard_normal(1700)
    model = RepresenterRidge(0.3, kernel=Gaussian(9.0), solver="cg").fit(X, y)
    assert_allclose(y - model.predict(X), 0.3 * model.dual_coef_, atol=1e-9)

    (system,) = systems
    expected = Gaussian(9.0)(system.operator.X) @ y[:, None]
    assert_allclose(system.operator @ y[:, None], expected, rtol=0, atol=1e-12)
    assert 1e-9 < abs(system.approximate_matvec(y[:, None]) - expected).max() < 1e-5


@pytest.mark.parametrize("error", [1e-12, 1e-6, 1e-2, 3])
def test_approximate_matvec_does_not_change_the_solution(error, textbook_ridge, rng):
    X, y = rng.random((300, 2)), rng.standard_normal((300, 2))
    K, E = Matern(0.2)(X), rng.standard_normal((300, 300))
    problem = RidgeProblem(y, np.ones(300), np.ones((300, 1)), np.full(2, 0.3), 1e-10)
    coef, intercept = pcg.solve(
        KernelOperator(Matern(0.2), X),
        problem,
        np.array,
        900,
        (K + error * (E + E.T)).dot,
    )
    assert_allclose(K @ coef + intercept, textbook_ridge(K, K, y, 0.3), atol=1e-8)


def test_pcg_raises_at_max_iter(rng):
    X, y = rng.random((300, 2)), rng.standard_normal((300, 1))
    problem = RidgeProblem(y, np.ones(300), np.ones((300, 1)), np.array([1e-6]), 1e-10)
    with pytest.raises(SolverFailedError):
        pcg.solve(KernelOperator(Matern(), X), problem, np.array, 20)


@pytest.fixture(scope="module")
def field_models():
    """A rough field with a gap, on more samples than 156 MB can factor in float64."""
    rng = np.random.default_rng(0)
    X = rng.random((6500, 2))
    X = X[np.linalg.norm(X - 0.5, axis=1) > 0.1]
    y = np.sin(40 * X).prod(axis=1) + X[:, 0] + 0.1 * rng.standard_normal(len(X))
    T, params = (
        0.35 + 0.2 * rng.random((12, 2)),
        {"kernel": Matern(0.3, 0.5), "trend": [0]},
    )
    exact = RepresenterRidge(0.01, solver="cholesky", **params).fit(X, y)
    memory_limited = RepresenterRidge(
        0.01, solver="cg", max_memory=1.56e8, **params
    ).fit(X, y)
    return T, exact, memory_limited


def test_cg_matches_cholesky_if_the_factor_exceeds_max_memory(field_models):
    T, exact, memory_limited = field_models
    assert memory_limited.solver_ == "cg"
    assert_allclose(memory_limited.predict(T), exact.predict(T), atol=1e-8)


def test_local_posterior_std_is_a_tight_upper_bound(field_models):
    T, exact, memory_limited = field_models
    with pytest.warns(UserWarning, match="upper bounds"):
        bound = memory_limited.predict(T, return_std=True)[1]
    std = exact.predict(T, return_std=True)[1]
    assert (std * (1 - 1e-7) < bound).all()
    assert_allclose(bound, std, rtol=0.01)
    assert memory_limited.predict(T[:1], return_std=True)[1] == pytest.approx(bound[0])
    assert memory_limited.noise_std_ == pytest.approx(exact.noise_std_)
    covariances = (
        m.predict(T[:4], return_cov=True)[1] for m in (memory_limited, exact)
    )
    assert_allclose(*covariances, atol=0.01 * std.max() ** 2)
    row_indices = np.arange(3000, 3010)
    local, exact_posterior = (
        next(m._model.cache["posterior"]._iter_posteriors())[1]
        for m in (memory_limited, exact)
    )
    assert_allclose(
        local.compute_loo_residuals(row_indices)[0],
        exact_posterior.compute_loo_residuals(row_indices)[0],
        rtol=1e-3,
    )


def test_float32_product_matches_dense_product(rng):
    X, V = rng.standard_normal((700, 2)), 1e-60 * rng.standard_normal((700, 2))
    product = KernelOperator(Gaussian(0.1), X).make_float32_product()(V)
    assert_allclose(product, Gaussian(0.1)(X) @ V, atol=1e-65)


def test_sample_limit_error_names_n_components_and_cg(rng):
    X = rng.random((300_001, 4))
    with pytest.raises(MemoryError, match=r"300,000.*n_components.*solver='cg'"):
        RepresenterRidge(max_memory=np.inf).fit(X, X[:, 0])


@pytest.mark.parametrize("seed", range(4))
def test_intercept_is_exact_if_the_search_direction_cancels(seed):
    # K = I, so the direction after the residual replacement is parallel to the first.
    X, y = np.arange(50.0)[:, None], np.random.default_rng(seed).normal(size=(50, 1))
    problem = RidgeProblem(y, np.ones(50), np.ones((50, 1)), np.array([0.1]), 1e-10)
    coef, intercept = pcg.solve(
        KernelOperator(Gaussian(1e-3), X),
        problem,
        precondition=lambda residual: residual / 1.1,
        max_iter=20,
        approximate_matvec=np.zeros_like,
    )
    assert_allclose(intercept, y.mean(), atol=1e-9)
    assert_allclose(coef, (y - y.mean()) / 1.1, atol=1e-9)
