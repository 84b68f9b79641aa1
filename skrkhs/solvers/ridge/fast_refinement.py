"""Iterative refinement of a solution that was computed with fast products.

The error of a fast product is proportional to the dual coefficients, which are the
residuals of the fit divided by alpha. It is also smooth, so unlike the rounding error
of a direct product it does not average out in the predictions. A correction has small
coefficients, so only its right-hand side needs a more accurate product.
"""

from typing import Any

import numpy as np

from ..._typing import Array
from ...operators import KernelOperator
from ...operators.fast import FastKernelOperator
from ..base import RidgeProblem, RidgeSolution
from . import cg, pcg

# The largest RMS residual, relative to std(y), that keeps predictions within 1e-6.
_MAX_RELATIVE_RESIDUAL = 3e-8
# A residual below this many rounding errors of a direct product is not measurable.
_MIN_ROUNDING_FACTOR = 4
# The tolerance of a correction, relative to the residual that it removes.
_CORRECTION_TOL = 1e-3
# Refinement has stalled unless a correction divides the residual by this factor.
_MIN_RESIDUAL_REDUCTION = 2


def refine_solution(
    solution: RidgeSolution,
    system: cg.PreconditionedSystem,
    fast_operator: FastKernelOperator[Any],
    direct_operator: KernelOperator,
) -> RidgeSolution:
    """Correct ``solution`` until some directly evaluated rows have a small residual."""
    problem, coef = system.problem, solution.dual_coef
    solver_tolerance = pcg.compute_tolerance(direct_operator, problem, coef)
    prediction_problem = problem._replace(tol=max(problem.tol, _MAX_RELATIVE_RESIDUAL))
    prediction_tolerance = pcg.compute_tolerance(
        direct_operator, prediction_problem, coef, _MIN_ROUNDING_FACTOR
    )
    tolerance = np.minimum(solver_tolerance, prediction_tolerance)

    # Each correction is checked on its own problem, which has less rounding error.
    correction, previous_norms = solution, np.full(problem.n_targets, np.inf)
    while True:
        coef = correction.dual_coef
        implied_product = _compute_implied_product(problem, correction)
        norms = fast_operator.estimate_error(coef, implied_product)
        if (is_accurate := norms <= tolerance).all():
            return solution
        if not (is_accurate | (_MIN_RESIDUAL_REDUCTION * norms < previous_norms)).all():
            break  # the error of the fast product exceeds alpha
        product = _multiply_within(tolerance, coef, fast_operator, direct_operator)
        residual, previous_norms = implied_product - product, norms
        if (np.hypot.reduce(residual, axis=0) <= tolerance * len(coef) ** 0.5).all():
            return solution
        problem = problem._replace(y=residual, tol=_CORRECTION_TOL)
        correction = system._replace(problem=problem).solve()
        solution = solution._replace(
            dual_coef=solution.dual_coef + correction.dual_coef,
            basis_coef=solution.basis_coef + correction.basis_coef,
        )
    return system._replace(
        operator=direct_operator, approximate_matvec=fast_operator.matmat
    ).solve(solution.dual_coef)


def _compute_implied_product(problem: RidgeProblem, solution: RidgeSolution) -> Array:
    """Return y − U b − α W⁻¹ c, whose difference from K c is the residual."""
    product = problem.y - problem.basis @ solution.basis_coef
    product -= problem.noise[:, None] * solution.dual_coef
    return product


def _multiply_within(
    tolerance: Array,
    coef: Array,
    fast_operator: FastKernelOperator[Any],
    direct_operator: KernelOperator,
) -> Array:
    """Return K ``coef`` by the fastest product whose RMS error is in tolerance."""
    for operator in fast_operator.iter_by_accuracy():
        product = operator @ coef
        if (operator.estimate_error(coef, product) <= tolerance).all():
            return product
    return direct_operator @ coef
