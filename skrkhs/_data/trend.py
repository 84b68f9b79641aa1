"""The unpenalized part of a model: an intercept, and a slope in some columns."""

from dataclasses import dataclass

import numpy as np

from .._linalg import qr
from .._persistence import Record
from .._runtime import backend
from .._typing import EPS, Array, Samples
from .column_statistics import CONSTANT_RTOL
from .lazy import make_chunks
from .samples import as_dense, as_numeric


@dataclass(frozen=True)
class TrendSpec(Record, kind="trend_spec"):
    """Which terms are unpenalized: the intercept, and the slopes of ``columns``."""

    fit_intercept: bool
    columns: list[int]

    def extract_columns(self, X: Samples, row_indices: Array | None = None) -> Array:
        """Return the trend's columns of all samples, or of some, as a dense matrix."""
        if not self.columns:
            n_samples = X.shape[0] if row_indices is None else len(row_indices)
            return np.empty((n_samples, 0))
        selected = X if row_indices is None else X[row_indices]
        return as_dense(as_numeric(selected[:, self.columns]))


@dataclass(frozen=True, eq=False)
class FittedTrend(Record, kind="trend"):
    """The function ``value_at_center + (X[:, spec.columns] - center) @ slopes``.

    Attributes
    ----------
    spec : TrendSpec
        The terms.
    center : ndarray of shape (n_columns,)
        A point among the samples. Evaluating about it avoids cancellation.
    value_at_center : ndarray of shape (n_targets,)
        The value there.
    slopes : ndarray of shape (n_columns, n_targets)
        The slopes.
    """

    device_fields = ("value_at_center",)

    spec: TrendSpec
    center: Array
    value_at_center: Array
    slopes: Array

    @property
    def intercept(self) -> Array:
        """The value at the origin, of shape (n_targets,)."""
        value = self.value_at_center
        return value - backend.move_like(self.center @ self.slopes, value)

    def interpolate_to(self, other: FittedTrend, weights: Array) -> FittedTrend:
        """Return (1 − w) self + w other, with a weight w for each target."""
        other_value = (
            other.value_at_center + (self.center - other.center) @ other.slopes
        )
        value = (1 - weights) * self.value_at_center + weights * other_value
        slopes = (1 - weights) * self.slopes + weights * other.slopes
        return FittedTrend(self.spec, self.center, value, slopes)

    def add_values(self, X: Samples, out: Array) -> None:
        """Add the trend at X to ``out``, of shape (n_samples, n_targets)."""
        out += self.value_at_center
        for rows in make_chunks(X) if self.spec.columns else ():
            centered = self.spec.extract_columns(X[rows]) - self.center
            out[rows] += centered @ self.slopes


class TrendBasis:
    """A basis of the trend's functions that is orthonormal on weighted samples.

    It comes from an SVD of the centered, scaled columns. Constant and collinear
    columns add no basis function, and get the slopes of minimum norm.

    Parameters
    ----------
    spec : TrendSpec
        The terms.
    columns : ndarray of shape (n_samples, n_columns)
        The result of `TrendSpec.extract_columns`.
    weights : ndarray of shape (n_samples,)
        The positive sample weights.

    Attributes
    ----------
    values : ndarray of shape (n_samples, n_basis)
        The basis at those samples.
    center : ndarray of shape (n_columns,)
        The point at which all basis functions but the constant are 0.
    """

    def __init__(self, spec: TrendSpec, columns: Array, weights: Array) -> None:
        self.spec = spec
        self._n_constants = int(spec.fit_intercept)
        self.center = np.zeros(columns.shape[1])
        self._directions = np.empty((0, 0))
        if columns.size:
            self._fit_directions(columns, weights)
        self.values = self._evaluate_columns(columns)

    def evaluate_samples(self, X: Samples, row_indices: Array | None = None) -> Array:
        """Return the basis at all samples, or at some: shape (n_samples, n_basis)."""
        return self._evaluate_columns(self.spec.extract_columns(X, row_indices))

    def combine_values(self, totals: Array, offsets: Array, origin: Array) -> Array:
        """Return ``A @ basis(X)``, given ``A @ 1`` and ``A @ (X - origin)``."""
        linear_part = np.pad(
            offsets @ self._directions, [(0, 0), (self._n_constants, 0)]
        )
        return totals * self._evaluate_columns(origin[None]) + linear_part

    def get_jacobian(self) -> Array:
        """Return the slope of each basis function: shape (n_columns, n_basis)."""
        return np.pad(self._directions, [(0, 0), (self._n_constants, 0)])

    def build_trend(self, basis_coef: Array) -> FittedTrend:
        """Return the trend with coefficients of shape (n_basis, n_targets)."""
        xp, n_constants = backend.get_namespace(basis_coef), self._n_constants
        constant = xp.sum(basis_coef[:n_constants, :], axis=0)
        slopes = self._directions @ backend.to_numpy(basis_coef[n_constants:, :])
        return FittedTrend(self.spec, self.center, constant, slopes)

    def _evaluate_columns(self, columns: Array) -> Array:
        constant = np.ones((len(columns), self._n_constants))
        if not columns.size:
            return constant
        return np.hstack([constant, (columns - self.center) @ self._directions])

    def _fit_directions(self, columns: Array, weights: Array) -> None:
        normalized_weights = weights / weights.sum()
        magnitudes = abs(columns).max(axis=0)
        if self._n_constants:
            self.center = columns[0] + normalized_weights @ (columns - columns[0])
        centered = columns - self.center
        scales = abs(centered).max(axis=0)
        scales = np.where(scales > CONSTANT_RTOL * magnitudes, scales, np.inf)
        scaled = np.sqrt(normalized_weights)[:, None] * centered / scales
        _, singular_values, Vt = np.linalg.svd(scaled, full_matrices=False)
        # Centering a column that lies far from zero magnifies its rounding error.
        tolerance = qr.compute_rank_rtol(*scaled.shape) * singular_values[0]
        tolerances = tolerance + EPS * abs(Vt) @ (magnitudes / scales)
        is_retained = singular_values > tolerances
        directions = Vt[is_retained].T / singular_values[is_retained]
        self._directions = directions / scales[:, None]
