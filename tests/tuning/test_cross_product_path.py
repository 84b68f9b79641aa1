"""The path from a cross product agrees with refits, or reports that it cannot."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skrkhs._data.replicates import ReplicateError
from skrkhs.tuning.blocks import SampleBlock, TuningData
from skrkhs.tuning.cross_product_path import CrossProductPath
from skrkhs.tuning.regularization_path import FeaturePath

N_SAMPLES, N_FEATURES, N_BASIS = 60, 8, 2
ALPHAS = np.array([1e-14, 1e-7, 1e-2, 10])


def make_data(Z, basis, y, weights):
    replicate_error = ReplicateError(np.zeros(y.shape), np.zeros(len(y)))
    return TuningData(Z, y, replicate_error, weights, basis, None)


def draw_data(rng, min_scale=1e-4, noise=0.1):
    rotation, _ = np.linalg.qr(rng.standard_normal((N_FEATURES, N_FEATURES)))
    scales = np.geomspace(1, min_scale, N_FEATURES)
    Z = (1 + rng.standard_normal((N_SAMPLES, N_FEATURES))) * scales @ rotation
    basis = np.vander(rng.standard_normal(N_SAMPLES), N_BASIS)
    y = Z[:, :2] + noise * rng.standard_normal((N_SAMPLES, 2))
    return make_data(Z, basis, y, rng.uniform(0.5, 2, N_SAMPLES))


def build_path(data, factor_error=0.0):
    design = data.weights[:, None] ** 0.5 * np.hstack([data.trend_basis, data.X])
    R = (1 + factor_error) * np.linalg.qr(design, mode="r")
    y, weights = np.zeros((len(R), 2)), np.ones(len(R))
    reduced = make_data(R[:, N_BASIS:], R[:, :N_BASIS], y, weights)
    return CrossProductPath(SampleBlock(data), reduced, data.X.dot)


def test_leave_one_out_errors_match_refits(rng):
    data = draw_data(rng)
    sqrt_weights = data.weights[:, None] ** 0.5
    design = sqrt_weights * np.hstack([data.trend_basis, data.X])
    y = sqrt_weights * data.y
    expected = np.zeros((len(ALPHAS), 2))
    for errors, alpha in zip(expected, ALPHAS, strict=True):
        penalty = alpha**0.5 * np.eye(design.shape[1])[N_BASIS:]
        for index in range(N_SAMPLES):
            A = np.vstack([np.delete(design, index, axis=0), penalty])
            b = np.vstack([np.delete(y, index, axis=0), np.zeros((N_FEATURES, 2))])
            errors += (y[index] - design[index] @ np.linalg.lstsq(A, b)[0]) ** 2
    assert_allclose(build_path(data).compute_cv_errors(ALPHAS)[0], expected, rtol=1e-7)


def test_small_residuals_survive_round_off_in_the_cross_product(rng):
    data = draw_data(rng, min_scale=0.1, noise=1e-8)
    path, expected = build_path(data, 1e-8), FeaturePath(SampleBlock(data), data.X)
    assert path.min_alpha == pytest.approx(expected.min_alpha, rel=1e-6, abs=0)
    for method in "compute_likelihood_terms", "compute_cv_errors":
        results = [getattr(p, method)(ALPHAS) for p in (path, expected)]
        for values in zip(*results, strict=True):
            assert_allclose(*values, rtol=1e-6)


def test_singular_cross_product_raises(rng):
    with pytest.raises(np.linalg.LinAlgError, match="singular"):
        build_path(draw_data(rng, min_scale=1e-9))


def test_inaccurate_cross_product_raises(rng):
    with pytest.raises(np.linalg.LinAlgError, match="orthonormal"):
        build_path(draw_data(rng), factor_error=1e-5)


def test_isolated_sample_raises(rng):
    data = draw_data(rng, min_scale=0.1)
    data.X[:, 0] = np.arange(N_SAMPLES) == 7
    with pytest.raises(np.linalg.LinAlgError, match="orthonormal"):
        build_path(data)
