"""Selection of the kernel product for an iterative solve, by estimated cost."""

from collections.abc import Callable

import numpy as np

from ..._costs import CACHED_MATVEC_NS
from ..._runtime.memory import MemoryBudget
from ..._typing import Array
from ...operators import KernelOperator, ProductCost, ProductRequest
from ...operators.registry import OPERATOR_TYPES
from ..base import RidgeProblem


class MatvecPlan:
    """The plan for the products with K in one iterative solve.

    The selection has two stages, because the preconditioner depends on the cost of a
    product, and the memory that remains for the product depends on the preconditioner.

    Parameters
    ----------
    operator : KernelOperator
        The exact Gram matrix, whose own product is the last candidate.
    problem : RidgeProblem
        The problem to solve.
    budget : MemoryBudget
        The memory limit.
    reserved_bytes : float
        The solver's initial estimate of its own memory.
    max_matvecs : float
        The solver's time limit, in products of a cached K with one vector, or ``inf``.

    Attributes
    ----------
    step_cost : float
        The estimated time of one product with all targets, in the same unit.
    is_quadratic : bool
        Whether that product reads all pairs of samples.
    """

    def __init__(
        self,
        operator: KernelOperator,
        problem: RidgeProblem,
        budget: MemoryBudget,
        reserved_bytes: float,
        max_matvecs: float,
    ) -> None:
        self.problem = problem
        self._operator = operator
        self._request = ProductRequest(
            y=problem.y,
            target_cost_factor=problem.step_cost,
            budget=budget,
            reserved_bytes=reserved_bytes,
            has_time_limit=max_matvecs < np.inf,
        )
        self._selected = operator
        self._candidates = []
        for operator_type in OPERATOR_TYPES:
            candidate = operator_type.create_candidate(operator, self._request)
            if candidate is not None:
                self._candidates.append(candidate)
        self._candidates.append(operator)
        lowest_cost = min(self._estimate_costs(self._request).values())
        self.is_quadratic = lowest_cost.is_quadratic
        self.step_cost = lowest_cost.time_ns / (CACHED_MATVEC_NS * len(operator) ** 2)

    def prepare_matvec(
        self, precondition: Callable[[Array], Array], reserved_bytes: float
    ) -> Callable[[Array], Array] | None:
        """Prepare the product of lowest cost that fits with ``reserved_bytes``.

        Returns the function for the iterations, whose result the solver must verify
        with the exact operator, or None if they should use that operator itself.
        """
        request = self._request = self._request._replace(reserved_bytes=reserved_bytes)
        self._operator.enforce_cache_budget(request.budget, reserved_bytes)
        costs = self._estimate_costs(request)
        for candidate in sorted(costs, key=costs.__getitem__):
            selected = candidate.prepare_product(request, precondition)
            if selected is self._operator:
                break
            if selected is not None:
                self._selected = selected
                return selected.matmat
        return None

    def get_exact_operator(self) -> KernelOperator:
        """Return the operator for true residuals, after `prepare_matvec`."""
        return self._selected.get_exact_operator(self._operator)

    def prepare_exact_matvec(self) -> None:
        """Make the operator's own product fast, once the prepared one is discarded."""
        self._selected.prepare_exact_product(self._request)

    def _estimate_costs(
        self, request: ProductRequest
    ) -> dict[KernelOperator, ProductCost]:
        """Return the cost of each candidate that fits in the budget."""
        costs = {}
        for candidate in self._candidates:
            cost = candidate.estimate_cost(request)
            if cost is not None:
                costs[candidate] = cost
        return costs
