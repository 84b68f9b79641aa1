"""Resolve an estimator's kernel parameters against its training data."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from .._data.dataset import Dataset
from .._data.frames import get_column_names
from .._data.lazy import STREAMING_MIN_SAMPLES
from .._data.missing import check_complete_columns, find_incomplete_columns
from .._data.precomputed import (
    check_square_matrix,
    check_symmetric_matrix,
    find_duplicate_indices,
    get_input_epsilon,
)
from .._data.validation import check_positive_total_weight
from .._runtime.distributed import Partitions
from .._typing import Samples
from ..kernels.automatic import KernelFactory
from ..kernels.base import IMPUTATION_REMEDY
from ..kernels.expressions import convert_kernel
from ..kernels.foreign import Precomputed
from ..kernels.resolve import KernelSpec, is_auto, is_precomputed

TREND_REMEDY = "Leave that column out of trend, or use sklearn.impute.SimpleImputer."


def resolve_kernel(
    spec: KernelSpec,
    X: Any,
    dataset: Dataset,
    factory: KernelFactory,
    *,
    holds_out: bool = False,
    trend_columns: Sequence[int] = (),
) -> tuple[Dataset, Any]:
    """Return the dataset as the kernel reads it, and a new kernel object.

    Parameters
    ----------
    spec : KernelSpec
        The parameters ``kernel``, ``gamma`` and so on.
    X : array, sparse matrix or frame
        The user's input, for its column names and types.
    dataset : Dataset
        Its validated form. For ``"precomputed"``, the samples of the returned dataset
        are indices into the Gram matrix, which the returned kernel holds.
    factory : callable
        Makes the kernel that ``"auto"`` stands for.
    holds_out : bool, default=False
        Whether the fit leaves samples out, and so must find the duplicates within a
        precomputed matrix.
    trend_columns : list of int, default=()
        Further columns that must not contain NaN.

    Raises
    ------
    ValueError
        If X has an infinite value, or a missing one that the kernel cannot read.
    """
    names = get_column_names(X)
    incomplete = find_local_incomplete_columns(dataset, names)
    if is_precomputed(spec.kernel):
        check_complete_columns(incomplete, names)
        return index_gram_matrix(X, dataset, holds_out)

    if dataset.n_samples <= STREAMING_MIN_SAMPLES:
        # Sorted unique samples make the kernel independent of their order.
        samples, weights = dataset.unique.X_unique, dataset.unique.weights
    else:
        nonzero = dataset.drop_zero_weights()
        check_positive_total_weight(nonzero.n_samples)
        samples, weights = nonzero.X, nonzero.sample_weight
    if isinstance(spec.kernel, str) and not is_auto(spec.kernel):
        dataset = require_complete_columns(dataset, None, names, incomplete)
    kernel = spec.build_kernel(X, samples, weights, factory, incomplete)
    if not isinstance(spec.kernel, str):
        dataset = require_complete_columns(dataset, kernel, names, incomplete)
    if trend_columns:
        check = partial(_check_partition, {*trend_columns}, names, TREND_REMEDY)
        dataset = _apply_check(dataset, check, incomplete)
    return dataset, kernel


def find_local_incomplete_columns(dataset: Dataset, names: Any) -> list[int]:
    """Return the columns with NaN. Partitions are checked later, as they are read."""
    if isinstance(dataset.X, Partitions):
        return []
    return find_incomplete_columns(dataset.X, names)


def require_complete_columns(
    dataset: Dataset, kernel: Any, names: Any, incomplete_columns: list[int]
) -> Dataset:
    """Reject NaN in the columns that ``kernel`` needs, or with None in all columns."""
    if not (incomplete_columns or isinstance(dataset.X, Partitions)):
        return dataset
    n_features = dataset.n_features
    required = set(range(n_features))
    if kernel is not None:
        required = convert_kernel(kernel, n_features).get_complete_columns(n_features)
    check = partial(_check_partition, required, names, IMPUTATION_REMEDY)
    return _apply_check(dataset, check, incomplete_columns)


def _apply_check(
    dataset: Dataset, check: Callable[[Samples], Samples], incomplete_columns: list[int]
) -> Dataset:
    if isinstance(X := dataset.X, Partitions):
        checked = Partitions(X.map_partitions(check), X.lengths, X.shape[1:])
        return replace(dataset, X=checked)
    if incomplete_columns:
        check(X)
    return dataset


def _check_partition(
    required: set[int], names: Any, remedy: str, X: Samples
) -> Samples:
    check_complete_columns(required & {*find_incomplete_columns(X)}, names, remedy)
    return X


def index_gram_matrix(
    X: Any, dataset: Dataset, merge_duplicates: bool
) -> tuple[Dataset, Precomputed]:
    """Return a dataset of indices into its own Gram matrix, and that as a kernel."""
    dataset = dataset.gather()
    K = check_square_matrix(dataset.X)
    eps = get_input_epsilon(X)
    check_symmetric_matrix(K, eps)
    indices = find_duplicate_indices(K) if merge_duplicates else np.arange(len(K))
    index_column = indices[:, None].astype(np.float64)
    return Dataset(index_column, dataset.y, dataset.sample_weight), Precomputed(K, eps)
