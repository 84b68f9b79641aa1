"""Compressing k-d cells of samples does not change a fit on landmarks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process.kernels import RBF

from skrkhs import RepresenterRidge
from skrkhs.kernels import Gaussian
from skrkhs.solvers.ridge import landmark_design
from skrkhs.solvers.ridge.landmark_design import DesignChunk, LandmarkDesign
from skrkhs.spectrum.nystroem import NystroemBasis


@pytest.fixture(autouse=True)
def use_small_cells(monkeypatch):
    monkeypatch.setattr("skrkhs._costs.MIN_LANDMARKS_FOR_CELLS", 100)
    monkeypatch.setattr(landmark_design, "get_chunk_rows", lambda: 256)
    monkeypatch.setattr(landmark_design, "_MAX_SORTED_COORDINATES", 2**13)


def make_grid_landmarks():
    return np.dstack(np.meshgrid(np.arange(60.0), np.arange(2.0))).reshape(-1, 2)


@pytest.mark.parametrize("min_chunks", [2, 8])
@pytest.mark.parametrize(("length_scale", "is_local"), [(0.6, True), (9.0, False)])
def test_rows_have_the_cross_product_of_the_design(
    length_scale, is_local, min_chunks, monkeypatch, rng
):
    monkeypatch.setattr(landmark_design, "_MIN_CELL_CHUNKS", min_chunks)
    n_samples, T = 6000, make_grid_landmarks()
    X, y = rng.random((n_samples, 2)) * [59, 1], rng.standard_normal((n_samples, 2))
    X[1] = 1e3  # all kernel values underflow
    trend, weights = np.c_[np.ones(n_samples), X[:, 1]], rng.random(n_samples)
    design = LandmarkDesign(
        NystroemBasis(Gaussian(length_scale), T, np.eye(len(T))),
        lambda rows: DesignChunk(X[rows], trend[rows], y[rows], weights[rows]),
        n_samples,
    )
    chunks = [rows for chunk in design.chunks for rows in design.iter_rows(chunk)]
    rows = np.vstack([np.hstack([chunk.D, chunk.y]) for chunk in chunks])
    full = np.sqrt(weights)[:, None] * np.hstack([trend, RBF(length_scale)(X, T), y])
    assert (len(rows) < n_samples / 3) == is_local
    assert_allclose(rows.T @ rows, full.T @ full, rtol=1e-12, atol=1e-11)
    assert sum(chunk.kernel_trace for chunk in chunks) == pytest.approx(weights.sum())


def test_streamed_fit_with_a_local_kernel_matches_least_squares(rng):
    n_samples, T, alpha = 21_000, make_grid_landmarks(), 1e-3
    X = rng.random((n_samples, 2)) * [59, 1]
    y = np.sin(X[:, 0]) + 0.1 * rng.standard_normal(n_samples)
    model = RepresenterRidge(alpha, kernel=Gaussian(0.6), n_components=T).fit(X, y)
    design = np.c_[RBF(0.6)(X, T), np.ones(n_samples)]
    penalty = np.c_[np.linalg.cholesky(alpha * RBF(0.6)(T)).T, np.zeros(len(T))]
    coef = np.linalg.lstsq(np.vstack([design, penalty]), np.r_[y, np.zeros(len(T))])[0]
    assert_allclose(model.predict(X[:200]), design[:200] @ coef, atol=1e-9)
