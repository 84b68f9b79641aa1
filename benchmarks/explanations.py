"""Several kernels against himalaya, Shapley values against shap, and coverage."""

import time
import warnings
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from measure import (
    measure_best_time,
    measure_peak_memory,
    print_header,
    print_row,
    run_in_new_process,
)
from sklearn.datasets import make_friedman1
from sklearn.metrics import r2_score

from skrkhs import MultipleKernelRidgeCV, RepresenterRidge, RepresenterRidgeCV
from skrkhs.inspection import compute_marginal_effects, compute_shapley_values
from skrkhs.kernels import Matern

N_TEST = 500
MAX_MEMORY = 2e9
#: With up to this many features, the peer enumerates every coalition.
MAX_ENUMERATED_FEATURES = 10


class KernelProblem(NamedTuple):
    """Linear kernels on spaces of these widths, and the length of the peer's search.

    Each target depends on one space if ``is_exclusive``, and otherwise has sparse
    random shares of all.
    """

    n_samples: int
    widths: tuple[int, ...]
    n_targets: int
    n_peer_candidates: int
    is_exclusive: bool = False


THREE_SPACES = KernelProblem(400, (30, 100, 300), 120, 100, is_exclusive=True)
FOUR_SPACES = KernelProblem(2000, (100, 300, 600, 1000), 1000, 20)
MANY_TARGETS = FOUR_SPACES._replace(n_targets=10_000)


def _time_call(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return result, time.perf_counter() - start


def _make_feature_spaces(problem):
    """Return the stacked kernels and the targets, with the test samples last."""
    n_train, widths, n_targets, _, is_exclusive = problem
    rng, n_samples = np.random.default_rng(0), n_train + N_TEST
    if is_exclusive:
        shares = np.eye(len(widths))[:, np.arange(n_targets) % len(widths)]
    else:
        shares = rng.dirichlet(np.full(len(widths), 0.3), n_targets).T
    kernels, Y = [], np.zeros((n_samples, n_targets))
    for width, share in zip(widths, shares, strict=True):
        features = rng.normal(size=(n_samples, width)) / np.sqrt(width)
        kernels.append(features @ features[:n_train].T)
        Y += features @ rng.normal(size=(width, n_targets)) * np.sqrt(share)
    Y += rng.uniform(0.5, 2, n_targets) * rng.normal(size=Y.shape)
    return np.array(kernels), Y


def _measure_fit(estimator, path):
    """Return the seconds, the peak GB and the test R² on the arrays in a file."""
    with np.load(path) as arrays:
        K, Y = arrays["K"], arrays["Y"]
    fit = partial(estimator.fit, K[:, :-N_TEST], Y[:-N_TEST])
    n_bytes, seconds = _time_call(measure_peak_memory, fit)
    score = r2_score(Y[-N_TEST:], estimator.predict(K[:, -N_TEST:]))
    return seconds, n_bytes / 1e9, f"{score:.4f}"


def benchmark_multiple_kernels(cases, problems=(THREE_SPACES, FOUR_SPACES)):
    """Fit precomputed kernels, each time in a new process; himalaya runs in float32."""
    from himalaya.kernel_ridge import MultipleKernelRidgeCV as HimalayaRidge

    print_header(
        "samples", "kernels", "targets", "estimator", "seconds", "peak GB", "test R²"
    )
    options = {"alphas": np.logspace(-2, 3, 11), "progress_bar": False}
    for problem in problems:
        K, Y = _make_feature_spaces(problem)
        sizes = problem.n_samples, len(K), problem.n_targets
        ours = MultipleKernelRidgeCV("precomputed", max_memory=MAX_MEMORY)
        solver_params = options | {"n_iter": problem.n_peer_candidates}
        peer = HimalayaRidge("precomputed", solver_params=solver_params, random_state=0)
        for name, estimator, dtype in (
            ("ours", ours, np.float64),
            (f"himalaya, {problem.n_peer_candidates} candidates", peer, np.float32),
        ):
            # Loading has no temporary arrays, which would hide part of the fit's peak.
            with TemporaryDirectory() as directory:
                path = Path(directory, "problem.npz")
                np.savez(path, K=K.astype(dtype), Y=Y.astype(dtype))
                cells = run_in_new_process(_measure_fit, estimator, path)
            print_row(*sizes, name, *cells)


def benchmark_many_targets(cases):
    """Compare as `benchmark_multiple_kernels` does, on 10,000 targets."""
    benchmark_multiple_kernels(cases, [MANY_TARGETS])


def benchmark_shapley_values(cases, n_samples=1000, n_sampled_coalitions=10_000):
    """Explain 10 samples against 50. The peer calls our own predict.

    With 10 features the peer enumerates all coalitions, so it is exact. With 20 it
    samples them, and cannot reach our error in practice, so the ratio is a lower bound.
    The difference between the two results is relative to the largest value.
    """
    from shap import KernelExplainer

    print_header(
        "features",
        "kernel",
        "ours (s)",
        "peer's coalitions",
        "peer (s)",
        "ratio",
        "difference",
    )
    for n_features in 10, 20:
        X, y = make_friedman1(n_samples + 60, n_features, noise=1, random_state=0)
        X_train, samples, background = np.split(X, [-60, -50])
        is_enumerated = n_features <= MAX_ENUMERATED_FEATURES
        n_coalitions = 2**n_features - 2 if is_enumerated else n_sampled_coalitions
        for name, kernel in ("auto", "auto"), ("Matérn 5/2", Matern(2.0, nu=2.5)):
            model = RepresenterRidge(0.1, kernel=kernel).fit(X_train, y[:n_samples])
            explain = partial(compute_shapley_values, model, samples, background)
            explain_by_peer = partial(
                KernelExplainer(model.predict, background).shap_values,
                nsamples=n_coalitions,
                l1_reg=False,
                silent=True,
            )
            with warnings.catch_warnings(action="ignore"):
                explain_by_peer(samples[:1])  # loads the compiled loops of predict
                peer_values, peer_seconds = _time_call(explain_by_peer, samples)
            values, seconds = explain().shapley_values, measure_best_time(explain)
            difference = abs(peer_values - values).max() / abs(peer_values).max()
            ratio = peer_seconds / seconds
            print_row(
                n_features,
                name,
                seconds,
                "all" if is_enumerated else n_coalitions,
                peer_seconds,
                ratio if is_enumerated else f"over {ratio:.0f}",
                float(difference),
            )


def benchmark_effect_coverage(cases, n_repeats=100):
    """Count how often average ± 1.96 standard errors holds the true average effect."""
    is_covered = []
    for seed in range(n_repeats):
        rng = np.random.default_rng(seed)
        X = np.column_stack([rng.normal(size=(150, 3)), rng.integers(0, 2, 150)])
        y = np.sin(X[:, 0]) + X[:, 1] * (0.5 + X[:, 3]) + 2 * X[:, 3]
        truth = np.cos(X[:, 0]).mean(), 0.5 + X[:, 3].mean(), 0, 2 + X[:, 1].mean()
        model = RepresenterRidgeCV().fit(X, y + 0.5 * rng.normal(size=150))
        effects = compute_marginal_effects(model, X)
        is_covered.append(abs(effects.average - truth) < 1.96 * effects.standard_error)
    print_header("nonlinear", "interacting", "irrelevant", "binary")
    print_row(*np.mean(is_covered, axis=0).tolist())
