"""Cross-fitted amplitudes under the log loss, for two classes.

The squared error of labels rewards any kernel that bends a fit into the shape of the
logistic function. Under the log loss a steep or one-sided boundary needs no such term.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit

from .._costs import MAX_SINGLE_BLOCK_SAMPLES
from .._typing import Array
from ..kernels.base import Kernel
from ..kernels.encoding import Encoding
from .blocks import TuningData
from .cross_fitting import (
    N_FOLDS,
    average_terms,
    refine_term,
    search_folds,
    stack_candidate,
    stack_folds,
)
from .kernel_sum import KernelSum, LearnedTerm
from .search import Candidate, HyperparameterSearch
from .search_spaces import SearchSpace
from .stacking import Fold, GeneralizedLeastSquares, QuadraticModel, SplitMatrices

# Newton's method stops after this many steps, or after one that promises less log
# likelihood than this. A step that raises the objective is halved this often at most.
_MAX_ITER, _MIN_STEP_GAIN, _MAX_HALVINGS = 20, 0.1, 20
# The least curvature of the log loss, which keeps the working response finite.
_MIN_CURVATURE = 1e-8
# The test labels of each class move toward the other by this many samples in all.
# Otherwise separable classes would drive the amplitudes to infinity.
_LABEL_SMOOTHING_COUNT = 0.3
# The samples in the folds, where there are too many to cross-fit the search.
_SUBSAMPLE_SIZE = 1200


class LogisticKernel(NamedTuple):
    """The result of `cross_fit_logistic_kernel`.

    Attributes
    ----------
    kernel : Kernel
        The sum of the terms.
    alpha : float
        The penalty in Σ w log(1 + exp(−y η)) + alpha ‖f‖².
    log_loss : float or None
        The mean log loss on the held-out folds, unless they are only a subsample.
    n_samples : float
        The number of independent labels.
    candidate : Candidate
        The learned kernel, whatever its amplitude.
    amplitudes : ndarray
        `FoldResults.amplitudes`, at which a warm start resumes.
    """

    kernel: Kernel
    alpha: float
    log_loss: float | None
    n_samples: float
    candidate: Candidate
    amplitudes: Array


class LogisticFold:
    """A `Fold` of kernel logistic regression, whose error is the weighted log loss.

    Parameters
    ----------
    train_counts, test_counts : ndarray of shape (n_samples, 2)
        The weight of the negative and of the positive class at each sample.
    trend_basis : ndarray of shape (n_samples, n_trend_functions)
        The values of the unpenalized functions.
    matrices : list of ndarray of shape (n_samples, n_samples)
        The Gram matrix of each term.
    scales : ndarray of shape (n_terms + 1,)
        At unit amplitude, each term's prior variance of the logit, and then a divisor
        of them all.
    """

    def __init__(
        self,
        train_counts: Array,
        test_counts: Array,
        trend_basis: Array,
        matrices: list[Array],
        scales: Array,
    ) -> None:
        is_train, is_test = train_counts.any(axis=1), test_counts.any(axis=1)
        self._train_counts = train_counts[is_train]
        self._test_counts = test_counts[is_test]
        self._train_basis = trend_basis[is_train]
        self._test_basis = trend_basis[is_test]
        self._matrices = SplitMatrices(matrices, is_train, is_test)
        self._scales, self.n_train = scales, len(self._train_counts)
        self._last_logits = np.zeros(len(self._train_counts))

    def compute_error(self, amplitudes: Array) -> QuadraticModel:
        variances, divisor = np.split(amplitudes * self._scales, [-1])
        variances /= divisor
        system, solution = self._fit_logits(
            self._matrices.sum_training_matrices(variances)
        )
        logits, jacobian = self._matrices.predict_with_jacobian(
            variances, system, solution, self._test_basis
        )
        gradient, curvatures = _differentiate_log_loss(self._test_counts, logits)
        return QuadraticModel(
            _compute_log_loss(self._test_counts, logits),
            gradient @ jacobian,
            (curvatures * jacobian.T) @ jacobian,
        )

    def convert_error(self, error: float, mean_error: float) -> tuple[float, ...]:
        return error, 1.0, 0.0

    def _fit_logits(
        self, K: Array
    ) -> tuple[GeneralizedLeastSquares, tuple[Array, Array]]:
        """Minimize the log loss plus aᵀ K a / 2 by damped Newton steps.

        The first step is linearized at the previous fit. Returns the last step's
        system, with the dual coefficients a and the trend coefficients b.
        """
        counts, basis = self._train_counts, self._train_basis

        def evaluate_coef(coef: Array) -> tuple[float, Array]:
            dual_coef, trend_coef = np.split(coef, [len(K)])
            values = K @ dual_coef
            logits = values + basis @ trend_coef
            return _compute_log_loss(counts, logits) + dual_coef @ values / 2, logits

        coef, logits = np.zeros(len(K) + basis.shape[1]), self._last_logits
        objective, _ = evaluate_coef(coef)
        for _ in range(_MAX_ITER):
            gradient, curvatures = _differentiate_log_loss(counts, logits)
            system = GeneralizedLeastSquares(K.copy(), 1 / curvatures, basis)
            step = np.concatenate(system.solve_system(logits - gradient / curvatures))
            step -= coef
            for _ in range(_MAX_HALVINGS):
                new_objective, new_logits = evaluate_coef(coef + step)
                if new_objective <= objective:
                    break
                step /= 2
            gain = curvatures @ (new_logits - logits) ** 2 / 2
            coef, objective, logits = coef + step, new_objective, new_logits
            if gain < _MIN_STEP_GAIN:
                break
        self._last_logits = logits
        return system, (coef[: len(K), None], coef[len(K) :, None])


class LogisticKernelSum(KernelSum):
    """A `KernelSum` whose terms are logits.

    ``positive_fractions`` has the positive class's fraction of each sample's weight.
    Weights count relative to ``weight_unit``, the mean over the unique samples or, if
    replicates are the rule, over those.
    """

    prior_amplitudes = np.array([0.5, 100, 3, 0.3, 1])
    simple_prior_amplitudes = np.array([0, 100, 5, 0.3, 1])
    simple_starts = (simple_prior_amplitudes,)

    def __init__(
        self, data: TuningData, encoding: Encoding, positive_fractions: Array
    ) -> None:
        super().__init__(data, encoding)
        self.has_replicates = data.replicate_error.is_dominant()
        n_units = data.n_samples + self.has_replicates * data.replicate_error.dof.sum()
        self.weight_unit = float(data.weights.sum() / n_units)
        fractions = np.column_stack([1 - positive_fractions, positive_fractions])
        self.counts = fractions.clip(0) * data.weights[:, None] / self.weight_unit

    def evaluate_candidate(self, candidate: Candidate) -> LearnedTerm:
        """Return a term whose scale is the signal-to-noise ratio of its ridge fit."""
        term = super().evaluate_candidate(candidate)
        scales = np.ones(len(term.scales))
        scales[0] = self.weight_unit * term.scales[0] / term.scales[-1]
        return term._replace(scales=scales)

    def build_fold(self, term: LearnedTerm, is_test: Array) -> Fold:
        return self.build_count_fold(term, is_test[:, None] * self.counts)

    def build_count_fold(self, term: LearnedTerm, test_counts: Array) -> Fold:
        """Return the fold that tests on a part of each sample's ``counts``."""
        class_counts = self.counts.sum(axis=0)
        fractions = _LABEL_SMOOTHING_COUNT / (class_counts + 2 * _LABEL_SMOOTHING_COUNT)
        moved = fractions * test_counts
        return LogisticFold(
            self.counts - test_counts,
            test_counts - moved + moved[:, ::-1],
            self.data.trend_basis,
            self._list_matrices(term),
            term.scales,
        )


def cross_fit_logistic_kernel(
    search: HyperparameterSearch,
    spaces: list[SearchSpace],
    data: TuningData,
    encoding: Encoding,
    positive_fractions: Array,
    seed: int,
) -> LogisticKernel:
    """Return the sum of a learned kernel from one of ``spaces`` and simple kernels.

    With many samples or many replicates, the search runs once on all of them. The folds
    then hold a subsample, or divide the replicates of each sample.
    """
    is_large = data.n_samples > MAX_SINGLE_BLOCK_SAMPLES
    rows = np.arange(data.n_samples)
    if is_large:
        rows = _draw_case_control_sample(positive_fractions, seed)
    kernel_sum = LogisticKernelSum(
        data.take_samples(rows), encoding, positive_fractions[rows]
    )
    test_weights = kernel_sum.counts.sum(axis=1)
    if kernel_sum.has_replicates:
        term = kernel_sum.evaluate_candidate(search.find_best_candidate(spaces))
        test_counts = _divide_replicates(kernel_sum.counts)
        folds = [kernel_sum.build_count_fold(term, counts) for counts in test_counts]
        results = stack_folds(kernel_sum, [term], test_counts.any(axis=2), folds)
    elif is_large:
        results = stack_candidate(kernel_sum, search.find_best_candidate(spaces), seed)
    else:
        results = search_folds(search, spaces, kernel_sum, seed)
        test_weights *= results.test_masks.any(axis=0)
    stack = results.simple if results.is_simple_better else results.stack
    if results.has_large_gain:
        term = refine_term(search, kernel_sum, results)
    else:
        term = average_terms(kernel_sum, results.terms)
    kernel, divisor = kernel_sum.build_kernel(term, stack.amplitudes)
    return LogisticKernel(
        kernel,
        alpha=kernel_sum.weight_unit * divisor / 2,
        log_loss=None if is_large else stack.error / test_weights.sum(),
        n_samples=data.weights.sum() / kernel_sum.weight_unit,
        candidate=term.candidate,
        amplitudes=results.amplitudes,
    )


def _draw_case_control_sample(positive_fractions: Array, seed: int) -> Array:
    """Return the indices of a subsample that is as balanced as the classes allow.

    Sampling by class changes only the intercept of the true logit, not its amplitudes.
    """
    order = np.random.default_rng(seed).permutation(len(positive_fractions))
    is_positive = positive_fractions[order] > 0.5
    class_ranks = np.where(is_positive, is_positive.cumsum(), (~is_positive).cumsum())
    return np.sort(order[class_ranks.argsort(kind="stable")[:_SUBSAMPLE_SIZE]])


def _divide_replicates(counts: Array) -> Array:
    """Return each fold's test counts, of shape (n_folds, n_samples, 2).

    The replicates are sorted by class and by sample, and assigned round-robin.
    """
    n_units = np.ceil(counts.round(6))
    stops = n_units.T.cumsum().reshape(2, -1).T - np.arange(N_FOLDS)[:, None, None]
    n_tested = stops // N_FOLDS - (stops - n_units) // N_FOLDS
    return counts * (n_tested / n_units.clip(1))


def _compute_log_loss(counts: Array, logits: Array) -> float:
    negative, positive = counts.T
    return negative @ np.logaddexp(0, logits) + positive @ np.logaddexp(0, -logits)


def _differentiate_log_loss(counts: Array, logits: Array) -> tuple[Array, Array]:
    """Return the first and the second derivative in each logit."""
    negative, positive = counts.T
    probabilities, complements = expit(logits), expit(-logits)
    curvatures = (probabilities * complements).clip(_MIN_CURVATURE)
    gradient = negative * probabilities - positive * complements
    return gradient, (negative + positive) * curvatures
