"""Sums and products of thousands of kernels stay within the recursion limit."""

import copy
import operator
import pickle
from functools import reduce

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.base import clone

from skrkhs import RepresenterRidge, RepresenterRidgeCV
from skrkhs.kernels import Gaussian, Linear
from skrkhs.kernels.capabilities import (
    FiniteFeatures,
    count_finite_features,
    get_capability,
)

X = np.random.default_rng(0).normal(size=(8, 2))


@pytest.mark.parametrize(
    ("combine", "n_terms"), [(operator.add, 2000), (operator.mul, 400)]
)
def test_long_expression_matches_dense_formula(combine, n_terms, textbook_ridge):
    scales = np.linspace(5, 50, n_terms)
    kernel = reduce(combine, map(Gaussian, scales))
    squares = cdist(X, X, "sqeuclidean")
    K = reduce(combine, (np.exp(-squares / (2 * scale**2)) for scale in scales))
    assert_allclose(kernel(X), K)
    assert_allclose(kernel.theta, np.log(scales))
    assert repr(kernel).count("Gaussian") == n_terms
    assert sum(key.endswith("scale") for key in kernel.get_params()) == n_terms
    model = RepresenterRidge(kernel=kernel).fit(X, X[:, 0])
    model = pickle.loads(pickle.dumps(model))
    assert_allclose(model.predict(X), textbook_ridge(K, K, X[:, 0], 1), atol=1e-8)


def test_terms_keep_their_order_when_added_on_both_sides():
    kernel = Gaussian(201.0)
    for step in range(1, 201):
        kernel = Gaussian(201.0 - step) + (kernel + Gaussian(201.0 + step))
    assert_allclose(kernel.theta, np.log(np.arange(1, 402)))
    assert clone(kernel) == kernel
    assert copy.deepcopy(kernel) == kernel
    shifted = kernel.clone_with_theta(kernel.theta + 1)
    assert_allclose(shifted.theta, kernel.theta + 1)


def test_short_sum_keeps_parameter_names():
    kernel = reduce(operator.add, map(Gaussian, range(1, 66)))
    assert kernel.get_params()["k1__" * 64 + "length_scale"] == 1
    assert kernel.k2 == Gaussian(65)


def test_long_product_has_no_feature_count_overflow():
    kernel = reduce(operator.mul, [Linear()] * 700) * Gaussian()
    assert count_finite_features(kernel, kernel.prepare_inputs(X)) == np.inf
    assert get_capability(kernel, FiniteFeatures, kernel.prepare_inputs(X)) is None


def test_long_sum_is_tuned_like_its_closed_form():
    terms = [Gaussian(2.0, "fixed") for _ in range(400)]
    model = RepresenterRidgeCV(kernel=reduce(operator.add, terms))
    expected = RepresenterRidgeCV(kernel=Gaussian(2.0, "fixed"))
    y = np.sin(X[:, 0]) + X[:, 1] ** 2
    assert_allclose(
        model.fit(X, y).predict(X), expected.fit(X, y).predict(X), atol=1e-3
    )
