"""Update a ridge model with a batch of samples, for ``partial_fit``."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from .._data.dataset import Dataset
from .._data.subsampling import draw_subsample
from .._planning import plan_fit
from .._planning.ridge import RidgeSettings
from ..solvers.ridge.incremental import CholeskyUpdate, IncrementalCholesky
from ..solvers.ridge.nystroem import count_landmarks
from ..solvers.ridge.statistics import SufficientStatistics
from ..solvers.ridge.streaming import StreamingDesign
from ..spectrum.nystroem import NystroemBasis, get_subsample_size
from .drift import derive_new_kernel, needs_new_landmarks, reweight_stored_samples
from .ridge import KernelRidgeModel, NystroemRidgeModel, RidgeModel, StreamedRidgeModel
from .ridge_fitting import (
    fit_from_statistics,
    fit_ridge,
    get_min_alpha,
    prepare_streaming,
    solve_streamed_fields,
)

# NumPy's hypergeometric sampler takes no larger population.
_MAX_POPULATION = 10**9 - 1
# The relative error in second moments up to which a subsample represents all samples.
_MAX_MOMENT_ERROR = 0.5


def update_model(
    model: KernelRidgeModel,
    batch: Dataset,
    settings: RidgeSettings,
    derive_kernel: Callable[[Dataset], Any],
) -> RidgeModel:
    """Return the fit to the model's samples and ``batch``. ``model`` stays valid.

    ``derive_kernel`` resolves ``kernel="auto"`` on a dataset.
    """
    new_kernel = None
    if model.requested_kernel is None:
        new_kernel = derive_new_kernel(model, batch, derive_kernel)
        kernel = model.kernel if new_kernel is None else new_kernel
    else:
        kernel = model.requested_kernel

    if (
        isinstance(model, NystroemRidgeModel)
        and new_kernel is None
        and _has_all_landmarks(model)
        and not needs_new_landmarks(model, batch, settings.budget)
    ):
        return _add_to_statistics(model, batch, settings)
    if isinstance(model, StreamedRidgeModel) and not model.has_all_samples:
        return _rebuild_statistics(model, batch, kernel, settings)
    return _refit_all_samples(model, batch, kernel, settings)


def _has_all_landmarks(model: NystroemRidgeModel) -> bool:
    requested = model.requested_landmarks
    if isinstance(model, StreamedRidgeModel) or not isinstance(requested, int):
        return True
    return model.n_landmarks == requested


def _refit_all_samples(
    model: KernelRidgeModel, batch: Dataset, kernel: Any, settings: RidgeSettings
) -> RidgeModel:
    """Fit again, extending the previous Cholesky factor where there is one."""
    factor = model.cache.pop("factor", None) or IncrementalCholesky()
    model.cache.clear()  # frees the posterior's memory for the solver
    plan = plan_fit(model.training.concatenate(batch), kernel, settings)
    unique = plan.in_memory.unique
    weights = unique.sample_weight[unique.nonzero_weight_indices]
    updated = fit_ridge(plan, CholeskyUpdate(factor, unique.inverse_indices, weights))
    updated.cache["factor"] = factor
    return updated


def _add_to_statistics(
    model: NystroemRidgeModel, batch: Dataset, settings: RidgeSettings
) -> StreamedRidgeModel:
    """Merge the batch into the sufficient statistics, on the same landmarks."""
    basis = model.build_basis(settings.budget)
    min_alpha = get_min_alpha(settings, settings.alphas)
    if isinstance(model, StreamedRidgeModel):
        design, statistics = model.design, model.statistics
    else:
        stored = model.training.drop_zero_weights()
        design = StreamingDesign.from_subsample(stored, settings.trend)
        statistics = design.accumulate_statistics(basis, stored, min_alpha)
    subsample = _update_reservoir(model, batch, statistics.n_samples, settings)
    batch_statistics = design.accumulate_statistics(
        basis, batch.drop_zero_weights(), min_alpha
    )
    statistics = statistics.merge(batch_statistics)
    return _solve_on_same_landmarks(
        model, basis, design, statistics, subsample, settings
    )


def _solve_on_same_landmarks(
    model: NystroemRidgeModel,
    basis: NystroemBasis,
    design: StreamingDesign,
    statistics: SufficientStatistics,
    subsample: Dataset,
    settings: RidgeSettings,
) -> StreamedRidgeModel:
    return StreamedRidgeModel(
        **solve_streamed_fields(settings, basis, design, statistics, subsample),
        kernel=model.kernel,
        n_features=model.n_features,
        prediction_kernel=model.prediction_kernel,
        requested_kernel=model.requested_kernel,
        noise_model=model.noise_model,
        requested_landmarks=model.requested_landmarks,
    )


def _rebuild_statistics(
    model: StreamedRidgeModel, batch: Dataset, kernel: Any, settings: RidgeSettings
) -> StreamedRidgeModel:
    """Select new landmarks, with pseudo-observations for the discarded samples."""
    pseudo_observations = _make_pseudo_observations(model, settings)
    n_samples = model.statistics.n_samples
    subsample = _update_reservoir(model, batch, n_samples, settings)
    dataset = pseudo_observations.concatenate(batch)
    plan = plan_fit(dataset, kernel, replace(settings, subsample=subsample))
    basis, design = prepare_streaming(plan)
    min_alpha = get_min_alpha(settings, settings.alphas)
    earlier, latest = (
        design.accumulate_statistics(basis, part, min_alpha)
        for part in (pseudo_observations, batch.drop_zero_weights())
    )
    statistics = replace(earlier, n_samples=n_samples).merge(latest)
    return fit_from_statistics(plan, basis, design, statistics)


def _make_pseudo_observations(
    model: StreamedRidgeModel, settings: RidgeSettings
) -> Dataset:
    """Return the stored subsample, adjusted to substitute for all samples so far.

    It is reweighted, and its targets become y + f_all(x) − f_sub(x), where f_all is
    the model and f_sub the same fit to the subsample alone. This control variate
    cancels the subsampling error within the landmarks' span.
    """
    subsample = reweight_stored_samples(model)
    settings = replace(settings, alphas=model.alphas)
    basis = model.build_basis(settings.budget)
    min_alpha = get_min_alpha(settings, model.alphas)
    statistics = model.design.accumulate_statistics(basis, subsample, min_alpha)
    _check_representative(statistics, model.statistics, len(basis))
    subsample_model = _solve_on_same_landmarks(
        model, basis, model.design, statistics, subsample, settings
    )
    correction = model.predict(subsample.X) - subsample_model.predict(subsample.X)
    return replace(subsample, y=subsample.y + correction.reshape(subsample.y.shape))


def _check_representative(
    subsample: SufficientStatistics, population: SufficientStatistics, n_landmarks: int
) -> None:
    """Raise unless both have similar Σ w ψⱼ(x)² for the landmark features ψⱼ."""
    actual, expected = (
        np.square(statistics.R[:, -n_landmarks:]).sum(axis=0)
        for statistics in (subsample, population)
    )
    error = abs(actual - expected).sum()
    if error > _MAX_MOMENT_ERROR * expected.sum():
        raise ValueError(
            "partial_fit needs a new kernel or new landmarks for this batch, but the "
            f"{subsample.n_samples:,} stored samples do not represent all "
            f"{population.n_samples:,}: their weighted second moments differ by "
            f"{error / expected.sum():.0%}, as with very uneven sample_weight. Start "
            "again with shuffled batches, or with a kernel object and an array of "
            "landmarks in n_components that covers all samples."
        )


def _update_reservoir(
    model: NystroemRidgeModel, batch: Dataset, n_seen: int, settings: RidgeSettings
) -> Dataset:
    """Return a reservoir sample of the ``n_seen`` samples so far and ``batch``."""
    size = get_subsample_size(count_landmarks(settings.landmarks))
    new = batch.drop_zero_weights()
    n_total = n_seen + new.n_samples
    if n_total <= size:
        return model.training.concatenate(batch)
    seed = check_random_state(settings.random_state).randint(np.iinfo(np.int32).max)
    rng = np.random.default_rng([seed, n_total])
    n_new = rng.hypergeometric(new.n_samples, min(n_seen, _MAX_POPULATION), size)
    stored = model.training.drop_zero_weights()
    stored = stored.take_rows(draw_subsample(stored.sample_weight, size - n_new, rng))
    new = new.take_rows(draw_subsample(new.sample_weight, n_new, rng))
    return stored.concatenate(new)
