"""The periodic kernel: a Gaussian kernel of each feature's embedding in a circle."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ive

from .._arrays import distances
from .._arrays.distances import AugmentedInputs
from .._arrays.points import PreparedInputs
from .._compiled.tiles import Tile
from .._data.samples import as_dense
from .._persistence import set_module
from .._typing import Array, Samples
from ..measures import Measure
from .base import Kernel, SpectralKernel
from .capabilities import ClosedFormEigenpairs, Coordinates
from .eigenpairs import Factor, Harmonics, compute_angles, is_uniform_over_periods
from .gaussian import GAUSSIAN_FORM
from .parameters import DEFAULT_BOUNDS, Bounds, check_per_feature, tunable
from .radial import Stationary, compute_radial_block
from .sampling import QmcSampler, find_quantile_indices

#: The spectrum has a standard deviation of about 1 / l harmonics. It is truncated at
#: this many standard deviations, plus `MIN_HARMONICS`.
TRUNCATION_STDS = 10
#: The number of harmonics that a large length scale needs for float64 accuracy.
MIN_HARMONICS = 20
#: Below this length scale, the spectrum has too many harmonics to tabulate.
MIN_SPECTRAL_LENGTH_SCALE = 1e-4


@dataclass(slots=True, eq=False)
class PeriodicInputs(PreparedInputs):
    """The embedding (cos 2πx/p, sin 2πx/p), the samples, and each feature's l and p."""

    embedding: AugmentedInputs
    X: Array
    length_scales: Array
    periods: Array
    shared_fields = ("length_scales", "periods")


@set_module("skrkhs.kernels")
class Periodic(Stationary, SpectralKernel):
    """The periodic kernel, k(x, x′) = exp(−2 Σⱼ sin²(π (xⱼ − x′ⱼ) / pⱼ) / lⱼ²).

    For one feature it is scikit-learn's ``ExpSineSquared``. For several it is the
    product over the features, which unlike that one is positive semidefinite.

    Parameters
    ----------
    length_scale : float or array-like of shape (n_features,), default=1.0
        The length scale l, in radians. ``inf`` ignores a feature.
    periodicity : float or array-like of shape (n_features,), default=1.0
        The period p, in the units of x. For dates, a timedelta or seconds.
    length_scale_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        The range in which l may be tuned.
    periodicity_bounds : pair of floats or "fixed", default="fixed"
        The range in which p may be tuned.

    Examples
    --------
    >>> from skrkhs.kernels import Periodic
    >>> Periodic(periodicity=7.0)([[0.0]], [[3.5], [14.0]]).round(4)
    array([[0.1353, 1.    ]])
    """

    hyperparameter_periodicity = tunable("periodicity")
    duration_parameters = ("periodicity",)

    def __init__(
        self,
        length_scale: ArrayLike = 1.0,
        periodicity: ArrayLike | timedelta = 1.0,
        length_scale_bounds: Bounds = DEFAULT_BOUNDS,
        periodicity_bounds: Bounds = "fixed",
    ) -> None:
        super().__init__(length_scale, length_scale_bounds)
        self.periodicity = periodicity
        self.periodicity_bounds = periodicity_bounds

    def initialize_from_data(
        self, X: Samples, weights: Array, length_scale_factor: float
    ) -> Kernel:
        # The length scale is in radians, independently of the units of X.
        return self.replace_free(length_scale=length_scale_factor)

    def prepare_inputs(
        self, X: Samples, reference: PeriodicInputs | None = None
    ) -> PeriodicInputs:
        X, length_scales = self.read_features(as_dense(X))
        periods = self._check_periods(X.shape[1])
        angles = compute_angles(X, periods)
        embedding = distances.augment_with_norms(
            np.hstack([np.cos(angles), np.sin(angles)]),
            np.tile(length_scales, 2),
            None if reference is None else reference.embedding,
        )
        return PeriodicInputs(embedding, X, length_scales, periods)

    def compute_block(self, A: PeriodicInputs, B: PeriodicInputs) -> Array:
        return compute_radial_block(A.embedding, B.embedding, GAUSSIAN_FORM)

    def compile_block(
        self, A: PeriodicInputs, B: PeriodicInputs, dtype: type = np.float64
    ) -> Tile | None:
        profile = GAUSSIAN_FORM.function
        return distances.make_euclidean_tile(A.embedding, B.embedding, profile, dtype)

    def supports_capability(self, capability: type, inputs: Any) -> bool:
        if capability is ClosedFormEigenpairs:
            periods = self._check_periods(len(inputs))
            return all(
                is_uniform_over_periods(inputs[j], periods[j])
                for j in self.get_active_columns(len(inputs))
            )
        if capability is Coordinates:
            return distances.has_coordinates(inputs.embedding)
        return True

    def compute_coordinates(self, A: PeriodicInputs) -> Array:
        return distances.compute_coordinates(A.embedding)

    def iter_gradients(self, A: PeriodicInputs, B: PeriodicInputs) -> Iterator[Array]:
        K = self.compute_block(A, B)
        a, b, n_features = A.embedding, B.embedding, len(A.periods)
        for feature in self.get_free_features("length_scale"):
            if feature is None:
                yield K * distances.compute_squared_distances(a, b, slack=1.0)
            else:
                cosine_term = distances.compute_differences(a, b, feature) ** 2
                sine_term = (
                    distances.compute_differences(a, b, feature + n_features) ** 2
                )
                yield K * (cosine_term + sine_term)
        for feature in self.get_free_features("periodicity"):
            features = range(n_features) if feature is None else [feature]
            yield K * sum(
                np.subtract.outer(A.X[:, j], B.X[:, j])
                * _compute_log_derivative(A, B, j)
                for j in features
            )

    def compute_input_vjp(
        self, A: PeriodicInputs, B: PeriodicInputs, M: Array
    ) -> Array:
        weights = M * self.compute_block(A, B)
        sums = [
            (weights * _compute_log_derivative(A, B, feature)).sum(axis=1)
            for feature in range(len(A.periods))
        ]
        return -np.column_stack(sums)

    def draw_frequencies(self, A: PeriodicInputs, sampler: QmcSampler) -> Array:
        uniforms = sampler.draw_uniform(len(A.periods))
        harmonics = []
        for length_scale, quantiles in zip(A.length_scales, uniforms.T, strict=True):
            max_harmonic = int(TRUNCATION_STDS / length_scale) + MIN_HARMONICS
            support = np.arange(-max_harmonic, max_harmonic + 1)
            masses = _compute_fourier_coefficients(support, length_scale)
            harmonics.append(find_quantile_indices(masses, quantiles) - max_harmonic)
        return 2 * np.pi * np.column_stack(harmonics) / A.periods

    def compute_eigenpairs(
        self, marginals: list[Measure], n_terms: int
    ) -> list[Factor]:
        length_scales = self.check_length_scales(len(marginals))
        periods = self._check_periods(len(marginals))
        harmonics = np.arange(n_terms // 2 + 1)
        factors = []
        for j in np.flatnonzero(length_scales < np.inf).tolist():
            coefficients = _compute_fourier_coefficients(harmonics, length_scales[j])
            weights = np.where(harmonics, 2, 1) * coefficients
            factors.append(Factor([j], Harmonics(weights, periods[j], trace=1.0)))
        return factors

    def _check_periods(self, n_features: int) -> Array:
        return check_per_feature(
            self.get_numeric_value("periodicity"), "periodicity", n_features
        )


def _compute_fourier_coefficients(harmonics: Array, length_scale: float) -> Array:
    """Return the coefficient exp(−1/l²) Iⱼ(1/l²) of each exp(i j t) in the kernel."""
    if length_scale < MIN_SPECTRAL_LENGTH_SCALE:
        raise ValueError(
            "The spectrum of Periodic needs a length_scale of at least "
            f"{MIN_SPECTRAL_LENGTH_SCALE:g}; got {length_scale:g}."
        )
    return ive(harmonics, length_scale**-2)


def _compute_log_derivative(
    A: PeriodicInputs, B: PeriodicInputs, feature: int
) -> Array:
    """Return −∂ log k / ∂a = 2π sin(2π (a − b) / p) / (p l²), in one feature."""
    length_scale, period = A.length_scales[feature], A.periods[feature]
    a = compute_angles(A.X[:, feature], period)
    b = compute_angles(B.X[:, feature], period)
    factor = 2 * np.pi / (period * length_scale**2)
    left = np.column_stack([np.sin(a), -np.cos(a)]) * factor
    return left @ np.array([np.cos(b), np.sin(b)])
