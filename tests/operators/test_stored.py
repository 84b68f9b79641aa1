"""The one-pass product with a packed triangle sums in float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skrkhs._linalg.packed import PackedSymmetricMatrix
from skrkhs.operators.stored import multiply_packed


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_vector_product_has_only_float64_rounding_error(dtype, rng):
    n_samples = 1603  # neither a multiple of the panel height nor of four
    K = rng.standard_normal((n_samples, n_samples)).astype(dtype)
    K = K + K.T
    packed = PackedSymmetricMatrix(n_samples, dtype)
    packed.fill(lambda rows, columns: K[rows, columns], n_samples**2)
    V = 1e-60 * rng.standard_normal((n_samples, 2))[:, :1]
    assert_allclose(multiply_packed(packed, V), K.astype(float) @ V, atol=1e-72, rtol=0)
