"""The two-stage search for a kernel's parameters and alpha, by L-BFGS."""

import copy
from functools import partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from .._costs import MAX_SINGLE_BLOCK_SAMPLES
from .._planning.tuning import (
    check_search_memory,
    plan_final_blocks,
    plan_initial_blocks,
)
from .._runtime.memory import MemoryBudget
from .._runtime.progress import track_progress
from .._typing import EPS, Array
from ..kernels.base import Kernel
from .alpha_selection import build_kernel_paths, compute_path_scores, find_best_index
from .blocks import SampleBlock, TuningData, partition_samples
from .criteria import LOG_OFFSET, compute_cv_loss, compute_reml_loss
from .objective import Objective
from .quasi_newton import Curvature, StepOptions, minimize_loss
from .search_spaces import EXPANSION_KINDS, SearchSpace, UserKernelSpace

# The log likelihood that an additional parameter must gain to exceed chance.
_COMPLEXITY_PENALTY = 0.7
# An expanded space must gain this much in addition, whatever its parameter count.
_EXPANSION_PENALTY = 2
# On few samples its parameters overfit more, and cost up to this multiple.
_MAX_PENALTY_FACTOR = 2
# A held-out error gains more by chance than the likelihood does, so it reaches that
# multiple at this many times the samples.
_CV_PENALTY_FACTOR = 5
# The fractions of max_iter for a warm start, and for the trial of an expanded space.
_WARM_START_ITER_FRACTION, _EXPANSION_ITER_FRACTION = 0.4, 0.6
# That fraction in `optimize_on_subset`.
_SUBSET_ITER_FRACTION = 0.4
# A run stops at this gain in log likelihood per sample, which is 0.2% of the error.
_TOLERANCE_PER_SAMPLE = 2e-3
# On few samples it stops at this gain for each parameter instead, up to the second in
# all. Smaller gains are under a tenth of those by chance, and lower no test error.
_MIN_TOLERANCE_PER_PARAMETER, _MAX_SMALL_SAMPLE_TOLERANCE = 0.04, 2
# Users read the hyperparameters of their own kernel, so its search goes on to a fifth
# of the gain by chance, which is 1/2 for each parameter.
_TOLERANCE_PER_PARAMETER = 0.1
# The round-off error of the loss may be this fraction of the tolerance.
_ROUND_OFF_FRACTION = 0.05
# The first step from an initial θ, and from the result of another run.
_COLD_STEP, _WARM_STEP = 0.7, 0.2
# The curvature of a parameter without a gradient or a prior.
_MIN_CURVATURE = 1.0
# The curvature of a smooth kernel's likelihood grows as about this power of n_samples.
_INFORMATION_EXPONENT = 0.7
# The initial alphas, as noise-to-signal ratios.
_INITIAL_NOISE_RATIOS = (0.01, 0.1, 1)
# The range of that ratio: above the round-off error per sample, up to pure noise.
_MIN_NOISE_RATIO_PER_SAMPLE, _MAX_NOISE_RATIO = 16 * EPS, 1e6


class Candidate(NamedTuple):
    """A kernel in a search space, with its alpha and its loss per sample.

    ``is_optimized`` says that θ comes from a search, whose ``curvature`` in (θ, log α)
    shortens the next one.
    """

    space: SearchSpace
    theta: Array
    bounds: Array
    alpha: float
    loss: float = np.inf
    is_optimized: bool = False
    curvature: Curvature | None = None

    def build_native_kernel(self) -> Kernel:
        """Return the kernel at ``theta``."""
        return self.space.build_native_kernel(self.theta)


class InitialResult(NamedTuple):
    """The first stage's best candidate, with the blocks and criterion that it used."""

    candidate: Candidate
    blocks: list[SampleBlock]
    criterion: str


class HyperparameterSearch:
    """Minimizes a criterion, first on small blocks and then on the final ones.

    Parameters
    ----------
    data : TuningData
        The samples, without any target that the trend explains exactly.
    criterion : {"likelihood", "loo", "cv"}
        The criterion to optimize.
    alpha_grid : ndarray or None
        The ascending alphas to select from. With None, alpha is continuous.
    budget : MemoryBudget
        The memory limit.
    seed : int
        The seed for drawing blocks.
    pool_targets : bool, default=False
        Whether the targets, which must be in one unit, share a signal variance.
    """

    # Below this many samples, the tolerance for a user's kernel shrinks as n².
    _full_tolerance_samples = 1000

    def __init__(
        self,
        data: TuningData,
        criterion: str,
        alpha_grid: Array | None,
        budget: MemoryBudget,
        seed: int,
        pool_targets: bool = False,
    ) -> None:
        # Normalized, so that the tolerances do not depend on the units of y.
        is_separate = criterion == "likelihood" and not pool_targets
        y_scales: Any = abs(data.y).max(axis=0 if is_separate else None)
        self._compute_reml_loss = partial(compute_reml_loss, pool_targets=pool_targets)
        self._data = data.scale_targets(y_scales)
        self._criterion, self._alpha_grid = criterion, alpha_grid
        self._budget, self._seed = budget, seed
        self._indices: Array | None = None

    def run_initial_stage(self, spaces: list[SearchSpace]) -> InitialResult:
        """Optimize in each space on small blocks, and select among the results."""
        data, criterion = self._data, self._criterion
        blocks = self._draw_initial_blocks(spaces[0], spaces[0].initial_thetas[0])
        # The likelihood is smoother than the leave-one-out error, but on binary targets
        # it is unbounded as the samples of a class collapse. It is still used with
        # several spaces, so that they are compared by an error that none has minimized.
        if criterion == "loo" and (len(spaces) > 1 or not data.is_binary):
            criterion = "likelihood"
        candidates = []
        for space in spaces:
            initial = self._select_initial_candidate(space, blocks, criterion)
            candidates.append(self._run_lbfgs(initial, blocks, criterion))
        best = self._select_candidate(candidates, blocks)
        best = self._try_expansions(best, blocks, criterion)
        return InitialResult(best, blocks, criterion)

    def find_best_candidate(self, spaces: list[SearchSpace]) -> Candidate:
        """Run both stages, and then restrict alpha to any given grid."""
        return self._run_final_stage(self.run_initial_stage(spaces))

    def select_start(self, space: SearchSpace) -> Candidate:
        """Return the best of a space's few initial kernels and alphas."""
        blocks = self._draw_initial_blocks(space, space.initial_thetas[0])
        return self._select_initial_candidate(space, blocks, self._criterion)

    def take_samples(self, indices: Array) -> HyperparameterSearch:
        """Return this search on the indexed samples alone."""
        search = copy.copy(self)
        search._data = self._data.take_samples(indices)
        search._indices = indices
        return search

    def optimize_on_subset(
        self, starts: list[Candidate], indices: Array
    ) -> list[Candidate]:
        """Run a short first stage from each start, on the indexed samples alone."""
        search = self.take_samples(indices)
        blocks = search._draw_initial_blocks(starts[0].space, starts[0].theta)
        return [
            search._run_lbfgs(start, blocks, self._criterion, _SUBSET_ITER_FRACTION)
            for start in starts
        ]

    def optimize_on_blocks(
        self, space: SearchSpace, block_indices: list[Array], max_iter_fraction: float
    ) -> Candidate:
        """Run one stage, with each array of sample indices as a block."""
        blocks = [SampleBlock(self._data, indices) for indices in block_indices]
        initial = self._select_initial_candidate(space, blocks, self._criterion)
        return self._run_lbfgs(initial, blocks, self._criterion, max_iter_fraction)

    def refine_candidate(self, candidate: Candidate) -> Candidate:
        """Complete both stages on all samples, from `optimize_on_subset`'s result."""
        criterion = self._criterion
        blocks = self._draw_initial_blocks(candidate.space, candidate.theta)
        best = self._run_lbfgs(candidate, blocks, criterion)
        # The folds have already decided on the first kind, the levels' coordinates.
        best = self._try_expansions(best, blocks, criterion, EXPANSION_KINDS[1:])
        return self._run_final_stage(InitialResult(best, blocks, criterion))

    def _draw_initial_blocks(
        self, space: SearchSpace, theta: Array
    ) -> list[SampleBlock]:
        data, kernel = self._data, space.build_native_kernel(theta)
        layouts = plan_initial_blocks(kernel, data.X, data.splits is not None)
        return partition_samples(data, kernel, layouts, self._seed)

    def _run_final_stage(self, initial_result: InitialResult) -> Candidate:
        data, criterion = self._data, self._criterion
        best, blocks, initial_criterion = initial_result
        if len(blocks) > 1 or initial_criterion != criterion:
            kernel = best.build_native_kernel()
            layouts = plan_final_blocks(kernel, data.X, data.splits is not None)
            blocks = partition_samples(data, kernel, layouts, self._seed)
            has_same_samples = data.n_samples <= MAX_SINGLE_BLOCK_SAMPLES
            # Further steps would overfit the held-out error of noisy labels.
            is_short = has_same_samples or (
                data.is_binary and criterion != "likelihood"
            )
            iter_fraction = _WARM_START_ITER_FRACTION if is_short else 1
            best = self._run_lbfgs(best, blocks, criterion, iter_fraction)
        if (grid := self._alpha_grid) is not None and len(grid) > 1:
            kernel = best.build_native_kernel()
            scores = self._score_alphas(kernel, blocks, grid, criterion)
            self._alpha_grid = grid[[find_best_index(scores)]]
            best = self._run_lbfgs(best, blocks, criterion, _WARM_START_ITER_FRACTION)
        return best

    def _select_initial_candidate(
        self, space: SearchSpace, blocks: list[SampleBlock], criterion: str
    ) -> Candidate:
        """Return the best initial θ and alpha, as scored on the first block."""
        candidates, errors = [], []
        for theta in space.initial_thetas:
            try:
                kernel, grid = space.build_native_kernel(theta), self._alpha_grid
                if grid is None:
                    signal_scale = self._compute_signal_scale(kernel, blocks[0])
                    grid = signal_scale * np.array(_INITIAL_NOISE_RATIOS)
                scores = self._score_alphas(kernel, blocks[:1], grid, criterion)
            except ValueError as error:  # the kernel may overflow in the units of X
                errors.append(error)
            else:
                alpha = float(grid[find_best_index(scores)])
                bounds = space.get_bounds(theta)
                candidates.append(Candidate(space, theta, bounds, alpha, -scores.max()))
        if not candidates:
            raise errors[0]
        candidates.reverse()  # so that a tie goes to the longest length scale
        losses = np.array([candidate.loss for candidate in candidates])
        return candidates[find_best_index(-losses)]

    def _select_candidate(
        self, candidates: list[Candidate], blocks: list[SampleBlock]
    ) -> Candidate:
        """Return the candidate of least held-out loss plus complexity penalty."""
        if len(candidates) == 1:
            return candidates[0]
        n_samples = sum(map(len, blocks))

        def compute_penalized_loss(candidate: Candidate) -> float:
            kernel = candidate.build_native_kernel()
            alphas = np.array([candidate.alpha])
            error = -self._score_alphas(kernel, blocks, alphas, "loo")[0]
            loss = n_samples * np.log(error + LOG_OFFSET) / 2
            return loss + _COMPLEXITY_PENALTY * candidate.space.n_penalized_parameters

        return min(candidates, key=compute_penalized_loss)

    def _try_expansions(
        self,
        candidate: Candidate,
        blocks: list[SampleBlock],
        criterion: str,
        kinds: tuple[str, ...] = EXPANSION_KINDS,
    ) -> Candidate:
        for kind in kinds:
            candidate = self._try_expanded_space(candidate, blocks, criterion, kind)
        return candidate

    def _try_expanded_space(
        self, candidate: Candidate, blocks: list[SampleBlock], criterion: str, kind: str
    ) -> Candidate:
        """Return a candidate in a larger space, if its gain exceeds the penalty."""
        expansion = candidate.space.expand_space(candidate.theta, kind, self._indices)
        if expansion is None:
            return candidate
        space, theta = expansion
        n_added = space.n_penalized_parameters - candidate.space.n_penalized_parameters
        # The more samples the second stage has, the less a parameter can overfit.
        factor = MAX_SINGLE_BLOCK_SAMPLES / self._data.n_samples
        if criterion != "likelihood":
            factor *= _CV_PENALTY_FACTOR
        factor = min(factor, _MAX_PENALTY_FACTOR)
        penalty = _EXPANSION_PENALTY + _COMPLEXITY_PENALTY * factor * n_added
        n_samples = sum(map(len, blocks))
        if penalty > n_samples:
            return candidate
        bounds = space.get_bounds(theta)
        initial = Candidate(space, theta, bounds, candidate.alpha, is_optimized=True)
        required_loss = candidate.loss - penalty / n_samples
        expanded = self._run_lbfgs(
            initial, blocks, criterion, _EXPANSION_ITER_FRACTION, required_loss
        )
        return expanded if expanded.loss < required_loss else candidate

    def _compute_signal_scale(self, kernel: Kernel, block: SampleBlock) -> float:
        """Return mean(w k(x, x)): the alpha at which noise and signal are equal."""
        inputs = kernel.prepare_inputs(self._data.X[block.indices])
        diagonal = kernel.compute_diagonal(inputs)
        return float(np.mean(block.weights * abs(diagonal))) or 1.0

    def _score_alphas(
        self, kernel: Kernel, blocks: list[SampleBlock], alphas: Array, criterion: str
    ) -> Array:
        """Return each alpha's score, summed over the targets."""
        paths = build_kernel_paths(kernel, self._data, blocks, self._budget, criterion)
        return compute_path_scores(paths, alphas, criterion).sum(axis=1)

    def _compute_alpha_bounds(self, initial: Candidate, block: SampleBlock) -> Array:
        signal_scale = self._compute_signal_scale(initial.build_native_kernel(), block)
        ratios = np.array([_MIN_NOISE_RATIO_PER_SAMPLE * len(block), _MAX_NOISE_RATIO])
        bounds = signal_scale * ratios
        if self._alpha_grid is None:
            return bounds
        return self._alpha_grid[[0, -1]].clip(bounds[0])

    def _compute_tolerance(
        self, initial: Candidate, n_samples: int, criterion: str
    ) -> float:
        """Return the gain in log likelihood at which a run stops."""
        n_parameters = len(initial.theta) + 1
        if isinstance(initial.space, UserKernelSpace):
            fraction = min(n_samples / self._full_tolerance_samples, 1) ** 2
            return fraction * _TOLERANCE_PER_PARAMETER * n_parameters
        tolerance = _TOLERANCE_PER_SAMPLE * n_samples
        if criterion == "likelihood":  # a held-out error falls in many small steps
            min_tolerance = _MIN_TOLERANCE_PER_PARAMETER * n_parameters
            tolerance = max(tolerance, min(min_tolerance, _MAX_SMALL_SAMPLE_TOLERANCE))
        return initial.space.tolerance_factor * tolerance

    def _run_lbfgs(
        self,
        initial: Candidate,
        blocks: list[SampleBlock],
        criterion: str,
        max_iter_fraction: float = 1,
        required_loss: float = np.inf,
    ) -> Candidate:
        """Minimize over (θ, log α), unless ``required_loss`` is out of reach."""
        space, block_sizes = initial.space, list(map(len, blocks))
        check_search_memory(block_sizes, self._budget)
        n_samples = sum(block_sizes)
        tolerance = self._compute_tolerance(initial, n_samples, criterion)
        loss = partial(
            self._compute_reml_loss if criterion == "likelihood" else compute_cv_loss,
            atol_per_sample=_ROUND_OFF_FRACTION * tolerance / n_samples,
        )
        objective = Objective(space, self._data, blocks, loss)
        progress = iter(track_progress(count(), "Search"))

        def evaluate_objective(x: Array) -> tuple[float, Array]:
            next(progress)
            value, gradient = objective(x)
            return n_samples * value, n_samples * gradient

        options = StepOptions(
            max_steps=int(max_iter_fraction * space.max_iter),
            tolerance=tolerance,
            initial_step=_WARM_STEP if initial.is_optimized else _COLD_STEP,
            min_curvatures=_compute_min_curvatures(space, initial.theta),
            required_loss=n_samples * required_loss,
        )
        curvature = initial.curvature
        alpha_bounds = self._compute_alpha_bounds(initial, blocks[0])
        x, total_loss, curvature = minimize_loss(
            evaluate_objective,
            np.append(initial.theta, np.log(np.clip(initial.alpha, *alpha_bounds))),
            np.vstack([initial.bounds, np.log(alpha_bounds)]),
            options,
            curvature and curvature.scale_loss(n_samples**_INFORMATION_EXPONENT),
        )
        return initial._replace(
            theta=x[:-1],
            alpha=np.exp(x[-1]),
            loss=total_loss / n_samples,
            is_optimized=True,
            curvature=curvature
            and curvature.scale_loss(n_samples**-_INFORMATION_EXPONENT),
        )


def _compute_min_curvatures(space: SearchSpace, theta: Array) -> Array:
    """Return the row sums of the prior's Hessian in (θ, log α), plus a constant."""
    differences = space.compute_penalty(theta + 1)[1] - space.compute_penalty(theta)[1]
    return np.append(abs(differences), 0) + _MIN_CURVATURE
