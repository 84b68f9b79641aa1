"""Fits at and beyond the size where scikit-learn's kernel methods stop."""

import time
from functools import partial
from pathlib import Path

import numpy as np
from cases import make_cases
from measure import (
    measure_best_time,
    measure_peak_memory,
    print_header,
    print_row,
    print_summary,
    run_in_new_process,
)
from ridge import compute_max_difference, make_models
from scipy.interpolate import make_smoothing_spline
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Ridge
from sklearn.metrics import root_mean_squared_error
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale

from skrkhs import (
    MercerFeatures,
    RepresenterClassifier,
    RepresenterRidge,
)
from skrkhs.kernels import Matern, Spline

EXACT_SOLVER_SETS = ["power", "california", "protein", "kin40k", "pol", "elevators"]


def measure_time_and_memory(call):
    """Return the seconds that one call takes, and its peak memory in GB."""
    start = time.perf_counter()
    peak = measure_peak_memory(call)
    return time.perf_counter() - start, peak / 1e9


def load_split(data_directory, name):
    """Return raw training and test rows: the set's own split, or a random tenth."""
    with np.load(Path(data_directory) / f"{name}.npz") as data:
        X, y = data["X"], data["y"]
        is_test = np.random.default_rng(0).random(len(y)) < 0.1
        if "test_mask" in data:
            is_test = data["test_mask"].reshape(len(y), -1)[:, 0]
    return X[~is_test], y[~is_test], X[is_test], y[is_test]


def _fit_once(model, case):
    X, y = case.load_samples(15_000)
    seconds, _ = measure_time_and_memory(partial(model.fit, X, y))
    return (
        seconds,
        model.predict(case.make_test_samples(500)),
        getattr(model, "solver_", None),
    )


def benchmark_exact_solvers(cases):
    """Time an exact ``fit`` on 15,000 rows, with each solver and ``KernelRidge``."""
    columns = ["auto takes", "auto (s)", "cg (s)", "mixed (s)", "over the best"]
    print_header("case", *columns, "peer (s)", "ratio", "gap")
    ratios, data_directory = [], cases[0].data_directory
    for case in (
        make_cases(data_directory, EXACT_SOLVER_SETS) if data_directory else cases
    ):
        ours, peer = make_models(case)
        runs = [
            run_in_new_process(_fit_once, ours.set_params(solver=solver), case)
            for solver in ("auto", "cg", "mixed")
        ]
        (seconds, predictions, solver), times = runs[0], [run[0] for run in runs]
        peer_seconds, expected, _ = run_in_new_process(_fit_once, peer, case)
        ratios.append((case, peer_seconds / seconds))
        peer = (
            peer_seconds,
            ratios[-1][1],
            compute_max_difference(predictions, expected),
        )
        print_row(case, solver, *times, seconds / min(times[1:]), *peer)
    print_summary(ratios)


def benchmark_spline(cases):
    """Time the smoothing spline against SciPy's, at a given penalty."""
    print_header("samples", "ours (s)", "peer (s)", "ratio", "gap")
    rng = np.random.default_rng(0)
    for n in (10**5, 10**6):
        x = np.cumsum(0.5 + rng.random(n))
        y, x_test = np.sin(x / 300) + rng.standard_normal(n), x[:-1:100] + 0.25
        ours = RepresenterRidge(1e5, kernel=Spline(), trend="linear")
        peer = partial(make_smoothing_spline, x, y, lam=1e5)
        seconds, peer_seconds = (
            measure_best_time(partial(ours.fit, x[:, None], y)),
            measure_best_time(peer),
        )
        difference = compute_max_difference(
            ours.predict(x_test[:, None]), peer()(x_test)
        )
        print_row(n, seconds, peer_seconds, peer_seconds / seconds, difference)


def _evaluate_on_standardized(model, data_directory, name, n):
    X, y, X_test, y_test = load_split(data_directory, name)
    X, X_test = np.split(scale(np.vstack([X, X_test])), [len(X)])
    order = np.random.default_rng(0).permutation(len(y))[:n]
    X, y = X[order], y[order]
    seconds, peak = measure_time_and_memory(partial(model.fit, X, y))
    return len(y), seconds, peak, root_mean_squared_error(y_test, model.predict(X_test))


def benchmark_landmarks(cases):
    """Time 2,000 landmarks against ``Nystroem`` and ``Ridge``, on equal rows."""
    columns = ["samples", "seconds", "GB", "RMSE"]
    print_header("set", *columns, *(f"peer's {name}" for name in columns[1:]), "ratio")
    for name, gamma, alpha in [("flights", 0.5, 0.1), ("us_elevation", 100, 1e-3)]:
        kernel = {"kernel": "rbf", "gamma": gamma, "n_components": 2000}
        ours = RepresenterRidge(alpha, **kernel)
        peer = make_pipeline(
            Nystroem(random_state=0, **kernel), Ridge(alpha, copy_X=False)
        )
        run = partial(run_in_new_process, _evaluate_on_standardized)
        our_result, (_, *peer_result) = (
            run(m, cases[0].data_directory, name, 300_000) for m in (ours, peer)
        )
        cells = [
            *our_result[:3],
            f"{our_result[3]:.4g}",
            *peer_result[:2],
            f"{peer_result[2]:.4g}",
        ]
        print_row(name, *cells, peer_result[0] / our_result[1])


def _measure_synthetic_fit(model, n, n_features):
    rng = np.random.default_rng(0)
    X = rng.random((n, n_features))
    y = rng.normal(0, 0.1, n)
    for start in range(0, n, 1000):  # a large temporary would hide the fit's peak
        y[start : start + 1000] += np.sin(9 * X[start : start + 1000]).sum(axis=1)
    y = y > 0 if isinstance(model, RepresenterClassifier) else y
    return measure_time_and_memory(partial(model.fit, X, y))


def benchmark_scaling(cases):
    """Measure each solver's time and memory on n rows and on 10 n."""
    print_header("fit", "n", "seconds", "at 10 n", "GB", "at 10 n")
    ridge = partial(RepresenterRidge, 0.01, kernel=Matern(0.3))
    for name, model, n, n_features in [
        ("cholesky", ridge(solver="cholesky"), 2000, 4),
        ("mixed", ridge(solver="mixed"), 2000, 4),
        ("cg, 4 columns", ridge(solver="cg"), 2000, 4),
        ("cg, 2 columns", ridge(solver="cg"), 6000, 2),
        ("banded", ridge(solver="banded"), 300_000, 1),
        ("primal", ridge(kernel="poly", solver="primal"), 200_000, 4),
        ("500 landmarks", ridge(n_components=500), 200_000, 4),
        ("log loss, 500 landmarks", RepresenterClassifier(n_components=500), 30_000, 4),
        ("100 Mercer features", MercerFeatures(), 100_000, 4),
    ]:
        small, large = (
            run_in_new_process(_measure_synthetic_fit, model, k * n, n_features)
            for k in (1, 10)
        )
        print_row(name, n, small[0], large[0], small[1], large[1])


def benchmark_partial_fit(cases):
    """Time ``partial_fit`` of 100 more rows against a new ``fit``."""
    print_header("fit", "samples", "partial_fit (s)", "fit (s)", "ratio", "gap")
    rng = np.random.default_rng(0)
    for n, n_landmarks in [(10_000, None), (200_000, 1000)]:
        X = rng.random((n + 200, 6))
        y = np.sin(9 * X).sum(axis=1)
        points = n_landmarks and X[:n_landmarks]
        incremental, refitted = (
            RepresenterRidge(kernel=Matern(), n_components=points) for _ in "ab"
        )
        incremental.fit(X[:n], y[:n]).partial_fit(X[n:-100], y[n:-100])
        seconds = measure_best_time(
            partial(incremental.partial_fit, X[-100:], y[-100:]), 1
        )
        refit_seconds = measure_best_time(partial(refitted.fit, X, y), 1)
        difference = compute_max_difference(
            incremental.predict(X[:99]), refitted.predict(X[:99])
        )
        print_row(
            n_landmarks or "exact",
            n,
            seconds,
            refit_seconds,
            refit_seconds / seconds,
            difference,
        )
