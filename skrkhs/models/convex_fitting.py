"""Minimize the risk of a `ConvexPlan`, and build a regressor's model from that."""

from dataclasses import replace

import numpy as np

from .._data.column_statistics import (
    compute_median_magnitude,
    compute_weighted_quantile,
)
from .._data.dataset import Dataset
from .._planning.convex import ConvexPlan, DualPlan
from ..operators import NotPositiveSemidefiniteError
from ..solvers.convex.losses import Huber, Loss, Poisson
from ..solvers.convex.norm_constraint import minimize_with_norm_constraint
from ..solvers.convex.parameterizations import Parameterization
from ..solvers.convex.regularized import OptimizeResult, RiskMinimizer, SolverSettings
from ..solvers.convex.risk import Risk
from ..solvers.convex.warm_start import WarmStart
from .convex import ConvexModel, RegressorModel
from .hypothesis_spaces import (
    SubsetResult,
    build_hypothesis_space,
)

# Under Gaussian noise, a Huber delta of 1.345 σ is 95% as efficient as least squares,
# and the median of abs(noise) is 0.6745 σ.
DELTA_PER_MEDIAN_RESIDUAL = 1.345 / 0.6745
# The estimate of delta stops at this relative change, or after this many fits.
_DELTA_RTOL = 0.05
_MAX_DELTA_FITS = 12
# Its lower bound, as a fraction of the median magnitude of the targets.
MIN_RELATIVE_DELTA = 0.01


def fit_regressor(
    plan: ConvexPlan, y_offset: float, estimate_delta: bool
) -> tuple[RegressorModel, Loss]:
    """Return the fitted model, and the loss that it minimizes.

    Parameters
    ----------
    plan : ConvexPlan
        The plan, whose dataset has one-dimensional targets.
    y_offset : float
        Subtracted from the targets, and added to the fitted intercept.
    estimate_delta : bool
        Whether to estimate the delta of the Huber loss from the residuals.
    """
    risk = build_risk(plan.settings.loss, plan.dataset)
    risk = replace(risk, y=risk.y - y_offset)
    space = build_hypothesis_space(plan)
    minimizer = make_minimizer(plan, space.parameterization)
    if estimate_delta:
        result, risk = _minimize_with_estimated_delta(plan, minimizer, risk)
    else:
        result = minimize_risk(plan, minimizer, risk)

    iterate = result.iterate._replace(intercept=result.iterate.intercept + y_offset)
    all_indices = np.arange(plan.dataset.unique.n_unique)
    result = result._replace(iterate=iterate)
    scorer = space.build_model([SubsetResult(result, all_indices)])
    return build_regressor_model(scorer, risk.loss), risk.loss


def build_regressor_model(scorer: ConvexModel, loss: Loss) -> RegressorModel:
    """Return the model that maps the scores of a fit under ``loss`` to predictions."""
    return RegressorModel(
        kernel=scorer.kernel,
        n_features=scorer.n_features,
        scorer=scorer,
        link="log" if isinstance(loss, Poisson) else "identity",
    )


def build_risk(loss: Loss, dataset: Dataset) -> Risk:
    """Return the risk of the unique (sample, y) pairs of ``dataset``."""
    observations = dataset.unique.find_observations(dataset.targets)
    y = dataset.targets[observations.row_indices]
    return Risk(loss, y, observations.weights, observations.unique_indices)


def make_minimizer(
    plan: ConvexPlan,
    parameterization: Parameterization,
    warm_start: WarmStart | None = None,
) -> RiskMinimizer:
    """Return a minimizer with the plan's solver settings."""
    settings = SolverSettings(
        has_intercept=plan.settings.fit_intercept,
        tol=plan.settings.tol,
        max_iter=plan.settings.max_iter,
        budget=plan.settings.budget,
        max_smo_observations=plan.max_smo_observations,
        should_use_working_sets=plan.should_use_working_sets,
    )
    return RiskMinimizer(parameterization, settings, warm_start)


def minimize_risk(
    plan: ConvexPlan, minimizer: RiskMinimizer, risk: Risk
) -> OptimizeResult:
    """Minimize ``risk`` under the plan's penalty or norm constraint."""
    try:
        if plan.settings.max_norm is None:
            return minimizer.minimize_regularized_risk(risk, plan.settings.alpha)
        return minimize_with_norm_constraint(minimizer, risk, plan.settings.max_norm)
    except np.linalg.LinAlgError as error:
        if isinstance(plan, DualPlan):
            raise NotPositiveSemidefiniteError(plan.operator.kernel) from error
        raise


def _minimize_with_estimated_delta(
    plan: ConvexPlan, minimizer: RiskMinimizer, risk: Risk
) -> tuple[OptimizeResult, Risk]:
    """Alternate Huber fits with estimates of delta. Return the last fit and risk."""
    y_scale = compute_median_magnitude(risk.y, risk.weights)
    delta, n_iter = DELTA_PER_MEDIAN_RESIDUAL * y_scale, 0
    for _ in range(_MAX_DELTA_FITS):
        risk = risk.replace_loss(Huber(delta))
        result = minimize_risk(plan, minimizer, risk)
        n_iter += result.n_iter
        residuals = abs(risk.y - risk.expand_scores(result.iterate.scores))[:, 0]
        median = float(compute_weighted_quantile(residuals, risk.weights, 0.5))
        delta = max(DELTA_PER_MEDIAN_RESIDUAL * median, MIN_RELATIVE_DELTA * y_scale)
        if abs(delta - risk.loss.delta) < _DELTA_RTOL * delta:
            break
    return result._replace(n_iter=n_iter), risk
