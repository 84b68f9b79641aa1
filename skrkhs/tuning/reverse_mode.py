"""Reverse-mode differentiation of a kernel expression's Gram matrix.

An evaluation has three steps:

1. `ExpressionGram` walks down the expression. It applies each input transformation to
   all samples, and records that transformation's adjoint on a tape.
2. Each tile evaluates the leaf kernels and combines their blocks. Its pullback reuses
   those blocks to turn a cotangent M into gradients of Σ Mᵢⱼ Kᵢⱼ at the leaves. Tiles
   share no mutable state, so they can run on threads.
3. The tiles' gradients are summed, and the tape is replayed once, in reverse.
"""

from collections.abc import Callable, Iterable
from functools import reduce
from itertools import count
from operator import add, mul
from typing import Any, NamedTuple

import numpy as np

from .._arrays.points import PreparedInputs
from .._data.samples import as_dense, as_numeric
from .._typing import Array, Samples
from ..kernels.algebra import Constant, Product, Sum
from ..kernels.base import Kernel
from ..kernels.categories import Categorical
from ..kernels.embedded import Embedded, LevelBasis
from ..kernels.mapped import OnColumns
from ..kernels.warps import Projected, WarpBasis, Warped
from .leaf_gradients import (
    GradientUpdate,
    ScaledPullback,
    TracedInputs,
    add_gradient,
    select_leaf_type,
)


class ParameterBinding(NamedTuple):
    """The dependence of one parameter of a subkernel on a search space's θ.

    Attributes
    ----------
    kernel : Kernel
        The subkernel, which is matched by identity.
    name : str
        ``"levels"`` or ``"slopes"`` of `Warped`, ``"directions"`` of `Projected`,
        ``"coordinates"`` of `Embedded`, or a free hyperparameter of a leaf kernel.
    theta_slice : slice
        The entries of θ that determine the parameter.
    pull_back : callable
        Maps the parameter's gradient to that of those entries. As in ``Kernel.theta``,
        a hyperparameter's gradient is with respect to its logarithm.
    """

    kernel: Kernel
    name: str
    theta_slice: slice
    pull_back: Callable[[Array], Array] = np.positive


class Expression(NamedTuple):
    """A kernel and its dependence on θ. A parameter without a binding is constant."""

    kernel: Kernel
    bindings: list[ParameterBinding]


type _TileFunction = Callable[[slice, slice], tuple[Array, ScaledPullback]]


class ExpressionGram:
    """The Gram matrix of an expression at one θ, with its vector-Jacobian product.

    Parameters
    ----------
    expression : Expression
        Sums, products, column selections, warps, projections and embeddings of native
        kernels. The inputs of an embedding must not depend on θ.
    X : array of shape (n_samples, n_features)
        The samples, in host memory.
    n_parameters : int
        The length of θ.
    cache : dict
        Intermediate results that do not depend on θ. Pass the same dict at each θ, as
        long as X and the structure of the expression are unchanged.
    """

    def __init__(
        self,
        expression: Expression,
        X: Samples,
        n_parameters: int,
        cache: dict[int, Any],
    ) -> None:
        self._bindings, self._n_parameters = expression.bindings, n_parameters
        self._cache, self._cache_keys = cache, count()
        self._tape: list[Callable[[], None]] = []
        self._gradients: dict[int, dict[str, Array]] = {}
        for binding in self._bindings:
            shape = np.shape(getattr(binding.kernel, binding.name))
            gradients = self._gradients.setdefault(id(binding.kernel), {})
            gradients[binding.name] = np.zeros(shape or 1)
        self._root = self._trace_kernel(expression.kernel, TracedInputs(X, False))

    def compute_tile(
        self, row_slice: slice, column_slice: slice
    ) -> tuple[Array, Callable[[Array], list[GradientUpdate]]]:
        """Return ``K[row_slice, column_slice]``, and its pullback to the leaves."""
        block, pull_back = self._root(row_slice, column_slice)
        return block, lambda cotangent: pull_back(cotangent, 1.0)

    def compute_gradient(self, tile_gradients: Iterable[list[GradientUpdate]]) -> Array:
        """Return the gradient in θ, given all pullbacks' results. Call it only once."""
        for updates in tile_gradients:
            for gradient, index, values in updates:
                gradient[index] += values
        while self._tape:
            self._tape.pop()()
        theta_gradient = np.zeros(self._n_parameters)
        for binding in self._bindings:
            gradient = self._get_gradients(binding.kernel)[binding.name]
            theta_gradient[binding.theta_slice] += binding.pull_back(gradient)
        return theta_gradient

    def _get_gradients(self, kernel: Kernel) -> dict[str, Array]:
        """Return the gradient buffers of a subkernel's bound parameters, by name."""
        return self._gradients.get(id(kernel), {})

    def _compute_cached[T](self, inputs: TracedInputs, compute: Callable[[], T]) -> T:
        """Return a function of ``inputs.X`` alone, reusing it if X is constant."""
        if inputs.depends_on_theta:
            return compute()
        key = next(self._cache_keys)
        if key not in self._cache:
            self._cache[key] = compute()
        return self._cache[key]

    def _trace_kernel(self, kernel: Kernel, inputs: TracedInputs) -> _TileFunction:
        """Prepare a subkernel's inputs, and return the function for its tiles."""
        match kernel:
            case Sum():
                return self._trace_sum(kernel, inputs)
            case Product():
                return self._trace_product(kernel, inputs)
            case OnColumns():
                outputs = self._trace_selection(kernel, inputs)
            case Warped():
                outputs = self._trace_warp(kernel, inputs)
            case Projected():
                outputs = self._trace_projection(kernel, inputs)
            case Embedded():
                outputs = self._trace_embedding(kernel, inputs)
            case _:
                return self._trace_leaf(kernel, inputs)
        return self._trace_kernel(kernel.kernel, outputs)

    def _trace_sum(self, kernel: Sum, inputs: TracedInputs) -> _TileFunction:
        terms = [self._trace_kernel(term, inputs) for term in kernel.list_terms()]

        def compute_tile(*slices: slice) -> tuple[Array, ScaledPullback]:
            blocks, pullbacks = zip(*[term(*slices) for term in terms], strict=True)

            def pull_back(cotangent: Array, scale: float) -> list[GradientUpdate]:
                updates = []
                for pull_back_term in pullbacks:
                    updates += pull_back_term(cotangent, scale)
                return updates

            return reduce(add, blocks), pull_back

        return compute_tile

    def _trace_product(self, kernel: Product, inputs: TracedInputs) -> _TileFunction:
        """Trace K = c K₁ ⊙ … ⊙ Kₘ, where Kᵢ has the cotangent c M ⊙ Πⱼ≠ᵢ Kⱼ."""
        operands = kernel.list_terms()
        amplitude = 1.0
        amplitude_gradients: list[Array] = []
        while len(operands) > 1 and type(operands[0]) is Constant:
            constant = operands.pop(0)
            amplitude *= constant.constant_value
            amplitude_gradients += self._get_gradients(constant).values()
        factors = [self._trace_kernel(operand, inputs) for operand in operands]

        def compute_tile(*slices: slice) -> tuple[Array, ScaledPullback]:
            tiles = [factor(*slices) for factor in factors]
            blocks, pullbacks = zip(*tiles, strict=True)

            def pull_back(cotangent: Array, scale: float) -> list[GradientUpdate]:
                scale *= amplitude
                updates = []
                for i, pull_back_factor in enumerate(pullbacks):
                    weighted = reduce(mul, blocks[:i] + blocks[i + 1 :], cotangent)
                    updates += pull_back_factor(weighted, scale)
                for gradient in amplitude_gradients:  # ∂K/∂log c = K
                    total = scale * float(np.vdot(weighted, blocks[-1]))
                    updates.append(GradientUpdate(gradient, 0, total))
                return updates

            return reduce(mul, blocks[1:], amplitude * blocks[0]), pull_back

        return compute_tile

    def _trace_selection(self, kernel: OnColumns, inputs: TracedInputs) -> TracedInputs:
        X = self._compute_cached(inputs, lambda: kernel.transform_inputs(inputs.X))
        outputs = TracedInputs(X, inputs.depends_on_theta)

        def apply_adjoint() -> None:
            gradient = np.zeros(inputs.X.shape)
            np.add.at(gradient.T, kernel.columns, outputs.sum_gradient().T)
            inputs.gradient_terms.append(gradient)

        if outputs.depends_on_theta:
            self._tape.append(apply_adjoint)
        return outputs

    def _trace_warp(self, kernel: Warped, inputs: TracedInputs) -> TracedInputs:
        gradients = self._get_gradients(kernel)
        basis = self._compute_cached(inputs, lambda: WarpBasis(inputs.X, kernel.knots))
        X = basis.apply_warp(kernel.levels, kernel.slopes)
        outputs = TracedInputs(X, inputs.depends_on_theta or bool(gradients))

        def apply_adjoint() -> None:
            cotangent = outputs.sum_gradient()
            levels_gradient, slopes_gradient = basis.apply_adjoint(cotangent)
            add_gradient(gradients, "levels", levels_gradient)
            add_gradient(gradients, "slopes", slopes_gradient)
            if inputs.depends_on_theta:
                derivatives = kernel.compute_derivatives(inputs.X)
                inputs.gradient_terms.append(cotangent * derivatives)

        if outputs.depends_on_theta:
            self._tape.append(apply_adjoint)
        return outputs

    def _trace_projection(
        self, kernel: Projected, inputs: TracedInputs
    ) -> TracedInputs:
        gradients = self._get_gradients(kernel)
        X = kernel.transform_inputs(inputs.X)
        outputs = TracedInputs(X, inputs.depends_on_theta or bool(gradients))

        def apply_adjoint() -> None:
            cotangent = outputs.sum_gradient()
            X_dense = as_dense(as_numeric(inputs.X))
            add_gradient(gradients, "directions", X_dense.T @ cotangent)
            if inputs.depends_on_theta:
                inputs.gradient_terms.append(cotangent @ kernel.directions.T)

        if outputs.depends_on_theta:
            self._tape.append(apply_adjoint)
        return outputs

    def _trace_embedding(self, kernel: Embedded, inputs: TracedInputs) -> TracedInputs:
        gradients = self._get_gradients(kernel)
        basis = self._compute_cached(
            inputs, lambda: LevelBasis(inputs.X, kernel.levels)
        )
        outputs = TracedInputs(
            basis.apply_embedding(kernel.coordinates), bool(gradients)
        )

        def apply_adjoint() -> None:
            gradient = basis.apply_adjoint(outputs.sum_gradient())
            add_gradient(gradients, "coordinates", gradient)

        if outputs.depends_on_theta:
            self._tape.append(apply_adjoint)
        return outputs

    def _trace_leaf(self, kernel: Kernel, inputs: TracedInputs) -> _TileFunction:
        prepared: PreparedInputs
        if isinstance(kernel, Categorical):  # its codes depend on no hyperparameter
            prepared = self._compute_cached(
                inputs, lambda: kernel.prepare_inputs(inputs.X)
            )
        else:
            prepared = kernel.prepare_inputs(inputs.X)
        gradients = self._get_gradients(kernel)
        leaf_type = select_leaf_type(kernel, inputs, gradients)
        leaf = leaf_type(kernel, inputs, prepared, gradients)
        self._tape.append(leaf.apply_adjoint)
        return leaf.compute_tile
