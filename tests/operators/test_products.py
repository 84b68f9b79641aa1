"""Kernel matrix products agree with dense ones, and are selected by their cost."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skrkhs import RepresenterRidge
from skrkhs._runtime.memory import MemoryBudget
from skrkhs.kernels import Gaussian
from skrkhs.operators import (
    DistributedKernelOperator,
    KernelOperator,
    ProductCost,
    RectangularKernelOperator,
    registry,
    tiled,
)
from skrkhs.operators.cached import Float32KernelOperator
from skrkhs.solvers.base import RidgeProblem
from skrkhs.solvers.ridge.products import MatvecPlan


class SmallTileGaussian(Gaussian):
    """A kernel for which a few dozen samples already span many tiles."""

    tile_size = 64


def plan_products(operator, max_bytes=np.inf, max_matvecs=100.0):
    n_samples = len(operator)
    ones = np.ones((n_samples, 1))
    problem = RidgeProblem(ones, ones[:, 0], ones, np.ones(1), 1e-10)
    return MatvecPlan(operator, problem, MemoryBudget(max_bytes), 0.0, max_matvecs)


@pytest.fixture
def tile_shapes(monkeypatch):
    """Record the shape of each tile that is multiplied."""
    shapes = []
    multiply_tile = tiled.multiply_tile

    def record_tile(kernel, A, B, V, U=None):
        shapes.append((len(A), len(B)))
        return multiply_tile(kernel, A, B, V, U)

    monkeypatch.setattr(tiled, "multiply_tile", record_tile)
    return shapes


@pytest.mark.parametrize("n_vectors", [1, 3])
@pytest.mark.parametrize("n_samples", [1, 8, 45])
def test_products_match_dense_products(n_samples, n_vectors, rng):
    X, X_test = rng.random((n_samples, 2)), rng.random((21, 2))
    V = rng.standard_normal((n_samples, n_vectors))
    kernel = SmallTileGaussian()
    operator = KernelOperator(kernel, X)
    expected = Gaussian()(X) @ V
    assert_allclose(operator @ V, expected, atol=1e-13)

    row_indices = np.arange(0, n_samples, 4)
    actual = operator.matmat_rows(row_indices, V)
    assert_allclose(actual, expected[row_indices], atol=1e-13)

    actual = operator.take_rows(row_indices) @ V[row_indices]
    assert_allclose(actual, Gaussian()(X[row_indices]) @ V[row_indices], atol=1e-13)

    test_inputs = kernel.prepare_inputs(X_test, reference=operator.inputs)
    rectangular = RectangularKernelOperator(kernel, test_inputs, operator.inputs)
    assert_allclose(rectangular @ V, Gaussian()(X_test, X) @ V, atol=1e-13)


def test_symmetric_product_evaluates_one_triangle(tile_shapes, rng):
    operator = KernelOperator(SmallTileGaussian(), rng.random((40, 2)))
    operator @ np.ones((40, 1))
    assert tile_shapes == [(8, 8)] * (5 * 6 // 2)


def test_prediction_uses_the_same_tile_function(tile_shapes, data):
    model = RepresenterRidge(kernel=Gaussian(), solver="cholesky").fit(data.X, data.y)
    tile_shapes.clear()
    model.predict(data.T)
    assert tile_shapes == [(len(data.T), len(data.X))]


def test_cached_triangle_is_reused_by_a_factorization(rng):
    n_entries = []

    class CountingGaussian(Gaussian):
        def compute_block(self, A, B):
            n_entries.append(len(A) * len(B))
            return super().compute_block(A, B)

    X, V = rng.random((100, 2)), rng.standard_normal((100, 2))
    operator = KernelOperator(CountingGaussian(), X)
    products = plan_products(operator)
    assert products.step_cost == pytest.approx(1)
    assert products.prepare_matvec(np.copy, 0.0) is None
    assert operator.is_cached

    n_entries.clear()
    assert_allclose(operator @ V, Gaussian()(X) @ V, atol=1e-12)
    operator.cache_within_budget(MemoryBudget(np.inf), 0.0)
    operator.to_packed(np.float32)
    assert_allclose(operator.to_packed(np.float64) @ V, Gaussian()(X) @ V, atol=1e-12)
    assert not n_entries
    assert not operator.is_cached


def test_selection_follows_the_memory_budget_and_the_accuracy(rng):
    X, V = rng.random((300, 2)), rng.standard_normal((300, 1))
    operator = KernelOperator(Gaussian(), X)
    float32_bytes = operator.estimate_memory(np.float32)

    products = plan_products(operator, max_bytes=float32_bytes + 1)
    matmat = products.prepare_matvec(np.copy, 0.0)
    assert type(matmat.__self__) is Float32KernelOperator
    assert_allclose(matmat(V), Gaussian()(X) @ V, atol=1e-4)
    assert products.prepare_matvec(lambda y: 1e8 * y, 0.0) is None
    assert products.prepare_matvec(np.copy, 1000.0) is None

    products = plan_products(operator, max_bytes=float32_bytes - 1)
    assert products.step_cost == pytest.approx(1 + 5 + 2 / 4)
    assert products.prepare_matvec(np.copy, 0.0) is None
    assert not operator.is_cached


@pytest.mark.parametrize(
    ("speedup", "max_matvecs", "expected_is_stored"),
    [(1, 100.0, True), (1, np.inf, False), (20, 100.0, False)],
)
def test_distributed_product_is_selected_if_faster_or_without_time_limit(
    speedup, max_matvecs, expected_is_stored, rng
):
    pytest.importorskip("distributed")
    operator = DistributedKernelOperator(Gaussian(), rng.random((50, 2)))
    operator.speedup = speedup
    products = plan_products(operator, max_matvecs=max_matvecs)
    assert products.prepare_matvec(np.copy, 0.0) is None
    assert operator.is_cached == expected_is_stored


@pytest.mark.parametrize(("time_ns", "expected_is_used"), [(1e3, True), (1e12, False)])
def test_registered_operator_is_used_if_cheapest(time_ns, expected_is_used, data):
    product_shapes = []

    class DenseKernelOperator(KernelOperator):
        def estimate_cost(self, request):
            return ProductCost(is_quadratic=True, time_ns=time_ns)

        def matmat(self, V):
            product_shapes.append(V.shape)
            return self.to_dense() @ V

    model = RepresenterRidge(kernel=Gaussian(), solver="cholesky")
    expected = model.fit(data.X, data.y).predict(data.T)
    registry.OPERATOR_TYPES.append(DenseKernelOperator)
    try:
        model.set_params(solver="cg").fit(data.X, data.y)
    finally:
        registry.OPERATOR_TYPES.remove(DenseKernelOperator)
    assert model.solver_ == "cg"
    assert bool(product_shapes) == expected_is_used
    assert_allclose(model.predict(data.T), expected, atol=1e-7)
