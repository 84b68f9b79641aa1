"""Distances on many features, which skip copies and divide features among threads."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.spatial.distance import cdist

from skrkhs import RepresenterRidge
from skrkhs._linalg import tiling
from skrkhs.kernels import Gaussian, Matern

N_FEATURES = 200


@pytest.mark.parametrize("scale", [1.0, 1e-45, 1e45, 1e-200, 1e200])
@pytest.mark.parametrize("n_other_samples", [None, 1, 30, 100])
def test_wide_kernel_matches_differences(scale, n_other_samples, rng):
    X = 1e6 + rng.standard_normal((100, N_FEATURES))
    X[1] = X[0] + 1e-7  # whose expanded distance cancels
    length_scales = rng.uniform(10, 30, N_FEATURES)
    scale = 2.0 ** np.round(np.log2(scale))
    Y = X[:n_other_samples]
    distances = cdist(X[:40], Y, w=length_scales**-2.0)
    kernel = Matern(scale * length_scales, nu=0.5)
    if n_other_samples is None:
        actual = kernel(scale * X)[:40]
    else:
        actual = kernel(scale * X[:40], scale * Y)
    assert_allclose(actual, np.exp(-distances), rtol=1e-12)


def test_wide_model_does_not_share_memory_with_its_input(rng):
    X, queries = rng.standard_normal((2, 30, N_FEATURES))
    model = RepresenterRidge(kernel=Gaussian(15.0)).fit(X, X[:, 0].copy())
    original_queries, expected = queries.copy(), model.predict(queries)
    X[:] = 0
    assert_array_equal(queries, original_queries)
    assert_array_equal(model.predict(queries), expected)


@pytest.mark.parametrize("index_dtype", [np.int32, np.int64])
def test_one_sparse_sample_matches_differences(index_dtype, rng):
    X = sparse.random_array((40, 2000), density=0.01, format="csr", rng=rng)
    X.indices, X.indptr = X.indices.astype(index_dtype), X.indptr.astype(index_dtype)
    dense = X.toarray()
    expected = np.exp(-cdist(dense[:1], dense, "sqeuclidean") / 18)
    assert_allclose(Gaussian(3.0)(X[:1], X), expected, rtol=1e-13)
    assert_array_equal(X.toarray(), dense)


def test_threads_divide_the_columns_of_a_product(rng, monkeypatch):
    monkeypatch.setattr(tiling, "_MIN_TASK_MULTIPLICATIONS", 0)
    monkeypatch.setattr(tiling, "get_thread_count", lambda: 3)
    A, B = rng.standard_normal((7, 1000)), rng.standard_normal((5, 1000))
    expected = np.einsum("ik,jk->ij", A, B)
    assert_allclose(tiling.compute_row_products(A, B), expected, atol=1e-12)
