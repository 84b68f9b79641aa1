"""All access to dataframes, through narwhals: pandas, polars, pyarrow and others.

A Dask dataframe is represented by its empty ``meta`` frame.
"""

from collections.abc import Iterator
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np

from .._runtime.distributed import make_meta
from .._typing import Array
from .cells import AWARE_DATETIME, STRING, TEMPORAL_KINDS, convert_cells

_CATEGORY_DTYPES = (nw.Categorical, nw.Enum)
# A cache, because narwhals tries each library in turn and a call asks several times.
_IS_FRAME_TYPE: dict[type, bool] = {}


def is_frame(X: Any) -> bool:
    """Return whether X is a dataframe."""
    if (is_known_frame := _IS_FRAME_TYPE.get(type(X))) is not None:
        return is_known_frame
    if isinstance(X, nw.LazyFrame) or nw.dependencies.is_polars_lazyframe(X):
        raise TypeError("X is a LazyFrame, which has no values yet. Pass X.collect().")
    _IS_FRAME_TYPE[type(X)] = nw.dependencies.is_into_dataframe(make_meta(X))
    return _IS_FRAME_TYPE[type(X)]


def is_series(X: Any) -> bool:
    """Return whether X is one column of a dataframe library, or a pandas index."""
    return nw.dependencies.is_into_series(X) or nw.dependencies.is_pandas_index(X)


def get_column_names(X: Any) -> list[Any] | None:
    """Return the column labels of a dataframe, or None for any other input."""
    if not is_frame(X):
        return None
    # Wrapping the frame would take a fifth of the time of a one-row prediction.
    if nw.dependencies.is_pandas_dataframe(X):
        return X.columns.tolist()
    if nw.dependencies.is_polars_dataframe(X):
        return X.columns
    return _wrap_frame(X).columns


def get_column_label(X: Any, column: int) -> str:
    """Return a column's quoted name if it has one, and otherwise its index."""
    names = get_column_names(X)
    return repr(int(column) if names is None else names[column])


def get_categorical_columns(X: Any) -> list[int]:
    """Return the indices of the columns with a categorical dtype."""
    return _find_columns(X, _CATEGORY_DTYPES)


def get_string_columns(X: Any) -> list[int]:
    """Return the indices of the columns with a string dtype."""
    return _find_columns(X, (nw.String,))


def get_label_columns(X: Any) -> list[int]:
    """Return the indices of the columns with a categorical or a string dtype."""
    return _find_columns(X, (*_CATEGORY_DTYPES, nw.String))


def get_datetime_columns(X: Any) -> list[int]:
    """Return the indices of the columns of dates, periods and durations."""
    if not is_frame(X) or _is_plain_numeric(X):
        return []
    columns = enumerate(iter_columns(_wrap_frame(X).head(1).to_native()))
    return [column for column, (_, kind) in columns if kind in TEMPORAL_KINDS]


def get_ordered_levels(X: Any, column: int) -> list[Any] | None:
    """Return the ascending levels of an ordered categorical column, or else None."""
    series = _wrap_frame(X)[:, column]
    if isinstance(series.dtype, nw.Enum):
        levels: Any = series.dtype.categories
    else:
        # narwhals can inspect a pandas column's Arrow dictionary only in pyarrow.
        if hasattr(getattr(series.to_native(), "dtype", None), "pyarrow_dtype"):
            series = nw.from_native(series.to_frame().to_arrow())[:, 0]
        if not nw.is_ordered_categorical(series):
            return None
        levels = series.cat.get_categories()
    return convert_cells(np.fromiter(levels, object))[0].tolist()


def get_common_dtype(X: Any) -> np.dtype | None:
    """Return the dtype of an array, or the numeric dtype that all columns share."""
    if not is_frame(X):
        return getattr(X, "dtype", None)
    if not (dtypes := _get_numpy_dtypes(X)):
        frame = _wrap_frame(X)
        if not all(map(_is_number_dtype, frame.schema.dtypes())):
            return None
        dtypes = {series.to_numpy().dtype for series in frame.head(0).iter_columns()}
    return dtypes.pop() if len(dtypes) == 1 else None


def is_float32(X: Any) -> bool:
    """Return whether every column of an array or a dataframe is float32."""
    dtype = get_common_dtype(X)
    if isinstance(dtype, np.dtype):  # formatting one takes several microseconds
        return dtype == np.float32
    return str(dtype).endswith("float32")


def read_numeric_frame(X: Any) -> Array | None:
    """Return a frame as a float64 matrix if that takes one call, and otherwise None."""
    if _get_numpy_dtypes(X):
        return X.to_numpy(np.float64)
    if nw.dependencies.is_pandas_like_dataframe(X):
        return None
    if _is_plain_numeric(X):
        return X.to_numpy().astype(np.float64, copy=False)
    frame = _wrap_frame(X)
    if frame.columns and all(map(_is_number_dtype, frame.schema.dtypes())):
        return frame.to_numpy().astype(np.float64, copy=False)
    return None


def iter_columns(X: Any) -> Iterator[tuple[Array, str]]:
    """Yield the result of `convert_cells` for each column of a dataframe."""
    for series in _wrap_frame(X).iter_columns():
        dtype = series.dtype
        if dtype in (nw.Array, nw.Struct):
            raise ValueError(
                f"Column {series.name!r} is nested. Give each field its own column."
            )
        if has_category_dtype(series) and series.null_count():
            # pyarrow's conversion to NumPy replaces a null by an arbitrary category.
            values = np.fromiter(series.to_list(), object)
        else:
            values = series.to_numpy()
        values, kind = convert_cells(values)
        if dtype == nw.String:
            kind = STRING
        elif getattr(dtype, "time_zone", None):  # NumPy received it in UTC
            kind = AWARE_DATETIME
        yield values, kind


def take_columns(X: Any, columns: Array) -> Any:
    """Return some columns of a dataframe or an array, in the same library."""
    return _wrap_frame(X)[:, columns].to_native() if is_frame(X) else X[:, columns]


def apply_polars_selector(selector: Any, X: Any, columns: Array) -> list[str] | None:
    """Return the names that a polars expression selects; None for other selectors."""
    polars = nw.dependencies.get_polars()
    if polars is None or not isinstance(selector, polars.Expr):
        return None
    if not nw.dependencies.is_polars_dataframe(X):
        raise ValueError(
            f"columns={selector!r} needs a polars frame; X is a {type(X).__name__}. "
            "List the columns."
        )
    return take_columns(X.head(0), columns).select(selector.meta.as_selector()).columns


def wrap_table(X: Any) -> nw.DataFrame[Any] | None:
    """Return a dataframe or a named series as a narwhals frame, and otherwise None."""
    data = nw.from_native(X, eager_only=True, allow_series=True, pass_through=True)
    if isinstance(data, nw.Series) and data.name is not None:
        return data.to_frame()
    return data if isinstance(data, nw.DataFrame) else None


def has_category_dtype(series: Any) -> bool:
    """Return whether a column of `wrap_table` has a categorical dtype."""
    return series.dtype in _CATEGORY_DTYPES


def read_series(series: nw.Series[Any]) -> tuple[Array, Array]:
    """Return a column's values in their own units, and the mask of those present.

    Integers, booleans and labels keep their type despite missing values.
    """
    is_present = ~series.is_null().to_numpy()
    if has_category_dtype(series) or series.dtype == nw.Boolean:
        return np.fromiter(series.to_list(), object), is_present
    filled = series.fill_null(0) if series.dtype.is_integer() else series
    return filled.to_numpy(), is_present


def make_series_like(template: nw.Series[Any], values: Array) -> nw.Series[Any]:
    """Return numbers or UTC dates with the name, library and time zone of a column."""
    series = nw.new_series(template.name, values, backend=template.implementation)
    if time_zone := getattr(template.dtype, "time_zone", None):
        return series.dt.replace_time_zone("UTC").dt.convert_time_zone(time_zone)
    return series


def _wrap_frame(X: Any) -> nw.DataFrame[Any]:
    return nw.from_native(make_meta(X), eager_only=True)


def _is_number_dtype(dtype: Any) -> bool:
    return dtype.is_float() or dtype.is_integer() or dtype == nw.Boolean


def _get_numpy_dtypes(X: Any) -> set[np.dtype]:
    """Return the dtypes of a pandas frame if all are NumPy numbers, or an empty set.

    narwhals builds a schema column by column, which takes 30 ms for 2,000 columns.
    """
    if not nw.dependencies.is_pandas_dataframe(X):
        return set()
    dtypes = set(X.dtypes.tolist())
    is_numeric = all(isinstance(d, np.dtype) and d.kind in "biuf" for d in dtypes)
    return dtypes if is_numeric else set()


def _is_plain_numeric(X: Any) -> bool:
    """Return True for a pandas or polars frame of numbers, without its schema."""
    if nw.dependencies.is_polars_dataframe(X):
        dtypes = set(X.dtypes)
        return bool(dtypes) and all(d.is_float() or d.is_integer() for d in dtypes)
    return bool(_get_numpy_dtypes(X))


def _find_columns(X: Any, dtype_classes: tuple[type, ...]) -> list[int]:
    if not is_frame(X) or _is_plain_numeric(X):
        return []
    dtypes = enumerate(_wrap_frame(X).schema.dtypes())
    return [column for column, dtype in dtypes if isinstance(dtype, dtype_classes)]
