from math import comb

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import gammainc
from sklearn.metrics.pairwise import polynomial_kernel

from skrkhs import TaylorFeatures
from skrkhs.kernels import Gaussian, Linear, Matern, Polynomial

X = np.random.default_rng(0).standard_normal((20, 3)) / 2


@pytest.mark.parametrize("degree", [2, 3, 5])
def test_polynomial_kernel_is_exact(degree):
    Z = TaylorFeatures(Polynomial(3, 0.5), degree=degree).fit_transform(
        [[1, 2], [0.5, -1]]
    )
    assert Z.shape == (2, 10)
    assert_allclose(Z[0] @ Z[1], 0.015625)


def test_degree_applies_to_named_polynomial():
    Z = TaylorFeatures("poly", degree=4).fit_transform(X)
    assert_allclose(Z @ Z.T, polynomial_kernel(X, degree=4))


@pytest.mark.parametrize(
    ("x", "scale", "expected_error"),
    [([1], 1, 0.0189881568762), ([1, 2], 2, 0.0382690542896)],
)
def test_reference_truncation_errors(x, scale, expected_error):
    z = TaylorFeatures(Gaussian(scale), degree=3).fit([0 * np.array(x)]).transform([x])
    assert_allclose(1 - (z**2).sum(), expected_error, rtol=1e-10)


def test_series_is_centered_on_sample_mean():
    Z = TaylorFeatures(Gaussian([1, 2, np.inf]), degree=4).fit_transform(X + 1e4)
    u = (X - X.mean(axis=0))[:, :2] / [1, 2]
    assert Z.shape[1] == comb(6, 2)
    assert_allclose(1 - (Z**2).sum(axis=1), gammainc(5, (u**2).sum(axis=1)), atol=1e-10)


@pytest.mark.parametrize(
    ("kernel", "degree"),
    [
        (Gaussian(), 20),
        (2 * Gaussian().on(0) * Linear().on([1, 2]) + Linear(), 20),
        (Gaussian(0.1).on(0), 400),
    ],
    ids=repr,
)
def test_series_converges_to_kernel(kernel, degree):
    Z = TaylorFeatures(kernel, degree=degree).fit_transform(X)
    assert_allclose(Z @ Z.T, kernel(X), atol=1e-9)


@pytest.mark.parametrize(
    ("kernel", "degree", "message"),
    [
        (Matern(), 2, "no Taylor features"),
        (Polynomial(4), 3, "would truncate"),
        ("auto", 0, "degree"),
        ("auto", 10**5, "lower the degree"),
    ],
)
def test_invalid_parameters_raise(kernel, degree, message):
    with pytest.raises(ValueError, match=message):
        TaylorFeatures(kernel, degree=degree).fit(X)
