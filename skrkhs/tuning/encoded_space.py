"""A search space on encoded samples, extended to the raw samples."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np
from sklearn.gaussian_process import kernels as sk

from .._data.missing import find_missing_cells
from .._typing import Array, Samples
from ..kernels.encoding import Encoding
from ..kernels.imputed import INDEPENDENT_SCALE
from ..kernels.indicators import (
    apply_indicator_factor,
    build_factor_tables,
    pack_indicators,
)
from .search_spaces import Pullback, SearchSpace, TiledGram

# The standard deviation of the normal prior on each log indicator scale.
_PRIOR_STD = 1.5
# The bounds of a log indicator scale, relative to its prior mean.
_BOUND_OFFSETS = (-8, 12)


class EncodedSpace(SearchSpace):
    """The kernels of ``inner``, each wrapped in an `Encoding`.

    θ is that of ``inner``, followed by the log scale of each missingness indicator.
    """

    def __init__(self, inner: SearchSpace, encoding: Encoding) -> None:
        self._inner, self._encoding = inner, encoding
        scales = encoding.indicator_scales
        scales = np.empty(0) if scales is None else scales
        is_tuned = (scales > INDEPENDENT_SCALE) & (scales < np.inf)
        self._tuned_columns = np.flatnonzero(is_tuned)
        self._indicator_columns = np.flatnonzero(scales < np.inf)
        self._prior_mean = np.log(scales[is_tuned])
        self.initial_thetas = [
            np.append(theta, self._prior_mean) for theta in inner.initial_thetas
        ]
        self.max_iter, self.tolerance_factor = inner.max_iter, inner.tolerance_factor
        self.n_penalized_parameters = inner.n_penalized_parameters

    def get_bounds(self, initial_theta: Array) -> Array:
        inner_bounds = self._inner.get_bounds(self._split_theta(initial_theta)[0])
        return np.vstack([inner_bounds, self._prior_mean[:, None] + _BOUND_OFFSETS])

    def build_kernel(self, theta: Array) -> sk.Kernel:
        inner_theta, log_scales = self._split_theta(theta)
        kernel = self._inner.build_kernel(inner_theta)
        return self._update_encoding(log_scales).wrap_kernel(kernel)

    def expand_space(
        self, theta: Array, kind: str, indices: Array | None = None
    ) -> tuple[SearchSpace, Array] | None:
        inner_theta, log_scales = self._split_theta(theta)
        if (expansion := self._inner.expand_space(inner_theta, kind, indices)) is None:
            return None
        inner, inner_theta = expansion
        return EncodedSpace(inner, self._encoding), np.append(inner_theta, log_scales)

    def compute_penalty(self, theta: Array) -> tuple[float, Array]:
        inner_theta, log_scales = self._split_theta(theta)
        penalty, gradient = self._inner.compute_penalty(inner_theta)
        z_scores = (log_scales - self._prior_mean) / _PRIOR_STD
        penalty += z_scores @ z_scores / 2
        return penalty, np.append(gradient, z_scores / _PRIOR_STD)

    def make_gram_function(self, X: Samples) -> Callable[[Array], TiledGram]:
        encoding, columns = self._encoding, self._indicator_columns
        build_inner = self._inner.make_gram_function(encoding.transform_samples(X))
        if len(columns) == 0:
            return build_inner
        codes = pack_indicators(find_missing_cells(X[:, columns]))
        indicators = find_missing_cells(X[:, self._tuned_columns]).astype(np.float64)

        def build_gram(theta: Array) -> TiledGram:
            inner_theta, log_scales = self._split_theta(theta)
            scales = self._update_encoding(log_scales).indicator_scales[columns]
            tables = build_factor_tables(scales)
            inner = build_inner(inner_theta)
            return _IndicatorGram(inner, codes, tables, indicators, np.exp(log_scales))

        return build_gram

    def _split_theta(self, theta: Array) -> tuple[Array, Array]:
        n_inner = len(theta) - len(self._prior_mean)
        return theta[:n_inner], theta[n_inner:]

    def _update_encoding(self, log_scales: Array) -> Any:
        if len(log_scales) == 0:
            return self._encoding
        scales = np.array(self._encoding.indicator_scales)
        scales[self._tuned_columns] = np.exp(log_scales)
        return self._encoding._replace(indicator_scales=scales)


class _IndicatorGram(NamedTuple):
    """The product K = K_inner ⊙ exp(−Σⱼ |mⱼ − m′ⱼ| / sⱼ), for indicators m of 0 or 1.

    Since |m − m′| = m + m′ − 2 m m′, the gradient in log s takes one matrix product.
    """

    inner: TiledGram
    codes: Array
    tables: list[Array]
    tuned_indicators: Array
    tuned_scales: Array

    def compute_tile(self, rows: slice, columns: slice) -> tuple[Array, Pullback]:
        block, pull_back_inner = self.inner.compute_tile(rows, columns)
        factor = apply_indicator_factor(
            np.ones(block.shape), self.codes[rows], self.codes[columns], self.tables
        )

        def pull_back(cotangent: Array) -> tuple[Any, Array]:
            cotangent = cotangent * factor
            weighted = cotangent * block
            left, right = self.tuned_indicators[rows], self.tuned_indicators[columns]
            mismatches = weighted.sum(axis=1) @ left
            mismatches += np.einsum("ij,ij->j", 1 - 2 * left, weighted @ right)
            return pull_back_inner(cotangent), mismatches

        return block * factor, pull_back

    def compute_gradient(self, tile_gradients: Iterable[Any]) -> Array:
        mismatches = np.zeros(self.tuned_indicators.shape[1])

        def iter_inner_gradients() -> Iterable[Any]:
            for inner_gradient, tile_mismatches in tile_gradients:
                np.add(mismatches, tile_mismatches, out=mismatches)
                yield inner_gradient

        gradient = self.inner.compute_gradient(iter_inner_gradients())
        return np.append(gradient, mismatches / self.tuned_scales)
