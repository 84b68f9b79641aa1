"""A short description of a learned kernel, with the features that each term uses."""

import copy
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import numpy as np

from .._data.samples import as_dense
from .._runtime import backend
from .._typing import Array, Samples
from .algebra import Constant, Product, Sum
from .base import Kernel
from .imputed import Imputed
from .mapped import Mapped
from .parameters import get_operands, iter_subkernels

# With more features, a summary would take a noticeable part of a sparse fit's time.
_MAX_FEATURES = 2000
# Features are ranked on this many samples, if there are at most this many of them.
_N_SAMPLES, _MAX_RANKED_FEATURES = 16, 100
# A feature that is constant on those is ranked on this many samples.
_N_POOL_SAMPLES = 2000
# A term is listed if its fraction of the variance does not round to 0.
_MIN_VARIANCE_FRACTION = 5e-4
# A term lists at most this many features, each with this fraction of the top effect.
_MAX_LISTED_FEATURES, _MIN_RELATIVE_EFFECT = 6, 0.02


class _Replacements(NamedTuple):
    """Another value for each entry of the samples, and a weight for each feature."""

    values: Array
    weights: Array


def attach_summary(kernel: Kernel, X: Samples, names: Sequence[str] | None) -> None:
    """Make ``str(kernel)`` list its terms, until one of its parameters changes.

    Each line has a term's fraction of the prior variance over the samples X, its
    kernel families, and the features that change it most.
    """
    if X.shape[1] > _MAX_FEATURES:
        return
    rng, n_samples = np.random.default_rng(0), X.shape[0]
    is_ranked = X.shape[1] <= _MAX_RANKED_FEATURES
    pool_size = min(n_samples, _N_POOL_SAMPLES if is_ranked else _N_SAMPLES)
    indices = np.sort(rng.choice(n_samples, pool_size, replace=False))
    pool = as_dense(backend.to_numpy(backend.take(X, indices)))
    pool = rng.permutation(pool)
    X, replacements = pool[:_N_SAMPLES], _select_replacements(pool)
    if names is None:
        names = [f"x{column}" for column in range(X.shape[1])]
    rows = [
        (
            _compute_variance(term, X),
            _format_families(term),
            _format_features(term, X, replacements, names),
        )
        for term in _expand_terms(kernel)
    ]
    total = sum(variance for variance, _, _ in rows) or 1
    min_variance = min(_MIN_VARIANCE_FRACTION * total, max(rows)[0])
    rows = [row for row in rows if row[0] >= min_variance]
    width = max(len(families) for _, families, _ in rows)
    lines = [
        f"{variance / total:6.1%}  {families:{width}}  on {features}"
        for variance, families, features in sorted(rows, reverse=True)
    ]
    kernel.set_summary("\n".join(lines))


def _select_replacements(pool: Array) -> _Replacements:
    """Return values to substitute in the first `_N_SAMPLES` samples of ``pool``.

    They come from the same samples, unless a feature is constant there, as a rare
    indicator is. It then takes another value from the pool, weighted by the
    probability that two samples differ in it.
    """
    values = np.roll(pool[:_N_SAMPLES], 1, axis=0)
    is_different = pool != pool[0]
    is_constant = ~is_different[:_N_SAMPLES].any(axis=0)
    columns = np.flatnonzero(is_constant)
    values[:, columns] = pool[is_different.argmax(axis=0)[columns], columns]
    frequencies = is_different.mean(axis=0)
    weights = np.where(is_constant, 2 * frequencies * (1 - frequencies), 1)
    return _Replacements(values, weights)


def _expand_terms(kernel: Kernel) -> list[Kernel]:
    """Return kernels whose sum is ``kernel``, by the distributive law."""
    if isinstance(kernel, Sum):
        return [term for part in kernel.list_terms() for term in _expand_terms(part)]
    if isinstance(kernel, Product):
        factors = product(_expand_terms(kernel.k1), _expand_terms(kernel.k2))
        return [Product(left, right) for left, right in factors]
    if not isinstance(kernel, Mapped | Imputed):
        return [kernel]
    terms = []
    for operand in _expand_terms(kernel.kernel):
        terms.append(copy.copy(kernel))
        terms[-1].kernel = operand
    return terms


def _compute_variance(term: Kernel, X: Array) -> float:
    """Return the expected variance over X of a process with this covariance."""
    A = term.prepare_inputs(X)
    K = term.compute_block(A, A)
    return max(float(K.diagonal().mean() - K.mean()), 0)


def _format_families(term: Kernel) -> str:
    return " × ".join(
        type(part).__name__
        for part in iter_subkernels(term)
        if not (get_operands(part) or isinstance(part, Constant))
    )


def _format_features(
    term: Kernel, X: Array, replacements: _Replacements, names: Sequence[str]
) -> str:
    """Return the feature names in descending order of their effect on a term."""
    n_features = X.shape[1]
    if n_features > _MAX_RANKED_FEATURES:
        return f"{len(term.get_active_columns(n_features))} features"
    effects = replacements.weights * _compute_effects(term, X, replacements.values)
    order = np.argsort(-effects, kind="stable")
    relevant = order[effects[order] >= _MIN_RELATIVE_EFFECT * effects.max()]
    text = ", ".join(str(names[column]) for column in relevant[:_MAX_LISTED_FEATURES])
    n_unlisted = len(relevant) - _MAX_LISTED_FEATURES
    return f"{text} and {n_unlisted} more" if n_unlisted > 0 else text


def _compute_effects(term: Kernel, X: Array, X_other: Array) -> Array:
    """Return E ‖k(x, ·) − k(x′, ·)‖², where x′ has one feature from ``X_other``."""
    n_samples, n_features = X.shape
    is_replaced = np.eye(n_features, dtype=bool)[:, None]
    replaced = np.where(is_replaced, X_other, X)
    A = term.prepare_inputs(X)
    B = term.prepare_inputs(replaced.reshape(-1, n_features), A)
    block = term.compute_block(B, A).reshape(n_features, n_samples, n_samples)
    diagonals = term.compute_diagonal(B).reshape(n_features, n_samples)
    diagonals = diagonals + term.compute_diagonal(A)
    return (diagonals - 2 * block.diagonal(axis1=1, axis2=2)).mean(axis=1).clip(0)
