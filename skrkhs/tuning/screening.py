"""Forward selection of the few features that matter among very many."""

import numpy as np
from scipy.special import chdtri
lazy from scipy.stats import rankdata

from .._data.samples import as_dense
from .._typing import EPS, Array, Samples

# Each feature enters through polynomials of its rank, up to this degree.
_DEGREE = 3
# The probability that a step selects some feature although none has an effect.
_FALSE_SELECTION_PROBABILITY = 0.1
# A signal in more features than this is not sparse.
_MAX_SELECTED_FEATURES = 20
# The most samples that are screened, and the most entries of X in all.
_MAX_SAMPLES, _MAX_ENTRIES = 1500, 4_000_000


def select_sparse_features(X: Samples, y: Array) -> list[int]:
    """Return the features with significant additive effects, or none if too many.

    This is group orthogonal matching pursuit. Each step adds the feature whose basis
    explains most of the residual, if that passes a Bonferroni-corrected χ² test.
    """
    n_samples, n_features = min(len(y), _MAX_SAMPLES), X.shape[1]
    if n_samples * n_features > _MAX_ENTRIES or n_samples <= 2 * _DEGREE:
        return []
    rows = np.random.default_rng(0).permutation(len(y))[:n_samples]
    bases = _build_rank_bases(as_dense(X[rows]))
    y = y[rows]
    y = y - y.mean(axis=0)
    y /= np.where(y.any(axis=0), abs(y).max(axis=0), 1)
    threshold = chdtri(_DEGREE * y.shape[1], _FALSE_SELECTION_PROBABILITY / n_features)
    selected: list[int] = []
    residuals = y
    while len(selected) <= _MAX_SELECTED_FEATURES:
        dof = n_samples - 1 - _DEGREE * len(selected)
        variances = np.sum(residuals**2, axis=0) / max(dof, 1) + EPS
        statistics = np.sum((bases @ residuals) ** 2 / variances, axis=(1, 2))
        if statistics.max() < threshold:
            return sorted(selected)
        selected.append(int(statistics.argmax()))
        design = bases[selected].reshape(-1, n_samples).T
        residuals = y - design @ np.linalg.lstsq(design, y)[0]
    return []


def _build_rank_bases(X: Array) -> Array:
    """Return centered orthonormal bases, of shape (n_features, degree, n_samples)."""
    ranks = rankdata(X.T, axis=1) / len(X) - 0.5
    bases = np.empty((X.shape[1], _DEGREE, len(X)))
    powers = np.ones(ranks.shape)
    for degree in range(_DEGREE):  # Gram-Schmidt
        powers *= ranks
        basis = powers - powers.mean(axis=1, keepdims=True)
        for previous in bases[:, :degree].swapaxes(0, 1):
            basis -= np.vecdot(basis, previous)[:, None] * previous
        norms = np.linalg.norm(basis, axis=1, keepdims=True)
        # A feature with few levels has no polynomials of a higher degree.
        bases[:, degree] = basis / np.where(norms > EPS**0.5, norms, np.inf)
    return bases
