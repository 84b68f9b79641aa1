"""Leave-one-out precisions of an exact fit, from one iterative solve.

The leave-one-out residual of sample i is cᵢ / Pᵢᵢ, where P maps y to the coefficients
c. A probe z has random signs at a few distant samples, and is 0 elsewhere. At each of
those, zᵢ (P z)ᵢ is Pᵢᵢ plus a few small entries of random sign.
"""

import math

import numpy as np

from ..._linalg.tiling import make_slices
from ..._runtime.memory import MemoryBudget
from ..._typing import Array
from ...operators import KernelOperator
from ..base import RidgeProblem, SolverContext
from . import pcg
from .registry import make_selector
from .selection import SolverChain, run_chains

# A probe covers at most one in this many samples. The relative error of an estimate is
# below the norm of the sample's kriging weights, over the root of this number.
_SAMPLES_PER_PROBE_ENTRY = 64
# The relative residual of the solve, which adds much less error than that.
_TOLERANCE = 0.03
# The fraction of the memory limit for the vectors of the probes in one solve.
_MEMORY_FRACTION = 0.25


def estimate_loo_precisions(
    operator: KernelOperator,
    problem: RidgeProblem,
    row_indices: Array,
    budget: MemoryBudget,
) -> Array:
    """Return unbiased estimates of Pᵢᵢ, or raise as the solver of a fit does.

    ``row_indices`` must be in a spatial order, so that neighbors get different probes.
    """
    n_samples = len(operator)
    n_probes = math.ceil(_SAMPLES_PER_PROBE_ENTRY * len(row_indices) / n_samples)
    probe_indices = np.arange(len(row_indices)) % n_probes
    signs = np.random.default_rng(0).choice([-1.0, 1.0], len(row_indices))
    # This makes the entries of P comparable between samples of different weights.
    scales = np.sqrt(problem.noise[row_indices] / problem.noise.min())
    entries = signs * scales
    # The solvers may cache K in their operator, which must not outlive this call.
    operator = KernelOperator(operator.kernel, operator.validated_inputs)
    batch_size = _select_batch_size(operator, problem, n_probes, budget)
    precisions = np.empty(len(row_indices))
    for batch in make_slices(n_probes, batch_size):
        is_probed = (batch.start <= probe_indices) & (probe_indices < batch.stop)
        positions = row_indices[is_probed], probe_indices[is_probed] - batch.start
        probes = np.zeros((n_samples, batch.stop - batch.start))
        probes[positions] = entries[is_probed]
        system, chains = _plan_solve(operator, problem, probes, budget)
        solution = run_chains(chains, operator, system, SolverContext(budget, 0))
        precisions[is_probed] = solution.dual_coef[positions] / entries[is_probed]
    return precisions


def _select_batch_size(
    operator: KernelOperator, problem: RidgeProblem, n_probes: int, budget: MemoryBudget
) -> int:
    """Return a number of probes for which some solver fits in ``budget``."""
    probe_bytes = 8 * len(operator) * pcg.count_work_columns(1)
    batch_size = int(min(_MEMORY_FRACTION * budget.limit_bytes / probe_bytes, n_probes))
    while batch_size > 1:
        probes = np.broadcast_to(0.0, (len(operator), batch_size))
        _, (chain,) = _plan_solve(operator, problem, probes, budget)
        if chain.attempts:
            return batch_size
        batch_size //= 2
    return 1


def _plan_solve(
    operator: KernelOperator, problem: RidgeProblem, probes: Array, budget: MemoryBudget
) -> tuple[RidgeProblem, list[SolverChain]]:
    alphas = np.full(probes.shape[1], problem.alphas[0])
    system = problem._replace(y=probes, alphas=alphas, tol=_TOLERANCE)
    return system, make_selector("auto").select_dense(operator, system, budget)
