"""The base class of every estimator: validation, the fitted model, and pickling."""

import copy
from annotationlib import Format
from collections.abc import Callable, Mapping
from functools import wraps
from inspect import isfunction, signature
from typing import Any, ClassVar, Self

import numpy as np
from sklearn import get_config
from sklearn.base import BaseEstimator, clone
from sklearn.callback import CallbackSupportMixin, with_callbacks
from sklearn.gaussian_process import kernels as sk
from sklearn.utils import Tags, check_random_state
from sklearn.utils.metadata_routing import AutoRequestMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from .._data.conversion import convert_samples_lazily
from .._data.frames import get_column_names, is_frame
from .._data.lazy import materialize
from .._data.missing import check_complete_columns, find_incomplete_columns
from .._data.parameters import check_number, is_positive_integer
from .._data.samples import check_samples
from .._data.schema import ColumnKinds, check_column_kinds
from .._persistence import (
    FORMAT_VERSION,
    Migration,
    find_state_device,
    migrate_state,
    restore_record,
)
from .._planning.kernel import TREND_REMEDY
from .._runtime import backend
from .._runtime.devices import (
    Device,
    UnsupportedDeviceError,
)
from .._runtime.distributed import Partitions, make_meta
from .._runtime.memory import MemoryBudget
from .._runtime.threads import execution_context
from .._typing import Array, Samples
from ..kernels import Imputed
from ..kernels.base import IMPUTATION_REMEDY, check_device_support
from ..kernels.resolve import KernelSpec, Space, is_auto, is_precomputed
from ..models.base import FittedModel
from ..models.imputation import Pooling, Queries, pool_means
from .dispatch import is_meta_inference

# Fitted attributes that evaluate the kernel on first access.
_LAZY_ATTRIBUTES = {"feature_importances_", "log_marginal_likelihood_value_"}
# Fitted attributes that are NumPy arrays whatever the model's device.
_HOST_ATTRIBUTES = "feature_names_in_", "cv_results_"
_AUTO_KERNEL_REMEDY = (
    "That column was complete in fit, and this call cannot impute it. Fill it first, "
    "as with sklearn.impute.SimpleImputer."
)


def fit_method[Method: Callable[..., Any]](method: Method) -> Method:
    """Make a method fit on the device of X, between scikit-learn's callback hooks."""

    @with_callbacks
    @backend.dispatch_on_input_device
    @wraps(method)
    def wrapper(estimator: KernelEstimator, X: Any, *args: Any, **kwargs: Any) -> Any:
        arguments = dict(zip(("y", "sample_weight"), args, strict=False)) | kwargs
        task = {"estimator": estimator, "X": X, "y": arguments.get("y")}
        caller = "partial_fit" if method.__name__ == "partial_fit" else "fit"
        weights = arguments.get("sample_weight")
        at_begin, at_end = _route_to_callbacks(estimator, caller, weights)
        context = estimator._init_callback_context(task_name=caller)
        context.call_on_fit_task_begin(**task, metadata=at_begin)
        result = method(estimator, X, *args, **kwargs)
        context.call_on_fit_task_end(
            **task, metadata=at_end, reconstruction_attributes={}
        )
        return result

    return wrapper


class KernelEstimator[Model: FittedModel](
    AutoRequestMixin, CallbackSupportMixin, BaseEstimator
):
    """An estimator whose only fitted state is one immutable `FittedModel`.

    A subclass's ``fit`` has four steps: validate the input, starting with
    `_check_training_samples`; call ``plan_fit``; fit the plan, which returns a model;
    and assign that with `_set_model`.
    """

    kernel: Any
    verbose: int

    _model: Model
    _device: Device | None = None
    #: None for a model from a stored format that did not record them.
    _column_kinds: ColumnKinds | None = None
    #: Converts the pickled state of each earlier format to the next.
    _migrations: ClassVar[Mapping[int, Migration]] = {}

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        # clone and get_params inspect the constructor many times in each fit of a
        # search, and return a stored signature at once.
        if isfunction(constructor := vars(cls).get("__init__")):
            stored = signature(constructor, annotation_format=Format.FORWARDREF)
            vars(constructor)["__signature__"] = stored

    def set_params(self, **params: Any) -> Self:
        """Set parameters, among them a kernel's, as ``kernel__<name>``."""
        kernel = params.get("kernel", self.kernel)
        nested = [key for key in params if key.startswith("kernel__")]
        if nested and not isinstance(kernel, sk.Kernel):
            raise ValueError(
                f"Cannot set {nested[0]} while kernel={kernel!r}. Pass a kernel "
                "object, such as kernel=skrkhs.kernels.Gaussian()."
            )
        return super().set_params(**params)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self._allows_nan()
        tags.input_tags.pairwise = is_precomputed(self.kernel)
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_model")

    def __dir__(self) -> list[str]:
        # scikit-learn's __dir__ and its HTML display evaluate every listed attribute.
        names = set(object.__dir__(self)) - _LAZY_ATTRIBUTES
        return [name for name in names if hasattr(self, name)]

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        state.pop("_device", None)
        if "_model" in state:
            state |= {"_model": self._model.to_state(), "_format": FORMAT_VERSION}
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        # Parameters that were added since the estimator was stored take their defaults.
        parameters = signature(type(self).__init__).parameters.values()
        defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        state = defaults | state
        if (version := state.pop("_format", None)) is None:  # not fitted
            super().__setstate__(state)
            return
        device = find_state_device(state.get("_model", state.get("_coef")))
        state = migrate_state(state, version, self._migrations)
        model = restore_record(state["_model"], device)
        if device:
            state |= _move_attributes(state, device)
        super().__setstate__(state | {"_model": model, "_device": device})

    def __sklearn_array_api_convert__(self, convert: Callable[[Any], Any]) -> Self:
        """Return a copy on another device, for scikit-learn's ``move_estimator_to``."""
        check_is_fitted(self)
        moved, example = copy.copy(self), convert(np.zeros(1))
        moved._device = device = backend.get_device(example)
        moved._check_device_support()
        model = restore_record(self._model.to_state(), device)
        if device:
            check_device_support(model.native_kernel, device)
        moved._set_model(model, **_move_attributes(vars(self), device))
        return moved

    def _check_training_samples(self, X: Any) -> Samples:
        """Discard any earlier fit, validate X, and record its columns.

        A fit that fails then leaves the estimator unfitted, never half fitted. Which
        values may be missing depends on the kernel, so ``resolve_kernel`` checks them.
        """
        private_names = "_model", "_device", "_column_kinds"
        for name in [*filter(_is_fitted_attribute, vars(self)), *private_names]:
            self.__dict__.pop(name, None)
        self._get_kernel_spec().check_unused_parameters()
        self._device = backend.get_dispatch_device(X)
        self._check_device_support()
        # Seeding takes as long as a small fit, and any integer is valid.
        if not isinstance(seed := getattr(self, "random_state", 0), int):
            check_random_state(seed)
        samples, self._column_kinds = self._convert_samples(X, reset=True)
        is_exact = getattr(self, "n_components", 0) is None
        if is_exact and isinstance(samples, Partitions):
            return materialize(samples)  # an exact fit needs all samples in memory
        return samples

    def _check_new_samples(self, X: Any) -> Samples:
        """Validate X against the columns seen in ``fit``. The model can read it."""
        return self._check_queries(X, allow_imputation=False).X

    def _check_queries(self, X: Any, allow_imputation: bool = True) -> Queries:
        """Validate X, which under ``kernel="auto"`` may have NaN in any column."""
        if not self.__sklearn_is_fitted__():  # scikit-learn's own check is slower
            check_is_fitted(self)
        if is_meta_inference.get():
            validate_data(self, X, reset=False, skip_check_array=True)
            return Queries(np.empty(X.shape), [], None)
        samples, kinds = self._convert_samples(X, reset=False)
        if isinstance(samples, Partitions):
            samples = materialize(samples)
        if self._column_kinds is not None:
            check_column_kinds(X, samples, kinds, self._column_kinds)
        names = get_column_names(X)
        if not (incomplete := find_incomplete_columns(samples, names)):
            return Queries(samples, [], None)
        columns = sorted(self._model.complete_columns & {*incomplete})
        trend_columns = self._get_trend_columns() & {*incomplete}
        check_complete_columns(trend_columns, names, TREND_REMEDY)
        can_impute = columns and allow_imputation and is_auto(self.kernel)
        if can_impute and (hot_deck := self._model.hot_deck) is not None:
            return Queries(materialize(samples), columns, hot_deck)
        remedy = _AUTO_KERNEL_REMEDY if is_auto(self.kernel) else IMPUTATION_REMEDY
        check_complete_columns(columns, names, remedy)
        return Queries(samples, [], None)

    def _convert_samples(self, X: Any, reset: bool) -> tuple[Samples, ColumnKinds]:
        """Convert X, and record or check the names and the number of its columns."""
        if is_frame(X):  # wrong names are reported before invalid values
            validate_data(self, make_meta(X), reset=reset, skip_check_array=True)
            return convert_samples_lazily(X, _check_partition, self._device)
        samples, kinds = convert_samples_lazily(X, _check_partition, self._device)
        if reset:
            if samples.ndim == 2:
                self.n_features_in_ = samples.shape[1]
            return samples, kinds
        expected_shape = (getattr(self, "n_features_in_", None),)
        has_expected_shape = samples.shape[1:] == expected_shape
        if not (
            has_expected_shape or self._allows_nan() or isinstance(samples, Partitions)
        ):
            check_samples(materialize(samples))  # scikit-learn reports the values first
        if hasattr(self, "feature_names_in_") or not has_expected_shape:
            # A list of objects has no columns, even if the objects have lengths.
            example = np.empty((1, samples.shape[1]) if samples.ndim == 2 else 1)
            validate_data(self, example, reset=False, skip_check_array=True)
        return samples, kinds

    def _check_landmarks(self, n_components: Any) -> int | Samples | None:
        """Return ``n_components`` as None, a count, or a copy of validated samples."""
        if n_components is None or is_positive_integer(n_components):
            return n_components and int(n_components)
        if np.isscalar(n_components) or is_precomputed(self.kernel):
            raise ValueError(
                "n_components must be None, a positive integer or, unless the kernel "
                f"is precomputed, an array of landmarks; got {n_components!r}."
            )
        try:
            on_device = backend.move_like(n_components, self._device)
            landmarks = materialize(self._convert_samples(on_device, reset=False)[0])
            return backend.copy(landmarks)
        except ValueError as error:
            raise ValueError(
                f"The landmarks in n_components do not match X. {error}"
            ) from error

    def _get_trend_columns(self) -> set[int]:
        return set()

    def _allows_nan(self) -> bool:
        """Return whether dense input may have NaN in every column."""
        kernel = self.kernel
        is_imputed = isinstance(kernel, Imputed) and np.ndim(kernel.fill_value) == 0
        return (is_auto(kernel) or is_imputed) and getattr(self, "trend", None) is None

    def _check_device_support(self) -> None:
        device = self._device
        if device and not self.__sklearn_tags__().array_api_support:
            raise UnsupportedDeviceError(repr(self), device)

    def _get_kernel_spec(self) -> KernelSpec:
        return KernelSpec(*(getattr(self, name) for name in KernelSpec._fields))

    def _get_budget(self) -> MemoryBudget:
        limit = getattr(self, "max_memory", None)
        if limit is not None:
            limit = check_number(limit, "max_memory", infinite=True)
        return MemoryBudget(
            limit, is_settable=hasattr(self, "max_memory"), device=self._device
        )

    def _set_model(self, model: Model, **other_attributes: Any) -> None:
        """Assign the fitted model and all public attributes, in one step."""
        model.functions  # noqa: B018 (built now, so that an error leaves no partial fit)
        attributes = {"kernel_": model.kernel, **model.get_attributes()}
        attributes |= other_attributes
        if self._device:
            attributes |= _move_attributes(attributes, self._device)
        self.__dict__.update(attributes, _model=model)

    def _predict_raw(self, samples: Samples) -> Array:
        """Return the model's outputs at validated samples."""
        with execution_context(self.verbose, samples.shape[0] * self._model.n_terms):
            return self._model.predict(samples)

    def _predict_outputs(self, X: Any, pool: Pooling = pool_means) -> Array:
        """Validate X, and return the model's outputs, pooled over any imputations."""
        return self._check_queries(X).evaluate_function(self._predict_raw, pool)

    def _check_kernel_function(
        self, purpose: str, error: type[Exception] = ValueError
    ) -> None:
        """Raise ``error`` unless the estimator is fitted with a kernel function."""
        check_is_fitted(self)
        if is_precomputed(self._model.kernel):
            raise error(
                f"{purpose} needs k(x, x), which kernel='precomputed' does not give. "
                "Pass the kernel itself."
            )

    def _get_space(self, purpose: str, error: type[Exception] = ValueError) -> Space:
        """Return the fitted kernel's function space, or raise ``error``."""
        self._check_kernel_function(purpose, error)
        if self._device:
            raise error(
                f"{purpose} needs NumPy arrays, and this model is in {self._device}. "
                "Move it first, as the manual's GPU page shows."
            )
        names = list(getattr(self, "feature_names_in_", ())) or None
        return Space(
            clone(self._model.kernel), self._model.n_features, names, self._column_kinds
        )


def get_fitted_model[Model: FittedModel](estimator: KernelEstimator[Model]) -> Model:
    """Return the model of a fitted estimator, for one that builds on another."""
    return estimator._model


def check_model_input(estimator: KernelEstimator, X: Any) -> Samples:
    """Return X validated for the model of a fitted estimator."""
    return estimator._check_new_samples(X)


def _route_to_callbacks(
    estimator: KernelEstimator, caller: str, sample_weight: Any
) -> tuple[Any, Any]:
    """Return the metadata for the hooks at the beginning and the end of a fit."""
    if sample_weight is None:
        return None, None
    metadata = {"sample_weight": sample_weight}
    if not get_config()["enable_metadata_routing"]:
        return metadata, metadata
    router = estimator.get_metadata_routing()
    routed = router.route_params(caller=caller, params=metadata).callback
    return routed.on_fit_task_begin, routed.on_fit_task_end


def _check_partition(X: Any) -> Samples:
    return check_samples(X, allow_nan=True)


def _is_fitted_attribute(name: str) -> bool:
    return name.endswith("_") and not name.startswith("_")


def _move_attributes(
    attributes: Mapping[str, Any], device: Device | None
) -> dict[str, Any]:
    """Return the public fitted attributes, with their arrays on ``device``."""
    return {
        name: value if name in _HOST_ATTRIBUTES else backend.move_arrays(value, device)
        for name, value in attributes.items()
        if _is_fitted_attribute(name)
    }
