"""The blocks on which a large data set with two features is scored."""

import numpy as np

from skrkhs._data.replicates import ReplicateError
from skrkhs._planning.tuning import plan_final_blocks
from skrkhs.kernels import Matern
from skrkhs.tuning.blocks import TuningData, partition_samples


def test_planar_blocks_are_local_and_represent_every_region(rng):
    X = rng.random((60_000, 2))
    zeros, ones = np.zeros((len(X), 1)), np.ones(len(X))
    data = TuningData(X, zeros, ReplicateError(zeros, 0 * ones), ones, zeros, None)
    finest_layout = plan_final_blocks(Matern(), X, has_splits=False)[0]
    blocks = partition_samples(data, Matern(), [finest_layout], seed=0)
    assert max(np.ptp(X[block.indices], axis=0).max() for block in blocks) < 0.1
    indices = np.concatenate([block.indices for block in blocks])
    counts, _, _ = np.histogram2d(*X[indices].T, bins=4)
    assert counts.min() > 0.8 * counts.mean()
