"""Build regularization paths, and score a grid of alphas on them."""

import math
from collections.abc import Sequence
from functools import reduce
from operator import add
from typing import Any, cast

import numpy as np

from .._planning.tuning import PathPlan, check_kernel_path_memory
from .._runtime import backend
from .._runtime.memory import MemoryBudget
from .._runtime.threads import run_tasks
from .._typing import Array
from ..kernels.base import Kernel
from ..kernels.capabilities import FiniteFeatures, require_capability
from ..operators import KernelOperator, NotPositiveSemidefiniteError
from ..solvers.ridge import nystroem
from ..solvers.ridge.singular import compute_min_alpha
from .blocks import SampleBlock, TuningData, partition_samples
from .criteria import LOG_OFFSET
from .likelihood_path import LikelihoodPath
from .regularization_path import FeaturePath, KernelPath, RegularizationPath

#: A `LikelihoodPath` serves only the criterion ``"likelihood"``.
type AlphaPath = RegularizationPath | LikelihoodPath

#: The grid ends at the smallest eigenvalue divided by this: a near interpolant.
INTERPOLATION_RATIO = 1e4
#: It starts at this multiple of the largest eigenvalue: a nearly constant fit.
CONSTANT_FIT_RATIO = 1e3
# The resolution of the default grid.
_ALPHAS_PER_DECADE = 4
# Keeps the last grid point if the range is a whole number of steps, up to round-off.
_GRID_STEP_ATOL = 1e-6
# Scores that differ by less than this relative amount are tied.
_SCORE_RTOL = 1e-12
# The smallest alpha of a Nyström path, as a multiple of the final fit's own limit.
_NYSTROEM_ALPHA_MARGIN = 2
# On fewer samples, eigenvectors cost less than a tridiagonal solve for each alpha.
_MIN_TRIDIAGONAL_SAMPLES = 200


def build_paths(
    kernel: Kernel,
    data: TuningData,
    plan: PathPlan,
    budget: MemoryBudget,
    seed: int,
    criterion: str,
) -> list[AlphaPath]:
    """Return one path for each planned block, or one on the features of all samples."""
    if plan.block_layouts:
        blocks = partition_samples(data, kernel, plan.block_layouts, seed)
        return build_kernel_paths(
            kernel, data, blocks, budget, criterion, plan.min_alpha_factor
        )
    operator = KernelOperator(kernel, data.X)
    if plan.landmarks is None:
        feature_map = require_capability(kernel, FiniteFeatures, operator.inputs)
        features = feature_map.compute_features(operator.inputs)
        return [FeaturePath(SampleBlock(data), features)]
    rng = np.random.RandomState(seed)
    cholesky = nystroem.factorize_landmarks(operator, data.weights, plan.landmarks, rng)
    features = nystroem.compute_features(cholesky, plan.landmarks, data.X)
    min_alpha = _NYSTROEM_ALPHA_MARGIN * compute_min_alpha(cholesky, data.weights)
    return [FeaturePath(SampleBlock(data), features, min_alpha)]


def build_kernel_paths(
    kernel: Kernel,
    data: TuningData,
    blocks: list[SampleBlock],
    budget: MemoryBudget,
    criterion: str = "loo",
    min_alpha_factor: float = 1.0,
) -> list[AlphaPath]:
    """Return the path of each block, from its Gram matrix.

    The paths for any ``criterion`` but ``"likelihood"`` serve every criterion.
    """
    check_kernel_path_memory(list(map(len, blocks)), data.y.shape[1], budget)
    matrices = [
        KernelOperator(kernel, backend.take(data.X, block.indices)).to_dense()
        for block in blocks
    ]

    needs_eigenvectors = criterion != "likelihood" or backend.is_device_array(data.X)

    def build_path(i: int) -> AlphaPath:
        if not needs_eigenvectors and len(blocks[i]) >= _MIN_TRIDIAGONAL_SAMPLES:
            return LikelihoodPath(blocks[i], matrices[i], min_alpha_factor)
        return KernelPath(blocks[i], matrices[i], min_alpha_factor=min_alpha_factor)

    try:
        return run_tasks(build_path, range(len(blocks)))
    except np.linalg.LinAlgError as error:
        raise NotPositiveSemidefiniteError(kernel) from error


def make_alpha_grid(paths: Sequence[AlphaPath], extra_alphas: list[float]) -> Array:
    """Return an ascending geometric grid over the spectrum, with ``extra_alphas``."""
    min_alpha = max(path.min_alpha for path in paths)
    eigenvalues = np.concatenate([path.eigenvalues for path in paths]).clip(min_alpha)
    if len(eigenvalues) == 0:
        return np.ones(1)
    lower = max(eigenvalues.min() / INTERPOLATION_RATIO, min_alpha)
    upper = CONSTANT_FIT_RATIO * eigenvalues.max()
    n_steps = int(_ALPHAS_PER_DECADE * np.log10(upper / lower) + _GRID_STEP_ATOL)
    grid = upper * 10 ** (-np.arange(n_steps + 1) / _ALPHAS_PER_DECADE)
    return np.union1d(grid, np.maximum(extra_alphas, min_alpha))


def compute_path_scores(
    paths: Sequence[AlphaPath], alphas: Array, criterion: str
) -> Array:
    """Return the log likelihood or the negative MSE: shape (n_alphas, n_targets)."""
    # Below min_alpha the fit is constant, but its formulas divide by round-off error.
    alphas = alphas.clip(max(path.min_alpha for path in paths))
    if criterion == "likelihood":
        terms = [path.compute_likelihood_terms(alphas) for path in paths]
        quadratic_form, log_det = _sum_over_paths(terms)
        dof = sum(
            path.block.dof + path.block.replicate_error.dof.sum() for path in paths
        )
        signal_variance = quadratic_form / max(dof, 1)
        return compute_profile_likelihood(signal_variance, log_det, dof)
    errors = [
        path.compute_cv_errors(alphas) for path in cast(list[RegularizationPath], paths)
    ]
    total_error, total_weight = _sum_over_paths(errors)
    return np.divide(-total_error, total_weight or 1)


def compute_profile_likelihood(
    signal_variance: Array, log_det: Array | float, dof: float
) -> Array:
    """Return the restricted log likelihood at its optimal signal variance σ².

    It is −(dof log(2πe σ²) + log_det) / 2.
    """
    signal_variance = signal_variance + LOG_OFFSET
    return -(dof * np.log(2 * np.pi * math.e * signal_variance) + log_det) / 2


def find_best_index(scores: Array) -> Array:
    """Return the argmax along the first axis. Ties go to the last, smoothest fit."""
    best_scores = scores.max(axis=0)
    is_best = scores >= best_scores - _SCORE_RTOL * abs(best_scores)
    return len(scores) - 1 - is_best[::-1].argmax(axis=0)


def _sum_over_paths(terms: list[tuple[Any, Any]]) -> list[Any]:
    return [reduce(add, values) for values in zip(*terms, strict=True)]
