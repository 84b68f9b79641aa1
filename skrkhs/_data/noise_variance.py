"""Validation of the argument ``noise_variance``."""

from typing import Any

import numpy as np

from .._runtime import backend
from .._runtime.devices import UnsupportedDeviceError
from .._runtime.distributed import Partitions
from .._typing import Array
from .dataset import Dataset
from .validation import check_finite_array


def check_noise_variance(noise_variance: Any, shape: tuple[int, int]) -> Array:
    """Return non-negative variances, broadcast to ``shape``: (n_samples, n_targets)."""
    if np.isscalar(noise_variance):
        noise_variance = np.full(shape[0], noise_variance)
    variances = check_finite_array(noise_variance, "noise_variance")
    if variances.shape not in ((), shape[:1], shape):
        raise ValueError(
            f"noise_variance must be a number, or have shape ({shape[0]},) or {shape}; "
            f"got shape {variances.shape}."
        )
    if (variances < 0).any():
        raise ValueError(
            f"noise_variance has the negative entry {variances.min():g}; it must be at "
            "least 0."
        )
    return np.broadcast_to(variances.T, shape[::-1]).T


def check_training_noise_variance(
    noise_variance: Any, dataset: Dataset
) -> Array | None:
    """Return one variance for each sample, or None if no weighted sample has any."""
    if noise_variance is None:
        return None
    if device := backend.get_device(dataset.X):
        raise UnsupportedDeviceError("noise_variance in fit", device)
    if isinstance(dataset.X, Partitions):
        raise ValueError(
            "noise_variance needs all samples in memory, and X is a Dask collection. "
            "Pass X.compute()."
        )
    if dataset.n_targets > 1:
        raise ValueError(
            f"noise_variance needs a single target, and y has {dataset.n_targets}: "
            "each would need its own weights. Fit one model for each target."
        )
    variances = check_noise_variance(noise_variance, (dataset.n_samples, 1))[:, 0]
    return variances.copy() if variances @ dataset.sample_weight else None
