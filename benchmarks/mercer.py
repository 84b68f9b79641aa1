"""``MercerFeatures`` against ``KernelPCA`` and ``Nystroem``, on 6,000 rows.

The error of features z is the mean of k(x, x) − ‖z(x)‖² over the rows.
"""

from functools import partial

import numpy as np
from cases import KERNELS
from measure import measure_best_time, print_header, print_row, print_summary
from sklearn.decomposition import KernelPCA
from sklearn.kernel_approximation import Nystroem

from skrkhs import MercerFeatures

N_SAMPLES, N_COMPONENTS = 6000, 200


def _time_fit_transform(model, X, trace, repeats):
    """Return the time of ``fit_transform``, and the error of its features."""
    results = []
    seconds = measure_best_time(lambda: results.append(model.fit_transform(X)), repeats)
    return seconds, trace - float((results[-1] ** 2).sum(axis=1).mean())


def benchmark_kernel_pca(cases):
    """Time 200 centered features against the fastest of ``KernelPCA``'s solvers.

    ARPACK gives the least possible error. "Tuned" is the randomized solver with
    the fewest power iterations that come within 2% of that.
    """
    columns = ["ours (s)", "error / least", "fastest solver", "peer (s)", "ratio"]
    print_header("case", *columns, "tuned peer (s)", "ratio")
    ratios, tuned_ratios = [], []
    for case in cases[: len(KERNELS)]:  # the first data set
        X, _ = case.load_samples(N_SAMPLES)
        run = partial(
            _time_fit_transform,
            X=X,
            trace=1 - KERNELS[case.family](case.length_scale)(X).mean(),
        )
        peer = partial(
            KernelPCA, N_COMPONENTS, random_state=0, **case.get_kernel_pca_params()
        )
        ours = MercerFeatures(
            n_components=N_COMPONENTS, center=True, **case.get_kernel_params()
        )
        seconds, error = run(ours, repeats=3)
        trials = {
            name: run(peer(eigen_solver=name), repeats=1)
            for name in ("arpack", "randomized")
        }
        fastest, min_error = min(trials, key=trials.get), trials["arpack"][1]
        peer_seconds = min(
            trials[fastest][0], run(peer(eigen_solver=fastest), repeats=1)[0]
        )
        for power in range(1, 8):
            tuned = peer(eigen_solver="randomized", iterated_power=power)
            first_seconds, tuned_error = run(tuned, repeats=1)
            if tuned_error <= 1.02 * min_error:
                break
        tuned_seconds = min(first_seconds, run(tuned, repeats=1)[0], peer_seconds)
        ratios.append((case, peer_seconds / seconds))
        tuned_ratios.append((case, tuned_seconds / seconds))
        peer_columns = (
            fastest,
            peer_seconds,
            ratios[-1][1],
            tuned_seconds,
            tuned_ratios[-1][1],
        )
        print_row(case, seconds, f"{error / min_error:.4f}", *peer_columns)
    print_summary(ratios)
    print_summary(tuned_ratios)


def benchmark_nystroem(cases):
    """Count the columns that match ``Nystroem``'s mean error with 200."""
    print_header("case", "Nystroem's error", "our error", "our columns to match")
    for case in cases:
        X, _ = case.load_samples(N_SAMPLES)
        params = {"n_components": N_COMPONENTS, **case.get_kernel_params()}
        runs = [
            _time_fit_transform(Nystroem(random_state=seed, **params), X, 1, 1)
            for seed in range(3)
        ]
        target_error = float(np.mean([error for _, error in runs]))
        Z = MercerFeatures(**params).fit(X).transform(X)
        errors = 1 - np.cumsum((Z**2).mean(axis=0))
        print_row(
            case, target_error, errors[-1], np.count_nonzero(errors > target_error) + 1
        )
