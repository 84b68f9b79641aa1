"""The initial iterate of the augmented Lagrangian method, from a dual solution."""

from typing import NamedTuple

import numpy as np

from ..._typing import Array
from .losses import PiecewiseLinearLoss
from .parameterizations import Iterate
from .risk import Risk


class WarmStart(NamedTuple):
    """An iterate that is stationary for ``slopes``, one for each term of the loss."""

    iterate: Iterate
    slopes: Array


def build_warm_start(
    risk: Risk[PiecewiseLinearLoss],
    alpha: float,
    dual_coef: Array,
    values: Array,
    intercept: Array,
) -> WarmStart:
    """Return the warm start with these coefficients and values per observation."""
    unit_coef = (dual_coef / risk.weights)[:, None]
    sample_values = np.empty((risk.sample_indices[-1] + 1, 1))
    sample_values[risk.sample_indices, 0] = values
    _, left_slopes, right_slopes = risk.loss.get_breakpoints(risk.y)
    slopes = np.minimum(np.maximum(-2 * alpha * unit_coef, left_slopes), right_slopes)
    iterate = Iterate(risk.sum_by_sample(unit_coef), sample_values, intercept)
    return WarmStart(iterate, slopes)
