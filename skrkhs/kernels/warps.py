"""The input transformations of a learned kernel: a warp per feature, and a matrix."""

import numpy as np
from scipy import sparse
from sklearn.gaussian_process import kernels as sk

from .._data.column_statistics import ColumnMoments
from .._data.deduplication import find_unique_rows
from .._data.samples import as_dense, as_numeric, get_n_features
from .._linalg.dense import interpolate
from .._persistence import set_module
from .._runtime import backend
from .._typing import Array, Samples
from .algebra import OPERATIONS, format_operand
from .mapped import Mapped, MappedInputs

# An odd number, so that the central knot is the median.
_N_KNOTS = 65
# A curve is extended by this multiple of this many outer segments.
_TAIL_EXTENSION_FACTOR, _N_TAIL_SEGMENTS = 100, 12
# Lowers each target rank, so that round-off cannot break a tie between two values.
_RANK_OFFSET = 1e-9


def compute_rank_curves(X: Array, weights: Array) -> tuple[Array, Array]:
    """Return a piecewise linear approximation of each feature's rank transform.

    The knots are weighted quantiles of X, and the levels are their mid-ranks with zero
    mean and unit scale. Both have shape (n_features, n_knots).
    """
    knots, levels = np.empty((2, X.shape[1], _N_KNOTS))
    for feature, values in enumerate(X.T):
        unique_indices, inverse_indices = find_unique_rows(values[:, None])
        probabilities = np.bincount(inverse_indices, weights) / weights.sum()
        ranks = probabilities.cumsum() - (probabilities + 1) / 2
        moments = ColumnMoments.from_samples(ranks[:, None], probabilities)
        ranks /= moments.compute_scales()
        target_ranks = np.linspace(ranks[0], ranks[-1], _N_KNOTS) - _RANK_OFFSET
        knot_indices = ranks.searchsorted(target_ranks)
        knots[feature] = values[unique_indices[knot_indices]]
        levels[feature] = ranks[knot_indices]
    return knots, levels


def extend_rank_curves(knots: Array, levels: Array) -> tuple[Array, Array]:
    """Continue each curve at both ends, with the mean slope of its outer segments.

    A flat curve would make samples beyond the range seem as certain as its extremes.
    In a heavy tail that slope is still nearly 0.
    """
    outer, inner = [0, -1], [_N_TAIL_SEGMENTS, -1 - _N_TAIL_SEGMENTS]
    # With few levels, the outer segments can all be empty.
    has_tail = knots[:, outer] != knots[:, inner]

    def add_end_points(values: Array) -> Array:
        ends = values[:, outer]
        steps = ends - np.where(has_tail, values[:, inner], ends[:, ::-1])
        ends += _TAIL_EXTENSION_FACTOR * steps
        return np.column_stack([ends[:, 0], values, ends[:, 1]])

    return add_end_points(knots), add_end_points(levels)


def _check_dense(X: Samples, n_features: int) -> Array:
    """Return X as a dense float64 array, or raise if its feature count differs."""
    if get_n_features(X) != n_features:
        raise ValueError(
            f"X has {get_n_features(X)} features, but this kernel was learned on "
            f"{n_features} features."
        )
    return as_dense(as_numeric(X))


def _subtract_central_knots(X: Array, knots: Array) -> Array:
    return X - backend.move_like(knots[:, knots.shape[1] // 2], X)


@set_module("skrkhs.kernels")
class Warped(Mapped):
    """A kernel on features that each pass through a piecewise linear function.

    Feature j becomes ``slopes[j] * (x - m) + np.interp(x, knots[j], levels[j])``,
    where m is its central knot. The warp is not part of ``theta``.

    Parameters
    ----------
    kernel : kernel
        The kernel on the warped features.
    knots, levels : ndarray of shape (n_features, n_knots)
        The ascending breakpoints of each feature, and the values there.
    slopes : ndarray of shape (n_features,)
        The slope of the linear term, which alone extends beyond the knots.
    """

    def __init__(
        self, kernel: sk.Kernel, knots: Array, levels: Array, slopes: Array
    ) -> None:
        self.kernel = kernel
        self.knots = knots
        self.levels = levels
        self.slopes = slopes

    def transform_inputs(self, X: Samples) -> Samples:
        X = _check_dense(X, len(self.knots))
        curves = enumerate(zip(self.knots, self.levels, strict=True))
        rows = [interpolate(X[:, j], *curve)[None, :] for j, curve in curves]
        linear_part = backend.move_like(self.slopes, X) * _subtract_central_knots(
            X, self.knots
        )
        return linear_part + backend.concatenate(rows).T

    def compute_transform_vjp(self, A: MappedInputs, G: Array) -> Array:
        return G * self.compute_derivatives(A.X)

    def compute_derivatives(self, X: Samples) -> Array:
        """Return the warp's slope at each entry of X; at a knot, the mean of two."""
        X = _check_dense(X, len(self.knots))
        widths = np.diff(self.knots)
        segment_slopes = np.diff(self.levels) / np.where(widths > 0, widths, np.inf)
        segment_slopes = np.pad(segment_slopes, [(0, 0), (1, 1)])
        derivatives = np.tile(self.slopes, (len(X), 1))
        for feature, knots in enumerate(self.knots):
            for side in ("left", "right"):
                segments = knots.searchsorted(X[:, feature], side)
                derivatives[:, feature] += segment_slopes[feature, segments] / 2
        return derivatives

    def __repr__(self) -> str:
        return f"{format_operand(self.kernel, *OPERATIONS)}.after(<warp>)"


class WarpBasis:
    """The warp of fixed samples, as a linear map of ``levels`` and ``slopes``.

    The levels are the coefficients of linear B-splines on the knots. Their sparse
    design matrix has shape (n_samples * n_features, n_features * n_knots).
    """

    def __init__(self, X: Samples, knots: Array) -> None:
        n_features, n_knots = knots.shape
        X = _check_dense(X, n_features)
        self._centered = _subtract_central_knots(X, knots)
        positions = np.empty(X.shape)
        for feature in range(n_features):
            positions[:, feature] = np.interp(
                X[:, feature], knots[feature], np.arange(n_knots)
            )
        segments = positions.astype(np.int32).clip(max=n_knots - 2)
        fractions = positions - segments
        segments += n_knots * np.arange(n_features, dtype=np.int32)
        values = np.stack([1 - fractions, fractions], axis=-1).ravel()
        indices = np.stack([segments, segments + 1], axis=-1).ravel()
        indptr = np.arange(0, len(values) + 1, 2, dtype=np.int32)
        self._design = sparse.csr_array((values, indices, indptr), (X.size, knots.size))
        self._transposed_design = self._design.T

    def apply_warp(self, levels: Array, slopes: Array) -> Array:
        """Return the warped samples, of shape (n_samples, n_features)."""
        warped = (self._design @ levels.ravel()).reshape(self._centered.shape)
        warped += slopes * self._centered
        return warped

    def apply_adjoint(self, cotangent: Array) -> tuple[Array, Array]:
        """Return the gradients of ⟨cotangent, warp⟩ in ``levels`` and ``slopes``."""
        levels_gradient = self._transposed_design @ cotangent.ravel()
        slopes_gradient = np.einsum("ij,ij->j", cotangent, self._centered)
        return levels_gradient.reshape(len(slopes_gradient), -1), slopes_gradient


@set_module("skrkhs.kernels")
class Projected(Mapped):
    """A kernel on ``X @ directions``. The matrix is not part of ``theta``.

    Parameters
    ----------
    kernel : kernel
        The kernel on the projected samples.
    directions : ndarray of shape (n_features, n_directions)
        The projection matrix.
    """

    def __init__(self, kernel: sk.Kernel, directions: Array) -> None:
        self.kernel = kernel
        self.directions = directions

    def transform_inputs(self, X: Samples) -> Samples:
        X = _check_dense(X, len(self.directions))
        return backend.dot(X, backend.move_like(self.directions, X))

    def get_vjp_inputs(self, X: Samples) -> tuple[Samples, ...]:
        return ()

    def compute_transform_vjp(self, A: MappedInputs, G: Array) -> Array:
        return G.dot(self.directions.T)

    def is_stationary(self) -> bool:
        return self.kernel.is_stationary()

    def __repr__(self) -> str:
        return f"{format_operand(self.kernel, *OPERATIONS)}.after(<linear map>)"
