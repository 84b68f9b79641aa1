"""Migrations of `RepresenterClassifier` and `RepresenterRegressor`.

Their formats 1 and 2 are identical.
"""

import numpy as np
from scipy import sparse

from .._persistence import State
from ..kernels.resolve import is_precomputed
from .common import as_columns, convert_samples, replace_private_attributes

_V2_SCORER_ATTRIBUTES = "_level", "_primal_coef"


def migrate_regressor_v2_to_v3(state: State) -> State:
    """Build the model, and add ``epsilon_``, which was not stored."""
    if "epsilon_" not in state:
        has_epsilon = state["loss"] == "epsilon_insensitive"
        state = state | {"epsilon_": float(state["epsilon"]) if has_epsilon else None}
    model_state = {
        "kind": "regressor",
        "scorer": _convert_scorer(state),
        "link": "log" if state["_is_log"] else "identity",
    }
    names = [*_V2_SCORER_ATTRIBUTES, "_is_log"]
    return replace_private_attributes(state, names, model_state)


def migrate_classifier_v2_to_v3(state: State) -> State:
    """Build the model, with its margin statistics."""
    scorer = _convert_scorer(state)
    model_state = {
        "kind": "one_vs_one" if state["_has_contests"] else "classifier",
        "scorer": scorer,
        "classes": state["classes_"],
        "margin_statistics": _convert_margins(state["_margins"]),
    }
    if scorer["kind"] == "kernel_convex" and sparse.issparse(scorer["dual_coef"]):
        model_state["kind"] = "sparse_one_vs_one"
    names = [*_V2_SCORER_ATTRIBUTES, "_has_contests", "_center_classes", "_margins"]
    return replace_private_attributes(state, names, model_state)


def _convert_scorer(state: State) -> State:
    """Return the state of the `ConvexModel`."""
    fields = {
        "kernel": state["kernel_"],
        "n_features": state.get("n_features_in_", 1),
        "dual_coef": as_columns(convert_samples(state["dual_coef_"])),
        "intercept": state["_level"],
        "alphas": np.atleast_1d(state["alpha_"]),
        "dual_gap": state["dual_gap_"],
        "n_iter": state["n_iter_"],
    }
    if is_precomputed(state["kernel_"]):
        return fields | {"kind": "precomputed_convex"}
    fields["centers"] = convert_samples(state["X_fit_"])
    if state["_primal_coef"] is None:
        return fields | {"kind": "kernel_convex"}
    return fields | {"kind": "primal_convex", "primal_coef": state["_primal_coef"]}


def _convert_margins(margins: State) -> State:
    return {
        "kind": "margin_statistics",
        "margins": margins["values"],
        "counts": margins["counts"],
        "kernel_trace": margins["trace"],
        "function_norm": margins["norm"],
        "is_norm_fixed": margins["is_norm_fixed"],
        "has_intercept": margins["level"] is not None,
        "intercept_norm": margins["level"] or 0.0,
        "contraction_factor": margins["contraction"],
    }
