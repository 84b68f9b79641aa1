"""The backend's operations agree with NumPy's, under any precision setting."""

import threading
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context

from skrkhs import RepresenterRidge
from skrkhs._linalg import blas, dense
from skrkhs._runtime import backend
from skrkhs._runtime.devices import (
    UnsupportedDeviceError,
    call_elementwise,
    libraries,
    precision,
)

INDICES = [slice(1, 99), [3, 0], np.array([True, False, True, True]), np.arange(0)]


@pytest.mark.parametrize("axis", [0, 1])
def test_take_and_assign_match_numpy_indexing(library, rng, axis):
    for index in INDICES:
        expected, key = rng.normal(size=(4, 4)), (slice(None),) * axis + (index,)
        actual = library.to_device(expected.copy())
        taken = backend.take(actual, index, axis)
        assert_array_equal(library.to_numpy(taken), expected[key])
        expected[key] = values = rng.normal(size=taken.shape)
        backend.assign_at(actual, index, values, axis)
        assert_array_equal(library.to_numpy(actual), expected)


def test_ufuncs_write_into_views(library, rng):
    expected = rng.normal(size=(3, 4))
    actual = library.to_device(expected.copy())
    for matrix in expected, actual:
        view, ufuncs = matrix[:, 1:3], backend.get_ufuncs(matrix)
        ufuncs.exp(ufuncs.minimum(view, 0.5, out=view), out=view)
        ufuncs.clip(view, 0.7, np.inf, out=view)
    assert_allclose(library.to_numpy(actual), expected)


def test_interpolation_matches_numpy(library):
    knots, values = np.array([-1.0, -1, 0, 0, 2, 2]), np.arange(6.0) ** 2
    x = np.arange(-4, 7) / 2
    actual = dense.interpolate(library.to_device(x), knots, values)
    assert_allclose(library.to_numpy(actual), np.interp(x, knots, values))


def test_linear_algebra_failure_raises_numpys_error(library):
    singular = library.to_device(np.ones((3, 3)))
    with pytest.raises(np.linalg.LinAlgError):
        dense.solve_linear(singular, singular)
    assert not blas.factorize_cholesky(-singular)


def update_in_place(x):
    x *= np.float64(2)
    x[x > 1] = 1
    return np.exp(x, out=x)


@pytest.mark.parametrize(
    "function",
    [
        update_in_place,
        lambda x: (x < 1) * np.arctan(x) ** 2 + np.ones_like(x) / 3,
        lambda x: np.where((x > 0) & ~(x > 1), 2**x, np.full_like(x, 3)),
        lambda x: np.maximum(1 - abs(x), 0) + np.clip(x, None, 1) + x.min() * x.max(),
        lambda x: (x > 1).astype(float),
    ],
)
def test_numpy_function_runs_on_device(library, function):
    x = np.arange(6.0).reshape(2, 3) / 2
    actual = call_elementwise(function, library.to_device(x.copy()))
    assert_allclose(library.to_numpy(actual), function(x))


@pytest.mark.parametrize(
    "function", [np.asarray, np.sum, np.cbrt, np.add.reduce, lambda x: x[0]]
)
def test_other_numpy_function_raises(library, function):
    with pytest.raises(UnsupportedDeviceError, match="does not run in"):
        call_elementwise(function, library.to_device(np.ones((2, 2))))


@pytest.fixture
def torch(monkeypatch):
    """PyTorch under array API dispatch, with its precision settings reset afterward."""
    torch = pytest.importorskip("torch")
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")
    with config_context(array_api_dispatch=True):
        yield torch
    torch.set_float32_matmul_precision("highest")
    for settings in torch.backends, *list_matmul_settings(torch):
        settings.fp32_precision = "none"


def list_matmul_settings(torch):
    return [torch.backends.cuda.matmul, torch.backends.mkldnn.matmul]


def get_precisions(torch):
    return [settings.fp32_precision for settings in list_matmul_settings(torch)]


@pytest.mark.parametrize(
    "lower_precision",
    [
        lambda torch: torch.set_float32_matmul_precision("medium"),
        lambda torch: setattr(torch.backends, "fp32_precision", "tf32"),
        lambda torch: setattr(torch.backends.cuda.matmul, "fp32_precision", "tf32"),
        lambda torch: setattr(torch.backends.cuda.matmul, "allow_tf32", True),
    ],
)
def test_reduced_precision_is_suspended_and_restored(
    torch, lower_precision, rng, monkeypatch
):
    X = torch.tensor(rng.normal(size=(300, 3)))
    model = RepresenterRidge(kernel="rbf", solver="mixed")
    expected = model.fit(X, X[:, 0]).dual_coef_
    float32_settings, add_product = [], libraries.Torch.add_product

    def record_settings(device, C, *operands):
        if C.dtype == torch.float32:
            float32_settings.append(
                [*get_precisions(torch), torch.backends.cuda.matmul.allow_tf32]
            )
        add_product(device, C, *operands)

    monkeypatch.setattr(libraries.Torch, "add_product", record_settings)
    lower_precision(torch)
    precisions = get_precisions(torch)
    with torch.autocast("cpu"):
        assert torch.equal(model.fit(X, X[:, 0]).dual_coef_, expected)
        with pytest.raises(ValueError, match="inconsistent"):
            model.fit(X, X[:9, 0])
        assert torch.is_autocast_enabled("cpu")
    assert float32_settings
    assert all(settings == ["ieee", "ieee", False] for settings in float32_settings)
    assert get_precisions(torch) == precisions


def test_restored_precision_keeps_its_source(torch):
    torch.backends.fp32_precision = "tf32"
    with precision.use_torch_full_precision():
        pass
    torch.backends.fp32_precision = "ieee"
    assert get_precisions(torch) == ["ieee", "ieee"]
    torch.set_float32_matmul_precision("high")
    with precision.use_torch_full_precision():
        assert torch.get_float32_matmul_precision() == "highest"
    assert torch.get_float32_matmul_precision() == "high"


def test_overlapping_calls_restore_precision_once(torch):
    torch.set_float32_matmul_precision("high")
    has_entered, may_exit = threading.Event(), threading.Event()

    def hold_precision():
        with precision.use_torch_full_precision():
            has_entered.set()
            may_exit.wait()

    thread = threading.Thread(target=hold_precision, daemon=True)
    thread.start()
    has_entered.wait()
    with precision.use_torch_full_precision():
        may_exit.set()
        thread.join()
        assert get_precisions(torch) == ["ieee", "ieee"]
    assert get_precisions(torch) == ["tf32", "tf32"]


def test_cupy_compute_type_is_suspended_and_restored(monkeypatch):
    default, tf32 = 1, 7
    compute_types = {np.float32: tf32}
    core = SimpleNamespace(
        get_compute_type=compute_types.get, set_compute_type=compute_types.__setitem__
    )
    monkeypatch.setitem(vars(precision), "cupy", SimpleNamespace(_core=core))
    with precision.use_cupy_full_precision():
        assert compute_types == {np.float32: default}
    assert compute_types == {np.float32: tf32}
