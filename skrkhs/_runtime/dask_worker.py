"""Detect a Dask worker without importing Dask."""

import sys

lazy import distributed


def get_dask_worker() -> distributed.Worker | None:
    """Return the Dask worker whose task this thread is running, or None."""
    if "distributed" not in sys.modules:
        return None
    try:
        return distributed.get_worker()
    except ValueError:
        return None
