"""Base classes for kernels of the length-scaled distance between two samples."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import distances
from .._arrays.distances import AugmentedInputs, ScaledInputs
from .._compiled.profile import Profile
from .._compiled.tiles import Tile
from .._data.column_statistics import compute_column_scales
from .._data.samples import as_numeric
from .._runtime import backend
from .._runtime.devices import call_elementwise
from .._typing import Array, Samples
from ..measures import Measure
from .base import Kernel
from .capabilities import Coordinates
from .eigenpairs import Eigenpairs, Factor
from .inheritance import reset_stale_attributes
from .parameters import DEFAULT_BOUNDS, Bounds, check_per_feature, tunable

#: An elementwise function of the squared distances.
type ProfileFunction = Callable[[Array], Array]


class ClosedForm(NamedTuple):
    """A radial kernel's profile or slope, in a form that can be compiled."""

    function: Profile
    #: The ``slack`` of `compute_squared_distances`: 0, unless it is smooth in s².
    slack: float = 0.0


class Stationary(Kernel):
    """A kernel of (x − x′) / ``length_scale``, with k(x, x) = 1."""

    hyperparameter_length_scale = tunable("length_scale")
    #: The order p of the p-norm that defines the distance.
    order = 2

    def __init__(
        self,
        length_scale: ArrayLike = 1.0,
        length_scale_bounds: Bounds = DEFAULT_BOUNDS,
    ) -> None:
        self.length_scale = length_scale
        self.length_scale_bounds = length_scale_bounds

    def check_length_scales(self, n_features: int) -> Array:
        """Return the validated length scales, of shape (n_features,)."""
        length_scale = self.get_numeric_value("length_scale")
        return check_per_feature(
            length_scale, "length_scale", n_features, infinite=True
        )

    def get_active_columns(self, n_features: int) -> set[int]:
        is_active = self.check_length_scales(n_features) < np.inf
        return set(np.flatnonzero(is_active).tolist())

    get_complete_columns = get_active_columns

    def read_features(self, X: Samples) -> tuple[Samples, Array]:
        """Return numeric samples, with no NaN in an ignored feature, and the scales."""
        X = as_numeric(X)
        length_scales = self.check_length_scales(X.shape[1])
        # For a few features, argmax takes a fraction of the time of max.
        max_length_scale = length_scales[length_scales.argmax()]
        if isinstance(X, np.ndarray) and max_length_scale == np.inf:
            X = np.where(length_scales < np.inf, X, 0.0)
        return X, length_scales

    def supports_capability(self, capability: type, inputs: Any) -> bool:
        return capability is not Coordinates or distances.has_coordinates(inputs)

    def compute_coordinates(self, A: Any) -> Array:
        return distances.compute_coordinates(A)

    def initialize_from_data(
        self, X: Samples, weights: Array, length_scale_factor: float
    ) -> Kernel:
        column_scales = compute_column_scales(self.read_features(X)[0], weights)
        is_varying = column_scales < np.inf
        if not is_varying.any():
            return self
        if np.size(self.length_scale) == 1:
            distance = np.linalg.norm(column_scales[is_varying], self.order)
            return self.replace_free(length_scale=length_scale_factor * distance)
        factor = length_scale_factor * is_varying.sum() ** (1 / self.order)
        current_scales = self.check_length_scales(len(column_scales))
        length_scale = np.where(is_varying, factor * column_scales, current_scales)
        return self.replace_free(length_scale=length_scale)

    def has_marginal_type(self, marginals: list[Measure], measure_type: type) -> bool:
        """Return whether the measure of each active feature is a ``measure_type``."""
        active_features = np.flatnonzero(
            self.check_length_scales(len(marginals)) < np.inf
        )
        return all(isinstance(marginals[j], measure_type) for j in active_features)

    def build_factors(
        self,
        marginals: list[Measure],
        eigenpairs_type: Callable[..., Eigenpairs],
        n_terms: int,
    ) -> list[Factor]:
        """Return ``eigenpairs_type(l, measure, n_terms)`` for each active feature."""
        length_scales = self.check_length_scales(len(marginals))
        return [
            Factor([j], eigenpairs_type(length_scales[j], marginals[j], n_terms))
            for j in np.flatnonzero(length_scales < np.inf).tolist()
        ]

    def select_vjp(self, name: str, feature_sums: Array) -> Array:
        """Return the VJP in a parameter's free entries, given that for each feature."""
        features = self.get_free_features(name)
        return np.array([feature_sums[feature].sum() for feature in features])

    def compute_diagonal(self, A: Any) -> Array:
        return np.ones(len(A))

    def is_stationary(self) -> bool:
        return True


class Radial(Stationary):
    """Base class for a radial basis function κ(s) of the distance s = ‖(x − x′) / l‖.

    A subclass defines `profile`, the function κ, and `slope`, its scaled derivative.
    Both take ``squares``, the array of squared distances s². The subclass then has
    scikit-learn's interface, gradients in l and in x, the algebra, tiling and
    threading. A further parameter needs a constructor and, to be a hyperparameter,
    :func:`tunable` and `sensitivity`.

    Parameters
    ----------
    length_scale : float or array-like of shape (n_features,), default=1.0
        The length scale l, scalar or per feature (ARD). ``inf`` ignores a feature.
    length_scale_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        The range in which l may be tuned.

    Examples
    --------
    >>> from skrkhs.kernels import Radial
    >>> class InverseMultiquadric(Radial):
    ...     def profile(self, squares):
    ...         return (1 + squares) ** -0.5
    ...     def slope(self, squares):
    ...         return (1 + squares) ** -1.5
    >>> InverseMultiquadric(length_scale=4.0)([[0.0]], [[3.0]]).round(4)
    array([[0.8]])
    """

    runs_on_device = True
    is_known_psd = False  # an arbitrary profile need not be positive semidefinite
    formula_methods = ("get_profile_functions", "sensitivity")

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        fused_methods = "compute_block", "compute_theta_vjp", "iter_gradients"
        defaults = {name: getattr(Radial, name) for name in fused_methods}
        for name in "_get_closed_profile", "_get_closed_slope":
            defaults[name] = getattr(Radial, name)
        profile_methods = "profile", "slope", *Radial.formula_methods
        reset_stale_attributes(cls, Radial, profile_methods, defaults)
        defaults = {"slope": _raise_missing_slope, "sensitivity": Radial.sensitivity}
        reset_stale_attributes(cls, Radial, ["profile"], defaults)

    @abstractmethod
    def profile(self, squares: Array) -> Array:
        """Return the radial basis function κ(s).

        ``squares`` holds the squared distances s², and may be overwritten.
        """

    @abstractmethod
    def slope(self, squares: Array) -> Array:
        """Return the scaled derivative −κ′(s) / s = −2 ∂κ/∂(s²), which must be finite.

        ``squares`` holds the squared distances s², and may be overwritten.
        """

    def sensitivity(self, squares: Array, name: str) -> Array:
        """Return the partial derivative ∂κ/∂log θ for the hyperparameter θ = ``name``.

        ``squares`` holds the squared distances s², and may be overwritten.
        """
        raise NotImplementedError(
            f"To tune {name}, {self!r} must define sensitivity(self, squares, name)."
        )

    def get_profile_functions(
        self, A: AugmentedInputs
    ) -> tuple[ProfileFunction, ProfileFunction]:
        """Return the functions `profile` and `slope` for the dimension of A."""
        return self.profile, self.slope

    def _get_closed_profile(self, A: AugmentedInputs) -> ClosedForm | None:
        """Return `profile` for the dimension of A, or None if it cannot be compiled."""
        return None

    def _get_closed_slope(self, A: AugmentedInputs) -> ClosedForm | None:
        """Return `slope` for the dimension of A, or None if it cannot be compiled."""
        return None

    def prepare_inputs(
        self, X: Samples, reference: AugmentedInputs | None = None
    ) -> AugmentedInputs:
        X, length_scales = self.read_features(X)
        return distances.augment_with_norms(X, length_scales, reference)

    def compute_block(self, A: AugmentedInputs, B: AugmentedInputs) -> Array:
        if (closed_form := self._get_closed_profile(A)) is not None:
            return compute_radial_block(A, B, closed_form)
        profile, _ = self.get_profile_functions(A)
        return call_elementwise(profile, distances.compute_squared_distances(A, B))

    def compile_block(
        self, A: AugmentedInputs, B: AugmentedInputs, dtype: type = np.float64
    ) -> Tile | None:
        if (closed_form := self._get_closed_profile(A)) is None:
            return None
        return distances.make_euclidean_tile(A, B, closed_form.function, dtype)

    def compute_diagonal(self, A: AugmentedInputs) -> Array:
        profile, _ = self.get_profile_functions(A)
        return np.full(len(A), profile(np.zeros((1, 1))).item())

    def iter_gradients(self, A: AugmentedInputs, B: AugmentedInputs) -> Iterator[Array]:
        _, slope = self.get_profile_functions(A)
        squared_distances = distances.compute_squared_distances(A, B)
        for name in self.get_free_names():
            if name == "length_scale":
                slopes = call_elementwise(slope, backend.copy(squared_distances))
                yield from self.iter_length_scale_gradients(
                    A, B, squared_distances, slopes
                )
            else:
                yield call_elementwise(
                    self.sensitivity, backend.copy(squared_distances), name
                )

    def compute_theta_vjp(
        self, A: AugmentedInputs, B: AugmentedInputs, M: Array
    ) -> Array:
        vjp: list[Any] = []
        for name in self.get_free_names():
            if name == "length_scale":
                weights = self._multiply_by_slope(A, B, M)
                feature_sums = distances.sum_squared_differences(A, B, weights)
                vjp.extend(self.select_vjp("length_scale", feature_sums))
            else:
                squared_distances = distances.compute_squared_distances(A, B)
                vjp.append(np.vdot(M, self.sensitivity(squared_distances, name)))
        return np.array(vjp)

    def iter_length_scale_gradients(
        self,
        A: AugmentedInputs,
        B: AugmentedInputs,
        squared_distances: Array,
        slopes: Array,
    ) -> Iterator[Array]:
        """Yield ∂K/∂log lⱼ = slope · ((aⱼ − bⱼ) / lⱼ)² for each free length scale."""
        for feature in self.get_free_features("length_scale"):
            if feature is None:
                yield slopes * squared_distances
            else:
                gradient = distances.compute_differences(A, B, feature)
                gradient *= gradient
                gradient *= slopes
                yield gradient

    def compute_input_vjp(
        self, A: AugmentedInputs, B: AugmentedInputs, M: Array
    ) -> Array:
        return distances.compute_euclidean_vjp(A, B, self._multiply_by_slope(A, B, M))

    def compute_both_input_vjps(
        self, A: AugmentedInputs, B: AugmentedInputs, M: Array
    ) -> Array:
        """Return the gradient of Σ Mᵢⱼ k(aᵢ, bⱼ) in each aᵢ, and then in each bⱼ."""
        weights = self._multiply_by_slope(A, B, M)
        a_gradient = distances.compute_euclidean_vjp(A, B, weights)
        b_gradient = distances.compute_euclidean_vjp(B, A, weights.T)
        return np.vstack([a_gradient, b_gradient])

    def _multiply_by_slope(
        self, A: AugmentedInputs, B: AugmentedInputs, M: Array
    ) -> Array:
        if (closed_form := self._get_closed_slope(A)) is None:
            _, slope = self.get_profile_functions(A)
            return M * slope(distances.compute_squared_distances(A, B))
        slopes = distances.compute_euclidean_profile(A, B, *closed_form)
        slopes *= M
        return slopes


def compute_radial_block(
    A: AugmentedInputs, B: AugmentedInputs, closed_form: ClosedForm
) -> Array:
    """Return a function of the squared distances, of shape (len(A), len(B))."""
    if (tile := distances.make_euclidean_tile(A, B, closed_form.function)) is not None:
        return tile.to_dense()
    return distances.compute_euclidean_profile(A, B, *closed_form)


def _raise_missing_slope(kernel: Radial, squares: Array) -> Array:
    raise NotImplementedError(
        f"{type(kernel).__name__} overrides profile but not slope, so {kernel!r} has "
        "no gradient. Define slope(self, squares) to return −κ′(s) / s."
    )


def draw_scaled_frequencies(
    draw_unit_frequencies: Callable[[int], Array], A: ScaledInputs
) -> Array:
    """Return frequencies for a unit length scale, divided by the length scales of A.

    ``draw_unit_frequencies`` takes the number of active features, and returns a new
    array.
    """
    inverse_scales = A.scaling.inverse_scales
    active_features = np.flatnonzero(inverse_scales)
    unit_frequencies = draw_unit_frequencies(max(len(active_features), 1))
    if len(active_features) == len(inverse_scales):
        return np.multiply(unit_frequencies, inverse_scales, out=unit_frequencies)
    frequencies = np.zeros((len(unit_frequencies), len(inverse_scales)))
    frequencies[:, active_features] = (
        unit_frequencies[:, : len(active_features)] * inverse_scales[active_features]
    )
    return frequencies
