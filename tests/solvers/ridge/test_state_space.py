"""The banded solver gives the dense solver's fits, variances and scores."""

import pickle
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import make_smoothing_spline
from sklearn.model_selection import KFold, TimeSeriesSplit

from skrkhs import RepresenterRidge, RepresenterRidgeCV
from skrkhs.kernels import Brownian, Gaussian, Laplacian, Matern, Spline

KERNELS = [
    *(Matern(0.4, nu) for nu in (0.5, 1.5, 2.5)),
    3 * Laplacian(0.5),
    Brownian() * 2,
    Spline(),
    Matern(0.3).after(np.sqrt),
]


def make_series(rng, n=60):
    """Unsorted times with ties and a near tie, two targets and weights."""
    x = 0.1 + 2 * rng.random(n)
    x[1], x[3] = x[0], x[2] + 1e-12
    y = np.sin(np.outer(x, [3, 7])) + 0.2 * rng.standard_normal((n, 2)) + 5
    return x[:, None], y, rng.lognormal(size=n)


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize(
    "trend_params", [{"fit_intercept": False}, {}, {"trend": "linear"}], ids=str
)
def test_banded_matches_cholesky(kernel, trend_params, rng):
    X, y, weights = make_series(rng)
    T = np.vstack([np.linspace(3, 0, 14)[:, None], X[:3], [[X.min()], [X.max()]]])
    banded, dense = (
        RepresenterRidge([0.01, 0.5], kernel=kernel, solver=solver, **trend_params).fit(
            X, y, weights
        )
        for solver in ("banded", "cholesky")
    )
    assert banded.solver_ == "banded"
    for output in [
        lambda m: pickle.loads(pickle.dumps(m)).predict(T),
        lambda m: m.dual_coef_,
        lambda m: m.predict(T, return_std=True)[1] ** 2,
        lambda m: m.predict(T, return_cov=True)[1],
        lambda m: m.predict(T, return_interval=True)[1],
        lambda m: m.loo_predict(),
        lambda m: m.noise_std_,
        lambda m: (2 * m.function_)(T),
        lambda m: m.function_.norm(),
        lambda m: m.function_.inner(dense.function_),
    ]:
        assert_allclose(output(banded), output(dense), rtol=1e-7, atol=1e-8)


@given(
    nu=st.sampled_from([0.5, 1.5, 2.5]),
    log_alpha=st.floats(-7, 4),
    log_scale=st.floats(-4, 2),
    n=st.integers(1, 70),
)
def test_banded_is_accurate_across_alphas_and_length_scales(
    nu, log_alpha, log_scale, n
):
    rng = np.random.default_rng(n)
    X, y = rng.standard_cauchy((n + 9, 1)), rng.standard_normal(n)
    model = RepresenterRidge(10**log_alpha, kernel=Matern(10**log_scale, nu))
    actual, expected = (
        model.set_params(solver=name).fit(X[:n], y).predict(X)
        for name in ("banded", "cholesky")
    )
    assert_allclose(actual, expected, atol=1e-6, rtol=1e-6)


def test_spline_on_unix_timestamps_matches_scipy(rng):
    x = np.cumsum(rng.integers(1, 9, 40_000)).astype(float)
    y, between = np.sin(x / 900) + rng.standard_normal(len(x)), x[:-1:97] + 0.5
    model = RepresenterRidge(1e4, kernel=Spline(), trend="linear")
    model.fit(1.7e9 + x[:, None], y)
    assert model.solver_ == "banded"
    expected = make_smoothing_spline(x, y, lam=1e4)(between)
    assert_allclose(model.predict(1.7e9 + between[:, None]), expected, atol=1e-7)


def test_brownian_alpha_zero_interpolates_linearly(rng):
    x, y = np.sort(rng.random(500)), rng.standard_normal(500)
    model = RepresenterRidge(0, kernel=Brownian()).fit(x[:, None], y)
    assert model.solver_ == "banded"
    t = rng.random(50)
    assert_allclose(model.predict(t[:, None]), np.interp(t, x, y), atol=1e-9)


def test_banded_handles_samples_that_differ_in_an_inactive_feature(rng):
    X, y = rng.integers(30, size=(900, 2)), rng.standard_normal(900)
    model = RepresenterRidge(kernel=Matern(4.0).on([1]), trend=[0])
    expected = model.set_params(solver="cholesky").fit(X, y).predict(X / 2)
    assert_allclose(model.set_params(solver="auto").fit(X, y).predict(X / 2), expected)
    assert model.solver_ == "banded"


def test_subclass_with_another_profile_does_not_use_banded(rng):
    class Doubled(Brownian):
        def evaluate_formula(self, low, high):
            return 2 * low

    X, y, _ = make_series(rng, 450)
    actual, expected = (
        RepresenterRidge(kernel=k).fit(X, y).predict(X)
        for k in (Doubled(), 2 * Brownian())
    )
    assert_allclose(actual, expected)


@pytest.mark.parametrize(
    ("params", "n_columns", "message"),
    [
        ({"kernel": Gaussian()}, 1, "needs Matern"),
        ({"kernel": Matern()}, 2, "one column"),
        ({"kernel": Matern(), "n_components": 5}, 1, "would ignore n_components"),
    ],
)
def test_unsupported_parameters_raise(params, n_columns, message, data):
    with pytest.raises(ValueError, match=message):
        RepresenterRidge(solver="banded", **params).fit(data.X[:, :n_columns], data.y)


@pytest.mark.parametrize(
    "params",
    [
        {"criterion": "loo"},
        {"criterion": "likelihood"},
        {"cv": KFold(3)},
        {"cv": TimeSeriesSplit(2)},
    ],
    ids=str,
)
def test_scores_match_eigenvalue_path(params, rng, monkeypatch):
    monkeypatch.setattr("skrkhs._planning.tuning.MAX_SINGLE_BLOCK_SAMPLES", 10)
    X, y, weights = make_series(rng)
    model = RepresenterRidgeCV(
        [1e-3, 0.1, 10],
        kernel=Matern(),
        optimizer=None,
        alpha_per_target=True,
        **params,
    )
    actual, expected = (
        model.set_params(solver=name).fit(X, y, weights).cv_results_["score"]
        for name in ("banded", "cholesky")
    )
    assert_allclose(actual, expected, rtol=1e-8)


def test_tuning_recovers_an_ornstein_uhlenbeck_process(rng):
    decay, f = np.exp(-1 / 20), np.zeros(3000)
    for i, shock in enumerate(rng.standard_normal(len(f))):
        f[i] = decay * f[i - 1] + (1 - decay**2) ** 0.5 * shock
    X, y = 60.0 * np.arange(len(f))[:, None], f + 0.5 * rng.standard_normal(len(f))
    model = RepresenterRidgeCV(solver="banded").fit(X, y)
    assert (model.solver_, model.kernel_.nu) == ("banded", 0.5)
    assert model.kernel_.length_scale == pytest.approx(20 * 60, rel=0.3)
    assert model.noise_std_ == pytest.approx(0.5, rel=0.06)


@pytest.mark.filterwarnings("ignore:alpha=")
@pytest.mark.parametrize("kernel", [Laplacian(), Brownian(), Matern()], ids=repr)
def test_tied_times_with_zero_alpha_fall_back_to_dense_solver(kernel, rng):
    X, y = np.c_[1 + np.arange(500) // 5, rng.random(500)], rng.standard_normal(500)
    model = RepresenterRidge(1e-20, kernel=kernel.on([0])).fit(X, y)
    assert model.solver_ != "banded"
    assert_allclose(model.predict(X[::5]), y.reshape(-1, 5).mean(axis=1), atol=1e-8)
    with pytest.raises(MemoryError, match=r"below the rounding error.*raise alpha"):
        model.set_params(max_memory=10**5).fit(X, y)


def test_sample_with_huge_weight_is_interpolated(rng):
    X, y, weights = make_series(rng, 500)
    weights[9] = 1e14
    model = RepresenterRidge(kernel=Matern()).fit(X, y, weights)
    assert model.solver_ == "banded"
    assert_allclose(model.predict(X[9:10]), y[9:10])


def test_spline_loo_residuals_are_accurate_with_an_outlier(rng):
    X, y = np.r_[10 * rng.random(40), 1e5][:, None], rng.standard_normal(41)
    model = RepresenterRidge(kernel=Spline(), trend="linear")
    left_out = model.fit(X, y).loo_predict()
    for i in (3, 40):
        model.fit(np.delete(X, i, 0), np.delete(y, i))
        assert left_out[i] == pytest.approx(model.predict(X[[i]])[0], rel=1e-5)


@pytest.mark.parametrize("kernel", [Spline(), 2 * Spline()], ids=repr)
@pytest.mark.parametrize("n", [200, 1600])
def test_tuned_spline_accepts_negative_inputs(kernel, n, rng):
    X = rng.uniform(-5, 5, (n, 1))
    model = RepresenterRidgeCV(kernel=kernel, trend="linear")
    model.fit(X, np.sin(X[:, 0]) + 0.1 * rng.standard_normal(n))
    assert model.score(X, np.sin(X[:, 0])) > 0.995


def test_return_std_on_many_samples_stays_within_max_memory(rng):
    X, T = rng.random((3000, 1)), rng.random((100_000, 1))
    model = RepresenterRidge(kernel=Matern(nu=2.5), max_memory=2e7).fit(X, X[:, 0])
    tracemalloc.start()
    model.predict(T, return_std=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e7 + 8 * T.nbytes


def test_banded_search_over_max_memory_raises_without_landmarks(rng):
    X = rng.random((20_000, 1))
    with pytest.raises(MemoryError, match="An exact fit of 20,000"):
        RepresenterRidgeCV(solver="banded", max_memory=2e6).fit(X, rng.random(20_000))


def test_distant_sample_is_predicted_by_the_intercept(rng):
    X = rng.random((450, 1))
    model = RepresenterRidge(kernel=Matern(1e-9)).fit(X, X[:, 0])
    assert model.predict([[1e300]]) == pytest.approx(model.intercept_)
