"""The Laplacian kernel, and its eigenpairs on an interval."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._arrays import distances
from .._arrays.distances import ScaledInputs
from .._compiled.policy import should_compile
from .._compiled.tiles import MetricTile
from .._persistence import set_module
from .._runtime import backend
from .._typing import Array, Samples
from ..measures import Measure, Uniform
from .base import SpectralKernel
from .capabilities import ClosedFormEigenpairs, StateSpace
from .eigenpairs import Factor, Sines
from .profiles import decay
from .radial import Stationary, draw_scaled_frequencies
from .sampling import QmcSampler
from .state_space import StateSpaceModel, build_matern_model, has_matern_model


@set_module("skrkhs.kernels")
class Laplacian(Stationary, SpectralKernel):
    """The Laplacian kernel, k(x, x′) = exp(−Σⱼ |xⱼ − x′ⱼ| / lⱼ).

    It is scikit-learn's ``"laplacian"`` with gamma = 1 / l. For the Euclidean
    distance, use ``Matern(nu=0.5)``.

    Parameters
    ----------
    length_scale : float or array-like of shape (n_features,), default=1.0
        The length scale l, scalar or per feature (ARD). ``inf`` ignores a feature.
    length_scale_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        The range in which l may be tuned.

    Examples
    --------
    >>> from skrkhs.kernels import Laplacian
    >>> Laplacian(length_scale=[1.0, 4.0])([[0.0, 0.0]], [[0.5, 2.0]]).round(4)
    array([[0.3679]])
    """

    order = 1
    runs_on_device = True

    def prepare_inputs(
        self, X: Samples, reference: ScaledInputs | None = None
    ) -> ScaledInputs:
        X, length_scales = self.read_features(X)
        return distances.scale_inputs(X, length_scales, reference)

    def compute_block(self, A: ScaledInputs, B: ScaledInputs) -> Array:
        if (tile := self.compile_block(A, B)) is not None:
            return tile.to_dense()
        is_compiled = should_compile((A.n_prepared, B.n_prepared))
        return decay(distances.compute_manhattan_distances(A, B), is_compiled)

    def compile_block(
        self, A: ScaledInputs, B: ScaledInputs, dtype: type = np.float64
    ) -> MetricTile | None:
        return distances.make_manhattan_tile(A, B, decay, dtype)

    def iter_gradients(self, A: ScaledInputs, B: ScaledInputs) -> Iterator[Array]:
        manhattan_distances = distances.compute_manhattan_distances(A, B)
        K = decay(backend.copy(manhattan_distances))
        for feature in self.get_free_features("length_scale"):
            if feature is None:
                yield K * manhattan_distances
            else:
                yield K * abs(distances.compute_differences(A, B, feature))

    def compute_theta_vjp(self, A: ScaledInputs, B: ScaledInputs, M: Array) -> Array:
        if not self.n_dims or (tile := self.compile_block(A, B)) is None:
            return super().compute_theta_vjp(A, B, M)
        _, _, feature_sums = tile.reduce_derivatives(tile.multiply_elementwise(M))
        return self.select_vjp("length_scale", feature_sums)

    def compute_input_vjp(self, A: ScaledInputs, B: ScaledInputs, M: Array) -> Array:
        if (tile := self.compile_block(A, B)) is not None:
            row_sums, _, _ = tile.reduce_derivatives(tile.multiply_elementwise(M))
            return -row_sums * A.scaling.power_of_two
        weights = M * self.compute_block(A, B)
        return distances.compute_distance_vjp(A, B, weights, np.sign)

    def supports_capability(self, capability: type, inputs: Any) -> bool:
        if capability is StateSpace:
            return has_matern_model(inputs, nu=0.5)
        if capability is ClosedFormEigenpairs:
            return self.has_marginal_type(inputs, Uniform)
        return super().supports_capability(capability, inputs)

    def build_state_space_model(self, A: ScaledInputs) -> StateSpaceModel:
        return build_matern_model(A, nu=0.5)

    def draw_frequencies(self, A: ScaledInputs, sampler: QmcSampler) -> Array:
        return draw_scaled_frequencies(sampler.draw_cauchy, A)

    def compute_eigenpairs(
        self, marginals: list[Measure], n_terms: int
    ) -> list[Factor]:
        return self.build_factors(marginals, OrnsteinUhlenbeck, n_terms)


class OrnsteinUhlenbeck(Sines):
    """The eigenpairs of exp(−|x − x′| / l), under a uniform measure."""

    trace = 1.0

    def __init__(self, length_scale: float, measure: Uniform, n_terms: int) -> None:
        super().__init__(measure, (length_scale, length_scale), n_terms)
        denominators = measure.width * (1 + (length_scale * self.frequencies) ** 2)
        self.eigenvalues = 2 * length_scale / denominators

    def evaluate_tail(self, t: Array) -> tuple[Array, Array]:
        return np.exp(-t), -np.exp(-t)
