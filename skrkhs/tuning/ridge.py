"""Tune the kernel's hyperparameters and alpha for a planned ridge fit."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._costs import MAX_DENSE_SAMPLES
from .._data.targets import check_target_magnitude
from .._planning.ridge import RidgePlan, reparameterize_kernel
from .._planning.tuning import (
    can_cross_fit,
    can_tune_logistic,
    can_validate_on_blocks,
    needs_structured_kernel,
    plan_regularization_path,
    should_score_by_state_space,
)
from .._runtime import backend
from .._typing import Array
from ..kernels.encoding import Encoding
from ..kernels.expressions import convert_kernel
from ..kernels.parameters import are_kernels_equivalent
from ..solvers.ridge.design import build_ridge_design
from .alpha_selection import (
    AlphaPath,
    build_paths,
    compute_path_scores,
    find_best_index,
    make_alpha_grid,
)
from .auto_spaces import build_auto_spaces
from .blocks import TuningData
from .cross_fitting import cross_fit_kernel, standardize_targets
from .cross_validation import IndexSplits, deduplicate_within_folds, restrict_splits
from .held_out_blocks import draw_test_mask, validate_on_blocks
from .kernel_sum import KernelSum
from .logistic import LogisticKernel, cross_fit_logistic_kernel
from .nugget import add_nugget
from .search import HyperparameterSearch
from .search_spaces import SearchSpace, UserKernelSpace
from .state_space import StateSpaceScorer, refine_on_all_samples
from .warm_start import SearchState, WarmSearch

# Leave-one-out estimates the test error itself, but overfits on fewer samples.
_MIN_SAMPLES_FOR_LOO = 4000
# The Gaussian likelihood suits class labels less well, so it is kept for fewer.
_MIN_LABELS_FOR_LOO = 1500
# A target that the trend explains up to this relative error has no signal left.
_TARGET_RTOL = 1e-14


class TuningOptions(NamedTuple):
    """The validated parameters of a CV estimator that control its search.

    Attributes
    ----------
    alpha_grid : ndarray or None
        The user's ``alphas``, ascending.
    splits : list of (train, test) or None
        The splits of ``cv``.
    criterion : {"auto", "likelihood", "loo"}
        The requested criterion.
    optimize_kernel : bool
        Whether to tune the kernel's hyperparameters too.
    alpha_per_target : bool
        Whether each column of a two-dimensional y gets its own alpha.
    warm_start : SearchState or None
        The end of an earlier search, at which to resume.
    noise_variance : float or None
        The noise variance at unit weight, if the search is to take it as known.
    allow_nugget : bool
        Whether a cross-fitted kernel may get a term that only equal samples share.
    """

    alpha_grid: Array | None
    splits: IndexSplits | None
    criterion: str
    optimize_kernel: bool
    alpha_per_target: bool
    warm_start: SearchState | None = None
    noise_variance: float | None = None
    allow_nugget: bool = True


class TunedKernel(NamedTuple):
    """The result of a search.

    Attributes
    ----------
    kernel : kernel object
        The best kernel.
    n_parameters : int
        Its number of tuned hyperparameters.
    alphas : list of float
        Any alpha that was found with it.
    search_state : SearchState or None
        The point at which a warm start resumes.
    optimism : float or None
        The factor by which the search has shrunk the kernel's leave-one-out residuals,
        if samples that it has not seen have measured that.
    is_alpha_final : bool
        Whether folds of all samples have selected that alpha.
    """

    kernel: Any
    n_parameters: int
    alphas: list[float]
    search_state: SearchState | None = None
    optimism: float | None = None
    is_alpha_final: bool = False


class AlphaScores(NamedTuple):
    """A criterion on a grid of alphas: shape (n_alphas,) or (n_alphas, n_targets)."""

    grid: Array
    scores: Array
    best_index: Any

    @property
    def best_alpha(self) -> Any:
        """The selected alpha, for all targets or for each."""
        return self.grid[self.best_index]

    @property
    def best_score(self) -> Any:
        """The score at `best_alpha`."""
        if self.scores.ndim == 1:
            return self.scores[self.best_index]
        return self.scores[self.best_index, np.arange(self.scores.shape[1])]


def build_tuning_data(plan: RidgePlan, options: TuningOptions) -> TuningData:
    """Return the unique samples in memory, with duplicates merged within each fold.

    Only X stays on a device.
    """
    unique, settings = plan.in_memory.unique, plan.settings
    y = backend.to_numpy(plan.in_memory.targets)
    y_nonzero = y[unique.nonzero_weight_indices]
    check_target_magnitude(y_nonzero)
    splits = None
    if (index_splits := options.splits) is not None:
        if plan.subsample_indices is not None:
            index_splits = restrict_splits(index_splits, plan.subsample_indices)
        unique, splits = deduplicate_within_folds(index_splits, unique)

    placeholder_alphas = np.ones(y.shape[1])
    problem = build_ridge_design(
        unique, y, placeholder_alphas, settings.trend, settings.tol, settings.budget
    ).problem
    has_signal = abs(problem.y).max(axis=0) > _TARGET_RTOL * abs(y_nonzero).max(axis=0)
    is_min, is_max = y_nonzero == y_nonzero.min(0), y_nonzero == y_nonzero.max(0)
    return TuningData(
        unique.X_unique,
        problem.y * has_signal,
        unique.compute_replicate_error(y),
        unique.weights,
        problem.basis,
        splits,
        bool((is_min | is_max).all()),
        options.noise_variance,
    )


def select_criterion(data: TuningData, options: TuningOptions) -> str:
    """Return ``"cv"``, ``"likelihood"`` or ``"loo"``."""
    if options.splits is not None:
        return "cv"
    if options.criterion != "auto":
        return options.criterion
    # Leave-one-out never sees that the replicates of a sample predict each other.
    # Among very many samples it also sees nothing beyond the nearest neighbors.
    if data.replicate_error.is_dominant() or data.n_samples > MAX_DENSE_SAMPLES:
        return "likelihood"
    use_loo = not options.optimize_kernel or data.n_samples > _MIN_SAMPLES_FOR_LOO
    if data.is_binary:
        # The likelihood would take the heavy samples of a rare class to be noise-free.
        is_imbalanced = bool(data.weights.std() > data.weights.mean() / 2)
        use_loo |= is_imbalanced or data.y.size > _MIN_LABELS_FOR_LOO
    return "loo" if use_loo else "likelihood"


def tune_kernel(
    plan: RidgePlan, data: TuningData, criterion: str, options: TuningOptions
) -> TunedKernel:
    """Return the best kernel, or the plan's own if it has nothing to tune.

    The search works on small blocks of samples, so it runs on a host copy of X.
    """
    has_signal = data.y.any(axis=0)
    if not (options.optimize_kernel and has_signal.any()):
        return TunedKernel(plan.kernel, 0, [])
    data = data.take_targets(np.flatnonzero(has_signal))
    if not backend.is_device_array(data.X):
        return _search_kernel(plan, data, criterion, options)
    with backend.configure_host_execution():
        host_data = data._replace(X=backend.to_numpy(data.X))
        return _search_kernel(plan, host_data, criterion, options)


def _search_kernel(
    plan: RidgePlan, data: TuningData, criterion: str, options: TuningOptions
) -> TunedKernel:
    alpha_grid = options.alpha_grid
    is_open = _is_search_open(plan, data, options)
    if is_open and can_cross_fit(data.n_samples, plan.settings.budget):
        encoding = Encoding.from_kernel(plan.kernel)
        if spaces := build_auto_spaces(
            data, encoding, needs_structure=False, is_cross_fitted=True
        ):
            return _cross_fit(plan, data, spaces, criterion, options)
    if not (search_spaces := build_search_spaces(plan, data)):
        return TunedKernel(plan.kernel, 0, [])

    initial_kernel = search_spaces[0].build_native_kernel(
        search_spaces[0].initial_thetas[0]
    )
    is_state_space = should_score_by_state_space(plan, initial_kernel, data.X)
    if is_open and can_validate_on_blocks(plan, data.n_samples) and not is_state_space:
        return _search_and_validate(plan, data, search_spaces, criterion, options)

    search, search_spaces, n_samples = _build_search(
        plan, data, search_spaces, criterion, options
    )
    if is_state_space:
        initial_results = [search.run_initial_stage([space]) for space in search_spaces]
        candidates = [
            refine_on_all_samples(result.candidate, data, criterion, alpha_grid)
            for result in initial_results
        ]
        best = min(candidates, key=lambda candidate: candidate.loss)
    else:
        best = search.find_best_candidate(search_spaces)
    return TunedKernel(
        best.space.build_kernel(best.theta),
        len(best.theta),
        [best.alpha],
        search_state=SearchState.from_candidate(best, n_samples),
    )


def tune_logistic_kernel(
    plan: RidgePlan, options: TuningOptions
) -> tuple[LogisticKernel, SearchState] | None:
    """Cross-fit ``kernel="auto"`` to labels of ±1, under the log loss.

    Returns None if the fit is too small or too large for that, or has nothing to tune.
    """
    unique, settings = plan.in_memory.unique, plan.settings
    if not (plan.is_exact and can_tune_logistic(unique.n_unique, settings.budget)):
        return None
    data, encoding = build_tuning_data(plan, options), Encoding.from_kernel(plan.kernel)
    if not data.y.any():
        return None
    mean_labels = backend.to_numpy(unique.average_duplicates(plan.in_memory.targets))
    data = standardize_targets(data)._replace(X=backend.to_numpy(data.X))
    with backend.configure_host_execution():
        spaces = build_auto_spaces(
            data, encoding, needs_structure=False, is_cross_fitted=True
        )
        if not (spaces := spaces or build_search_spaces(plan, data)):
            return None
        criterion = select_criterion(data, options)
        search, spaces, n_samples = _build_search(
            plan, data, spaces, criterion, options
        )
        fractions = (1 + mean_labels[:, 0]) / 2
        result = cross_fit_logistic_kernel(
            search, spaces, data, encoding, fractions, settings.random_state
        )
    return result, SearchState.from_candidate(
        result.candidate, n_samples, result.amplitudes
    )


def score_alphas(
    plan: RidgePlan,
    tuned: TunedKernel,
    data: TuningData,
    criterion: str,
    options: TuningOptions,
) -> AlphaScores:
    """Return the criterion along the regularization path of samples in memory."""
    settings = plan.settings
    kernel = convert_kernel(tuned.kernel, plan.dataset.n_features)
    kernel = reparameterize_kernel(kernel, data.X, settings.trend)
    if should_score_by_state_space(plan, kernel, data.X):
        scorer = StateSpaceScorer(kernel, data, criterion)
        grid = options.alpha_grid
        grid = scorer.make_alpha_grid(tuned.alphas) if grid is None else grid
        return _combine_targets(
            grid, scorer.score_alphas(grid), data, criterion, options
        )
    path_plan = plan_regularization_path(
        kernel,
        data.X,
        settings,
        n_targets=data.y.shape[1],
        has_splits=data.splits is not None,
        prefer_single_block=not options.optimize_kernel,
    )
    paths = build_paths(
        kernel, data, path_plan, settings.budget, settings.random_state, criterion
    )
    return score_paths(paths, tuned, data, criterion, options)


def score_paths(
    paths: Sequence[AlphaPath],
    tuned: TunedKernel,
    data: TuningData,
    criterion: str,
    options: TuningOptions,
) -> AlphaScores:
    """Return the criterion along some regularization paths."""
    grid = options.alpha_grid
    grid = make_alpha_grid(paths, tuned.alphas) if grid is None else grid
    scores = compute_path_scores(paths, grid, criterion)
    if tuned.optimism is None:
        return _combine_targets(grid, scores, data, criterion, options)
    result = _combine_targets(
        grid, tuned.optimism**2 * scores, data, criterion, options
    )
    if options.alpha_per_target or not tuned.is_alpha_final:
        return result
    # The folds have selected alpha, without that optimism.
    return result._replace(best_index=abs(np.log(grid / tuned.alphas[0])).argmin())


def _cross_fit(
    plan: RidgePlan,
    data: TuningData,
    spaces: list[SearchSpace],
    criterion: str,
    options: TuningOptions,
) -> TunedKernel:
    data, encoding = standardize_targets(data), Encoding.from_kernel(plan.kernel)
    search, spaces, n_samples = _build_search(
        plan, data, spaces, criterion, options, pool_targets=True
    )
    seed = plan.settings.random_state
    result = cross_fit_kernel(search, spaces, KernelSum(data, encoding), seed)
    if options.allow_nugget and plan.is_exact:
        result = add_nugget(result, plan.in_memory.unique, data, encoding)
    state = SearchState.from_candidate(result.candidate, n_samples, result.amplitudes)
    return TunedKernel(
        result.kernel,
        result.n_parameters,
        [result.alpha],
        state,
        result.optimism,
        is_alpha_final=True,
    )


def _search_and_validate(
    plan: RidgePlan,
    data: TuningData,
    spaces: list[SearchSpace],
    criterion: str,
    options: TuningOptions,
) -> TunedKernel:
    seed, encoding = plan.settings.random_state, Encoding.from_kernel(plan.kernel)
    is_test = draw_test_mask(data.n_samples, seed)
    search, spaces, n_samples = _build_search(plan, data, spaces, criterion, options)
    best = search.take_samples(np.flatnonzero(~is_test)).find_best_candidate(spaces)
    kernel, alpha, optimism = validate_on_blocks(best, data, encoding, is_test, seed)
    state = SearchState.from_candidate(best, n_samples)
    return TunedKernel(kernel, len(best.theta), [alpha], state, optimism)


def _build_search(
    plan: RidgePlan,
    data: TuningData,
    spaces: list[SearchSpace],
    criterion: str,
    options: TuningOptions,
    pool_targets: bool = False,
) -> tuple[HyperparameterSearch, list[SearchSpace], int]:
    """Return a search, its spaces, and the sample count at its last cold start."""
    budget, seed = plan.settings.budget, plan.settings.random_state
    arguments = data, criterion, options.alpha_grid, budget, seed, pool_targets
    state = options.warm_start
    if state and (start := state.find_start(spaces, data.n_samples)):
        return (
            WarmSearch(start, state.amplitudes, *arguments),
            spaces[:1],
            state.n_samples,
        )
    return HyperparameterSearch(*arguments), spaces, data.n_samples


def _is_search_open(plan: RidgePlan, data: TuningData, options: TuningOptions) -> bool:
    """Return whether the user has left the kernel, alpha and the criterion open.

    Where replicates are the rule, a new sample is one too, unlike those of a fold.
    """
    is_open = options.alpha_grid is None and options.splits is None
    is_open &= options.criterion == "auto" and plan.settings.is_auto_kernel
    if not is_open or data.replicate_error.is_dominant():
        return False
    return not needs_structured_kernel(plan, data.n_samples)


def build_search_spaces(plan: RidgePlan, data: TuningData) -> list[SearchSpace]:
    """Return the spaces in which to tune the plan's kernel, the most general first."""
    if plan.settings.is_auto_kernel:
        is_structured = needs_structured_kernel(plan, data.n_samples)
        encoding = Encoding.from_kernel(plan.kernel)
        if spaces := build_auto_spaces(data, encoding, is_structured):
            return spaces
    native_kernel = convert_kernel(plan.kernel, plan.dataset.n_features)
    if not native_kernel.n_dims:
        return []
    kernel = reparameterize_kernel(native_kernel, data.X, plan.settings.trend)
    is_same = are_kernels_equivalent(kernel, native_kernel)
    return [UserKernelSpace(plan.kernel if is_same else kernel, data)]


def _combine_targets(
    grid: Array, scores: Array, data: TuningData, criterion: str, options: TuningOptions
) -> AlphaScores:
    """Average scores (n_alphas, n_targets) over targets, unless each gets an alpha."""
    if options.alpha_per_target:
        return AlphaScores(grid, scores, find_best_index(scores))
    if options.optimize_kernel and not data.y.any():  # there is no sign of any noise
        return AlphaScores(grid, scores.mean(axis=1), 0)
    # A target without signal has an unbounded likelihood.
    is_counted = data.y.any(axis=0) | (criterion != "likelihood")
    counted_scores = scores[:, is_counted] if is_counted.any() else scores
    mean_scores = counted_scores.mean(axis=1)
    return AlphaScores(grid, mean_scores, find_best_index(mean_scores))
