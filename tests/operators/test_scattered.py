"""Products, fits and predictions by fast summation, against dense matrices."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import factorial
from sklearn.linear_model import Ridge

from skrkhs import RepresenterRidge, RepresenterRidgeCV, _costs
from skrkhs._data.lazy import LazySamples
from skrkhs._linalg.neighbors import find_earlier_neighbors
from skrkhs._planning import tuning
from skrkhs.expansions import KernelExpansion
from skrkhs.expansions.fast import MultipoleExpansion
from skrkhs.kernels import Gaussian, Laplacian, Linear, Matern, Periodic, Wendland
from skrkhs.kernels.expressions import convert_kernel
from skrkhs.kernels.warps import Projected
from skrkhs.operators import KernelOperator, scattered
from skrkhs.operators.incremental import IncrementalKernelOperator
from skrkhs.operators.multipole import tree
from skrkhs.operators.registry import find_fast_operator
from skrkhs.solvers.ridge import cg, selection, vecchia_scattered

SHEARED = Projected(Matern(nu=1.5), np.array([[9.0, 4.0], [0.0, 2.0]]))
SPATIAL = 0.5 * SHEARED + Matern(0.5, nu=0.5) * 2 + Linear()
SEASONAL = Matern(0.5, nu=0.5) * Periodic(2.0, 0.7).on([1]) + Wendland(0.1, 0)


@pytest.fixture(autouse=True)
def enable_small_summations(monkeypatch):
    for name in "SCATTERED_MIN_SAMPLES", "SCATTERED_MIN_SAMPLES_3D", "GRID_MIN_SAMPLES":
        monkeypatch.setattr(_costs, name, 10)
    monkeypatch.setattr(_costs, "FAST_PREDICTION_MIN_SAMPLES", 1)
    monkeypatch.setattr(_costs, "MULTIPOLE_QUERY_MIN_CENTERS", 10)
    monkeypatch.setattr(_costs, "STACKED_PREDICTION_NS", 0)
    monkeypatch.setattr(_costs, "SCAN_NS", 1e-3)


@pytest.fixture
def unlimited_entries(monkeypatch):
    """Accept a summation that saves no time at the size of a test."""
    monkeypatch.setattr(_costs, "MULTIPOLE_MAX_EXTRA_FRACTION", np.inf)


@pytest.fixture
def small_boxes(monkeypatch):
    """Make interpolation appear so cheap that few samples give a deep tree."""
    monkeypatch.setattr(tree.Level, "estimate_pair_cost", lambda _: 40)


def make_samples(n_features, n_samples=600):
    """Return uniform samples, a cluster within a cluster, duplicates and an outlier."""
    rng = np.random.default_rng(0)
    X = rng.random((n_samples, n_features))
    X[:150] = 0.3 + 0.02 * rng.standard_normal((150, n_features))
    X[:40] = 0.31 + 1e-4 * rng.standard_normal((40, n_features))
    X[200:205], X[-1] = X[205], 40
    return X


def make_operator(kernel, X):
    return KernelOperator(convert_kernel(kernel, X.shape[1]), X)


@pytest.mark.parametrize(
    ("kernel", "n_features"),
    [
        (SPATIAL, 2),
        (Gaussian([0.1, np.inf, 0.3]), 3),
        (Matern(0.2, nu=0.8), 1),
        (Matern(0.2, nu=2.5).on([1]) + Laplacian(0.3).on([0]), 2),
        (Laplacian([0.5, 2.0]), 2),
        (Laplacian(0.4), 3),
        (Matern([0.1, 0.3]) * (Gaussian([0.5, 1.5]) + Matern([1, 3], nu=0.5)), 2),
        ((Matern(0.3).on([1]) * Gaussian().on([1])) ** 2, 2),
        ((0.5 * Matern(0.3)).exp().normalized(), 1),
        (Gaussian(20.0).on([1]) * Gaussian([9.0, 3.0]).on([1, 0]), 2),
        (Periodic(0.7, 0.1) * Matern(0.3) + Periodic(1.0, 0.3), 1),
        (Wendland(0.2) * Matern(), 3),
    ],
)
def test_product_equals_dense_product(
    kernel, n_features, small_boxes, unlimited_entries, rng
):
    X, V = make_samples(n_features), rng.standard_normal((600, 2))
    product = find_fast_operator(make_operator(kernel, X)) @ V
    assert_allclose(product, kernel(X) @ V, rtol=1e-13, atol=2e-11)


def test_product_on_the_sphere_has_the_requested_accuracy(small_boxes, rng):
    X, V = rng.uniform(-90, 90, (900, 2)) * [1, 2], rng.standard_normal((900, 5))
    X[:50, 0] = 90  # distinct samples at one pole
    kernel = Matern(3000.0).on_sphere([0, 1])
    source = make_operator(kernel, X)
    operator = scattered.ScatteredKernelOperator(
        source, source.scattered_structure, 1e-5
    )
    product = operator @ V
    errors = np.sqrt(np.mean((product - kernel(X) @ V) ** 2, axis=0))
    assert (errors > 1e-9).all()
    assert (errors < 2e-5 * len(X) ** 0.5).all()  # both boxes are interpolated
    assert_allclose(operator.estimate_error(V, product), errors, rtol=0.6)


def test_small_increment_needs_no_exact_product(small_boxes, rng):
    X, V, kernel = make_samples(1), rng.standard_normal((600, 2)), Gaussian(0.1)
    exact_operator = find_fast_operator(make_operator(kernel, X))
    operator, K = IncrementalKernelOperator(exact_operator), kernel(X)
    for vectors in 0.5 * V, V:
        assert_allclose(operator @ vectors, K @ vectors, rtol=0, atol=1e-11)
    exact_operator.matmat = None
    V[:, 0] += 1e-7 * rng.standard_normal(600)
    assert_allclose(operator @ V, K @ V, rtol=0, atol=1e-11)


def test_anisotropic_cusps_widen_the_near_field(unlimited_entries, small_boxes, rng):
    X, V = rng.random((4000, 2)), rng.standard_normal((4000, 1))
    kernel = Matern([3, 1], nu=0.5) * Matern([1, 3], nu=0.5)
    source = make_operator(kernel, X)
    structure = source.scattered_structure
    assert structure.box_kernels[0].max_adjacent_offset > 1
    product = scattered.ScatteredKernelOperator(source, structure, 1e-6) @ V
    assert_allclose(product[:50], kernel(X[:50], X) @ V, rtol=0, atol=5e-4)


def test_kernel_evaluations_grow_linearly(rng):
    (kernel,) = make_operator(Matern(), make_samples(2)).scattered_structure.box_kernels
    counts = []
    for n_samples in 5000, 20_000:
        boxes = tree.build_tree(rng.random((n_samples, 2)), kernel, 1e-8)
        counts.append(np.diff(boxes.list_direct_blocks()).prod(axis=0).sum())
    assert counts[1] < 5 * counts[0]


@pytest.mark.parametrize(
    ("kernel", "n_features"),
    [
        (Wendland(), 2),
        (Matern(), 4),
        (Matern() * Linear(), 2),
        (Periodic(1.0, 0.3) * Periodic(1.0, 0.5), 1),
        (Periodic(1.0, 1e-3) * Matern(), 1),
        (Matern().on([0]) * Gaussian().on([1]), 2),
        (Matern().after(np.sin) * Gaussian().after(np.cos), 2),
        (Laplacian() * Gaussian(), 2),
        ((Matern() + Linear()).normalized(), 2),
    ],
)
def test_unsupported_kernels_are_rejected(kernel, n_features):
    assert find_fast_operator(make_operator(kernel, make_samples(n_features))) is None


def test_neighbors_form_an_acyclic_graph(rng):
    indices, sizes = find_earlier_neighbors(np.sort(rng.random((200, 1)), axis=0), 8)
    adjacency = np.zeros((200, 200))
    for sample, (members, size) in enumerate(zip(indices, sizes, strict=True)):
        assert members[size - 1] == sample
        adjacency[sample, members[: size - 1]] = 1
    assert not np.linalg.matrix_power(adjacency, 200).any()
    assert sizes.mean() > 7


@pytest.mark.parametrize(
    ("kernel", "alpha"), [(Matern(0.3, nu=0.5), 1e-3), (Matern(nu=2.5), 0.1)]
)
def test_preconditioner_is_accurate_at_any_noise(kernel, alpha, rng):
    X, noise = rng.random((500, 2)), alpha * rng.uniform(0.5, 2, 500)
    terms = make_operator(kernel, X).scattered_structure.terms
    whitening = vecchia_scattered.build_whitening(terms, noise)
    H = whitening.apply_factor(np.eye(len(X)))
    assert_allclose(whitening.apply_transpose(np.eye(len(X))), H.T, atol=1e-10)
    assert np.linalg.cond(H @ (kernel(X) + np.diag(noise)) @ H.T, 2) < 2.5


def test_weights_of_correlated_neighbors_sum_to_one(rng):
    X, noise = rng.random((2000, 2)), np.full(2000, 1e-4)
    terms = make_operator(Matern(nu=0.5), X).scattered_structure.terms
    whitened = vecchia_scattered.build_whitening(terms, noise).apply_factor(
        np.ones(2000)
    )
    K = Matern(nu=0.5)(X[:300]) + np.diag(noise[:300])
    precision = np.linalg.solve(K, np.ones(300)).sum()  # 1ᵀK⁻¹1 has nearly converged
    assert 0.5 * precision < whitened @ whitened < 1.05 * precision


def test_periodic_term_is_preconditioned_by_a_low_rank_factor(unlimited_entries, rng):
    X, periodic = rng.random((300, 2)), Periodic(0.5, 0.01).on([0])
    terms = make_operator(Matern() + periodic, X).scattered_structure.terms
    noise = np.full(len(X), 1e-3)
    (local_term,), (F,) = vecchia_scattered.factorize_periodic_terms(terms, noise)
    assert local_term is terms[0]
    assert_allclose(F @ F.T, periodic(X), atol=1e-4)


def test_cell_excludes_the_outliers_that_its_pivots_miss(rng):
    X, noise = 1e-4 * rng.random((300, 2)), np.full(300, 0.01)
    X[:3] += [[0.5, 0], [0.51, 0], [0, 0.5]]
    terms = make_operator(Matern(nu=0.5), X).scattered_structure.terms
    pivots, L = np.array([7]), np.ones((1, 1))
    cell = vecchia_scattered._compress_cell(terms, noise, np.arange(300), pivots, L)
    assert cell.indices.tolist() == list(range(3, 300))


@pytest.mark.parametrize(
    ("kernel", "alpha"),
    [(SPATIAL, 0.01), (Gaussian(0.3), 1.0), (Laplacian(), 0.1), (SEASONAL, 0.1)],
)
def test_fit_equals_dense_solve(
    kernel, alpha, unlimited_entries, direct_products, monkeypatch, rng
):
    monkeypatch.delattr(cg, "_select_preconditioner")  # the sparse one must suffice
    X, X_test = make_samples(2), rng.uniform(-0.5, 1.5, (50, 2))
    y = np.sin(9 * X) + 0.1 * rng.standard_normal(X.shape)
    weights = rng.uniform(0.1, 9, len(X))
    model = RepresenterRidge(alpha, kernel=kernel, solver="cg").fit(X, y, weights)
    predictions = model.predict(X_test)
    assert not direct_products
    model.set_params(solver="cholesky").fit(X, y, weights)
    expected = kernel(X_test, model.X_fit_) @ model.dual_coef_ + model.intercept_
    assert_allclose(predictions, expected, rtol=0, atol=1e-7)


@pytest.mark.parametrize(("length_scale", "alpha"), [(1e3, 1e-6), (2.0, 1e-6)])
def test_large_coefficients_leave_predictions_accurate(length_scale, alpha, rng):
    X = rng.random((6000, 2))
    X[:1000], X[1000:1020] = 0.3 + 0.01 * X[:1000], X[1020]
    y = np.sin(6 * X[:, 0]) + rng.standard_normal(len(X))
    model = RepresenterRidge(alpha, kernel=Gaussian(length_scale)).fit(X, y)

    # The Taylor features of the kernel give a least-squares problem that is stable.
    Z, powers = (X - 0.5) / length_scale, np.arange(9)
    factors = np.exp(-(Z**2) / 2)[..., None] * Z[..., None] ** powers
    factors /= np.sqrt(factorial(powers))
    features = (factors[:, 0, :, None] * factors[:, 1, None]).reshape(len(X), -1)
    expected = Ridge(alpha, solver="svd").fit(features, y).predict(features[::20])
    assert_allclose(model.predict(X[::20]), expected, rtol=0, atol=4e-7 * y.std())


def test_tighter_summation_avoids_direct_products(
    small_boxes, direct_products, monkeypatch, rng
):
    monkeypatch.setitem(scattered.EXACT_TOLERANCES, 1, 1e8)
    X, y, kernel = rng.random((400, 1)), rng.standard_normal(400), Gaussian(0.1)
    model = RepresenterRidge(0.1, kernel=kernel, solver="cg").fit(X, y)
    predictions = model.predict(X)
    assert not direct_products
    assert model._model.functions._multipole_expansion.is_accurate
    expected = model.set_params(solver="cholesky").fit(X, y).dual_coef_
    assert_allclose(predictions, y - 0.1 * expected, rtol=0, atol=1e-8)


def test_inaccurate_summation_is_detected(
    small_boxes, direct_products, monkeypatch, rng
):
    monkeypatch.setitem(scattered.EXACT_TOLERANCES, 2, 1e8)
    monkeypatch.setitem(scattered.MIN_TOLERANCES, 2, 1e9)
    X, y, kernel = rng.random((400, 2)), rng.standard_normal(400), Matern(nu=0.5)
    model = RepresenterRidge(0.1, kernel=kernel, solver="cg").fit(X, y)
    assert direct_products
    fitted = kernel(X) @ model.dual_coef_ + model.intercept_
    assert_allclose(y - fitted, 0.1 * model.dual_coef_, atol=1e-9)
    expansion = model._model.functions
    assert_allclose(expansion(X)[:, 0], kernel(X) @ model.dual_coef_, atol=1e-11)
    assert not expansion._multipole_expansion.is_accurate


@pytest.mark.parametrize("kernel", [SPATIAL, Gaussian(0.05), SEASONAL])
def test_multipole_expansion_is_accurate_everywhere(
    kernel, small_boxes, unlimited_entries, rng
):
    X, coef = make_samples(2), rng.standard_normal((600, 2))
    expansion = MultipoleExpansion(make_operator(kernel, X), coef)
    assert expansion.is_accurate
    scales = np.geomspace(1e-5, 1e3, 300)[:, None]
    X_test = np.vstack([X[::9], 0.31 + scales * rng.standard_normal((300, 2))])
    expected = kernel(X_test, X) @ coef
    assert_allclose(expansion(X_test), expected, rtol=1e-12, atol=1e-10)
    assert_allclose(expansion(X_test[:1]), expected[:1], rtol=1e-12, atol=1e-10)


@pytest.mark.parametrize("kernel", [Matern(0.3), Laplacian(0.3)])
def test_predictions_read_no_row_of_the_kernel(kernel, monkeypatch, rng):
    monkeypatch.delattr(KernelExpansion, "fill_values")
    monkeypatch.setattr(KernelExpansion, "__abstractmethods__", frozenset())
    X, coef = make_samples(2), rng.standard_normal((600, 1))
    expansion = KernelExpansion(convert_kernel(kernel, 2), X, coef)
    X_test = rng.random((30, 2), np.float32)
    expected = kernel(X_test.astype(float), X) @ coef
    assert_allclose(expansion(LazySamples(X_test)), expected, atol=1e-10)
    assert_allclose(pickle.loads(pickle.dumps(expansion))(X_test), expected, atol=1e-10)


def test_sample_limits_apply_only_to_quadratic_fits(monkeypatch):
    monkeypatch.setattr(selection, "MAX_EXACT_SAMPLES", 100)
    monkeypatch.setattr(_costs, "MAX_DENSE_SAMPLES", 100)
    monkeypatch.setattr(_costs, "MAX_PLANAR_SAMPLES", 100)
    monkeypatch.setattr(tuning, "MAX_PLANAR_SAMPLES", 100)
    X = np.random.default_rng(0).random((150, 2))
    y, unsupported = X[:, 0], Matern() * Linear()
    assert len(RepresenterRidge().fit(X, y).X_fit_) == len(X)
    with pytest.raises(MemoryError, match="exceeds the limit of 100"):
        RepresenterRidge(kernel=unsupported).fit(X, y)
    tuned = RepresenterRidgeCV(optimizer=None)
    assert tuned.fit(X, y).n_components_ is None
    assert tuned.set_params(kernel=unsupported).fit(X, y).n_components_ is not None


def test_product_resolves_a_kernel_far_narrower_than_the_samples(rng):
    X, V = rng.random((300, 2)), rng.standard_normal((300, 1))
    X[0] = 9999
    product = find_fast_operator(make_operator(Matern(0.05), X)) @ V
    assert_allclose(product, Matern(0.05)(X) @ V, atol=1e-8)
