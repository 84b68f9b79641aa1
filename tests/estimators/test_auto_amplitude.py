"""The untuned estimators set the amplitude of ``kernel="auto"`` from the data."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.metrics import get_scorer

from skrkhs import RepresenterClassifier, RepresenterRegressor, RepresenterRidge
from skrkhs.kernels.automatic import DEFAULT_AMPLITUDE, get_amplitude_factor
from skrkhs.kernels.signal_to_noise import select_quasi_random_indices


def get_amplitude(model):
    return get_amplitude_factor(model.kernel_).constant_value


def make_noisy_data(rng, n_samples, n_features=3, noise=3):
    X = rng.uniform(-1, 1, (n_samples, n_features))
    return X, X[:, 0] + noise * rng.standard_normal(n_samples)


RMSE, LOG_LOSS = "neg_root_mean_squared_error", "neg_log_loss"


@pytest.mark.parametrize("n_features", [1, 8])
@pytest.mark.parametrize(
    ("model", "scoring", "transform_target"),
    [
        (RepresenterRidge(), RMSE, np.asarray),
        (RepresenterRegressor(), RMSE, np.asarray),
        (RepresenterRegressor(loss="epsilon_insensitive"), RMSE, np.asarray),
        (
            RepresenterRegressor(loss="poisson"),
            "neg_mean_poisson_deviance",
            lambda y: np.floor(np.exp(y / 3)),
        ),
        (RepresenterClassifier(), LOG_LOSS, lambda y: y > 0),
        (RepresenterClassifier(), LOG_LOSS, lambda y: y > 5),
        (RepresenterClassifier(), LOG_LOSS, lambda y: np.digitize(y, [-2, 0, 2])),
    ],
)
def test_noisy_fit_is_no_worse_than_a_constant(
    model, scoring, transform_target, n_features, rng
):
    X, y = make_noisy_data(rng, 1300, n_features)
    y = transform_target(y)
    constant = DummyClassifier() if scoring == LOG_LOSS else DummyRegressor()
    actual, expected = (
        -get_scorer(scoring)(clone(estimator).fit(X[:300], y[:300]), X[300:], y[300:])
        for estimator in (model, constant)
    )
    assert actual < 1.02 * expected


@pytest.mark.parametrize(
    ("n_samples", "n_features", "compute_target"),
    [
        (12, 2, lambda X: X[:, 0]),
        (300, 1, lambda X: np.sin(80 * X[:, 0])),
        (300, 10, lambda X: np.sin(3 * X[:, 0] * X[:, 1])),
    ],
)
def test_noise_free_fit_keeps_the_maximum_amplitude(
    n_samples, n_features, compute_target, rng
):
    X = rng.uniform(-1, 1, (n_samples, n_features))
    model = RepresenterRidge().fit(X, compute_target(X))
    assert get_amplitude(model) == DEFAULT_AMPLITUDE


@pytest.mark.parametrize("n_samples", [50, 300])
def test_amplitude_of_a_gaussian_process_is_recovered(n_samples, rng):
    X = rng.uniform(size=(n_samples, 3))
    K = RepresenterRidge().fit(X, X[:, 0]).kernel_(X) / DEFAULT_AMPLITUDE
    factor = np.linalg.cholesky(0.4 * K + np.eye(n_samples))
    model = RepresenterRidge().fit(X, factor @ rng.standard_normal((n_samples, 200)))
    assert get_amplitude(model) == pytest.approx(0.4, rel=0.5)


@pytest.mark.parametrize("n_samples", [30, 400])
def test_amplitude_ignores_alpha_order_units_and_repeats(n_samples, rng):
    X, y = make_noisy_data(rng, n_samples, noise=1.5)
    counts = rng.integers(3, size=n_samples)
    expected = get_amplitude(RepresenterRidge().fit(X, y, counts))
    rows = rng.permutation(np.repeat(np.arange(n_samples), counts))
    model = RepresenterRidge(alpha=0.01).fit(1e3 * X[rows], 1e-9 * (y[rows] + 5))
    assert get_amplitude(model) == expected < DEFAULT_AMPLITUDE


def test_uniform_weights_do_not_hide_noise(rng):
    X, y = make_noisy_data(rng, 200)
    expected = RepresenterRidge().fit(X, y).predict(X)
    assert_allclose(RepresenterRidge().fit(X, y, 100).predict(X), expected, atol=0.03)


def test_replicates_of_a_discrete_design_measure_the_noise(rng):
    X = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (25, 1))
    y = X[:, 0] ^ X[:, 1]
    assert RepresenterRidge().fit(X, y).score(X, y) > 0.99
    assert get_amplitude(RepresenterRidge().fit(X, rng.standard_normal(100))) < 1


def test_trend_is_not_counted_as_signal(rng):
    X, y = make_noisy_data(rng, 200)
    model = RepresenterRidge(trend=[1])
    expected = get_amplitude(model.fit(X, y))
    assert get_amplitude(model.fit(X, y + 100 * X[:, 1])) == expected < 1


def test_extreme_quantile_follows_the_noise_scale(rng):
    X = rng.uniform(size=(400, 1))
    model = RepresenterRegressor(loss="quantile", quantile=0.9)
    model.fit(X, X[:, 0] * rng.standard_normal(400))
    assert_allclose(model.predict([[0.2], [0.8]]), [0.26, 1.03], atol=0.2)


def test_partial_fit_updates_the_amplitude(rng):
    X, y = make_noisy_data(rng, 300)
    y[:20] = X[:20, 0]
    model = RepresenterRidge().partial_fit(X[:20], y[:20])
    assert get_amplitude(model) == DEFAULT_AMPLITUDE
    model.partial_fit(X[20:], y[20:])
    assert_allclose(model.predict(X), RepresenterRidge().fit(X, y).predict(X))


def test_quasi_random_indices_cover_both_axes_of_a_grid():
    rows, columns = np.divmod(select_quasi_random_indices(400, 20), 20)
    assert min(len(set(rows)), len(set(columns))) >= 10


@pytest.mark.parametrize(("n_features", "frequency"), [(1, 300), (2, 20)])
def test_signal_that_is_rougher_than_the_kernel_is_fitted(n_features, frequency, rng):
    X = rng.random((1500, n_features))
    y = np.sin(frequency * X).prod(axis=1) + 0.1 * rng.standard_normal(1500)
    model = RepresenterRidge().fit(X[:1000], y[:1000])
    assert model.score(X[1000:], y[1000:]) > 0.5


def test_few_samples_of_noise_are_rarely_fitted(rng):
    X, y = rng.standard_normal((2, 40, 520))
    ratios = []
    for features, target in zip(X[..., None], y, strict=True):
        model = RepresenterRidge().fit(features[:20], target[:20])
        residuals = target[20:] - model.predict(features[20:])
        constant_residuals = target[20:] - target[:20].mean()
        ratios.append(np.linalg.norm(residuals) / np.linalg.norm(constant_residuals))
    assert np.quantile(ratios, 0.9) < 1.02


def test_intervals_cover_where_an_important_feature_is_missing(rng):
    X, y = make_noisy_data(rng, 2400, noise=0.1)
    X[rng.random(len(X)) < 0.15, 0] = np.nan
    model = RepresenterRidge().fit(X[:400], y[:400])
    _, interval = model.predict(X[400:], return_interval=True)
    is_covered = (interval[:, 0] <= y[400:]) & (y[400:] <= interval[:, 1])
    assert is_covered[np.isnan(X[400:, 0])].mean() > 0.88
