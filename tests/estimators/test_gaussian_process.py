"""The likelihood, the predictive gradients and the noise of a ridge fit."""

import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize_scalar
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk
from threadpoolctl import threadpool_limits

from skrkhs import (
    RepresenterClassifierCV,
    RepresenterRegressorCV,
    RepresenterRidge,
    RepresenterRidgeCV,
)
from skrkhs.kernels import Gaussian, Matern, Polynomial, Spline

LANDMARKS = np.random.default_rng(1).standard_normal((8, 3))
ARD_KERNEL = 2 * Matern([1.0, 2.0, 3.0], nu=2.5)
MODELS = {
    "exact": RepresenterRidge(0.1, kernel=ARD_KERNEL, fit_intercept=False),
    "trend": RepresenterRidge(0.1, kernel=ARD_KERNEL, trend=[0, 2]),
    "banded": RepresenterRidge(0.1, kernel=Matern(nu=2.5).on([0]), solver="banded"),
    "spline": RepresenterRidge(
        0.1, kernel=3 * Spline().on([0]), trend=[0], solver="banded"
    ),
    "primal": RepresenterRidge(0.1, kernel=Polynomial(2), solver="primal", trend=[1]),
    "landmarks": RepresenterRidge(0.1, kernel=ARD_KERNEL, n_components=LANDMARKS),
}
for_each_model = pytest.mark.parametrize("name", MODELS)


@pytest.fixture
def noisy(data, rng):
    """Forty samples with uneven weights, of which the last three are replicates."""
    X = np.vstack([data.X[:37], data.X[[0, 0, 1]]])
    y = np.sin(2 * X[:, 0]) + X[:, 1] / 2 + 0.3 * rng.standard_normal(40)
    return X, y, rng.uniform(0.5, 2, 40)


@pytest.fixture
def streamed(data, monkeypatch):
    """A landmark fit that stores only a subsample."""
    for module in "_planning.ridge", "spectrum.nystroem":
        monkeypatch.setattr(f"skrkhs.{module}.STREAMING_MIN_SAMPLES", 100)
    return clone(MODELS["landmarks"]).set_params(trend=[1]).fit(data.X, data.y)


def compute_central_differences(function, x, step=1e-5):
    """Differentiate along the last axis of x, which becomes the first of the result."""
    steps = step * np.eye(x.shape[-1])
    return np.array([function(x + h) - function(x - h) for h in steps]) / (2 * step)


def compute_dense_gram(model, kernel, X):
    if model.n_components is not None:
        K_landmarks = kernel(LANDMARKS, X)
        return K_landmarks.T @ np.linalg.solve(kernel(LANDMARKS), K_landmarks)
    return kernel(X + 10 * ("Spline" in repr(kernel)))  # its domain is x >= 0


def compute_dense_likelihood(model, X, y, covariance, is_profiled=True):
    """Return the log density of the contrasts of y that the trend does not affect."""
    columns = [np.ones(len(X))] * model.fit_intercept
    columns += [X[:, j] for j in model.trend or ()]
    Q = np.linalg.qr(np.reshape(columns, (-1, len(X))).T, mode="complete")[0]
    contrasts = Q[:, len(columns) :]
    covariance, y = contrasts.T @ covariance @ contrasts, contrasts.T @ y
    squares = y @ np.linalg.solve(covariance, y)
    scale = squares / len(y) if is_profiled else 1
    log_det = np.linalg.slogdet(2 * np.pi * scale * covariance)[1]
    return -(log_det + squares / scale) / 2


@for_each_model
def test_likelihood_and_gradient_match_the_dense_formula(name, noisy):
    X, y, weights = noisy
    model = clone(MODELS[name]).fit(X, y, weights)

    def compute_expected(theta):
        K = compute_dense_gram(model, model.kernel.clone_with_theta(theta[:-1]), X)
        return compute_dense_likelihood(
            model, X, y, K + np.diag(np.exp(theta[-1]) / weights)
        )

    fitted_theta = np.append(model.kernel_.theta, np.log(0.1))
    theta = fitted_theta + 0.3
    value, gradient = model.log_marginal_likelihood(theta, eval_gradient=True)
    # The flat prior on the trend leaves a constant, which differences cancel.
    assert_allclose(
        value - model.log_marginal_likelihood_value_,
        compute_expected(theta) - compute_expected(fitted_theta),
        atol=1e-8,
    )
    expected_gradient = compute_central_differences(compute_expected, theta, 1e-4)
    assert_allclose(gradient, expected_gradient, atol=1e-4)
    assert_allclose(
        model.log_marginal_likelihood(model.kernel_.theta),
        model.log_marginal_likelihood(),
    )


@pytest.mark.parametrize("name", ["exact", "banded", "primal", "landmarks"])
def test_likelihood_without_trend_is_the_gaussian_density(name, noisy):
    X, y, weights = noisy
    model = clone(MODELS[name]).set_params(fit_intercept=False, trend=None)
    covariance = compute_dense_gram(model, model.kernel, X) + np.diag(0.1 / weights)
    assert_allclose(
        model.fit(X, y, weights).log_marginal_likelihood_value_,
        compute_dense_likelihood(model, X, y, covariance),
    )


@pytest.mark.parametrize(
    "kernel", [sk.RBF([1.0, 2.0, 3.0]), sk.DotProduct() + sk.RationalQuadratic() ** 0.5]
)
def test_likelihood_matches_gaussian_process_regressor(kernel, noisy):
    X, y, _ = noisy
    model = RepresenterRidge(0.1, kernel=kernel, fit_intercept=False).fit(X, y)
    amplitude = sk.ConstantKernel(model.signal_std_**2, "fixed")
    reference = GaussianProcessRegressor(
        amplitude * (kernel + sk.WhiteKernel(0.1)), alpha=0, optimizer=None
    ).fit(X, y)
    theta = reference.kernel_.theta
    value, gradient = model.log_marginal_likelihood(theta, eval_gradient=True)
    assert_allclose(value, reference.log_marginal_likelihood_value_)
    expected_gradient = reference.log_marginal_likelihood(theta, eval_gradient=True)[1]
    assert_allclose(gradient, expected_gradient, atol=1e-6)


def test_likelihood_sums_over_targets(rng):
    X, Y = rng.standard_normal((300, 3)), rng.standard_normal((300, 3))
    alphas, theta = [0.1, 0.5, 0.1], ARD_KERNEL.theta
    model = RepresenterRidge(alphas, kernel=ARD_KERNEL).fit(X, Y)
    value, gradient = model.log_marginal_likelihood(theta, eval_gradient=True)
    singles = [
        RepresenterRidge(alpha, kernel=ARD_KERNEL).fit(X, y)
        for alpha, y in zip(alphas, Y.T, strict=True)
    ]
    assert_allclose(value, sum(m.log_marginal_likelihood_value_ for m in singles))
    expected = compute_central_differences(model.log_marginal_likelihood, theta)
    assert_allclose(gradient, expected, atol=1e-5)


def test_likelihood_is_the_score_of_the_search(noisy):
    X, y = noisy[0][:37], noisy[1][:37]
    model = RepresenterRidgeCV(kernel=Gaussian(), criterion="likelihood").fit(X, y)
    assert_allclose(model.log_marginal_likelihood_value_, model.best_score_)


def test_likelihood_of_the_auto_kernel_on_a_frame(noisy):
    X, y, _ = noisy
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "c": list("uvwx") * 10})
    frame.loc[::7, "b"] = np.nan
    model = RepresenterRidge().fit(frame, y)
    theta = model.kernel_.theta
    value, gradient = model.log_marginal_likelihood(theta, eval_gradient=True)
    assert_allclose(value, model.log_marginal_likelihood_value_)
    expected = compute_central_differences(model.log_marginal_likelihood, theta)
    assert_allclose(gradient, expected, atol=1e-6)


def test_fit_and_display_do_not_compute_the_likelihood(noisy, monkeypatch):
    monkeypatch.delattr("skrkhs.estimators.ridge_likelihood.MarginalLikelihood")
    model = RepresenterRidge().fit(*noisy)
    assert "log_marginal_likelihood" in dir(model)
    assert "dual_coef_" in model._repr_html_()
    pickle.dumps(model)
    with pytest.raises(NameError):
        model.log_marginal_likelihood_value_  # noqa: B018


def test_likelihood_errors(noisy, streamed):
    X, y, _ = noisy
    model = RepresenterRidge(kernel=Gaussian())
    assert not hasattr(model, "log_marginal_likelihood_value_")
    with pytest.raises(NotFittedError):
        model.log_marginal_likelihood()
    with pytest.raises(ValueError, match="theta!=None"):
        model.fit(X, y).log_marginal_likelihood(eval_gradient=True)
    with pytest.raises(ValueError, match="theta must hold the 1 entries"):
        model.log_marginal_likelihood([0, 0, 0])
    with pytest.raises(MemoryError, match="marginal likelihood"):
        model.set_params(max_memory=1000).log_marginal_likelihood()

    model = RepresenterRidge(kernel="precomputed").fit(Gaussian()(X), y)
    assert not hasattr(model, "log_marginal_likelihood_value_")
    with pytest.raises(ValueError, match="precomputed"):
        model.log_marginal_likelihood()
    with pytest.raises(ValueError, match="all training samples"):
        streamed.log_marginal_likelihood()


def assert_gradients_match_differences(model, T):
    mean, std, mean_grad, std_grad = model.predict(
        T, return_std=True, return_mean_grad=True, return_std_grad=True
    )
    assert_allclose([mean, std], model.predict(T, return_std=True))
    expected = compute_central_differences(
        lambda X: np.array(model.predict(X, return_std=True)), T
    )
    assert_allclose([mean_grad, std_grad], np.moveaxis(expected, 0, 2), atol=1e-6)


@for_each_model
def test_predictive_gradients_match_differences(name, noisy, data):
    X, y, weights = noisy
    model = clone(MODELS[name]).set_params(alpha=[0.1, 0.5])
    model.fit(X, np.column_stack([y, X[:, 0] ** 2]), weights)
    assert_gradients_match_differences(model, data.T[:5])


def test_predictive_gradients_of_a_tuned_kernel(noisy, data):
    assert_gradients_match_differences(RepresenterRidgeCV().fit(*noisy), data.T[:5])


def test_predictive_gradients_of_a_streamed_fit(streamed, data):
    assert_gradients_match_differences(streamed, data.T[:5])


def test_predictive_gradients_of_a_local_posterior(rng, monkeypatch):
    module = "skrkhs.solvers.ridge.local_posterior"
    monkeypatch.setattr(f"{module}._NEIGHBORS_PER_LEVEL", (40, 10))
    monkeypatch.setattr(f"{module}.N_NEIGHBORS", 50)
    X = rng.standard_normal((1200, 2))
    model = RepresenterRidge(0.1, kernel=Matern(), trend=[1]).fit(X, np.sin(X[:, 0]))
    # The memory that each method needs depends on the number of threads.
    with threadpool_limits(1), pytest.warns(UserWarning, match="nearby samples"):
        assert_gradients_match_differences(model.set_params(max_memory=1e7), X[:3] / 2)


def test_gradients_of_one_sample_have_the_shape_of_scikit_optimize(noisy, data):
    model = clone(MODELS["trend"]).fit(*noisy)
    _, mean_grads = model.predict(data.T, return_mean_grad=True)
    _, _, std_grads = model.predict(data.T, return_std=True, return_std_grad=True)
    mean, std, mean_grad, std_grad = model.predict(
        data.T[:1], return_std=True, return_mean_grad=True, return_std_grad=True
    )
    assert mean.shape == std.shape == (1,)
    assert_allclose(mean_grad, mean_grads[0], strict=True)
    assert_allclose(std_grad, std_grads[0], strict=True)


def test_gradients_are_nan_in_categorical_columns(noisy):
    X, y, _ = noisy
    frame = pd.DataFrame({"a": X[:, 0], "c": list("uvwx") * 10})
    model, queries = RepresenterRidge().fit(frame, y), frame[:4].assign(a=0.123)
    _, std, *gradients = model.predict(
        queries, return_std=True, return_mean_grad=True, return_std_grad=True
    )
    assert np.isnan(np.array(gradients)[..., 1]).all()
    shifted_std = model.predict(queries.assign(a=0.123 + 1e-7), return_std=True)[1]
    assert_allclose(gradients[1][:, 0], (shifted_std - std) / 1e-7, atol=1e-5)


@pytest.mark.parametrize(
    ("kernel", "arguments", "message"),
    [
        ("rbf", {"return_std_grad": True}, "needs return_std=True"),
        ("rbf", {"return_mean_grad": True, "return_cov": True}, "only with"),
        ("auto", {"return_mean_grad": True}, r"NaN in columns \[1\]"),
        ("precomputed", {"return_mean_grad": True}, "precomputed"),
    ],
)
def test_gradient_errors(kernel, arguments, message):
    model = RepresenterRidge(kernel=kernel).fit(np.eye(3), [0, 1, 3])
    with pytest.raises(ValueError, match=message):
        model.predict([[0, np.nan, 0]], **arguments)


@pytest.mark.parametrize("n_components", [None, 8])
def test_precomputed_loo_predict_matches_refits(n_components, noisy):
    X, y, weights = noisy
    weights[5] = 0
    K = Gaussian()(X)
    model = RepresenterRidge(0.1, kernel="precomputed", n_components=n_components)
    predictions = model.fit(K, y, weights).loo_predict(K)
    landmarks = n_components and X[np.flatnonzero(model.dual_coef_)]
    reference = RepresenterRidge(0.1, kernel=Gaussian(), n_components=landmarks)
    for index in 0, 3, 5, 39:
        is_kept = (X[index] != X).any(axis=1)
        reference.fit(X[is_kept], y[is_kept], weights[is_kept])
        assert_allclose(predictions[index], reference.predict(X[[index]])[0])


def test_precomputed_loo_predict_needs_the_training_matrix(noisy):
    X, y, _ = noisy
    model = RepresenterRidge(kernel="precomputed").fit(K := Gaussian()(X), y)
    for arguments in (), (K, y):
        with pytest.raises(ValueError, match=r"loo_predict\(X\)"):
            model.loo_predict(*arguments)
    with pytest.raises(ValueError, match="passed to fit"):
        model.loo_predict(Gaussian(2.0)(X))


@pytest.mark.parametrize(
    "kernel",
    [
        2 * sk.RBF() + sk.WhiteKernel(0.2),
        sk.WhiteKernel(0.2) + Gaussian() + sk.DotProduct(),
        3 * (Gaussian() + sk.WhiteKernel(0.2)),
        sk.RBF() + sk.WhiteKernel(0.2) * 3,
    ],
)
def test_white_kernel_adds_to_alpha(kernel, noisy, data):
    X, y, _ = noisy
    reference = GaussianProcessRegressor(kernel, alpha=0.01, optimizer=None).fit(X, y)
    expected_mean, expected_std = reference.predict(data.T, return_std=True)
    model = RepresenterRidge(0.01, kernel=kernel, fit_intercept=False)
    model.fit(X[:20], y[:20]).partial_fit(X[20:], y[20:])
    mean, std = model.predict(data.T, return_std=True)
    assert_allclose(mean, expected_mean)
    variance = (std**2 + model.noise_std_**2) / model.signal_std_**2
    assert_allclose(variance, expected_std**2 + 0.01)


@pytest.mark.parametrize(
    "kernel", [sk.WhiteKernel(), sk.RBF() + sk.WhiteKernel() + sk.WhiteKernel()]
)
def test_white_kernel_errors(kernel, noisy):
    with pytest.raises(ValueError, match="one WhiteKernel term at most"):
        RepresenterRidge(kernel=kernel).fit(*noisy)


@pytest.mark.parametrize(
    ("estimator", "loss"),
    [(RepresenterClassifierCV, "hinge"), (RepresenterRegressorCV, "huber")],
)
def test_white_kernel_needs_the_squared_error(estimator, loss, noisy):
    model = estimator(kernel=sk.RBF() + sk.WhiteKernel(), loss=loss)
    with pytest.raises(ValueError, match="Gaussian noise"):
        model.fit(noisy[0], noisy[1] > 0)


@pytest.mark.parametrize("alpha", [0, 0.01])
def test_noise_variance_matches_gaussian_process_regressor(alpha, noisy, data, rng):
    (X, y, _), variances = noisy, rng.uniform(0.01, 0.3, 40)
    model = RepresenterRidge(alpha, kernel=Matern(2.0), fit_intercept=False)
    model = pickle.loads(pickle.dumps(model.fit(X, y, noise_variance=variances)))
    kernel = 1.0 * (sk.Matern(2.0, "fixed") + sk.WhiteKernel(alpha, "fixed"))
    reference = GaussianProcessRegressor(kernel, alpha=variances).fit(X, y)
    assert_allclose(model.signal_std_**2, reference.kernel_.k1.constant_value, 1e-3)
    assert_allclose(model.noise_std_, model.signal_std_ * alpha**0.5)
    assert_allclose(
        model.log_marginal_likelihood_value_, reference.log_marginal_likelihood_value_
    )
    mean, std = model.predict(data.T, return_std=True)
    assert_allclose(
        [mean, np.hypot(std, model.noise_std_)],
        reference.predict(data.T, return_std=True),
        atol=1e-3,
    )


@pytest.mark.parametrize("name", ["trend", "banded", "primal", "landmarks"])
def test_noise_variance_maximizes_the_dense_likelihood(name, noisy, data, rng):
    (X, y, weights), variances = noisy, rng.uniform(0, 0.3, 40)
    model = clone(MODELS[name]).fit(X, y, weights, noise_variance=variances)
    K = compute_dense_gram(model, model.kernel, X)

    def compute_loss(log_variance, alpha=0.1):
        covariance = np.exp(log_variance) * (K + np.diag(alpha / weights))
        covariance += np.diag(variances / weights)
        return -compute_dense_likelihood(model, X, y, covariance, is_profiled=False)

    log_variance = minimize_scalar(compute_loss, bounds=(-10, 10)).x
    noise = (0.1 + variances / np.exp(log_variance)) / weights
    reference = clone(model).set_params(alpha=1).fit(X, y, 1 / noise)
    assert_allclose(model.predict(data.T), reference.predict(data.T), atol=1e-3)
    assert_allclose(model.loo_predict(), reference.loo_predict(), atol=1e-3)
    assert_allclose(
        model.log_marginal_likelihood(np.append(model.kernel_.theta, np.log(0.2)))
        - model.log_marginal_likelihood_value_,
        compute_loss(log_variance) - compute_loss(log_variance, 0.2),
        atol=1e-2,
    )


def test_noise_variance_with_a_precomputed_kernel(noisy, rng):
    (X, y, _), variances = noisy, rng.uniform(0.01, 0.3, 40)
    model = RepresenterRidge(0, kernel="precomputed")
    model.fit(K := Matern()(X), y, noise_variance=variances)
    reference = RepresenterRidge(0, kernel=Matern()).fit(X, y, noise_variance=variances)
    assert_allclose(model.signal_std_, reference.signal_std_, 1e-3)
    assert_allclose(model.loo_predict(K), reference.loo_predict(), atol=1e-3)


def test_samples_of_zero_noise_variance_are_interpolated(noisy):
    X, y = noisy[0][:37], noisy[1][:37]
    variances = np.where(np.arange(37) < 25, 0, 0.1)
    model = RepresenterRidge(0, kernel=Matern()).fit(X, y, noise_variance=variances)
    mean, std = model.predict(X, return_std=True)
    assert_allclose([mean[:25], std[:25]], [y[:25], np.zeros(25)], atol=1e-4)
    assert std[25:].min() > 0.05


def test_intervals_cover_each_level_of_noise_variance(rng):
    X, variances = rng.uniform(0, 6, (4000, 1)), np.tile([0.01, 1.0], 2000)
    y = np.sin(X[:, 0]) + rng.laplace(scale=np.sqrt(variances / 2))
    model = RepresenterRidge(0, kernel=Matern(), solver="banded")
    model.fit(X[:1000], y[:1000], noise_variance=variances[:1000])
    _, interval = model.predict(
        X[1000:], return_interval=True, coverage=0.5, noise_variance=variances[1000:]
    )
    is_covered = (interval[:, 0] < y[1000:]) & (y[1000:] < interval[:, 1])
    assert_allclose(is_covered.reshape(-1, 2).mean(axis=0), 0.5, atol=0.05)


def test_noise_variance_widens_the_intervals_of_a_plain_fit(noisy, data):
    X, y, _ = noisy
    model, T = RepresenterRidge().fit(X, np.column_stack([y, 2 * y])), data.T[:3].copy()
    T[1, 0], variances = np.nan, np.array([0, 1, 4])
    width = np.diff(model.predict(T, return_interval=True)[1]) / 2
    _, interval = model.predict(T, return_interval=True, noise_variance=variances)
    expected = np.hypot(width, 1.959963985 * np.sqrt(variances)[:, None, None])
    assert_allclose(np.diff(interval) / 2, expected)


def test_noise_variance_errors(noisy, streamed, data):
    X, y, _ = noisy
    model = RepresenterRidge()
    for variances, message in (-1, "negative"), ([1, 2], "shape"), (np.nan, "NaN"):
        with pytest.raises(ValueError, match=message):
            model.fit(X, y, noise_variance=variances)
    with pytest.raises(ValueError, match="single target"):
        model.fit(X, X, noise_variance=1)
    with pytest.raises(ValueError, match="streams"):
        streamed.fit(data.X, data.y, noise_variance=1)
    with pytest.raises(ValueError, match="partial_fit cannot"):
        model.fit(X, y, noise_variance=1).partial_fit(X, y)
    with pytest.raises(ValueError, match="only for return_interval"):
        model.predict(X, return_std=True, noise_variance=1)


@pytest.mark.parametrize(("alphas", "noise_std"), [(0, 0), (None, 0), (None, 0.4)])
def test_search_with_noise_variance_reaches_the_joint_maximum(alphas, noise_std, rng):
    X, variances = rng.uniform(0, 6, (40, 1)), rng.uniform(0.05, 0.3, 40)
    y = np.sin(X[:, 0]) + rng.normal(scale=np.sqrt(variances + noise_std**2))
    model = RepresenterRidgeCV(alphas, kernel=Gaussian(), fit_intercept=False)
    model.fit(X, y, noise_variance=variances)
    kernel = 1.0 * sk.RBF()
    if alphas is None:
        kernel += sk.WhiteKernel(0.1, (1e-20, 1))
    with warnings.catch_warnings(action="ignore"):  # a noise level at its bound
        reference = GaussianProcessRegressor(kernel, alpha=variances).fit(X, y)
    expected = reference.log_marginal_likelihood_value_
    assert_allclose(model.log_marginal_likelihood_value_, expected, atol=0.01)
    assert_allclose(model.best_score_, model.log_marginal_likelihood_value_)
    assert_allclose(model.predict(X), reference.predict(X), atol=0.01)
    assert_allclose(model.noise_std_, model.signal_std_ * model.alpha_**0.5)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"kernel": Matern().on([0]), "solver": "banded"},
        {"kernel": Polynomial(3), "solver": "primal", "alphas": [1e-3, 1, 1e3]},
        {"kernel": Gaussian(), "n_components": 20},
    ],
)
def test_search_discounts_samples_of_large_noise_variance(params, rng):
    X, variances = rng.uniform(-2, 2, (40, 1)), np.tile([1e-4, 25], 20)
    y = np.sin(X[:, 0]) + rng.normal(scale=np.sqrt(variances))
    model = RepresenterRidgeCV(**params).fit(X, y, noise_variance=variances)
    assert_allclose(model.predict(X), np.sin(X[:, 0]), atol=0.15)
    assert model.n_components_ is None or "n_components" in params
    assert model.alpha_ in params.get("alphas", [model.alpha_])


def test_search_with_noise_variance_needs_the_likelihood(noisy):
    for params in {"cv": 3}, {"criterion": "loo"}:
        with pytest.raises(ValueError, match="Only the likelihood"):
            RepresenterRidgeCV(**params).fit(*noisy, noise_variance=1)


def test_search_tunes_a_white_kernel_as_alpha(noisy):
    X, y, _ = noisy
    kernel = 1.0 * sk.RBF() + sk.WhiteKernel()
    reference = GaussianProcessRegressor(kernel).fit(X, y)
    model = RepresenterRidgeCV(kernel=kernel, fit_intercept=False).fit(X, y)
    assert_allclose(model.noise_std_**2, reference.kernel_.k2.noise_level, rtol=0.05)
    expected = reference.log_marginal_likelihood_value_
    assert_allclose(model.log_marginal_likelihood_value_, expected, atol=0.01)
    with pytest.raises(ValueError, match="both specify the noise"):
        model.set_params(alphas=1).fit(X, y)


@pytest.mark.parametrize(
    ("bounds", "optimizer", "expected"),
    [("fixed", "lbfgs", 30), ((20, 50), "lbfgs", 20), ((20, 50), None, 30)],
)
def test_white_kernel_bounds_restrict_alpha(bounds, optimizer, expected, noisy):
    kernel = sk.RBF() + sk.WhiteKernel(30, bounds)
    model = RepresenterRidgeCV(kernel=kernel, optimizer=optimizer).fit(*noisy)
    assert_allclose(model.alpha_, expected)


def test_duplicates_and_near_duplicates_have_the_same_optimum(monkeypatch):
    # The searches take different paths, so only their stopping rule separates them.
    monkeypatch.setattr("skrkhs.tuning.search._TOLERANCE_PER_PARAMETER", 0)
    x = np.array([1.0, 3, 5, 6, 7, 8, 1])
    y, T = x * np.sin(x) + np.eye(7)[-1], np.linspace(0, 10, 20)[:, None]
    merged, separate = (
        RepresenterRidgeCV(0.01, kernel=1.0 * sk.RBF()).fit(X[:, None], y)
        for X in (x, x + 1e-15 * np.eye(7)[-1])
    )
    assert_allclose(
        merged.log_marginal_likelihood_value_, separate.log_marginal_likelihood_value_
    )
    assert_allclose(
        merged.predict(T, return_std=True),
        separate.predict(T, return_std=True),
        atol=1e-4,
    )
