"""Kalman's filter and smoother, vectorized over the samples."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from ..._linalg.recurrences import (
    CHUNK_STEPS,
    LinearRecurrence,
    RiccatiRecurrence,
    matmul_stacks,
    transpose_stack,
)
from ..._linalg.tiling import TILE_ELEMENTS, make_slices
from ..._typing import Array
from ...kernels.state_space import StateSpaceModel
from ..base import compute_column_norms


class SmoothingResult(NamedTuple):
    """The smoother's output, in time order. Targets are the middle axis."""

    coef: Array  # c = (K + α W⁻¹)⁻¹ y, (n, t)
    states: Array  # (p, t, n)
    adjoint_states: Array  # from each sample and the later ones, (p, t, n)


class KalmanSmoother:
    """A Kalman filter and smoother. A sample of infinite ``noise`` is unobserved.

    Every array is in the order of `StateSpaceModel.compute_steps`. Shapes are in
    n samples, t targets and p state variables.

    Attributes
    ----------
    order : ndarray of shape (n,)
        The sample indices in that order.
    inverse_order : ndarray of shape (n,)
        The inverse permutation.
    precisions : ndarray of shape (n,)
        One over the variance of each y, given the earlier ones.
    """

    def __init__(self, model: StateSpaceModel, noise: Array) -> None:
        order, time_deltas, n_backward = model.compute_steps()
        self.order = order
        self.inverse_order = np.empty_like(order)
        self.inverse_order[order] = np.arange(len(order))
        noise, n_samples, state_size = noise[order], len(order), model.order
        self._transitions = transitions = np.empty((state_size, state_size, n_samples))
        process_noise = np.empty(transitions.shape)
        recurrence = RiccatiRecurrence(*np.empty((3, *transitions.shape)))
        chunks = make_slices(n_samples, CHUNK_STEPS)
        for chunk in chunks:
            transitions[..., chunk] = model.compute_transitions(time_deltas[chunk])
            if n_backward and chunk.start <= n_backward < chunk.stop:
                transitions[..., n_backward] = 0  # the forward run starts from state 0
            Phi = transitions[..., chunk]
            Q = model.compute_process_noise(time_deltas[chunk])
            process_noise[..., chunk] = Q
            precisions, _, update_matrix = _compute_measurement_update(Q, noise[chunk])
            recurrence.A[..., chunk] = matmul_stacks(update_matrix, Phi)
            recurrence.C[..., chunk] = matmul_stacks(update_matrix, Q)
            recurrence.J[..., chunk] = Phi[0, :, None] * (Phi[0] * precisions)
        # The covariance of each state, given its own sample and the earlier ones.
        self._filtered_covariances = recurrence.compute_iterates()

        self.precisions = np.empty(n_samples)
        self._gains = np.empty((state_size, n_samples))
        # These two reuse the memory of the recurrence.
        self._filter_transitions = recurrence.A
        previous = _shift_forward(self._filtered_covariances, out=recurrence.C)
        for chunk in chunks:
            Phi = transitions[..., chunk]
            propagated = matmul_stacks(Phi, previous[..., chunk])
            P = matmul_stacks(propagated, transpose_stack(Phi))
            P = P + process_noise[..., chunk]
            precisions, gains, update_matrix = _compute_measurement_update(
                P, noise[chunk]
            )
            self.precisions[chunk], self._gains[:, chunk] = precisions, gains
            self._filter_transitions[..., chunk] = matmul_stacks(update_matrix, Phi)
        self._recurrence = LinearRecurrence(self._filter_transitions)

    def whiten(self, y: Array) -> Array:
        """Return L⁻¹ y, for the Cholesky factor L of K + α W⁻¹."""
        return (self._run_filter(y)[1] * np.sqrt(self.precisions)).T

    def smooth(self, y: Array) -> SmoothingResult:
        """Return the coefficients and states for y, of shape (n, t)."""
        means, innovations = self._run_filter(y)
        innovations *= self.precisions
        adjoint_inputs = _shift_backward(self._transitions[0, :, None] * innovations)
        adjoint_states = np.array(
            self._recurrence.solve(adjoint_inputs, backward=True), order="C"
        )
        states = means + matmul_stacks(self._filtered_covariances, adjoint_states)
        coef = innovations - np.einsum("in,itn->tn", self._gains, adjoint_states)
        adjoint_states[0] += coef
        return SmoothingResult(coef.T, states, adjoint_states)

    def compute_inverse_diagonal(self) -> Array:
        """Return the diagonal of (K + α W⁻¹)⁻¹."""
        from_later = _compute_quadratic_forms(self._gains, self._information)
        return self.precisions + from_later

    def compute_variances(self) -> Array:
        """Return the variance of f at each sample, given all of them."""
        first_row = self._filtered_covariances[0]
        reduction = _compute_quadratic_forms(first_row, self._information)
        return (first_row[0] - reduction).clip(0)

    def compute_covariances(self, step_indices: Array) -> Array:
        """Return the covariance of f between some steps, in ascending order."""
        state_size, _, n_samples = self._transitions.shape
        first_row = self._filtered_covariances[0][:, step_indices]
        information = self._information[..., step_indices]
        right = -np.einsum("ijn,jn->in", information, first_row)
        right[0] += 1
        upper = np.empty((len(step_indices),) * 2)
        chunk_size = 2 * TILE_ELEMENTS // (n_samples * state_size)
        for chunk in make_slices(len(step_indices), chunk_size):
            steps = step_indices[chunk]
            impulses = np.zeros((state_size, len(steps), n_samples))
            impulses[:, range(len(steps)), steps] = first_row[:, chunk]
            propagated = self._recurrence.solve(impulses)[..., step_indices]
            upper[chunk] = np.einsum("itn,in->tn", propagated, right)
        return upper + np.triu(upper, 1).T

    def _run_filter(self, y: Array) -> tuple[Array, Array]:
        """Return the filtered state means, (p, t, n), and the innovations, (t, n)."""
        means = self._recurrence.solve(self._gains[:, None] * y.T)
        predicted = np.einsum("in,itn->tn", self._transitions[0], _shift_forward(means))
        return means, y.T - predicted

    @cached_property
    def _information(self) -> Array:
        """The covariance of each adjoint state, from the later samples: (p, p, n)."""
        first_row = self._transitions[0]
        observed_information = first_row[:, None] * (first_row * self.precisions)
        stacks = (
            transpose_stack(self._filter_transitions),
            observed_information,
            np.broadcast_to(0.0, observed_information.shape),
        )
        backward = RiccatiRecurrence(*(stack[..., ::-1] for stack in stacks))
        return _shift_backward(backward.compute_iterates()[..., ::-1])


class GlsFit(NamedTuple):
    """The generalized least-squares fit of the unpenalized basis U."""

    basis_coef: Array
    residuals: Array  # y − U b, in time order
    residual_norm: Array  # ‖L⁻¹ (y − U b)‖ per target, for K + α W⁻¹ = L Lᵀ
    R: Array  # with RᵀR = Uᵀ (K + α W⁻¹)⁻¹ U


def fit_gls_trend(smoother: KalmanSmoother, basis: Array, y: Array) -> GlsFit:
    """Fit ``basis`` to y, both in sample order, by QR of the whitened basis."""
    basis, y = basis[smoother.order], y[smoother.order]
    whitened = smoother.whiten(np.hstack([basis, y]))
    whitened_basis, whitened_y = np.hsplit(whitened, [basis.shape[1]])
    Q, R = np.linalg.qr(whitened_basis)
    projection = Q.T @ whitened_y
    coef = np.linalg.solve(R, projection)
    residual_norm = compute_column_norms(whitened_y - Q @ projection)
    return GlsFit(coef, y - basis @ coef, residual_norm, R)


def _compute_measurement_update(P: Array, noise: Array) -> tuple[Array, Array, Array]:
    """Return the precision of an observation of f, its gain G, and I − G eᵀ."""
    precisions = 1 / (P[0, 0] + noise)
    gains = P[0] * precisions
    update_matrix = np.zeros(P.shape)
    update_matrix[range(len(P)), range(len(P))] = 1
    update_matrix[1:, 0] = -gains[1:]
    with np.errstate(divide="ignore", over="ignore"):
        update_matrix[0, 0] = 1 / (1 + P[0, 0] / noise)  # 1 − G, without cancellation
    return precisions, gains, update_matrix


def _compute_quadratic_forms(x: Array, M: Array) -> Array:
    return np.einsum("in,ijn,jn->n", x, M, x)


def _shift_forward(stack: Array, out: Array | None = None) -> Array:
    """Return each step's predecessor, and 0 for the first."""
    out = np.empty(stack.shape) if out is None else out
    out[..., 0], out[..., 1:] = 0, stack[..., :-1]
    return out


def _shift_backward(stack: Array) -> Array:
    return _shift_forward(stack[..., ::-1])[..., ::-1]
