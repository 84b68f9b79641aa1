"""Validation of scalar parameters: choices, numbers and counts."""

from collections.abc import Sequence
from numbers import Integral, Real
from typing import Any

import joblib
import numpy as np

from .._runtime.threads import get_thread_count


def check_choice(value: Any, name: str, choices: Sequence[Any]) -> None:
    """Raise unless ``value`` is one of ``choices``."""
    if not isinstance(value, str | Integral | np.bool_) or value not in choices:
        raise ValueError(f"{name} must be one of {list(choices)}; got {value!r}.")


def check_number(
    value: Any,
    name: str,
    *,
    zero: bool = False,
    infinite: bool = False,
    negative: bool = False,
) -> float:
    """Return a positive finite float. The flags allow further values."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.flat[0]
    if isinstance(value, float) or (  # the test for an abstract class is slow
        isinstance(value, Real) and not isinstance(value, np.timedelta64)
    ):
        number = float(value)
        has_sign = number > 0 or (zero and number == 0) or (negative and number < 0)
        if has_sign and (infinite or abs(number) < np.inf):
            return number
    kind = "real" if negative else "non-negative" if zero else "positive"
    finite = "" if infinite else "finite "
    raise ValueError(f"{name} must be a {finite}{kind} number; got {value!r}.")


def check_count(value: Any, name: str) -> int:
    """Return a positive integer."""
    if not is_positive_integer(value):
        raise ValueError(f"{name} must be a positive integer; got {value!r}.")
    return int(value)


def is_positive_integer(value: Any) -> bool:
    """Return whether a value is a positive integer."""
    return isinstance(value, Integral) and value is not True and int(value) > 0


def check_n_jobs(n_jobs: Any) -> int:
    """Return the maximum number of threads that ``n_jobs`` allows."""
    if n_jobs is None:
        return get_thread_count()
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a non-zero integer; got {n_jobs!r}.")
    return joblib.effective_n_jobs(n_jobs)
