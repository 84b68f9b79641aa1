"""Resume a search at the hyperparameters of an earlier fit."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np

from .._persistence import Record
from .._typing import Array
from ..kernels.parameters import iter_subkernels
from .quasi_newton import Curvature
from .search import Candidate, HyperparameterSearch, InitialResult
from .search_spaces import EXPANSION_KINDS, SearchSpace, UserKernelSpace

# After this much growth in the sample count, another form of the kernel or another
# local optimum may be better. Geometric growth amortizes the full searches.
_MAX_GROWTH_FACTOR = 2
# A larger change in a log length scale that the data suggest means other units.
_MAX_LOG_SCALE_CHANGE = 1.5
# The most secant pairs that a fitted estimator stores.
_MAX_STORED_PAIRS = 8


@dataclass(frozen=True, eq=False)
class SearchState(Record, kind="search_state"):
    """The end point of a search, in terms that do not depend on its samples.

    Attributes
    ----------
    signature : str
        Identifies the search space, by `_make_signature`.
    theta : ndarray
        The parameters in that space, or in its expansion.
    alpha : float
        The alpha that was found with them.
    n_samples : int
        The number of unique samples at the last search from scratch.
    curvature : tuple of ndarray or None
        The fields of the search's `Curvature`.
    amplitudes : ndarray or None
        After cross-fitting, those of the terms with and without the learned kernel.
    initial_theta : ndarray or None
        For a user's kernel, the θ that the scales of the samples suggested.
    """

    signature: str
    theta: Array
    alpha: float
    n_samples: int
    curvature: tuple[Array, ...] | None = None
    amplitudes: Array | None = None
    initial_theta: Array | None = None

    @classmethod
    def from_candidate(
        cls, candidate: Candidate, n_samples: int, amplitudes: Array | None = None
    ) -> SearchState:
        """Return the state of a search that ended at ``candidate``."""
        space = candidate.space
        is_user_kernel = isinstance(space, UserKernelSpace)
        state = cls(
            _make_signature(space, candidate.theta),
            candidate.theta,
            float(candidate.alpha),
            n_samples,
            amplitudes=amplitudes,
            initial_theta=space.initial_thetas[0] if is_user_kernel else None,
        )
        if candidate.curvature is None:
            return state
        *pairs, squared_gradient = candidate.curvature
        steps, changes = (values[-_MAX_STORED_PAIRS:].copy() for values in pairs)
        return replace(state, curvature=(steps, changes, squared_gradient))

    def find_start(self, spaces: list[SearchSpace], n_samples: int) -> Candidate | None:
        """Return this point in one of ``spaces``, or None to search from scratch."""
        if n_samples > _MAX_GROWTH_FACTOR * self.n_samples:
            return None
        for space, initial_theta in chain.from_iterable(map(_iter_expansions, spaces)):
            if len(initial_theta) != len(self.theta):
                continue
            is_same_space = _make_signature(space, initial_theta) == self.signature
            if is_same_space and self._has_same_units(initial_theta):
                # The bounds stay those of a new search, so that θ cannot drift.
                bounds = space.get_bounds(initial_theta)
                theta = np.clip(self.theta, *bounds.T)
                curvature = Curvature(*self.curvature) if self.curvature else None
                return Candidate(
                    space,
                    theta,
                    bounds,
                    self.alpha,
                    is_optimized=True,
                    curvature=curvature,
                )
        return None

    def _has_same_units(self, initial_theta: Array) -> bool:
        if self.initial_theta is None:
            return True
        return bool(
            (abs(initial_theta - self.initial_theta) < _MAX_LOG_SCALE_CHANGE).all()
        )


class WarmSearch(HyperparameterSearch):
    """A search whose first stage is replaced by the candidate ``start``.

    ``amplitudes`` are those of `SearchState`.
    """

    # The next fit will continue from where this one stops.
    _full_tolerance_samples = 1

    def __init__(
        self, start: Candidate, amplitudes: Array | None, *arguments: Any
    ) -> None:
        super().__init__(*arguments)
        self._start, self.amplitudes = start, amplitudes

    def select_start(self, space: SearchSpace) -> Candidate:
        return self._start

    def refine_candidate(self, candidate: Candidate) -> Candidate:
        return self._run_final_stage(InitialResult(candidate, [], "none"))

    def run_initial_stage(self, spaces: list[SearchSpace]) -> InitialResult:
        # No criterion has been optimized on these samples, so the final stage runs.
        return InitialResult(self._start, [], "none")


def _iter_expansions(space: SearchSpace) -> Iterator[tuple[SearchSpace, Array]]:
    """Yield a space and each combination of its expansions, with their initial θ."""
    expansions = [(space, space.initial_thetas[0])]
    yield expansions[0]
    for kind in EXPANSION_KINDS:
        for parent, theta in expansions.copy():
            if expansion := parent.expand_space(theta, kind):
                expansions.append(expansion)
                yield expansion


def _make_signature(space: SearchSpace, theta: Array) -> str:
    """Return the classes of a space and of its subkernels, with any Matérn order."""
    kernels = iter_subkernels(space.build_native_kernel(theta))
    names = [f"{type(k).__name__}{getattr(k, 'nu', '')}" for k in kernels]
    return " ".join([type(space).__name__, *names])
