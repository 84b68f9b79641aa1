"""Run each test on PyTorch's CPU tensors, array-api-strict, and any available GPU."""

from functools import cache
from types import SimpleNamespace

import numpy as np
import pytest
from sklearn import config_context
from threadpoolctl import ThreadpoolController


def _load_torch(device):
    torch = pytest.importorskip("torch")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU")

    def to_numpy(x):
        assert x.device.type == device
        return x.cpu().numpy()

    return SimpleNamespace(
        to_device=lambda x: torch.tensor(x, device=device), to_numpy=to_numpy
    )


def _load_cupy():
    cupy = pytest.importorskip("cupy")
    return SimpleNamespace(to_device=cupy.array, to_numpy=cupy.ndarray.get)


def _load_array_api_strict():
    xp = pytest.importorskip("array_api_strict")
    device = xp.Device("device1")

    def to_numpy(x):
        assert x.device == device
        return np.from_dlpack(x.to_device(xp.Device("CPU_DEVICE")))

    return SimpleNamespace(
        to_device=lambda x: xp.asarray(x, device=device), to_numpy=to_numpy
    )


LIBRARIES = {
    "torch": lambda: _load_torch("cpu"),
    "cuda": lambda: _load_torch("cuda"),
    "cupy": _load_cupy,
    "strict": _load_array_api_strict,
}


@cache
def _get_threadpool_controller(library_name):
    """Scan the process's shared libraries once after each array library is loaded."""
    return ThreadpoolController()


@pytest.fixture(params=LIBRARIES)
def library(request, monkeypatch):
    """An array library's converters, ``to_device`` and ``to_numpy``."""
    monkeypatch.setenv("SCIPY_ARRAY_API", "1")  # which array_api_dispatch requires
    converters = LIBRARIES[request.param]()
    controller = _get_threadpool_controller(request.param)
    # On arrays this small, the thread pools of BLAS and PyTorch only contend.
    with config_context(array_api_dispatch=True), controller.limit(limits=1):
        yield converters
