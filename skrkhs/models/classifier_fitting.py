"""Fit a classifier under a convex loss: all classes jointly, or one pair at a time."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy import sparse

from .._data.labels import EncodedLabels, encode_labels_signed, expand_binary_scores
from .._planning.convex import ConvexPlan
from .._typing import Array
from ..kernels.foreign import Precomputed
from ..solvers.convex.class_pairs import ClassPairs
from ..solvers.convex.losses import Logistic, Multinomial, Squared
from ..solvers.convex.regularized import OptimizeResult
from ..solvers.convex.risk import Risk
from ..solvers.convex.warm_start import WarmStart, build_warm_start
from .convex import ClassifierModel, ConvexModel
from .convex_fitting import build_risk, make_minimizer, minimize_risk
from .hypothesis_spaces import (
    DualSpace,
    FitSummary,
    HypothesisSpace,
    SubsetResult,
    build_hypothesis_space,
)
from .margin_bound import MarginStatistics, compute_contraction_factor, compute_margins
from .one_vs_one import OneVsOneModel, SparseOneVsOneModel


class _ClassifierFit(NamedTuple):
    """The fitted scores, and what the margin bound needs from their fit."""

    scorer: ConvexModel
    margins: Array  # the smallest of each observation
    squared_norm: float  # summed over the functions


def fit_classifier(plan: ConvexPlan, labels: EncodedLabels) -> ClassifierModel:
    """Return the fitted model. The targets of the plan are ``labels.y_encoded``."""
    loss, n_classes = plan.settings.loss, len(labels.classes)
    is_one_vs_one = n_classes > 2 and not isinstance(loss, Logistic | Squared)
    risk = build_risk(loss, plan.dataset)
    space = build_hypothesis_space(plan)
    if not is_one_vs_one:
        fit = _fit_jointly(space, risk, n_classes)
    elif plan.should_batch_pairs():
        assert isinstance(space, DualSpace)
        fit = _fit_pairs_as_batch(space, risk, n_classes)
    else:
        fit = _fit_each_pair(space, risk, n_classes)

    fields = {
        "kernel": fit.scorer.kernel,
        "n_features": fit.scorer.n_features,
        "scorer": fit.scorer,
        "classes": labels.classes,
        "margin_statistics": _build_margin_statistics(
            space, fit, labels, is_one_vs_one
        ),
    }
    if not is_one_vs_one:
        return ClassifierModel(**fields)
    if not isinstance(space, DualSpace) or isinstance(plan.kernel, Precomputed):
        return OneVsOneModel(**fields)
    return SparseOneVsOneModel(**fields)


def _fit_jointly(space: HypothesisSpace, risk: Risk, n_classes: int) -> _ClassifierFit:
    """Fit all classes in one problem."""
    y_encoded = risk.y[:, 0]
    risk = replace(risk, y=encode_labels_signed(y_encoded, n_classes))
    if n_classes > 2 and isinstance(risk.loss, Logistic):
        risk = replace(risk, loss=Multinomial(), y=risk.y.clip(0))
    minimizer = make_minimizer(space.plan, space.parameterization)
    result = minimize_risk(space.plan, minimizer, risk)
    scores = expand_binary_scores(risk.expand_scores(result.iterate.scores))
    all_indices = np.arange(len(space.kernel_diagonal))
    margins = compute_margins(scores, y_encoded)
    return _combine_results(space, [SubsetResult(result, all_indices)], margins)


def _fit_each_pair(
    space: HypothesisSpace, risk: Risk, n_classes: int
) -> _ClassifierFit:
    """Fit the pairs of classes one at a time."""
    results, margins = [], np.full(len(risk.y), np.inf)
    for indices, y in _iter_class_pairs(risk.y[:, 0], n_classes):
        sample_indices, pair_risk = risk.take_rows(indices, y)
        result = _minimize_on_subset(space, sample_indices, pair_risk)
        results.append(SubsetResult(result, sample_indices))
        pair_margins = y * pair_risk.expand_scores(result.iterate.scores)
        margins[indices] = np.minimum(margins[indices], pair_margins[:, 0])
    return _combine_results(space, results, margins)


def _fit_pairs_as_batch(space: DualSpace, risk: Risk, n_classes: int) -> _ClassifierFit:
    """Fit all pairs of classes by SMO, and then each uncertified pair on its own."""
    plan, alpha, tol = space.plan, space.plan.settings.alpha, space.plan.settings.tol
    pairs = ClassPairs(risk, n_classes, alpha, tol)
    n_observations, n_pairs = len(risk.y), len(pairs.gaps)
    if plan.should_compile_smo(n_observations, n_pairs):
        pairs.solve_with_smo(plan.operator, plan.compute_class_block_size())
    elif n_observations <= plan.max_smo_observations:
        pairs.solve_with_libsvm(plan.operator)
    n_iter = 1
    for pair_index in np.flatnonzero(~(pairs.gaps <= tol)).tolist():
        n_iter = max(n_iter, _finish_pair(space, risk, pairs, pair_index))

    values = pairs.compute_values()
    scores = values + np.repeat(pairs.intercept, np.diff(pairs.indptr))
    margins = np.full(n_observations, np.inf)
    np.minimum.at(margins, pairs.observation_indices, pairs.y * scores)
    entries = pairs.coef, risk.sample_indices[pairs.observation_indices], pairs.indptr
    dual_coef = sparse.csc_array(entries, (len(plan.operator), n_pairs))
    summary = FitSummary(
        pairs.intercept, np.full(n_pairs, alpha), float(pairs.gaps.max()), n_iter
    )
    scorer = space.build_dual_model(dual_coef, summary)
    return _ClassifierFit(scorer, margins, float(pairs.coef @ values))


def _finish_pair(
    space: DualSpace, risk: Risk, pairs: ClassPairs, pair_index: int
) -> int:
    """Solve one pair, from any solution that it has. Return the iteration count."""
    entries = np.arange(*pairs.indptr[pair_index : pair_index + 2])
    entries = entries[pairs.observation_indices[entries].argsort()]
    sample_indices, pair_risk = risk.take_rows(
        pairs.observation_indices[entries], pairs.y[entries, None]
    )
    warm_start = None
    if np.isfinite(pairs.gaps[pair_index]):
        warm_start = build_warm_start(
            pair_risk,
            space.plan.settings.alpha,
            pairs.coef[entries],
            pairs.compute_values(entries),
            pairs.intercept[[pair_index]],
        )
    result = _minimize_on_subset(space, sample_indices, pair_risk, warm_start)

    # The observations of a sample share its coefficient equally.
    counts = np.bincount(pair_risk.sample_indices)[:, None]
    coef = pair_risk.expand_scores(result.iterate.coef / counts)
    values = pair_risk.expand_scores(result.iterate.values)
    pairs.set_solution(entries, coef[:, 0], values[:, 0])
    pairs.intercept[pair_index] = result.iterate.intercept[0]
    pairs.gaps[pair_index] = result.gap
    return result.n_iter


def _minimize_on_subset(
    space: HypothesisSpace,
    sample_indices: Array,
    risk: Risk,
    warm_start: WarmStart | None = None,
) -> OptimizeResult:
    """Minimize ``risk``, whose samples are those at ``sample_indices``."""
    parameterization = space.parameterization.take_rows(sample_indices)
    minimizer = make_minimizer(space.plan, parameterization, warm_start)
    return minimize_risk(space.plan, minimizer, risk)


def _combine_results(
    space: HypothesisSpace, results: list[SubsetResult], margins: Array
) -> _ClassifierFit:
    squared_norm = sum(
        space.parameterization.compute_squared_norm(result.iterate)
        for result, _ in results
    )
    return _ClassifierFit(space.build_model(results), margins, squared_norm)


def _iter_class_pairs(
    y_encoded: Array, n_classes: int
) -> Iterator[tuple[Array, Array]]:
    """Yield the observation indices of each pair of classes, and their ±1 labels."""
    class_indices = [np.flatnonzero(y_encoded == label) for label in range(n_classes)]
    for negative, positive in zip(*np.triu_indices(n_classes, 1), strict=True):
        indices = np.union1d(class_indices[negative], class_indices[positive])
        yield indices, np.where(y_encoded[indices] == positive, 1.0, -1.0)[:, None]


def _build_margin_statistics(
    space: HypothesisSpace,
    fit: _ClassifierFit,
    labels: EncodedLabels,
    is_one_vs_one: bool,
) -> MarginStatistics:
    """Return the inputs of the margin bound, whose counts exclude ``class_weight``."""
    unique, settings = space.plan.dataset.unique, space.plan.settings
    n_classes = len(labels.classes)
    nonzero = unique.nonzero_weight_indices
    counts = labels.counts[nonzero]
    keys = unique.inverse_indices * n_classes + labels.y_encoded[nonzero]
    observation_indices = np.unique(keys, return_inverse=True)[1]
    # Samples of a class whose class_weight is 0 count as errors, with a margin of 0.
    excluded_count = labels.counts.sum() - counts.sum()

    fixed_norm = None if is_one_vs_one else settings.max_norm
    return MarginStatistics(
        margins=np.append(fit.margins, 0),
        counts=np.append(np.bincount(observation_indices, counts), excluded_count),
        kernel_trace=float(counts @ space.kernel_diagonal[unique.inverse_indices]),
        function_norm=fixed_norm or abs(fit.squared_norm) ** 0.5,
        is_norm_fixed=fixed_norm is not None,
        has_intercept=settings.fit_intercept,
        intercept_norm=float(np.linalg.norm(fit.scorer.intercept)),
        contraction_factor=compute_contraction_factor(n_classes, is_one_vs_one),
    )
