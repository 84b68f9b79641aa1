"""Which columns hold categories, and which of their levels are informative."""

import re
from collections import Counter
from collections.abc import Hashable
from typing import Any

import numpy as np

from .._typing import Array, Samples
from .cells import find_non_float_cells
from .frames import get_column_label, get_column_names

_NUMBER = r"[(+\-−]?[$€£¥]? ?[+\-−]?[.,]?\d[\d.,'’ \xa0\u202f]*(e[+-]?\d+)? ?[%$€£¥)]?"
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = "|".join(
    [
        r"\d{4}[-/.]\d{1,2}([-/.]\d{1,2})?",
        r"\d{1,2}[-/.]\d{1,2}[-/.]\d{2,4}",
        rf"\d{{1,2}}[-/. ]+{_MONTH}[-/., ]+\d{{2,4}}",
        rf"{_MONTH}[- ]+(\d{{1,2}},? )?\d{{4}}",
    ]
)
_TIME = r"\d{1,2}:\d{2}[\d:.,+\-z ]*(am|pm|utc)?"
# These only recognize a string. What number or date it means depends on the locale.
_AMBIGUOUS_PATTERNS = {
    "numbers": re.compile(_NUMBER, re.IGNORECASE),
    "dates": re.compile(rf"({_DATE})([t ]{_TIME})?|{_TIME}", re.IGNORECASE),
}
_PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?")
_REMEDIES = {
    "numbers": "Convert it to numbers, with read_csv's options for missing values, "
    "decimal commas and thousands separators, or with pandas.to_numeric",
    "dates": "Convert it to dates, with pandas.to_datetime or polars' str.to_datetime",
}
# The names that pandas and polars give to a first column that has no header.
_EMPTY_HEADERS = ("Unnamed: 0", "")
# Fewer singleton levels than this do no harm, and occur in any small data set.
_MIN_SINGLETON_LEVELS = 10
# Singletons are merged if less than this fraction of them is expected to recur.
_MAX_RECURRENCE_FRACTION = 0.1
# From this mean weight on they are replicated. Bootstrap counts average 1.58.
_MIN_REPLICATED_WEIGHT = 2


def find_label_columns(samples: Samples) -> list[int]:
    """Return the indices of the columns that hold strings or other hashable objects."""
    if samples.dtype != object or samples.ndim != 2:
        return []
    columns = np.flatnonzero(find_non_float_cells(samples).any(axis=0)).tolist()
    return [
        column
        for column in columns
        if all(issubclass(cls, Hashable) for cls in set(map(type, samples[:, column])))
    ]


def has_saved_index(X: Any, samples: Samples) -> bool:
    """Return whether the first of several columns is a row index from a CSV file.

    Such a column has no header, and holds distinct integers.
    """
    names = get_column_names(X)
    if names is None or len(names) < 2 or names[0] not in _EMPTY_HEADERS:
        return False
    values = samples[:, 0].tolist()
    are_integers = all(isinstance(v, float) and v.is_integer() for v in values)
    return are_integers and len(set(values)) == len(values)


def check_unambiguous_strings(X: Any, column: int, values: Array) -> None:
    """Raise if most cells, or most distinct cells, look like numbers or dates."""
    counts = count_levels(values)
    for kind, pattern in _AMBIGUOUS_PATTERNS.items():
        matches = {
            level: count
            for level, count in counts.items()
            if (isinstance(level, str) and pattern.fullmatch(level.strip()))
            or (isinstance(level, float) and kind == "numbers")
        }
        if 2 * len(matches) > len(counts) or 2 * sum(matches.values()) > counts.total():
            others = [level for level in counts if level not in matches]
            example = others[0] if others else max(matches, key=lambda s: len(str(s)))
            label = get_column_label(X, column)
            raise ValueError(
                f"Column {label} holds strings, such as {example!r}, but most of its "
                f"values look like {kind}. {_REMEDIES[kind]}. If they are categories, "
                f"pass categorical_features=[{label}] or use a categorical dtype."
            )


def find_example_string(values: Array) -> Any:
    """Return the level that best explains why a reader left a column as strings."""
    levels = list(count_levels(values))
    for level in levels:
        if not _PLAIN_NUMBER.fullmatch(str(level)):
            return level
    return levels[0]


def count_levels(values: Array) -> Counter[Any]:
    """Return the number of occurrences of each value that is not missing."""
    return Counter(value for value in values.tolist() if value == value)


def find_recurring_levels(values: Array, weights: Array) -> list[Any] | None:
    """Return the levels that occur twice or more, if the others should be merged.

    The singletons of an identifier or of free text never recur, and would only make
    every sample dissimilar to all others. By the Good-Turing estimate, with N₁
    singletons and N₂ doubletons, a fraction 2 N₂ / N₁ of the singletons would recur in
    as many new samples. Returns None if that is large enough to keep them.
    """
    counts = count_levels(values)
    frequencies = Counter(counts.values())
    n_singletons, n_doubletons = frequencies[1], frequencies[2]
    if (
        n_singletons < _MIN_SINGLETON_LEVELS
        or 2 * n_doubletons >= _MAX_RECURRENCE_FRACTION * n_singletons
    ):
        return None
    is_singleton = [counts[value] == 1 for value in values.tolist()]
    if weights[is_singleton].mean() >= _MIN_REPLICATED_WEIGHT:
        return None
    return sorted((level for level, count in counts.items() if count > 1), key=repr)
