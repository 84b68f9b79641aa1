"""Dask arrays and frames, processed by partition. Dask is imported on first use."""

from .partitions import Partitions
from .tasks import gather_to_client, is_dask, make_meta

__all__ = ["Partitions", "gather_to_client", "is_dask", "make_meta"]
