"""Run the benchmarks, print their tables, and store them. Keep the machine idle."""

import argparse
import json
import platform
import subprocess
import time
from functools import partial
from pathlib import Path

import accuracy
import baseline
import classification
import cluster
import defaults
import explanations
import frames
import gpytorch_peer
import large
import loops
import mercer
import numba
import numpy
import optimization
import psutil
import ridge
import scale
import scipy
import showcase
import sklearn
import spatial
import startup
import sweep
import theory
import tuning
from cases import KERNELS, make_cases
from measure import TABLES
from threadpoolctl import threadpool_info

#: The keys are the names that --only accepts.
BENCHMARKS = {
    "fit": ridge.benchmark_fit,
    "small": ridge.benchmark_small_inputs,
    "predict": ridge.benchmark_predict,
    "memory": ridge.benchmark_memory,
    "grid": ridge.benchmark_grid_search,
    "large": ridge.benchmark_large_inputs,
    "loops": loops.benchmark_loops,
    "exact": scale.benchmark_exact_solvers,
    "spatial": spatial.benchmark_spatial_fit,
    "spatial_tuning": spatial.benchmark_spatial_tuning,
    "learning_curves": large.benchmark_learning_curves,
    "spline": scale.benchmark_spline,
    "landmarks": scale.benchmark_landmarks,
    "growth": scale.benchmark_scaling,
    "batches": scale.benchmark_partial_fit,
    "gpytorch_exact": gpytorch_peer.benchmark_gpytorch_exact,
    "parquet": cluster.benchmark_parquet,
    "sweep": sweep.benchmark_interfaces,
    "imports": startup.benchmark_import_time,
    "first_call": startup.benchmark_first_call,
    "kernel_pca": mercer.benchmark_kernel_pca,
    "nystroem": mercer.benchmark_nystroem,
    "matrices": theory.benchmark_kernel_matrices,
    "counts": theory.benchmark_count_kernels,
    "fourier": theory.benchmark_fourier_features,
    "permutations": theory.benchmark_permutation_tests,
    "path": tuning.benchmark_alpha_path,
    "process": tuning.benchmark_kernel_learning,
    "defaults": tuning.benchmark_defaults,
    "std": tuning.benchmark_predictive_std,
    "optimization": optimization.benchmark_optimization,
    "confirmation": accuracy.benchmark_held_out_datasets,
    "published": accuracy.benchmark_published_splits,
    "frames": frames.benchmark_real_frames,
    "incomplete": frames.benchmark_incomplete_fit,
    "development_frames": defaults.benchmark_development_frames,
    "confirmation_frames": defaults.benchmark_confirmation_frames,
    "probabilities": classification.benchmark_probabilities,
    "hinge": classification.benchmark_hinge,
    "classes": classification.benchmark_many_classes,
    "tuned": classification.benchmark_classifier_cv,
    "errors": classification.benchmark_test_errors,
    "multiple_kernels": explanations.benchmark_multiple_kernels,
    "many_targets": explanations.benchmark_many_targets,
    "shapley": explanations.benchmark_shapley_values,
    "effects": explanations.benchmark_effect_coverage,
    "splice": showcase.benchmark_splice,
    "co2": showcase.benchmark_co2,
}
#: These also take the directory of --baseline.
BASELINE_BENCHMARKS = {
    "baseline": baseline.benchmark_baseline,
    "spatial_baseline": spatial.benchmark_spatial_baseline,
    "published_baseline": accuracy.benchmark_published_baseline,
    "largest": large.benchmark_largest_datasets,
}
#: These take under an hour. doc/performance.md shows them, and names a few more.
DEFAULT_RUN = [
    *("fit", "predict", "grid", "landmarks", "spatial", "process", "classes"),
    *("kernel_pca", "multiple_kernels", "shapley", "effects", "confirmation_frames"),
    *("frames", "incomplete", "optimization", "sweep", "first_call", "loops"),
    *("spatial_tuning", "baseline"),
]
RESULTS_PATH = Path(__file__).with_name("results.json")
REQUIRES_DATA = {"published", "classes", "errors", "splice", "co2"}
REQUIRES_DATA |= {"spatial_tuning", "spatial_baseline", "published_baseline"}
REQUIRES_DATA |= {"spatial", "largest", "landmarks", "gpytorch_exact"}


def describe_environment():
    """Return the commit, the hardware and the library versions."""
    command = ["git", "-C", str(RESULTS_PATH.parent), "rev-parse", "--short", "HEAD"]
    blas = next(pool for pool in threadpool_info() if pool["user_api"] == "blas")
    memory = psutil.virtual_memory().total / 1e9
    modules = numpy, scipy, sklearn, numba
    return {
        "commit": subprocess.check_output(command, text=True).strip(),
        "hardware": f"{blas['num_threads']} {platform.machine()} cores, "
        f"{memory:.0f} GB, {blas['internal_api']} ({blas.get('architecture')})",
        "software": ", ".join(
            [f"Python {platform.python_version()}"]
            + [f"{module.__name__} {module.__version__}" for module in modules]
        ),
    }


def main():
    """Run the selected benchmarks, and store their tables in the results file."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        choices=[*BENCHMARKS, *BASELINE_BENCHMARKS],
        default=DEFAULT_RUN,
    )
    parser.add_argument(
        "--data", help="a directory of NAME.npz files, each with X and y"
    )
    parser.add_argument("--sets", nargs="+", help="the names of the data sets")
    parser.add_argument("--kernels", nargs="+", choices=KERNELS)
    parser.add_argument("--baseline", help="another checkout of skrkhs to compare with")
    parser.add_argument("--output", type=Path, default=RESULTS_PATH)
    arguments = parser.parse_args()

    benchmarks = BENCHMARKS | {
        name: partial(benchmark, baseline_directory=arguments.baseline)
        for name, benchmark in BASELINE_BENCHMARKS.items()
    }
    missing_options = dict.fromkeys(() if arguments.data else REQUIRES_DATA, "--data")
    if not arguments.baseline:
        missing_options |= dict.fromkeys(BASELINE_BENCHMARKS, "--baseline")
    environment, path = describe_environment(), arguments.output
    print(*environment.values(), sep="\n")
    cases = make_cases(arguments.data, arguments.sets, arguments.kernels)
    for name in arguments.only:
        print(f"\n## {name}")
        if name in missing_options:
            print(f"\nThis needs {missing_options[name]}.")
            continue
        start = time.perf_counter()
        TABLES.clear()
        benchmarks[name](cases)
        seconds = round(time.perf_counter() - start)
        results = json.loads(path.read_text()) if path.exists() else {}
        results[name] = environment | {"seconds": seconds, "tables": TABLES}
        path.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n")


if __name__ == "__main__":
    main()
