"""The weighted design matrix of a Nyström fit, in chunks of rows.

Under a local kernel, a k-d cell of samples has negligible values at all but s of the
m landmarks. Householder QR then replaces its rows by about s rows with the same cross
product. That costs 2 s² per sample instead of m², and is backward stable.
Adjacent cells share most of their landmarks, so a second QR reduces their rows again.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ... import _costs
from ..._linalg.lapack import compute_triangular_factor
from ..._linalg.neighbors import partition_kd
from ..._linalg.tiling import get_chunk_rows, get_tile_size, make_slices, split_evenly
from ..._runtime import backend
from ..._runtime.threads import iterate_until_cancelled
from ..._typing import Array, Samples
from ...kernels.capabilities import Coordinates, get_capability
from ...spectrum.nystroem import NystroemBasis

# The most coordinates that are held at once, to divide their samples into cells.
_MAX_SORTED_COORDINATES = 2**20
# The number of samples at which the kernel is tested for locality.
_N_LOCALITY_SAMPLES = 16
# A chunk has up to this many adjacent cells, as long as there are this many chunks.
_MAX_MERGED_CELLS, _MIN_CELL_CHUNKS = 8, 8
# A chunk of up to this many tiles reuses freed memory, instead of faulting in pages.
_MAX_CHUNK_TILES = 7


class DesignChunk(NamedTuple):
    """A chunk of training samples."""

    X: Samples
    trend_design: Array  # the unpenalized columns
    y: Array
    weights: Array


#: Returns the samples at a slice or at an array of indices.
type ChunkReader = Callable[[slice | Array], DesignChunk]


class DesignRows(NamedTuple):
    """Rows with the cross product of √w [trend_design, k(X, T), y] on one chunk."""

    D: Array  # (n_rows, n_basis + n_landmarks), column-major
    y: Array  # (n_rows, n_targets)
    kernel_trace: float  # Σ w k(x, x)


class _Block(NamedTuple):
    """`DesignRows` in one matrix, without the columns of inactive landmarks."""

    rows: Array  # (n_rows, n_basis + n_active + n_targets)
    landmark_indices: Any  # (n_active,), or None if the rows are not compressed
    kernel_trace: float


class LandmarkDesign:
    """The design matrix of some samples, on the landmarks T.

    Parameters
    ----------
    landmarks : NystroemBasis
        The landmarks.
    read_chunk : callable
        Returns the samples at some indices.
    n_samples : int
        The number of samples.

    Attributes
    ----------
    chunks : list of slice
        The arguments of `iter_rows` that together cover all samples.
    n_basis, n_targets : int
        The numbers of unpenalized columns and of targets.
    """

    def __init__(
        self, landmarks: NystroemBasis, read_chunk: ChunkReader, n_samples: int
    ) -> None:
        self.landmarks = landmarks
        self._read_chunk = read_chunk
        first_chunk = read_chunk(slice(1))
        self.n_basis = first_chunk.trend_design.shape[1]
        self.n_targets = first_chunk.y.shape[1]
        self._cells = self._partition_samples(n_samples)
        if self._cells:
            n_merged = min(len(self._cells) // _MIN_CELL_CHUNKS, _MAX_MERGED_CELLS)
            self.chunks = make_slices(len(self._cells), n_merged)
        else:
            n_rows = _MAX_CHUNK_TILES * get_tile_size() // len(landmarks)
            n_rows = min(max(n_rows, get_chunk_rows() // 2), 2 * get_chunk_rows())
            self.chunks = make_slices(n_samples, n_rows)

    @property
    def has_cells(self) -> bool:
        """Whether the kernel is local enough for the rows to be compressed."""
        return bool(self._cells)

    def iter_rows(self, chunk: slice) -> Iterator[DesignRows]:
        """Yield rows, in new arrays, that together stand for one of the `chunks`."""
        if not self._cells:
            yield self._expand_block(self._build_block(chunk))
            return
        blocks: list[_Block] = []
        for cell in iterate_until_cancelled(self._cells[chunk]):
            block = self._build_block(cell)
            if block.landmark_indices is None:
                yield self._expand_block(block)
                continue
            blocks.append(block)
            if sum(len(block.rows) for block in blocks) > 2 * get_chunk_rows():
                yield self._expand_block(self._merge_blocks(blocks))
                blocks.clear()
        if blocks:
            yield self._expand_block(self._merge_blocks(blocks))

    def _build_block(self, indices: slice | Array) -> _Block:
        """Return the weighted rows of some samples, compressed if that is faster."""
        landmarks, n_basis = self.landmarks, self.n_basis
        X, trend_design, y, weights = self._read_chunk(indices)
        inputs = landmarks.prepare_inputs(X)
        trace = float(weights @ landmarks.kernel.compute_diagonal(inputs))
        active_indices = None
        if self._cells:
            candidates = landmarks.find_active_landmarks(inputs)
            if self._is_compression_faster(len(candidates), len(y)):
                active_indices = candidates

        n_rows = y.shape[0]
        n_active = len(landmarks if active_indices is None else active_indices)
        n_columns = n_basis + n_active
        rows = backend.empty((n_rows, n_columns + self.n_targets), order="F", like=y)
        rows[:, :n_basis], rows[:, n_columns:] = backend.move_like(trend_design, y), y
        kernel_values = rows[:, n_basis:n_columns]
        landmarks.compute_kernel_values(inputs, kernel_values, active_indices)
        if (weights != 1).any():
            rows *= backend.move_like(np.sqrt(weights)[:, None], rows)
        if active_indices is not None:
            rows = compute_triangular_factor(rows)
        return _Block(rows, active_indices, trace)

    def _merge_blocks(self, blocks: list[_Block]) -> _Block:
        """Stack compressed cells, and compress them again if that is faster."""
        indices = np.unique(np.concatenate([b.landmark_indices for b in blocks]))
        rows = self._stack_blocks(blocks, indices)
        if self._is_compression_faster(len(indices), len(rows)):
            rows = compute_triangular_factor(rows)
        return _Block(rows, indices, sum(block.kernel_trace for block in blocks))

    def _stack_blocks(self, blocks: list[_Block], landmark_indices: Array) -> Array:
        """Return all rows of ``blocks``, on a sorted superset of their landmarks."""
        n_basis, n_targets = self.n_basis, self.n_targets
        n_rows = sum(len(block.rows) for block in blocks)
        n_columns = n_basis + len(landmark_indices) + n_targets
        stacked, start = np.zeros((n_rows, n_columns), order="F"), 0
        for rows, indices, _ in blocks:
            columns = np.r_[
                :n_basis,
                n_basis + landmark_indices.searchsorted(indices),
                n_columns - n_targets : n_columns,
            ]
            stacked[start : start + len(rows), columns] = rows
            start += len(rows)
        return stacked

    def _expand_block(self, block: _Block) -> DesignRows:
        rows, n_columns = block.rows, self.n_basis + len(self.landmarks)
        if block.landmark_indices is not None:
            rows = self._stack_blocks([block], np.arange(len(self.landmarks)))
        return DesignRows(rows[:, :n_columns], rows[:, n_columns:], block.kernel_trace)

    def _is_compression_faster(self, n_active: int, n_rows: int) -> bool:
        """Compare QR and a cross product of its factor with that of all rows."""
        n_columns = self.n_basis + n_active + self.n_targets
        qr_cost = _costs.CELL_QR_COST_FACTOR * n_rows * n_columns**2
        return qr_cost < (n_rows - n_columns) * len(self.landmarks) ** 2

    def _partition_samples(self, n_samples: int) -> list[Array]:
        """Return the indices of each k-d cell, or no cells unless they save time."""
        landmarks = self.landmarks
        if len(landmarks) < _costs.MIN_LANDMARKS_FOR_CELLS:
            return []
        indices = np.arange(0, n_samples, n_samples // _N_LOCALITY_SAMPLES + 1)
        inputs = landmarks.prepare_inputs(self._read_chunk(indices).X)
        kernel = get_capability(landmarks.kernel, Coordinates, inputs)
        if kernel is None:
            return []
        active_counts = [
            len(landmarks.find_active_landmarks(inputs[index : index + 1]))
            for index in range(len(indices))
        ]
        if np.mean(active_counts) > _costs.MAX_ACTIVE_FRACTION * len(landmarks):
            return []

        cell_size = 4 * get_chunk_rows()
        n_coordinates = max(kernel.compute_coordinates(inputs).shape[1], 1)
        block_size = max(_MAX_SORTED_COORDINATES // n_coordinates, cell_size)
        cells = []
        for block in split_evenly(n_samples, n_samples, block_size):
            inputs = landmarks.prepare_inputs(self._read_chunk(block).X)
            points = kernel.compute_coordinates(inputs)
            for cell in partition_kd(points, np.arange(len(points)), cell_size):
                cells.append(block.start + cell)
        return cells
