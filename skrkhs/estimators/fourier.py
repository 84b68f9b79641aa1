"""Random features from a stationary kernel's spectral measure."""

from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike

from .._data.parameters import check_count
from .._migrations.features import migrate_fourier_v2_to_v3
from .._persistence import set_module
from .._planning import plan_fit
from .._planning.features import FourierSettings, resolve_expansion_kernel
from ..kernels.resolve import KernelSpec
from ..models.features import FourierModel, fit_fourier
from .base import fit_method
from .transformer import BaseFeatureMap


@set_module("skrkhs")
class FourierFeatures(BaseFeatureMap[FourierModel]):
    """Cosines and sines of random frequencies, for which E z(x)·z(x′) = k(x, x′).

    By Bochner's theorem a stationary kernel is k(0) E cos(ω·(x − x′)) for some
    distribution of ω. The frequencies are a quasi-Monte Carlo sample of it, and each
    gives a cosine and a sine. The features do not adapt to the samples, so they are
    fast to fit, but need many more components than :class:`MercerFeatures` for the
    same error.

    Parameters
    ----------
    kernel : str or kernel object, default="auto"
        A stationary kernel other than ``Wendland``, or an expression of them.
        ``"auto"`` is a Gaussian kernel scaled to each feature's standard deviation.
    n_components : int, default=100
        The number of features. Every term of a sum gets some, whatever its amplitude.
    gamma : float, default=None
        For the names ``"rbf"`` and ``"laplacian"``, as in ``KernelRidge``.
    random_state : int, RandomState or None, default=0
        The seed for the frequencies.
    verbose : int, default=0
        Whether to show progress bars.

    Attributes
    ----------
    frequencies_ : ndarray of shape (ceil(n_components / 2), n_features_in_)
        The frequencies ω.
    n_components_ : int
        The number of features.
    kernel_ : kernel object
        The kernel that was used, with columns given by position.
    n_features_in_ : int
        The number of input features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X was a frame with string names.

    Examples
    --------
    >>> import numpy as np
    >>> from skrkhs import FourierFeatures
    >>> from skrkhs.kernels import Matern
    >>> X = np.linspace(-2, 2, 50)[:, None]
    >>> Z = FourierFeatures(Matern(), n_components=2000).fit_transform(X)
    >>> bool(abs(Z @ Z.T - Matern()(X)).max() < 0.05)
    True
    """

    _migrations: ClassVar = {2: migrate_fourier_v2_to_v3}

    def __init__(
        self,
        kernel: Any = "auto",
        *,
        n_components: int = 100,
        gamma: float | None = None,
        random_state: Any = 0,
        verbose: int = 0,
    ) -> None:
        self.kernel = kernel
        self.n_components = n_components
        self.gamma = gamma
        self.random_state = random_state
        self.verbose = verbose

    @fit_method
    def fit(
        self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Draw the frequencies.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            The samples, which set ``kernel="auto"`` and the origin of the phases.
        y : None
            Not used.
        sample_weight : float or array-like of shape (n_samples,), default=None
            Repeat counts, which need not be integers.

        Returns
        -------
        self : FourierFeatures
            The fitted transformer.
        """
        dataset = self._check_dataset(X, sample_weight)
        settings = FourierSettings(
            n_components=check_count(self.n_components, "n_components"),
            budget=self._get_budget(),
            random_state=self.random_state,
        )
        dataset, kernel = resolve_expansion_kernel(self._get_kernel_spec(), X, dataset)
        self._set_model(fit_fourier(plan_fit(dataset, kernel, settings)))
        return self

    def _get_kernel_spec(self) -> KernelSpec:
        return KernelSpec(self.kernel, self.gamma)
