"""The levels of nominal features that get a coordinate, and its initial value."""

from collections import Counter

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import lsqr

from .._data.samples import as_dense
from .._typing import Array, Samples
from ..kernels.categories import list_labels
from ..kernels.embedded import LevelBasis
from ..kernels.recoded import ColumnLevels
from .blocks import TuningData

# A level needs this many unique samples for a coordinate of its own.
_MIN_LEVEL_SAMPLES = 5
# With fewer such levels, equal distances are nearly as good as any others.
_MIN_LEVEL_COUNT = 4
# The prior on a level's effect is worth this many samples at 0.
_PRIOR_SAMPLE_COUNT = 3
# The relative residual at which the least-squares solver stops.
_SOLVER_RTOL = 1e-10


def select_frequent_levels(X: Samples, columns: list[int]) -> ColumnLevels:
    """Return the frequent levels of each of ``columns`` that has enough of them."""
    selected = []
    for column in columns:
        counts = Counter(list_labels(as_dense(X[:, [column]])))
        levels = [level for level, n in counts.items() if n >= _MIN_LEVEL_SAMPLES]
        if len(levels) >= _MIN_LEVEL_COUNT:
            selected.append((column, sorted(levels, key=repr)))
    return selected


def estimate_level_effects(
    data: TuningData, levels: ColumnLevels, covariates: Array
) -> Array:
    """Return each level's shrunken effect on y, with unit variance in each column.

    The effects are coefficients of a ridge regression on the levels' indicators and on
    ``covariates``, of shape (n_samples, n_covariates). Several targets are summed with
    unequal weights, since the indicators of classes have a constant sum.
    """
    X_levels = data.X[:, [column for column, _ in levels]]
    basis = LevelBasis(X_levels, list(enumerate(labels for _, labels in levels)))
    n_levels, indices = basis.n_levels, basis.indices
    indptr = np.arange(0, indices.size + 1, len(levels))
    indicators = sparse.csr_array(
        (np.ones(indices.size), indices.ravel(), indptr), (len(indices), n_levels + 1)
    )[:, :-1]
    design = sparse.hstack([indicators, covariates, np.ones((len(indices), 1))])
    roots = np.sqrt(data.weights / data.weights.mean())
    y = data.y @ np.arange(1, data.y.shape[1] + 1)
    coef = lsqr(
        sparse.diags_array(roots) @ design,
        roots * y / (abs(y).max() or 1),
        damp=_PRIOR_SAMPLE_COUNT**0.5,
        atol=_SOLVER_RTOL,
        btol=_SOLVER_RTOL,
    )[0]
    scales = np.append(coef[:n_levels], 0)[indices].std(axis=0)
    level_counts = [len(labels) for _, labels in levels]
    return coef[:n_levels] / np.where(scales > 0, scales, 1).repeat(level_counts)
