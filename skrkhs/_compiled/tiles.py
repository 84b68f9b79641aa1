"""Tiles of a kernel matrix that compiled loops evaluate, and their sums and products.

A tile is a deferred computation: it is stored, multiplied by vectors or differentiated
in one pass, without intermediate matrices.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
lazy import numba

from .._runtime import backend
from .._typing import Array
from . import loops
from .jit import compile_function, compile_loop
from .metrics import Metric
from .profile import IDENTITY, Profile

#: With more vectors than this, BLAS on the stored tile is faster than the fused loop.
MAX_FUSED_VECTORS = 4
#: The loops vectorize over the columns, so a tile with fewer than this is transposed.
MIN_VECTORIZED_COLUMNS = 32
#: A vector load that straddles two cache lines of this size is slow.
CACHE_LINE_BYTES = 64


def multiply_dense(K: Array, V: Array, U: Array | None) -> tuple[Array, Array | None]:
    """Return ``K @ V`` and ``K.T @ U``, or None for the second if U is None."""
    # dot, because the @ operator holds the GIL when the result is small.
    if U is None:
        return backend.dot(K, V), None
    # For a few vectors, BLAS is about 1.5 times as fast on the transposed products.
    return backend.dot(V.T, K.T).T, backend.dot(U.T, K).T


class Tile(ABC):
    """A matrix K that is not stored."""

    @abstractmethod
    def to_dense(self) -> Array:
        """Return K, in a new C-contiguous array."""

    @abstractmethod
    def scale_by(self, factor: float) -> Tile:
        """Return the tile ``factor * K``."""

    def add_into(self, out: Array) -> None:
        """Add K to an array of its shape."""
        out += self.to_dense()

    def multiply_into(self, out: Array) -> None:
        """Multiply a C-contiguous array of the tile's dtype elementwise by K."""
        out *= self.to_dense()

    def multiply_elementwise(self, M: Array) -> Array:
        """Return the elementwise product of M and K, in a new array."""
        K = self.to_dense()
        K *= M
        return K

    def matmat(self, V: Array, U: Array | None = None) -> tuple[Array, Array | None]:
        """Return ``K @ V`` and ``K.T @ U``, as `multiply_dense` does."""
        return multiply_dense(self.to_dense(), V, U)


@dataclass(slots=True)
class SumTile(Tile):
    """The sum of two tiles."""

    left: Tile
    right: Tile

    def to_dense(self) -> Array:
        K = self.left.to_dense()
        self.right.add_into(K)
        return K

    def add_into(self, out: Array) -> None:
        self.left.add_into(out)
        self.right.add_into(out)

    def scale_by(self, factor: float) -> Tile:
        return SumTile(self.left.scale_by(factor), self.right.scale_by(factor))

    def matmat(self, V: Array, U: Array | None = None) -> tuple[Array, Array | None]:
        if V.shape[1] > MAX_FUSED_VECTORS:
            return multiply_dense(self.to_dense(), V, U)
        product, transposed_product = self.left.matmat(V, U)
        right_product, right_transposed_product = self.right.matmat(V, U)
        if transposed_product is not None and right_transposed_product is not None:
            transposed_product += right_transposed_product
        return product + right_product, transposed_product


@dataclass(slots=True)
class ProductTile(Tile):
    """The elementwise product of two tiles."""

    left: Tile
    right: Tile

    def to_dense(self) -> Array:
        K = self.left.to_dense()
        self.right.multiply_into(K)
        return K

    def scale_by(self, factor: float) -> Tile:
        return ProductTile(self.left.scale_by(factor), self.right)


@dataclass(slots=True)
class MetricTile(Tile):
    """The matrix ``K[i, j] = profile(metric(A[i], B[j], weights))``, times factors.

    Attributes
    ----------
    metric : Metric
        The distance.
    profile : Profile
        The function of it.
    A, B : ndarray of shapes (n_a, n_values) and (n_b, n_values)
        The samples.
    weights : ndarray of shape (n_features,)
        The metric's weights.
    dtype : numpy.float32 or numpy.float64
        The precision of the computation, to which the three arrays are converted.
    factors : tuple of MetricTile
        Products over features that multiply K in the same loop. Only their metrics,
        samples and weights are read. See `multiply_tiles`.
    """

    metric: Metric
    profile: Profile
    A: Array
    B: Array
    weights: Array
    dtype: type = np.float64
    factors: tuple[MetricTile, ...] = ()

    @property
    def is_feature_product(self) -> bool:
        """Whether K is a constant times a product over the features."""
        return self.metric.initial == 1 and self.profile == IDENTITY._replace(
            amplitude=self.profile.amplitude
        )

    def to_dense(self) -> Array:
        if self._is_narrow():
            return np.ascontiguousarray(self._transpose().to_dense().T)
        out: Array = np.empty((len(self.A), len(self.B)), self.dtype)
        self._evaluate(out=out)
        return out

    def scale_by(self, factor: float) -> Tile:
        amplitude = self.profile.amplitude * factor
        return replace(self, profile=self.profile._replace(amplitude=amplitude))

    def add_into(self, out: Array) -> None:
        if self._is_narrow() or out.dtype != self.dtype or not out.flags.c_contiguous:
            out += self.to_dense()
        else:
            self._evaluate(out, loops.ADD)

    def multiply_into(self, out: Array) -> None:
        if self._is_narrow():
            out *= self.to_dense()
        else:
            self._evaluate(out, loops.MULTIPLY)

    def matmat(self, V: Array, U: Array | None = None) -> tuple[Array, Array | None]:
        if V.shape[1] > MAX_FUSED_VECTORS or self._is_narrow():
            return multiply_dense(self.to_dense(), V, U)
        Vt: Array = np.ascontiguousarray(V.T, self.dtype)
        Ut: Array = np.ascontiguousarray(
            np.empty((0, 0)) if U is None else U.T, self.dtype
        )
        product = np.zeros((len(Vt), len(self.A)))
        transposed_product: Array = np.zeros((len(Ut), len(self.B)), self.dtype)
        self._evaluate(vectors=(Vt, product, Ut, transposed_product))
        return product.T, None if U is None else transposed_product.T

    def reduce_derivatives(self, M: Array) -> tuple[Array, Array, Array]:
        """Return the sums of the metric's derivatives, weighted by M (n_a, n_b).

        They are, by feature: that in a, summed over b (n_a, n_features); the same
        summed over a (n_b, n_features), which is minus the derivative in b; and that
        in the log of the weight, summed over all pairs (n_features,).
        """
        assert not self.factors
        loop = compile_loop(
            loops.reduce_derivatives,
            self.dtype,
            _make_derivative_signature,
            differentiate=self.metric.differentiate,
        )
        n_features = len(self.weights)
        row_sums = np.zeros((len(self.A), n_features))
        column_sums = np.zeros((len(self.B), n_features))
        totals = np.zeros(n_features)
        M = np.ascontiguousarray(M, self.dtype)
        loop(*self._convert_inputs(), M, row_sums, column_sums, totals)
        return row_sums, column_sums, totals

    def _is_narrow(self) -> bool:
        return len(self.B) < min(len(self.A), MIN_VECTORIZED_COLUMNS)

    def _transpose(self) -> MetricTile:
        factors = tuple(factor._transpose() for factor in self.factors)
        return replace(self, A=self.B, B=self.A, factors=factors)

    def _convert_inputs(self) -> list[Array]:
        """Return A, B and the weights, each followed by those of the factors."""
        parts = [(tile.A, tile.B, tile.weights) for tile in (self, *self.factors)]
        arrays = map(np.hstack, zip(*parts, strict=True)) if self.factors else parts[0]
        return [np.ascontiguousarray(array, self.dtype) for array in arrays]

    def _compile_fold(self) -> tuple[int, int, int]:
        """Return this metric's row of the ``folds`` of `loops.evaluate_tile`."""
        address = compile_function(
            loops.fold_features,
            self.dtype,
            _make_fold_signature,
            combine=self.metric.combine,
        )
        return address, self.A.shape[1], len(self.weights)

    def _evaluate(
        self,
        out: Array | None = None,
        operation: int = loops.STORE,
        vectors: tuple[Array, ...] = (),
    ) -> None:
        unused: Array = np.empty((0, 0), self.dtype)
        profile, dtype = self.profile, self.dtype
        A, B, weights = self._convert_inputs()
        folds = [tile._compile_fold() for tile in (self, *self.factors)]
        profile_address = compile_function(
            loops.transform_distances,
            dtype,
            _make_transform_signature,
            N_PARAMETERS=len(profile.parameters),
            profile=profile.formula,
        )
        compile_loop(loops.evaluate_tile, dtype, _make_tile_signature)(
            np.array(folds, np.intp),
            self.metric.initial,
            profile_address,
            A,
            B,
            weights,
            np.array([profile.scale, profile.amplitude, *profile.parameters], dtype),
            _allocate_workspace(1 + A.shape[1], dtype),
            unused if out is None else out,
            operation,
            *(vectors or (unused, np.empty((0, 0)), unused, unused)),
        )


def multiply_tiles(left: Tile, right: Tile) -> Tile:
    """Return the elementwise product, as one loop if a tile is a feature product."""
    if isinstance(left, MetricTile) and isinstance(right, MetricTile):
        for first, second in (left, right), (right, left):
            if second.is_feature_product:
                factors = *first.factors, second, *second.factors
                return replace(first, factors=factors).scale_by(
                    second.profile.amplitude
                )
    return ProductTile(left, right)


def _allocate_workspace(n_rows: int, dtype: type) -> Array:
    """Return an array of shape (n_rows, CHUNK) whose rows start on cache lines."""
    n_bytes = n_rows * loops.CHUNK * np.dtype(dtype).itemsize
    buffer = np.empty(n_bytes + CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % CACHE_LINE_BYTES
    return buffer[start : start + n_bytes].view(dtype).reshape(n_rows, loops.CHUNK)


def _make_input_type(scalar: Any, ndim: int) -> Any:
    return numba.types.Array(scalar, ndim, "C", readonly=True)


def _make_tile_signature(scalar: Any) -> tuple[Any, ...]:
    matrix, vector = _make_input_type(scalar, 2), _make_input_type(scalar, 1)
    folds = _make_input_type(numba.intp, 2)
    inputs = folds, scalar, numba.uintp, matrix, matrix, vector, vector
    output = scalar[:, ::1]
    products = matrix, numba.float64[:, ::1], matrix, output
    return *inputs, output, output, numba.intp, *products


def _make_fold_signature(scalar: Any) -> tuple[Any, ...]:
    pointer, index = numba.types.CPointer(scalar), numba.intp
    return pointer, index, pointer, pointer, pointer, index, index


def _make_transform_signature(scalar: Any) -> tuple[Any, ...]:
    pointer = numba.types.CPointer(scalar)
    return pointer, numba.intp, pointer


def _make_derivative_signature(scalar: Any) -> tuple[Any, ...]:
    matrix, sums = _make_input_type(scalar, 2), numba.float64[:, ::1]
    inputs = matrix, matrix, _make_input_type(scalar, 1), matrix
    return *inputs, sums, sums, numba.float64[::1]
