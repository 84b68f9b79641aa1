"""Weighted random subsamples, drawn alike in memory and on a Dask cluster."""

import numpy as np

from .._runtime.distributed import Partitions
from .._typing import Array, Samples
from .deduplicated import DeduplicatedDataset

type RandomGenerator = np.random.RandomState | np.random.Generator


def draw_seed(rng: RandomGenerator) -> int:
    """Return a seed for `make_generator`."""
    return int(2**53 * rng.random())


def make_generator(seed: int, offset: int = 0) -> np.random.Generator:
    """Return the generator of ``seed``, advanced by ``offset`` uniform draws."""
    return np.random.Generator(np.random.PCG64(seed).advance(offset))


def draw_sampling_keys(
    weights: Array, mean_weight: float, rng: np.random.Generator
) -> Array:
    """Return random keys ``u / (w + mean_weight)``; a subsample takes the smallest."""
    return rng.random(len(weights)) / (weights + mean_weight)


def draw_subsample(weights: Array, size: int, rng: RandomGenerator) -> Array:
    """Return the sorted indices of at most ``size`` samples of positive weight.

    Sampling is without replacement, by sequential Poisson sampling: a heavier sample
    is more likely to be drawn, and a very heavy one is certain to be.
    """
    candidates = np.flatnonzero(weights)
    if len(candidates) <= size:
        return candidates
    positive = weights if len(candidates) == len(weights) else weights[candidates]
    generator = make_generator(draw_seed(rng))
    if np.ptp(positive) == 0:
        selected = generator.choice(len(candidates), size, replace=False)
    else:
        keys = draw_sampling_keys(positive, positive.mean(), generator)
        selected = keys.argpartition(size)[:size]
    return np.sort(candidates[selected])


def has_frequent_duplicates(X: Samples, weights: Array, size: int) -> bool:
    """Return whether a random subsample of ``size`` samples contains duplicates."""
    if isinstance(X, Partitions):  # samples on a cluster are never merged
        return False
    indices = draw_subsample(weights, size, np.random.default_rng(0))
    subsample_weights = np.zeros(len(weights))
    subsample_weights[indices] = weights[indices]
    return DeduplicatedDataset(X, subsample_weights).has_duplicates


def draw_unique_subsample(
    X: Samples, weights: Array, size: int, rng: RandomGenerator
) -> Array:
    """Return the sorted indices of at most ``size`` unique samples, with duplicates."""
    if (unique := _merge_frequent_duplicates(X, weights, size)) is None:
        return draw_subsample(weights, size, rng)
    is_selected = np.zeros(unique.n_unique, bool)
    is_selected[draw_subsample(unique.weights, size, rng)] = True
    return unique.nonzero_weight_indices[is_selected[unique.inverse_indices]]


def estimate_inclusion_probabilities(X: Samples, weights: Array, size: int) -> Array:
    """Return the probability that `draw_unique_subsample` selects each sample."""
    probabilities = np.zeros(len(weights))
    if (unique := _merge_frequent_duplicates(X, weights, size)) is None:
        probabilities[weights > 0] = _compute_probabilities(weights[weights > 0], size)
    else:
        merged = _compute_probabilities(unique.weights, size)
        probabilities[unique.nonzero_weight_indices] = merged[unique.inverse_indices]
    return probabilities


def _merge_frequent_duplicates(
    X: Samples, weights: Array, size: int
) -> DeduplicatedDataset | None:
    """Return the unique samples, or None where duplicates are too rare to sort for."""
    is_small = np.count_nonzero(weights) <= size
    if is_small or not has_frequent_duplicates(X, weights, size):
        return None
    return DeduplicatedDataset(X, weights)


def _compute_probabilities(weights: Array, size: int) -> Array:
    """Return min(1, t (w + mean w)), for the t at which they sum to ``size``."""
    if len(weights) <= size:
        return np.ones(len(weights))
    rates = weights + weights.mean()
    # Each count of certain samples gives a t, of which the largest is the solution.
    remaining_sums = np.sort(rates).cumsum()[::-1][:size]
    return (rates * np.max((size - np.arange(size)) / remaining_sums)).clip(max=1)
