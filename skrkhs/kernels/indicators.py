"""The kernel exp(−Σⱼ |mⱼ − m′ⱼ| / sⱼ) on binary indicators m, by table lookup.

The indicators of a sample are packed into integers. The kernel depends only on the XOR
of two such codes, so it needs no distance and no exponential for each pair.
"""

from dataclasses import dataclass, replace

import numpy as np

from .._compiled.tiles import Tile
from .._typing import Array

# The number of indicators in each code. Its table of 32 KiB fits in the L1 cache.
_BITS_PER_CODE = 12


def pack_indicators(is_missing: Array) -> Array:
    """Return codes of shape (n_samples, n_codes) for a mask (n_samples, n_columns)."""
    starts = range(0, is_missing.shape[1], _BITS_PER_CODE)
    codes = np.empty((len(is_missing), len(starts)), np.uint16)
    for index, start in enumerate(starts):
        bits = is_missing[:, start : start + _BITS_PER_CODE]
        codes[:, index] = bits @ (1 << np.arange(bits.shape[1], dtype=np.uint16))
    return codes


def build_factor_tables(scales: Array) -> list[Array]:
    """Return, for each code, the kernel's factor at every value of the XOR."""
    tables = []
    for start in range(0, len(scales), _BITS_PER_CODE):
        table = np.ones(1)
        for factor in np.exp(-1 / scales[start : start + _BITS_PER_CODE]):
            table = np.concatenate([table, factor * table])
        tables.append(table)
    return tables


def apply_indicator_factor(K: Array, A: Array, B: Array, tables: list[Array]) -> Array:
    """Multiply K in place by the kernel between the codes A and B, and return it."""
    for a, b, table in zip(A.T, B.T, tables, strict=True):
        if a.any() or b.any():
            # Every index is in range, and "wrap" is the fastest mode of take.
            indices = np.bitwise_xor.outer(a, np.ascontiguousarray(b))
            K *= table.astype(K.dtype, copy=False).take(indices, mode="wrap")
    return K


@dataclass(slots=True)
class IndicatorTile(Tile):
    """A tile times the kernel between the codes A and B."""

    inner: Tile
    A: Array
    B: Array
    tables: list[Array]

    def to_dense(self) -> Array:
        return apply_indicator_factor(
            self.inner.to_dense(), self.A, self.B, self.tables
        )

    def scale_by(self, factor: float) -> Tile:
        return replace(self, inner=self.inner.scale_by(factor))
