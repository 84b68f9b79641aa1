"""Each hot loop's share of the machine's limit: a matrix product, or memory bandwidth.

Operations are counted from the source of each loop. A fused multiply-add counts as
two, and any other arithmetic or comparison as one. A matrix product consists only of
the former, so a loop without them can reach at most 50% of its rate.
"""

from functools import cache, partial

import numpy as np
from measure import measure_best_time, print_header, print_row
from threadpoolctl import threadpool_limits

from skrkhs import RepresenterRidge
from skrkhs._linalg.packed import PackedSymmetricMatrix
from skrkhs._runtime.threads import execution_context
from skrkhs.kernels import Anova, Gaussian, Laplacian, Matern
from skrkhs.operators.stored import multiply_packed

N_FEATURES = 8
#: The samples on each side of a product with a vector, and of a cotangent tile.
N_PRODUCT_SAMPLES, N_COTANGENT_SAMPLES = 3000, 512
#: The order of the matrices that are multiplied, factorized, and read from memory.
GEMM_ORDER, CHOLESKY_ORDER, STORED_ORDER = 2000, 7500, 14_000
N_LANDMARKS, N_LANDMARK_SAMPLES = 1000, 60_000
#: The operations in one exponential, by precision.
EXP_OPERATIONS = {np.float64: 32, np.float32: 24}
#: Those that clip and scale a distance, and multiply a kernel value by a vector entry.
ENTRY_OPERATIONS = 5


def _measure_rate(call, n_operations):
    """Return the billions of operations per second."""
    return n_operations / measure_best_time(call, 20, timeout=0.15) / 1e9


@cache
def _measure_gemm_rate(dtype, n_threads=None):
    """Return a matrix product's GFLOP/s, by default on all threads."""
    A = np.ones((GEMM_ORDER, GEMM_ORDER), dtype)
    with threadpool_limits(n_threads):
        return _measure_rate(partial(np.dot, A, A, A.copy()), 2 * len(A) ** 3)


def _measure_bandwidth():
    """Return the GB/s at which BLAS reads a matrix far larger than the caches."""
    A = np.ones((STORED_ORDER // 2, STORED_ORDER // 2))
    return max(_measure_rate(partial(M.dot, A[0]), A.nbytes) for M in (A, A.T))


def _make_tile(kernel, n_samples, dtype):
    X = np.random.default_rng(0).standard_normal((N_PRODUCT_SAMPLES, N_FEATURES))
    inputs = kernel.prepare_inputs(X)
    with execution_context(0, N_PRODUCT_SAMPLES**2):
        return kernel.compile_block(inputs[:n_samples], inputs[:n_samples], dtype)


def _iter_tile_rates(dtype):
    """Yield the name and the GFLOP/s of each compiled loop, on one thread."""
    exp_operations = EXP_OPERATIONS[dtype]
    # Each kernel's operations for one feature, and in its profile.
    for kernel, per_feature, per_profile in [
        (Gaussian(3.0), 4, exp_operations),
        (Matern(3.0, nu=2.5), 4, exp_operations + 8),
        (Laplacian(8.0), 4, exp_operations),
        (Anova(), 6, 0),
    ]:
        tile = _make_tile(kernel, N_PRODUCT_SAMPLES, dtype)
        per_entry = N_FEATURES * per_feature + per_profile + ENTRY_OPERATIONS
        multiply = partial(tile.matmat, np.ones((N_PRODUCT_SAMPLES, 1)))
        rate = _measure_rate(multiply, per_entry * N_PRODUCT_SAMPLES**2)
        yield f"`{type(kernel).__name__}` tile product", rate
    M = np.ones((N_COTANGENT_SAMPLES, N_COTANGENT_SAMPLES), dtype)
    for kernel, per_feature in (Laplacian(8.0), 9), (Anova(), 16):
        reduce = partial(_make_tile(kernel, len(M), dtype).reduce_derivatives, M)
        rate = _measure_rate(reduce, N_FEATURES * per_feature * M.size)
        yield f"`{type(kernel).__name__}` vector-Jacobian product", rate


def _fill_matrix(matrix, order):
    matrix.fill(lambda rows, columns: 0.5, order**2)
    matrix.add_to_diagonal(np.ones(order))


def _measure_cholesky_rate(dtype):
    matrix, times = PackedSymmetricMatrix(CHOLESKY_ORDER, dtype), []
    factorize = partial(matrix.factorize_cholesky, lambda rows, pivots: True)
    for _ in range(2):
        _fill_matrix(matrix, CHOLESKY_ORDER)
        times.append(measure_best_time(factorize, 1))
    return CHOLESKY_ORDER**3 / 3 / min(times) / 1e9


def _measure_stored_rate():
    """Return the GB/s of a stored float32 triangle's product with a vector."""
    matrix = PackedSymmetricMatrix(STORED_ORDER, np.float32)
    _fill_matrix(matrix, STORED_ORDER)
    multiply = partial(multiply_packed, matrix, np.ones((STORED_ORDER, 1)))
    with execution_context(0):
        return _measure_rate(multiply, 4 * matrix.count_entries(STORED_ORDER))


def _measure_landmark_rate():
    """Return the GFLOP/s of a whole fit, counting only the n m² of its sums."""
    X = np.random.default_rng(0).standard_normal((N_LANDMARK_SAMPLES, N_FEATURES))
    model = RepresenterRidge(kernel=Gaussian(2.0), n_components=X[:N_LANDMARKS])
    return _measure_rate(partial(model.fit, X, X[:, 0]), len(X) * N_LANDMARKS**2)


def benchmark_loops(cases):
    """Compare each loop with the limit for its precision and its number of threads."""
    print_header("loop", "type", "threads", "rate", "limit", "unit", "share")

    def print_rate(name, dtype, threads, rate, limit, unit="GFLOP/s"):
        share = f"{rate / limit:.0%}"
        print_row(name, dtype.__name__, threads, rate, limit, unit, share)

    for dtype in np.float64, np.float32:
        for name, rate in _iter_tile_rates(dtype):
            print_rate(name, dtype, 1, rate, _measure_gemm_rate(dtype, 1))
    rates = _measure_stored_rate(), _measure_bandwidth()
    print_rate("stored product", np.float32, "all", *rates, "GB/s")
    for dtype in np.float64, np.float32:
        rates = _measure_cholesky_rate(dtype), _measure_gemm_rate(dtype)
        print_rate("packed Cholesky", dtype, "all", *rates)
    rates = _measure_landmark_rate(), _measure_gemm_rate(np.float64)
    print_rate("landmark sums", np.float64, "all", *rates)
