"""The kernels for ``kernel="auto"``, invariant to each feature's scale and offset."""

import copy
from collections.abc import Callable, Collection
from typing import Any

import numpy as np

from .._data.column_statistics import (
    compute_column_scales,
    compute_column_statistics,
    select_subsample_indices,
)
from .._data.lazy import materialize
from .._data.samples import as_dense, as_numeric, get_n_features
from .._data.summary import ColumnStatistics
from .._runtime import backend
from .._runtime.distributed import Partitions
from .._typing import Array, Samples
from .algebra import Constant, Product
from .base import Kernel
from .categories import Hamming, count_categories
from .encoding import Encoding, find_categorical_columns, learn_encoding
from .gaussian import Gaussian
from .laplacian import Laplacian
from .matern import Matern
from .parameters import iter_subkernels

#: Makes a kernel from encoded samples, their weights, and their encoding.
type KernelFactory = Callable[[Samples, Array, Encoding], Kernel]
#: The amplitude at which alpha=1 suits the squared error on nearly noise-free targets.
DEFAULT_AMPLITUDE = 30.0


def build_auto_kernel(
    X: Any,
    samples: Samples,
    weights: Array,
    factory: KernelFactory,
    categorical_features: Any,
    incomplete_columns: Collection[int] = (),
) -> Kernel:
    """Return the factory's kernel, within the `Encoding` that the samples need.

    ``samples`` may be on a Dask cluster. If they are not, ``incomplete_columns``
    lists the columns in which X has NaN.
    """
    _check_not_text(samples)
    is_distributed = isinstance(samples, Partitions)
    if is_distributed:
        categorical = find_categorical_columns(X, samples.head, categorical_features)
        statistics = ColumnStatistics.from_partitions(samples, weights, categorical)
        subsample = statistics.subsample, statistics.subsample_weights
        incomplete_columns = statistics.incomplete_columns
    else:
        categorical = find_categorical_columns(X, samples, categorical_features)
        subsample = samples, weights
        if len(indices := select_subsample_indices(len(weights))) < len(weights):
            subsample = backend.take(samples, indices), weights[indices]
    encoding = learn_encoding(
        X, *subsample, categorical, categorical_features, incomplete_columns
    )

    nominal = encoding.nominal_columns
    if is_distributed:
        if not encoding.is_identity:
            parts = samples.map_partitions(encoding.transform_samples)
            encoded = Partitions(parts, samples.lengths, samples.shape[1:])
            statistics = ColumnStatistics.from_partitions(encoded, weights, nominal)
        _, samples = statistics.make_equivalent_samples()
        weights = np.ones(samples.shape[0])
    elif nominal or not encoding.is_identity:
        samples = encoding.transform_samples(materialize(samples))
    return encoding.wrap_kernel(factory(samples, weights, encoding))


def get_amplitude_factor(kernel: Kernel) -> Constant:
    """Return the constant factor within a predictor's ``"auto"`` kernel."""
    return next(part for part in iter_subkernels(kernel) if isinstance(part, Constant))


def make_prediction_kernel(
    samples: Samples,
    weights: Array,
    encoding: Encoding,
    amplitude: float = DEFAULT_AMPLITUDE,
) -> Kernel:
    """Return a Laplacian kernel, which predicts well without tuning."""
    kernel = _make_mixed_kernel(samples, weights, encoding, _make_laplacian)
    return Product(Constant(amplitude), kernel)


def make_quantile_kernel(
    samples: Samples, weights: Array, encoding: Encoding, amplitude: float
) -> Kernel:
    """Return a smoother Matérn kernel, for piecewise linear losses.

    With a rough kernel such a fit interpolates many training samples, and the
    estimated quantile then has too little coverage on new samples.
    """
    kernel = _make_mixed_kernel(samples, weights, encoding, _make_matern)
    return Product(Constant(amplitude), kernel)


def make_feature_kernel(samples: Samples, weights: Array, encoding: Encoding) -> Kernel:
    """Return a Gaussian kernel, whose fast spectral decay suits low-rank features."""
    return _make_mixed_kernel(samples, weights, encoding, _make_gaussian)


def make_rough_kernel(samples: Samples, weights: Array, encoding: Encoding) -> Kernel:
    """Return a Laplacian kernel with k(x, x) = 1."""
    return _make_mixed_kernel(samples, weights, encoding, _make_laplacian)


def scale_distances(kernel: Kernel, factor: float) -> Kernel:
    """Return a copy of a factory's kernel, with its distances times ``factor``.

    A mismatch of categories counts as a squared distance, as in the Gaussian kernel.
    """
    kernel = copy.deepcopy(kernel)
    for part in iter_subkernels(kernel):
        if isinstance(part, Gaussian | Laplacian | Hamming):
            divisor = factor**2 if isinstance(part, Hamming) else factor
            part.length_scale = np.divide(part.length_scale, divisor)
    return kernel


def make_expansion_kernel(samples: Samples, weights: Array) -> tuple[Kernel, Array]:
    """Return `make_feature_kernel` for numeric data, and the point to expand it at.

    That point is the mean without outliers, which would move it far from all samples.
    """
    means, scales = compute_column_statistics(as_numeric(samples), weights)
    return _make_gaussian(max(int(np.isfinite(scales).sum()), 1), scales), means


def _make_laplacian(n_varying: int, scales: Array) -> Kernel:
    return Laplacian(n_varying * scales)


def _make_matern(n_varying: int, scales: Array) -> Kernel:
    return Matern(2 * np.sqrt(n_varying) * scales)


def _make_gaussian(n_varying: int, scales: Array) -> Kernel:
    return Gaussian(np.sqrt(n_varying) * scales)


def _make_mixed_kernel(
    samples: Samples,
    weights: Array,
    encoding: Encoding,
    make_numeric_kernel: Callable[[int, Array], Kernel],
) -> Kernel:
    """Return a kernel on the numeric features, times one on the nominal features.

    Two categories have the same distance as the values of a binary feature. Under the
    Gaussian or the Laplacian kernel, that is a factor of exp(−2 / n_varying). Each
    missingness indicator counts in n_varying, since it adds to the distances.
    """
    nominal = encoding.nominal_columns
    numeric = np.delete(np.arange(get_n_features(samples)), nominal).tolist()
    scales = np.empty(0)
    if numeric:
        values = as_numeric(samples[:, numeric] if nominal else samples)
        scales = compute_column_scales(values, weights)
    is_varying = [count_categories(as_dense(samples[:, [j]])) > 1 for j in nominal]
    n_varying = int(np.isfinite(scales).sum()) + sum(is_varying)
    n_varying = max(n_varying + encoding.n_indicators, 1)
    if not nominal:
        return make_numeric_kernel(n_varying, scales)
    kernel = Hamming(np.where(is_varying, n_varying / 2, np.inf)).on(nominal)
    if not numeric:
        return kernel
    return make_numeric_kernel(n_varying, scales).on(numeric) * kernel


def _check_not_text(samples: Samples) -> None:
    if samples.ndim == 1 and isinstance(value := samples[0], str):
        raise ValueError(
            f"kernel='auto' needs a table, but X is a list of strings such as "
            f"{value!r}. For categories, pass one column. For text, use Spectrum()."
        )
