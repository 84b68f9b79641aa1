"""Kernels of the inner product between two samples."""

import math
from collections.abc import Iterator

import numpy as np
from sklearn.gaussian_process.kernels import Hyperparameter

from .._arrays.distances import compute_inner_products
from .._arrays.points import ArrayInputs
from .._compiled.elementary import compute_integer_power
from .._data.parameters import check_number
from .._data.samples import as_dense, as_numeric, should_stay_sparse
from .._linalg.dense import compute_squared_norms
from .._persistence import set_module
from .._runtime import backend
from .._typing import Array, Samples
from .base import Kernel
from .monomials import (
    compute_monomial_vjp,
    compute_monomials,
    compute_power_derivative,
    count_monomials,
)
from .parameters import DEFAULT_BOUNDS, Bounds, check_exponent, tunable


@set_module("skrkhs.kernels")
class Polynomial(Kernel):
    """The polynomial kernel, k(x, x′) = (γ x·x′ + c)^m.

    Its functions are the polynomials of degree at most m; if c = 0, exactly m.

    Parameters
    ----------
    degree : int, default=3
        The degree m ≥ 1.
    gamma : float, default=1.0
        The scale factor γ ≥ 0 of the inner product, as in ``polynomial_kernel``.
    coef0 : float, default=1.0
        The constant c ≥ 0.
    gamma_bounds, coef0_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        The ranges in which γ and c may be tuned.

    Examples
    --------
    >>> from skrkhs.kernels import Polynomial
    >>> Polynomial(degree=3, gamma=0.5)([[1.0, 2.0]], [[0.5, -1.0]])
    array([[0.015625]])
    """

    hyperparameter_coef0 = tunable("coef0")
    hyperparameter_gamma = tunable("gamma")
    runs_on_device = True

    def __init__(
        self,
        degree: int = 3,
        gamma: float = 1.0,
        coef0: float = 1.0,
        gamma_bounds: Bounds = DEFAULT_BOUNDS,
        coef0_bounds: Bounds = DEFAULT_BOUNDS,
    ) -> None:
        self.degree = degree
        self.gamma = gamma
        self.coef0 = coef0
        self.gamma_bounds = gamma_bounds
        self.coef0_bounds = coef0_bounds

    def prepare_inputs(
        self, X: Samples, reference: ArrayInputs | None = None
    ) -> ArrayInputs:
        check_exponent(self.degree, "degree")
        check_number(self.gamma, "gamma", zero=True)
        check_number(self.coef0, "coef0", zero=True)
        X = as_numeric(X)
        return ArrayInputs(X if should_stay_sparse(X) else as_dense(X))

    def _compute_scaled_products(self, A: ArrayInputs, B: ArrayInputs) -> Array:
        """Return γ aᵢ·bⱼ, of shape (len(A), len(B))."""
        a = A.values if self.gamma == 1 else float(self.gamma) * A.values
        return compute_inner_products(a, B.values)

    def compute_block(self, A: ArrayInputs, B: ArrayInputs) -> Array:
        base = self._compute_scaled_products(A, B)
        if self.coef0:
            base += float(self.coef0)
        return compute_integer_power(base, self.degree)

    def compute_diagonal(self, A: ArrayInputs) -> Array:
        base = self.gamma * compute_squared_norms(A.values) + self.coef0
        return compute_integer_power(base, self.degree)

    def iter_gradients(self, A: ArrayInputs, B: ArrayInputs) -> Iterator[Array]:
        products = self._compute_scaled_products(A, B)
        derivative = compute_power_derivative(products + float(self.coef0), self.degree)
        base_gradients = {"coef0": float(self.coef0), "gamma": products}
        return (derivative * base_gradients[name] for name in self.get_free_names())

    def compute_input_vjp(self, A: ArrayInputs, B: ArrayInputs, M: Array) -> Array:
        base = self._compute_scaled_products(A, B) + self.coef0
        derivative = compute_power_derivative(base, self.degree)
        return self.gamma * (M * derivative) @ B.values

    def count_features(self, A: ArrayInputs) -> int:
        return count_monomials(A.values.shape[1] + int(self.coef0 > 0), self.degree)

    def compute_features(self, A: ArrayInputs) -> Array:
        return compute_monomials(self._compute_linear_features(A), self.degree)

    def compute_feature_vjp(self, A: ArrayInputs, G: Array) -> Array:
        vjp = compute_monomial_vjp(self._compute_linear_features(A), self.degree, G)
        return np.sqrt(float(self.gamma)) * vjp[:, int(self.coef0 > 0) :]

    def build_taylor_kernel(self, X: Samples, weights: Array, degree: int) -> Kernel:
        return self

    def initialize_from_data(
        self, X: Samples, weights: Array, length_scale_factor: float
    ) -> Kernel:
        squared_norms = compute_squared_norms(as_numeric(X))
        mean_squared_norm = np.average(squared_norms, weights=weights) or 1.0
        kernel = self.replace_free(gamma=(self.coef0 or 1) / mean_squared_norm)
        return kernel.replace_free(coef0=kernel.gamma * mean_squared_norm or 1.0)

    def _compute_linear_features(self, A: ArrayInputs) -> Array:
        """Return the features (√c, √γ x) of degree 1, without √c if c = 0."""
        features = math.sqrt(self.gamma) * as_dense(A.values)
        if self.coef0 > 0:
            constant = np.full((len(A), 1), self.coef0**0.5)
            features = backend.concatenate([constant, features], axis=1)
        return features


@set_module("skrkhs.kernels")
class Linear(Polynomial):
    """The linear kernel, k(x, x′) = x·x′ + c.

    It is scikit-learn's ``DotProduct`` with c = sigma_0², and ``"linear"`` if c = 0.

    Parameters
    ----------
    coef0 : float, default=1.0
        The constant c ≥ 0.
    coef0_bounds : pair of floats or "fixed", default=(1e-5, 1e5)
        The range in which c may be tuned.

    Examples
    --------
    >>> from skrkhs.kernels import Linear
    >>> Linear()([[1.0, 2.0]], [[3.0, 4.0]])
    array([[12.]])
    """

    degree, gamma, gamma_bounds = 1, 1.0, "fixed"

    def __init__(
        self, coef0: float = 1.0, coef0_bounds: Bounds = DEFAULT_BOUNDS
    ) -> None:
        self.coef0 = coef0
        self.coef0_bounds = coef0_bounds

    @property
    def hyperparameters(self) -> list[Hyperparameter]:
        """The specification of ``coef0``."""
        return [self.hyperparameter_coef0]

    def iter_gradients(self, A: ArrayInputs, B: ArrayInputs) -> Iterator[Array]:
        for _ in self.get_free_indices("coef0"):
            yield backend.full((len(A), len(B)), self.coef0, like=A.values)
