"""The criteria that a search minimizes, and their gradients."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.gaussian_process import kernels as sk

from skrkhs._data.replicates import ReplicateError
from skrkhs.kernels import (
    Anova,
    Gaussian,
    Laplacian,
    Linear,
    Matern,
    Periodic,
    RationalQuadratic,
)
from skrkhs.testing import check_kernel
from skrkhs.tuning import criteria
from skrkhs.tuning.blocks import SampleBlock, Split, TuningData
from skrkhs.tuning.objective import Objective
from skrkhs.tuning.search_spaces import (
    EXPANSION_KINDS,
    SharedScaleSpace,
    UserKernelSpace,
)
from skrkhs.tuning.spatial_space import SpatialSpace
from skrkhs.tuning.warped_ard_space import WarpedArdSpace

KERNELS = [
    Gaussian([1.0, 2.0, np.inf]),
    2.0 * Matern(nu=0.5) + Linear().on([1]) * Periodic().on([0]),
    (Laplacian([1.0, 2.0, 3.0]) + RationalQuadratic()) ** 2,
    Anova([1.0, 2.0, 3.0]).normalized(),
    sk.ConstantKernel() * sk.RBF([1.0, 2.0, 3.0]) + sk.DotProduct(),
    sk.RBF() ** 1.5,
]


def make_data(n_samples, rng, has_splits=False):
    X = rng.standard_normal((n_samples, 3))
    y = np.sin(X[:, :2]) + rng.standard_normal((n_samples, 2)) / 3
    basis, order = (
        np.column_stack([np.ones(n_samples), X[:, 0]]),
        rng.permutation(n_samples),
    )
    splits = [Split(order[:9], order[:9]), Split(order[5:25], order[5:12])]
    return TuningData(
        X,
        y,
        ReplicateError(rng.random(y.shape), rng.integers(3, size=n_samples)),
        rng.uniform(0.5, 2, n_samples),
        basis,
        splits if has_splits else None,
    )


def assert_gradient(objective, x, rng):
    _, gradient = objective(x)
    for step in 1e-5 * rng.standard_normal((3, len(x))):
        change = (objective(x + step)[0] - objective(x - step)[0]) / 2
        assert_allclose(gradient @ step, change, rtol=1e-5, atol=1e-12)


def test_reference_gradients():
    x, y = np.array([[0, 0.5, 1.5, 2, 3]]).T, np.array([[1, 2, 0, -1, 0.5]]).T
    replicate_error = ReplicateError(0 * y, np.zeros(5))
    data = TuningData(
        x, y, replicate_error, np.array([1, 2, 1, 0.5, 1]), np.ones((5, 1)), None
    )
    space, theta_alpha = UserKernelSpace(Gaussian(), data), np.log([1, 0.1])
    _, gradient = Objective(
        space, data, [SampleBlock(data)], criteria.compute_reml_loss
    )(theta_alpha)
    assert_allclose(-5 * gradient, [-2.11796934422, 0.00252292221315])
    loss, gradient = Objective(
        space, data, [SampleBlock(data)], criteria.compute_cv_loss
    )(theta_alpha)
    assert_allclose(np.exp(2 * loss), 6.28910066462)
    assert_allclose(2 * np.exp(2 * loss) * gradient, [12.9382177164, 0.208899270436])


@pytest.mark.parametrize("kernel", KERNELS, ids=repr)
@pytest.mark.parametrize(
    ("criterion", "has_splits"),
    [
        (criteria.compute_reml_loss, False),
        (criteria.compute_cv_loss, False),
        (criteria.compute_cv_loss, True),
    ],
)
def test_gradients_of_a_user_kernel(kernel, criterion, has_splits, rng):
    data = make_data(260, rng, has_splits)
    space, blocks = (
        UserKernelSpace(kernel, data),
        [SampleBlock(data, np.arange(200)), SampleBlock(data, np.arange(200, 260))],
    )
    objective = Objective(space, data, blocks, criterion)
    assert_gradient(objective, np.append(space.initial_thetas[0], -2), rng)


def make_warped_ard_space(
    rng, n_samples, n_categories, include_anova, has_projection=True
):
    data = make_data(n_samples, rng)
    levels = np.array(["a", "b", "c", "d", "e"], object)
    labels = rng.choice(levels, (n_samples, n_categories))
    data.X[:, 1] = data.X[:, 1].round()
    X = np.hstack([data.X, labels]) if n_categories else data.X
    data = data._replace(X=X)
    space = WarpedArdSpace(data, [0, 1, 2], [3, 4][:n_categories], include_anova, True)
    theta = space.initial_thetas[0]
    if has_projection and include_anova:
        for kind in EXPANSION_KINDS:
            space, theta = space.expand_space(theta, kind) or (space, theta)
    return data, space, theta + rng.normal(0, 0.3, len(theta))


@settings(max_examples=12)
@given(
    seed=st.integers(0, 99),
    has_projection=st.booleans(),
    n_categories=st.integers(0, 2),
    include_anova=st.booleans(),
)
def test_warped_ard_tiles_and_gradient_match_the_kernel(
    seed, has_projection, n_categories, include_anova
):
    rng = np.random.default_rng(seed)
    data, space, theta = make_warped_ard_space(
        rng, 300, n_categories, include_anova, has_projection
    )
    X = data.X[:30]
    K, _ = space.make_gram_function(X)(theta).compute_tile(slice(0, 30), slice(0, 30))
    assert_allclose(K, space.build_kernel(theta)(X), atol=1e-12)
    blocks = [SampleBlock(data)]
    objective = Objective(space, data, blocks, criteria.compute_reml_loss)
    assert_gradient(objective, np.append(theta, -2), rng)


@pytest.mark.parametrize("n_categories", [0, 2])
def test_warped_ard_kernel_passes_check_kernel(n_categories, rng):
    _, space, theta = make_warped_ard_space(rng, 3000, n_categories, include_anova=True)
    X_new = make_warped_ard_space(rng, 20, n_categories, include_anova=True)[0].X
    X_new[:, 1] += rng.uniform(0.1, 0.2, 20)  # off the warp's kinks
    check_kernel(space.build_kernel(theta), X_new)


def test_shared_scale_multiplies_the_feature_scales(rng):
    data = make_data(30, rng)
    space = SharedScaleSpace(Laplacian(), np.array([1, 10, np.inf]), data)
    K, _ = space.make_gram_function(data.X)(np.log([2])).compute_tile(
        slice(0, 30), slice(0, 30)
    )
    assert_allclose(K, Laplacian([2, 20, np.inf])(data.X))
    assert_allclose(K, space.build_kernel(np.log([2]))(data.X))


def test_spatial_tiles_and_gradient_match_the_kernel(rng):
    data = make_data(150, rng)
    data = data._replace(X=1e3 * data.X[:, :2] + 5e6)
    space = SpatialSpace(data, np.array([1e3, 2e3]))
    theta, row_slice = space.initial_thetas[0] + rng.normal(0, 0.5, 6), slice(0, 150)
    K, _ = space.make_gram_function(data.X)(theta).compute_tile(row_slice, row_slice)
    assert_allclose(K, space.build_kernel(theta)(data.X), atol=1e-9)
    objective = Objective(space, data, [SampleBlock(data)], criteria.compute_reml_loss)
    assert_gradient(objective, np.append(theta, -2), rng)


@pytest.mark.parametrize(
    "criterion", [criteria.compute_reml_loss, criteria.compute_cv_loss]
)
@pytest.mark.parametrize(
    ("log_alpha", "is_rounded"), [(-2, True), (-9, True), (-18, False)]
)
def test_float32_stays_within_its_tolerance(criterion, log_alpha, is_rounded, rng):
    data, atol_per_sample = make_data(300, rng), 1e-4
    space = UserKernelSpace(Matern(np.ones(3), nu=2.5), data)
    x = np.append(space.initial_thetas[0], log_alpha)
    expected, actual = (
        np.append(*Objective(space, data, [SampleBlock(data)], loss)(x))
        for loss in (criterion, partial(criterion, atol_per_sample=atol_per_sample))
    )
    assert_allclose(actual, expected, rtol=0, atol=atol_per_sample)
    assert (actual != expected).any() == is_rounded
