"""Explanations of a fitted model: marginal effects and Shapley values."""

from .marginal_effects import compute_marginal_effects
from .shapley import compute_shapley_values

__all__ = ["compute_marginal_effects", "compute_shapley_values"]
