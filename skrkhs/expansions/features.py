"""Linear combinations of the features of a finite-dimensional kernel."""

from functools import lru_cache
from typing import cast

import numpy as np
from scipy import sparse

from .._runtime import backend
from .._typing import Array, Samples
from ..kernels.base import Kernel
from ..kernels.capabilities import FiniteFeatures
from .base import Expansion
from .kernel import KernelExpansion


class FeatureExpansion(Expansion):
    """f(x) = Σⱼ βⱼ zⱼ(x), for the kernel's features zⱼ and the rows βⱼ of ``coef``.

    The kernel must have the `FiniteFeatures` capability.
    """

    dual: KernelExpansion | None

    def __init__(
        self, kernel: Kernel, coef: Array, dual: KernelExpansion | None = None
    ) -> None:
        super().__init__(kernel, coef)
        self.dual = dual

    def combine_outputs(self, W: Array) -> FeatureExpansion:
        dual = None if self.dual is None else self.dual.combine_outputs(W)
        return FeatureExpansion(self.kernel, self.coef @ W, dual)

    def _compute_features(self, X: Samples) -> Array:
        inputs = self.kernel.prepare_inputs(X)
        return cast("FiniteFeatures", self.kernel).compute_features(inputs)

    def fill_values(self, X: Samples, out: Array) -> None:
        out[...] = backend.dot(self._compute_features(X), self.coef)

    def _add_gradient(self, X: Samples, out: Array) -> None:
        inputs = self.kernel.prepare_inputs(X)
        kernel = cast("FiniteFeatures", self.kernel)
        for output, coef in enumerate(self.coef.T):
            cotangent = np.tile(coef, (len(inputs), 1))
            out[:, :, output] += kernel.compute_feature_vjp(inputs, cotangent)


@lru_cache(maxsize=4)
def _get_identity(order: int) -> Samples:
    """Return a shared sparse identity, since building one dominates a small fit."""
    return sparse.eye_array(order, format="csr")


class Features(FeatureExpansion):
    """The kernel's feature map z itself: the expansion with identity coefficients."""

    def __init__(self, kernel: Kernel, n_components: int) -> None:
        super().__init__(kernel, _get_identity(n_components))

    def combine_outputs(self, W: Array) -> FeatureExpansion:
        return FeatureExpansion(self.kernel, W)

    def fill_values(self, X: Samples, out: Array) -> None:
        out[...] = self._compute_features(X)
