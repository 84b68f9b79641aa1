"""Exact eigenfeatures under a product measure, from a kernel's known eigenpairs."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple, cast

import numpy as np

from .._arrays.points import ArrayInputs, PreparedInputs
from .._data.samples import as_dense
from .._persistence import Record, State
from .._runtime.memory import MemoryBudget
from .._typing import Array, Samples
from ..kernels.base import Kernel
from ..kernels.capabilities import ClosedFormEigenpairs, get_capability
from ..kernels.eigenpairs import Factor
from ..kernels.finite import Finite
from ..measures import Measure
from .operator import count_components

# Smaller eigenvalues are too close to underflow to divide by.
_MIN_EIGENVALUE = 1e-300
# For a fraction of the trace, the number of terms doubles between these limits.
_INITIAL_TERMS = 64
_MAX_TERMS = 2**17
# The search holds this many numbers for each term: per input feature, and in addition.
_ENTRIES_PER_FEATURE = 4
_ENTRIES_PER_TERM = 64


class LeadingTerms(NamedTuple):
    """The largest eigenvalues of a product kernel.

    Attributes
    ----------
    eigenvalues : ndarray of shape (n_components,)
        In descending order. Each is a product of one eigenvalue from every factor.
    indices : ndarray of shape (n_components, n_factors)
        The index of that eigenvalue within each factor.
    trace : float
        The trace of the operator.
    """

    eigenvalues: Array
    indices: Array
    trace: float


def is_applicable(kernel: Kernel, marginals: list[Measure]) -> bool:
    """Return whether the kernel has known eigenpairs, on disjoint input features."""
    if get_capability(kernel, ClosedFormEigenpairs, marginals) is None:
        return False
    factors = _compute_factors(kernel, marginals, 1)
    columns = [column for factor in factors for column in factor.columns]
    return len(set(columns)) == len(columns)


def find_leading_terms(
    kernel: Kernel, marginals: list[Measure], n_components: float, budget: MemoryBudget
) -> LeadingTerms:
    """Return ``n_components`` terms or, below 1, that fraction of the trace."""
    n_terms = int(n_components) if n_components >= 1 else _INITIAL_TERMS
    entries_per_term = _ENTRIES_PER_FEATURE * len(marginals) + _ENTRIES_PER_TERM
    while True:
        budget.check_fits(
            8 * n_terms * entries_per_term,
            f"A series of {n_terms:,} eigenvalues",
            "lower n_components",
        )
        factors = _compute_factors(kernel, marginals, n_terms)
        eigenvalues, indices = _find_largest_products(factors, n_terms)
        trace = float(np.prod([factor.pairs.trace for factor in factors]))
        n_retained = count_components(eigenvalues, _MIN_EIGENVALUE, n_components, trace)
        if n_components >= 1 or n_retained < n_terms:
            return LeadingTerms(eigenvalues[:n_retained], indices[:n_retained], trace)
        if n_terms >= _MAX_TERMS:
            raise ValueError(
                f"{n_terms:,} eigenvalues sum to only {eigenvalues.sum() / trace:.6g} "
                f"of the trace, which is below n_components={n_components}. Pass a "
                "smaller fraction, or an integer."
            )
        n_terms *= 2


def _compute_factors(
    kernel: Kernel, marginals: list[Measure], n_terms: int
) -> list[Factor]:
    return cast(ClosedFormEigenpairs, kernel).compute_eigenpairs(marginals, n_terms)


def _find_largest_products(factors: list[Factor], n_terms: int) -> tuple[Array, Array]:
    """Return the largest products of one eigenvalue per factor, and their indices."""
    products, indices = np.ones(1), np.empty((1, 0), int)
    for factor in factors:
        eigenvalues = factor.pairs.eigenvalues
        # (i + 1)(j + 1) products are at least products[i] * eigenvalues[j], so only
        # pairs with (i + 1)(j + 1) <= n_terms are candidates.
        counts = n_terms // np.arange(1, len(products) + 1)
        counts = counts.clip(max=len(eigenvalues))
        i = np.repeat(np.arange(len(products)), counts)
        j = np.arange(len(i)) - (np.cumsum(counts) - counts)[i]
        candidates = products[i] * eigenvalues[j]
        largest = np.argsort(-candidates, kind="stable")[:n_terms]
        products = candidates[largest]
        indices = np.column_stack([indices[i[largest]], j[largest]])
    return products, indices


class MercerSeries(Finite, Record, kind="mercer_series"):
    """The kernel Σⱼ λⱼ φⱼ(x) φⱼ(x′) over selected terms of a Mercer series.

    Format 2 pickles name this module, this class and its three attributes.

    Parameters
    ----------
    kernel : Kernel
        A kernel with closed-form eigenpairs.
    marginals : list of Measure
        The measure of each input feature.
    index : ndarray of shape (n_terms, n_factors)
        The terms, as in `LeadingTerms.indices`.
    """

    def __init__(self, kernel: Kernel, marginals: list[Measure], index: Array) -> None:
        self.kernel = kernel
        self.marginals = marginals
        self.index = index

    def __getstate__(self) -> State:
        return {"kernel": self.kernel, "marginals": self.marginals, "index": self.index}

    def __setstate__(self, state: State) -> None:
        # Format 2 may also hold cached eigenpairs, which are computed again instead.
        self.kernel = state["kernel"]
        self.marginals = state["marginals"]
        self.index = state["index"]

    @cached_property
    def _factors(self) -> list[Factor]:
        n_terms = self.index.max(initial=0) + 1
        return _compute_factors(self.kernel, self.marginals, n_terms)

    def prepare_inputs(
        self, X: Samples, reference: PreparedInputs | None = None
    ) -> ArrayInputs:
        self.kernel.prepare_inputs(X)  # raises on samples outside the domain
        return ArrayInputs(as_dense(X))

    def iter_gradients(self, A: PreparedInputs, B: PreparedInputs) -> Iterator[Array]:
        return iter(())

    def count_features(self, A: PreparedInputs) -> int:
        return len(self.index)

    def compute_features(self, A: ArrayInputs) -> Array:
        return self._multiply_factors(A.values, differentiated=None)

    def compute_feature_vjp(self, A: ArrayInputs, G: Array) -> Array:
        X = A.values
        gradient = np.zeros(X.shape)
        for factor_index, factor in enumerate(self._factors):
            derivatives = self._multiply_factors(X, differentiated=factor_index)
            magnitudes = (G * derivatives).sum(axis=1, keepdims=True)
            gradient[:, factor.columns] = magnitudes * factor.pairs.direction
        return gradient

    def _multiply_factors(self, X: Array, differentiated: int | None) -> Array:
        """Return the features, with one factor optionally differentiated."""
        Z = np.ones((len(X), len(self.index)))
        for factor_index, factor in enumerate(self._factors):
            pairs, indices = factor.pairs, self.index[:, factor_index]
            evaluate = (
                pairs.evaluate_derivatives
                if factor_index == differentiated
                else pairs.evaluate_eigenfunctions
            )
            n_terms = indices.max() + 1
            values = evaluate(X[:, factor.columns].astype(np.float64), n_terms)
            Z *= (values * np.sqrt(pairs.eigenvalues[:n_terms]))[:, indices]
        return Z

    def __repr__(self) -> str:
        return repr(self.kernel)
