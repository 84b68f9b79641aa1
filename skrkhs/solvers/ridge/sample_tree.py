"""A k-d tree whose nodes summarize the samples at every scale.

A node stands for its samples as one observation: at its most central sample, with their
total weight. A cut, a set of nodes that partitions the samples, then approximates all
the data. As in a Barnes-Hut summation, a query's cut has larger nodes further from it.
"""

from typing import NamedTuple

import numpy as np

from ..._compiled.tree_cut import select_nodes
from ..._linalg.tiling import make_slices
from ..._runtime.threads import run_tasks
from ..._runtime.workload import declare_workload
from ..._typing import EPS, Array
from ...operators import KernelOperator

# Nearer samples start to screen a node at this signal-to-noise ratio.
_SCREENING_RATIO = 0.3
# A node's least noise variance, relative to k(x, x). It keeps Cholesky pivots positive.
_MIN_RELATIVE_NOISE = 1024 * EPS
# The pairs of samples whose kernel values are read from the diagonal of one block.
_PAIRS_PER_BLOCK = 96
#: The most memory, in vectors of length n_samples: fixed, and for each coordinate.
N_FIXED_COLUMNS, N_COLUMNS_PER_COORDINATE = 28, 7


class Refinement(NamedTuple):
    """How a cut distributes its nodes over the scales.

    A node's signal-to-noise ratio is the semivariance of f within it, over the noise
    variance of its mean.

    Attributes
    ----------
    screening_exponent : float
        The gain from splitting a node falls with this power of its ratio.
    resolved_ratio : float
        Within a node of a lower ratio, nearer samples get no finer nodes.
    """

    screening_exponent: float
    resolved_ratio: float


#: From rough kernels, where the nearest samples screen the others, to smooth ones.
REFINEMENTS = Refinement(0.7, 0), Refinement(0.3, 10), Refinement(0.15, 1000)


class SampleTree:
    """A balanced binary tree, in which the children of node i are 2i and 2i + 1.

    The root is node 1. Node 0 has no samples, and pads a cut.

    Parameters
    ----------
    operator : KernelOperator
        The Gram matrix of the samples.
    coordinates : ndarray of shape (n_samples, n_coordinates)
        Their coordinates under its kernel.
    weights : ndarray of shape (n_samples,)
        Their weights.
    alpha : float
        The noise variance at unit weight.

    Attributes
    ----------
    representatives : ndarray of shape (n_nodes,)
        The index of the sample nearest to each node's centroid.
    weights : ndarray of shape (n_nodes,)
        Each node's total weight, up to what the rounding error of K can resolve.
    leaves : ndarray of shape (n_samples,)
        The deepest node of each sample.
    """

    def __init__(
        self, operator: KernelOperator, coordinates: Array, weights: Array, alpha: float
    ) -> None:
        n_samples, n_coordinates = coordinates.shape
        depth = (n_samples - 1).bit_length()
        self.representatives = np.zeros(2 ** (depth + 1), np.int64)
        self.weights = np.zeros(2 ** (depth + 1))
        self._boxes = np.zeros((2**depth, 2, n_coordinates))
        order, points = np.arange(n_samples), np.ascontiguousarray(coordinates.T)
        for level in range(depth):
            permutation = self._build_level(level, order, points, weights[order])
            order, points = order[permutation], points.take(permutation, axis=1)

        sizes = np.diff(_compute_node_bounds(n_samples, depth))
        self.leaves = np.empty(n_samples, np.int64)
        self.leaves[order] = 2**depth + np.flatnonzero(sizes)
        self.representatives[self.leaves] = np.arange(n_samples)
        self.weights[self.leaves] = weights
        self._is_parent = (self.weights.reshape(-1, 2) > 0).all(axis=1)
        self._signal_ratios = self._compute_signal_ratios(operator, alpha)
        min_noise = _MIN_RELATIVE_NOISE * operator.diagonal[self.representatives]
        self.weights /= np.maximum(1, self.weights * min_noise / alpha)

    def compute_criteria(self, refinement: Refinement) -> Array:
        """Return the gain and the offset by which `select_cuts` ranks each node."""
        ratios, extents = self._signal_ratios, self._boxes[:, 1] - self._boxes[:, 0]
        squared_diameters = np.einsum("ij,ij->i", extents, extents)
        screening = (1 + ratios / _SCREENING_RATIO) ** refinement.screening_exponent
        # Samples with equal coordinates must remain separable, to leave one out.
        gains = self._is_parent * (squared_diameters / screening + np.finfo(float).tiny)
        offsets = np.zeros(len(gains))
        for level in range(len(gains).bit_length() - 1):
            nodes = np.arange(2**level, 2 ** (level + 1))
            is_resolved = ratios[nodes] < refinement.resolved_ratio
            offsets[nodes] = is_resolved * np.maximum(
                offsets[nodes // 2], squared_diameters[nodes]
            )
        return np.column_stack([gains, offsets])

    def select_cuts(
        self,
        coordinates: Array,
        criteria: Array,
        n_nodes: int,
        row_indices: Array | None = None,
    ) -> Array:
        """Return the nodes of each query's cut: (n_queries, n_nodes).

        If the queries are the samples at ``row_indices``, each is a node of its cut.
        """
        own_nodes = np.zeros(len(coordinates), np.int64)
        if row_indices is not None:
            own_nodes = self.leaves[row_indices]
        return select_nodes(coordinates, own_nodes, self._boxes, criteria, n_nodes)

    @staticmethod
    def merge_cuts(cuts: Array) -> Array:
        """Return the coarsest cut that refines all of ``cuts``."""
        nodes = ancestors = np.unique(cuts[cuts > 0])
        while ancestors.any():
            ancestors = np.unique(ancestors // 2)
            nodes = np.setdiff1d(nodes, ancestors, assume_unique=True)
        return nodes

    def _build_level(
        self, level: int, order: Array, points: Array, weights: Array
    ) -> Array:
        """Fill the nodes of ``level``, and return the permutation that splits them.

        ``order``, ``points`` (n_coordinates, n_samples) and ``weights`` are sorted by
        node. Each node is split at the median of its widest coordinate.
        """
        nodes, ranks = slice(2**level, 2 ** (level + 1)), np.arange(2**level)
        bounds = _compute_node_bounds(len(order), level)
        starts, sizes = bounds[:-1], np.diff(bounds)
        lower = np.minimum.reduceat(points, starts, axis=1)
        upper = np.maximum.reduceat(points, starts, axis=1)
        self._boxes[nodes, 0], self._boxes[nodes, 1] = lower.T, upper.T
        self.weights[nodes] = np.add.reduceat(weights, starts)

        axes = (upper - lower).argmax(axis=0)
        extents = (upper - lower)[axes, ranks]
        offsets = points - lower.repeat(sizes, axis=1)
        offsets /= np.where(extents > 0, extents, 1).repeat(sizes)
        labels = ranks.repeat(sizes)
        keys = labels + offsets[axes[labels], np.arange(len(order))] / 2

        centroids = np.add.reduceat(offsets * weights, starts, axis=1)
        offsets -= (centroids / self.weights[nodes]).repeat(sizes, axis=1)
        distances = np.einsum("ij,ij->j", offsets, offsets)
        is_nearest = distances == np.minimum.reduceat(distances, starts)[labels]
        nearest = np.flatnonzero(is_nearest)
        self.representatives[nodes] = order[nearest[nearest.searchsorted(starts)]]
        return keys.argsort()

    def _compute_signal_ratios(self, operator: KernelOperator, alpha: float) -> Array:
        """Return each node's ratio, from the representatives of its two children."""
        kernel, inputs = operator.kernel, operator.inputs
        parents = np.flatnonzero(self._is_parent)
        left, right = self.representatives.reshape(-1, 2)[parents].T

        def compute_covariances(pairs: slice) -> Array:
            block = kernel.compute_block(inputs[left[pairs]], inputs[right[pairs]])
            return block.diagonal().copy()

        with declare_workload(_PAIRS_PER_BLOCK * len(parents)):
            covariances = run_tasks(
                compute_covariances,
                make_slices(len(parents), _PAIRS_PER_BLOCK),
                threaded=False,
            )
        variances = (operator.diagonal[left] + operator.diagonal[right]) / 2
        semivariances = (variances - np.concatenate(covariances)).clip(0)
        ratios = np.zeros(len(self._boxes))
        ratios[parents] = semivariances * self.weights[parents] / alpha
        return ratios


def _compute_node_bounds(n_samples: int, level: int) -> Array:
    """Return the position of each node's first sample, and then ``n_samples``."""
    return (np.arange(2**level + 1) * n_samples) >> level
