"""Kernel regression under robust, quantile and count losses."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike

from .._data.column_statistics import (
    compute_median_magnitude,
    compute_weighted_quantile,
)
from .._migrations.convex import migrate_regressor_v2_to_v3
from .._persistence import set_module
from .._planning.amplitude import QuadraticApproximation
from .._runtime.threads import execution_context
from .._typing import Array
from ..kernels.automatic import (
    DEFAULT_AMPLITUDE,
    KernelFactory,
    make_prediction_kernel,
    make_quantile_kernel,
)
from ..kernels.resolve import is_auto
from ..models.convex_fitting import DELTA_PER_MEDIAN_RESIDUAL, fit_regressor
from ..solvers.convex import losses
from .base import fit_method
from .regressor_base import BaseRegressor, check_dataset


@set_module("skrkhs")
class RepresenterRegressor(BaseRegressor):
    """Kernel regression under a convex loss other than the squared error.

    It minimizes Σᵢ wᵢ loss(yᵢ, f(xᵢ) + b) + alpha ‖f‖² over the kernel's space. By
    the representer theorem the solution is f = Σᵢ cᵢ k(·, xᵢ).

    Parameters
    ----------
    alpha : float, default=1.0
        The penalty. ``SVR``'s C is 1 / (2 alpha).
    loss : str or object, default="huber"
        ``"huber"``, ``"quantile"``, ``"epsilon_insensitive"`` or ``"poisson"``,
        whose prediction is exp(f + b). Or a smooth convex loss of your own, with
        the methods ``value``, ``slope`` and ``curvature`` of ``(y, score)``.
    delta : "auto" or float, default="auto"
        For ``"huber"``, the residual beyond which the loss is linear. ``"auto"``
        is 1.345 robust standard deviations of the fit's own residuals.
    quantile : float, default=0.5
        For ``"quantile"``, the fraction of y that should lie below the prediction.
    epsilon : "auto" or float, default="auto"
        For ``"epsilon_insensitive"``, the largest absolute residual with zero loss.
        With ``kernel="auto"``, ``"auto"`` is 0.1 times the median of the nonzero
        absolute deviations of y from its median. With any other kernel it is 0.1, as
        in ``SVR``.
    max_norm : float, default=None
        If given, the loss is minimized subject to ‖f‖ ≤ ``max_norm``, with no penalty.
    tol : float, default=1e-4
        The duality gap that ends the fit, relative to the objective.
    max_iter : int, default=5000
        The maximum number of iterations of one penalized fit.
    kernel, gamma, degree, coef0, kernel_params, fit_intercept
        As in :class:`RepresenterRidge`. ``"auto"`` suits the units of y too.
    categorical_features, n_components, max_memory, random_state, verbose
        As in :class:`RepresenterRidge`.

    Attributes
    ----------
    dual_coef_ : ndarray of shape (n_centers,)
        The coefficients c, one for each sample of ``X_fit_``.
    X_fit_ : ndarray or sparse matrix of shape (n_centers, n_features)
        The unique training samples that have a coefficient, or the landmarks.
    alpha_ : float
        The penalty; with ``max_norm``, the one that gives the same fit.
    delta_ : float or None
        For ``"huber"``, the delta that was used.
    epsilon_ : float or None
        For ``"epsilon_insensitive"``, the epsilon that was used.
    dual_gap_ : float
        The relative duality gap that was reached.
    n_iter_ : int
        The number of iterations.
    intercept_, coef_, function_, kernel_, n_features_in_, feature_names_in_
        As in :class:`RepresenterRidge`.

    Examples
    --------
    >>> import numpy as np
    >>> from skrkhs import RepresenterRegressor
    >>> X = np.linspace(0, 6, 60)[:, None]
    >>> y = np.sin(X[:, 0])
    >>> y[15] = 1e6
    >>> RepresenterRegressor().fit(X, y).predict(X[[15]]).round(1)
    array([1.])
    """

    _migrations: ClassVar = {2: migrate_regressor_v2_to_v3}

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        loss: Any = "huber",
        delta: float | str = "auto",
        quantile: float = 0.5,
        epsilon: float | str = "auto",
        max_norm: float | None = None,
        kernel: Any = "auto",
        gamma: float | str | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        categorical_features: Any = "from_dtype",
        fit_intercept: bool = True,
        n_components: Any = None,
        tol: float = 1e-4,
        max_iter: int = 5000,
        max_memory: float | None = None,
        random_state: Any = 0,
        verbose: int = 0,
    ) -> None:
        self.alpha = alpha
        self.loss = loss
        self.delta = delta
        self.quantile = quantile
        self.epsilon = epsilon
        self.max_norm = max_norm
        self.kernel = kernel
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.categorical_features = categorical_features
        self.fit_intercept = fit_intercept
        self.n_components = n_components
        self.tol = tol
        self.max_iter = max_iter
        self.max_memory = max_memory
        self.random_state = random_state
        self.verbose = verbose

    @fit_method
    def fit(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            The samples; for ``"precomputed"``, their Gram matrix.
        y : array-like of shape (n_samples,)
            The targets.
        sample_weight : float or array-like of shape (n_samples,), default=None
            Repeat counts, which need not be integers.

        Returns
        -------
        self : RepresenterRegressor
            The fitted estimator.
        """
        samples = self._check_training_samples(X)
        dataset = check_dataset(samples, y, sample_weight)
        is_weighted = dataset.sample_weight > 0
        targets, weights = dataset.y[is_weighted], dataset.sample_weight[is_weighted]
        loss = self._check_loss(self.quantile, targets, weights)
        settings = self._check_settings(loss)
        y_offset = self._compute_offset(loss, targets, weights)
        factory = _select_kernel_factory(loss, targets - y_offset, weights)
        estimate_delta = isinstance(loss, losses.Huber) and is_auto(self.delta)
        approximation = _approximate_loss(
            loss, targets, weights, y_offset, estimate_delta
        )
        with execution_context(self.verbose):
            plan = self._build_plan(X, dataset, settings, factory, approximation)
            model, loss = fit_regressor(plan, y_offset, estimate_delta)
        self._warn_if_not_converged(model)
        self._set_model(model, **self._get_loss_attributes(loss))
        return self


def _select_kernel_factory(
    loss: losses.Loss, y: Array, weights: Array
) -> KernelFactory:
    """Return the factory of a kernel under which alpha is independent of y's scale."""
    amplitude = DEFAULT_AMPLITUDE
    if isinstance(loss, losses.Poisson):
        amplitude /= np.average(y, weights=weights)  # the mean Hessian of the loss
    if isinstance(loss, losses.Pinball):  # few samples determine an extreme quantile
        amplitude *= 4 * loss.quantile * (1 - loss.quantile)
    if isinstance(loss, losses.PiecewiseLinearLoss):
        amplitude *= compute_median_magnitude(y, weights)
        return partial(make_quantile_kernel, amplitude=amplitude)
    return partial(make_prediction_kernel, amplitude=amplitude)


def _approximate_loss(
    loss: losses.Loss, y: Array, weights: Array, y_offset: float, estimate_delta: bool
) -> QuadraticApproximation:
    """Return the loss near a constant prediction. All weights must be positive."""
    if isinstance(loss, losses.Poisson):
        return QuadraticApproximation(curvature=np.average(y, weights=weights))
    if isinstance(loss, losses.Huber):
        median_residual = compute_median_magnitude(y - y_offset, weights)
        delta = DELTA_PER_MEDIAN_RESIDUAL * median_residual
        delta = delta if estimate_delta else max(delta, loss.delta)
        return QuadraticApproximation(lambda y: (y - y_offset).clip(-delta, delta))
    if not isinstance(loss, losses.PiecewiseLinearLoss):
        return QuadraticApproximation()

    # The expected curvature is the total change in slope, times the density of y.
    level, slope_change = 0.5, 2
    if isinstance(loss, losses.Pinball):
        level, slope_change = loss.quantile, 1
    bandwidth = min(level, 1 - level) / 2
    levels = level + bandwidth * np.array([-1, 0, 1])
    lower, center, upper = compute_weighted_quantile(y, weights, levels)
    width = upper - lower or compute_median_magnitude(y - center, weights)
    curvature = slope_change * 2 * bandwidth / width
    return QuadraticApproximation(lambda y: np.sign(y - center), curvature)
