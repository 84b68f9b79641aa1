import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from skrkhs import MercerFeatures, RepresenterRidge
from skrkhs.kernels import Brownian, Gaussian, Spectrum
from skrkhs.measures import Uniform
from skrkhs.plotting import (
    EigenfunctionDisplay,
    KernelSectionDisplay,
    SamplePathDisplay,
)


def get_line_values(display):
    return np.column_stack([line.get_ydata() for line in display.lines_])


def test_eigenfunctions_of_brownian_motion_are_sines(ax):
    features = MercerFeatures(Brownian(), n_components=9, measure=Uniform(0, 1))
    X = [[0.0], [1.0]]
    model = make_pipeline(FunctionTransformer(np.square), features, Ridge()).fit(
        X, [0, 1]
    )
    display = EigenfunctionDisplay.from_estimator(model, X, n_functions=3, ax=ax)
    t = np.linspace(0, 1, 200)
    sines = np.sqrt(2) * np.sin(np.outer(t**2, np.pi * np.array([0.5, 1.5, 2.5])))
    assert_allclose(get_line_values(display), sines, atol=1e-12)
    assert_allclose(display.lines_[0].get_xdata(), t)


@pytest.mark.parametrize(
    "kernel", [Gaussian(0.5**0.5), "rbf", lambda x, y: np.exp(-((x - y) @ (x - y)))]
)
def test_sections_match_gaussian_formula(kernel, ax):
    display = KernelSectionDisplay.from_kernel(kernel, [-2.0, 2.0], grid=9, ax=ax)
    differences = np.subtract.outer(np.linspace(-2, 2, 9), [-1, 0, 1])
    assert_allclose(get_line_values(display), np.exp(-(differences**2)))
    assert ax.get_legend_handles_labels()[1] == ["x′ = -1", "x′ = 0", "x′ = 1"]


def test_auto_is_scaled_to_x_and_not_to_the_slice(data, ax):
    display = KernelSectionDisplay.from_kernel(
        "auto", data.X, centers=0.5, feature=2, ax=ax
    )
    scaled = (display.grid - 0.5) / (np.sqrt(3) * data.X[:, 2].std())
    assert_allclose(get_line_values(display)[:, 0], np.exp(-(scaled**2) / 2))


def test_fitted_kernel_is_drawn_in_input_units(data, ax):
    X = 100 * data.X
    model = make_pipeline(StandardScaler(), RepresenterRidge(kernel=RBF())).fit(
        X, data.y
    )
    display = KernelSectionDisplay.from_estimator(
        model, X, centers=30, feature=1, ax=ax
    )
    scaled = (display.grid - 30) / X[:, 1].std()
    assert_allclose(get_line_values(display)[:, 0], np.exp(-(scaled**2) / 2))


def test_spectrum_sections_count_shared_bigrams(ax):
    words = ["cdab", "abab", "xyz"]
    display = KernelSectionDisplay.from_kernel(
        Spectrum(2), words, centers="abab", ax=ax
    )
    assert [tick.get_text() for tick in ax.get_xticklabels()] == sorted(words)
    assert_allclose(get_line_values(display)[:, 0], [5, 2, 0])


def test_prior_paths_have_the_kernel_as_covariance(ax):
    t = [0.0, 0.25, 1.0]
    display = SamplePathDisplay.from_kernel(Brownian(), t, n_paths=600, grid=t, ax=ax)
    assert_allclose(np.cov(get_line_values(display)), np.minimum.outer(t, t), rtol=0.25)
    assert ax.get_legend() is None


def test_posterior_paths_match_gaussian_process_regressor(data, ax):
    X, y, grid = data.X[:20, :1], data.y[:20], np.array([-4.0, 0.0, 3.0])
    model = RepresenterRidge(0.1, kernel=Gaussian(), fit_intercept=False)
    model.fit(X, np.c_[-y, y])
    display = SamplePathDisplay.from_estimator(
        model, X, n_paths=400, grid=grid, target=1, ax=ax
    )
    peer = GaussianProcessRegressor(RBF(), alpha=0.1, optimizer=None).fit(X, y)
    mean, std = peer.predict(grid[:, None], return_std=True)
    scores = (get_line_values(display).T - mean) / (model.signal_std_[1] * std)
    assert_allclose(scores.mean(axis=0), 0, atol=0.2)
    assert_allclose(scores.std(axis=0), 1, atol=0.15)
