"""Simple kernels and unseen residuals, where samples are too many for cross-fitting.

One search omits a fraction of the samples. In a few neighborhoods, those samples then
select the amplitudes of the simple kernels, and show the optimism of the search.
"""

from typing import Any, NamedTuple

import numpy as np

from .._planning.tuning import plan_final_blocks
from .._typing import Array
from ..kernels.encoding import Encoding
from .blocks import TuningData, partition_samples
from .criteria import LOG_OFFSET
from .cross_fitting import estimate_optimism, standardize_targets
from .kernel_sum import KernelSum, LearnedTerm
from .search import Candidate
from .stacking import Fold, drop_negligible_terms, evaluate_stack, fit_amplitudes

# The search omits one in this many samples.
_TEST_PERIOD = 6
# The most samples in the neighborhoods.
_MAX_BLOCK_SAMPLES = 3000
# The log likelihood that the simple kernels must gain together, and that each must
# gain. A term slows down a large fit, so these exceed the thresholds of cross-fitting.
_MIN_SUM_GAIN, _MIN_TERM_GAIN = 3, 1


class ValidatedKernel(NamedTuple):
    """The result of `validate_on_blocks`.

    Attributes
    ----------
    kernel : kernel object
        The learned kernel, plus any simple kernels that gain significantly.
    alpha : float
        The noise variance in the unit of that kernel.
    optimism : float
        The factor by which the search has shrunk the leave-one-out residuals.
    """

    kernel: Any
    alpha: float
    optimism: float


def draw_test_mask(n_samples: int, seed: int) -> Array:
    """Return the mask of the samples that the search omits."""
    return np.random.default_rng(seed).permutation(n_samples) % _TEST_PERIOD == 0


def validate_on_blocks(
    candidate: Candidate,
    data: TuningData,
    encoding: Encoding,
    is_test: Array,
    seed: int,
) -> ValidatedKernel:
    """Judge ``candidate`` on the samples of ``is_test``, which its search omitted."""
    data = standardize_targets(data)
    kernel = candidate.build_native_kernel()
    layouts = plan_final_blocks(kernel, data.X, False, _MAX_BLOCK_SAMPLES)
    blocks = partition_samples(data, kernel, layouts, seed)
    kernel_sum = KernelSum(data, encoding)
    block_sums = [kernel_sum.take_samples(block.indices) for block in blocks]
    terms = _share_scales([part.evaluate_candidate(candidate) for part in block_sums])
    test_masks = [is_test[block.indices] for block in blocks]
    folds = list(map(KernelSum.build_fold, block_sums, terms, test_masks, strict=True))
    amplitudes = _select_amplitudes(folds, terms[0].amplitudes)

    def compute_loo_errors(amplitudes: Array) -> Array:
        pairs = zip(block_sums, terms, strict=True)
        return np.concatenate([s.compute_loo_errors(t, amplitudes) for s, t in pairs])

    optimism = measure_optimism(
        compute_loo_errors(amplitudes),
        compute_loo_errors(KernelSum.simple_prior_amplitudes),
        np.concatenate(test_masks),
        estimate_optimism(len(candidate.theta), data.n_samples),
    )
    return ValidatedKernel(*kernel_sum.build_kernel(terms[0], amplitudes), optimism)


def measure_optimism(
    errors: Array, untuned_errors: Array, is_test: Array, prior_optimism: float
) -> float:
    """Return the root of the expected error on unseen samples over the mean of all.

    Squared errors vary far more between samples than a search shrinks them. Those of an
    untuned kernel are therefore a control variate, and the excess on the test samples
    has a normal prior whose mean and standard deviation follow from ``prior_optimism``.
    """
    errors = errors / (errors.mean() + LOG_OFFSET)
    control = untuned_errors / (untuned_errors.mean() + LOG_OFFSET) - 1
    residuals = errors - control * (control @ errors) / (control @ control + LOG_OFFSET)
    excess = residuals[is_test].mean() - residuals.mean()
    variance = residuals.var() * (1 / is_test.sum() - 1 / len(errors))
    prior_excess = prior_optimism**2 - 1
    weight = prior_excess**2 / (prior_excess**2 + variance)
    return float(np.sqrt(1 + max(prior_excess + weight * (excess - prior_excess), 0)))


def _share_scales(terms: list[LearnedTerm]) -> list[LearnedTerm]:
    """Return terms of one candidate in common units, since they will form one fit."""
    scales = np.mean([term.scales for term in terms], axis=0)
    amplitudes = terms[0].amplitudes.copy()
    amplitudes[-1] = terms[0].candidate.alpha * scales[0] / scales[-1]
    return [term._replace(scales=scales, amplitudes=amplitudes) for term in terms]


def _select_amplitudes(folds: list[Fold], learned_amplitudes: Array) -> Array:
    """Return the best amplitudes, or else those of the learned kernel alone."""
    prior = KernelSum.prior_amplitudes
    stack = fit_amplitudes(folds, prior, [prior])
    max_loss = evaluate_stack(folds, learned_amplitudes).loss.value - _MIN_SUM_GAIN
    if stack.loss.value > max_loss:
        return learned_amplitudes
    return drop_negligible_terms(folds, stack, _MIN_TERM_GAIN).amplitudes
