"""A criterion as a differentiable function of the kernel's parameters and alpha."""

from collections.abc import Iterator
from functools import cache
from itertools import batched
from typing import Any, NamedTuple

import numpy as np

from .._linalg.dense import add_to_diagonal
from .._linalg.tiling import MIN_PARALLEL_ELEMENTS, make_slices
from .._runtime.threads import run_tasks
from .._runtime.workload import declare_workload
from .._typing import EPS, Array
from .blocks import SampleBlock, TuningData
from .criteria import Criterion
from .search_spaces import Pullback, SearchSpace

# A pullback holds several arrays of a tile's size, which should stay in the cache.
_TILE_ELEMENTS = 2**17
# Fewer rows make BLAS inefficient, and more waste work above the diagonal.
_MIN_TILE_ROWS, _MAX_TILE_ROWS = 32, 128
# The most tiles whose gradients, of shape (n_samples, n_features), are held at once.
_MAX_PENDING_TILES = 64
# The relative jitter on the diagonal, for each sample of a block.
_JITTER_PER_SAMPLE = 4 * EPS
# From this many samples, a search of this many evaluations justifies compiled loops.
_MIN_COMPILED_SAMPLES, _TYPICAL_EVALUATION_COUNT = 400, 50


class _Tile(NamedTuple):
    """Some rows of a block's matrix, from the diagonal to the last column."""

    view: Array
    row_slice: slice
    column_slice: slice


class Objective:
    """The penalized loss per sample, as a function of x = (θ, log α).

    The matrices C = K + α W⁻¹ are assembled in tiles. The criterion overwrites them
    with ∂loss/∂C, and each tile's pullback contracts its part of that with ∂K/∂θ. No
    array of shape (n_samples, n_samples, n_parameters) is formed.
    """

    def __init__(
        self,
        space: SearchSpace,
        data: TuningData,
        blocks: list[SampleBlock],
        criterion: Criterion,
    ) -> None:
        self._space, self._blocks, self._criterion = space, blocks, criterion
        indices = np.concatenate([block.indices for block in blocks])
        self._n_samples = len(indices)
        self._build_gram = space.make_gram_function(data.X[indices])
        self._matrices = [
            np.zeros((len(block), len(block)), order="F") for block in blocks
        ]
        self._tiles: list[_Tile] = []
        offset = 0
        for C in self._matrices:
            for rows in _make_row_slices(len(C), space.is_tiled):
                row_slice = slice(offset + rows.start, offset + rows.stop)
                column_slice = slice(row_slice.start, offset + len(C))
                view = C.T[rows, rows.start :]
                self._tiles.append(_Tile(view, row_slice, column_slice))
            offset += len(C)
        n_elements = sum(tile.view.size for tile in self._tiles)
        self._is_threaded = space.is_thread_safe and n_elements > MIN_PARALLEL_ELEMENTS
        is_large = self._n_samples >= _MIN_COMPILED_SAMPLES
        self._workload = _TYPICAL_EVALUATION_COUNT * n_elements if is_large else 0

    def __call__(self, x: Array) -> tuple[float, Array]:
        """Return the value and the gradient, or raise ``LinAlgError``."""
        with declare_workload(self._workload):
            return self._evaluate(x)

    def _evaluate(self, x: Array) -> tuple[float, Array]:
        theta, alpha = x[:-1], np.exp(x[-1])
        gram = self._build_gram(theta)

        def fill_tile(tile: _Tile) -> Pullback:
            with np.errstate(over="ignore", invalid="ignore"):
                values, pull_back = gram.compute_tile(tile.row_slice, tile.column_slice)
                tile.view[...] = values
            return pull_back

        pullbacks = run_tasks(fill_tile, self._tiles, threaded=self._is_threaded)
        noises = [alpha / block.weights for block in self._blocks]
        for C, noise in zip(self._matrices, noises, strict=True):
            diagonal = C.diagonal()
            if not np.isfinite(diagonal).all():
                raise np.linalg.LinAlgError("The kernel's diagonal is not finite.")
            add_to_diagonal(C, noise + _JITTER_PER_SAMPLE * len(C) * diagonal)

        loss, alpha_gradient = self._criterion(self._blocks, self._matrices, alpha)
        alpha_gradient += sum(
            cotangent.diagonal() @ noise
            for cotangent, noise in zip(self._matrices, noises, strict=True)
        )
        theta_gradient = gram.compute_gradient(self._iter_tile_gradients(pullbacks))
        penalty, penalty_gradient = self._space.compute_penalty(theta)
        gradient = np.append(theta_gradient + penalty_gradient, alpha_gradient)
        return (loss + penalty) / self._n_samples, gradient / self._n_samples

    def _iter_tile_gradients(self, pullbacks: list[Pullback]) -> Iterator[Any]:
        """Yield the pullbacks' results in order, so that their sum is deterministic."""

        def pull_back_tile(index: int) -> Any:
            # An off-diagonal entry also stands for its transposed counterpart.
            cotangent = 2 * self._tiles[index].view
            n_rows = len(cotangent)
            cotangent[:, :n_rows] *= _get_triangle_mask(n_rows)
            return pullbacks[index](cotangent)

        for batch in batched(range(len(pullbacks)), _MAX_PENDING_TILES, strict=False):
            yield from run_tasks(pull_back_tile, batch, threaded=self._is_threaded)


def _get_triangle_mask(n_rows: int) -> Array:
    """Return a square matrix of 1 above the diagonal, 1/2 on it and 0 below it."""
    if n_rows > _MAX_TILE_ROWS:
        return _make_triangle_mask(n_rows)
    return _make_cached_triangle_mask(_MAX_TILE_ROWS)[:n_rows, :n_rows]


def _make_triangle_mask(n_rows: int) -> Array:
    mask = np.triu(np.ones((n_rows, n_rows)))
    np.fill_diagonal(mask, 0.5)
    return mask


_make_cached_triangle_mask = cache(_make_triangle_mask)


def _make_row_slices(n_samples: int, is_tiled: bool) -> list[slice]:
    """Return row slices that divide a triangle into tiles of similar size."""
    if not is_tiled:
        return make_slices(n_samples, n_samples)
    slices, start = [], 0
    while start < n_samples:
        n_rows = max(_TILE_ELEMENTS // (n_samples - start), _MIN_TILE_ROWS)
        stop = min(start + min(n_rows, _MAX_TILE_ROWS), n_samples)
        slices.append(slice(start, stop))
        start = stop
    return slices
