"""The compiled loops agree with the array path at rounding level."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from skrkhs import RKHSFunction
from skrkhs._arrays import distances
from skrkhs._compiled.elementary import exp
from skrkhs._compiled.profile import Profile
from skrkhs._compiled.tiles import MetricTile
from skrkhs._runtime.workload import declare_workload
from skrkhs.kernels import (
    Anova,
    Cauchy,
    Gaussian,
    Hamming,
    Laplacian,
    Linear,
    Matern,
    Periodic,
    RationalQuadratic,
    Wendland,
)
from skrkhs.kernels.expressions import convert_kernel
from skrkhs.kernels.profiles import MATERN_FORMULAS, decay
from skrkhs.operators import KernelOperator
from skrkhs.operators.tiled import multiply_tile

LARGE_WORKLOAD = 10**9
N_FEATURES = 6
SCALES = np.array([0.7, 1.3, 3.0, np.inf, 2.1, 5.0])
WEIGHTS = np.array([0.3, 1.0, 0.0, 0.5, 0.9, 1e-4])
RADIAL_KERNELS = [
    Gaussian(SCALES),
    *(Matern(SCALES, nu=nu) for nu in (0.5, 1.5, 2.5, np.inf)),
    Cauchy(SCALES),
    *(RationalQuadratic(SCALES, alpha=alpha) for alpha in (1e-3, 1.7, 1e9)),
    *(Wendland(4 * SCALES, smoothness=q) for q in (0, 1, 2)),
]
KERNELS = [
    *RADIAL_KERNELS,
    Laplacian(SCALES),
    Laplacian(2.5),
    Anova(SCALES, WEIGHTS),
    Anova(1.7, 0.4),
    Periodic(SCALES, periodicity=3.0),
    2 * (Gaussian(SCALES) + Anova() * 3) * Laplacian().on([0, 2]),
]


def make_samples(rng, case="normal", n_features=N_FEATURES):
    """Return 37 and 300 samples, which include equal samples and tied values."""
    X = rng.standard_normal((337, n_features))
    X[:, 1] = X[:, 1].round()
    if case == "offset":
        X += 1e9
    elif case == "small":
        X *= 1e-9
    elif case == "tiny":
        X *= 1e-170
    elif case == "wide":
        X *= 10.0 ** rng.uniform(-6, 3, (len(X), 1))
    elif case == "huge":
        X[::7, 0] = 1e200 * np.sign(X[::7, 0])
    X[40:45] = X[:5]
    return X[:37], X[37:]


def prepare_pair(kernel, X, Y):
    kernel = convert_kernel(kernel, X.shape[1])
    B = kernel.prepare_inputs(Y)
    return kernel, kernel.prepare_inputs(X, B), B


def assert_paths_agree(compute, rtol=1e-11, atol=1e-13):
    expected = compute()
    with declare_workload(LARGE_WORKLOAD):
        actual = compute()
    assert np.isfinite(actual).all()
    assert_allclose(actual, expected, rtol=rtol, atol=atol)


@pytest.mark.parametrize("case", ["normal", "offset", "tiny", "wide", "huge"])
@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_values_match_array_path(kernel, case, rng):
    kernel, A, B = prepare_pair(kernel, *make_samples(rng, case))
    assert kernel.compile_block(A, B) is None
    with declare_workload(LARGE_WORKLOAD):
        assert kernel.compile_block(A, B) is not None
    assert_paths_agree(lambda: kernel.compute_block(A, B))
    assert_paths_agree(lambda: kernel.compute_block(B, A[:3]))


@pytest.mark.parametrize("case", ["normal", "offset", "wide"])
@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
def test_gradients_match_array_path(kernel, case, rng):
    kernel, A, B = prepare_pair(kernel, *make_samples(rng, case))
    M = rng.standard_normal((len(A), len(B)))
    assert_paths_agree(lambda: kernel.compute_theta_vjp(A, B, M), 1e-9, 1e-10)
    assert_paths_agree(lambda: kernel.compute_input_vjp(A, B, M), 1e-9, 1e-10)


@pytest.mark.parametrize("case", ["normal", "offset", "small", "wide", "huge"])
def test_anova_adjoint_matches_array_path(case, rng):
    kernel, A, B = prepare_pair(Anova(SCALES, WEIGHTS), *make_samples(rng, case))
    MK = rng.standard_normal((len(A), len(B))) * kernel.compute_block(A, B)
    assert_paths_agree(
        lambda: np.vstack(kernel.compute_input_and_weight_vjps(A, B, MK)), 1e-10, 1e-12
    )


@pytest.mark.parametrize("length_scale", [2.0, SCALES])
def test_hamming_matches_array_path(length_scale, rng):
    X = rng.choice(["a", "b", "c"], (300, N_FEATURES)).astype(object)
    kernel, A, B = prepare_pair(Hamming(length_scale), X[:37], X)
    M = rng.standard_normal((len(A), len(B)))
    assert_paths_agree(lambda: kernel.compute_block(A, B))
    assert_paths_agree(lambda: kernel.compute_theta_vjp(A, B, M))


@pytest.mark.parametrize(
    "length_scale", [[1, 0.5, np.inf], [1e-300, 1e-5, 2], [1 / 240] * 3], ids=str
)
def test_hamming_has_no_subnormal_values(length_scale, rng):
    X = rng.integers(0, 2, (40, 3))
    kernel, A, B = prepare_pair(Hamming(length_scale), X, X)
    with declare_workload(LARGE_WORKLOAD):
        K = kernel.compute_block(A, B)
    expected = np.exp(-((X[:, None] != X) / length_scale).sum(axis=2))
    assert_allclose(K, expected, rtol=1e-13, atol=1e-149)
    assert K[K > 0].min() > 1e-150


@pytest.mark.parametrize("n_columns", [5, 300])
def test_feature_products_share_the_loop_of_their_cofactor(n_columns, rng):
    X, Y = make_samples(rng)
    Y = Y[:n_columns]
    differences = abs(X[:, None] - Y)
    scales = [1, 1e-3, 2]  # the second feature needs an exponential for each pair
    expected = 6 * np.exp(-(differences**2).sum(axis=2) / 2)
    expected *= np.exp(-(differences[..., 1] > 0).astype(float) / 4)
    expected *= (0.7 + 0.3 * np.exp(-differences[..., :3] / scales)).prod(axis=2)
    anova = 3 * Anova(scales, 0.3).on([0, 1, 2])
    kernel, A, B = prepare_pair(2 * Hamming(4.0).on([1]) * Gaussian() * anova, X, Y)
    with declare_workload(LARGE_WORKLOAD):
        tile = kernel.compile_block(A, B)
    assert len(tile.factors) == 3
    assert_allclose(tile.to_dense(), expected, rtol=1e-12)
    assert_allclose(tile.matmat(Y[:, :2])[0], expected @ Y[:, :2], atol=1e-12)
    for order in "CF":
        total = np.ones(expected.shape, order=order)
        tile.add_into(total)
        assert_allclose(total, 1 + expected, rtol=1e-12)


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize(
    "kernel",
    [Gaussian(5.0), Matern(5.0, nu=0.5), Matern(5.0, nu=2.5), Laplacian(9.0)],
    ids=repr,
)
def test_many_features_match_array_path(kernel, is_sparse, rng):
    X, Y = make_samples(rng, n_features=200)
    X, Y = (Z * (abs(Z) > 2.5) for Z in (X, Y))
    if is_sparse:
        X, Y = sparse.csr_array(X), sparse.csr_array(Y)
    kernel, A, B = prepare_pair(kernel, X, Y)
    assert_paths_agree(lambda: kernel.compute_block(A, B))


@pytest.mark.parametrize("n_vectors", [1, 3, 9])
@pytest.mark.parametrize(
    "kernel", [Gaussian(), Gaussian() + 2 * Anova(), KERNELS[-1], Gaussian() + Linear()]
)
def test_fused_products_match_dense_products(kernel, n_vectors, rng):
    kernel, A, B = prepare_pair(kernel, *make_samples(rng))
    K = kernel.compute_block(A, B)
    V, U = (rng.standard_normal((len(inputs), n_vectors)) for inputs in (B, A))
    with declare_workload(LARGE_WORKLOAD):
        product, transposed_product = multiply_tile(kernel, A, B, V, U)
        assert multiply_tile(kernel, A, B, V)[1] is None
    assert_allclose(product, K @ V, atol=1e-11)
    assert_allclose(transposed_product, K.T @ U, atol=1e-11)


@pytest.mark.parametrize("case", ["normal", "offset", "wide", "huge"])
@pytest.mark.parametrize("kernel", [Gaussian(SCALES), 1e12 * Gaussian(), Anova()])
def test_float32_operator_has_float32_accuracy(kernel, case, rng):
    _, X = make_samples(rng, case)
    operator = KernelOperator(convert_kernel(kernel, N_FEATURES), X)
    expected = operator.to_dense()
    with declare_workload(LARGE_WORKLOAD):
        actual = operator.make_float32_product()(np.eye(len(X)))
    assert_allclose(actual, expected, rtol=0, atol=1e-6 * expected.max())


def test_equal_samples_have_exact_values(rng):
    _, X = make_samples(rng, "offset")
    for kernel in [*RADIAL_KERNELS, Laplacian(SCALES)]:
        kernel, A, B = prepare_pair(kernel, X, X)
        with declare_workload(LARGE_WORKLOAD):
            K = kernel.compute_block(A, B)
        assert_array_equal(K.diagonal(), 1)
        assert_array_equal(K, K.T)


def test_slices_inherit_the_choice_of_path(rng):
    kernel = Gaussian()
    inputs = kernel.prepare_inputs(rng.standard_normal((2000, 2)))
    assert isinstance(kernel.compile_block(inputs[:5], inputs[:5]), MetricTile)
    query = kernel.prepare_inputs(np.zeros((1, 2)), inputs)
    with declare_workload(LARGE_WORKLOAD):
        assert kernel.compile_block(query, inputs) is None


def test_subclass_with_another_profile_is_not_compiled(rng):
    class DoubledGaussian(Gaussian):
        def profile(self, squares):
            return 2 * super().profile(squares)

    X, Y = make_samples(rng)
    kernel, A, B = prepare_pair(3 * DoubledGaussian(), X, Y)
    expected = 6 * Gaussian()(X, Y)
    with declare_workload(LARGE_WORKLOAD):
        assert kernel.compile_block(A, B) is None
        assert_allclose(kernel.compute_block(A, B), expected, atol=1e-12)


def test_overflowing_distances_give_zero():
    X = np.tile([[1e200], [-1e200]], (20, 1))
    for kernel in (Gaussian(2.0), Matern(2.0, nu=2.5), Laplacian(2.0), Wendland(2.0)):
        inputs = kernel.prepare_inputs(X)
        with declare_workload(LARGE_WORKLOAD):
            assert_array_equal(kernel.compute_block(inputs, inputs), X == X.T)


@pytest.mark.parametrize("formula", [exp, *MATERN_FORMULAS.values()])
def test_profiles_match_array_path_at_any_magnitude(formula):
    values = np.append(0, np.geomspace(1e-320, 1e150, 3999)).reshape(40, -1)
    profile = Profile(formula, scale=-1.0 if formula is exp else 3.0)
    actual = profile(values.copy(), is_compiled=True)
    assert_allclose(actual, profile(values), rtol=2e-15, atol=1e-140)
    assert_array_equal(decay(np.full((40, 40), np.inf), is_compiled=True), 0)


def test_chunked_evaluation_uses_the_size_of_the_whole_query(rng, monkeypatch):
    centers, X = rng.standard_normal((200, 2)), rng.standard_normal((15_000, 2))
    coef = rng.standard_normal(len(centers))
    expected = np.exp(-cdist(X, centers, "sqeuclidean") / 2) @ coef
    monkeypatch.delattr(distances, "compute_squared_distances")
    assert_allclose(RKHSFunction(Gaussian(), centers, coef)(X), expected, atol=1e-12)
