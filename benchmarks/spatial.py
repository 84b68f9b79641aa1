"""Exact fits of grids and of scattered samples in few dimensions.

Run as a script, this file times one fit by the skrkhs that ``PYTHONPATH`` selects.
"""

import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measure import measure_best_time, print_header, print_row, run_in_new_process
from sklearn.base import clone
from sklearn.metrics import root_mean_squared_error
lazy import gpboost
lazy from scale import load_split, measure_time_and_memory

from skrkhs import RepresenterRidge, RepresenterRidgeCV
from skrkhs.kernels import Gaussian, Matern, Periodic

N_SAMPLES, N_TEST = 100_000, 10_000
#: A fit of this many samples loads the compiled loops before another is measured.
N_WARM_UP_SAMPLES = 10_000
#: The model that is compared with the baseline, and at ten times the size.
ROUGH_MODEL = RepresenterRidge(0.01, kernel=Matern(0.3, nu=0.5))


def make_scattered_split(n_samples=N_SAMPLES):
    """Return noisy samples of a smooth function in the plane, and 10,000 to test."""
    rng = np.random.default_rng(0)
    X = rng.random((n_samples + N_TEST, 2))
    y = np.sin(20 * X).prod(axis=1) + 0.1 * rng.standard_normal(len(X))
    return X[:n_samples], y[:n_samples], X[n_samples:], y[n_samples:]


def make_spherical_split():
    """Return that function at uniform latitudes and longitudes on the sphere."""
    X, y, X_test, y_test = make_scattered_split()
    for samples in X, X_test:
        samples[:, 0] = np.degrees(np.arcsin(2 * samples[:, 0] - 1))
        samples[:, 1] *= 360
    return X, y, X_test, y_test


def make_terrain_split(data_directory):
    """Return 100,000 random elevations, each moved within its cell of the raster."""
    X, y, _, _ = load_split(data_directory, "us_elevation")
    rng = np.random.default_rng(0)
    spacings = [np.median(np.diff(np.unique(column))) for column in X.T]
    rows = rng.permutation(len(y))[: N_SAMPLES + N_TEST]
    X, y = X[rows] + spacings * rng.uniform(-0.5, 0.5, (len(rows), 2)), y[rows]
    return X[:N_SAMPLES], y[:N_SAMPLES], X[N_SAMPLES:], y[N_SAMPLES:]


def make_seasonal_split():
    """Return 12 years of hourly samples, with a random tenth held out."""
    rng = np.random.default_rng(0)
    hours = np.arange(12 * 365 * 24.0)
    y = np.sin(hours / 5000) + np.sin(np.pi * hours / 24) ** 4
    y += 0.3 * rng.standard_normal(len(y))
    X, is_test = hours[:, None], rng.random(len(y)) < 0.1
    return X[~is_test], y[~is_test], X[is_test], y[is_test]


def _fit_and_predict(model, make_split):
    clone(ROUGH_MODEL).fit(*make_scattered_split(N_WARM_UP_SAMPLES)[:2])
    X, y, X_test, y_test = make_split()
    fit_seconds, peak = measure_time_and_memory(partial(model.fit, X, y))
    predict_seconds = measure_best_time(partial(model.predict, X_test), repeats=1)
    query_seconds = measure_best_time(partial(model.predict, X_test[:1]), repeats=10)
    error = root_mean_squared_error(y_test, model.predict(X_test))
    fit = len(y), fit_seconds, peak
    return *fit, len(y_test), predict_seconds, 1e3 * query_seconds, f"{error:.4g}"


def benchmark_spatial_fit(cases):
    """Fit two grids, a time series, and scattered points of two sizes exactly."""
    columns = "test samples", "predict (s)", "one sample (ms)", "RMSE"
    print_header("set", "samples", "fit (s)", "GB", *columns)
    load_grid = partial(load_split, cases[0].data_directory)
    elevation = RepresenterRidge(1e-3, kernel=Matern(1.0, nu=0.5))
    seasonal = Gaussian(5000.0) + Periodic(1.0, 24.0) + 0.01 * Matern(5.0, nu=0.5)
    spherical = Matern(6000.0, nu=0.5).on_sphere([0, 1])
    results = {}
    for name, model, make_split in [
        ("modis_temp", ROUGH_MODEL, partial(load_grid, "modis_temp")),
        ("us_elevation", elevation, partial(load_grid, "us_elevation")),
        ("seasonal", RepresenterRidge(0.1, kernel=seasonal), make_seasonal_split),
        ("plane", ROUGH_MODEL, make_scattered_split),
        ("plane, large", ROUGH_MODEL, partial(make_scattered_split, 10 * N_SAMPLES)),
        ("plane, default kernel", RepresenterRidge(), make_scattered_split),
        ("sphere", RepresenterRidge(0.01, kernel=spherical), make_spherical_split),
    ]:
        results[name] = run_in_new_process(_fit_and_predict, model, make_split)
        print_row(name, *results[name])
    print_header("ten times the samples in the plane", "ratio")
    for name, index in ("time", 1), ("memory", 2):
        print_row(name, results["plane, large"][index] / results["plane"][index])


def _run_checkout(checkout_directory, split_path):
    """Return the seconds and the predictions of `ROUGH_MODEL` in a checkout."""
    environment = os.environ | {"PYTHONPATH": str(checkout_directory)}
    output_path = split_path.with_name("output.npz")
    command = [sys.executable, __file__, split_path, output_path]
    subprocess.check_call(command, env=environment)
    with np.load(output_path) as output:
        return float(output["seconds"]), output["predictions"]


def benchmark_spatial_baseline(cases, baseline_directory):
    """Time two exact fits in this checkout and in the ``--baseline`` one."""
    print_header("set", "ours (s)", "baseline (s)", "ratio", "gap / std(y)")
    for name, (X, y, X_test, _) in [
        ("modis_temp", load_split(cases[0].data_directory, "modis_temp")),
        ("plane", make_scattered_split()),
    ]:
        with TemporaryDirectory() as directory:
            split_path = Path(directory, "split.npz")
            np.savez(split_path, X=X, y=y, X_test=X_test[:3000])
            seconds, predictions = _run_checkout(Path(__file__).parents[1], split_path)
            baseline_seconds, expected = _run_checkout(baseline_directory, split_path)
        gap = abs(predictions - expected).max() / y.std()
        print_row(name, seconds, baseline_seconds, baseline_seconds / seconds, gap)


def _predict_tuned(X, y, X_test):
    return RepresenterRidgeCV().fit(X, y).predict(X_test)


def _predict_by_gpboost(smoothness, X, y, X_test):
    """Fit a Matérn process with a constant mean, under Vecchia's approximation."""
    model = gpboost.GPModel(
        gp_coords=X,
        cov_function="matern",
        cov_fct_shape=smoothness,
        gp_approx="vecchia",
    )
    model.fit(y=y, X=np.ones((len(y), 1)))
    return model.predict(gp_coords_pred=X_test, X_pred=np.ones((len(X_test), 1)))["mu"]


def _time_predictions(predict, make_split):
    X, y, X_test, y_test = make_split()
    start = time.perf_counter()
    predictions = predict(X, y, X_test)
    return time.perf_counter() - start, root_mean_squared_error(y_test, predictions)


def benchmark_spatial_tuning(cases):
    """Time a tuned fit with predictions, against GPBoost at a suitable smoothness."""
    print_header("set", "ours (s)", "peer (s)", "ratio", "our RMSE", "peer's")
    for name, make_split, smoothness in [
        ("plane", make_scattered_split, 2.5),
        ("terrain", partial(make_terrain_split, cases[0].data_directory), 0.5),
    ]:
        (seconds, error), (peer_seconds, peer_error) = (
            run_in_new_process(_time_predictions, predict, make_split)
            for predict in (_predict_tuned, partial(_predict_by_gpboost, smoothness))
        )
        errors = f"{error:.4g}", f"{peer_error:.4g}"
        print_row(name, seconds, peer_seconds, peer_seconds / seconds, *errors)


def _time_fit(split_path, output_path):
    with np.load(split_path) as split:
        X, y, X_test = split["X"], split["y"], split["X_test"]
    seconds = measure_best_time(partial(ROUGH_MODEL.fit, X, y), repeats=2)
    np.savez(output_path, seconds=seconds, predictions=ROUGH_MODEL.predict(X_test))


if __name__ == "__main__":
    _time_fit(*sys.argv[1:])
