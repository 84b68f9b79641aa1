"""An elementwise function of a distance, evaluated by NumPy or by a compiled loop."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
lazy import numba

from .._typing import Array
from . import loops
from .jit import compile_loop
from .policy import should_compile

#: On fewer distances than this, the loop saves no time.
MIN_COMPILED_SIZE = 1024


class Profile(NamedTuple):
    """The function ``amplitude * formula(scale * distance, *parameters)``.

    ``formula`` is written with `elementary`, and may overwrite its first argument.
    """

    formula: Callable[..., Any]
    scale: float = 1.0
    parameters: tuple[float, ...] = ()
    amplitude: float = 1.0

    def __call__(self, distances: Array, is_compiled: bool = False) -> Array:
        """Return the function of an array of distances, which it may overwrite.

        It uses the compiled loop if ``is_compiled``, or if the workload is large.
        """
        if _is_loop_input(distances) and (
            is_compiled or should_compile(distances.shape)
        ):
            return self._apply_loop(distances)
        if self.scale != 1:
            distances *= float(self.scale)
        return self.evaluate_scaled(distances)

    def evaluate_scaled(self, scaled_distances: Array) -> Array:
        """Return the function on the array path, given ``scale * distances``."""
        values = self.formula(scaled_distances, *map(float, self.parameters))
        if self.amplitude != 1:
            values *= float(self.amplitude)
        return values

    def _apply_loop(self, distances: Array) -> Array:
        loop = compile_loop(
            loops.apply_profile,
            np.float64,
            partial(_make_signature, len(self.parameters)),
            profile=self.formula,
        )
        parameters = tuple(map(float, self.parameters))
        loop(distances.ravel("K"), float(self.scale), float(self.amplitude), parameters)
        return distances


def _return_distances(distances: Array) -> Array:
    return distances


#: The profile of a tile that holds the metric itself.
IDENTITY = Profile(_return_distances)


def _make_signature(n_parameters: int, scalar: Any) -> tuple[Any, ...]:
    return scalar[::1], scalar, scalar, numba.types.Tuple([scalar] * n_parameters)


def _is_loop_input(distances: Array) -> bool:
    """Return whether an array is a large contiguous float64 matrix in host memory."""
    return (
        type(distances) is np.ndarray
        and distances.size >= MIN_COMPILED_SIZE
        and distances.ndim == 2
        and distances.dtype == np.float64
        and distances.flags.forc
    )
