from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.linalg import LinAlgWarning
from scipy.stats import kstest

from skrkhs.diagnostics import hsic, mmd
from skrkhs.kernels import Delta, Gaussian, Linear, Matern, Spectrum

X = np.array([[0], [0.5], [1.5], [2], [3]])
Y = np.array([[1], [2], [0], [-1], [0.5]])


@pytest.mark.parametrize(
    ("unbiased", "discrepancy", "dependence"),
    [(False, 0.20740508562, 0.0631286715289), (True, -0.454137936161, 0.0477548157141)],
)
def test_reference_values(unbiased, discrepancy, dependence):
    result = mmd(Gaussian(), [[0], [1], [2]], [[0.5], [3]], unbiased=unbiased)
    assert_allclose(result.statistic, discrepancy, rtol=1e-10)
    assert_allclose(
        hsic(Gaussian(), X, Y, unbiased=unbiased).statistic, dependence, rtol=1e-10
    )


def test_statistics_over_many_tiles(rng):
    A, B = rng.standard_normal((2, 700, 2))
    K, L, H = Matern()(A), Gaussian()(B), np.eye(700) - 1 / 700
    result = hsic(Matern(), A, B, kernel_y=Gaussian(), unbiased=False, n_permutations=3)
    assert_allclose(result.statistic, np.trace(K @ H @ L @ H) / 700**2)
    expected = K.mean() + Matern()(B).mean() - 2 * Matern()(A, B).mean()
    assert_allclose(
        mmd(Matern(), A, B, unbiased=False, n_permutations=3).statistic, expected
    )


def test_p_values_match_a_full_enumeration():
    K, L, H = Gaussian()(X), Gaussian()(Y), np.eye(5) - 1 / 5
    values = np.array(
        [np.vdot(H @ K @ H, L[np.ix_(p, p)]) for p in permutations(range(5))]
    )
    result = hsic(Gaussian(), X, Y, unbiased=False, n_permutations=5000)
    assert_allclose(result.pvalue, np.mean(values >= values[0] - 1e-12), atol=0.02)
    signs = [
        np.where(np.isin(range(5), c), 1 / 2, -1 / 3) for c in combinations(range(5), 2)
    ]
    values = np.array([s @ K @ s for s in signs])
    result = mmd(Gaussian(), X[:2], X[2:], unbiased=False, n_permutations=5000)
    assert_allclose(result.pvalue, np.mean(values >= values[0] - 1e-12), atol=0.02)


@pytest.mark.parametrize("test", [mmd, hsic])
def test_p_values_are_uniform_under_the_null(test, rng):
    samples = rng.standard_normal((100, 2, 20, 2))
    pvalues = [
        test("auto", A, B, n_permutations=99, random_state=rng.integers(999)).pvalue
        for A, B in samples
    ]
    assert kstest(pvalues, "uniform").pvalue > 0.01


@pytest.mark.parametrize("test", [mmd, hsic])
def test_constant_samples_give_p_value_one(test):
    constant = np.full((30, 1), 0.1)
    with pytest.warns(LinAlgWarning, match="nearly constant"):
        assert test(0.3 * Gaussian(), constant, constant).pvalue == 1


def test_strings_and_labels():
    first, second = ["abab", "aba", "bab"] * 5, ["aabb", "bbb", "aaa"] * 5
    assert mmd(Spectrum(2), first, second, n_permutations=99).pvalue == 0.01
    labels = ["x"] * 15 + ["y"] * 15
    assert (
        hsic(
            Spectrum(2), first + second, labels, kernel_y=Delta(), n_permutations=99
        ).pvalue
        == 0.01
    )


def test_invalid_sample_shapes_raise():
    with pytest.raises(ValueError, match="paired samples"):
        hsic(Gaussian(), X, Y[:4])
    with pytest.raises(ValueError, match="same columns"):
        mmd(Gaussian(), X, np.eye(2))
    with pytest.raises(ValueError, match="unbiased=False"):
        mmd(Gaussian(), X, Y[:1])


def test_results_are_stable_under_large_offset_and_length_scale(rng):
    A, B = rng.standard_normal(400), rng.standard_normal(10) + 1
    expected = mmd(Linear(), A, B)
    assert_allclose(mmd(Linear(), A + 1.7e9, B + 1.7e9), expected, rtol=1e-5)
    assert_allclose(mmd(Gaussian(1e5), A, B).pvalue, expected.pvalue)
    assert_allclose(hsic(Linear(), A + 1.7e9, A**3), hsic(Linear(), A, A**3), rtol=1e-5)


def test_a_series_is_one_column():
    labels = pd.Series(["a", "b"] * 20, dtype="category")
    assert hsic("auto", labels, np.arange(40) % 2, n_permutations=99).pvalue == 0.01
