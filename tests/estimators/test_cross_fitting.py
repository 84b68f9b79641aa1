"""The defaults of the CV estimators, on data that a flexible kernel can overfit."""

from itertools import product

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss, mean_squared_error

from skrkhs import RepresenterClassifier, RepresenterClassifierCV, RepresenterRidgeCV
from skrkhs.kernels import Matern, Periodic
from skrkhs.tuning import calibration, held_out_blocks, logistic, search
from skrkhs.tuning.screening import select_sparse_features


def find_covered(model, X, y):
    _, intervals = model.predict(X, return_interval=True)
    return (intervals[:, 0] <= y) & (y <= intervals[:, 1])


def make_design(n_levels, n_features):
    return np.array(list(product(np.linspace(-1, 1, n_levels), repeat=n_features)))


def draw_problem(rng, n_samples):
    """Return samples from a random design, and a random function's values there."""
    n_features = rng.integers(1, 5)
    X = rng.uniform(-1.7, 1.7, (n_samples + 500, n_features))
    if rng.random() < 0.4:
        X[:n_samples] = 1.5 * rng.integers(-1, 2, (n_samples, n_features))
    direction = rng.standard_normal(n_features)
    values = X @ direction / np.linalg.norm(direction)
    return X, values + rng.choice([0, 0.5]) * X[:, 0] ** 2


@pytest.mark.parametrize(
    ("seed", "n_samples"), list(enumerate([4, 6, 9, 12, 25, 60] * 2))
)
def test_regression_is_never_far_behind_a_constant_or_a_line(seed, n_samples):
    rng = np.random.default_rng(seed)
    X, signal = draw_problem(rng, n_samples)
    y = signal + rng.choice([0.1, 1, 5]) * rng.standard_normal(len(X))
    X_train, y_train, X_test, y_test = (
        *(a[:n_samples] for a in (X, y)),
        X[-500:],
        y[-500:],
    )
    error, linear_error = (
        mean_squared_error(y_test, model.fit(X_train, y_train).predict(X_test))
        for model in (RepresenterRidgeCV(), RidgeCV(np.logspace(-3, 3, 13)))
    )
    constant_error = np.mean((y_test - y_train.mean()) ** 2)
    excess = error - min(constant_error, linear_error)
    assert excess < 7 / n_samples * constant_error


@pytest.mark.parametrize("seed", range(4))
def test_classification_is_never_far_behind_a_constant_or_a_logistic_fit(seed):
    rng = np.random.default_rng(seed)
    X, signal = draw_problem(rng, 120)
    latent = signal + rng.choice([0.5, 2]) * rng.logistic(size=len(X))
    y = latent > np.quantile(latent, [0.5, 0.92][seed % 2])
    loss, logistic_loss = (
        log_loss(y[120:], model.fit(X[:120], y[:120]).predict_proba(X[120:]))
        for model in (RepresenterClassifierCV(), LogisticRegression())
    )
    constant_loss = log_loss(y[120:], np.full(500, y[:120].mean()))
    assert loss < min(constant_loss, logistic_loss) + 0.15 * constant_loss


def test_rare_class_with_a_steep_boundary_matches_logistic_regression():
    losses = []
    for rng in map(np.random.default_rng, range(3)):
        X = rng.standard_normal((3300, 3))
        y = 3 * X[:, 0] + rng.logistic(size=3300) > 5
        for model in RepresenterClassifierCV(), LogisticRegression():
            losses.append(
                log_loss(y[300:], model.fit(X[:300], y[:300]).predict_proba(X[300:]))
            )
    assert np.mean(losses[::2]) < 1.05 * np.mean(losses[1::2])


@pytest.mark.parametrize(
    ("params", "n_classes", "is_logistic"),
    [
        ({}, 2, True),
        ({}, 3, False),
        ({"loss": "squared_error"}, 2, False),
        ({"alphas": [0.1, 1]}, 2, False),
        ({"n_components": 10}, 2, False),
    ],
)
def test_auto_loss_is_reproducible(params, n_classes, is_logistic, rng):
    X = rng.uniform(0, n_classes, (30, 1))
    y, weights = X[:, 0].astype(int), rng.uniform(1, 3, 30)
    model = RepresenterClassifierCV(**params).fit(X, y, weights)
    assert isinstance(model.estimator_, RepresenterClassifier) == is_logistic
    if is_logistic:
        refitted = RepresenterClassifier(model.alpha_, kernel=model.kernel_)
        expected = refitted.fit(X, y, weights).predict_proba(X)
        assert_allclose(model.predict_proba(X), expected, atol=1 / 90 + 1e-3)


@pytest.mark.parametrize("noise_std", [0, 1])
def test_recurring_samples_share_only_their_common_noise(noise_std, rng):
    X = rng.standard_normal((650, 2))
    shared_y = X[:, 0] + (1 - noise_std) * rng.standard_normal(650)
    rows = np.r_[:150, :40]
    y = shared_y[rows] + noise_std * rng.standard_normal(190)
    model = RepresenterRidgeCV().fit(X[rows], y)
    assert mean_squared_error(shared_y[:150], model.predict(X[:150])) < 0.1
    assert mean_squared_error(X[150:, 0], model.predict(X[150:])) < 0.1
    y_new = X[150:, 0] + rng.standard_normal(500)
    assert 0.9 < find_covered(model, X[150:], y_new).mean() < 0.99


def test_thresholds_are_sharper_than_without_warp_segments(rng, monkeypatch):
    X = rng.uniform(-1, 1, (1200, 3))
    signal = (X[:, 0] > 0.2) * (X[:, 1] < 0.4)
    y = signal + rng.normal(0, 0.1, 1200)

    def compute_test_error():
        model = RepresenterRidgeCV().fit(X[:200], y[:200])
        return mean_squared_error(signal[200:], model.predict(X[200:]))

    error = compute_test_error()
    monkeypatch.setattr(search, "EXPANSION_KINDS", ())
    assert error < 0.9 * compute_test_error()


def test_amplitudes_from_a_case_control_sample_suit_all_samples(rng, monkeypatch):
    monkeypatch.setattr(logistic, "MAX_SINGLE_BLOCK_SAMPLES", 120)
    monkeypatch.setattr(logistic, "_SUBSAMPLE_SIZE", 120)
    X = rng.standard_normal((3400, 2))
    y = 2 * X[:, 0] + rng.logistic(size=3400) > 2.5
    model = RepresenterClassifierCV().fit(X[:400], y[:400])
    loss, expected = (
        log_loss(y[400:], fitted.predict_proba(X[400:]))
        for fitted in (model, LogisticRegression().fit(X[:400], y[:400]))
    )
    assert loss < 1.06 * expected
    assert_allclose(-model.best_score_, loss, rtol=0.3)


def test_best_score_estimates_the_test_error(rng):
    X = rng.standard_normal((1100, 12))
    y = X[:, 0] + rng.standard_normal(1100)
    model = RepresenterRidgeCV().fit(X[:100], y[:100])
    assert model.criterion_ == "loo"
    test_error = mean_squared_error(y[100:], model.predict(X[100:]))
    assert_allclose(-model.best_score_, test_error, rtol=0.25)
    assert -model.best_score_ > mean_squared_error(y[:100], model.loo_predict())


def test_factorial_design_is_interpolated_smoothly(rng):
    X, X_test = make_design(4, 3), rng.uniform(-1, 1, (300, 3))
    y, y_test = (np.cos(Z) @ [1, 2, 3] for Z in (X, X_test))
    model = RepresenterRidgeCV().fit(X, y)
    assert model.score(X_test, y_test) > 0.98
    assert find_covered(model, X_test, y_test).mean() > 0.8


def test_predictions_vary_between_two_replicated_levels():
    model = RepresenterRidgeCV().fit([[0], [0], [1], [1]], [-0.1, 0.1, 0.9, 1.1])
    assert_allclose(model.predict([[0.25], [0.75]]), [0.25, 0.75], atol=0.15)


@pytest.mark.parametrize("seed", range(3))
def test_target_outlier_is_not_interpolated(seed):
    rng = np.random.default_rng(seed)
    X = rng.random((400, 3))
    y = X[:, 0] + rng.standard_normal(400) / 10
    y[0] = 100
    predictions = RepresenterRidgeCV().fit(X[:100], y[:100]).predict(X[100:])
    constant_error = np.mean((y[100:] - y[:100].mean()) ** 2)
    # Interpolating the outlier would add about the whole variance of y.
    excess = mean_squared_error(y[100:], predictions) - constant_error
    assert excess < 0.05 * y[:100].var()


def test_noise_free_target_does_not_harm_a_noisy_one(rng):
    X = rng.uniform(-2, 2, (400, 2))
    y = np.tanh(X) + [0, 0.3] * rng.standard_normal((400, 2))
    predictions = RepresenterRidgeCV().fit(X[:90], y[:90]).predict(X[90:])
    assert mean_squared_error(np.tanh(X[90:, 1]), predictions[:, 1]) < 0.15**2


def test_copies_up_to_rounding_equal_exact_copies(rng):
    X = rng.standard_normal((50, 2))
    y = np.tile(X[:, 0] + rng.standard_normal(50), 2)
    rounded, exact = (
        RepresenterRidgeCV().fit(np.vstack([X, copy]), y)
        for copy in (X.astype(np.float32), X)
    )
    assert_allclose(rounded.predict(X), exact.predict(X), atol=1e-3)
    assert_allclose(rounded.noise_std_, exact.noise_std_, rtol=1e-3)


def test_intervals_cover_a_line_beyond_the_training_range():
    coverages = []
    for rng in map(np.random.default_rng, range(4)):
        X, X_test = rng.random((100, 2)), rng.uniform(-1, 2, (200, 2))
        model = RepresenterRidgeCV().fit(X, X.sum(axis=1) + rng.normal(0, 0.02, 100))
        coverages.append(find_covered(model, X_test, X_test.sum(axis=1)).mean())
    assert np.mean(coverages) > 0.85


def test_screening_finds_nonlinear_effects_among_1000_features(rng):
    X = rng.uniform(-1, 1, (150, 1000))
    y = X[:, [7]] + 2 * X[:, [400]] ** 2 + rng.normal(0, 0.1, (150, 1))
    assert select_sparse_features(X, y) == [7, 400]
    assert (
        RepresenterRidgeCV().fit(X[:90, :500], y[:90]).score(X[90:, :500], y[90:]) > 0.9
    )


@pytest.mark.parametrize("initial_period", [2.5, 9.0])
def test_period_is_searched_within_its_bounds(initial_period, rng):
    X = rng.uniform(0, 60, (60, 2))
    y = np.cos(2 * np.pi * X[:, 1] / 5.2) + rng.normal(0, 0.2, 60)
    kernel = Periodic(periodicity=initial_period, periodicity_bounds=(2, 10)).on([1])
    model = RepresenterRidgeCV(kernel=kernel).fit(X, y)
    assert_allclose(model.kernel_.kernel.periodicity, 5.2, atol=0.05)


def test_constant_target_is_uncertain_away_from_the_samples():
    model = RepresenterRidgeCV().fit([[0.0], [1.0], [2.0]], [3.0, 3.0, 3.0])
    mean, std = model.predict([[1.0], [9.0]], return_std=True)
    assert_allclose(mean, 3)
    assert std[1] > 10 * std[0] > 0


@pytest.mark.parametrize("slope", [0, 1])
def test_noise_model_follows_the_noise(slope, rng):
    X = rng.random((3400, 2))
    noise_std = 0.1 + slope * X[:, 0]
    y = X[:, 1] + noise_std * rng.standard_normal(3400)
    model = RepresenterRidgeCV(kernel=Matern(), optimizer=None).fit(X[:400], y[:400])
    log_ratios = np.log(model.predict_noise_std(X) / noise_std)
    assert abs(log_ratios).mean() < 0.2
    is_covered = find_covered(model, X[400:], y[400:])[X[400:, 0].argsort()]
    assert is_covered.reshape(3, -1).mean(axis=1).min() > 0.89
    model.set_params(noise_model="homoscedastic").fit(X[:400], y[:400])
    assert_allclose(model.predict_noise_std(X[:5]), model.noise_std_)
    with pytest.raises(ValueError, match="noise_model"):
        model.set_params(noise_model="constant").fit(X[:9], y[:9])


def test_optimism_is_the_excess_error_of_unseen_samples(rng):
    noise, is_test = rng.standard_normal(3000) ** 2, np.arange(3000) % 6 == 0
    errors = noise * np.where(is_test, 1, 0.8)
    optimism = held_out_blocks.measure_optimism(errors, noise, is_test, 1.05)
    assert optimism == pytest.approx(np.sqrt(noise.mean() / errors.mean()), rel=0.02)


def test_held_out_blocks_add_simple_kernels_to_a_poor_one(rng, monkeypatch):
    def return_short_start(search, spaces):
        start = search.select_start(spaces[0])
        return start._replace(theta=spaces[0].initial_thetas[-1])

    monkeypatch.setattr(
        search.HyperparameterSearch, "find_best_candidate", return_short_start
    )
    monkeypatch.setattr("skrkhs._planning.tuning.MAX_SINGLE_BLOCK_SAMPLES", 300)
    X = rng.standard_normal((900, 4))
    y = X.sum(axis=1) + 0.3 * rng.standard_normal(900)
    model = RepresenterRidgeCV().fit(X[:360], y[:360])
    error = mean_squared_error(y[360:], model.predict(X[360:]))
    assert error < 1.25 * 0.3**2
    assert -model.best_score_ == pytest.approx(error, rel=0.25)


@pytest.mark.parametrize("flip_probability", [0, 0.1])
def test_logits_are_recalibrated_only_under_label_noise(flip_probability, rng):
    logits = rng.normal(0, 5, 1000)
    y = (rng.logistic(size=1000) < logits) ^ (rng.random(1000) < flip_probability)
    scores = np.outer(logits, [-0.5, 0.5])
    held_out = calibration.HeldOutScores(scores, y.astype(int), np.ones(1000))
    knots, values, _ = calibration.select_logit_curve(held_out, 1000)
    assert np.array_equal(knots, values) == (flip_probability == 0)
    extreme = calibration.compute_logits(np.array([-3.0, 3.0]), knots, values)
    assert expit(extreme[0] - extreme[1]) == pytest.approx(flip_probability, abs=0.05)
