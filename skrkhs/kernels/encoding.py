"""How ``kernel="auto"`` reads categories and missing values."""

import copy
from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np

from .._data.categorical import (
    check_unambiguous_strings,
    find_label_columns,
    find_recurring_levels,
    has_saved_index,
)
from .._data.frames import (
    get_categorical_columns,
    get_column_label,
    get_label_columns,
    get_ordered_levels,
    get_string_columns,
)
from .._data.missing import find_missing_cells
from .._data.samples import get_n_features, narrow_dtype
from .._typing import Array, Samples
from .algebra import Constant
from .base import Kernel
from .categories import Categorical
from .columns import resolve_column_indices
from .imputed import INDEPENDENT_SCALE, Imputed, compute_fill_value
from .mapped import OnColumns
from .parameters import iter_subkernels
from .recoded import ColumnLevels, Recoded


class Encoding(NamedTuple):
    """The steps from raw samples to complete numbers and nominal categories.

    Attributes
    ----------
    nominal_columns : list of int
        The columns whose values are only compared for equality. There, a missing
        value is one more category.
    recoding : Recoded or None
        The first step, whose operand is ignored.
    fill_values, indicator_scales : ndarray of shape (n_features,) or None
        The parameters of the second step, `Imputed`. A column that was complete in
        training has the fill value NaN.
    """

    nominal_columns: list[int]
    recoding: Recoded | None = None
    fill_values: Array | None = None
    indicator_scales: Array | None = None

    @classmethod
    def from_kernel(cls, kernel: Any) -> Encoding:
        """Return the encoding within a kernel that `wrap_kernel` has made."""
        encoding = cls([])
        for part in iter_subkernels(kernel):
            if isinstance(part, Recoded):
                encoding = encoding._replace(recoding=part)
            elif isinstance(part, Imputed):
                encoding = encoding._replace(
                    fill_values=part.fill_value, indicator_scales=part.indicator_scale
                )
            elif isinstance(part, OnColumns) and isinstance(part.kernel, Categorical):
                encoding = encoding._replace(nominal_columns=part.columns)
        return encoding

    @property
    def is_identity(self) -> bool:
        """Whether `transform_samples` leaves all samples unchanged."""
        return self.recoding is None and self.fill_values is None

    @property
    def n_indicators(self) -> int:
        """The number of missingness indicators that act as features."""
        if (scales := self.indicator_scales) is None:
            return 0
        return int(((scales > INDEPENDENT_SCALE) & (scales < np.inf)).sum())

    def list_numeric_columns(self, n_features: int) -> list[int]:
        """Return the columns that hold numbers in the raw samples."""
        excluded = set(self.nominal_columns)
        if self.recoding is not None:
            excluded.update(column for column, _ in self.recoding.ordered_levels)
        return [column for column in range(n_features) if column not in excluded]

    def recode_samples(self, X: Samples) -> Samples:
        """Apply the first step."""
        return X if self.recoding is None else self.recoding.transform_inputs(X)

    def transform_samples(self, X: Samples) -> Samples:
        """Apply both steps."""
        X = self.recode_samples(X)
        if self.fill_values is None:
            return X
        return narrow_dtype(np.where(find_missing_cells(X), self.fill_values, X))

    def wrap_kernel(self, kernel: Kernel) -> Kernel:
        """Turn a kernel on transformed samples into one on raw samples."""
        if self.fill_values is not None:
            kernel = Imputed(kernel, self.fill_values, self.indicator_scales)
        if self.recoding is not None:
            inner, kernel = kernel, copy.copy(self.recoding)
            kernel.kernel = inner
        return kernel


def find_categorical_columns(
    X: Any, samples: Samples, categorical_features: Any
) -> list[int]:
    """Return the columns that the parameter selects, and all that hold labels."""
    if isinstance(categorical_features, str) and categorical_features == "from_dtype":
        return sorted({*find_label_columns(samples), *get_label_columns(X)})
    with_labels = sorted({*find_label_columns(samples), *get_string_columns(X)})
    if categorical_features is None and with_labels:
        raise ValueError(
            f"Column {get_column_label(X, with_labels[0])} holds labels, but "
            "categorical_features=None allows only numbers and dates. Use 'from_dtype'."
        )
    return sorted({*_resolve_declared(X, samples, categorical_features), *with_labels})


def learn_encoding(
    X: Any,
    samples: Samples,
    weights: Array,
    categorical_columns: list[int],
    categorical_features: Any,
    incomplete_columns: Collection[int],
) -> Encoding:
    """Return the encoding of a data set.

    Parameters
    ----------
    X : array or dataframe
        The user's input, for its column names and dtypes.
    samples, weights
        Its samples of positive weight, or a subsample of them.
    categorical_columns : list of int
        The result of `find_categorical_columns`.
    categorical_features : object
        The estimator's parameter. The columns that it lists are never ambiguous.
    incomplete_columns : collection of int
        The columns that have NaN anywhere in the data set.
    """
    with_dtype = get_categorical_columns(X) if categorical_columns else []
    declared = {*with_dtype, *_resolve_declared(X, samples, categorical_features)}
    ordered_levels, nominal_columns = [], []
    recurring_levels: ColumnLevels = []
    if 0 not in categorical_columns and has_saved_index(X, samples):
        nominal_columns.append(0)
        recurring_levels.append((0, []))
    for column in categorical_columns:
        levels = get_ordered_levels(X, column) if column in with_dtype else None
        if levels is not None:
            ordered_levels.append((column, levels))
            continue
        nominal_columns.append(column)
        if not isinstance(samples, np.ndarray):  # sparse codes are left as they are
            continue
        if column not in declared:
            check_unambiguous_strings(X, column, samples[:, column])
        if (levels := find_recurring_levels(samples[:, column], weights)) is not None:
            recurring_levels.append((column, levels))

    encoding = Encoding(nominal_columns)
    if ordered_levels or recurring_levels:
        recoding = Recoded(Constant(), ordered_levels, recurring_levels)
        encoding = encoding._replace(recoding=recoding)
    if imputed_columns := sorted({*incomplete_columns} - {*nominal_columns}):
        recoded = encoding.recode_samples(samples)
        fill_values, scales = _learn_imputation(recoded, weights, imputed_columns)
        encoding = encoding._replace(fill_values=fill_values, indicator_scales=scales)
    return encoding


def _resolve_declared(X: Any, samples: Samples, categorical_features: Any) -> list[int]:
    """Return the indices that ``categorical_features`` lists explicitly."""
    if isinstance(categorical_features, str | None):
        if categorical_features not in ("from_dtype", None):
            raise ValueError(
                "categorical_features must be 'from_dtype', None, or a list of column "
                f"names, indices or booleans; got {categorical_features!r}."
            )
        return []
    values = np.asarray(categorical_features)
    if values.size == 0 or (values.dtype == bool and not values.any()):
        return []
    all_columns = np.arange(get_n_features(samples))
    try:
        return resolve_column_indices(categorical_features, X, all_columns)
    except ValueError as error:
        raise ValueError(
            f"categorical_features={categorical_features!r} does not match X. {error}"
        ) from error


def _learn_imputation(
    samples: Samples, weights: Array, columns: list[int]
) -> tuple[Array, Array]:
    """Return the fill values and the indicator scales, of shape (n_features,)."""
    n_features = samples.shape[1]
    fill_values, scales = np.full(n_features, np.nan), np.full(n_features, np.inf)
    for column in columns:
        fill_values[column] = compute_fill_value(samples[:, column], weights)
    is_missing = find_missing_cells(samples)
    filled = np.where(is_missing, np.nan_to_num(fill_values), samples)
    n_varying = (filled != filled[0]).any(axis=0).sum()
    # An empty column has no information.
    indicator_columns = np.compress(~is_missing[:, columns].all(axis=0), columns)
    if n_features == 1:  # independence keeps the linear-time solver available
        scales[indicator_columns] = INDEPENDENT_SCALE
    else:  # an indicator weighs as much as one standard deviation of a feature
        scales[indicator_columns] = n_varying + len(indicator_columns)
    return fill_values, scales
