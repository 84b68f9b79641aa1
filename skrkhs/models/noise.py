"""REML estimates of the signal and noise scales, from what a ridge fit has computed."""

import numpy as np

from .._data.dataset import Dataset
from .._runtime import backend
from .._typing import Array, Samples
from ..solvers.base import (
    ObjectiveTerms,
    RidgeProblem,
    RidgeSolution,
    Solution,
    compute_column_norms,
    compute_column_units,
)
from ..solvers.ridge.amplitude import clip_landmark_alpha, estimate_amplitudes
from ..solvers.ridge.statistics import SufficientStatistics
from ..solvers.ridge.streaming import StreamingDesign, compute_residual_trace

# The number of leading features that `_are_samples_unique` hashes.
_N_HASHED_FEATURES = 8


def estimate_stds(
    terms: ObjectiveTerms, dataset: Dataset, problem: RidgeProblem
) -> tuple[Array, Array]:
    """Return σ and σ √alpha for each target, given the minimized objective."""
    n_unique, n_basis = problem.basis.shape
    replicate_norm, replicate_dof = _compute_replicate_norm(dataset)
    dof = n_unique - n_basis + replicate_dof
    return estimate_amplitudes(terms, replicate_norm, dof, n_unique)


def estimate_streamed_stds(
    solution: RidgeSolution,
    features: Array,
    problem: RidgeProblem,
    design: StreamingDesign,
    statistics: SufficientStatistics,
    subsample: Dataset,
) -> tuple[Array, Array]:
    """Return the same for a solution on the pseudo-observations of ``statistics``."""
    coefs = Solution(solution.dual_coef, solution.basis_coef)
    terms = problem.compute_objective_terms(features, coefs)
    n_unique, n_independent = _count_independent_samples(
        subsample, statistics.n_samples
    )
    terms = clip_landmark_alpha(
        terms, problem.y, problem.weights, statistics.kernel_trace, n_unique
    )
    terms = terms._replace(residual_trace=compute_residual_trace(statistics, features))
    residual_norm = design.y_scale * np.sqrt(statistics.residual_squares.clip(0))
    dof = n_independent - problem.basis.shape[1]
    return estimate_amplitudes(terms, residual_norm, dof, n_unique)


def _compute_replicate_norm(dataset: Dataset) -> tuple[Array | float, float]:
    """Return the weighted norm of y about its duplicates' means, and its dof."""
    unique = dataset.unique
    if not unique.has_duplicates:
        return 0.0, 0.0
    if _are_observations_independent(dataset):
        norms = compute_column_norms(unique.compute_deviations(dataset.targets))
        return norms, dataset.n_samples - unique.n_unique
    y = backend.to_numpy(dataset.targets) * (dataset.sample_weight > 0)[:, None]
    scales = compute_column_units(y)
    squares, dof = unique.compute_replicate_error(y / scales)
    return scales * np.sqrt(squares.sum(axis=0)), float(dof.sum())


def _count_independent_samples(
    subsample: Dataset, n_samples: int
) -> tuple[float, float]:
    """Return the numbers of unique samples and of independent observations.

    A proper subsample of the ``n_samples`` shows only the fraction of independent
    observations, whose estimated number then stands for both.
    """
    subsample = subsample.drop_zero_weights()
    is_proper = subsample.n_samples < n_samples
    if _are_samples_unique(subsample.X) or (
        is_proper and _are_observations_independent(subsample)
    ):
        return n_samples, n_samples
    n_unique = subsample.unique.n_unique
    n_independent = n_unique + _compute_replicate_norm(subsample)[1]
    n_independent *= n_samples / subsample.n_samples
    return n_independent if is_proper else n_unique, n_independent


def _are_observations_independent(dataset: Dataset) -> bool:
    """Return True if one sort proves that each sample is a single observation."""
    if not (dataset.sample_weight == 1).all():
        return False
    return _are_values_unique(backend.to_numpy(dataset.targets[:, 0]))


def _are_samples_unique(X: Samples) -> bool:
    """Return True if one sort proves that X has no duplicate samples."""
    if not isinstance(X, np.ndarray) or X.dtype == object:
        return False
    keys = np.zeros(len(X))
    for index, column in enumerate(X.T[:_N_HASHED_FEATURES]):
        keys += column / (_N_HASHED_FEATURES + np.pi * index)
    return _are_values_unique(keys)


def _are_values_unique(values: Array) -> bool:
    values = np.sort(values)
    return bool((values[1:] > values[:-1]).all())
