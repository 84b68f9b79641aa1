"""Kernels on an interval that starts at 0."""

from abc import abstractmethod
from collections.abc import Iterator

import numpy as np
from sklearn.gaussian_process import kernels as sk

from .._arrays.points import ArrayInputs
from .._data.parameters import check_number
from .._data.samples import as_single_feature
from .._persistence import set_module
from .._typing import Array, Samples
from ..measures import Measure, Uniform
from .base import Kernel
from .eigenpairs import Factor, Sines
from .mapped import Mapped, MappedInputs
from .parameters import Bounds, tunable
from .state_space import StateSpaceModel

#: A shifted origin is this fraction of the range below the smallest sample, so that
#: no sample has zero variance.
ORIGIN_MARGIN = 1 / 16


class Interval(Kernel):
    """A kernel of min(x, x′) and max(x, x′), for one feature in [0, ``end``]."""

    end = np.inf

    @abstractmethod
    def evaluate_formula(self, low: Array, high: Array) -> Array:
        """Return k(x, x′), given min(x, x′) and max(x, x′)."""

    @abstractmethod
    def evaluate_derivative(self, x: Array, other: Array) -> Array:
        """Return ∂k(x, other)/∂x, or the mean of the one-sided derivatives."""

    def prepare_inputs(
        self, X: Samples, reference: ArrayInputs | None = None
    ) -> ArrayInputs:
        x = as_single_feature(X, self)
        if (is_outside := (x < 0) | (x > self.end)).any():
            raise ValueError(
                f"In X, the value {x[is_outside][0]:g} is outside the domain of "
                f"{self!r}, from 0 to {self.end:g}. Shift or scale the column."
            )
        return ArrayInputs(x)

    def compute_block(self, A: ArrayInputs, B: ArrayInputs) -> Array:
        a, b = A.values[:, None], B.values
        return self.evaluate_formula(np.minimum(a, b), np.maximum(a, b))

    def compute_diagonal(self, A: ArrayInputs) -> Array:
        return self.evaluate_formula(A.values.copy(), A.values)

    def iter_gradients(self, A: ArrayInputs, B: ArrayInputs) -> Iterator[Array]:
        return iter(())

    def compute_coordinates(self, A: ArrayInputs) -> Array:
        return A.values[:, None]

    def compute_input_vjp(self, A: ArrayInputs, B: ArrayInputs, M: Array) -> Array:
        derivative = self.evaluate_derivative(A.values[:, None], B.values)
        return (M * derivative).sum(axis=1, keepdims=True)


@set_module("skrkhs.kernels")
class Brownian(Interval):
    """The kernel of Brownian motion, k(x, x′) = min(x, x′), on one feature x ≥ 0.

    Its functions have f(0) = 0 and ‖f‖² = ∫ f′². Fits are piecewise linear.

    Examples
    --------
    >>> from skrkhs.kernels import Brownian
    >>> Brownian()([[2.0]], [[1.0], [3.0]])
    array([[1., 2.]])
    """

    def __init__(self) -> None:
        pass

    def evaluate_formula(self, low: Array, high: Array) -> Array:
        return low

    def evaluate_derivative(self, x: Array, other: Array) -> Array:
        return np.heaviside(other - x, 0.5)

    def build_state_space_model(self, A: ArrayInputs) -> StateSpaceModel:
        return StateSpaceModel(A.values, order=1)

    def compute_eigenpairs(
        self, marginals: list[Measure], n_terms: int
    ) -> list[Factor]:
        return _build_bridge_factors(marginals[0], self.end, n_terms)

    def reparameterize_for_trend(self, X: Samples, is_linear: Array) -> Kernel:
        return _shift_origin(self, X, is_checked=True)


@set_module("skrkhs.kernels")
class BrownianBridge(Interval):
    """The Brownian bridge, k(x, x′) = min(x, x′) − x x′ / T, on one feature in [0, T].

    Its functions have f(0) = f(T) = 0 and ‖f‖² = ∫ f′².

    Parameters
    ----------
    end : float, default=1.0
        The end T of the interval.
    end_bounds : pair of floats or "fixed", default="fixed"
        The range in which T may be tuned. It must exceed every sample.

    Examples
    --------
    >>> from skrkhs.kernels import BrownianBridge
    >>> BrownianBridge(end=4.0)([[2.0]], [[2.0], [4.0]])
    array([[1., 0.]])
    """

    hyperparameter_end = tunable("end")

    def __init__(self, end: float = 1.0, end_bounds: Bounds = "fixed") -> None:
        self.end = end
        self.end_bounds = end_bounds

    def prepare_inputs(
        self, X: Samples, reference: ArrayInputs | None = None
    ) -> ArrayInputs:
        check_number(self.end, "end")
        return super().prepare_inputs(X, reference)

    def evaluate_formula(self, low: Array, high: Array) -> Array:
        return low * (self.end - high) / self.end

    def evaluate_derivative(self, x: Array, other: Array) -> Array:
        return np.heaviside(other - x, 0.5) - other / self.end

    def iter_gradients(self, A: ArrayInputs, B: ArrayInputs) -> Iterator[Array]:
        for _ in self.get_free_indices("end"):
            yield np.outer(A.values, B.values) / self.end

    def compute_eigenpairs(
        self, marginals: list[Measure], n_terms: int
    ) -> list[Factor]:
        return _build_bridge_factors(marginals[0], self.end, n_terms)


@set_module("skrkhs.kernels")
class Spline(Interval):
    """The cubic spline kernel, k(x, x′) = v² (3V − v) / 6, on one feature x ≥ 0.

    Here v = min(x, x′) and V = max(x, x′). Its functions have f(0) = f′(0) = 0
    and ‖f‖² = ∫ f″². With ``trend="linear"``, a ridge fit is the smoothing spline,
    and takes any x.

    Examples
    --------
    >>> from skrkhs.kernels import Spline
    >>> Spline()([[3.0]], [[3.0], [5.0]])
    array([[ 9., 18.]])
    """

    def __init__(self) -> None:
        pass

    def evaluate_formula(self, low: Array, high: Array) -> Array:
        return low * low * (3 * high - low) / 6

    def evaluate_derivative(self, x: Array, other: Array) -> Array:
        low = np.minimum(x, other)
        return low * (other - low / 2)

    def build_state_space_model(self, A: ArrayInputs) -> StateSpaceModel:
        return StateSpaceModel(A.values, order=2)

    def reparameterize_for_trend(self, X: Samples, is_linear: Array) -> Kernel:
        # The smoothing spline is translation invariant, so negative x is valid too.
        return _shift_origin(self, X, is_checked=False) if is_linear.all() else self


@set_module("skrkhs.kernels")
class Restarted(Mapped):
    """A two-sided (integrated) Brownian motion whose state is 0 at ``origin``.

    Its value is ``kernel(|x − origin|, |x′ − origin|)`` if x and x′ are on the same
    side of ``origin``, and 0 otherwise. The process differs from that of ``kernel``
    by a polynomial, which the trend absorbs, so their posteriors are equal at every
    x. On inputs such as Unix seconds, that polynomial would cause cancellation.
    """

    def __init__(self, kernel: sk.Kernel, origin: float, is_checked: bool) -> None:
        self.kernel = kernel
        self.origin = origin
        self.is_checked = is_checked  # whether X must be in the domain of kernel

    def reparameterize_for_trend(self, X: Samples, is_linear: Array) -> Kernel:
        if as_single_feature(X, self.kernel).min() < self.origin:
            return _shift_origin(self.kernel, X, self.is_checked)
        return self

    def transform_inputs(self, X: Samples) -> Samples:
        (x,) = self.get_vjp_inputs(X)
        return abs(x - self.origin)

    def get_vjp_inputs(self, X: Samples) -> tuple[Samples, ...]:
        if self.is_checked:
            self.kernel.prepare_inputs(X)
        return (as_single_feature(X, self.kernel)[:, None],)

    def compute_block(self, A: MappedInputs, B: MappedInputs) -> Array:
        return self._mask_opposite_sides(super().compute_block(A, B), A, B)

    def compute_input_vjp(self, A: MappedInputs, B: MappedInputs, M: Array) -> Array:
        return super().compute_input_vjp(A, B, self._mask_opposite_sides(M, A, B))

    def compute_transform_vjp(self, A: MappedInputs, G: Array) -> Array:
        return np.where(self.origin > A.X, -G, G)

    def build_state_space_model(self, A: MappedInputs) -> StateSpaceModel:
        model = super().build_state_space_model(A)
        return model._replace(times=A.X[:, 0] - self.origin)

    def _mask_opposite_sides(
        self, values: Array, A: MappedInputs, B: MappedInputs
    ) -> Array:
        """Return ``values``, with 0 for the pairs that ``origin`` separates."""
        is_left_a, is_left_b = np.less(A.X, self.origin), np.less(B.X, self.origin)
        if is_left_a.any() or is_left_b.any():
            return np.where(is_left_a == is_left_b.T, values, 0)
        return values

    def __repr__(self) -> str:
        return f"({self.kernel!r} from {self.origin:.12g})"


@set_module("skrkhs.kernels")
class FixedOrigin(Restarted):
    """A `Restarted` kernel whose ``origin`` does not move for samples below it.

    Landmark coefficients are valid only for the ``origin`` of their fit, and a
    landmark may be below it. Stored models of the base class rely on it moving.
    """

    def reparameterize_for_trend(self, X: Samples, is_linear: Array) -> Kernel:
        return self


def _shift_origin(kernel: Interval, X: Samples, is_checked: bool) -> Kernel:
    """Return ``kernel`` with its origin just below the smallest value in X."""
    x = as_single_feature(X, kernel)
    origin = float(x.min() - ORIGIN_MARGIN * (np.ptp(x) or 1))
    return FixedOrigin(kernel, origin, is_checked)


class Bridge(Sines):
    """The eigenpairs of a Brownian bridge, under a uniform measure in its domain."""

    def __init__(self, measure: Uniform, end: float, n_terms: int) -> None:
        super().__init__(measure, (measure.low, end - measure.high), n_terms)
        self.eigenvalues = 1 / (measure.width * self.frequencies**2)
        mean = (measure.low + measure.high) / 2
        self.trace = mean - (mean**2 + measure.width**2 / 12) / end

    def evaluate_tail(self, t: Array) -> tuple[Array, Array]:
        return 1 - t, -np.ones_like(t)


def _build_bridge_factors(measure: Measure, end: float, n_terms: int) -> list[Factor]:
    if not (isinstance(measure, Uniform) and measure.low >= 0 and measure.high <= end):
        raise ValueError(
            f"measure={measure!r} has support outside the kernel's domain, from 0 to "
            f"{end:g}. Pass a Uniform measure within that interval."
        )
    return [Factor([0], Bridge(measure, end, n_terms))]
