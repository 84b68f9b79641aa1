"""Templates of the compiled loops. `jit.compile_loop` fills in the placeholders.

Each loop transposes a chunk of B into a buffer that stays in the L1 cache, and then
takes the samples of A one at a time, so that every inner loop is contiguous. A and B
hold one or two values for each feature: all the first ones, and then any second ones.
"""

from typing import Any

import numpy as np

from .._typing import Array
from .pointers import Pointer, call_function, get_pointer, load_tuple
from .scalar import FLOAT, MAX_DISTANCE

#: The samples of B in a chunk.
CHUNK = 256

#: How `evaluate_tile` updates its output with K.
STORE, ADD, MULTIPLY = range(3)

# Placeholders.
N_PARAMETERS: Any = None
combine: Any = None
profile: Any = None
differentiate: Any = None


def evaluate_tile(
    folds: Array,
    initial: float,
    profile_address: int,
    A: Array,
    B: Array,
    weights: Array,
    profile_arguments: Array,
    workspace: Array,
    out: Array,
    operation: int,
    V: Array,
    product: Array,
    U: Array,
    transposed_product: Array,
) -> None:
    """Compute ``K = profile(distance(A, B))`` times any factors, and store or apply it.

    This loop has no placeholder, so one compilation serves all metrics and profiles.
    An output that is not needed has no rows.

    Parameters
    ----------
    folds : ndarray of shape (1 + n_factors, 3)
        For the distance and then each factor: the address of its compiled
        `fold_features`, its number of values, and its number of features.
    initial : float
        The distance over no features.
    profile_address : int
        The address of the compiled `transform_distances`.
    A, B : ndarray of shapes (n_a, n_values) and (n_b, n_values)
        The samples, with the values of each fold in turn.
    weights : ndarray of shape (n_features,)
        The last argument of ``combine``, in the same order.
    profile_arguments : ndarray of shape (2 + n_parameters,)
        The scale, the amplitude and the parameters of a `Profile`.
    workspace : ndarray of shape (1 + n_values, CHUNK)
        Holds one row of a chunk of K, and then the transposed chunk of B.
    out : ndarray of shape (n_a, n_b)
        The output.
    operation : {STORE, ADD, MULTIPLY}
        Its elementwise update with K.
    V, product : ndarray of shapes (n_vectors, n_b) and (n_vectors, n_a)
        ``product += V @ K.T``.
    U, transposed_product : ndarray of shapes (n_vectors, n_a) and (n_vectors, n_b)
        ``transposed_product += U @ K``.
    """
    (n_a, n_values), n_b = A.shape, len(B)
    values, chunk = get_pointer(workspace, 0), get_pointer(workspace, CHUNK)
    arguments = get_pointer(profile_arguments, 0)
    for start in range(0, n_b, CHUNK):
        n = min(CHUNK, n_b - start)
        for j in range(n):
            for k in range(n_values):
                chunk[k * CHUNK + j] = B[start + j, k]

        for i in range(n_a):
            for j in range(n):
                values[j] = initial
            a, b, w = get_pointer(A, i * n_values), chunk, get_pointer(weights, 0)
            for fold in range(len(folds)):
                width, n_features = folds[fold, 1], folds[fold, 2]
                offset = width - n_features
                call_function(folds[fold, 0], (values, n, a, b, w, n_features, offset))
                if fold == 0:
                    call_function(profile_address, (values, n, arguments))
                a, b = get_pointer(a, width), get_pointer(b, width * CHUNK)
                w = get_pointer(w, n_features)

            row = get_pointer(out, i * n_b + start)
            if operation == MULTIPLY:
                for j in range(n):
                    row[j] *= values[j]
            elif operation == ADD:
                for j in range(n):
                    row[j] += values[j]
            elif len(out):
                for j in range(n):
                    row[j] = values[j]
            for vector in range(len(V)):
                total, factors = 0.0, get_pointer(V, vector * n_b + start)
                for j in range(n):
                    total += values[j] * factors[j]
                product[vector, i] += total
            for vector in range(len(U)):
                factor = U[vector, i]
                sums = get_pointer(transposed_product, vector * n_b + start)
                for j in range(n):
                    sums[j] += factor * values[j]


def fold_features(
    values: Pointer,
    n: int,
    a: Pointer,
    chunk: Pointer,
    weights: Pointer,
    n_features: int,
    offset: int,
) -> None:
    """Fold ``combine`` over the features, into each of the n ``values``.

    It compares the sample ``a`` with the samples in a transposed chunk. The second
    value of a feature is ``offset`` after its first.
    """
    a_second, second = get_pointer(a, offset), get_pointer(chunk, offset * CHUNK)
    # Four features in each pass amortize the loads and stores of ``values``.
    for block in range(n_features >> 2):
        k0 = 4 * block
        k1, k2, k3 = k0 + 1, k0 + 2, k0 + 3
        w0, w1, w2, w3 = weights[k0], weights[k1], weights[k2], weights[k3]
        a0, a1 = (a[k0], a_second[k0]), (a[k1], a_second[k1])
        a2, a3 = (a[k2], a_second[k2]), (a[k3], a_second[k3])
        for j in range(n):
            m0 = k0 * CHUNK + j
            m1, m2, m3 = m0 + CHUNK, m0 + 2 * CHUNK, m0 + 3 * CHUNK
            total = combine(values[j], a0, (chunk[m0], second[m0]), w0)
            total = combine(total, a1, (chunk[m1], second[m1]), w1)
            total = combine(total, a2, (chunk[m2], second[m2]), w2)
            values[j] = combine(total, a3, (chunk[m3], second[m3]), w3)
    for k in range(n_features & ~3, n_features):
        weight, pair = weights[k], (a[k], a_second[k])
        for j in range(n):
            m = k * CHUNK + j
            values[j] = combine(values[j], pair, (chunk[m], second[m]), weight)


def transform_distances(values: Pointer, n: int, arguments: Pointer) -> None:
    """Overwrite n distances with their profile. See `evaluate_tile`."""
    scale, amplitude = arguments[0], arguments[1]
    parameters = load_tuple(get_pointer(arguments, 2), N_PARAMETERS)
    for j in range(n):
        distance = values[j] if values[j] < MAX_DISTANCE else MAX_DISTANCE
        values[j] = amplitude * profile(scale * distance, *parameters)


def apply_profile(
    distances: Array, scale: float, amplitude: float, parameters: tuple[float, ...]
) -> None:
    """Overwrite a vector of distances, which may round below 0, with their profile."""
    for index in range(len(distances)):
        distance = distances[index] if distances[index] > 0.0 else 0.0
        distances[index] = amplitude * profile(scale * distance, *parameters)


def reduce_derivatives(
    A: Array,
    B: Array,
    weights: Array,
    M: Array,
    row_sums: Array,
    column_sums: Array,
    totals: Array,
) -> None:
    """Sum the per-feature terms ``(x, y) = differentiate(M[i, j], a, b, weight)``.

    Parameters
    ----------
    A, B, weights
        As in `evaluate_tile`, for one fold.
    M : ndarray of shape (n_a, n_b)
        The cotangent.
    row_sums, column_sums : ndarray of shapes (n_a, n_features) and (n_b, n_features)
        Accumulate x over j, and over i.
    totals : ndarray of shape (n_features,)
        Accumulates y over all pairs.
    """
    n_features = len(weights)
    offset = A.shape[1] - n_features
    buffer = np.empty((A.shape[1], CHUNK), FLOAT)
    chunk_sums = np.empty((n_features, CHUNK), FLOAT)
    for start in range(0, len(B), CHUNK):
        n = min(CHUNK, len(B) - start)
        first = np.uint64(start)
        for j in range(n):
            for k in range(A.shape[1]):
                buffer[k, j] = B[start + j, k]
            for k in range(n_features):
                chunk_sums[k, j] = 0.0

        for i in range(len(A)):
            for k in range(n_features):
                weight, m = weights[k], k + offset
                a = A[i, k], A[i, m]
                row_sum, total = 0.0, 0.0
                for j in range(n):
                    b = buffer[k, j], buffer[m, j]
                    x, y = differentiate(M[i, first + np.uint64(j)], a, b, weight)
                    chunk_sums[k, j] += x
                    row_sum += x
                    total += y
                row_sums[i, k] += row_sum
                totals[k] += total

        for j in range(n):
            for k in range(n_features):
                column_sums[start + j, k] += chunk_sums[k, j]
