"""The registered ridge solvers, and the plan of those to try."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ... import _costs
from ..._runtime.memory import MemoryBudget
from ..._typing import Samples
from ...kernels.capabilities import (
    count_finite_features,
)
from ...operators import KernelOperator
from ..base import (
    RidgeProblem,
    RidgeSolver,
)
from . import cg, nystroem
from .cholesky import N_TARGET_COPIES, CholeskySolver
from .fast_cg import FastProductSolver, select_fast_operator
from .mixed_precision import MixedPrecisionSolver
from .nystroem import NystroemSolver
from .primal import PrimalSolver
from .selection import Attempt, SolverChain, SolverSelector, check_sample_limit
from .singular import SingularSolver
from .state_space import StateSpaceSolver, find_state_space_model
from .state_space_posterior import StateSpacePosterior

#: The values of the ``solver`` parameter. `register_solver` extends it in place.
SOLVER_NAMES = ["auto"]
_SOLVERS: dict[str, RidgeSolver] = {}


def register_solver(solver: RidgeSolver) -> None:
    """Make ``solver`` available by its name, and to ``solver="auto"`` by its cost."""
    if solver.name == "auto" or solver.name in _SOLVERS:
        raise ValueError(f"The solver name {solver.name!r} is already in use.")
    _SOLVERS[solver.name] = solver
    if solver.is_public:
        SOLVER_NAMES.append(solver.name)


# `NystroemSolver` and `IncrementalCholeskySolver` are created for one fit, since they
# hold its landmarks or its previous factor.
register_solver(CholeskySolver())
register_solver(MixedPrecisionSolver())
register_solver(FastProductSolver())
register_solver(PrimalSolver())
register_solver(StateSpaceSolver())
register_solver(SingularSolver())


class SolverPlan(NamedTuple):
    """The solvers of one fit.

    Attributes
    ----------
    chains : list of SolverChain
        The attempts for each group of targets.
    budget : MemoryBudget
        The limit of ``max_memory``.
    allows_update : bool
        Whether extending a previous Cholesky factor may be tried first.
    tol : float or None
        Replaces the problem's tolerance.
    resolve : callable or None
        Returns the plan from the samples X, if it depends on their values.
    """

    chains: list[SolverChain]
    budget: MemoryBudget
    allows_update: bool = False
    tol: float | None = None
    resolve: Callable[[Samples], SolverPlan] | None = None


def make_selector(requested: str) -> SolverSelector:
    """Return the selector for a validated ``solver`` parameter."""
    solver = None if requested == "auto" else _SOLVERS[requested]
    return SolverSelector(tuple(_SOLVERS.values()), solver)


def select_solvers(
    requested: str,
    operator: KernelOperator,
    problem: RidgeProblem,
    budget: MemoryBudget,
    landmarks: int | Samples | None = None,
) -> SolverPlan:
    """Return the solvers to try in order, or raise if none fits within ``budget``."""
    selector = make_selector(requested)
    if landmarks is not None:
        return _plan_landmark_fit(selector, operator, problem, budget, landmarks)
    chains = selector.select_exact(operator, problem, budget)
    allows_update = selector.requested is None or selector.requested.supports_update
    is_structured = any(item.solver.is_structured for item in chains[0].attempts)
    return SolverPlan(chains, budget, allows_update and not is_structured)


def _plan_landmark_fit(
    selector: SolverSelector,
    operator: KernelOperator,
    problem: RidgeProblem,
    budget: MemoryBudget,
    landmarks: int | Samples,
) -> SolverPlan:
    """Return a Nyström fit, or an exact one with the same minimizer and less error."""
    n_landmarks = nystroem.count_usable_landmarks(selector, operator, landmarks)
    requested = selector.requested

    def plan_single_solver(solver: RidgeSolver) -> SolverPlan:
        cost = solver.estimate_requested_cost(operator, problem, budget)
        if cost is not None:
            solver.check_memory(cost, operator, budget)
        return SolverPlan([SolverChain(slice(None), [Attempt(solver)])], budget)

    def plan_exact_fit() -> SolverPlan:
        exact = selector._replace(requested=None) if selector.requires_qr else selector
        return SolverPlan(
            exact.select_exact(operator, problem, budget), budget, tol=0.0
        )

    def resolve_from_samples(X: Samples) -> SolverPlan:
        if nystroem.contains_all_samples(landmarks, X):
            return plan_exact_fit()
        return plan_single_solver(NystroemSolver(selector, landmarks))

    rank = min(len(operator), count_finite_features(operator.kernel, operator.inputs))
    if isinstance(landmarks, int) and n_landmarks >= rank:
        n_bytes = nystroem.estimate_memory(operator, n_landmarks, problem.n_targets)
        for solver in selector.solvers if requested is None else [requested]:
            if solver.can_replace_landmarks(
                operator, problem, budget, n_bytes, solver is requested
            ):
                return plan_single_solver(solver)

    if n_landmarks < len(operator) or not nystroem.is_inaccurate(operator, problem):
        return plan_single_solver(NystroemSolver(selector, landmarks))
    if isinstance(landmarks, int):
        return plan_exact_fit()
    return SolverPlan([], budget, resolve=resolve_from_samples)


def is_exact_fit_feasible(
    operator: KernelOperator, n_targets: int, budget: MemoryBudget
) -> bool:
    """Return whether ``n_components="auto"`` should attempt an exact fit."""
    if model := find_state_space_model(operator.kernel, operator.inputs):
        return budget.can_allocate(
            StateSpacePosterior.estimate_memory(model, n_targets)
        )
    if len(operator) <= _costs.MAX_DENSE_SAMPLES:
        n_bytes = operator.estimate_memory(
            np.float64, columns=N_TARGET_COPIES * n_targets
        )
        return budget.can_allocate(n_bytes)
    if select_fast_operator(operator, n_targets, budget) is not None:
        return True
    return (
        len(operator) <= _costs.MAX_PLANAR_SAMPLES
        and operator.has_coordinates
        and budget.can_allocate(cg.estimate_memory(operator, n_targets))
    )


def check_exact_fit_size(
    requested: str, operator: KernelOperator, n_targets: int, budget: MemoryBudget
) -> None:
    """Raise, before any search for alpha, if no solver would take an exact fit."""
    operation = f"An exact fit of {len(operator):,} unique samples"
    if model := find_state_space_model(operator.kernel, operator.inputs):
        n_bytes = StateSpacePosterior.estimate_memory(model, n_targets)
        budget.check_fits(n_bytes, operation, "use fewer samples")
    elif count_finite_features(operator.kernel, operator.inputs) == np.inf:
        if select_fast_operator(operator, n_targets, budget) is not None:
            return
        if requested == "auto":
            check_sample_limit(len(operator))
        n_bytes = min(
            operator.estimate_memory("float32"), cg.estimate_memory(operator, n_targets)
        )
        budget.check_fits(n_bytes, operation, "use n_components='auto'")
