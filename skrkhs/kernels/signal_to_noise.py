"""The signal-to-noise ratio of targets under a kernel, estimated in linear time."""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg import get_lapack_funcs

from .._arrays.points import PreparedInputs
from .._data.replicates import ReplicateError
from .._linalg.dense import compute_column_dots
from .._typing import Array
from .base import Kernel

# Up to this many samples, all are landmarks, and the likelihood is exact.
_MAX_EXACT_SAMPLES, _N_LANDMARKS = 50, 20
# Added to the landmarks' correlation matrix, and the smallest relative eigenvalue.
_JITTER = 1e-9
# The prior has a log-spaced grid, from the first ratio over n_samples to the second.
_MIN_TOTAL_RATIO, _MAX_PRIOR_RATIO, _GRID_SIZE = 0.3, 100.0, 64
# From this many samples, half of it is a spike at the lowest ratio, so that chance
# patterns are not fitted. Fewer samples could not outweigh that even without noise.
_MIN_SPIKE_SAMPLES = 8
# Residuals are compared among this many windows of this many neighboring samples,
# unless the landmarks leave less than this fraction of the kernel's variance.
_N_WINDOWS, _WINDOW_SIZE, _MIN_NUGGET = 12, 24, 1e-6
# A target is constant if its trend leaves less than this fraction of its squared norm.
_CONSTANT_SQUARES_RTOL = 1e-26
# Norms are clipped to this value, so that a column of zeros stays zero.
_MIN_NORM = 1e-300
# Similarities are rounded to this many decimals, so that round-off breaks no ties.
_SORT_DECIMALS = 9
# A correlation between neighbors of this many standard errors counts on its own.
_MIN_Z_SCORE = 3
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2

_invert_triangular = get_lapack_funcs("trtri", dtype=np.float64)


class Replicates(NamedTuple):
    """Unique samples, with a summary of the targets that were observed at each.

    Attributes
    ----------
    inputs : PreparedInputs
        The samples.
    means : ndarray of shape (n_unique, n_targets)
        Their mean targets.
    weights : ndarray of shape (n_unique,)
        Their total weights, whose mean is 1.
    error : ReplicateError
        The variation of the targets around those means.
    trend_design : ndarray of shape (n_unique, n_trend)
        The columns whose coefficients are not penalized.
    """

    inputs: PreparedInputs
    means: Array
    weights: Array
    error: ReplicateError
    trend_design: Array


def select_quasi_random_indices(n_samples: int, size: int) -> Array:
    """Return at most ``size`` sorted indices, from the golden ratio sequence.

    They cover the range evenly and, unlike a constant stride, do not alias with a grid.
    """
    if n_samples <= size:
        return np.arange(n_samples)
    fractions = (0.5 + _GOLDEN_RATIO * np.arange(size)) % 1
    return np.unique((n_samples * fractions).astype(int))


def estimate_signal_to_noise(
    kernel: Kernel, variance: float, data: Replicates, max_ratio: float
) -> float:
    """Return a for the model y ~ N(trend, σ² (a K / variance + diag(1 / weights))).

    The log likelihood of a has two terms. The first is the restricted likelihood when
    K is replaced by Z Zᵀ + nugget I, with Nyström features Z on a few landmarks. The
    second, from `_regress_residual_products`, detects a signal that varies between the
    landmarks. With m = exp E[log a] under the posterior, the result is m + m³ / 2,
    since underestimating a clear signal costs more accuracy than overestimating it.

    Parameters
    ----------
    kernel : Kernel
        A kernel with a constant diagonal.
    variance : float
        That diagonal, k(x, x).
    data : Replicates
        The samples and targets. Each target has its own σ².
    max_ratio : float
        The upper bound of the result, and the result if no target varies.
    """
    n_samples = len(data.weights)
    sqrt_weights = np.sqrt(data.weights)[:, None]
    trend_basis = _find_orthonormal_basis(sqrt_weights * data.trend_design)
    y = sqrt_weights * data.means
    total_squares = _sum_squares(y)
    y -= trend_basis @ (trend_basis.T @ y)
    is_varying = _sum_squares(y) > _CONSTANT_SQUARES_RTOL * total_squares
    if not is_varying.any():
        return max_ratio
    y, error = y[:, is_varying], data.error.take_targets(is_varying)

    similarities, features = _compute_nystroem_features(kernel, variance, data.inputs)
    Z = sqrt_weights * features
    nugget = max(1 - _sum_squares(Z).sum() / n_samples, 0)
    Z -= trend_basis @ (trend_basis.T @ Z)
    eigenvalues, eigenvectors = np.linalg.eigh(Z.T @ Z)
    is_retained = eigenvalues > _JITTER * n_samples
    eigenvalues = eigenvalues[is_retained]
    basis = Z @ (eigenvectors[:, is_retained] / np.sqrt(eigenvalues))
    projections = basis.T @ y
    residuals = y - basis @ projections
    residual_squares = _sum_squares(residuals)
    residual_dof = n_samples - trend_basis.shape[1] - len(eigenvalues)

    # Weights that are not inverse variances inflate the projections by this factor.
    design_effect = np.maximum(_sum_squares(sqrt_weights * y) / _sum_squares(y), 1)
    squares = [
        projections**2 / design_effect,
        residual_squares,
        error.squares.sum(axis=0),
    ]
    log_min = math.log(_MIN_TOTAL_RATIO / n_samples)
    log_grid = np.linspace(log_min, math.log(_MAX_PRIOR_RATIO), _GRID_SIZE)
    grid = np.exp(log_grid)
    deviance = _compute_deviance(
        1 + grid[:, None] * np.append(eigenvalues + nugget, [nugget, 0]),
        np.append(np.ones(len(eigenvalues)), [residual_dof, error.dof.sum()]),
        np.vstack(squares),
    )
    if n_samples >= _MIN_SPIKE_SAMPLES:
        deviance[0] -= 2 * math.log(1 + _GRID_SIZE)
    ratio = _compute_geometric_mean(log_grid, deviance)

    if ratio < max_ratio and nugget > _MIN_NUGGET and residual_squares.all():
        slope, standard_error = _regress_residual_products(
            kernel,
            data,
            _select_neighbors(similarities),
            np.hstack([trend_basis, basis]),
            residuals * np.sqrt(residual_dof / residual_squares),
        )
        expected_slopes = grid / (1 + grid * nugget) / variance
        slope_deviance = ((expected_slopes - slope) / standard_error) ** 2
        ratio = _compute_geometric_mean(log_grid, deviance + slope_deviance)
        if slope > _MIN_Z_SCORE * standard_error:
            # The first term would veto a signal that is rougher than the kernel.
            ratio = max(ratio, _compute_geometric_mean(log_grid, slope_deviance))
    return min(ratio + ratio**3 / 2, max_ratio)


def _sum_squares(A: Array) -> Array:
    return compute_column_dots(A, A)


def _find_orthonormal_basis(A: Array) -> Array:
    """Return an orthonormal basis of the column space of A."""
    A = A / np.sqrt(_sum_squares(A)).clip(_MIN_NORM)
    if A.shape[1] <= 1:
        return A
    U, singular_values, _ = np.linalg.svd(A, full_matrices=False)
    return U[:, singular_values > _JITTER]


def _compute_nystroem_features(
    kernel: Kernel, variance: float, inputs: PreparedInputs
) -> tuple[Array, Array]:
    """Return the landmark correlations and the features, both (n_samples, rank)."""
    n_samples = len(inputs)
    size = n_samples if n_samples <= _MAX_EXACT_SAMPLES else _N_LANDMARKS
    landmarks = select_quasi_random_indices(n_samples, size)
    block = kernel.compute_block(inputs, inputs[landmarks])
    similarities = block / variance
    return similarities, _whiten_features(similarities, similarities[landmarks])


def _compute_deviance(variances: Array, dof: Array, squares: Array) -> Array:
    """Return −2 log likelihood, where ``squares[j] ~ σ² variances[:, j] χ²(dof[j])``.

    ``squares`` has one column for each target, whose σ² is profiled out.
    """
    profiled = dof.sum() * np.log((1 / variances) @ squares).sum(axis=1)
    return profiled + squares.shape[1] * (np.log(variances) @ dof)


def _compute_geometric_mean(log_grid: Array, deviance: Array) -> float:
    """Return exp E[log a] under the posterior, for a uniform prior on the grid."""
    posterior = np.exp((deviance.min() - deviance) / 2)
    return math.exp(posterior @ log_grid / posterior.sum())


def _select_neighbors(similarities: Array) -> Array:
    """Return sample indices of which consecutive ones are close. Overwrites its input.

    Samples are grouped by their two nearest landmarks, and sorted within a group by
    their similarity to the nearest. A few windows of that order are returned.
    """
    n_samples, n_landmarks = similarities.shape
    nearest = similarities.argmax(axis=1)
    flat_indices = n_landmarks * np.arange(n_samples) + nearest
    largest = similarities.ravel()[flat_indices]
    np.put(similarities, flat_indices, -1.0)
    groups = nearest * n_landmarks + similarities.argmax(axis=1)
    order = np.argsort(groups + largest.round(_SORT_DECIMALS) / 2, kind="stable")
    if (n_windows := n_samples // _WINDOW_SIZE) <= _N_WINDOWS:
        return order
    windows = order[: n_windows * _WINDOW_SIZE].reshape(n_windows, _WINDOW_SIZE)
    return windows[select_quasi_random_indices(n_windows, _N_WINDOWS)].ravel()


def _regress_residual_products(
    kernel: Kernel, data: Replicates, indices: Array, basis: Array, residuals: Array
) -> tuple[float, float]:
    """Return the slope of residual products on kernel values, and its standard error.

    This is Haseman-Elston regression. ``indices`` alternate between two halves, whose
    noise is independent. Projecting ``basis`` (n_samples, rank) out of each half makes
    the slope unbiased for ``residuals`` (n_samples, n_targets) of unit variance. The
    standard error is a sandwich estimate, and so holds for rare classes and outliers.
    """
    left, right = indices[::2], indices[1::2]
    block = kernel.compute_block(data.inputs[left], data.inputs[right])
    block = block * np.sqrt(data.weights[right])
    block *= np.sqrt(data.weights[left, None])
    block -= _project_columns(block, basis[left])
    block -= _project_columns(block.T, basis[right]).T
    terms = residuals[left] @ residuals[right].T
    terms *= block
    denominator = residuals.shape[1] * float(np.vdot(block, block))
    if not (norm := math.sqrt(np.vdot(terms, terms))):
        return 0.0, math.inf
    return float(terms.sum()) / denominator, norm / denominator


def _project_columns(A: Array, basis: Array) -> Array:
    """Return the projection of A on ``basis``, whose columns have norms up to 1."""
    orthonormal = _whiten_features(basis, basis.T @ basis)
    return orthonormal @ (orthonormal.T @ A)


def _whiten_features(features: Array, gram: Array) -> Array:
    """Return ``features @ inv(L).T``, for the Cholesky factor L of ``gram``."""
    factor = np.linalg.cholesky(gram + _JITTER * np.eye(len(gram)))
    return features @ _invert_triangular(factor, lower=True)[0].T
