"""``RepresenterRidge`` against ``KernelRidge``.

The "gap" is the largest difference between their predictions, over std(y).
"""

import tracemalloc
import warnings
from functools import partial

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
from scipy.stats import gmean
from sklearn.kernel_ridge import KernelRidge
from sklearn.model_selection import GridSearchCV

from skrkhs import RepresenterRidge


def make_models(case):
    """Return ours and the peer, set to solve the same problem."""
    params = {"alpha": case.alpha, **case.get_kernel_params()}
    return RepresenterRidge(fit_intercept=False, **params), KernelRidge(**params)


def compute_max_difference(ours, peer):
    """Return the largest difference between two sets of predictions."""
    return float(abs(ours - peer).max())


def _time_fit(model, case, n, repeats=3, step=1):
    X, y = case.load_samples(n)
    seconds = measure_best_time(lambda: model.fit(X[::step], y[::step]), repeats)
    return (
        seconds,
        model.predict(case.make_test_samples(500)),
        getattr(model, "solver_", None),
    )


def benchmark_fit(cases):
    """Time ``fit`` on 2,000, 7,500 and 15,000 rows, or as many as there are."""
    columns = ["alpha", "samples", "solver", "ours (s)", "peer (s)", "ratio", "gap"]
    print_header("case", *columns, "peer's gap to itself on reversed samples")
    ratios, largest_ratios = [], []
    for case in cases:
        ours, peer = make_models(case)
        for n in sorted({len(case.load_samples(n)[1]) for n in (2000, 7500, 15000)}):
            seconds, predictions, solver = run_in_new_process(_time_fit, ours, case, n)
            peer_seconds, expected, _ = run_in_new_process(_time_fit, peer, case, n)
            peer_self_difference = ""
            if compute_max_difference(predictions, expected) > 1e-6:
                reversed_result = run_in_new_process(_time_fit, peer, case, n, 1, -1)
                peer_self_difference = compute_max_difference(
                    reversed_result[1], expected
                )
            ratios.append((case, peer_seconds / seconds))
            timing = (
                seconds,
                peer_seconds,
                ratios[-1][1],
                compute_max_difference(predictions, expected),
            )
            print_row(case, case.alpha, n, solver, *timing, peer_self_difference)
        largest_ratios.append(ratios[-1])
    print_summary(ratios)
    print("\nAt the largest size only:")
    print_summary(largest_ratios)


def benchmark_small_inputs(cases):
    """Time ``fit``, ``predict`` and one-row ``predict`` on 50 and 500 rows."""
    print_header("case", "samples", "fit", "predict", "one sample", "gap")
    ratios = []
    for case in cases:
        for n in (50, 500):
            (X, y), X_test, times = case.load_samples(n), case.make_test_samples(n), []
            pair = make_models(case)
            for model in pair:
                calls = [
                    partial(model.fit, X, y),
                    partial(model.predict, X_test),
                    partial(model.predict, X_test[:1]),
                ]
                times.append([measure_best_time(call, 5000 // n) for call in calls])
            ratios.append(np.divide(times[1], times[0]))
            print_row(
                case,
                n,
                *ratios[-1],
                compute_max_difference(*(m.predict(X_test) for m in pair)),
            )
    print_row("geometric mean", "", *gmean(ratios), "")
    print_row("least", "", *np.min(ratios, axis=0), "")


def _measure_traced_peak(call):
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def benchmark_predict(cases):
    """Time ``predict`` on 10,000 rows, after a fit on 5,000."""
    columns = ["ours (s)", "peer (s)", "ratio", "gap", "our MB", "at 40,000"]
    print_header("case", *columns, "peer MB")
    ratios = []
    for case in cases:
        ours, peer = (
            model.fit(*case.load_samples(5000)) for model in make_models(case)
        )
        X_test_large = case.make_test_samples(40_000)
        X_test = X_test_large[:10_000]
        calls = [partial(ours.predict, X_test), partial(peer.predict, X_test)]
        seconds, peer_seconds = map(measure_best_time, calls)
        peaks = map(
            _measure_traced_peak,
            [calls[0], partial(ours.predict, X_test_large), calls[1]],
        )
        ratios.append((case, peer_seconds / seconds))
        difference = compute_max_difference(*(call() for call in calls))
        print_row(case, seconds, peer_seconds, ratios[-1][1], difference, *peaks)
    print_summary(ratios)


def _measure_fit_memory(model, case, n):
    X, y = case.load_samples(n)
    return measure_peak_memory(lambda: model.fit(X, y)) / (8 * len(y) ** 2)


def benchmark_memory(cases):
    """Measure the peak memory of ``fit`` on 10,000 rows, in Gram matrices."""
    print_header("case", "samples", "ours", "peer")
    for case in cases:
        if (n := len(case.load_samples(10_000)[1])) > 9000:
            print_row(
                case,
                n,
                *(
                    run_in_new_process(_measure_fit_memory, m, case, n)
                    for m in make_models(case)
                ),
            )


def benchmark_grid_search(cases):
    """Time the same five-fold search over two alphas and two scales, on 3,000 rows."""
    print_header("case", "ours (s)", "peer (s)", "ratio", "largest gap in R²")
    ratios = []
    for case in cases:
        X, y = case.load_samples(3000)
        candidates = [
            {"alpha": [case.alpha, 10 * case.alpha]}
            | {name: [value] for name, value in case.get_kernel_params(factor).items()}
            for factor in (0.5, 1)
        ]
        searches = [GridSearchCV(model, candidates) for model in make_models(case)]
        seconds, peer_seconds = (
            measure_best_time(partial(s.fit, X, y)) for s in searches
        )
        scores = [search.cv_results_["mean_test_score"] for search in searches]
        ratios.append((case, peer_seconds / seconds))
        print_row(
            case, seconds, peer_seconds, ratios[-1][1], compute_max_difference(*scores)
        )
    print_summary(ratios)


def _measure_large_fit(model, case, n):
    X, y = case.load_samples(n)
    seconds = []
    # Where threaded OpenBLAS fails, KernelRidge may go on to an hour's least squares.
    warnings.filterwarnings("error", "Singular matrix")
    try:
        peak = measure_peak_memory(
            lambda: seconds.append(measure_best_time(lambda: model.fit(X, y), 1))
        )
    except UserWarning:
        return None
    residual = y - model.predict(X) - case.alpha * model.dual_coef_
    error = float(np.linalg.norm(residual) / np.linalg.norm(y))
    return getattr(model, "solver_", ""), seconds[0], peak / 1e9, error


def benchmark_large_inputs(cases):
    """Fit 20,000 and 41,157 rows once, of protein if there is a data directory."""
    data_directory = cases[0].data_directory
    (case,) = make_cases(
        data_directory, ["protein" if data_directory else "friedman1"], ["matern"]
    )
    print_header("model", "samples", "solver", "seconds", "GB", "relative residual")
    for n in sorted({len(case.load_samples(n)[1]) for n in (20_000, 41_157)}):
        ours, peer = make_models(case)
        for solver in ("auto", "cholesky") if n == 20_000 else ("auto",):
            ours.set_params(solver=solver)
            print_row(
                f"ours, {solver}",
                n,
                *run_in_new_process(_measure_large_fit, ours, case, n),
            )
        if n == 20_000:  # beyond that it needs more memory than most machines have
            result = run_in_new_process(_measure_large_fit, peer, case, n)
            print_row("KernelRidge", n, *(result or ["failed", "", "", ""]))
