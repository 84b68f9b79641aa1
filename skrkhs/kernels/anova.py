"""The ANOVA kernel, which includes feature interactions of every order."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .._arrays import distances
from .._arrays.distances import ScaledInputs
from .._compiled.metrics import ANOVA, FACTORIZED_ANOVA
from .._compiled.profile import IDENTITY
from .._compiled.scalar import MIN_FACTOR
from .._compiled.tiles import MetricTile, Tile, multiply_tiles
from .._data.samples import as_dense
from .._persistence import set_module
from .._runtime import backend
from .._typing import Array, Samples
from .base import SpectralKernel
from .parameters import DEFAULT_BOUNDS, Bounds, check_per_feature, tunable
from .profiles import decay
from .radial import Stationary, draw_scaled_frequencies
from .sampling import QmcSampler

#: Within this many length scales, exp(a) exp(−b) is as accurate as exp(a − b).
MAX_SEPARABLE_OFFSET = 100


@dataclass(slots=True, eq=False)
class AnovaInputs(ScaledInputs):
    """Scaled inputs, with the factors of exp(−|a − b|) = min(eᵃ e⁻ᵇ, e⁻ᵃ eᵇ).

    With u = (x − origin) / l, a row of ``exponentials`` is (exp(u), exp(−u)). There u
    is clipped just beyond `MAX_SEPARABLE_OFFSET`.
    """

    exponentials: Array
    weights: Array
    shared_fields = (*ScaledInputs.shared_fields, "weights")


@set_module("skrkhs.kernels")
class Anova(Stationary, SpectralKernel):
    """The ANOVA kernel, k(x, x′) = Πⱼ (1 − wⱼ + wⱼ exp(−|xⱼ − x′ⱼ| / lⱼ)).

    It is a sum over every subset of the features, so it has interactions of all
    orders. Small weights favor the low orders, and weights of 1 give
    :class:`Laplacian`.

    Parameters
    ----------
    length_scale : float or array-like of shape (n_features,), default=1.0
        The length scale l, scalar or per feature (ARD). ``inf`` ignores a feature.
    weight : float or array-like of shape (n_features,), default=0.5
        The weight w, from 0 to 1. At 0 it ignores a feature.
    length_scale_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        The range in which l may be tuned.
    weight_bounds : pair of floats or "fixed", default=(1e-5, 1.0)
        The range in which w may be tuned.

    Examples
    --------
    >>> from skrkhs.kernels import Anova
    >>> Anova(weight=0.5)([[0.0, 0.0]], [[0.0, 99.0], [99.0, 99.0]]).round(4)
    array([[0.5 , 0.25]])
    """

    hyperparameter_weight = tunable("weight")
    runs_on_device = True

    def __init__(
        self,
        length_scale: ArrayLike = 1.0,
        weight: ArrayLike = 0.5,
        length_scale_bounds: Bounds = DEFAULT_BOUNDS,
        weight_bounds: Bounds = (1e-5, 1.0),
    ) -> None:
        super().__init__(length_scale, length_scale_bounds)
        self.weight = weight
        self.weight_bounds = weight_bounds

    def prepare_inputs(
        self, X: Samples, reference: AnovaInputs | None = None
    ) -> AnovaInputs:
        X, length_scales = self.read_features(as_dense(X))
        weights = check_per_feature(self.weight, "weight", X.shape[1], zero=True)
        if weights.max() > 1:
            raise ValueError(f"weight must be from 0 to 1; got {self.weight!r}.")
        inputs = distances.scale_inputs(X, length_scales, reference)
        X, scaling = inputs.X, inputs.scaling
        if reference is None:
            scaling = scaling._replace(origin=distances.find_origin(X))
        limit = MAX_SEPARABLE_OFFSET + 1
        offsets = (X - scaling.origin) * backend.move_like(scaling.mantissa, X)
        ufuncs = backend.get_ufuncs(X)
        ufuncs.clip(offsets, -limit, limit, out=offsets)
        exponentials = ufuncs.exp(offsets, out=offsets)
        exponentials = backend.concatenate([exponentials, 1 / exponentials], axis=1)
        return AnovaInputs(X, scaling, X.shape[0], exponentials, weights)

    def _iter_factors(
        self, A: AnovaInputs, B: AnovaInputs
    ) -> Iterator[tuple[int, float, Array]]:
        """Yield each feature index, its weight w, and 1 − w + w exp(−|a − b| / l).

        The factor's buffer is reused.
        """
        n_features = len(A.weights)
        xp, ufuncs = backend.get_namespace(A.X), backend.get_ufuncs(A.X)
        a = xp.reshape(A.exponentials.T, (2, n_features, -1, 1))
        a = a * backend.move_like(A.weights[:, None, None], a)
        b = xp.reshape(backend.copy(B.exponentials.T), (2, n_features, -1))
        a_maxima = backend.compute_max(A.exponentials, axis=0).reshape(2, -1)
        maxima = np.maximum(a_maxima, backend.compute_max(b, axis=2)).max(axis=0)
        is_separable = maxima < np.exp(MAX_SEPARABLE_OFFSET)
        buffers = backend.empty((2, len(A), len(B)), like=a)
        factor, buffer = buffers[0, ...], buffers[1, ...]
        for j, weight in enumerate(A.weights.tolist()):
            if is_separable[j]:
                ufuncs.multiply(a[0, j, ...], b[1, j, ...], out=factor)
                ufuncs.multiply(a[1, j, ...], b[0, j, ...], out=buffer)
                ufuncs.minimum(factor, buffer, out=factor)
            else:
                differences = distances.compute_differences(A, B, j)
                ufuncs.multiply(decay(abs(differences)), weight, out=factor)
            factor += max(1 - weight, MIN_FACTOR)
            yield j, weight, factor

    def compute_block(self, A: AnovaInputs, B: AnovaInputs) -> Array:
        if (tile := self.compile_block(A, B)) is not None:
            return tile.to_dense()
        K = backend.full((len(A), len(B)), 1, like=A.X)
        for _, _, factor in self._iter_factors(A, B):
            K *= factor
        return K

    def compile_block(
        self, A: AnovaInputs, B: AnovaInputs, dtype: type = np.float64
    ) -> Tile | None:
        tiles: list[Tile] = [tile for _, tile in _compile_feature_groups(A, B, dtype)]
        return reduce(multiply_tiles, tiles) if tiles else None

    def iter_gradients(self, A: AnovaInputs, B: AnovaInputs) -> Iterator[Array]:
        K = self.compute_block(A, B)

        def iter_feature_gradients(name: str) -> Iterator[Array]:
            free_features = self.get_free_features(name)
            for j, weight, factor in self._iter_factors(A, B):
                if j not in free_features and None not in free_features:
                    continue
                if name == "weight":
                    yield K - K / factor
                else:
                    differences = distances.compute_differences(A, B, j)
                    yield (K - (1 - weight) * K / factor) * abs(differences)

        for name in self.get_free_names():
            if self.get_free_features(name) == [None]:
                yield reduce(backend.get_namespace(K).add, iter_feature_gradients(name))
            else:
                yield from iter_feature_gradients(name)

    def compute_theta_vjp(self, A: AnovaInputs, B: AnovaInputs, M: Array) -> Array:
        if not self.n_dims:
            return np.empty(0)
        tiles = [tile for _, tile in _compile_feature_groups(A, B)]
        if len(tiles) != 1 or (tile := tiles[0]).metric is not FACTORIZED_ANOVA:
            return super().compute_theta_vjp(A, B, M)
        row_sums, column_sums, weight_sums = tile.reduce_derivatives(
            tile.multiply_elementwise(M)
        )
        # The kernel depends on u = (x − origin) / l, and ∂u/∂log l = −u.
        origin: Any = A.scaling.origin
        mantissa = A.scaling.mantissa
        scale_sums = np.einsum("ij,ij->j", column_sums, B.X - origin)
        scale_sums -= np.einsum("ij,ij->j", row_sums, A.X - origin)
        feature_sums = {"length_scale": scale_sums * mantissa, "weight": weight_sums}
        return np.concatenate(
            [
                self.select_vjp(name, feature_sums[name])
                for name in self.get_free_names()
            ]
        )

    def compute_input_vjp(self, A: AnovaInputs, B: AnovaInputs, M: Array) -> Array:
        input_gradients, _ = self.compute_input_and_weight_vjps(
            A, B, M * self.compute_block(A, B)
        )
        return input_gradients[: len(A)]

    def compute_input_and_weight_vjps(
        self, A: AnovaInputs, B: AnovaInputs, MK: Array
    ) -> tuple[Array, Array]:
        """Return the gradients of Σ Mᵢⱼ k(aᵢ, bⱼ), given the elementwise product M K.

        The first is with respect to each aᵢ and then each bⱼ, of shape
        (len(A) + len(B), n_features). The second is with respect to each log w.
        """
        n_left, n_right, n_features = len(A), len(B), len(A.weights)
        input_gradients = np.empty((n_left + n_right, n_features))
        weight_gradient = np.empty(n_features)
        if groups := _compile_feature_groups(A, B):
            for features, tile in groups:
                row_sums, column_sums, weight_sums = tile.reduce_derivatives(MK)
                input_gradients[:, features] = np.vstack([row_sums, -column_sums])
                weight_gradient[features] = weight_sums
            return input_gradients * A.scaling.inverse_scales, weight_gradient
        total, ones = MK.sum(), np.ones(max(MK.shape))
        terms, b = np.empty(MK.shape), B.X.T.copy()
        for j, weight, factor in self._iter_factors(A, B):
            np.divide(MK, factor, out=terms)
            weight_gradient[j] = total - terms.dot(ones[:n_right]).sum()
            factor -= 1 - weight
            terms *= factor
            differences = np.subtract(A.X[:, j : j + 1], b[j], out=factor)
            terms *= np.sign(differences)
            input_gradients[:n_left, j] = -terms.dot(ones[:n_right])
            input_gradients[n_left:, j] = ones[:n_left].dot(terms)
        return input_gradients * A.scaling.inverse_scales, weight_gradient

    def draw_frequencies(self, A: AnovaInputs, sampler: QmcSampler) -> Array:
        frequencies = draw_scaled_frequencies(sampler.draw_cauchy, A)
        n_features = frequencies.shape[1]
        is_included = sampler.draw_uniform(n_features) < A.weights
        return frequencies * is_included


def _compile_feature_groups(
    A: AnovaInputs, B: AnovaInputs, dtype: type = np.float64
) -> list[tuple[Array | slice, MetricTile]]:
    """Return groups of features and the tile of each, or none for the array path.

    Only the features beyond `MAX_SEPARABLE_OFFSET` take an exponential for each pair.
    """
    if not distances.should_compile_metric(A, B, ANOVA):
        return []
    a, b = A.exponentials, B.exponentials
    max_offset = np.log(max(a.max(), b.max()))
    if dtype is np.float32 and not max_offset < distances.MAX_FLOAT32_OFFSET:
        return []
    if max_offset < MAX_SEPARABLE_OFFSET:
        tile = MetricTile(FACTORIZED_ANOVA, IDENTITY, a, b, A.weights, dtype)
        return [(slice(None), tile)]

    maxima = np.maximum(a.max(axis=0), b.max(axis=0)).reshape(2, -1).max(axis=0)
    is_separable = np.log(maxima) < MAX_SEPARABLE_OFFSET
    groups: list[tuple[Array | slice, MetricTile]] = []
    for metric, features, pairs in (
        (FACTORIZED_ANOVA, is_separable, (a, b)),
        (ANOVA, ~is_separable, map(_append_mantissas, (A, B))),
    ):
        if features.any():
            left, right = (values[:, np.tile(features, 2)] for values in pairs)
            weights = A.weights[features]
            groups.append(
                (features, MetricTile(metric, IDENTITY, left, right, weights))
            )
    return groups


def _append_mantissas(A: AnovaInputs) -> Array:
    """Return the pairs that `ANOVA` reads, of shape (len(A), 2 * n_features)."""
    return np.hstack([A.X, np.broadcast_to(A.scaling.mantissa, A.X.shape)])
