"""Weight the fits of several k-d partitions to the same residuals.

Each partition has its own metric, kernel and alpha. Their leave-one-out predictions are
exact, and non-negative least squares on those gives each partition its weight
(stacking). Overlapping partitions also smooth the jumps at each other's boundaries.
"""

from dataclasses import replace
from itertools import compress

import numpy as np
from scipy.optimize import nnls

from .._planning import cells as rules
from .._typing import Array
from ..expansions.cells import CellCoordinates, CellFunctionSum
from ..solvers.ridge.cells import LocalCorrection
from ..tuning.cell_kernel import CellParameters
from .cell_partitions import PartitionFit, PartitionFitter

# A partition must lower a target's squared error by this fraction, and by this many
# standard errors.
_MIN_RELATIVE_GAIN, _MIN_Z_SCORE = 0.001, 1.5


class CellStack:
    """The partitions of a ``fitter`` that have lowered the error, in ``fits``."""

    def __init__(self, fitter: PartitionFitter) -> None:
        self._fitter, data = fitter, fitter.data
        self.stacking_indices = fitter.stacking_indices
        self._y = data.y[self.stacking_indices]
        self._sample_weight = data.weights[self.stacking_indices]
        self.fits = list[PartitionFit]()
        self._weights = np.empty((0, self._y.shape[1]))

    def add_partition(
        self, min_gain: float, default: CellParameters | None = None
    ) -> bool:
        """Fit one more partition, and return whether it was kept.

        A few of its cells must explain the fraction ``min_gain`` of the squared
        residuals. Given ``default`` parameters it is kept anyway, for its variances.
        """
        fit = self._fitter.fit_partition(self._compute_errors(), min_gain, default)
        if fit is None:
            return False
        fits = [*self.fits, fit]
        weights = self._update_weights(fits)
        is_used = weights.any(axis=1)
        is_used[-1] |= default is not None
        if is_used[-1]:
            self.fits, self._weights = list(compress(fits, is_used)), weights[is_used]
        return bool(is_used[-1])

    def compute_gain(self, sample_indices: Array) -> float:
        """Return the mean fraction of y² that the fits explain, on some samples."""
        is_selected = np.isin(self.stacking_indices, sample_indices)
        weights = self._sample_weight * is_selected
        squares = weights @ self._y**2
        gains = squares - weights @ self._compute_errors() ** 2
        return float(np.mean(gains / np.where(squares > 0, squares, 1)))

    def complete_correction(
        self, coordinates: CellCoordinates, scales: Array
    ) -> LocalCorrection:
        """Add partitions while they gain. ``scales`` holds each target's unit."""
        for _ in range(1, rules.MAX_PARTITIONS):
            if not self.add_partition(rules.MIN_GAIN):
                break
        data = self._fitter.data
        variance_weights, error_scales = self._fit_variance_model()
        functions = [
            replace(fit.function, coef=fit.function.coef * (scales * weights))
            for fit, weights in zip(self.fits, self._weights, strict=True)
        ]
        return LocalCorrection(
            cells=CellFunctionSum(data.X, coordinates, functions),
            sample_weight=data.weights,
            alphas=np.array([fit.alpha for fit in self.fits]),
            variance_weights=variance_weights,
            error_scales=scales * error_scales,
        )

    def _compute_errors(self) -> Array:
        """Return y minus the weighted sum of the leave-one-out predictions."""
        pairs = zip(self.fits, self._weights, strict=True)
        return self._y - sum(fit.loo_predictions * weights for fit, weights in pairs)

    def _update_weights(self, fits: list[PartitionFit]) -> Array:
        """Return weights (n_fits, n_targets), for the current fits and one more.

        A target keeps its current weights unless the new ones are significantly better.
        """
        updated = np.vstack([self._weights, np.zeros(self._y.shape[1])])
        sqrt_weights = np.sqrt(self._sample_weight / self._sample_weight.mean())
        for target, current in enumerate(updated.T):
            design = np.column_stack([fit.loo_predictions[:, target] for fit in fits])
            design *= sqrt_weights[:, None]
            response = sqrt_weights * self._y[:, target]
            candidate, _ = nnls(design, response)
            squared_errors = (response - design @ current) ** 2
            gains = squared_errors - (response - design @ candidate) ** 2
            standard_error = gains.std() / len(gains) ** 0.5
            min_gain = _MIN_RELATIVE_GAIN * squared_errors.mean()
            if gains.mean() > max(min_gain, _MIN_Z_SCORE * standard_error):
                current[:] = candidate
        return updated

    def _fit_variance_model(self) -> tuple[Array, Array]:
        """Return the ``variance_weights`` and ``error_scales`` of the correction."""
        variances = np.array([fit.loo_variances for fit in self.fits])
        totals = self._weights.sum(axis=1) if self._weights.any() else np.ones(1)
        variance_weights = totals / totals.sum() / variances.mean(axis=1)
        ratios = self._compute_errors() ** 2 / (variance_weights @ variances)[:, None]
        return variance_weights, np.sqrt(ratios.mean(axis=0))
