import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn import config_context
from sklearn.gaussian_process import kernels as sk
from sklearn.kernel_ridge import KernelRidge
from sklearn.metrics.pairwise import kernel_metrics, pairwise_kernels

from skrkhs import RepresenterRidge
from skrkhs.kernels import Gaussian


def assert_matches_kernel_ridge(X, y, T, weights=None, solver="auto", **params):
    model = RepresenterRidge(fit_intercept=False, solver=solver, **params).fit(
        X, y, weights
    )
    reference = KernelRidge(**params).fit(X, y, weights)
    assert model.predict(T).shape == reference.predict(T).shape
    assert_allclose(model.predict(T), reference.predict(T), atol=1e-8 * np.std(y))
    assert_allclose(model.dual_coef_, reference.dual_coef_, atol=1e-7)
    return model


@pytest.mark.parametrize("solver", ["auto", "cholesky", "mixed", "cg"])
@pytest.mark.parametrize("name", kernel_metrics())
@pytest.mark.parametrize(
    "params",
    [
        {"gamma": 0.2},
        {"gamma": 1.0, "degree": 0},
        {"gamma": 0.05, "degree": 2.5, "coef0": 2},
        {"gamma": 0.1, "coef0": -0.1},
    ],
)
def test_named_kernels_match_kernel_ridge(name, params, solver, data):
    X, T = abs(data.X), abs(data.T)
    with config_context(skip_parameter_validation=True):  # as KernelRidge calls it
        K = pairwise_kernels(X, metric=name, filter_params=True, **params)
    alpha = 0.1 + 1.1 * max(-np.linalg.eigvalsh(K)[0], 0)
    assert_matches_kernel_ridge(
        X, data.y, T, solver=solver, alpha=alpha, kernel=name, **params
    )


@pytest.mark.parametrize("name", ["rbf", "laplacian", "poly", "linear", "cosine"])
@pytest.mark.parametrize("n_features", [6, 500])
def test_sparse_weighted_multioutput_fit_matches_kernel_ridge(name, n_features, rng):
    X = sparse.random(
        130, n_features, density=2 / n_features, format="csr", random_state=0
    )
    y, weights = rng.standard_normal((100, 3)), rng.integers(0, 4, 100)
    for T in (X[100:], X[100:].toarray()):
        assert_matches_kernel_ridge(
            X[:100].tocsc(), y, T, weights, kernel=name, alpha=[0.1, 1, 2]
        )


def test_callable_kernel_with_scalar_weight_matches_kernel_ridge(data):
    def kernel(x, y, width):
        return np.exp(-abs(x - y).sum() / width)

    assert_matches_kernel_ridge(
        data.X, data.y[:, None], data.T, 2.0, kernel=kernel, kernel_params={"width": 3}
    )


class SquaredRBF(sk.RBF):
    def __call__(self, X, Y=None, eval_gradient=False):
        return super().__call__(X, Y) ** 2


@pytest.mark.parametrize(
    "kernel",
    [
        sk.RBF([1, 2, 3]),
        2 * sk.Matern(nu=2.5) + sk.DotProduct(2.0) ** 2,
        sk.RationalQuadratic() * sk.RBF() ** 0.5,
        sk.DotProduct(0),
        sk.PairwiseKernel(metric="laplacian"),
        sk.RBF() + Gaussian().on([0]),
        SquaredRBF(),
    ],
    ids=repr,
)
def test_sklearn_kernels_match_kernel_ridge(kernel, rng):
    X = rng.standard_normal((900, 3))
    model = assert_matches_kernel_ridge(X, np.sin(X[:, 0]), X[:50] / 2, kernel=kernel)
    assert type(model.kernel_) is type(kernel)


def test_duplicate_samples_have_one_dual_coefficient_each(data):
    X = np.vstack([data.X, data.X[:30]])
    model = assert_matches_kernel_ridge(
        X, np.append(data.y, data.y[:30] + 1), data.T, kernel="rbf"
    )
    assert_allclose(model.X_fit_, X)


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
def test_auto_kernel_uses_weighted_feature_scales(container, rng):
    X = np.column_stack(
        [
            rng.standard_normal(99),
            np.arange(99) < 3,
            np.full(99, 0.1),
            rng.integers(-1, 2, 99),
        ]
    )
    X[::2, 2] = 0.3 - 0.2  # constant up to round-off error
    weights = rng.integers(1, 4, 99)
    kernel = RepresenterRidge().fit(container(X), X[:, 0], weights).kernel_
    stds = np.repeat(X, weights, axis=0).std(axis=0)
    assert kernel.k1.constant_value == 30
    assert_allclose(
        kernel.k2.length_scale, 3 * np.array([stds[0], 0.5, np.inf, stds[3]])
    )


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"kernel": "gauss"}, "Unknown kernel"),
        ({"kernel": Gaussian}, "kernel object"),
        ({"kernel": sk.RBF() * sk.WhiteKernel()}, "alpha"),
        ({"kernel": lambda x, y: np.nan}, "NaN"),
        ({"kernel": lambda x, y: x * y}, "one number"),
        ({"kernel": lambda x, y: x[0]}, "not symmetric"),
        ({"kernel": "precomputed"}, "square"),
        ({"kernel": "poly", "degree": 900}, "overflows"),
        ({"kernel": "rbf", "gamma": -1}, "gamma"),
        ({"alpha": np.nan}, "alpha"),
        ({"solver": "svd"}, "solver"),
        ({"random_state": "x"}, "seed"),
        ({"tol": -1}, "tol"),
        ({"fit_intercept": "no"}, "fit_intercept"),
        ({"max_memory": "1GB"}, "max_memory"),
        ({"n_components": 0}, "n_components"),
        ({"n_components": 0.5}, "n_components"),
        ({"n_components": [[1.0]]}, "n_components"),
    ],
)
def test_invalid_parameters_raise(params, message, data):
    with pytest.raises(ValueError, match=message):
        RepresenterRidge(**params).fit(data.X, data.y)


def test_prediction_overflow_raises(data):
    model = RepresenterRidge(kernel="poly").fit(data.X, data.y)
    with pytest.raises(ValueError, match="overflows"):
        model.predict(1e200 * data.T)
