"""Each loss reaches its optimum: reference values, scikit-learn and properties."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import (
    LogisticRegression,
    PoissonRegressor,
    QuantileRegressor,
    RidgeClassifier,
)
from sklearn.svm import SVC, SVR, LinearSVC

from skrkhs import RepresenterClassifier, RepresenterRegressor, RepresenterRidge
from skrkhs.kernels import Gaussian, Linear, Matern
from skrkhs.solvers.convex import losses

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

X5 = np.array([[0], [0.5], [1.5], [2], [3]])
Y5, W5 = np.array([1, 2, 0, -1, 0.5]), np.array([1, 2, 1, 0.5, 1])
SIGNS = np.array([1, 1, -1, -1, 1])
EXACT = {"alpha": 0.1, "kernel": Gaussian(), "tol": 1e-13}
SMOOTH = [
    losses.Logistic(),
    losses.Multinomial(),
    losses.SquaredHinge(),
    losses.Huber(0.7),
    losses.Poisson(),
]


def compute_scores(model, X):
    if isinstance(model, RepresenterClassifier):
        return model.decision_function(X)
    return model.function_(X) + model.intercept_


def compute_exact_features(kernel, X, T):
    values, vectors = np.linalg.eigh(kernel(X))
    basis = vectors / np.sqrt(values)
    return kernel(X) @ basis, kernel(T, X) @ basis


def make_noisy_labels(data, k):
    noisy = data.y + 0.3 * np.random.default_rng(1).standard_normal(len(data.y))
    return np.digitize(noisy, np.quantile(noisy, np.arange(1, k) / k))


@pytest.mark.parametrize(
    ("model", "y", "expected"),
    [
        (RepresenterClassifier(), SIGNS, 0.593896890441),
        (RepresenterClassifier(loss="squared_hinge"), SIGNS, -0.0374923404949),
        (RepresenterRegressor(delta=0.25), Y5, 1.15032284996),
        (RepresenterRegressor(loss="poisson"), [1, 3, 0, 0, 2], 0.324060141688),
    ],
)
def test_reference_scores(model, y, expected):
    model.set_params(**EXACT).fit(X5, y, W5)
    assert_allclose(compute_scores(model, [[1]]), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("model", "y", "loss", "expected"),
    [
        (
            RepresenterClassifier(),
            np.array([0, 0, 1, 1, 2]),
            lambda y, eta: np.log(np.exp(eta).sum(1)) - eta[range(5), y],
            2.49545978129,
        ),
        (
            RepresenterClassifier(loss="hinge"),
            SIGNS,
            lambda y, eta: np.maximum(1 - y * eta, 0),
            0.751831945154,
        ),
        (
            RepresenterRegressor(loss="quantile", quantile=0.7),
            Y5,
            lambda y, eta: np.maximum(0.7 * (y - eta), 0.3 * (eta - y)),
            0.936965276908,
        ),
        (
            RepresenterRegressor(loss="epsilon_insensitive"),
            Y5,
            lambda y, eta: np.maximum(abs(y - eta) - 0.1, 0),
            1.32697657082,
        ),
    ],
)
@pytest.mark.parametrize("n_components", [None, X5], ids=["rows", "landmarks"])
def test_reference_minima(model, y, loss, expected, n_components):
    model.set_params(**EXACT, n_components=n_components).fit(X5, y, W5)
    penalty = 0.1 * np.sum(model.function_.norm() ** 2)
    assert_allclose(
        W5 @ loss(y, compute_scores(model, X5)) + penalty, expected, atol=1e-10
    )


@pytest.mark.parametrize("k", [2, 4])
@pytest.mark.parametrize("fit_intercept", [True, False])
def test_log_loss_matches_logistic_regression_on_exact_features(
    data, rng, k, fit_intercept
):
    y, w, kernel = make_noisy_labels(data, k), rng.random(150) + 0.5, Matern()
    Z, Z_new = compute_exact_features(kernel, data.X, data.T)
    reference = LogisticRegression(
        alpha=0.2, fit_intercept=fit_intercept, solver="newton-cg", tol=1e-12
    )
    model = RepresenterClassifier(**EXACT, fit_intercept=fit_intercept)
    model.set_params(kernel=kernel).fit(data.X, y, w)
    expected = reference.fit(Z, y, w).predict_proba(Z_new)
    assert_allclose(model.predict_proba(data.T), expected, atol=1e-6)


@pytest.mark.parametrize("k", [2, 4])
@pytest.mark.parametrize("kernel", ["rbf", "linear", "poly"])
def test_hinge_matches_svc(data, rng, k, kernel):
    y, w = make_noisy_labels(data, k), rng.random(150) + 0.5
    shared = {"kernel": kernel, "gamma": 0.5, "coef0": 1, "class_weight": {0: 2}}
    reference = SVC(C=5, tol=1e-9, **shared).fit(data.X, y, w)
    model = RepresenterClassifier(0.1, loss="hinge", tol=1e-12, **shared)
    model.fit(data.X, y, w)
    assert_allclose(
        model.decision_function(data.T), reference.decision_function(data.T), atol=1e-3
    )
    if kernel == "rbf":
        assert model.X_fit_.shape == reference.support_vectors_.shape


def test_epsilon_insensitive_matches_svr(data, rng):
    w, shared = rng.random(150) + 0.5, {"kernel": "rbf", "gamma": 0.5, "epsilon": 0.2}
    reference = SVR(C=5, tol=1e-9, **shared).fit(data.X, data.y, w)
    model = RepresenterRegressor(0.1, loss="epsilon_insensitive", tol=1e-12, **shared)
    model.fit(data.X, data.y, w)
    assert_allclose(model.predict(data.T), reference.predict(data.T), atol=1e-5)
    assert len(model.dual_coef_) == len(reference.support_)


def test_squared_losses_match_linear_estimators(data):
    shared = {"kernel": "linear", "tol": 1e-13}
    for loss, reference, k, fit_intercept in [
        ("squared_error", RidgeClassifier(0.1), 3, True),
        ("squared_hinge", LinearSVC(C=5, fit_intercept=False, tol=1e-12), 2, False),
    ]:
        y = make_noisy_labels(data, k)
        model = RepresenterClassifier(0.1, loss=loss, fit_intercept=fit_intercept)
        model.set_params(**shared).fit(data.X, y)
        expected = reference.fit(data.X, y).decision_function(data.T)
        assert_allclose(model.decision_function(data.T), expected, atol=1e-5)


def test_poisson_matches_poisson_regressor_on_exact_features(data, rng):
    y = rng.poisson(np.exp(2 + data.y))
    Z, Z_new = compute_exact_features(Matern(), data.X, data.T)
    reference = PoissonRegressor(alpha=0.2 / 150, solver="newton-cholesky", tol=1e-12)
    model = RepresenterRegressor(0.1, loss="poisson", kernel=Matern(), tol=1e-13)
    expected = reference.fit(Z, y).predict(Z_new)
    assert_allclose(model.fit(data.X, y).predict(data.T), expected, rtol=1e-5)


def test_linear_quantile_matches_quantile_regressor_for_small_alpha(data):
    reference = QuantileRegressor(quantile=0.8, alpha=0).fit(data.X, data.y)
    model = RepresenterRegressor(1e-6, loss="quantile", quantile=0.8, kernel="linear")
    model.set_params(tol=1e-10).fit(data.X, data.y)
    assert_allclose(model.predict(data.T), reference.predict(data.T), atol=1e-5)


def test_max_norm_gives_reference_alpha():
    model = RepresenterRegressor(delta=1e6, kernel=Gaussian(), max_norm=2**0.5)
    model.set_params(tol=1e-14).fit(X5, Y5, W5)
    assert_allclose(model.alpha_, 0.449092568195, rtol=1e-5)
    ridge = RepresenterRidge(0.449092568195, kernel=Gaussian()).fit(X5, Y5, W5)
    assert_allclose(model.predict(X5), ridge.predict(X5), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "loss"),
    [
        ("log_loss", lambda m: np.logaddexp(0, -m)),
        ("squared_hinge", lambda m: np.maximum(1 - m, 0) ** 2),
        ("squared_error", lambda m: (1 - m) ** 2),
        ("hinge", lambda m: np.maximum(1 - m, 0)),
    ],
)
@pytest.mark.parametrize("radius", [0.5, 2, 30])
def test_max_norm_matches_constrained_minimizer(name, loss, radius):
    model = RepresenterClassifier(loss=name, kernel=Gaussian(), max_norm=radius)
    model.set_params(tol=1e-7).fit(X5, SIGNS, W5)
    Z, _ = compute_exact_features(Gaussian(), X5, X5)
    best = minimize(
        lambda p: W5 @ loss(SIGNS * (Z @ p[1:] + p[0])),
        np.zeros(6),
        constraints={"type": "ineq", "fun": lambda p: radius**2 - p[1:] @ p[1:]},
        options={"ftol": 1e-12, "maxiter": 1000},
    )
    assert model.function_.norm() <= radius * (1 + 1e-12)
    assert W5 @ loss(SIGNS * compute_scores(model, X5)) <= best.fun + 1e-5


class LogCosh:
    def value(self, y, score):
        return np.logaddexp(score - y, y - score) - np.log(2)

    def slope(self, y, score):
        return np.tanh(score - y)

    def curvature(self, y, score):
        return 1 - np.tanh(score - y) ** 2


def test_custom_loss_matches_scipy_minimize():
    Z, _ = compute_exact_features(Gaussian(), X5, X5)
    p = minimize(
        lambda p: W5 @ LogCosh().value(Y5, Z @ p[1:] + p[0]) + 0.1 * p[1:] @ p[1:],
        np.zeros(6),
        tol=1e-10,
    ).x
    model = RepresenterRegressor(loss=LogCosh(), **EXACT).fit(X5, Y5, W5)
    assert_allclose(model.predict(X5), Z @ p[1:] + p[0], atol=1e-5)


@pytest.mark.parametrize(
    ("method", "fault", "message"),
    [
        ("slope", lambda y, s: np.tanh(y - s), "not the derivative"),
        ("slope", lambda y, s: 2 * np.tanh(s - y), "not the derivative"),
        ("curvature", lambda y, s: -np.ones(len(y)), "convex"),
        ("value", lambda y, s: 1.0, "one number for each"),
        ("curvature", None, "value, slope and curvature"),
    ],
)
def test_invalid_custom_loss_raises(method, fault, message):
    setattr(loss := LogCosh(), method, fault)
    with pytest.raises(ValueError, match=message):
        RepresenterRegressor(loss=loss).fit(X5, Y5)


def test_unconverged_fit_warns(data):
    model = RepresenterClassifier(1e-4, max_iter=1)
    with pytest.warns(ConvergenceWarning, match="duality gap") as record:
        model.fit(data.X, make_noisy_labels(data, 3))
    assert record[0].filename == __file__
    assert model.dual_gap_ > model.tol


@given(st.integers(0, 10**6), st.sampled_from(SMOOTH))
def test_derivatives_match_finite_differences(seed, loss):
    eta = 3 * np.random.default_rng(seed).standard_normal((1, 3))
    y, step = np.array([[1.0, 0, 0]]), np.array([1e-6, 0, 0])

    def compute_finite_difference(f):
        return (f(y, eta + step) - f(y, eta - step)) / 2e-6

    assert_allclose(
        compute_finite_difference(loss.compute_loss).sum(),
        loss.compute_gradient(y, eta)[0, 0],
        1e-5,
        1e-6,
    )
    assert_allclose(
        compute_finite_difference(loss.compute_gradient)[0, 0],
        loss.compute_hessian(y, eta)[0, 0],
        1e-5,
        1e-6,
    )


@given(
    seed=st.integers(0, 10**6),
    n=st.integers(2, 60),
    log_alpha=st.floats(-5, 3),
    quantile=st.floats(0.05, 0.95),
    kernel=st.sampled_from([Gaussian(), Matern(nu=0.5), Linear()]),
)
def test_residual_signs_match_quantile(seed, n, log_alpha, quantile, kernel):
    rng = np.random.default_rng(seed)
    X, y = rng.standard_normal((n, 2)).round(1), rng.standard_cauchy(n).round(1)
    model = RepresenterRegressor(10**log_alpha, loss="quantile", quantile=quantile)
    residuals = y - model.set_params(kernel=kernel, tol=1e-8).fit(X, y).predict(X)
    assert np.mean(residuals < -1e-3) <= quantile + 1e-3
    assert np.mean(residuals < 1e-3) >= quantile - 1e-3


@given(seed=st.integers(0, 10**6), k=st.integers(2, 5), log_alpha=st.floats(-5, 3))
def test_mean_probabilities_match_class_frequencies(seed, k, log_alpha):
    rng = np.random.default_rng(seed)
    X, y = rng.standard_normal((40, 2)).round(), rng.permutation(40) ** 2 % 7 % k
    model = RepresenterClassifier(10**log_alpha, kernel=Matern(), tol=1e-10).fit(X, y)
    class_fractions = np.unique(y, return_counts=True)[1] / 40
    assert_allclose(model.predict_proba(X).mean(axis=0), class_fractions, atol=1e-4)
