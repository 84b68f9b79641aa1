"""Select alpha for a regression loss on held-out scores, and fit with it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from .._data.column_statistics import compute_weighted_quantile
from .._data.subsampling import draw_seed, make_generator
from .._planning.convex import ConvexPlan
from .._planning.convex_tuning import MAX_HELD_OUT_SAMPLES, should_approximate_loo
from .._typing import Array
from ..solvers.convex.losses import Loss, Pinball
from ..solvers.convex.regularized import OptimizeResult
from ..solvers.convex.risk import Risk
from ..tuning.approximate_loo import compute_loo_scores
from ..tuning.cross_validation import NO_USABLE_SPLIT_MESSAGE, IndexSplits
from .convex import ConvexModel
from .convex_fitting import build_risk, make_minimizer, minimize_risk
from .hypothesis_spaces import HypothesisSpace, SubsetResult, build_hypothesis_space

_N_FOLDS = 5
# A held-out observation keeps this fraction of its weight, so that all folds share one
# Gram matrix, and a fit's own scores are its held-out predictions.
_HELD_OUT_WEIGHT_FRACTION = 1e-12
# The line search over alpha: its step, its maximum steps in each direction, and the
# relative difference in loss that counts as a tie.
_ALPHA_STEP, _MAX_ALPHA_STEPS, _LOSS_RTOL = 3.0, 16, 1e-3


class HeldOutPredictions(NamedTuple):
    """Targets and scores of shape (n_held_out, 1), with weights (n_held_out,)."""

    y: Array
    scores: Array
    weights: Array


class AlphaEvaluation(NamedTuple):
    """A mean held-out loss, after adding ``shift`` to the scores."""

    loss: float
    shift: float


type HeldOutScorer = Callable[[float], HeldOutPredictions]


def fit_tuned_regressor(
    plan: ConvexPlan,
    losses: Sequence[Loss],
    initial_alphas: Sequence[float],
    alpha_grid: Array | None,
    splits: IndexSplits | None,
    y_offset: float,
) -> tuple[ConvexModel, Array]:
    """Return a model with one output for each loss, and their mean held-out losses.

    Parameters
    ----------
    plan : ConvexPlan
        The plan, whose dataset has one-dimensional targets.
    losses, initial_alphas : sequences of equal length
        The losses, and the alpha at which the search starts for each.
    alpha_grid : ndarray or None
        If given, all of these ascending values are tried instead.
    splits : list of (train, test) or None
        The user's splits.
    y_offset : float
        Subtracted from the targets, and added to the fitted intercepts.
    """
    space = build_hypothesis_space(plan)
    base_risk = build_risk(plan.settings.loss, plan.dataset)
    base_risk = replace(base_risk, y=base_risk.y - y_offset)
    use_loo = splits is None and should_approximate_loo(plan)
    folds = [] if use_loo else _list_fold_weights(plan, splits)
    all_indices = np.arange(plan.dataset.unique.n_unique)

    results, held_out_losses = [], []
    for loss, initial_alpha in zip(losses, initial_alphas, strict=True):
        risk = base_risk.replace_loss(loss)
        if use_loo:
            score_held_out = _make_loo_scorer(space, risk)
        else:
            score_held_out = _make_fold_scorer(space, risk, folds)
        evaluate_alpha = _make_evaluator(
            score_held_out, loss, plan.settings.fit_intercept
        )
        alpha = _select_alpha(evaluate_alpha, alpha_grid, initial_alpha)
        held_out_loss, shift = evaluate_alpha(alpha)

        result = _make_solver(space, risk)(alpha)
        intercept = result.iterate.intercept + y_offset + shift
        result = result._replace(iterate=result.iterate._replace(intercept=intercept))
        results.append(SubsetResult(result, all_indices))
        held_out_losses.append(held_out_loss)
    return space.build_model(results), np.array(held_out_losses)


def _select_alpha(
    evaluate_alpha: Callable[[float], AlphaEvaluation],
    alpha_grid: Array | None,
    alpha: float,
) -> float:
    """Return the best alpha of the grid, or else of a line search from ``alpha``."""
    if alpha_grid is not None:
        return min(alpha_grid[::-1].tolist(), key=evaluate_alpha)
    best_alpha, initial_loss = alpha, evaluate_alpha(alpha).loss
    # The loss is flat where the fit interpolates, so ties do not stop the ascent.
    for factor, tolerance in (_ALPHA_STEP, _LOSS_RTOL), (1 / _ALPHA_STEP, -_LOSS_RTOL):
        candidate = best_alpha
        for _ in range(_MAX_ALPHA_STEPS):
            candidate *= factor
            best_loss = evaluate_alpha(best_alpha).loss
            if not evaluate_alpha(candidate).loss < (1 + tolerance) * best_loss:
                break
            best_alpha = min(best_alpha, candidate, key=evaluate_alpha)
        if evaluate_alpha(best_alpha).loss < (1 - _LOSS_RTOL) * initial_loss:
            break
    return best_alpha


def _make_evaluator(
    score_held_out: HeldOutScorer, loss: Loss, fit_intercept: bool
) -> Callable[[float], AlphaEvaluation]:
    """Return a cached function of alpha.

    A quantile's coverage is exact on the training samples, and too low on new ones. It
    is therefore shifted by that quantile of its held-out residuals.
    """

    @cache
    def evaluate_alpha(alpha: float) -> AlphaEvaluation:
        y, scores, weights = score_held_out(alpha)
        shift = 0.0
        if fit_intercept and isinstance(loss, Pinball):
            residuals = (y - scores)[:, 0]
            lowest = compute_weighted_quantile(residuals, weights, loss.quantile)
            highest = -compute_weighted_quantile(-residuals, weights, 1 - loss.quantile)
            shift = float(lowest + highest) / 2
        with np.errstate(over="ignore"):  # an infinite loss rejects this alpha
            values = loss.compute_loss(y, scores + shift).sum(axis=1)
            return AlphaEvaluation(float(np.average(values, weights=weights)), shift)

    return evaluate_alpha


def _make_solver(
    space: HypothesisSpace, risk: Risk
) -> Callable[[float], OptimizeResult]:
    """Return a function of alpha, each call of which starts from the last solution."""
    minimizer = make_minimizer(space.plan, space.parameterization)

    def solve_risk(alpha: float) -> OptimizeResult:
        settings = replace(space.plan.settings, alpha=alpha)
        return minimize_risk(replace(space.plan, settings=settings), minimizer, risk)

    return solve_risk


def _make_loo_scorer(space: HypothesisSpace, risk: Risk) -> HeldOutScorer:
    plan, solve_risk = space.plan, _make_solver(space, risk)
    n_unique = plan.dataset.unique.n_unique
    get_block = space.parameterization.make_block_function(np.arange(n_unique))
    K = get_block(slice(0, n_unique), slice(0, n_unique))
    removed_weights = risk.weights.clip(max=1) if _has_replicates(plan) else None

    def score_held_out(alpha: float) -> HeldOutPredictions:
        fitted = solve_risk(alpha).iterate.scores
        scores = compute_loo_scores(
            K, risk, fitted, alpha, plan.settings.fit_intercept, removed_weights
        )
        return HeldOutPredictions(risk.y, scores, risk.weights)

    return score_held_out


def _make_fold_scorer(
    space: HypothesisSpace, risk: Risk, folds: list[tuple[Array, Array]]
) -> HeldOutScorer:
    min_weights = _HELD_OUT_WEIGHT_FRACTION * risk.weights
    solvers = [
        _make_solver(space, replace(risk, weights=np.maximum(train, min_weights)))
        for train, _ in folds
    ]

    def score_held_out(alpha: float) -> HeldOutPredictions:
        parts = []
        for solve_risk, (_, test_weights) in zip(solvers, folds, strict=True):
            scores = risk.expand_scores(solve_risk(alpha).iterate.scores)
            rows = np.flatnonzero(test_weights)
            parts.append((risk.y[rows], scores[rows], test_weights[rows]))
        return HeldOutPredictions(*map(np.concatenate, zip(*parts, strict=True)))

    return score_held_out


def _has_replicates(plan: ConvexPlan) -> bool:
    """Return whether new samples will repeat old ones, so duplicates may be split."""
    dataset = plan.dataset
    return dataset.unique.compute_replicate_error(dataset.targets).is_dominant()


def _list_fold_weights(
    plan: ConvexPlan, splits: IndexSplits | None
) -> list[tuple[Array, Array]]:
    """Return each fold's training and test weights, of shape (n_observations,)."""
    if splits is None:
        folds = list(_iter_random_folds(plan))
    else:
        folds = list(_iter_given_folds(plan, splits))
    if usable := [(train, test) for train, test in folds if train.any() and test.any()]:
        return usable
    if splits is not None:
        raise ValueError(NO_USABLE_SPLIT_MESSAGE)
    weights = sum(folds[0], np.zeros(1))
    return [(weights, weights)]  # with one sample, nothing can be held out


def _iter_given_folds(
    plan: ConvexPlan, splits: IndexSplits
) -> Iterator[tuple[Array, Array]]:
    dataset, unique = plan.dataset, plan.dataset.unique
    nonzero = unique.nonzero_weight_indices
    pairs = np.column_stack([unique.inverse_indices, dataset.targets[nonzero]])
    _, observation_indices = np.unique(pairs, axis=0, return_inverse=True)

    def sum_weights(rows: Array) -> Array:
        weights = np.bincount(rows, dataset.sample_weight[rows], dataset.n_samples)
        return np.bincount(observation_indices, weights[nonzero])

    for train, test in splits:
        yield sum_weights(train), sum_weights(test)


def _iter_random_folds(plan: ConvexPlan) -> Iterator[tuple[Array, Array]]:
    """Assign each replicate, or else each unique sample, to a random fold."""
    unique = plan.dataset.unique
    _, sample_indices, weights, counts = unique.find_observations(plan.dataset.targets)
    rng = make_generator(draw_seed(check_random_state(plan.settings.random_state)))
    if _has_replicates(plan):
        n_units = np.ceil(counts).astype(int)
        n_tested = rng.multinomial(n_units, np.full(_N_FOLDS, 1 / _N_FOLDS))
        test_fractions = n_tested.T / n_units
    else:
        fold_indices = rng.permutation(unique.n_unique)[sample_indices] % _N_FOLDS
        test_fractions = fold_indices == np.arange(_N_FOLDS)[:, None]
    n_folds = -(-_N_FOLDS * MAX_HELD_OUT_SAMPLES // unique.n_unique)
    for fractions in test_fractions[:n_folds]:
        yield (1 - fractions) * weights, fractions * weights
