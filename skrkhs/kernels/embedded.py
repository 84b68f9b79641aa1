"""The kernel on categories that are replaced by learned coordinates."""

import numpy as np
from sklearn.gaussian_process import kernels as sk

from .._data.samples import as_dense, as_numeric
from .._persistence import set_module
from .._typing import Array, Samples
from .algebra import OPERATIONS, format_operand
from .categories import list_labels
from .mapped import Mapped, MappedInputs
from .recoded import ColumnLevels


@set_module("skrkhs.kernels")
class Embedded(Mapped):
    """A kernel on samples in which each level of some columns becomes a number.

    Parameters
    ----------
    kernel : kernel
        The kernel on the numeric samples.
    levels : list of (int, list)
        The levels of each embedded column. None stands for a missing value.
    coordinates : ndarray of shape (n_levels,)
        The number for each level, over all columns in order. Any other level is at 0.
        They are not part of ``theta``.
    """

    requires_vector_input = False
    runs_on_device = False

    def __init__(
        self, kernel: sk.Kernel, levels: ColumnLevels, coordinates: Array
    ) -> None:
        self.kernel = kernel
        self.levels = levels
        self.coordinates = coordinates

    def transform_inputs(self, X: Samples) -> Samples:
        return LevelBasis(X, self.levels).apply_embedding(self.coordinates)

    def get_vjp_inputs(self, X: Samples) -> tuple[Samples, ...]:
        return ()

    def compute_transform_vjp(self, A: MappedInputs, G: Array) -> Array:
        G = G.copy()
        G[:, [column for column, _ in self.levels]] = np.nan
        return G

    def get_complete_columns(self, n_features: int) -> set[int]:
        return set(range(n_features)) - {column for column, _ in self.levels}

    def count_operand_features(self, n_features: int | None) -> int | None:
        return n_features

    def __repr__(self) -> str:
        return f"{format_operand(self.kernel, *OPERATIONS)}.after(<level coordinates>)"


class LevelBasis:
    """The embedding of fixed samples, as an affine map of the coordinates.

    Attributes
    ----------
    indices : ndarray of shape (n_samples, n_embedded_columns)
        The index of each level's coordinate, or ``n_levels`` if it has none.
    """

    def __init__(self, X: Samples, levels: ColumnLevels) -> None:
        X = as_dense(X).copy()
        self._columns = [column for column, _ in levels]
        self.n_levels = sum(len(labels) for _, labels in levels)
        self.indices = np.empty((len(X), len(levels)), dtype=np.intp)
        offset = 0
        for indices, (column, labels) in zip(self.indices.T, levels, strict=True):
            table = {label: index for index, label in enumerate(labels, offset)}
            indices[:] = [
                table.get(v, self.n_levels) for v in list_labels(X[:, column])
            ]
            offset += len(labels)
        X[:, self._columns] = 0.0
        self._X_numeric = as_numeric(X)

    def apply_embedding(self, coordinates: Array) -> Array:
        """Return the numeric samples, of shape (n_samples, n_features)."""
        X = self._X_numeric.copy()
        X[:, self._columns] = np.append(coordinates, 0.0)[self.indices]
        return X

    def apply_adjoint(self, cotangent: Array) -> Array:
        """Return the gradient of ⟨cotangent, embedding⟩ in the coordinates."""
        values = cotangent[:, self._columns].ravel()
        return np.bincount(self.indices.ravel(), values, self.n_levels + 1)[:-1]
