"""The kernels for the string names that ``KernelRidge`` accepts."""

from numbers import Real

import numpy as np
from sklearn.metrics.pairwise import kernel_metrics
from sklearn.utils import check_scalar

from .._data.parameters import check_number
from .algebra import Constant
from .base import Kernel
from .foreign import Named
from .gaussian import Gaussian
from .inner_product import Linear, Polynomial
from .laplacian import Laplacian


def make_named_kernel(
    name: str,
    n_features: int,
    gamma: float | None,
    degree: float | None,
    coef0: float | None,
) -> Kernel:
    """Return the kernel with a given name, as a built-in class if there is one."""
    if name not in kernel_metrics():
        raise ValueError(
            f"Unknown kernel {name!r}. Pass a kernel object, a callable, 'auto', "
            f"'precomputed', or one of {sorted(kernel_metrics())}."
        )
    if gamma is None:
        gamma = 1.0 if name == "chi2" else 1 / n_features
    gamma = check_number(gamma, "gamma", zero=True)
    degree = check_number(3 if degree is None else degree, "degree", zero=True)
    coef0 = 1 if coef0 is None else check_scalar(coef0, "coef0", Real)
    match name:
        case "linear":
            return Linear(coef0=0)
        case "cosine":
            return Linear(coef0=0).normalized()
        case "rbf":
            return Gaussian((2 * gamma) ** -0.5 if gamma else np.inf)
        case "laplacian":
            return Laplacian(1 / gamma if gamma else np.inf)
        case "poly" | "polynomial":
            if degree == 0:
                return Constant(1.0)
            if degree.is_integer() and coef0 >= 0:
                return Polynomial(int(degree), gamma, coef0)
            return Named(name, {"gamma": gamma, "degree": degree, "coef0": coef0})
        case "sigmoid":
            return Named(name, {"gamma": gamma, "coef0": coef0})
        case "chi2":
            return Named(name, {"gamma": gamma})
    return Named(name, {})
