"""For each query, the nodes of a binary tree that partition its samples."""

from typing import Any

import numpy as np
lazy import numba

from .._typing import Array
from .jit import compile_loop

# The priority of a node that contains the query. The ancestors of its own node precede.
_MAX_PRIORITY = 1e308


def select_nodes(
    queries: Array, own_nodes: Array, boxes: Array, criteria: Array, n_nodes: int
) -> Array:
    """Return ``n_nodes`` nodes for each query, which are smaller near it.

    The root is node 1, and the children of node i are 2i and 2i + 1. Starting from the
    root, the node with the highest ``gain / (squared_distance + offset)`` is split.
    Where no node is left to split, the remaining entries are 0.

    Parameters
    ----------
    queries : ndarray of shape (n_queries, n_axes)
        The coordinates.
    own_nodes : ndarray of shape (n_queries,)
        A node whose ancestors are split first, or 0.
    boxes : ndarray of shape (n_parents, 2, n_axes)
        The lower and upper bounds of each node above the deepest level.
    criteria : ndarray of shape (n_parents, 2)
        The gain and the offset of each of those. A single sample has a gain of 0.
    n_nodes : int
        The number of nodes.
    """
    nodes = np.zeros((len(queries), n_nodes), np.int64)
    loop = compile_loop(_fill_nodes, np.float64, _make_signature)
    loop(np.ascontiguousarray(queries), own_nodes, boxes, criteria, nodes)
    return nodes


def _fill_nodes(
    queries: Array, own_nodes: Array, boxes: Array, criteria: Array, nodes: Array
) -> None:
    priorities = np.empty(nodes.shape[1])
    for row in range(len(queries)):
        nodes[row, 0], priorities[0] = 1, criteria[1, 0]
        for size in range(1, nodes.shape[1]):
            best, best_priority = 0, 0.0
            for i in range(size):
                if priorities[i] > best_priority:
                    best, best_priority = i, priorities[i]
            if best_priority == 0:
                break
            first_child = 2 * nodes[row, best]
            for i, node in ((best, first_child), (size, first_child + 1)):
                nodes[row, i] = node
                priorities[i] = _compute_priority(
                    queries[row], own_nodes[row], boxes, criteria, node
                )


def _compute_priority(
    query: Array, own_node: int, boxes: Array, criteria: Array, node: int
) -> float:
    if node >= len(criteria) or criteria[node, 0] == 0:
        return 0.0
    while own_node > node:
        own_node //= 2
    if own_node == node:
        return np.inf
    squared_distance = criteria[node, 1]
    for axis in range(len(query)):
        lower, upper = boxes[node, 0, axis], boxes[node, 1, axis]
        squared_distance += max(lower - query[axis], query[axis] - upper, 0.0) ** 2
    return min(criteria[node, 0] / squared_distance, _MAX_PRIORITY)


def _make_signature(scalar: Any) -> tuple[Any, ...]:
    index, matrix = numba.int64, scalar[:, ::1]
    return matrix, index[::1], scalar[:, :, ::1], matrix, index[:, ::1]
