"""Regularization paths of a streamed Nyström fit, from sufficient statistics."""

import math
from contextlib import suppress
from dataclasses import replace
from operator import add

import numpy as np

from .._data.lazy import map_reduce
from .._data.replicates import ReplicateError
from .._data.trend import TrendBasis
from .._linalg.tiling import parallel_matmul
from .._planning.ridge import RidgePlan
from .._planning.tuning import check_feature_path_memory
from .._runtime import backend
from .._typing import Array
from ..solvers.ridge.statistics import SufficientStatistics
from ..solvers.ridge.streaming import StreamingDesign
from ..spectrum.nystroem import NystroemBasis
from .blocks import PseudoObservations, SampleBlock, Split, TuningData
from .cross_product_path import CrossProductPath
from .cross_validation import IndexSplits
from .regularization_path import FeaturePath, RegularizationPath


def build_streamed_paths(
    plan: RidgePlan,
    basis: NystroemBasis,
    design: StreamingDesign,
    splits: IndexSplits | None,
    min_alpha: float | None,
) -> tuple[list[RegularizationPath], SufficientStatistics]:
    """Return the paths on which to score alphas, and the statistics of all samples.

    Without ``splits`` there is one path, which is fitted to all samples and leaves
    out each of the subsample's. Otherwise each split has one, which tests all its
    test samples.
    """
    check_feature_path_memory(
        plan.in_memory.unique.n_unique,
        len(basis),
        plan.dataset.n_targets,
        plan.settings.budget,
    )
    if splits is None:
        path, statistics = _build_subsample_path(plan, basis, design, min_alpha)
        return [path], statistics

    dataset = plan.dataset
    statistics = design.accumulate_statistics(
        basis, dataset.drop_zero_weights(), min_alpha
    )
    trend_basis = design.build_trend_basis(statistics)
    paths: list[RegularizationPath] = []
    for split in splits:
        parts = [
            dataset.take_rows(np.sort(indices)).drop_zero_weights() for indices in split
        ]
        if not all(part.n_samples for part in parts):
            continue
        train, test = (
            _make_pseudo_observations(
                design,
                design.accumulate_statistics(basis, part, min_alpha),
                trend_basis,
            )
            for part in parts
        )
        test_indices = train.n_samples + np.arange(test.n_samples)
        data = _concatenate_data(train, test)
        data = data._replace(splits=[Split(test_indices, test_indices)])
        features = backend.concatenate([train.X, test.X])
        paths.append(FeaturePath(SampleBlock(data), features))
    return paths, statistics


def _build_subsample_path(
    plan: RidgePlan,
    basis: NystroemBasis,
    design: StreamingDesign,
    min_alpha: float | None,
) -> tuple[RegularizationPath, SufficientStatistics]:
    """Return the path of the subsample, joined by pseudo-observations of the rest."""
    assert plan.subsample_indices is not None
    subsample, unique = plan.in_memory, plan.in_memory.unique
    y = backend.to_numpy(subsample.targets)
    others = plan.dataset.drop_rows(plan.subsample_indices).drop_zero_weights()
    other_statistics = design.accumulate_statistics(basis, others, min_alpha)
    statistics = other_statistics.merge(
        design.accumulate_statistics(basis, subsample, min_alpha)
    )
    trend_basis = design.build_trend_basis(statistics)
    observed = TuningData(
        np.empty((unique.n_unique, 0)),
        unique.average_duplicates(y) - design.y_offset,
        unique.compute_replicate_error(y),
        unique.weights,
        trend_basis.evaluate_samples(unique.X_unique),
        None,
    )
    n_independent = round(others.n_samples * unique.compute_independent_fraction(y))
    other_statistics = replace(other_statistics, n_samples=n_independent)
    pseudo = _make_pseudo_observations(design, other_statistics, trend_basis)
    data = _concatenate_data(observed, pseudo)

    log_weight_sum = map_reduce(others.sample_weight, _sum_logs, add)
    block = SampleBlock(
        data, pseudo_observations=PseudoObservations(pseudo.n_samples, log_weight_sum)
    )

    def multiply_features(M: Array) -> Array:
        product = basis.multiply_features(unique.X_unique, M)
        return backend.concatenate([product, parallel_matmul(pseudo.X, M)])

    reduced = _make_pseudo_observations(design, statistics, trend_basis)
    with suppress(np.linalg.LinAlgError):
        return CrossProductPath(block, reduced, multiply_features), statistics
    features = backend.concatenate([basis.transform(unique.X_unique), pseudo.X])
    return FeaturePath(block, features), statistics


def _sum_logs(weights: Array) -> float:
    return np.log(weights).sum()


def _make_pseudo_observations(
    design: StreamingDesign, statistics: SufficientStatistics, basis: TrendBasis
) -> TuningData:
    """Return the rows of ``statistics.R``, sharing its weight and residuals evenly."""
    basis_values, features = design.make_pseudo_observations(statistics, basis)
    n_rows = statistics.R.shape[0]
    sqrt_weight = math.sqrt(statistics.total_weight / n_rows)
    replicate_error = ReplicateError(
        np.tile(statistics.residual_squares / n_rows, (n_rows, 1)),
        np.full(n_rows, statistics.n_samples / n_rows - 1),
    )
    return TuningData(
        features / sqrt_weight,
        backend.to_numpy(statistics.qty) / sqrt_weight,
        replicate_error,
        np.full(n_rows, sqrt_weight**2),
        basis_values / sqrt_weight,
        None,
    )


def _concatenate_data(first: TuningData, second: TuningData) -> TuningData:
    """Return the rows of both, without features."""
    errors = zip(first.replicate_error, second.replicate_error, strict=True)
    return TuningData(
        np.empty((first.n_samples + second.n_samples, 0)),
        np.concatenate([first.y, second.y]),
        ReplicateError(*map(np.concatenate, errors)),
        np.concatenate([first.weights, second.weights]),
        np.concatenate([first.trend_basis, second.trend_basis]),
        None,
    )
