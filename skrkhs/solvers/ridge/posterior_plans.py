"""Select the factorization behind a fitted ridge model's posterior."""

import math
import warnings
from collections.abc import Callable
from typing import NamedTuple

from ..._data.replicates import ReplicateError
from ..._linalg import qr
from ..._runtime.memory import MemoryBudget
from ..._typing import Array
from ...kernels.capabilities import (
    FiniteFeatures,
    count_finite_features,
    require_capability,
)
from ...operators import KernelOperator
from ...spectrum.nystroem import NystroemBasis
from ..base import RidgeProblem
from . import local_posterior
from .feature_posterior import FeatureMap, FeaturePosterior, PosteriorStatistics
from .local_posterior import LocalPosterior
from .posterior import CholeskyPosterior, Posterior
from .state_space import find_state_space_model
from .state_space_posterior import StateSpacePosterior


class PosteriorPlan(NamedTuple):
    """How to build the posterior of the targets that share one alpha.

    Attributes
    ----------
    build : callable
        Takes their problem, their replicate error and their column indices.
    n_bytes : float
        The memory that one such posterior holds.
    exact : PosteriorPlan or None
        If this plan is an approximation, the one that it replaces.
    """

    build: Callable[[RidgeProblem, ReplicateError, slice | Array], Posterior]
    n_bytes: float
    exact: PosteriorPlan | None = None


def plan_dual_posterior(
    operator: KernelOperator, problem: RidgeProblem, coef: Array, budget: MemoryBudget
) -> PosteriorPlan:
    """Return a Cholesky factorization or, if that does not fit, local ones."""
    exact = _plan_cholesky_posterior(operator, problem)
    if budget.can_allocate(exact.n_bytes) or not operator.has_coordinates:
        return exact

    def build_local(
        problem: RidgeProblem, error: ReplicateError, targets: slice | Array
    ) -> Posterior:
        warnings.warn(
            f"The exact posterior of {len(operator):,} unique samples needs "
            f"{exact.n_bytes:,.0f} bytes, more than max_memory allows. Each prediction "
            f"is conditioned on up to about {local_posterior.N_NEIGHBORS:,} nearby "
            "samples instead, so standard deviations are upper bounds or close "
            "approximations, and leave-one-out errors are estimates. Intervals are "
            "still calibrated.",
            stacklevel=2,
        )
        return LocalPosterior(operator, problem, error, coef[:, targets], budget)

    n_bytes = min(exact.n_bytes, LocalPosterior.estimate_memory(operator, problem))
    return PosteriorPlan(build_local, n_bytes, exact)


def plan_state_space_posterior(
    operator: KernelOperator, problem: RidgeProblem
) -> PosteriorPlan | None:
    """Return a Kalman smoother, or None if the kernel has no state-space model here."""
    model = find_state_space_model(operator.kernel, operator.inputs)
    if model is None:
        return None
    return PosteriorPlan(
        lambda problem, error, _: StateSpacePosterior(operator, problem, error, model),
        StateSpacePosterior.estimate_memory(model, problem.y.shape[1]),
    )


def plan_primal_posterior(
    operator: KernelOperator, problem: RidgeProblem
) -> PosteriorPlan:
    """Return a factorization of the finite features, or of K if that is smaller."""
    n_features = count_finite_features(operator.kernel, operator.inputs)
    if n_features >= len(operator):
        return _plan_cholesky_posterior(operator, problem)
    kernel = require_capability(operator.kernel, FiniteFeatures, operator.inputs)
    feature_map = FeatureMap(
        kernel.compute_features, kernel.compute_feature_vjp, is_exact=True
    )
    return _plan_feature_posterior(operator, problem, feature_map, n_features)


def plan_nystroem_posterior(
    operator: KernelOperator,
    problem: RidgeProblem,
    basis: NystroemBasis,
    totals: PosteriorStatistics | None = None,
) -> PosteriorPlan:
    """Return a factorization of the Nyström features, or of streamed ``totals``."""
    basis = basis.with_reference(operator.inputs)
    feature_map = FeatureMap(
        basis.transform_prepared, basis.compute_feature_vjp, is_exact=False
    )
    return _plan_feature_posterior(operator, problem, feature_map, len(basis), totals)


def _plan_cholesky_posterior(
    operator: KernelOperator, problem: RidgeProblem
) -> PosteriorPlan:
    return PosteriorPlan(
        lambda problem, error, _: CholeskyPosterior(operator, problem, error),
        CholeskyPosterior.estimate_memory(operator, problem),
    )


def _plan_feature_posterior(
    operator: KernelOperator,
    problem: RidgeProblem,
    feature_map: FeatureMap,
    n_features: float,
    totals: PosteriorStatistics | None = None,
) -> PosteriorPlan:
    def build_posterior(
        problem: RidgeProblem, error: ReplicateError, targets: slice | Array
    ) -> Posterior:
        target_totals = totals and totals.take_targets(targets)
        return FeaturePosterior(operator, problem, error, feature_map, target_totals)

    n_rows = len(operator) if totals is None else totals.R.shape[0]
    n_bytes = qr.estimate_memory(n_rows, n_features) + 16 * math.prod(problem.y.shape)
    return PosteriorPlan(build_posterior, n_bytes)
