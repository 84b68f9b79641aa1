"""Kernel ridge regression with a weight for each kernel and target."""

from functools import reduce
from itertools import starmap
from operator import add
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted
lazy from sklearn.model_selection import check_cv

from .._data.dataset import Dataset
from .._data.distributed_dataset import check_regression_dataset
from .._data.parameters import check_choice, check_count
from .._data.samples import check_samples
from .._data.targets import check_alpha_grid, check_target_magnitude
from .._data.trend import TrendSpec
from .._persistence import set_module
from .._planning.kernel import index_gram_matrix, resolve_kernel
from .._planning.multiple_kernels import plan_kernel_search
from .._runtime.threads import execution_context
from .._typing import Array, Samples
from ..kernels.automatic import make_prediction_kernel
from ..kernels.expressions import convert_kernel
from ..kernels.resolve import KernelSpec, is_precomputed
from ..models.base import scatter_coef
from ..models.multiple_kernels import MultipleKernelModel
from ..operators import KernelOperator, NotPositiveSemidefiniteError
from ..solvers.ridge.design import build_ridge_design
from ..tuning.blocks import TuningData
from ..tuning.cross_validation import deduplicate_within_folds, list_splits
from ..tuning.kernel_weights import search_kernel_weights
from .attributes import FeatureImportanceMixin
from .base import KernelEstimator, fit_method
from .dispatch import dispatch_prediction, is_meta_inference
from .scoring import RegressorScoreMixin
from .splitting import SplitterRoutingMixin


@set_module("skrkhs")
class MultipleKernelRidgeCV(
    FeatureImportanceMixin,
    MultiOutputMixin,
    RegressorScoreMixin,
    SplitterRoutingMixin,
    KernelEstimator[MultipleKernelModel],
):
    """Multiple-kernel (banded) ridge regression, tuned separately for each target.

    Target t gets the kernel Σⱼ wⱼₜ kⱼ and its own alpha. One eigendecomposition scores
    a combination for all targets and alphas, so thousands of targets cost little more
    than one. The kernels' own hyperparameters are not tuned.

    Parameters
    ----------
    kernels : list or "precomputed"
        Each entry is a kernel object, a name or a callable, as in
        :class:`RepresenterRidge`; ``kernel.on(columns)`` selects a feature space.
        With ``"precomputed"``, X has shape (n_kernels, n_samples, n_training_samples).
    alphas : array-like, default=None
        The alphas to try. By default, a grid that spans each combination's spectrum.
    cv : int, splitter or iterable, default=None
        If given, the criterion is its mean squared error. By default it is the
        restricted marginal likelihood (REML), which is faster and varies less.
    n_candidates : int, default=15
        The number of mixtures to try, besides the uniform one and the single kernels.
    fit_intercept : bool, default=True
        Whether to add an unpenalized constant to each target.
    max_memory : float, default=None
        The memory limit in bytes, as in :class:`RepresenterRidge`.
    verbose : int, default=0
        Whether to show progress bars.

    Attributes
    ----------
    kernel_weights_ : ndarray of shape (n_kernels,) or (n_kernels, n_targets)
        The weights w, which sum to 1 for each target.
    alpha_ : float or ndarray of shape (n_targets,)
        The selected alphas.
    best_score_ : float or ndarray of shape (n_targets,)
        Their log likelihood or, with ``cv``, their negative mean squared error.
    dual_coef_ : ndarray of shape (n_centers,) or (n_centers, n_targets)
        The coefficients of the samples in ``X_fit_``, or of all precomputed samples.
    intercept_ : float or ndarray of shape (n_targets,)
        The constant terms.
    kernels_ : list of kernel objects
        The kernels that were used. Not for ``"precomputed"``.
    kernel_ : kernel object or "precomputed"
        Their unweighted sum.
    X_fit_ : array of shape (n_centers, n_features)
        The unique training samples. Not for ``"precomputed"``.
    feature_importances_ : ndarray of shape (n_features,)
        As in :class:`RepresenterRidgeCV`. Not for ``"precomputed"``.
    n_features_in_ : int
        The number of input features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X was a frame with string names.

    Examples
    --------
    >>> import numpy as np
    >>> from skrkhs import MultipleKernelRidgeCV
    >>> from skrkhs.kernels import Gaussian
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(200, 2))
    >>> Y = np.sin(X) + 0.1 * rng.normal(size=(200, 2))
    >>> model = MultipleKernelRidgeCV([Gaussian().on(0), Gaussian().on(1)]).fit(X, Y)
    >>> model.kernel_weights_.round(1)
    array([[1., 0.],
           [0., 1.]])
    """

    def __init__(
        self,
        kernels: Any,
        *,
        alphas: ArrayLike | None = None,
        cv: Any = None,
        n_candidates: int = 15,
        fit_intercept: bool = True,
        max_memory: float | None = None,
        verbose: int = 0,
    ) -> None:
        self.kernels = kernels
        self.alphas = alphas
        self.cv = cv
        self.n_candidates = n_candidates
        self.fit_intercept = fit_intercept
        self.max_memory = max_memory
        self.verbose = verbose

    @property
    def kernel(self) -> Any:
        """The parameter ``kernels``, under the name that the base class reads.

        :meta private:
        """
        return self.kernels

    @fit_method
    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        **params: Any,
    ) -> Self:
        """Select each target's kernel weights and alpha, and fit the model.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            The training samples; for ``"precomputed"``, a stack of Gram matrices.
        y : array-like of shape (n_samples,) or (n_samples, n_targets)
            The targets.
        sample_weight : float or array-like of shape (n_samples,), default=None
            Repeat counts, which need not be integers.
        groups : array-like of shape (n_samples,), default=None
            For a ``cv`` such as :class:`~sklearn.model_selection.GroupKFold`.
        **params : dict
            Further metadata for ``cv``, if metadata routing is enabled.

        Returns
        -------
        self : MultipleKernelRidgeCV
            The fitted estimator.
        """
        is_stack = is_precomputed(self.kernels)
        matrices = _check_stack(X) if is_stack else []
        samples = self._check_training_samples(matrices[0] if is_stack else X)
        check_choice(self.fit_intercept, "fit_intercept", (True, False))
        n_candidates = check_count(self.n_candidates, "n_candidates")
        alpha_grid, budget = check_alpha_grid(self.alphas), self._get_budget()
        split_params = self._get_split_params(groups, params)
        dataset = check_regression_dataset(samples, y, sample_weight).gather()
        check_target_magnitude(dataset.targets)

        with execution_context(self.verbose):
            dataset, kernels = self._resolve_kernels(X, dataset, matrices)
            unique, splits = dataset.unique, None
            if self.cv is not None:
                index_splits = list_splits(
                    check_cv(self.cv),
                    samples if is_stack else X,
                    dataset.y,
                    dataset.n_samples,
                    split_params,
                )
                unique, splits = deduplicate_within_folds(index_splits, unique)
            plan = plan_kernel_search(
                unique.n_unique, len(kernels), dataset.n_targets, bool(splits), budget
            )
            trend = TrendSpec(bool(self.fit_intercept), [])
            targets, alphas = dataset.targets, np.ones(dataset.n_targets)
            design = build_ridge_design(unique, targets, alphas, trend, 0.0, budget)
            data = TuningData(
                X=unique.X_unique,
                y=design.problem.y,
                replicate_error=unique.compute_replicate_error(targets),
                weights=unique.weights,
                trend_basis=design.problem.basis,
                splits=splits,
            )
            native_kernels = [
                convert_kernel(kernel, dataset.n_features) for kernel in kernels
            ]
            grams = [
                KernelOperator(kernel, data.X).to_dense() for kernel in native_kernels
            ]
            try:
                best = search_kernel_weights(
                    grams, data, alpha_grid, n_candidates, plan
                )
            except np.linalg.LinAlgError as error:
                raise NotPositiveSemidefiniteError(
                    reduce(add, native_kernels)
                ) from error

        dual_coef, intercept = best.dual_coef, np.zeros(dataset.n_targets)
        if self.fit_intercept:  # the weighted residuals sum to zero
            intercept = design.build_trend(-best.function_means[None]).intercept
        if is_stack:
            dual_coef = scatter_coef(
                dual_coef, unique.unique_indices, dataset.n_samples
            )
        model = MultipleKernelModel(
            kernel="precomputed" if is_stack else reduce(add, kernels),
            n_features=dataset.n_samples if is_stack else dataset.n_features,
            kernels=None if is_stack else kernels,
            centers=None if is_stack else data.X,
            dual_coef=dual_coef,
            kernel_weights=best.kernel_weights,
            intercept=intercept,
            target_shape=dataset.y.shape[1:],
        )
        self._set_model(
            model,
            alpha_=model.match_target_shape(best.alphas),
            best_score_=model.match_target_shape(best.scores),
        )
        return self

    @dispatch_prediction
    def predict(self, X: Any, split: bool = False) -> Array:
        """Predict y, or each kernel's term of the prediction.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            The samples; for ``"precomputed"``, a stack of their kernel values with
            the training samples.
        split : bool, default=False
            Whether to return one term for each kernel. Their sum plus ``intercept_``
            is the prediction.

        Returns
        -------
        ndarray of shape ([n_kernels,] n_samples[, n_targets])
            The predictions.
        """
        check_is_fitted(self)
        model, n_kernels = self._model, len(self._model.kernel_weights)
        if model.kernels is None:
            inputs = [self._check_new_samples(K) for K in _check_stack(X, n_kernels)]
        else:
            inputs = [self._check_new_samples(X)] * n_kernels
        if split and is_meta_inference.get():
            raise ValueError("split=True does not take Dask input. Pass X.compute().")
        with execution_context(self.verbose, inputs[0].shape[0] * model.n_terms):
            if split:
                values = np.stack(list(starmap(model.predict_part, enumerate(inputs))))
            else:
                values = model.predict(inputs if model.kernels is None else inputs[0])
        return model.match_target_shape(values)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = False  # a splitter cannot index a stack of matrices
        return tags

    def _get_kernel_spec(self) -> KernelSpec:
        return KernelSpec(self.kernels)

    def _resolve_kernels(
        self, X: Any, dataset: Dataset, matrices: list[Samples]
    ) -> tuple[Dataset, list[Any]]:
        """Return the dataset as the kernels read it, and a new object for each."""
        if matrices:
            datasets = [Dataset(K, dataset.y, dataset.sample_weight) for K in matrices]
            pairs = [
                index_gram_matrix(K, data, merge_duplicates=False)
                for K, data in zip(X, datasets, strict=True)
            ]
        elif (
            not isinstance(self.kernels, list | tuple)
            or not self.kernels
            or any(map(is_precomputed, self.kernels))
        ):
            raise ValueError(
                "kernels must be 'precomputed', or a list of kernel objects, names and "
                f"callables; got {self.kernels!r}."
            )
        else:
            pairs = [
                resolve_kernel(KernelSpec(kernel), X, dataset, make_prediction_kernel)
                for kernel in self.kernels
            ]
        return pairs[0][0], [kernel for _, kernel in pairs]


def _check_stack(X: Any, n_kernels: int | None = None) -> list[Samples]:
    """Return the validated matrices of a precomputed X."""
    shapes = {np.shape(K) for K in X}
    is_valid = len(shapes) == 1 and len(next(iter(shapes))) == 2
    if not is_valid or n_kernels not in (None, len(X)):
        raise ValueError(
            "With kernels='precomputed', X must be a stack of "
            f"{n_kernels or 'several'} matrices of one shape; got {len(X)} items of "
            f"shape {' or '.join(map(str, shapes))}."
        )
    return [check_samples(K) for K in X]
