"""Make glibc's malloc reuse freed tiles.

glibc returns a freed block to the operating system if it exceeds the mmap threshold or
the trim threshold. The page faults of allocating each tile again cost about three times
as much as its arithmetic. Importing this module changes neither threshold.
"""

import ctypes
import math
import os
import platform
from functools import cache

from .dask_worker import get_dask_worker

# glibc's initial thresholds, 128 kB, already retain matrices of up to this size.
_MAX_RETAINED_ELEMENTS = 2**14
# Eight float64 tiles. The trim threshold is twice this, so malloc retains up to 32 MB.
_MMAP_THRESHOLD_BYTES = 2**24
# The parameter numbers of mallopt, from malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
# The MALLOC_TRIM_THRESHOLD_ with which Dask's nanny starts a worker process by default.
_DASK_TRIM_THRESHOLD = "65536"


def raise_malloc_thresholds(n_elements: float = math.inf) -> None:
    """Raise glibc's thresholds above the tile size, before a tiled computation.

    ``n_elements`` is the size of its matrix, if known; a small one changes nothing. The
    change lasts until the process exits. Thresholds that the user has set are left
    unchanged, unless they equal Dask's default inside a Dask worker.
    """
    if n_elements <= _MAX_RETAINED_ELEMENTS:
        return
    _raise_dynamic_thresholds()
    worker = get_dask_worker()
    # The nanny also leaves the variable in the environment of the client process.
    if (
        worker is not None
        and worker.nanny is not None
        and os.environ.get("MALLOC_TRIM_THRESHOLD_") == _DASK_TRIM_THRESHOLD
    ):
        _set_fixed_thresholds()


@cache
def _raise_dynamic_thresholds() -> None:
    """Free one large block, to which glibc adapts as it does for any freed array."""
    if (glibc := _load_glibc()) is not None:
        # Unlike an array, this untouched block does not count in tracemalloc's peak.
        glibc.free(glibc.malloc(_MMAP_THRESHOLD_BYTES))


@cache
def _set_fixed_thresholds() -> None:
    """Call ``mallopt``, since MALLOC_TRIM_THRESHOLD_ disables dynamic thresholds."""
    if (glibc := _load_glibc()) is not None:
        glibc.mallopt(_M_MMAP_THRESHOLD, _MMAP_THRESHOLD_BYTES)
        glibc.mallopt(_M_TRIM_THRESHOLD, 2 * _MMAP_THRESHOLD_BYTES)


def _load_glibc() -> ctypes.CDLL | None:
    if platform.system() != "Linux" or platform.libc_ver()[0] != "glibc":
        return None
    glibc = ctypes.CDLL(None)
    glibc.malloc.argtypes, glibc.malloc.restype = [ctypes.c_size_t], ctypes.c_void_p
    glibc.free.argtypes, glibc.free.restype = [ctypes.c_void_p], None
    return glibc
