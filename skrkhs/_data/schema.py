"""The check that each column has the same kind of values as in ``fit``."""

from typing import Any

import numpy as np

from .._typing import Array, Samples
from .categorical import find_example_string
from .cells import MIXED, NUMBER, STRING, TEMPORAL_KINDS
from .frames import get_column_label, get_common_dtype, is_frame

#: The kind of each column that does not hold numbers, by column index.
type ColumnKinds = dict[int, str]


def check_column_kinds(
    X: Any,
    samples: Samples,
    kinds: ColumnKinds,
    expected_kinds: ColumnKinds,
    source: str = "fit",
) -> None:
    """Raise if a column of X, converted to ``samples``, has changed its kind.

    The library, the time unit, the time zone and a categorical dtype may change,
    since none of them changes the converted values. ``source`` names the origin of
    ``expected_kinds`` in the message.
    """
    if kinds == expected_kinds:
        return
    for column in sorted(kinds.keys() | expected_kinds.keys()):
        kind = kinds.get(column, NUMBER)
        expected = expected_kinds.get(column, NUMBER)
        if kind == expected or MIXED in (kind, expected):
            continue
        if expected in TEMPORAL_KINDS and kind == NUMBER and _may_hold_seconds(X):
            continue
        if not _is_all_missing(samples, column):
            if kind == STRING:
                example = find_example_string(_get_values(samples, column))
                kind += f", such as {example!r}"
            raise ValueError(
                f"Column {get_column_label(X, column)} held {expected} in {source}, "
                f"but now holds {kind}. Convert it to the type that it had in {source}."
            )


def _may_hold_seconds(X: Any) -> bool:
    """Return whether X has the form of ``X_fit_``, in which times are seconds."""
    return not is_frame(X) and get_common_dtype(X) in (np.float64, object)


def _get_values(samples: Samples, column: int) -> Array:
    return samples.reshape(samples.shape[0], -1)[:, column]


def _is_all_missing(samples: Samples, column: int) -> bool:
    if not isinstance(samples, np.ndarray):
        return False
    values = _get_values(samples, column)
    return all(isinstance(value, float) and value != value for value in values)
