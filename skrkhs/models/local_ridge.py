"""A landmark model whose residuals are fitted exactly within cells."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from .._data.dataset import Dataset
from .._data.replicates import ReplicateError
from .._runtime import backend
from .._runtime.devices import UnsupportedDeviceError
from .._runtime.memory import MemoryBudget
from .._typing import Array
from ..expansions import Expansion, KernelExpansion
from ..expansions.cells import PiecewiseExpansion
from ..operators import KernelOperator
from ..solvers.base import RidgeProblem
from ..solvers.ridge.cells import BlendedTerm, CorrectedPosterior, LocalCorrection
from ..solvers.ridge.design import RidgeDesign
from ..solvers.ridge.extrapolation import ExtrapolationVariance
from ..solvers.ridge.feature_posterior import FeatureMap, FeaturePosterior
from ..solvers.ridge.posterior import Posterior
from ..solvers.ridge.posterior_plans import PosteriorPlan, plan_nystroem_posterior
from ..spectrum.nystroem import NystroemBasis
from .imputation import HotDeck
from .ridge import StreamedRidgeModel
from .subset import SubsetFit


@dataclass(frozen=True, eq=False, kw_only=True)
class LocalRidgeModel(StreamedRidgeModel, kind="local_ridge"):
    """A streamed Nyström fit plus a ``correction``, to which ``noise_std`` refers.

    With a ``subset``, the correction fits the residuals of the blend with it. ``trend``
    is then that of the blend, and ``training`` holds no sample of the subset.
    """

    correction: LocalCorrection
    subset: SubsetFit | None = None

    @cached_property
    def complete_columns(self) -> set[int]:
        columns = self.native_kernel.get_complete_columns(self.n_features)
        return columns | self.subset.model.complete_columns if self.subset else columns

    @cached_property
    def functions(self) -> Expansion:
        if device := backend.get_device(self.dual_coef):
            raise UnsupportedDeviceError("A model with cells", device)
        landmarks = KernelExpansion(self.native_kernel, self.centers, self.dual_coef)
        if (subset := self.subset) is None:
            return PiecewiseExpansion(landmarks, self.correction.cells)
        return PiecewiseExpansion(
            landmarks.combine_outputs(np.diag(1 - subset.weights)),
            self.correction.cells,
            subset.model.functions.combine_outputs(np.diag(subset.weights)),
        )

    @cached_property
    def hot_deck(self) -> HotDeck | None:
        return HotDeck(self.training.X)

    def _plan_posterior(
        self, dataset: Dataset, operator: KernelOperator, budget: MemoryBudget
    ) -> tuple[RidgeDesign, PosteriorPlan]:
        design, totals = self._build_design_and_totals(dataset)
        totals = totals._replace(residual_trace=0.0)
        basis = self.build_basis(budget).with_reference(operator.inputs)
        feature_map = FeatureMap(
            basis.transform_prepared, basis.compute_feature_vjp, is_exact=True
        )

        blended = self._build_blended_term(dataset, budget)

        def build_posterior(
            problem: RidgeProblem, error: ReplicateError, targets: slice | Array
        ) -> Posterior:
            landmarks = FeaturePosterior(
                operator, problem, error, feature_map, totals.take_targets(targets)
            )
            extrapolation = self._build_extrapolation(basis, targets)
            X = dataset.unique.X_unique
            return CorrectedPosterior(
                landmarks,
                extrapolation,
                self.correction,
                X,
                problem.weights,
                targets,
                blended,
            )

        plan = plan_nystroem_posterior(operator, design.problem, basis, totals)
        return design, plan._replace(build=build_posterior)

    def _build_extrapolation(
        self, basis: NystroemBasis, targets: slice | Array
    ) -> ExtrapolationVariance:
        """Return the landmarks' prior, in the mean unit of the targets' corrections."""
        scales = self.correction.error_scales[targets]
        ratios = (self.signal_std[targets][scales > 0] / scales[scales > 0]) ** 2
        operator = KernelOperator(self.native_kernel, self.training.unique.X_unique)
        return ExtrapolationVariance(basis, operator, ratios.sum() / (len(ratios) or 1))

    def _build_blended_term(
        self, dataset: Dataset, budget: MemoryBudget
    ) -> BlendedTerm | None:
        if (subset := self.subset) is None:
            return None

        def compute_loo_residuals(row_indices: Array) -> Array:
            unique = dataset.unique
            y = unique.average_duplicates(dataset.targets)[row_indices]
            return y - subset.predict_leave_one_out(
                unique.X_unique[row_indices], budget
            )

        return BlendedTerm(subset.weights, compute_loo_residuals)
