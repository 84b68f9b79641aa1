"""Fits on a Dask cluster match in-memory fits, for any partitioning of the rows."""

import os
import platform
import signal
from unittest import mock

import dask
import dask.array as da
import dask.dataframe as dd
import joblib
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.base import clone
from sklearn.compose import make_column_selector
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.pipeline import make_pipeline

from skrkhs import (
    FourierFeatures,
    MercerFeatures,
    RepresenterClassifier,
    RepresenterClassifierCV,
    RepresenterRegressor,
    RepresenterRidge,
    RepresenterRidgeCV,
    TaylorFeatures,
)
from skrkhs._runtime.distributed import Partitions, tasks
from skrkhs._runtime.memory import MemoryBudget
from skrkhs.kernels import Brownian, Gaussian, Matern, Spectrum
from skrkhs.operators import DistributedKernelOperator

pytestmark = pytest.mark.usefixtures("client")

N_SAMPLES = 42_000
_rng = np.random.default_rng(0)
X = _rng.standard_normal((N_SAMPLES, 3)) * [1, 10, 0.1] + [0, 1e6, 0]
y = np.sin(X[:, 0]) + 5 * X[:, 2] + 0.1 * _rng.standard_normal(N_SAMPLES) + 100
WEIGHTS = _rng.integers(0, 4, N_SAMPLES).astype(float)
T, LANDMARKS = X[:200] + 0.05, X[500:530]
X_DASK = da.from_array(X, ((15_000, 0, 7, 26_993), 3))

# By default, each process of a cluster polls its own state up to 100 times a second.
MONITORING_CONFIG = {
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.worker.memory.monitor-interval": "1s",
}


@pytest.fixture(scope="module")
def client():
    """Two worker processes of one thread each, on loopback."""
    distributed = pytest.importorskip("distributed")
    options = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        mock.patch.dict(os.environ),  # the nanny sets MALLOC_TRIM_THRESHOLD_
        dask.config.set(MONITORING_CONFIG),
        distributed.LocalCluster(2, **options) as cluster,
        cluster.get_client() as cluster_client,
    ):
        yield cluster_client


def make_unknown_chunks(values, chunk_size):
    """Return a Dask array whose chunk sizes have to be computed."""
    array = da.from_array(values, (chunk_size, *values.shape[1:]))
    return array[da.ones(len(values), dtype=bool, chunks=chunk_size)]


def assert_matches_in_memory_fit(
    model, data, lazy, atol=1e-6, method="predict", X_test=T
):
    local_model, dask_model = clone(model).fit(*data), clone(model).fit(*lazy)
    expected = getattr(local_model, method)(X_test)
    assert_allclose(
        getattr(dask_model, method)(X_test), expected, atol=atol * y.std(), rtol=0
    )
    return local_model, dask_model


@pytest.fixture
def gathered_row_counts(monkeypatch):
    """The number of rows of X in each transfer to the client."""
    row_counts = []

    def record_gather(self, index, original=Partitions.__getitem__):
        row_counts.append((rows := original(self, index)).shape[0] * (rows.ndim > 1))
        return rows

    monkeypatch.setattr(Partitions, "__getitem__", record_gather)
    return row_counts


@pytest.mark.parametrize(
    "make_inputs",
    [
        lambda: (da.from_array(X, (X_DASK.chunks[0], 2)), da.from_array(y, 9000)),
        lambda: (make_unknown_chunks(X, 11_000), make_unknown_chunks(y, 30_000)),
        lambda: (X_DASK, y),
        lambda: (X, da.from_array(y, 9000)),
        lambda: (dd.from_array(X, 10_000), dd.from_array(y, 25_000)),
    ],
    ids=["empty and uneven", "unknown sizes", "y in memory", "X in memory", "frames"],
)
def test_fit_is_independent_of_partitioning(make_inputs, gathered_row_counts):
    assert_matches_in_memory_fit(
        RepresenterRidge(n_components=LANDMARKS), (X, y), make_inputs()
    )
    assert sum(gathered_row_counts) < 22_100


@pytest.mark.parametrize(
    "params",
    [
        {"trend": "linear"},
        {"solver": "primal", "fit_intercept": False},
        {"kernel": Brownian().on([1]), "alpha": 1e-3},
        {"kernel": "linear", "alpha": [0.0, 5.0]},
    ],
    ids=str,
)
def test_weighted_multioutput_fit_matches_in_memory_fit(params):
    Y = np.column_stack([y, X[:, 0] ** 2])
    lazy = X_DASK, da.from_array(Y, (20_000, 1)), make_unknown_chunks(WEIGHTS, 13_000)
    model = RepresenterRidge(n_components=25, **params)
    if params.get("kernel") == "linear":  # shift X to avoid cancellation
        assert_matches_in_memory_fit(
            model, (X - X[0], Y, WEIGHTS), (X_DASK - X[0], *lazy[1:]), X_test=T - X[0]
        )
        return
    local_model, dask_model = assert_matches_in_memory_fit(model, (X, Y, WEIGHTS), lazy)
    assert_array_equal(dask_model.X_fit_, local_model.X_fit_)


def test_partitions_of_sorted_samples():
    order = X[:, 0].argsort()
    model = RepresenterRidge(1e-6, kernel=Gaussian([0.5, 30, 0.3]), n_components=X[:90])
    assert_matches_in_memory_fit(
        model, (X, y), (da.from_array(X[order], (3000, 3)), y[order])
    )


def test_sparse_partitions():
    S = sparse.csr_matrix((X - [0, 1e6, 0]) * (WEIGHTS[:, None] > 1))
    lazy = da.from_array(S, (20_000, 3), asarray=False)
    assert_matches_in_memory_fit(
        RepresenterRidge(n_components=S[:30]), (S, y), (lazy, y), X_test=S[:50]
    )


@pytest.mark.parametrize(
    "kernel", ["auto", Matern().on(make_column_selector(dtype_include="float"))]
)
def test_mixed_dtype_frame_from_parquet(kernel, tmp_path):
    rare = pd.Categorical(np.where(np.arange(N_SAMPLES) == N_SAMPLES - 5, "b", "a"))
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(np.arange(N_SAMPLES), "h")
    frame = pd.DataFrame(
        {"a": X[:, 0], "rare": rare, "day": day, "flag": X[:, 2] > 0.2}
    )
    dd.from_pandas(frame.assign(y=y), 3).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    model = RepresenterRidge(kernel=kernel, n_components=frame[:25])
    data = (frame, y), (lazy[list(frame)], lazy["y"])
    local_model, dask_model = assert_matches_in_memory_fit(
        model, *data, X_test=frame[-50:]
    )
    assert_allclose(
        dask_model.predict(lazy[list(frame)]).compute(), local_model.predict(frame)
    )
    with pytest.raises(ValueError, match="feature names should match"):
        dask_model.predict(lazy)


@pytest.mark.parametrize(
    "model",
    [
        RepresenterClassifier(n_components=LANDMARKS, tol=1e-15),
        RepresenterClassifier(n_components=LANDMARKS, loss="squared_error"),
    ],
    ids=["log_loss", "squared_error"],
)
def test_nystroem_classifier(model, gathered_row_counts):
    labels = np.array(["no", "yes"])[1 * (y + _rng.standard_normal(N_SAMPLES) > 100)]
    lazy = X_DASK, dd.from_pandas(pd.Series(labels), 2)
    local_model, dask_model = assert_matches_in_memory_fit(
        model, (X, labels), lazy, method="decision_function"
    )
    assert max(gathered_row_counts) <= 20_000
    assert_array_equal(
        dask_model.predict(da.from_array(T, 70)).compute(), local_model.predict(T)
    )


def test_robust_regressor():
    model = RepresenterRegressor(delta=0.2, n_components=LANDMARKS[:8], tol=1e-8)
    lazy = da.from_array(X, (21_000, 3)), da.from_array(y)
    assert_matches_in_memory_fit(model, (X, y), lazy, atol=1e-3)


@pytest.mark.parametrize(
    "model",
    [
        MercerFeatures(n_components=5),
        FourierFeatures(n_components=8),
        TaylorFeatures(),
    ],
    ids=repr,
)
def test_feature_maps(model, gathered_row_counts):
    local_model, dask_model = assert_matches_in_memory_fit(
        model, (X,), (X_DASK,), method="transform"
    )
    assert max(gathered_row_counts) <= 20_000
    Z = dask_model.transform(X_DASK.astype(np.float32))
    assert (Z.shape, Z.dtype) == ((N_SAMPLES, local_model.n_components_), np.float32)
    assert Z[-5:].compute().dtype == np.float32


def test_mercer_fit_does_not_gather_samples(gathered_row_counts):
    model = MercerFeatures("linear", n_components=2).fit(X_DASK - X[0])
    expected = np.linalg.eigvalsh((X - X[0]).T @ (X - X[0]) / N_SAMPLES)[:0:-1]
    assert_allclose(model.eigenvalues_, expected)
    assert max(gathered_row_counts) <= 20_000


@pytest.mark.parametrize("cv", [None, GroupKFold(2)])
def test_ridge_cv_tunes_on_subsample_and_fits_all_samples(cv):
    model = RepresenterRidgeCV(optimizer=None, n_components=20, cv=cv)
    groups = cv and np.arange(N_SAMPLES) % 4
    lazy = X_DASK, da.from_array(y, 9000), None, cv and da.from_array(groups)
    local_model, dask_model = assert_matches_in_memory_fit(
        model, (X, y, None, groups), lazy
    )
    assert_allclose(
        dask_model.cv_results_["score"], local_model.cv_results_["score"], rtol=1e-6
    )


def test_classifier_cv_tunes_and_calibrates():
    model = RepresenterClassifierCV(optimizer=None, n_components=20)
    labels = np.digitize(y, [99.5, 100.5])
    assert_matches_in_memory_fit(
        model, (X, labels), (X_DASK, da.from_array(labels)), 1e-4, "predict_proba"
    )


def make_unreadable(array):
    return array.map_blocks(lambda block: 1 / 0, meta=X[:0])


def test_lazy_predictions_are_unaffected_by_refit():
    model = RepresenterRidge(n_components=20).fit(X[:500], np.c_[y, -y][:500])
    X_unreadable = make_unreadable(X_DASK)
    assert model.predict(X_unreadable).shape == (N_SAMPLES, 2)
    expected = model.predict(T, return_interval=True)
    actual = model.predict(da.from_array(T, ((150, 0, 50), 2)), return_interval=True)
    with pytest.raises(ValueError, match=r"Pass X\.compute"):
        model.predict(X_DASK, return_cov=True)
    with pytest.raises(ValueError, match="X has 2 features"):
        model.predict(X_unreadable[:, :2])
    model.fit(X[:50], y[:50])
    for lazy, values in zip(actual, expected, strict=True):
        assert lazy.shape == values.shape
        assert_allclose(lazy.compute(), values)


def test_pipeline_score_matches_in_memory_fit():
    model = make_pipeline(
        FourierFeatures(n_components=8),
        RepresenterRidge(kernel="linear", n_components=8),
    )
    expected = clone(model).fit(X, y).score(X, y)
    lazy = make_unknown_chunks(X, 15_000), make_unknown_chunks(y, 20_000)
    assert model.fit(*lazy).score(*lazy) == pytest.approx(expected)


def test_exact_fit_computes_products_on_workers(client, monkeypatch):
    def record_product(self, V, original=DistributedKernelOperator._multiply_uncached):
        products.append(V.shape)
        return original(self, V)

    products = []
    monkeypatch.setattr(DistributedKernelOperator, "_multiply_uncached", record_product)
    model = RepresenterRidge(kernel=Gaussian([1, 30, 0.3]), solver="cg")
    _, dask_model = assert_matches_in_memory_fit(
        model, (X[:1500], y[:1500]), (X_DASK[:1500], y[:1500])
    )
    assert dask_model.solver_ == "cg"
    assert len(products) > 2


@pytest.mark.parametrize(
    "model",
    [
        RepresenterRidge(),
        RepresenterRidgeCV(n_components=None),
        RepresenterClassifier(),
        RepresenterClassifierCV(n_components=None),
    ],
    ids=repr,
)
def test_oversized_exact_fit_raises_before_reading_data(model):
    X_unreadable = make_unreadable(da.zeros((10**9, 3), chunks=(10**8, 3)))
    with pytest.raises(ValueError, match="Set n_components"):
        model.fit(X_unreadable, X_unreadable[:, 0])


def test_invalid_partition_raises_same_error_as_numpy():
    def insert_invalid_value(values, value=np.nan):
        values = values.copy()
        values[-3] = value
        return da.from_array(values, (15_000, *values.shape[1:]))

    fit = RepresenterRidge(kernel="rbf", n_components=LANDMARKS).fit
    for arguments, message in [
        ((insert_invalid_value(X), y), "Input X contains NaN in column 0"),
        ((X_DASK, insert_invalid_value(y)), "Input y contains NaN"),
        ((X_DASK, y, insert_invalid_value(WEIGHTS, -1)), "negative entry"),
        ((X_DASK, y, da.zeros(N_SAMPLES)), "zero for every row"),
        ((X_DASK, make_unknown_chunks(y[1:], 9000)), "inconsistent numbers of samples"),
        ((X_DASK[:, 0], y), "Expected 2D array"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit(*arguments)


def test_grid_search_with_dask_backend():
    grid = {"alpha": [0.01, 1.0], "n_components": [None, 20]}
    search = GridSearchCV(
        RepresenterRidge(), grid, cv=2, error_score="raise", n_jobs=-1
    )
    expected = clone(search).set_params(n_jobs=1).fit(X[:300], y[:300]).cv_results_
    with joblib.parallel_config(backend="dask"):
        actual = search.fit(X[:300], y[:300]).cv_results_
    assert_allclose(actual["mean_test_score"], expected["mean_test_score"])


def test_fit_on_threaded_scheduler():
    with dask.config.set(scheduler="threads"):
        assert_matches_in_memory_fit(
            RepresenterRidge(n_components=20), (X, y), (X_DASK, y)
        )


def test_shuffled_frame_keeps_x_and_y_aligned():
    frame = pd.DataFrame(X[:2000]).add_prefix("x").assign(y=y[:2000], key=X[-2000:, 0])
    lazy = dd.from_pandas(frame, 6).set_index("key")
    columns, model = ["x0", "x1", "x2"], RepresenterRidge(n_components=40)
    expected = clone(model).fit(frame[columns], frame.y).score(frame[columns], frame.y)
    # These are the defaults where there is no client.
    with dask.config.set({"scheduler": "threads", "dataframe.shuffle.method": "disk"}):
        data = lazy[columns], lazy.y
        assert model.fit(*data).score(*data) == pytest.approx(expected)
        with pytest.raises(ValueError, match="shuffle on disk"):
            model.fit(*(part.to_dask_array() for part in data))


def test_cv_indices_include_zero_weight_samples():
    weights, split = (
        np.arange(N_SAMPLES) >= N_SAMPLES - 300,
        (np.arange(N_SAMPLES - 100), np.arange(N_SAMPLES - 100, N_SAMPLES)),
    )
    model = RepresenterRidgeCV(optimizer=None, n_components=20, cv=[split])
    local_model, dask_model = assert_matches_in_memory_fit(
        model, (X, y, weights), (X_DASK, y, weights)
    )
    assert dask_model.best_score_ == pytest.approx(local_model.best_score_)


def test_string_series():
    words = pd.Series(["abba", "baab", "abab", "bbba"])
    data, model = (words, y[:4]), RepresenterRidge(kernel=Spectrum(2))
    assert_matches_in_memory_fit(
        model, data, (dd.from_pandas(words, 2), y[:4]), X_test=words
    )


def test_implicit_gather_of_large_input_raises():
    with pytest.raises(ValueError, match="gathers at most"):
        Gaussian()(make_unreadable(da.zeros((10**6, 3))), T)
    model = MercerFeatures(n_components=2).fit(T).set_output(transform="pandas")
    with pytest.raises(ValueError, match="set_output would gather"):
        model.transform(X_DASK)


def test_automatic_kernel_is_robust_to_outlier():
    X_outlier = X.copy()
    X_outlier[7, 0] = 1e9
    lazy = da.from_array(X_outlier, (15_000, 3))
    _, dask_model = assert_matches_in_memory_fit(
        RepresenterRidge(n_components=LANDMARKS), (X_outlier, y), (lazy, y)
    )
    assert dask_model.kernel_.k2.length_scale[0] == pytest.approx(3, rel=0.05)


def test_default_memory_limit_fits_in_the_worker(client):
    address, worker = next(iter(client.scheduler_info()["workers"].items()))
    limit = client.submit(
        lambda: MemoryBudget(None).limit_bytes, workers=[address]
    ).result()
    assert 0.5 * worker["memory_limit"] < limit <= 0.75 * worker["memory_limit"]


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="requires glibc")
def test_worker_reuses_freed_tiles():
    resource = pytest.importorskip("resource")

    def count_page_faults():
        np.ones(2**18)
        n_faults_before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        for _ in range(100):
            np.ones(2**18)
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - n_faults_before

    (n_faults,) = tasks.compute_tasks(tasks.submit_task(count_page_faults))
    assert n_faults < 5000  # 51,200 if each tile is returned to the operating system


# This test is last, so that the restarted worker need not import every library again.
def test_fit_recovers_from_worker_failure(client, tmp_path):
    def kill_worker_once(block):
        """Kill a worker on the last block's third read, the statistics pass."""
        if len(block) == 12_000:
            (tmp_path / str(n_reads := len(list(tmp_path.iterdir())))).touch()
            if n_reads == 2 and os.getpid() in pids:
                os.kill(os.getpid(), signal.SIGKILL)
        return block

    model = RepresenterRidge(kernel=Matern([1, 30, 0.3]), n_components=20)
    X_lazy, pids = da.from_array(X, (15_000, 3)), {*client.run(os.getpid).values()}
    expected = clone(model).fit(X_lazy, y).predict(T)
    X_faulty = X_lazy.map_blocks(kill_worker_once, meta=X[:0])
    assert_array_equal(model.fit(X_faulty, y).predict(T), expected)
    assert len(pids & {*client.run(os.getpid).values()}) == 1
