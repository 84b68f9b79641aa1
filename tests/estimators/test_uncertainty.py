"""Predictive std, posterior samples, leave-one-out predictions and intervals."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skrkhs import RepresenterRidge
from skrkhs.kernels import Constant, Gaussian, Linear, Matern, Polynomial, Spline

LANDMARKS = np.random.default_rng(1).standard_normal((12, 3))
MODELS = {
    "no_intercept": RepresenterRidge(0.1, kernel=Matern(), fit_intercept=False),
    "intercept": RepresenterRidge(0.1, kernel=Matern()),
    "trend": RepresenterRidge(0.1, kernel=Matern(), trend=[0, 2]),
    "primal": RepresenterRidge(0.1, kernel=Polynomial(2), solver="primal", trend=[1]),
    "spline": RepresenterRidge(0.1, kernel=Spline().on([0]), trend=[0]),
    "landmarks": RepresenterRidge(0.1, kernel=Matern(), n_components=LANDMARKS),
}


def test_reference_values():
    x, y = np.array([[0, 0.5, 1.5, 2, 3]]).T, np.array([1, 2, 0, -1, 0.5])
    weights = np.array([1, 2, 1, 0.5, 1])
    model = RepresenterRidge(0.1, kernel=Gaussian()).fit(x, y, weights)
    assert_allclose(model.signal_std_**2, 2.66631534393)
    assert_allclose(model.noise_std_**2, 0.266631534393)
    assert_allclose(model.predict([[1]], return_std=True)[1] ** 2, 0.173550531513)
    assert_allclose(weights @ (y - model.loo_predict()) ** 2, 6.28910066462)


@pytest.mark.parametrize(
    ("kernel", "n_samples"), [(Matern(), 700), (Matern(), 40), (Polynomial(2), 150)]
)
def test_std_and_covariance_match_gaussian_process(kernel, n_samples, rng):
    X, T = rng.standard_normal((n_samples, 3)), rng.standard_normal((200, 3))
    y = np.sin(X[:, 0]) + rng.standard_normal(n_samples) / 5
    model = RepresenterRidge(0.1, kernel=kernel, fit_intercept=False).fit(X, y)
    process = GaussianProcessRegressor(
        model.signal_std_**2 * kernel, alpha=model.noise_std_**2, optimizer=None
    ).fit(X, y)
    for flag in ("return_std", "return_cov"):
        actual, expected = (m.predict(T, **{flag: True}) for m in (model, process))
        assert_allclose(actual[0], expected[0], atol=1e-9)
        assert_allclose(actual[1], expected[1], atol=1e-9)


def test_intercept_and_trend_match_diffuse_prior(data):
    model = RepresenterRidge(0.1, kernel=Matern(), trend=[0]).fit(data.X, data.y)
    diffuse_kernel = Matern() + Constant(1e7) * Linear().on([0])
    process = GaussianProcessRegressor(diffuse_kernel, alpha=0.1, optimizer=None)
    _, expected = process.fit(data.X, data.y).predict(data.T, return_cov=True)
    _, covariance = model.predict(data.T, return_cov=True)
    assert_allclose(covariance / model.signal_std_**2, expected, atol=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_loo_matches_refits(name, rng):
    X = rng.standard_normal((40, 3))
    X[30:] = X[:10]
    y, weights = rng.standard_normal((40, 2)), rng.random(40) * (np.arange(40) % 7 > 0)
    model = clone(MODELS[name]).set_params(alpha=[0.1, 2.0])
    expected = np.empty(y.shape)
    for i, x in enumerate(X):
        train_mask = (x != X).any(axis=1)
        expected[i] = (
            clone(model)
            .fit(X[train_mask], y[train_mask], weights[train_mask])
            .predict([x])[0]
        )
    assert_allclose(model.fit(X, y, weights).loo_predict(), expected, atol=1e-8)


def test_loo_matches_closed_form_across_chunks(rng):
    X = rng.standard_normal((900, 2))
    y = np.sin(X[:, 0]) + rng.standard_normal(900)
    inverse = np.linalg.inv(Matern()(X) + np.eye(900))
    model = RepresenterRidge(kernel=Matern(), fit_intercept=False).fit(X, y)
    assert_allclose(
        model.loo_predict(), y - inverse @ y / inverse.diagonal(), atol=1e-9
    )


def test_full_rank_nystroem_matches_exact_uncertainty(data):
    exact = RepresenterRidge(0.1, kernel=Matern()).fit(data.X, data.y)
    nystroem = clone(exact).set_params(n_components=150).fit(data.X, data.y)
    for flag in ("return_std", "return_cov", "return_interval"):
        uncertainties = [
            m.predict(data.T, **{flag: True})[1] for m in (exact, nystroem)
        ]
        assert_allclose(*uncertainties, atol=1e-8)


@pytest.mark.parametrize("name", MODELS)
def test_multioutput_uncertainty_matches_single_output(name, data):
    Y, alphas = np.column_stack([data.y, 3 * data.X[:, 2] ** 2]), [0.1, 0.5]
    model = clone(MODELS[name]).set_params(alpha=alphas).fit(data.X, Y)
    single_output_model = clone(model).set_params(alpha=0.5).fit(data.X, Y[:, 1])
    assert_allclose(model.noise_std_[1], single_output_model.noise_std_)
    for flag, shape, axis in [
        ("return_std", (50, 2), 1),
        ("return_cov", (50, 50, 2), 2),
        ("return_interval", (50, 2, 2), 1),
    ]:
        multioutput, single_output = (
            m.predict(data.T, **{flag: True})[1] for m in (model, single_output_model)
        )
        assert multioutput.shape == shape
        assert_allclose(multioutput.take(1, axis), single_output, atol=1e-9)
    assert model.sample_y(data.T, 3).shape == (50, 2, 3)


def test_sample_moments_match_posterior(data):
    model = RepresenterRidge(kernel=Matern()).fit(data.X, data.y)
    mean, covariance = model.predict(data.T[:5], return_cov=True)
    draws = model.sample_y(data.T[:5], 40_000, random_state=0)
    assert_allclose(draws.mean(axis=1), mean, atol=0.03 * covariance.max() ** 0.5)
    assert_allclose(np.cov(draws), covariance, atol=0.03 * covariance.max())


@pytest.mark.parametrize("n_components", [None, 30])
@pytest.mark.parametrize("coverage", [0.5, 0.95])
@pytest.mark.parametrize("noise", ["standard_cauchy", "standard_exponential"])
def test_intervals_cover_non_gaussian_noise(noise, coverage, n_components, rng):
    X = rng.uniform(-3, 3, (6000, 2))
    y = np.sin(X[:, 0]) + getattr(rng, noise)(6000) / 5
    model = RepresenterRidge(kernel=Matern(), n_components=n_components)
    model.fit(X[:1500], y[:1500])
    _, intervals = model.predict(X[1500:], return_interval=True, coverage=coverage)
    empirical_coverage = np.mean(
        (intervals[:, 0] <= y[1500:]) & (y[1500:] <= intervals[:, 1])
    )
    assert abs(empirical_coverage - coverage) < 3 * np.sqrt(
        coverage * (1 - coverage) / 1100
    )


def test_intervals_cover_individual_replicates(rng):
    X = rng.integers(40, size=(4000, 1))
    y = X[:, 0] / 10 + rng.standard_normal(4000)
    _, intervals = RepresenterRidge().fit(X, y).predict(X, return_interval=True)
    assert_allclose(
        np.mean((intervals[:, 0] <= y) & (y <= intervals[:, 1])), 0.95, atol=0.02
    )


@pytest.mark.parametrize("n_components", [10, 30])
def test_intervals_cover_replicates_that_landmarks_cannot_fit(n_components, rng):
    X = rng.integers(15, size=(4000, 2))
    y = np.sin(X).prod(axis=1) + 0.1 * rng.standard_normal(4000)
    model = RepresenterRidge(0.05, kernel=Gaussian(1.5), n_components=n_components)
    _, intervals = model.fit(X[:2000], y[:2000]).predict(X[2000:], return_interval=True)
    is_covered = (intervals[:, 0] <= y[2000:]) & (y[2000:] <= intervals[:, 1])
    assert_allclose(is_covered.mean(), 0.95, atol=0.02)


def test_noise_estimate_matches_for_exact_and_near_duplicates(rng):
    x = np.linspace(0, 1, 4).repeat(40)[:, None]
    y, model = (
        2 * x[:, 0] + rng.standard_normal(160),
        RepresenterRidge(kernel=Gaussian()),
    )
    expected = model.fit(x + rng.normal(0, 1e-9, x.shape), y).noise_std_
    assert_allclose(model.fit(x, y).noise_std_, expected, rtol=1e-6)


def test_interval_width_is_robust_to_one_large_weight(data):
    model, widths = RepresenterRidge(kernel=Matern()), []
    for weight in (1, 1e8):
        model.fit(data.X, data.y, np.append(weight, np.ones(149)))
        widths.append(np.diff(model.predict(data.T, return_interval=True)[1]).mean())
    assert_allclose(*widths, rtol=0.1)


def test_weighted_sparse_fit_matches_repeated_dense_fit(data, rng):
    counts = rng.integers(3, size=150)
    weighted = RepresenterRidge().fit(sparse.csr_array(data.X), data.y, counts)
    repeated = RepresenterRidge().fit(data.X.repeat(counts, 0), data.y.repeat(counts))
    uncertainties = [
        m.predict(data.T, return_interval=True)[1] for m in (weighted, repeated)
    ]
    assert_allclose(*uncertainties, atol=1e-9)


@pytest.mark.parametrize("solver", ["auto", "cholesky"])
@pytest.mark.parametrize("alpha", [1e-10, 0])
def test_variances_are_non_negative(alpha, solver):
    x, X_test = np.linspace(0, 5, 10)[:, None], np.linspace(0, 5, 100)[:, None]
    model = RepresenterRidge(alpha, kernel=Polynomial(4), solver=solver)
    _, std = model.fit(x, np.sin(x[:, 0])).predict(X_test, return_std=True)
    _, covariance = model.predict(X_test, return_cov=True)
    assert np.isfinite(std).all()
    assert_allclose(covariance.diagonal(), std**2)


def test_unpenalized_linear_std_matches_leverage(data, rng):
    X, y = data.X * [1, 1e5, 1e-4], data.y + rng.standard_normal(150)
    model = RepresenterRidge(0, kernel="linear").fit(X, y)
    Q, _ = np.linalg.qr(np.column_stack([np.ones(150), X]))
    _, std = model.predict(X, return_std=True)
    assert_allclose(std / model.noise_std_, np.linalg.norm(Q, axis=1))
    assert_allclose(model.noise_std_, np.std(y - model.predict(X), ddof=1))


def test_interval_is_finite_for_five_samples(data):
    model = RepresenterRidge().fit(data.X[:5], data.y[:5])
    mean, intervals = model.predict(data.T, return_interval=True)
    assert np.isfinite(intervals).all()
    assert (intervals[:, 0] < mean).all()


def test_cached_factor_is_not_pickled_and_is_reset_by_fit(data):
    model = RepresenterRidge().fit(data.X, data.y)
    n_bytes = len(pickle.dumps(model))
    _, std = model.predict(data.T, return_std=True)
    serialized = pickle.dumps(model)
    assert len(serialized) == n_bytes
    loaded = pickle.loads(serialized).set_params(alpha=9, fit_intercept=False)
    assert_allclose(loaded.predict(data.T, return_std=True)[1], std)
    assert_allclose(model.fit(data.X, 2 * data.y).predict(data.T, True)[1], 2 * std)


def test_pipeline_forwards_return_interval(data):
    pipeline = make_pipeline(StandardScaler(), RepresenterRidge()).fit(data.X, data.y)
    reference = RepresenterRidge().fit(data.X, data.y)
    uncertainties = [
        m.predict(data.T, return_interval=True)[1] for m in (pipeline, reference)
    ]
    assert_allclose(*uncertainties, atol=1e-9)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"return_std": True, "return_cov": True}, "at most one"),
        ({"coverage": 0.9}, "only for return_interval"),
        ({"return_interval": True, "coverage": 95}, "between 0 and 1"),
        ({"return_interval": True, "coverage": 0}, "coverage"),
    ],
)
def test_invalid_predict_arguments_raise(arguments, message, data):
    with pytest.raises(ValueError, match=message):
        RepresenterRidge().fit(data.X, data.y).predict(data.T, **arguments)


def test_uncomputable_uncertainty_raises(data):
    K = Gaussian()(data.X)
    model = RepresenterRidge(kernel="precomputed").fit(K, data.y)
    with pytest.raises(ValueError, match="precomputed"):
        model.predict(K, return_std=True)
    assert_allclose(
        model.noise_std_,
        RepresenterRidge(kernel=Gaussian()).fit(data.X, data.y).noise_std_,
    )
    with pytest.raises(NotFittedError):
        RepresenterRidge().loo_predict()
    with pytest.raises(ValueError, match="undetermined"):
        RepresenterRidge().fit([[0]], [1]).loo_predict()
    model = RepresenterRidge(max_memory=2e6).fit(data.X, data.y)
    with pytest.raises(MemoryError, match="return_std"):
        model.predict(np.tile(data.T, (20, 1)), return_cov=True)
