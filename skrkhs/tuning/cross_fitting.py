"""Cross-fitted tuning: a learned kernel is weighted on samples that it has not seen.

1. For each fold, a short search on the other folds learns a kernel.
2. The error on the held-out folds selects the amplitudes of that kernel, of three
   simple kernels, and of the noise.
3. The final learned kernel has the mean of the folds' parameters. Where the held-out
   error shows a strong signal, a search on all samples competes with it.
4. The leave-one-out errors of samples that a search has and has not seen give the
   optimism of a fit's own leave-one-out errors, which selects among the final fits.
"""

from typing import Any, NamedTuple

import numpy as np

from .._typing import Array
from ..kernels.base import Kernel
from .blocks import SampleBlock, TuningData
from .criteria import LOG_OFFSET, compute_reml_loss
from .kernel_sum import KernelSum, LearnedTerm
from .search import Candidate, HyperparameterSearch
from .search_spaces import SearchSpace
from .stacking import Fold, Stack, drop_negligible_terms, fit_amplitudes
from .warm_start import WarmSearch

N_FOLDS = 3
# The learned kernel is refined on all samples if its held-out error is below this
# fraction of the simple kernels'.
_LARGE_GAIN_ERROR_RATIO = 0.85
# If that is also this much log likelihood on the first fold, the others are skipped.
_DECISIVE_GAIN = 12
# It is also refined if the held-out error is below this fraction of the variance.
_REFINEMENT_VARIANCE_FRACTION = 0.03
# The log likelihood that a term must gain on the folds to justify its evaluation.
_MIN_TERM_GAIN = 0.1
# A difference in log likelihood that may be due to chance.
_CHANCE_GAIN = 2
# The log likelihood by which a final fit must beat a preferred one.
_MIN_FIT_GAIN = 1
# The standard errors by which level coordinates must lower the first fold's error.
_MIN_GAIN_Z_SCORE = 1
# The assumed fraction of new samples that lie between the levels of the features.
_OFF_LEVEL_FRACTION = 0.01
# The largest fraction by which `estimate_optimism` inflates a variance.
_MAX_OPTIMISM = 0.5
# Targets are rounded before they are sorted, so that round-off breaks no tie.
_TARGET_DECIMALS = 9


class CrossFittedKernel(NamedTuple):
    """The result of `cross_fit_kernel`.

    Attributes
    ----------
    kernel : Kernel
        The sum of the terms, with k(x, x) = 1.
    alpha : float
        The noise variance in that unit.
    n_parameters : int
        The number of tuned hyperparameters.
    optimism : float
        The factor by which tuning has shrunk the leave-one-out residuals.
    candidate : Candidate
        The learned kernel, whatever its amplitude.
    loo_errors : ndarray of shape (n_samples,)
        The weighted squared leave-one-out errors, summed over the targets.
    amplitudes : ndarray or None
        `FoldResults.amplitudes`, at which a warm start resumes.
    """

    kernel: Kernel
    alpha: float
    n_parameters: int
    optimism: float
    candidate: Candidate
    loo_errors: Array
    amplitudes: Array | None


class FoldResults(NamedTuple):
    """The best amplitudes on the folds, with and without their learned terms.

    Attributes
    ----------
    terms : list of LearnedTerm
        One for each fold that was searched, or one from a search on all samples.
    test_masks : ndarray of shape (n_folds, n_samples)
        The test samples of each fold that was scored.
    stack, simple : Stack
        The amplitudes with and without the learned terms.
    """

    terms: list[LearnedTerm]
    test_masks: Array
    stack: Stack
    simple: Stack

    @property
    def amplitudes(self) -> Array:
        """Those of both stacks, in two rows."""
        return np.array([self.stack.amplitudes, self.simple.amplitudes])

    @property
    def is_refined(self) -> bool:
        """Whether the learned term has seen all samples."""
        return len(self.terms) < len(self.test_masks)

    @property
    def has_large_gain(self) -> bool:
        """Whether the learned terms are much better than the simple kernels."""
        return self.stack.error < _LARGE_GAIN_ERROR_RATIO * self.simple.error

    @property
    def is_decisive(self) -> bool:
        """Whether a large gain is also far beyond chance."""
        gain = self.simple.loss.value - self.stack.loss.value
        return self.has_large_gain and gain > _DECISIVE_GAIN

    @property
    def is_simple_better(self) -> bool:
        """Whether the learned terms do significant harm."""
        return self.simple.loss.value + _CHANCE_GAIN < self.stack.loss.value


class _FinalFit(NamedTuple):
    """A fit to all samples, with its leave-one-out errors and their bias."""

    term: LearnedTerm
    amplitudes: Array
    loo_errors: Array
    optimism: float

    @property
    def loo_error(self) -> float:
        return self.loo_errors.mean() + LOG_OFFSET

    @property
    def expected_error(self) -> float:
        return self.optimism**2 * self.loo_error


def cross_fit_kernel(
    search: HyperparameterSearch,
    spaces: list[SearchSpace],
    kernel_sum: KernelSum,
    seed: int,
) -> CrossFittedKernel:
    """Return the sum of a learned kernel from one of ``spaces`` and simple kernels."""
    data = kernel_sum.data
    if isinstance(search, WarmSearch):
        term = _resume_search(search, spaces[0], kernel_sum)
        if _excludes_fold_noise(data, term):
            optimism = estimate_optimism(len(term.candidate.theta) + 1, data.n_samples)
            fit = _FinalFit(term, term.amplitudes, term.loo_errors, optimism)
            return _build_result(kernel_sum, fit, search.amplitudes)
        results = _stack_term(kernel_sum, term, seed)
    else:
        results = search_folds(search, spaces, kernel_sum, seed)
    terms, test_masks, stack, simple = results
    n_tested = test_masks.sum()
    variance = np.sum(data.weights @ data.y**2) / data.n_samples

    # No held-out sample shows the error between the levels of a feature: a rough kernel
    # can predict a factorial design exactly, and still interpolate it poorly.
    off_level_error = 0.0
    is_low_noise = stack.error / n_tested < _REFINEMENT_VARIANCE_FRACTION * variance
    if is_low_noise:
        off_level_error = _OFF_LEVEL_FRACTION * kernel_sum.compute_disagreement(
            terms[0], stack.amplitudes, simple.amplitudes
        )
    is_simple_enough = simple.error / n_tested < off_level_error

    # The fits are in order of preference: a later one must be significantly better.
    fits = []
    if not (is_simple_enough or results.is_simple_better or len(test_masks) == 1):
        term = average_terms(kernel_sum, terms)
        fits.append(_evaluate_fit(kernel_sum, results, term, stack.amplitudes))
    if is_simple_enough or not results.is_decisive:
        fits.append(_evaluate_fit(kernel_sum, results, terms[0], simple.amplitudes))
    if (results.has_large_gain or is_low_noise) and not is_simple_enough:
        term = refine_term(search, kernel_sum, results)
        for amplitudes in stack.amplitudes, term.amplitudes:
            fits.append(_evaluate_fit(kernel_sum, results, term, amplitudes))

    best, margin = fits[0], np.exp(2 * _MIN_FIT_GAIN / data.n_samples)
    for fit in fits[1:]:
        if margin * fit.expected_error < best.expected_error:
            best = fit
    optimism = max(best.optimism, np.sqrt(off_level_error / best.loo_error))
    best = best._replace(optimism=optimism)
    return _build_result(kernel_sum, best, results.amplitudes)


def _build_result(
    kernel_sum: KernelSum, fit: _FinalFit, fold_amplitudes: Array | None
) -> CrossFittedKernel:
    kernel, alpha = kernel_sum.build_kernel(fit.term, fit.amplitudes)
    return CrossFittedKernel(
        kernel,
        alpha,
        _count_parameters(fit.term, fit.amplitudes),
        float(fit.optimism),
        fit.term.candidate,
        fit.loo_errors,
        fold_amplitudes,
    )


def estimate_optimism(n_tuned_parameters: int, n_samples: int) -> float:
    """Return the factor by which tuning on them has shrunk leave-one-out residuals.

    It is half of Akaike's correction, since many hyperparameters have no effect.
    """
    return (1 + min(n_tuned_parameters / n_samples, _MAX_OPTIMISM)) ** 0.5


def search_folds(
    search: HyperparameterSearch,
    spaces: list[SearchSpace],
    kernel_sum: KernelSum,
    seed: int,
) -> FoldResults:
    """Search without each fold in turn. The first fold also selects the space.

    That includes whether the levels of nominal features get coordinates. A warm start
    has already seen the samples of every fold, so it runs only once.
    """
    if isinstance(search, WarmSearch):
        term = _resume_search(search, spaces[0], kernel_sum)
        return _stack_term(kernel_sum, term, seed)

    starts = [search.select_start(space) for space in spaces]
    test_masks = _assign_folds(kernel_sum.data.y, seed)
    terms, folds, first, is_embedded = [], [], None, False
    for is_test in test_masks:
        candidates = search.optimize_on_subset(starts, np.flatnonzero(~is_test))
        term = min(
            map(kernel_sum.evaluate_candidate, candidates),
            key=lambda term: term.loo_errors[is_test].sum(),
        )
        starts = [start for start in starts if start.space is term.candidate.space]
        if first is None or is_embedded:
            embedded = _embed_levels(search, kernel_sum, term, is_test)
            if embedded and (is_embedded or _is_more_accurate(embedded, term, is_test)):
                term, is_embedded = embedded, True
        terms.append(term)
        folds.append(kernel_sum.build_fold(term, is_test))
        if first is None:
            first = stack_folds(kernel_sum, terms, test_masks[:1], folds)
            if first.is_decisive:
                return first
    return stack_folds(kernel_sum, terms, test_masks, folds, first)


def _embed_levels(
    search: HyperparameterSearch,
    kernel_sum: KernelSum,
    term: LearnedTerm,
    is_test: Array,
) -> LearnedTerm | None:
    """Continue a fold's search with a coordinate for each level, if there are any."""
    candidate, indices = term.candidate, np.flatnonzero(~is_test)
    expansion = candidate.space.expand_space(
        candidate.theta, "level_coordinates", indices
    )
    if expansion is None:
        return None
    space, theta = expansion
    bounds = space.get_bounds(theta)
    start = Candidate(space, theta, bounds, candidate.alpha, is_optimized=True)
    return kernel_sum.evaluate_candidate(*search.optimize_on_subset([start], indices))


def _is_more_accurate(term: LearnedTerm, other: LearnedTerm, is_test: Array) -> bool:
    """Return whether ``term`` has a significantly lower error on the test samples."""
    gains = (other.loo_errors - term.loo_errors)[is_test]
    standard_error = np.linalg.norm(gains - gains.mean())
    return bool(gains.sum() > _MIN_GAIN_Z_SCORE * standard_error)


def _resume_search(
    search: WarmSearch, space: SearchSpace, kernel_sum: KernelSum
) -> LearnedTerm:
    """Continue a search on all samples, and let the stacks start where they ended."""
    if search.amplitudes is not None:
        kernel_sum.resume_amplitudes(search.amplitudes)
    candidate = search.refine_candidate(search.select_start(space))
    return kernel_sum.evaluate_candidate(candidate)


def _excludes_fold_noise(data: TuningData, term: LearnedTerm) -> bool:
    """Return whether the likelihood rejects the noise that the folds start from.

    Isolated samples dominate a held-out error, so it cannot see that close ones agree
    far better. Noise or a rough term on its scale would smooth over their differences.
    """
    noise_amplitude = term.amplitudes[-1]
    if noise_amplitude >= 1:
        return False
    blocks, losses = [SampleBlock(data)], []
    for alpha in term.candidate.alpha, term.candidate.alpha / noise_amplitude:
        C = np.asfortranarray(term.K + np.diag(alpha / data.weights))
        try:
            losses.append(compute_reml_loss(blocks, [C], alpha, pool_targets=True)[0])
        except np.linalg.LinAlgError:  # alpha is at the level of round-off
            return False
    return losses[0] + _DECISIVE_GAIN < losses[1]


def stack_candidate(
    kernel_sum: KernelSum, candidate: Candidate, seed: int
) -> FoldResults:
    """Fit both stacks to folds that share the result of a search on all samples."""
    return _stack_term(kernel_sum, kernel_sum.evaluate_candidate(candidate), seed)


def _stack_term(kernel_sum: KernelSum, term: LearnedTerm, seed: int) -> FoldResults:
    test_masks = _assign_folds(kernel_sum.data.y, seed)
    folds = [kernel_sum.build_fold(term, is_test) for is_test in test_masks]
    return stack_folds(kernel_sum, [term], test_masks, folds)


def stack_folds(
    kernel_sum: KernelSum,
    terms: list[LearnedTerm],
    test_masks: Array,
    folds: list[Fold],
    previous: FoldResults | None = None,
) -> FoldResults:
    """Fit both stacks. The simple one starts from that of ``previous``, if given."""
    prior, simple_starts = kernel_sum.prior_amplitudes, kernel_sum.simple_starts
    if previous is not None:
        simple_starts = (previous.simple.amplitudes,)
    stack = fit_amplitudes(folds, prior, [kernel_sum.start])
    simple = fit_amplitudes(folds, kernel_sum.simple_prior_amplitudes, simple_starts)
    results = FoldResults(terms, test_masks, stack, simple)
    if len(folds) == 1 and not results.is_decisive:  # the other folds will follow
        return results
    return results._replace(stack=drop_negligible_terms(folds, stack, _MIN_TERM_GAIN))


def average_terms(kernel_sum: KernelSum, terms: list[LearnedTerm]) -> LearnedTerm:
    """Return the term at the mean of the folds' parameters."""
    if len(terms) == 1:
        return terms[0]
    candidates = [term.candidate for term in terms]
    theta = np.mean([candidate.theta for candidate in candidates], axis=0)
    alpha = float(np.median([candidate.alpha for candidate in candidates]))
    return kernel_sum.evaluate_candidate(
        candidates[0]._replace(theta=theta, alpha=alpha)
    )


def refine_term(
    search: HyperparameterSearch, kernel_sum: KernelSum, results: FoldResults
) -> LearnedTerm:
    """Continue the best fold's search on all samples.

    The mean of several optima can lie in a poor basin, so it is not the start. If the
    folds gained little, they may all lie in one, and the search starts from scratch.
    """
    best = min(results.terms, key=lambda term: term.loo_errors.sum())
    if results.is_refined:
        return best
    if results.has_large_gain:
        candidate = search.refine_candidate(best.candidate)
    else:
        candidate = search.find_best_candidate([best.candidate.space])
    return kernel_sum.evaluate_candidate(candidate)


def _evaluate_fit(
    kernel_sum: KernelSum, results: FoldResults, term: LearnedTerm, amplitudes: Array
) -> _FinalFit:
    """Return a fit, with the optimism that the same amplitudes have on the folds."""
    errors = kernel_sum.compute_loo_errors(term, amplitudes)
    if amplitudes[0] and len(results.terms) == N_FOLDS:
        is_alone, is_test = amplitudes is term.amplitudes, results.test_masks
        fold_errors = np.array(
            [
                other.loo_errors
                if is_alone
                else kernel_sum.compute_loo_errors(other, amplitudes)
                for other in results.terms
            ]
        )
        training_error = fold_errors[~is_test].mean() + LOG_OFFSET
        ratio = fold_errors[is_test].mean() / training_error
        # Optimism is inversely proportional to the number of samples in a search.
        optimism = max(ratio, 1) ** ((1 - 1 / N_FOLDS) / 2)
        # The ratio omits the amplitudes, which have seen the samples of every fold.
        optimism *= estimate_optimism(_count_amplitudes(amplitudes), len(errors))
    else:
        optimism = estimate_optimism(_count_parameters(term, amplitudes), len(errors))
    return _FinalFit(term, amplitudes, errors, optimism)


def _count_amplitudes(amplitudes: Array) -> int:
    """Return the number of free amplitudes, of which only the ratios matter."""
    return int(np.count_nonzero(amplitudes)) - 1


def _count_parameters(term: LearnedTerm, amplitudes: Array) -> int:
    n_learned = len(term.candidate.theta) if amplitudes[0] else 0
    return _count_amplitudes(amplitudes) + n_learned


def standardize_targets(data: TuningData) -> TuningData:
    """Scale each target to unit variance, unless all are labels in one unit."""
    y = data.y
    scales: Any = abs(y).max(axis=None if data.is_binary else 0)
    if not data.is_binary:
        scales *= np.sqrt(np.average((y / scales) ** 2, axis=0, weights=data.weights))
    return data.scale_targets(scales)


def _assign_folds(y: Array, seed: int) -> Array:
    """Return test masks of shape (n_folds, n_samples), stratified by the targets."""
    tie_breaks = np.random.default_rng(seed).permutation(len(y))
    order = np.lexsort([tie_breaks, *y.round(_TARGET_DECIMALS).T])
    return order.argsort() % N_FOLDS == np.arange(N_FOLDS)[:, None]
