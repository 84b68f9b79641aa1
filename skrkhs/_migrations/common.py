"""The steps that the migrations of all estimators share."""

from collections.abc import Iterable
from typing import Any

from scipy import sparse

from .._data.conversion import make_csr_array
from .._persistence import State


def replace_private_attributes(
    state: State, names: Iterable[str], model_state: State
) -> State:
    """Return a format 2 state with ``model_state`` in place of some attributes."""
    common = {"kernel": state["kernel_"], "n_features": state.get("n_features_in_", 1)}
    removed = set(names)
    retained = {name: value for name, value in state.items() if name not in removed}
    return retained | {"_model": common | model_state}


def as_columns(values: Any) -> Any:
    """Return a vector as a matrix with one column, and a matrix unchanged."""
    return values if values.ndim == 2 else values[:, None]


def convert_samples(X: Any) -> Any:
    """Return stored samples in the standard form, where sparse ones are CSR arrays."""
    return make_csr_array(X) if sparse.issparse(X) else X
