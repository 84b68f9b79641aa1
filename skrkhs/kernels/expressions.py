"""Conversion of kernel expressions, scikit-learn's too, to the internal protocol."""

from collections.abc import Callable
from typing import Any

from sklearn.base import clone
from sklearn.gaussian_process import kernels as sk

from .._data.samples import get_n_features
from .._typing import Samples
from .algebra import Composite, Constant, Power, Product, Sum
from .base import Kernel, check_device_support, convert_expression
from .columns import bind_columns, has_column_selection
from .foreign import Adapted, Overridden
from .gaussian import Gaussian
from .inner_product import Linear
from .matern import Matern
from .periodic import Periodic
from .rational import RationalQuadratic

__all__ = ["check_device_support", "convert_kernel", "overrides_interface"]

#: For each scikit-learn kernel, a function that builds an equivalent one. Types must
#: match exactly, since a subclass may have changed the formula.
_EQUIVALENT_FACTORIES: dict[type, Callable[[Any], Kernel | None]] = {
    sk.RBF: lambda k: Gaussian(k.length_scale, k.length_scale_bounds),
    sk.Matern: lambda k: Matern(k.length_scale, k.nu, k.length_scale_bounds),
    sk.RationalQuadratic: lambda k: RationalQuadratic(
        k.length_scale, k.alpha, k.length_scale_bounds, k.alpha_bounds
    ),
    sk.ExpSineSquared: lambda k: Periodic(
        k.length_scale, k.periodicity, k.length_scale_bounds, k.periodicity_bounds
    ),
    sk.ConstantKernel: lambda k: Constant(k.constant_value, k.constant_value_bounds),
    sk.DotProduct: lambda k: (
        Constant(abs(k.sigma_0), k.sigma_0_bounds) ** 2 + Linear(0)
    ),
    sk.Sum: lambda k: Sum(k.k1, k.k2),
    sk.Product: lambda k: Product(k.k1, k.k2),
    sk.Exponentiation: lambda k: (
        Power(k.kernel, k.exponent) if k.exponent >= 1 and k.exponent % 1 == 0 else None
    ),
}


def convert_kernel(
    kernel: sk.Kernel, n_features: int | None, use_equivalents: bool = True
) -> Kernel:
    """Return an equal expression in which every subkernel is a `Kernel`.

    If ``use_equivalents`` is False, scikit-learn's kernels are wrapped rather than
    replaced, so that they keep their own ``theta``.
    """
    if isinstance(kernel, Kernel):
        if overrides_interface(kernel):
            return Overridden(kernel)
        return _convert_operands(kernel, n_features, use_equivalents)
    equivalent = _build_equivalent(kernel, n_features) if use_equivalents else None
    if equivalent is None:
        return Adapted(kernel)
    return convert_kernel(equivalent, n_features)


def overrides_interface(kernel: Kernel) -> bool:
    """Return whether the kernel's class overrides ``__call__`` or ``diag``."""
    cls = type(kernel)
    return cls.__call__ is not Kernel.__call__ or cls.diag is not Kernel.diag


def _build_equivalent(kernel: sk.Kernel, n_features: int | None) -> Kernel | None:
    if type(kernel) is sk.ExpSineSquared and n_features != 1:
        return None  # it then differs from Periodic, and is not positive semidefinite
    factory = _EQUIVALENT_FACTORIES.get(type(kernel))
    return None if factory is None else factory(kernel)


def _convert_operands(
    kernel: Kernel, n_features: int | None, use_equivalents: bool
) -> Kernel:
    if not isinstance(kernel, Composite):
        return kernel
    n_operand_features = kernel.count_operand_features(n_features)
    return kernel.map_operands(
        lambda operand: convert_kernel(operand, n_operand_features, use_equivalents)
    )


@convert_expression.register(Composite)
def _convert_composite(
    kernel: Composite, X: Any, samples: Samples, use_equivalents: bool = True
) -> Kernel:
    if has_column_selection(kernel):
        kernel = clone(kernel)
        bind_columns(kernel, X, samples)
    return _convert_operands(kernel, get_n_features(samples), use_equivalents)
