"""The general search space of ``kernel="auto"``: a Matérn term plus an ANOVA term.

Each numeric feature is warped from its standardized value s toward its rank transform
r, as u = s + t (r − s). With a length scale for each feature (ARD),

    k = (1 − c) Matérn(u (I + B) / l) + c Anova(u).

Where the target has thresholds, the slope of r in each of its segments is learned too.
Each term is multiplied by its own Hamming kernel on any categorical features. Where
their levels differ in similarity, a learned coordinate for each level joins s.
"""

import copy
from functools import partial, reduce
from itertools import accumulate, pairwise, starmap
from operator import add
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit, logit

from .._data.column_statistics import compute_column_scales
from .._data.samples import as_dense, as_numeric, get_n_features
from .._typing import Array
from ..kernels import Anova, Constant, Hamming, Matern
from ..kernels.base import Kernel
from ..kernels.embedded import Embedded
from ..kernels.recoded import ColumnLevels
from ..kernels.warps import (
    Projected,
    WarpBasis,
    Warped,
    compute_rank_curves,
    extend_rank_curves,
)
from .blocks import TuningData
from .level_effects import estimate_level_effects, select_frequent_levels
from .reverse_mode import Expression, ParameterBinding
from .search_spaces import (
    LENGTH_SCALE_FACTORS,
    ExpressionSpace,
    SearchSpace,
    compute_min_log_length_scales,
)


class _ThetaGroups(NamedTuple):
    """One value for each consecutive group of entries in θ."""

    anova_fraction: Any  # logit c
    warp_weight: Any  # logit t
    matern_scale: Any  # log l
    anova_scale: Any  # log of Anova.length_scale
    anova_weight: Any  # logit of Anova.weight
    matern_category_scale: Any  # log of each term's Hamming.length_scale
    anova_category_scale: Any
    level_coordinate: Any  # Embedded.coordinates
    projection: Any  # B, flattened
    segment_slope: Any  # log of the factor on each segment of r, flattened


# The standard deviations of a normal prior. Its mean is 0 for the warp weights, the
# coordinates and the projection. For the per-feature scales it is their own mean.
_PRIOR_STDS = _ThetaGroups(np.inf, 1.5, 1, 1, 1, 1, 1, 1, 0.3, np.inf)
# The prior on a segment's log slope is normal within this distance of 0, and Laplace
# beyond, so that a few segments can become steps.
_SEGMENT_PRIOR_SCALE = 0.7
# The intervals between knots in each segment.
_INTERVALS_PER_SEGMENT = 3
# Under that prior, a feature's segments gain as much by chance as this many parameters.
_SEGMENT_PARAMETER_COUNT = 4
# With fewer samples for each slope, even a large gain does not carry over to new ones.
_MIN_SAMPLES_PER_SEGMENT = 3
# With fewer samples per feature, the prior variance shrinks in proportion.
_FULL_PRIOR_SAMPLES_PER_FEATURE = 10
# The bounds relative to the initial θ, within which exp and expit do not saturate.
_BOUND_OFFSETS = (-15, 15)
# The initial c: the Matérn term dominates.
_INITIAL_ANOVA_FRACTION = 0.25
# The initial sum of the ANOVA weights, which is its mean order of interaction.
_INITIAL_INTERACTION_ORDER = 2
# The initial ANOVA length scale, as a multiple of the length-scale factor.
_INITIAL_ANOVA_SCALE = 2
# The fraction of a category's Hamming distance that moves to its new coordinates.
_EMBEDDED_FRACTION = 0.7
# The mean of 1 − k between standard normal coordinates: the Matérn kernel's times l²,
# and the ANOVA kernel's at its initial length scale, divided by its weight.
_MATERN_DECAY, _ANOVA_DECAY = 5 / 3, 0.38


class WarpedArdSpace(ExpressionSpace):
    """The kernels of this module's formula. B is 0 until `expand_space` adds it.

    Parameters
    ----------
    data : TuningData
        The samples, which determine each feature's scale and ranks.
    numeric_features, categorical_features : list of int
        The indices of the non-constant features of each kind.
    include_anova : bool
        Whether to include the ANOVA term and to try B. The cost of both grows with
        n_features.
    allow_segments : bool, default=False
        Whether to try a slope for each segment of the warps, unless y holds labels.
    """

    max_iter = 25

    def __init__(
        self,
        data: TuningData,
        numeric_features: list[int],
        categorical_features: list[int],
        include_anova: bool,
        allow_segments: bool = False,
    ) -> None:
        self._data = data
        self._levels: ColumnLevels = []
        self._numeric_features = numeric_features
        self._categorical_features = categorical_features
        self._include_anova = include_anova
        self._is_all_numeric = len(numeric_features) == get_n_features(data.X)
        X_numeric = as_dense(as_numeric(data.X[:, numeric_features]))
        self._feature_scales = compute_column_scales(X_numeric, data.weights)
        curves = compute_rank_curves(X_numeric, data.weights)
        self._knots, self._ranks = extend_rank_curves(*curves)
        n_segments = np.diff(self._knots).size // _INTERVALS_PER_SEGMENT
        # On labels the likelihood gains from segments that only memorize the samples.
        self._allow_segments = (
            allow_segments
            and not data.is_binary
            and data.n_samples >= _MIN_SAMPLES_PER_SEGMENT * n_segments
        )

        n_numeric, n_categorical = len(numeric_features), len(categorical_features)
        n_features, n_anova_terms = n_numeric + n_categorical, int(include_anova)
        self._set_group_sizes(
            _ThetaGroups(
                anova_fraction=n_anova_terms,
                warp_weight=n_numeric,
                matern_scale=n_numeric,
                anova_scale=n_anova_terms * n_numeric,
                anova_weight=n_anova_terms * n_numeric,
                matern_category_scale=n_categorical,
                anova_category_scale=n_anova_terms * n_categorical,
                level_coordinate=0,
                projection=0,
                segment_slope=0,
            )
        )
        self.n_penalized_parameters = (1 + n_anova_terms) * n_features
        self._prior_variance_scale = min(
            1, data.n_samples / (_FULL_PRIOR_SAMPLES_PER_FEATURE * n_features)
        )
        limits = compute_min_log_length_scales(X_numeric, self._feature_scales)
        self._min_log_length_scales = limits
        self.initial_thetas = [
            self._clip_length_scales(self._make_initial_theta(factor, n_features))
            for factor in LENGTH_SCALE_FACTORS
        ]

    def get_bounds(self, initial_theta: Array) -> Array:
        bounds = initial_theta[:, None] + _BOUND_OFFSETS
        self._clip_length_scales(bounds[:, 0])
        return bounds

    def expand_space(
        self, theta: Array, kind: str, indices: Array | None = None
    ) -> tuple[SearchSpace, Array] | None:
        n_numeric = len(self._numeric_features)
        if not self._include_anova:
            return None
        if kind == "level_coordinates" and not self._levels:
            return self._embed_levels(theta, indices)
        if kind == "projection" and n_numeric > 1:
            n_entries = n_penalized = n_numeric**2
            sizes = self._sizes._replace(projection=n_entries)
        elif kind == "warp_segments" and self._allow_segments:
            n_entries = np.diff(self._knots).size // _INTERVALS_PER_SEGMENT
            n_penalized = n_numeric * _SEGMENT_PARAMETER_COUNT
            sizes = self._sizes._replace(segment_slope=n_entries)
        else:
            return None
        space = copy.copy(self)
        space._set_group_sizes(sizes)
        space.n_penalized_parameters += n_penalized
        return space, np.append(theta, np.zeros(n_entries))

    def compute_penalty(self, theta: Array) -> tuple[float, Array]:
        deviations = theta.copy()
        _, _, *per_feature_slices, _, _, segment_slice = self._slices
        for group_slice in per_feature_slices:
            group = deviations[group_slice]
            if len(group):
                group -= group.sum() / len(group)
        gradient = deviations / (self._prior_variances * self._prior_variance_scale)
        penalty = deviations @ gradient / 2
        if self._sizes.segment_slope:
            z_scores = theta[segment_slice] / _SEGMENT_PRIOR_SCALE
            norms = np.hypot(1, z_scores)
            penalty += np.sum(norms - 1)
            gradient[segment_slice] = z_scores / (_SEGMENT_PRIOR_SCALE * norms)
        return penalty, gradient

    def build_expression(self, theta: Array) -> Expression:
        slices = self._slices
        bindings: list[ParameterBinding] = []
        terms = [self._build_matern(theta, bindings)]
        if self._include_anova:
            terms.append(self._build_anova(theta, bindings))
        terms = [self._warp_features(term, theta, bindings) for term in terms]
        terms = [self._select_inputs(term, theta, bindings) for term in terms]

        if self._categorical_features:
            scale_slices = slices.matern_category_scale, slices.anova_category_scale
            for i, scale_slice in enumerate(scale_slices[: len(terms)]):
                hamming = Hamming(np.exp(theta[scale_slice]))
                bindings.append(ParameterBinding(hamming, "length_scale", scale_slice))
                terms[i] *= hamming.on(self._categorical_features)

        amplitudes = self._build_amplitudes(theta, bindings)
        terms = [c * term for c, term in zip(amplitudes, terms, strict=True)]
        return Expression(reduce(add, terms), bindings)

    # Each of the next five methods appends the bindings of the kernels that it builds.

    def _build_matern(self, theta: Array, bindings: list[ParameterBinding]) -> Kernel:
        slices = self._slices
        matern = Matern(np.exp(theta[slices.matern_scale]), nu=2.5)
        bindings.append(ParameterBinding(matern, "length_scale", slices.matern_scale))
        if not self._sizes.projection:
            return matern
        n_numeric = len(self._numeric_features)
        block, directions = (
            np.s_[:n_numeric, :n_numeric],
            np.eye(self._sizes.matern_scale),
        )
        directions[block] += theta[slices.projection].reshape(n_numeric, n_numeric)
        kernel = Projected(matern, directions)
        bindings.append(
            ParameterBinding(
                kernel, "directions", slices.projection, lambda G: G[block].ravel()
            )
        )
        return kernel

    def _build_anova(self, theta: Array, bindings: list[ParameterBinding]) -> Kernel:
        scale_slice, weight_slice = self._slices.anova_scale, self._slices.anova_weight
        logits = theta[weight_slice]
        anova = Anova(np.exp(theta[scale_slice]), expit(logits))
        bindings.append(ParameterBinding(anova, "length_scale", scale_slice))
        # The derivative of log expit(z) is expit(−z).
        pull_back = partial(np.multiply, expit(-logits))
        bindings.append(ParameterBinding(anova, "weight", weight_slice, pull_back))
        return anova

    def _warp_features(
        self, kernel: Kernel, theta: Array, bindings: list[ParameterBinding]
    ) -> Kernel:
        theta_slice = self._slices.warp_weight
        weights = expit(theta[theta_slice])
        derivatives = weights * expit(-theta[theta_slice])
        ranks = self._scale_segments(theta[self._slices.segment_slope])
        levels = weights[:, None] * ranks
        slopes = (1 - weights) / self._feature_scales
        warped = Warped(kernel, self._knots, levels, slopes)

        def pull_back_levels(gradient: Array) -> Array:
            return derivatives * np.vecdot(gradient, ranks)

        def pull_back_slopes(gradient: Array) -> Array:
            return -derivatives * gradient / self._feature_scales

        def pull_back_segments(gradient: Array) -> Array:
            # An increment raises all levels above it. A common shift has no effect.
            products = gradient[:, :0:-1].cumsum(axis=1)[:, ::-1] * np.diff(levels)
            return products.reshape(-1, _INTERVALS_PER_SEGMENT).sum(axis=1)

        if self._sizes.segment_slope:
            segment_slice = self._slices.segment_slope
            bindings.append(
                ParameterBinding(warped, "levels", segment_slice, pull_back_segments)
            )
        bindings += [
            ParameterBinding(warped, "levels", theta_slice, pull_back_levels),
            ParameterBinding(warped, "slopes", theta_slice, pull_back_slopes),
        ]
        return warped

    def _select_inputs(
        self, kernel: Kernel, theta: Array, bindings: list[ParameterBinding]
    ) -> Kernel:
        """Apply ``kernel`` to the numeric features, and then any coordinates."""
        columns, theta_slice = self._numeric_features, self._slices.level_coordinate
        if self._levels:
            labels = (labels for _, labels in self._levels)
            levels = list(enumerate(labels, len(columns)))
            kernel = Embedded(kernel, levels, theta[theta_slice].copy())
            bindings.append(ParameterBinding(kernel, "coordinates", theta_slice))
            columns = columns + [column for column, _ in self._levels]
        return kernel if self._is_all_numeric else kernel.on(columns)

    def _build_amplitudes(
        self, theta: Array, bindings: list[ParameterBinding]
    ) -> list[Constant]:
        if not self._include_anova:
            return [Constant(1.0)]
        theta_slice = self._slices.anova_fraction
        fraction_logit, amplitudes = theta[theta_slice].item(), []
        for sign in (-1, 1):  # 1 − c, then c
            amplitude = Constant(float(expit(sign * fraction_logit)))
            pull_back = partial(np.multiply, sign * expit(-sign * fraction_logit))
            bindings.append(
                ParameterBinding(amplitude, "constant_value", theta_slice, pull_back)
            )
            amplitudes.append(amplitude)
        return amplitudes

    def _embed_levels(
        self, theta: Array, indices: Array | None
    ) -> tuple[SearchSpace, Array] | None:
        """Return a space with one more input for each feature of many levels."""
        levels = select_frequent_levels(self._data.X, self._categorical_features)
        if not levels:
            return None
        data = self._data if indices is None else self._data.take_samples(indices)
        warp = WarpBasis(data.X[:, self._numeric_features], self._knots)
        ranks = warp.apply_warp(self._ranks, np.zeros(len(self._ranks)))
        coordinates = estimate_level_effects(data, levels, ranks)

        # The warp of a coordinate starts as the identity.
        space, ones = copy.copy(self), np.ones(len(levels))
        knots = np.outer(ones, np.linspace(*_BOUND_OFFSETS, self._knots.shape[1]))
        space._levels = levels
        space._knots = np.vstack([self._knots, knots])
        space._ranks = np.vstack([self._ranks, knots])
        space._feature_scales = np.append(self._feature_scales, ones)
        space._min_log_length_scales = np.append(
            self._min_log_length_scales, -np.inf * ones
        )
        is_embedded = np.isin(self._categorical_features, [j for j, _ in levels])
        all_groups = [
            _add_coordinates(self._split_groups(start), is_embedded, coordinates)
            for start in (theta, *self.initial_thetas)
        ]
        space._set_group_sizes(_ThetaGroups(*map(len, all_groups[0])))
        space.n_penalized_parameters += len(coordinates)
        theta, *space.initial_thetas = map(np.concatenate, all_groups)
        return space, theta

    def _split_groups(self, theta: Array) -> _ThetaGroups:
        return _ThetaGroups(*(theta[group_slice] for group_slice in self._slices))

    def _scale_segments(self, log_slopes: Array) -> Array:
        """Return the rank curves with each segment's increments times its slope."""
        if len(log_slopes) == 0:
            return self._ranks
        n_numeric, n_knots = self._ranks.shape
        factors = np.exp(log_slopes).repeat(_INTERVALS_PER_SEGMENT)
        increments = np.diff(self._ranks) * factors.reshape(n_numeric, -1)
        ranks = np.cumulative_sum(increments, axis=1, include_initial=True)
        return ranks - ranks[:, [n_knots // 2]]

    def _clip_length_scales(self, theta: Array) -> Array:
        """Raise the length scales in θ, in place, to those that X can identify."""
        for group in theta[self._slices.matern_scale], theta[self._slices.anova_scale]:
            np.maximum(group, self._min_log_length_scales[: len(group)], out=group)
        return theta

    def _set_group_sizes(self, sizes: _ThetaGroups) -> None:
        self._sizes = sizes
        self._prior_variances = np.repeat(_PRIOR_STDS, sizes) ** 2
        offsets = accumulate(sizes, initial=0)
        self._slices = _ThetaGroups(*starmap(slice, pairwise(offsets)))

    def _make_initial_theta(self, length_scale_factor: float, n_features: int) -> Array:
        group_values = _ThetaGroups(
            anova_fraction=logit(_INITIAL_ANOVA_FRACTION),
            warp_weight=0,
            matern_scale=np.log(length_scale_factor * n_features**0.5),
            anova_scale=np.log(_INITIAL_ANOVA_SCALE * length_scale_factor),
            anova_weight=logit(min(0.5, _INITIAL_INTERACTION_ORDER / n_features)),
            matern_category_scale=np.log(n_features),
            anova_category_scale=np.log(n_features),
            level_coordinate=0,
            projection=0,
            segment_slope=0,
        )
        return np.repeat(group_values, self._sizes)


def _add_coordinates(
    groups: _ThetaGroups, is_embedded: Array, coordinates: Array
) -> _ThetaGroups:
    """Return θ with an input for each categorical feature that ``is_embedded`` marks.

    The input takes over a fraction of the Hamming distance in each term. To first
    order, that leaves the mean correlation between two levels unchanged.
    """
    matern_distances, anova_distances = (
        _EMBEDDED_FRACTION * np.exp(-log_scales[is_embedded])
        for log_scales in (groups.matern_category_scale, groups.anova_category_scale)
    )
    matern_scales = np.log(_MATERN_DECAY / matern_distances) / 2
    anova_scales = np.full(len(matern_scales), np.log(_INITIAL_ANOVA_SCALE))
    weights = (anova_distances / _ANOVA_DECAY).clip(max=_EMBEDDED_FRACTION)
    offsets = -np.log(1 - _EMBEDDED_FRACTION) * is_embedded
    return groups._replace(
        warp_weight=np.append(groups.warp_weight, np.zeros(len(weights))),
        matern_scale=np.append(groups.matern_scale, matern_scales),
        anova_scale=np.append(groups.anova_scale, anova_scales),
        anova_weight=np.append(groups.anova_weight, logit(weights)),
        matern_category_scale=groups.matern_category_scale + offsets,
        anova_category_scale=groups.anova_category_scale + offsets,
        level_coordinate=coordinates,
    )
