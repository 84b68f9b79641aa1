"""The search for each target's convex combination of several Gram matrices.

All targets share one list of candidate combinations, so that one eigendecomposition
scores a candidate for every target and alpha.
"""

from functools import partial, reduce
from operator import add
from typing import NamedTuple

import numpy as np
from scipy.cluster.vq import kmeans

from .._linalg.tiling import make_slices
from .._planning.multiple_kernels import KernelSearchPlan
from .._runtime.progress import track_progress
from .._runtime.threads import run_tasks
from .._typing import Array
from .alpha_selection import compute_path_scores, find_best_index, make_alpha_grid
from .blocks import SampleBlock, TuningData
from .regularization_path import KernelPath

# The sum of the Dirichlet parameters. About this many kernels dominate a mixture.
_TOTAL_CONCENTRATION = 2.0
_DRAWS_PER_MIXTURE = 50
# A candidate replaces an earlier one only if it is better by more than round-off.
_SCORE_RTOL = 1e-9
# A variance below this fraction of the trace is round-off.
_VARIANCE_RTOL = 1e-12


class KernelWeightFit(NamedTuple):
    """Each target's best candidate. The last axis of every array is the target."""

    kernel_weights: Array
    alphas: Array
    scores: Array
    dual_coef: Array
    #: The weighted mean of the function over the samples.
    function_means: Array


class _Candidate:
    """One combination of the Gram matrices, with its regularization path."""

    def __init__(
        self,
        matrices: list[Array],
        data: TuningData,
        alpha_grid: Array | None,
        weights: Array,
    ) -> None:
        K = reduce(add, (w * K for w, K in zip(weights, matrices, strict=True) if w))
        self.weights = weights
        self.kernel_means = data.weights / data.weights.sum() @ K
        self.path = KernelPath(SampleBlock(data.take_targets(slice(1))), K)
        if alpha_grid is None:
            alpha_grid = make_alpha_grid([self.path], [])
        self._alpha_grid = alpha_grid

    def select_alphas(self, block: SampleBlock) -> tuple[Array, Array]:
        """Give the path the block's targets, and return their alphas and scores."""
        criterion = "likelihood" if block.splits is None else "cv"
        self.path.set_targets(block)
        scores = compute_path_scores([self.path], self._alpha_grid, criterion)
        alphas = self._alpha_grid[find_best_index(scores)]
        return alphas.clip(self.path.min_alpha), scores.max(axis=0)


def search_kernel_weights(
    matrices: list[Array],
    data: TuningData,
    alpha_grid: Array | None,
    n_mixtures: int,
    plan: KernelSearchPlan,
) -> KernelWeightFit:
    """Return the best combination of the Gram matrices among `make_candidates`.

    The criterion is the error on ``data.splits``, or without them the restricted
    likelihood, which needs no further matrix product for each alpha.
    """
    n_targets = data.y.shape[1]
    probabilities = data.weights / data.weights.sum()
    variances = np.array([_compute_variance(K, probabilities) for K in matrices])
    best = KernelWeightFit(
        kernel_weights=np.zeros((len(matrices), n_targets)),
        alphas=np.zeros(n_targets),
        scores=np.full(n_targets, -np.inf),
        dual_coef=np.zeros(data.y.shape),
        function_means=np.zeros(n_targets),
    )
    weights = make_candidates(len(matrices), n_mixtures) / variances
    weights /= weights.sum(axis=1, keepdims=True)
    build_candidate = partial(_Candidate, matrices, data, alpha_grid)
    batches = make_slices(len(weights), plan.n_concurrent_candidates)
    for batch in track_progress(batches, "Search"):
        candidates = run_tasks(build_candidate, list(weights[batch]))
        for chunk in make_slices(n_targets, plan.targets_per_chunk):
            views = KernelWeightFit(*(array[..., chunk] for array in best))
            _update_best_fit(views, candidates, SampleBlock(data.take_targets(chunk)))
        del candidates  # frees their matrices before the next ones are allocated
    return best


def _update_best_fit(
    best: KernelWeightFit, candidates: list[_Candidate], block: SampleBlock
) -> None:
    """Overwrite ``best`` for those targets of the block that a candidate improves."""
    results = run_tasks(lambda candidate: candidate.select_alphas(block), candidates)
    best_indices = np.full(len(best.scores), -1)
    for index, (alphas, scores) in enumerate(results):
        is_better = scores - _SCORE_RTOL * abs(scores) > best.scores
        best_indices[is_better] = index
        best.alphas[is_better] = alphas[is_better]
        best.scores[is_better] = scores[is_better]
    for index, candidate in enumerate(candidates):
        is_best = best_indices == index
        dual_coef = candidate.path.compute_dual_coef(best.alphas[is_best], is_best)
        best.kernel_weights[:, is_best] = candidate.weights[:, None]
        best.dual_coef[:, is_best] = dual_coef
        best.function_means[is_best] = candidate.kernel_means @ dual_coef


def _compute_variance(K: Array, probabilities: Array) -> float:
    """Return the total variance in feature space, or the trace if that is round-off."""
    trace = probabilities @ K.diagonal()
    variance = trace - probabilities @ K @ probabilities
    return float(variance if variance > _VARIANCE_RTOL * trace else trace) or 1.0


def make_candidates(n_kernels: int, n_mixtures: int) -> Array:
    """Return points of the simplex: its center, its vertices, and some mixtures.

    The mixtures quantize a sparse Dirichlet distribution, by k-means on square roots
    (the Hellinger distance), which resolves small fractions finely.
    """
    center = np.full((1, n_kernels), 1 / n_kernels)
    if n_kernels == 1:
        return center
    rng = np.random.default_rng(0)
    concentration = np.full(n_kernels, min(_TOTAL_CONCENTRATION / n_kernels, 1))
    sqrt_draws = np.sqrt(rng.dirichlet(concentration, _DRAWS_PER_MIXTURE * n_mixtures))
    centroids, _ = kmeans(sqrt_draws, sqrt_draws[:n_mixtures])
    mixtures = centroids**2 / np.sum(centroids**2, axis=1, keepdims=True)
    return np.vstack([center, np.eye(n_kernels), mixtures])
