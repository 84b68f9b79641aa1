"""The splits of a ``cv`` parameter, on samples that are merged only within a fold."""

from typing import Any

import numpy as np

from .._data.deduplicated import DeduplicatedDataset
from .._runtime import backend
from .._runtime.distributed import is_dask
from .._typing import Array
from .blocks import Split

NO_USABLE_SPLIT_MESSAGE = (
    "cv gave no split with nonzero sample_weight in both its train and test samples."
)

#: The train and test indices of each split.
type IndexSplits = list[tuple[Array, Array]]


def list_splits(
    cv: Any, X: Any, y: Any, n_samples: int, params: dict[str, Any]
) -> IndexSplits:
    """Return ``cv.split(X, y, **params)`` as validated NumPy index arrays."""
    # A splitter reads only the length of X.
    if is_dask(X) or backend.is_device_array(X):
        X = np.broadcast_to(0.0, (n_samples, 1))
    params = {name: backend.to_numpy(value) for name, value in params.items()}
    indices = np.arange(n_samples)
    splits = [
        (indices[backend.to_numpy(train)], indices[backend.to_numpy(test)])
        for train, test in cv.split(X, y, **params)
    ]
    if any(np.bincount(np.append(*split)).max(initial=0) > 1 for split in splits):
        raise ValueError(
            f"A split of cv={cv!r} lists a sample twice, or in both train and test. "
            "For repeats, use sample_weight."
        )
    return splits


def restrict_splits(splits: IndexSplits, subsample_indices: Array) -> IndexSplits:
    """Return splits of all samples as splits of a subsample."""

    def restrict_indices(indices: Array) -> Array:
        return np.flatnonzero(np.isin(subsample_indices, indices))

    return [(restrict_indices(train), restrict_indices(test)) for train, test in splits]


def deduplicate_within_folds(
    index_splits: IndexSplits, unique: DeduplicatedDataset
) -> tuple[DeduplicatedDataset, list[Split]]:
    """Merge only the duplicates that no split separates, and index the splits anew."""
    n_samples = len(unique.sample_weight)
    splits = [
        Split(np.delete(np.arange(n_samples), train), test)
        for train, test in index_splits
    ]
    # Partition refinement: each index set divides the groups that it intersects.
    groups, n_groups = np.zeros(n_samples, int), 1
    for indices in (indices for split in splits for indices in split):
        old_groups, inverse_indices = np.unique(groups[indices], return_inverse=True)
        groups[indices] = n_groups + inverse_indices
        n_groups += len(old_groups)
    unique = unique.split_by_groups(groups)

    to_unique = np.full(n_samples, -1)
    to_unique[unique.nonzero_weight_indices] = unique.inverse_indices
    usable_splits = []
    for split in splits:
        left_out, test = (np.setdiff1d(to_unique[indices], -1) for indices in split)
        if len(test) and len(left_out) < unique.n_unique:
            usable_splits.append(Split(left_out, test))
    if not usable_splits:
        raise ValueError(NO_USABLE_SPLIT_MESSAGE)
    return unique, usable_splits
