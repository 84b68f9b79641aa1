"""Deferring the update of F changes neither the factor nor the pivots' distribution."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import chisquare

from skrkhs.kernels import Gaussian, Matern
from skrkhs.operators import KernelOperator
from skrkhs.spectrum import deferred_pivots
from skrkhs.spectrum.deferred_pivots import DeferredPivotedCholesky


@pytest.fixture(autouse=True)
def defer_at_any_rank(monkeypatch):
    monkeypatch.setattr(deferred_pivots, "_MIN_RANK", 1)
    monkeypatch.setattr(deferred_pivots, "_MIN_DEFERRED_PIVOTS", 1)
    monkeypatch.setattr(deferred_pivots, "_MIN_SAMPLES_PER_PIVOT", 1)


@pytest.mark.parametrize(
    ("kernel", "is_full_rank"),
    [(Matern(0.1), True), (Matern(1.0), True), (Gaussian(1.0), False)],
)
def test_factor_matches_the_gram_matrix_of_the_pivots(kernel, is_full_rank, rng):
    X = rng.random((1500, 2))
    cholesky = DeferredPivotedCholesky(
        KernelOperator(kernel, X), rng.random(1500), np.random.RandomState(0)
    )
    pivots, L = cholesky.select_pivots(300)
    assert_allclose(L @ L.T, kernel(X[pivots]), atol=1e-12)
    assert not np.triu(L, 1).any()
    if is_full_rank:
        assert cholesky.rank < len(set(pivots)) == 300
    else:
        assert len(pivots) < 100
        assert_allclose(cholesky.factor @ cholesky.factor[:9].T, kernel(X, X[:9]))


def test_deferred_pivots_have_sequential_distribution(monkeypatch):
    monkeypatch.setattr(deferred_pivots, "_MAX_PROPOSAL_FRACTION", 100)
    monkeypatch.setattr(deferred_pivots, "_N_SURVIVORS", 1)
    X, weights = np.array([[0.0], [0.5], [2.0]]), np.array([1.0, 3.0, 0.5])
    residuals = weights * (1 - Gaussian()(X) ** 2)
    expected = weights[:, None] * residuals / residuals.sum(axis=1, keepdims=True)
    operator, rng = KernelOperator(Gaussian(), X), np.random.RandomState(0)
    counts = np.zeros((3, 3))
    for _ in range(600):
        pivots, _ = DeferredPivotedCholesky(operator, weights, rng).select_pivots(2)
        counts[tuple(pivots)] += 1
    is_possible = expected > 0
    expected *= 600 / expected.sum()
    assert chisquare(counts[is_possible], expected[is_possible]).pvalue > 0.01
