"""An element of a reproducing kernel Hilbert space, with its arithmetic and norm."""

from collections.abc import Sequence
from functools import reduce
from numbers import Real
from operator import iadd
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from ._data.conversion import convert_samples
from ._data.frames import get_column_names
from ._data.samples import apply_sparse_interface, check_samples, concatenate_samples
from ._data.shapes import ensure_2d, is_single_sample
from ._data.validation import check_finite_array, check_sample_weight
from ._persistence import FORMAT_VERSION, State, migrate_state, set_module
from ._runtime.memory import MemoryBudget
from ._typing import Array, Samples
from .expansions import Expansion, FeatureExpansion, KernelExpansion
from .kernels.parameters import are_kernels_equivalent
from .kernels.resolve import Space
from .operators import KernelOperator, NotPositiveSemidefiniteError
from .spectrum.pivoted_cholesky import PivotedCholesky
lazy from .expansions.migration import MIGRATIONS, UNVERSIONED_FORMAT
lazy from .expansions.serialization import decode_function, encode_function

#: A squared norm is negative beyond round-off error if it is below minus this many
#: machine epsilons, relative to its upper bound (Σᵢ |cᵢ| √k(xᵢ, xᵢ))².
NEGATIVE_NORM_EPSILONS = 1e4


@set_module("skrkhs")
class RKHSFunction:
    """The function f = Σᵢ cᵢ k(·, xᵢ) in a kernel's Hilbert space.

    ``f(X)`` evaluates it. Functions of one space can be added, subtracted, and
    multiplied or divided by scalars. Different coefficients can give the same
    function, so compare two by ``(f - g).norm()``.

    With one feature, X may be a flat array of samples. A scalar, or a flat array with
    one value for each of several features, is a single sample, and the result then
    has no sample axis.

    Parameters
    ----------
    kernel : kernel object, str or callable
        The kernel k. A callable receives two samples.
    centers : array, sparse matrix, dataframe or list of shape (n_centers, n_features)
        The points xᵢ. A scalar or a flat array is one feature.
    coef : array-like of shape (n_centers,) or (n_centers, n_targets)
        The coefficients cᵢ. If it is two-dimensional, each column defines a function,
        and every result has a last axis of length n_targets.

    Examples
    --------
    >>> from skrkhs import RKHSFunction
    >>> from skrkhs.kernels import Gaussian
    >>> f = RKHSFunction(Gaussian(), [[0.0], [1.0]], [1.0, -2.0])
    >>> f([[0.5]]).round(4)
    array([-0.8825])
    >>> round(float(f(0.5)), 4)
    -0.8825
    >>> round(f.inner(RKHSFunction.section(Gaussian(), [0.5])), 4)
    -0.8825
    >>> round((2 * f).norm(), 4)
    3.2087
    """

    __array_ufunc__ = None  # so that a NumPy scalar times f calls __rmul__

    def __init__(self, kernel: Any, centers: Any, coef: ArrayLike) -> None:
        centers = ensure_2d(centers)
        X, kinds = convert_samples(centers)
        X = X.copy()
        coef_array = check_finite_array([coef] if np.isscalar(coef) else coef, "coef")
        n_centers = X.shape[0]
        if coef_array.ndim not in (1, 2) or len(coef_array) != n_centers:
            raise ValueError(
                f"coef must have one row for each of the {n_centers} centers, and 1 or "
                f"2 dimensions; got shape {coef_array.shape}."
            )
        self._space = Space.from_samples(kernel, centers, X, kinds=kinds)
        native_kernel = self._space.native
        native_kernel.prepare_inputs(X)  # validates the parameters and the centers
        term = KernelExpansion(native_kernel, X, coef_array.reshape(n_centers, -1))
        self._terms: list[Expansion] = [term]
        self._output_shape = coef_array.shape[1:]

    @classmethod
    def from_terms(
        cls, space: Space, terms: list[Expansion], shape: tuple[int, ...]
    ) -> Self:
        """Return the sum of ``terms``, whose value at one sample has ``shape``.

        :meta private:
        """
        function = cls.__new__(cls)
        function._space = space
        function._terms = terms
        function._output_shape = shape
        return function

    @classmethod
    def section(cls, kernel: Any, x: Any) -> Self:
        """Return k(·, x), the representer of evaluation at x: ⟨f, k(·, x)⟩ = f(x).

        Parameters
        ----------
        kernel : kernel object, str or callable
            The kernel k.
        x : scalar, str, array-like of shape (n_features,) or (1, n_features)
            The point. It may be a dataframe with one row.

        Returns
        -------
        RKHSFunction
            The section of the kernel at x.
        """
        if kernel == "auto":
            raise ValueError(
                "kernel='auto' cannot estimate length scales from the single point x. "
                "Pass a kernel object."
            )
        if get_column_names(x) is None and np.ndim(x) < 2:
            x = [x] if np.ndim(x) else [[x]]
        return cls(kernel, x, [1.0])

    @classmethod
    def mean_embedding(
        cls, kernel: Any, X: Any, sample_weight: ArrayLike | None = None
    ) -> Self:
        """Return the kernel mean embedding: the mean of k(·, x) over the samples.

        Its inner product with any f is the mean of f over those samples.

        Parameters
        ----------
        kernel : kernel object, str or callable
            The kernel k.
        X : array, sparse matrix, dataframe or list of shape (n_samples, n_features)
            The samples.
        sample_weight : array-like of shape (n_samples,), default=None
            Frequency weights.

        Returns
        -------
        RKHSFunction
            The embedding of the empirical distribution.
        """
        n_samples = check_samples(ensure_2d(X), allow_nan=True).shape[0]
        weights = check_sample_weight(sample_weight, n_samples)
        return cls(kernel, X, weights / weights.sum())

    @property
    def kernel(self) -> Any:
        """The kernel, with any column selection resolved to integer indices."""
        return self._space.kernel

    @property
    def centers(self) -> Samples:
        """The points xᵢ. A series of closed-form eigenfunctions has none."""
        centers, _ = _concatenate_dual_terms(self._terms)
        return apply_sparse_interface(centers)

    @property
    def coef(self) -> Array:
        """The coefficients cᵢ.

        After a primal fit on unscaled features, ``f(X)`` is more accurate than the
        sum with these coefficients.
        """
        _, coef = _concatenate_dual_terms(self._terms)
        return self.reshape_outputs(coef)

    def __call__(self, X: Any) -> Array:
        """Return f(x) for each sample in X."""
        values = _evaluate_terms(self._terms, self._space.check_samples(X))
        return self._drop_sample_axis(self.reshape_outputs(values), X)

    def gradient(self, X: Any) -> Array:
        """Return ∂f/∂x at each sample.

        Where f is not differentiable, it is the mean of the one-sided derivatives.
        For dates it is per second, and for categories and text it is NaN. For a model's
        marginal effects, use :func:`~skrkhs.inspection.compute_marginal_effects`.

        Parameters
        ----------
        X : array, sparse matrix or dataframe of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        ndarray of shape (n_samples, n_features)
            The partial derivative in each feature.
        """
        samples = self._space.check_samples(X)
        gradient = np.sum(
            [term.compute_gradient(samples) for term in self._terms], axis=0
        )
        if np.isnan(gradient).all():
            raise ValueError(
                f"kernel={self.kernel!r} uses no numeric feature of X, so the function "
                "has no gradient."
            )
        return self._drop_sample_axis(self.reshape_outputs(gradient), X)

    def inner(self, other: RKHSFunction) -> Any:
        """Return the inner product ⟨f, g⟩.

        Parameters
        ----------
        other : RKHSFunction
            A function g of the same space.

        Returns
        -------
        float
            The inner product.
        """
        inner_products = self.compute_inner_products(other)
        shape = np.broadcast_shapes(self._output_shape, other._output_shape)
        if not shape:
            return inner_products.item()
        return np.broadcast_to(inner_products, shape + shape).diagonal().copy()

    def norm(self) -> Any:
        """Return the RKHS norm ‖f‖ = √⟨f, f⟩.

        Returns
        -------
        float
            The norm.
        """
        squared_norms = self.inner(self)
        kernel = self._space.native
        if np.min(squared_norms) < 0 and not kernel.is_known_psd:
            centers, coef = _concatenate_dual_terms(self._terms)
            section_norms = np.sqrt(abs(KernelOperator(kernel, centers).diagonal))
            upper_bounds = (section_norms @ abs(coef)) ** 2
            rtol = NEGATIVE_NORM_EPSILONS * kernel.machine_epsilon
            if (squared_norms < -rtol * upper_bounds).any():
                raise NotPositiveSemidefiniteError(kernel)
        norms = np.sqrt(np.maximum(squared_norms, 0))
        return norms if self._output_shape else float(norms)

    def bound(self, X: Any) -> Array:
        """Return ‖f‖ √k(x, x), the Cauchy-Schwarz upper bound on abs(f(x)).

        Parameters
        ----------
        X : array, sparse matrix, dataframe or list of shape (n_samples, n_features)
            The samples.

        Returns
        -------
        ndarray of shape (n_samples,)
            The largest value that a function of this norm can have at each sample.
        """
        operator = KernelOperator(self._space.native, self._space.check_samples(X))
        bounds = np.multiply.outer(np.sqrt(operator.diagonal), self.norm())
        return self._drop_sample_axis(bounds, X)

    def project(self, centers: Any) -> Self:
        """Return the orthogonal projection onto the span of k(·, x) over the centers.

        It is the minimum-norm interpolant of f at the centers, computed by a pivoted
        Cholesky factorization of their Gram matrix.

        Parameters
        ----------
        centers : array, sparse matrix, dataframe or list
            The points, of shape (n_centers, n_features). One whose section depends
            linearly on the others, to round-off error, gets a coefficient of 0.

        Returns
        -------
        RKHSFunction
            The projection.
        """
        kernel = self._space.native
        X = self._space.check_samples(centers).copy()
        cholesky = PivotedCholesky.from_full_rank(
            KernelOperator(kernel, X), MemoryBudget(None)
        )
        values = _evaluate_terms(self._terms, X)
        coordinates = cholesky.compute_coordinates(values[cholesky.pivots])
        coef = np.zeros(values.shape)
        coef[cholesky.pivots] = cholesky.compute_dual_coef(coordinates)
        return self._replace_terms([KernelExpansion(kernel, X, coef)])

    def __add__(self, other: Any) -> Self:
        if not isinstance(other, RKHSFunction):
            return NotImplemented
        self._space.check_same(other._space)
        if self._output_shape != other._output_shape:
            raise ValueError(
                "Cannot add functions whose values have different shapes, "
                f"{self._output_shape} and {other._output_shape}."
            )
        return self._replace_terms(self._terms + other._terms)

    def __radd__(self, other: Any) -> Self:
        is_start_of_sum = isinstance(other, int) and other == 0
        return self if is_start_of_sum else NotImplemented

    def __mul__(self, factor: Any) -> Self:
        if not isinstance(factor, Real):
            return NotImplemented
        n_outputs = self._terms[0].n_outputs
        W = check_finite_array([factor], "factor") * np.eye(n_outputs)
        return self._replace_terms([term.combine_outputs(W) for term in self._terms])

    __rmul__ = __mul__

    def __truediv__(self, divisor: Any) -> Self:
        return self * (1 / divisor)

    def __neg__(self) -> Self:
        return self * -1

    def __sub__(self, other: Any) -> Self:
        return self + -other

    def __repr__(self) -> str:
        n_terms = sum(term.n_terms for term in self._terms)
        return f"<RKHSFunction of {n_terms} term(s) in {self._space}>"

    def __getstate__(self) -> State:
        state = encode_function(self._space, self._terms, self._output_shape)
        return state | {"_format": FORMAT_VERSION}

    def __setstate__(self, state: State) -> None:
        version = state.get("_format", UNVERSIONED_FORMAT)
        state = migrate_state(state, version, MIGRATIONS)
        self._space, self._terms, self._output_shape = decode_function(state)

    def _replace_terms(self, terms: list[Expansion]) -> Self:
        """Return the sum of ``terms``, with this function's space and output shape."""
        return self.from_terms(self._space, terms, self._output_shape)

    def _drop_sample_axis(self, values: Array, X: Any) -> Array:
        """Drop the first axis of ``values`` if X is a single sample."""
        return values[0] if is_single_sample(X, self._space.n_columns) else values

    def reshape_outputs(self, values: Array) -> Array:
        """Drop the last axis of ``values``, of length n_outputs, if f is scalar.

        :meta private:
        """
        return values if self._output_shape else values[..., 0]

    def compute_inner_products(self, other: RKHSFunction) -> Array:
        """Return the matrix ⟨fᵢ, gⱼ⟩ over the outputs fᵢ of f and gⱼ of ``other``.

        :meta private:
        """
        if not isinstance(other, RKHSFunction):
            raise TypeError(f"other must be an RKHSFunction; got {other!r}.")
        self._space.check_same(other._space)
        _check_in_kernel_space(
            self._terms + other._terms, "norm or inner product", ValueError
        )
        inner_products = [
            _compute_term_inner_products(term, other_term)
            for term in self._terms
            if term.dual is not term
            for other_term in other._terms
        ]
        kernel_terms = [term for term in self._terms if term.dual is term]
        if kernel_terms:
            # By the reproducing property, ⟨Σᵢ cᵢ k(·, xᵢ), g⟩ = Σᵢ cᵢ g(xᵢ).
            centers, coef = _concatenate_dual_terms(kernel_terms)
            inner_products.append(coef.T @ _evaluate_terms(other._terms, centers))
        return np.sum(inner_products, axis=0)


def _evaluate_terms(terms: Sequence[Expansion], X: Samples) -> Array:
    """Return the sum of the terms on X, of shape (n_samples, n_outputs)."""
    return reduce(iadd, (term(X) for term in terms))


def _check_in_kernel_space(
    terms: Sequence[Expansion], missing: str, error_type: type[Exception]
) -> None:
    if not all(term.is_in_kernel_space for term in terms):
        raise error_type(
            "This function comes from a fit whose approximation_ includes cells. It "
            f"has jumps between the cells, and therefore no {missing} under its "
            "kernel. Approximate it by f.project(X), or set n_components to a number."
        )


def _concatenate_dual_terms(terms: Sequence[Expansion]) -> tuple[Samples, Array]:
    """Return the centers and the coefficients of the sum of ``terms``."""
    _check_in_kernel_space(terms, "centers or coef", AttributeError)
    duals = [term.dual for term in terms if term.dual is not None]
    if len(duals) < len(terms):
        raise AttributeError(
            "This function contains a series of eigenfunctions, so it has no centers "
            "or coef. Use f.project(X) to approximate it by a function that has them."
        )
    centers = concatenate_samples([dual.centers for dual in duals])
    return centers, np.vstack([dual.coef for dual in duals])


def _compute_term_inner_products(first: Expansion, second: Expansion) -> Array:
    """Return the inner products of the outputs of two terms, one row per first output.

    Two expansions in the same features, which are orthonormal, need only their
    coefficients. Otherwise the reproducing property applies to a term with centers.
    """
    if (
        isinstance(first, FeatureExpansion)
        and isinstance(second, FeatureExpansion)
        and are_kernels_equivalent(first.kernel, second.kernel)
    ):
        return first.coef.T @ second.coef
    if second.dual is not None:
        return first(second.dual.centers).T @ second.dual.coef
    if first.dual is not None:
        return _compute_term_inner_products(second, first).T
    raise ValueError(
        "The two functions come from different Mercer expansions, so their inner "
        "product has no closed form. Replace one by its projection f.project(X)."
    )
