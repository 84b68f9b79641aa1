"""check_kernel finds the faults that it is there to find."""

import numpy as np
import pytest
from sklearn.gaussian_process import kernels as sk

from skrkhs.kernels import Gaussian, Linear
from skrkhs.testing import check_kernel


class WrongSlope(Gaussian):
    def slope(self, squares):
        return 2 * super().slope(squares)


class WrongInputGradient(Gaussian):
    def compute_input_vjp(self, A, B, M):
        return -super().compute_input_vjp(A, B, M)


class WrongFeatures(Linear):
    def compute_features(self, A):
        return 2 * super().compute_features(A)


class WrongDiagonal(sk.RBF):
    def diag(self, X):
        return np.zeros(len(X))


class BatchDependent(sk.RBF):
    def __call__(self, X, Y=None, eval_gradient=False):
        return super().__call__(X / X.std(), Y if Y is None else Y / X.std())


@pytest.mark.parametrize(
    ("kernel", "message"),
    [
        (WrongSlope(), "gradient in theta"),
        (WrongInputGradient(), "gradient in x"),
        (WrongFeatures(), "features"),
        (WrongDiagonal(), "diag"),
        (BatchDependent(), "other rows"),
        (sk.ExpSineSquared(), "positive semidefinite"),
    ],
)
def test_check_kernel_rejects_faulty_kernel(kernel, message, data):
    with pytest.raises(AssertionError, match=message):
        check_kernel(kernel, data.T)
