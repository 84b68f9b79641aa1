"""Build the ridge problem of a dataset."""

from typing import NamedTuple

from ..._data.deduplicated import DeduplicatedDataset
from ..._data.trend import FittedTrend, TrendBasis, TrendSpec
from ..._linalg.tiling import get_tile_size, make_slices
from ..._runtime.memory import MemoryBudget
from ..._typing import Array
from ..base import RidgeProblem

# The SVD behind a trend basis holds about eight float64 copies of its columns.
_TREND_BYTES_PER_ENTRY = 64


class RidgeDesign(NamedTuple):
    """A ridge problem whose targets have had a preliminary trend subtracted.

    Subtracting it first avoids cancellation where y lies far from zero.

    Attributes
    ----------
    problem : RidgeProblem
        The problem for the remaining targets.
    basis : TrendBasis
        The unpenalized functions.
    offset_coef : ndarray of shape (n_basis, n_targets)
        The coefficients of the subtracted trend.
    """

    problem: RidgeProblem
    basis: TrendBasis
    offset_coef: Array

    def build_trend(self, basis_coef: Array) -> FittedTrend:
        """Return the trend for the original y, given a solution's ``basis_coef``."""
        return self.basis.build_trend(self.offset_coef + basis_coef)


def build_ridge_design(
    unique: DeduplicatedDataset,
    y: Array,
    alphas: Array,
    trend: TrendSpec,
    tol: float,
    budget: MemoryBudget,
) -> RidgeDesign:
    """Return the problem on the unique samples, for y (n_samples, n_targets)."""
    if n_columns := len(trend.columns):
        budget.check_fits(
            _TREND_BYTES_PER_ENTRY * unique.n_unique * n_columns,
            f"A trend in {n_columns:,} columns",
            "list fewer columns in trend",
        )
    columns = trend.extract_columns(unique.X, unique.unique_indices)
    basis = TrendBasis(trend, columns, unique.weights)
    means = unique.average_duplicates(y)
    problem = RidgeProblem(means, unique.weights, basis.values, alphas, tol)
    offset_coef = problem.regress_on_basis(means)
    if basis.values.shape[1]:
        for rows in make_slices(means.shape[0], get_tile_size() // means.shape[1]):
            means[rows, :] -= problem.evaluate_trend(offset_coef, rows)
    return RidgeDesign(problem, basis, offset_coef)
