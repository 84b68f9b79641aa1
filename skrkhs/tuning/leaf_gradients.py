"""The derivatives of the leaf kernels in an expression, for `reverse_mode`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import add
from typing import Any, NamedTuple

import numpy as np

from .._arrays.points import PreparedInputs
from .._data.samples import get_n_features
from .._typing import Array, Samples
from ..kernels.anova import Anova
from ..kernels.base import Kernel
from ..kernels.capabilities import InputGradient, require_capability
from ..kernels.radial import Radial


class GradientUpdate(NamedTuple):
    """The deferred operation ``gradient[index] += values``."""

    gradient: Array
    index: Any
    values: Array | float


# A pullback takes the cotangent as a matrix and a scalar factor, so that an amplitude
# costs no pass over the tile.
type ScaledPullback = Callable[[Array, float], list[GradientUpdate]]


@dataclass
class TracedInputs:
    """The samples that a subkernel receives, and the terms of their gradient."""

    X: Samples
    depends_on_theta: bool
    gradient_terms: list[Array] = field(default_factory=list)

    def sum_gradient(self) -> Array:
        """Return the gradient in X, once all terms have been appended."""
        return reduce(add, self.gradient_terms)


class _Leaf:
    """Any native kernel, differentiated by its own vector-Jacobian products."""

    def __init__(
        self,
        kernel: Any,
        inputs: TracedInputs,
        prepared: PreparedInputs,
        gradients: dict[str, Array],
    ) -> None:
        self._kernel, self._inputs = kernel, inputs
        self._prepared, self._gradients = prepared, gradients
        n_features = get_n_features(inputs.X) if inputs.depends_on_theta else 0
        self._input_gradient = np.zeros((len(prepared), n_features))

    @cached_property
    def _free_entries(self) -> dict[str, Array]:
        """The free entries of each hyperparameter, in the order of ``theta``."""
        kernel = self._kernel
        return {name: kernel.get_free_indices(name) for name in kernel.get_free_names()}

    def compute_tile(
        self, row_slice: slice, column_slice: slice
    ) -> tuple[Array, ScaledPullback]:
        A, B = self._prepared[row_slice], self._prepared[column_slice]
        block = self._kernel.compute_block(A, B)

        def pull_back(cotangent: Array, scale: float) -> list[GradientUpdate]:
            input_vjp, updates = self._compute_vjps(A, B, block, cotangent, scale)
            if input_vjp is not None:
                input_vjp = scale * input_vjp
                updates += [
                    GradientUpdate(
                        self._input_gradient, row_slice, input_vjp[: len(A)]
                    ),
                    GradientUpdate(
                        self._input_gradient, column_slice, input_vjp[len(A) :]
                    ),
                ]
            return updates

        return block, pull_back

    def apply_adjoint(self) -> None:
        """Pass on the input gradient, after all tiles have been added to it."""
        if self._inputs.depends_on_theta:
            self._inputs.gradient_terms.append(self._input_gradient)

    def _compute_vjps(
        self,
        A: PreparedInputs,
        B: PreparedInputs,
        block: Array,
        cotangent: Array,
        scale: float,
    ) -> tuple[Array | None, list[GradientUpdate]]:
        """Return the unscaled gradients in A and B, stacked, and all other updates."""
        updates = []
        if self._gradients:
            theta_vjp = scale * self._kernel.compute_theta_vjp(A, B, cotangent)
            for name, entries in self._free_entries.items():
                values, theta_vjp = theta_vjp[: len(entries)], theta_vjp[len(entries) :]
                if name in self._gradients:
                    updates.append(
                        GradientUpdate(self._gradients[name], entries, values)
                    )
        if not self._inputs.depends_on_theta:
            return None, updates
        kernel = require_capability(self._kernel, InputGradient, A)
        row_vjp = kernel.compute_input_vjp(A, B, cotangent)
        column_vjp = kernel.compute_input_vjp(B, A, cotangent.T)
        return np.vstack([row_vjp, column_vjp]), updates


class _RadialLeaf(_Leaf):
    """A kernel of x / l, whose gradient in log l follows from that in its inputs.

    With G the input gradient, the gradient in log lⱼ is −Σᵢ Gᵢⱼ Xᵢⱼ.
    """

    def apply_adjoint(self) -> None:
        super().apply_adjoint()
        products = np.einsum("ij,ij->j", self._input_gradient, self._inputs.X)
        add_gradient(self._gradients, "length_scale", -products)

    def _compute_vjps(
        self,
        A: PreparedInputs,
        B: PreparedInputs,
        block: Array,
        cotangent: Array,
        scale: float,
    ) -> tuple[Array | None, list[GradientUpdate]]:
        return self._kernel.compute_both_input_vjps(A, B, cotangent), []


class _AnovaLeaf(_RadialLeaf):
    """The ANOVA kernel, whose adjoint reuses the forward block."""

    def _compute_vjps(
        self,
        A: PreparedInputs,
        B: PreparedInputs,
        block: Array,
        cotangent: Array,
        scale: float,
    ) -> tuple[Array | None, list[GradientUpdate]]:
        input_vjp, weight_vjp = self._kernel.compute_input_and_weight_vjps(
            A, B, cotangent * block
        )
        if (gradient := self._gradients.get("weight")) is None:
            return input_vjp, []
        values = scale * _reduce_if_shared(weight_vjp, gradient)
        return input_vjp, [GradientUpdate(gradient, slice(None), values)]


def select_leaf_type(
    kernel: Kernel, inputs: TracedInputs, gradients: dict[str, Array]
) -> type[_Leaf]:
    """Return the leaf type that gets all required gradients from the fewest passes."""
    if inputs.depends_on_theta:
        if type(kernel) is Anova:
            return _AnovaLeaf
        if isinstance(kernel, Radial) and gradients.keys() <= {"length_scale"}:
            return _RadialLeaf
    return _Leaf


def add_gradient(gradients: dict[str, Array], name: str, values: Array) -> None:
    """Add to the gradient of a parameter, if that parameter is bound."""
    if name in gradients:
        gradients[name] += _reduce_if_shared(values, gradients[name])


def _reduce_if_shared(values: Array, gradient: Array) -> Array:
    """Sum per-feature values if one parameter value serves all features."""
    return values.sum() if gradient.size == 1 else values
