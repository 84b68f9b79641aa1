"""Exact summations of a converging sequence of vectors, by coarse increments."""

import numpy as np

from .._typing import EPS, Array
from .base import KernelOperator
from .fast import FastKernelOperator
from .scattered import MIN_COARSE_TOLERANCE, ScatteredKernelOperator
from .scattered_structure import ScatteredStructure


class IncrementalKernelOperator(KernelOperator):
    """K V = K V₀ + K (V − V₀), where V₀ had the last product by ``exact_operator``.

    The increment V − V₀ is summed with an error of √n_samples rounding errors of K V,
    which is a coarse tolerance if it is small. In three axes, a solver's later true
    residuals then cost little more than an iteration, including the new bases.
    """

    def __init__(self, exact_operator: FastKernelOperator[ScatteredStructure]) -> None:
        super().__init__(exact_operator.kernel, exact_operator.validated_inputs)
        self._exact_operator = exact_operator
        self._previous: tuple[Array, Array] | None = None

    def matmat(self, V: Array) -> Array:
        exact_operator = self._exact_operator
        if self._previous is not None:
            previous_V, previous_product = self._previous
            increment = V - previous_V
            max_errors = len(self) ** 0.5 * EPS * np.hypot.reduce(V, axis=0)
            norms = np.hypot.reduce(increment, axis=0)
            tolerance = (max_errors[norms > 0] / norms[norms > 0]).min(initial=1.0)
            if tolerance >= MIN_COARSE_TOLERANCE:
                coarse_operator = ScatteredKernelOperator(
                    exact_operator, exact_operator.structure, tolerance
                )
                return previous_product + coarse_operator @ increment
        product = exact_operator @ V
        self._previous = V.copy(), product.copy()
        return product
