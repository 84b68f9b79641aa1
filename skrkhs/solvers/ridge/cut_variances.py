"""Posterior variances, each from one small solve on its query's cut of a tree."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from ..._arrays.points import PreparedInputs
from ..._compiled.policy import declare_compiled_workload
from ..._linalg import blas
from ..._linalg.dense import add_to_diagonal
from ..._linalg.tiling import make_slices
from ..._runtime.threads import run_tasks
from ..._typing import Array
from ...kernels.capabilities import Coordinates, InputGradient, require_capability
from ...operators import KernelOperator
from ..base import RidgeProblem
from .sample_tree import REFINEMENTS, SampleTree
from .variance_gradient import compute_diagonal_gradient

# The queries of one task. They share a block of kernel values with all their nodes.
_QUERIES_PER_TASK = 24
# A smaller cut spends most of its time holding the GIL.
_MIN_THREADED_NODES = 96
# A node of zero weight gets this multiple of its variance as noise, which omits it.
_OMITTED_NOISE_FACTOR = 1e40
# The sizes of a cut that are tried in order; that at which the refinements are ranked;
# and that of the reference.
_CUT_SIZES = 48, 64, 96, 128, 192, 256, 384
_RANKING_SIZE, _REFERENCE_SIZE = 128, 768
# The samples at which cuts are compared with the reference, and with the bounds.
_N_TRIAL_SAMPLES = 64
# The accepted relative error of variances, in root mean square; and that of the
# largest cuts, if the bounds are even less accurate.
_VARIANCE_RTOL, _MAX_VARIANCE_ERROR = 0.01, 0.05


class _Solution(NamedTuple):
    """The kriging weights λ and multipliers μ of each query, and its variance."""

    nodes: PreparedInputs  # the n_queries * n_nodes representatives
    kriging_weights: Array  # (n_queries, n_nodes)
    multipliers: Array  # (n_queries, n_basis)
    variances: Array  # (n_queries,), NaN where the factorization failed


class CutVariances(NamedTuple):
    """Conditions each query on its own cut of a `SampleTree`.

    Attributes
    ----------
    operator : KernelOperator
        The Gram matrix of all samples.
    problem : RidgeProblem
        Their weights and trend basis, and the one alpha.
    tree : SampleTree
        Their tree.
    basis_indices : ndarray of shape (n_basis,)
        Samples that determine the trend, which are added to every cut.
    criteria : ndarray of shape (n_parents, 2)
        The result of `SampleTree.compute_criteria`.
    n_nodes : int
        The size of a cut.
    """

    operator: KernelOperator
    problem: RidgeProblem
    tree: SampleTree
    basis_indices: Array
    criteria: Array
    n_nodes: int

    def compute_variances(
        self, inputs: PreparedInputs, basis: Array, row_indices: Array | None = None
    ) -> Array:
        """Return the variances, leaving out each query's sample in ``row_indices``."""

        def compute_chunk(chunk: slice) -> Array:
            left_out = None if row_indices is None else row_indices[chunk]
            return self._solve_systems(inputs[chunk], basis[chunk], left_out).variances

        return self._map_chunks(compute_chunk, len(inputs))

    def compute_loo_variances(self, row_indices: Array) -> Array:
        """Return the variance at each of these samples, given all the others."""
        inputs, basis = self.operator.inputs, self.problem.basis
        return self.compute_variances(
            inputs[row_indices], basis[row_indices], row_indices
        )

    def compute_gradients(self, inputs: PreparedInputs, basis: Array) -> Array:
        """Return the two parts of a `VarianceGradient`, side by side."""
        kernel = self.operator.kernel
        differentiable = require_capability(kernel, InputGradient, inputs)

        def compute_chunk(chunk: slice) -> Array:
            queries = inputs[chunk]
            solution = self._solve_systems(queries, basis[chunk])
            M = block_diag(*(-2 * solution.kriging_weights))
            gradient = differentiable.compute_input_vjp(queries, solution.nodes, M)
            gradient += compute_diagonal_gradient(kernel, queries)
            return np.hstack([gradient, 2 * solution.multipliers])

        return self._map_chunks(compute_chunk, len(inputs))

    def find_shared_observations(self, inputs: PreparedInputs) -> tuple[Array, Array]:
        """Return the samples and the weights of one cut that serves all queries."""
        cut = self.tree.merge_cuts(self._select_cuts(inputs))
        samples, weights = self._get_observations(cut[None])
        return samples[weights > 0], weights[weights > 0]

    def _map_chunks(self, compute: Callable[[slice], Array], n_queries: int) -> Array:
        chunks = make_slices(n_queries, _QUERIES_PER_TASK)
        is_large = self.n_nodes >= _MIN_THREADED_NODES
        is_threaded = is_large and self.operator.kernel.is_thread_safe
        with declare_compiled_workload():
            results = run_tasks(compute, chunks, "Variances", threaded=is_threaded)
        return np.concatenate(results)

    def _select_cuts(
        self, inputs: PreparedInputs, row_indices: Array | None = None
    ) -> Array:
        kernel = require_capability(
            self.operator.kernel, Coordinates, self.operator.inputs
        )
        coordinates = kernel.compute_coordinates(inputs)
        return self.tree.select_cuts(
            coordinates, self.criteria, self.n_nodes, row_indices
        )

    def _get_observations(self, cuts: Array) -> tuple[Array, Array]:
        """Return the sample and the weight of each node and of ``basis_indices``."""
        tree = self.tree
        samples, weights = tree.representatives[cuts], tree.weights[cuts]
        is_match = (samples[..., None] == self.basis_indices) & (cuts[..., None] > 0)
        added_weights = tree.weights[tree.leaves[self.basis_indices]]
        return (
            np.hstack([samples, np.tile(self.basis_indices, (len(cuts), 1))]),
            np.hstack([weights, added_weights * ~is_match.any(axis=1)]),
        )

    def _solve_systems(
        self, queries: PreparedInputs, basis: Array, left_out: Array | None = None
    ) -> _Solution:
        """Solve C λ − U μ = k and Uᵀλ = u, for each query's C = K + α W⁻¹."""
        kernel, alpha = self.operator.kernel, self.problem.alphas[0]
        samples, weights = self._get_observations(self._select_cuts(queries, left_out))
        if left_out is not None:
            weights[samples == left_out[:, None]] = 0
        noise = _OMITTED_NOISE_FACTOR * (self.operator.diagonal[samples] + alpha)
        np.divide(alpha, weights, out=noise, where=weights > 0)
        n_queries, n_nodes = samples.shape
        nodes = self.operator.inputs[samples.ravel()]
        blocks = kernel.compute_block(queries, nodes).reshape(n_queries, -1, n_nodes)
        cross = blocks[np.arange(n_queries), np.arange(n_queries)]
        rhs = np.dstack([cross, self.problem.basis[samples]])

        solved = rhs.mT.copy().mT  # each query's matrix is column-major
        for index, rows in enumerate(make_slices(len(nodes), n_nodes)):
            A = nodes[rows]
            C = np.asfortranarray(kernel.compute_block(A, A).T)
            add_to_diagonal(C, noise[index])
            if not blas.solve_positive_definite(C, solved[index]):
                solved[index, :, 0] = np.nan

        products = rhs.mT @ solved
        basis_residuals = basis - products[:, 1:, 0]
        schur_inverses = np.linalg.pinv(products[:, 1:, 1:], hermitian=True)
        multipliers = np.matvec(schur_inverses, basis_residuals)
        variances = (kernel.compute_diagonal(queries) - products[:, 0, 0]).clip(0)
        variances += np.vecdot(multipliers, basis_residuals)
        kriging_weights = solved[..., 0] + np.matvec(solved[..., 1:], multipliers)
        return _Solution(nodes, kriging_weights, multipliers, variances)


def select_cut_variances(
    operator: KernelOperator,
    problem: RidgeProblem,
    tree: SampleTree,
    basis_indices: Array,
    bounded_indices: Array,
    bounds: Array,
) -> CutVariances | None:
    """Return the smallest cuts that are accurate in a trial, or None.

    Their leave-one-out variances must agree with those of much larger cuts. As all cuts
    may miss relevant samples, they also may not exceed the upper ``bounds`` that
    another method gives at the samples ``bounded_indices``.
    """
    rng = np.random.default_rng(0)
    row_indices = rng.choice(np.flatnonzero(problem.is_removable()), _N_TRIAL_SAMPLES)
    selected = rng.choice(len(bounds), _N_TRIAL_SAMPLES)
    bounded_indices, bounds = bounded_indices[selected], bounds[selected]
    candidates = (
        CutVariances(operator, problem, tree, basis_indices, criteria, _RANKING_SIZE)
        for criteria in map(tree.compute_criteria, REFINEMENTS)
    )
    # Merging samples loses information, so the lowest variances are the most accurate.
    cuts = min(
        candidates, key=lambda c: np.median(c.compute_loo_variances(row_indices))
    )
    expected = cuts._replace(n_nodes=_REFERENCE_SIZE).compute_loo_variances(row_indices)
    for n_nodes in _CUT_SIZES:
        cuts = cuts._replace(n_nodes=n_nodes)
        error = _compute_error(cuts.compute_loo_variances(row_indices), expected)
        variances = cuts.compute_loo_variances(bounded_indices)
        excess = _compute_error(np.maximum(variances, bounds), bounds)
        if error <= _VARIANCE_RTOL and excess <= _VARIANCE_RTOL:
            return cuts
    bound_error = _compute_error(bounds, np.minimum(variances, bounds))
    max_error = min(_VARIANCE_RTOL + bound_error, _MAX_VARIANCE_ERROR)
    return cuts if error <= max_error and excess <= _VARIANCE_RTOL else None


def _compute_error(variances: Array, expected: Array) -> float:
    """Return the root mean square of the relative error, or NaN if it is undefined."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.sqrt(np.mean((variances / expected - 1) ** 2)))
