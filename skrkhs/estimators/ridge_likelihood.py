"""The marginal likelihood of a fitted ridge estimator."""

from typing import Any

from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from .._runtime.threads import execution_context
from ..models.likelihood import MarginalLikelihood, check_theta
from ..models.ridge import KernelRidgeModel, RidgeModel
from .base import KernelEstimator


class MarginalLikelihoodMixin(KernelEstimator[RidgeModel]):
    """The likelihood interface of ``GaussianProcessRegressor``, computed on demand."""

    def log_marginal_likelihood(
        self, theta: ArrayLike | None = None, eval_gradient: bool = False
    ) -> Any:
        """Return the log marginal likelihood of the training data.

        The covariance of y is σ² (K + alpha / sample_weight), where σ² takes its best
        value for each ``theta``; after a fit with ``noise_variance``, it keeps its
        fitted value. The intercept and the trend are integrated out (REML). With
        landmarks, K is the Nyström approximation on them. Targets are summed over.

        Parameters
        ----------
        theta : array-like of shape (n_dims,) or (n_dims + 1,), default=None
            The logarithms of the kernel's free hyperparameters, laid out as
            ``kernel_.theta``. A further entry is log(alpha), for all targets; without
            it, alpha is the fitted one. By default, all take their fitted values.
        eval_gradient : bool, default=False
            Whether to return the gradient too. Its entry for alpha, and every entry
            for a banded, primal or landmark fit, is a central difference.

        Returns
        -------
        log_likelihood : float
            The log marginal likelihood.
        gradient : ndarray with the shape of theta
            Its gradient with respect to ``theta``. Only if ``eval_gradient``.

        Examples
        --------
        >>> from skrkhs import RepresenterRidge
        >>> from skrkhs.kernels import Gaussian
        >>> model = RepresenterRidge(0.1, kernel=Gaussian())
        >>> _ = model.fit([[0], [1], [2], [3]], [0.0, 1.0, 3.0, 4.0])
        >>> _, gradient = model.log_marginal_likelihood([0.0], eval_gradient=True)
        >>> bool(gradient[0] > 0)  # a longer length scale is more likely
        True
        """
        model = self._get_likelihood_model("log_marginal_likelihood", ValueError)
        if theta is None:
            if eval_gradient:
                raise ValueError(
                    "Gradient can only be evaluated for theta!=None. Pass "
                    "theta=kernel_.theta with eval_gradient=True."
                )
            return self.log_marginal_likelihood_value_
        values = check_theta(theta, model.kernel)
        with execution_context(self.verbose, model.training.n_samples**2):
            likelihood = MarginalLikelihood(model, self._get_budget())
            if eval_gradient:
                return likelihood.compute_value_and_gradient(values)
            return likelihood.compute_value(values)

    @property
    def log_marginal_likelihood_value_(self) -> float:
        """The log marginal likelihood of the fit. The first access factorizes."""
        model = self._get_likelihood_model(
            "log_marginal_likelihood_value_", AttributeError
        )
        if "likelihood" not in model.cache:
            with execution_context(self.verbose, model.training.n_samples**2):
                likelihood = MarginalLikelihood(model, self._get_budget())
                model.cache["likelihood"] = likelihood.compute_value()
        return model.cache["likelihood"]

    def _get_likelihood_model(
        self, purpose: str, error: type[Exception]
    ) -> KernelRidgeModel:
        """Return the fitted model, or raise ``error`` if it lacks training data."""
        check_is_fitted(self)
        if not isinstance(model := self._model, KernelRidgeModel):
            raise error(
                f"{purpose} needs the Gram matrix, which kernel='precomputed' does not "
                "store. Pass the kernel itself, or read best_score_ from "
                "RepresenterRidgeCV(criterion='likelihood')."
            )
        if self._device:
            self._get_space(purpose, error)  # raises
        if not model.has_all_samples:
            raise error(
                f"{purpose} needs all training samples, and the model on "
                f"{model.n_landmarks} landmarks stores only "
                f"{model.training.n_samples:,} of them. Read best_score_ from "
                "RepresenterRidgeCV(criterion='likelihood')."
            )
        return model
