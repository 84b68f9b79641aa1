"""A fit either raises before it exceeds max_memory, or stays within it."""

import re
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skrkhs import MercerFeatures, RepresenterRidge
from skrkhs.kernels import Gaussian, Matern, Polynomial


@pytest.mark.parametrize(
    ("model", "remedy"),
    [
        (RepresenterRidge(), "n_components"),
        (RepresenterRidge(solver="cholesky"), "n_components"),
        (RepresenterRidge(solver="mixed"), "n_components"),
        (RepresenterRidge(solver="cg"), "n_components"),
        (RepresenterRidge(n_components=900), "lower n_components"),
        (MercerFeatures(), "lower n_components"),
        (MercerFeatures(solver="dense"), "pivoted"),
    ],
    ids=repr,
)
def test_fit_over_memory_limit_raises_before_computing_gram_matrix(model, remedy, rng):
    calls = []

    def kernel(x, y):
        calls.append(1)
        return float(x @ y)

    X = rng.standard_normal((3000, 2))
    model.set_params(kernel=kernel, max_memory=10**6)
    with pytest.raises(MemoryError, match=rf"needs [\d,]+ bytes.*1,000,000.*{remedy}"):
        model.fit(X, X[:, 0])
    assert len(calls) < 2 * len(X)


def test_exact_fit_of_million_samples_exceeds_default_limit(rng):
    X = rng.standard_normal((10**6, 4))  # too many features for fast summation
    with pytest.raises(MemoryError, match="n_components"):
        RepresenterRidge().fit(X, X[:, 0])


@pytest.mark.parametrize(
    "model",
    [
        *[
            RepresenterRidge(kernel=Matern(), solver=s)
            for s in ("auto", "cholesky", "cg")
        ],
        RepresenterRidge(kernel=Polynomial(), solver="primal"),
        RepresenterRidge(kernel=Matern(), n_components=400),
        MercerFeatures(Matern(), center=True),
        MercerFeatures(Gaussian(), n_components=0.5, solver="dense"),
    ],
    ids=repr,
)
def test_bytes_in_error_message_bound_peak_memory(model, rng):
    is_dense = model.solver == "dense"
    X = rng.standard_normal((1200 if is_dense else 4000, 4))
    y = np.sin(X[:, 0])
    with pytest.raises(MemoryError) as error_info:
        model.set_params(max_memory=1).fit(X, y)
    match = re.search(r"needs ([\d,]+)", str(error_info.value))
    required_bytes = int(match[1].replace(",", ""))
    tracemalloc.start()
    model.set_params(max_memory=required_bytes + 1).fit(X, y)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < required_bytes + 10 * X.nbytes
    if isinstance(model, RepresenterRidge):
        predictions = model.predict(X[:50])
        assert_allclose(
            predictions,
            model.set_params(max_memory=None).fit(X, y).predict(X[:50]),
            atol=1e-8,
        )
