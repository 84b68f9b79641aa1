"""Kernels on categorical features, which are compared only for equality."""

from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import iadd
from typing import Any

import numpy as np

from .._arrays.points import PreparedInputs
from .._compiled.metrics import FACTORIZED_HAMMING, HAMMING
from .._compiled.policy import should_compile
from .._compiled.profile import IDENTITY
from .._compiled.scalar import get_min_exponent
from .._compiled.tiles import MetricTile
from .._data.samples import as_dense, get_n_features
from .._persistence import set_module
from .._typing import Array, Samples
from .base import Kernel
from .profiles import decay
from .radial import Stationary

#: From this magnitude on, float64 cannot represent consecutive integers.
MAX_EXACT_INTEGER = 2**53
#: The same for float32.
MAX_EXACT_FLOAT32_INTEGER = 2**24


@dataclass(slots=True, eq=False)
class CategoryInputs(PreparedInputs):
    """Integer codes of shape (n_samples, n_features), and the code of each label.

    ``n_prepared`` is the number of samples before any indexing.
    """

    codes: Array
    code_table: ChainMap[Any, int]
    n_prepared: int
    shared_fields = ("code_table", "n_prepared")


def count_categories(values: Array) -> int:
    """Return the number of distinct labels, of which NaN is one."""
    return len(set(list_labels(values)))


def list_labels(values: Array) -> list[Any]:
    """Return the flattened labels, with None for NaN, which differs from itself."""
    return [label if label == label else None for label in values.ravel().tolist()]


class Categorical(Kernel):
    """A kernel that encodes the category in each feature as an integer."""

    requires_vector_input = False

    def prepare_inputs(
        self, X: Samples, reference: CategoryInputs | None = None
    ) -> CategoryInputs:
        # Labels that ``reference`` lacks go in a child table, so it is unchanged.
        table = ChainMap() if reference is None else reference.code_table.new_child()
        elements = list_labels(as_dense(X))
        labels = dict.fromkeys(elements)
        for label in labels:
            if isinstance(label, float) and abs(label) >= MAX_EXACT_INTEGER:
                raise ValueError(
                    f"X has the category {label:g}, but float64 cannot distinguish "
                    "integers above 2**53. Pass them as strings."
                )
        new_labels = [label for label in labels if label not in table]
        table.update({label: code for code, label in enumerate(new_labels, len(table))})
        code_by_label = {label: table[label] for label in labels}
        codes = np.array([code_by_label[label] for label in elements], dtype=np.int32)
        return CategoryInputs(codes.reshape(-1, get_n_features(X)), table, X.shape[0])

    def get_complete_columns(self, n_features: int) -> set[int]:
        return set()  # a missing value is one more category

    def iter_mismatches(self, A: CategoryInputs, B: CategoryInputs) -> Iterator[Array]:
        """Yield the boolean matrix aᵢ ≠ bⱼ for each feature."""
        return map(np.not_equal.outer, A.codes.T, B.codes.T, strict=True)

    def compute_diagonal(self, A: CategoryInputs) -> Array:
        return np.ones(len(A))

    def compute_input_vjp(
        self, A: CategoryInputs, B: CategoryInputs, M: Array
    ) -> Array:
        return np.full(A.codes.shape, np.nan)

    def is_stationary(self) -> bool:
        return False


@set_module("skrkhs.kernels")
class Delta(Categorical):
    """The kernel that is 1 where two samples are equal, and 0 elsewhere.

    The features may hold numbers, strings or any other labels. In a sum it gives
    each category an offset; in a product, an independent function.

    Examples
    --------
    >>> from skrkhs.kernels import Delta
    >>> Delta()(["red"], ["red", "green"])
    array([[1., 0.]])
    """

    def __init__(self) -> None:
        pass

    def compute_block(self, A: CategoryInputs, B: CategoryInputs) -> Array:
        return 1.0 - reduce(np.logical_or, self.iter_mismatches(A, B))

    def iter_gradients(self, A: CategoryInputs, B: CategoryInputs) -> Iterator[Array]:
        return iter(())


@set_module("skrkhs.kernels")
class Hamming(Categorical, Stationary):
    """The kernel k(x, x′) = exp(−Σⱼ [xⱼ ≠ x′ⱼ] / lⱼ), on categorical features.

    It is :class:`Laplacian` with all the categories of a feature at distance 1.

    Parameters
    ----------
    length_scale : float or array-like of shape (n_features,), default=1.0
        The length scale l, scalar or per feature (ARD). ``inf`` ignores a feature.
    length_scale_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        The range in which l may be tuned.

    Examples
    --------
    >>> from skrkhs.kernels import Hamming
    >>> Hamming()([["red", "S"]], [["red", "S"], ["red", "XL"]]).round(4)
    array([[1.    , 0.3679]])
    """

    compute_coordinates: Any = None
    duration_parameters = ()

    def initialize_from_data(
        self, X: Samples, weights: Array, length_scale_factor: float
    ) -> Kernel:
        return self.replace_free(length_scale=length_scale_factor * get_n_features(X))

    def prepare_inputs(
        self, X: Samples, reference: CategoryInputs | None = None
    ) -> CategoryInputs:
        self.check_length_scales(get_n_features(X))
        return super().prepare_inputs(X, reference)

    def compute_block(self, A: CategoryInputs, B: CategoryInputs) -> Array:
        if (tile := self.compile_block(A, B)) is not None:
            return tile.to_dense()
        return decay(reduce(iadd, self._iter_distances(A, B)))

    def compile_block(
        self, A: CategoryInputs, B: CategoryInputs, dtype: type = np.float64
    ) -> MetricTile | None:
        if (tile := self._make_distance_tile(A, B, dtype)) is None:
            return None
        # Unlike the exponential, a product is not flushed to 0 before it is subnormal.
        max_distance = -get_min_exponent(dtype)
        is_nonzero = tile.weights < max_distance
        if tile.weights[is_nonzero].sum() >= max_distance:
            return tile
        factors = is_nonzero * np.exp(-tile.weights.clip(max=max_distance))
        return replace(
            tile, metric=FACTORIZED_HAMMING, profile=IDENTITY, weights=factors
        )

    def _make_distance_tile(
        self, A: CategoryInputs, B: CategoryInputs, dtype: type = np.float64
    ) -> MetricTile | None:
        """Return the block as the exponential of the weighted Hamming distance."""
        n_features = A.codes.shape[1]
        if not should_compile((A.n_prepared, B.n_prepared), HAMMING.cost * n_features):
            return None
        inverse_scales = 1 / self.check_length_scales(n_features)
        if dtype is np.float32:
            values = A.codes, B.codes, inverse_scales
            if max(map(np.max, values)) >= MAX_EXACT_FLOAT32_INTEGER:
                return None
        return MetricTile(HAMMING, decay, A.codes, B.codes, inverse_scales, dtype)

    def compute_theta_vjp(
        self, A: CategoryInputs, B: CategoryInputs, M: Array
    ) -> Array:
        if not self.n_dims or (tile := self._make_distance_tile(A, B)) is None:
            return super().compute_theta_vjp(A, B, M)
        _, _, feature_sums = tile.reduce_derivatives(M * self.compute_block(A, B))
        return self.select_vjp("length_scale", feature_sums)

    def iter_gradients(self, A: CategoryInputs, B: CategoryInputs) -> Iterator[Array]:
        K = self.compute_block(A, B)
        free_features = self.get_free_features("length_scale")
        if free_features == [None]:
            yield K * reduce(iadd, self._iter_distances(A, B))
            return
        for feature, distances in enumerate(self._iter_distances(A, B)):
            if feature in free_features:
                yield K * distances

    def _iter_distances(self, A: CategoryInputs, B: CategoryInputs) -> Iterator[Array]:
        inverse_scales = 1 / self.check_length_scales(A.codes.shape[1])
        return map(np.multiply, self.iter_mismatches(A, B), inverse_scales, strict=True)
