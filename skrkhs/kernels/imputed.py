"""The kernel on imputed values and their missingness indicators."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.gaussian_process import kernels as sk

from .._arrays.points import PreparedInputs
from .._compiled.tiles import Tile
from .._data.cells import replace_labels
from .._data.column_statistics import compute_weighted_quantile
from .._data.missing import find_missing_cells
from .._data.samples import as_dense, get_n_features, narrow_dtype
from .._persistence import set_module
from .._typing import Array, Samples
from .algebra import Composite, format_method_call
from .base import Kernel
from .capabilities import Coordinates, InputGradient, StateSpace, has_capability
from .indicators import (
    IndicatorTile,
    apply_indicator_factor,
    build_factor_tables,
    pack_indicators,
)
from .mapped import Mapped
from .parameters import check_per_feature, get_operands, iter_subkernels
from .state_space import StateSpaceModel

#: At this indicator scale, a missing value is independent of every observed value.
INDEPENDENT_SCALE = 0.01
# The position of missing values in a state-space model, far from every real one.
_MISSING_TIME = 1e100


@dataclass(slots=True, eq=False)
class ImputedInputs(PreparedInputs):
    """The operand's inputs, the imputed cells, and their `indicators` encoding."""

    inner: Any
    is_missing: Array
    codes: Array
    columns: list[int]
    scales: Array
    tables: list[Array]
    shared_fields = ("columns", "scales", "tables")


@set_module("skrkhs.kernels")
class Imputed(Composite):
    """The kernel ``kernel.with_imputation(fill_value, indicator_scale)``."""

    requires_vector_input = False
    runs_on_device = False
    build_taylor_kernel: Any = None

    def __init__(
        self,
        kernel: sk.Kernel,
        fill_value: ArrayLike | None = None,
        indicator_scale: ArrayLike | None = None,
    ) -> None:
        self.kernel = kernel
        self.fill_value: Any = fill_value
        self.indicator_scale: Any = indicator_scale

    def get_active_columns(self, n_features: int) -> set[int]:
        active = self.kernel.get_active_columns(n_features)
        scales = self.check_indicator_scales(n_features, 0)
        imputed = self.get_imputed_columns(n_features)
        return active | {column for column in imputed if scales[column] < np.inf}

    def get_complete_columns(self, n_features: int) -> set[int]:
        imputed = self.get_imputed_columns(n_features)
        return self.kernel.get_complete_columns(n_features) - set(imputed)

    def get_imputed_columns(self, n_features: int) -> list[int]:
        """Return the columns with a fill value that the operand or an indicator reads.

        An indicator with its own finite scale counts even if the operand ignores its
        column, as it does one whose observed values are all equal.
        """
        is_read = np.zeros(n_features, bool)
        is_read[list(self.kernel.get_complete_columns(n_features))] = True
        if np.ndim(self.indicator_scale):
            is_read |= self.check_indicator_scales(n_features, 0) < np.inf
        has_fill_value = ~np.isnan(self._check_fill_values(n_features))
        return np.flatnonzero(is_read & has_fill_value).tolist()

    def impute_samples(self, X: Samples, columns: list[int]) -> tuple[Samples, Array]:
        """Return X with fill values in ``columns``, and the mask of those cells."""
        n_features = get_n_features(X)
        is_missing = np.zeros((X.shape[0], n_features), bool)
        if isinstance(X, np.ndarray) and X.ndim == 2:  # no other form contains NaN
            is_missing[:, columns] = find_missing_cells(X[:, columns])
        if is_missing.any():
            X = np.where(is_missing, self._check_fill_values(n_features), X)
        return X, is_missing

    def prepare_inputs(
        self, X: Samples, reference: ImputedInputs | None = None
    ) -> ImputedInputs:
        if reference is None:
            n_features = get_n_features(X)
            columns = self.get_imputed_columns(n_features)
            scales = self.check_indicator_scales(n_features, len(columns))[columns]
            tables = build_factor_tables(scales)
        else:
            columns, scales = reference.columns, reference.scales
            tables = reference.tables
        X, is_missing = self.impute_samples(X, columns)
        inner_reference = None if reference is None else reference.inner
        inner = self.kernel.prepare_inputs(X, inner_reference)
        codes = pack_indicators(is_missing[:, columns])
        return ImputedInputs(inner, is_missing, codes, columns, scales, tables)

    def compute_block(self, A: ImputedInputs, B: ImputedInputs) -> Array:
        return _apply_factor(self.kernel.compute_block(A.inner, B.inner), A, B)

    def compile_block(
        self, A: ImputedInputs, B: ImputedInputs, dtype: type = np.float64
    ) -> Tile | None:
        tile = self.kernel.compile_block(A.inner, B.inner, dtype)
        if tile is None or not (A.codes.any() or B.codes.any()):
            return tile
        return IndicatorTile(tile, A.codes, B.codes, A.tables)

    def compute_diagonal(self, A: ImputedInputs) -> Array:
        return self.kernel.compute_diagonal(A.inner)

    def iter_gradients(self, A: ImputedInputs, B: ImputedInputs) -> Iterator[Array]:
        factor = _apply_factor(np.ones((len(A), len(B))), A, B)
        return (factor * dK for dK in self.kernel.iter_gradients(A.inner, B.inner))

    def compute_theta_vjp(self, A: ImputedInputs, B: ImputedInputs, M: Array) -> Array:
        M = _apply_factor(M.astype(np.float64), A, B)
        return self.kernel.compute_theta_vjp(A.inner, B.inner, M)

    def compute_input_vjp(self, A: ImputedInputs, B: ImputedInputs, M: Array) -> Array:
        M = _apply_factor(M.astype(np.float64), A, B)
        vjp = self.kernel.compute_input_vjp(A.inner, B.inner, M)
        return np.where(A.is_missing, np.nan, vjp)

    def pair_operands(self, capability: type, inputs: Any) -> list[tuple[Any, Any]]:
        return [(self.kernel, inputs.inner)]

    def supports_capability(self, capability: type, inputs: Any) -> bool:
        if capability is not StateSpace:
            is_inherited = capability in (Coordinates, InputGradient)
            return is_inherited and super().supports_capability(capability, inputs)
        # All missing values are then one further, independent position of the process.
        scales = inputs.scales
        return (
            len(scales) == 1
            and scales[0] <= INDEPENDENT_SCALE
            and has_capability(self.kernel, StateSpace, inputs.inner)
            and self.kernel.build_state_space_model(inputs.inner).rate > 0
        )

    def build_state_space_model(self, A: ImputedInputs) -> StateSpaceModel:
        model = self.kernel.build_state_space_model(A.inner)
        times = np.where(A.is_missing.any(axis=1), _MISSING_TIME, model.times)
        return model._replace(times=times)

    def initialize_from_data(
        self, X: Samples, weights: Array, length_scale_factor: float
    ) -> Kernel:
        X, _ = self.impute_samples(X, self.get_imputed_columns(get_n_features(X)))
        return super().initialize_from_data(X, weights, length_scale_factor)

    def is_stationary(self) -> bool:
        return False

    def _check_fill_values(self, n_features: int) -> Array:
        fill_values = np.ravel(0 if self.fill_value is None else self.fill_value)
        is_valid = fill_values.dtype.kind in "iuf" and not np.isinf(fill_values).any()
        if not is_valid or len(fill_values) not in (1, n_features):
            raise ValueError(
                f"fill_value must be a finite number, or one for each of the "
                f"{n_features} columns; got {self.fill_value!r}."
            )
        return np.broadcast_to(fill_values.astype(np.float64), n_features)

    def check_indicator_scales(self, n_features: int, n_imputed: int) -> Array:
        """Return the validated ``indicator_scale``, of shape (n_features,)."""
        scale = self.indicator_scale
        scale = max(n_imputed, 1) / 2 if scale is None else scale
        return check_per_feature(scale, "indicator_scale", n_features, infinite=True)

    def __repr__(self) -> str:
        return format_method_call(self.kernel, "with_imputation")


def _apply_factor(K: Array, A: ImputedInputs, B: ImputedInputs) -> Array:
    return apply_indicator_factor(K, A.codes, B.codes, A.tables)


def compute_fill_value(values: Array, weights: Array) -> float:
    """Return the weighted median of one column's floats, or 0 if all are missing."""
    values = replace_labels(values)
    is_observed = ~np.isnan(values)
    if not is_observed.any():
        return 0.0
    values, weights = values[is_observed], weights[is_observed]
    return float(compute_weighted_quantile(values, weights, 0.5))


def has_unbound_fill_value(kernel: sk.Kernel) -> bool:
    """Return whether any subkernel needs `bind_fill_values`."""
    subkernels = iter_subkernels(kernel)
    return any(isinstance(k, Imputed) and k.fill_value is None for k in subkernels)


def bind_fill_values(kernel: sk.Kernel, X: Samples, weights: Array) -> None:
    """Replace every ``fill_value=None`` by the medians of its inputs, in place."""
    if not has_unbound_fill_value(kernel):
        return
    if isinstance(kernel, Mapped):
        X = kernel.transform_inputs(X)
    elif isinstance(kernel, Imputed):
        table = as_dense(X).reshape(X.shape[0], -1)
        if kernel.fill_value is None:
            medians = [compute_fill_value(values, weights) for values in table.T]
            kernel.fill_value = np.array(medians)
        if X.ndim == 2:
            fill_values = np.resize(kernel.fill_value, table.shape[1])
            X = narrow_dtype(np.where(find_missing_cells(table), fill_values, table))
    for operand in get_operands(kernel).values():
        bind_fill_values(operand, X, weights)


def copy_fill_values(unbound: Any, source: sk.Kernel, target: sk.Kernel) -> None:
    """Give ``target`` the medians of ``source``, both being ``unbound`` after a fit."""
    if not isinstance(unbound, sk.Kernel):
        return
    parts = zip(*map(iter_subkernels, (unbound, source, target)), strict=False)
    for template, source_part, target_part in parts:
        if isinstance(template, Imputed) and template.fill_value is None:
            target_part.fill_value = getattr(source_part, "fill_value", None)
