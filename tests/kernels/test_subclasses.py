"""A subclass that changes a kernel's formula inherits nothing specific to it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist

from skrkhs import FourierFeatures, RepresenterRidge, RepresenterRidgeCV, TaylorFeatures
from skrkhs.kernels import (
    Brownian,
    Cauchy,
    Constant,
    Cosine,
    Gaussian,
    Laplacian,
    Linear,
    Matern,
    Periodic,
    Radial,
    RationalQuadratic,
    Spline,
    Wendland,
)
from skrkhs.kernels.capabilities import (
    ClosedFormEigenpairs,
    StateSpace,
    count_finite_features,
    get_capability,
)
from skrkhs.kernels.expressions import convert_kernel
from skrkhs.measures import Normal
from skrkhs.testing import check_kernel

X = np.random.default_rng(0).uniform(0.1, 2, size=(24, 2))
RADIAL_CLASSES = [Gaussian, Matern, Cauchy, RationalQuadratic, Wendland]


class MultiquadricMixin:
    def profile(self, squares):
        return 1 / np.sqrt(1 + squares)

    def slope(self, squares):
        return 1 / np.sqrt(1 + squares) ** 3


class DoubledProfileMixin:
    def profile(self, squares):
        return 2 * super().profile(squares)

    def slope(self, squares):
        return 2 * super().slope(squares)

    def sensitivity(self, squares, name):
        return 2 * super().sensitivity(squares, name)


class DoubledCallMixin:
    def __call__(self, X, Y=None, eval_gradient=False):
        result = super().__call__(X, Y, eval_gradient)
        return (2 * result[0], 2 * result[1]) if eval_gradient else 2 * result


class DoubledDiagMixin:
    def diag(self, X):
        return 2 * super().diag(X)


class DoubledGaussian(DoubledCallMixin, Gaussian):
    pass


def make_subclass(*bases):
    """Return a grandchild of ``bases``, with a module name inside the package."""
    child = type("Child", bases, {"__module__": "skrkhs.kernels"})
    return type("Grandchild", (child,), {"__module__": "skrkhs.kernels"})


@pytest.mark.parametrize("base", [Radial, *RADIAL_CLASSES])
def test_inherited_profile_replaces_parent_formula(base, textbook_ridge):
    kernel = make_subclass(MultiquadricMixin, base)()
    squares = cdist(X, X, "sqeuclidean")
    K = (1 + squares) ** -0.5
    assert_allclose(kernel(X), K)
    model = RepresenterRidge(kernel=kernel).fit(X, X[:, 0])
    assert_allclose(model.predict(X), textbook_ridge(K, K, X[:, 0], 1))
    if base is RationalQuadratic:
        kernel.set_params(alpha_bounds="fixed")
    gradient = kernel(X, eval_gradient=True)[1]
    assert_allclose(gradient[..., 0], squares * K**3, atol=1e-12)


@pytest.mark.parametrize(
    ("base", "params"),
    [*((base, {}) for base in RADIAL_CLASSES), (Matern, {"nu": np.inf})],
)
def test_profile_can_call_super(base, params):
    kernel = make_subclass(DoubledProfileMixin, base)(**params)
    expected = base(**params)(X, eval_gradient=True)
    for actual, original in zip(kernel(X, eval_gradient=True), expected, strict=True):
        assert_allclose(actual, 2 * original, atol=1e-12)


@pytest.mark.parametrize("mixin", [MultiquadricMixin, DoubledCallMixin])
@pytest.mark.parametrize(("base", "params"), [(Gaussian, {}), (Matern, {"nu": 1.5})])
def test_changed_formula_has_no_closed_forms(mixin, base, params):
    kernel = make_subclass(mixin, base)(**params)
    converted = convert_kernel(3 * kernel, 1)
    assert not converted.is_known_psd
    assert (
        get_capability(converted, StateSpace, converted.prepare_inputs(X[:, :1]))
        is None
    )
    assert get_capability(converted, ClosedFormEigenpairs, [Normal()]) is None
    with pytest.raises(ValueError, match="spectral measure"):
        FourierFeatures(kernel=kernel).fit(X)
    with pytest.raises(ValueError, match="Taylor"):
        TaylorFeatures(kernel=kernel).fit(X)


def test_unchanged_formula_keeps_closed_forms():
    kernel = make_subclass(Matern)()
    assert kernel.is_known_psd
    assert get_capability(kernel, StateSpace, kernel.prepare_inputs(X[:, :1])) is kernel


def test_sibling_class_does_not_supply_stale_methods():
    fast = type(
        "Fast",
        (Gaussian,),
        {"compute_block": Gaussian.compute_block, "is_known_psd": True},
    )
    kernel = make_subclass(fast, make_subclass(MultiquadricMixin, Gaussian))()
    assert_allclose(kernel(X), (1 + cdist(X, X, "sqeuclidean")) ** -0.5)
    assert not kernel.is_known_psd


def test_profile_without_slope_has_no_gradient():
    kernel = type("Custom", (Gaussian,), {"profile": MultiquadricMixin.profile})()
    with pytest.raises(NotImplementedError, match="overrides profile but not slope"):
        kernel(X, eval_gradient=True)


def test_overridden_block_has_no_finite_features():
    class DoubledLinear(Linear):
        def compute_block(self, A, B):
            return 2 * super().compute_block(A, B)

    kernel = DoubledLinear()
    assert count_finite_features(kernel, kernel.prepare_inputs(X)) == np.inf
    assert not kernel.is_known_psd


@pytest.mark.parametrize(
    "mixins", [(DoubledCallMixin,), (DoubledCallMixin, DoubledDiagMixin)]
)
@pytest.mark.parametrize(
    "base", [Gaussian, Laplacian, Linear, Constant, Cosine, Periodic, Brownian, Spline]
)
def test_overridden_call_matches_scaled_kernel(mixins, base):
    x, y = X[:, :1], X[:, 1]
    custom, scaled = make_subclass(*mixins, base)(), Constant(2, "fixed") * base()
    for combine in (lambda k: k, lambda k: (k * Matern() + k).on([0])):
        kernel, expected = combine(custom), combine(scaled)
        assert_allclose(kernel(x, x[:3]), expected(x, x[:3]), atol=1e-12)
        assert_allclose(kernel.diag(x), expected.diag(x))
        gradients = [k(x, eval_gradient=True)[1] for k in (kernel, expected)]
        assert_allclose(*gradients, atol=1e-12)
        models = [RepresenterRidge(kernel=k).fit(x, y) for k in (kernel, expected)]
        predictions = [model.predict(x + 0.1, return_std=True) for model in models]
        assert_allclose(*predictions, atol=1e-7)


def test_nested_overrides_apply_each_factor_once():
    class Sextupled(DoubledGaussian):
        def __call__(self, X, Y=None):
            return 3 * super().__call__(X, Y)

        def diag(self, X):
            return 3 * super().diag(X)

    assert_allclose(Sextupled().diag(X), 6)
    assert_allclose((Sextupled() + 1)(X), 6 * Gaussian()(X) + 1)


def test_inconsistent_diag_raises():
    kernel = make_subclass(DoubledDiagMixin, Gaussian)()
    with pytest.raises(ValueError, match=r"diag\(X\) differs"):
        RepresenterRidge(kernel=kernel).fit(X, X[:, 0])


def test_overridden_call_is_tuned_and_checked(textbook_ridge):
    check_kernel(DoubledGaussian(), X)
    check_kernel(DoubledGaussian() + Linear(), X)
    y = np.sin(3 * X[:, 0]) + 0.1 * np.random.default_rng(1).normal(size=len(X))
    model = RepresenterRidgeCV(kernel=DoubledGaussian()).fit(X, y)
    assert model.kernel_.length_scale != 1
    K = 2 * Gaussian(model.kernel_.length_scale)(X)
    assert_allclose(model.predict(X), textbook_ridge(K, K, y, model.alpha_), atol=1e-6)
