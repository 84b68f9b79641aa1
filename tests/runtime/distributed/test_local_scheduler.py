"""Dask input on the threaded scheduler, which needs no client."""

import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context
from threadpoolctl import threadpool_info

from skrkhs import MercerFeatures, RepresenterRidge
from skrkhs._runtime.distributed import tasks
from skrkhs.kernels import Gaussian

TIMEOUT = 30


@pytest.fixture(autouse=True)
def threaded_scheduler():
    with dask.config.set({"scheduler": "threads", "dataframe.shuffle.method": "disk"}):
        yield


def get_blas_limits():
    libraries = threadpool_info()
    return {info["num_threads"] for info in libraries if info["user_api"] == "blas"}


@pytest.mark.parametrize("solver", ["cg", "cholesky", "auto"])
def test_exact_fit_matches_dense_solve(solver, data, textbook_ridge):
    kernel = Gaussian()
    model = RepresenterRidge(1.0, kernel=kernel, solver=solver)
    model.fit(da.from_array(data.X, (50, 3)), data.y)
    expected = textbook_ridge(kernel(data.X), kernel(data.T, data.X), data.y, 1.0)
    assert_allclose(model.predict(data.T), expected, atol=1e-6)


def test_columns_may_be_named_like_array_attributes(data):
    frame = pd.DataFrame(data.X, columns=["chunks", "dtype", "rechunk"])
    lazy_frame = dd.from_pandas(frame, 3)
    expected = RepresenterRidge().fit(frame, data.y).predict(frame)
    model = RepresenterRidge().fit(lazy_frame, data.y)
    assert_allclose(model.predict(lazy_frame).compute(), expected)


def test_overlapping_computations_restore_config():
    pytest.importorskip("distributed")  # importing it adds defaults to the config
    expected = copy.deepcopy(dask.config.config)

    def start_blocked_computation(executor):
        started, released = threading.Event(), threading.Event()

        def wait_until_released(partition):
            started.set()
            released.wait(TIMEOUT)
            return partition

        series = pd.Series([1.0])
        partition_task = dask.delayed(wait_until_released)(series)
        lazy_series = dd.from_delayed([partition_task], meta=series[:0])
        future = executor.submit(tasks.gather_to_client, lazy_series)
        assert started.wait(TIMEOUT)
        return future, released

    with ThreadPoolExecutor(2) as executor:
        for future, released in [start_blocked_computation(executor) for _ in range(2)]:
            released.set()
            future.result(TIMEOUT)
    assert dask.config.config == expected


def test_lazy_predict_limits_blas_only_while_it_runs(data):
    observed_limits = set()

    class RecordingGaussian(Gaussian):
        def compute_block(self, A, B):
            observed_limits.update(get_blas_limits())
            return super().compute_block(A, B)

    expected = get_blas_limits()
    model = RepresenterRidge(kernel=RecordingGaussian()).fit(data.X, data.y)
    predictions = model.predict(da.from_array(data.T, (10, 3)))
    observed_limits.clear()
    predictions.compute()
    assert observed_limits == ({1} if expected else set())
    assert get_blas_limits() == expected


@pytest.mark.parametrize("container", ["pandas", "polars"])
def test_frame_output_of_dask_input_raises(container, data):
    pytest.importorskip(container)
    model = MercerFeatures(n_components=2).fit(data.X)
    X = da.from_array(data.T, (10, 3))
    expected = model.transform(data.T)
    with config_context(transform_output=container):
        with pytest.raises(ValueError, match="set_output would gather"):
            model.transform(X)
        features = model.set_output(transform="default").transform(X)
    assert isinstance(features, da.Array)
    assert_allclose(np.asarray(features), expected, atol=1e-12)
