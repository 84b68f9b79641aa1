"""Kernel matrices, Fourier features and permutation tests against their peers."""

from functools import partial

import numpy as np
from measure import measure_best_time, print_header, print_row
from scipy import sparse
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.gaussian_process import kernels as sk
from sklearn.kernel_approximation import RBFSampler
from sklearn.metrics import pairwise

from skrkhs import FourierFeatures, diagnostics, kernels

N_SAMPLES = 3000


def _compare_times(ours, peer):
    """Return the two times and their ratio."""
    seconds, peer_seconds = measure_best_time(ours, 5), measure_best_time(peer, 5)
    return seconds, peer_seconds, peer_seconds / seconds


def benchmark_kernel_matrices(cases):
    """Time ``k(X)`` on 3,000 rows of 8 columns, and again with its gradient."""
    X = np.random.default_rng(0).standard_normal((N_SAMPLES, 8))
    scales, bounds = np.linspace(2, 4, 8), (1e-5, 1e5)
    equivalent_kernels = [
        (kernels.Gaussian(3), sk.RBF(3), X),
        (kernels.Gaussian(scales), sk.RBF(scales), X),
        *[
            (kernels.Matern(3, nu), sk.Matern(3, nu=nu), X)
            for nu in (0.5, 1.5, 2.5, 0.8)
        ],
        (kernels.Matern(scales), sk.Matern(scales), X),
        (kernels.RationalQuadratic(3, 1.5), sk.RationalQuadratic(3, 1.5), X),
        (kernels.Periodic(periodicity_bounds=bounds), sk.ExpSineSquared(), X[:, :1]),
        (kernels.Linear(), sk.DotProduct(), X),
        (kernels.Constant(), sk.ConstantKernel(), X),
        (kernels.Polynomial(), partial(pairwise.polynomial_kernel, gamma=1), X),
        (kernels.Laplacian(8), pairwise.laplacian_kernel, X),
    ]
    print_header(
        "kernel", "ours (s)", "peer (s)", "ratio", "gap", "ratio with gradient"
    )
    for ours, peer, samples in equivalent_kernels:
        expected, with_gradient = peer(samples), ""
        max_difference = float(abs(ours(samples) - expected).max() / expected.max())
        if isinstance(peer, sk.Kernel):
            calls = (partial(k, samples, eval_gradient=True) for k in (ours, peer))
            with_gradient = _compare_times(*calls)[2]
        timing = _compare_times(partial(ours, samples), partial(peer, samples))
        print_row(ours, *timing, max_difference, with_gradient)


def benchmark_count_kernels(cases):
    """Time ``Spectrum`` and ``Tanimoto`` on 3,000 rows against a plain product.

    The product is the faster of sparse and dense, and is timed both with the counts
    given and with ``CountVectorizer`` making them. ``Spectrum`` always counts.
    """
    rng = np.random.default_rng(0)
    print_header(
        "kernel", "ours (s)", "product (s)", "ratio", "ratio with counting", "gap"
    )

    def compute_product(C):
        return (C @ C.T).toarray() if sparse.issparse(C) else C @ C.T

    def compute_tanimoto(C):
        K = compute_product(C)
        return K / (np.add.outer(K.diagonal(), K.diagonal()) - K)

    def print_comparison(name, ours, reference, C, counting_seconds=None):
        forms = [C, C.toarray()] if C.shape[1] < 10_000 else [C]
        seconds = measure_best_time(ours, 5)
        peer = min(measure_best_time(partial(reference, form), 5) for form in forms)
        ratio_with_counting = (
            "" if counting_seconds is None else (peer + counting_seconds) / seconds
        )
        print_row(
            name,
            seconds,
            peer,
            peer / seconds,
            ratio_with_counting,
            float(abs(ours() - reference(C)).max()),
        )

    texts = ["".join(letters) for letters in rng.choice(list("ACGT"), (N_SAMPLES, 60))]
    for k in (3, 5, 8):
        counter = CountVectorizer(analyzer="char", ngram_range=(k, k), dtype=float)
        count_ngrams, kernel = (
            partial(counter.fit_transform, texts),
            kernels.Spectrum(k),
        )
        print_comparison(
            f"{kernel}, DNA",
            partial(kernel, texts),
            compute_product,
            count_ngrams(),
            measure_best_time(count_ngrams),
        )
    for n_bits, density in [(166, 0.3), (2048, 0.025)]:
        bits = rng.random((N_SAMPLES, n_bits)) < density
        name, C = f"Tanimoto(), {n_bits} bits", sparse.csr_array(bits, dtype=float)
        print_comparison(name, partial(kernels.Tanimoto(), bits), compute_tanimoto, C)


def benchmark_fourier_features(cases):
    """Time ``transform`` against ``RBFSampler``, with the RMS error over ten seeds."""
    print_header(
        "rows",
        "columns",
        "features",
        "type",
        "ours (s)",
        "peer (s)",
        "ratio",
        "our error / peer's",
    )
    rng = np.random.default_rng(0)
    for n, d, m, dtype in [
        (1, 8, 100, np.float64),
        (500, 8, 100, np.float64),
        (20_000, 2, 500, np.float64),
        (20_000, 8, 1000, np.float64),
        (20_000, 256, 1000, np.float64),
        (20_000, 8, 1000, np.float32),
    ]:
        X = rng.standard_normal((max(n, 300), d)).astype(dtype)
        K, errors = pairwise.rbf_kernel(X[:300], gamma=0.5 / d), []
        for seed in range(10):
            params = {"gamma": 0.5 / d, "n_components": m, "random_state": seed}
            pair = FourierFeatures("rbf", **params).fit(X), RBFSampler(**params).fit(X)
            features = [model.transform(X[:300]) for model in pair]
            errors.append([np.mean((Z @ Z.T - K) ** 2) for Z in features])
        our_error, peer_error = np.sqrt(np.mean(errors, axis=0))
        timing = _compare_times(*(partial(model.transform, X[:n]) for model in pair))
        print_row(n, d, m, dtype.__name__, *timing, float(our_error / peer_error))


def benchmark_permutation_tests(cases):
    """Time ``mmd`` and ``hsic`` against hyppo: 1,000 permutations of 2,000 rows."""
    from hyppo.independence import Hsic
    from hyppo.ksample import MMD

    X, noise = np.random.default_rng(0).standard_normal((2, 2000, 3))
    kernel, Y = kernels.Gaussian(), noise + 0.05 * X
    print_header("test", "ours (s)", "peer (s)", "ratio", "our p-value", "peer's")
    for ours, peer, samples in [
        (diagnostics.mmd, MMD, (X[:1000], noise[:1000] + 0.07)),
        (diagnostics.hsic, Hsic, (X, Y)),
    ]:
        test, results = peer(compute_kernel="rbf", gamma=0.5), []
        test.test(*(sample[:50] for sample in samples), reps=1, auto=False)  # compiles
        run_peer = partial(test.test, *samples, reps=1000, workers=-1, auto=False)
        seconds = measure_best_time(partial(ours, kernel, *samples))
        peer_seconds = measure_best_time(lambda f=run_peer, r=results: r.append(f()), 1)
        pvalues = ours(kernel, *samples).pvalue, float(results[0].pvalue)
        print_row(
            ours.__name__, seconds, peer_seconds, peer_seconds / seconds, *pvalues
        )
