"""Explicit features from a kernel's leading eigenfunctions."""

from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils import Tags

from .._data.parameters import check_choice, is_positive_integer
from .._data.validation import check_finite_array
from .._migrations.features import migrate_mercer_v2_to_v3
from .._persistence import set_module
from .._planning import plan_fit
from .._planning.features import (
    EIGENSOLVER_NAMES,
    MercerPlan,
    MercerSettings,
    resolve_expansion_kernel,
)
from .._planning.kernel import resolve_kernel
from .._runtime import backend
from .._runtime.distributed import is_dask
from .._runtime.threads import execution_context
from .._typing import Array
from ..function import RKHSFunction
from ..kernels.automatic import make_feature_kernel
from ..kernels.resolve import is_precomputed
from ..measures import Measure
from ..models.mercer import MercerModel
from ..models.mercer_fitting import MercerFit, fit_mercer
from .base import fit_method
from .dispatch import dispatch_prediction
from .transformer import BaseFeatureMap, get_output_dtype


@set_module("skrkhs")
class MercerFeatures(BaseFeatureMap[MercerModel]):
    """Features zⱼ(x) = √λⱼ φⱼ(x), for which z(x)·z(x′) ≈ k(x, x′).

    The λⱼ and φⱼ are the leading eigenvalues and eigenfunctions of the kernel's
    integral operator under a measure, by default the weighted training samples. No
    other features of that number approximate the kernel as well there.

    Parameters
    ----------
    kernel : str, kernel object or callable, default="auto"
        As in :class:`RepresenterRidge`. ``"auto"`` is a Gaussian kernel scaled to each
        feature's standard deviation.
    n_components : int, float or None, default=100
        The number of features; a fraction of the trace between 0 and 1; or None
        for all. Components beyond the numerical rank are dropped.
    gamma : float, default=None
        For a kernel name, as in ``Nystroem``.
    degree : float, default=3
        For a kernel name, as in ``Nystroem``.
    coef0 : float, default=1
        For a kernel name, as in ``Nystroem``.
    kernel_params : dict, default=None
        Keyword arguments for a callable kernel.
    categorical_features : "from_dtype", array-like or None, default="from_dtype"
        For ``kernel="auto"``, the names, indices or boolean mask of the numeric columns
        that hold categories. By default, those with a categorical dtype. Columns of
        strings always do, unless None rejects them.
    measure : "empirical" or measure, default="empirical"
        The weighted training samples, or a :class:`~skrkhs.measures.Normal` or
        :class:`~skrkhs.measures.Uniform`. X then determines only the number of
        input features and an ``"auto"`` kernel.
    center : bool, default=False
        Whether to center the kernel, as ``KernelPCA`` does. The true trace
        then takes one pass over all pairs of samples.
    solver : {"auto", "dense", "pivoted"}, default="auto"
        ``"dense"`` is exact. ``"pivoted"`` works from a randomly pivoted Cholesky
        factor, to within 2% of the optimal trace error. ``"auto"`` is
        dense on small inputs. Under a measure it takes a closed form where there
        is one; otherwise the solvers work on the nodes of a quadrature rule.
    max_memory : int, default=None
        As in :class:`RepresenterRidge`.
    random_state : int, RandomState or None, default=0
        The seed for choosing pivots.
    verbose : int, default=0
        Whether to show progress bars.

    Attributes
    ----------
    eigenvalues_ : ndarray of shape (n_components_,)
        The λⱼ, in descending order. For n samples of equal weight, they are the
        eigenvalues of the Gram matrix divided by n.
    explained_variance_ratio_ : ndarray of shape (n_components_,)
        Each eigenvalue divided by the operator's true trace.
    residual_trace_ : float
        A bound on the total underestimate of the eigenvalues; 0 for ``"dense"``.
        Under quadrature it adds their total change from a rule of half the size.
    n_components_ : int
        The number of features.
    kernel_ : kernel object or "precomputed"
        The kernel that was used, with columns given by position.
    solver_ : str
        The solver that finished. It is ``"primal"`` where the finite features of
        a linear or polynomial kernel were cheaper, or more accurate, than K,
        and ``"closed_form"`` where no matrix was needed.
    n_features_in_ : int
        The number of input features seen in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        Their names, if X was a frame with string names.

    Examples
    --------
    >>> import numpy as np
    >>> from skrkhs import MercerFeatures
    >>> from skrkhs.kernels import Gaussian
    >>> X = np.linspace(-2, 2, 200)[:, None]
    >>> Z = MercerFeatures(Gaussian(), n_components=10).fit_transform(X)
    >>> bool(abs(Z @ Z.T - Gaussian()(X)).max() < 1e-4)
    True
    """

    _migrations: ClassVar = {2: migrate_mercer_v2_to_v3}

    def __init__(
        self,
        kernel: Any = "auto",
        *,
        n_components: float | None = 100,
        gamma: float | str | None = None,
        degree: float = 3,
        coef0: float = 1,
        kernel_params: dict[str, Any] | None = None,
        categorical_features: Any = "from_dtype",
        measure: Any = "empirical",
        center: bool = False,
        solver: str = "auto",
        max_memory: float | None = None,
        random_state: Any = 0,
        verbose: int = 0,
    ) -> None:
        self.kernel = kernel
        self.n_components = n_components
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.kernel_params = kernel_params
        self.categorical_features = categorical_features
        self.measure = measure
        self.center = center
        self.solver = solver
        self.max_memory = max_memory
        self.random_state = random_state
        self.verbose = verbose

    @fit_method
    def fit(
        self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Compute the eigenfunctions.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            The training samples; for ``"precomputed"``, their Gram matrix.
        y : None
            Not used.
        sample_weight : float or array-like of shape (n_samples,), default=None
            Repeat counts, which need not be integers.

        Returns
        -------
        self : MercerFeatures
            The fitted transformer.
        """
        self._fit_model(X, sample_weight)
        return self

    @fit_method
    def fit_transform(
        self, X: Any, y: Any = None, sample_weight: ArrayLike | None = None
    ) -> Array:
        """Fit, and return the features of X. See `fit` and `transform`."""
        plan, fit = self._fit_model(X, sample_weight)
        # A solver's own features are missing or inaccurate at samples of low weight.
        if fit.unique_features is None or sample_weight is not None or is_dask(X):
            return self.transform(X)
        inverse_indices = plan.dataset.unique.inverse_indices
        features = backend.take(fit.unique_features, inverse_indices)
        return backend.astype(features, get_output_dtype(X))

    @dispatch_prediction
    def eigenfunctions(self, X: Any) -> Array:
        """Return the values φⱼ(x), which are orthonormal under the measure.

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            As in `transform`.

        Returns
        -------
        ndarray of shape (n_samples, n_components_)
            One column for each eigenfunction.
        """
        features = self._predict_outputs(X)
        return features / backend.move_like(np.sqrt(self._model.eigenvalues), features)

    @dispatch_prediction
    def truncation_error(self, X: Any) -> Array:
        """Return e(x) = k(x, x) − ‖z(x)‖², with k centered if the features are.

        At any two points, abs(k(x, x′) − z(x)·z(x′)) ≤ √(e(x) e(x′)).

        Parameters
        ----------
        X : array, sparse matrix or frame of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        ndarray of shape (n_samples,)
            The residual diagonal e(x).
        """
        samples = self._check_new_samples(X)
        self._check_kernel_function("truncation_error")
        with execution_context(self.verbose, samples.shape[0] * self._model.n_terms):
            return self._model.compute_truncation_error(samples)

    def function(self, a: ArrayLike) -> RKHSFunction:
        """Return the function Σⱼ aⱼ φⱼ, whose squared norm is Σⱼ aⱼ² / λⱼ.

        Parameters
        ----------
        a : array-like of shape (n_components_,) or (n_components_, n_functions)
            A coefficient for each eigenfunction.

        Returns
        -------
        RKHSFunction
            The function, in the kernel's space.
        """
        space, model = self._get_space("function"), self._model
        if model.is_centered:
            raise ValueError(
                "With center=True, the eigenfunctions include a constant that may lie "
                "outside the kernel's space. Fit with center=False."
            )
        a = check_finite_array(a, "a")
        if a.ndim not in (1, 2) or len(a) != self.n_components_:
            raise ValueError(
                f"a needs {self.n_components_} coefficients, one for each component; "
                f"got shape {a.shape}."
            )
        feature_coef = a.reshape(len(a), -1) / np.sqrt(model.eigenvalues)[:, None]
        expansion = model.functions.combine_outputs(feature_coef)
        return RKHSFunction.from_terms(space, [expansion], a.shape[1:])

    def coefficients(self, f: RKHSFunction) -> Array:
        """Return aⱼ = λⱼ ⟨f, φⱼ⟩, the mean of f φⱼ under the measure.

        ``function(a)`` is then the projection of f on the eigenfunctions.

        Parameters
        ----------
        f : RKHSFunction
            A function of the same kernel's space.

        Returns
        -------
        ndarray of shape (n_components_,) or (n_components_, n_functions)
            A coefficient for each eigenfunction.
        """
        space, model = self._get_space("coefficients"), self._model
        shape = (self.n_components_,)
        features = RKHSFunction.from_terms(space, [model.functions], shape)
        return f.reshape_outputs(
            np.sqrt(model.eigenvalues)[:, None] * features.compute_inner_products(f)
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        is_empirical = not isinstance(self.measure, Measure)
        tags.array_api_support = is_empirical and not is_precomputed(self.kernel)
        return tags

    def _fit_model(self, X: Any, sample_weight: Any) -> tuple[MercerPlan, MercerFit]:
        dataset = self._check_dataset(X, sample_weight)
        settings, spec = self._check_settings(), self._get_kernel_spec()
        is_empirical = not isinstance(self.measure, Measure)
        n_entries = dataset.n_samples**2 if is_empirical else np.inf
        with execution_context(self.verbose, n_entries):
            if is_empirical:
                dataset, kernel = resolve_kernel(spec, X, dataset, make_feature_kernel)
            else:
                dataset, kernel = resolve_expansion_kernel(spec, X, dataset)
            plan = plan_fit(dataset, kernel, settings)
            fit = fit_mercer(plan)
            self._set_model(fit.model)
        return plan, fit

    def _check_settings(self) -> MercerSettings:
        check_choice(self.center, "center", (True, False))
        check_choice(self.solver, "solver", EIGENSOLVER_NAMES)
        if not (isinstance(self.measure, Measure) or self.measure == "empirical"):
            raise ValueError(
                "measure must be 'empirical', or Normal(...) or Uniform(...) from "
                f"skrkhs.measures; got {self.measure!r}."
            )
        return MercerSettings(
            n_components=self._check_n_components(),
            measure=self.measure,
            center=bool(self.center),
            solver=self.solver,
            feature_names=getattr(self, "feature_names_in_", None),
            budget=self._get_budget(),
            random_state=self.random_state,
        )

    def _check_n_components(self) -> float:
        """Return a count, a fraction of the trace, or ``inf`` for all components."""
        n_components: Any = self.n_components
        if n_components is None and not isinstance(self.measure, Measure):
            return np.inf
        if is_positive_integer(n_components):
            return int(n_components)
        if isinstance(n_components, Real) and 0 < float(n_components) < 1:
            return float(n_components)
        raise ValueError(
            "n_components must be a positive integer, a fraction of the trace strictly "
            "between 0 and 1 or, with measure='empirical', None; got "
            f"{n_components!r}."
        )
