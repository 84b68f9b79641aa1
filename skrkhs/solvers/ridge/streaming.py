"""Nyström ridge regression on samples that are read once and not kept."""

from dataclasses import dataclass

import numpy as np

from ..._data.dataset import Dataset
from ..._data.lazy import materialize
from ..._data.trend import TrendBasis, TrendSpec
from ..._linalg.dense import compute_column_dots
from ..._persistence import Record
from ..._runtime import backend
from ..._typing import Array, Samples
from ...spectrum.nystroem import NystroemBasis
from ..base import RidgeProblem, compute_column_units
from .design import RidgeDesign
from .feature_posterior import PosteriorStatistics
from .landmark_design import DesignChunk
from .statistics import SufficientStatistics, accumulate_statistics

# Targets within this many decades of 1 can be squared without scaling.
_MAX_Y_EXPONENT = 125


@dataclass(frozen=True, eq=False)
class StreamingDesign(Record, kind="streaming_design"):
    """The centering and whitening under which all batches are accumulated.

    The unpenalized columns of the sufficient statistics are 1 and
    ``(X[:, trend.columns] - origin) @ rotation``. These are nearly uncorrelated, so
    their cross product is well conditioned.

    Attributes
    ----------
    trend : TrendSpec
        The unpenalized terms.
    origin : ndarray of shape (n_columns,)
        The median of the trend's columns.
    rotation : ndarray of shape (n_columns, n_columns)
        The map to their principal axes.
    y_offset : ndarray of shape (n_targets,)
        What is subtracted from y: its median, or 0 without an intercept.
    y_scale : ndarray of shape (n_targets,)
        What y is then divided by: 1, unless its squares would overflow or underflow.
    """

    trend: TrendSpec
    origin: Array
    rotation: Array
    y_offset: Array
    y_scale: Array

    @classmethod
    def from_subsample(cls, subsample: Dataset, trend: TrendSpec) -> StreamingDesign:
        """Return a design for samples distributed like ``subsample``."""
        columns = trend.extract_columns(materialize(subsample.X))
        origin = np.median(columns, axis=0)
        varying = np.flatnonzero(np.ptp(columns, axis=0))
        centered = (columns - origin)[:, varying]
        scales = abs(centered).max(axis=0)
        scaled = (centered - centered.mean(axis=0)) / scales
        Vt = np.linalg.svd(scaled, full_matrices=len(scaled) < len(varying))[2]
        rotation = np.eye(len(trend.columns))
        rotation[np.ix_(varying, varying)] = Vt.T / scales[:, None]
        y_median = np.median(backend.to_numpy(subsample.targets), axis=0)
        y_scale = compute_column_units(
            backend.to_numpy(subsample.drop_zero_weights().targets)
        )
        y_scale[abs(np.log10(y_scale)) < _MAX_Y_EXPONENT] = 1
        return cls(trend, origin, rotation, trend.fit_intercept * y_median, y_scale)

    def accumulate_statistics(
        self, basis: NystroemBasis, dataset: Dataset, min_alpha: float | None
    ) -> SufficientStatistics:
        """Read a dataset of positive weights once; see `accumulate_statistics`."""
        return accumulate_statistics(basis, self._build_chunk, dataset, min_alpha)

    def build_trend_basis(self, statistics: SufficientStatistics) -> TrendBasis:
        """Return the trend basis, from sigma points with the samples' two moments."""
        n_columns = len(self.trend.columns)
        offsets = self._compute_offsets(statistics) / float(statistics.R[0, 0])
        mean, steps = offsets[0], n_columns**0.5 * offsets[1 : n_columns + 1]
        points = self.origin + (mean + np.vstack([steps, -steps]))
        return TrendBasis(self.trend, points, np.ones(len(points)))

    def make_pseudo_observations(
        self, statistics: SufficientStatistics, basis: TrendBasis
    ) -> tuple[Array, Array]:
        """Return the trend basis and the Nyström features at the rows of ``R``.

        Least squares on these few rows equals least squares on all the samples.
        """
        totals = backend.to_numpy(statistics.R[:, :1])
        offsets = self._compute_offsets(statistics)
        features = statistics.R[:, 1 + len(self.trend.columns) :]
        return basis.combine_values(totals, offsets, self.origin), features

    def build_reduced_problem(
        self, statistics: SufficientStatistics, alphas: Array, tol: float
    ) -> tuple[RidgeDesign, Array]:
        """Return the ridge problem on the pseudo-observations, and their features."""
        basis = self.build_trend_basis(statistics)
        basis_values, features = self.make_pseudo_observations(statistics, basis)
        weights = np.ones(features.shape[0])
        problem = RidgeProblem(
            statistics.qty * backend.move_like(self.y_scale, features),
            weights,
            basis_values,
            alphas,
            tol,
        )
        return self._build_design(problem, basis), features

    def build_subsample_design(
        self, statistics: SufficientStatistics, subsample: Dataset, alphas: Array
    ) -> RidgeDesign:
        """Return the problem on some of the samples, in the trend basis of all."""
        basis, unique = self.build_trend_basis(statistics), subsample.unique
        basis_values = basis.evaluate_samples(unique.X, unique.unique_indices)
        means = unique.average_duplicates(subsample.targets)
        targets = means - backend.move_like(self.y_offset, means)
        problem = RidgeProblem(targets, unique.weights, basis_values, alphas, 0.0)
        return self._build_design(problem, basis)

    def build_totals(
        self,
        statistics: SufficientStatistics,
        basis: TrendBasis,
        independent_fraction: float,
    ) -> PosteriorStatistics:
        """Return the statistics in the trend basis and the units of y."""
        basis_values, features = self.make_pseudo_observations(statistics, basis)
        return PosteriorStatistics(
            backend.concatenate([basis_values, features], axis=1),
            statistics.qty * backend.move_like(self.y_scale, features),
            statistics.residual_squares * self.y_scale**2,
            statistics.n_samples * independent_fraction,
            compute_residual_trace(statistics, features),
        )

    def _build_design(self, problem: RidgeProblem, basis: TrendBasis) -> RidgeDesign:
        offset_coef = np.zeros((problem.basis.shape[1], len(problem.alphas)))
        offset_coef[: self.trend.fit_intercept] = self.y_offset
        return RidgeDesign(problem, basis, backend.move_like(offset_coef, problem.y))

    def _build_chunk(self, X: Samples, y: Array, weights: Array) -> DesignChunk:
        centered = self.trend.extract_columns(X) - self.origin
        trend_design = np.insert(centered.dot(self.rotation), 0, 1, axis=1)
        y = y if y.ndim == 2 else y[:, None]
        offset = backend.move_like(self.y_offset, y)
        targets = (y - offset) / backend.move_like(self.y_scale, y)
        return DesignChunk(X, trend_design, targets, weights)

    def _compute_offsets(self, statistics: SufficientStatistics) -> Array:
        """Return the trend's columns of ``R`` with the rotation undone."""
        rotated = backend.to_numpy(statistics.R[:, 1 : 1 + len(self.trend.columns)])
        return np.linalg.solve(self.rotation.T, rotated.T).T


def compute_residual_trace(statistics: SufficientStatistics, features: Array) -> float:
    """Return Σ w (k(x, x) − ‖z(x)‖²), given the pseudo-observations' ``features``."""
    explained_trace = compute_column_dots(features, features).sum()
    return max(float(statistics.kernel_trace - explained_trace), 0.0)
