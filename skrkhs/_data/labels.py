"""Validation, weighting and encoding of class labels."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import assert_all_finite, column_or_1d
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets

from .._runtime import backend
from .._runtime.validation_lock import VALIDATION_LOCK
from .._typing import Array
from .validation import check_sample_weight, check_y_given


class EncodedLabels(NamedTuple):
    """The classes of positive weight, and each sample's class index and weights."""

    classes: Array
    y_encoded: Array  # indices into classes
    counts: Array  # the sample weights
    weights: Array  # times the class weights


def check_labels(
    y: Any, n_samples: int, sample_weight: Any, class_weight: Any
) -> EncodedLabels:
    """Return the encoded labels, of which two or more classes must have weight."""
    y = y_input = backend.to_numpy(check_y_given(y))
    # column_or_1d is slow, and would return a vector of real numbers as it is.
    if not (type(y) is np.ndarray and y.ndim == 1 and y.dtype.kind in "biuf"):
        with VALIDATION_LOCK:
            y = column_or_1d(y_input, warn=True)
    if len(y) != n_samples:
        raise ValueError(
            "Found input variables with inconsistent numbers of samples: X has "
            f"{n_samples} samples, and y has {len(y)}."
        )
    try:
        # In a list of strings, NumPy would turn NaN into the label "nan".
        elements = (
            np.asarray(y_input, object) if isinstance(y_input, list | tuple) else y
        )
        is_missing = (elements != elements).any()
        classes, y_encoded = np.unique(y, return_inverse=True)
    except TypeError:
        is_missing = True
    if is_missing:
        raise ValueError(
            "Input y contains NaN, other missing labels, or labels of different types. "
            "Drop the missing, and convert the rest to one type."
        )
    if isinstance(classes[-1], float | np.floating):
        with VALIDATION_LOCK:
            assert_all_finite(y_float := y.astype(float), input_name="y")
            check_classification_targets(y_float)
    with VALIDATION_LOCK:  # weights that are not a NumPy array reach check_array
        counts = check_sample_weight(sample_weight, n_samples)
    class_totals = np.bincount(y_encoded, counts)
    class_factors = _check_class_weight(class_weight, y, classes, class_totals)
    if (is_retained := class_totals * class_factors > 0).sum() < 2:
        raise ValueError(
            f"y has {is_retained.sum()} class of positive weight, but 2 are required."
        )
    weights = counts * class_factors[y_encoded]
    # The samples of a dropped class have zero weight, so any index serves for them.
    new_indices = (is_retained.cumsum() - 1).clip(0)
    return EncodedLabels(classes[is_retained], new_indices[y_encoded], counts, weights)


def _check_class_weight(
    class_weight: Any, y: Array, classes: Array, class_totals: Array
) -> Array:
    """Return the factor of each class, given the sum of its sample weights."""
    if class_weight is None:
        return np.ones(len(classes))
    if isinstance(class_weight, str) and class_weight == "balanced":
        is_present = class_totals > 0
        mean_total = class_totals.sum() / is_present.sum()
        return mean_total / np.where(is_present, class_totals, np.inf)
    with VALIDATION_LOCK:
        factors = compute_class_weight(class_weight, classes=classes, y=y)
    if not (np.isfinite(factors).all() and factors.min() >= 0):
        raise ValueError(
            f"class_weight must be finite and non-negative; got {class_weight!r}."
        )
    return factors


def encode_labels_signed(y_encoded: Array, n_classes: int) -> Array:
    """Return +1 in each sample's class column, else −1; one column if binary."""
    codes = np.where(y_encoded[:, None] == np.arange(n_classes), 1.0, -1.0)
    return codes[:, 1:] if n_classes == 2 else codes


def expand_binary_scores(scores: Array) -> Array:
    """Return a column for each class, where a binary score s stands for ±s / 2."""
    return scores * [-0.5, 0.5] if scores.shape[1] == 1 else scores
