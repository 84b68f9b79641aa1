"""A Gram matrix whose products are divided among Dask workers."""

from functools import cached_property
from operator import add

import numpy as np

from .._arrays.points import PreparedInputs
from .._runtime.distributed import tasks
from .._runtime.threads import get_thread_count
from .._typing import Array, Samples
from ..kernels.base import Kernel
from .base import KernelOperator, ProductCost, ProductRequest, ValidatedInputs
from .tiled import multiply_symmetric_chunks


class DistributedKernelOperator(KernelOperator):
    """Each worker holds the prepared inputs, and multiplies by some chunks of K."""

    is_distributed = True

    def __init__(self, kernel: Kernel, X: Samples | ValidatedInputs) -> None:
        super().__init__(kernel, X)
        self._n_worker_threads = tasks.count_worker_threads()
        #: The speed of the workers, relative to that of the local threads.
        self.speedup = self._n_worker_threads / get_thread_count()

    def estimate_cost(self, request: ProductRequest) -> ProductCost:
        time_ns = self.estimate_uncached_time(request) / self.speedup
        return ProductCost(is_quadratic=True, time_ns=time_ns)

    @cached_property
    def _persisted_inputs(self) -> tasks.Task:
        return tasks.persist_value((self.kernel, self.inputs))

    def _multiply_uncached(self, V: Array) -> Array:
        delayed_V = tasks.wrap_delayed(V)
        partial_products = [
            tasks.submit_task(
                _multiply_on_worker, self._persisted_inputs, chunks, delayed_V
            )
            for chunks in self._assign_chunks(self._n_worker_threads)
        ]
        (product,) = tasks.compute_tasks(tasks.tree_reduce(add, partial_products))
        return np.ascontiguousarray(product)


def _multiply_on_worker(
    persisted_inputs: tuple[Kernel, PreparedInputs], chunks: list[slice], V: Array
) -> Array:
    kernel, inputs = persisted_inputs
    return multiply_symmetric_chunks(kernel, inputs, chunks, V)
