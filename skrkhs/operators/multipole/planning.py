"""The coordinates and the largest boxes for a term's summation, and their cost."""

import numpy as np

from ... import _costs
from ..._typing import Array
from ...kernels.distance_terms import DistanceTerm
from .basis import SMOOTHNESS_TOLERANCE, is_profile_smooth, select_resolution
from .kernel import BoxKernel
from .tree import MAX_SUPPORT_BOXES, estimate_pair_cost

#: By the number of axes, the most nodes along an axis unless the kernel is radial. It
#: leaves a margin for lower tolerances.
MAX_PLANNED_ORDERS = {1: 26, 2: 26, 3: 21}
#: The tested box sizes start this many halvings below the shortest length scale, and
#: at most that many below the largest coordinate.
N_FINE_SIZES, MAX_SIZES = 8, 50
#: The values of ``max_adjacent_offset`` that are tried.
ADJACENT_OFFSETS = 1, 2, 3, 5
#: The part of a product's time that grows with the number of adjacent boxes.
ADJACENT_TIME_SHARE = 0.3
#: The number of random pairs of points from which a cost is estimated.
N_SAMPLED_PAIRS = 2**16
#: Weights of a box's integer coordinates, whose sum identifies it.
BOX_KEY_WEIGHTS = np.sqrt([1.0, 2.0, 3.0])


def plan_box_kernel(term: DistanceTerm) -> BoxKernel:
    """Return the term's kernel, with the boxes that give the fastest product."""
    n_axes = term.points.shape[1]
    kernel = BoxKernel(term.profile, term.metrics, np.ones(n_axes))
    if not all(map(is_profile_smooth, term.leaf_profiles)):
        return kernel._replace(max_box_size=0.0)
    if kernel.is_radial:
        return kernel

    best_kernel, min_entries = kernel, np.inf
    for offset in ADJACENT_OFFSETS:
        kernel = kernel._replace(max_adjacent_offset=offset)
        if _count_adjacent_entries(kernel) >= min_entries:
            break
        candidate = _select_boxes(kernel, term)
        if (n_entries := estimate_extra_entries(candidate, term.points)) < min_entries:
            best_kernel, min_entries = candidate, n_entries
    return best_kernel


def _select_boxes(kernel: BoxKernel, term: DistanceTerm) -> BoxKernel:
    """Return ``kernel`` with the scales of lowest order, and its largest box size."""
    n_axes = kernel.n_axes
    tolerance = SMOOTHNESS_TOLERANCE * term.variance / term.amplitude
    max_scale = max(scales.max() * max(radius, 1) for scales, radius in term.metrics)
    max_exponent = np.frexp(abs(term.points).max())[1] + 1
    min_exponent = -np.frexp(max_scale)[1] - N_FINE_SIZES
    min_exponent = np.clip(min_exponent, max_exponent - MAX_SIZES, max_exponent)
    sizes = 2.0 ** np.arange(min_exponent, max_exponent + 1)
    candidates = [_scale_axes(kernel, scales) for scales in _list_axis_scales(kernel)]
    orders = np.array(
        [
            [select_resolution(candidate, size, tolerance).order for size in sizes]
            for candidate in candidates
        ]
    )
    best = int(orders.sum(axis=1).argmin())
    is_resolved = np.logical_and.accumulate(orders[best] <= MAX_PLANNED_ORDERS[n_axes])
    return candidates[best]._replace(max_box_size=sizes[is_resolved].max(initial=0.0))


def estimate_extra_entries(kernel: BoxKernel, points: Array) -> float:
    """Return the kernel values per point beyond those of a smooth radial kernel.

    Each pair of boxes of ``max_box_size`` interacts, unless the kernel is negligible.
    """
    size, (n_points, n_axes) = kernel.max_box_size, points.shape
    if size == np.inf:
        return 0.0
    points = points * kernel.axis_scales
    pairs = np.random.default_rng(0).integers(n_points, size=(2, N_SAMPLED_PAIRS))
    lags = abs(points[pairs[0]] - points[pairs[1]])
    tolerance = SMOOTHNESS_TOLERANCE * kernel.compute_envelope(0 * lags[:1]).item()
    if size == 0:  # whole boxes are evaluated, which extends the support
        gaps = lags / (1 + 2 / MAX_SUPPORT_BOXES)
        return n_points / 2 * float(np.mean(kernel.compute_envelope(gaps) > tolerance))

    keys = np.floor(points / size) @ BOX_KEY_WEIGHTS[:n_axes]
    _, boxes, counts = np.unique(keys, return_inverse=True, return_counts=True)
    resolution = select_resolution(kernel, size, tolerance)
    # The pairs of boxes with one offset share the evaluation of a matrix.
    matrix_cost = resolution.estimate_rank(n_axes) ** 2 * 2**n_axes / len(counts)
    pair_cost = estimate_pair_cost(resolution, n_axes) + matrix_cost
    shares = np.minimum(pair_cost / counts[boxes[pairs]].prod(axis=0), 1)
    is_needed = kernel.compute_envelope(lags - size) > tolerance
    n_coarse_entries = n_points / 2 * float(np.mean(shares * is_needed))
    return n_coarse_entries + _count_adjacent_entries(kernel)


def _count_adjacent_entries(kernel: BoxKernel) -> float:
    """Return the kernel values per point that ``max_adjacent_offset`` > 1 adds."""
    default_kernel = kernel._replace(max_adjacent_offset=1)
    ratio = (kernel.adjacent_radius / default_kernel.adjacent_radius) ** kernel.n_axes
    product_time = _costs.MULTIPOLE_PRODUCT_NS[kernel.n_axes]
    return ADJACENT_TIME_SHARE * (ratio - 1) * product_time / _costs.MULTIPOLE_ENTRY_NS


def _list_axis_scales(kernel: BoxKernel) -> list[Array]:
    """Return scalings of unit volume: each radial metric's, and their mean.

    A factor that has a cusp needs the fewest nodes where it is isotropic.
    """
    logs = [np.log(m.scales) for m in kernel.metrics if m.scales.all() and not m.radius]
    logs.append(np.mean(logs, axis=0) if logs else np.zeros(kernel.n_axes))
    centered = np.array(logs) - np.mean(logs, axis=1, keepdims=True)
    return list(np.exp(np.unique(centered, axis=0)))


def _scale_axes(kernel: BoxKernel, axis_scales: Array) -> BoxKernel:
    metrics = tuple(m._replace(scales=m.scales / axis_scales) for m in kernel.metrics)
    return kernel._replace(metrics=metrics, axis_scales=axis_scales)
