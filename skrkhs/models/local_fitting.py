"""Refine a landmark model by exact fits: to a random subset, and within cells."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from .._data.dataset import Dataset
from .._planning import cells as cell_rules
from .._planning import subset as subset_rules
from .._planning.ridge import RidgePlan
from .._runtime.memory import MemoryLimitError
from .._typing import Array, Samples
from ..expansions.cells import CellCoordinates
from ..operators import KernelOperator
from ..tuning.blocks import TuningData
from ..tuning.cell_kernel import CellParameters, CellTuner
from ..tuning.ridge import TuningOptions, build_search_spaces
from ..tuning.search_spaces import SearchSpace
from .cell_partitions import PartitionFitter
from .cell_stacking import CellStack
from .local_ridge import LocalRidgeModel
from .ridge import KernelRidgeModel, RidgeModel, StreamedRidgeModel
from .subset_fitting import SubsetFitter

# The kernel's principal components: their number, and that of the samples they use.
_N_COMPONENTS, _N_COMPONENT_SAMPLES = 12, 256


class LocalFitter:
    """Fits the residuals of a landmark model.

    Parameters
    ----------
    model : StreamedRidgeModel
        The landmark model.
    plan : RidgePlan
        The plan from which it was tuned.
    data : TuningData
        The subsample on which its kernel was tuned.
    options : TuningOptions
        The options of that search.
    """

    def __init__(
        self,
        model: StreamedRidgeModel,
        plan: RidgePlan,
        data: TuningData,
        options: TuningOptions,
    ) -> None:
        self._model, self._plan = model, plan
        self._data, self._options = data, options
        self._rng = np.random.default_rng(plan.settings.random_state)
        self._samples, self._residuals = _compute_residuals(model, plan)
        self._coordinates, self._widths = _select_coordinates(model, plan, self._rng)
        self._points = self._coordinates.compute_points(self._samples.unique.X_unique)
        self._stack, self._scales = self._start_stack(model, self._residuals)

    def try_cells(self, min_gain: float) -> bool:
        """Return whether a first partition explains ``min_gain`` of the squares."""
        return self._stack.add_partition(min_gain)

    def complete_model(
        self, tune_and_fit: Callable[[RidgePlan], RidgeModel], alphas: Array
    ) -> StreamedRidgeModel:
        """Return the model with every refinement that gains, after `try_cells`.

        ``tune_and_fit`` carries out the plan of an exact fit. ``alphas`` are those of
        an exact fit with the landmark model's kernel.
        """
        with suppress(MemoryLimitError):
            if model := self._blend_subset(tune_and_fit, alphas):
                return model
        if not self._stack.fits:
            return self._model
        return self._build_model(self._stack, self._scales)

    def _blend_subset(
        self, tune_and_fit: Callable[[RidgePlan], RidgeModel], alphas: Array
    ) -> LocalRidgeModel | None:
        """Return cells on a blend with a subset's fit, if it beats one partition."""
        model, samples = self._model, self._samples
        # Another generator, so that the cells are the same without this trial.
        order = self._rng.spawn(1)[0].permutation(samples.unique.n_unique)
        # The stacking samples come last, so that both fits are judged on the same ones.
        order = order[np.isin(order, self._stack.stacking_indices).argsort(stable=True)]
        if (plan := subset_rules.plan_subset_fit(self._plan, samples, order)) is None:
            return None
        fitter = SubsetFitter(model, plan, samples, order)
        cell_gain = self._stack.compute_gain(fitter.validation_indices)
        min_gain = max(cell_gain, subset_rules.MIN_GAIN)
        needs_trial = subset_rules.needs_trial(plan, len(order), bool(self._stack.fits))
        if needs_trial and fitter.estimate_gain(alphas) < min_gain:
            return None
        if (subset := fitter.fit_subset(tune_and_fit, min_gain)) is None:
            return None
        residuals = (1 - subset.weights) * self._residuals
        residuals += subset.weights * fitter.compute_residuals(subset.model)
        stack, scales = self._start_stack(subset.model, residuals, fitter.is_held_out)
        default = CellParameters(subset.model.kernel, np.median(subset.model.alphas))
        stack.add_partition(cell_rules.MIN_GAIN, default)
        # The subset's search has seen none of the validation samples.
        optimism = model.get_optimism(model.training.unique.n_unique)
        return self._build_model(
            stack,
            scales,
            subset=subset,
            optimism=1 + (optimism - 1) * (1 - subset.weights.mean()),
            training=fitter.validation.copy_samples(),
            trend=model.trend.interpolate_to(subset.model.trend, subset.weights),
        )

    def _start_stack(
        self, model: KernelRidgeModel, residuals: Array, is_test: Array | None = None
    ) -> tuple[CellStack, Array]:
        """Return an empty stack for ``residuals`` in unit scale, and their units."""
        unique = self._samples.unique
        scales = np.sqrt(np.average(residuals**2, axis=0, weights=unique.weights))
        scales[scales == 0] = 1
        data = TuningData(
            unique.X_unique,
            residuals,
            unique.compute_replicate_error(self._samples.targets),
            unique.weights,
            np.empty((unique.n_unique, 0)),
            None,
            is_test=is_test,
        ).scale_targets(scales)
        tuner = _build_tuner(model, self._plan, self._data, self._options)
        fitter = PartitionFitter(
            self._plan, data, self._points, self._widths, tuner, self._rng
        )
        return CellStack(fitter), scales

    def _build_model(
        self, stack: CellStack, scales: Array, **changes: Any
    ) -> LocalRidgeModel:
        model = self._model
        correction = stack.complete_correction(self._coordinates, scales)
        arguments = {f.name: getattr(model, f.name) for f in fields(model) if f.init}
        arguments["noise_std"] = correction.error_scales * correction.noise_ratio**0.5
        return LocalRidgeModel(**arguments | changes, correction=correction)


def _compute_residuals(
    model: StreamedRidgeModel, plan: RidgePlan
) -> tuple[Dataset, Array]:
    """Return the samples of the cells, and the mean residuals of the unique ones."""
    dataset = plan.dataset.drop_zero_weights()
    if dataset.n_samples > (max_samples := cell_rules.count_cell_samples(plan)):
        rng = check_random_state(plan.settings.random_state)
        if (indices := dataset.draw_subsample(max_samples, rng)) is not None:
            dataset = dataset.take_rows(indices)
    predictions = model.functions(dataset.X)
    # A slice converts lazy samples, and gathers those of a cluster.
    gathered = Dataset(dataset.X[:], dataset.y[:], dataset.sample_weight[:])
    model.trend.add_values(gathered.X, predictions)
    return gathered, gathered.unique.average_duplicates(gathered.targets - predictions)


def _build_tuner(
    model: KernelRidgeModel, plan: RidgePlan, data: TuningData, options: TuningOptions
) -> CellTuner:
    spaces = build_search_spaces(plan, data) if options.optimize_kernel else []

    def is_usable(space: SearchSpace) -> bool:
        # A kernel that reads further columns would fail on NaN that the model accepts.
        kernel = space.build_native_kernel(space.initial_thetas[0])
        return kernel.get_complete_columns(model.n_features) <= model.complete_columns

    use_likelihood = options.criterion == "likelihood" or (
        options.criterion == "auto" and data.replicate_error.is_dominant()
    )
    return CellTuner(
        model.kernel,
        model.n_features,
        next(filter(is_usable, spaces), None),
        "likelihood" if use_likelihood else "loo",
        options.alpha_grid,
        plan.settings.budget,
    )


def _select_coordinates(
    model: StreamedRidgeModel, plan: RidgePlan, rng: np.random.Generator
) -> tuple[CellCoordinates, Array]:
    """Return the axes along which to split, and the model's extent along each."""
    if cell_rules.should_split_features(plan):
        coordinates = CellCoordinates(model.kernel, model.n_features)
        return coordinates, np.sqrt(model.feature_importances)
    X: Samples = plan.in_memory.unique.X_unique
    centers = X[rng.permutation(X.shape[0])[:_N_COMPONENT_SAMPLES]]
    K = KernelOperator(model.native_kernel, centers).to_dense()
    K = K - K.mean(axis=0)
    eigenvalues, eigenvectors = np.linalg.eigh(K - K.mean(axis=1, keepdims=True))
    coef = np.ascontiguousarray(eigenvectors[:, -_N_COMPONENTS:])
    coordinates = CellCoordinates(model.kernel, model.n_features, centers, coef)
    return coordinates, np.sqrt(eigenvalues[-_N_COMPONENTS:].clip(0))
