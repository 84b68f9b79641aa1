"""Evaluation of a kernel expansion without a pass over all centers for each sample."""

import numpy as np

from .. import _costs
from .._linalg.tiling import split_evenly
from .._runtime.threads import open_thread_pool
from .._typing import Array, Samples
from ..kernels.distance_terms import split_kernel
from ..operators import KernelOperator
from ..operators.multipole.field import MultipoleField
from ..operators.multipole.matrix import MultipoleMatrix
from ..operators.registry import find_fast_operator
from ..operators.scattered import ScatteredKernelOperator
from .base import Functions

#: The largest RMS difference from direct evaluation, relative to the standard deviation
#: of the function.
MAX_RELATIVE_ERROR = 1e-8
#: One product takes at most this many samples, or as many as there are centers.
MAX_STACKED_SAMPLES = 2**20
#: The memory of a multipole expansion grows with its outputs, which this limits.
MAX_MULTIPOLE_OUTPUTS = 8
#: The least and the most samples in one of its tasks.
MIN_TASK_SAMPLES, MAX_TASK_SAMPLES = 128, 1024
#: Coordinates are clipped to this many length scales, so that their squares are finite.
MAX_COORDINATE = 1e70


def evaluate_by_product(
    centers: KernelOperator, coef: Array, X: Samples
) -> Array | None:
    """Return ``k(X, centers) @ coef``, or None unless a product is accurate and faster.

    The values are rows of the Gram matrix of the centers and X together, multiplied by
    ``coef``, (n_centers, n_outputs), padded with zeros. That serves samples on the
    centers' grid, and Laplacian terms.
    """
    n_centers, n_outputs = coef.shape
    direct_time = _costs.KERNEL_EVALUATION_NS * X.shape[0] * n_centers
    if direct_time < _costs.STACKED_PREDICTION_NS * (X.shape[0] + n_centers):
        return None
    structure = centers.scattered_structure
    has_laplacian = structure is not None and structure.has_manhattan_term
    if centers.grid_structure is None and not has_laplacian:
        return None  # most expansions are rejected here, before X is copied
    values = np.empty((X.shape[0], n_outputs))
    max_samples = max(MAX_STACKED_SAMPLES, n_centers)
    for rows in split_evenly(len(values), max_samples, max_samples):
        stacked = np.concatenate([np.asarray(centers.X), X[rows]])
        n_samples = len(stacked) - n_centers
        operator = find_fast_operator(KernelOperator(centers.kernel, stacked))
        if operator is None:
            return None
        if isinstance(operator, ScatteredKernelOperator) and not has_laplacian:
            return None
        direct_time = _costs.KERNEL_EVALUATION_NS * n_samples * n_centers
        if n_outputs * operator.structure.estimate_product_time() > direct_time:
            return None
        padded_coef = np.concatenate([coef, np.zeros((n_samples, n_outputs))])
        with open_thread_pool(), np.errstate(over="ignore", invalid="ignore"):
            product = operator @ padded_coef
            error = operator.estimate_error(padded_coef, product, start=n_centers)
            if not _is_accurate(error, product):
                return None
        values[rows] = product[n_centers:]
    return values


def should_use_multipoles(
    centers: KernelOperator, n_samples: int, n_outputs: int
) -> bool:
    """Return whether to evaluate ``n_samples`` by a `MultipoleExpansion`."""
    structure = centers.scattered_structure
    if structure is None or structure.has_manhattan_term:
        return False
    if n_outputs > MAX_MULTIPOLE_OUTPUTS:
        return False
    setup_time = _costs.MULTIPOLE_SETUP_PRODUCTS * structure.estimate_product_time()
    direct_time = _costs.KERNEL_EVALUATION_NS * n_samples * len(centers)
    return len(centers) >= _costs.MULTIPOLE_QUERY_MIN_CENTERS or (
        direct_time * len(structure.terms) > setup_time
    )


class MultipoleExpansion(Functions):
    """``k(x, centers) @ coef`` in time log n_centers for each sample x.

    The kernel must satisfy `should_use_multipoles`.

    Attributes
    ----------
    is_accurate : bool
        Whether the values at some centers agree with direct evaluation.
    """

    def __init__(self, centers: KernelOperator, coef: Array) -> None:
        super().__init__(centers.kernel, *coef.shape)
        structure = centers.scattered_structure
        assert structure is not None
        self._center_inputs = centers.inputs
        self._feature_coef = structure.finite_features.T @ coef
        default_operator = ScatteredKernelOperator(centers, structure)
        row_indices = default_operator.select_checked_rows()
        with open_thread_pool(), np.errstate(over="ignore", invalid="ignore"):
            expected = centers.matmat_rows(row_indices, coef)
            values = np.empty_like(expected)
            for operator in default_operator.iter_by_accuracy():
                self._fields = _build_fields(operator, coef)
                self.fill_values(np.asarray(centers.X)[row_indices], values)
                error = np.sqrt(np.mean((values - expected) ** 2, axis=0))
                self.is_accurate = _is_accurate(error, expected)
                if self.is_accurate:
                    break

    def _make_chunks(self, X: Samples) -> list[slice]:
        return split_evenly(X.shape[0], MIN_TASK_SAMPLES, MAX_TASK_SAMPLES)

    def fill_values(self, X: Samples, out: Array) -> None:
        inputs = self.kernel.prepare_inputs(X, reference=self._center_inputs)
        terms = split_kernel(self.kernel, inputs)
        assert terms is not None
        features = np.hstack([np.empty((len(out), 0)), *terms.feature_blocks])
        values = features @ self._feature_coef
        for term, field in zip(terms.distance_terms, self._fields, strict=True):
            points = term.points.clip(-MAX_COORDINATE, MAX_COORDINATE)
            values += field.evaluate_points(points).T
        out[...] = values


def _build_fields(
    operator: ScatteredKernelOperator, coef: Array
) -> list[MultipoleField]:
    """Return each term's part of ``k(x, centers) @ coef``."""
    return [
        MultipoleField(matrix, term.amplitude * coef.T)
        for term, matrix in zip(
            operator.structure.terms, operator.matrices, strict=True
        )
        if isinstance(matrix, MultipoleMatrix)
    ]


def _is_accurate(error: Array, values: Array) -> bool:
    max_error = MAX_RELATIVE_ERROR * values.std(axis=0)
    return bool((np.isfinite(max_error) & (error <= max_error)).all())
