"""Noise of known variance, expressed as the weights of an ordinary ridge fit."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from .._persistence import Record
from .._typing import Array

# The least noise of a sample relative to the median, which keeps its weight finite.
_MIN_RELATIVE_NOISE = 1e-10


@dataclass(frozen=True, eq=False)
class KnownNoise(Record, kind="known_noise"):
    """The noise variance (σ² α + v) / w of each sample, for one target.

    Attributes
    ----------
    variances : ndarray of shape (n_samples,)
        The known part v, in the units of y squared. It is positive somewhere.
    sample_weight : ndarray of shape (n_samples,)
        The user's repeat counts w.
    alpha : float
        The remaining noise α, relative to σ².
    signal_variance : float
        The factor σ² of the kernel.
    """

    variances: Array
    sample_weight: Array
    alpha: float
    signal_variance: float

    def replace_scales(
        self, alpha: float, signal_variance: float | None = None
    ) -> Self:
        """Return the same known variances with another α, and perhaps another σ²."""
        signal_variance = signal_variance or self.signal_variance
        return replace(self, alpha=float(alpha), signal_variance=float(signal_variance))

    def compute_relative_noise(self) -> tuple[float, Array]:
        """Return the median of α + v / σ², and each sample's ratio to that median."""
        noise = self.alpha + self.variances / self.signal_variance
        weights = self.sample_weight * (noise > 0)
        median = float(np.quantile(noise, 0.5, weights=weights, method="inverted_cdf"))
        return median, (noise / median).clip(_MIN_RELATIVE_NOISE)

    def compute_ridge_weights(self) -> tuple[float, Array]:
        """Return the alpha and the weights of the ridge fit that has this noise."""
        median, ratios = self.compute_relative_noise()
        return median, self.sample_weight / ratios
