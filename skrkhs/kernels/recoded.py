"""The kernel on categories that are replaced by their rank, or merged."""

from typing import Any

import numpy as np
from sklearn.gaussian_process import kernels as sk

from .._data.samples import narrow_dtype
from .._persistence import set_module
from .._typing import Array, Samples
from .algebra import OPERATIONS, format_operand
from .mapped import Mapped, MappedInputs

#: Pairs of a column index and a list of that column's levels.
type ColumnLevels = list[tuple[int, list[Any]]]

# The code that all merged levels share.
_MERGED_CODE = -1.0


@set_module("skrkhs.kernels")
class Recoded(Mapped):
    """A kernel on samples in which some levels are replaced by their list index.

    Parameters
    ----------
    kernel : kernel
        The kernel on the recoded samples. Missing values stay missing.
    ordered_levels : list of (int, list)
        The ascending levels of each ordinal column. Any other level is an error.
    recurring_levels : list of (int, list)
        The levels to keep in each nominal column. All others are merged into one.
    """

    requires_vector_input = False
    runs_on_device = False

    def __init__(
        self,
        kernel: sk.Kernel,
        ordered_levels: ColumnLevels,
        recurring_levels: ColumnLevels,
    ) -> None:
        self.kernel = kernel
        self.ordered_levels = ordered_levels
        self.recurring_levels = recurring_levels

    def transform_inputs(self, X: Samples) -> Samples:
        X = X.copy()
        for column, levels in self.ordered_levels:
            codes = _encode_levels(X[:, column], levels)
            if (is_unknown := codes == _MERGED_CODE).any():
                raise ValueError(
                    f"Column {column} has the level {X[is_unknown, column][0]!r}, "
                    f"whose order among {levels} is unknown. List it in the column's "
                    "categories for fit, or replace it by a missing value."
                )
            X[:, column] = codes
        for column, levels in self.recurring_levels:
            X[:, column] = _encode_levels(X[:, column], levels)
        return narrow_dtype(X)

    def get_vjp_inputs(self, X: Samples) -> tuple[Samples, ...]:
        return ()

    def compute_transform_vjp(self, A: MappedInputs, G: Array) -> Array:
        G = G.copy()
        G[:, [column for column, _ in self.ordered_levels]] = np.nan
        return G

    def get_complete_columns(self, n_features: int) -> set[int]:
        return self.kernel.get_complete_columns(n_features)

    def get_active_columns(self, n_features: int) -> set[int]:
        return self.kernel.get_active_columns(n_features)

    def count_operand_features(self, n_features: int | None) -> int | None:
        return n_features

    def __repr__(self) -> str:
        return f"{format_operand(self.kernel, *OPERATIONS)}.after(<category codes>)"


def _encode_levels(values: Array, levels: list[Any]) -> Array:
    codes = {level: float(code) for code, level in enumerate(levels)}
    return np.array(
        [codes.get(v, _MERGED_CODE) if v == v else np.nan for v in values.tolist()]
    )
