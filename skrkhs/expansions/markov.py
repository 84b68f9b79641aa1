"""Kernel expansions of Gauss-Markov kernels, evaluated through their states."""

from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from .._arrays.points import PreparedInputs
from .._linalg.tiling import TILE_ELEMENTS, make_slices
from .._typing import Array, Samples
from ..kernels.capabilities import StateSpace
from ..kernels.state_space import StateSpaceModel
from .base import Expansion
from .kernel import KernelExpansion

#: About this many temporary values are held for each sample, state entry and output.
N_TEMPORARIES = 8


class Branch(NamedTuple):
    """The centers on one side of the origin of the process."""

    #: 1 for the centers after the origin, and -1 for those before it.
    direction: int
    #: The origin, the centers' times multiplied by ``direction``, and inf; ascending.
    times: Array
    #: Both of shape (order, n_outputs, n_centers).
    states: Array
    adjoint_states: Array


class MarkovExpansion(Expansion):
    """A kernel expansion, evaluated from the two centers that enclose x.

    This is the interpolation formula of the Kalman smoother, which costs
    O(log n_centers) per sample. For a time t between the centers s and u,
    f(t) = [Φ(t − s) z(s) + Q(t − s) Φ(u − t)ᵀ λ(u)]₀, where Φ is the transition
    matrix, Q the process noise, z the state, and λ the adjoint state.

    Parameters
    ----------
    dual : KernelExpansion
        The same functions as a sum over the centers.
    states : ndarray of shape (2, order, n_outputs, n_centers)
        z and λ, with the centers in the order of `StateSpaceModel.compute_steps`.
    """

    dual: KernelExpansion

    def __init__(self, dual: KernelExpansion, states: Array) -> None:
        super().__init__(dual.kernel, dual.coef)
        self.dual = dual
        self.states = states

    def combine_outputs(self, W: Array) -> MarkovExpansion:
        return MarkovExpansion(self.dual.combine_outputs(W), W.T @ self.states)

    @cached_property
    def _branches(self) -> list[Branch]:
        model = self._build_model(self.dual.center_inputs)
        order, _, n_backward = model.compute_steps()
        branches = []
        for direction, indices in (-1, slice(n_backward)), (1, slice(n_backward, None)):
            times = direction * model.times[order[indices]]
            if len(times):
                padded_times = np.r_[model.origin, times, np.inf]
                states, adjoint_states = self.states[..., indices]
                branches.append(Branch(direction, padded_times, states, adjoint_states))
        return branches

    def _build_model(self, inputs: PreparedInputs) -> StateSpaceModel:
        # The solver that computed the states has established this capability.
        return cast("StateSpace", self.kernel).build_state_space_model(inputs)

    def _make_chunks(self, X: Samples) -> list[slice]:
        n_values = N_TEMPORARIES * self.states.shape[1] * self.n_outputs
        return make_slices(X.shape[0], max(TILE_ELEMENTS // n_values, 1))

    def fill_values(self, X: Samples, out: Array) -> None:
        inputs = self.kernel.prepare_inputs(X, reference=self.dual.center_inputs)
        model = self._build_model(inputs)
        out[...] = 0
        for branch in self._branches:
            n_centers = branch.states.shape[-1]
            times = np.maximum(branch.direction * model.times, branch.times[0])
            # Indices into branch.times, in which the centers are 1 to n_centers.
            next_indices = branch.times.searchsorted(times, side="right")
            next_indices = next_indices.clip(1, n_centers + 1)
            has_previous, has_next = next_indices > 1, next_indices <= n_centers
            time_since = times - branch.times[next_indices - 1]
            time_until = np.where(has_next, branch.times[next_indices] - times, 0)

            states = branch.states[..., next_indices - 2] * has_previous
            state_weights = model.compute_transitions(time_since)[0]
            out += np.einsum("in,itn->nt", state_weights, states)

            center_indices = (next_indices - 1) % n_centers
            adjoint_states = branch.adjoint_states[..., center_indices] * has_next
            adjoint_weights = np.einsum(
                "ijn,jn->in",
                model.compute_transitions(time_until),
                model.compute_process_noise(time_since)[0],
            )
            out += np.einsum("in,itn->nt", adjoint_weights, adjoint_states)

    def _add_gradient(self, X: Samples, out: Array) -> None:
        self.dual._add_gradient(X, out)
