"""The samples on which a criterion is computed, and their partition into blocks."""

import math
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial import KDTree

from .._data.replicates import ReplicateError
from .._planning.tuning import BlockLayout
from .._runtime import backend
from .._typing import Array, Samples
from ..kernels.base import Kernel
from ..kernels.capabilities import Coordinates, require_capability

#: Relative singular values of the trend basis below this count as zero.
TREND_RANK_RTOL = 1e-8
# Samples with a higher leverage on the trend are required for its full rank.
_MAX_TREND_LEVERAGE = 1 - 1e-9
# Relative distances are rounded, so that ties keep their order in any units.
_DISTANCE_DECIMALS = 11


class Split(NamedTuple):
    """The indices of the samples that a fit omits, and of those that test it."""

    left_out: Array
    test: Array


class TuningData(NamedTuple):
    """The ridge problem on the unique samples.

    Attributes
    ----------
    X : array of shape (n_samples, n_features)
        The unique samples.
    y : ndarray of shape (n_samples, n_targets)
        The mean target over the duplicates of each.
    replicate_error : ReplicateError
        The sum of squares within those duplicates.
    weights : ndarray of shape (n_samples,)
        Their total weight.
    trend_basis : ndarray of shape (n_samples, n_trend_functions)
        The values of the unpenalized functions.
    splits : list of Split or None
        The cross-validation splits.
    is_binary : bool
        Whether each target takes at most two values.
    noise_variance : float or None
        The noise variance σ² α at unit weight, if it is known. There is one target.
    is_test : ndarray of shape (n_samples,), or None
        The samples whose leave-one-out errors count, or None for all.
    """

    X: Samples
    y: Array
    replicate_error: ReplicateError
    weights: Array
    trend_basis: Array
    splits: list[Split] | None
    is_binary: bool = False
    noise_variance: Any = None
    is_test: Array | None = None

    @property
    def n_samples(self) -> int:
        """The number of unique samples."""
        return len(self.weights)

    def take_samples(self, indices: Array) -> TuningData:
        """Return the data for some samples, without splits."""
        return TuningData(
            self.X[indices],
            self.y[indices],
            self.replicate_error.take_samples(indices),
            self.weights[indices],
            self.trend_basis[indices],
            None,
            self.is_binary,
            is_test=None if self.is_test is None else self.is_test[indices],
        )

    def take_targets(self, targets: slice | Array) -> TuningData:
        """Return the data for some columns of y."""
        replicate_error = self.replicate_error.take_targets(targets)
        return self._replace(y=self.y[:, targets], replicate_error=replicate_error)

    def scale_targets(self, scales: Array | float) -> TuningData:
        """Return the data with y divided by ``scales``."""
        squares = self.replicate_error.squares / scales / scales  # avoids overflow
        replicate_error = self.replicate_error._replace(squares=squares)
        data = self._replace(y=self.y / scales, replicate_error=replicate_error)
        if self.noise_variance is None:
            return data
        return data._replace(noise_variance=self.noise_variance / scales / scales)


class PseudoObservations(NamedTuple):
    """The last rows of a block, which hold sufficient statistics of other samples.

    Attributes
    ----------
    n_rows : int
        The number of such rows. They are never left out.
    log_weight_sum : float
        Σ log w over the samples that they represent, which replaces their own in the
        likelihood's normalizing constant.
    """

    n_rows: int
    log_weight_sum: float


class SampleBlock:
    """A subset of the samples, as an independent ridge problem.

    Parameters
    ----------
    data : TuningData
        All samples, with trend basis U and diagonal weight matrix W.
    indices : ndarray of shape (n_samples,), default=None
        The samples in the block. By default it has all of them.
    pseudo_observations : PseudoObservations, default=None
        Describes the block's last rows, if they are not samples.

    Attributes
    ----------
    indices : ndarray of shape (n_samples,)
        The sorted indices into ``data``.
    sqrt_weights : ndarray of shape (n_samples, 1)
        The diagonal of √W.
    Q : ndarray of shape (n_samples, rank)
        An orthonormal basis of √W U, from its SVD.
    log_det_offset : float
        log det UᵀWU − log det W, a constant of the restricted likelihood.
    dof : int
        The residual degrees of freedom, n_samples − rank.
    is_removable : ndarray of shape (n_samples,)
        Whether each sample is to be left out, which must not reduce the rank of U.
    splits : list of Split or None
        The splits that test samples of this block, as indices into the block.
    """

    def __init__(
        self,
        data: TuningData,
        indices: Array | None = None,
        pseudo_observations: PseudoObservations | None = None,
    ) -> None:
        indices = np.arange(data.n_samples) if indices is None else np.sort(indices)
        self.indices = indices
        self.y = data.y[indices]
        self.replicate_error = data.replicate_error.take_samples(indices)
        self.noise_variance = data.noise_variance
        self.weights = data.weights[indices]
        self.sqrt_weights = np.sqrt(self.weights)[:, None]

        weighted_basis = self.sqrt_weights * data.trend_basis[indices]
        Q, singular_values, _ = np.linalg.svd(weighted_basis, full_matrices=False)
        is_nonzero = singular_values > TREND_RANK_RTOL * singular_values.max(initial=0)
        self.Q = Q[:, is_nonzero]
        self.dof = len(indices) - self.Q.shape[1]

        n_pseudo, log_weight_sum = pseudo_observations or (0, 0.0)
        n_observed = len(indices) - n_pseudo
        log_weight_sum += np.log(self.weights[:n_observed]).sum()
        trend_log_det = 2 * np.log(singular_values[is_nonzero]).sum()
        self.log_det_offset = trend_log_det - log_weight_sum
        self.is_removable = np.sum(self.Q**2, axis=1) < _MAX_TREND_LEVERAGE
        self.is_removable[n_observed:] = False
        if data.is_test is not None:
            self.is_removable &= data.is_test[indices]
        self.splits = None if data.splits is None else self._restrict_splits(data)

    def __len__(self) -> int:
        return len(self.indices)

    def can_remove(self, indices: Array) -> bool:
        """Return whether U keeps its rank without all of the indexed samples."""
        Q = self.Q[indices]
        return bool((np.linalg.eigvalsh(Q.T @ Q) < _MAX_TREND_LEVERAGE).all())

    def _restrict_splits(self, data: TuningData) -> list[Split]:
        to_block = np.full(data.n_samples, -1)
        to_block[self.indices] = np.arange(len(self))
        splits = []
        for split in data.splits or ():
            left_out, test = to_block[split.left_out], to_block[split.test]
            left_out, test = left_out[left_out >= 0], test[test >= 0]
            if len(test) and len(left_out) < len(self):
                splits.append(Split(left_out, test))
        return splits


def partition_samples(
    data: TuningData, kernel: Kernel, layouts: list[BlockLayout], seed: int
) -> list[SampleBlock]:
    """Return the blocks of all ``layouts``, each of which is drawn independently."""
    blocks = []
    for level, layout in enumerate(layouts):
        rng = np.random.default_rng(seed + level)
        draw_blocks = _draw_stratified_blocks if layout.is_stratified else _draw_blocks
        blocks += draw_blocks(data, kernel, layout, rng)
    return blocks


def _draw_stratified_blocks(
    data: TuningData, kernel: Kernel, layout: BlockLayout, rng: np.random.Generator
) -> list[SampleBlock]:
    """Return the nearest neighbors of centers that are evenly spaced in k-d order."""
    candidates = rng.permutation(data.n_samples)[: layout.n_candidates]
    inputs = kernel.prepare_inputs(data.X[candidates])
    points = require_capability(kernel, Coordinates, inputs).compute_coordinates(inputs)
    block_size = min(layout.block_size, len(candidates))
    n_blocks = math.ceil(min(layout.n_samples, len(candidates)) / block_size)
    tree = KDTree(points, leafsize=block_size, balanced_tree=False)
    positions = (np.arange(n_blocks) + rng.random()) * len(points) / n_blocks
    _, neighbors = tree.query(points[tree.indices[positions.astype(int)]], block_size)
    return [SampleBlock(data, candidates[indices]) for indices in neighbors]


def _draw_blocks(
    data: TuningData, kernel: Kernel, layout: BlockLayout, rng: np.random.Generator
) -> list[SampleBlock]:
    """Return disjoint blocks: the nearest neighbors of random centers.

    The metric is the kernel's, d(x, c)² = k(x, x) − 2 k(x, c) + k(c, c). With splits
    the blocks are random instead, since a neighborhood could lie within one fold.
    """
    if data.n_samples <= layout.block_size:
        return [SampleBlock(data)]
    n_samples = min(layout.n_samples, data.n_samples)
    permutation = rng.permutation(data.n_samples)
    n_blocks = math.ceil(n_samples / layout.block_size)
    random_blocks = np.array_split(permutation[:n_samples], n_blocks)
    if data.splits is not None:
        return [SampleBlock(data, indices) for indices in random_blocks]

    candidates = np.sort(permutation[: layout.n_candidates])
    inputs = kernel.prepare_inputs(backend.take(data.X, candidates))
    diagonal = kernel.compute_diagonal(inputs)
    distance_scale = abs(diagonal).max() or 1
    remaining, blocks = np.arange(len(candidates)), []
    for block_size in map(len, random_blocks):
        center = inputs[rng.choice(remaining, 1)]
        similarities = backend.to_numpy(kernel.compute_block(center, inputs[remaining]))
        distances = (diagonal[remaining] - 2 * similarities[0]) / distance_scale
        order = distances.round(_DISTANCE_DECIMALS).argsort(kind="stable")
        nearest, remaining = np.split(remaining[order], [block_size])
        blocks.append(SampleBlock(data, candidates[nearest]))
        remaining.sort()
    return blocks
