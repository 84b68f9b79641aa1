"""Kernel classification."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import log_softmax, softmax
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_is_fitted

from .._data.dataset import Dataset
from .._data.labels import (
    EncodedLabels,
    check_labels,
    encode_labels_signed,
    expand_binary_scores,
)
from .._data.parameters import check_number
from .._migrations.convex import migrate_classifier_v2_to_v3
from .._persistence import set_module
from .._planning.amplitude import QuadraticApproximation
from .._runtime.threads import execution_context
from .._typing import Array
from ..kernels.automatic import DEFAULT_AMPLITUDE, make_prediction_kernel
from ..models.classifier_fitting import fit_classifier
from ..models.convex import ClassifierModel
from ..models.imputation import pool_logits, pool_means
from ..solvers.convex import losses
from .base import fit_method
from .convex_base import BaseConvexEstimator
from .dispatch import dispatch_prediction
from .scoring import ClassifierScoreMixin

LOSSES: dict[str, Any] = {
    "log_loss": losses.Logistic,
    "hinge": losses.Hinge,
    "squared_hinge": losses.SquaredHinge,
    "squared_error": losses.Squared,
}
# Under the log loss, the logits must grow with the number of classes. The amplitude of
# kernel="auto" is therefore multiplied by n_classes - 1, up to this limit.
_MAX_AMPLITUDE_FACTOR = 4


def _has_probabilities(classifier: RepresenterClassifier) -> bool:
    if classifier.loss != "log_loss":
        raise AttributeError(
            "Only loss='log_loss' gives probabilities. RepresenterClassifierCV "
            "calibrates them for any loss."
        )
    return True


@set_module("skrkhs")
class RepresenterClassifier(ClassifierScoreMixin, BaseConvexEstimator[ClassifierModel]):
    """Kernel logistic regression, support vector machines and related models.

    It minimizes Σᵢ wᵢ loss(yᵢ, f(xᵢ) + b) + alpha ‖f‖² over the kernel's space. By
    the representer theorem the solution is f = Σᵢ cᵢ k(·, xᵢ).

    Parameters
    ----------
    alpha : float, default=1.0
        The penalty. ``SVC``'s C is 1 / (2 alpha).
    loss : str or object, default="log_loss"
        ``"log_loss"``, which is multinomial, and ``"squared_error"`` fit one
        function for each class. ``"hinge"`` and ``"squared_hinge"`` fit one for each
        pair of classes, which then vote. So does a smooth convex loss of your own,
        with the methods ``value``, ``slope`` and ``curvature`` of ``(y, score)`` for
        y = ±1. Two classes always share one function.
    class_weight : dict, "balanced" or None, default=None
        Multiplies each class's sample weights. ``"balanced"`` equalizes their totals.
    max_norm : float, default=None
        If given, the loss is minimized subject to ‖f‖ ≤ ``max_norm``, with no penalty.
        It bounds the classes' functions together, or each pair's alone.
    tol : float, default=1e-4
        The duality gap that ends the fit, relative to the objective.
    max_iter : int, default=5000
        The maximum number of iterations of one penalized fit.
    kernel, gamma, degree, coef0, kernel_params, fit_intercept
        As in :class:`RepresenterRidge`.
    categorical_features, n_components, max_memory, random_state, verbose
        As in :class:`RepresenterRidge`.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        The labels that have weight.
    dual_coef_ : array of shape (n_centers,) or (n_centers, n_functions)
        The coefficients c, one for each sample of ``X_fit_``. Pairs are in the order
        (0, 1), (0, 2), …, with the later class positive. They may be sparse, in the
        type that scikit-learn's ``sparse_interface`` selected at fit time.
    coef_ : ndarray of shape (n_functions, n_features)
        The weight of each feature. Only for a linear kernel.
    X_fit_, alpha_, dual_gap_, n_iter_
        As in :class:`RepresenterRegressor`.
    intercept_, function_, kernel_, n_features_in_, feature_names_in_
        As in :class:`RepresenterRidge`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from skrkhs import RepresenterClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> model = RepresenterClassifier().fit(X[::2], y[::2])
    >>> model.predict_proba(X[[1]]).round(1)
    array([[1., 0., 0.]])
    """

    classes_: Array

    _migrations: ClassVar = {2: migrate_classifier_v2_to_v3}

    def __init__(
        self,
        alpha: float = 1.0,
        *,
        loss: Any = "log_loss",
        class_weight: Any = None,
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
        self.class_weight = class_weight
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
            The labels.
        sample_weight : float or array-like of shape (n_samples,), default=None
            Repeat counts, which need not be integers.

        Returns
        -------
        self : RepresenterClassifier
            The fitted estimator.
        """
        samples = self._check_training_samples(X)
        settings = self._check_settings(losses.check_loss(self.loss, LOSSES))
        labels = check_labels(y, samples.shape[0], sample_weight, self.class_weight)
        dataset = Dataset(samples, labels.y_encoded, labels.weights)
        amplitude = DEFAULT_AMPLITUDE
        if isinstance(settings.loss, losses.Logistic):
            amplitude *= min(len(labels.classes) - 1, _MAX_AMPLITUDE_FACTOR)
        factory = partial(make_prediction_kernel, amplitude=amplitude)
        approximation = _approximate_loss(settings.loss, labels)
        with execution_context(self.verbose):
            plan = self._build_plan(X, dataset, settings, factory, approximation)
            model = fit_classifier(plan, labels)
        self._warn_if_not_converged(model)
        self._set_model(model)
        return self

    @dispatch_prediction
    def decision_function(self, X: Any) -> Array:
        """Return scores, of which the greatest is the predicted class's.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            The samples; for ``"precomputed"``, their kernel values with the
            training samples.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            f(x) + b; for two classes, that of the second. Where pairs vote, each
            class's votes, with ties broken as in ``SVC``.
        """
        scores = self._predict_scores(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @dispatch_prediction
    def predict(self, X: Any) -> Array:
        """Return each sample's class.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            As in `decision_function`.

        Returns
        -------
        ndarray of shape (n_samples,)
            Labels from ``classes_``.
        """
        class_indices = self._predict_class_scores(X).argmax(axis=1)
        return self.classes_[class_indices]

    @available_if(_has_probabilities)
    @dispatch_prediction
    def predict_proba(self, X: Any) -> Array:
        """Return each class's probability, under ``loss="log_loss"``.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            As in `decision_function`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The probabilities, in the order of ``classes_``.
        """
        return softmax(self._predict_class_scores(X), axis=1)

    @available_if(_has_probabilities)
    @dispatch_prediction
    def predict_log_proba(self, X: Any) -> Array:
        """Return the logarithm of `predict_proba`, which stays finite.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            As in `decision_function`.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            The log probabilities.
        """
        return log_softmax(self._predict_class_scores(X), axis=1)

    def margin_bound(self, delta: float = 0.05, margin: float = 1.0) -> float:
        """Return the Rademacher bound on the error rate for new samples.

        The theorem assumes i.i.d. samples, and a kernel and a margin that are
        independent of them. The bound is seldom tight, and is vacuous above 1. A small
        ``max_norm`` lowers it.

        Parameters
        ----------
        delta : float, default=0.05
            The probability that the bound fails.
        margin : float, default=1.0
            The margin below which a training sample partly counts as an error.

        Returns
        -------
        float
            The bound.

        Examples
        --------
        >>> from sklearn.datasets import make_blobs
        >>> from skrkhs import RepresenterClassifier
        >>> X, y = make_blobs(2000, centers=[[-4], [4]], random_state=0)
        >>> model = RepresenterClassifier(loss="hinge", kernel="rbf", max_norm=2)
        >>> model.fit(X, y).margin_bound(0.05) < 0.5
        True
        """
        check_is_fitted(self)
        if check_number(delta, "delta") >= 1:
            raise ValueError(f"delta must be between 0 and 1; got {delta!r}.")
        margin = check_number(margin, "margin")
        return self._model.margin_statistics.compute_bound(delta, margin)

    def _predict_scores(self, X: Any) -> Array:
        pool = pool_logits if self.loss == "log_loss" else pool_means
        return self._predict_outputs(X, pool)

    def _predict_class_scores(self, X: Any) -> Array:
        """Validate X, and return scores of shape (n_samples, n_classes)."""
        return expand_binary_scores(self._predict_scores(X))


def _approximate_loss(
    loss: losses.Loss, labels: EncodedLabels
) -> QuadraticApproximation:
    """Return the loss near constant scores, where its gradient is affine in ±1."""
    n_classes = len(labels.classes)

    def encode_labels(y_encoded: Array) -> Array:
        return encode_labels_signed(y_encoded[:, 0], n_classes)

    if isinstance(loss, losses.Logistic):
        priors = np.bincount(labels.y_encoded, labels.weights) / labels.weights.sum()
        curvature = priors @ (1 - priors) / max(n_classes - 1, 2)
    elif isinstance(loss, losses.SmoothLoss):
        signs = np.array([[-1.0], [1.0]])
        curvature = loss.compute_hessian(signs, np.zeros((2, 1))).mean() or 1.0
    else:  # the hinge's slope changes by 2 between the scores −1 and 1
        curvature = 1.0
    return QuadraticApproximation(encode_labels, curvature)
