"""Validation of regression targets, and of the penalties that go with them."""

from typing import Any

import numpy as np

from .._runtime import backend
from .._runtime.devices import Device
from .._typing import Array
from .validation import check_finite_array, check_y_given

# Sums of squares of targets beyond this magnitude, or its inverse, leave float64.
_MAX_TARGET_MAGNITUDE = 1e120


def check_targets(y: Any, n_samples: int, device: Device | None = None) -> Array:
    """Return a float64 copy of y, which keeps its one or two dimensions."""
    if device and backend.get_dispatch_device(y):
        y = backend.copy(backend.to_float64(y, device))
        if not backend.is_all_finite(y):
            raise ValueError("Input y contains NaN or infinity. Drop those samples.")
    else:
        y = backend.move_like(check_finite_array(check_y_given(y), "y"), device)
    check_target_shape(tuple(y.shape), n_samples)
    return y


def check_target_shape(shape: tuple[int, ...], n_samples: int) -> None:
    """Raise unless y has one value, or one row of values, for each sample."""
    if len(shape) not in (1, 2) or shape[0] != n_samples or 0 in shape:
        raise ValueError(
            "Found input variables with inconsistent numbers of samples: X has "
            f"{n_samples} samples, so y needs shape ({n_samples},) or "
            f"({n_samples}, n_targets); got {shape}."
        )


def check_target_magnitude(y: Array) -> None:
    """Raise if the squares of a column of y would overflow or underflow."""
    for magnitude in backend.compute_max(abs(y), axis=0):
        in_range = 1 / _MAX_TARGET_MAGNITUDE < magnitude < _MAX_TARGET_MAGNITUDE
        if magnitude and not in_range:
            raise ValueError(
                f"y has magnitude {magnitude:.0e}, too far from 1 for sums of its "
                "squares in float64. Rescale y."
            )


def check_alphas(alpha: Any, n_targets: int) -> Array:
    """Return one alpha for each target, given a single one or ``n_targets``."""
    if isinstance(alpha, float) and 0 <= alpha < np.inf:
        return np.full(n_targets, alpha)
    alphas = np.asarray(backend.to_numpy(alpha))
    is_vector = alphas.dtype.kind in "iuf" and alphas.ndim <= 1
    if not (is_vector and np.isfinite(alphas).all()):
        raise ValueError(
            f"alpha must be a finite number, or one for each target; got {alpha!r}."
        )
    if alphas.size not in (1, n_targets):
        raise ValueError(
            f"alpha has {alphas.size} values, but y has {n_targets} targets. Give one "
            "value, or one for each target."
        )
    if alphas.min() < 0:
        raise ValueError(
            f"alpha has a negative entry, {alphas.min()}; it must be at least 0."
        )
    return np.full(n_targets, alphas, dtype=np.float64)


def check_alpha_grid(alphas: Any) -> Array | None:
    """Return the unique values of the parameter ``alphas``, ascending, or None."""
    if alphas is None:
        return None
    grid = np.atleast_1d(backend.to_numpy(alphas))
    is_vector = grid.dtype.kind in "iuf" and grid.ndim == 1 and len(grid) > 0
    if not (is_vector and np.isfinite(grid).all() and grid.min() >= 0):
        raise ValueError(
            f"alphas must be None, or finite numbers of at least 0; got {alphas!r}."
        )
    return np.unique(grid).astype(np.float64)
