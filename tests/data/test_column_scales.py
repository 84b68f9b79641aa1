"""Column scales ignore sentinel values, and are unchanged on clean columns."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from skrkhs._data.column_statistics import compute_column_scales

CODES = [[999_999], [-9999], [-9999, 999_999], [-9999, -8888, 9997, 99_999]]


def make_clean_columns(n_samples, rng):
    is_selected = rng.random(n_samples) < 0.3
    return np.column_stack(
        [
            rng.normal(size=n_samples),
            rng.uniform(size=n_samples),
            rng.lognormal(size=n_samples),
            rng.integers(1, 6, n_samples),
            rng.poisson(0.5, n_samples),
            is_selected * rng.exponential(size=n_samples),
            8 * is_selected + rng.normal(size=n_samples),
        ]
    )


def insert_codes(X, codes, fraction):
    count = max(round(fraction * len(X)), 1)
    X = X.copy()
    X[:count] = np.resize(codes, count)[:, None]
    return X, count


@pytest.mark.parametrize("n_samples", [60, 1000, 30_000])
def test_clean_columns_have_their_standard_deviation(n_samples, rng):
    is_selected = rng.random(n_samples) < 0.3
    X = np.column_stack(
        [
            make_clean_columns(n_samples, rng),
            1000 * is_selected + rng.normal(size=n_samples),
            is_selected * rng.normal(1000, 1, n_samples),
            10.0 ** rng.integers(0, 5, n_samples),
        ]
    )
    assert_allclose(compute_column_scales(X, np.ones(n_samples)), X.std(axis=0))


@pytest.mark.parametrize("container", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("fraction", [0.001, 0.016, 0.1, 0.4])
@pytest.mark.parametrize("codes", CODES)
def test_scale_is_standard_deviation_without_codes(codes, fraction, container, rng):
    X, count = insert_codes(make_clean_columns(1000, rng), codes, fraction)
    scales = compute_column_scales(container(X), np.ones(1000))
    assert_allclose(scales, X[count:].std(axis=0))


@pytest.mark.parametrize("fraction", [1e-5, 0.4])
def test_subsample_detects_codes(fraction, rng):
    X, count = insert_codes(make_clean_columns(30_000, rng), [999_999], fraction)
    assert_allclose(
        compute_column_scales(X, np.ones(len(X))), X[count:].std(axis=0), rtol=0.2
    )


@pytest.mark.parametrize("codes", CODES)
@pytest.mark.parametrize("frequency", [0.1, 0.5, 0.9])
def test_binary_column_with_codes_has_half_its_range(frequency, codes, rng):
    X, _ = insert_codes(1.0 * (rng.random((500, 1)) < frequency), codes, 0.3)
    assert_allclose(compute_column_scales(X, np.ones(500)), 0.5)


def test_codes_and_measurement_errors_are_both_ignored(rng):
    X, _ = insert_codes(rng.normal(size=(1000, 1)), [-9999], 0.3)
    X[:20, 0] = rng.uniform(1e3, 1e6, 20)
    assert_allclose(compute_column_scales(X, np.ones(1000)), X[300:].std())


def test_weights_are_repeats_in_any_order_and_unit(rng):
    for fraction in np.linspace(0.01, 0.6, 20):
        X, _ = insert_codes(make_clean_columns(80, rng), [-9999, 999_999], fraction)
        counts = rng.geometric(0.3, 80)
        repeated = rng.permutation(X.repeat(counts, axis=0))
        expected = compute_column_scales(repeated, np.ones(len(repeated)))
        assert_allclose(
            compute_column_scales(1e-9 * (X + 7), counts / 3), 1e-9 * expected
        )


def test_sparse_and_dense_columns_have_equal_scales(rng):
    densities = np.geomspace(0.005, 0.9, 200)
    X = rng.standard_t(2, (150, 200)) * (rng.random((150, 200)) < densities)
    X[:, ::2] = abs(X[:, ::2])
    X[:5, ::3] = -9999
    weights = rng.exponential(size=150)
    scales = compute_column_scales(sparse.csr_array(X), weights)
    assert_allclose(scales, compute_column_scales(X, weights))
    assert (scales[densities > 0.1] < 100).all()


def test_clean_columns_with_few_nonzero_values_keep_their_scale(rng):
    X = rng.uniform(size=(40, 500)) * (rng.random((40, 500)) < 0.06)
    X = X[:, np.count_nonzero(X, axis=0) > 1]
    assert_allclose(
        compute_column_scales(sparse.csr_array(X), np.ones(40)), X.std(axis=0)
    )
