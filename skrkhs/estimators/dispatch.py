"""Run a fitted estimator's methods where X is: NumPy, a device, or Dask's workers."""

import copy
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial, wraps
from inspect import unwrap
from operator import getitem
from pkgutil import resolve_name
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted
lazy import dask.array

from .._runtime import backend
from .._runtime.distributed import is_dask, make_meta, tasks

#: True while a method runs on zero samples, to infer its result's shape and dtype.
is_meta_inference: ContextVar[bool] = ContextVar("is_meta_inference", default=False)


def dispatch_on_model_device[Method: Callable[..., Any]](method: Method) -> Method:
    """Make a method run on the device that the estimator was fitted on."""

    @wraps(method)
    def wrapper(estimator: Any, *args: Any, **kwargs: Any) -> Any:
        if (device := getattr(estimator, "_device", None)) is None:
            return method(estimator, *args, **kwargs)
        with backend.configure_execution(device):
            return backend.move_arrays(method(estimator, *args, **kwargs), device)

    return wrapper  # type: ignore[return-value]


def dispatch_prediction[Method: Callable[..., Any]](method: Method) -> Method:
    """Make a method that treats each sample alone accept device arrays and Dask's."""
    on_model_device = dispatch_on_model_device(method)
    method_path = f"{method.__module__}:{method.__qualname__}"

    @wraps(method)
    def wrapper(estimator: Any, X: Any, *args: Any, **kwargs: Any) -> Any:
        model_device = getattr(estimator, "_device", None)
        if model_device is None and type(X) is np.ndarray:
            return method(estimator, X, *args, **kwargs)
        input_device = backend.get_dispatch_device(X)
        if model_device != input_device:
            check_is_fitted(estimator)
            raise ValueError(
                f"Inputs passed to {type(estimator).__name__}.{method.__name__}() must "
                "use the same namespace and the same device as those passed to fit(), "
                f"under array_api_dispatch=True. That was {model_device or 'NumPy'}, "
                f"and this is {input_device or 'NumPy'}. Move X, or the model, as the "
                "manual's GPU page shows."
            )
        if not is_dask(X):
            return on_model_device(estimator, X, *args, **kwargs)
        check_is_fitted(estimator)
        is_transform = method.__name__ == "transform"
        if is_transform and _returns_frames(method_path, estimator, X):
            raise ValueError(
                "set_output would gather all the features of a Dask input in one "
                "frame. Use set_output(transform='default'), which gives a Dask array."
            )
        # A copy, so that a later fit cannot change a result that is still lazy.
        step = partial(
            _call_on_partition, method_path, copy.copy(estimator), args, kwargs
        )
        return _map_lazily(step, X)

    return wrapper  # type: ignore[return-value]


def _returns_frames(method_path: str, estimator: Any, X: Any) -> bool:
    """Return whether ``set_output`` wraps a method's result, by passing no samples."""
    with is_meta_inference.set(True):
        result = resolve_name(method_path)(estimator, make_meta(X))
    return not isinstance(result, np.ndarray)


def _call_on_partition(
    method_path: str, estimator: Any, args: Any, kwargs: Any, partition: Any
) -> Any:
    # pickle cannot refer to a method beneath its decorators, so it is passed by name.
    method = unwrap(resolve_name(method_path))
    with is_meta_inference.set(partition.shape[0] == 0):
        return method(estimator, partition, *args, **kwargs)


def _map_lazily(step: Callable[[Any], Any], X: Any) -> Any:
    """Return the Dask array, or the tuple of them, of ``step`` on each partition."""
    # An optimized graph would not keep the divisions of X.
    partitions, lengths = tasks.get_partitions(X, optimize_graph=False)
    meta, delayed_step = step(make_meta(X)), tasks.wrap_delayed(step)
    results = [tasks.submit_task(delayed_step, partition) for partition in partitions]

    def concatenate_blocks(blocks: list[tasks.Task], meta: Any) -> Any:
        arrays = [
            dask.array.from_delayed(block, (length, *meta.shape[1:]), meta=meta)
            for block, length in zip(blocks, lengths, strict=True)
        ]
        return dask.array.concatenate(arrays)

    if not isinstance(meta, tuple):
        return concatenate_blocks(results, meta)
    outputs = []
    for index, output_meta in enumerate(meta):
        blocks = [tasks.submit_task(getitem, result, index) for result in results]
        outputs.append(concatenate_blocks(blocks, output_meta))
    return tuple(outputs)
