"""Kernel classification that tunes its own alpha and kernel, and is calibrated."""

from typing import Any, ClassVar, Self

from numpy.typing import ArrayLike
from scipy.special import log_softmax, softmax
lazy from sklearn.model_selection import check_cv

from .._data.labels import EncodedLabels, check_labels, encode_labels_signed
from .._data.lazy import STREAMING_MIN_SAMPLES
from .._data.parameters import check_n_jobs
from .._data.targets import check_alpha_grid
from .._migrations.calibrated import migrate_calibrated_v2_to_v3
from .._persistence import set_module
from .._runtime.threads import limit_threads
from .._typing import Array
from ..function import RKHSFunction
from ..kernels.resolve import is_auto
from ..kernels.white_noise import check_no_white_noise
from ..models.calibrated import CalibratedModel
from ..models.imputation import pool_logits
from ..solvers.convex.losses import check_loss
from ..tuning.calibration import (
    make_identity_curve,
    select_logit_curve,
)
from ..tuning.cross_validation import list_splits
from .attributes import ApproximationMixin, FeatureImportanceMixin, LinearCoefMixin
from .base import KernelEstimator, fit_method, get_fitted_model
from .calibrated_fitting import CalibratedFit, Calibrator
from .classifier import LOSSES, RepresenterClassifier
from .dispatch import dispatch_prediction
from .kernel_tuner import KernelTuner
from .ridge_cv import RepresenterRidgeCV
from .scoring import ClassifierScoreMixin
from .splitting import SplitterRoutingMixin
from .warm_start import WarmStartMixin, copy_search_state

_SHARED_PARAMS = "fit_intercept", "max_memory", "random_state", "verbose"
_TUNER_PARAMS = (
    "kernel",
    "gamma",
    "degree",
    "coef0",
    "kernel_params",
    "categorical_features",
    "optimizer",
)


@set_module("skrkhs")
class RepresenterClassifierCV(
    ApproximationMixin,
    FeatureImportanceMixin,
    LinearCoefMixin,
    ClassifierScoreMixin,
    SplitterRoutingMixin,
    WarmStartMixin,
    KernelEstimator[CalibratedModel],
):
    """A kernel classifier that tunes alpha and its kernel, and calibrates itself.

    The search of :class:`RepresenterRidgeCV` tunes the kernel on unscaled features and
    labels encoded as ±1. An increasing curve, fitted to held-out scores, turns scores
    into log probabilities.

    Parameters
    ----------
    alphas : float or array-like of shape (n_alphas,), default=None
        The values to choose among. By default, any.
    loss : str or object, default="auto"
        As in :class:`RepresenterClassifier`. ``"auto"`` is the log loss for two classes
        and up to 10,000 unique samples, if the kernel, alpha and the splits are left to
        the search. Otherwise it is ``"squared_error"``, which has exact leave-one-out
        scores. Any other takes five more fits for each alpha that is tried.
    class_weight : dict, "balanced" or None, default=None
        As in :class:`RepresenterClassifier`. The probabilities follow the weights.
    cv : int, splitter or iterable of splits, default=None
        If given, these splits select the kernel and alpha, and calibrate. An integer
        means stratified folds.
    kernel, optimizer, n_components, n_jobs, gamma, degree, coef0, kernel_params
        As in :class:`RepresenterRidgeCV`.
    categorical_features, fit_intercept, max_memory, random_state, verbose
        As in :class:`RepresenterRidgeCV`.
    warm_start : bool, default=False
        As in :class:`RepresenterRidgeCV`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels that have nonzero weight.
    alpha_ : float
        The selected regularization strength.
    best_score_ : float
        Minus the log loss of the calibrated held-out scores.
    estimator_ : RepresenterRidgeCV or RepresenterClassifier
        The fit on all samples, before calibration, to indices into ``classes_``.
    kernel_, function_, n_components_, n_features_in_, feature_names_in_
        As in :class:`RepresenterRidgeCV`.
    coef_ : ndarray of shape (n_functions, n_features)
        The weight of each feature in ``function_``. Only for a linear kernel.
    approximation_ : {"exact", "landmarks", "landmarks+cells", "landmarks+subset+cells"}
        As in :class:`RepresenterRidgeCV`. Cells need the default ``loss``.
    feature_importances_ : ndarray of shape (n_features,)
        Each feature's fraction of the total effects, estimated on first access.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from skrkhs import RepresenterClassifierCV
    >>> X, y = load_wine(return_X_y=True)
    >>> model = RepresenterClassifierCV().fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.9
    True
    """

    classes_: Array
    estimator_: Any
    _migrations: ClassVar = {2: migrate_calibrated_v2_to_v3}

    def __init__(
        self,
        alphas: ArrayLike | None = None,
        *,
        loss: Any = "auto",
        class_weight: Any = None,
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
        max_memory: float | None = None,
        random_state: Any = 0,
        verbose: int = 0,
    ) -> None:
        self.alphas = alphas
        self.loss = loss
        self.class_weight = class_weight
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
        """Tune alpha and the kernel, fit on all samples, and calibrate.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            The training samples; for ``"precomputed"``, their Gram matrix.
        y : array-like of shape (n_samples,)
            The labels.
        sample_weight : float or array-like of shape (n_samples,), default=None
            Repeat counts, which need not be integers.
        groups : array-like of shape (n_samples,), default=None
            For a ``cv`` such as :class:`~sklearn.model_selection.GroupKFold`.
        **params : dict
            Further metadata for ``cv``, if metadata routing is enabled.

        Returns
        -------
        self : RepresenterClassifierCV
            The fitted estimator.
        """
        samples = self._check_training_samples(X)
        check_loss(self.loss, {"auto": LOSSES["squared_error"]} | LOSSES)
        if not self._is_ridge_loss():
            check_no_white_noise(self.kernel, self.loss)
        alpha_grid = check_alpha_grid(self.alphas)
        labels = check_labels(y, samples.shape[0], sample_weight, self.class_weight)
        splits, split_params = None, self._get_split_params(groups, params)
        if self.cv is not None:
            cv = check_cv(self.cv, labels.y_encoded, classifier=True)
            splits = list_splits(
                cv, X, labels.y_encoded, samples.shape[0], split_params
            )
        calibrator = Calibrator(
            X,
            samples,
            labels,
            loss=None if self._is_ridge_loss() else self.loss,
            alpha_grid=alpha_grid,
            n_components=self.n_components,
            shared_params=self._get_params_subset(*_SHARED_PARAMS),
            get_budget=self._get_budget,
        )
        with limit_threads(check_n_jobs(self.n_jobs)):
            result = self._fit_logistic(X, labels, calibrator)
            if result is None:
                if self._is_ridge_loss():
                    ridge = self._build_tuner(
                        RepresenterRidgeCV, alphas=alpha_grid, cv=splits
                    )
                else:
                    ridge = self._build_tuner(KernelTuner, cv=splits)
                result = calibrator.fit_within_memory(ridge)
                copy_search_state(ridge, self)

        knots, knot_values, log_loss = result.calibration
        scorer = get_fitted_model(result.estimator)
        model = CalibratedModel(
            kernel=result.kernel,
            n_features=scorer.n_features,
            scorer=scorer,
            knots=knots,
            knot_values=knot_values,
            classes=labels.classes,
        )
        self._set_model(
            model,
            estimator_=result.estimator,
            alpha_=result.alpha,
            best_score_=-log_loss,
            n_components_=result.n_components,
        )
        return self

    @dispatch_prediction
    def decision_function(self, X: Any) -> Array:
        """Return the calibrated logits.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            The samples; for ``"precomputed"``, their kernel values with the
            training samples.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            For two classes, the logit of the second. Otherwise, each class's log
            probability, up to a constant for each sample.
        """
        logits = self._predict_outputs(X, pool_logits)
        return logits[:, 1] - logits[:, 0] if logits.shape[1] == 2 else logits

    @dispatch_prediction
    def predict(self, X: Any) -> Array:
        """Return each sample's most probable class.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            As in `decision_function`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from ``classes_``.
        """
        logits = self._predict_outputs(X, pool_logits)
        return self.classes_[logits.argmax(axis=1)]

    @dispatch_prediction
    def predict_proba(self, X: Any) -> Array:
        """Return each class's probability.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            As in `decision_function`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of ``classes_``.
        """
        return softmax(self._predict_outputs(X, pool_logits), axis=1)

    @dispatch_prediction
    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of `predict_proba`.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            As in `decision_function`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The log probabilities.
        """
        return log_softmax(self._predict_outputs(X, pool_logits), axis=1)

    @property
    def function_(self) -> RKHSFunction:
        """The function f, without the intercept and the calibration."""
        self._get_space("function_", AttributeError)
        return self.estimator_.function_

    def _is_ridge_loss(self) -> bool:
        return self.loss in ("auto", "squared_error")

    def _build_tuner[Tuner: RepresenterRidgeCV](
        self, tuner_type: type[Tuner], **params: Any
    ) -> Tuner:
        names = *_TUNER_PARAMS, *_SHARED_PARAMS, "n_components", "warm_start"
        tuner = tuner_type(**self._get_params_subset(*names), **params)
        copy_search_state(self, tuner)
        return tuner

    def _fit_logistic(
        self, X: Any, labels: EncodedLabels, calibrator: Calibrator
    ) -> CalibratedFit | None:
        """Return a cross-fitted logistic regression, if ``loss="auto"`` selects one."""
        is_fully_tuned = is_auto(self.loss) and is_auto(self.kernel)
        is_fully_tuned &= (
            self.alphas is None and self.cv is None and bool(self.optimizer)
        )
        is_small = len(labels.weights) <= STREAMING_MIN_SAMPLES
        if not (is_fully_tuned and is_small and len(labels.classes) == 2):
            return None
        tuner = self._build_tuner(KernelTuner)
        y_signed = encode_labels_signed(labels.y_encoded, 2)
        if (tuned := tuner.tune_for_log_loss(X, y_signed, labels.weights)) is None:
            return None
        classifier = RepresenterClassifier(
            tuned.alpha,
            loss="log_loss",
            kernel=tuned.kernel,
            n_components=None,
            **self._get_params_subset(*_SHARED_PARAMS),
        )
        if tuned.log_loss is None:
            held_out = calibrator.score_one_fold(classifier)
            calibration = select_logit_curve(held_out, tuned.n_samples)
        else:
            calibration = *make_identity_curve(tuned.n_samples), tuned.log_loss
        classifier.fit(X, labels.y_encoded, labels.weights)
        copy_search_state(tuner, self)
        return CalibratedFit(classifier, tuned.kernel, None, tuned.alpha, calibration)

    def _get_params_subset(self, *names: str) -> dict[str, Any]:
        return {name: getattr(self, name) for name in names}
