"""The search of `RepresenterRidgeCV`, in the service of another loss."""

from typing import Any

from .._data.dataset import Dataset
from .._data.distributed_dataset import check_regression_dataset
from .._data.frames import get_column_names
from .._data.near_duplicates import merge_near_duplicates
from .._planning import plan_fit
from .._runtime.threads import execution_context
from .._typing import Array
from ..kernels.summary import attach_summary
from ..tuning.logistic import LogisticKernel
from ..tuning.ridge import TuningOptions, tune_logistic_kernel
from .ridge_cv import RepresenterRidgeCV


class KernelTuner(RepresenterRidgeCV):
    """Learns a kernel for a fit under another loss.

    It adds no nugget, which would absorb the residuals that such a loss is to weigh.
    """

    def tune_for_log_loss(
        self, X: Any, y_signed: Array, weights: Array
    ) -> LogisticKernel | None:
        """Return the result of `tune_logistic_kernel`, without fitting a ridge."""
        samples = self._check_training_samples(X)
        dataset = check_regression_dataset(samples, y_signed, weights)
        options = self._check_options(X, dataset, {})
        settings = self._check_tuning_settings(X, dataset)
        with execution_context(self.verbose):
            dataset, kernel = self._resolve_initial_kernel(X, dataset, settings)
            plan = plan_fit(merge_near_duplicates(dataset), kernel, settings)
            tuned = tune_logistic_kernel(next(plan.attempts), options)
        if tuned is None:
            return None
        result, search_state = tuned
        samples = dataset.drop_zero_weights().X
        attach_summary(result.kernel, samples, get_column_names(X))
        self._set_search_state(search_state)
        return result

    def _allows_cells(self) -> bool:
        return False  # only the kernel is needed, and not the predictions

    def _check_options(
        self, X: Any, dataset: Dataset, split_params: dict[str, Any]
    ) -> TuningOptions:
        options = super()._check_options(X, dataset, split_params)
        return options._replace(allow_nugget=False)
