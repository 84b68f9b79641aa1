"""A kernel as a sum of functions of low-dimensional distances, and finite features."""

from collections.abc import Callable
from functools import partial, reduce
from operator import iadd, imul
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from .._arrays import distances
from .._compiled.profile import Profile
from .._typing import Array
from .algebra import Constant, Exp, Power, Product, Sum
from .capabilities import Coordinates, count_finite_features
from .eigenpairs import compute_angles
from .gaussian import GAUSSIAN_FORM
from .laplacian import Laplacian
from .mapped import Mapped, OnColumns
from .normalized import Normalized
from .parameters import are_kernels_equivalent
from .periodic import Periodic, PeriodicInputs
from .profiles import decay
from .radial import Radial
from .term_metrics import TermMetric
from .wendland import Wendland

#: The most coordinates of one term.
MAX_AXES = 3
#: The most finite features of a term that is no function of a distance.
MAX_FINITE_FEATURES = 64
#: A larger ratio of length scales could overflow a squared distance.
MAX_SCALE_RATIO = 1e12

#: An elementwise function of one matrix of distances per metric. It may overwrite them.
type DistanceProfile = Callable[..., Array]


class DistanceTerm(NamedTuple):
    """The kernel ``amplitude * profile(*distances)`` between some points.

    Attributes
    ----------
    points : ndarray of shape (n_samples, n_axes)
        The samples in length scales, relative to a typical one. An axis on which only
        periodic metrics depend is an angle, up to a multiple of 2π.
    profile : callable
        The function of the distances.
    amplitude : float
        Its factor.
    metrics : tuple of TermMetric
        The map of the points for each distance.
    features, inverse_scales : ndarray of shape (n_axes,)
        The transformed feature of each axis, and its factor in ``points``.
    leaf_profiles : list of callable
        The radial profiles that ``profile`` combines, each in its own length scale.
    is_manhattan : bool
        Whether the term is exp(−Σ |a − b|). Otherwise a distance is Σ (a − b)².
    is_compact : bool
        Whether the term has a part with compact support.
    transforms : tuple of Mapped
        The kernels that have transformed the features, from the outermost.
    """

    points: Array
    profile: DistanceProfile
    amplitude: float
    metrics: tuple[TermMetric, ...]
    features: Array
    inverse_scales: Array
    leaf_profiles: list[DistanceProfile]
    is_manhattan: bool = False
    is_compact: bool = False
    transforms: tuple[Mapped, ...] = ()

    @property
    def variance(self) -> float:
        """The value at distance 0."""
        return self.compute_value(np.zeros(len(self.metrics)))

    @property
    def is_angle(self) -> Array:
        """For each axis, whether ``points`` omits whole periods."""
        radial_scales = [m.scales for m in self.metrics if not m.radius]
        return ~np.reshape(radial_scales, (-1, len(self.features))).any(axis=0)

    def compute_value(self, distances: Array) -> float:
        """Return the term at one distance per metric."""
        matrices = [np.full((1, 1), distance) for distance in distances]
        return self.amplitude * self.profile(*matrices).item()

    def embed_points(self, indices: Array | slice = slice(None)) -> list[Array]:
        """Return the coordinates of some points for each metric."""
        points = self.points[indices]
        return [metric.embed_points(points) for metric in self.metrics]

    def compute_block(self, row_indices: Array, column_indices: Array) -> Array:
        """Return the values between two subsets of the points."""
        metric = "cityblock" if self.is_manhattan else "sqeuclidean"
        rows, columns = map(self.embed_points, (row_indices, column_indices))
        blocks = map(partial(cdist, metric=metric), rows, columns, strict=True)
        return self.amplitude * self.profile(*blocks)


class KernelTerms(NamedTuple):
    """K = Σ ``distance_terms`` + Z Zᵀ, where Z stacks the ``feature_blocks``."""

    distance_terms: list[DistanceTerm]
    feature_blocks: list[Array]


def split_kernel(
    kernel: Any, inputs: Any, amplitude: float = 1.0
) -> KernelTerms | None:
    """Return the terms of ``amplitude * kernel`` on its prepared inputs, or None."""
    if amplitude == 0:
        return KernelTerms([], [])
    if isinstance(kernel, Radial) or type(kernel) is Laplacian:
        term = _make_distance_term(kernel, inputs, amplitude)
        return None if term is None else KernelTerms([term], [])
    if type(kernel) is Periodic:
        term = _make_periodic_term(inputs, amplitude)
        return None if term is None else KernelTerms([term], [])
    if count_finite_features(kernel, inputs) <= MAX_FINITE_FEATURES:
        return KernelTerms([], [amplitude**0.5 * kernel.compute_features(inputs)])

    if type(kernel) is Product and type(kernel.k1) is Constant:
        factor = float(kernel.k1.constant_value)
        return split_kernel(kernel.k2, inputs.right, factor * amplitude)
    if type(kernel) is Product and type(kernel.k2) is Constant:
        factor = float(kernel.k2.constant_value)
        return split_kernel(kernel.k1, inputs.left, factor * amplitude)
    if type(kernel) is Normalized:
        return _split_normalized(kernel, inputs, amplitude)
    if type(kernel) in (Product, Exp, Power):
        term = _compose_term(kernel, inputs, amplitude)
        return None if term is None else KernelTerms([term], [])
    is_mapped = type(kernel).compute_block is Mapped.compute_block
    if not (is_mapped or type(kernel) is Sum):
        return None
    terms = KernelTerms([], [])
    for operand, operand_inputs in kernel.pair_operands(Coordinates, inputs):
        if (operand_terms := split_kernel(operand, operand_inputs, amplitude)) is None:
            return None
        for term in operand_terms.distance_terms:
            term = _map_term(term, kernel, inputs) if is_mapped else term
            _add_term(terms.distance_terms, term)
        terms.feature_blocks.extend(operand_terms.feature_blocks)
    return terms


def _map_term(term: DistanceTerm, kernel: Mapped, inputs: Any) -> DistanceTerm:
    """Return the operand's term as one of ``kernel``."""
    if type(kernel) is OnColumns and not term.transforms:
        columns = np.arange(inputs.n_features)[kernel.columns]
        return term._replace(features=columns[term.features])
    return term._replace(transforms=(kernel, *term.transforms))


def _add_term(terms: list[DistanceTerm], term: DistanceTerm) -> None:
    """Add ``term`` to one of ``terms`` with a proportional distance, or append it.

    A compact term is sparse only by itself, so it is not added to any other kind.
    """
    for index, other in enumerate(terms):
        merged = _combine_terms(iadd, [other, term])
        if merged and len(merged.metrics) == 1 and term.is_compact == other.is_compact:
            terms[index] = merged
            return
    terms.append(term)


def _split_normalized(
    kernel: Normalized, inputs: Any, amplitude: float
) -> KernelTerms | None:
    """Return the operand's terms over their variance, if that is constant."""
    terms = split_kernel(kernel.kernel, inputs.inner)
    if terms is None or terms.feature_blocks:
        return None
    factor = amplitude * inputs.inverse_norms[0] ** 2
    scaled = [t._replace(amplitude=factor * t.amplitude) for t in terms.distance_terms]
    return KernelTerms(scaled, [])


def _compose_term(
    kernel: Product | Exp | Power, inputs: Any, amplitude: float
) -> DistanceTerm | None:
    """Return a product or a power series of operands with one term each, or None."""
    operand_terms = []
    for operand, operand_inputs in kernel.pair_operands(Coordinates, inputs):
        terms = split_kernel(operand, operand_inputs)
        if terms is None or terms.feature_blocks or len(terms.distance_terms) != 1:
            return None
        operand_terms += terms.distance_terms
    function = imul if isinstance(kernel, Product) else kernel.evaluate_series
    return _combine_terms(function, operand_terms, amplitude)


def _combine_terms(
    function: Callable[..., Array], terms: list[DistanceTerm], amplitude: float = 1.0
) -> DistanceTerm | None:
    """Return ``amplitude * function(*terms)``, or None unless they share few axes."""
    if any(t.is_manhattan or not _have_same_transforms(t, terms[0]) for t in terms):
        return None
    axes = _select_common_axes(terms)
    if len(axes) > MAX_AXES:
        return None
    features = np.array([term.features[axis] for term, axis in axes])
    inverse_scales = np.array([term.inverse_scales[axis] for term, axis in axes])
    is_angle = np.array([term.is_angle[axis] for term, axis in axes])

    metrics: list[TermMetric] = []
    operands = []
    for term in terms:
        is_same_feature = term.features[:, None] == features
        ratios = np.where(is_same_feature, term.inverse_scales[:, None], inverse_scales)
        ratios /= inverse_scales
        is_moderate = (ratios >= 1 / MAX_SCALE_RATIO) & (ratios <= MAX_SCALE_RATIO)
        if not (is_moderate & (~is_angle | (ratios == 1))).all():
            return None
        arguments = []
        for scales, radius in term.metrics:
            scales = np.hypot.reduce(scales[:, None] * ratios * is_same_feature)
            arguments.append(_insert_metric(metrics, TermMetric(scales, radius)))
        operands.append((term.amplitude, term.profile, arguments))
    return terms[0]._replace(
        points=np.column_stack([term.points[:, axis] for term, axis in axes]),
        profile=partial(_evaluate_combination, function, operands),
        amplitude=amplitude,
        metrics=tuple(metrics),
        features=features,
        inverse_scales=inverse_scales,
        leaf_profiles=[profile for term in terms for profile in term.leaf_profiles],
        is_compact=any(term.is_compact for term in terms),
    )


def _have_same_transforms(term: DistanceTerm, reference: DistanceTerm) -> bool:
    if len(term.transforms) != len(reference.transforms):
        return False
    return all(
        are_kernels_equivalent(*(k.map_operands(lambda _: Constant()) for k in pair))
        for pair in zip(term.transforms, reference.transforms, strict=True)
    )


def _select_common_axes(terms: list[DistanceTerm]) -> list[tuple[DistanceTerm, int]]:
    """Return the first term and axis with each feature, if possible not an angle."""
    axes = [(term, axis) for term in terms for axis in range(len(term.features))]
    by_feature: dict[int, tuple[DistanceTerm, int]] = {}
    for term, axis in sorted(axes, key=lambda item: bool(item[0].is_angle[item[1]])):
        by_feature.setdefault(term.features[axis], (term, axis))
    return list(by_feature.values())


def _insert_metric(metrics: list[TermMetric], metric: TermMetric) -> tuple[int, float]:
    """Return the index of a proportional metric, and the ratio of squared distances.

    ``metric`` is appended to ``metrics`` if there is none.
    """
    for index, other in enumerate(metrics):
        if ratio := metric.find_squared_ratio(other):
            return index, ratio
    metrics.append(metric)
    return len(metrics) - 1, 1.0


def _evaluate_combination(
    function: Callable[..., Array],
    operands: list[tuple[float, DistanceProfile, list[tuple[int, float]]]],
    *distances: Array,
) -> Array:
    """Return ``function`` of each operand, at its multiples of some ``distances``."""
    values = [
        imul(profile(*(ratio * distances[i] for i, ratio in arguments)), amplitude)
        for amplitude, profile, arguments in operands
    ]
    return function(*values)


def _make_distance_term(
    kernel: Radial | Laplacian, inputs: Any, amplitude: float
) -> DistanceTerm | None:
    mantissa, origin = inputs.scaling.mantissa, inputs.scaling.origin
    axes = np.flatnonzero(mantissa)
    if not (1 <= len(axes) <= MAX_AXES and distances.has_coordinates(inputs)):
        return None
    if origin is None:
        origin = distances.find_origin(inputs.X)
    points = (inputs.X[:, axes] - origin[axes]) * mantissa[axes]
    profile: DistanceProfile
    if isinstance(kernel, Laplacian):
        profile = _compile_profile(decay)
    elif (closed_form := kernel._get_closed_profile(inputs)) is not None:
        profile = _compile_profile(closed_form.function)
    else:
        profile, _ = kernel.get_profile_functions(inputs)
    return DistanceTerm(
        points,
        profile,
        amplitude,
        metrics=(TermMetric(np.ones(len(axes))),),
        features=axes,
        inverse_scales=inputs.scaling.inverse_scales[axes],
        leaf_profiles=[profile],
        is_manhattan=isinstance(kernel, Laplacian),
        is_compact=isinstance(kernel, Wendland),
    )


def _make_periodic_term(
    inputs: PeriodicInputs, amplitude: float
) -> DistanceTerm | None:
    """Return the Gaussian kernel of one circle per feature, whose angles are points."""
    axes = np.flatnonzero(inputs.length_scales < np.inf)
    if not (1 <= len(axes) <= MAX_AXES and distances.has_coordinates(inputs.embedding)):
        return None
    periods, radii = inputs.periods[axes], 1 / inputs.length_scales[axes]
    return DistanceTerm(
        compute_angles(inputs.X[:, axes], periods),
        partial(_evaluate_sum, _compile_profile(GAUSSIAN_FORM.function)),
        amplitude,
        metrics=tuple(map(TermMetric, np.eye(len(axes)), radii.tolist(), strict=True)),
        features=axes,
        inverse_scales=2 * np.pi / periods,
        leaf_profiles=[],
    )


def _evaluate_sum(profile: DistanceProfile, *distances: Array) -> Array:
    return profile(reduce(iadd, distances))


def _compile_profile(profile: Profile) -> Callable[[Array], Array]:
    """Return the profile as a function that always uses its compiled loop."""
    return partial(profile.__call__, is_compiled=True)
