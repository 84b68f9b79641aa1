"""Search spaces: kernels as functions of a parameter vector θ."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy import sparse
from sklearn.base import clone
from sklearn.gaussian_process import kernels as sk

from .._arrays import distances
from .._arrays.points import PreparedInputs
from .._data.cells import convert_durations
from .._data.samples import as_dense, as_numeric, get_n_features
from .._typing import Array, Samples
from ..kernels.base import Kernel
from ..kernels.expressions import convert_kernel
from ..kernels.laplacian import Laplacian
from ..kernels.parameters import DEFAULT_BOUNDS
from ..kernels.profiles import decay
from ..kernels.radial import Radial
from .blocks import TuningData
from .periods import propose_periods
from .reverse_mode import Expression, ExpressionGram

#: Maps a cotangent M to one tile's contribution to the gradient of Σ Mᵢⱼ Kᵢⱼ.
type Pullback = Callable[[Array], Any]

#: The ways in which a space may grow: a coordinate for each level of a category, a
#: linear map, and a slope for each warp segment.
EXPANSION_KINDS = ("level_coordinates", "projection", "warp_segments")
#: Initial length scales, as multiples of the typical distance between two samples.
LENGTH_SCALE_FACTORS = (1, 1 / 5, 1 / 25)


def compute_min_log_length_scales(X: Samples, feature_scales: Array) -> Array:
    """Return the log of half the least spacing of each feature, in its own scale.

    The samples cannot identify a shorter length scale, at which a fit would revert to
    the mean between the levels of a feature.
    """
    spacings = np.diff(np.sort(as_dense(X), axis=0), axis=0)
    min_spacings = spacings.min(axis=0, where=spacings > 0, initial=np.inf)
    return np.log(min_spacings) - np.log(2 * feature_scales)


class TiledGram(Protocol):
    """The Gram matrix at one θ, evaluated and differentiated tile by tile."""

    def compute_tile(
        self, row_slice: slice, column_slice: slice, /
    ) -> tuple[Array, Pullback]:
        """Return ``K[row_slice, column_slice]`` and its pullback."""

    def compute_gradient(self, tile_gradients: Iterable[Any], /) -> Array:
        """Return the gradient in θ, given the results of the tiles' pullbacks."""


class SearchSpace(ABC):
    """A parametric family of kernels.

    Attributes
    ----------
    initial_thetas : list of ndarray
        The values of θ at which a search may start.
    max_iter : int
        The most L-BFGS steps in one stage of a search.
    tolerance_factor : float
        Multiplies the gain at which a stage stops.
    n_penalized_parameters : int
        The parameter count in the complexity penalty that compares search spaces.
    is_thread_safe : bool
        Whether tiles may be computed concurrently.
    is_tiled : bool
        Whether the gradient is as fast in tiles as on a whole block.
    """

    initial_thetas: list[Array]
    max_iter: int
    tolerance_factor = 1.0
    n_penalized_parameters = 0
    is_thread_safe = True
    is_tiled = True

    @abstractmethod
    def get_bounds(self, initial_theta: Array) -> Array:
        """Return the lower and upper bound of each entry of θ: shape (len(θ), 2)."""

    @abstractmethod
    def build_kernel(self, theta: Array) -> sk.Kernel:
        """Return the kernel at θ as users receive it, on untransformed samples."""

    @abstractmethod
    def make_gram_function(self, X: Samples) -> Callable[[Array], TiledGram]:
        """Return the Gram matrix of X as a function of θ."""

    def build_native_kernel(self, theta: Array) -> Kernel:
        """Return the kernel at θ with the native protocol."""
        return self.build_kernel(theta)

    def expand_space(
        self, theta: Array, kind: str, indices: Array | None = None
    ) -> tuple[SearchSpace, Array] | None:
        """Return a larger search space and a similar kernel's θ in it, or None.

        ``kind`` is one of `EXPANSION_KINDS`, which apply in that order. That θ depends
        only on the targets of the samples at ``indices``, or on all if it is None.
        """
        return None

    def compute_penalty(self, theta: Array) -> tuple[float, Array]:
        """Return the negative log prior of θ, and its gradient."""
        return 0.0, np.zeros(len(theta))


class ExpressionSpace(SearchSpace):
    """A search space that is defined by one expression in the kernel algebra."""

    @abstractmethod
    def build_expression(self, theta: Array) -> Expression:
        """Return the kernel at θ. Its structure must be the same for every θ."""

    def build_kernel(self, theta: Array) -> sk.Kernel:
        return self.build_expression(theta).kernel

    def make_gram_function(self, X: Samples) -> Callable[[Array], TiledGram]:
        constants: dict[int, Any] = {}

        def build_gram(theta: Array) -> TiledGram:
            expression = self.build_expression(theta)
            return ExpressionGram(expression, X, len(theta), constants)

        return build_gram


class _AdditiveGram(NamedTuple):
    """A Gram matrix whose pullbacks return gradients in θ directly."""

    compute_tile: Callable[[slice, slice], tuple[Array, Pullback]]

    def compute_gradient(self, tile_gradients: Iterable[Any]) -> Any:
        return sum(tile_gradients)


class UserKernelSpace(SearchSpace):
    """The free hyperparameters of a user's kernel.

    Default bounds are relative to the initial θ, so that the units of X do not matter.
    """

    max_iter = 100

    def __init__(self, kernel: sk.Kernel, data: TuningData) -> None:
        self._kernel = kernel
        native_kernel = convert_kernel(clone(kernel), get_n_features(data.X))
        self._native_kernel = native_kernel
        self.is_thread_safe = native_kernel.is_thread_safe
        self.is_tiled = native_kernel.is_tiled_in_theta
        self._bounds = native_kernel.bounds.reshape(-1, 2)
        self._has_default_bounds = (self._bounds == np.log(DEFAULT_BOUNDS)).all(axis=1)
        initial_kernels = [
            native_kernel.initialize_from_data(data.X, data.weights, factor)
            for factor in LENGTH_SCALE_FACTORS
        ]
        thetas = [self._clip_theta(k.theta) for k in [*initial_kernels, native_kernel]]
        thetas += propose_periods(initial_kernels[0], data)
        unique_thetas = {theta.tobytes(): theta for theta in thetas}
        self.initial_thetas = list(unique_thetas.values())

    def get_bounds(self, initial_theta: Array) -> Array:
        return self._bounds + (self._has_default_bounds * initial_theta)[:, None]

    def build_kernel(self, theta: Array) -> sk.Kernel:
        kernel = clone(self._kernel)
        # scikit-learn's kernels include values of 0 and inf in theta; ours fix them.
        with np.errstate(divide="ignore"):
            full_theta = kernel.theta
        full_theta[np.isfinite(full_theta)] = theta
        kernel.theta = full_theta
        if (abs(theta[self._has_default_bounds]) > np.log(DEFAULT_BOUNDS[1])).any():
            _recenter_default_bounds(kernel)
        return kernel

    def build_native_kernel(self, theta: Array) -> Kernel:
        return self._update_native_kernel(theta)

    def make_gram_function(self, X: Samples) -> Callable[[Array], TiledGram]:
        def build_gram(theta: Array) -> TiledGram:
            kernel = self._update_native_kernel(theta)
            inputs = kernel.prepare_inputs(X)
            return _AdditiveGram(partial(_compute_kernel_tile, kernel, inputs))

        return build_gram

    def _update_native_kernel(self, theta: Array) -> Kernel:
        """Set θ in place, which avoids a clone in every iteration."""
        self._native_kernel.theta = theta
        return self._native_kernel

    def _clip_theta(self, theta: Array) -> Array:
        return np.where(self._has_default_bounds, theta, theta.clip(*self._bounds.T))


def _compute_kernel_tile(
    kernel: Kernel, inputs: PreparedInputs, row_slice: slice, column_slice: slice
) -> tuple[Array, Pullback]:
    A = inputs[row_slice]
    B = A if row_slice == column_slice else inputs[column_slice]
    return kernel.compute_block(A, B), partial(kernel.compute_theta_vjp, A, B)


def _recenter_default_bounds(kernel: sk.Kernel) -> None:
    """Center default bounds on the current values, so that other tuners accept them."""
    params = kernel.get_params()
    for name in (spec.name for spec in kernel.hyperparameters if not spec.fixed):
        if np.array_equal(params.get(f"{name}_bounds"), DEFAULT_BOUNDS):
            values = np.ravel(convert_durations(params[name]))
            values = values[(values > 0) & (values < np.inf)]
            bounds = np.multiply(DEFAULT_BOUNDS, (values.min(), values.max()))
            kernel.set_params(**{f"{name}_bounds": tuple(bounds.tolist())})


class SharedScaleSpace(UserKernelSpace):
    """A stationary kernel with ``length_scale = exp(θ) * feature_scales``.

    Parameters
    ----------
    kernel : Radial or Laplacian
        The kernel, with a scalar length scale.
    feature_scales : ndarray of shape (n_features,)
        The unit of each feature. ``inf`` ignores a feature.
    data : TuningData
        The samples.
    max_length_scale_factor : float, default=1e5
        The upper bound, as a multiple of the typical distance between two samples.
    min_log_length_scale : float, default=-inf
        A lower bound on θ.
    """

    def __init__(
        self,
        kernel: Radial | Laplacian,
        feature_scales: Array,
        data: TuningData,
        max_length_scale_factor: float = DEFAULT_BOUNDS[1],
        min_log_length_scale: float = -np.inf,
    ) -> None:
        self._feature_scales = feature_scales
        super().__init__(kernel, data._replace(X=self._scale_features(data.X)))
        thetas = self.initial_thetas[: len(LENGTH_SCALE_FACTORS)]
        log_factors = np.log([DEFAULT_BOUNDS[0], max_length_scale_factor])
        self._bounds = (thetas[0][:, None] + log_factors).clip(min_log_length_scale)
        self.initial_thetas = [theta.clip(min_log_length_scale) for theta in thetas]

    def get_bounds(self, initial_theta: Array) -> Array:
        return self._bounds

    def build_kernel(self, theta: Array) -> sk.Kernel:
        length_scale = np.exp(theta) * self._feature_scales
        kernel = clone(self._kernel).set_params(length_scale=length_scale)
        _recenter_default_bounds(kernel)
        return kernel

    def build_native_kernel(self, theta: Array) -> Kernel:
        return self.build_kernel(theta)

    def make_gram_function(self, X: Samples) -> Callable[[Array], TiledGram]:
        """Return the Gram matrix of X from distances that are computed once.

        With p the order of the norm and D the p-th power of the distance at the first
        initial θ₀, the kernel at θ is a function of D exp(p (θ₀ − θ)). The cost of an
        evaluation thus does not depend on n_features.
        """
        kernel, initial_theta = self._kernel, self.initial_thetas[0]
        initial_kernel = self._update_native_kernel(initial_theta)
        inputs: Any = initial_kernel.prepare_inputs(self._scale_features(X))
        metric: Callable[[Any, Any], Array] = distances.compute_manhattan_distances
        profile: Any = decay
        slope: Any = decay
        if isinstance(kernel, Radial):
            metric = distances.compute_squared_distances
            profile, slope = kernel.get_profile_functions(inputs)

        @cache
        def compute_distances(row_slice: slice, column_slice: slice) -> Array:
            return metric(inputs[row_slice], inputs[column_slice])

        def compute_tile(factor: float, *slices: slice) -> tuple[Array, Pullback]:
            D = compute_distances(*slices)

            def pull_back(cotangent: Array) -> Array:
                # ∂K/∂θ = factor · D · slope(factor · D)
                return np.array([factor * np.vdot(cotangent * D, slope(factor * D))])

            return profile(factor * D), pull_back

        def build_gram(theta: Array) -> TiledGram:
            factor = float(np.exp(kernel.order * (initial_theta - theta)[0]))
            return _AdditiveGram(partial(compute_tile, factor))

        return build_gram

    def _scale_features(self, X: Samples) -> Samples:
        scales = self._feature_scales
        if sparse.issparse(X):
            # Without the constant features, no array is longer than the nonzeros.
            features = np.flatnonzero(scales < np.inf)
            return X[:, features] @ sparse.diags_array(1 / scales[features])
        return as_numeric(X) * (1 / scales)
