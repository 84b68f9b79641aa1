"""Spatial partitioning and nearest-neighbor search."""

from functools import partial
from itertools import pairwise

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from .._runtime.threads import run_tasks
from .._typing import Array
from .tiling import make_slices

# Only the points nearest to a group's center are ranked, which bounds the cost.
_CANDIDATES_PER_FEATURE, _MAX_CANDIDATES = 2048, 16_384
# The squares of scaled coordinates must be finite in float32.
_MAX_COORDINATE = 1e15
# These keep scaled squared distances positive despite float32 cancellation.
_SQUARED_DISTANCE_OFFSET, _MIN_SQUARED_DISTANCE = 1e-5, 1e-6
# The fraction of a coarse-to-fine order's points that precede its last batch.
_BATCH_RATIO = 0.7
# The nearest points among which earlier neighbors are selected, per neighbor.
_CANDIDATES_PER_NEIGHBOR = 1.25
# The points in one task of a tree search.
_QUERY_TASK_SIZE = 4096
_GOLDEN_RATIO = (1 + 5**0.5) / 2


def partition_kd(points: Array, indices: Array, max_size: int) -> list[Array]:
    """Partition ``indices`` into k-d cells of at most ``max_size`` points.

    Each cell is split at the median of its feature of largest variance.
    """
    cells = [indices]
    while len(cells[0]) > max_size:
        sorted_cells = (
            cell[_argsort_by_widest_feature(points[cell])] for cell in cells
        )
        cells = [half for cell in sorted_cells for half in np.array_split(cell, 2)]
    return cells


def order_coarse_to_fine(points: Array, max_group_size: int) -> list[Array]:
    """Return index groups of nearby points, by levels of increasing density."""
    # Every fourth point in k-d tree order is a spatially stratified subsample.
    order, groups = KDTree(points, leafsize=4).indices, list[Array]()
    while len(order) > 2 * max_group_size:
        groups = (
            partition_kd(points, np.delete(order, np.s_[2::4]), max_group_size) + groups
        )
        order = order[2::4]
    return [order, *groups]


def find_earlier_neighbors(points: Array, width: int) -> tuple[Array, Array]:
    """Return each point's nearest predecessors in a coarse-to-fine order, and itself.

    ``points`` must be in a spatial order, such as a k-d tree's, so that a golden-ratio
    sequence over their positions selects stratified batches.

    Returns
    -------
    indices : ndarray of shape (n_points, width)
        The neighbors, then the point itself, and then zeros.
    sizes : ndarray of shape (n_points,)
        The number of entries before the zeros.
    """
    n_points = len(points)
    fractions = 1 - np.arange(n_points) * _GOLDEN_RATIO % 1
    fractions = fractions.clip(min(width / n_points, 1))
    batches = (np.log(fractions) / np.log(_BATCH_RATIO)).astype(np.int16)
    order = (-batches).argsort(kind="stable").astype(np.int32)
    sorted_points = points[order]
    indices, sizes = np.zeros((n_points, width), np.int32), np.empty(n_points, np.int64)

    def fill_rows(tree: KDTree, ranks: Array) -> None:
        n_candidates = min(int(_CANDIDATES_PER_NEIGHBOR * width), tree.n)
        found = tree.query(sorted_points[ranks], n_candidates)[1].reshape(
            len(ranks), -1
        )
        is_earlier = found < ranks[:, None]
        counts = np.cumsum(is_earlier, axis=1)
        rows, columns = np.nonzero(is_earlier & (counts < width))
        members, n_neighbors = order[ranks], np.minimum(counts[:, -1], width - 1)
        indices[members[rows], counts[rows, columns] - 1] = order[found[rows, columns]]
        indices[members, n_neighbors], sizes[members] = members, n_neighbors + 1

    stops = np.cumsum(np.unique_counts(batches).counts[::-1])
    for start, stop in pairwise([0, *stops]):
        tree = KDTree(sorted_points[:stop], balanced_tree=False, compact_nodes=False)
        ranks = np.arange(start, stop)
        chunks = [ranks[chunk] for chunk in make_slices(len(ranks), _QUERY_TASK_SIZE)]
        run_tasks(partial(fill_rows, tree), chunks)
    return indices, sizes


def _argsort_by_widest_feature(points: Array) -> Array:
    return points[:, points.var(axis=0).argmax()].argsort(kind="stable")


def count_candidates(n_features: int) -> int:
    """Return the most points that `find_nearest_neighbors` ranks."""
    return min(_CANDIDATES_PER_FEATURE * n_features, _MAX_CANDIDATES)


def find_nearest_neighbors(group: Array, points: Array, n_neighbors: int) -> Array:
    """Return the indices of the ``n_neighbors`` points nearest to ``group``, in order.

    Each member's distances are divided by its smallest one, so that members in a dense
    region do not determine all the neighbors.
    """
    if len(points) == 0:
        return np.arange(0)
    center, candidates = group.mean(axis=0), np.arange(len(points))
    max_candidates = count_candidates(group.shape[1])
    if len(points) > max_candidates:
        center_distances = cdist([center], points, "sqeuclidean")[0]
        candidates = center_distances.argpartition(max_candidates)[:max_candidates]
    a, b = group - center, points[candidates] - center
    scale = abs(a).max() or abs(b).max() or 1
    a, b = ((x / scale).clip(-_MAX_COORDINATE, _MAX_COORDINATE) for x in (a, b))
    a, b = a.astype(np.float32), b.astype(np.float32)
    a_norms, b_norms = (np.einsum("ij,ij->i", x, x) for x in (a, b))
    a_augmented = np.column_stack(
        [-2 * a, np.ones_like(a_norms), a_norms + _SQUARED_DISTANCE_OFFSET]
    )
    b_augmented = np.column_stack([b, b_norms, np.ones_like(b_norms)])
    squared_distances = a_augmented.dot(b_augmented.T)
    row_minima = squared_distances.min(axis=1, keepdims=True)
    squared_distances /= row_minima.clip(_MIN_SQUARED_DISTANCE)
    ratios = squared_distances.min(axis=0)
    nearest = ratios.argpartition(min(n_neighbors, len(ratios) - 1))[:n_neighbors]
    return candidates[nearest[ratios[nearest].argsort()]]
