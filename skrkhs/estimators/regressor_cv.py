"""Kernel regression under a convex loss that tunes its own alpha and kernel."""

from statistics import NormalDist
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.metrics import d2_pinball_score
lazy from sklearn.model_selection import check_cv

from .._data.column_statistics import (
    compute_median_magnitude,
    compute_weighted_quantile,
)
from .._data.dataset import Dataset
from .._data.parameters import check_n_jobs
from .._data.targets import check_alpha_grid
from .._persistence import set_module
from .._planning import plan_fit
from .._planning.convex_tuning import select_landmark_count, select_pilot_landmarks
from .._planning.kernel import index_gram_matrix
from .._runtime.distributed import gather_to_client
from .._runtime.threads import execution_context, limit_threads
from .._typing import Array
from ..kernels.resolve import KernelSpec, is_auto, is_precomputed
from ..kernels.white_noise import check_no_white_noise
from ..models.convex import PredictorModel, QuantilesModel
from ..models.convex_fitting import (
    DELTA_PER_MEDIAN_RESIDUAL,
    MIN_RELATIVE_DELTA,
    build_regressor_model,
)
from ..models.convex_tuning import fit_tuned_regressor
from ..solvers.convex import losses
from ..tuning.cross_validation import IndexSplits, list_splits
from ..tuning.working_response import make_log_response, make_robust_response
from .attributes import FeatureImportanceMixin
from .base import fit_method
from .kernel_tuner import KernelTuner
from .regressor_base import BaseRegressor, check_dataset
from .ridge_cv import RepresenterRidgeCV
from .splitting import SplitterRoutingMixin
from .warm_start import WarmStartMixin, copy_search_state

_RIDGE_PARAMS = (
    *KernelSpec._fields,
    "fit_intercept",
    "max_memory",
    "random_state",
    "verbose",
)
# The search starts within these fractions of the ridge's largest alpha, which is a
# thousand times the Gram matrix's largest eigenvalue.
_INITIAL_ALPHA_RANGE = np.array([1e-11, 1e-4])


@set_module("skrkhs")
class RepresenterRegressorCV(
    FeatureImportanceMixin, SplitterRoutingMixin, WarmStartMixin, BaseRegressor
):
    """Robust, quantile and count regression that tunes alpha and its kernel.

    :class:`RepresenterRidgeCV` tunes the kernel on y without its outliers or, for
    counts, on its logarithm. Then alpha minimizes the loss on held-out samples: by
    approximate leave-one-out for a smooth loss on up to 4,000 unique samples, and
    otherwise on five random folds, of which large data sets need fewer.

    Parameters
    ----------
    alphas : float or array-like of shape (n_alphas,), default=None
        The positive values to choose among. By default, any.
    loss : str or object, default="huber"
        As in :class:`RepresenterRegressor`.
    delta : "auto" or float, default="auto"
        For ``"huber"``, the residual beyond which the loss is linear. ``"auto"``
        is 1.345 robust standard deviations of the tuned ridge's residuals.
    quantile : float or array-like of shape (n_quantiles,), default=0.5
        For ``"quantile"``, the fraction of new y that should lie below the prediction.
        Each intercept is calibrated on the held-out residuals. With an increasing
        list, `predict` returns one column for each, and the columns never cross.
    epsilon, tol, max_iter
        As in :class:`RepresenterRegressor`.
    cv : int, splitter or iterable of splits, default=None
        If given, these splits select the kernel and alpha, and calibrate quantiles.
    n_components : "auto", None, int or array-like, default="auto"
        As in :class:`RepresenterRidge`. ``"auto"`` fits exactly up to 4,000 unique
        samples, if they fit in memory, and otherwise on up to 1,000 landmarks.
    kernel, optimizer, warm_start, n_jobs, gamma, degree, coef0, kernel_params
        As in :class:`RepresenterRidgeCV`.
    categorical_features, fit_intercept, max_memory, random_state, verbose
        As in :class:`RepresenterRidgeCV`.

    Attributes
    ----------
    alpha_ : float or ndarray of shape (n_quantiles,)
        The selected regularization strength.
    best_score_ : float or ndarray of shape (n_quantiles,)
        Minus the mean held-out loss at ``alpha_``.
    kernel_, n_components_, feature_importances_
        As in :class:`RepresenterRidgeCV`.
    dual_coef_, intercept_, function_
        As in :class:`RepresenterRegressor`, with one column for each of several
        quantiles.
    coef_ : ndarray of shape (n_features,) or (n_quantiles, n_features)
        The weight of each feature. Only for a linear kernel.
    X_fit_, delta_, epsilon_, dual_gap_, n_iter_, n_features_in_, feature_names_in_
        As in :class:`RepresenterRegressor`.

    Examples
    --------
    >>> import numpy as np
    >>> from skrkhs import RepresenterRegressorCV
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(0, 6, (1300, 1))
    >>> y = np.sin(X[:, 0]) + rng.normal(0, X[:, 0] / 10)
    >>> model = RepresenterRegressorCV(loss="quantile", quantile=[0.1, 0.9])
    >>> lower, upper = model.fit(X[:300], y[:300]).predict(X[300:]).T
    >>> float(np.mean((lower < y[300:]) & (y[300:] < upper)).round(1))
    0.8
    """

    def __init__(
        self,
        alphas: ArrayLike | None = None,
        *,
        loss: Any = "huber",
        delta: float | str = "auto",
        quantile: ArrayLike = 0.5,
        epsilon: float | str = "auto",
        kernel: Any = "auto",
        optimizer: str | None = "lbfgs",
        cv: Any = None,
        n_components: Any = "auto",
        warm_start: bool = False,
        n_jobs: int | None = None,
        gamma: float | str | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        categorical_features: Any = "from_dtype",
        fit_intercept: bool = True,
        tol: float = 1e-4,
        max_iter: int = 5000,
        max_memory: float | None = None,
        random_state: Any = 0,
        verbose: int = 0,
    ) -> None:
        self.alphas = alphas
        self.loss = loss
        self.delta = delta
        self.quantile = quantile
        self.epsilon = epsilon
        self.kernel = kernel
        self.optimizer = optimizer
        self.cv = cv
        self.n_components = n_components
        self.warm_start = warm_start
        self.n_jobs = n_jobs
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.categorical_features = categorical_features
        self.fit_intercept = fit_intercept
        self.tol = tol
        self.max_iter = max_iter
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
        **params: Any,
    ) -> Self:
        """Tune the kernel and alpha, and fit the model on all samples.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            The training samples; for ``"precomputed"``, their Gram matrix.
        y : array-like of shape (n_samples,)
            The targets.
        sample_weight : float or array-like of shape (n_samples,), default=None
            Repeat counts, which need not be integers.
        groups : array-like of shape (n_samples,), default=None
            For a ``cv`` such as :class:`~sklearn.model_selection.GroupKFold`.
        **params : dict
            Further metadata for ``cv``, if metadata routing is enabled.

        Returns
        -------
        self : RepresenterRegressorCV
            The fitted estimator.
        """
        samples = self._check_training_samples(X)
        dataset = check_dataset(samples, y, sample_weight).gather()
        is_weighted = dataset.sample_weight > 0
        targets, weights = dataset.y[is_weighted], dataset.sample_weight[is_weighted]
        loss_list = self._check_losses(targets, weights)
        check_no_white_noise(self.kernel, self.loss)
        alpha_grid = check_alpha_grid(self.alphas)
        if alpha_grid is not None and alpha_grid[0] == 0:
            raise ValueError(f"alphas must be positive; got {self.alphas!r}.")
        splits, split_params = None, self._get_split_params(groups, params)
        if self.cv is not None:
            cv = check_cv(self.cv)
            splits = list_splits(cv, X, dataset.y, dataset.n_samples, split_params)
        if is_precomputed(self.kernel):
            dataset, gram_kernel = index_gram_matrix(X, dataset, merge_duplicates=True)
        n_components = self.n_components
        if is_auto(n_components):
            n_unique = dataset.unique.n_unique
            n_components = select_landmark_count(n_unique, self._get_budget())
        settings = self._check_solver_settings(loss_list[0], n_components)

        with limit_threads(check_n_jobs(self.n_jobs)):
            ridge, median_residual = self._tune_kernel(
                gather_to_client(X), dataset, loss_list, splits, n_components
            )
            if self.loss == "huber" and is_auto(self.delta):
                loss_list = [losses.Huber(DELTA_PER_MEDIAN_RESIDUAL * median_residual)]
            alpha_range = _INITIAL_ALPHA_RANGE * ridge.cv_results_["alpha"][-1]
            ridge_alpha = float(np.clip(np.ravel(ridge.alpha_)[0], *alpha_range))
            mean_target = float(np.average(targets, weights=weights))
            initial_alphas = [
                _convert_alpha(ridge_alpha, loss, median_residual, mean_target)
                for loss in loss_list
            ]
            y_offset = self._compute_offset(loss_list[0], targets, weights)
            kernel = gram_kernel if is_precomputed(self.kernel) else ridge.kernel_
            with execution_context(self.verbose):
                plan = plan_fit(dataset, kernel, settings)
                scorer, held_out_losses = fit_tuned_regressor(
                    plan, loss_list, initial_alphas, alpha_grid, splits, y_offset
                )

        model: PredictorModel = build_regressor_model(scorer, loss_list[0])
        if np.ndim(self.quantile):
            model = QuantilesModel(
                kernel=model.kernel, n_features=model.n_features, scorer=scorer
            )
        self._warn_if_not_converged(model)
        self._set_model(
            model,
            **self._get_loss_attributes(loss_list[0]),
            best_score_=-held_out_losses.reshape(np.shape(self.quantile))[()],
            n_components_=ridge.n_components_,
        )
        return self

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return R² or, for a list of quantiles, their mean D² pinball score.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            The samples, as in `predict`.
        y : array-like of shape (n_samples,)
            Their true targets.
        sample_weight : array-like of shape (n_samples,), default=None
            Their weights.

        Returns
        -------
        float
            1 is perfect, and the best constant scores 0.
        """
        if not np.ndim(self.quantile):
            return super().score(X, y, sample_weight)
        y, y_pred, weights = map(gather_to_client, (y, self.predict(X), sample_weight))
        scores = [
            d2_pinball_score(y, column, sample_weight=weights, alpha=level)
            for level, column in zip(np.ravel(self.quantile), y_pred.T, strict=True)
        ]
        return float(np.mean(scores))

    def _check_losses(self, y: Array, weights: Array) -> list[losses.Loss]:
        """Return one loss for each quantile, or the only loss."""
        if not np.ndim(self.quantile):
            return [self._check_loss(self.quantile, y, weights)]
        levels = np.asarray(self.quantile).tolist()
        loss_list = [self._check_loss(level, y, weights) for level in levels]
        if not (self.loss == "quantile" and levels and (np.diff(levels) > 0).all()):
            raise ValueError(
                "A list in quantile must be non-empty and increasing, and needs "
                f"loss='quantile'; got quantile={self.quantile!r}, loss={self.loss!r}."
            )
        return loss_list

    def _tune_kernel(
        self,
        X: Any,
        dataset: Dataset,
        loss_list: list[losses.Loss],
        splits: IndexSplits | None,
        n_components: Any,
    ) -> tuple[Any, float]:
        """Return a ridge tuned on the working response, and its median residual."""
        y, weights = dataset.y, dataset.sample_weight
        params = {name: getattr(self, name) for name in _RIDGE_PARAMS}

        def fit_pilot(targets: Array) -> Array:
            landmarks = select_pilot_landmarks(dataset.unique.n_unique, n_components)
            pilot = RepresenterRidgeCV(optimizer=None, n_components=landmarks, **params)
            return np.asarray(pilot.fit(X, targets, weights).predict(X))

        if isinstance(loss_list[0], losses.Poisson):
            response, inlier_weights = make_log_response(y, weights), weights
        else:
            levels = np.array([getattr(loss, "quantile", 0.5) for loss in loss_list])
            tail_level = 0.5 + abs(levels - 0.5).max()
            response, inlier_weights = make_robust_response(
                y, weights, tail_level, fit_pilot
            )
        ridge = KernelTuner(
            optimizer=self.optimizer,
            cv=splits,
            warm_start=self.warm_start,
            alpha_per_target=response.shape[1] > 1,
            n_components=n_components,
            **params,
        )
        copy_search_state(self, ridge)
        fitted = np.asarray(ridge.fit(X, response, inlier_weights).predict(X))
        copy_search_state(ridge, self)
        residuals = abs(response - fitted)[:, 0]
        median_residual = compute_weighted_quantile(residuals, inlier_weights, 0.5)
        deviations = y - compute_weighted_quantile(y, weights, 0.5)
        min_delta = MIN_RELATIVE_DELTA * compute_median_magnitude(deviations, weights)
        return ridge, max(float(median_residual), min_delta / DELTA_PER_MEDIAN_RESIDUAL)


def _convert_alpha(
    ridge_alpha: float, loss: losses.Loss, median_residual: float, mean_target: float
) -> float:
    """Scale a ridge's alpha by half the loss's mean curvature, for Gaussian noise."""
    noise = NormalDist(0, median_residual / NormalDist().inv_cdf(0.75))
    curvature = 2.0
    if isinstance(loss, losses.Poisson):
        curvature = mean_target
    elif isinstance(loss, losses.Pinball):
        curvature = noise.pdf(noise.inv_cdf(loss.quantile))
    elif isinstance(loss, losses.EpsilonInsensitive):
        curvature = 2 * noise.pdf(0)
    return ridge_alpha * curvature / 2
