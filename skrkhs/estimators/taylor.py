"""Explicit features from a kernel's power series."""

from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin

from .._data.parameters import check_count
from .._migrations.features import migrate_taylor_v2_to_v3
from .._persistence import set_module
from .._planning import plan_fit
from .._planning.features import TaylorSettings, resolve_expansion_kernel
from .._typing import Array
from ..kernels import Polynomial
from ..kernels.base import Kernel
from ..kernels.expressions import convert_kernel
from ..kernels.feature_names import list_feature_names
from ..kernels.parameters import iter_subkernels
from ..kernels.resolve import KernelSpec
from ..models.features import TaylorModel, fit_taylor
from .base import fit_method
from .transformer import BaseFeatureMap

_DEFAULT_DEGREE = 2


@set_module("skrkhs")
class TaylorFeatures(BaseFeatureMap[TaylorModel]):
    """Weighted monomials z(x), for which z(x)·z(x′) is a kernel's power series.

    For a linear or polynomial kernel they are exact. For a Gaussian kernel they are
    exp(−‖u‖² / 2) uʲ / √j! over the multi-indices with abs(j) ≤ ``degree``, where
    u = (x − m) / l and m is the mean of the training samples. The truncation
    error of k(x, x) is then the probability that a Poisson variate of mean ‖u‖²
    exceeds ``degree``.

    Parameters
    ----------
    kernel : str or kernel object, default="auto"
        A Gaussian, polynomial or linear kernel, or a sum or product of them.
        ``"auto"`` is a Gaussian kernel scaled to each feature's standard deviation.
    degree : int, default=2
        The degree at which to truncate a Gaussian kernel's series, and the degree of
        ``"poly"``. A polynomial kernel object is never truncated: a degree below its
        own is an error, unless it is the default.
    verbose : int, default=0
        Whether to show progress bars.

    Attributes
    ----------
    n_components_ : int
        The number of features: C(n_features + degree, degree) for one kernel.
    kernel_ : kernel object
        The kernel that was used, with columns given by position.
    n_features_in_ : int
        The number of input features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X was a frame with string names.

    Examples
    --------
    >>> from skrkhs import TaylorFeatures
    >>> from skrkhs.kernels import Polynomial
    >>> TaylorFeatures(Polynomial(degree=2)).fit_transform([[3.0]]).round(3)
    array([[1.   , 4.243, 9.   ]])
    """

    _migrations: ClassVar = {2: migrate_taylor_v2_to_v3}

    def __init__(
        self, kernel: Any = "auto", *, degree: int = _DEFAULT_DEGREE, verbose: int = 0
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.verbose = verbose

    @fit_method
    def fit(
        self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Expand the kernel about the mean of X.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            The training samples.
        y : None
            Not used.
        sample_weight : float or array-like of shape (n_samples,), default=None
            Repeat counts, which need not be integers.

        Returns
        -------
        self : TaylorFeatures
            The fitted transformer.
        """
        dataset = self._check_dataset(X, sample_weight)
        settings = TaylorSettings(
            degree=check_count(self.degree, "degree"),
            budget=self._get_budget(),
            random_state=None,
        )
        dataset, kernel = resolve_expansion_kernel(self._get_kernel_spec(), X, dataset)
        if settings.degree != _DEFAULT_DEGREE:
            native_kernel = convert_kernel(kernel, dataset.n_features)
            _check_polynomial_degrees(native_kernel, settings.degree)
        self._set_model(fit_taylor(plan_fit(dataset, kernel, settings)))
        return self

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the monomial of each feature, such as ``"x0^2 x1"``.

        A feature is that monomial times a constant and, for a Gaussian kernel, times
        the damping factor, with the inputs centered and scaled.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The names of the inputs. By default, those seen in `fit`, or x0, x1, ...

        Returns
        -------
        ndarray of str objects
            The names, in the notation of ``PolynomialFeatures``.

        Examples
        --------
        >>> from skrkhs import TaylorFeatures
        >>> TaylorFeatures("poly").fit([[1, 2]]).get_feature_names_out(["a", "b"])
        array(['1', 'a', 'b', 'a^2', 'a b', 'b^2'], dtype=object)
        """
        inputs = OneToOneFeatureMixin.get_feature_names_out(self, input_features)
        if not self._model.has_monomial_names:
            return super().get_feature_names_out(input_features)
        series = self._model.series
        names = list_feature_names(series, list(inputs), self.n_components_)
        return np.array(names, dtype=object)

    def _get_kernel_spec(self) -> KernelSpec:
        if self.kernel in ("poly", "polynomial"):
            return KernelSpec(self.kernel, degree=self.degree)
        return KernelSpec(self.kernel)


def _check_polynomial_degrees(kernel: Kernel, degree: int) -> None:
    for subkernel in iter_subkernels(kernel):
        if isinstance(subkernel, Polynomial) and subkernel.degree > degree:
            raise ValueError(
                f"degree={degree} would truncate {subkernel!r}, whose features are "
                "exact. Lower the kernel's own degree."
            )
