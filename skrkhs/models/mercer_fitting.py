"""Carry out a `MercerPlan`, and assemble its model."""

from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state

from .._planning.features import (
    ClosedFormPlan,
    EigensolverPlan,
    InMemoryPlan,
    MercerPlan,
    MercerSettings,
    QuadraturePlan,
    SubsamplingPlan,
)
from .._runtime import backend
from .._typing import Array, Samples
from ..kernels.foreign import Precomputed
from ..spectrum import closed_form, dense, finite, pivoted, quadrature
from ..spectrum.operator import Eigenfeatures, IntegralOperator
from .base import scatter_coef
from .mercer import (
    Centering,
    ClosedFormMercerModel,
    DualMercerModel,
    KernelCentering,
    MercerModel,
    NoCentering,
    OffsetCentering,
    PrecomputedMercerModel,
    PrimalMercerModel,
)
from .mercer_subsampling import AdaptiveSubsampler

# An eigenvalue of K below this fraction of its norm has lost half of its precision.
_MIN_ACCURATE_EIGENVALUE_RATIO = 1e-8
# A feature's sign is that of its first value above this fraction of its maximum.
_SIGN_THRESHOLD = 0.75


class MercerFit(NamedTuple):
    """A model and, from an `InMemoryPlan`, its features at the unique samples."""

    model: MercerModel
    unique_features: Array | None = None


def fit_mercer(plan: MercerPlan) -> MercerFit:
    """Compute the leading eigenfeatures by the planned method."""
    match plan:
        case InMemoryPlan():
            return _fit_in_memory(plan)
        case SubsamplingPlan():
            return MercerFit(_fit_subsamples(plan))
        case ClosedFormPlan():
            return MercerFit(_fit_closed_form(plan))
    assert isinstance(plan, QuadraturePlan)
    return MercerFit(_fit_quadrature(plan))


def _fit_in_memory(plan: InMemoryPlan) -> MercerFit:
    unique = plan.dataset.unique
    probabilities = unique.weights / unique.weights.sum()
    result = _run_eigensolver(plan.settings, plan.eigensolver, probabilities)
    result = _normalize_signs(plan, result, probabilities)
    model = _build_model(plan, result, unique.X_unique, probabilities)
    return MercerFit(model, result.values)


def _fit_subsamples(plan: SubsamplingPlan) -> MercerModel:
    subsampler = AdaptiveSubsampler(plan, partial(_run_eigensolver, plan.settings))
    fit = subsampler.compute_eigenfeatures()
    result = _normalize_signs(plan, fit.eigenfeatures, fit.subsample.weights)
    return _build_model(plan, result, fit.subsample.X_unique, fit.mean_coef)


def _fit_quadrature(plan: QuadraturePlan) -> MercerModel:
    def solve_rule(nodes: Array, weights: Array) -> Eigenfeatures:
        return _run_eigensolver(plan.settings, plan.plan_rule(nodes), weights)

    nodes, weights, result = quadrature.refine_quadrature(
        solve_rule, plan.marginals, plan.active_columns, plan.settings.n_components
    )
    return _build_model(plan, _normalize_signs(plan, result, weights), nodes, weights)


def _fit_closed_form(plan: ClosedFormPlan) -> MercerModel:
    settings = plan.settings
    terms = closed_form.find_leading_terms(
        plan.native_kernel, plan.marginals, settings.n_components, settings.budget
    )
    _check_nonzero_rank(plan, terms.eigenvalues, f"measure={settings.measure!r}")
    return ClosedFormMercerModel(
        kernel=plan.kernel,
        n_features=plan.dataset.n_features,
        eigenvalues=terms.eigenvalues,
        explained_variance_ratio=terms.eigenvalues / terms.trace,
        residual_trace=0.0,
        solver="closed_form",
        centering=NoCentering(),
        measure=clone(settings.measure),
        term_indices=terms.indices,
    )


def _run_eigensolver(
    settings: MercerSettings, plan: EigensolverPlan, probabilities: Array
) -> Eigenfeatures:
    """Run the planned solver, and then the primal one if its result is inaccurate."""
    gram, n_components = plan.gram, plan.n_components
    if plan.solver != "primal":
        operator = IntegralOperator(gram, probabilities, settings.center)
        if plan.solver == "dense":
            result = dense.compute_eigenfeatures(operator, n_components)
        else:
            rng = check_random_state(settings.random_state)
            result = pivoted.compute_eigenfeatures(
                operator, n_components, settings.budget, rng
            )
        if not plan.has_primal_fallback or _is_accurate(result, n_components):
            return result
    return finite.compute_eigenfeatures(
        gram, probabilities, settings.center, n_components
    )


def _is_accurate(result: Eigenfeatures, n_components: float) -> bool:
    """Return whether all requested eigenvalues are far above the round-off of K."""
    eigenvalues = result.eigenvalues
    if len(eigenvalues) < n_components:
        return False
    norm = eigenvalues[0] + result.mean_squared_norm
    return eigenvalues[-1] >= _MIN_ACCURATE_EIGENVALUE_RATIO * norm


def _check_nonzero_rank(plan: MercerPlan, eigenvalues: Array, domain: str) -> None:
    if len(eigenvalues) == 0:
        raise ValueError(
            f"kernel={plan.kernel!r} has no variance above rounding error on {domain}. "
            "Pass more unique samples, or scale X."
        )


def _normalize_signs(
    plan: MercerPlan, result: Eigenfeatures, probabilities: Array
) -> Eigenfeatures:
    """Make each feature's first large value positive. Overwrites ``result.values``.

    The samples are sorted and the threshold tolerates ties, so neither their order in
    X nor round-off can flip a feature.
    """
    _check_nonzero_rank(plan, result.eigenvalues, f"{len(probabilities)} sample(s)")
    values = result.values
    xp, magnitudes = backend.get_namespace(values), abs(values)
    magnitudes *= backend.move_like(np.sqrt(probabilities)[:, None], values)
    is_large = magnitudes > _SIGN_THRESHOLD * xp.max(magnitudes, axis=0)
    first_indices = backend.to_numpy(xp.argmax(xp.astype(is_large, xp.uint8), axis=0))
    first_values = backend.get_diagonal(backend.take(values, first_indices))
    signs = backend.move_like(np.sign(first_values), values)
    values *= signs
    return result._replace(coef=signs * result.coef, offset=signs * result.offset)


def _build_model(
    plan: MercerPlan, result: Eigenfeatures, X: Samples, mean_coef: Array
) -> MercerModel:
    """Return the model of eigenfeatures on the samples X.

    Their mean embedding is ``k(·, X) @ mean_coef``.
    """
    common: dict[str, Any] = {
        "n_features": plan.dataset.n_features,
        "eigenvalues": result.eigenvalues,
        "explained_variance_ratio": result.eigenvalues / result.trace,
        "residual_trace": result.residual_trace,
        "solver": result.solver,
        "centering": _build_centering(plan, result, X, mean_coef),
    }
    coef = result.coef
    if result.center_indices is None:
        return PrimalMercerModel(**common, kernel=plan.kernel, coef=coef)
    centers = backend.take(X, result.center_indices)
    if isinstance(plan.kernel, Precomputed):  # the samples are row indices
        coef = scatter_coef(coef, centers[:, 0].astype(int), plan.dataset.n_samples)
        return PrecomputedMercerModel(**common, kernel="precomputed", coef=coef)
    return DualMercerModel(**common, kernel=plan.kernel, centers=centers, coef=coef)


def _build_centering(
    plan: MercerPlan, result: Eigenfeatures, X: Samples, mean_coef: Array
) -> Centering:
    if not plan.settings.center:
        return NoCentering()
    offset = result.offset
    if isinstance(plan.kernel, Precomputed):
        return OffsetCentering(offset=offset)
    return KernelCentering(
        offset=offset,
        centers=X,
        coef=backend.move_like(mean_coef[:, None], offset),
        squared_norm=result.mean_squared_norm,
    )
