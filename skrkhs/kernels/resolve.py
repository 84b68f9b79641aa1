"""Resolution of the parameters ``kernel``, ``gamma``, ``degree`` etc. to a kernel."""

from collections.abc import Collection
from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.gaussian_process import kernels as sk

from .._data.column_statistics import ColumnMoments, select_subsample_indices
from .._data.frames import get_column_names
from .._data.lazy import map_reduce
from .._data.missing import find_incomplete_columns
from .._data.parameters import check_choice
from .._data.samples import as_numeric, convert_samples_like, get_n_features
from .._data.schema import ColumnKinds
from .._data.shapes import ensure_2d
from .._runtime.distributed import Partitions
from .._typing import Array, Samples
from .automatic import KernelFactory, build_auto_kernel, make_feature_kernel
from .base import check_kernel_samples
from .columns import bind_columns, warn_on_short_time_scales
from .expressions import convert_kernel
from .foreign import Pairwise
from .imputed import bind_fill_values, has_unbound_fill_value
from .names import make_named_kernel
from .parameters import are_kernels_equivalent, iter_subkernels

PRECOMPUTED_ERROR_MESSAGE = (
    "kernel='precomputed' is not enough here. Pass the kernel itself."
)


def is_auto(value: Any) -> bool:
    """Return whether a parameter, which may be an array or a kernel, is ``"auto"``."""
    return isinstance(value, str) and value == "auto"


def is_precomputed(kernel: Any) -> bool:
    """Return whether a ``kernel`` parameter says that X holds kernel values."""
    return isinstance(kernel, str) and kernel == "precomputed"


class KernelSpec(NamedTuple):
    """The estimator parameters that specify a kernel."""

    kernel: Any
    gamma: float | str | None = None
    degree: float = 3
    coef0: float = 1
    kernel_params: dict[str, Any] | None = None
    categorical_features: Any = "from_dtype"

    def check_unused_parameters(self) -> None:
        """Raise if a parameter is set that this kind of kernel would ignore."""
        kernel = self.kernel
        if self.kernel_params and not _is_function(kernel):
            raise ValueError(
                f"kernel_params is only for a callable, and kernel={kernel!r} would "
                "ignore it. Use gamma, degree and coef0, or a kernel object."
            )
        categorical = self.categorical_features
        is_default = isinstance(categorical, str) and categorical == "from_dtype"
        if not (is_default or is_auto(kernel)):
            raise ValueError(
                f"categorical_features={categorical!r} is only for kernel='auto', and "
                f"kernel={kernel!r} would ignore it. Use Hamming().on(columns)."
            )
        if isinstance(kernel, str) and kernel not in ("auto", "precomputed"):
            return
        for name in ("gamma", "degree", "coef0"):
            if getattr(self, name) not in (self._field_defaults[name], None):
                raise ValueError(
                    f"{name} is only for a kernel name such as 'rbf' or 'poly', and "
                    f"kernel={kernel!r} would ignore it. Pass a name, or omit "
                    f"{name}={getattr(self, name)!r}."
                )

    def build_kernel(
        self,
        X: Any,
        samples: Samples,
        weights: Array,
        factory: KernelFactory,
        incomplete_columns: Collection[int] = (),
    ) -> sk.Kernel:
        """Return the kernel as a new object, for the weighted samples of X.

        ``samples`` may be on a Dask cluster. If they are not, ``incomplete_columns``
        lists the columns in which X has NaN.
        """
        kernel = self.kernel
        if is_auto(kernel):
            return build_auto_kernel(
                X,
                samples,
                weights,
                factory,
                self.categorical_features,
                incomplete_columns,
            )
        examples = samples.head if isinstance(samples, Partitions) else samples
        if isinstance(kernel, sk.Kernel):
            if any(isinstance(k, sk.WhiteKernel) for k in iter_subkernels(kernel)):
                raise ValueError(
                    "WhiteKernel is noise, not a function of the samples. Omit it. "
                    "RepresenterRidge and RepresenterRidgeCV take it, as a term that "
                    "adds to alpha."
                )
            kernel = clone(kernel)
            bind_columns(kernel, X, examples)
            warn_on_short_time_scales(kernel, X, examples)
            if has_unbound_fill_value(kernel):
                indices = select_subsample_indices(samples.shape[0])
                bind_fill_values(kernel, samples[indices], weights[indices])
            return kernel
        if _is_function(kernel):
            return Pairwise(kernel, deepcopy(self.kernel_params or {}))
        if not isinstance(kernel, str):
            raise ValueError(
                "kernel must be a name, a callable, or a kernel object such as "
                f"Gaussian(); got {kernel!r}."
            )
        if is_precomputed(kernel):
            raise ValueError(PRECOMPUTED_ERROR_MESSAGE)
        n_features = as_numeric(examples).shape[1]
        gamma = self.gamma
        if isinstance(gamma, str):
            check_choice(gamma, "gamma, if it is not a number,", ("scale", "auto"))
            gamma = 1 / n_features
            if self.gamma == "scale":
                variance = _compute_pooled_variance(samples, weights)
                gamma = gamma / variance if variance else 1.0  # as in SVC
        return make_named_kernel(kernel, n_features, gamma, self.degree, self.coef0)


def _compute_pooled_variance(samples: Samples, weights: Array) -> float:
    """Return ``X.var()``, where the weights are repeat counts."""

    def compute_moments(X: Samples, weights: Array) -> ColumnMoments:
        return ColumnMoments.from_samples(as_numeric(X), weights)

    moments = map_reduce(samples, compute_moments, ColumnMoments.merge, weights)
    return float(np.square(moments.std).mean() + moments.mean.var())


def _is_function(kernel: Any) -> bool:
    return callable(kernel) and not isinstance(kernel, sk.Kernel | type)


class Space:
    """The function space of a kernel, together with its input schema.

    Attributes
    ----------
    kernel : kernel object
        The kernel, with its columns given by index.
    native : Kernel
        The result of `convert_kernel`.
    n_columns : int
        The number of input features.
    names : list or None
        The feature names.
    kinds : dict or None
        The kind of each column that does not hold numbers, if that was recorded.
    """

    kinds: ColumnKinds | None = None  # for a space that stored format 2 holds

    def __init__(
        self,
        kernel: sk.Kernel,
        n_columns: int,
        names: list[Any] | None,
        kinds: ColumnKinds | None = None,
    ) -> None:
        self.kernel = kernel
        self.native = convert_kernel(kernel, n_columns)
        self.n_columns = n_columns
        self.names = names
        self.kinds = kinds

    @classmethod
    def from_samples(
        cls,
        kernel: Any,
        X: Any,
        samples: Samples,
        weights: Array | None = None,
        kinds: ColumnKinds | None = None,
    ) -> Space:
        """Return the space that a ``kernel`` parameter specifies for X."""
        weights = np.ones(samples.shape[0]) if weights is None else weights
        indices = np.flatnonzero(weights)
        names = get_column_names(X)
        incomplete = find_incomplete_columns(samples, names)
        resolved = KernelSpec(kernel).build_kernel(
            X, samples[indices], weights[indices], make_feature_kernel, incomplete
        )
        space = cls(resolved, get_n_features(samples), names, kinds)
        if incomplete:
            check_kernel_samples(space.native, X, samples)
        return space

    def check_samples(self, X: Any) -> Samples:
        """Validate X, which must have the features of this space."""
        X = ensure_2d(X, self.n_columns)
        samples = convert_samples_like(X, self.n_columns, self.names, self.kinds)
        check_kernel_samples(self.native, X, samples)
        return samples

    def check_same(self, other: Space) -> None:
        """Raise unless ``other`` has the same kernel and features."""
        is_same = (
            are_kernels_equivalent(self.native, other.native)
            and self.n_columns == other.n_columns
            and (None in (self.names, other.names) or self.names == other.names)
        )
        if not is_same:
            raise ValueError(
                f"The functions belong to different spaces: {self} and {other}."
            )

    def __str__(self) -> str:
        columns = self.names or f"{self.n_columns} column(s)"
        return f"{self.kernel!r} on {columns}"
