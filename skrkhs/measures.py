"""Probability measures with independent features, for Mercer expansions."""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri, roots_hermitenorm, roots_legendre
from sklearn.base import BaseEstimator

from ._data.samples import as_numeric, check_samples
from ._typing import Array

__all__ = ["Normal", "Uniform"]

#: A larger Gauss-Hermite rule has many nodes in the tails, with negligible weights.
MAX_GAUSS_HERMITE_NODES = 32
#: Beyond this many standard deviations, the normal density is below machine precision.
TRUNCATION_STDS = 10


class Measure(BaseEstimator, ABC):
    """A product of one measure for each feature.

    Apart from `get_marginals`, the methods are for a measure on one feature.
    """

    def get_marginals(self, n_features: int, names: Any = None) -> list[Self]:
        """Validate the parameters, and return the marginal measure of each feature."""
        params = {}
        for name, value in self.get_params().items():
            has_labels = names is not None and hasattr(value, "keys")
            if has_labels and list(value.keys()) != list(names):
                raise ValueError(
                    f"The measure's {name} is labeled {list(value.keys())}, but X has "
                    f"the columns {list(names)}."
                )
            try:  # dates are converted to seconds, as they are in X
                (values,) = as_numeric(check_samples([np.ravel(value)]))
            except (TypeError, ValueError) as error:
                raise ValueError(
                    f"{self!r} needs finite numbers for {name}."
                ) from error
            if values.size not in (1, n_features):
                raise ValueError(
                    f"The measure's {name} has {values.size} values, but X has "
                    f"{n_features} columns. Pass a scalar, or one value per column."
                )
            params[name] = np.full(n_features, values, dtype=float).tolist()
        marginals = [
            type(self)(**{name: values[j] for name, values in params.items()})
            for j in range(n_features)
        ]
        for marginal in marginals:
            marginal._check_parameters()
        return marginals

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and all(
            np.array_equal(value, getattr(other, name))
            for name, value in self.get_params().items()
        )

    @abstractmethod
    def _check_parameters(self) -> None:
        """Raise if the parameters define no density."""

    @abstractmethod
    def compute_quantiles(self, probabilities: Array) -> Array:
        """Return the inverse cumulative distribution function."""

    @abstractmethod
    def build_quadrature_rule(self, n_nodes: int) -> tuple[Array, Array]:
        """Return the nodes of a quadrature rule, and its unnormalized weights."""

    @abstractmethod
    def compute_characteristic_function(self, frequency: float) -> complex:
        """Return E exp(i ω x)."""


class Normal(Measure):
    """The normal distribution, with independent features.

    Parameters
    ----------
    mean : float or array-like of shape (n_features,), default=0.0
        The mean, scalar or per feature.
    std : float or array-like of shape (n_features,), default=1.0
        The standard deviation.

    Examples
    --------
    >>> from skrkhs import MercerFeatures
    >>> from skrkhs.kernels import Gaussian
    >>> from skrkhs.measures import Normal
    >>> features = MercerFeatures(Gaussian(), n_components=3, measure=Normal())
    >>> features.fit([[0.0]]).eigenvalues_.round(4)
    array([0.618 , 0.2361, 0.0902])
    """

    def __init__(self, mean: ArrayLike = 0.0, std: ArrayLike = 1.0) -> None:
        self.mean: Any = mean
        self.std: Any = std

    def _check_parameters(self) -> None:
        if self.std <= 0:
            raise ValueError(f"Normal needs a positive std; got {self.std}.")

    def compute_quantiles(self, probabilities: Array) -> Array:
        return self.mean + self.std * ndtri(probabilities)

    def build_quadrature_rule(self, n_nodes: int) -> tuple[Array, Array]:
        if n_nodes <= MAX_GAUSS_HERMITE_NODES:
            nodes, weights = roots_hermitenorm(n_nodes)
        else:  # the trapezoidal rule, which also converges exponentially
            nodes = np.linspace(-TRUNCATION_STDS, TRUNCATION_STDS, n_nodes)
            weights = np.exp(-(nodes**2) / 2)
        return self.mean + self.std * nodes, weights

    def compute_characteristic_function(self, frequency: float) -> complex:
        return np.exp(1j * frequency * self.mean - (frequency * self.std) ** 2 / 2)


class Uniform(Measure):
    """The uniform distribution on an interval, or on a box.

    Parameters
    ----------
    low : float or array-like of shape (n_features,), default=0.0
        The lower bound, scalar or per feature.
    high : float or array-like of shape (n_features,), default=1.0
        The upper bound.

    Examples
    --------
    >>> from skrkhs import MercerFeatures
    >>> from skrkhs.kernels import Brownian
    >>> from skrkhs.measures import Uniform
    >>> features = MercerFeatures(Brownian(), n_components=2, measure=Uniform(0, 2))
    >>> features.fit([[1.0]]).eigenvalues_.round(4)
    array([0.8106, 0.0901])
    """

    def __init__(self, low: ArrayLike = 0.0, high: ArrayLike = 1.0) -> None:
        self.low: Any = low
        self.high: Any = high

    @property
    def width(self) -> float:
        """The length of the interval."""
        return self.high - self.low

    def _check_parameters(self) -> None:
        if self.width <= 0:
            raise ValueError(
                f"Uniform needs low < high; got low={self.low}, high={self.high}."
            )

    def compute_quantiles(self, probabilities: Array) -> Array:
        return self.low + self.width * probabilities

    def build_quadrature_rule(self, n_nodes: int) -> tuple[Array, Array]:
        nodes, weights = roots_legendre(n_nodes)
        return self.compute_quantiles((nodes + 1) / 2), weights

    def compute_characteristic_function(self, frequency: float) -> complex:
        phase = frequency * (self.low + self.high) / 2
        return np.exp(1j * phase) * np.sinc(frequency * self.width / (2 * np.pi))
