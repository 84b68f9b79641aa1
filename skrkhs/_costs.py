"""The size thresholds and cost constants behind the choice of a solver.

Times are in nanoseconds on a reference machine: two cores with AVX2, which together
multiply float64 matrices at 80 GFLOP/s and read memory at 33 GB/s.
"""

#: The most unique samples on which a CV estimator attempts a dense solve.
MAX_DENSE_SAMPLES = 50_000
#: The same for quadratic products in two features, with Vecchia's preconditioner.
MAX_PLANAR_SAMPLES = 150_000
#: The most unique samples that a tuning criterion scores as one block, exactly.
MAX_SINGLE_BLOCK_SAMPLES = 1500
#: The number of landmarks under ``n_components="auto"``, if memory allows.
DEFAULT_N_LANDMARKS = 2000
#: The number of landmarks of the last attempt to stay within ``max_memory``.
MIN_N_LANDMARKS = 50

# Kernel matrix products. Times are nanoseconds per entry of the full n x n matrix.

#: Reading a cached float64 triangle of K in a product with one vector.
CACHED_MATVEC_NS = 0.12
#: A product with a stored float32 matrix, relative to one in float64.
FLOAT32_MATVEC_RATIO = 0.5
#: It also needs a few uncached products for true residuals: this many per iteration.
FLOAT32_RESIDUALS_PER_ITERATION = 0.035
#: A product with the high part of a split triangle, relative to one in float64. It
#: includes a fraction of the time for the split and for the true residuals.
SPLIT_MATVEC_RATIO = 0.85
#: Evaluating the kernel in an uncached product: a fixed part, and one per coordinate.
KERNEL_EVALUATION_NS = 0.6
KERNEL_COORDINATE_NS = 0.03
#: From this many scattered samples, fast summation costs less than caching K.
SCATTERED_MIN_SAMPLES = 10_000
#: In three axes it costs less than recomputing K from this many; for a radial term, it
#: costs less than caching K only from the second number.
SCATTERED_MIN_SAMPLES_3D = 30_000
MULTIPOLE_MIN_CACHED_SAMPLES_3D = 80_000
#: From this many, one product at the least tolerance costs less than a direct one.
MULTIPOLE_MIN_TIGHTENED_SAMPLES_3D = 300_000
#: A multipole product of the iterations per sample, by the number of interpolated axes.
MULTIPOLE_PRODUCT_NS = {0: 50, 1: 150, 2: 500, 3: 4000}
#: Each distance that it adds under a periodic or compactly supported kernel. Those may
#: be this fraction of a row of K, and this many per sample.
MULTIPOLE_ENTRY_NS = 1.0
MULTIPOLE_MAX_EXTRA_FRACTION, MULTIPOLE_MAX_EXTRA_ENTRIES = 1 / 8, 10_000
#: One recurrence of a product with the Laplacian kernel, per sample.
SCAN_NS = 4
#: From this many samples, a regular grid is detected for products by FFT.
GRID_MIN_SAMPLES = 3000
#: A grid of N nodes in d dimensions has about 2ᵈ N lags. This many per sample at most.
MAX_LAGS_PER_SAMPLE = 32
#: A product by FFT, per n_lags · log₂ n_lags.
FFT_PRODUCT_NS = 0.6
#: A prediction by one fast product, with its setup and check, per sample and center.
STACKED_PREDICTION_NS = 1000
#: Fewer new samples than this never repay the setup of a fast prediction.
FAST_PREDICTION_MIN_SAMPLES = 1000
#: The setup of a prediction by multipoles, in products of the iterations.
MULTIPOLE_SETUP_PRODUCTS = 5
#: From this many centers, even one sample uses multipoles, as later calls reuse them.
MULTIPOLE_QUERY_MIN_CENTERS = 200_000

# Eigenfeatures.

#: Up to this many unique samples, solver="auto" uses the dense eigensolver.
MAX_DENSE_EIGEN_SAMPLES = 500
#: It also does up to this many samples per component, where a low rank saves little.
DENSE_EIGEN_SAMPLES_PER_COMPONENT = 4
#: LAPACK's subset eigensolver is faster below this fraction of the spectrum.
MAX_SUBSET_EIGEN_FRACTION = 1 / 8
#: The pivoted eigensolver starts at rank PIVOTS_PER_COMPONENT * k + N_EXTRA_PIVOTS.
PIVOTS_PER_COMPONENT = 2.5
N_EXTRA_PIVOTS = 64
#: Adaptive subsampling pays above this multiple of the subsample size.
MIN_SUBSAMPLING_RATIO = 2
#: Under quadrature, solver="auto" is dense for a kernel with more features than this.
MAX_QUADRATURE_PRIMAL_FEATURES = 64

# Ridge solvers, for n unique samples. `estimate_matvec_time` is one product with K.

#: A float64 and a float32 Cholesky factorization, per n³.
CHOLESKY_NS = 0.0045
FLOAT32_CHOLESKY_NS = 0.0024
#: Converting K to float32, and the triangular solves of its refinement, per n².
FLOAT32_OVERHEAD_NS = 1.65
#: The typical number of products with K that refine a float32 solution.
N_REFINEMENT_MATVECS = 8
#: Refinement stops at this many iterations, plus one for each so many samples. It
#: has then cost about as much as a float64 factorization.
MIN_REFINEMENT_ITERATIONS = 30
SAMPLES_PER_REFINEMENT_ITERATION = 200
#: A product with t > 1 targets costs MATMAT_OVERHEAD + t / TARGETS_PER_MATVEC with one.
MATMAT_OVERHEAD = 2.5
TARGETS_PER_MATVEC = 5
#: From this many samples, a factorization costs far more than uncached products.
UNCACHED_REFINEMENT_MIN_SAMPLES = 20_000
#: Below this many samples, testing K for low rank costs what CG could save.
CG_MIN_SAMPLES = 3000
#: CG stops at this multiple of its time limit, or at this many iterations.
CG_TIME_LIMIT_FACTOR = 1.5
CG_MAX_ITERATIONS = 1000
#: Building a pivoted Cholesky preconditioner, per n · rank².
PIVOTED_PRECONDITIONER_SETUP_NS = 0.04
#: Applying it to one vector, per n · rank.
PIVOTED_PRECONDITIONER_APPLY_NS = 0.8
#: Its iterations are about MIN + SCALE · √(largest residual eigenvalue / alpha).
PIVOTED_MIN_ITERATIONS = 6
PIVOTED_ITERATION_SCALE = 12
#: Its largest rank, per √n.
PIVOTED_MAX_RANK_FACTOR = 16
#: Its rank is final once the predicted optimum is below this multiple of it.
PIVOTED_MIN_RANK_GROWTH = 1.2
#: The spectrum's decay usually steepens, so up to a rank of FACTOR · √n a predicted
#: time may exceed its limit by a factor of TOLERANCE.
PIVOTED_EARLY_RANK_FACTOR = 3
PIVOTED_EARLY_TIME_TOLERANCE = 1.5
#: Below this many samples, Vecchia's preconditioner costs more than a factorization.
VECCHIA_MIN_SAMPLES = 5000
#: Building it, per group and squared width, and applying it, per sample and width.
#: The width is the number of entries in a row of its factor.
VECCHIA_SETUP_NS = 22
VECCHIA_APPLY_NS = 1.5
#: Building it in float32, relative to float64.
VECCHIA_FLOAT32_SETUP_RATIO = 0.7
#: Twice the neighbors save about 40% of its iterations. The total time is least with
#: one neighbor for each so many nanoseconds that a product with K takes per sample.
VECCHIA_PRODUCT_NS_PER_NEIGHBOR = 1.8
#: Its iterations are about MIN + SCALE · √error; fitted to 18 problems of 4 to 26
#: features.
VECCHIA_MIN_ITERATIONS = 8
VECCHIA_ITERATION_SCALE = 190
#: Applying its sparse form, which accompanies fast products, per sample.
SPARSE_VECCHIA_APPLY_NS = 80
#: That form needs at least this many iterations. After the second number, it has cost
#: as much as the general preconditioner.
SPARSE_VECCHIA_MIN_ITERATIONS = 15
SPARSE_VECCHIA_MAX_ITERATIONS = 200
#: From this many samples, a Kalman smoother is faster than a dense solve.
STATE_SPACE_MIN_SAMPLES = 400
#: That smoother, per sample: about a Cholesky factorization at the threshold.
STATE_SPACE_NS = CHOLESKY_NS * STATE_SPACE_MIN_SAMPLES**2
#: From this many samples per feature, QR of the features is faster than a dense solve.
PRIMAL_MIN_SAMPLES_PER_FEATURE = 8
#: A Householder QR factorization, per n · n_features²: six times Cholesky's flops.
QR_NS = 6 * CHOLESKY_NS
#: From this many landmarks, sorting the samples into k-d cells can pay, if a typical
#: sample has negligible kernel values at all but this fraction of them.
MIN_LANDMARKS_FOR_CELLS = 400
MAX_ACTIVE_FRACTION = 0.3
#: The time of a cell's Householder QR, relative to that of its cross product.
CELL_QR_COST_FACTOR = 3
#: An incremental factor, which keeps duplicates, pays up to this multiple of n.
INCREMENTAL_MAX_DUPLICATION = 1.5


def estimate_matvec_time(n_samples: int) -> float:
    """Return the nanoseconds for a product of a cached K with one vector."""
    return CACHED_MATVEC_NS * n_samples**2


#: Applying a stored Gram matrix to a vector, per entry of the full matrix.
STORED_GRAM_MATVEC_NS = 0.15
#: Applying a stored feature matrix to a vector, per entry.
STORED_FEATURE_MATVEC_NS = 0.5
#: The same for Nyström features that are recomputed in each product.
STREAMED_FEATURE_MATVEC_NS = 4.0
#: The loss derivatives and the line search of one Newton iteration, per score.
NEWTON_SCORE_NS = 60
#: From this many samples, Newton's method first iterates on a float32 Gram matrix.
FLOAT32_NEWTON_MIN_SAMPLES = 1500
#: In those iterations, a Hessian up to this order is one float32 LAPACK call.
MAX_FLOAT32_HESSIAN_ORDER = 1500
#: The interpreter overhead of one Newton iteration.
NEWTON_OVERHEAD_NS = 5e5
#: Building and factorizing a Hessian of order n: the factors of n³, n² and 1.
HESSIAN_CUBIC_NS = 1 / 300
HESSIAN_QUADRATIC_NS = 4
HESSIAN_OVERHEAD_NS = 3e5
#: Adding one sample to a Hessian of p features: the factors of p² and p.
HESSIAN_UPDATE_QUADRATIC_NS = 1 / 100
HESSIAN_UPDATE_LINEAR_NS = 4

#: The memory that Newton's method reserves for a Hessian, of order about 400.
MIN_HESSIAN_BYTES = 10**6
#: Its working memory per score, which is that of 25 float64 vectors.
NEWTON_BYTES_PER_SCORE = 200
#: SMO's memory per Gram entry: 8 bytes, 4 for libsvm's float32 cache, and 2 in reserve.
SMO_BYTES_PER_ENTRY = 14
#: The largest Nyström feature matrix of a subsampled fit that is kept in memory.
MAX_CACHED_FEATURE_BYTES = 2**29

#: libsvm's time per Gram entry, and for each pair of classes.
LIBSVM_ENTRY_NS = 40
LIBSVM_PAIR_NS = 2e4
#: An SMO working set adds this many violators to at most this many retained variables.
N_VIOLATORS = 192
MAX_RETAINED_VARIABLES = 768
#: The most observations in a Gram matrix on which SMO solves several pairs of classes.
MAX_CLASS_BLOCK_SIZE = 2000
#: With more samples than this, the Hessians of many outputs are factorized in threads.
MIN_THREADED_HESSIAN_SAMPLES = 500


def estimate_feature_path_memory(
    n_samples: int, n_features: float, n_targets: int
) -> float:
    """Return the bytes for a feature matrix, its SVD, and the targets in its basis."""
    return 8 * n_samples * (5 * n_features + 5 * n_targets)
