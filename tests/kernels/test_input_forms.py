"""Timedeltas as parameters, and scalars, flat arrays and function lists as input."""

import datetime
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad
from sklearn.base import clone

from skrkhs import RepresenterRidge, RepresenterRidgeCV, RKHSFunction
from skrkhs.kernels import (
    FourierSeries,
    Gaussian,
    Hamming,
    Matern,
    Periodic,
    PeriodicSobolev,
    Series,
)

DAY = 86_400.0
DAYS = np.random.default_rng(0).uniform(0, 60, 50).round(2)
DATES = pd.DataFrame({"t": pd.Timestamp("2024") + pd.to_timedelta(DAYS, "D")})
y = np.sin(2 * np.pi * DAYS / 7)
GRID = np.array([0.0, 0.5, 2.0])


def get_seconds(days):
    return days * DAY


@pytest.mark.parametrize(
    "make_duration",
    [
        datetime.timedelta,
        lambda days: pd.Timedelta(days=days),
        lambda days: np.timedelta64(days, "D"),
        lambda days: np.timedelta64(days * 86_400 * 10**9, "ns"),
        lambda days: pa.scalar(datetime.timedelta(days)),
    ],
)
@pytest.mark.parametrize(
    "make_kernel",
    [
        lambda time: Matern(time(3), length_scale_bounds=(time(1), time(9))),
        lambda time: Gaussian([time(3)]),
        lambda time: Periodic(1.0, time(7), periodicity_bounds=(time(6), 8 * DAY)),
        lambda time: FourierSeries([1.0, 0.5], time(7)),
        lambda time: PeriodicSobolev(2, time(7), (time(6), time(8))),
    ],
)
def test_timedelta_parameter_equals_its_seconds(make_kernel, make_duration):
    original, expected = make_kernel(make_duration), make_kernel(get_seconds)
    kernel = pickle.loads(pickle.dumps(clone(original)))
    assert kernel == expected
    assert repr(kernel) == repr(original) != repr(expected)
    assert_allclose(kernel.theta, expected.theta)
    assert_allclose(kernel.bounds, expected.bounds)
    kernels = kernel, expected
    moved = [k.clone_with_theta(k.theta + 0.1) for k in kernels]
    for pair in kernels, moved:
        results = [k(DATES[:5], eval_gradient=True) for k in pair]
        for actual, desired in zip(*results, strict=True):
            assert_allclose(actual, desired)


@pytest.mark.parametrize(
    "convert", [list, pd.to_timedelta, pl.Series, pa.array, np.array]
)
def test_sequence_of_timedeltas_is_per_feature(convert):
    kernel = Gaussian(convert([datetime.timedelta(1), datetime.timedelta(3)]))
    X = DAY * DAYS[:6].reshape(3, 2)
    assert_allclose(clone(kernel)(X), Gaussian([DAY, 3 * DAY])(X))
    assert_allclose(kernel.theta, np.log([DAY, 3 * DAY]))


@pytest.mark.parametrize("estimator", [RepresenterRidge, RepresenterRidgeCV])
def test_estimator_takes_timedelta_parameters(estimator):
    def fit_model(time):
        periodic = Periodic(1.0, time(7), periodicity_bounds=(time(6.9), time(7.1)))
        return estimator(kernel=periodic * Gaussian(time(90))).fit(DATES, y)

    model = pickle.loads(pickle.dumps(fit_model(datetime.timedelta)))
    assert_allclose(model.predict(DATES), fit_model(get_seconds).predict(DATES))


@pytest.mark.parametrize("kernel_class", [Periodic, Hamming])
def test_dimensionless_length_scale_rejects_a_timedelta(kernel_class):
    with pytest.raises(ValueError, match=r"length_scale must be .*number; got .*days"):
        kernel_class(datetime.timedelta(1))(DATES)


@pytest.mark.parametrize("convert", [np.array, list, tuple, pd.Series, pl.Series])
def test_flat_array_is_one_feature(convert):
    kernel, flat = Gaussian(), convert(GRID)
    expected = np.exp(-(np.subtract.outer(GRID, GRID) ** 2) / 2)
    assert_allclose(kernel(flat), expected)
    assert_allclose(kernel.diag(flat), 1)
    assert_allclose(kernel(flat, 0.5), expected[:, [1]])
    assert_allclose(kernel(GRID[:, None], flat), expected)
    assert_allclose(kernel(flat, GRID[:2]), expected[:, :2])
    f = RKHSFunction(kernel, flat, [1.0, 2.0, 3.0])
    assert_allclose(f(flat), expected @ [1, 2, 3])
    assert_allclose(RKHSFunction.mean_embedding(kernel, flat)(flat), expected.mean(0))


def test_flat_array_is_one_sample_of_a_wider_space():
    X = DAYS[:12].reshape(4, 3) / 30
    assert_allclose(Gaussian()(X[0], X), Gaussian()(X)[:1])
    f = RKHSFunction(Gaussian(), X, y[:4])
    for method in f, f.gradient, f.bound:
        assert_allclose(method(X[0]), method(X)[0], strict=True)
    with pytest.raises(ValueError, match=r"both flat with 3 values.*\(1, -1\)"):
        Gaussian()(X[0], X[1])
    with pytest.raises(ValueError, match="same columns"):
        f(X[0, :2])


def test_function_of_a_scalar_is_a_scalar():
    f = RKHSFunction(Gaussian(), 0.0, 2.0)
    assert f(0) == 2.0
    assert_allclose(quad(f, -9, 9)[0], 2 * np.sqrt(2 * np.pi))
    g = RKHSFunction(Gaussian(pd.Timedelta(days=2)), DATES["t"], y)
    assert_allclose(g(DATES["t"][3]), g(DATES)[3], strict=True)


def test_series_takes_a_list_of_functions():
    functions = [lambda x: 1, np.sin, np.polynomial.Legendre([0, 0, 1])]
    kernel = Series(functions, weights=2.0)
    features = np.column_stack([np.ones(3), np.sin(GRID), 1.5 * GRID**2 - 0.5])
    K, gradient = kernel(GRID, eval_gradient=True)
    assert_allclose(K, 2 * features @ features.T)
    assert_allclose(gradient, K[:, :, None])
    assert clone(kernel) == kernel
    assert "sin" in repr(kernel)
    derivatives = np.column_stack([np.zeros(3), np.cos(GRID), 3 * GRID])
    f = RKHSFunction.section(kernel, GRID[1])
    assert_allclose(f.gradient(GRID)[:, 0], 2 * derivatives @ features[1])
    with pytest.raises(ValueError, match="basis must be a callable or a list"):
        Series([np.sin, 1])(GRID)
