"""The hyperparameter search of RepresenterRidgeCV, and its defaults on edge cases."""

import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import clone
from sklearn.datasets import load_digits, make_friedman1
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk
from sklearn.model_selection import GroupKFold, KFold, TimeSeriesSplit, cross_val_score
from sklearn.svm import SVC

from skrkhs import RepresenterRidge, RepresenterRidgeCV
from skrkhs.kernels import (
    Gaussian,
    Hamming,
    Laplacian,
    Linear,
    Matern,
    Periodic,
    Polynomial,
    Spectrum,
)


@pytest.fixture
def y_noisy(data, rng):
    return data.y + rng.standard_normal(150) / 10


def compute_rmse(model, X, y):
    return np.sqrt(np.mean((model.predict(X) - y) ** 2))


class TestSearch:
    def test_optimum_matches_gaussian_process_regressor(self, data, y_noisy):
        y = y_noisy + np.cos(data.X[:, 2]) / 2
        kernel = sk.ConstantKernel() * sk.RBF(np.ones(3)) + sk.WhiteKernel()
        reference = GaussianProcessRegressor(kernel).fit(data.X, y)
        model = RepresenterRidgeCV(kernel=sk.RBF(np.ones(3)), fit_intercept=False)
        model.fit(data.X, y)
        assert type(model.kernel_) is sk.RBF
        assert_allclose(
            model.best_score_, reference.log_marginal_likelihood_value_, atol=0.02
        )
        assert_allclose(
            model.noise_std_**2, reference.kernel_.k2.noise_level, rtol=0.02
        )

    @pytest.mark.parametrize("cv", [KFold(5), TimeSeriesSplit(3)], ids=repr)
    def test_cv_optimum_is_a_local_maximum_of_cross_val_score(self, cv, data, y_noisy):
        model = RepresenterRidgeCV(kernel=Gaussian(), cv=cv).fit(data.X, y_noisy)

        def compute_score(alpha_factor, scale_factor):
            kernel = Gaussian(scale_factor * model.kernel_.length_scale)
            ridge = RepresenterRidge(alpha_factor * model.alpha_, kernel=kernel)
            scoring = "neg_mean_squared_error"
            return cross_val_score(
                ridge, data.X, y_noisy, cv=cv, scoring=scoring
            ).mean()

        assert_allclose(model.best_score_, compute_score(1, 1))
        steps = (1.3, 1), (0.7, 1), (1, 1.1), (1, 0.9)
        assert max(compute_score(*step) for step in steps) < model.best_score_

    @pytest.mark.parametrize(
        "kernel",
        [
            "auto",
            "rbf",
            Gaussian(),
            sk.Matern(np.ones(3)),
            1.0 * Laplacian() + 1.0 * Linear(0),
            Polynomial(),
        ],
        ids=repr,
    )
    def test_predictions_are_invariant_to_units(self, kernel, data, y_noisy):
        model = RepresenterRidgeCV(kernel=kernel)
        expected = model.fit(data.X, y_noisy).predict(data.T)
        for unit in (1e-7, 1e9):
            model.fit(unit * data.X, (y_noisy + 50) / unit)
            actual = model.predict(unit * data.T) * unit - 50
            assert_allclose(actual, expected, atol=0.01, err_msg=f"{unit=}")

    def test_auto_is_invariant_to_feature_scale_and_offset(self, data, y_noisy):
        X, X_test = (Z * [1e-6, 1, 1e8] + [0, 1e4, 0] for Z in (data.X, data.T))
        expected = RepresenterRidgeCV().fit(data.X, y_noisy).predict(data.T)
        assert_allclose(
            RepresenterRidgeCV().fit(X, y_noisy).predict(X_test), expected, atol=1e-4
        )

    def test_user_bounds_and_fixed_values_are_respected(self, data, y_noisy):
        kernel = Gaussian(0.3, (0.2, 0.5)) + Periodic(2.0, 3.0, "fixed").on([0])
        original = clone(kernel)
        learned = RepresenterRidgeCV(kernel=kernel).fit(data.X, y_noisy).kernel_
        assert 0.2 <= learned.k1.length_scale <= 0.5 + 1e-12
        assert learned.k2 == kernel.k2
        assert kernel == original

    @pytest.mark.parametrize("alphas", [0.3, [1e-6, 1e-4, 0.5, 7], [0, 1]], ids=repr)
    def test_alpha_is_selected_from_alphas(self, alphas, data, y_noisy):
        model = RepresenterRidgeCV(alphas).fit(data.X, y_noisy)
        assert model.alpha_ in np.ravel(alphas)
        assert compute_rmse(model, data.T, data.yt) < 0.25

    def test_high_frequency_signal_is_recovered(self, rng):
        x = rng.random((400, 1))
        y = np.sin(60 * x[:, 0])
        for kernel in ("auto", Gaussian()):
            model = RepresenterRidgeCV(kernel=kernel)
            model.fit(x[:300], y[:300] + rng.standard_normal(300) / 10)
            assert compute_rmse(model, x[300:], y[300:]) < 0.08

    def test_pickled_kernel_reproduces_predictions(self, data, y_noisy):
        model = RepresenterRidgeCV().fit(data.X, y_noisy)
        kernel = pickle.loads(pickle.dumps(model.kernel_))
        refitted = RepresenterRidge(model.alpha_, kernel=kernel).fit(data.X, y_noisy)
        for actual, expected in zip(
            *(fitted.predict(data.T, True) for fitted in (model, refitted)), strict=True
        ):
            assert_allclose(actual, expected)
        assert "Matern" in repr(kernel)

    def test_blockwise_search_recovers_signal_and_noise(self):
        X, y = make_friedman1(2600, 6, noise=1, random_state=0)
        model = RepresenterRidgeCV().fit(X, y)
        assert model.n_components_ is None
        assert_allclose(model.noise_std_, 1, atol=0.05)
        assert compute_rmse(model, *make_friedman1(500, 6, random_state=1)) < 0.35

    def test_landmarks_are_used_if_an_exact_fit_exceeds_max_memory(self, rng):
        X = rng.standard_normal((8000, 2))
        y = np.sin(X[:, 0])
        model = RepresenterRidgeCV(kernel=Matern(), optimizer=None, max_memory=1e8)
        assert model.fit(X, y).n_components_ == len(model.X_fit_) < 8000
        assert compute_rmse(model, X, y) < 0.02
        with pytest.raises(MemoryError, match="n_components"):
            model.set_params(n_components=None).fit(X, y)

    def test_group_cv_detects_leakage_that_loo_misses(self, rng):
        groups = np.arange(200) // 5
        X = rng.standard_normal((40, 2))[groups] + rng.normal(0, 1e-3, (200, 2))
        y = rng.standard_normal(40)[groups]
        model = RepresenterRidgeCV(kernel=Gaussian(), criterion="loo").fit(X, y)
        assert model.best_score_ > -0.01
        model.set_params(criterion="auto", cv=GroupKFold()).fit(X, y, groups=groups)
        assert model.best_score_ < -0.5


class TestDefaults:
    def test_duplicate_samples_do_not_change_predictions(self, data, y_noisy):
        model = RepresenterRidgeCV().fit(data.X.repeat(3, 0), y_noisy.repeat(3))
        expected = RepresenterRidgeCV().fit(data.X, y_noisy).predict(data.T)
        assert_allclose(model.predict(data.T), expected, atol=1e-5)

    @pytest.mark.parametrize("optimizer", ["lbfgs", None])
    @pytest.mark.parametrize("n_levels", [2, 10])
    @pytest.mark.parametrize("is_binary", [False, True])
    def test_noise_std_is_estimated_from_replicates(
        self, is_binary, n_levels, optimizer, rng
    ):
        level = np.arange(1000) % n_levels
        frame = pd.DataFrame({"level": pd.Categorical(level)})
        y_true = rng.permutation(np.linspace(0.2, 0.8, n_levels))[level]
        y = (
            rng.random(1000) < y_true
            if is_binary
            else y_true + rng.normal(0, 0.4, 1000)
        )
        for X in (frame, level[:, None]):
            model = RepresenterRidgeCV(optimizer=optimizer).fit(X, y)
            assert compute_rmse(model, X, y_true) < 0.07
            assert_allclose(model.noise_std_, np.std(y - y_true), rtol=0.05)

    @pytest.mark.parametrize(
        ("n_samples", "n_features"), [(80, 60), (200, 30), (40, 8)]
    )
    def test_intervals_keep_nominal_coverage_after_tuning(self, n_samples, n_features):
        coverages = []
        for rng in map(np.random.default_rng, range(4)):
            X = rng.standard_normal((n_samples + 500, n_features))
            y = np.sin(X[:, 0]) + X[:, 1] / 2 + rng.normal(0, 0.3, len(X))
            model = RepresenterRidgeCV().fit(X[:n_samples], y[:n_samples])
            _, intervals = model.predict(X[n_samples:], return_interval=True)
            coverages.append(
                np.mean(
                    (intervals[:, 0] < y[n_samples:])
                    & (y[n_samples:] < intervals[:, 1])
                )
            )
        assert_allclose(np.mean(coverages), 0.95, atol=0.035)

    def test_constant_and_irrelevant_features_are_ignored(self, data, y_noisy, rng):
        extra = np.column_stack([np.full(200, 0.1), rng.standard_normal((200, 15))])
        model = RepresenterRidgeCV().fit(np.hstack([data.X, extra[:150]]), y_noisy)
        assert compute_rmse(model, np.hstack([data.T, extra[150:]]), data.yt) < 0.12

    def test_categorical_and_date_features_are_learned(self, rng):
        kind, day = rng.integers(4, size=300), rng.integers(1000, size=300)
        y_true = np.sin(day / 100) * (kind - 1.5) + kind % 2
        frame = pd.DataFrame(
            {
                "kind": pd.Categorical.from_codes(kind, list("abcd")),
                "date": np.datetime64("2020-01-01") + day.astype("timedelta64[D]"),
            }
        )
        y = y_true + rng.standard_normal(300) / 10
        model = RepresenterRidgeCV().fit(frame[:250], y[:250])
        assert compute_rmse(model, frame[250:], y_true[250:]) < 0.1
        single = RepresenterRidgeCV().fit(frame[["kind"]], kind + y / 100)
        assert compute_rmse(single, frame[["kind"]], kind) < 0.02

    def test_fit_is_robust_to_heavy_tailed_features_and_noise(self, data, rng):
        X, X_test = np.exp(3 * data.X), np.exp(3 * data.T)
        model = RepresenterRidgeCV().fit(X, data.y + rng.standard_t(2, 150) / 10)
        assert compute_rmse(model, X_test, data.yt) < 0.25

    def test_pure_noise_predicts_the_mean(self, data):
        y = np.random.default_rng(1).standard_normal(150)
        assert compute_rmse(RepresenterRidgeCV().fit(data.X, y), data.T, y.mean()) < 0.3

    def test_noise_free_target_is_interpolated(self, data):
        model = RepresenterRidgeCV().fit(data.X, data.y)
        assert model.alpha_ < 1e-6
        assert compute_rmse(model, data.T, data.yt) < 0.02

    @pytest.mark.parametrize("n_features", [100, 1200])
    def test_fit_is_accurate_with_more_features_than_samples(self, n_features, rng):
        factors = rng.standard_normal((160, 2))
        X = (
            factors @ rng.standard_normal((2, n_features))
            + rng.standard_normal((160, n_features)) / 5
        )
        y = np.sin(factors[:, 0]) + factors[:, 1]
        assert RepresenterRidgeCV().fit(X[:60], y[:60]).score(X[60:], y[60:]) > 0.9

    @pytest.mark.parametrize("n_samples", [1, 2, 5])
    def test_predictions_are_bounded_with_very_few_samples(self, n_samples, data):
        predictions = (
            RepresenterRidgeCV()
            .fit(data.X[:n_samples], data.y[:n_samples])
            .predict(data.T)
        )
        assert (
            abs(predictions - data.y[:n_samples].mean()).max()
            <= 4 * np.ptp(data.y[:n_samples]) + 1e-12
        )

    def test_constant_target_does_not_affect_another_target(self, data, y_noisy):
        single = RepresenterRidgeCV().fit(data.X, y_noisy).predict(data.T)
        model = RepresenterRidgeCV().fit(
            data.X, np.column_stack([y_noisy, [0.1] * 150])
        )
        assert_allclose(
            model.predict(data.T), np.column_stack([single, [0.1] * 50]), atol=1e-6
        )

    def test_sparse_input_matches_dense(self, data, y_noisy):
        X = data.X.clip(0)
        models = [
            RepresenterRidgeCV().fit(Z, y_noisy) for Z in (X, sparse.csr_array(X))
        ]
        assert_allclose(*(model.predict(data.T) for model in models), atol=1e-6)

    def test_string_kernels_are_tuned(self, rng):
        texts = ["".join(letters) for letters in rng.choice(list("ab"), (80, 12))]
        y = [text.count("ab") for text in texts]
        assert RepresenterRidgeCV(kernel=Spectrum(2)).fit(texts, y).best_score_ > 0
        letters = [list(text) for text in texts]
        model = RepresenterRidgeCV(kernel=Hamming(np.ones(12)))
        scales = model.fit(letters, [t[3] == "a" for t in texts]).kernel_.length_scale
        assert scales.argmin() == 3


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"alphas": [-1, 1]}, "alphas"),
        ({"alphas": []}, "alphas"),
        ({"optimizer": "adam"}, "optimizer"),
        ({"criterion": "gcv"}, "criterion"),
        ({"criterion": "likelihood", "cv": 3}, "would be ignored"),
        ({"cv": [([0, 1], [1, 2])]}, "twice"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"n_jobs": "all"}, "n_jobs"),
        ({"n_components": "many"}, "n_components"),
        ({"kernel": Gaussian(-1)}, "length_scale"),
        ({"kernel": "sigmoid", "gamma": 1}, "not positive semidefinite"),
    ],
)
def test_invalid_parameters_raise(params, message, data):
    with pytest.raises(ValueError, match=message):
        RepresenterRidgeCV(**params).fit(data.X, data.y)


@pytest.mark.parametrize("cv", [None, 3])
def test_groups_without_a_group_splitter_raise(cv, data):
    with pytest.raises(ValueError, match="GroupKFold"):
        RepresenterRidgeCV(cv=cv).fit(data.X, data.y, groups=np.arange(150))


def test_one_hot_targets_on_integer_features_match_svc_accuracy():
    X, y = load_digits(return_X_y=True)
    X = X[:, [10, 13, 18, 19, 20, 21, 26, 27, 28, 34, 36, 42, 43, 44, 53, 61]] // 6
    model = RepresenterRidgeCV().fit(X[::2], np.eye(10)[y[::2]])
    assert model.criterion_ == "loo"
    svc_accuracy = SVC(C=10).fit(X[::2], y[::2]).score(X[1::2], y[1::2])
    assert (
        np.mean(model.predict(X[1::2]).argmax(axis=1) == y[1::2]) > svc_accuracy - 0.02
    )
