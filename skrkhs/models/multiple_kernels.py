"""Ridge regression with a combination of kernels for each target."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from .._data.samples import apply_sparse_interface
from .._typing import Array, Samples
from ..expansions import Expansion, Functions, KernelExpansion
from ..function import RKHSFunction
from ..kernels.expressions import convert_kernel
from .base import FittedModel, build_precomputed_expansion
from .importance import compute_importances


@dataclass(frozen=True, eq=False, kw_only=True)
class MultipleKernelModel(FittedModel, kind="multiple_kernels"):
    """For target t, ``Σⱼ kernel_weights[j, t] kⱼ(x, centers) @ dual_coef[:, t] + b``.

    Attributes
    ----------
    kernels : list of kernel objects, or None
        The kernels kⱼ, of which ``kernel`` is the sum. None if they are precomputed.
    centers : samples of shape (n_centers, n_features), or None
        The unique training samples.
    dual_coef : ndarray of shape (n_centers, n_targets)
        The coefficients.
    kernel_weights : ndarray of shape (n_kernels, n_targets)
        Non-negative weights that sum to 1 for each target.
    intercept : ndarray of shape (n_targets,)
        The intercepts b.
    target_shape : tuple
        The shape of one sample's y.
    """

    kernels: list[Any] | None
    centers: Samples
    dual_coef: Array
    kernel_weights: Array
    intercept: Array
    target_shape: tuple[int, ...]

    @cached_property
    def expansions(self) -> list[Expansion]:
        """The unweighted function of each kernel."""
        if self.kernels is None:
            n_kernels = len(self.kernel_weights)
            return [build_precomputed_expansion(self.dual_coef)] * n_kernels
        converted = [convert_kernel(kernel, self.n_features) for kernel in self.kernels]
        return [KernelExpansion(k, self.centers, self.dual_coef) for k in converted]

    @property
    def functions(self) -> Functions:
        return self.expansions[0]

    @cached_property
    def feature_importances(self) -> Array:
        pairs = zip(self.expansions, self.kernel_weights, strict=True)
        terms = [
            KernelExpansion(expansion.kernel, self.centers, self.dual_coef * weights)
            for expansion, weights in pairs
        ]
        return compute_importances(terms, None, self.centers)

    def list_functions(self) -> list[RKHSFunction]:
        """Return the weighted function of each kernel. They must not be precomputed."""
        assert self.kernels is not None
        functions = []
        for kernel, weights in zip(self.kernels, self.kernel_weights, strict=True):
            coef = self.match_target_shape(self.dual_coef * weights)
            functions.append(RKHSFunction(kernel, self.centers, coef))
        return functions

    def predict_part(self, kernel_index: int, X: Samples) -> Array:
        """Return one kernel's term of the predictions, given that kernel's input."""
        values = self.expansions[kernel_index](X)
        values *= self.kernel_weights[kernel_index]
        return values

    def predict(self, X: Samples) -> Array:
        """Predict from samples or, if precomputed, from one matrix for each kernel."""
        predictions = self.intercept
        for index in range(len(self.kernel_weights)):
            inputs = X[index] if self.kernels is None else X
            predictions = predictions + self.predict_part(index, inputs)
        return predictions

    def match_target_shape(self, values: Array) -> Array:
        """Remove the last axis of an array if y had one dimension."""
        return np.reshape(values, values.shape[:-1] + self.target_shape)[()]

    def get_attributes(self) -> dict[str, Any]:
        attributes: dict[str, Any] = {
            "dual_coef_": self.match_target_shape(self.dual_coef),
            "kernel_weights_": self.match_target_shape(self.kernel_weights),
            "intercept_": self.match_target_shape(self.intercept),
        }
        if self.kernels is not None:
            attributes["kernels_"] = self.kernels
            attributes["X_fit_"] = apply_sparse_interface(self.centers)
        return attributes
