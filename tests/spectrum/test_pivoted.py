import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from skrkhs import MercerFeatures
from skrkhs.kernels import Gaussian, Laplacian, Linear, Matern
from skrkhs.operators import KernelOperator
from skrkhs.spectrum.pivoted_cholesky import PivotedCholesky


def factorize_gram(kernel, X, rank, seed=0, weights=None):
    weights = np.ones(len(X)) if weights is None else weights
    cholesky = PivotedCholesky(
        KernelOperator(kernel, X), weights, np.random.RandomState(seed)
    )
    cholesky.grow_to_rank(rank)
    return cholesky


@given(st.integers(1, 200), st.integers(0, 99))
def test_factor_matches_nystroem_approximation_on_pivots(rank, seed):
    X = np.random.default_rng(seed).standard_normal((200, 3))
    K, cholesky = Matern()(X), factorize_gram(Matern(), X, rank, seed)
    F, pivots = cholesky.factor, cholesky.pivots
    assert len(set(pivots)) == rank
    expected = K[:, pivots] @ np.linalg.solve(K[np.ix_(pivots, pivots)], K[pivots])
    assert_allclose(F @ F.T, expected, atol=1e-10)
    assert_allclose(cholesky.residual_diagonal, np.diag(K - expected), atol=1e-10)


def test_block_pivots_have_sequential_distribution():
    X, weights = np.array([[0.0], [0.3], [2.0]]), np.array([1.0, 3.0, 0.5])
    residuals = weights * (1 - Gaussian()(X) ** 2)
    expected = (
        (weights / weights.sum())[:, None] * residuals / residuals.sum(axis=1)[:, None]
    )
    counts = np.zeros((3, 3))
    for seed in range(2000):
        counts[tuple(factorize_gram(Gaussian(), X, 2, seed, weights).pivots)] += 1
    assert_allclose(counts / 2000, expected, atol=0.035)


def test_factorization_stops_at_numerical_rank(rng):
    X = rng.standard_normal((500, 4)) * [1, 10, 100, 0]
    assert factorize_gram(Linear(0), X, 50).rank == 3


@pytest.fixture(
    scope="module",
    params=[
        (Gaussian(), 1),
        (Gaussian(), 3),
        (Gaussian(0.02), 1),
        (Gaussian(4.0), 20),
        (Gaussian(0.5), 6),
        (Matern(nu=0.5), 2),
        (Matern(5.0), 4),
        (Laplacian(8.0), 8),
        (1e6 * Linear() + Laplacian(), 3),
    ],
    ids=repr,
)
def spectrum_problem(request):
    """The kernel, X, the exact eigenvalues by ``center``, and their round-off error."""
    kernel, n_features = request.param
    X = np.random.default_rng(0).standard_t(5, (900, n_features))
    K = kernel(X)
    K_centered = K - K.mean(axis=0) - K.mean(axis=1)[:, None] + K.mean()
    eigenvalues = {
        False: np.linalg.eigvalsh(K / len(X))[::-1],
        True: np.linalg.eigvalsh(K_centered / len(X))[::-1],
    }
    return kernel, X, eigenvalues, 1e-12 * K.diagonal().mean()


@pytest.mark.parametrize(
    ("n_components", "center"), [(1, False), (5, True), (60, False), (60, True)]
)
def test_trace_error_is_within_two_percent_of_optimal(
    spectrum_problem, n_components, center
):
    kernel, X, eigenvalues, round_off = spectrum_problem
    exact = eigenvalues[center]
    model = MercerFeatures(
        kernel, n_components=n_components, center=center, solver="pivoted"
    )
    Z = model.fit(X).transform(X)
    error = exact.sum() - (Z**2).sum() / len(X)
    assert error <= 1.02 * exact[n_components:].sum() + 10 * round_off
    deficits = exact[: model.n_components_] - model.eigenvalues_
    assert deficits.min() >= -round_off
    assert deficits.sum() <= model.residual_trace_ + round_off
