"""The tree cuts and the leave-one-out residuals of a local posterior."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skrkhs._data.replicates import ReplicateError
from skrkhs._runtime.memory import MemoryBudget
from skrkhs.kernels import Gaussian, Matern
from skrkhs.operators import KernelOperator
from skrkhs.solvers.base import RidgeProblem
from skrkhs.solvers.ridge import cut_variances, local_posterior
from skrkhs.solvers.ridge.sample_tree import REFINEMENTS, SampleTree


@pytest.fixture(autouse=True)
def _shrink_neighborhoods(monkeypatch):
    monkeypatch.setattr(local_posterior, "_CELL_SIZE", 32)
    monkeypatch.setattr(local_posterior, "_NEIGHBORS_PER_LEVEL", (120, 30))
    monkeypatch.setattr(local_posterior, "_MIN_CELLS_FOR_CUTS", 1)
    monkeypatch.setattr(cut_variances, "_N_TRIAL_SAMPLES", 12)
    monkeypatch.setattr(cut_variances, "_CUT_SIZES", (48, 96, 192))
    monkeypatch.setattr(cut_variances, "_REFERENCE_SIZE", 300)


class DenseFit:
    """A weighted fit with an optional intercept, by the inverse of its whole system."""

    def __init__(self, kernel, X, alpha, rng, n_basis=1):
        self.kernel, self.X, n_samples = kernel, X, len(X)
        weights, basis = rng.uniform(0.5, 2, n_samples), np.ones((n_samples, n_basis))
        C = kernel(X) + np.diag(alpha / weights)
        y = np.linalg.cholesky(C) @ rng.standard_normal((n_samples, 1))
        system = np.block([[C, basis], [basis.T, np.zeros((n_basis, n_basis))]])
        self.inverse = np.linalg.inv(system)
        self.coef = self.inverse[:n_samples, :n_samples] @ y
        self.problem = RidgeProblem(y, weights, basis, np.array([alpha]), 1e-10)

    def build_local_posterior(self, max_memory=None):
        return local_posterior.LocalPosterior(
            KernelOperator(self.kernel, self.X),
            self.problem,
            ReplicateError.make_zeros(len(self.X), 1),
            self.coef,
            MemoryBudget(max_memory),
        )

    def compute_covariance(self, X_test, basis):
        cross = np.hstack([self.kernel(X_test, self.X), basis])
        return self.kernel(X_test) - cross @ self.inverse @ cross.T

    def compute_loo_residuals(self, row_indices):
        return self.coef[row_indices] / self.inverse.diagonal()[row_indices, None]


@pytest.mark.parametrize(
    ("kernel", "alpha", "n_basis"),
    [(Matern(0.3, nu=0.5), 0.01, 0), (Matern(0.5, nu=2.5), 1.0, 1)],
)
def test_cuts_match_the_dense_posterior(kernel, alpha, n_basis, rng):
    X = rng.random((800, 2))
    fit = DenseFit(
        kernel, X[np.linalg.norm(X - 0.5, axis=1) > 0.2], alpha, rng, n_basis
    )
    posterior = fit.build_local_posterior()
    assert posterior._cuts is not None
    X_test = np.array([[0.5, 0.5], [0.1, 0.2], [0.15, 0.9], [0.12, 0.21]])
    basis = np.ones((4, n_basis))
    expected = fit.compute_covariance(X_test, basis)

    variances = posterior.compute_variance(X_test, basis)
    assert_allclose(variances[1:], expected.diagonal()[1:], rtol=0.03)
    assert 1 <= variances[0] / expected[0, 0] < 1.1  # in the gap
    assert_allclose(posterior.compute_variance(X_test[2:3], basis[:1]), variances[2])
    covariance = posterior.compute_covariance(X_test[1:], basis[1:])
    assert_allclose(covariance, expected[1:, 1:], atol=0.02 * variances[1:].max())

    gradients = np.hstack(posterior.compute_variance_gradient(X_test, basis))
    for axis, step in enumerate(1e-6 * np.eye(2 + n_basis)):
        upper = posterior.compute_variance(X_test + step[:2], basis + step[2:])
        lower = posterior.compute_variance(X_test - step[:2], basis - step[2:])
        assert_allclose(gradients[:, axis], (upper - lower) / 2e-6, atol=1e-7)

    row_indices = np.arange(0, len(fit.X), 40)
    residuals, _ = posterior.compute_loo_residuals(row_indices)
    assert_allclose(residuals, fit.compute_loo_residuals(row_indices), rtol=0.02)


@pytest.mark.parametrize("refinement", REFINEMENTS)
def test_cuts_partition_the_samples_and_isolate_the_query(refinement, rng):
    X = rng.integers(0, 4, (301, 2)).astype(float)  # with many equal coordinates
    weights = rng.uniform(0.5, 2, len(X))
    tree = SampleTree(KernelOperator(Matern(), X), X, weights, 0.1)
    row_indices = np.arange(0, len(X), 30)
    criteria = tree.compute_criteria(refinement)
    cuts = tree.select_cuts(X[row_indices], criteria, 12, row_indices)
    for cut in [*cuts, tree.merge_cuts(cuts)]:
        assert tree.weights[cut].sum() == pytest.approx(weights.sum())
    is_own = tree.representatives[cuts] == row_indices[:, None]
    assert_allclose(tree.weights[cuts][is_own], weights[row_indices])


def test_loo_residuals_are_unbiased_where_local_variances_are_loose(rng):
    fit = DenseFit(Gaussian(0.9), rng.random((700, 8)), 1e-3, rng)
    row_indices = np.arange(0, len(fit.X), 3)
    expected = fit.compute_loo_residuals(row_indices)
    posterior = fit.build_local_posterior()
    assert posterior._cuts is None
    residuals, variances = posterior.compute_loo_residuals(row_indices)
    bounds = fit.coef[row_indices, 0] * (variances + fit.problem.noise[row_indices])
    assert np.median(bounds / expected[:, 0]) > 2
    assert np.median(residuals / expected) == pytest.approx(1, abs=0.02)
    precision = fit.inverse[row_indices, : len(fit.X)]
    ratios = np.linalg.norm(precision, axis=1) / fit.inverse.diagonal()[row_indices]
    assert np.std(expected / residuals) < np.sqrt(np.mean(ratios**2 - 1) / 64)

    # Without the memory for any solver, the upper bounds remain.
    posterior._budget = MemoryBudget(1)
    assert_allclose(
        posterior.compute_loo_residuals(row_indices[:5])[0][:, 0], bounds[:5]
    )
