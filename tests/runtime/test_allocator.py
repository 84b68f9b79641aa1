"""glibc's thresholds rise when a large computation starts, and never on import."""

import os
import platform
import subprocess
import sys
import tracemalloc
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from skrkhs._runtime import allocator

# Prints whether malloc serves a 12 MB block by mmap, before and after each computation.
PROGRAM = """
import ctypes
import os
import numpy as np
from skrkhs import RepresenterRidge
from skrkhs.kernels import Gaussian

malloc = ctypes.CDLL(None).malloc
malloc.restype = ctypes.c_void_p

def is_mmapped():
    # Bit 1 of the chunk header. Freeing the block would itself raise the thresholds.
    header = malloc(12 * 2**20) - ctypes.sizeof(ctypes.c_size_t)
    return bool(ctypes.c_size_t.from_address(header).value & 2)

X = np.random.default_rng(0).standard_normal((400, 3))
RepresenterRidge().fit(X[:30], X[:30, 0]).predict(X[:30])
Gaussian()(X[:30])
for compute in [lambda: RepresenterRidge().fit(X, X[:, 0]), lambda: Gaussian()(X)]:
    if os.fork() == 0:  # a child has its own thresholds, and needs no imports
        print(is_mmapped())
        compute()
        print(is_mmapped(), flush=True)
        os._exit(0)
    assert os.wait()[1] == 0
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="requires glibc")
def test_thresholds_rise_only_for_large_computation():
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("MALLOC_", "GLIBC_TUNABLES"))
    }
    command = [sys.executable, "-c", PROGRAM]
    output = subprocess.check_output(command, env=environment, text=True)
    assert output.split() == ["True", "False"] * 2


@pytest.mark.parametrize(
    ("worker", "trim_threshold", "expected"),
    [
        pytest.param(SimpleNamespace(nanny="address"), "65536", True, id="worker"),
        pytest.param(SimpleNamespace(nanny="address"), "0", False, id="user setting"),
        pytest.param(SimpleNamespace(nanny=None), "65536", False, id="no nanny"),
        pytest.param(None, "65536", False, id="client"),
    ],
)
def test_mallopt_is_called_only_in_dask_worker(
    worker, trim_threshold, expected, monkeypatch
):
    monkeypatch.setenv("MALLOC_TRIM_THRESHOLD_", trim_threshold)
    monkeypatch.setattr(allocator, "get_dask_worker", lambda: worker)
    monkeypatch.setattr(allocator, "_set_fixed_thresholds", set_thresholds := Mock())
    allocator.raise_malloc_thresholds()
    assert set_thresholds.called == expected


def test_raising_thresholds_does_not_add_to_traced_memory():
    allocator._raise_dynamic_thresholds.cache_clear()
    tracemalloc.start()
    try:
        allocator.raise_malloc_thresholds()
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < 10**6
