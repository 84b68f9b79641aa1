"""Run the planned ridge solvers."""

from contextlib import suppress
from typing import Any

from sklearn.utils import check_random_state

from ..._runtime.memory import MemoryBudget
from ..._typing import Array, Samples
from ...operators import KernelOperator
from ...spectrum.nystroem import NystroemBasis
from ..base import (
    RidgeProblem,
    RidgeSolution,
    SolverContext,
    SolverFailedError,
)
from . import nystroem, statistics
from .incremental import CholeskyUpdate, IncrementalCholeskySolver
from .registry import SolverPlan, make_selector
from .selection import add_objective_terms, run_chains


def solve_ridge(
    plan: SolverPlan,
    operator: KernelOperator,
    X: Samples,
    problem: RidgeProblem,
    random_state: Any,
    update: CholeskyUpdate | None = None,
) -> RidgeSolution:
    """Try the plan's solvers in order. X, the operator's samples, serves landmarks."""
    if plan.resolve is not None:
        plan = plan.resolve(X)
    if plan.tol is not None:
        problem = problem._replace(tol=plan.tol)
        random_state = check_random_state(random_state)
    context = SolverContext(plan.budget, random_state, X)
    if update is not None:
        solver = IncrementalCholeskySolver(update)
        if plan.allows_update and solver.estimate_cost(operator, problem, plan.budget):
            with suppress(SolverFailedError):
                solution = solver.factorize(operator, problem, context).solve()
                return add_objective_terms(solution, operator, problem)
        update.factor.clear()
    return run_chains(plan.chains, operator, problem, context)


def select_nystroem_basis(
    requested: str,
    operator: KernelOperator,
    X: Samples,
    weights: Array,
    landmarks: int | Samples,
    n_other_columns: int,
    budget: MemoryBudget,
    random_state: Any,
) -> NystroemBasis:
    """Return the landmarks of a streamed fit, selected among a subsample X."""
    n_landmarks = nystroem.count_usable_landmarks(
        make_selector(requested), operator, landmarks
    )
    n_bytes = max(
        nystroem.estimate_memory(operator, n_landmarks, 0),
        statistics.estimate_memory(n_landmarks, n_other_columns),
    )
    nystroem.check_landmark_memory(n_bytes, n_landmarks, budget)
    rng = check_random_state(random_state)
    return nystroem.select_basis(operator, weights, landmarks, X, rng)


def solve_on_features(
    requested: str,
    features: Array,
    problem: RidgeProblem,
    budget: MemoryBudget,
    requires_qr: bool,
) -> RidgeSolution:
    """Solve on orthonormal features. The solution's ``dual_coef`` multiplies those."""
    context = SolverContext(budget, random_state=0)
    return nystroem.solve_least_squares(
        make_selector(requested), features, problem, context, requires_qr
    )
