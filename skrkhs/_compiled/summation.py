"""The loops of the fast summations. None depends on the kernel's profile.

Points have the shape (3, n_points), with leading zeros for the missing axes. Vectors
have the shape (n_vectors, n_points). Indices are unsigned, so that they need no check
for wraparound, which would prevent vectorization.

A *panel* is a dense block of a matrix, whose columns are several ranges. It is a row
(row start, row stop, first range, stop range, n_columns) of ``panels``, and refers to
the rows (start, stop) of ``ranges``. The panels' values are stored consecutively.
"""

from functools import partial
from typing import Any

import numpy as np
lazy import numba

from .._typing import Array
from .jit import Loop, compile_loop

#: The points whose Chebyshev polynomials are held in the L1 cache at a time.
CHUNK = 64


def fill_squared_distances(
    targets: Array, sources: Array, panels: Array, ranges: Array, out: Array
) -> None:
    """Write the squared distances of each panel to the vector ``out``."""
    gathered = np.empty((3, panels[:, 4].max()))
    offset = np.uint64(0)
    for panel in range(len(panels)):
        n_columns = np.uint64(0)
        for index in range(panels[panel, 2], panels[panel, 3]):
            start, size = ranges[index, 0], ranges[index, 1] - ranges[index, 0]
            for axis in range(3):
                for j in range(size):
                    gathered[axis, n_columns + j] = sources[axis, start + j]
            n_columns += size
        for row in range(panels[panel, 0], panels[panel, 1]):
            x, y, z = targets[0, row], targets[1, row], targets[2, row]
            for j in range(n_columns):
                dx, dy, dz = gathered[0, j] - x, gathered[1, j] - y, gathered[2, j] - z
                out[offset + j] = dx * dx + dy * dy + dz * dz
            offset += n_columns


def multiply_panels(
    values: Array,
    panels: Array,
    ranges: Array,
    is_symmetric: bool,
    V: Array,
    out: Array,
) -> None:
    """Add the product of the panels and V to ``out``.

    If ``is_symmetric``, each range also contributes its transpose, unless it contains
    the panel's own rows.
    """
    gathered = np.empty(panels[:, 4].max())
    transposed = np.empty(len(gathered))
    for vector in range(len(V)):
        offset = np.uint64(0)
        for panel in range(len(panels)):
            n_columns = np.uint64(0)
            for index in range(panels[panel, 2], panels[panel, 3]):
                start, size = ranges[index, 0], ranges[index, 1] - ranges[index, 0]
                for j in range(size):
                    gathered[n_columns + j] = V[vector, start + j]
                    transposed[n_columns + j] = 0.0
                n_columns += size
            for row in range(panels[panel, 0], panels[panel, 1]):
                total, factor = 0.0, V[vector, row] if is_symmetric else 0.0
                for j in range(n_columns):
                    value = values[offset + j]
                    total += value * gathered[j]
                    transposed[j] += value * factor
                out[vector, row] += total
                offset += n_columns
            if not is_symmetric:
                continue
            n_columns = np.uint64(0)
            for index in range(panels[panel, 2], panels[panel, 3]):
                start, size = ranges[index, 0], ranges[index, 1] - ranges[index, 0]
                if not start <= panels[panel, 0] < start + size:
                    for j in range(size):
                        out[vector, start + j] += transposed[n_columns + j]
                n_columns += size


def apply_chebyshev(
    points: Array, ranges: Array, orders: Array, is_adjoint: bool, V: Array, C: Array
) -> None:
    """Add each box's Chebyshev series C to V at its points, or the adjoint to C.

    ``points`` are in [−1, 1]³ relative to their boxes, which are the ``ranges``. C has
    the shape (n_boxes, n_vectors, n_terms), where n_terms is the product of ``orders``.
    """
    T = np.ones((3, max(orders.max(), 2), CHUNK))
    factors, sums = np.empty(CHUNK), np.empty(CHUNK)
    for box in range(len(ranges)):
        for first in range(ranges[box, 0], ranges[box, 1], np.uint64(CHUNK)):
            start = np.uint64(first)
            size = min(np.uint64(CHUNK), ranges[box, 1] - start)
            for axis in range(3):
                for j in range(CHUNK):
                    T[axis, 1, j] = 0.0
                for j in range(size):
                    T[axis, 1, j] = points[axis, start + j]
                for k in range(2, orders[axis]):
                    previous, before = T[axis, k - 1], T[axis, k - 2]
                    for j in range(CHUNK):
                        T[axis, k, j] = 2.0 * T[axis, 1, j] * previous[j] - before[j]
            for vector in range(len(V)):
                for j in range(CHUNK):
                    sums[j] = 0.0
                if is_adjoint:
                    for j in range(size):
                        sums[j] = V[vector, start + j]
                for pair in range(orders[0] * orders[1]):
                    a, b = divmod(pair, orders[1])
                    term = pair * orders[2]
                    for j in range(CHUNK):
                        factors[j] = T[0, a, j] * T[1, b, j]
                    for c in range(orders[2]):
                        if is_adjoint:
                            total = 0.0
                            for j in range(CHUNK):
                                total += sums[j] * factors[j] * T[2, c, j]
                            C[box, vector, term + c] += total
                        else:
                            coefficient = C[box, vector, term + c]
                            for j in range(CHUNK):
                                sums[j] += coefficient * factors[j] * T[2, c, j]
                if not is_adjoint:
                    for j in range(size):
                        V[vector, start + j] += sums[j]


def scan_exponentials(
    order: Array,
    sides: Array,
    opposite: int,
    weights: Array,
    decays: Array,
    V: Array,
    out: Array,
) -> None:
    """Add Σⱼ wᵢ wⱼ exp(−|tᵢ − tⱼ|) Vⱼ to ``out``, over j ≠ i on the opposite side.

    Entry i of ``sides``, ``weights`` and ``decays`` belongs to point ``order[i]``. The
    opposite of a side, from 0 to 3, is ``side ^ opposite``. ``decays`` holds
    exp(tᵢ₋₁ − tᵢ), with one more entry for the end.
    """
    n_points = len(order)
    for vector in range(len(V)):
        for is_backward in range(2):
            sum0 = sum1 = sum2 = sum3 = 0.0
            for step in range(n_points):
                i = np.uint64(n_points - 1 - step if is_backward else step)
                decay = decays[i + np.uint64(is_backward)]
                sum0, sum1 = decay * sum0, decay * sum1
                sum2, sum3 = decay * sum2, decay * sum3
                # Products with 0 and 1 avoid branches that cannot be predicted.
                side = sides[i]
                is0, is1 = SIDE_MASKS[side], SIDE_MASKS[side ^ 1]
                is2, is3 = SIDE_MASKS[side ^ 2], SIDE_MASKS[side ^ 3]
                sums = sum0, sum1, sum2, sum3
                total = np.float64(0.0)
                for other in range(4):
                    total += SIDE_MASKS[side ^ opposite ^ other] * sums[other]
                out[vector, order[i]] += weights[i] * total
                value = weights[i] * V[vector, order[i]]
                sum0, sum1 = sum0 + is0 * value, sum1 + is1 * value
                sum2, sum3 = sum2 + is2 * value, sum3 + is3 * value


#: 1 at index 0, and otherwise 0.
SIDE_MASKS = np.array([1.0, 0.0, 0.0, 0.0])


def get_compiled(template: Any) -> Loop:
    """Return one of this module's loops, compiled."""
    return compile_loop(template, np.float64, partial(_make_signature, template))


def _make_signature(template: Any, scalar: Any) -> tuple[Any, ...]:
    vector, matrix, table = scalar[::1], scalar[:, ::1], numba.uint64[:, ::1]
    flag, index, tensor = numba.boolean, numba.int64, scalar[:, :, ::1]
    scan_indices = numba.uint32[::1], numba.uint8[::1], index
    signatures = {
        fill_squared_distances: (matrix, matrix, table, table, vector),
        multiply_panels: (vector, table, table, flag, matrix, matrix),
        apply_chebyshev: (matrix, table, index[::1], flag, matrix, tensor),
        scan_exponentials: (*scan_indices, vector, vector, matrix, matrix),
    }
    return signatures[template]
