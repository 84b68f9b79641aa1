"""Vectorized linear and Riccati recurrences in small matrices.

A stack of matrices has shape (n_rows, n_columns, n_steps).
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dtbtrs

from .._typing import Array
from .tiling import make_slices

#: The number of steps in a chunk, chosen so that its stacks stay in cache.
CHUNK_STEPS = 2**15


def matmul_stacks(A: Array, B: Array) -> Array:
    """Return the matrix product of A and B at each step."""
    return np.einsum("ijn,jkn->ikn", A, B)


def transpose_stack(A: Array) -> Array:
    """Transpose each matrix of a stack."""
    return A.swapaxes(0, 1)


class LinearRecurrence:
    """The recurrence xᵢ = Aᵢ xᵢ₋₁ + bᵢ from 0, which is a banded triangular system."""

    def __init__(self, A: Array) -> None:
        n_states, _, n_steps = A.shape
        band = np.zeros((n_steps, n_states, 2 * n_states))
        for i, j in np.ndindex(n_states, n_states):
            np.negative(A[i, j, 1:], out=band[:-1, j, n_states + i - j])
        self._band = band.reshape(n_steps * n_states, -1).T

    def solve(self, b: Array, backward: bool = False) -> Array:
        """Return x for b of shape (n_states, n_targets, n_steps).

        With ``backward``, the recurrence is xᵢ = Aᵢ₊₁ᵀ xᵢ₊₁ + bᵢ.
        """
        n_states, n_targets, n_steps = b.shape
        if n_targets == 0:
            return b
        right_hand_sides = b.transpose(1, 2, 0).reshape(n_targets, n_steps * n_states).T
        x, _ = dtbtrs(self._band, right_hand_sides, "L", "T" if backward else "N", "U")
        return x.T.reshape(n_targets, n_steps, n_states).transpose(2, 0, 1)


class RiccatiRecurrence(NamedTuple):
    """The maps P ↦ A (I + P J)⁻¹ P Aᵀ + C, which are closed under composition.

    Their iterates are computed by a scan of logarithmic depth (Särkkä and
    García-Fernández, 2021).
    """

    A: Array
    C: Array
    J: Array

    def compute_iterates(self) -> Array:
        """Return the stack of P after each map, starting from P = 0."""
        result = np.empty_like(self.C, order="C")
        previous = np.zeros((*self.C.shape[:2], 1))
        for steps in make_slices(self.C.shape[2], CHUNK_STEPS):
            result[..., steps] = self._take_steps(steps)._scan_maps(previous)
            previous = result[..., steps.stop - 1 : steps.stop]
        return result

    def _take_steps(self, steps: slice) -> RiccatiRecurrence:
        return RiccatiRecurrence(
            *(np.ascontiguousarray(part[..., steps]) for part in self)
        )

    def _scan_maps(self, initial: Array) -> Array:
        if (n := self.A.shape[2]) == 1:
            return self._apply_maps(initial)
        even_maps = self._take_steps(slice(0, n, 2))
        odd_maps = self._take_steps(slice(1, n, 2))
        paired_maps = odd_maps._compose_with(even_maps._take_steps(slice(n // 2)))
        del odd_maps  # a copy, which need not outlive the recursion
        odd_iterates = paired_maps._scan_maps(initial)
        preceding = np.concatenate([initial, odd_iterates[..., : (n - 1) // 2]], axis=2)
        result = np.empty(self.C.shape)
        result[..., 1::2] = odd_iterates
        result[..., ::2] = even_maps._apply_maps(preceding)
        return result

    def _apply_maps(self, P: Array) -> Array:
        return self._propagate_covariance(
            matmul_stacks(self.A, self._compute_update_matrix(P)), P
        )

    def _compose_with(self, inner: RiccatiRecurrence) -> RiccatiRecurrence:
        """Return the maps that apply ``inner`` and then ``self``."""
        update_matrix = self._compute_update_matrix(inner.C)
        gain = matmul_stacks(self.A, update_matrix)
        information = matmul_stacks(
            transpose_stack(matmul_stacks(update_matrix, inner.A)),
            matmul_stacks(self.J, inner.A),
        )
        return RiccatiRecurrence(
            matmul_stacks(gain, inner.A),
            self._propagate_covariance(gain, inner.C),
            information + inner.J,
        )

    def _propagate_covariance(self, gain: Array, P: Array) -> Array:
        return matmul_stacks(matmul_stacks(gain, P), transpose_stack(self.A)) + self.C

    def _compute_update_matrix(self, P: Array) -> Array:
        """Return (I + P J)⁻¹ by cofactors, which are invariant to state scaling."""
        M = matmul_stacks(P, self.J)
        n_states = len(M)
        M[range(n_states), range(n_states)] += 1
        if n_states == 1:
            return 1 / M
        if n_states == 2:
            adjugate = np.array([[M[1, 1], -M[0, 1]], [-M[1, 0], M[0, 0]]])
        else:
            adjugate = np.array(
                [np.cross(M[:, j - 2], M[:, j - 1], axis=0) for j in range(3)]
            )
        return adjugate / np.einsum("in,in->n", adjugate[0], M[:, 0])
