"""Tune a ridge model's kernel and alpha, and then fit it."""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from .._planning import plan_fit
from .._planning.cells import list_cell_attempts
from .._planning.ridge import RidgePlan
from .._planning.tuning import TuningPlan
from .._runtime import backend
from .._runtime.memory import MemoryLimitError
from ..tuning.blocks import TuningData
from ..tuning.ridge import (
    AlphaScores,
    TunedKernel,
    TuningOptions,
    build_tuning_data,
    score_alphas,
    score_paths,
    select_criterion,
    tune_kernel,
)
from ..tuning.streamed_paths import build_streamed_paths
from ..tuning.warm_start import SearchState
from .local_fitting import LocalFitter
from .ridge import RidgeModel, StreamedRidgeModel
from .ridge_fitting import (
    fit_from_statistics,
    fit_ridge,
    get_min_alpha,
    prepare_streaming,
)

# Streamed statistics resolve alphas down to this fraction of the search's own.
_MIN_ALPHA_FRACTION = 0.01


class TunedRidge(NamedTuple):
    """A fitted model, its criterion's name and values, and where its search ended."""

    model: RidgeModel
    criterion: str
    alpha_scores: AlphaScores
    search_state: SearchState | None


def fit_tuned_ridge(plan: TuningPlan, options: TuningOptions) -> TunedRidge:
    """Return the result of the plan's first attempt that stays within its budget."""
    for _ in range(plan.n_attempts - 1):
        with suppress(MemoryLimitError):
            return _tune_and_fit(next(plan.attempts), options, plan.allows_cells)
    return _tune_and_fit(next(plan.attempts), options, plan.allows_cells)


def _tune_and_fit(
    plan: RidgePlan, options: TuningOptions, allows_cells: bool
) -> TunedRidge:
    data = build_tuning_data(plan, options)
    criterion = select_criterion(data, options)
    tuned = tune_kernel(plan, data, criterion, options)
    if tuned.optimism is not None:
        criterion = "loo"

    if not plan.is_streamed:
        return _fit_in_memory(plan, tuned, data, criterion, options)

    settings = replace(
        plan.settings, n_tuned_parameters=tuned.n_parameters, subsample=plan.in_memory
    )

    def tune_and_fit_subset(subset_plan: RidgePlan) -> RidgeModel:
        return _tune_and_fit(subset_plan, options, allows_cells=False).model

    attempts = list_cell_attempts(plan, allows_cells)
    for attempt in attempts:
        streamed_settings = replace(settings, landmarks=attempt.landmarks)
        streamed_plan = replace(
            plan_fit(plan.dataset, tuned.kernel, streamed_settings),
            subsample_indices=plan.subsample_indices,
        )
        streamed, scores = _fit_streamed(streamed_plan, tuned, data, criterion, options)
        if attempt.min_gain is None:
            break
        with suppress(MemoryLimitError):
            fitter = LocalFitter(streamed, plan, data, options)
            if fitter.try_cells(attempt.min_gain) or attempt is attempts[-1]:
                alphas = np.resize(
                    tuned.alphas or streamed.alphas, len(streamed.alphas)
                )
                streamed = fitter.complete_model(tune_and_fit_subset, alphas)
                break
    return TunedRidge(streamed, criterion, scores, tuned.search_state)


def _fit_in_memory(
    plan: RidgePlan,
    tuned: TunedKernel,
    data: TuningData,
    criterion: str,
    options: TuningOptions,
) -> TunedRidge:
    """Select alpha and fit with it, on samples that are all in memory."""
    scores = score_alphas(plan, tuned, data, criterion, options)
    settings = replace(
        plan.settings,
        alphas=np.full(plan.dataset.n_targets, scores.best_alpha),
        n_tuned_parameters=tuned.n_parameters,
    )
    model = fit_ridge(plan_fit(plan.in_memory, tuned.kernel, settings))
    if options.optimize_kernel and not data.y.any():
        model = _assume_prior_amplitude(model, data.n_samples)
    model = replace(model, optimism=tuned.optimism)
    return TunedRidge(model, criterion, scores, tuned.search_state)


def _fit_streamed(
    plan: RidgePlan,
    tuned: TunedKernel,
    data: TuningData,
    criterion: str,
    options: TuningOptions,
) -> tuple[StreamedRidgeModel, AlphaScores]:
    """Select alpha and fit with it, from one pass over the samples."""
    basis, design = prepare_streaming(plan)
    alphas = options.alpha_grid
    if alphas is None:
        alphas = _MIN_ALPHA_FRACTION * np.array(tuned.alphas or [1.0])
    paths, statistics = build_streamed_paths(
        plan, basis, design, options.splits, get_min_alpha(plan.settings, alphas)
    )
    scores = score_paths(paths, tuned, data, criterion, options)
    best_alphas = np.full(plan.dataset.n_targets, scores.best_alpha)
    plan = replace(plan, settings=replace(plan.settings, alphas=best_alphas))
    model = fit_from_statistics(plan, basis, design, statistics)
    return replace(model, optimism=tuned.optimism), scores


def _assume_prior_amplitude(model: RidgeModel, n_samples: int) -> RidgeModel:
    """Give targets without any variation a positive amplitude, instead of REML's 0.

    Equal values do not prove that a function is constant elsewhere. The prior counts
    as one sample whose deviation has the magnitude of y.
    """
    targets = model.training.drop_zero_weights().targets
    magnitudes = backend.compute_max(abs(targets), axis=0)
    signal_std = np.where(magnitudes > 0, magnitudes, 1) / n_samples**0.5
    noise_std = signal_std * model.alphas**0.5
    return replace(model, signal_std=signal_std, noise_std=noise_std)
