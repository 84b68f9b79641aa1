"""The fitted models of explicit feature maps, and the fits that need no eigensolver."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from .._data.samples import as_numeric
from .._planning.features import FourierPlan, TaylorPlan
from .._typing import Array, Samples
from ..expansions import Features, Waves
from ..kernels.base import Kernel
from ..kernels.capabilities import SpectralMeasure, require_capability
from ..kernels.sampling import QmcSampler
from .base import FittedModel


@dataclass(frozen=True, eq=False, kw_only=True)
class FeatureModel(FittedModel):
    """A map z with z(x)·z(x′) ≈ k(x, x′)."""

    def transform(self, X: Samples, dtype: type = np.float64) -> Array:
        """Return z at validated samples: (n_samples, n_components)."""
        return self.functions(X, dtype)

    def predict(self, X: Samples) -> Array:
        return self.transform(X)

    @abstractmethod
    def get_attributes(self) -> dict[str, Any]:
        """Return the public fitted attributes, which include ``n_components_``."""


@dataclass(frozen=True, eq=False, kw_only=True)
class FourierModel(FeatureModel, kind="fourier_features"):
    """The features a cos(θ) and a sin(θ), with θ = ω·(x − origin) + phase.

    Attributes
    ----------
    n_components : int
        The number of features. If it is odd, the last frequency has no sine.
    frequencies : ndarray of shape (n_frequencies, n_features)
        The frequencies ω.
    amplitudes, phases : ndarray of shape (n_frequencies,)
        The amplitude a and the phase of each frequency.
    origin : ndarray of shape (n_features,)
        The point from which phases are measured.
    """

    n_components: int
    frequencies: Array
    amplitudes: Array
    phases: Array
    origin: Array

    @cached_property
    def functions(self) -> Waves:
        return Waves(
            self.native_kernel,
            self.n_components,
            self.amplitudes,
            self.frequencies,
            self.phases,
            self.origin,
        )

    def get_attributes(self) -> dict[str, Any]:
        return {"n_components_": self.n_components, "frequencies_": self.frequencies}


@dataclass(frozen=True, eq=False, kw_only=True)
class TaylorModel(FeatureModel, kind="taylor_features"):
    """The ``n_components`` features of ``series``, a truncated power series.

    ``has_monomial_names`` is False for a model from format 2, since the later steps of
    a stored pipeline expect its numbered feature names.
    """

    series: Kernel
    n_components: int
    has_monomial_names: bool = True

    @cached_property
    def functions(self) -> Features:
        return Features(self.series, self.n_components)

    def get_attributes(self) -> dict[str, Any]:
        return {"n_components_": self.n_components}


def fit_fourier(plan: FourierPlan) -> FourierModel:
    """Draw quasi-Monte Carlo frequencies from the kernel's spectral measure."""
    X, weights = plan.dataset.X, plan.dataset.sample_weight
    n_components = plan.settings.n_components
    rng = check_random_state(plan.settings.random_state)
    inputs = plan.native_kernel.prepare_inputs(X[:1])
    kernel = require_capability(plan.native_kernel, SpectralMeasure, inputs)
    sampler = QmcSampler((n_components + 1) // 2, rng)
    frequencies, spectral_weights = kernel.draw_spectral_sample(inputs, sampler)
    # A random phase keeps a cosine without its sine unbiased.
    phases = rng.uniform(0, 2 * np.pi, len(frequencies))

    # Measuring phases from the mean avoids cancellation. Inactive columns may be text.
    is_active = frequencies.any(axis=0)
    origin = np.zeros(frequencies.shape[1])
    if is_active.any():
        X_active = as_numeric(X if is_active.all() else X[:, is_active])
        origin[is_active] = (weights / weights.sum()) @ X_active
    return FourierModel(
        kernel=plan.kernel,
        n_features=plan.dataset.n_features,
        n_components=n_components,
        frequencies=frequencies,
        amplitudes=np.sqrt(2 * spectral_weights / n_components),
        phases=phases,
        origin=origin,
    )


def fit_taylor(plan: TaylorPlan) -> TaylorModel:
    """Return the model of the planned series."""
    return TaylorModel(
        kernel=plan.kernel,
        n_features=plan.dataset.n_features,
        series=plan.series,
        n_components=plan.n_components,
    )
