import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skrkhs._linalg import blas
from skrkhs._linalg.packed import PackedSymmetricMatrix


def pack_matrix(A, dtype=np.float64):
    packed = PackedSymmetricMatrix(len(A), dtype)
    packed.fill(lambda rows, columns: A[rows, columns], 2**15)
    return packed


def make_positive_definite(n, rng):
    Z = rng.standard_normal((n, 20))
    return Z @ Z.T + 10 * np.eye(n)


@pytest.mark.parametrize("n", [1, 2, 256, 257, 1100])
@pytest.mark.parametrize("n_targets", [1, 3, 40])
@pytest.mark.parametrize(("dtype", "tolerance"), [("f8", 1e-12), ("f4", 1e-4)])
def test_products_and_solves_match_numpy(n, n_targets, dtype, tolerance, rng):
    A, B = make_positive_definite(n, rng), rng.standard_normal((n, n_targets))
    packed = pack_matrix(A, dtype)
    assert_allclose(packed @ B, A @ B, atol=1e3 * tolerance)
    assert packed.factorize_cholesky(lambda rows, pivots: True)
    assert_allclose(packed.solve(B), np.linalg.solve(A, B), atol=tolerance)


@pytest.mark.parametrize("row", [0, 300, 1099])
def test_cholesky_fails_on_indefinite_matrix(row, rng):
    A = make_positive_definite(1100, rng)
    A[row, row] = -1
    assert not pack_matrix(A).factorize_cholesky(lambda rows, pivots: True)


@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
def test_interrupted_cholesky_leaks_no_thread(error, rng):
    def accept_pivots(rows, pivots):
        if rows.start > 300:
            raise error
        return True

    n_threads_before = threading.active_count()
    with pytest.raises(error):
        pack_matrix(make_positive_definite(1500, rng)).factorize_cholesky(accept_pivots)
    assert threading.active_count() == n_threads_before


def test_packed_storage_is_about_half_of_dense():
    assert 0.5 < PackedSymmetricMatrix.count_entries(10_000) / 10_000**2 < 0.54


def test_blas_rejects_row_major_matrix():
    with pytest.raises(TypeError, match="column-major"):
        blas.factorize_cholesky(np.eye(3))
