"""``RepresenterRidge`` on a local Dask cluster, against the same fit in memory."""

import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from measure import measure_peak_memory, print_header, print_row, run_in_new_process
from sklearn.datasets import make_friedman1
from threadpoolctl import threadpool_limits
lazy import dask.dataframe
lazy import distributed
lazy import pandas as pd

from skrkhs import RepresenterRidge
from skrkhs.kernels import Gaussian

N_FILES, ROWS_PER_FILE, N_LANDMARKS = 100, 200_000, 500
COLUMNS = [f"x{j}" for j in range(8)]


def _generate_frame(n, seed):
    X, y = make_friedman1(n, len(COLUMNS), noise=1.0, random_state=seed)
    return pd.DataFrame(X, columns=COLUMNS).assign(y=y)


def _time_fit(frame):
    """Return the seconds of a fit, and its predictions of new rows."""
    model = RepresenterRidge(kernel=Gaussian(1.0), n_components=N_LANDMARKS)
    X, y, start = frame[COLUMNS], frame["y"], time.perf_counter()
    model.fit(X, y)
    return time.perf_counter() - start, model.predict(
        _generate_frame(10_000, N_FILES)[COLUMNS]
    )


def _fit_in_memory(files):
    frame = pd.read_parquet(files)
    with threadpool_limits(2):
        return _time_fit(frame)


def _get_loopback_bytes():
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent


def _fit_on_workers(files, n_workers):
    """Return `_time_fit`'s results, worker and client peak bytes, and bytes sent."""
    options = {"host": "127.0.0.1", "dashboard_address": None, "memory_limit": "1GB"}
    with distributed.Client(
        n_workers=n_workers, threads_per_worker=1, **options
    ) as client:
        _time_fit(
            dask.dataframe.read_parquet(files[:2])
        )  # so that imports are not timed
        results, sent = [], _get_loopback_bytes()
        client_peak = measure_peak_memory(
            lambda: results.extend(_time_fit(dask.dataframe.read_parquet(files)))
        )
        sent = _get_loopback_bytes() - sent
        peaks = client.run(
            lambda dask_worker: max(dask_worker.monitor.quantities["memory"])
        )
        return *results, max(peaks.values()), client_peak, sent


def benchmark_parquet(cases):
    """20,000,000 rows from Parquet on 500 landmarks, by workers of 1 GB each."""
    with tempfile.TemporaryDirectory() as temporary_directory:
        files = [
            str(Path(temporary_directory) / f"{i:03}.parquet") for i in range(N_FILES)
        ]
        for seed, file in enumerate(files):
            _generate_frame(ROWS_PER_FILE, seed).to_parquet(file)
        seconds, expected = run_in_new_process(_fit_in_memory, files)
        y_test = _generate_frame(10_000, N_FILES)["y"].to_numpy()
        error = float(np.sqrt(np.mean((expected - y_test) ** 2)))
        print_header(
            "fit",
            "seconds",
            "GB, a worker",
            "GB, the client",
            "MB sent",
            "gap / std(y)",
        )
        print_row(f"in memory, two threads: RMSE {error:.4f}", seconds, "", "", "", "")
        for n_workers in (2, 1):
            seconds, predictions, worker, client, sent = _fit_on_workers(
                files, n_workers
            )
            max_difference = float(abs(predictions - expected).max() / y_test.std())
            print_row(
                f"{n_workers} worker(s)",
                seconds,
                worker / 1e9,
                client / 1e9,
                sent / 1e6,
                max_difference,
            )
