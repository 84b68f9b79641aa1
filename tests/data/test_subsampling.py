"""Weighted random subsamples."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skrkhs._data.subsampling import (
    draw_unique_subsample,
    estimate_inclusion_probabilities,
)


@pytest.mark.parametrize("n_unique", [60, 200])
def test_inclusion_probabilities_match_the_frequencies(rng, n_unique):
    X = (np.arange(200.0) % n_unique)[:, None]
    weights = rng.choice([0.0, 1, 5], len(X))
    weights[0] = 500
    counts = np.zeros(len(X))
    for _ in range(400):
        counts[draw_unique_subsample(X, weights, 40, rng)] += 1
    probabilities = estimate_inclusion_probabilities(X, weights, 40)
    assert probabilities[0] == 1
    assert_allclose(probabilities, counts / 400, atol=0.1)
