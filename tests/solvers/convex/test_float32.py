"""Iterations in single precision change neither the optimum nor its certificate."""

from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.metrics.pairwise import rbf_kernel

from skrkhs import RepresenterClassifier
from skrkhs._compiled.policy import declare_compiled_workload
from skrkhs.kernels import Gaussian
from skrkhs.operators import KernelOperator
from skrkhs.solvers.convex import regularized
from skrkhs.solvers.convex.parameterizations import Float32Parameterization

pytestmark = pytest.mark.filterwarnings("error::sklearn.exceptions.ConvergenceWarning")


@pytest.mark.parametrize(
    ("n_classes", "kernel_scale", "alpha", "uses_float32"),
    [
        (2, 1.0, 0.01, True),
        (4, 1.0, 0.01, True),
        (4, 1e15, 1e13, True),
        (2, 1e50, 1e48, False),
        (2, 1.0, 1e-6, False),
    ],
)
def test_float32_iterations_reach_float64_optimum(
    data, rng, monkeypatch, n_classes, kernel_scale, alpha, uses_float32
):
    y = np.digitize(data.y + rng.normal(size=len(data.y)), np.arange(n_classes - 1))
    model = RepresenterClassifier(alpha, kernel=kernel_scale * Gaussian(), tol=1e-12)
    expected = clone(model).fit(data.X, y).predict_proba(data.T)

    operators, make_product = [], KernelOperator.make_float32_product

    def record_call(operator):
        operators.append(operator)
        return make_product(operator)

    monkeypatch.setattr(KernelOperator, "make_float32_product", record_call)
    monkeypatch.setattr(regularized, "FLOAT32_NEWTON_MIN_SAMPLES", 0)
    assert_allclose(model.fit(data.X, y).predict_proba(data.T), expected, atol=1e-5)
    assert len(operators) == uses_float32


def test_certified_float32_solution_needs_no_float64_triangle(data, monkeypatch):
    dtypes, to_packed = [], KernelOperator.to_packed

    def record_dtype(operator, dtype, *args, **kwargs):
        dtypes.append(dtype)
        return to_packed(operator, dtype, *args, **kwargs)

    monkeypatch.setattr(KernelOperator, "to_packed", record_dtype)
    monkeypatch.setattr(regularized, "FLOAT32_NEWTON_MIN_SAMPLES", 0)
    RepresenterClassifier(0.01, kernel=Gaussian()).fit(data.X, data.y > 0)
    assert dtypes == [np.float32]


@pytest.mark.parametrize("context", [nullcontext, declare_compiled_workload])
def test_float32_gram_matches_rbf_kernel(context, data):
    indices = np.arange(0, len(data.X), 2)
    with context():
        operator = KernelOperator(Gaussian(), data.X)
        K = Float32Parameterization(operator).compute_gram(indices)
    assert K.dtype == np.float32
    assert_allclose(K, rbf_kernel(data.X[indices], gamma=0.5), atol=1e-6)
