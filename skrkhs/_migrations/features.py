"""Migrations of the three feature maps, whose formats 1 and 2 are the same."""

from .._persistence import State
from .._runtime import backend
from ..kernels.resolve import is_precomputed
from .common import convert_samples, replace_private_attributes

_V2_MERCER_ATTRIBUTES = "_centers", "_coef", "_offset", "_mean", "_index", "_measure"


def migrate_mercer_v2_to_v3(state: State) -> State:
    """Select the kind of model by which of the private attributes are None."""
    coef = state.get("_coef")  # a closed-form fit may not have stored it
    if state["_index"] is not None:
        model_state = {
            "kind": "closed_form_mercer",
            "measure": state["_measure"],
            "term_indices": state["_index"],
        }
    elif is_precomputed(state["kernel_"]):
        model_state = {"kind": "precomputed_mercer", "coef": coef}
    elif state["_centers"] is None:
        model_state = {"kind": "primal_mercer", "coef": coef}
    else:
        centers = convert_samples(state["_centers"])
        model_state = {"kind": "dual_mercer", "centers": centers, "coef": coef}
    model_state |= {
        "eigenvalues": state["eigenvalues_"],
        "explained_variance_ratio": state["explained_variance_ratio_"],
        "residual_trace": state["residual_trace_"],
        "solver": state["solver_"],
        "centering": _convert_centering(state),
    }
    return replace_private_attributes(state, _V2_MERCER_ATTRIBUTES, model_state)


def migrate_fourier_v2_to_v3(state: State) -> State:
    """Move the frequencies, their amplitudes and their phases into the model."""
    model_state = {
        "kind": "fourier_features",
        "n_components": state["n_components_"],
        "frequencies": state["frequencies_"],
        "amplitudes": state["_amplitudes"],
        "phases": state["_phases"],
        "origin": state["_origin"],
    }
    names = "_amplitudes", "_phases", "_origin"
    return replace_private_attributes(state, names, model_state)


def migrate_taylor_v2_to_v3(state: State) -> State:
    """Move the series into the model."""
    model_state = {
        "kind": "taylor_features",
        "series": state["_series"],
        "n_components": state["n_components_"],
        "has_monomial_names": False,
    }
    return replace_private_attributes(state, ["_series"], model_state)


def _convert_centering(state: State) -> State:
    offset = state["_offset"]
    if state["_mean"] is not None:
        centers, coef, squared_norm = state["_mean"]
        return {
            "kind": "kernel_centering",
            "offset": offset,
            "centers": convert_samples(centers),
            "coef": coef,
            "squared_norm": float(squared_norm),
        }
    # The parameter ``center`` may have been changed after the fit.
    if is_precomputed(state["kernel_"]) and backend.to_numpy(offset).any():
        return {"kind": "offset_centering", "offset": offset}
    return {"kind": "no_centering"}
