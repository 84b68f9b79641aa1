"""Kernel ridge regression that tunes its own alpha and kernel."""

from dataclasses import replace
from typing import Any, Self

from numpy.typing import ArrayLike
from sklearn.utils import check_random_state
lazy from sklearn.model_selection import check_cv

from .._data.dataset import Dataset
from .._data.distributed_dataset import check_regression_dataset
from .._data.frames import get_column_names
from .._data.near_duplicates import merge_near_duplicates
from .._data.noise_variance import check_training_noise_variance
from .._data.parameters import check_choice, check_n_jobs
from .._data.targets import check_alpha_grid
from .._persistence import set_module
from .._planning import plan_fit
from .._planning.kernel import resolve_kernel
from .._planning.tuning import TuningSettings
from .._runtime import backend
from .._runtime.distributed import is_dask
from .._runtime.threads import execution_context, limit_threads
from .._typing import Array
from ..kernels.automatic import make_prediction_kernel
from ..kernels.resolve import is_auto, is_precomputed
from ..kernels.summary import attach_summary
from ..kernels.white_noise import split_white_noise
from ..models.noise_profile import NOISE_MODELS
from ..models.tuned_known_noise import fit_tuned_known_noise_ridge
from ..models.tuned_ridge import fit_tuned_ridge
from ..tuning.cross_validation import list_splits
from ..tuning.ridge import TuningOptions
from .attributes import ApproximationMixin, FeatureImportanceMixin
from .base import fit_method
from .ridge_base import BaseRidge
from .splitting import SplitterRoutingMixin
from .warm_start import WarmStartMixin


@set_module("skrkhs")
class RepresenterRidgeCV(
    ApproximationMixin,
    FeatureImportanceMixin,
    SplitterRoutingMixin,
    WarmStartMixin,
    BaseRidge,
):
    """Kernel ridge regression that tunes alpha and its kernel's hyperparameters.

    It takes unscaled features, and once fitted it predicts as
    :class:`RepresenterRidge` does, with standard deviations and intervals.

    Parameters
    ----------
    alphas : float or array-like of shape (n_alphas,), default=None
        The values to choose among. By default any, down to the rounding error.
    kernel : str, kernel object or callable, default="auto"
        As in :class:`RepresenterRidge`. For ``"auto"`` the search selects the kernel's
        form too, with a length scale for each feature (ARD). A ``WhiteKernel`` term
        stands for alpha, and its bounds for ``alphas``.
    optimizer : "lbfgs" or None, default="lbfgs"
        ``"lbfgs"`` tunes the kernel's free hyperparameters along with alpha; past 1,500
        unique samples, on blocks of them. None keeps the kernel, and scores each
        alpha exactly on up to 50,000 samples.
    criterion : {"auto", "likelihood", "loo"}, default="auto"
        The restricted marginal likelihood (REML), or the leave-one-out squared error.
        ``"auto"`` is the first for a search on up to 4,000 unique samples (for binary
        targets, 1,500 evenly weighted entries), or where samples have over three
        replicates on average, or for an exact fit to over 50,000 samples; otherwise
        the second. With the default ``kernel``, ``alphas`` and ``cv``, on 4 to 1,500
        unique samples, ``"auto"`` also cross-fits the search: held-out folds weight the
        learned kernel against simple ones, and select alpha.
    cv : int, splitter or iterable of splits, default=None
        If given, these splits replace leave-one-out, and their squared error is the
        criterion.
    alpha_per_target : bool, default=False
        Whether each target gets its own alpha. The kernel is always shared.
    noise_model : {"auto", "homoscedastic", "heteroscedastic"}, default="auto"
        Whether the noise in intervals and in `predict_noise_std` may depend on the
        prediction and the features. ``"auto"`` allows it where that improves the
        leave-one-out log score. It does not change the predictions.
    n_components : "auto", None, int or array-like, default="auto"
        As in :class:`RepresenterRidge`. ``"auto"`` fits exactly up to 50,000 unique
        samples, and any number with one or two features or a kernel with fast
        products, if they fit in memory. Otherwise it fits on landmarks, and then their
        residuals exactly within small cells, where that lowers the error. If an exact
        fit to a random subset lowers it more, that is blended with the landmarks first.
    warm_start : bool, default=False
        Whether the search for the kernel starts at the previous fit's hyperparameters,
        which is faster when few samples have changed. It starts from scratch if the
        kernel has another form, and whenever the samples have doubled in number.
    n_jobs : int, default=None
        The maximum number of threads. By default, as many as BLAS may use.
    gamma, degree, coef0, kernel_params, fit_intercept, trend
        As in :class:`RepresenterRidge`.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        For ``kernel="auto"``, the names, indices or boolean mask of the numeric columns
        that hold categories. By default, those with a categorical dtype. Columns of
        strings always do, unless None rejects them.
    solver, tol, max_memory, random_state, verbose
        As in :class:`RepresenterRidge`.

    Attributes
    ----------
    alpha_ : float or ndarray of shape (n_targets,)
        The selected regularization strength.
    kernel_ : kernel object or "precomputed"
        The tuned kernel, which takes the unscaled features.
    criterion_ : {"likelihood", "loo", "cv"}
        The criterion that was used.
    best_score_ : float or ndarray of shape (n_targets,)
        Its value at ``alpha_``: the log likelihood, or minus the mean squared
        error. Unless ``alpha_per_target``, the mean over the targets. After
        cross-fitting it is corrected for the optimism of the search.
    cv_results_ : dict
        ``"alpha"``, in ascending order, and the ``"score"`` of ``kernel_`` at each.
    n_components_ : int or None
        The number of landmarks, or None for an exact fit.
    approximation_ : {"exact", "landmarks", "landmarks+cells", "landmarks+subset+cells"}
        The form of the fit. With cells, ``function_``, the trend, ``noise_std_`` and
        ``feature_importances_`` describe the whole model, and the other attributes
        its landmark model.
    dual_coef_, X_fit_, intercept_, trend_coef_, function_, solver_
        As in :class:`RepresenterRidge`.
    log_marginal_likelihood_value_ : float
        As in :class:`RepresenterRidge`.
    signal_std_, noise_std_, n_features_in_, feature_names_in_
        As in :class:`RepresenterRidge`.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's fraction of the total effects, estimated on first access.
    coef_ : ndarray of shape (n_features,) or (n_targets, n_features)
        The weight of each feature. Only for a linear kernel.

    Examples
    --------
    >>> from sklearn.datasets import make_friedman1
    >>> from skrkhs import RepresenterRidgeCV
    >>> X, y = make_friedman1(400, noise=0.5, random_state=0)
    >>> model = RepresenterRidgeCV().fit(X[:300], y[:300])
    >>> model.score(X[300:], y[300:]) > 0.98
    True
    >>> round(model.noise_std_, 1)
    0.5
    """

    def __init__(
        self,
        alphas: ArrayLike | None = None,
        *,
        kernel: Any = "auto",
        optimizer: str | None = "lbfgs",
        criterion: str = "auto",
        cv: Any = None,
        alpha_per_target: bool = False,
        noise_model: str = "auto",
        n_components: Any = "auto",
        warm_start: bool = False,
        n_jobs: int | None = None,
        gamma: float | str | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        categorical_features: Any = "from_dtype",
        fit_intercept: bool = True,
        trend: Any = None,
        solver: str = "auto",
        tol: float = 1e-10,
        max_memory: float | None = None,
        random_state: Any = 0,
        verbose: int = 0,
    ) -> None:
        self.alphas = alphas
        self.kernel = kernel
        self.optimizer = optimizer
        self.criterion = criterion
        self.cv = cv
        self.alpha_per_target = alpha_per_target
        self.noise_model = noise_model
        self.n_components = n_components
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.categorical_features = categorical_features
        self.fit_intercept = fit_intercept
        self.trend = trend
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
        groups: ArrayLike | None = None,
        *,
        noise_variance: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Tune alpha and the kernel, and fit the model on all samples.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            The training samples; for ``"precomputed"``, their Gram matrix.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : float or array-like of shape (n_samples,), default=None
            Repeat counts, which need not be integers.
        groups : array-like of shape (n_samples,), default=None
            For a ``cv`` such as :class:`~sklearn.model_selection.GroupKFold`.
        noise_variance : float or array-like of shape (n_samples,), default=None
            The known variance of each y, in its units squared, for a single target.
            ``alpha_`` and ``noise_std_`` then describe the remaining noise. The
            criterion is the likelihood, and ``cv_results_`` has only ``alpha_``.
        **params : dict
            Further metadata for ``cv``, if metadata routing is enabled.

        Returns
        -------
        self : RepresenterRidgeCV
            The fitted estimator.
        """
        samples = self._check_training_samples(X)
        dataset = check_regression_dataset(samples, y, sample_weight)
        options = self._check_options(
            X, dataset, self._get_split_params(groups, params)
        )
        settings = self._check_tuning_settings(X, dataset)
        variances = self._check_noise_variance(noise_variance, dataset)
        is_learned = settings.ridge.is_auto_kernel and options.optimize_kernel

        with limit_threads(check_n_jobs(self.n_jobs)), execution_context(self.verbose):
            dataset, kernel = self._resolve_initial_kernel(X, dataset, settings)
            if variances is None:
                if is_learned:
                    dataset = merge_near_duplicates(dataset)
                settings = replace(settings, allows_cells=self._allows_cells())
                tuned = fit_tuned_ridge(plan_fit(dataset, kernel, settings), options)
            else:
                tuned = fit_tuned_known_noise_ridge(
                    dataset, kernel, settings, options, variances
                )
        model, criterion, alpha_scores, search_state = tuned
        noise_model = self.noise_model
        if noise_model == "auto" and (
            variances is not None or is_precomputed(self.kernel)
        ):
            noise_model = "homoscedastic"
        if is_learned:
            samples = dataset.drop_zero_weights().X
            attach_summary(model.kernel, samples, get_column_names(X))
        self._set_search_state(search_state)
        self._set_model(
            replace(model, noise_model=noise_model),
            alpha_=alpha_scores.best_alpha,
            best_score_=alpha_scores.best_score,
            criterion_=criterion,
            cv_results_={"alpha": alpha_scores.grid, "score": alpha_scores.scores},
            n_components_=model.n_landmarks,
        )
        return self

    def _allows_cells(self) -> bool:
        """Return whether no parameter forbids a cell's own length scale and alpha.

        Cells are weighted by leave-one-out errors, which ``cv`` says are misleading.
        """
        has_fixed_scale = any(
            hyperparameter.fixed and hyperparameter.name.endswith("length_scale")
            for hyperparameter in getattr(self.kernel, "hyperparameters", ())
        )
        has_default_alpha_search = self.alphas is None and self.cv is None
        return has_default_alpha_search and bool(self.optimizer) and not has_fixed_scale

    def _resolve_initial_kernel(
        self, X: Any, dataset: Dataset, settings: TuningSettings
    ) -> tuple[Dataset, Any]:
        return resolve_kernel(
            self._get_kernel_spec(),
            X,
            dataset,
            make_prediction_kernel,
            holds_out=True,
            trend_columns=settings.ridge.trend.columns,
        )

    def _check_options(
        self, X: Any, dataset: Dataset, split_params: dict[str, Any]
    ) -> TuningOptions:
        check_choice(self.criterion, "criterion", ("auto", "likelihood", "loo"))
        check_choice(self.noise_model, "noise_model", NOISE_MODELS)
        check_choice(self.alpha_per_target, "alpha_per_target", (True, False))
        if self.optimizer is not None:
            check_choice(self.optimizer, "optimizer", ("lbfgs", None))
        elif self.warm_start:
            raise ValueError(
                "warm_start=True resumes the search for the kernel, and optimizer=None "
                "has none. Leave one of them out."
            )
        alpha_grid, splits = self._check_alpha_grid(), None
        if self.cv is not None:
            if self.criterion == "likelihood":
                raise ValueError(
                    f"With cv={self.cv!r} the criterion is its squared error, and "
                    "criterion='likelihood' would be ignored. Leave one of them out."
                )
            y = dataset.y[:] if is_dask(X) else backend.to_numpy(dataset.y)
            splits = list_splits(check_cv(self.cv), X, y, len(y), split_params)
        return TuningOptions(
            alpha_grid=alpha_grid,
            splits=splits,
            criterion=self.criterion,
            optimize_kernel=self.optimizer is not None,
            alpha_per_target=bool(self.alpha_per_target) and dataset.y.ndim == 2,
            warm_start=self._get_warm_start(),
        )

    def _check_alpha_grid(self) -> Array | None:
        """Return the alphas that ``alphas`` or a ``WhiteKernel`` term allows."""
        if (noise := split_white_noise(self.kernel)[1]) is None:
            return check_alpha_grid(self.alphas)
        if self.alphas is not None:
            raise ValueError(
                f"alphas={self.alphas!r} and the WhiteKernel in kernel={self.kernel!r} "
                "both specify the noise. Leave one of them out."
            )
        if self.optimizer is None:
            return check_alpha_grid(noise.level)
        return noise.make_alpha_grid()

    def _check_noise_variance(
        self, noise_variance: Any, dataset: Dataset
    ) -> Array | None:
        variances = check_training_noise_variance(noise_variance, dataset)
        if variances is not None and (self.cv is not None or self.criterion == "loo"):
            raise ValueError(
                "Only the likelihood can separate noise_variance from the remaining "
                f"noise; got cv={self.cv!r} and criterion={self.criterion!r}. Leave "
                "both at their defaults."
            )
        return variances

    def _check_tuning_settings(self, X: Any, dataset: Dataset) -> TuningSettings:
        is_auto_size = is_auto(self.n_components)
        landmarks = None if is_auto_size else self._check_landmarks(self.n_components)
        # One seed, so that the regularization path and the fit have the same landmarks.
        seed = self.random_state
        if not isinstance(seed, int):
            seed = int(check_random_state(seed).randint(2**31 - 1))
        ridge = self._check_settings(X, dataset, None, landmarks, seed)
        return TuningSettings(
            ridge=ridge,
            is_auto_size=is_auto_size and self.solver != "banded",
            budget=ridge.budget,
            random_state=seed,
        )
