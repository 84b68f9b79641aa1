"""The one-time costs of a process: importing skrkhs, and loading its compiled loops.

Run as a script, this file prints the extra seconds of the first fit of one workload.
"""

import os
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from measure import print_header, print_row

import skrkhs

#: Each workload's estimator, its sample count, and its number of categorical columns.
WORKLOADS = [
    (skrkhs.RepresenterRidge(kernel="rbf"), 3000, 0),
    (skrkhs.RepresenterRidge(), 3000, 2),
    (skrkhs.RepresenterRidgeCV(), 2000, 2),
]


def benchmark_import_time(cases):
    """The seconds that importing skrkhs adds to scikit-learn's own."""
    script = (
        "import time, {}; start = time.perf_counter(); import skrkhs; "
        "print(time.perf_counter() - start)"
    )
    print_header("after", "seconds")
    for module in ("sklearn", "sklearn.kernel_ridge"):
        command = [sys.executable, "-c", script.format(module)]
        print_row(
            module, min(float(subprocess.check_output(command)) for _ in range(5))
        )


def benchmark_first_call(cases):
    """The extra seconds of a process's first large fit, by the state of the cache."""
    columns = "estimator", "samples", "categorical columns"
    print_header(*columns, "cold cache (s)", "warm cache (s)")
    for index, (model, *sizes) in enumerate(WORKLOADS):
        command = [sys.executable, __file__, str(index)]
        with TemporaryDirectory() as cache_directory:
            environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory}
            cold, warm = (
                float(subprocess.check_output(command, env=environment))
                for _ in range(2)
            )
        print_row(f"`{model}`", *sizes, cold, warm)


def _measure_extra_time(model, n_samples, n_categorical):
    """Return the seconds of the first fit minus those of the second."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.standard_normal((n_samples, 6))).add_prefix("x")
    y = np.sin(X["x0"]) + X["x1"] + 0.3 * rng.standard_normal(n_samples)
    for column in range(n_categorical):
        codes = rng.integers(6, size=n_samples)
        X[f"category{column}"] = pd.Categorical.from_codes(codes, list("abcdef"))
        y += codes % 2
    times = []
    for _ in range(2):
        start = time.perf_counter()
        model.fit(X, y)
        times.append(time.perf_counter() - start)
    return times[0] - times[1]


if __name__ == "__main__":
    print(_measure_extra_time(*WORKLOADS[int(sys.argv[1])]))
