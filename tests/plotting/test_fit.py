import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.exceptions import NotFittedError
from sklearn.gaussian_process.kernels import RBF
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from skrkhs import RepresenterClassifier, RepresenterRegressor, RepresenterRidge
from skrkhs.kernels import Gaussian
from skrkhs.plotting import FitDisplay


def get_band_bounds(display):
    corners = display.band_.get_paths()[0].vertices
    y_values = [corners[corners[:, 0] == x, 1] for x in display.line_.get_xdata()]
    return [(min(bounds), max(bounds)) for bounds in y_values]


def test_single_feature_draws_closed_form_fit_interval_and_data(data, textbook_ridge):
    X, y = data.X[:, :1], data.y
    model = RepresenterRidge(0.1, kernel=Gaussian()).fit(X, y)
    display = FitDisplay.from_estimator(model, X, y, grid=30, coverage=0.8)
    grid = np.linspace(X.min(), X.max(), 30)[:, None]
    expected = textbook_ridge(RBF()(X), RBF()(grid, X), y, 0.1)
    assert_allclose(display.line_.get_xydata(), np.c_[grid, expected], atol=1e-8)
    _, interval = model.predict(grid, return_interval=True, coverage=0.8)
    assert_allclose(get_band_bounds(display), interval)
    assert_array_equal(display.scatter_.get_offsets(), np.c_[X, y])
    assert display.band_.get_label() == "80% interval"
    assert display.figure_.axes == [display.ax_]


def test_points_are_partial_residuals_on_slice(data, ax):
    X, y = data.X[:149], data.X[:149] @ [2, 3, 4] + data.y[:149] ** 2
    model = RepresenterRidge(0, kernel="linear").fit(X, y)
    display = FitDisplay.from_estimator(model, X, y, feature=1, at={2: 5.0}, ax=ax)
    b = np.linalg.lstsq(np.c_[X, np.ones(149)], y)[0]
    intercept = b[0] * np.median(X[:, 0]) + b[2] * 5 + b[3]
    assert_allclose(display.line_.get_ydata(), intercept + b[1] * display.grid)
    partial_residuals = intercept + b[1] * X[:, 1] + (y - X @ b[:3] - b[3])
    assert_allclose(display.scatter_.get_offsets(), np.c_[X[:, 1], partial_residuals])


def test_grid_search_pipeline_is_drawn_in_input_units(data, ax):
    X = 1000 * data.X[:, :1]
    steps = make_pipeline(StandardScaler(), "passthrough", RepresenterRidge())
    search = GridSearchCV(steps, {"representerridge__alpha": [1, 9]}, cv=2)
    display = FitDisplay.from_estimator(
        search.fit(X, data.y), X, grid=[500, -900], ax=ax
    )
    mean, interval = search.best_estimator_.predict(
        [[-900], [500]], return_interval=True
    )
    assert_allclose(display.line_.get_xydata(), np.c_[[-900, 500], mean])
    assert_allclose(get_band_bounds(display), interval)
    assert display.scatter_ is None


@pytest.mark.parametrize("target", [1, -1, "b"])
def test_selected_target_matches_single_target_fit(data, target, ax):
    X, Y = data.X, pd.DataFrame({"a": data.y, "b": data.y**2})
    models = RepresenterRidge().fit(X, Y), RepresenterRidge().fit(X, Y["b"])
    multi_target = FitDisplay.from_estimator(
        models[0], X, Y, feature=0, target=target, ax=ax
    )
    assert ax.get_ylabel() == "b"
    single_target = FitDisplay.from_estimator(models[1], X, Y["b"], feature=0, ax=ax)
    assert_allclose(multi_target.prediction, single_target.prediction)
    assert_allclose(multi_target.interval, single_target.interval)
    assert_allclose(multi_target.points, single_target.points)


def test_max_points_and_style_arguments_are_applied(data, ax):
    X, y = data.X[:, :1], data.y
    display = FitDisplay.from_estimator(
        RepresenterRidge().fit(X, y),
        X,
        y,
        max_points=7,
        ax=ax,
        band_kw={"alpha": 0.7},
        scatter_kw={"c": "red", "lw": 2},
        ls="--",
    )
    drawn_points = set(map(tuple, display.scatter_.get_offsets()))
    assert len(drawn_points) == 7
    assert drawn_points < set(map(tuple, np.c_[X, y]))
    assert (display.band_.get_alpha(), display.line_.get_linestyle()) == (0.7, "--")
    assert_allclose(display.scatter_.get_facecolor()[0, :3], [1, 0, 0])


def test_a_regressor_without_intervals_has_no_band(data, ax):
    X = data.X[:, :1]
    model = RepresenterRegressor().fit(X, data.y)
    assert FitDisplay.from_estimator(model, X, ax=ax).band_ is None
    with pytest.raises(ValueError, match="has no intervals"):
        FitDisplay.from_estimator(model, X, coverage=0.9)
    with pytest.raises(ValueError, match="nothing for band_kw"):
        FitDisplay.from_estimator(model, X, band_kw={"alpha": 1})


def test_unsupported_estimator_or_target_raises(data):
    X, y, Y = data.X, data.y, np.c_[data.y, -data.y]
    with pytest.raises(NotFittedError):
        FitDisplay.from_estimator(RepresenterRidge(), X, feature=0)
    with pytest.raises(ValueError, match="DecisionBoundaryDisplay"):
        FitDisplay.from_estimator(RepresenterClassifier().fit(X, y > 0), X, feature=0)
    precomputed = RepresenterRidge(kernel="precomputed").fit(X @ X.T, y)
    with pytest.raises(ValueError, match="kernel itself"):
        FitDisplay.from_estimator(precomputed, X @ X.T, feature=0)
    two_target_model = RepresenterRidge().fit(X, Y)
    with pytest.raises(ValueError, match="target=0"):
        FitDisplay.from_estimator(two_target_model, X, Y, feature=0)
    with pytest.raises(ValueError, match="Pass them all"):
        FitDisplay.from_estimator(two_target_model, X, y, feature=0, target=0)


@pytest.mark.parametrize("coverage", [0.9, None])
def test_grid_is_transformed_and_predicted_once(data, coverage, ax):
    batch_sizes = []

    def record_batch_size(X):
        batch_sizes.append(len(X))
        return X

    X = data.X[:, :1]
    model = make_pipeline(FunctionTransformer(record_batch_size), RepresenterRidge())
    model.fit(X, data.y)
    batch_sizes.clear()
    FitDisplay.from_estimator(model, X, data.y, grid=30, coverage=coverage, ax=ax)
    assert batch_sizes == [30]


def test_empty_column_stays_missing_in_the_slice():
    frame = pd.DataFrame({"x": np.arange(20.0), "empty": np.nan, "label": None})
    model = RepresenterRidge().fit(frame, np.sin(frame["x"]))
    display = FitDisplay.from_estimator(model, frame, feature="x", grid=20)
    assert_allclose(display.prediction, model.predict(frame))
