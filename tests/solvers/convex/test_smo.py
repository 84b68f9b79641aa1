"""Each SMO route reaches libsvm's optimum, and reports a valid duality gap."""

from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC, SVR

from skrkhs import RepresenterClassifier, RepresenterRegressor
from skrkhs._planning.convex import ConvexPlan
from skrkhs.kernels import Gaussian
from skrkhs.solvers.convex import class_pairs, working_set

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")

ALPHA, GAMMA = 0.1, 0.5


@pytest.fixture
def compiled_smo(monkeypatch):
    """Use the compiled loop on any input, with several working sets."""
    monkeypatch.setattr(ConvexPlan, "should_compile_smo", lambda *sizes: True)
    monkeypatch.setattr(working_set, "N_VIOLATORS", 16)
    monkeypatch.setattr(working_set, "MAX_RETAINED_VARIABLES", 24)


def make_problem(rng, class_sizes):
    """Return weighted samples of overlapping classes, with duplicates across them."""
    y = rng.permutation(np.repeat(np.arange(len(class_sizes)), class_sizes))
    X = rng.normal(size=(len(class_sizes), 3))[y] + rng.normal(size=(len(y), 3))
    X[:6] = X[6:12]
    return X, y, rng.uniform(0.5, 2, len(y))


def make_classifier(**params):
    return RepresenterClassifier(
        ALPHA, loss="hinge", kernel="rbf", gamma=GAMMA, **params
    )


def compute_objectives(model, X, y, weights):
    """Return each pair's regularized hinge risk, from the public attributes."""
    coef = model.dual_coef_.toarray()
    scores = rbf_kernel(X, model.X_fit_, gamma=GAMMA) @ coef + model.intercept_
    objectives = ALPHA * np.sum(
        coef * (rbf_kernel(model.X_fit_, gamma=GAMMA) @ coef), 0
    )
    for index, (negative, positive) in enumerate(combinations(model.classes_, 2)):
        signs = 1.0 * (y == positive) - (y == negative)
        losses = abs(signs) * np.maximum(1 - signs * scores[:, index], 0)
        objectives[index] += weights @ losses
    return objectives


@pytest.mark.parametrize("max_block_size", [1000, 60, 30, 2])
def test_batched_pairs_match_svc(rng, monkeypatch, compiled_smo, max_block_size):
    monkeypatch.setattr(
        ConvexPlan, "compute_class_block_size", lambda plan: max_block_size
    )
    X, y, weights = make_problem(rng, [12, 40, 1, 14, 25, 9])
    model = make_classifier(tol=1e-8).fit(X, y, weights)
    peer = SVC(C=0.5 / ALPHA, gamma=GAMMA, tol=1e-9, decision_function_shape="ovo")
    X_test = rng.normal(size=(30, 3))
    expected = -peer.fit(X, y, weights).decision_function(X_test)
    assert_allclose(model.function_(X_test) + model.intercept_, expected, atol=1e-4)
    peer.set_params(decision_function_shape="ovr")
    expected = peer.decision_function(X_test)
    assert_allclose(model.decision_function(X_test), expected, atol=1e-4)
    assert model.n_iter_ == 1


@pytest.mark.parametrize("route", ["libsvm", "compiled", "newton"])
def test_gap_of_batch_bounds_suboptimality(rng, request, monkeypatch, route):
    X, y, weights = make_problem(rng, [20, 25, 15, 30])
    optimum = make_classifier(tol=1e-9).fit(X, y, weights)
    if route != "libsvm":
        request.getfixturevalue("compiled_smo")
    if route == "newton":
        monkeypatch.setattr(class_pairs, "_MAX_ITER_PER_ENTRY", 0)
    model = make_classifier(tol=0.05).fit(X, y, weights)
    objectives = compute_objectives(model, X, y, weights)
    excess = 1 - compute_objectives(optimum, X, y, weights) / objectives
    assert 0 < excess.max() <= model.dual_gap_ <= 0.05
    assert (model.n_iter_ > 1) == (route == "newton")


def test_batch_has_margin_bound_of_separate_fits(rng, monkeypatch, compiled_smo):
    X, y, weights = make_problem(rng, [20, 25, 15])
    model = make_classifier(tol=1e-8).fit(X, y, weights)
    monkeypatch.setattr(ConvexPlan, "should_batch_pairs", lambda plan: False)
    expected = clone(model).fit(X, y, weights)
    assert_allclose(model.margin_bound(), expected.margin_bound(), rtol=1e-5)
    assert_array_equal(model.X_fit_, expected.X_fit_)


@pytest.mark.parametrize("scale", [1e-60, 1, 1e60])
def test_working_sets_match_svc(rng, compiled_smo, scale):
    X, y, weights = make_problem(rng, [70, 50])
    model = RepresenterClassifier(
        scale * ALPHA, loss="hinge", kernel=scale * Gaussian(), tol=1e-8
    )
    peer = SVC(C=0.5 / ALPHA, kernel=Gaussian(), tol=1e-9)
    expected = peer.fit(X, y, weights).decision_function(X)
    assert_allclose(model.fit(X, y, weights).decision_function(X), expected, atol=1e-4)
    assert model.n_iter_ == 1


@pytest.mark.parametrize("max_passes", [0, 40])
def test_working_sets_match_svr(rng, monkeypatch, compiled_smo, max_passes):
    monkeypatch.setattr(working_set, "_MAX_PASSES", max_passes)
    X, _, weights = make_problem(rng, [80])
    y = np.sin(X[:, 0]) + 0.3 * rng.normal(size=len(X))
    params = {"kernel": "rbf", "gamma": GAMMA, "epsilon": 0.2, "tol": 1e-9}
    model = RepresenterRegressor(1.0, loss="epsilon_insensitive", **params)
    expected = SVR(C=0.5, **params).fit(X, y, weights).predict(X)
    assert_allclose(model.fit(X, y, weights).predict(X), expected, atol=1e-4)
    assert (model.n_iter_ == 1) == (max_passes > 0)
