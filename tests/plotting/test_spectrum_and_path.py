import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process.kernels import RBF
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from skrkhs import MercerFeatures, RepresenterRidge, RepresenterRidgeCV
from skrkhs.kernels import Gaussian
from skrkhs.plotting import AlphaPathDisplay, SpectrumDisplay


def test_pipeline_spectrum_matches_gram_eigenvalues(data, ax):
    features = MercerFeatures(Gaussian(), n_components=12)
    model = make_pipeline(features, Ridge()).fit(data.X, data.y)
    expected = np.linalg.eigvalsh(RBF()(data.X) / 150)[::-1][:12]
    display = SpectrumDisplay.from_estimator(model, ax=ax)
    assert_allclose(display.line_.get_xydata(), np.c_[1:13, expected])
    assert ax.get_yscale() == "log"
    residual_trace = display.plot(ax, kind="missed").line_.get_ydata()
    assert_allclose(residual_trace, 1 - expected.cumsum())
    with pytest.raises(ValueError, match="kind must be"):
        display.plot(ax, kind="name")


def test_residual_trace_below_rounding_error_is_zero(data, ax):
    features = MercerFeatures("linear").fit(data.X)
    display = SpectrumDisplay.from_estimator(features, kind="missed", ax=ax)
    assert list(display.missed > 0) == [True, True, False]


@pytest.mark.parametrize("per_target", [False, True])
def test_alpha_path_matches_ridge_cv_leave_one_out_error(data, per_target, rng, ax):
    alphas = np.logspace(-2, 3, 11)
    Y = np.c_[data.y, data.y + 5 * rng.standard_normal(150)]
    ridge = RepresenterRidgeCV(
        alphas, kernel="linear", optimizer=None, alpha_per_target=per_target
    )
    model = make_pipeline(StandardScaler(), ridge).fit(data.X, Y)
    peer = RidgeCV(alphas, store_cv_results=True).fit(model[0].transform(data.X), Y)
    errors = peer.cv_results_.mean(axis=0)
    errors = errors if per_target else [errors.mean(axis=0)]
    display = AlphaPathDisplay.from_estimator(model, ax=ax)
    for line, expected in zip(display.lines_, errors, strict=True):
        assert_allclose(line.get_xydata(), np.c_[alphas, expected])
        assert line.get_markevery() == [expected.argmin()]
    assert "leave-one-out" in ax.get_ylabel()


def test_alpha_path_labels_criterion_and_includes_alpha_zero(data, ax):
    model = RepresenterRidgeCV([0, 1, 9], kernel="linear", criterion="likelihood")
    AlphaPathDisplay.from_estimator(model.fit(data.X, data.y), ax=ax)
    assert "likelihood" in ax.get_ylabel()
    assert ax.get_xlim()[0] <= 0


@pytest.mark.parametrize(
    ("display", "estimator_class"),
    [(SpectrumDisplay, MercerFeatures), (AlphaPathDisplay, RepresenterRidgeCV)],
)
def test_wrong_or_unfitted_estimator_raises(data, display, estimator_class):
    with pytest.raises(ValueError, match=f"needs a {estimator_class.__name__}"):
        display.from_estimator(RepresenterRidge().fit(data.X, data.y))
    with pytest.raises(NotFittedError):
        display.from_estimator(estimator_class())
