"""scikit-learn's ``WhiteKernel`` as a term of a ridge fit's kernel."""

from typing import Any, NamedTuple

import numpy as np
from sklearn.gaussian_process import kernels as sk

from .._data.parameters import check_number
from .._typing import Array
from .algebra import Constant, Product, Sum
from .parameters import DEFAULT_BOUNDS

# The resolution of the alphas that stand for a range of noise levels.
_ALPHAS_PER_DECADE = 8


class WhiteNoise(NamedTuple):
    """A noise variance in the units of the kernel, which is what alpha is.

    Attributes
    ----------
    level : float
        The ``noise_level``, multiplied by any constant factors.
    bounds : ndarray of shape (2,), or None
        Its range, likewise; None for scikit-learn's default range.
    """

    level: float
    bounds: Array | None

    def make_alpha_grid(self) -> Array | None:
        """Return alphas that cover ``bounds``, or None if any alpha is allowed."""
        if self.bounds is None:
            return None
        lower, upper = self.bounds
        if lower == upper:
            return self.bounds[:1]
        if not 0 < lower < upper < np.inf:
            raise ValueError(
                "The noise_level_bounds of WhiteKernel must be positive, finite and "
                f"ascending; got ({lower:g}, {upper:g})."
            )
        n_steps = int(np.ceil(_ALPHAS_PER_DECADE * np.log10(upper / lower)))
        return np.geomspace(lower, upper, n_steps + 1)


def split_white_noise(kernel: Any) -> tuple[Any, WhiteNoise | None]:
    """Return a ``kernel`` parameter without its ``WhiteKernel`` term, and that term.

    The term may be in a sum, under constant factors. Any other use of it is not
    constant noise, and stays in the kernel.
    """
    signal, noises = _split_terms(kernel, 1.0)
    if not noises:
        return kernel, None
    if signal is None or len(noises) > 1:
        raise ValueError(
            "kernel must have one WhiteKernel term at most, and another term for the "
            f"signal; got {kernel!r}."
        )
    return signal, noises[0]


def check_no_white_noise(kernel: Any, loss: Any) -> None:
    """Raise if ``kernel`` has a ``WhiteKernel`` term, which ``loss`` would ignore."""
    if split_white_noise(kernel)[1] is not None:
        raise ValueError(
            f"A WhiteKernel is Gaussian noise, which loss={loss!r} does not model. "
            "Omit it from kernel."
        )


def _split_terms(kernel: Any, factor: float) -> tuple[Any, list[WhiteNoise]]:
    """Return the signal in ``kernel``, or None, and its noise times ``factor``."""
    kernel_type = type(kernel)
    if kernel_type is sk.WhiteKernel:
        return None, [_convert_white_kernel(kernel, factor)]
    if kernel_type in (Sum, sk.Sum):
        k1, k1_noises = _split_terms(kernel.k1, factor)
        k2, k2_noises = _split_terms(kernel.k2, factor)
        if not (noises := k1_noises + k2_noises):
            return kernel, []
        if k1 is None or k2 is None:
            return k2 if k1 is None else k1, noises
        return kernel_type(k1, k2), noises
    if kernel_type in (Product, sk.Product):
        for constant, other in (kernel.k1, kernel.k2), (kernel.k2, kernel.k1):
            if type(constant) not in (Constant, sk.ConstantKernel):
                continue
            value = check_number(constant.constant_value, "constant_value", zero=True)
            signal, noises = _split_terms(other, factor * value)
            if noises:
                operands = (
                    (constant, signal) if other is kernel.k2 else (signal, constant)
                )
                return None if signal is None else kernel_type(*operands), noises
    return kernel, []


def _convert_white_kernel(kernel: sk.WhiteKernel, factor: float) -> WhiteNoise:
    level = check_number(kernel.noise_level, "noise_level", zero=True)
    specification = kernel.hyperparameter_noise_level
    bounds = np.full(2, level) if specification.fixed else specification.bounds[0]
    is_default = np.array_equal(bounds, DEFAULT_BOUNDS)
    return WhiteNoise(factor * level, None if is_default else factor * bounds)
