"""The regularization path matches brute-force refits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import multivariate_normal
from sklearn import config_context
from sklearn.linear_model import RidgeCV
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneGroupOut,
    LeaveOneOut,
    ShuffleSplit,
    TimeSeriesSplit,
)
from sklearn.pipeline import make_pipeline

from skrkhs import RepresenterRidge, RepresenterRidgeCV
from skrkhs.kernels import Gaussian, Matern, Polynomial

ALPHAS = [1e-3, 0.1, 10.0]
SETTINGS = {
    "plain": {"kernel": Matern(), "fit_intercept": False},
    "trend": {"kernel": Matern(), "trend": [0, 2]},
    "finite": {"kernel": Polynomial(2)},
    "landmarks": {
        "kernel": Matern(),
        "n_components": np.eye(3).repeat(4, 0) * np.arange(12)[:, None] / 6,
    },
}


@pytest.fixture
def weighted_dataset(rng):
    """Samples with duplicates, two targets, and some zero weights."""
    X = rng.standard_normal((42, 3))
    X[34:] = X[:8]
    y = np.sin(X[:, :2]) + rng.standard_normal((42, 2)) * [0.01, 1]
    return X, y, rng.uniform(0.5, 2, 42) * (np.arange(42) % 9 > 0)


def score_by_refitting(settings, splits, X, y, weights):
    """Return scores of shape (n_alphas, n_targets), from one copy of y per alpha."""
    alphas, Y = np.repeat(ALPHAS, y.shape[1]), np.tile(y, len(ALPHAS))
    model, total_error, total_weight = RepresenterRidge(alphas, **settings), 0, 0
    for train, test in splits:
        model.fit(X[train], Y[train], weights[train])
        total_error += weights[test] @ (Y[test] - model.predict(X[test])) ** 2
        total_weight += weights[test].sum()
    return -total_error.reshape(len(ALPHAS), -1) / total_weight


def make_path_model(settings, **params):
    return RepresenterRidgeCV(ALPHAS, optimizer=None, **settings, **params)


@pytest.mark.parametrize("name", SETTINGS)
def test_loo_scores_match_refits(name, weighted_dataset):
    X, y, weights = weighted_dataset
    _, groups = np.unique(X[:, 0], return_inverse=True)
    splits = list(LeaveOneGroupOut().split(X, groups=groups))
    expected = score_by_refitting(SETTINGS[name], splits, *weighted_dataset)
    model = make_path_model(SETTINGS[name], alpha_per_target=True).fit(X, y, weights)
    assert_allclose(model.cv_results_["score"], expected)
    assert_allclose(model.best_score_, expected.max(axis=0))
    assert_allclose(model.alpha_, np.take(ALPHAS, expected.argmax(axis=0)))
    refitted = RepresenterRidge(model.alpha_, **SETTINGS[name]).fit(X, y, weights)
    assert_allclose(model.predict(X), refitted.predict(X))
    single = make_path_model(SETTINGS[name]).fit(X, y[:, 1], weights)
    assert_allclose(single.cv_results_["score"], expected[:, 1])


@pytest.mark.parametrize("name", SETTINGS)
@pytest.mark.parametrize(
    "cv",
    [
        KFold(2),
        KFold(14, shuffle=True, random_state=0),
        GroupKFold(4),
        LeaveOneOut(),
        ShuffleSplit(3, test_size=4, random_state=0),
        TimeSeriesSplit(2, gap=2, max_train_size=20),
    ],
    ids=repr,
)
def test_cv_scores_match_refits(cv, name, weighted_dataset):
    X, y, weights = weighted_dataset
    groups = np.arange(42) % 5 if isinstance(cv, GroupKFold) else None
    expected = score_by_refitting(
        SETTINGS[name], list(cv.split(X, y, groups)), *weighted_dataset
    )
    model = make_path_model(SETTINGS[name], cv=cv).fit(X, y, weights, groups=groups)
    assert model.criterion_ == "cv"
    assert_allclose(model.cv_results_["score"], expected.mean(axis=1))


def test_groups_are_routed_through_a_pipeline(weighted_dataset):
    (X, y, _), groups = weighted_dataset, np.arange(42) % 5
    direct = make_path_model(SETTINGS["plain"], cv=GroupKFold(3)).fit(
        X, y, groups=groups
    )
    with config_context(enable_metadata_routing=True):
        for name, request in [("groups", True), ("site", "site")]:
            cv = GroupKFold(3).set_split_request(groups=request)
            pipeline = make_pipeline(make_path_model(SETTINGS["plain"], cv=cv))
            pipeline.fit(X, y, **{name: groups})
            assert pipeline[-1].best_score_ == direct.best_score_


def test_likelihood_matches_reference_value():
    x, y = np.array([[0, 0.5, 1.5, 2, 3]]).T, [1, 2, 0, -1, 0.5]
    model = RepresenterRidgeCV(
        0.1, kernel=Gaussian(), optimizer=None, criterion="likelihood"
    )
    assert_allclose(model.fit(x, y, [1, 2, 1, 0.5, 1]).best_score_, -6.74501105439)


@pytest.mark.parametrize("kernel", [Matern(), Polynomial(2)], ids=repr)
def test_likelihood_matches_multivariate_normal(kernel, data):
    settings = {"kernel": kernel, "fit_intercept": False}
    model = make_path_model(settings, criterion="likelihood").fit(data.X, data.y)
    covariance = model.signal_std_**2 * (kernel(data.X) + model.alpha_ * np.eye(150))
    assert_allclose(
        model.best_score_, multivariate_normal(cov=covariance).logpdf(data.y)
    )


def test_linear_kernel_matches_ridge_cv(weighted_dataset):
    X, y = weighted_dataset[0][:30] * [1, 1e3, 1e-2], weighted_dataset[1][:30]
    model = make_path_model({"kernel": "linear"}, alpha_per_target=True).fit(X, y)
    reference = RidgeCV(ALPHAS, alpha_per_target=True).fit(X, y)
    assert_allclose(model.best_score_, reference.best_score_)
    assert_allclose(model.predict(X), reference.predict(X))


def test_precomputed_matrix_matches_its_kernel(data):
    kernel_model = RepresenterRidgeCV(kernel=Matern(), optimizer=None).fit(
        data.X, data.y
    )
    matrix_model = RepresenterRidgeCV(kernel="precomputed", criterion="loo")
    matrix_model.fit(Matern()(data.X), data.y)
    assert_allclose(
        matrix_model.predict(Matern()(data.T, data.X)), kernel_model.predict(data.T)
    )


def test_path_and_final_fit_use_the_same_landmarks(data):
    model = RepresenterRidgeCV(optimizer=None, n_components=20, random_state=None)
    errors = data.y - model.fit(data.X, data.y).loo_predict()
    assert model.n_components_ == 20
    assert_allclose(model.best_score_, -np.mean(errors**2))


@pytest.mark.parametrize("name", ["plain", "trend"])
def test_tridiagonal_likelihood_matches_the_eigendecomposition(
    name, weighted_dataset, monkeypatch
):
    model = RepresenterRidgeCV(
        optimizer=None, criterion="likelihood", alpha_per_target=True, **SETTINGS[name]
    )
    expected = model.fit(*weighted_dataset).cv_results_
    monkeypatch.setattr("skrkhs.tuning.alpha_selection._MIN_TRIDIAGONAL_SAMPLES", 0)
    monkeypatch.delattr("skrkhs.tuning.alpha_selection.KernelPath")
    results = model.fit(*weighted_dataset).cv_results_
    assert_allclose(results["alpha"], expected["alpha"], rtol=1e-9)
    assert_allclose(results["score"], expected["score"], rtol=1e-9)


def test_tridiagonal_likelihood_rejects_an_indefinite_kernel(rng):
    X, y = rng.standard_normal((200, 3)), rng.standard_normal(200)
    model = RepresenterRidgeCV(
        kernel="precomputed", optimizer=None, criterion="likelihood"
    )
    with pytest.raises(ValueError, match="semidefinite"):
        model.fit(np.tanh(X @ X.T), y)
