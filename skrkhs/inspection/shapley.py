"""Interventional Shapley values of a kernel expansion."""

from functools import partial, reduce
from operator import add, mul
from typing import Any, NamedTuple

import numpy as np
from sklearn.utils import Bunch, check_random_state

from .._compiled.shapley import sum_product_values
from .._data.parameters import check_count
from .._data.samples import as_dense
from .._linalg.tiling import get_slice_length, make_slices, split_evenly
from .._runtime.threads import execution_context, iterate_until_cancelled, run_tasks
from .._runtime.workload import declare_workload
from .._typing import EPS, Array
from ..function import RKHSFunction
from ..kernels.expressions import convert_kernel
from ._explained import ExplainedModel
from ._separable import NotSeparableError, Term, iter_terms

# The number of factor entries, or of perturbed values, that are held at once.
_CHUNK_ELEMENTS = 2**20
_MIN_CHUNK_CENTERS = 128
# Each chunk of samples recomputes the factors of the background.
_MIN_CHUNK_SAMPLES, _MAX_CHUNK_SAMPLES = 32, 128
# The largest error in a scale mixture's profile, and its reductions, in order of trial.
_MAX_TOLERANCE, _TOLERANCE_FACTORS = 1e-4, (1.0, 0.2, 0.04, 1e-3, 1e-6, 0.0)
# The coalitions that test it, and their largest error relative to the function's range.
_N_PROBES, _MIXTURE_RTOL = 32, 2e-5
# This fraction of the coefficients' magnitude is added to that range, for round-off.
_ROUND_OFF_RTOL = 1e-9


def compute_shapley_values(
    model: Any,
    X: Any,
    background: Any,
    *,
    n_permutations: int = 256,
    random_state: Any = 0,
) -> Bunch:
    """Divide each prediction among the features, by their Shapley (SHAP) values.

    A feature that is absent from a coalition takes its value from a background sample.
    The values of a sample add up to its prediction minus ``base_value``.

    For sums of products of univariate kernels they are exact, in O(n_features²) for
    each sample, background sample and center. That covers Gaussian, Laplacian, ANOVA,
    linear, periodic and categorical kernels and their combinations. Matérn, Cauchy and
    rational quadratic kernels are expanded in Gaussians, to 1e-4 of the function's
    range. For any other kernel the values are estimated from random permutations.

    Parameters
    ----------
    model : estimator
        A fitted skrkhs predictor. Unless it is a ridge regressor, the values are on
        the scale of its ``function_``: before any link function or calibration.
    X : array or frame of shape (n_samples, n_features)
        The samples to explain.
    background : array or frame of shape (n_background, n_features)
        The reference samples, such as 100 of the training samples.
    n_permutations : int, default=256
        The minimum number of permutations for each sample, if the kernel needs them.
    random_state : int, RandomState or None, default=0
        Their seed.

    Returns
    -------
    Bunch
        With several targets, each array has one more axis for them.

        - ``shapley_values``, ``standard_error``: (n_samples, n_features). The error
          is 0 unless the values are sampled.
        - ``base_value``: the mean prediction on the background.
        - ``feature_names``: the names of the features.
        - ``method``: ``"exact"`` or ``"sampling"``.

    Examples
    --------
    >>> import numpy as np
    >>> from skrkhs import RepresenterRidge
    >>> from skrkhs.inspection import compute_shapley_values
    >>> X = np.random.default_rng(0).normal(size=(300, 3))
    >>> model = RepresenterRidge().fit(X, 2 * X[:, 0] - X[:, 1])
    >>> result = compute_shapley_values(model, [[1, 1, 1]], background=[[0, 0, 0]])
    >>> result.shapley_values[0, :2].round(), result.method
    (array([ 2., -1.]), 'exact')
    """
    explained = ExplainedModel(model)
    samples, references = (
        explained.check_samples(X),
        explained.check_samples(background),
    )
    n_permutations = check_count(n_permutations, "n_permutations")
    rng = check_random_state(random_state)
    with execution_context(model.verbose):
        try:
            values = _compute_exact_values(explained, samples, references)
            errors, method = np.zeros(values.shape), "exact"
        except NotSeparableError:
            estimate = partial(
                _estimate_values, explained, references, n_permutations, rng
            )
            values, errors = np.stack(list(map(estimate, samples)), axis=1)
            method = "sampling"
        base_value = explained.predict(references).mean(axis=0)
    return Bunch(
        shapley_values=explained.match_output_shape(values),
        standard_error=explained.match_output_shape(errors),
        base_value=explained.match_output_shape(base_value),
        feature_names=explained.feature_names,
        method=method,
    )


def _compute_exact_values(
    explained: ExplainedModel, X: Array, background: Array
) -> Array:
    """Return the values, of shape (n_samples, n_features, n_outputs)."""
    if explained.ridge is not None and not explained.ridge.expansion.is_in_kernel_space:
        raise NotSeparableError("The function differs from cell to cell.")
    samples = np.concatenate([X, background])
    points = np.concatenate([samples, _draw_probes(samples, len(X))])
    expansions = [
        _expand_function(function, points) for function in explained.functions
    ]
    parts = (_sum_term_values(part, X.shape, len(background)) for part in expansions)
    values = reduce(add, parts)
    if explained.ridge is not None and (trend := explained.ridge.trend).spec.columns:
        origin = trend.spec.extract_columns(background).mean(axis=0)
        offsets = trend.spec.extract_columns(X) - origin
        values[:, trend.spec.columns] += offsets[:, :, None] * trend.slopes
    return values


def _draw_probes(samples: Array, n_explained: int) -> Array:
    """Return coalitions of all sizes, between the first samples and the others."""
    rng = np.random.default_rng(0)
    present = samples[rng.integers(0, n_explained, _N_PROBES)]
    absent = samples[rng.integers(n_explained, len(samples), _N_PROBES)]
    is_present = rng.random(present.shape) < np.linspace(0, 1, _N_PROBES)[:, None]
    return np.where(is_present, present, absent)


class _SeparableExpansion(NamedTuple):
    """The function ``Σ terms @ coef``, with coef of shape (n_centers, n_outputs)."""

    terms: list[Term]
    coef: Array
    is_thread_safe: bool


def _expand_function(function: RKHSFunction, points: Array) -> _SeparableExpansion:
    """Return terms at ``points`` that reproduce the function at the final probes.

    Large coefficients of opposite signs amplify the error of a scale mixture, so its
    tolerance starts at the one that the largest coefficient needs, and decreases.
    """
    features, probe_rows = list(range(points.shape[1])), slice(-_N_PROBES, None)
    kernel = convert_kernel(function.kernel, len(features))
    centers = as_dense(function.centers)
    coef = function.coef.reshape(len(centers), -1)
    expected = function(points[probe_rows]).reshape(_N_PROBES, -1)
    ranges = np.ptp(expected, axis=0) + _ROUND_OFF_RTOL * abs(coef).sum(axis=0)
    max_errors = _MIXTURE_RTOL * ranges

    diagonal = kernel.compute_diagonal(kernel.prepare_inputs(points[probe_rows]))
    gains = abs(diagonal).max() * abs(coef).max(axis=0)
    initial = np.min(max_errors[gains > 0] / gains[gains > 0], initial=_MAX_TOLERANCE)
    for factor in _TOLERANCE_FACTORS:
        tolerance = max(factor * initial, EPS)
        terms = list(iter_terms(kernel, points, centers, features, tolerance))
        errors = -expected
        for columns in make_slices(len(centers), _CHUNK_ELEMENTS // _N_PROBES):
            for term in terms:
                blocks = (f.compute_block(probe_rows, columns) for f in term.factors)
                K = reduce(mul, blocks, np.ones((_N_PROBES, len(coef[columns]))))
                errors = errors + term.weight * (K @ coef[columns])
        if (np.ptp(errors, axis=0) <= max_errors).all():
            return _SeparableExpansion(terms, coef, kernel.is_thread_safe)
    raise NotSeparableError(f"The quadrature of {kernel!r} is inaccurate.")


def _sum_term_values(
    expansion: _SeparableExpansion, shape: tuple[int, ...], n_background: int
) -> Array:
    """Return the values of the first points, of ``shape``, against the next ones.

    The tasks are chunks of samples or, if there is only one, chunks of centers.
    """
    terms, coef, is_threaded = expansion
    (n_samples, n_features), (n_centers, n_outputs) = shape, coef.shape
    weighted_groups = [(term.weight, term.group_factors()) for term in terms]

    def sum_block_values(sample_rows: slice, columns: slice) -> Array:
        n_rows = get_slice_length(sample_rows)
        rows = np.r_[sample_rows, n_samples : n_samples + n_background]
        values = np.zeros((n_features, n_rows, n_outputs))
        buffer = np.empty((n_features, len(rows), get_slice_length(columns)))
        for weight, groups in iterate_until_cancelled(weighted_groups):
            if not groups:
                continue
            factors = buffer[: len(groups)]
            for index, group in enumerate(groups.values()):
                blocks = (factor.compute_block(rows, columns) for factor in group)
                factors[index] = reduce(mul, blocks)
            sums = sum_product_values(factors, n_rows)
            values[list(groups)] += weight * (sums @ coef[columns])
        return values

    def compute_chunk_values(rows: slice) -> Array:
        n_points = get_slice_length(rows) + n_background
        max_centers = _CHUNK_ELEMENTS // (n_points * n_features)
        chunks = split_evenly(
            n_centers, _MIN_CHUNK_CENTERS, max(max_centers, _MIN_CHUNK_CENTERS)
        )
        parts = run_tasks(partial(sum_block_values, rows), chunks, threaded=is_threaded)
        return reduce(add, parts).swapaxes(0, 1) / n_background

    n_factors = sum(len(groups) for _, groups in weighted_groups)
    row_chunks = split_evenly(n_samples, _MIN_CHUNK_SAMPLES, _MAX_CHUNK_SAMPLES)
    with declare_workload(n_factors * (n_samples + n_background) * n_centers):
        return np.concatenate(
            run_tasks(compute_chunk_values, row_chunks, "Samples", threaded=is_threaded)
        )


def _estimate_values(
    explained: ExplainedModel,
    background: Array,
    n_permutations: int,
    rng: np.random.RandomState,
    sample: Array,
) -> Array:
    """Return one sample's values and standard errors: (2, n_features, n_outputs).

    Each permutation is paired with its reverse, and every background sample is used
    equally often, so that the values add up exactly.
    """
    n_features = len(sample)
    n_repeats = -(-max(n_permutations, 4) // (2 * len(background)))
    references = np.tile(background, (n_repeats, 1))
    ranks = rng.random_sample((len(references), n_features)).argsort(axis=1)
    estimates = []
    for chunk in make_slices(len(ranks), max(_CHUNK_ELEMENTS // n_features**2, 1)):
        paired_ranks = np.stack([ranks[chunk], n_features - 1 - ranks[chunk]])
        is_present = paired_ranks[:, :, None] < np.arange(n_features + 1)[:, None]
        points = np.where(is_present, sample, references[chunk, None])
        outputs = explained.predict(points.reshape(-1, n_features))
        increments = np.diff(outputs.reshape(*points.shape[:3], -1), axis=2)
        by_feature = np.take_along_axis(increments, paired_ranks[..., None], axis=2)
        estimates.append(by_feature.mean(axis=0))
    all_estimates = np.concatenate(estimates)
    errors = all_estimates.std(axis=0, ddof=1) / np.sqrt(len(all_estimates))
    return np.array([all_estimates.mean(axis=0), errors])
