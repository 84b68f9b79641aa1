"""What holds for every kernel, and for every expression of them."""

import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.gaussian_process import kernels as sk
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

from skrkhs import MercerFeatures, RepresenterRidge, kernels
from skrkhs.diagnostics import check_psd
from skrkhs.kernels import (
    Anova,
    Brownian,
    BrownianBridge,
    Cauchy,
    Constant,
    Cosine,
    Delta,
    FourierSeries,
    Gaussian,
    Hamming,
    Laplacian,
    Linear,
    Matern,
    Periodic,
    PeriodicSobolev,
    Polynomial,
    RationalQuadratic,
    Series,
    Spectrum,
    Spline,
    Tanimoto,
    Wendland,
)
from skrkhs.kernels.parameters import iter_subkernels
from skrkhs.testing import check_kernel

rng = np.random.default_rng(0)
X = rng.uniform(0.05, 0.95, (20, 3))
WORDS = ["".join(rng.choice(list("abc"), n)) for n in rng.integers(0, 12, 20)]
FREE = (1e-3, 1e3)


def waves(X):
    return np.column_stack([np.sin(3 * X[:, 0]), X[:, 1] * X[:, -1], np.exp(X[:, 0])])


def lengths(words):
    return [len(word) for word in np.ravel(words)]


LEAVES = [
    Anova(),
    Cauchy(),
    Constant(),
    Cosine(2.0),
    Delta(),
    Gaussian(),
    Hamming(),
    Laplacian(),
    Linear(),
    Matern(),
    Periodic(),
    Polynomial(2),
    RationalQuadratic(),
    Series(waves),
    Tanimoto(),
    Wendland(),
    Brownian().on(0),
    BrownianBridge().on(1),
    Spline().on(2),
    FourierSeries([1.0, 0.5, 0.25]).on(0),
    (100 * PeriodicSobolev()).on(1),
]
ON_NUMBERS = [
    *LEAVES,
    *[Matern([1, 2, 3], nu) for nu in (0.1, 0.5, 0.8, 1, 2.5, 4, 31, 1e6, np.inf)],
    *[Wendland([0.5, 1, np.inf], q) for q in (0, 1, 2)],
    *[PeriodicSobolev(m, 0.7, FREE).on(0) for m in (1, 2, 5)],
    Anova([1, 2, np.inf], [0.2, 0, 0.9]),
    BrownianBridge(2.0, FREE).on(0),
    Cosine([1.0, -2.0, 0.0], FREE),
    Cosine(3.0, FREE),
    FourierSeries([0, 1.0, 0, 2.0], 0.7, periodicity_bounds=FREE).on(2),
    Gaussian([1, np.inf, 2], [(0.1, 2), (0.1, 3), (0.1, 4)]),
    Gaussian(length_scale_bounds="fixed"),
    Hamming([1, np.inf, 2]),
    Laplacian([1, 2, 3]),
    Linear(0),
    Polynomial(4, 0.3, 0),
    Periodic([1, 2, 3], [2, 3, 4], periodicity_bounds=(1, 9)),
    Periodic(2, 3, periodicity_bounds=(1, 9)),
    RationalQuadratic([1, 2, 3], 0.3),
    Series(waves, [1.0, 0.0, 2.0]),
    Matern(80.0).on_sphere([2, 0]),
    Linear().on_sphere([0, 1], radius=2.0),
    Gaussian([1, 2]).on([0, 2]).after(waves),
    Polynomial(2).after(np.log).normalized(),
    (Brownian().on(0) + Linear()).normalized(),
    (0.5 * Linear()).exp(),
    (Linear() + 2).on([0, 0, 2]) ** 2 * Polynomial(2).on(1),
    Gaussian() + sk.RationalQuadratic(),
    Laplacian() * sk.DotProduct(2.0),
    Laplacian().on([1]) + sk.RBF(),
]
ON_WORDS = [
    Spectrum(1),
    Spectrum(2),
    Spectrum(3).normalized(),
    Delta(),
    Hamming(),
    (Spectrum(2) + 1).normalized().exp(),
    Gaussian().after(lengths),
    Series(lengths),
]
CASES = [(k, X) for k in ON_NUMBERS] + [(k, WORDS) for k in ON_WORDS]
IDS = [repr(kernel) for kernel, _ in CASES]


def test_every_public_kernel_is_listed():
    listed = {
        type(part).__name__ for kernel, _ in CASES for part in iter_subkernels(kernel)
    }
    assert set(kernels.__all__) - listed == {"Radial", "tunable"}


@pytest.mark.parametrize(("kernel", "samples"), CASES, ids=IDS)
def test_check_kernel(kernel, samples):
    check_kernel(kernel, samples)


@pytest.mark.parametrize(("kernel", "samples"), CASES, ids=IDS)
def test_estimators_match_dense_solve(kernel, samples, textbook_ridge):
    y, K = np.sin(np.arange(14)), kernel(samples)
    alpha = 0.01 * K.max()
    expected = textbook_ridge(K[:14, :14], K[14:, :14], y, alpha)
    features = make_pipeline(MercerFeatures(kernel, n_components=None), Ridge(alpha))
    for model in (RepresenterRidge(alpha, kernel=kernel), features):
        assert_allclose(
            model.fit(samples[:14], y).predict(samples[14:]), expected, atol=1e-7
        )


@pytest.mark.parametrize("kernel", ON_NUMBERS, ids=repr)
def test_sparse_input_matches_dense(kernel):
    assert_allclose(kernel(sparse.csr_array(X), X[:5]), kernel(X)[:, :5], atol=1e-11)


@pytest.mark.parametrize(
    ("kernel", "samples", "key", "values"),
    [
        (Spectrum().normalized(), WORDS, "kernel__kernel__k", [1, 2]),
        (Wendland(), X, "kernel__smoothness", [0, 2]),
        (Anova(), X, "kernel__weight", [0.1, 1.0]),
        (Gaussian().on_sphere([0, 1]), X, "kernel__kernel__length_scale", [30, 90]),
        (Gaussian().after(np.log), X, "kernel__function", [np.sqrt, np.log]),
    ],
)
def test_grid_search_sets_nested_parameters(kernel, samples, key, values):
    y, model = np.sin(np.arange(20)), RepresenterRidge(kernel=kernel)
    scores = (
        GridSearchCV(model, {key: values})
        .fit(samples, y)
        .cv_results_["mean_test_score"]
    )
    expected = [
        cross_val_score(model.set_params(**{key: v}), samples, y).mean() for v in values
    ]
    assert_allclose(scores, expected)
    assert scores[0] != scores[1]


def test_tiled_gradient_matches_single_tile():
    many = np.random.default_rng(1).uniform(size=(600, 3))
    kernel = (Matern([1, 2, 3]) * Linear()).normalized() + Periodic()
    _, gradient = kernel(many, eval_gradient=True)
    _, expected = kernel(many[::40], eval_gradient=True)
    assert_allclose(gradient[::40, ::40], expected, atol=1e-11)


expressions = st.recursive(
    st.sampled_from(LEAVES),
    lambda inner: st.one_of(
        st.builds(operator.add, inner, inner),
        st.builds(operator.mul, st.floats(0.1, 5) | inner, inner),
        st.builds(operator.pow, inner, st.integers(1, 2)),
        inner.map(lambda kernel: kernel.on([2, 0, 0])),
        inner.map(lambda kernel: kernel.after(np.sqrt)),
        inner.map(lambda kernel: kernel.normalized().exp()),
    ),
    max_leaves=4,
)


@given(expressions)
def test_random_expression_passes_check_kernel(kernel):
    check_kernel(kernel, X)


@given(expressions, st.integers(0, 99))
def test_random_expression_is_psd_and_satisfies_cauchy_schwarz(kernel, seed):
    samples = np.random.default_rng(seed).uniform(size=(30, 3)).round(1)
    K, diagonal = kernel(samples), kernel.diag(samples)
    assert check_psd(kernel, samples)
    assert (np.outer(diagonal, diagonal) * (1 + 1e-9) + 1e-30 >= K**2).all()
