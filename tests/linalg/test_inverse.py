"""The recursive inverse agrees with an LU-based one."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skrkhs._linalg.inverse import invert_from_cholesky


@pytest.mark.parametrize("order", [1, 96, 97, 251])
def test_inverse_matches_lu_inverse(order, rng):
    Z = rng.standard_normal((order, order))
    A = Z @ Z.T + np.eye(order)
    L = np.asfortranarray(np.linalg.cholesky(A))
    L[np.triu_indices(order, 1)] = np.nan
    invert_from_cholesky(L)
    assert_allclose(np.tril(L), np.tril(np.linalg.inv(A)), atol=1e-12)
