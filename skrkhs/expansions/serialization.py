"""The stored format of an `RKHSFunction`: arrays, kernels and measures in dicts.

A term is stored as its ``kind``, its constructor's arguments, and its ``kernel``,
which is None if it is that of the function's space. Nothing cached is stored.
"""

from collections.abc import Sequence

from .._persistence import State, restore_record
from ..kernels.base import Kernel
from ..kernels.parameters import are_kernels_equivalent
from ..kernels.resolve import Space
from ..spectrum.closed_form import MercerSeries
from .base import Expansion
from .cells import PiecewiseExpansion
from .features import FeatureExpansion
from .kernel import KernelExpansion
from .markov import MarkovExpansion


def encode_function(
    space: Space, terms: Sequence[Expansion], output_shape: tuple[int, ...]
) -> State:
    """Return the state of the sum of ``terms``, in the current format."""
    return {
        "kernel": space.kernel,
        "n_features": space.n_columns,
        "feature_names": space.names,
        "column_kinds": space.kinds,
        "terms": [_encode_term(term, space.native) for term in terms],
        "output_shape": output_shape,
    }


def decode_function(state: State) -> tuple[Space, list[Expansion], tuple[int, ...]]:
    """Return the arguments from which `encode_function` made ``state``."""
    space = Space(
        state["kernel"],
        state["n_features"],
        state["feature_names"],
        state.get("column_kinds"),
    )
    terms = [_decode_term(term_state, space.native) for term_state in state["terms"]]
    return space, terms, state["output_shape"]


def _encode_term(term: Expansion, space_kernel: Kernel) -> State:
    if isinstance(term, MarkovExpansion):
        dual = _encode_term(term.dual, space_kernel)
        return {"kind": "markov", "dual": dual, "states": term.states}
    if isinstance(term, PiecewiseExpansion):
        return {
            "kind": "piecewise",
            "landmarks": _encode_term(term.landmarks, space_kernel),
            "cells": term.cells.to_state(),
            "subset": term.subset and _encode_term(term.subset, space_kernel),
        }
    state = {"kernel": _encode_kernel(term.kernel, space_kernel), "coef": term.coef}
    if isinstance(term, KernelExpansion):
        return state | {"kind": "kernel", "centers": term.centers}
    if term.dual is not None:
        state["dual"] = _encode_term(term.dual, space_kernel)
    return state | {"kind": "features"}


def _decode_term(state: State, space_kernel: Kernel) -> Expansion:
    if state["kind"] == "kernel":
        return _decode_kernel_term(state, space_kernel)
    if state["kind"] == "markov":
        dual = _decode_kernel_term(state["dual"], space_kernel)
        return MarkovExpansion(dual, state["states"])
    if state["kind"] == "piecewise":
        landmarks = _decode_kernel_term(state["landmarks"], space_kernel)
        subset = state.get("subset") and _decode_term(state["subset"], space_kernel)
        return PiecewiseExpansion(landmarks, restore_record(state["cells"]), subset)
    kernel = _decode_kernel(state["kernel"], space_kernel)
    if "dual" not in state:
        return FeatureExpansion(kernel, state["coef"])
    dual = _decode_kernel_term(state["dual"], space_kernel)
    return FeatureExpansion(kernel, state["coef"], dual)


def _decode_kernel_term(state: State, space_kernel: Kernel) -> KernelExpansion:
    kernel = _decode_kernel(state["kernel"], space_kernel)
    return KernelExpansion(kernel, state["centers"], state["coef"])


def _encode_kernel(kernel: Kernel, space_kernel: Kernel) -> State | Kernel | None:
    """Return None for the space's kernel, and the parameters of a Mercer series."""
    if isinstance(kernel, MercerSeries):
        return {
            "kernel": _encode_kernel(kernel.kernel, space_kernel),
            "marginals": list(kernel.marginals),
            "index": kernel.index,
        }
    return None if are_kernels_equivalent(kernel, space_kernel) else kernel


def _decode_kernel(state: State | Kernel | None, space_kernel: Kernel) -> Kernel:
    if isinstance(state, dict):
        kernel = _decode_kernel(state["kernel"], space_kernel)
        return MercerSeries(kernel, state["marginals"], state["index"])
    return space_kernel if state is None else state
