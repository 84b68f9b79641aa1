"""Migrations of `RepresenterClassifierCV`."""

from .._persistence import State
from .common import replace_private_attributes


def migrate_calibrated_v2_to_v3(state: State) -> State:
    """Combine the calibration curve with the model of ``estimator_``."""
    model_state = {
        "kind": "calibrated",
        # Unpickling has already migrated the inner estimator.
        "scorer": state["estimator_"].__getstate__()["_model"],
        "knots": state["_knots"],
        "knot_values": state["_heights"],
        "classes": state["classes_"],
    }
    return replace_private_attributes(state, ["_knots", "_heights"], model_state)
