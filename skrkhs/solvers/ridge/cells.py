"""Exact ridge fits within cells, and the posterior of landmarks plus such fits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..._data.deduplication import match_rows
from ..._data.replicates import ReplicateError
from ..._persistence import Record
from ..._runtime.workload import declare_workload
from ..._typing import Array, Samples
from ...expansions.cells import CellFunctionSum
from ...kernels.base import Kernel
from ...operators import KernelOperator
from ..base import RidgeProblem
from .extrapolation import ExtrapolationVariance
from .feature_posterior import FeaturePosterior
from .posterior import CholeskyPosterior, Posterior
from .variance_gradient import VarianceGradient


class CellData(NamedTuple):
    """The unique samples of a cell, and the ascending indices of those to leave out."""

    X: Samples
    y: Array
    weights: Array
    left_out: Array


class CellSolution(NamedTuple):
    """A cell's dual coefficients, and the results for the samples that it left out.

    Attributes
    ----------
    coef : ndarray of shape (n_samples, n_targets)
        The coefficients.
    loo_predictions : ndarray of shape (n_left_out, n_targets)
        The prediction of each sample from a fit without it.
    loo_variances : ndarray of shape (n_left_out,)
        Its posterior variance there, without the noise.
    """

    coef: Array
    loo_predictions: Array
    loo_variances: Array


class _CellFactorization(CholeskyPosterior):
    """The posterior within one cell, without a trend."""

    def __init__(
        self, kernel: Kernel, alpha: float, X: Samples, y: Array, weights: Array
    ) -> None:
        n_samples, n_targets = y.shape
        basis, alphas = np.empty((n_samples, 0)), np.full(n_targets, alpha)
        super().__init__(
            KernelOperator(kernel, X),
            RidgeProblem(y, weights, basis, alphas, 0.0),
            ReplicateError.make_zeros(n_samples, n_targets),
        )
        self.coef = self._coef


def solve_cells(
    kernel: Kernel, alpha: float, workload: int, cells: list[CellData]
) -> list[CellSolution]:
    """Solve (K + α W⁻¹) c = y in each cell, by a Cholesky factorization.

    ``workload`` is the number of kernel values in all cells, not only in these.
    """
    solutions = []
    with declare_workload(workload):
        for X, y, weights, left_out in cells:
            factorization = _CellFactorization(kernel, alpha, X, y, weights)
            residuals, variances = y[:0], np.empty(0)
            if len(left_out):
                residuals, variances = factorization.compute_loo_residuals(left_out)
            predictions = y[left_out] - residuals
            solutions.append(CellSolution(factorization.coef, predictions, variances))
    return solutions


@dataclass(frozen=True, eq=False, kw_only=True)
class LocalCorrection(Record, kind="local_correction"):
    """A weighted sum of fits within cells, to the residuals of a landmark model.

    The squared error of a prediction is modeled as s² (l + Σₚ aₚ (vₚ + αₚ / w)). There
    l is the leverage in the landmark model, and vₚ the posterior variance in the
    sample's cell of partition p.

    Attributes
    ----------
    cells : CellFunctionSum
        The fits, each multiplied by its stacking weights.
    sample_weight : ndarray of shape (n_samples,)
        The weights w of the stored samples.
    alphas, variance_weights : ndarray of shape (n_partitions,)
        The penalties αₚ, and the factors aₚ.
    error_scales : ndarray of shape (n_targets,)
        The scales s, from leave-one-out errors.
    """

    cells: CellFunctionSum
    sample_weight: Array
    alphas: Array
    variance_weights: Array
    error_scales: Array

    @property
    def noise_ratio(self) -> float:
        """The noise variance at unit weight, in units of s²."""
        return float(self.variance_weights @ self.alphas)

    def factorize_cell(self, index: int, cell: int) -> CholeskyPosterior:
        """Return the posterior of a cell, of which only the variances are valid."""
        indices, coef = self.cells.functions[index].get_cell(cell)
        return _CellFactorization(
            self.cells.native_kernels[index],
            self.alphas[index],
            self.cells.X[indices],
            np.zeros((len(coef), 1)),
            self.sample_weight[indices],
        )


class BlendedTerm(NamedTuple):
    """A second fit in a convex combination with the landmark model.

    Attributes
    ----------
    weights : ndarray of shape (n_targets,)
        Its weight in that combination.
    compute_loo_residuals : callable
        Maps indices of unique samples to its leave-one-out residuals, for all targets.
    """

    weights: Array
    compute_loo_residuals: Callable[[Array], Array]


class CorrectedPosterior(Posterior):
    """The variances of a `LocalCorrection`, for the targets that share one alpha.

    Parameters
    ----------
    landmarks : FeaturePosterior
        That of the landmark model on its features alone, since the cells account for
        the rest of the kernel.
    extrapolation : ExtrapolationVariance
        The part of that rest which they do not see.
    correction : LocalCorrection
        The fits within cells, which are factorized again for each call.
    X, weights : samples and ndarray of shape (n_samples,)
        The unique samples of ``landmarks``, which can be left out.
    targets : slice or ndarray
        The columns of y.
    blended : BlendedTerm or None
        Any other fit whose residuals the cells share.
    """

    def __init__(
        self,
        landmarks: FeaturePosterior,
        extrapolation: ExtrapolationVariance,
        correction: LocalCorrection,
        X: Samples,
        weights: Array,
        targets: slice | Array,
        blended: BlendedTerm | None,
    ) -> None:
        self._extrapolation, self._blended = extrapolation, blended
        self._landmarks, self._correction = landmarks, correction
        self._X, self._weights, self._targets = X, weights, targets
        self.alpha = correction.noise_ratio
        self.signal_variance = correction.error_scales[targets] ** 2

    def compute_variance(self, X: Samples, basis: Array) -> Array:
        correction = self._correction

        def compute_cell(index: int, cell: int, rows: Array) -> Array:
            posterior = correction.factorize_cell(index, cell)
            variance = posterior.compute_variance(X[rows], basis[rows, :0])
            return correction.variance_weights[index] * variance

        variance = self._landmarks.compute_variance(X, basis) / self._landmarks.alpha
        correction.cells.accumulate_cells(compute_cell, X, variance)
        return variance + self._extrapolation.compute_variance(X)

    def compute_covariance(self, X: Samples, basis: Array) -> Array:
        correction, landmarks = self._correction, self._landmarks
        covariance = landmarks.compute_covariance(X, basis) / landmarks.alpha
        covariance += self._extrapolation.compute_covariance(X)
        points = correction.cells.coordinates.compute_points(X)
        for index, function in enumerate(correction.cells.functions):
            weight = correction.variance_weights[index]
            for cell, rows in function.tree.group_points(points):
                posterior = correction.factorize_cell(index, cell)
                block = posterior.compute_covariance(X[rows], basis[rows, :0])
                covariance[np.ix_(rows, rows)] += weight * block
        return covariance

    def compute_variance_gradient(self, X: Samples, basis: Array) -> VarianceGradient:
        correction, landmarks = self._correction, self._landmarks

        def compute_cell(index: int, cell: int, rows: Array) -> Array:
            posterior = correction.factorize_cell(index, cell)
            gradient, _ = posterior.compute_variance_gradient(X[rows], basis[rows, :0])
            return correction.variance_weights[index] * gradient

        gradient, basis_gradient = landmarks.compute_variance_gradient(X, basis)
        gradient = gradient / landmarks.alpha + self._extrapolation.compute_gradient(X)
        correction.cells.accumulate_cells(compute_cell, X, gradient)
        return VarianceGradient(gradient, basis_gradient / landmarks.alpha)

    def compute_loo_residuals(self, row_indices: Array) -> tuple[Array, Array]:
        """Return (r − h₋ᵢ(xᵢ)) / (1 − l), for the landmark model's residual r.

        h₋ᵢ is the correction without the sample, from the same residuals of the others.
        Their own change is of the order of the leverage l.
        """
        X, landmarks = self._X[row_indices], self._landmarks
        residuals, variances = landmarks.compute_loo_residuals(row_indices)
        variances = variances / landmarks.alpha
        leverage_ratios = (self._weights[row_indices] * variances)[:, None]
        if (blended := self._blended) is not None:
            weights = blended.weights[self._targets]
            others = blended.compute_loo_residuals(row_indices)[:, self._targets]
            residuals = (1 - weights) * residuals + weights * others
            leverage_ratios = (1 - weights) * leverage_ratios

        results = np.zeros((len(variances), 1 + len(self._correction.error_scales)))
        self._correction.cells.accumulate_cells(
            lambda index, cell, rows: self._leave_out_cell(index, cell, X[rows]),
            X,
            results,
        )
        corrections = results[:, 1:][:, self._targets]
        variances += results[:, 0] + self._extrapolation.compute_variance(X)
        return residuals - (1 + leverage_ratios) * corrections, variances

    def _leave_out_cell(self, index: int, cell: int, X: Samples) -> Array:
        """Return a weighted variance and then h₋ᵢ(xᵢ), for each sample of one cell.

        With the leave-one-out variance vᵢ, that is h(xᵢ) − cᵢ vᵢ for a stored sample.
        """
        correction = self._correction
        expansion = correction.cells.build_expansion(index, cell)
        posterior = correction.factorize_cell(index, cell)
        matches = match_rows(X, expansion.centers)
        stored, unseen = np.flatnonzero(matches >= 0), np.flatnonzero(matches < 0)
        stored = stored[matches[stored].argsort()]

        values, variances = expansion(X), np.empty(len(matches))
        if len(stored):
            _, variances[stored] = posterior.compute_loo_residuals(matches[stored])
            values[stored] -= expansion.coef[matches[stored]] * variances[stored, None]
        if len(unseen):
            no_basis = np.empty((len(unseen), 0))
            variances[unseen] = posterior.compute_variance(X[unseen], no_basis)
        return np.column_stack([correction.variance_weights[index] * variances, values])
