"""Kernels on counts: of the substrings of a text, or of a fingerprint's features."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.utils.extmath import row_norms

from .._arrays.distances import compute_inner_products
from .._arrays.points import PreparedInputs
from .._data.parameters import check_count
from .._data.samples import as_dense, as_numeric, get_n_features, should_stay_sparse
from .._persistence import set_module
from .._typing import Array, Samples
from .base import Kernel
from .substrings import count_substrings

#: Integer vectors with smaller squared norms have exact inner products in float32.
MAX_FLOAT32_SQUARED_NORM = 2**22


@dataclass(slots=True, eq=False)
class CountInputs(PreparedInputs):
    """Count vectors, their squared norms, and for text the substring of each column."""

    counts: Samples
    squared_norms: Array
    vocabulary: Array | None
    shared_fields = ("vocabulary",)


def _prepare_counts(X: Samples, vocabulary: Array | None = None) -> CountInputs:
    """Return X in the dtype and storage format with the fastest exact products."""
    squared_norms = row_norms(X, squared=True)
    if not np.isfinite(squared_norms).all():
        raise ValueError(
            f"The squared norms of X overflow: max(abs(X)) is {abs(X).max():g}. "
            "Scale the columns."
        )
    values = X.data if sparse.issparse(X) else X
    is_small = squared_norms.max() < MAX_FLOAT32_SQUARED_NORM
    if is_small and (np.rint(values) == values).all():
        X = X.astype(np.float32)
    counts = X if should_stay_sparse(X) else as_dense(X)
    return CountInputs(counts, squared_norms, vocabulary)


@set_module("skrkhs.kernels")
class Spectrum(Kernel):
    """The spectrum kernel on strings, k(x, x′) = Σᵤ Nᵤ(x) Nᵤ(x′).

    Nᵤ counts the substring u of k characters, overlaps included. Use
    ``.normalized()`` on strings of unequal length.

    Parameters
    ----------
    k : int, default=3
        The length of the substrings.

    Examples
    --------
    >>> from skrkhs.kernels import Spectrum
    >>> Spectrum(k=2)(["abab", "bab"])
    array([[5., 3.],
           [3., 2.]])
    """

    requires_vector_input = False

    def __init__(self, k: int = 3) -> None:
        self.k = k

    def prepare_inputs(
        self, X: Samples, reference: CountInputs | None = None
    ) -> CountInputs:
        texts = as_dense(X).ravel().tolist()
        if get_n_features(X) != 1 or not all(isinstance(text, str) for text in texts):
            raise ValueError(
                "Spectrum needs a list of strings, or one column of them; got X with "
                f"shape {X.shape} and dtype {X.dtype}. Select it with .on(column)."
            )
        vocabulary = None if reference is None else reference.vocabulary
        counts, vocabulary = count_substrings(
            texts, check_count(self.k, "k"), vocabulary
        )
        return _prepare_counts(counts, vocabulary)

    def compute_block(self, A: CountInputs, B: CountInputs) -> Array:
        # Substrings in only one vocabulary are the last columns, and contribute 0.
        a, b = A.counts, B.counts
        if a.shape[1] != b.shape[1]:
            n_common = min(a.shape[1], b.shape[1])
            a, b = a[:, :n_common], b[:, :n_common]
        return compute_inner_products(a, b).astype(np.float64, copy=False)

    def compute_diagonal(self, A: CountInputs) -> Array:
        return A.squared_norms.copy()

    def iter_gradients(self, A: CountInputs, B: CountInputs) -> Iterator[Array]:
        return iter(())

    def compute_input_vjp(self, A: CountInputs, B: CountInputs, M: Array) -> Array:
        return np.full((len(A), 1), np.nan)


@set_module("skrkhs.kernels")
class Tanimoto(Kernel):
    """The Tanimoto kernel, k(x, x′) = x·x′ / (‖x‖² + ‖x′‖² − x·x′), with k(0, 0) = 1.

    On binary vectors, such as molecular fingerprints, it is the Jaccard index.

    Examples
    --------
    >>> from skrkhs.kernels import Tanimoto
    >>> Tanimoto()([[1, 1, 0]], [[0, 1, 1]]).round(4)
    array([[0.3333]])
    """

    def __init__(self) -> None:
        pass

    def prepare_inputs(
        self, X: Samples, reference: CountInputs | None = None
    ) -> CountInputs:
        return _prepare_counts(as_numeric(X))

    def compute_block(self, A: CountInputs, B: CountInputs) -> Array:
        K, _ = self._compute_ratio(A, B)
        return K

    def compute_diagonal(self, A: CountInputs) -> Array:
        return np.ones(len(A))

    def iter_gradients(self, A: CountInputs, B: CountInputs) -> Iterator[Array]:
        return iter(())

    def compute_input_vjp(self, A: CountInputs, B: CountInputs, M: Array) -> Array:
        K, denominator = self._compute_ratio(A, B)
        weights = M / denominator
        norm_term = 2 * (weights * K).sum(axis=1, keepdims=True) * as_dense(A.counts)
        return (weights * (1 + K)) @ B.counts - norm_term

    def _compute_ratio(self, A: CountInputs, B: CountInputs) -> tuple[Array, Array]:
        """Return the block, and its denominator ‖a‖² + ‖b‖² − a·b."""
        K = compute_inner_products(A.counts, B.counts).astype(np.float64, copy=False)
        denominator = np.add.outer(A.squared_norms, B.squared_norms)
        denominator -= K
        zero_pairs = np.ix_(A.squared_norms == 0, B.squared_norms == 0)
        K[zero_pairs] = denominator[zero_pairs] = 1
        K /= denominator
        return K, denominator
