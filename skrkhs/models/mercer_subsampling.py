"""Eigenfeatures of more samples than fit in memory, by adaptive subsampling.

The leading eigenfunctions of a subsample span a small subspace. One pass over all
samples gives the Rayleigh-Ritz eigenpairs in it, whose eigenvalues are lower bounds.
The next subsample is drawn by importance sampling on the residual diagonal.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from sklearn.utils import check_random_state

from .._data.deduplicated import DeduplicatedDataset
from .._data.lazy import map_reduce
from .._linalg.dense import compute_eigh, compute_squared_norms
from .._linalg.tiling import accumulate_chunks, get_chunk_rows, make_slices
from .._planning.features import EigensolverPlan, SubsamplingPlan
from .._runtime import backend
from .._typing import Array, Samples
from ..expansions import KernelExpansion
from ..operators import KernelOperator
from ..spectrum.operator import Eigenfeatures, count_components
from ..spectrum.pivoted import get_subspace_size

_MAX_SUBSAMPLES = 5
# A subsample that lowers the trace error by less than this fraction is the last.
_MIN_RELATIVE_GAIN = 0.01
# A trace error below this fraction of the trace is round-off.
_TRACE_RTOL = 1e-12
# Keeps the sampling probabilities positive if every residual is 0.
_MIN_IMPORTANCE = 1e-300


class SubsampleFit(NamedTuple):
    """Eigenfeatures under all samples, as expansions over one subsample.

    Attributes
    ----------
    subsample : DeduplicatedDataset
        The subsample, with importance weights that sum to 1.
    eigenfeatures : Eigenfeatures
        The eigenfeatures, whose indices and values refer to its unique samples.
    mean_coef : ndarray of shape (n_unique,)
        The coefficients of the mean embedding.
    residual_diagonal : ndarray of shape (n_samples,)
        For every sample, the part of k(x, x) that lies outside the subspace.
    """

    subsample: DeduplicatedDataset
    eigenfeatures: Eigenfeatures
    mean_coef: Array
    residual_diagonal: Array

    @property
    def trace_error(self) -> float:
        """The part of the operator's trace that the eigenvalues omit."""
        return self.eigenfeatures.trace - self.eigenfeatures.eigenvalues.sum()


class _Moments(NamedTuple):
    """The first two moments of the shifted features, and each sample's residual."""

    first: Array
    second: Array
    residual_diagonal: Array

    def merge_partition(self, other: _Moments) -> _Moments:
        return _Moments(
            self.first + other.first,
            self.second + other.second,
            np.append(self.residual_diagonal, other.residual_diagonal),
        )


class AdaptiveSubsampler:
    """Draws subsamples until the trace error stops falling.

    Parameters
    ----------
    plan : SubsamplingPlan
        The samples, the kernel and the sizes.
    run_eigensolver : callable
        Returns the eigenfeatures of a subsample, given its plan and probabilities.
    """

    def __init__(
        self,
        plan: SubsamplingPlan,
        run_eigensolver: Callable[[EigensolverPlan, Array], Eigenfeatures],
    ) -> None:
        self._plan = plan
        self._run_eigensolver = run_eigensolver
        weights = plan.dataset.sample_weight
        self._probabilities = weights / weights.sum()
        self._rng = check_random_state(plan.settings.random_state)

    def compute_eigenfeatures(self) -> SubsampleFit:
        """Return the best fit; for a fraction of the trace, the second one."""
        probabilities = self._probabilities
        best = self._fit_subsample(self._draw_subsample(probabilities))
        for _ in range(_MAX_SUBSAMPLES - 1):
            if best.trace_error <= _TRACE_RTOL * best.eigenfeatures.trace:
                break
            residuals = best.residual_diagonal
            importance = residuals + probabilities @ residuals + _MIN_IMPORTANCE
            fit = self._fit_subsample(self._draw_subsample(probabilities * importance))
            if self._plan.n_components < 1:  # the fraction fixes the trace error
                return fit
            relative_gain = 1 - fit.trace_error / best.trace_error
            if relative_gain > 0:
                best = fit
            if relative_gain < _MIN_RELATIVE_GAIN:
                break
        return best

    def _draw_subsample(self, proposal: Array) -> DeduplicatedDataset:
        """Sample with replacement from ``proposal``, with importance weights."""
        size = self._plan.subsample_size
        proposal = proposal / proposal.sum()
        frequencies = self._rng.multinomial(size, proposal) / size
        indices = np.flatnonzero(frequencies)
        ratios = self._probabilities[indices] / proposal[indices]
        weights = frequencies[indices] * ratios
        X = backend.take(self._plan.dataset.X, indices)
        return DeduplicatedDataset(X, weights / weights.sum())

    def _fit_subsample(self, subsample: DeduplicatedDataset) -> SubsampleFit:
        """Return the Rayleigh-Ritz eigenfeatures in a subsample's leading subspace."""
        plan, n_components = self._plan, self._plan.n_components
        if n_components < 1:
            subspace_size = (1 + n_components) / 2
        else:
            subspace_size = get_subspace_size(int(n_components))
        gram = KernelOperator(plan.native_kernel, subsample.X_unique)
        basis = self._run_eigensolver(
            plan.plan_subsample(gram, subspace_size), subsample.weights
        )
        assert basis.center_indices is not None
        centers = backend.take(subsample.X_unique, basis.center_indices)
        expansion = KernelExpansion(plan.native_kernel, centers, basis.coef)

        # Moments about the subsample's mean avoid cancellation in the covariance.
        moments = map_reduce(
            plan.dataset.X,
            partial(_accumulate_moments, expansion, basis.offset),
            _Moments.merge_partition,
            self._probabilities,
        )
        mean_shift = moments.first * float(plan.settings.center)
        mean = basis.offset + mean_shift
        covariance = moments.second - mean_shift[:, None] * mean_shift
        eigenvalues, eigenvectors = compute_eigh(covariance)
        eigenvalues = eigenvalues[::-1]

        # Only the subsample estimates the part of the mean outside the subspace.
        explained_norm = float(basis.offset @ basis.offset)
        mean_residual = max(basis.mean_squared_norm - explained_norm, 0)
        residual_trace = self._probabilities @ moments.residual_diagonal
        residual_trace = max(residual_trace - mean_residual, 0)
        trace = eigenvalues.sum() + residual_trace
        n_retained = count_components(eigenvalues, 0, n_components, trace)
        descending = backend.get_namespace(mean).flip(eigenvectors, axis=1)
        eigenvectors = descending[:, :n_retained]
        coef_shift = backend.to_numpy(basis.coef @ (mean - basis.offset))
        mean_coef = subsample.weights.copy()
        mean_coef[basis.center_indices] += coef_shift
        eigenfeatures = Eigenfeatures(
            solver=basis.solver,
            eigenvalues=eigenvalues[:n_retained],
            center_indices=basis.center_indices,
            coef=basis.coef @ eigenvectors,
            offset=mean @ eigenvectors,
            values=(basis.values + basis.offset - mean) @ eigenvectors,
            trace=trace,
            mean_squared_norm=float(mean_residual) + float(mean @ mean),
            residual_trace=residual_trace,
        )
        return SubsampleFit(
            subsample, eigenfeatures, mean_coef, moments.residual_diagonal
        )


def _accumulate_moments(
    expansion: KernelExpansion, shift: Array, X: Samples, probabilities: Array
) -> _Moments:
    """Return the moments of z(x) − shift, and k(x, x) − ‖z(x)‖² for each sample."""
    kernel, n_functions = expansion.kernel, expansion.coef.shape[1]
    residuals = np.zeros(len(probabilities))

    def add_chunk(chunk: slice, sums: list[Array]) -> None:
        X_chunk = backend.take(X, chunk)
        Z = expansion(X_chunk)
        diagonal = kernel.compute_diagonal(kernel.prepare_inputs(X_chunk))
        residuals[chunk] = diagonal - compute_squared_norms(Z)
        Z -= shift
        sums[0] += backend.move_like(probabilities[chunk], Z) @ Z
        Z *= backend.move_like(np.sqrt(probabilities[chunk])[:, None], Z)
        sums[1] += Z.T @ Z

    shapes = [(n_functions,), (n_functions, n_functions)]
    chunks = make_slices(len(residuals), 2 * get_chunk_rows())
    first, second = accumulate_chunks(
        add_chunk, chunks, shapes, "Samples", kernel.is_thread_safe, like=shift
    )
    return _Moments(first, second, residuals.clip(0, out=residuals))
