"""Kernels that are defined by finitely many features."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.extmath import row_norms

from .._arrays.points import PreparedInputs
from .._data.samples import as_dense, as_numeric
from .._persistence import set_module
from .._typing import Array, Samples
from . import transforms
from .base import Kernel
from .parameters import (
    DEFAULT_BOUNDS,
    Bounds,
    check_series_weights,
    format_parameter,
    tunable,
)


@dataclass(slots=True, eq=False)
class FeatureInputs(PreparedInputs):
    """The features z(x), the samples x, and the constant factors in ∂z/∂x."""

    features: Array
    X: Samples
    gradient_factors: Array
    shared_fields = ("gradient_factors",)


class Finite(Kernel):
    """A kernel z(x)·z(x′). By default, z is read from `FeatureInputs`."""

    formula_methods = ("compute_features",)

    def compute_block(self, A: Any, B: Any) -> Array:
        return self.compute_features(A) @ self.compute_features(B).T

    def compute_diagonal(self, A: Any) -> Array:
        return row_norms(self.compute_features(A), squared=True)

    def compute_input_vjp(self, A: Any, B: Any, M: Array) -> Array:
        return self.compute_feature_vjp(A, M @ self.compute_features(B))

    def count_features(self, A: Any) -> int:
        return A.features.shape[1]

    def compute_features(self, A: Any) -> Array:
        return A.features

    @abstractmethod
    def compute_feature_vjp(self, A: Any, G: Array) -> Array:
        """Return Σₖ Gᵢₖ ∂zₖ(aᵢ)/∂aᵢ, of shape (len(A), n_features)."""


@set_module("skrkhs.kernels")
class Series(Finite):
    """The kernel of a finite basis, k(x, x′) = Σⱼ λⱼ ψⱼ(x) ψⱼ(x′).

    Its space is their span. If they are independent, ‖Σ aⱼ ψⱼ‖² = Σ aⱼ² / λⱼ.

    Parameters
    ----------
    basis : callable or list of callables
        Maps an array of samples to one feature per ψⱼ, each sample independently. In
        a list, each function gives one or more of those features, or a constant.
    weights : float or array-like of shape (n_functions,), default=None
        The λⱼ ≥ 0, or one value that they share. By default they are fixed at 1.
    weights_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        The range in which given weights may be tuned.

    Examples
    --------
    >>> import numpy as np
    >>> from skrkhs.kernels import Series
    >>> def powers(X):
    ...     return X ** np.arange(3)
    >>> Series(powers, weights=[1.0, 1.0, 0.5])([[1.0]], [[2.0]])
    array([[5.]])
    >>> Series([np.sin, np.cos])(0.0, [0.0, np.pi]).round(4)
    array([[ 1., -1.]])
    """

    hyperparameter_weights = tunable("weights")
    requires_vector_input = False

    def __init__(
        self,
        basis: transforms.Transform | Sequence[transforms.Transform],
        weights: ArrayLike | None = None,
        weights_bounds: Bounds = DEFAULT_BOUNDS,
    ) -> None:
        self.basis = basis
        self.weights = weights
        self.weights_bounds = weights_bounds

    def prepare_inputs(
        self, X: Samples, reference: FeatureInputs | None = None
    ) -> FeatureInputs:
        values = as_dense(
            as_numeric(transforms.apply_transform(self._get_transform(), X))
        )
        weights = 1.0 if self.weights is None else self.weights
        if np.ndim(weights) == 0:
            weights = np.full(values.shape[1], weights)
        sqrt_weights = np.sqrt(check_series_weights(weights))
        if len(sqrt_weights) != values.shape[1]:
            raise ValueError(
                f"weights has {len(sqrt_weights)} values, but basis gives "
                f"{values.shape[1]} columns. Pass one weight for each basis function."
            )
        return FeatureInputs(values * sqrt_weights, X, sqrt_weights)

    def iter_gradients(self, A: FeatureInputs, B: FeatureInputs) -> Iterator[Array]:
        for j in self.get_free_features("weights"):
            columns = slice(None) if j is None else [j]
            yield A.features[:, columns] @ B.features[:, columns].T

    def compute_feature_vjp(self, A: FeatureInputs, G: Array) -> Array:
        G = G * A.gradient_factors
        return transforms.compute_transform_vjp(self._get_transform(), A.X, G)

    def _get_transform(self) -> Any:
        if isinstance(self.basis, list | tuple):
            return _StackedFunctions(self.basis)
        return self.basis


class _StackedFunctions:
    """A transformation that concatenates the features of several functions."""

    def __init__(self, functions: Sequence[transforms.Transform]) -> None:
        if not (functions and all(map(callable, functions))):
            raise ValueError(
                f"basis must be a callable or a list of callables; got {functions!r}."
            )
        self.functions = functions

    def __call__(self, X: Array) -> Array:
        results = [function(X.copy()) for function in self.functions]
        return np.column_stack(
            [
                result if np.ndim(result) else np.full(len(X), result)
                for result in results
            ]
        )

    def __repr__(self) -> str:
        return format_parameter(self.functions)
