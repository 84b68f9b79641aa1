"""Migrations of `RepresenterRidge` and `RepresenterRidgeCV`."""

from contextlib import suppress

import numpy as np

from .._data.parameters import is_positive_integer
from .._data.samples import check_samples
from .._data.trend import TrendSpec
from .._persistence import State, restore_record
from .._planning.ridge import reparameterize_kernel
from .._runtime import backend
from .._runtime.memory import MemoryBudget
from .._typing import Array
from ..kernels.expressions import convert_kernel
from ..kernels.parameters import are_kernels_equivalent
from ..kernels.resolve import is_auto, is_precomputed
from ..models.noise import estimate_stds
from ..models.ridge import (
    DualRidgeModel,
    KernelRidgeModel,
    PrecomputedRidgeModel,
    RidgeModel,
)
from ..operators import KernelOperator
from ..solvers.ridge.amplitude import MIN_ALPHA, compute_dual_terms
from ..solvers.ridge.design import build_ridge_design
from .common import as_columns, convert_samples, replace_private_attributes

_V2_ATTRIBUTES = (
    *("_rows", "_y", "_weights", "_alphas", "_coef", "_support", "_states", "_stream"),
    *("_is_exact", "_level", "_has_free_level", "_trend_center", "_trend_columns"),
    *("_n_learned", "_given_kernel", "_given_landmarks"),
)


def migrate_ridge_v1_to_v2(state: State) -> State:
    """Add what streamed fits, the banded solver and ``partial_fit`` introduced."""
    landmarks = state["n_components"]
    if is_positive_integer(landmarks):
        landmarks = int(landmarks)
    elif landmarks is not None:
        landmarks = None if isinstance(landmarks, str) else check_samples(landmarks)
    return state | {
        "_stream": None,
        "_states": None,
        "_given_kernel": None if is_auto(state["kernel"]) else state["kernel_"],
        "_given_landmarks": landmarks,
    }


def migrate_ridge_v2_to_v3(state: State) -> State:
    """Build the model, and derive the two standard deviations that were not stored."""
    n_samples, alphas = state["_y"].shape[0], backend.to_numpy(state["_alphas"])
    X = convert_samples(state["_rows"])
    if is_precomputed(state["kernel_"]):
        X = np.arange(n_samples, dtype=np.float64)[:, None]
    trend = TrendSpec(state["_has_free_level"], list(state["_trend_columns"]))
    unknown = np.full(len(alphas), np.nan)
    model_state = {
        "training": {
            "kind": "dataset",
            "X": X,
            "y": state["_y"],
            "sample_weight": state["_weights"],
        },
        "alphas": alphas,
        "dual_coef": as_columns(state["dual_coef_"]),
        "trend": {
            "kind": "trend",
            "spec": trend.to_state(),
            "center": state["_trend_center"],
            "value_at_center": state["_level"],
            "slopes": as_columns(state["trend_coef_"]),
        },
        "solver": state["solver_"],
        "signal_std": unknown,
        "noise_std": unknown,
        "n_tuned_parameters": state["_n_learned"],
        **_convert_function(state, trend),
    }
    migrated = replace_private_attributes(state, _V2_ATTRIBUTES, model_state)

    model = restore_record(migrated["_model"])  # on the host
    signal_std = noise_std = unknown
    with suppress(ValueError):  # such as MemoryLimitError; the model must still open
        signal_std, noise_std = _derive_stds(model, MemoryBudget(state["max_memory"]))
    migrated["_model"] |= {"signal_std": signal_std, "noise_std": noise_std}
    for name, values in ("signal_std_", signal_std), ("noise_std_", noise_std):
        migrated[name] = model.match_target_shape(values)
    return migrated


def _convert_function(state: State, trend: TrendSpec) -> State:
    """Return the kind of model, and the fields that describe its function."""
    if is_precomputed(state["kernel_"]):
        return {"kind": "precomputed_ridge", "is_exact": state["_is_exact"]}
    fields = {
        "prediction_kernel": state["kernel_"],
        "requested_kernel": state.get("_given_kernel"),
        "requested_landmarks": convert_samples(state.get("_given_landmarks")),
    }
    if state["_support"] is None:
        return fields | {"kind": "primal_ridge", "primal_coef": state["_coef"]}

    X_fit = convert_samples(state["X_fit_"])
    centers = backend.to_numpy(X_fit)[backend.to_numpy(state["_support"])]
    kernel = convert_kernel(state["kernel_"], state.get("n_features_in_", 1))
    reparameterized = reparameterize_kernel(kernel, centers, trend)
    if not are_kernels_equivalent(reparameterized, kernel):
        fields["prediction_kernel"] = reparameterized

    if state["_is_exact"]:
        fields |= {"unique_indices": state["_support"], "merged_coef": state["_coef"]}
        if state["_states"] is None:
            return fields | {"kind": "dual_ridge"}
        return fields | {"kind": "state_space_ridge", "states": state["_states"]}
    if state["_stream"] is None:
        return fields | {"kind": "nystroem_ridge", "centers": X_fit}
    fields |= _convert_stream(state["_stream"], trend)
    return fields | {"kind": "streamed_ridge", "centers": X_fit}


def _convert_stream(stream: State, trend: TrendSpec) -> State:
    design, statistics = stream["terms"], stream["digest"]
    return {
        "cholesky_factor": design["landmarks"],
        "design": {
            "kind": "streaming_design",
            "trend": trend.to_state(),
            "origin": design["origin"],
            "rotation": design["axes"],
            "y_offset": design["level"],
            "y_scale": np.ones(design["level"].shape),
        },
        "statistics": {
            "kind": "sufficient_statistics",
            "R": statistics["R"],
            "qty": statistics["c"],
            "residual_squares": statistics["squares"],
            "n_samples": statistics["n_rows"],
            "total_weight": statistics["weight"],
            "kernel_trace": statistics["trace"],
            "requires_qr": statistics["is_graded"],
        },
    }


def _derive_stds(model: RidgeModel, budget: MemoryBudget) -> tuple[Array, Array]:
    """Return σ and σ √alpha: from yᵀc where that is valid, else from the posterior."""
    dataset, unique = model.training, model.training.unique
    problem = build_ridge_design(
        unique, dataset.targets, model.alphas, model.trend.spec, 0.0, budget
    ).problem
    coef = np.zeros((dataset.n_samples, len(model.alphas)))
    if isinstance(model, PrecomputedRidgeModel):
        coef = model.dual_coef
        unique_coef = coef[unique.unique_indices]
        has_zeros = unique_coef.any(axis=0) != unique_coef.all(axis=0)
        if not model.is_exact or has_zeros.any():
            raise ValueError("A landmark or singular fit would need the Gram matrix.")
    elif (
        isinstance(model, DualRidgeModel)
        and problem.is_regularized(
            KernelOperator(model.native_kernel, unique.X_unique)
        ).all()
    ):
        coef[model.unique_indices] = model.merged_coef
    else:
        assert isinstance(model, KernelRidgeModel)
        return model.build_posterior(dataset, budget).estimate_stds()

    # The order of the unique samples may differ between releases.
    merged_coef = np.zeros(problem.y.shape)
    np.add.at(merged_coef, unique.inverse_indices, coef[unique.nonzero_weight_indices])
    alphas = model.alphas.clip(MIN_ALPHA)
    terms = compute_dual_terms(problem.y, merged_coef, alphas)
    return estimate_stds(terms, dataset, problem)
