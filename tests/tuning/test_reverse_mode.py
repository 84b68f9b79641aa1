"""Reverse-mode gradients of kernel expressions, against finite differences."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

from skrkhs.kernels import Anova, Constant, Linear, Matern, RationalQuadratic
from skrkhs.kernels.warps import Projected, WarpBasis, Warped, compute_rank_curves
from skrkhs.tuning.reverse_mode import Expression, ExpressionGram, ParameterBinding

KNOTS = np.tile([-1.0, 0.0, 0.0, 0.5, 2.0], (2, 1))
LEVELS = np.array([[-1.0, 0.2, 0.2, 0.3, 1.0], [-2.0, 0.0, 0.0, 1.0, 1.5]])
N_PARAMETERS = 14


def build_nested_expression(theta):
    """Nest the operations in orders that no search space uses."""
    values = np.exp(theta)
    matern = Matern(values[0])
    anova = Anova(values[1:3], values[3] / 4)
    rational = RationalQuadratic(values[4], values[5])
    unprojected = Matern(values[6], nu=2.5)
    amplitude = Constant(values[7])
    warped = Warped(matern + 0.5 * anova, KNOTS, LEVELS, theta[8:10])
    inner = warped * Linear().on([1]) * rational.on([1, 0, 1])
    projected = Projected(inner, np.eye(2) + theta[10:].reshape(2, 2))
    bindings = [
        ParameterBinding(matern, "length_scale", slice(0, 1)),
        ParameterBinding(anova, "length_scale", slice(1, 3)),
        ParameterBinding(anova, "weight", slice(3, 4)),
        ParameterBinding(rational, "length_scale", slice(4, 5)),
        ParameterBinding(rational, "alpha", slice(5, 6)),
        ParameterBinding(unprojected, "length_scale", slice(6, 7)),
        ParameterBinding(amplitude, "constant_value", slice(7, 8)),
        ParameterBinding(warped, "slopes", slice(8, 10)),
        ParameterBinding(projected, "directions", slice(10, 14), np.ravel),
    ]
    return Expression(amplitude * (projected.on([2, 0]) + unprojected), bindings)


def test_tiles_and_gradient_match_the_kernel_when_the_cache_is_reused(rng):
    X, cotangent = rng.standard_normal((12, 3)), rng.standard_normal((12, 12))
    tiles = [(slice(0, 5), slice(0, 12)), (slice(5, 12), slice(0, 12))]
    cache, step_size = {}, 1e-6

    def compute_contraction(theta):
        return np.vdot(cotangent, build_nested_expression(theta).kernel(X))

    for theta in rng.normal(0, 0.3, (2, N_PARAMETERS)):
        expression = build_nested_expression(theta)
        gram = ExpressionGram(expression, X, N_PARAMETERS, cache)
        tile_gradients = []
        for tile in tiles:
            block, pull_back = gram.compute_tile(*tile)
            assert_allclose(block, expression.kernel(X)[tile], atol=1e-11)
            tile_gradients.append(pull_back(cotangent[tile]))
        differences = [
            compute_contraction(theta + step) - compute_contraction(theta - step)
            for step in step_size * np.eye(N_PARAMETERS)
        ]
        expected = np.divide(differences, 2 * step_size)
        gradient = gram.compute_gradient(tile_gradients)
        assert_allclose(gradient, expected, rtol=1e-5, atol=1e-6)


def test_warp_basis_matches_the_warped_kernel_with_ties_and_extrapolation(rng):
    X = rng.standard_normal((40, 2))
    X[:, 1] = X[:, 1].round()
    knots, levels = compute_rank_curves(X, np.ones(len(X)))
    X_new, slopes = np.vstack([X, 3 * X]), np.array([0.5, 2.0])
    warped = WarpBasis(X_new, knots).apply_warp(levels, slopes)
    expected = Warped(Linear(0), knots, levels, slopes)(X_new)
    assert_allclose(warped @ warped.T, expected, atol=1e-11)


@pytest.mark.parametrize(
    "kernel",
    [Warped(Matern(2.0), KNOTS, LEVELS, np.ones(2)), Projected(Matern(2.0), np.eye(2))],
    ids=repr,
)
def test_transformations_add_nothing_to_theta_and_pickle_by_public_name(kernel):
    assert_allclose(kernel.theta, [np.log(2)])
    pickled = pickle.dumps(kernel)
    assert b"skrkhs.kernels.warps" not in pickled
    assert pickle.loads(pickled) == kernel
