"""Rank ridge solvers by their costs, and try them in order."""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ..._data.lazy import MAX_EXACT_SAMPLES
from ..._runtime import backend
from ..._runtime.memory import MemoryBudget, MemoryLimitError
from ..._typing import Array
from ...operators import KernelOperator
from ..base import (
    LANDMARK_REMEDY,
    Cost,
    ObjectiveTerms,
    RidgeProblem,
    RidgeSolution,
    RidgeSolver,
    SolverContext,
    SolverFailedError,
)
from . import amplitude
from .fast_cg import select_fast_operator


class Attempt(NamedTuple):
    """A solver, and the nanoseconds after which it should stop."""

    solver: RidgeSolver
    time_limit: float = np.inf


class Candidate(NamedTuple):
    """A solver, and its cost for one problem."""

    solver: RidgeSolver
    cost: Cost


class SolverChain(NamedTuple):
    """The attempts for some targets, in order.

    Attributes
    ----------
    targets : slice or ndarray
        The columns of y.
    attempts : list of Attempt
        Each is tried after the one before has failed.
    fallback_bytes : float
        The memory of a fallback that exceeds the budget, or 0 if it fits.
    """

    targets: slice | Array
    attempts: list[Attempt]
    fallback_bytes: float = 0


class SolverSelector(NamedTuple):
    """The registered solvers, and the requested one (None for ``"auto"``)."""

    solvers: Sequence[RidgeSolver]
    requested: RidgeSolver | None

    @property
    def requires_qr(self) -> bool:
        """Whether the request replaces normal equations on landmarks by QR."""
        return self.requested is not None and self.requested.requires_qr

    def select_exact(
        self, operator: KernelOperator, problem: RidgeProblem, budget: MemoryBudget
    ) -> list[SolverChain]:
        """Return the chains of an exact fit, or raise if it is too large."""
        if structured := self._find_structured(operator, problem, budget):
            structured.solver.check_memory(structured.cost, operator, budget)
            return [SolverChain(slice(None), [Attempt(structured.solver)])]
        is_quadratic = select_fast_operator(operator, problem.n_targets, budget) is None
        if self.requested is None and is_quadratic:
            check_sample_limit(len(operator))
        candidates = self._list_candidates(operator, problem, budget)
        reliable = [item for item in candidates if item.cost.is_reliable]
        smallest = min(reliable, key=lambda item: item.cost.n_bytes)
        if not budget.can_allocate(smallest.cost.n_bytes):
            smallest.solver.check_memory(smallest.cost, operator, budget)
        if len(problem.alphas) == 1:
            return [self._build_chain(slice(None), candidates, budget)]
        return self.select_dense(operator, problem, budget)

    def select_dense(
        self, operator: KernelOperator, problem: RidgeProblem, budget: MemoryBudget
    ) -> list[SolverChain]:
        """Return a chain for each alpha, of the solvers that work on K itself."""
        chains = []
        for targets, subproblem in problem.iter_by_alpha():
            candidates = self._list_candidates(operator, subproblem, budget)
            chains.append(self._build_chain(targets, candidates, budget))
        return chains

    def _find_structured(
        self, operator: KernelOperator, problem: RidgeProblem, budget: MemoryBudget
    ) -> Candidate | None:
        """Return the fastest structured solver that applies, if there is one."""
        solvers = [solver for solver in self.solvers if solver.is_structured]
        candidates = self._estimate_costs(solvers, operator, problem, budget)
        return min(candidates, key=lambda item: item.cost.time, default=None)

    def _list_candidates(
        self, operator: KernelOperator, problem: RidgeProblem, budget: MemoryBudget
    ) -> list[Candidate]:
        """Return the solvers on K that apply: the requested one, then the fastest."""
        solvers = [solver for solver in self.solvers if not solver.is_structured]
        candidates = self._estimate_costs(solvers, operator, problem, budget)
        return sorted(
            candidates,
            key=lambda item: (
                item.solver is not self.requested,
                item.cost.is_last_resort,
                item.cost.time,
            ),
        )

    def _estimate_costs(
        self,
        solvers: list[RidgeSolver],
        operator: KernelOperator,
        problem: RidgeProblem,
        budget: MemoryBudget,
    ) -> list[Candidate]:
        """Return those of ``solvers`` that the request allows, and that apply."""
        candidates = []
        for solver in solvers:
            if solver is self.requested:
                cost = solver.estimate_requested_cost(operator, problem, budget)
            elif self.requested is None or solver.is_fallback:
                cost = solver.estimate_cost(operator, problem, budget)
            else:
                continue
            if cost is not None:
                candidates.append(Candidate(solver, cost))
        return candidates

    def _build_chain(
        self, targets: slice | Array, candidates: list[Candidate], budget: MemoryBudget
    ) -> SolverChain:
        """Keep each candidate that fits and is more stable than those before it."""
        attempts: list[Attempt] = []
        fallback_bytes = 0.0
        for solver, cost in candidates:
            if attempts and solver.stability <= attempts[-1].solver.stability:
                continue
            is_requested = solver is self.requested and not solver.is_fallback
            if is_requested:
                attempts.append(Attempt(solver))
            elif not budget.can_allocate(cost.n_bytes):
                if solver.is_fallback:
                    fallback_bytes = cost.n_bytes
            elif cost.is_lower_bound:
                attempts.append(
                    Attempt(solver, _get_time_limit(solver, candidates, budget))
                )
            else:
                attempts.append(Attempt(solver))
        if fallback_bytes:
            # No fallback fits in memory, so interrupted solvers get unlimited time.
            interrupted = [item for item in attempts if item.time_limit < np.inf]
            attempts += [Attempt(item.solver) for item in interrupted]
        return SolverChain(targets, attempts, fallback_bytes)


def check_sample_limit(n_samples: int) -> None:
    """Raise if ``solver="auto"`` would start an exact fit that takes hours."""
    if n_samples > MAX_EXACT_SAMPLES:
        raise MemoryLimitError(
            f"An exact fit of {n_samples:,} unique samples exceeds the limit of "
            f"{MAX_EXACT_SAMPLES:,} for solver='auto', as its time is quadratic in "
            "their number. Set n_components to fit on that many landmarks, or "
            "solver='cg' to lift the limit."
        )


def run_chains(
    chains: list[SolverChain],
    operator: KernelOperator,
    problem: RidgeProblem,
    context: SolverContext,
) -> RidgeSolution:
    """Solve for all targets. The result names the solver of the smallest alpha."""
    if len(chains) == 1:
        return add_objective_terms(
            _run_chain(chains[0], operator, problem, context), operator, problem
        )
    dual_coef = backend.empty(problem.y.shape, like=problem.y)
    basis_coef = backend.empty(
        (problem.basis.shape[1], problem.n_targets), like=problem.y
    )
    terms_by_chain = []
    for chain in chains:
        targets = chain.targets
        solution = _run_chain(chain, operator, problem.take_targets(targets), context)
        backend.assign_at(dual_coef, targets, solution.dual_coef, axis=1)
        backend.assign_at(basis_coef, targets, solution.basis_coef, axis=1)
        terms_by_chain.append(solution.terms)
    terms = _compute_dense_terms(dual_coef, operator, problem)
    for chain, chain_terms in zip(chains, terms_by_chain, strict=True):
        if chain_terms is not None:
            terms.residual_norm[chain.targets] = chain_terms.residual_norm
            terms.function_norm[chain.targets] = chain_terms.function_norm
    return RidgeSolution(solution.solver, dual_coef, basis_coef, terms=terms)


def add_objective_terms(
    solution: RidgeSolution, operator: KernelOperator, problem: RidgeProblem
) -> RidgeSolution:
    """Return the solution with its terms, from yᵀc unless the solver gave them."""
    if solution.terms is not None:
        return solution
    return solution._replace(
        terms=_compute_dense_terms(solution.dual_coef, operator, problem)
    )


def _compute_dense_terms(
    dual_coef: Array, operator: KernelOperator, problem: RidgeProblem
) -> ObjectiveTerms:
    alphas = amplitude.clip_gram_alpha(
        problem.alphas, operator.diagonal, problem.weights
    )
    return amplitude.compute_dual_terms(problem.y, dual_coef, alphas)


def _get_time_limit(
    solver: RidgeSolver, candidates: list[Candidate], budget: MemoryBudget
) -> float:
    """Return the time of the fastest more stable solver that fits in ``budget``."""
    times = [
        cost.time
        for alternative, cost in candidates
        if alternative.stability > solver.stability
        and budget.can_allocate(cost.n_bytes)
    ]
    return min(times, default=np.inf)


def _run_chain(
    chain: SolverChain,
    operator: KernelOperator,
    problem: RidgeProblem,
    context: SolverContext,
) -> RidgeSolution:
    """Return the solution of the first attempt that finishes."""
    for solver, time_limit in chain.attempts:
        limited = context._replace(time_limit=time_limit)
        with suppress(SolverFailedError):
            return solver.factorize(operator, problem, limited).solve()
    operation = f"A dense factor of {len(operator):,} unique samples"
    if chain.attempts:
        operation = (
            f"The iterative solvers could not reach tol={problem.tol:g} at "
            f"alpha={problem.alphas[0]:g}; a larger alpha would help. {operation}"
        )
    context.budget.check_fits(chain.fallback_bytes, operation, LANDMARK_REMEDY)
    raise SolverFailedError(
        f"No solver finished at alpha={problem.alphas[0]:g}. Raise alpha."
    )
