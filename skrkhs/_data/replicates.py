"""The pure error of replicated samples."""

from typing import NamedTuple

import numpy as np

from .._typing import Array


class ReplicateError(NamedTuple):
    """The sum of squares of y within replicates of a sample, which only noise explains.

    Attributes
    ----------
    squares : ndarray of shape (n_unique, n_targets)
        The weighted sum of squared deviations from each sample's mean target.
    dof : ndarray of shape (n_unique,)
        Its degrees of freedom.
    """

    squares: Array
    dof: Array

    @classmethod
    def make_zeros(cls, n_unique: int, n_targets: int) -> ReplicateError:
        """Return the error of samples that have no replicates."""
        return cls(np.zeros((n_unique, n_targets)), np.zeros(n_unique))

    def take_samples(self, indices: Array) -> ReplicateError:
        """Return the error of some samples."""
        return ReplicateError(self.squares[indices], self.dof[indices])

    def is_dominant(self) -> bool:
        """Return whether a sample has more than three replicates on average."""
        return self.dof.sum() > 2 * len(self.dof)

    def take_targets(self, targets: slice | Array) -> ReplicateError:
        """Return the error of some target columns."""
        return ReplicateError(self.squares[:, targets], self.dof)
