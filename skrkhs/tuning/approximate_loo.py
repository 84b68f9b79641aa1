"""Approximate leave-one-out (ALO) scores under a smooth convex loss."""

import numpy as np

from .._linalg.dense import add_to_diagonal, run_factorization
from .._linalg.inverse import invert_from_cholesky
from .._typing import EPS, Array
from ..solvers.convex.losses import SmoothLoss
from ..solvers.convex.risk import Risk

# A sample whose precision times k(x, x) is below this has no influence on the fit.
_MIN_INFLUENCE = 1e-8


def compute_loo_scores(
    K: Array,
    risk: Risk[SmoothLoss],
    scores: Array,
    alpha: float,
    fit_intercept: bool,
    removed_weights: Array | None = None,
) -> Array:
    """Return each observation's score after one Newton step on the risk without it.

    With g and h the derivatives of the removed terms over 2 alpha, and v the variance
    from `_compute_variances`, the score moves by g v / (1 − h v). That is exact for
    a quadratic loss.

    Parameters
    ----------
    K : ndarray of shape (n_samples, n_samples)
        The Gram matrix of the unique samples.
    risk : Risk
        The risk, with one output.
    scores : ndarray of shape (n_samples, 1)
        The minimizer of ``risk + alpha * ‖f‖²`` at the samples.
    alpha : float
        The penalty.
    fit_intercept : bool
        Whether the scores include an unpenalized intercept.
    removed_weights : ndarray of shape (n_observations,), default=None
        The weight to remove from each observation. By default, all observations of
        its sample are removed.

    Returns
    -------
    ndarray of shape (n_observations, 1)
    """
    precisions = risk.compute_hessian_diagonal(scores) / (2 * alpha)
    variances = _compute_variances(K, precisions[:, 0], fit_intercept)
    variances = risk.expand_scores(variances[:, None])
    expanded = risk.expand_scores(scores)
    if removed_weights is None:
        gradients = risk.expand_scores(risk.compute_gradient(scores)) / (2 * alpha)
        hessians = risk.expand_scores(precisions)
    else:
        factors = removed_weights[:, None] / (2 * alpha)
        gradients = factors * risk.loss.compute_gradient(risk.y, expanded)
        hessians = factors * risk.loss.compute_hessian(risk.y, expanded)
    return expanded + gradients * variances / (1 - hessians * variances).clip(EPS)


def _compute_variances(K: Array, precisions: Array, fit_intercept: bool) -> Array:
    """Return the posterior variances of a Gaussian process with these noise precisions.

    With S = diag(√precisions) and B = (I + S K S)⁻¹, the variance is (1 − Bᵢᵢ) / Sᵢᵢ²,
    or Kᵢᵢ − Kᵢ S B S Kᵢᵀ where Sᵢᵢ is negligible. An intercept adds a rank-one term.
    """
    is_active = precisions * K.diagonal().max() > _MIN_INFLUENCE
    variances = K.diagonal().copy()
    if not is_active.any():
        return variances
    sqrt_precisions = np.sqrt(precisions[is_active])
    system = K[np.ix_(is_active, is_active)]
    system *= sqrt_precisions
    system *= sqrt_precisions[:, None]
    add_to_diagonal(system, 1 + len(system) * EPS * system.diagonal())
    B = np.asfortranarray(run_factorization(np.linalg.cholesky, system))
    del system
    invert_from_cholesky(B)
    B += np.tril(B, -1).T

    cross = K[np.ix_(~is_active, is_active)] * sqrt_precisions
    variances[is_active] = (1 - B.diagonal()) / precisions[is_active]
    variances[~is_active] -= np.einsum("ij,ij->i", cross @ B, cross)
    if fit_intercept:
        solved = B @ sqrt_precisions
        intercept_precision = sqrt_precisions @ solved
        variances[is_active] += (solved / sqrt_precisions) ** 2 / intercept_precision
        variances[~is_active] += (1 - cross @ solved) ** 2 / intercept_precision
    return variances.clip(0)
