"""The k-d tree that partitions samples into cells."""

import numpy as np
import pytest
from scipy.stats import rankdata

from skrkhs._linalg.kd_tree import KdTree


def build_tree(points, max_size, scales=1.0):
    scaled = scales * rankdata(points, axis=0)
    return KdTree.from_points(points, scaled, max_size, np.random.default_rng(0))


def test_cells_are_disjoint_boxes_within_the_size_limit():
    rng = np.random.default_rng(0)
    points = np.column_stack([rng.normal(size=1000), rng.integers(3, size=1000)])
    points[:30, 0] = np.inf
    tree = build_tree(points, 40)
    groups = tree.group_points(points)
    assert [cell for cell, _ in groups] == list(range(tree.n_cells))
    for _, rows in groups:
        lower, upper = points[rows].min(axis=0), points[rows].max(axis=0)
        is_in_box = ((lower <= points) & (points <= upper)).all(axis=1)
        np.testing.assert_array_equal(np.flatnonzero(is_in_box), rows)
        assert len(rows) <= 40


def test_scales_select_the_axis_and_cells_are_full():
    points = np.random.default_rng(0).random((1000, 2))
    tree = build_tree(points, 50, np.array([1e-3, 1]))
    assert set(tree.axes) == {1}
    np.testing.assert_array_equal(np.bincount(tree.find_cells(points)), [50] * 20)


@pytest.mark.parametrize("n_points", [3, 100])
def test_equal_points_share_one_cell(n_points):
    tree = build_tree(np.ones((n_points, 2)), 10)
    assert tree.n_cells == 1
    assert tree.find_cells(np.array([[5.0, -5.0]])) == [0]
    assert tree.group_points(np.empty((0, 2))) == []
