"""RKHSFunction: arithmetic, Hilbert space identities, gradients and persistence."""

import io
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
import skops.io
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.gaussian_process import kernels as sk

from skrkhs import MercerFeatures, RepresenterRidge, RKHSFunction
from skrkhs._persistence import FORMAT_VERSION
from skrkhs.kernels import (
    Anova,
    Brownian,
    Cosine,
    FourierSeries,
    Gaussian,
    Linear,
    Matern,
    Polynomial,
    Series,
    Spectrum,
    Tanimoto,
)
from skrkhs.measures import Normal, Uniform

KERNELS = [
    Gaussian(0.5),
    Matern(nu=0.5),
    Anova(),
    Polynomial(2),
    Tanimoto(),
    Brownian().on(1),
]
FINITE_KERNELS = [
    Polynomial(3, 0.5),
    Series(np.sin, [1, 2]),
    Cosine([3, 1]) + Linear(0),
    FourierSeries([1, 1, 1]).on(0) * Linear().on(1),
    Linear().normalized() ** 2,
]
kernels, seeds = st.sampled_from(KERNELS), st.integers(0, 999)


def make_random_function(kernel, seed):
    rng = np.random.default_rng(seed)
    f = RKHSFunction(kernel, rng.uniform(size=(8, 2)), rng.standard_normal(8))
    return f, rng.uniform(size=(5, 2))


def compute_finite_differences(f, X):
    steps = 1e-6 * np.eye(X.shape[1])
    return np.stack([(f(X + step) - f(X - step)) / 2e-6 for step in steps], axis=1)


def test_norm_and_inner_product_match_reference_values():
    f = RKHSFunction(Gaussian(), [[0], [1]], [1, -2])
    g = RKHSFunction(sk.RBF(), [[0.5], [2]], [1, 1])
    assert_allclose(
        [f.norm() ** 2, f.inner(g)], [2.57387736115, -1.96022293877], rtol=1e-10
    )
    first, second = (
        RKHSFunction.mean_embedding(Gaussian(), X)
        for X in ([[0], [1], [2]], [[0.5], [3]])
    )
    assert_allclose((first - second)([[1]]), 0.228771013564, rtol=1e-10)
    assert_allclose((first - second).norm() ** 2, 0.20740508562, rtol=1e-10)


@given(kernels, seeds)
def test_reproducing_property_and_pointwise_bound(kernel, seed):
    f, X = make_random_function(kernel, seed)
    assert_allclose(
        [f.inner(RKHSFunction.section(kernel, x)) for x in X], f(X), atol=1e-11
    )
    assert_allclose(f.bound(X), f.norm() * np.sqrt(kernel.diag(X)))
    assert (abs(f(X)) <= f.bound(X) + 1e-12).all()


@given(kernels, seeds, st.floats(-3, 3))
def test_linearity_and_cauchy_schwarz_inequality(kernel, seed, a):
    (f, X), (g, _) = (
        make_random_function(kernel, seed),
        make_random_function(kernel, seed + 1),
    )
    h = sum([np.float64(a) * f, -g / 2])
    assert_allclose(h(X), a * f(X) - g(X) / 2, atol=1e-11)
    assert_allclose(h.norm() ** 2, h.coef @ kernel(h.centers) @ h.coef, atol=1e-10)
    assert abs(f.inner(g)) <= f.norm() * g.norm() + 1e-12
    assert (f - f).norm() == 0


@given(kernels, seeds)
def test_projection_interpolates_and_is_orthogonal(kernel, seed):
    f, X = make_random_function(kernel, seed)
    projection = f.project(np.vstack([X, X[:2]]))
    assert_allclose(projection(X), f(X), atol=1e-8)
    assert_allclose(
        (f - projection).norm() ** 2, f.norm() ** 2 - projection.norm() ** 2, atol=1e-7
    )


@given(kernels, seeds)
def test_orthogonal_component_preserves_fitted_values_and_increases_norm(kernel, seed):
    g, X = make_random_function(kernel, seed)
    f = RepresenterRidge(0.1, kernel=kernel).fit(X, X.sum(axis=1)).function_
    orthogonal = g - g.project(X)
    assert_allclose((f + orthogonal)(X), f(X), atol=1e-8)
    assert_allclose(
        (f + orthogonal).norm() ** 2, f.norm() ** 2 + orthogonal.norm() ** 2, atol=1e-7
    )


@given(st.sampled_from(FINITE_KERNELS), seeds)
def test_primal_function_matches_dual_function(kernel, seed):
    X, X_test = np.random.default_rng(seed).uniform(size=(2, 100, 2))
    primal, dual = (
        RepresenterRidge(0.1, kernel=kernel, solver=solver).fit(X, np.sin(4 * X))
        for solver in ("auto", "cholesky")
    )
    f, g = primal.function_, dual.function_
    assert primal.solver_ == "primal"
    assert_allclose(f(X_test), dual.predict(X_test) - dual.intercept_, atol=1e-9)
    assert_allclose(f.gradient(X_test), g.gradient(X_test), atol=1e-8)
    assert_allclose(kernel(X_test, f.centers) @ f.coef, g(X_test), atol=1e-8)
    for product in (f.inner(g), g.inner(f), f.norm() ** 2):
        assert_allclose(product, g.norm() ** 2, atol=1e-8)


@pytest.mark.parametrize("n_components", [None, 30])
@pytest.mark.parametrize("kernel", ["auto", "rbf", sk.Matern(2.0), Polynomial(2)])
def test_gradient_matches_finite_differences(kernel, n_components, data):
    model = RepresenterRidge(kernel=kernel, n_components=n_components).fit(
        data.X, data.y
    )
    expected = compute_finite_differences(model.predict, data.T)
    assert_allclose(model.function_.gradient(data.T), expected, atol=1e-6)
    assert_allclose(
        model.function_.gradient(sparse.csr_array(data.T)), expected, atol=1e-6
    )


def test_gradient_of_ill_conditioned_linear_fit_is_accurate(rng):
    X = rng.standard_normal((16, 3)) * [1e-2, 1, 1e5] + [2000, 0, 1e6]
    true_coef = np.array([3.0, -2.0, 1e-4])
    model = RepresenterRidge(0, kernel="linear").fit(X, X @ true_coef)
    assert_allclose(model.function_.gradient(X[:1])[0], true_coef, rtol=1e-8)


def test_gradient_is_accurate_in_two_distant_clusters():
    t = np.arange(10.0)[:, None]
    one_cluster = RKHSFunction(Gaussian(), t, np.sin(t[:, 0]))
    two_clusters = RKHSFunction(
        Gaussian(), np.vstack([t, t + 1e9]), np.tile(one_cluster.coef, 2)
    )
    for offset in (0, 1e9):
        assert_allclose(
            two_clusters.gradient(t + offset + 0.5),
            one_cluster.gradient(t + 0.5),
            atol=1e-12,
        )


@pytest.mark.parametrize(
    ("kernel", "measure"),
    [
        (Gaussian([1, 2]), Normal()),
        (Brownian().on(0) * Matern(nu=0.5).on(1), Uniform()),
        (Matern(), Uniform()),
        (Matern(), "empirical"),
        (Polynomial(), "empirical"),
    ],
)
def test_mercer_function_matches_eigenfunction_series(kernel, measure, rng):
    X, a = rng.uniform(size=(40, 2)), rng.standard_normal(8)
    features = MercerFeatures(kernel, n_components=8, measure=measure).fit(X)
    f, eigenvalues = features.function(a), features.eigenvalues_
    assert_allclose(f(X), features.eigenfunctions(X) @ a, atol=1e-9)
    assert_allclose(f.norm() ** 2, (a**2 / eigenvalues).sum(), rtol=1e-8)
    assert_allclose(features.coefficients(f), a, atol=1e-8)
    assert_allclose(
        f.gradient(1.5 * X), compute_finite_differences(f, 1.5 * X), atol=1e-5
    )
    section = RKHSFunction.section(kernel, X[0])
    expected = eigenvalues * features.eigenfunctions(X[:1])[0]
    assert_allclose(features.coefficients(section + f), expected + a, atol=1e-8)
    assert f.project(X).norm() <= f.norm() * (1 + 1e-7)


def test_string_function_reproduces_and_has_no_gradient():
    f = RKHSFunction(Spectrum(2), ["abab", "bb"], [1, 2])
    assert f.inner(RKHSFunction.section(Spectrum(2), "babb")) == f(["babb"])[0] == 5
    with pytest.raises(ValueError, match="no gradient"):
        f.gradient(["ab"])


def test_function_is_independent_of_model_and_checks_feature_names(data):
    frame, kernel = pd.DataFrame(data.X, columns=["a", "b", "c"]), Gaussian().on("b")
    model = RepresenterRidge(kernel=kernel).fit(frame, data.y)
    f, expected = model.function_, model.predict(frame) - model.intercept_
    f.coef[:] = f.centers[:] = 0
    model.fit(frame, -data.y)
    assert_allclose(pickle.loads(pickle.dumps(f))(frame), expected, atol=1e-12)
    assert_allclose(f.inner(RKHSFunction.section(kernel, frame[:1])), expected[0])
    with pytest.raises(ValueError, match="same columns"):
        f(frame[["b", "a", "c"]])


@pytest.mark.parametrize(
    ("kernel", "x"), [(Gaussian(2), [0]), (Matern(), [0]), (Gaussian(), [0, 0])]
)
def test_combining_different_spaces_raises(kernel, x):
    f, g = RKHSFunction.section(Gaussian(), 0), RKHSFunction.section(kernel, x)
    for combine in (f.inner, f.__add__, f.__sub__):
        with pytest.raises(ValueError, match="different spaces"):
            combine(g)


def test_undefined_operations_raise(data):
    with pytest.raises(ValueError, match="one row for each"):
        RKHSFunction(Gaussian(), data.X, [1.0])
    with pytest.raises(ValueError, match="not positive semidefinite"):
        RKHSFunction(lambda x, y: 1 + abs(x - y), [[0], [1]], [1, -1]).norm()
    with pytest.raises(AttributeError, match="precomputed"):
        _ = RepresenterRidge(kernel="precomputed").fit(np.eye(2), [0, 1]).function_
    with pytest.raises(ValueError, match="center=False"):
        MercerFeatures(n_components=1, center=True).fit(data.X).function([1])
    f, g = (
        MercerFeatures(Gaussian(), n_components=1, measure=Normal(mean))
        .fit([[0]])
        .function([1])
        for mean in (0, 1)
    )
    with pytest.raises(ValueError, match="different Mercer expansions"):
        f.inner(g)


def make_stored_function(name):
    """Return a function with a certain kind of terms, and samples of its space."""
    X = np.random.default_rng(0).uniform(size=(30, 1))
    if name == "strings":
        f = RKHSFunction(Spectrum(2), ["abab", "bb"], [1, 2])
        return f - 2 * f, ["babb"]
    if name == "sparse":
        return RKHSFunction(Gaussian(), sparse.csr_array(X), np.hstack([X, -X])), X
    if name == "series":
        kernel = Gaussian()
        features = MercerFeatures(kernel, n_components=3, measure=Normal()).fit(X)
        f = features.function([1.0, -2.0, 0.5])
    else:
        kernel, solver = {
            "kernel": (Gaussian(), "cholesky"),
            "external": (sk.PairwiseKernel(metric="laplacian"), "cholesky"),
            "features": (Polynomial(2), "primal"),
            "markov": (Matern(), "banded"),
        }[name]
        f = RepresenterRidge(kernel=kernel, solver=solver).fit(X, X[:, 0]).function_
    return f + f + RKHSFunction.section(kernel, 0.5), X + 0.01


def round_trip_pickle(function):
    modules = set()

    class RecordingUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            modules.add(module)
            return super().find_class(module, name)

    restored = RecordingUnpickler(io.BytesIO(pickle.dumps(function))).load()
    for module in modules:
        if module.startswith("skrkhs") and not module.startswith("skrkhs.kernels"):
            assert module in ("skrkhs", "skrkhs.measures")
    return restored


def round_trip_joblib(function):
    buffer = io.BytesIO()
    joblib.dump(function, buffer)
    return joblib.load(io.BytesIO(buffer.getvalue()))


def round_trip_skops(function):
    content = skops.io.dumps(function)
    return skops.io.loads(content, trusted=skops.io.get_untrusted_types(data=content))


@pytest.mark.parametrize(
    "round_trip", [round_trip_pickle, round_trip_joblib, round_trip_skops]
)
@pytest.mark.parametrize(
    "name", ["kernel", "external", "features", "markov", "series", "sparse", "strings"]
)
def test_serialization_preserves_values_and_norm(name, round_trip):
    f, X = make_stored_function(name)
    expected = f(X)  # also fills the caches
    restored = round_trip(f)
    assert_allclose(restored(X), expected, rtol=1e-13)
    assert_allclose(restored.inner(f), f.norm() ** 2, rtol=1e-12)
    assert repr(restored) == repr(f)


def test_migration_from_format_2_discards_caches():
    f, X = make_stored_function("series")
    expected = f(X)
    series_term, _, kernel_term = f._terms
    # Format 2 holds the objects themselves, with whatever they had cached.
    vars(kernel_term).update(_points=None, center_inputs=None)
    vars(series_term.kernel).update(_factors=[])
    restored = RKHSFunction.__new__(RKHSFunction)
    restored.__setstate__({"_space": f._space, "_terms": f._terms, "_shape": ()})
    assert_allclose(restored(X), expected, rtol=1e-13)


def test_later_format_raises():
    f = RKHSFunction.section(Gaussian(), 0.0)
    with pytest.raises(ValueError, match="later skrkhs"):
        f.__setstate__(f.__getstate__() | {"_format": FORMAT_VERSION + 1})
