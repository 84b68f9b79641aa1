"""The methods that both ridge estimators offer on a fitted `RidgeModel`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, ClassVar, cast

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import ndtri
from sklearn.base import MultiOutputMixin
from sklearn.utils import Tags, check_random_state

from .._data.dataset import Dataset
from .._data.distributed_dataset import check_regression_dataset
from .._data.lazy import STREAMING_MIN_SAMPLES, materialize
from .._data.noise_variance import check_noise_variance
from .._data.parameters import check_choice, check_count, check_number
from .._data.precomputed import check_gram_fingerprint
from .._data.trend import TrendSpec
from .._migrations.ridge import migrate_ridge_v1_to_v2, migrate_ridge_v2_to_v3
from .._planning.kernel import index_gram_matrix
from .._planning.ridge import RidgeSettings
from .._runtime import backend
from .._runtime.devices import UnsupportedDeviceError
from .._runtime.distributed import is_dask
from .._runtime.threads import execution_context
from .._typing import Array, Samples
from ..function import RKHSFunction
from ..kernels.columns import resolve_trend_columns
from ..kernels.resolve import KernelSpec, is_auto, is_precomputed
from ..kernels.white_noise import split_white_noise
from ..models.imputation import Queries, pool_covariance, pool_means, pool_widths
from ..models.posterior import RidgePosterior
from ..models.ridge import KernelRidgeModel, PrecomputedRidgeModel
from ..solvers.ridge.registry import SOLVER_NAMES
from .attributes import LinearCoefMixin
from .dispatch import dispatch_on_model_device, dispatch_prediction, is_meta_inference
from .ridge_likelihood import MarginalLikelihoodMixin
from .scoring import RegressorScoreMixin

_DEFAULT_COVERAGE = 0.95


class BaseRidge(
    LinearCoefMixin, MultiOutputMixin, RegressorScoreMixin, MarginalLikelihoodMixin
):
    """Kernel ridge regression, read as a Gaussian process with a fitted amplitude."""

    fit_intercept: bool
    trend: Any
    solver: str
    tol: float
    noise_std_: Any

    _migrations: ClassVar = {1: migrate_ridge_v1_to_v2, 2: migrate_ridge_v2_to_v3}

    @dispatch_prediction
    def predict(
        self,
        X: Any,
        return_std: bool = False,
        return_cov: bool = False,
        return_interval: bool = False,
        coverage: float = _DEFAULT_COVERAGE,
        *,
        noise_variance: ArrayLike | None = None,
        return_mean_grad: bool = False,
        return_std_grad: bool = False,
    ) -> Any:
        """Predict y, with at most one measure of the predictive uncertainty.

        The first call that asks for one factorizes the Gram matrix in float64.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            The samples; for ``"precomputed"``, their kernel values with the
            training samples.
        return_std : bool, default=False
            Whether to return the posterior standard deviation, without noise.
        return_cov : bool, default=False
            Whether to return the posterior covariance between the samples.
        return_interval : bool, default=False
            Whether to return a prediction interval for a new y. It is conformal,
            calibrated on leave-one-out residuals, so the noise need not be Gaussian.
        coverage : float, default=0.95
            The fraction of new values that the intervals should contain.
        noise_variance : float or array-like of shape (n_samples,), default=None
            For ``return_interval``, the known variance of each new y, which adds to
            the fitted noise. It may have a column for each target.
        return_mean_grad : bool, default=False
            Whether to return the gradient of the mean with respect to X, as in
            scikit-optimize. It is NaN in categorical columns.
        return_std_grad : bool, default=False
            Whether to return that of the standard deviation. It needs ``return_std``.

        Returns
        -------
        mean : ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions: f(x) plus the intercept and the trend.
        std : ndarray of shape (n_samples,) or (n_samples, n_targets)
            Only if ``return_std``.
        cov : ndarray of shape (n_samples, n_samples[, n_targets])
            Only if ``return_cov``.
        interval : ndarray of shape (n_samples, 2) or (n_samples, n_targets, 2)
            The lower and upper bounds. Only if ``return_interval``.
        mean_grad, std_grad : ndarray of shape (n_samples, n_features[, n_targets])
            Only if requested. For a single sample the first axis is dropped, as
            scikit-optimize expects.

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from skrkhs import RepresenterRidge
        >>> X, y = load_diabetes(return_X_y=True)
        >>> model = RepresenterRidge().fit(X[1:], y[1:])
        >>> _, ((lower, upper),) = model.predict(X[:1], return_interval=True)
        >>> bool(lower < y[0] < upper)
        True
        """
        n_requested = bool(return_std) + bool(return_cov) + bool(return_interval)
        if n_requested > 1:
            raise ValueError(
                "Ask for at most one of return_std, return_cov and return_interval; "
                f"got {return_std=}, {return_cov=} and {return_interval=}."
            )
        if coverage != _DEFAULT_COVERAGE and not return_interval:
            raise ValueError(
                f"coverage is only for return_interval=True; got {coverage=} alone."
            )
        if noise_variance is not None and not return_interval:
            raise ValueError(
                "noise_variance is only for return_interval=True; got "
                f"{return_interval=}."
            )
        if return_interval and check_number(coverage, "coverage") >= 1:
            raise ValueError(f"coverage must be between 0 and 1; got {coverage!r}.")
        if return_std_grad and not return_std:
            raise ValueError(
                f"return_std_grad=True needs return_std=True; got {return_std=}."
            )
        if return_mean_grad or return_std_grad:
            if return_cov or return_interval:
                raise ValueError(
                    "return_mean_grad=True can be combined only with return_std; got "
                    f"{return_cov=} and {return_interval=}."
                )
            return self._predict_gradients(
                X, return_std, return_mean_grad, return_std_grad
            )
        queries = self._check_queries(X)
        match_shape = self._model.match_target_shape
        if not n_requested:
            return match_shape(queries.evaluate_function(self._predict_raw))
        if return_cov:
            mean, covariance = self._predict_covariance(queries)
            return match_shape(mean), match_shape(covariance)

        mean, width = self._predict_width(queries, None if return_std else coverage)
        if noise_variance is not None:
            width = self._add_known_noise(width, noise_variance, coverage)
        mean, width = match_shape(mean), match_shape(width)
        if return_interval:
            offsets = width[..., None] * np.array([-1.0, 1.0])
            return mean, mean[..., None] + backend.move_like(offsets, mean)
        return mean, width

    @dispatch_prediction
    def predict_noise_std(self, X: Any) -> Array:
        """Predict the standard deviation of the noise, in the units of y.

        It is ``noise_std_`` everywhere, unless the ``noise_model`` of
        :class:`RepresenterRidgeCV`, or ``kernel="auto"`` in :class:`RepresenterRidge`,
        lets it vary. Then that is its root mean square.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            As in `predict`.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            The standard deviations at unit weight, without any ``noise_variance``.

        Examples
        --------
        >>> import numpy as np
        >>> from skrkhs import RepresenterRidgeCV
        >>> x = np.linspace(0, 1, 200)
        >>> y = np.random.default_rng(0).normal(scale=0.1 + x)
        >>> model = RepresenterRidgeCV().fit(x[:, None], y)
        >>> low, high = model.predict_noise_std([[0.1], [0.9]])
        >>> bool(high > 2 * low)
        True
        """
        queries, model = self._check_queries(X), self._model

        def predict_scales(samples: Samples) -> Array:
            mean = self._predict_raw(samples)
            if model.noise_model == "homoscedastic" or is_meta_inference.get():
                return np.ones(mean.shape)
            with self._use_posterior("predict_noise_std", mean.shape[0]) as posterior:
                return posterior.compute_noise_scales(samples, mean)

        scales = model.match_target_shape(queries.evaluate_function(predict_scales))
        return scales * backend.to_numpy(self.noise_std_)

    def _predict_gradients(
        self, X: Any, return_std: bool, return_mean_grad: bool, return_std_grad: bool
    ) -> tuple[Array, ...]:
        """Return the mean, and the requested ones of the std and the two gradients."""
        purpose = "return_mean_grad" if return_mean_grad else "return_std_grad"
        model = self._get_kernel_model(purpose)
        if self._device:
            raise UnsupportedDeviceError(purpose, self._device)
        if is_meta_inference.get():
            raise ValueError(
                f"{purpose}=True needs X in memory, and X is a Dask collection. Pass "
                "X.compute()."
            )
        queries = self._check_queries(X)
        if queries.columns:
            raise ValueError(
                f"{purpose}=True cannot impute the NaN in columns {queries.columns} of "
                "X, which were complete in fit. Fill them first."
            )
        samples = materialize(queries.X)
        n_queries = samples.shape[0]
        values, gradients = [self._predict_raw(samples)], []
        if return_mean_grad:
            with execution_context(self.verbose, n_queries * model.n_terms):
                gradients.append(model.predict_gradient(samples))
        if return_std:
            with self._use_posterior("return_std", n_queries) as posterior:
                values.append(std := posterior.compute_std(samples))
                if return_std_grad:
                    gradients.append(posterior.compute_std_gradient(samples, std))
        if n_queries == 1:
            gradients = [gradient[0] for gradient in gradients]
        return tuple(map(model.match_target_shape, values + gradients))

    def _predict_width(
        self, queries: Queries, coverage: float | None
    ) -> tuple[Array, Array]:
        """Return the mean, and the interval's half-width or, for None, the std."""
        n_queries = queries.X.shape[0]
        with self._use_posterior("Predictive uncertainty", n_queries) as posterior:

            def predict_pair(samples: Samples) -> tuple[Array, Array]:
                mean = self._predict_raw(samples)
                if is_meta_inference.get():
                    return mean, mean
                if coverage is None:
                    return mean, posterior.compute_std(samples)
                return mean, posterior.compute_half_width(samples, mean, coverage)

            if not queries.columns:
                return predict_pair(queries.X)
            n_stds = 1.0 if coverage is None else ndtri((1 + coverage) / 2)
            pairs = queries.evaluate_function(
                lambda samples: np.stack(predict_pair(samples), axis=-1),
                partial(pool_widths, n_stds=n_stds),
            )
        return pairs[..., 0], pairs[..., 1]

    def _add_known_noise(
        self, half_width: Array, noise_variance: Any, coverage: float
    ) -> Array:
        """Return the half-width of an interval that also covers ``noise_variance``."""
        if is_meta_inference.get():
            if np.ndim(noise_variance):
                raise ValueError(
                    "An array of noise_variance needs all samples together, and X is "
                    "a Dask collection. Pass X.compute()."
                )
            return half_width
        variances = check_noise_variance(noise_variance, half_width.shape)
        with self._use_posterior("return_interval", len(variances)) as posterior:
            noise_width = posterior.compute_noise_half_width(variances, coverage)
        return np.sqrt(half_width**2 + noise_width**2)

    def _predict_covariance(self, queries: Queries) -> tuple[Array, Array]:
        if is_meta_inference.get():
            raise ValueError(
                "return_cov=True needs all samples together, and X is a Dask "
                "collection. Pass X.compute()."
            )
        samples, indices = queries.expand_samples()
        mean = self._predict_raw(samples)
        with self._use_posterior("Predictive uncertainty", mean.shape[0]) as posterior:
            self._check_covariance_memory(mean.shape[0], n_matrices=2 * mean.shape[1])
            covariance = posterior.compute_covariance(samples)
        if not queries.columns:
            return mean, covariance
        return pool_means(mean[indices]), pool_covariance(covariance, mean, indices)

    @dispatch_on_model_device
    def sample_y(self, X: Any, n_samples: int = 1, random_state: Any = None) -> Array:
        """Draw functions from the posterior, without noise, and evaluate them at X.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_queries, n_features)
            The query points.
        n_samples : int, default=1
            The number of draws.
        random_state : int, RandomState or None, default=None
            The seed.

        Returns
        -------
        ndarray of shape (n_queries, n_samples) or (n_queries, n_targets, n_samples)
            The draws.

        Examples
        --------
        >>> from skrkhs import RepresenterRidge
        >>> model = RepresenterRidge().fit([[0], [1], [2]], [1.0, 3.0, 2.0])
        >>> model.sample_y([[0.5], [1.5]], n_samples=4, random_state=0).shape
        (2, 4)
        """
        n_draws = check_count(n_samples, "n_samples")
        rng = check_random_state(random_state)
        queries = self._check_queries(X)
        samples, indices = queries.expand_samples()
        samples = materialize(samples)
        mean = self._predict_raw(samples)
        with self._use_posterior("sample_y", mean.shape[0]) as posterior:
            self._check_covariance_memory(mean.shape[0], n_matrices=4)
            draws = posterior.draw_deviations(samples, n_draws, rng)
        draws += mean[..., None]
        if queries.columns:  # each draw also has its own imputations
            choices = rng.randint(indices.shape[1], size=(len(indices), n_draws))
            rows = np.take_along_axis(indices, choices, axis=1)
            draws = np.take_along_axis(draws, rows[:, None], axis=0)
        return draws if self._model.training.y.ndim == 2 else draws[:, 0, :]

    @dispatch_on_model_device
    def loo_predict(
        self, X: Any = None, y: Any = None, sample_weight: Any = None
    ) -> Array:
        """Return the leave-one-out prediction of each training sample.

        A sample is left out together with its duplicates. The kernel, alpha and any
        landmarks stay as they are.

        Parameters
        ----------
        X, y, sample_weight : as in `fit`, default=None
            Only for a model that does not store its samples. For ``"precomputed"``,
            X alone: the training Gram matrix. For a landmark fit to over 20,000
            samples: the training data, or a subset in which each sample has all its
            duplicates.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_targets)
            The predictions, in the order of the training samples.

        Examples
        --------
        >>> from skrkhs import RepresenterRidge
        >>> model = RepresenterRidge(0, kernel="linear")
        >>> model.fit([[0], [1], [2]], [0.0, 1.0, 4.0]).loo_predict().round(6)
        array([-2.,  2.,  2.])
        """
        if isinstance(fitted := getattr(self, "_model", None), PrecomputedRidgeModel):
            if X is None or y is not None or sample_weight is not None:
                raise ValueError(
                    "With kernel='precomputed', the model stores y and sample_weight "
                    "but not the Gram matrix. Pass that alone, as in loo_predict(X)."
                )
            model, X = self._attach_gram_matrix(fitted, X), None
        else:
            model = self._get_kernel_model("loo_predict")
        if model.has_all_samples:
            if not (X is None and y is None and sample_weight is None):
                raise ValueError(
                    "This model stores its training samples, so call loo_predict() "
                    "without X, y and sample_weight."
                )
            with execution_context(self.verbose, model.training.n_samples**2):
                posterior = model.get_posterior(self._get_budget)
                posterior.check_samples_removable()
                predictions = posterior.predict_leave_one_out(model.predict)
        else:
            if X is None or y is None:
                raise ValueError(
                    f"With {model.n_landmarks} landmarks and over "
                    f"{STREAMING_MIN_SAMPLES:,} training samples, the model stores "
                    "only a subsample. Pass the training data or a subset, as in "
                    "loo_predict(X, y)."
                )
            dataset = self._check_batch(self._check_new_samples(X), y, sample_weight)
            with execution_context(self.verbose):
                posterior = model.build_posterior(dataset, self._get_budget())
                predictions = posterior.predict_leave_one_out(model.predict)
        return model.match_target_shape(predictions)

    @property
    def function_(self) -> RKHSFunction:
        """The function f, without the intercept and the trend."""
        space = self._get_space("function_", AttributeError)
        model = cast(KernelRidgeModel, self._model)
        shape = model.training.y.shape[1:]
        return RKHSFunction.from_terms(space, [model.expansion], shape)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.array_api_support = self.trend is None and not is_precomputed(self.kernel)
        return tags

    def _check_settings(
        self,
        X: Any,
        dataset: Dataset,
        alphas: Array | None,
        landmarks: int | Samples | None,
        random_state: Any,
    ) -> RidgeSettings:
        """Validate the parameters that both ridge estimators have."""
        check_choice(self.solver, "solver", SOLVER_NAMES)
        check_choice(self.fit_intercept, "fit_intercept", (True, False))
        if self.trend is not None and is_precomputed(self.kernel):
            raise ValueError(
                f"trend={self.trend!r} needs the columns of X, which "
                "kernel='precomputed' does not give."
            )
        trend_columns = resolve_trend_columns(self.trend, X, dataset.X)
        return RidgeSettings(
            alphas=alphas,
            trend=TrendSpec(bool(self.fit_intercept), trend_columns),
            landmarks=landmarks,
            solver=self.solver,
            tol=check_number(self.tol, "tol", zero=True),
            is_auto_kernel=is_auto(self.kernel),
            use_cluster=is_dask(X),
            budget=self._get_budget(),
            random_state=random_state,
        )

    def _get_kernel_spec(self) -> KernelSpec:
        spec = super()._get_kernel_spec()
        kernel, noise = split_white_noise(spec.kernel)
        return spec if noise is None else spec._replace(kernel=kernel)

    def _get_trend_columns(self) -> set[int]:
        return set(self._model.trend.spec.columns)

    def _check_batch(self, samples: Samples, y: Any, sample_weight: Any) -> Dataset:
        """Validate the targets and weights of further samples against the model."""
        batch = check_regression_dataset(samples, y, sample_weight).gather()
        if batch.n_targets != (n_targets := len(self._model.alphas)):
            raise ValueError(
                f"y has {batch.n_targets} targets, but the model has {n_targets}."
            )
        return batch

    def _attach_gram_matrix(
        self, model: PrecomputedRidgeModel, X: Any
    ) -> KernelRidgeModel:
        """Validate the training Gram matrix X, and return ``model`` with it."""
        training = model.training
        matrix = Dataset(self._check_new_samples(X), training.y, training.sample_weight)
        dataset, kernel = index_gram_matrix(X, matrix, merge_duplicates=True)
        if (fingerprint := model.gram_fingerprint) is not None:
            check_gram_fingerprint(kernel.gram, fingerprint, kernel.machine_epsilon)
        return model.attach_kernel(dataset, kernel)

    def _get_kernel_model(self, purpose: str) -> KernelRidgeModel:
        """Return the fitted model, or raise if it has only a precomputed matrix."""
        if not isinstance(model := getattr(self, "_model", None), KernelRidgeModel):
            self._check_kernel_function(purpose)  # raises
        return cast(KernelRidgeModel, model)

    @contextmanager
    def _use_posterior(
        self, purpose: str, n_queries: int = 0
    ) -> Iterator[RidgePosterior]:
        """Enter an execution context that suits the work, and yield the posterior."""
        model = self._get_kernel_model(purpose)
        n_samples = model.training.n_samples
        if not (n_queries and model.has_posterior):
            n_queries = n_samples
        with execution_context(self.verbose, n_samples * n_queries):
            yield model.get_posterior(self._get_budget)

    def _check_covariance_memory(self, n_queries: int, n_matrices: int) -> None:
        n_columns = (n_matrices + 1) * n_queries + self._model.n_terms
        self._get_budget().check_fits(
            8 * n_queries * n_columns,
            f"A covariance between {n_queries:,} samples",
            "pass fewer samples, or use return_std",
        )
