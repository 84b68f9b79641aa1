"""scikit-learn's kernel contract, the algebra, and the estimators that take kernels."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_selector
from sklearn.decomposition import KernelPCA
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as sk
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.svm import SVC

from skrkhs.kernels import (
    Constant,
    Gaussian,
    Linear,
    Matern,
    Periodic,
    Polynomial,
)
from skrkhs.testing import check_kernel

X = np.random.default_rng(0).standard_normal((20, 3))


@pytest.mark.parametrize(
    ("use", "method"),
    [
        (lambda k: KernelRidge(kernel=k), "predict"),
        (lambda k: SVC(kernel=k), "decision_function"),
        (lambda k: KernelPCA(3, kernel=k, eigen_solver="dense"), "transform"),
        (lambda k: Nystroem(k, n_components=20, random_state=0), "transform"),
        (lambda k: GaussianProcessRegressor(k, alpha=0.1), "predict"),
    ],
)
def test_kernels_work_in_scikit_learn_estimators(use, method, data):
    kernel, reference = (
        getattr(use(kernel).fit(data.X, np.sign(data.y)), method)(data.T)
        for kernel in (2 * Matern([1.0, 2.0, 3.0]), 2 * sk.Matern([1.0, 2.0, 3.0]))
    )
    assert_allclose(kernel, reference, atol=1e-5)


def test_gaussian_process_tunes_sum_with_white_kernel(data, rng):
    y = data.y + 0.2 * rng.standard_normal(150)
    kernel, reference = (
        GaussianProcessRegressor(kernel + sk.WhiteKernel()).fit(data.X, y)
        for kernel in (Gaussian(), sk.RBF())
    )
    assert_allclose(kernel.kernel_.theta, reference.kernel_.theta, atol=1e-5)
    assert_allclose(
        *(m.predict(data.T, return_std=True) for m in (kernel, reference)), atol=1e-6
    )


def test_periodicity_is_fixed_without_bounds():
    assert Periodic().n_dims == 1
    assert Periodic(periodicity_bounds=(0.5, 2)).n_dims == 2


@pytest.mark.parametrize(
    "columns",
    [
        ["b", "c"],
        [1, 2],
        [-2, -1],
        np.array([1, 2]),
        slice(1, None),
        slice("b", "c"),
        slice("c", "b", -1),
        [False, True, True],
        lambda frame: ["b", "c"],
    ],
)
@pytest.mark.parametrize("library", [pd, pl])
def test_column_selectors_match_column_transformer(columns, library):
    frame = library.DataFrame({"a": ["text"] * 20, "b": X[:, 1], "c": X[:, 2]})
    assert_allclose(Gaussian().on(columns)(frame), sk.RBF()(X[:, 1:]), atol=1e-14)


def test_nested_selector_indexes_outer_selection():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    for inner in ("a", 1, make_column_selector("a")):
        kernel = Gaussian().on(inner).on(["c", "a"])
        assert_allclose(kernel(frame), sk.RBF()(X[:, :1]), atol=1e-14)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Gaussian().on(["a"])(X), "position.*set_output"),
        (lambda: Gaussian().on(["z"])(pd.DataFrame({"a": [1]})), "named 'z'"),
        (lambda: Gaussian().on([3])(X), "from 3 columns"),
        (lambda: Gaussian().on([])(X), "no column"),
        (lambda: Gaussian([1, 2])(X), "2 values.*3 columns"),
        (lambda: Gaussian([1, np.nan, 2])(X), "length_scale"),
        (lambda: Gaussian()(X, X[:, :2]), "same columns"),
        (lambda: Gaussian()(X, X, eval_gradient=True), "Y is None"),
        (lambda: Gaussian()([["red"]]), "'red'.*OneHotEncoder"),
        (lambda: Gaussian(np.timedelta64(5, "M"))(X), "no fixed length"),
        (lambda: Periodic(np.timedelta64(5, "ns"))(X), "length_scale.*number"),
        (lambda: Gaussian()(pl.DataFrame({"v": X, "x": X[:, 0]})), "'v' is nested"),
        (lambda: Gaussian() ** 0.5, "must be an integer"),
        (lambda: -1 * Gaussian(), "non-negative"),
        (lambda: Constant(-1)(X), "constant_value"),
        (lambda: Linear(-1)(X), "coef0"),
        (lambda: Polynomial(2.5)(X), "degree"),
        (lambda: Periodic(periodicity=0)(X), "periodicity"),
    ],
)
def test_errors_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_repr_is_kernel_expression():
    kernel = ((Gaussian([1, 2]) + Linear()) * Matern(nu=0.5) ** 2).on([0, 1])
    assert eval(repr(kernel)) == kernel
    assert kernel != kernel.clone_with_theta(kernel.theta + 1)


def test_set_params_applies_nested_keys_to_new_operand():
    kernel = (Gaussian() + Linear()).set_params(k1__nu=0.5, k1=Matern())
    assert kernel == Matern(nu=0.5) + Linear()


def test_column_selector_passes_check_kernel():
    frame = pd.DataFrame(X, columns=["a", "b", "c"])
    check_kernel(Gaussian().on(make_column_selector("a|c")), frame)
