"""The plans of the feature maps: their sizes, and which eigensolver runs on what."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from .._costs import (
    DENSE_EIGEN_SAMPLES_PER_COMPONENT,
    MAX_DENSE_EIGEN_SAMPLES,
    MAX_QUADRATURE_PRIMAL_FEATURES,
    MIN_SUBSAMPLING_RATIO,
)
from .._data.dataset import Dataset
from .._data.frames import get_column_label, get_column_names
from .._data.lazy import materialize, take_rows
from .._data.samples import as_numeric
from .._data.subsampling import has_frequent_duplicates
from .._data.summary import ColumnStatistics
from .._runtime import backend
from .._runtime.distributed import Partitions
from .._typing import Array
from ..kernels.automatic import make_expansion_kernel, make_feature_kernel
from ..kernels.base import Kernel
from ..kernels.capabilities import (
    TaylorSeries,
    count_finite_features,
    require_capability,
)
from ..kernels.encoding import Encoding, find_categorical_columns
from ..kernels.foreign import Precomputed
from ..kernels.resolve import (
    PRECOMPUTED_ERROR_MESSAGE,
    KernelSpec,
    is_auto,
    is_precomputed,
)
from ..measures import Measure
from ..operators import KernelOperator
from ..spectrum import closed_form, dense, finite, pivoted
from ..spectrum.nystroem import get_subsample_size
from .base import FitPlan, FitSettings
from .kernel import find_local_incomplete_columns, require_complete_columns

EIGENSOLVER_NAMES = ("auto", "dense", "pivoted")
# The frequencies, and the temporary arrays from which they are drawn.
_FOURIER_BYTES_PER_ENTRY = 24
# The tables that index the monomials take about as much memory as this many samples.
_TAYLOR_INDEX_ROWS = 8


def resolve_expansion_kernel(
    spec: KernelSpec, X: Any, dataset: Dataset
) -> tuple[Dataset, Any]:
    """Resolve the kernel of a feature map that depends on X only through its mean.

    Unlike `resolve_kernel`, this neither sorts nor deduplicates the samples, and it
    reads a Dask collection once. The weighted mean of the returned dataset, which is
    in local memory, is the point at which to expand the kernel.
    """
    if is_precomputed(spec.kernel):
        raise ValueError(PRECOMPUTED_ERROR_MESSAGE)
    names = get_column_names(X)
    incomplete = find_local_incomplete_columns(dataset, names)
    dataset = require_complete_columns(dataset, None, names, incomplete)
    dataset = dataset.drop_zero_weights()
    samples, weights = dataset.X, dataset.sample_weight
    is_distributed = isinstance(samples, Partitions)
    examples = samples.head if is_distributed else samples
    categorical = find_categorical_columns(X, examples, spec.categorical_features)
    if not is_auto(spec.kernel):
        kernel = spec.build_kernel(X, samples, weights, make_feature_kernel)
        if not is_distributed:
            return Dataset(materialize(samples), None, weights), kernel
    elif categorical:
        raise ValueError(
            f"Column {get_column_label(X, categorical[0])} holds categories, for which "
            "kernel='auto' has no such expansion. Use OneHotEncoder, or "
            "MercerFeatures(measure='empirical')."
        )
    elif not is_distributed:
        kernel, center = make_expansion_kernel(materialize(samples), weights)
        centers = np.broadcast_to(center, (len(weights), len(center)))
        return Dataset(centers, None, weights), kernel

    statistics = ColumnStatistics.from_partitions(samples, weights, categorical)
    if is_auto(spec.kernel):
        center, pair = statistics.make_equivalent_samples()
        kernel = make_feature_kernel(pair, np.ones(2), Encoding([]))
    else:
        center = statistics.make_mean_sample()
    return Dataset(center, None, np.ones(1)), kernel


@dataclass(frozen=True, eq=False, kw_only=True)
class FourierPlan(FitPlan):
    """A draw of random frequencies that fits in memory."""

    native_kernel: Kernel
    settings: FourierSettings


@dataclass(frozen=True, eq=False, kw_only=True)
class FourierSettings(FitSettings[FourierPlan]):
    """The parameters of `FourierFeatures`."""

    n_components: int

    def build_plan(
        self, dataset: Dataset, kernel: Any, native_kernel: Kernel
    ) -> FourierPlan:
        self.budget.check_fits(
            _FOURIER_BYTES_PER_ENTRY * self.n_components * dataset.n_features,
            f"A feature map with n_components={self.n_components:,}",
            "lower n_components",
        )
        return FourierPlan(
            dataset=dataset, kernel=kernel, native_kernel=native_kernel, settings=self
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class TaylorPlan(FitPlan):
    """A truncated power series, as a kernel with ``n_components`` features."""

    series: Kernel
    n_components: int


@dataclass(frozen=True, eq=False, kw_only=True)
class TaylorSettings(FitSettings[TaylorPlan]):
    """The parameters of `TaylorFeatures`."""

    degree: int

    def build_plan(
        self, dataset: Dataset, kernel: Any, native_kernel: Kernel
    ) -> TaylorPlan:
        X, weights = dataset.X, dataset.sample_weight
        inputs = native_kernel.prepare_inputs(X[:1])
        expandable = require_capability(native_kernel, TaylorSeries, inputs)
        series = expandable.build_taylor_kernel(X, weights, self.degree)
        n_components = count_finite_features(series, series.prepare_inputs(X[:1]))
        self.budget.check_fits(
            8 * n_components * (dataset.n_samples + _TAYLOR_INDEX_ROWS),
            f"With degree={self.degree}, a matrix of {dataset.n_samples:,} samples "
            f"and {n_components:,} features",
            "lower the degree, or use MercerFeatures",
        )
        return TaylorPlan(
            dataset=dataset,
            kernel=kernel,
            series=series,
            n_components=int(n_components),
        )


class EigensolverPlan(NamedTuple):
    """The eigensolver for one Gram matrix.

    Attributes
    ----------
    gram : KernelOperator
        The Gram matrix.
    n_components : float
        The number of eigenpairs or, below 1, the fraction of the trace.
    solver : {"primal", "dense", "pivoted"}
        The solver to run.
    has_primal_fallback : bool
        Whether the kernel's finite features can replace an inaccurate result.
    """

    gram: KernelOperator
    n_components: float
    solver: str
    has_primal_fallback: bool


@dataclass(frozen=True, eq=False, kw_only=True)
class MercerPlan(FitPlan):
    """The method by which to compute eigenfeatures. Each has a subclass."""

    native_kernel: Kernel
    settings: MercerSettings


@dataclass(frozen=True, eq=False, kw_only=True)
class InMemoryPlan(MercerPlan):
    """Decompose the Gram matrix of the unique samples."""

    eigensolver: EigensolverPlan


@dataclass(frozen=True, eq=False, kw_only=True)
class SubsamplingPlan(MercerPlan):
    """Decompose adaptive subsamples, and stream all samples once for each."""

    n_components: float
    subsample_size: int

    def plan_subsample(
        self, gram: KernelOperator, n_components: float
    ) -> EigensolverPlan:
        """Select a solver whose result is an expansion over the subsample."""
        return self.settings.select_eigensolver(
            gram, n_components, self.settings.solver, allow_primal=False
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class ClosedFormPlan(MercerPlan):
    """Use the kernel's known eigenpairs under a product of ``marginals``."""

    marginals: list[Measure]


@dataclass(frozen=True, eq=False, kw_only=True)
class QuadraturePlan(MercerPlan):
    """Discretize the ``marginals`` of the features that the kernel depends on."""

    marginals: list[Measure]
    active_columns: list[int]

    def plan_rule(self, nodes: Array) -> EigensolverPlan:
        """Select the solver for the nodes of one quadrature rule."""
        kernel, settings = self.native_kernel, self.settings
        try:
            inputs = kernel.prepare_inputs(nodes)
        except ValueError as error:
            raise ValueError(
                f"kernel={self.kernel!r} cannot take measure={settings.measure!r}. "
                f"{error}"
            ) from error
        solver = settings.solver
        n_features = count_finite_features(kernel, inputs)
        if solver == "auto" and n_features > MAX_QUADRATURE_PRIMAL_FEATURES:
            solver = "dense"  # "pivoted" would add its 2% to the quadrature error
        n_components = min(settings.n_components, len(nodes))
        gram = KernelOperator(kernel, nodes)
        return settings.select_eigensolver(gram, n_components, solver)


@dataclass(frozen=True, eq=False, kw_only=True)
class MercerSettings(FitSettings[MercerPlan]):
    """The parameters of `MercerFeatures`.

    Attributes
    ----------
    n_components : float
        The number of features; below 1, the fraction of the trace; ``inf`` for all.
    measure : "empirical" or Measure
        The measure of the integral operator.
    center : bool
        Whether to center the kernel.
    solver : str
        The requested solver, or ``"auto"``.
    feature_names : ndarray or None
        The column names of X, which a labeled measure must match.
    """

    n_components: float
    measure: Any
    center: bool
    solver: str
    feature_names: Array | None

    def build_plan(
        self, dataset: Dataset, kernel: Any, native_kernel: Kernel
    ) -> MercerPlan:
        common = {"kernel": kernel, "native_kernel": native_kernel, "settings": self}
        if isinstance(self.measure, Measure):
            return self._plan_measure(dataset, native_kernel, common)

        n_nonzero = int(np.count_nonzero(dataset.sample_weight))
        n_components = min(self.n_components, n_nonzero)
        size = get_subsample_size(pivoted.get_initial_rank(n_components))
        streamed = self._select_streamed_samples(dataset, native_kernel, size)
        if streamed is not None:
            return SubsamplingPlan(
                **common,
                dataset=streamed,
                n_components=n_components,
                subsample_size=size,
            )

        dataset = dataset.gather()
        gram = KernelOperator(native_kernel, dataset.unique.X_unique)
        n_components = min(self.n_components, len(gram))
        eigensolver = self.select_eigensolver(gram, n_components, self.solver)
        return InMemoryPlan(**common, dataset=dataset, eigensolver=eigensolver)

    def select_eigensolver(
        self,
        gram: KernelOperator,
        n_components: float,
        solver: str,
        allow_primal: bool = True,
    ) -> EigensolverPlan:
        """Resolve ``solver="auto"``, and check that the solver fits the budget."""
        has_primal = allow_primal and finite.is_applicable(gram, self.budget)
        rank = pivoted.get_initial_rank(n_components)
        if solver == "auto":
            if has_primal and count_finite_features(gram.kernel, gram.inputs) <= rank:
                return EigensolverPlan(
                    gram, n_components, "primal", has_primal_fallback=False
                )
            is_small = len(gram) <= max(
                MAX_DENSE_EIGEN_SAMPLES,
                DENSE_EIGEN_SAMPLES_PER_COMPONENT * n_components,
            )
            is_dense = is_small and self.budget.can_allocate(
                dense.estimate_memory(gram)
            )
            solver = "dense" if is_dense else "pivoted"
        if solver == "dense":
            self.budget.check_fits(
                dense.estimate_memory(gram),
                f"solver='dense' on {len(gram):,} unique samples",
                "use solver='pivoted'",
            )
        else:
            pivoted.check_memory(gram, rank, self.budget)
        return EigensolverPlan(gram, n_components, solver, has_primal)

    def _plan_measure(
        self, dataset: Dataset, kernel: Kernel, common: dict[str, Any]
    ) -> MercerPlan:
        first_sample = dataset.X[:1]
        kernel.prepare_inputs(first_sample)  # validates the kernel's parameters
        marginals = self.measure.get_marginals(dataset.n_features, self.feature_names)
        active_columns = sorted(kernel.get_active_columns(len(marginals))) or [0]
        as_numeric(first_sample.reshape(1, -1)[:, active_columns])  # raises on text
        common = common | {"dataset": dataset, "marginals": marginals}
        allows_closed_form = self.solver == "auto" and not self.center
        if allows_closed_form and closed_form.is_applicable(kernel, marginals):
            return ClosedFormPlan(**common)
        return QuadraturePlan(**common, active_columns=active_columns)

    def _select_streamed_samples(
        self, dataset: Dataset, kernel: Kernel, subsample_size: int
    ) -> Dataset | None:
        """Return the samples to stream, or None if all should be held in memory."""
        X, weights = dataset.X, dataset.sample_weight
        max_in_memory = MIN_SUBSAMPLING_RATIO * subsample_size
        if (
            np.count_nonzero(weights) <= max_in_memory
            or self.solver == "dense"
            or isinstance(kernel, Precomputed)
        ):
            return None
        if has_frequent_duplicates(X, weights, subsample_size):
            unique = dataset.unique
            if unique.n_unique <= max_in_memory:
                return None
            dataset = Dataset(take_rows(X, unique.unique_indices), None, unique.weights)
        else:
            dataset = dataset.drop_zero_weights()
        if isinstance(dataset.X, Partitions):
            return dataset
        # The primal solver reads finite features in chunks, and is exact.
        gram = KernelOperator(kernel, backend.take(dataset.X, slice(subsample_size)))
        return None if finite.is_applicable(gram, self.budget) else dataset
