"""Missing values in fit and in predict, against formulas and simulations."""

import pickle

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import skops.io
from numpy.testing import assert_allclose
from scipy import sparse
from scipy.optimize import approx_fprime
from sklearn.base import clone
from sklearn.utils import get_tags

from skrkhs import (
    FourierFeatures,
    MercerFeatures,
    RepresenterClassifier,
    RepresenterClassifierCV,
    RepresenterRegressor,
    RepresenterRidge,
    RepresenterRidgeCV,
)
from skrkhs._runtime.workload import declare_workload
from skrkhs.kernels import Anova, Gaussian, Hamming, Laplacian, Linear, Matern, Periodic
from skrkhs.kernels.encoding import Encoding
from skrkhs.tuning.auto_spaces import build_auto_spaces
from skrkhs.tuning.blocks import TuningData

ESTIMATORS = [
    RepresenterRidge(),
    RepresenterRidge(n_components=60),
    RepresenterRidge(solver="cg"),
    RepresenterRidgeCV(),
    RepresenterRegressor(),
    RepresenterClassifier(),
    RepresenterClassifier(loss="hinge"),
    RepresenterClassifierCV(),
]


def make_incomplete(n_samples, seed=0):
    """Return X, in which feature 0 is missing at random, and a y that shows it."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_samples, 3))
    is_missing = rng.random(n_samples) < 0.3
    y = np.where(is_missing, 3, X[:, 0]) + X[:, 1]
    X[is_missing, 0] = np.nan
    return X, y


def get_target(estimator, y):
    return y > 1 if get_tags(estimator).estimator_type == "classifier" else y


@pytest.mark.parametrize("base", [Gaussian(), Matern(nu=2.5), Linear()])
def test_imputed_kernel_matches_its_formula(base, rng):
    X = np.where(rng.random((40, 3)) < 0.3, np.nan, rng.normal(size=(40, 3)))
    fill_values, scales, mask = np.array([0.5, -1, 2]), np.array([1, 3, 0.5]), X != X
    distances = (mask[:, None] != mask) @ (1 / scales)
    expected = base(np.where(mask, fill_values, X)) * np.exp(-distances)
    kernel = base.with_imputation(fill_values, scales)
    assert_allclose(kernel(X), expected, atol=1e-13)
    assert_allclose(kernel(X[:5], X[5:]), expected[:5, 5:], atol=1e-13)
    assert_allclose(kernel.diag(X), expected.diagonal())
    assert np.linalg.eigvalsh(kernel(X))[0] > -1e-12

    def compute_sum(theta):
        return kernel.clone_with_theta(theta)(X).sum()

    _, gradient = kernel(X, eval_gradient=True)
    differences = approx_fprime(kernel.theta, compute_sum, 1e-7)
    assert_allclose(gradient.sum(axis=(0, 1)), differences, rtol=1e-4)


def test_estimator_binds_the_training_medians(textbook_ridge):
    X, y = make_incomplete(101)
    model = RepresenterRidge(kernel=Gaussian().with_imputation()).fit(X + 50, y)
    medians = np.nanquantile(X + 50, 0.5, axis=0, method="inverted_cdf")
    K = Gaussian().with_imputation(medians)(X + 50)
    assert_allclose(model.predict(X + 50), textbook_ridge(K, K, y, 1))
    model.partial_fit(X[:9] + 51, y[:9])
    assert_allclose(model.kernel_.fill_value, medians)


@pytest.mark.parametrize("estimator", ESTIMATORS, ids=repr)
def test_missingness_is_learned_and_stored(estimator):
    X, y = make_incomplete(350)
    y = get_target(estimator, y)
    model = clone(estimator).fit(X[:200], y[:200])
    assert get_tags(model).input_tags.allow_nan
    assert model.score(X[200:], y[200:]) > 0.88
    X[300:, 2] = np.nan  # an irrelevant feature that was complete in fit
    assert model.score(X[300:], y[300:]) > 0.85
    content = skops.io.dumps(model)
    trusted = skops.io.get_untrusted_types(data=content)
    for copy in pickle.loads(pickle.dumps(model)), skops.io.loads(content, trusted):
        assert_allclose(copy.predict(X), model.predict(X))


def test_mercer_features_reproduce_the_kernel_with_missing_values():
    X, _ = make_incomplete(60)
    features = MercerFeatures(n_components=None)
    Z = features.fit_transform(X)
    assert_allclose(Z @ Z.T, features.kernel_(X), atol=1e-8)
    assert_allclose(features.transform(X), Z, atol=1e-6)


def test_single_feature_has_the_linear_time_solver():
    X, y = make_incomplete(300)
    banded, dense = (
        RepresenterRidge(solver=solver).fit(X[:250, :1], y[:250])
        for solver in ("banded", "cholesky")
    )
    assert_allclose(
        banded.predict(X[250:, :1], return_std=True),
        dense.predict(X[250:, :1], return_std=True),
        atol=1e-6,
    )


def test_weights_are_repeats_with_missing_values(rng):
    X, y = make_incomplete(60)
    counts = rng.integers(1, 4, 60)
    weighted = RepresenterRidge().fit(X, y, counts)
    repeated = RepresenterRidge().fit(X.repeat(counts, axis=0), y.repeat(counts))
    assert_allclose(
        weighted.predict(X, return_std=True), repeated.predict(X, return_std=True)
    )


def test_value_missing_only_at_predict_has_the_conditional_distribution(rng):
    X = rng.normal(size=(1500, 3))
    X[:, 0] = 0.8 * X[:, 1] + 0.6 * X[:, 0]
    y = 2 * X[:, 0] + X[:, 2] + 0.1 * rng.normal(size=1500)
    model = RepresenterRidge(0.01, kernel="auto").fit(X[:1000], y[:1000])
    queries = X[1000:].copy()
    queries[:400, 0] = np.nan
    mean, std = model.predict(queries, return_std=True)
    conditional_mean = 1.6 * X[1000:1400, 1] + X[1000:1400, 2]
    assert np.std(mean[:400] - conditional_mean) < 0.35
    assert_allclose(np.median(std[:400]), 2 * 0.6, rtol=0.15)
    assert_allclose(mean[400:], model.predict(X[1400:]))
    assert_allclose(model.predict(queries[[7]]), mean[[7]])

    _, interval = model.predict(queries[:400], return_interval=True)
    is_covered = (interval[:, 0] < y[1000:1400]) & (y[1000:1400] < interval[:, 1])
    assert 0.9 < is_covered.mean() < 0.99
    _, covariance = model.predict(queries[396:404], return_cov=True)
    assert_allclose(covariance.diagonal(), std[396:404] ** 2, rtol=1e-5)
    draws = model.sample_y(queries[396:404], 20_000, random_state=0)
    assert_allclose(np.cov(draws), covariance, atol=0.08)


@pytest.mark.parametrize("estimator", [RepresenterClassifier, RepresenterClassifierCV])
def test_probability_is_uncertain_without_the_deciding_feature(estimator, rng):
    X = rng.normal(size=(300, 2))
    model = estimator().fit(X, X[:, 0] > 0)
    X[:, 0] = np.nan
    proba = model.predict_proba(X)
    assert abs(proba - 0.5).max() < 0.3
    assert_allclose(model.decision_function(X), np.log(proba[:, 1] / proba[:, 0]))


def test_partial_fit_takes_a_first_missing_value():
    X, y = make_incomplete(200)
    order = np.isnan(X[:, 0]).argsort(kind="stable")
    model = RepresenterRidge().partial_fit(X[order[:100]], y[order[:100]])
    model.partial_fit(X[order[100:]], y[order[100:]])
    assert_allclose(model.predict(X), RepresenterRidge().fit(X, y).predict(X))


def test_dask_input_gives_the_kernel_of_local_input():
    X, y = make_incomplete(21_000)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    frame["c"] = pd.Series(np.where(X[:, 2] > 0, "high", "low")).mask(X[:, 2] > 1)
    frame["id"] = [f"user-{index}" for index in range(len(X))]
    for local, distributed in [
        (X, da.from_array(X, (8000, 3))),
        (frame, dd.from_pandas(frame, npartitions=3)),
    ]:
        expected = RepresenterRidge(n_components=40).fit(local, y)
        actual = RepresenterRidge(n_components=40).fit(distributed, y)
        assert_allclose(actual.kernel_(local[:30]), expected.kernel_(local[:30]))
        assert actual.score(distributed, y) > 0.9


def test_user_kernel_rejects_only_the_columns_that_it_reads():
    X, y = make_incomplete(50)
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    model = RepresenterRidge(kernel=Laplacian().on(["b", "c"])).fit(frame, y)
    expected = RepresenterRidge(kernel=Laplacian()).fit(X[:, 1:], y).predict(X[:, 1:])
    assert_allclose(model.predict(frame), expected)
    assert_allclose(model.kernel_(frame), Laplacian()(X[:, 1:]))
    assert not get_tags(model).input_tags.allow_nan
    for call in [
        lambda: model.predict(frame.assign(b=np.nan)),
        lambda: model.function_(frame.assign(b=np.nan)),
        lambda: model.kernel_(frame, frame.assign(b=np.nan)),
        lambda: clone(model).fit(frame.assign(b=frame["a"]), y),
    ]:
        with pytest.raises(ValueError, match=r"column 'b'.*with_imputation\(\)"):
            call()


@pytest.mark.parametrize(
    ("estimator", "convert", "message"),
    [
        (RepresenterRidge(trend=[0]), np.asarray, "column 0.*out of trend"),
        (RepresenterRidge(), sparse.csr_array, "column 0.*SimpleImputer"),
        (RepresenterRidge(), lambda X: np.nan_to_num(X, nan=np.inf), "infinity"),
        (FourierFeatures(), np.asarray, "NaN in column 0"),
        (RepresenterRidge(n_components=[[0, np.nan, 0]]), np.asarray, "landmarks"),
    ],
)
def test_unreadable_values_raise(estimator, convert, message):
    X, y = make_incomplete(30)
    with pytest.raises(ValueError, match=message):
        estimator.fit(convert(X), y)


def test_empty_column_is_ignored_and_missing_category_is_a_level():
    X, y = make_incomplete(50)
    model = RepresenterRidge().fit(np.column_stack([X[:, 1:], np.full(50, np.nan)]), y)
    expected = RepresenterRidge().fit(X[:, 1:], y).predict(X[:, 1:])
    assert_allclose(model.predict(np.column_stack([X[:, 1:], y])), expected)
    assert_allclose(Hamming()([[np.nan]], [[None], ["a"]]), [[1, np.exp(-1)]])


def test_gradient_of_indicator_scales_matches_finite_differences(rng):
    X, y = make_incomplete(25)
    X[::4, 1] = np.nan
    encoding = Encoding.from_kernel(RepresenterRidge().fit(X, y).kernel_)
    data = TuningData(X, y[:, None], None, np.ones(25), None, None, False)
    cotangent, rows = rng.normal(size=(25, 25)), slice(0, 25)
    for space in build_auto_spaces(data, encoding, needs_structure=False):
        theta = space.initial_thetas[0] + 0.1
        gram = space.make_gram_function(X)(theta)
        K, pull_back = gram.compute_tile(rows, rows)
        assert_allclose(K, space.build_kernel(theta)(X), atol=1e-12)
        differences = approx_fprime(
            theta, lambda t, s=space: np.vdot(cotangent, s.build_kernel(t)(X)), 1e-7
        )
        gradient = gram.compute_gradient([pull_back(cotangent)])
        assert_allclose(gradient, differences, atol=1e-4)


@pytest.mark.parametrize("n_features", [3, 12, 30])
def test_indicator_factor_matches_its_formula_in_every_width(n_features, rng):
    is_missing = rng.random((20, n_features)) < 0.3
    scales = rng.uniform(1, 9, n_features)
    kernel = Gaussian().with_imputation(0.0, scales)
    expected = np.exp((is_missing[:, None] != is_missing) @ (-1 / scales))
    assert_allclose(kernel(np.where(is_missing, np.nan, 0.0)), expected)


def test_column_of_one_value_or_nan_keeps_its_indicator(rng):
    is_checked = rng.random(60) < 0.5
    samples = np.column_stack([rng.normal(size=60), np.where(is_checked, 1, np.nan)])
    model = RepresenterRidge().fit(samples, is_checked.astype(float))
    assert_allclose(model.predict([[0, 1], [0, np.nan]]), [1, 0], atol=0.1)


@pytest.mark.parametrize("kernel_class", [Gaussian, Laplacian, Anova, Periodic])
@pytest.mark.parametrize(
    "estimator", [RepresenterRidge(), MercerFeatures(n_components=5)]
)
def test_infinite_length_scale_ignores_nan(estimator, kernel_class, rng):
    complete = rng.normal(size=(30, 2))
    incomplete = np.where([False, True] & (complete > 0), np.nan, complete)
    estimator = clone(estimator).set_params(kernel=kernel_class([1.0, np.inf]))
    method = "predict" if hasattr(estimator, "predict") else "transform"
    actual, expected = (
        getattr(estimator.fit(samples, complete[:, 0]), method)(samples)
        for samples in (incomplete, complete)
    )
    assert_allclose(actual, expected, atol=1e-9)


@pytest.mark.parametrize(("dtype", "rtol"), [(np.float64, 1e-12), (np.float32, 1e-5)])
def test_compiled_tile_includes_the_indicators(dtype, rtol, rng):
    samples = np.where(rng.random((40, 3)) < 0.2, np.nan, rng.random((40, 3)))
    kernel = Laplacian().with_imputation()
    expected = 2 * kernel(samples)
    with declare_workload(10**9):
        inputs = kernel.prepare_inputs(samples)
        block = kernel.compile_block(inputs, inputs, dtype).scale_by(2).to_dense()
    assert block.dtype == dtype
    assert_allclose(block, expected, rtol=rtol)


def test_tuned_intervals_cover_samples_that_lack_an_important_feature(rng):
    X = rng.normal(size=(2300, 2))
    y = 2 * X[:, 0] + X[:, 1] + 0.3 * rng.normal(size=2300)
    is_missing = rng.random(2300) < 0.15
    X[is_missing, 0] = np.nan
    model = RepresenterRidgeCV().fit(X[:300], y[:300])
    lower, upper = model.predict(X[300:], return_interval=True)[1].T
    is_covered = (lower < y[300:]) & (y[300:] < upper)
    for group in is_missing[300:], ~is_missing[300:]:
        assert 0.9 < is_covered[group].mean() < 0.99
