"""Resolution of a kernel's column selectors to indices."""

import warnings
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.gaussian_process import kernels as sk

from .._data.cells import convert_durations
from .._data.frames import (
    apply_polars_selector,
    get_column_label,
    get_column_names,
    get_datetime_columns,
    get_label_columns,
    take_columns,
)
from .._data.samples import get_n_features
from .._runtime.distributed import make_meta
from .._typing import Array, Samples
from .mapped import ColumnSubsetKernel, Mapped, OnColumns
from .parameters import get_operands, iter_subkernels

#: A time scale below this fraction of the smallest time step suggests a wrong unit.
MIN_TIME_SCALE_RATIO = 0.1


def has_column_selection(kernel: sk.Kernel) -> bool:
    """Return whether any subkernel needs `bind_columns`."""
    return any(isinstance(k, ColumnSubsetKernel) for k in iter_subkernels(kernel))


def bind_columns(kernel: sk.Kernel, X: Any, samples: Samples) -> None:
    """Replace every column selector in a kernel by a list of indices, in place.

    X is the user's input, which may have names, and ``samples`` its validated form.
    """

    def bind_subkernel(subkernel: sk.Kernel, input_columns: Array) -> None:
        if isinstance(subkernel, ColumnSubsetKernel):
            subkernel.columns = resolve_column_indices(
                subkernel.columns, X, input_columns
            )
        if isinstance(subkernel, OnColumns):
            bind_subkernel(subkernel.kernel, input_columns[subkernel.columns])
        elif not isinstance(subkernel, Mapped):
            for operand in get_operands(subkernel).values():
                bind_subkernel(operand, input_columns)
        elif has_column_selection(subkernel.kernel):
            # Transformed columns have no names.
            first_sample = samples[:1]
            if samples.ndim == 2:
                first_sample = first_sample[:, input_columns]
            transformed = subkernel.transform_inputs(first_sample)
            bind_columns(subkernel.kernel, transformed, transformed)

    bind_subkernel(kernel, np.arange(samples.shape[1] if samples.ndim == 2 else 0))


def warn_on_short_time_scales(kernel: sk.Kernel, X: Any, samples: Samples) -> None:
    """Warn if a period or length scale on a datetime column seems to be in days."""
    min_steps = {}
    for column in get_datetime_columns(X):
        time_deltas = np.diff(np.unique(samples[:, column].astype(float)))
        if len(time_deltas := time_deltas[~np.isnan(time_deltas)]):
            min_steps[column] = time_deltas.min()

    def check_subkernel(subkernel: sk.Kernel, input_columns: Array) -> None:
        if isinstance(subkernel, OnColumns):
            check_subkernel(subkernel.kernel, input_columns[subkernel.columns])
        elif not isinstance(subkernel, Mapped):
            for operand in get_operands(subkernel).values():
                check_subkernel(operand, input_columns)
        name = "periodicity" if hasattr(subkernel, "periodicity") else "length_scale"
        if not hasattr(subkernel, name):
            return
        seconds = convert_durations(getattr(subkernel, name))
        values = np.resize(np.ravel(seconds), len(input_columns))
        for column, value in zip(input_columns, values, strict=True):
            min_step = min_steps.get(column, 0)
            if isinstance(value, Real) and value < MIN_TIME_SCALE_RATIO * min_step:
                warnings.warn(
                    f"Column {get_column_label(X, column)} is read in seconds, and its "
                    f"values are at least {min_step:g} apart, but {subkernel!r} has "
                    f"{name}={value:g}. Give it in seconds, or as a timedelta.",
                    stacklevel=2,
                )

    if min_steps:
        check_subkernel(kernel, np.arange(samples.shape[1]))


def resolve_column_indices(columns: Any, X: Any, input_columns: Array) -> list[int]:
    """Return the indices that the selector ``columns`` picks from ``input_columns``.

    ``input_columns`` holds the indices of the columns of X that the kernel receives.
    """
    all_names = get_column_names(X)
    names = None if all_names is None else [all_names[j] for j in input_columns]
    n_columns = len(input_columns)

    def find_index(column: Any) -> Any:
        if not isinstance(column, str):
            return column
        if names is None:
            raise ValueError(
                f"columns includes {column!r}, but X has no column names. Select "
                "columns by position, or pass a dataframe; in a Pipeline, call "
                "set_output(transform='pandas')."
            )
        if names.count(column) != 1:
            raise ValueError(f"X needs one column named {column!r}; it has {names}.")
        return names.index(column)

    if (selected := apply_polars_selector(columns, X, input_columns)) is not None:
        columns = selected
    elif callable(columns):
        has_all_columns = np.array_equal(input_columns, np.arange(np.shape(X)[1]))
        X = make_meta(X)
        columns = columns(X if has_all_columns else take_columns(X, input_columns))
    key: slice | list[Any]
    if isinstance(columns, slice):
        # As in pandas, a slice of names includes its end.
        stop, is_forward = columns.stop, (columns.step or 1) > 0
        if isinstance(stop, str):
            stop = find_index(stop) + (1 if is_forward else -1 - n_columns)
        key = slice(find_index(columns.start), stop, columns.step)
    else:
        column_list = [columns] if isinstance(columns, str | Integral) else columns
        key = [find_index(column) for column in column_list]
    try:
        indices = np.arange(n_columns)[key]
    except IndexError as error:
        raise ValueError(
            f"Cannot select columns={columns!r} from {n_columns} columns: {error}"
        ) from error
    if len(indices) == 0:
        raise ValueError(f"columns={columns!r} selects no column of X.")
    return indices.tolist()


def resolve_trend_columns(trend: Any, X: Any, samples: Samples) -> list[int]:
    """Return the indices of the columns that a ``trend`` parameter selects."""
    if trend is None:
        return []
    names, all_columns = get_column_names(X), np.arange(get_n_features(samples))
    is_keyword = isinstance(trend, str) and trend not in (names or ())
    if isinstance(trend, bool) or (is_keyword and trend != "linear"):
        raise ValueError(
            f"trend must be None, 'linear', or some columns of X; got {trend!r}."
        )
    columns = all_columns.tolist()
    if not is_keyword:
        columns = resolve_column_indices(trend, X, all_columns)
    first_sample = samples[:1].reshape(1, -1)
    categorical = get_label_columns(X)
    for column in columns:
        is_text = samples.dtype == object and isinstance(first_sample[0, column], str)
        if is_text or column in categorical:
            label = names[column] if names else column
            raise ValueError(
                f"trend needs numbers, but column {label!r} holds categories or text. "
                "List the other columns, or use OneHotEncoder."
            )
    return columns
