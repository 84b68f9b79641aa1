"""The memory plan of a search over combinations of kernels."""

from typing import NamedTuple

from .._runtime.memory import MemoryBudget
from .._runtime.threads import get_thread_count

# For each candidate: its Gram matrix, its eigenvectors, and LAPACK's workspace.
_N_WORK_MATRICES = 7
# Arrays of the size of y: the input, its means and residuals, replicates, coefficients.
_N_TARGET_COPIES = 5
# Temporary arrays of the size of one chunk of targets.
_N_CHUNK_COPIES = 8
# More targets than this do not make the matrix products faster.
_MAX_CHUNK_TARGETS = 1024
_MIN_CHUNK_TARGETS = 16
# On fewer samples, a candidate spends its time in Python, which threads cannot share.
_MIN_CONCURRENT_SAMPLES = 100
# About the default number of candidates.
_MAX_CONCURRENT_CANDIDATES = 20


class KernelSearchPlan(NamedTuple):
    """The number of combinations, and of targets, that are scored at once."""

    n_concurrent_candidates: int
    targets_per_chunk: int


def plan_kernel_search(
    n_samples: int,
    n_kernels: int,
    n_targets: int,
    has_splits: bool,
    budget: MemoryBudget,
) -> KernelSearchPlan:
    """Return the fastest plan within the budget, or raise if there is none.

    An eigendecomposition gains little from several threads, so each thread takes its
    own candidate if the memory allows that.
    """

    def estimate_memory(n_concurrent: int, chunk_targets: int) -> float:
        shared_columns = n_kernels * n_samples + _N_TARGET_COPIES * n_targets
        candidate_columns = (
            _N_WORK_MATRICES * n_samples + _N_CHUNK_COPIES * chunk_targets
        )
        return 8 * n_samples * (shared_columns + n_concurrent * candidate_columns)

    # With splits, each chunk repeats the eigendecompositions of the training sets.
    size = n_targets if has_splits else min(n_targets, _MAX_CHUNK_TARGETS)
    n_concurrent = min(get_thread_count(), _MAX_CONCURRENT_CANDIDATES)
    is_large = n_samples >= _MIN_CONCURRENT_SAMPLES
    if is_large and budget.can_allocate(estimate_memory(n_concurrent, size)):
        return KernelSearchPlan(n_concurrent, size)
    while size > _MIN_CHUNK_TARGETS:
        if budget.can_allocate(estimate_memory(1, size)):
            break
        size //= 2
    budget.check_fits(
        estimate_memory(1, size),
        f"A search on {n_samples:,} samples, {n_kernels} kernels and {n_targets:,} "
        "targets",
        "pass fewer samples or targets",
    )
    return KernelSearchPlan(1, size)
