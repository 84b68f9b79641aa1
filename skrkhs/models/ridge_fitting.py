"""Carry out the plan of a ridge fit, and return its model."""

from typing import Any, cast

import numpy as np

from .._data.dataset import Dataset
from .._data.precomputed import make_gram_fingerprint
from .._planning.ridge import InMemoryRidgePlan, RidgePlan, RidgeSettings
from .._runtime import backend
from .._typing import Array, Samples
from ..kernels.base import Kernel
from ..kernels.foreign import Precomputed
from ..kernels.parameters import are_kernels_equivalent
from ..solvers.base import ObjectiveTerms, RidgeSolution
from ..solvers.ridge.driver import (
    select_nystroem_basis,
    solve_on_features,
    solve_ridge,
)
from ..solvers.ridge.incremental import CholeskyUpdate
from ..solvers.ridge.statistics import SufficientStatistics
from ..solvers.ridge.streaming import StreamingDesign
from ..spectrum.nystroem import NystroemBasis
from .base import scatter_coef
from .noise import estimate_stds, estimate_streamed_stds
from .ridge import (
    DualRidgeModel,
    NystroemRidgeModel,
    PrecomputedRidgeModel,
    PrimalRidgeModel,
    RidgeModel,
    StateSpaceRidgeModel,
    StreamedRidgeModel,
)


def fit_ridge(plan: RidgePlan, update: CholeskyUpdate | None = None) -> RidgeModel:
    """Try the plan's solvers in order, and return the model of the one that finishes.

    ``update`` holds the Cholesky factor of an earlier fit to some of the samples.
    """
    if not isinstance(plan, InMemoryRidgePlan):
        basis, design = prepare_streaming(plan)
        min_alpha = get_min_alpha(plan.settings, plan.settings.alphas)
        dataset = plan.dataset.drop_zero_weights()
        statistics = design.accumulate_statistics(basis, dataset, min_alpha)
        return fit_from_statistics(plan, basis, design, statistics)

    unique, problem = plan.in_memory.unique, plan.design.problem
    solution = solve_ridge(
        plan.solvers,
        plan.operator,
        unique.X_unique,
        problem,
        plan.settings.random_state,
        update,
    )
    terms = cast(ObjectiveTerms, solution.terms)  # the driver always adds them
    signal_std, noise_std = estimate_stds(terms, plan.in_memory, problem)
    fields: dict[str, Any] = {
        "n_features": plan.dataset.n_features,
        "training": plan.in_memory.copy_samples(),
        "alphas": problem.alphas,
        "trend": plan.design.build_trend(solution.basis_coef),
        "solver": solution.solver,
        "signal_std": signal_std,
        "noise_std": noise_std,
        "n_tuned_parameters": plan.settings.n_tuned_parameters,
    }
    if isinstance(plan.kernel, Precomputed):
        return _build_precomputed_model(plan, solution, fields)
    fields |= _get_kernel_fields(plan, is_exact=solution.landmark_indices is None)
    if solution.landmark_indices is None:
        return _build_exact_model(plan, solution, fields)
    landmarks = plan.settings.landmarks
    candidates: Samples = unique.X_unique if isinstance(landmarks, int) else landmarks
    centers = backend.take(candidates, solution.landmark_indices)
    return NystroemRidgeModel(**fields, centers=centers, dual_coef=solution.dual_coef)


def prepare_streaming(plan: RidgePlan) -> tuple[NystroemBasis, StreamingDesign]:
    """Select the landmarks and the centering from the plan's subsample."""
    settings, subsample = plan.settings, plan.in_memory
    basis = select_nystroem_basis(
        settings.solver,
        plan.operator,
        subsample.unique.X_unique,
        subsample.unique.weights,
        settings.landmarks,
        len(settings.trend.columns) + subsample.n_targets,
        settings.budget,
        settings.random_state,
    )
    return basis, StreamingDesign.from_subsample(subsample, settings.trend)


def get_min_alpha(settings: RidgeSettings, alphas: Any) -> float | None:
    """Return the least penalty that statistics must resolve; None asks for QR."""
    return None if settings.solver == "primal" else float(np.min(alphas))


def fit_from_statistics(
    plan: RidgePlan,
    basis: NystroemBasis,
    design: StreamingDesign,
    statistics: SufficientStatistics,
) -> StreamedRidgeModel:
    """Return the model of a streamed plan, given the statistics of all its samples."""
    fields = solve_streamed_fields(
        plan.settings, basis, design, statistics, plan.in_memory
    )
    return StreamedRidgeModel(
        **fields,
        **_get_kernel_fields(plan, is_exact=False),
        n_features=plan.dataset.n_features,
    )


def solve_streamed_fields(
    settings: RidgeSettings,
    basis: NystroemBasis,
    design: StreamingDesign,
    statistics: SufficientStatistics,
    subsample: Dataset,
) -> dict[str, Any]:
    """Solve on ``statistics``, and return the model's fields that depend on them."""
    alphas: Array = np.asarray(settings.alphas)
    reduced, features = design.build_reduced_problem(statistics, alphas, settings.tol)
    solution = solve_on_features(
        settings.solver,
        features,
        reduced.problem,
        settings.budget,
        statistics.requires_qr,
    )
    signal_std, noise_std = estimate_streamed_stds(
        solution, features, reduced.problem, design, statistics, subsample
    )
    return {
        "training": subsample.copy_samples(),
        "alphas": alphas,
        "dual_coef": basis.compute_dual_coef(solution.dual_coef),
        "trend": reduced.build_trend(solution.basis_coef),
        "solver": solution.solver,
        "signal_std": signal_std,
        "noise_std": noise_std,
        "n_tuned_parameters": settings.n_tuned_parameters,
        "centers": basis.centers,
        "cholesky_factor": basis.L,
        "design": design,
        "statistics": statistics,
    }


def _get_kernel_fields(plan: RidgePlan, is_exact: bool) -> dict[str, Any]:
    """Return the fields of a `KernelRidgeModel` that follow from its kernel."""
    used: Kernel = plan.operator.kernel
    native = plan.native_kernel
    is_same = used is native or are_kernels_equivalent(used, native)
    prediction_kernel = plan.kernel if is_same else used
    return {
        # The landmarks' span, unlike the exact fit, depends on the parameterization.
        "kernel": plan.kernel if is_exact else prediction_kernel,
        "prediction_kernel": prediction_kernel,
        "requested_kernel": None if plan.settings.is_auto_kernel else plan.kernel,
        "requested_landmarks": plan.settings.landmarks,
        "noise_model": "auto" if plan.settings.is_auto_kernel else "homoscedastic",
    }


def _expand_dual_coef(plan: InMemoryRidgePlan, solution: RidgeSolution) -> Array:
    dataset, alphas = plan.in_memory, plan.design.problem.alphas
    return dataset.unique.expand_dual_coef(solution.dual_coef, dataset.targets, alphas)


def _build_exact_model(
    plan: InMemoryRidgePlan, solution: RidgeSolution, fields: dict[str, Any]
) -> RidgeModel:
    fields["dual_coef"] = _expand_dual_coef(plan, solution)
    if solution.primal_coef is not None:
        return PrimalRidgeModel(**fields, primal_coef=solution.primal_coef)
    fields["unique_indices"] = plan.in_memory.unique.unique_indices
    fields["merged_coef"] = solution.dual_coef
    if solution.states is not None:
        return StateSpaceRidgeModel(**fields, states=solution.states)
    return DualRidgeModel(**fields)


def _build_precomputed_model(
    plan: InMemoryRidgePlan, solution: RidgeSolution, fields: dict[str, Any]
) -> PrecomputedRidgeModel:
    n_samples = plan.dataset.n_samples
    if is_exact := solution.landmark_indices is None:
        dual_coef = _expand_dual_coef(plan, solution)
    else:
        indices = plan.in_memory.unique.unique_indices[solution.landmark_indices]
        dual_coef = scatter_coef(solution.dual_coef, indices, n_samples)
    return PrecomputedRidgeModel(
        **fields,
        kernel="precomputed",
        dual_coef=dual_coef,
        is_exact=is_exact,
        gram_fingerprint=make_gram_fingerprint(plan.kernel.gram),
    )
