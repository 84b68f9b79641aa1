"""The "banded" solver: Kalman's filter and smoother, in time and memory of order n."""

from typing import NamedTuple

import numpy as np

from ... import _costs
from ..._arrays.points import PreparedInputs
from ..._runtime import backend
from ..._runtime.devices import UnsupportedDeviceError
from ..._runtime.memory import MemoryBudget
from ..._typing import Array
from ...kernels.base import Kernel
from ...kernels.capabilities import (
    StateSpace,
    get_capability,
    require_capability,
)
from ...kernels.state_space import StateSpaceModel
from ...operators import KernelOperator
from ..base import (
    Cost,
    Factorization,
    RidgeProblem,
    RidgeSolution,
    RidgeSolver,
    SolverContext,
)
from . import cholesky
from .amplitude import MIN_ALPHA, compute_dual_terms
from .kalman import KalmanSmoother, fit_gls_trend

# The filter is stable if each noise-free step adds this fraction of the variance,
_MIN_PROCESS_NOISE = 1e-12
# or is this fraction of a typical step,
_MIN_RELATIVE_DELTA = 1e-9
# or if the noise is this fraction of a typical step's variance.
_MIN_RELATIVE_NOISE = 1e-10


def find_state_space_model(
    kernel: Kernel, inputs: PreparedInputs
) -> StateSpaceModel | None:
    """Return the kernel's Gauss-Markov process at ``inputs``, if it has one."""
    markov_kernel = get_capability(kernel, StateSpace, inputs)
    if markov_kernel is None:
        return None
    return markov_kernel.build_state_space_model(inputs)


def estimate_memory(model: StateSpaceModel, n_columns: int) -> float:
    """Return the bytes of a solve for ``n_columns`` targets and basis functions."""
    filter_entries = 12 * model.order**2 + 8
    column_entries = 8 * (model.order + 1)
    return 8 * len(model.times) * (filter_entries + column_entries * n_columns)


def is_applicable(
    operator: KernelOperator, model: StateSpaceModel, problem: RidgeProblem
) -> bool:
    """Return whether samples whose noise is below round-off are well separated."""
    if (is_regularized := problem.is_regularized(operator)).all():
        return True
    noise_free = model._replace(times=model.times[~is_regularized])
    _, time_deltas, _ = noise_free.compute_steps()
    if model.rate and model.order > 1:
        min_process_noise = model.compute_process_noise(time_deltas)[0, 0].min()
        return bool(min_process_noise > _MIN_PROCESS_NOISE * model.amplitude)
    typical_delta, variance = model.compute_typical_step()
    are_separated = (
        variance > 0 and time_deltas.min() > _MIN_RELATIVE_DELTA * typical_delta
    )
    return bool(are_separated or problem.noise.min() > _MIN_RELATIVE_NOISE * variance)


class StateSpaceSolver(RidgeSolver):
    """Solves in linear time, for the covariance of a Gauss-Markov process."""

    name = "banded"
    is_structured = True

    def estimate_cost(
        self, operator: KernelOperator, problem: RidgeProblem, budget: MemoryBudget
    ) -> Cost | None:
        model = find_state_space_model(operator.kernel, operator.inputs)
        if model is None:
            return None
        # A spline's K spans so many orders of magnitude that a dense solve is inexact.
        is_spline = model.order > 1 and not model.rate
        if len(operator) < _costs.STATE_SPACE_MIN_SAMPLES and not is_spline:
            return None
        return _estimate_model_cost(model, operator, problem, budget)

    def estimate_requested_cost(
        self, operator: KernelOperator, problem: RidgeProblem, budget: MemoryBudget
    ) -> Cost | None:
        if model := find_state_space_model(operator.kernel, operator.inputs):
            return _estimate_model_cost(model, operator, problem, budget)
        if device := backend.get_device(problem.y):
            raise UnsupportedDeviceError("solver='banded'", device)
        raise ValueError(
            "solver='banded' needs Matern with nu 0.5, 1.5 or 2.5, Laplacian, "
            f"Brownian or Spline, on one column; got {operator.kernel!r}. Use "
            "solver='auto'."
        )

    def check_memory(
        self, cost: Cost, operator: KernelOperator, budget: MemoryBudget
    ) -> None:
        operation = f"The banded solver on {len(operator):,} unique samples"
        budget.check_fits(cost.n_bytes, operation, "use fewer samples")

    def check_landmark_support(self) -> None:
        raise ValueError(
            "solver='banded' is exact in linear time, and would ignore "
            "n_components. Leave one of them out."
        )

    def factorize(
        self, operator: KernelOperator, problem: RidgeProblem, context: SolverContext
    ) -> Factorization:
        kernel = require_capability(operator.kernel, StateSpace, operator.inputs)
        model = kernel.build_state_space_model(operator.inputs)
        return _StateSpaceSystem(model, problem)


class _StateSpaceSystem(NamedTuple):
    """A state-space model, whose smoother is built for one alpha at a time."""

    model: StateSpaceModel
    problem: RidgeProblem

    def solve(self, initial_coef: Array | None = None) -> RidgeSolution:
        model, problem = self.model, self.problem
        n_samples, n_targets = problem.y.shape
        coef = np.empty((n_samples, n_targets))
        basis_coef = np.empty((problem.basis.shape[1], n_targets))
        states = np.empty((2, model.order, n_targets, n_samples))
        for targets, subproblem in problem.iter_by_alpha():
            smoother = KalmanSmoother(model, subproblem.noise)
            trend = fit_gls_trend(smoother, subproblem.basis, subproblem.y)
            smoothed = smoother.smooth(trend.residuals)
            basis_coef[:, targets] = trend.basis_coef
            coef[:, targets] = smoothed.coef
            states[0][:, targets] = smoothed.states
            states[1][:, targets] = smoothed.adjoint_states
            del smoothed  # frees its memory for the next smoother
        coef = coef[smoother.inverse_order]
        terms = compute_dual_terms(problem.y, coef, problem.alphas.clip(MIN_ALPHA))
        return RidgeSolution(
            StateSpaceSolver.name, coef, basis_coef, states=states, terms=terms
        )


def _estimate_model_cost(
    model: StateSpaceModel,
    operator: KernelOperator,
    problem: RidgeProblem,
    budget: MemoryBudget,
) -> Cost | None:
    """Return the cost, or None if near-duplicate samples need a dense solve."""
    if is_applicable(operator, model, problem):
        n_bytes = estimate_memory(model, problem.n_targets + problem.basis.shape[1])
        return Cost(_costs.STATE_SPACE_NS * len(operator), n_bytes)
    operation = (
        f"At alpha={problem.alphas.min():g}, close samples whose alpha / sample_weight "
        "is below the rounding error need a dense solve, which"
    )
    n_bytes = cholesky.estimate_memory(operator, problem)
    budget.check_fits(n_bytes, operation, "raise alpha")
    return None
