"""One-vs-one classification: one function for each pair of classes, and their votes."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._arrays.points import PreparedInputs
from .._typing import Array, Samples
from ..expansions import Functions
from ..kernels.base import Kernel
from .convex import ClassifierModel


class _CenterGroup(NamedTuple):
    """Centers, the pairs in which they have coefficients, and those coefficients."""

    center_slice: slice
    pair_indices: Array
    coef: Array  # of shape (len(pair_indices), n_centers_in_group)


class SparsePairFunctions(Functions):
    """f(x) = k(x, centers) @ coef, for a CSR ``coef`` of shape (n_centers, n_pairs).

    A center has nonzero coefficients only in the pairs that include its class. So the
    product is one small dense product for the centers of each class.
    """

    def __init__(
        self, kernel: Kernel, centers: Samples, coef: Any, n_classes: int
    ) -> None:
        super().__init__(kernel, *coef.shape)
        self._centers, self._coef, self._n_classes = centers, coef, n_classes

    @cached_property
    def _grouped_centers(self) -> tuple[PreparedInputs, list[_CenterGroup]]:
        """The prepared centers, sorted by class, and the group of each class."""
        # A center's coefficients favor its class. Any grouping gives the same product.
        class_totals = self._coef @ _build_incidence_matrix(self._n_classes).T
        center_classes = class_totals.toarray().argmax(axis=1)
        order = center_classes.argsort(kind="stable")
        _, starts = np.unique(center_classes[order], return_index=True)
        sorted_coef, groups = self._coef[order], []
        for start, stop in pairwise([*starts, len(order)]):
            coef = sorted_coef[start:stop].tocoo()
            pair_indices, rows = np.unique(coef.col, return_inverse=True)
            block = np.zeros((len(pair_indices), stop - start))
            block[rows, coef.row] = coef.data
            groups.append(_CenterGroup(slice(start, stop), pair_indices, block))
        return self.kernel.prepare_inputs(self._centers[order]), groups

    def fill_values(self, X: Samples, out: Array) -> None:
        center_inputs, groups = self._grouped_centers
        inputs = self.kernel.prepare_inputs(X, reference=center_inputs)
        K = self.kernel.compute_matrix(center_inputs, inputs)
        values = out.T
        values.fill(0)
        for center_slice, pair_indices, coef in groups:
            values[pair_indices] += coef.dot(K[center_slice])


def _build_incidence_matrix(n_classes: int) -> Any:
    """Return each class's sign in each pair: CSR of shape (n_classes, n_pairs)."""
    negative, positive = np.triu_indices(n_classes, 1)
    identity = sparse.eye_array(n_classes, format="csr")
    return (identity[positive] - identity[negative]).T.tocsr()


class OneVsOneDecision(Functions):
    """Each class's votes plus a tie-breaking term in (−1/3, 1/3), as in ``SVC``.

    Parameters
    ----------
    pair_functions : Functions
        The function of each pair.
    intercept : ndarray of shape (n_pairs,)
        The intercepts.
    n_classes : int
        The number of classes.
    """

    def __init__(
        self, pair_functions: Functions, intercept: Array, n_classes: int
    ) -> None:
        n_terms = max(len(intercept), pair_functions.n_terms)
        super().__init__(pair_functions.kernel, n_terms, n_classes)
        self._pair_functions, self._intercept = pair_functions, intercept
        self._incidence = _build_incidence_matrix(n_classes)

    def fill_values(self, X: Samples, out: Array) -> None:
        scores = np.empty((len(self._intercept), X.shape[0]))
        self._pair_functions.fill_values(X, scores.T)
        scores += self._intercept[:, None]
        votes = (self._incidence @ np.sign(scores) + self.n_outputs - 1) / 2
        confidences = self._incidence @ scores
        out[...] = (votes + confidences / (3 * (abs(confidences) + 1))).T


@dataclass(frozen=True, eq=False, kw_only=True)
class OneVsOneModel(ClassifierModel, kind="one_vs_one"):
    """Predicts each class's votes, from one function of ``scorer`` for each pair.

    The pairs are (0, 1), (0, 2), …, and the second class of each is positive.
    """

    @cached_property
    def functions(self) -> Functions:
        functions = self._build_pair_functions()
        return OneVsOneDecision(functions, self.scorer.intercept, len(self.classes))

    def predict(self, X: Samples) -> Array:
        return self.functions(X)

    def _build_pair_functions(self) -> Functions:
        return self.scorer.functions


@dataclass(frozen=True, eq=False, kw_only=True)
class SparseOneVsOneModel(OneVsOneModel, kind="sparse_one_vs_one"):
    """A dual one-vs-one fit, whose coefficients are sparse."""

    def _build_pair_functions(self) -> Functions:
        centers, coef = self.scorer.X_fit, self.scorer.dual_coef
        return SparsePairFunctions(self.native_kernel, centers, coef, len(self.classes))
