"""Fits of a learned kernel plus three simple ones, which have no learned structure.

Amplitudes have the order: learned, nearly linear, smooth and rough kernel, and noise.
"""

import copy
from functools import cached_property, reduce
from itertools import compress
from operator import add
from typing import Any, NamedTuple

import numpy as np

from .._data.samples import as_dense
from .._typing import Array, Samples
from ..kernels.algebra import Constant, Product
from ..kernels.automatic import make_feature_kernel, make_rough_kernel, scale_distances
from ..kernels.base import Kernel
from ..kernels.encoding import Encoding
from ..operators import KernelOperator
from .blocks import TuningData
from .search import Candidate
from .stacking import Fold, GeneralizedLeastSquares, RidgeFold

# The length scales of the two Gaussian kernels, as multiples of the typical distance.
# The first is linear within the data, but bounded.
_GAUSSIAN_SCALE_FACTORS = (10, 3)
# The unit of noise is at least this fraction of the leave-one-out error. A rough kernel
# can absorb the noise at no cost in that error, and would then report none.
_MIN_NOISE_FRACTION = 0.1
# That error is at least this fraction of the variance, to stay above round-off.
_MIN_RELATIVE_ERROR = 1e-16
# Samples cannot fill a grid in more features than this.
_MAX_DESIGN_FEATURES = 100


class LearnedTerm(NamedTuple):
    """A learned kernel, fitted alone to all samples.

    Attributes
    ----------
    candidate : Candidate
        The kernel and its alpha.
    K : ndarray of shape (n_samples, n_samples)
        Its Gram matrix.
    scales : ndarray of shape (5,)
        The variance of y that each amplitude of 1 stands for. They make amplitudes
        comparable between folds.
    amplitudes : ndarray of shape (5,)
        Those of the candidate alone.
    loo_errors : ndarray of shape (n_samples,)
        Its weighted squared leave-one-out errors, summed over the targets.
    """

    candidate: Candidate
    K: Array
    scales: Array
    amplitudes: Array
    loo_errors: Array


class KernelSum:
    """Adds the simple kernels to learned terms, on the samples of ``data``."""

    #: The prior amplitudes, with and without the learned kernel.
    prior_amplitudes = np.array([0.3, 50, 1, 0.1, 1])
    simple_prior_amplitudes = np.array([0, 50, 5, 0.3, 1])
    #: The starts for the latter. The second is a smooth function without noise.
    simple_starts: tuple[Array, ...] = (
        simple_prior_amplitudes,
        np.array([0, 1e4, 1e4, 3e-3, 1e-2]),
    )

    def __init__(self, data: TuningData, encoding: Encoding) -> None:
        self.data = data
        self._encoding = encoding
        self.start = self.prior_amplitudes
        arguments = encoding.transform_samples(data.X), data.weights, encoding
        gaussian = make_feature_kernel(*arguments)
        kernels = [scale_distances(gaussian, 1 / c) for c in _GAUSSIAN_SCALE_FACTORS]
        kernels.append(make_rough_kernel(*arguments))
        self._simple_kernels = list(map(encoding.wrap_kernel, kernels))

    @cached_property
    def _simple_matrices(self) -> list[Array]:
        return list(map(self._compute_gram, self._simple_kernels))

    def take_samples(self, indices: Array) -> KernelSum:
        """Return a sum with the same simple kernels, on the indexed samples."""
        subset = copy.copy(self)
        subset.data = self.data.take_samples(indices)
        vars(subset).pop("_simple_matrices", None)
        return subset

    def resume_amplitudes(self, amplitudes: Array) -> None:
        """Start both stacks at the rows of ``amplitudes``, without any dropped term."""
        self.prior_amplitudes = self.prior_amplitudes * (amplitudes[0] > 0)
        self.start, self.simple_starts = amplitudes[0], (amplitudes[1],)

    def evaluate_candidate(self, candidate: Candidate) -> LearnedTerm:
        """Return the term of a search's result."""
        data = self.data
        K = self._compute_gram(candidate.build_native_kernel())
        dual_coef, loo_errors = self._fit_matrix(K.copy(), candidate.alpha)
        min_error = _MIN_RELATIVE_ERROR * np.sum(data.weights @ data.y**2)
        mean_error = max(loo_errors.sum(), min_error) / data.y.size
        signal_variance = max(np.vdot(dual_coef, data.y), min_error) / data.y.size
        simple_variance = mean_error / data.weights.mean()
        noise = signal_variance * candidate.alpha
        noise_unit = np.clip(noise, _MIN_NOISE_FRACTION * mean_error, mean_error)
        scales = np.array([signal_variance, *[simple_variance] * 3, noise_unit])
        amplitudes = np.array([1, 0, 0, 0, noise / noise_unit])
        return LearnedTerm(candidate, K, scales, amplitudes, loo_errors)

    def build_fold(self, term: LearnedTerm, is_test: Array) -> Fold:
        """Return the fold that tests a term on the samples that it has not seen."""
        return RidgeFold(self.data, is_test, self._list_matrices(term), term.scales)

    def build_kernel(self, term: LearnedTerm, amplitudes: Array) -> tuple[Any, float]:
        """Return the sum with k(x, x) = 1, and alpha in that unit."""
        variances = amplitudes * term.scales
        *fractions, alpha = (variances / variances[:-1].sum()).tolist()
        candidate = term.candidate
        kernels = [candidate.space.build_kernel(candidate.theta), *self._simple_kernels]
        terms = [
            kernel if fraction == 1 else Product(Constant(fraction), kernel)
            for fraction, kernel in zip(fractions, kernels, strict=True)
            if fraction
        ]
        return reduce(add, terms), alpha

    def compute_loo_errors(self, term: LearnedTerm, amplitudes: Array) -> Array:
        """Return the same errors as `LearnedTerm.loo_errors`, for any amplitudes."""
        if np.array_equal(amplitudes, term.amplitudes):
            return term.loo_errors
        return self._fit_matrix(*self._sum_matrices(term, amplitudes))[1]

    def compute_disagreement(
        self, term: LearnedTerm, first: Array, second: Array
    ) -> float:
        """Return mean(w d²) between the features' levels, for two amplitude vectors.

        There d is the difference between their fits. It is 0 without such points.
        """
        data, predictions = self.data, []
        X_between = _move_between_levels(data.X, self._encoding)
        if X_between is None:
            return 0.0
        for amplitudes in first, second:
            K, alpha = self._sum_matrices(term, amplitudes)
            system = GeneralizedLeastSquares(K, alpha / data.weights, data.trend_basis)
            dual_coef, trend_coef = system.solve_system(data.y)
            dual_coef *= amplitudes[:-1] @ term.scales[:-1]
            kernel, _ = self.build_kernel(term, amplitudes)
            inputs = kernel.prepare_inputs(data.X)
            queries = kernel.prepare_inputs(X_between, inputs)
            K = kernel.compute_matrix(queries, inputs)
            predictions.append(K @ dual_coef + data.trend_basis @ trend_coef)
        squares = np.sum(np.subtract(*predictions) ** 2, axis=1)
        return float(np.mean(data.weights * squares))

    def _list_matrices(self, term: LearnedTerm) -> list[Array]:
        return [term.K, *self._simple_matrices]

    def _compute_gram(self, kernel: Kernel) -> Array:
        return KernelOperator(kernel, self.data.X).to_dense()

    def _sum_matrices(
        self, term: LearnedTerm, amplitudes: Array
    ) -> tuple[Array, float]:
        *variances, alpha = amplitudes * term.scales
        matrices = zip(variances, self._list_matrices(term), strict=True)
        return reduce(add, (c * K for c, K in matrices if c)), alpha

    def _fit_matrix(self, K: Array, alpha: float) -> tuple[Array, Array]:
        """Return the dual coefficients, and the leave-one-out errors."""
        data = self.data
        system = GeneralizedLeastSquares(K, alpha / data.weights, data.trend_basis)
        dual_coef, _ = system.solve_system(data.y)
        residuals = dual_coef / system.compute_precisions()[:, None]
        squares = data.weights[:, None] * residuals**2 + data.replicate_error.squares
        return dual_coef, squares.sum(axis=1)


def _move_between_levels(X: Samples, encoding: Encoding) -> Array | None:
    """Move each value of a non-binary numeric feature halfway to an adjacent level.

    A feature that another determines stays, since no new sample moves only one of them.
    """
    if X.shape[1] > _MAX_DESIGN_FEATURES:
        return None
    X = as_dense(X)
    columns = encoding.list_numeric_columns(X.shape[1])
    X_between, X_numeric = X.copy(), X[:, columns].astype(np.float64)
    is_free = ~_find_dependent_features(np.nan_to_num(X_numeric))
    for column, values in compress(zip(columns, X_numeric.T, strict=True), is_free):
        levels = np.unique(np.extract(~np.isnan(values), values))
        if len(levels) > 2:
            midpoints = (levels[1:] + levels[:-1]) / 2
            indices = midpoints.searchsorted(values).clip(max=len(midpoints) - 1)
            X_between[:, column] = np.where(
                np.isnan(values), values, midpoints[indices]
            )
    return X_between


def _find_dependent_features(X: Array) -> Array:
    """Return a mask of the features in any pair where one determines the other."""
    is_dependent, is_varying = np.zeros(X.shape[1], bool), (X[0] != X).any(axis=0)
    for values in X.T:
        _, first, codes = np.unique(values, return_index=True, return_inverse=True)
        if 2 * len(first) <= len(X):  # unique values determine anything
            is_determined = is_varying & (X[first[codes]] == X).all(axis=0)
            if is_determined.sum() > 1:
                is_dependent |= is_determined
    return is_dependent
