"""Prediction at samples that lack a feature which was complete in training.

The kernel cannot read such a sample, so it is completed several times with the values
of its nearest stored samples (hot-deck multiple imputation), and the predictions are
pooled by the law of total variance (Rubin's rules).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, logsumexp
from sklearn.metrics.pairwise import nan_euclidean_distances

from .._data.cells import replace_labels
from .._data.column_statistics import compute_column_scales
from .._data.labels import expand_binary_scores
from .._data.missing import find_missing_cells
from .._data.samples import as_dense, narrow_dtype
from .._linalg.tiling import make_slices
from .._runtime.validation_lock import VALIDATION_LOCK
from .._typing import Array, Samples

#: Reduces outputs of shape (n_samples, n_imputations, ...) over the imputations.
type Pooling = Callable[[Array], Array]

_N_IMPUTATIONS = 32
_MAX_DONORS = 2000
# Standardized distances that agree to this many decimals are ties.
_DISTANCE_DECIMALS = 5
# The number of incomplete samples whose imputations are held at once.
_CHUNK_SAMPLES = 256


def pool_means(outputs: Array) -> Array:
    """Return the mean output."""
    return outputs.mean(axis=1)


def pool_logits(logits: Array) -> Array:
    """Return logits of the mean probabilities. A single column is a log odds."""
    n_samples, n_imputations, n_columns = logits.shape
    scores = expand_binary_scores(logits.reshape(-1, n_columns))
    log_proba = log_softmax(scores, axis=1).reshape(n_samples, n_imputations, -1)
    pooled = logsumexp(log_proba, axis=1) - np.log(n_imputations)
    return np.diff(pooled) if n_columns == 1 else pooled


def pool_widths(outputs: Array, n_stds: float = 1.0) -> Array:
    """Pool (mean, half-width) pairs on the last axis, for ± ``n_stds`` deviations."""
    means, widths = np.moveaxis(outputs, -1, 0)
    squares = np.square(widths).mean(axis=1) + n_stds**2 * means.var(axis=1)
    return np.stack([means.mean(axis=1), np.sqrt(squares)], axis=-1)


class HotDeck:
    """The donors from which missing values are drawn.

    Parameters
    ----------
    centers : samples of shape (n_centers, n_features)
        Training samples that the model stores.
    """

    def __init__(self, centers: Samples) -> None:
        # Shuffled, so that ties between equally near donors are broken at random.
        order = np.random.default_rng(0).permutation(centers.shape[0])
        self._donors = as_dense(centers[order[:_MAX_DONORS]])
        X_numeric = replace_labels(self._donors)
        self._origins, self._scales = np.zeros((2, X_numeric.shape[1]))
        for index, column in enumerate(X_numeric.T):
            observed = column[~np.isnan(column)]
            values = observed[:, None] if len(observed) else np.zeros((1, 1))
            self._origins[index] = np.median(values)
            self._scales[index] = compute_column_scales(values, np.ones(len(values)))[0]
        self._standardized = self._standardize_samples(self._donors)

    def impute_samples(self, X: Array, columns: list[int]) -> Array:
        """Return completions of X, of shape (n_samples, n_imputations, n_features)."""
        with VALIDATION_LOCK:
            distances = nan_euclidean_distances(
                self._standardize_samples(X), self._standardized
            )
        # Rounded, so that round-off cannot break ties. NaN, for no overlap, sorts last.
        order = distances.round(_DISTANCE_DECIMALS).argsort(axis=1, kind="stable")
        donors = self._donors[order[:, :_N_IMPUTATIONS]]
        is_imputed = np.zeros(X.shape, bool)
        is_imputed[:, columns] = find_missing_cells(X[:, columns])
        return narrow_dtype(np.where(is_imputed[:, None], donors, X[:, None]))

    def _standardize_samples(self, X: Array) -> Array:
        return (replace_labels(X) - self._origins) / self._scales


class Queries(NamedTuple):
    """Validated samples to predict at, and the donors that can complete them.

    Attributes
    ----------
    X : samples of shape (n_samples, n_features)
        The samples.
    columns : list of int
        The columns in which X has NaN that the model cannot read.
    hot_deck : HotDeck or None
        The donors, if there are such columns.
    """

    X: Samples
    columns: list[int]
    hot_deck: HotDeck | None

    def evaluate_function(
        self, function: Callable[[Samples], Array], pool: Pooling = pool_means
    ) -> Array:
        """Return ``function(X)``, pooled over the imputations of incomplete samples."""
        if self.hot_deck is None:
            return function(self.X)
        complete, incomplete = self._split_rows()
        results = [function(self.X[complete])] if len(complete) else []
        for chunk in make_slices(len(incomplete), _CHUNK_SAMPLES):
            X_chunk = self.X[incomplete[chunk]]
            imputed = self.hot_deck.impute_samples(X_chunk, self.columns)
            outputs = function(imputed.reshape(-1, imputed.shape[-1]))
            outputs = outputs.reshape(*imputed.shape[:2], *outputs.shape[1:])
            results.append(pool(outputs))
        return np.concatenate(results)[np.append(complete, incomplete).argsort()]

    def expand_samples(self) -> tuple[Samples, Array]:
        """Return all distinct completions, and each sample's indices among them.

        The indices have shape (n_samples, n_imputations).
        """
        if self.hot_deck is None:
            return self.X, np.arange(self.X.shape[0])[:, None]
        complete, incomplete = self._split_rows()
        imputed = self.hot_deck.impute_samples(self.X[incomplete], self.columns)
        stacked = imputed.reshape(-1, imputed.shape[-1])
        indices = np.empty((len(self.X), imputed.shape[1]), np.intp)
        indices[complete] = np.arange(len(complete))[:, None]
        indices[incomplete] = np.arange(len(stacked)).reshape(len(incomplete), -1)
        indices[incomplete] += len(complete)
        return np.concatenate([self.X[complete], stacked]), indices

    def _split_rows(self) -> tuple[Array, Array]:
        is_incomplete = find_missing_cells(self.X[:, self.columns]).any(axis=1)
        return np.flatnonzero(~is_incomplete), np.flatnonzero(is_incomplete)


def pool_covariance(covariance: Array, means: Array, indices: Array) -> Array:
    """Return the covariance between samples whose imputations are independent.

    ``covariance`` (n, n, n_targets) and ``means`` (n, n_targets) belong to the
    completions of `Queries.expand_samples`, and ``indices`` is its second result.
    """
    row_means = np.stack([covariance[row].mean(axis=0) for row in indices])
    pooled = np.stack([row_means[:, row].mean(axis=1) for row in indices])
    diagonal = np.arange(len(indices))
    variances = covariance[indices, indices].mean(axis=1) + means[indices].var(axis=1)
    pooled[diagonal, diagonal] = variances
    return pooled
