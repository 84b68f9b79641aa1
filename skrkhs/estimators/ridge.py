"""Kernel ridge regression."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.metaestimators import available_if

from .._data.dataset import Dataset
from .._data.distributed_dataset import check_regression_dataset
from .._data.missing import find_incomplete_columns
from .._data.noise_variance import check_training_noise_variance
from .._data.samples import as_dense
from .._data.targets import check_alphas
from .._data.validation import check_nonnegative_weights
from .._persistence import set_module
from .._planning import plan_fit
from .._planning.amplitude import adapt_ridge_amplitude
from .._planning.kernel import resolve_kernel
from .._planning.ridge import RidgeSettings
from .._runtime import backend
from .._runtime.devices import UnsupportedDeviceError
from .._runtime.threads import execution_context
from .._runtime.workload import declare_entry_limit
from ..kernels.automatic import make_prediction_kernel
from ..kernels.expressions import convert_kernel
from ..kernels.imputed import copy_fill_values
from ..kernels.parameters import are_kernels_equivalent
from ..kernels.resolve import is_precomputed
from ..kernels.white_noise import split_white_noise
from ..models.known_noise_fitting import fit_known_noise_ridge
from ..models.online import update_model
from ..models.ridge import KernelRidgeModel
from ..models.ridge_fitting import fit_ridge
from ..solvers.ridge.nystroem import count_landmarks
from .base import fit_method
from .ridge_base import BaseRidge


def _supports_partial_fit(estimator: RepresenterRidge) -> bool:
    if is_precomputed(estimator.kernel):
        raise AttributeError(
            "partial_fit needs the samples, which kernel='precomputed' does not give."
        )
    return True


@set_module("skrkhs")
class RepresenterRidge(BaseRidge):
    """Kernel ridge regression with an unpenalized intercept.

    It minimizes Σᵢ wᵢ (yᵢ − f(xᵢ) − b)² + alpha ‖f‖² over the kernel's reproducing
    kernel Hilbert space. By the representer theorem the solution is
    f = Σᵢ cᵢ k(·, xᵢ), which is also the posterior mean of a Gaussian process. With
    ``fit_intercept=False`` it predicts as
    :class:`~sklearn.kernel_ridge.KernelRidge` does.

    Parameters
    ----------
    alpha : float or array-like of shape (n_targets,), default=1.0
        The regularization strength. At 0 the fit is the least-squares solution of
        minimum norm.
    kernel : str, kernel object or callable, default="auto"
        One of :mod:`skrkhs.kernels` or of scikit-learn's kernel objects; a name
        that ``KernelRidge`` takes; a function of two samples; or ``"precomputed"``.
        ``"auto"`` is a Laplacian kernel scaled to each feature's standard deviation,
        with an amplitude that is lower the noisier y is.
        The ``noise_level`` of a ``WhiteKernel`` term adds to ``alpha``.
    gamma : float, "scale" or "auto", default=None
        For a kernel name, as in ``KernelRidge``; the strings as in ``SVC``.
    degree : float, default=3
        For a kernel name, as in ``KernelRidge``.
    coef0 : float, default=1
        For a kernel name, as in ``KernelRidge``.
    kernel_params : dict, default=None
        Keyword arguments for a callable kernel.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        For ``kernel="auto"``, the names, indices or boolean mask of the numeric columns
        that hold categories. By default, those with a categorical dtype. Columns of
        strings always do, unless None rejects them.
    fit_intercept : bool, default=True
        Whether to fit b.
    trend : "linear", column or list of columns, default=None
        Adds to b an unpenalized slope in every column, or in these, which are given
        as in :class:`~sklearn.compose.ColumnTransformer`.
    n_components : int or array-like of shape (n_landmarks, n_features), default=None
        Makes the Nyström approximation, which restricts f to the span of landmarks
        (inducing points): this many samples, selected by randomly pivoted Cholesky,
        or these points. By default the fit is exact; unless the solver is named or
        banded, or the kernel has fast products on a regular grid or in up to three
        dimensions, on at most 300,000 unique samples.
    solver : {"auto", "cholesky", "mixed", "cg", "primal", "banded"}, default="auto"
        ``"cholesky"`` factorizes in float64. ``"mixed"`` factorizes in float32 and
        refines in float64. ``"cg"``, preconditioned conjugate gradients, needs no
        stored Gram matrix. ``"primal"`` is for finite features and landmarks.
        ``"banded"``, a Kalman smoother, takes linear time for Matérn, Brownian and
        spline kernels on one feature. All give the same predictions; one that fails
        falls back to a more stable one.
    tol : float, default=1e-10
        The relative residual at which an iterative solver stops, unless rounding
        error stops it first. The direct solvers always reach the rounding error.
    max_memory : int, default=None
        The bytes that the solver may use; a larger fit raises at once. By default,
        three quarters of the memory, divided among parallel workers.
    random_state : int, RandomState or None, default=0
        The seed for selecting landmarks and pivots.
    verbose : int, default=0
        Whether to show progress bars.

    Attributes
    ----------
    dual_coef_ : ndarray of shape (n_centers,) or (n_centers, n_targets)
        The coefficients c, one for each sample of ``X_fit_``.
    X_fit_ : ndarray or sparse matrix of shape (n_centers, n_features)
        The training samples, or the landmarks. None for ``"precomputed"``.
    intercept_ : float or ndarray of shape (n_targets,)
        The intercept b.
    trend_coef_ : ndarray of shape (n_trend,) or (n_trend, n_targets)
        The slope in each column of ``trend``.
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The weight of each feature, with any trend. Only for a linear kernel.
    function_ : RKHSFunction
        The function f, without the intercept and the trend.
    signal_std_, noise_std_ : float or ndarray of shape (n_targets,)
        The kernel's amplitude and the noise at unit weight, in the units of y, by
        restricted maximum likelihood (REML).
    log_marginal_likelihood_value_ : float
        The value of `log_marginal_likelihood` at the fit, computed on first access.
    kernel_ : kernel object or "precomputed"
        The kernel that was used, with columns given by index and no ``WhiteKernel``.
    solver_ : str
        The solver that finished; with several alphas, at the smallest.
    n_features_in_ : int
        The number of features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X was a frame with string names.

    Examples
    --------
    >>> import numpy as np
    >>> from skrkhs import RepresenterRidge
    >>> from skrkhs.kernels import Gaussian
    >>> X = np.linspace(0, 6, 30)[:, None]
    >>> model = RepresenterRidge(alpha=1e-6, kernel=Gaussian()).fit(X, np.sin(X[:, 0]))
    >>> model.predict([[np.pi / 2]]).round(3)
    array([1.])
    """

    def __init__(
        self,
        alpha: ArrayLike = 1.0,
        *,
        kernel: Any = "auto",
        gamma: float | str | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        categorical_features: Any = "from_dtype",
        fit_intercept: bool = True,
        trend: Any = None,
        n_components: Any = None,
        solver: str = "auto",
        tol: float = 1e-10,
        max_memory: float | None = None,
        random_state: Any = 0,
        verbose: int = 0,
    ) -> None:
        self.alpha = alpha
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.categorical_features = categorical_features
        self.fit_intercept = fit_intercept
        self.trend = trend
        self.n_components = n_components
        self.solver = solver
        self.tol = tol
        self.max_memory = max_memory
        self.random_state = random_state
        self.verbose = verbose

    @fit_method
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        noise_variance: ArrayLike | None = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            The training samples; for ``"precomputed"``, their Gram matrix.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : float or array-like of shape (n_samples,), default=None
            Repeat counts, which need not be integers.
        noise_variance : float or array-like of shape (n_samples,), default=None
            The known variance of each y, in its units squared, for a single target. It
            adds to the noise that ``alpha`` stands for, so pass ``alpha=0`` if there is
            no other. Finding ``signal_std_`` then takes about 15 factorizations.

        Returns
        -------
        self : RepresenterRidge
            The fitted estimator.
        """
        return self._fit_from_scratch(X, y, sample_weight, noise_variance)

    @available_if(_supports_partial_fit)
    @fit_method
    def partial_fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Add samples to the model, which then equals one fit to all samples so far.

        ``kernel="auto"`` is derived again when the feature scales or the noise level
        drift, and an integer ``n_components`` selects new landmarks when they no longer
        cover the samples, so batches may arrive in any order. Beyond 20,000 samples a
        landmark model stores only a subsample, from which such a refit is estimated.
        Between such refits ``kernel_`` is kept, so it can differ from that of `fit`.
        ``alpha`` may change between calls. A call that fails changes nothing.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            The new samples.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            Their targets.
        sample_weight : float or array-like of shape (n_samples,), default=None
            Repeat counts, which need not be integers.

        Returns
        -------
        self : RepresenterRidge
            The fitted estimator.

        Examples
        --------
        >>> from skrkhs import RepresenterRidge
        >>> model = RepresenterRidge(0, kernel="linear").partial_fit([[0]], [1.0])
        >>> model.partial_fit([[1]], [3.0]).predict([[2]]).round(6)
        array([5.])
        """
        model_device = self._device if self.__sklearn_is_fitted__() else None
        if device := backend.get_dispatch_device(X) or model_device:
            raise UnsupportedDeviceError("partial_fit", device)
        if not self.__sklearn_is_fitted__():
            return self._fit_from_scratch(X, y, sample_weight)
        if self._model.known_noise is not None:
            raise ValueError(
                "partial_fit cannot extend a fit with noise_variance, whose weights "
                "depend on all samples. Call fit with all of them."
            )
        samples = self._check_queries(X).X
        if sample_weight is not None and _are_all_weights_zero(sample_weight):
            # Such a batch changes nothing, but its shapes must still be valid.
            self._check_batch(samples, y, np.add(sample_weight, 1))
            return self

        batch = self._check_batch(samples, y, sample_weight)
        spec = self._get_kernel_spec()
        spec.check_unused_parameters()

        def derive_kernel(dataset: Dataset) -> Any:
            nonzero = dataset.drop_zero_weights()
            incomplete = find_incomplete_columns(dataset.X)
            return spec.build_kernel(
                X, nonzero.X, nonzero.sample_weight, make_prediction_kernel, incomplete
            )

        settings = self._check_ridge_settings(X, batch)
        model = self._get_kernel_model("partial_fit")
        if isinstance(self.gamma, str) and self.gamma == "scale":
            raise ValueError(
                "gamma='scale' depends on all samples, so it would change with each "
                "call of partial_fit. Pass a number, or use kernel='auto'."
            )
        kernel = None if settings.is_auto_kernel else derive_kernel(batch)
        if kernel is not None and model.requested_kernel is not None:
            copy_fill_values(spec.kernel, model.requested_kernel, kernel)
        _check_unchanged_settings(model, settings, kernel)
        with execution_context(self.verbose):
            self._set_model(update_model(model, batch, settings, derive_kernel))
        return self

    def _fit_from_scratch(
        self, X: Any, y: Any, sample_weight: Any, noise_variance: Any = None
    ) -> Self:
        samples = self._check_training_samples(X)
        dataset = check_regression_dataset(samples, y, sample_weight)
        variances = check_training_noise_variance(noise_variance, dataset)
        settings = self._check_ridge_settings(X, dataset)
        n_centers = dataset.n_samples
        if settings.landmarks is not None:
            n_centers = count_landmarks(settings.landmarks)
        n_entries = dataset.n_samples * n_centers
        with execution_context(self.verbose, n_entries), declare_entry_limit(n_entries):
            spec = self._get_kernel_spec()
            dataset, kernel = resolve_kernel(
                spec,
                X,
                dataset,
                make_prediction_kernel,
                trend_columns=settings.trend.columns,
            )
            if variances is None:
                if settings.is_auto_kernel:
                    adapt_ridge_amplitude(kernel, dataset, settings.trend)
                model = fit_ridge(plan_fit(dataset, kernel, settings))
            else:
                model = fit_known_noise_ridge(dataset, kernel, settings, variances)
            self._set_model(model)
        return self

    def _check_ridge_settings(self, X: Any, dataset: Dataset) -> RidgeSettings:
        alphas = check_alphas(self.alpha, dataset.n_targets)
        if noise := split_white_noise(self.kernel)[1]:
            alphas += noise.level
        landmarks = self._check_landmarks(self.n_components)
        return self._check_settings(X, dataset, alphas, landmarks, self.random_state)


def _are_all_weights_zero(sample_weight: ArrayLike) -> bool:
    return not check_nonnegative_weights(np.ravel(sample_weight)).any()


def _check_unchanged_settings(
    model: KernelRidgeModel, settings: RidgeSettings, kernel: Any
) -> None:
    """Raise if a parameter differs from the first batch. No ``kernel`` is "auto"."""
    is_same_kernel = (kernel is None) == (model.requested_kernel is None)
    if is_same_kernel and kernel is not None:
        is_same_kernel = are_kernels_equivalent(
            convert_kernel(kernel, model.n_features),
            convert_kernel(model.requested_kernel, model.n_features),
        )
    landmarks = as_dense(settings.landmarks), as_dense(model.requested_landmarks)
    is_unchanged = {
        "fit_intercept": settings.trend.fit_intercept == model.trend.spec.fit_intercept,
        "trend": settings.trend.columns == model.trend.spec.columns,
        "n_components": np.array_equal(*landmarks),
        "kernel": is_same_kernel,
    }
    for name, is_same in is_unchanged.items():
        if not is_same:
            raise ValueError(
                f"{name} has changed since the first batch, and partial_fit would "
                "ignore that. Call fit to start again."
            )
