"""Detect that a batch needs a new ``"auto"`` kernel, or new landmarks."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from .._data.dataset import Dataset
from .._data.missing import find_incomplete_columns
from .._planning.amplitude import adapt_ridge_amplitude
from .._planning.ridge import reparameterize_kernel
from .._runtime.memory import MemoryBudget
from .._typing import Array, Samples
from ..kernels.automatic import get_amplitude_factor
from ..kernels.encoding import Encoding
from ..kernels.parameters import are_kernels_equivalent, iter_subkernels
from ..spectrum.nystroem import NystroemBasis
from .ridge import KernelRidgeModel, NystroemRidgeModel, StreamedRidgeModel

# Fewer samples than this cannot show the feature scales, nor a shift in a mean.
_MIN_TEST_SAMPLES = 16
# Drift is tested whenever the total weight has grown by these factors, so that the
# number of tests, and of the refits that they cause, is logarithmic in n_samples.
_SCALE_CHECK_GROWTH, _LANDMARK_CHECK_GROWTH, _AMPLITUDE_CHECK_GROWTH = 1.25, 1.05, 2.0
# The root mean square log ratio of length scales above which "auto" is replaced.
_MAX_SCALE_DRIFT = math.log(1.25)
# The ratio of amplitudes above which "auto" is replaced. The offset is added to both,
# since smaller amplitudes all give a nearly constant fit.
_MAX_AMPLITUDE_RATIO, _AMPLITUDE_OFFSET = 2.0, 0.1
# The log ratio assigned to a constant feature that starts to vary.
_NEW_FEATURE_DRIFT = math.log(100)
# A sample is distant if its similarity to all stored ones is below this.
_MIN_SIMILARITY = math.exp(-3)
# The samples whose residuals are compared: at a checkpoint, and for any other batch.
_N_CHECKPOINT_SAMPLES, _N_BATCH_SAMPLES = 200, 50
# A batch lies beyond the landmarks if its mean residual exceeds that of the stored
# samples by this factor and this margin.
_RESIDUAL_FACTOR, _RESIDUAL_MARGIN = 4, 0.01
# A mean residual has grown if it exceeds this many standard errors plus this margin.
_MIN_T_STATISTIC, _MIN_MEAN_INCREASE = 4, 1e-6


def reweight_stored_samples(model: KernelRidgeModel) -> Dataset:
    """Return the stored samples, weighted to represent any discarded ones too."""
    stored = model.training.drop_zero_weights()
    factor = _get_total_weight(model) / stored.sample_weight.sum()
    return replace(stored, sample_weight=factor * stored.sample_weight)


def derive_new_kernel(
    model: KernelRidgeModel, batch: Dataset, derive_kernel: Callable[[Dataset], Any]
) -> Any:
    """Return the "auto" kernel of all samples, or None if the model's still fits."""
    old_scales = _get_length_scales(model.kernel)
    is_early = model.training.n_samples < _MIN_TEST_SAMPLES
    # The current kernel cannot read a first missing value in a column.
    is_required = is_early or bool(
        model.complete_columns & {*find_incomplete_columns(batch.X)}
    )
    # Nearly every sparse batch has a new feature, so those wait for a checkpoint.
    has_constant_features = np.isinf(old_scales).any() and (
        model.has_all_samples or not sparse.issparse(batch.X)
    )
    should_check_amplitude = model.has_all_samples and _reaches_checkpoint(
        model, batch, _AMPLITUDE_CHECK_GROWTH
    )
    if not (
        is_required
        or should_check_amplitude
        or _reaches_checkpoint(model, batch, _SCALE_CHECK_GROWTH)
        or has_constant_features
        or _has_distant_samples(model, batch)
    ):
        return None

    kernel = derive_kernel(reweight_stored_samples(model).concatenate(batch))
    # Reweighting would understate the noise of the stored samples.
    adapt_ridge_amplitude(kernel, model.training.concatenate(batch), model.trend.spec)
    new_scales = _get_length_scales(kernel)
    if is_required or new_scales.shape != old_scales.shape:
        return kernel
    if _get_recurring_levels(kernel) != _get_recurring_levels(model.kernel):
        return kernel
    if model.has_all_samples and (np.isinf(old_scales) > np.isinf(new_scales)).any():
        return kernel
    if should_check_amplitude and _has_amplitude_drifted(model, kernel):
        return kernel
    has_drifted = _compute_scale_drift(old_scales, new_scales) > _MAX_SCALE_DRIFT
    return kernel if has_drifted else None


def needs_new_landmarks(
    model: NystroemRidgeModel, batch: Dataset, budget: MemoryBudget
) -> bool:
    """Return whether recent samples lie beyond the span of the model's landmarks."""
    kernel, X_range = model.native_kernel, batch.find_extreme_samples()
    reparameterized = reparameterize_kernel(kernel, X_range, model.trend.spec)
    if not are_kernels_equivalent(reparameterized, kernel):
        return True
    if not isinstance(model.requested_landmarks, int):
        return False

    basis = model.build_basis(budget)
    stored, new = model.training.drop_zero_weights(), batch.drop_zero_weights()
    is_checkpoint = _reaches_checkpoint(model, batch, _LANDMARK_CHECK_GROWTH)
    max_samples = _N_CHECKPOINT_SAMPLES if is_checkpoint else _N_BATCH_SAMPLES
    old_residuals = _compute_residual_diagonal(basis, stored.X, max_samples)
    new_residuals = _compute_residual_diagonal(basis, new.X, max_samples)
    old_mean, new_mean = old_residuals.mean(), new_residuals.mean()
    weight_ratio = new.sample_weight.sum() / _get_total_weight(model)
    # A refit without all samples is approximate, so it needs a larger total effect.
    is_significant = weight_ratio * new_mean > old_mean / _RESIDUAL_FACTOR
    is_beyond = new_mean > _RESIDUAL_FACTOR * old_mean + _RESIDUAL_MARGIN
    if is_beyond and (is_significant or model.has_all_samples):
        return True
    if not is_checkpoint:
        return False

    # Small batches show a gradual drift only together. Storage preserves their order.
    n_recent = int((_LANDMARK_CHECK_GROWTH - 1) * stored.n_samples)
    if weight_ratio < _LANDMARK_CHECK_GROWTH - 1 and n_recent:
        X_recent = stored.X[-n_recent:]
        new_residuals = _compute_residual_diagonal(basis, X_recent, max_samples)
    # The landmarks' own residuals are 0, and would bias the reference.
    n_zeros = len(old_residuals) * len(basis) // stored.n_samples
    return _has_larger_mean(new_residuals, np.sort(old_residuals)[n_zeros:])


def _get_total_weight(model: KernelRidgeModel) -> float:
    if isinstance(model, StreamedRidgeModel):
        return float(model.statistics.total_weight)
    return float(model.training.sample_weight.sum())


def _reaches_checkpoint(model: KernelRidgeModel, batch: Dataset, growth: float) -> bool:
    """Return whether the batch takes the total weight past a power of ``growth``."""
    old_weight = _get_total_weight(model)
    new_weight = old_weight + batch.sample_weight.sum()
    old_exponent = math.floor(math.log(old_weight, growth))
    return math.floor(math.log(new_weight, growth)) > old_exponent


def _has_distant_samples(model: KernelRidgeModel, batch: Dataset) -> bool:
    """Return whether a batch lies several length scales from the stored samples."""
    kernel = model.native_kernel
    stored = kernel.prepare_inputs(_thin_samples(model.training.X, _MIN_TEST_SAMPLES))
    new = kernel.prepare_inputs(_thin_samples(batch.X, _MIN_TEST_SAMPLES), stored)
    similarities = kernel.compute_block(new, stored).max(axis=1)
    return bool((similarities < _MIN_SIMILARITY * kernel.compute_diagonal(new)).any())


def _thin_samples(X: Samples, max_samples: int) -> Samples:
    return X[:: X.shape[0] // max_samples + 1]


def _get_recurring_levels(kernel: Any) -> list[Any]:
    recoding = Encoding.from_kernel(kernel).recoding
    return [] if recoding is None else recoding.recurring_levels


def _get_length_scales(kernel: Any) -> Array:
    """Return all length scales of an "auto" kernel; ``inf`` for a constant feature."""
    parts = iter_subkernels(kernel)
    return np.hstack([getattr(part, "length_scale", []) for part in parts])


def _has_amplitude_drifted(model: KernelRidgeModel, new_kernel: Any) -> bool:
    offset = _AMPLITUDE_OFFSET / model.training.sample_weight.mean()
    smaller, larger = sorted(
        get_amplitude_factor(kernel).constant_value + offset
        for kernel in (model.kernel, new_kernel)
    )
    return larger > _MAX_AMPLITUDE_RATIO * smaller


def _compute_scale_drift(old_scales: Array, new_scales: Array) -> float:
    """Return the root mean square log ratio, over the finite ``new_scales``."""
    is_varying = np.isfinite(new_scales)
    log_ratios = abs(np.log(old_scales[is_varying]) - np.log(new_scales[is_varying]))
    log_ratios[np.isinf(log_ratios)] = _NEW_FEATURE_DRIFT
    return float(np.linalg.norm(log_ratios) / math.sqrt(max(len(log_ratios), 1)))


def _compute_residual_diagonal(
    basis: NystroemBasis, X: Samples, max_samples: int
) -> Array:
    """Return (k(x, x) − ‖ψ(x)‖²) / mean k(x, x) on up to ``max_samples`` of X."""
    inputs = basis.prepare_inputs(_thin_samples(X, max_samples))
    diagonal = basis.kernel.compute_diagonal(inputs)
    residuals = diagonal - np.square(basis.transform_prepared(inputs)).sum(axis=1)
    return residuals / (diagonal.mean() or 1)


def _has_larger_mean(values: Array, reference: Array) -> bool:
    """Return whether ``values`` has a significantly larger mean, by Welch's t-test."""
    if min(len(values), len(reference)) < _MIN_TEST_SAMPLES:
        return False
    variance = values.var() / len(values) + reference.var() / len(reference)
    threshold = _MIN_T_STATISTIC * math.sqrt(variance) + _MIN_MEAN_INCREASE
    return bool(values.mean() - reference.mean() > threshold)
