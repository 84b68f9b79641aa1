"""The nodes whose charges replace the points of a box, for all boxes of one size.

The kernel is interpolated on a tensor grid of Chebyshev nodes. An interpolative
decomposition then keeps the nodes that the field at distant proxy points needs.
"""

from functools import cache
from itertools import permutations
from typing import NamedTuple

import numpy as np
from numpy.polynomial.chebyshev import chebpts1, chebvander
from scipy.linalg import lu, solve_triangular
lazy from scipy import fft

from ..._typing import Array
from ...kernels.distance_terms import DistanceProfile
from .kernel import BoxKernel

#: The most Chebyshev nodes along an axis. A kernel that needs more is not smooth.
MAX_ORDER = 30
#: That is tested at this relative tolerance, on boxes of these sizes.
SMOOTHNESS_TOLERANCE, SMOOTHNESS_BOX_SIZES = 1e-12, 2.0 ** np.arange(-6, 7)
#: The order is found from the Chebyshev series on this many nodes.
N_TRIAL_NODES = 40
#: The distances from a box at which the far field is tested, relative to the least.
FAR_GAPS = 1.3 ** np.arange(20)
#: Sources within the adjacent boxes, at (offset along, distance from) the line [−1, 1]
#: through a box.
NEAR_SOURCES = [(0, 0), (0.3, 0), (0.7, 0), (1, 0), (0, 0.5), (2, 0)]
# A source on a node detects a kernel that is narrower than the spacing of the nodes.
NEAR_SOURCES += [(chebpts1(N_TRIAL_NODES)[N_TRIAL_NODES // 2], 0)]
#: Adjacent boxes are interpolated too, if that needs at most this many more nodes.
MAX_EXTRA_ORDER = 2
#: The typical rank is a factor times a power of the order, by the number of axes.
RANK_MODELS = {1: (0.8, 1.0), 2: (1.6, 1.55), 3: (2.2, 2.25)}
#: The sketch has this multiple of that rank as its width, and grows by it until it has
#: this many columns beyond the rank.
SKETCH_FACTOR, N_EXTRA_SKETCH_COLUMNS = 1.3, 10
#: The proxy points for each column of the sketch, and in addition.
PROXIES_PER_COLUMN, N_EXTRA_PROXIES = 2, 60
#: By the number of axes, the batches of so many proxies for a radial and for any other
#: kernel. Few of them may have the distance, direction and phase that raise the rank.
N_RADIAL_BATCHES, N_GENERAL_BATCHES = {1: 8, 2: 1, 3: 1}, {1: 8, 2: 8, 3: 2}
#: The log of a proxy's relative distance is this multiple of a squared exponential
#: variate, up to the largest relative distance.
PROXY_LOG_SCALE, MAX_PROXY_DISTANCE = 0.25, 1e6
#: One proxy in this many is within each of these fractions of the adjacent radius under
#: a smooth kernel, and one is whole periods away under a periodic kernel.
PROXY_STRIDE, INNER_PROXY_FRACTIONS = 4, (1, 0.5)


class Resolution(NamedTuple):
    """How a kernel is interpolated in boxes of one size.

    Attributes
    ----------
    order : int
        The nodes along each axis, or 0 if the kernel is negligible beyond the adjacent
        boxes.
    is_smooth : bool
        Whether the interpolation also holds for the box itself and the adjacent ones.
    """

    order: int
    is_smooth: bool

    def estimate_rank(self, n_axes: int) -> float:
        """Return the typical number of nodes of a `BoxBasis`."""
        factor, exponent = RANK_MODELS[n_axes]
        return factor * self.order**exponent


#: Stands for boxes above ``max_box_size``, which are never interpolated.
UNRESOLVED = Resolution(order=1, is_smooth=False)


class BoxBasis(NamedTuple):
    """k(x, y) ≈ Σⱼ φⱼ(x) k(nodeⱼ, y) for x in a box, in coordinates within [−1, 1].

    Attributes
    ----------
    order : int
        The number of Chebyshev polynomials along each axis.
    nodes : ndarray of shape (rank, n_axes)
        The nodes.
    coefficients : ndarray of shape (order ** n_axes, rank)
        The Chebyshev series of each φⱼ.
    node_indices : ndarray of shape (rank,)
        The index of each node in the tensor grid of Chebyshev points.
    """

    order: int
    nodes: Array
    coefficients: Array
    node_indices: Array

    def evaluate_on_grid(self, axes: Array) -> Array:
        """Return φⱼ on the grid of ``axes``, (n_axes, n), as (n ** n_axes, rank)."""
        return _transform_axes(
            list(chebvander(axes, self.order - 1)), self.coefficients
        )


def select_resolution(
    kernel: BoxKernel, box_size: float, tolerance: float
) -> Resolution:
    """Return the least order whose omitted coefficients are below ``tolerance``."""
    if box_size > kernel.max_box_size:
        return UNRESOLVED
    half_size, n_axes = box_size / 2, kernel.n_axes
    # The axes along and across each line. With one axis, a gap follows its end.
    lines = list(permutations(range(n_axes), 2)) or [(0, 0)]
    far_order = order = 0
    for axis, other_axis in lines[:1] if kernel.is_radial else lines:
        positions = NEAR_SOURCES + _list_far_sources(kernel, half_size, axis)
        sources = np.zeros((len(positions), n_axes))
        nodes = np.zeros((N_TRIAL_NODES, n_axes))
        sources[:, axis], gaps = np.transpose(positions)
        sources[:, other_axis] += gaps + (axis == other_axis) * np.sign(gaps)
        nodes[:, axis] = chebpts1(N_TRIAL_NODES)
        values = kernel.compute_matrix(half_size * nodes, half_size * sources)
        is_needed = ~(abs(_invert_vandermonde(N_TRIAL_NODES) @ values) <= tolerance)
        orders = (is_needed * np.arange(1, N_TRIAL_NODES + 1)[:, None]).max(axis=0)
        far_order = max(far_order, int(orders[len(NEAR_SOURCES) :].max()))
        order = max(order, int(orders.max()))
    if order <= min(far_order + MAX_EXTRA_ORDER, MAX_ORDER):
        return Resolution(order, is_smooth=True)
    return Resolution(far_order, is_smooth=False)


def _list_periodic_shifts(
    kernel: BoxKernel, half_size: float
) -> list[tuple[int, float]]:
    """Return each periodic axis, and the fewest periods beyond the adjacent boxes."""
    periods = [(axis, period / half_size) for axis, period in kernel.list_periods()]
    return [(axis, p * np.ceil(2 * kernel.adjacent_radius / p)) for axis, p in periods]


def _list_far_sources(
    kernel: BoxKernel, half_size: float, axis: int
) -> list[tuple[float, float]]:
    """Return sources like `NEAR_SOURCES` beyond the adjacent boxes.

    They include some at which a periodic factor has its peak near the line.
    """
    gaps = (kernel.adjacent_radius - 1) * FAR_GAPS
    sources = [source for gap in gaps for source in [(0, gap), (1 + gap, 0)]]
    for periodic_axis, shift in _list_periodic_shifts(kernel, half_size):
        if periodic_axis == axis:
            sources += [(shift + offset, gap) for offset, gap in NEAR_SOURCES]
    return sources


def is_profile_smooth(profile: DistanceProfile) -> bool:
    """Return whether boxes of all sizes can be interpolated, as no kink prevents it."""
    kernel = BoxKernel.from_radial_profile(profile, n_axes=2)
    tolerance = SMOOTHNESS_TOLERANCE * abs(profile(np.zeros((1, 1))).item())
    return all(
        select_resolution(kernel, size, tolerance).order <= MAX_ORDER
        for size in SMOOTHNESS_BOX_SIZES
    )


def build_basis(
    kernel: BoxKernel, box_size: float, resolution: Resolution, tolerance: float
) -> BoxBasis:
    """Return a randomized interpolative decomposition of the Chebyshev grid.

    LU with partial pivoting gives k(grid, proxies) Ω = Π L U, where Ω is a cosine
    transform with random signs and columns. Each pivot estimates the largest error of
    the nodes before it, in RMS over the proxies. The nodes are the pivot rows, and
    Π L L₁⁻¹ interpolates from them to the grid, for the leading square block L₁ of L.
    """
    n_axes, half_size = kernel.n_axes, box_size / 2
    order, rng = min(resolution.order, MAX_ORDER), np.random.default_rng(0)
    grid = chebpts1(order)[np.indices([order] * n_axes).reshape(n_axes, -1).T]
    n_batches = (N_RADIAL_BATCHES if kernel.is_radial else N_GENERAL_BATCHES)[n_axes]
    width = rank = int(resolution.estimate_rank(n_axes))
    while width < rank + N_EXTRA_SKETCH_COLUMNS:
        width = int(SKETCH_FACTOR * width) + 2 * N_EXTRA_SKETCH_COLUMNS
        min_proxies = PROXIES_PER_COLUMN * width + N_EXTRA_PROXIES
        n_proxies = fft.next_fast_len(min_proxies, real=True)
        sketch = np.zeros((len(grid), width))
        for _ in range(n_batches):
            proxies = _draw_proxies(
                n_proxies, kernel, half_size, resolution.is_smooth, rng
            )
            K = kernel.compute_matrix(half_size * grid, half_size * proxies)
            K *= rng.choice([-1.0, 1.0], n_proxies)
            K = fft.dct(K, norm="ortho", overwrite_x=True)
            sketch += K.take(rng.choice(n_proxies, width, replace=False), axis=1)
        sketch /= n_batches**0.5
        permutation, L, U = lu(sketch, p_indices=True, check_finite=False)
        rank = 1 + int(np.flatnonzero(abs(U.diagonal()) > tolerance).max(initial=0))
    interpolation = solve_triangular(
        L[:rank, :rank], L[permutation, :rank].T, trans="T", lower=True
    ).T

    coefficients = _transform_axes([_invert_vandermonde(order)] * n_axes, interpolation)
    node_indices = permutation.argsort()[:rank]
    return BoxBasis(order, grid[node_indices], coefficients, node_indices)


def _transform_axes(matrices: list[Array], values: Array) -> Array:
    """Return the Kronecker product of ``matrices`` times ``values``, axis by axis."""
    n_columns, n_fibers = values.shape[1], 1
    for matrix in matrices:
        values = matrix @ values.reshape(n_fibers, matrix.shape[1], -1)
        n_fibers *= len(matrix)
    return values.reshape(-1, n_columns)


@cache
def _invert_vandermonde(order: int) -> Array:
    """Return the map from values at the Chebyshev nodes to the series' coefficients."""
    return np.linalg.inv(chebvander(chebpts1(order), order - 1))


def _draw_proxies(
    n_proxies: int,
    kernel: BoxKernel,
    half_size: float,
    is_smooth: bool,
    rng: np.random.Generator,
) -> Array:
    """Return points beyond the adjacent boxes, and within them if ``is_smooth``."""
    radius = kernel.adjacent_radius
    proxies = rng.standard_normal((n_proxies, kernel.n_axes))
    proxies *= radius / abs(proxies).max(axis=1, keepdims=True)
    log_distances = PROXY_LOG_SCALE * rng.exponential(size=(n_proxies, 1)) ** 2
    proxies *= np.exp(log_distances).clip(max=MAX_PROXY_DISTANCE)
    if is_smooth:
        for start, fraction in enumerate(INNER_PROXY_FRACTIONS):
            inner = proxies[start::PROXY_STRIDE]
            inner[...] = fraction * rng.uniform(-radius, radius, inner.shape)
    shifts = _list_periodic_shifts(kernel, half_size)
    for index, (axis, shift) in enumerate(shifts):
        moved = proxies[len(INNER_PROXY_FRACTIONS) :: PROXY_STRIDE][
            index :: len(shifts)
        ]
        moved[:, axis] = rng.uniform(-radius, radius, len(moved))
        moved[:, axis] += rng.choice([-shift, shift], len(moved))
    return proxies
