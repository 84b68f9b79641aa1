"""The orthonormal basis that a Cholesky factor gives to a span of kernel sections."""

from abc import ABC, abstractmethod

from .._linalg.dense import solve_triangular
from .._typing import Array


class CholeskyBasis(ABC):
    """The basis ψ = k(·, T) L⁻ᵀ, for m centers T with k(T, T) = L Lᵀ."""

    @abstractmethod
    def get_cholesky_factor(self) -> Array:
        """Return the lower triangular L, of shape (m, m)."""

    def compute_dual_coef(self, V: Array) -> Array:
        """Return L⁻ᵀ V, the coefficients on k(·, T) of the functions ψ V: (m, k)."""
        return solve_triangular(self.get_cholesky_factor().T, V, lower=False)

    def compute_coordinates(self, values: Array) -> Array:
        """Return ⟨f, ψ⟩ = L⁻¹ f(T), given the values f(T) of shape (m, k)."""
        return solve_triangular(self.get_cholesky_factor(), values, lower=True)
