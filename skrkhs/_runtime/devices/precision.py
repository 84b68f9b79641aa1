"""Suspend a library's TF32 or bfloat16 mode, which rounds float32 products coarsely."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import numpy as np
lazy import cupy
lazy import torch

# CuPy's COMPUTE_TYPE_DEFAULT: products are computed in the dtype of their operands.
_CUPY_DEFAULT_COMPUTE_TYPE = 1


def _share_between_threads(generator: Callable[[], Iterator[None]]) -> Any:
    """Return a context manager that the first caller enters and the last one exits.

    The settings belong to the process, so overlapping calls must restore them once.
    """
    lock, stack, n_callers = threading.Lock(), ExitStack(), 0

    @contextmanager
    @wraps(generator)
    def hold_context() -> Iterator[None]:
        nonlocal n_callers
        with lock:
            if n_callers == 0:
                stack.enter_context(contextmanager(generator)())
            n_callers += 1
        try:
            yield
        finally:
            with lock:
                n_callers -= 1
                if n_callers == 0:
                    stack.close()

    return hold_context


@_share_between_threads
def use_torch_full_precision() -> Iterator[None]:
    """Override ``fp32_precision`` and ``set_float32_matmul_precision``."""
    libraries: list[Any] = [torch.backends.cuda, torch.backends.mkldnn]
    backends = [library.matmul for library in libraries]
    precisions = [backend.fp32_precision for backend in backends]
    for backend in backends:
        backend.fp32_precision = "ieee"
    # PyTorch raises on a read of this second setting if it contradicts the first.
    matmul_precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(matmul_precision)
        for backend, precision in zip(backends, precisions, strict=True):
            backend.fp32_precision = "none"  # inherits torch.backends.fp32_precision
            if backend.fp32_precision != precision:
                backend.fp32_precision = precision


@_share_between_threads
def use_cupy_full_precision() -> Iterator[None]:
    """Override ``CUPY_TF32``, which CuPy reads once into this compute type."""
    compute_type = cupy._core.get_compute_type(np.float32)
    cupy._core.set_compute_type(np.float32, _CUPY_DEFAULT_COMPUTE_TYPE)
    try:
        yield
    finally:
        cupy._core.set_compute_type(np.float32, compute_type)
