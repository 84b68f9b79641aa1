"""Feature importances of a fitted function, from a subsample of its inputs."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from .._data.column_statistics import compute_column_scales
from .._data.samples import as_dense
from .._data.trend import FittedTrend
from .._typing import Array, Samples
from ..expansions import Expansion

_MAX_SAMPLES = 256
# The most entries of a subsample, which bounds its size for wide data.
_MAX_ELEMENTS = 2**21
# With more features than this, one gradient replaces a prediction for each feature.
_MAX_PERMUTED_FEATURES = 50
# More outputs than this are replaced by random combinations, which keep the variance.
_MAX_OUTPUTS = 8


def compute_importances(
    terms: Sequence[Expansion], trend: FittedTrend | None, samples: Samples
) -> Array:
    """Return each feature's total effect on the variance, normalized to a sum of 1.

    The function f is the sum of ``terms`` and the trend. An effect is
    E (f(x) − f(x′))² / 2, where x′ has that feature from another sample (Jansen's
    estimator). For wide numeric data it is the linearization, E (∂f/∂xⱼ)² Var xⱼ.
    """
    rng, n_features = np.random.default_rng(0), samples.shape[1]
    size = min(_MAX_SAMPLES, max(_MAX_ELEMENTS // n_features, 2))
    X = as_dense(samples[rng.permutation(samples.shape[0])[:size]])
    n_outputs = terms[0].n_outputs
    slopes = np.zeros((n_features, n_outputs))
    if trend is not None:
        slopes[trend.spec.columns] = trend.slopes
    if n_outputs > _MAX_OUTPUTS:
        combinations = rng.choice([-1.0, 1.0], (n_outputs, _MAX_OUTPUTS))
        terms = [term.combine_outputs(combinations) for term in terms]
        slopes = slopes @ combinations

    effects = np.full(n_features, np.nan)
    if n_features > _MAX_PERMUTED_FEATURES and X.dtype != object:
        with suppress(NotImplementedError):  # the kernel has no gradient
            gradient = sum((term.compute_gradient(X) for term in terms), slopes)
            scales = compute_column_scales(np.nan_to_num(X), np.ones(len(X)))
            scales[np.isinf(scales)] = 0
            effects = np.square(gradient * scales[:, None]).sum(axis=2).mean(axis=0)
    baseline = np.sum([term(X) for term in terms], axis=0)
    for column in np.flatnonzero(np.isnan(effects)):
        permuted = X.copy()
        permuted[:, column] = np.roll(X[:, column], 1)
        changes = sum((term(permuted) for term in terms), -baseline)
        if slopes[column].any():
            shifts = (permuted[:, column] - X[:, column]).astype(np.float64)
            changes += np.outer(shifts, slopes[column])
        effects[column] = np.square(changes).sum(axis=1).mean() / 2
    total = effects.sum()
    return effects / total if total > 0 else np.full(n_features, 1 / n_features)
