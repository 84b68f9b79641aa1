"""A comparison with another checkout, such as the previous release.

Run as a script, this file times the skrkhs that ``PYTHONPATH`` selects.
"""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from measure import measure_best_time, print_header, print_row
from sklearn.datasets import make_friedman1

import skrkhs

N_TEST = 1000
#: A long fit is timed once, so an untimed fit to this fraction of its samples first
#: loads the code that it needs.
WARM_UP_FRACTION = 0.4


def _iter_workloads():
    """Yield each workload's name, a call to time, and a call for its test score."""
    X_all, y_all = make_friedman1(6000, noise=1.0, random_state=0)
    X_test, labels = X_all[-N_TEST:], y_all > np.median(y_all)
    estimators = [
        (skrkhs.RepresenterRidge(), y_all, (50, 500, 5000)),
        (skrkhs.RepresenterRidge(kernel="rbf"), y_all, (50, 500, 5000)),
        (skrkhs.RepresenterRidge(n_components=200), y_all, (5000,)),
        (skrkhs.RepresenterClassifier(), labels, (50, 2000)),
        (skrkhs.RepresenterClassifier(loss="hinge", kernel="rbf"), labels, (50, 2000)),
        (skrkhs.RepresenterRegressor(), y_all, (50, 2000)),
        (skrkhs.MercerFeatures(), y_all, (50, 5000)),
        (skrkhs.FourierFeatures(), y_all, (5000,)),
        (skrkhs.RepresenterRidgeCV(), y_all, (50, 1000, 5000)),
        (skrkhs.RepresenterClassifierCV(), labels, (1000, 5000)),
    ]
    for model, y, sizes in estimators:
        score = (
            partial(model.score, X_test, y[-N_TEST:])
            if hasattr(model, "score")
            else None
        )
        for n in sizes:
            n_warm_up = int(WARM_UP_FRACTION * n)
            model.fit(X_all[:n_warm_up], y[:n_warm_up])
            yield f"`{model}`.fit, {n:,}", partial(model.fit, X_all[:n], y[:n]), score
        method = getattr(model, "predict", None) or model.transform
        for n in 1, N_TEST:
            yield (
                f"`{model}`.{method.__name__}, {n:,}",
                partial(method, X_test[:n]),
                None,
            )
    frame, model = (
        pd.DataFrame(X_all[:500]).add_prefix("x"),
        skrkhs.RepresenterRidge(kernel="rbf"),
    )
    yield "a frame: fit, 500", partial(model.fit, frame, y_all[:500]), None
    yield "a frame: predict, 1", partial(model.predict, frame[:1]), None


def benchmark_baseline(cases, baseline_directory):
    """Time the same calls in this checkout and in the ``--baseline`` one."""
    results = []
    for directory in Path(__file__).parents[1], baseline_directory:
        environment = os.environ | {"PYTHONPATH": str(directory)}
        output = subprocess.check_output([sys.executable, __file__], env=environment)
        results.append(json.loads(output))
    print_header(
        "call, samples",
        "ours (ms)",
        "baseline (ms)",
        "ratio",
        "our score",
        "baseline's",
    )
    for name, (seconds, score) in results[0].items():
        baseline_seconds, baseline_score = results[1][name]
        times = 1e3 * seconds, 1e3 * baseline_seconds, baseline_seconds / seconds
        print_row(name, *times, score, baseline_score)


if __name__ == "__main__":
    timings = {
        name: (
            measure_best_time(call, 300, timeout=0.5),
            f"{score():.3f}" if score else "",
        )
        for name, call, score in _iter_workloads()
    }
    print(json.dumps(timings))
