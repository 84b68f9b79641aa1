"""Tuning on sparse input with many more columns than nonzeros."""

import cProfile
import pstats

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

from skrkhs import RepresenterClassifierCV, RepresenterRidgeCV
from skrkhs._data.replicates import ReplicateError
from skrkhs._data.samples import check_samples
from skrkhs.kernels import Laplacian, Matern
from skrkhs.tuning.blocks import TuningData
from skrkhs.tuning.search_spaces import SharedScaleSpace


def make_dataset(n_features, n_samples=50, n_nonzeros=1500):
    rng = np.random.default_rng(0)
    density = n_nonzeros / (n_samples * n_features)
    X = sparse.random_array((n_samples, n_features), density=density, rng=rng).tocsr()
    return X, X.sum(axis=1) - n_nonzeros / n_samples / 2


def count_function_calls(estimator, X, y):
    with cProfile.Profile() as profile:
        estimator.fit(X, y)
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize(
    "estimator_class", [RepresenterRidgeCV, RepresenterClassifierCV]
)
@pytest.mark.parametrize("kernel", ["auto", Matern()], ids=repr)
def test_number_of_function_calls_does_not_grow_with_n_features(
    estimator_class, kernel
):
    estimator, call_counts = estimator_class(kernel=kernel, n_jobs=1), []
    for n_features in (5000, 100_000):
        X, y = make_dataset(n_features)
        call_counts.append(count_function_calls(estimator, X, y > 0))
    assert call_counts[1] < 1.5 * call_counts[0]


@pytest.mark.parametrize(
    "kernel", [Matern(nu=0.5), Matern(nu=2.5), Laplacian()], ids=repr
)
def test_shared_scale_tile_matches_the_dense_kernel_and_finite_differences(kernel, rng):
    X, y = make_dataset(3000)
    n_samples, y = len(y), y[:, None]
    replicate_error = ReplicateError(0 * y, np.zeros(n_samples))
    data = TuningData(
        check_samples(X), y, replicate_error, np.ones(n_samples), np.ones_like(y), None
    )
    units = np.where(X.count_nonzero(axis=0), rng.uniform(0.5, 2, X.shape[1]), np.inf)
    space = SharedScaleSpace(kernel, units, data)
    theta, step, dense = space.initial_thetas[0] - 0.7, 1e-5, X.toarray()

    K, pull_back = space.make_gram_function(data.X)(theta).compute_tile(
        slice(10, 30), slice(10, 50)
    )
    lower, expected, upper = (
        space.build_kernel(theta + offset)(dense[10:30], dense[10:50])
        for offset in (-step, 0, step)
    )
    assert_allclose(K, expected, atol=1e-12)
    M = rng.standard_normal(K.shape)
    assert_allclose(pull_back(M), np.vdot(M, upper - lower) / (2 * step), rtol=1e-6)


@pytest.mark.parametrize("offset", [0, 1e7])
def test_sparse_length_scale_gradient_matches_explicit_derivatives(offset, rng):
    dense = make_dataset(1000, 20, 300)[0].toarray()
    dense[:, 0] = offset + rng.random(len(dense))
    kernel = Matern(rng.uniform(2, 4, dense.shape[1]))
    inputs = kernel.prepare_inputs(check_samples(sparse.csr_array(dense)))
    M = rng.standard_normal((8, 20))
    derivatives = kernel(dense, eval_gradient=True)[1][:8]
    expected = np.tensordot(M, derivatives, 2)
    assert_allclose(
        kernel.compute_theta_vjp(inputs[:8], inputs, M), expected, atol=1e-10
    )
