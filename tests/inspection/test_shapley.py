"""Shapley values against the enumeration of all coalitions."""

from datetime import timedelta
from itertools import product
from math import comb

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.pipeline import make_pipeline

from skrkhs import MultipleKernelRidgeCV, RepresenterClassifier, RepresenterRidge
from skrkhs.inspection import compute_shapley_values, shapley
from skrkhs.inspection._scale_mixture import approximate_gamma_mixture
from skrkhs.kernels import (
    Anova,
    Cauchy,
    Delta,
    Gaussian,
    Laplacian,
    Linear,
    Matern,
    Periodic,
    Polynomial,
    RationalQuadratic,
)

rng = np.random.default_rng(0)
X = np.column_stack([rng.normal(size=(60, 3)), rng.integers(-1, 2, 60)])
y = np.sin(X[:, 0]) * X[:, 1] + X[:, 3]


def enumerate_coalitions(predict, samples, background):
    n_features = samples.shape[1]
    values = 0
    for mask in map(np.array, product([False, True], repeat=n_features)):
        mixed = np.where(mask, samples[:, None], background).reshape(-1, n_features)
        outputs = predict(mixed)
        worth = outputs.reshape(len(samples), len(background), *outputs.shape[1:])
        signs = [
            1 / comb(n_features - 1, mask.sum() - 1)
            if is_present
            else -1 / comb(n_features - 1, mask.sum())
            for is_present in mask
        ]
        values = values + np.einsum("j,i...->ij...", signs, worth.mean(axis=1))
    return values / n_features


@pytest.mark.parametrize(
    ("kernel", "atol"),
    [
        ("auto", 1e-10),
        (Gaussian([1, 2, np.inf, 0.01]), 1e-10),
        (Anova(weight=[0.1, 0.5, 0.9, 1]) + 2 * Linear(), 1e-10),
        (Periodic(periodicity=[3, 4]).on([0, 1]) * Delta().on(3) + 1, 1e-10),
        (Linear(0).on([3, 0]) * Laplacian() + Linear().on([1, 2]) ** 2, 1e-10),
        (Matern(2.0, nu=2.5), 1e-4),
        (Matern(2.0, nu=0.5), 1e-4),
        (1e8 * Matern(300.0, nu=2.5), 1e-4),
        (RationalQuadratic(alpha=3), 1e-4),
        (Cauchy([1, 2, np.inf, 3]), 1e-4),
        (Matern(0.05).on([0, 1]) * Matern(3.0, nu=0.8).on([1, 2]), 1e-4),
    ],
    ids=repr,
)
def test_separable_kernels_match_enumeration(kernel, atol):
    model = RepresenterRidge(0.1, kernel=kernel, trend=[1]).fit(X, y)
    result = compute_shapley_values(model, X[:3], X[50:55])
    assert result.method == "exact"
    expected = enumerate_coalitions(model.predict, X[:3], X[50:55])
    assert_allclose(result.shapley_values, expected, atol=atol)
    assert_allclose(result.base_value, model.predict(X[50:55]).mean())


def test_chunks_and_several_quadrature_passes_match_enumeration(monkeypatch):
    monkeypatch.setattr(shapley, "_MAX_CHUNK_SAMPLES", 1)
    monkeypatch.setattr(shapley, "_CHUNK_ELEMENTS", 1000)
    wide = np.random.default_rng(0).normal(size=(150, 11))
    model = RepresenterRidge(0.1, kernel=Gaussian(2.0)).fit(wide, wide[:, 0] ** 2)
    result = compute_shapley_values(model, wide[:2], wide[-2:])

    def predict(samples):
        squares = np.square(samples[:, None] - model.X_fit_).sum(axis=2)
        return np.exp(-squares / 8) @ model.dual_coef_

    expected = enumerate_coalitions(predict, wide[:2], wide[-2:])
    assert_allclose(result.shapley_values, expected, atol=1e-11)


@pytest.mark.parametrize("max_distance", [1e-3, 2.0, 1e4])
@pytest.mark.parametrize(
    ("kernel", "shape", "power", "max_components"),
    [
        (Matern(nu=0.5), 0.5, -1, 30),
        (Matern(nu=2.5), 2.5, -1, 10),
        (Matern(nu=20), 20, -1, 5),
        (RationalQuadratic(alpha=0.3), 0.3, 1, 30),
        (RationalQuadratic(alpha=1e5), 1e5, 1, 2),
    ],
    ids=repr,
)
def test_scale_mixture_is_short_and_within_its_tolerance(
    kernel, shape, power, max_components, max_distance
):
    mixture = approximate_gamma_mixture(shape, power, max_distance**2, 1e-6)
    distances = max_distance * np.append(0, np.geomspace(1e-12, 1, 1000))
    expected = kernel(distances[:, None], [[0.0]])[:, 0]
    assert_allclose(mixture.evaluate_profile(distances**2), expected, atol=1.1e-6)
    assert len(mixture.weights) <= max_components


def test_multiple_kernels_match_enumeration():
    kernels = [Gaussian().on([0, 1]), Linear().on([2, 3]), Matern(3.0)]
    model = MultipleKernelRidgeCV(kernels, n_candidates=2)
    model.fit(X, np.column_stack([y, X[:, 2], np.ones(len(X))]))
    result = compute_shapley_values(model, X[:3], X[50:55])
    assert result.method == "exact"
    expected = enumerate_coalitions(model.predict, X[:3], X[50:55])
    assert_allclose(result.shapley_values, expected, atol=1e-4)
    assert_allclose(result.base_value, model.predict(X[50:55]).mean(axis=0))


def test_precomputed_kernel_raises_with_the_remedy():
    K = Gaussian()(X)
    for model in (
        RepresenterRidge(kernel="precomputed").fit(K, y),
        MultipleKernelRidgeCV("precomputed").fit([K], y),
    ):
        with pytest.raises(ValueError, match="Fit it with the kernel itself"):
            compute_shapley_values(model, K, K)


def test_mixing_kernel_is_sampled_within_its_standard_error():
    model = RepresenterRidge(kernel=Polynomial(3)).fit(X, np.column_stack([y, -y]))
    result = compute_shapley_values(model, X[:3], X[50:55], n_permutations=2000)
    errors = result.shapley_values - enumerate_coalitions(
        model.predict, X[:3], X[50:55]
    )
    assert result.method == "sampling"
    assert (abs(errors) <= 4 * result.standard_error + 1e-12).all()
    assert result.standard_error.max() < 0.1
    totals = result.shapley_values.sum(axis=1) + result.base_value
    assert_allclose(totals, model.predict(X[:3]))


def test_classifier_on_a_raw_frame_matches_enumeration():
    frame = pd.DataFrame({"a": X[:, 0], "b": np.where(X[:, 1] > 0, X[:, 2], np.nan)})
    frame["c"] = np.where(X[:, 3] > 0, "on", "off")
    model = RepresenterClassifier().fit(frame, y > 0)
    result = compute_shapley_values(model, frame[:4], frame[50:55])

    def predict(cells):
        return model.decision_function(pd.DataFrame(cells, columns=frame.columns))

    cells = frame.to_numpy(object)
    expected = enumerate_coalitions(predict, cells[:4], cells[50:55])
    assert_allclose(result.shapley_values, expected, atol=1e-10)
    assert_allclose(result.base_value, predict(cells[50:55]).mean())
    assert result.feature_names == ["a", "b", "c"]


def test_pipeline_raises_with_the_remedy():
    with pytest.raises(TypeError, match="pass its last step"):
        compute_shapley_values(make_pipeline(RepresenterRidge()).fit(X, y), X, X)


@pytest.mark.parametrize("length_scale", [timedelta(days=2), np.timedelta64(2, "D")])
def test_scale_mixture_reads_a_duration_in_seconds(length_scale):
    seconds = 86_400 * X[:, :2]
    model = RepresenterRidge(0.1, kernel=Matern(length_scale)).fit(seconds, y)
    result = compute_shapley_values(model, seconds[:3], seconds[50:55])
    assert result.method == "exact"
    expected = enumerate_coalitions(model.predict, seconds[:3], seconds[50:55])
    assert_allclose(result.shapley_values, expected, atol=1e-4)
