"""Length-scaled pairwise distances, accurate for any offset of the samples.

Throughout, ``A`` and ``B`` are prepared inputs with samples aᵢ and bⱼ, l is the length
scale of each feature, and ``M`` is a weight matrix of shape (len(A), len(B)).
"""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.metrics.pairwise import manhattan_distances
from sklearn.utils.extmath import safe_sparse_dot

from .._compiled.metrics import MANHATTAN, SQUARED_EUCLIDEAN, Metric
from .._compiled.policy import should_compile
from .._compiled.profile import IDENTITY, Profile
from .._compiled.tiles import MetricTile
from .._data.conversion import make_csr_array
from .._data.samples import as_dense, should_stay_sparse
from .._linalg.dense import compute_squared_norms
from .._linalg.tiling import compute_row_products, get_tile_size, make_slices
from .._runtime import backend
from .._typing import Array, Samples
from .points import PreparedInputs

#: |a|² + |b|² − 2 a·b has an absolute error of about ε|a|². A result below this
#: fraction of |a|² has a relative error above 1e-12, and is recomputed directly.
CANCELLATION_RATIO = 2.0**-12
#: Gradients are computed from explicit differences above this squared norm.
MAX_EXPANDED_SQUARED_NORM = CANCELLATION_RATIO**-2
#: Squared distances are clipped to this value, so that their squares stay finite.
MAX_SQUARED_DISTANCE = 1e150
#: The whole block is recomputed if more than one in this many entries is inaccurate.
BLOCK_RECOMPUTE_RATIO = 16
#: The number of samples whose median is the origin; it only needs to be approximate.
N_ORIGIN_SAMPLES = 32
#: With more features, a matrix product is faster than compiled differences.
MAX_COMPILED_FEATURES: dict[type, int] = {np.float64: 12, np.float32: 32}
#: Within this many length scales of the origin, rounding a sample to float32 changes a
#: kernel value by no more than a few units in the last place.
MAX_FLOAT32_OFFSET = 32
#: With this many features, passes over the samples cost more than those over a tile.
MIN_WIDE_FEATURES = 128
#: Off the diagonal, that also takes this many features for each sample of the tile.
MIN_WIDE_ASPECT_RATIO = 3
#: Length scales within this factor of 1 can neither overflow nor underflow a distance.
MAX_UNFACTORED_SCALE = 1e50


class Scaling(NamedTuple):
    """The factorization 1 / l = ``power_of_two * mantissa``, for each feature.

    Samples are multiplied by ``power_of_two``, which is exact. Only their differences
    are multiplied by ``mantissa``, so a large offset causes no rounding error. If
    ``is_unfactored``, every power is 1, so the samples need no copy.
    """

    power_of_two: Array
    mantissa: Array
    origin: Array | None = None
    is_unfactored: bool = False

    @property
    def inverse_scales(self) -> Array:
        """The value 1 / l for each feature."""
        return self.power_of_two * self.mantissa


@dataclass(slots=True, eq=False)
class ScaledInputs(PreparedInputs):
    """Samples multiplied by ``scaling.power_of_two``, dense or CSR.

    ``n_prepared`` is the number of samples before any indexing, so that all tiles of a
    matrix make the same choice between the compiled loops and the array path.
    """

    X: Samples
    scaling: Scaling
    n_prepared: int
    shared_fields: ClassVar[tuple[str, ...]] = ("scaling", "n_prepared")


@dataclass(slots=True, eq=False)
class AugmentedInputs(ScaledInputs):
    """Scaled inputs, with the terms of the expansion |a|² + |b|² − 2 a·b.

    With u = (x − origin) / l, a dense row of ``augmented`` is (u, |u|², 1). A sparse
    row is u alone, with origin 0. ``squared_norms`` holds |u|², as a NumPy array.
    """

    augmented: Samples
    squared_norms: Array


def scale_inputs(
    X: Samples, length_scale: Array, reference: ScaledInputs | None
) -> ScaledInputs:
    """Prepare numeric samples for `compute_manhattan_distances` and differences."""
    if reference is None:
        mantissa, exponent = np.frexp(1 / length_scale)
        scaling = Scaling(np.ldexp(np.sign(mantissa), exponent), mantissa)
        is_sparse = should_stay_sparse(X)
    else:
        scaling = reference.scaling
        is_sparse = sparse.issparse(reference.X)
    if is_sparse:
        X = X if sparse.issparse(X) else make_csr_array(X)
        return ScaledInputs(_scale_sparse(X, scaling.power_of_two), scaling, X.shape[0])
    X = as_dense(X)
    if scaling.is_unfactored and backend.get_dtype(X) == np.float64:
        return ScaledInputs(X, scaling, X.shape[0])
    scaled = backend.empty(X.shape, like=X)
    backend.get_ufuncs(X).multiply(
        X, backend.move_like(scaling.power_of_two, X), out=scaled
    )
    return ScaledInputs(scaled, scaling, X.shape[0])


def augment_with_norms(
    X: Samples, length_scale: Array, reference: AugmentedInputs | None
) -> AugmentedInputs:
    """Prepare numeric samples so that one matrix product gives squared distances."""
    template = (
        _make_unfactored_inputs(X, length_scale) if reference is None else reference
    )
    inputs = scale_inputs(X, length_scale, template)
    X, scaling = inputs.X, inputs.scaling
    if sparse.issparse(X):
        scaled = _scale_sparse(X, scaling.mantissa)
        return AugmentedInputs(
            X, scaling, len(inputs), scaled, compute_squared_norms(scaled)
        )
    if reference is None:
        scaling = scaling._replace(origin=find_origin(X))
    augmented = backend.empty((X.shape[0], X.shape[1] + 2), like=X)
    scaled = backend.get_ufuncs(X).subtract(X, scaling.origin, out=augmented[:, :-2])
    scaled *= backend.move_like(scaling.mantissa, X)
    squared_norms = compute_squared_norms(scaled)
    augmented[:, -2] = backend.move_like(squared_norms, X)
    augmented[:, -1] = 1.0
    return AugmentedInputs(X, scaling, X.shape[0], augmented, squared_norms)


def _make_unfactored_inputs(X: Samples, length_scale: Array) -> ScaledInputs | None:
    """Return a wide NumPy array as it is, if its length scales allow that."""
    if not (isinstance(X, np.ndarray) and X.shape[1] >= MIN_WIDE_FEATURES):
        return None
    inverse_scales = 1 / length_scale
    if max(inverse_scales.max(), length_scale.max()) > MAX_UNFACTORED_SCALE:
        return None
    scaling = Scaling(np.ones(X.shape[1]), inverse_scales, is_unfactored=True)
    return ScaledInputs(X, scaling, len(X))


def find_origin(X: Array) -> Array:
    """Return an approximate median, which outliers do not move far from the samples."""
    step = X.shape[0] // N_ORIGIN_SAMPLES + 1
    subsample = backend.get_namespace(X).sort(X[::step, :], axis=0)
    return subsample[subsample.shape[0] // 2, :]


def should_compile_metric(A: ScaledInputs, B: ScaledInputs, metric: Metric) -> bool:
    """Return whether the samples are NumPy arrays, and `should_compile` holds."""
    shape, n_features = (A.n_prepared, B.n_prepared), len(A.scaling.mantissa)
    return should_compile(shape, metric.cost * n_features) and has_coordinates(A)


def make_manhattan_tile(
    A: ScaledInputs, B: ScaledInputs, profile: Profile, dtype: type = np.float64
) -> MetricTile | None:
    """Return a profile of the L1 distances, or None where the array path is better."""
    if not should_compile_metric(A, B, MANHATTAN):
        return None
    a, b = A.X, B.X
    if dtype is np.float32:
        a, b = a - A.X[0], b - A.X[0]
        if not max(abs(a).max(), abs(b).max()) < MAX_FLOAT32_OFFSET:
            return None
    return MetricTile(MANHATTAN, profile, a, b, A.scaling.mantissa, dtype)


def make_euclidean_tile(
    A: AugmentedInputs, B: AugmentedInputs, profile: Profile, dtype: type = np.float64
) -> MetricTile | None:
    """Return a profile of `compute_squared_distances`, or None where that is better."""
    n_features = len(A.scaling.mantissa)
    if n_features > MAX_COMPILED_FEATURES[dtype]:
        return None
    if not should_compile_metric(A, B, SQUARED_EUCLIDEAN):
        return None
    if dtype is np.float64:
        return MetricTile(SQUARED_EUCLIDEAN, profile, A.X, B.X, A.scaling.mantissa**2)
    if not max(A.squared_norms.max(), B.squared_norms.max()) < MAX_FLOAT32_OFFSET**2:
        return None
    a, b = A.augmented[:, :n_features], B.augmented[:, :n_features]
    return MetricTile(SQUARED_EUCLIDEAN, profile, a, b, np.ones(n_features), dtype)


def compute_euclidean_profile(
    A: AugmentedInputs, B: AugmentedInputs, profile: Profile, slack: float
) -> Array:
    """Return a profile of ``compute_squared_distances(A, B, slack)``."""
    if should_compile((A.n_prepared, B.n_prepared)):
        return profile(compute_squared_distances(A, B, slack), is_compiled=True)
    return profile.evaluate_scaled(
        compute_squared_distances(A, B, slack, float(profile.scale))
    )


def has_coordinates(A: ScaledInputs) -> bool:
    """Return whether the samples are a NumPy array, as a k-d tree requires."""
    return isinstance(A.X, np.ndarray)


def compute_coordinates(A: ScaledInputs) -> Array:
    """Return x / l for each sample. It requires `has_coordinates`."""
    return (A.X * A.scaling.mantissa).clip(-MAX_SQUARED_DISTANCE, MAX_SQUARED_DISTANCE)


def compute_differences(A: ScaledInputs, B: ScaledInputs, feature: int) -> Array:
    """Return (aᵢ − bⱼ) / l in one feature, of shape (len(A), len(B))."""
    a = as_dense(A.X[:, feature : feature + 1])
    b = as_dense(B.X[:, feature : feature + 1])
    differences = a - b.T
    differences *= float(A.scaling.mantissa[feature])
    return differences


def compute_distance_vjp(
    A: ScaledInputs, B: ScaledInputs, M: Array, derivative: Callable[[Array], Array]
) -> Array:
    """Return −Σⱼ Mᵢⱼ derivative((aᵢ − bⱼ) / l) / l, of shape (len(A), n_features)."""
    inverse_scales = A.scaling.inverse_scales
    sums = [
        (M * derivative(compute_differences(A, B, feature))).sum(axis=1)
        for feature in range(len(inverse_scales))
    ]
    return -np.column_stack(sums) * inverse_scales


def compute_euclidean_vjp(A: AugmentedInputs, B: AugmentedInputs, M: Array) -> Array:
    """Return −Σⱼ Mᵢⱼ (aᵢ − bⱼ) / l², by a matrix product where that is accurate."""
    if A.squared_norms.max() > MAX_EXPANDED_SQUARED_NORM:
        return compute_distance_vjp(A, B, M, np.positive)
    n_features = len(A.scaling.mantissa)
    a = as_dense(A.augmented[:, :n_features])
    products = M @ B.augmented
    if sparse.issparse(B.augmented):
        row_sums = M.sum(axis=1, keepdims=True)
    else:
        row_sums = products[:, -1:]  # the last augmented column is 1
    sums = products[:, :n_features] - row_sums * a
    return sums * A.scaling.inverse_scales


def sum_squared_differences(A: AugmentedInputs, B: AugmentedInputs, M: Array) -> Array:
    """Return Σᵢⱼ Mᵢⱼ ((aᵢ − bⱼ) / l)², of shape (n_features,)."""
    n_features = len(A.scaling.mantissa)
    if sparse.issparse(A.augmented):
        return _sum_sparse_squared_differences(A, B, M)
    if A.squared_norms.max() + B.squared_norms.max() > MAX_EXPANDED_SQUARED_NORM:
        return np.array(
            [np.vdot(M, compute_differences(A, B, j) ** 2) for j in range(n_features)]
        )
    a, b = A.augmented[:, :n_features], B.augmented[:, :n_features]
    products = M.dot(B.augmented)
    row_sums = products[:, -1]  # the last augmented column is 1
    square_terms = row_sums.dot(a**2) + M.sum(axis=0).dot(b**2)
    cross_terms = np.einsum("ij,ij->j", a, products[:, :n_features])
    return square_terms - 2 * cross_terms


def _sum_sparse_squared_differences(
    A: AugmentedInputs, B: AugmentedInputs, M: Array
) -> Array:
    """Return `sum_squared_differences` in time proportional to the nonzero entries.

    A feature's sum is Σᵢⱼ Mᵢⱼ (aᵢ² + bⱼ² − 2 aᵢ bⱼ). Features with values so large that
    these terms would cancel are computed from differences.
    """
    a, b = sparse.csc_array(A.augmented), sparse.csc_array(B.augmented)
    a_squared, b_squared = a.power(2), b.power(2)
    sums = M.sum(axis=1) @ a_squared + M.sum(axis=0) @ b_squared
    common_features = np.flatnonzero(np.diff(a.indptr) * (np.diff(b.indptr) > 0))
    for chunk in make_slices(len(common_features), get_tile_size() // len(A) + 1):
        features = common_features[chunk]
        sums[features] -= 2 * (a[:, features] * (M @ b[:, features])).sum(axis=0)
    maxima = a_squared.max(axis=0).toarray() + b_squared.max(axis=0).toarray()
    for feature in np.flatnonzero(maxima > MAX_EXPANDED_SQUARED_NORM).tolist():
        sums[feature] = np.vdot(M, compute_differences(A, B, feature) ** 2)
    return sums


def compute_manhattan_distances(A: ScaledInputs, B: ScaledInputs) -> Array:
    """Return the Manhattan distances Σ |a − b| / l, of shape (len(A), len(B))."""
    mantissa = A.scaling.mantissa
    if sparse.issparse(A.X):
        return manhattan_distances(
            _scale_sparse(A.X, mantissa), _scale_sparse(B.X, mantissa)
        )
    if backend.is_device_array(A.X):
        return _accumulate_over_features(A, B, "abs")
    if (tile := make_manhattan_tile(A, B, IDENTITY)) is not None:
        return tile.to_dense()
    return cdist(A.X, B.X, "cityblock", w=mantissa)


def compute_squared_distances(
    A: AugmentedInputs, B: AugmentedInputs, slack: float = 0.0, factor: float = 1.0
) -> Array:
    """Return ``factor`` · s², where s² = Σ ((a − b) / l)², of shape (len(A), len(B)).

    It evaluates |a|² + |b|² − 2 a·b by a matrix product, and recomputes the entries
    with cancellation directly. The error in s² is at most about 1e-12 (s² + ``slack``).
    """
    max_squared_norm = A.squared_norms.max()
    cancellation_threshold = CANCELLATION_RATIO * max_squared_norm - slack
    if not max_squared_norm + B.squared_norms.max() < MAX_SQUARED_DISTANCE:
        result = _compute_by_differences(A, B)
        backend.get_ufuncs(result).minimum(result, MAX_SQUARED_DISTANCE, out=result)
    elif cancellation_threshold <= 0:
        return _compute_by_expansion(A, B, factor)
    else:
        result = _compute_by_expansion(A, B, 1.0)
        if backend.compute_min(result) < cancellation_threshold:
            result = _recompute_inaccurate_entries(A, B, result, slack)
    if factor != 1:
        result *= factor
    return result


def _recompute_inaccurate_entries(
    A: AugmentedInputs, B: AugmentedInputs, result: Array, slack: float
) -> Array:
    """Return squared distances, with differences where the expansion has cancelled."""
    xp = backend.get_namespace(result)
    row_thresholds = CANCELLATION_RATIO * A.squared_norms - slack
    is_inaccurate = result < backend.move_like(row_thresholds[:, None], result)
    flat_indices = backend.to_numpy(xp.nonzero(xp.reshape(is_inaccurate, (-1,)))[0])
    if len(flat_indices) > len(A) * len(B) // BLOCK_RECOMPUTE_RATIO:
        return _compute_by_differences(A, B)
    flat = xp.reshape(result, (-1,))
    backend.assign_at(flat, flat_indices, _compute_entries(A, B, flat_indices))
    return xp.reshape(flat, result.shape)


def compute_inner_products(a: Samples, b: Samples) -> Array:
    """Return ``a @ b.T`` as a dense array, for dense or sparse operands."""
    if sparse.issparse(b) and a.shape[0] == 1:  # transposing b would cost more
        return (b @ as_dense(a)[0])[None]
    if sparse.issparse(a) or sparse.issparse(b):
        return safe_sparse_dot(a, b.T, dense_output=True)
    return compute_row_products(a, b)


def _augment_partner(A: AugmentedInputs, factor: float) -> Array:
    """Return factor · (−2u, 1, |u|²), which times (v, |v|², 1) is factor · s²."""
    partner = (-2 * factor) * A.augmented
    partner[:, -2] = factor
    partner[:, -1] = factor * A.augmented[:, -2]
    return partner


def _compute_by_expansion(
    A: AugmentedInputs, B: AugmentedInputs, factor: float
) -> Array:
    a, b = A.augmented, B.augmented
    if not sparse.issparse(a):
        (n_a, n_columns), n_b = a.shape, b.shape[0]
        # Adding the norms separately avoids a copy, and halves a symmetric product.
        min_columns = 0 if A is B else MIN_WIDE_ASPECT_RATIO * max(n_a, n_b)
        is_wide = n_columns > max(MIN_WIDE_FEATURES, min_columns)
        if is_wide and isinstance(a, np.ndarray):
            a, b = a[:, :-2], b[:, :-2]
        elif n_a <= n_b:  # copy the smaller operand
            return _augment_partner(A, factor) @ b.T
        else:
            return a @ _augment_partner(B, factor).T
    result = compute_inner_products(a, b)
    result *= -2 * factor
    result += factor * A.squared_norms[:, None]
    result += factor * B.squared_norms
    return result


def _compute_by_differences(A: ScaledInputs, B: ScaledInputs) -> Array:
    if sparse.issparse(A.X):
        flat_indices = np.arange(len(A) * len(B))
        return _compute_entries(A, B, flat_indices).reshape(len(A), len(B))
    if backend.is_device_array(A.X):
        return _accumulate_over_features(A, B, "square")
    return cdist(A.X, B.X, "sqeuclidean", w=A.scaling.mantissa**2)


def _accumulate_over_features(
    A: ScaledInputs, B: ScaledInputs, ufunc_name: str
) -> Array:
    """Return Σ ufunc((a − b) / l) over the features, for devices without ``cdist``."""
    total = backend.zeros((len(A), len(B)), like=A.X)
    ufunc = getattr(backend.get_ufuncs(total), ufunc_name)
    for feature in np.flatnonzero(A.scaling.mantissa).tolist():
        differences = compute_differences(A, B, feature)
        total += ufunc(differences, out=differences)
    return total


def _compute_entries(A: ScaledInputs, B: ScaledInputs, flat_indices: Array) -> Array:
    """Return the squared distances at flat indices of the (len(A), len(B)) block."""
    a, b = A.X, B.X
    weights = backend.move_like(A.scaling.mantissa**2, a)
    a_indices, b_indices = np.divmod(flat_indices, b.shape[0])
    result = backend.empty(len(flat_indices), like=a)
    chunk_size = get_tile_size() * a.shape[0] // max(backend.get_size(a), 1)
    for chunk in make_slices(len(flat_indices), chunk_size):
        a_rows = backend.take(a, a_indices[chunk])
        differences = a_rows - backend.take(b, b_indices[chunk])
        squared = differences.power(2) if sparse.issparse(a) else differences**2
        result[chunk] = squared @ weights
    return result


def _scale_sparse(X: Samples, factors: Array) -> Samples:
    """Return a CSR array with each column multiplied by its factor."""
    # A shallow copy skips the constructor's validation, which dominates on one sample.
    scaled = copy.copy(X) if X.indices.dtype == np.int32 else make_csr_array(X)
    scaled.data = X.data * factors[X.indices]
    return scaled
