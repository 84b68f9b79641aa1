"""The selection among registered solvers, and the interface that they share."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skrkhs import RepresenterRidge
from skrkhs._runtime.memory import MemoryBudget, MemoryLimitError
from skrkhs.kernels import Matern
from skrkhs.operators import KernelOperator
from skrkhs.solvers.base import (
    Cost,
    RidgeProblem,
    RidgeSolution,
    RidgeSolver,
    SolverContext,
    SolverFailedError,
    make_saddle_point_solver,
)
from skrkhs.solvers.ridge import pcg, registry


class InverseFactorization:
    def __init__(self, operator, problem):
        self.inverse = np.linalg.inv(operator.to_dense() + np.diag(problem.noise))
        self.problem = problem

    def solve(self, initial_coef=None):
        solve = make_saddle_point_solver(self.inverse.dot, self.problem.basis)
        return RidgeSolution("inverse", *solve(self.problem.y))


class InverseSolver(RidgeSolver):
    name = "inverse"

    def __init__(self, time, min_alpha=0):
        self.time, self.min_alpha = time, min_alpha

    def estimate_cost(self, operator, problem, budget):
        return None if self.time is None else Cost(self.time, 16 * len(operator) ** 2)

    def factorize(self, operator, problem, context):
        if problem.alphas[0] < self.min_alpha:
            raise SolverFailedError
        return InverseFactorization(operator, problem)


@pytest.fixture
def register_solver(monkeypatch):
    monkeypatch.setattr(registry, "_SOLVERS", dict(registry._SOLVERS))
    names = list(registry.SOLVER_NAMES)
    yield registry.register_solver
    registry.SOLVER_NAMES[:] = names


def make_problem(n_samples, alphas):
    rng = np.random.default_rng(0)
    X, y = rng.random((n_samples, 2)), rng.standard_normal((n_samples, len(alphas)))
    weights, basis = rng.uniform(0.5, 2, n_samples), np.ones((n_samples, 1))
    return KernelOperator(Matern(), X), RidgeProblem(
        y, weights, basis, np.array(alphas), 1e-10
    )


def get_solver_names(plan):
    return [
        [attempt.solver.name for attempt in chain.attempts] for chain in plan.chains
    ]


@pytest.mark.parametrize(
    ("requested", "solver", "expected"),
    [
        ("inverse", InverseSolver(1e15), "inverse"),
        ("auto", InverseSolver(1), "inverse"),
        ("auto", InverseSolver(1e15), "cholesky"),
        ("auto", InverseSolver(None), "cholesky"),
        ("cg", InverseSolver(1), "cg"),
        ("inverse", InverseSolver(1, min_alpha=0.5), "cholesky"),
        ("auto", InverseSolver(1, min_alpha=0.5), "cholesky"),
    ],
)
def test_registered_solver_is_selected_by_name_or_cost(
    requested, solver, expected, register_solver, data
):
    y = np.column_stack([data.y, data.y**2])
    reference = RepresenterRidge([0.1, 1], kernel=Matern()).fit(data.X, y)
    register_solver(solver)
    model = RepresenterRidge([0.1, 1], kernel=Matern(), solver=requested).fit(data.X, y)
    assert model.solver_ == expected
    assert_allclose(
        model.predict(data.T, return_std=True),
        reference.predict(data.T, return_std=True),
        atol=1e-8,
    )
    assert_allclose(model.noise_std_, reference.noise_std_)


def test_inapplicable_or_duplicate_solver_raises(register_solver, data):
    register_solver(InverseSolver(None))
    with pytest.raises(ValueError, match="solver='inverse' does not apply"):
        RepresenterRidge(solver="inverse").fit(data.X, data.y)
    with pytest.raises(ValueError, match="'inverse' is already in use"):
        register_solver(InverseSolver(1))


@pytest.mark.parametrize(
    ("requested", "n_samples", "alphas", "expected"),
    [
        ("auto", 50, [1.0], [["cholesky", "singular"]]),
        ("auto", 1100, [1.0], [["cholesky", "singular"]]),
        ("auto", 4000, [1.0], [["cg", "mixed", "cholesky", "singular"]]),
        ("cg", 4000, [1.0], [["cg", "cholesky", "singular"]]),
        (
            "auto",
            2000,
            [1.0] + [0.1] * 50,
            [["mixed", "cholesky", "singular"], ["cholesky", "singular"]],
        ),
    ],
)
def test_plan_lists_solvers_for_each_alpha(requested, n_samples, alphas, expected):
    operator, problem = make_problem(n_samples, alphas)
    plan = registry.select_solvers(requested, operator, problem, MemoryBudget(np.inf))
    assert get_solver_names(plan) == expected


@pytest.mark.parametrize("landmarks", [None, 100])
def test_selection_raises_if_no_solver_fits_in_memory(landmarks):
    operator, problem = make_problem(500, [1.0])
    with pytest.raises(MemoryLimitError, match="n_components"):
        registry.select_solvers("auto", operator, problem, MemoryBudget(1e4), landmarks)


@pytest.mark.parametrize("name", ["cholesky", "mixed", "cg"])
def test_solution_does_not_depend_on_initial_coef(name, textbook_ridge, rng):
    operator, problem = make_problem(200, [0.1, 0.1])
    context = SolverContext(MemoryBudget(np.inf), random_state=0)
    factorization = registry.make_selector(name).requested.factorize(
        operator, problem, context
    )
    solution = factorization.solve(initial_coef=3 + rng.standard_normal((200, 2)))
    K = operator.to_dense()
    expected = textbook_ridge(K, K, problem.y, 0.1, problem.weights)
    assert_allclose(K @ solution.dual_coef + solution.basis_coef, expected, atol=1e-8)


def test_pcg_started_at_the_solution_needs_no_iteration():
    operator, problem = make_problem(200, [0.1])
    expected = InverseFactorization(operator, problem).solve()
    with pytest.raises(SolverFailedError):
        pcg.solve(operator, problem, np.array, 1)
    actual = pcg.solve(operator, problem, np.array, 1, initial_coef=expected.dual_coef)
    assert_allclose(actual.coef, expected.dual_coef, atol=1e-9)
    assert_allclose(actual.basis_coef, expected.basis_coef, atol=1e-9)
