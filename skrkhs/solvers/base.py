"""The ridge problem, and the interface that its solvers share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from .._costs import MATMAT_OVERHEAD, TARGETS_PER_MATVEC, estimate_matvec_time
from .._linalg.dense import compute_column_dots, solve_normal_equations
from .._runtime import backend
from .._runtime.memory import MemoryBudget
from .._typing import EPS, Array, Samples
from ..operators import KernelOperator

#: The remedy for an exact fit that exceeds the memory limit.
LANDMARK_REMEDY = "set n_components to fit on that many landmarks"
# Relative to alpha, the least weight for which alpha / weight stays finite.
_MIN_RELATIVE_WEIGHT = 1e-300
# The rounding error of a Cholesky pivot is below this multiple of √n · k(x, x).
_PIVOT_RTOL = 16 * EPS
# Above this leverage, a sample alone determines a direction of the trend basis.
_MAX_LEVERAGE = 1 - 1e-9

type LinearMap = Callable[[Array], Array]


class SolverFailedError(np.linalg.LinAlgError):
    """A solver cannot reach its tolerance, so a more stable one should be tried."""


class Solution(NamedTuple):
    """The coefficients of f and of the unpenalized basis, with a column per target."""

    coef: Array
    basis_coef: Array


class ObjectiveTerms(NamedTuple):
    """The minimized objective, ``residual_norm² + alpha · function_norm²``.

    The terms are norms, which unlike their squares do not overflow. A dual solution c
    gives only the sum, α yᵀc, so its terms are 0 and √(yᵀc).
    """

    residual_norm: Array  # (n_targets,), weighted
    function_norm: Array  # (n_targets,)
    alpha: Array | float  # raised to the rounding level if it was below
    residual_trace: float = 0.0  # Σ w (k(x, x) − ‖z(x)‖²), for landmark features z


class RidgeSolution(NamedTuple):
    """A solved ridge problem.

    Attributes
    ----------
    solver : str
        The name to report as ``solver_``.
    dual_coef : ndarray of shape (n_centers, n_targets)
        One coefficient for each sample, or for each landmark.
    basis_coef : ndarray of shape (n_basis, n_targets)
        The coefficients of the unpenalized basis.
    primal_coef : ndarray of shape (n_features, n_targets), or None
        The coefficients of the kernel's finite features.
    landmark_indices : ndarray of shape (n_centers,), or None
        The landmarks that ``dual_coef`` belongs to.
    states : ndarray of shape (2, order, n_targets, n_samples), or None
        The smoothed and adjoint states of a state-space model.
    terms : ObjectiveTerms or None
        The minimized objective. A solver that leaves it out gets that of yᵀc.
    """

    solver: str
    dual_coef: Array
    basis_coef: Array
    primal_coef: Array | None = None
    landmark_indices: Array | None = None
    states: Array | None = None
    terms: ObjectiveTerms | None = None


class RidgeProblem(NamedTuple):
    """Minimize Σᵢ wᵢ (yᵢ − f(xᵢ) − uᵢ·b)² + α ‖f‖², for each target.

    With f = Σ cᵢ k(·, xᵢ), the solution has (K + α W⁻¹) c + U b = y and Uᵀc = 0.
    """

    y: Array  # (n_samples, n_targets)
    weights: Array  # (n_samples,), positive
    basis: Array  # U, (n_samples, n_basis): a column of ones for an intercept
    alphas: Array  # (n_targets,)
    tol: float

    @property
    def n_targets(self) -> int:
        """The number of columns of y."""
        return self.y.shape[1]

    @property
    def noise(self) -> Array:
        """The diagonal α W⁻¹, at the smallest alpha."""
        alpha = float(self.alphas.min())
        return alpha / np.maximum(self.weights, alpha * _MIN_RELATIVE_WEIGHT)

    @property
    def step_cost(self) -> float:
        """The time of a product of K with all targets, relative to one with one."""
        if self.n_targets == 1:
            return 1
        return MATMAT_OVERHEAD + self.n_targets / TARGETS_PER_MATVEC

    def estimate_matmat_time(self) -> float:
        """Return the nanoseconds for a product of a cached K with all targets."""
        return self.step_cost * estimate_matvec_time(len(self.weights))

    def is_regularized(self, operator: KernelOperator) -> Array:
        """Return, per sample, whether α / w exceeds its pivot's rounding error."""
        return self.noise > _PIVOT_RTOL * len(operator) ** 0.5 * abs(operator.diagonal)

    def is_removable(self) -> Array:
        """Return, per sample, whether the basis keeps full rank without it."""
        Q, _ = np.linalg.qr(self.basis)
        return np.sum(Q**2, axis=1) < _MAX_LEVERAGE

    def regress_on_basis(self, values: Array) -> Array:
        """Return (UᵀWU)⁻¹ UᵀW values, for values of shape (n_samples, n_columns)."""
        if self.basis.shape[1] == 0:
            return backend.empty((0, values.shape[1]), like=values)
        weighted = self.basis.T * self.weights
        normal_matrix = backend.move_like(weighted @ self.basis, values)
        return solve_normal_equations(
            normal_matrix, backend.move_like(weighted, values) @ values
        )

    def evaluate_trend(
        self, basis_coef: Array, row_slice: slice = slice(None)
    ) -> Array:
        """Return U b at some samples, on the device of b."""
        return backend.dot(
            backend.move_like(self.basis[row_slice], basis_coef), basis_coef
        )

    def compute_objective_terms(self, Z: Array, solution: Solution) -> ObjectiveTerms:
        """Return the objective at f = Z β, for the orthonormal features Z."""
        trend = self.evaluate_trend(solution.basis_coef)
        residuals = self.y - trend - Z @ solution.coef
        residual_norm = compute_column_norms(residuals, self.weights)
        function_norm = compute_column_norms(solution.coef)
        return ObjectiveTerms(residual_norm, function_norm, self.alphas)

    def take_targets(self, targets: slice | Array) -> RidgeProblem:
        """Return the problem of some columns of y."""
        y = backend.take(self.y, targets, axis=1)
        return self._replace(y=y, alphas=self.alphas[targets])

    def iter_by_alpha(self) -> Iterator[tuple[slice | Array, RidgeProblem]]:
        """Yield the targets of each alpha, in descending order, with their problem."""
        if len(self.alphas) == 1 or (self.alphas == self.alphas[0]).all():
            yield slice(None), self
            return
        for alpha in np.unique(self.alphas)[::-1]:
            targets = np.flatnonzero(self.alphas == alpha)
            yield targets, self.take_targets(targets)


class Cost(NamedTuple):
    """What a solver needs for one problem.

    Attributes
    ----------
    time : float
        Nanoseconds on the reference machine of ``skrkhs._costs``.
    n_bytes : float
        The least memory with which it can run.
    is_lower_bound : bool
        Whether ``time`` is optimistic. The solver then gets the time of the fastest
        more stable solver as its limit.
    is_reliable : bool
        Whether it is expected to finish, so that a fit may start on its account.
    is_last_resort : bool
        Whether it ranks behind the other solvers, whatever its ``time``.
    """

    time: float
    n_bytes: float
    is_lower_bound: bool = False
    is_reliable: bool = True
    is_last_resort: bool = False


class SolverContext(NamedTuple):
    """An attempt's memory, seed, samples (for landmarks) and nanoseconds."""

    budget: MemoryBudget
    random_state: Any
    X: Samples = None
    time_limit: float = np.inf


class Factorization(Protocol):
    """An exact factor or a preconditioner, bound to the problem it was made for."""

    def solve(self, initial_coef: Array | None = None) -> RidgeSolution:
        """Return the solution, or raise `SolverFailedError`.

        An iterative solver starts from ``initial_coef``, (n_samples, n_targets).
        """


class RidgeSolver(ABC):
    """A method for the ridge problem. `register_solver` makes it available.

    Attributes
    ----------
    name : str
        The value of the ``solver`` parameter that requests it.
    stability : int
        After a failure, only a solver with a larger value is tried.
    is_public : bool
        Whether ``name`` is accepted as the ``solver`` parameter.
    is_fallback : bool
        Whether it is tried after a failure of a solver requested by name.
    is_structured : bool
        Whether it uses a structure of the kernel instead of K. Such a solver takes
        all alphas at once, never fails, and ranks first wherever it reports a cost.
    supports_update : bool
        Whether a request for it allows ``partial_fit`` to extend a Cholesky factor.
    requires_qr : bool
        Whether a request for it replaces normal equations on landmarks by QR.
    """

    name: ClassVar[str]
    stability: ClassVar[int] = 0
    is_public: ClassVar[bool] = True
    is_fallback: ClassVar[bool] = False
    is_structured: ClassVar[bool] = False
    supports_update: ClassVar[bool] = False
    requires_qr: ClassVar[bool] = False

    @abstractmethod
    def estimate_cost(
        self, operator: KernelOperator, problem: RidgeProblem, budget: MemoryBudget
    ) -> Cost | None:
        """Return the cost, or None if ``solver="auto"`` should not consider it."""

    @abstractmethod
    def factorize(
        self, operator: KernelOperator, problem: RidgeProblem, context: SolverContext
    ) -> Factorization:
        """Factorize or precondition the problem, or raise `SolverFailedError`."""

    def estimate_requested_cost(
        self, operator: KernelOperator, problem: RidgeProblem, budget: MemoryBudget
    ) -> Cost | None:
        """Return the cost when requested by name, or None to use the fallbacks."""
        cost = self.estimate_cost(operator, problem, budget)
        if cost is None:
            raise ValueError(
                f"solver={self.name!r} does not apply to {operator.kernel!r} on "
                f"{len(operator):,} unique samples. Use solver='auto'."
            )
        return cost

    def check_memory(
        self, cost: Cost, operator: KernelOperator, budget: MemoryBudget
    ) -> None:
        """Raise `MemoryLimitError` if ``cost`` exceeds ``budget``."""
        check_exact_fit_memory(cost.n_bytes, operator, budget)

    def check_landmark_support(self) -> None:
        """Raise if a request for this solver conflicts with ``n_components``."""
        return

    def can_replace_landmarks(
        self,
        operator: KernelOperator,
        problem: RidgeProblem,
        budget: MemoryBudget,
        landmark_bytes: float,
        is_requested: bool,
    ) -> bool:
        """Return whether to run instead of landmarks that span the kernel's space."""
        return False


def check_exact_fit_memory(
    n_bytes: float, operator: KernelOperator, budget: MemoryBudget
) -> None:
    """Raise `MemoryLimitError` if an exact fit of ``n_bytes`` exceeds ``budget``."""
    operation = f"An exact fit of {len(operator):,} unique samples"
    budget.check_fits(n_bytes, operation, LANDMARK_REMEDY)


def compute_column_units(values: Array) -> Array:
    """Return max|column|, rounded down to a power of two so that division is exact."""
    if values.shape[0] == 0:
        return np.ones(values.shape[1])
    _, exponents = np.frexp(backend.compute_max(abs(values), axis=0))
    return np.ldexp(0.5, exponents)


def compute_column_norms(values: Array, weights: Array | None = None) -> Array:
    """Return √(Σᵢ wᵢ valuesᵢ²) for each column, without overflow or underflow."""
    if weights is not None:
        values = backend.move_like(np.sqrt(weights)[:, None], values) * values
    units = compute_column_units(values)
    scaled = values / backend.move_like(units, values)
    return units * np.sqrt(compute_column_dots(scaled, scaled))


def solve_saddle_point_once(solve: LinearMap, basis: Array, rhs: Array) -> Solution:
    """Return `make_saddle_point_solver`'s solution, by a single call of ``solve``."""
    n_basis = basis.shape[1]
    if n_basis == 0:
        return Solution(solve(rhs), backend.empty((0, rhs.shape[1]), like=rhs))
    basis = backend.move_like(basis, rhs)
    solved = solve(backend.concatenate([basis, rhs], axis=1))
    solved_basis = solved[:, :n_basis]
    return _enforce_constraint(
        solved[:, n_basis:], basis, solved_basis, basis.T @ solved_basis
    )


def _enforce_constraint(
    solved_rhs: Array, basis: Array, solved_basis: Array, schur_complement: Array
) -> Solution:
    basis_coef = solve_normal_equations(schur_complement, basis.T @ solved_rhs)
    return Solution(solved_rhs - backend.dot(solved_basis, basis_coef), basis_coef)


def make_saddle_point_solver(
    solve: LinearMap, basis: Array
) -> Callable[[Array], Solution]:
    """Turn a solver of C c = r into one of C c + U b = r and Uᵀc = 0.

    By the Schur complement, b = (UᵀC⁻¹U)⁻¹ UᵀC⁻¹r. ``basis`` is U, of shape
    (n_samples, n_basis), and r has shape (n_samples, n_targets).
    """
    if basis.shape[1] == 0:
        return lambda rhs: Solution(
            solve(rhs), backend.empty((0, rhs.shape[1]), like=rhs)
        )
    solved_basis = solve(basis)
    schur_complement = basis.T @ solved_basis

    def solve_saddle_point(rhs: Array) -> Solution:
        return _enforce_constraint(solve(rhs), basis, solved_basis, schur_complement)

    return solve_saddle_point
