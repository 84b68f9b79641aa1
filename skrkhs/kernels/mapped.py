"""Kernels of transformed inputs, k(T(x), T(x′))."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.gaussian_process import kernels as sk

from .._arrays.points import PreparedInputs
from .._compiled.tiles import Tile
from .._data.parameters import check_number
from .._data.samples import as_dense, as_numeric, select_columns
from .._persistence import set_module
from .._runtime import backend
from .._typing import Array, Samples
from ..measures import Measure
from . import transforms
from .algebra import Composite, format_method_call
from .base import Kernel
from .capabilities import ClosedFormEigenpairs
from .eigenpairs import Factor
from .sampling import QmcSampler
from .state_space import StateSpaceModel


@dataclass(slots=True, eq=False)
class MappedInputs(PreparedInputs):
    """T(x) as prepared by the operand, and the part of x that the VJP of T needs."""

    inner: Any
    n_features: int
    X: Any = None
    shared_fields = ("n_features",)


class Mapped(Composite):
    """A kernel composed with an input transformation T."""

    kernel: sk.Kernel
    get_active_columns = Kernel.get_active_columns
    get_complete_columns = Kernel.get_complete_columns

    @abstractmethod
    def transform_inputs(self, X: Samples) -> Samples:
        """Return T(x) for each sample."""

    @abstractmethod
    def compute_transform_vjp(self, A: MappedInputs, G: Array) -> Array:
        """Return the VJP of T: the gradient in x, given the gradient G in T(x)."""

    def get_vjp_inputs(self, X: Samples) -> tuple[Samples, ...]:
        """Return the array to store as `MappedInputs.X`, or an empty tuple."""
        return (X,)

    def prepare_inputs(
        self, X: Samples, reference: MappedInputs | None = None
    ) -> MappedInputs:
        inner_reference = None if reference is None else reference.inner
        inner = self.kernel.prepare_inputs(self.transform_inputs(X), inner_reference)
        return MappedInputs(inner, X.shape[-1], *self.get_vjp_inputs(X))

    def pair_operands(self, capability: type, inputs: Any) -> list[tuple[Any, Any]]:
        return [(self.kernel, inputs.inner)]

    def compute_block(self, A: MappedInputs, B: MappedInputs) -> Array:
        return self.kernel.compute_block(A.inner, B.inner)

    def compile_block(
        self, A: MappedInputs, B: MappedInputs, dtype: type = np.float64
    ) -> Tile | None:
        if type(self).compute_block is not Mapped.compute_block:
            return None
        return self.kernel.compile_block(A.inner, B.inner, dtype)

    def compute_diagonal(self, A: MappedInputs) -> Array:
        return self.kernel.compute_diagonal(A.inner)

    def iter_gradients(self, A: MappedInputs, B: MappedInputs) -> Iterator[Array]:
        return self.kernel.iter_gradients(A.inner, B.inner)

    def compute_theta_vjp(self, A: MappedInputs, B: MappedInputs, M: Array) -> Array:
        return self.kernel.compute_theta_vjp(A.inner, B.inner, M)

    def initialize_from_data(
        self, X: Samples, weights: Array, length_scale_factor: float
    ) -> Kernel:
        return super().initialize_from_data(
            self.transform_inputs(X), weights, length_scale_factor
        )

    def compute_input_vjp(self, A: MappedInputs, B: MappedInputs, M: Array) -> Array:
        return self.compute_transform_vjp(
            A, self.kernel.compute_input_vjp(A.inner, B.inner, M)
        )

    def build_state_space_model(self, A: MappedInputs) -> StateSpaceModel:
        return self.kernel.build_state_space_model(A.inner)

    def count_features(self, A: MappedInputs) -> int:
        return self.kernel.count_features(A.inner)

    def compute_features(self, A: MappedInputs) -> Array:
        return self.kernel.compute_features(A.inner)

    def compute_feature_vjp(self, A: MappedInputs, G: Array) -> Array:
        return self.compute_transform_vjp(
            A, self.kernel.compute_feature_vjp(A.inner, G)
        )

    def build_taylor_kernel(self, X: Samples, weights: Array, degree: int) -> Kernel:
        return super().build_taylor_kernel(self.transform_inputs(X), weights, degree)

    def count_operand_features(self, n_features: int | None) -> int | None:
        return None

    def is_stationary(self) -> bool:
        return False


class ColumnSubsetKernel(Mapped):
    """A kernel of selected ``columns``, which `bind_columns` resolves to indices."""

    columns: Any
    requires_vector_input = False  # the other columns may have any type

    def get_active_columns(self, n_features: int) -> set[int]:
        return set(self.columns)

    get_complete_columns = get_active_columns

    def scatter_columns(self, A: MappedInputs, values: Array) -> Array:
        """Expand values of shape (n, len(columns)) to (n, n_features), with zeros."""
        result = np.zeros((len(values), A.n_features))
        np.add.at(result.T, self.columns, values.T)
        return result


@set_module("skrkhs.kernels")
class OnColumns(ColumnSubsetKernel):
    """The kernel ``kernel.on(columns)``."""

    def __init__(self, kernel: sk.Kernel, columns: Any) -> None:
        self.kernel = kernel
        self.columns = columns

    def transform_inputs(self, X: Samples) -> Samples:
        return select_columns(X, self.columns)

    def get_active_columns(self, n_features: int) -> set[int]:
        active = self.kernel.get_active_columns(len(self.columns))
        return {self.columns[column] for column in active}

    def get_complete_columns(self, n_features: int) -> set[int]:
        required = self.kernel.get_complete_columns(len(self.columns))
        return {self.columns[column] for column in required}

    def get_vjp_inputs(self, X: Samples) -> tuple[Samples, ...]:
        return ()

    def compute_transform_vjp(self, A: MappedInputs, G: Array) -> Array:
        return self.scatter_columns(A, G)

    def pair_operands(self, capability: type, inputs: Any) -> list[tuple[Any, Any]]:
        if capability is ClosedFormEigenpairs:
            return [(self.kernel, [inputs[j] for j in self.columns])]
        return [(self.kernel, inputs.inner)]

    def draw_spectral_sample(
        self, A: MappedInputs, sampler: QmcSampler
    ) -> tuple[Array, Array]:
        frequencies, masses = self.kernel.draw_spectral_sample(A.inner, sampler)
        return self.scatter_columns(A, frequencies), masses

    def compute_eigenpairs(
        self, marginals: list[Measure], n_terms: int
    ) -> list[Factor]:
        selected_marginals = [marginals[j] for j in self.columns]
        return [
            Factor([self.columns[j] for j in factor.columns], factor.pairs)
            for factor in self.kernel.compute_eigenpairs(selected_marginals, n_terms)
        ]

    def reparameterize_for_trend(self, X: Samples, is_linear: Array) -> Kernel:
        X, is_linear = backend.take(X, self.columns, axis=1), is_linear[self.columns]
        return self._reparameterize_operands(X, is_linear)

    def count_operand_features(self, n_features: int | None) -> int | None:
        return len(self.columns)

    def is_stationary(self) -> bool:
        return self.kernel.is_stationary()

    def __repr__(self) -> str:
        return format_method_call(self.kernel, "on", self.columns)


@set_module("skrkhs.kernels")
class OnSphere(ColumnSubsetKernel):
    """The kernel ``kernel.on_sphere(columns, radius)``."""

    def __init__(self, kernel: sk.Kernel, columns: Any, radius: float) -> None:
        self.kernel = kernel
        self.columns = columns
        self.radius = radius

    def get_vjp_inputs(self, X: Samples) -> tuple[Samples, ...]:
        return (self._convert_to_radians(X),)

    def transform_inputs(self, X: Samples) -> Samples:
        radius = check_number(self.radius, "radius")
        radians = self._convert_to_radians(X)
        return float(radius) * _compute_unit_vectors(radians[:, 0], radians[:, 1])

    def compute_transform_vjp(self, A: MappedInputs, G: Array) -> Array:
        latitude, longitude = A.X.T
        north = _compute_unit_vectors(latitude + np.pi / 2, longitude)
        east = _compute_unit_vectors(np.zeros_like(latitude), longitude + np.pi / 2)
        latitude_gradient = (G * north).sum(axis=1)
        longitude_gradient = (G * east).sum(axis=1) * np.cos(latitude)
        gradient = np.column_stack([latitude_gradient, longitude_gradient])
        return self.scatter_columns(A, np.radians(self.radius) * gradient)

    def _convert_to_radians(self, X: Samples) -> Array:
        """Return the validated latitude and longitude, of shape (n_samples, 2)."""
        degrees = as_dense(as_numeric(backend.take(X, self.columns, axis=1)))
        if degrees.shape[1] != 2:
            raise ValueError(
                "on_sphere needs two columns, the latitude and the longitude; got "
                f"columns={self.columns!r}."
            )
        if (max_latitude := backend.compute_max(abs(degrees[:, 0]))) > 90:
            raise ValueError(
                f"on_sphere got a latitude of ±{max_latitude:g}, outside [-90, 90]. "
                f"In columns={self.columns!r}, list the latitude first and then the "
                "longitude, in degrees."
            )
        return np.pi / 180 * degrees

    def __repr__(self) -> str:
        return format_method_call(self.kernel, "on_sphere", self.columns, self.radius)


def _compute_unit_vectors(latitude: Array, longitude: Array) -> Array:
    xp = backend.get_namespace(latitude)
    cosine = xp.cos(latitude)
    x, y = cosine * xp.cos(longitude), cosine * xp.sin(longitude)
    return xp.stack([x, y, xp.sin(latitude)], axis=1)


@set_module("skrkhs.kernels")
class After(Mapped):
    """The kernel ``kernel.after(function)``."""

    requires_vector_input = False
    runs_on_device = False

    def __init__(self, kernel: sk.Kernel, function: transforms.Transform) -> None:
        self.kernel = kernel
        self.function = function

    def transform_inputs(self, X: Samples) -> Samples:
        return transforms.apply_transform(self.function, X)

    def compute_transform_vjp(self, A: MappedInputs, G: Array) -> Array:
        return transforms.compute_transform_vjp(self.function, A.X, G)

    def __repr__(self) -> str:
        return format_method_call(self.kernel, "after", self.function)
