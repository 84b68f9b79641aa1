"""Mercer expansions under a measure: closed forms, and quadrature."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial.legendre import leggauss
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.exceptions import ConvergenceWarning
from sklearn.gaussian_process import kernels as sk
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from skrkhs import MercerFeatures
from skrkhs.kernels import (
    Brownian,
    BrownianBridge,
    Cauchy,
    Cosine,
    FourierSeries,
    Gaussian,
    Laplacian,
    Linear,
    Matern,
    Periodic,
    PeriodicSobolev,
    Spline,
)
from skrkhs.measures import Normal, Uniform
from skrkhs.spectrum import quadrature

CLOSED_FORM_CASES = [
    (Gaussian(0.7), Normal(1, 2)),
    (3 * sk.RBF(2.0), Normal()),
    (Brownian(), Uniform(0, 2)),
    (Brownian(), Uniform(1, 3)),
    (BrownianBridge(2), Uniform(0, 2)),
    (BrownianBridge(3), Uniform(0.5, 2)),
    (Matern(0.5, nu=0.5), Uniform(-1, 2)),
    (Laplacian(1e4), Uniform()),
    (Periodic(0.8, 2), Uniform(1, 5)),
    (sk.ExpSineSquared(), Uniform()),
    (PeriodicSobolev(1), Uniform()),
    (PeriodicSobolev(2, 3), Uniform(-1, 2)),
    (FourierSeries([1, 0, 3, 1]), Uniform()),
    (Cosine(1.3), Normal(1, 0.5)),
    (Cosine(2), Uniform(0, 1)),
]


@pytest.fixture
def coarse_quadrature(monkeypatch):
    """Halve the finest rule, whose eigendecomposition takes most of a fit's time."""
    monkeypatch.setattr(quadrature, "_FINEST_RULE_SIZE_RANGE", (1024, 1024))


def fit_features(kernel, measure, n_components=6, n_features=1, **params):
    features = MercerFeatures(
        kernel, n_components=n_components, measure=measure, **params
    )
    return features.fit(np.full((1, n_features), 0.5))


@pytest.mark.parametrize(
    ("kernel", "measure", "j", "expected"),
    [
        (Gaussian(), Normal(), 0, 0.61803398875),
        (Gaussian(), Normal(), 2, 0.0901699437495),
        (Brownian(), Uniform(0, 2), 0, 0.810569469139),
        (BrownianBridge(2), Uniform(0, 2), 0, 0.202642367285),
        (Matern(nu=0.5), Uniform(0, 2), 0, 0.574655216336),
        (Periodic(), Uniform(), 1, 0.20791041535),
    ],
)
def test_reference_eigenvalues(kernel, measure, j, expected):
    for n_components in (j + 1, 50):
        assert_allclose(
            fit_features(kernel, measure, n_components).eigenvalues_[j],
            expected,
            rtol=1e-10,
        )


def test_reference_eigenfunctions():
    assert_allclose(
        fit_features(Gaussian(), Normal()).eigenfunctions([[0.5]])[0, 2],
        -0.352961236358,
        rtol=1e-10,
    )
    z = fit_features(Brownian(), Uniform(), 10).transform([[0.5]])
    assert_allclose((z**2).sum(), 0.489876295746, rtol=1e-10)
    features = MercerFeatures(Gaussian(), n_components=2)
    features.fit([[0], [1], [2]], sample_weight=[0.5, 0.25, 0.25])
    assert_allclose(features.eigenvalues_[0], 0.6586191395, rtol=1e-10)
    assert_allclose(features.truncation_error([[0.5]]), 0.0749030848452, rtol=1e-10)


def build_reference_rule(measure, singularity=None):
    """Return composite Gauss-Legendre nodes, of shape (n_nodes, 1), and their weights.

    ``singularity`` is an extra breakpoint, where the integrand is not smooth.
    """
    if isinstance(measure, Normal):
        distribution = stats.norm(measure.mean, measure.std)
        breakpoints = measure.mean + measure.std * np.linspace(-12, 12, 7)
    else:
        distribution = stats.uniform(measure.low, measure.width)
        breakpoints = np.linspace(measure.low, measure.high, 3)
    if singularity is not None and breakpoints[0] < singularity < breakpoints[-1]:
        breakpoints = np.sort(np.append(breakpoints, singularity))
    unit_nodes, unit_weights = leggauss(80)
    half_widths = np.diff(breakpoints)[:, None] / 2
    nodes = breakpoints[:-1, None] + half_widths * (unit_nodes + 1)
    weights = half_widths * unit_weights * distribution.pdf(nodes)
    return nodes.reshape(-1, 1), weights.ravel()


@pytest.mark.parametrize(("kernel", "measure"), CLOSED_FORM_CASES, ids=repr)
def test_eigenpairs_satisfy_integral_equation(kernel, measure):
    features = fit_features(kernel, measure)
    phi, eigenvalues = features.eigenfunctions, features.eigenvalues_
    assert features.solver_ == "closed_form"
    nodes, weights = build_reference_rule(measure)
    inner_products = phi(nodes).T * weights @ phi(nodes)
    assert_allclose(inner_products, np.eye(len(eigenvalues)), atol=1e-8)
    trace = weights @ kernel(nodes).diagonal()
    assert_allclose(features.explained_variance_ratio_, eigenvalues / trace, rtol=1e-8)
    for x in (0.3, 1.9):  # inside some supports, and outside others
        singularity = x % 1 if kernel == PeriodicSobolev(1) else x
        nodes, weights = build_reference_rule(measure, singularity)
        integral = kernel([[x]], nodes) * weights @ phi(nodes)
        assert_allclose(integral, eigenvalues * phi([[x]]), atol=1e-8 * eigenvalues[0])


@pytest.mark.parametrize(("kernel", "measure"), CLOSED_FORM_CASES, ids=repr)
def test_eigenfunction_gradients_match_finite_differences(kernel, measure):
    features, x = fit_features(kernel, measure), np.array([[0.3], [0.8], [1.9]])
    f = features.function(np.eye(features.n_components_))
    assert_allclose(f.gradient(x)[:, 0], (f(x + 1e-6) - f(x - 1e-6)) / 2e-6, atol=1e-6)


@given(st.sampled_from(CLOSED_FORM_CASES), st.integers(0, 99))
def test_empirical_eigenvalues_approach_the_closed_form(case, seed):
    kernel, measure = case
    quantiles = (
        np.arange(300) + np.random.default_rng(seed).uniform(0.1, 0.9, 300)
    ) / 300
    empirical = MercerFeatures(kernel, n_components=2).fit(
        measure.compute_quantiles(quantiles)[:, None]
    )
    exact = fit_features(kernel, measure, 2).eigenvalues_
    assert_allclose(empirical.eigenvalues_, exact, rtol=0.02)


@pytest.mark.parametrize(
    ("kernel", "measure"),
    [
        (Gaussian(0.05), Normal()),
        (Gaussian(), Normal()),
        (Brownian(), Uniform()),
        (Laplacian(0.01), Uniform()),
        (Periodic(0.02), Uniform()),
    ],
    ids=repr,
)
def test_500_terms_are_orthonormal_and_bounded_by_diagonal(kernel, measure):
    features = fit_features(kernel, measure, 500)
    if isinstance(measure, Normal):
        nodes = np.linspace(-36, 36, 12_001)
        weights = np.exp(-(nodes**2) / 2)
    else:
        nodes, weights = measure.build_quadrature_rule(1200)
    phi = (
        features.eigenfunctions(nodes[:, None])
        * np.sqrt(weights / weights.sum())[:, None]
    )
    assert_allclose(phi.T @ phi, np.eye(500), atol=1e-9)
    X_extreme = np.array([[0.0], [0.5], [7.0], [1e3], [1e300]])
    assert (
        (features.transform(X_extreme) ** 2).sum(axis=1)
        <= kernel.diag(X_extreme) + 1e-12
    ).all()


def test_hermite_functions_are_accurate_when_damping_underflows():
    features = fit_features(Gaussian(0.01), Normal(), 6000)
    assert features.truncation_error([[4.5]])[0] < 1e-9


def test_product_eigenvalues_are_in_descending_order(rng):
    scales, X = [0.8, 1.5, np.inf, 3], rng.standard_normal((20, 4))
    features = fit_features(
        Gaussian(scales), Normal(0, [1, 1, 1, 2]), 2000, n_features=4
    )
    factor_eigenvalues = [
        fit_features(Gaussian(s), Normal(), 60).eigenvalues_ for s in (0.8, 1.5, 1.5)
    ]
    expected = np.sort(np.einsum("i,j,k", *factor_eigenvalues).ravel())[::-1]
    assert_allclose(features.eigenvalues_, expected[:2000], rtol=1e-12)
    Z = features.transform(X)
    assert_allclose(Z @ Z.T, Gaussian(scales)(X), atol=1e-5)


@pytest.mark.parametrize(
    ("kernel", "measure", "n_features", "tolerance"),
    [
        (Gaussian(0.3), Normal(1, 2), 1, 1e-11),
        (Periodic(), Uniform(), 1, 1e-11),
        (Brownian(), Uniform(0, 2), 1, 1e-6),
        (Gaussian([1, 2]), Normal(), 2, 1e-9),
        (Gaussian(3), Normal(), 5, 1e-2),
    ],
    ids=repr,
)
def test_quadrature_matches_closed_form(kernel, measure, n_features, tolerance):
    exact, numerical = (
        fit_features(kernel, measure, 7, n_features, solver=solver)
        for solver in ("auto", "dense")
    )
    errors = abs(numerical.eigenvalues_ - exact.eigenvalues_)
    assert errors.max() < tolerance
    assert errors.sum() <= 2 * numerical.residual_trace_ + 1e-13


@pytest.mark.parametrize(
    ("kernel", "measure"),
    [
        (Cauchy(), Normal()),
        (Spline(), Uniform()),
        (Periodic(), Uniform(0, 0.6)),
        (Gaussian() * Gaussian(), Normal()),
    ],
    ids=repr,
)
def test_kernel_without_closed_form_uses_quadrature(kernel, measure, coarse_quadrature):
    features = fit_features(kernel, measure, 3)
    nodes, weights = build_reference_rule(measure, 0.4)
    integral = kernel([[0.4]], nodes) * weights @ features.eigenfunctions(nodes)
    assert features.solver_ == "dense"
    assert_allclose(
        integral, features.eigenvalues_ * features.eigenfunctions([[0.4]]), atol=1e-8
    )


def test_centered_linear_kernel_gives_variances_of_measure():
    features = fit_features(Linear(), Normal(5, [2, 3]), n_features=2, center=True)
    assert_allclose(features.eigenvalues_, [9, 4])
    assert_allclose(features.transform([[5, 5]]), 0, atol=1e-12)


@pytest.mark.parametrize("kernel", [Brownian(), Gaussian(0.2)])
def test_fractional_n_components_reaches_trace_fraction(kernel):
    ratios = fit_features(kernel, Uniform(), 0.999).explained_variance_ratio_
    assert ratios[:-1].sum() <= 0.999 < ratios.sum()


def test_grid_search_tunes_measure_parameters(data):
    pipeline = make_pipeline(MercerFeatures(Gaussian(2), measure=Normal()), Ridge(0.01))
    search = GridSearchCV(pipeline, {"mercerfeatures__measure__mean": [0, 9]})
    assert search.fit(data.X, data.y).best_params_ == {
        "mercerfeatures__measure__mean": 0
    }


def test_unconverged_quadrature_warns(coarse_quadrature):
    with pytest.warns(ConvergenceWarning, match="do not resolve"):
        fit_features(Cauchy(1e-5), Uniform())


@pytest.mark.parametrize(
    ("kernel", "measure", "n_components", "message"),
    [
        (Brownian(), Normal(), 3, "outside the kernel's domain"),
        (Spline(), Uniform(-1, 1), 3, "outside the domain"),
        (Gaussian(), Normal(std=0), 3, "positive std"),
        (Gaussian(), Uniform(1, 0), 3, "low < high"),
        (Gaussian(), Normal([0, 0]), 3, "X has 1 columns"),
        (Gaussian(), "normal", 3, "skrkhs.measures"),
        (Gaussian(), Normal(), None, "n_components"),
        (Brownian(), Uniform(), 1 - 1e-9, "smaller fraction"),
        (Brownian(), Uniform(), 10**13, "lower n_components"),
        ("precomputed", Normal(), 3, "precomputed"),
    ],
)
def test_invalid_parameters_raise(kernel, measure, n_components, message):
    with pytest.raises(ValueError, match=message):
        fit_features(kernel, measure, n_components)


@pytest.mark.parametrize("kernel", [Gaussian(0.2), Laplacian()])
def test_inactive_columns_do_not_change_features(kernel):
    frame = pd.DataFrame({"note": ["text"], "x": 0.3, "other": 7.0})
    features = MercerFeatures(kernel.on("x"), n_components=6, measure=Uniform())
    assert_allclose(
        features.fit_transform(frame),
        fit_features(kernel, Uniform()).transform([[0.3]]),
    )


def test_labeled_measure_accepts_dates_and_checks_column_order():
    frame = pd.DataFrame(
        {"day": pd.date_range("1970-01-01", periods=3), "x": [0, 1, 2]}
    )
    features = MercerFeatures(
        Brownian().on("day"), measure=Uniform(frame.min(), frame.max())
    )
    assert_allclose(features.fit(frame).eigenvalues_[0], 86_400 * 0.810569469139)
    with pytest.raises(ValueError, match="labeled"):
        features.fit(frame[["x", "day"]])
