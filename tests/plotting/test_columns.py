import datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from matplotlib import dates
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from skrkhs import RepresenterRidge
from skrkhs.kernels import Gaussian
from skrkhs.plotting import FitDisplay, KernelSectionDisplay

DAYS = pd.date_range("2024-03-01", periods=41)
TIMES = {
    "naive": DAYS,
    "nanoseconds": DAYS.as_unit("ns"),
    "zoned": DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo"),
    "date objects": DAYS.date,
    "durations": DAYS - DAYS[0],
}
parametrize_frames = pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])


@parametrize_frames
@pytest.mark.parametrize("kind", TIMES)
def test_time_values_map_to_x_coordinates(kind, convert, ax):
    X = convert(pd.DataFrame({"t": TIMES[kind], "u": np.arange(41) % 3}))
    model = RepresenterRidge().fit(X, np.sin(np.arange(41) / 5))
    display = FitDisplay.from_estimator(
        model, X, feature="t", grid=5, at={"u": 0}, ax=ax
    )
    expected_samples = convert(pd.DataFrame({"t": TIMES[kind][::10], "u": 0}))
    days = np.arange(0, 41, 10) + (
        0 if kind == "durations" else dates.date2num(DAYS[0])
    )
    assert_allclose(
        display.line_.get_xydata(),
        np.c_[days, model.predict(expected_samples)],
        atol=1e-9,
    )
    assert ax.get_xlabel() == {"zoned": "t (UTC)", "durations": "t (days)"}.get(
        kind, "t"
    )
    fixed_time = FitDisplay.from_estimator(
        model, X, feature="u", at={"t": TIMES[kind][0]}, ax=ax
    )
    assert_allclose(fixed_time.prediction[0], display.prediction[0])


def test_centers_accept_string_date_and_timestamp(ax):
    X, week = pd.DataFrame({"t": DAYS}), Gaussian(7 * 86400)
    for center in "2024-03-08", datetime.date(2024, 3, 8), DAYS[7]:
        display = KernelSectionDisplay.from_kernel(
            week, X, centers=center, grid=41, ax=ax
        )
        assert_allclose(
            display.values[:, 0], np.exp(-((np.arange(41) / 7 - 1) ** 2) / 2)
        )
        assert display.lines_[0].get_label() == "x′ = 2024-03-08"
    with pytest.raises(ValueError, match="contains times"):
        KernelSectionDisplay.from_kernel(week, X, centers=7)


@pytest.mark.parametrize("library", [pd, pl])
def test_categories_keep_order_and_default_to_mode(library, data, ax):
    levels = ["low", "mid", "high"]
    size = np.array(levels)[np.arange(150) % 4 % 3]

    def make_frame(x, size):
        if library is pd:
            return pd.DataFrame({"x": x, "size": pd.Categorical(size, levels)})
        return pl.DataFrame({"x": x, "size": pl.Series(size, dtype=pl.Enum(levels))})

    X, y = make_frame(data.X[:, 0], size), data.y + (size == "mid")
    model = RepresenterRidge().fit(X, y)
    display = FitDisplay.from_estimator(model, X, y, feature="size", at={"x": 1}, ax=ax)
    mean, interval = model.predict(make_frame([1.0] * 3, levels), return_interval=True)
    assert [tick.get_text() for tick in ax.get_xticklabels()] == levels
    assert_allclose(display.line_.get_xydata(), np.c_[0:3, mean])
    assert_allclose(np.array(display.band_.get_segments())[..., 1], interval)
    positions = display.scatter_.get_offsets()[:, 0].round()
    assert_array_equal(positions, np.arange(150) % 4 % 3)
    along_x = FitDisplay.from_estimator(model, X, feature="x", grid=[1.0])
    assert_allclose(along_x.prediction, mean[:1])
    with pytest.raises(ValueError, match="does not contain 'huge'"):
        FitDisplay.from_estimator(model, X, feature="x", at={"size": "huge"})
    with pytest.raises(ValueError, match="has 3 labels"):
        FitDisplay.from_estimator(model, X, feature="size", grid=2)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, np.asarray])
def test_pipeline_accepts_missing_string_boolean_and_integer_columns(convert, data, ax):
    i = np.arange(150)
    frame = pd.DataFrame(
        {
            "x": np.where(i % 10, data.X[:, 0], np.nan),
            "code": i % 4,
            "word": np.where(i % 3, "a", "b"),
            "flag": i % 5 > 0,
        }
    )
    encode = make_column_transformer(
        (SimpleImputer(), [0]), (OneHotEncoder(), [1, 2, 3])
    )
    model = make_pipeline(encode, RepresenterRidge()).fit(X := convert(frame), data.y)
    display = FitDisplay.from_estimator(model, X, data.y, feature=1, ax=ax)
    expected_samples = pd.DataFrame(
        {"x": frame.x.median(), "code": range(4), "word": "a", "flag": True}
    )
    assert_allclose(
        display.line_.get_xydata(), np.c_[0:4, model.predict(convert(expected_samples))]
    )
    along_x = FitDisplay.from_estimator(model, X, data.y, feature=0, ax=ax)
    assert_allclose(along_x.points[0], frame.x.dropna())


def test_narrow_integers_do_not_overflow(ax):
    X = np.array([-120, 120], np.int8)
    display = KernelSectionDisplay.from_kernel("linear", X, centers=100, grid=3, ax=ax)
    assert_allclose(display.values[:, 0], [-12_000, 0, 12_000])


def test_integer_column_names_are_supported(data, ax):
    X = pd.DataFrame(data.X, columns=[7, 8, 9])
    model = RepresenterRidge().fit(X, data.y)
    on_frame = FitDisplay.from_estimator(model, X, feature=1, ax=ax)
    assert ax.get_xlabel() == "8"
    on_array = FitDisplay.from_estimator(model, data.X, feature=1, ax=ax)
    assert_allclose(on_frame.prediction, on_array.prediction)


@pytest.mark.parametrize(
    ("X", "arguments", "message"),
    [
        (np.eye(2), {}, "feature must choose among the 2"),
        (np.eye(2), {"feature": "z"}, "'x0', 'x1'"),
        (np.eye(2), {"feature": 0, "at": {0: 1}}, "Pass its values as grid"),
        (np.eye(2), {"feature": 0, "at": [1, 1]}, "at must be a dict"),
        (np.eye(2), {"feature": 0, "at": {1: "a"}}, "contains numbers"),
        (sparse.csr_array(np.eye(2)), {"feature": 0}, "toarray"),
        ([1.0, 1.0], {}, "is constant"),
        ([np.nan], {}, "has no values"),
        ([], {}, "must be nonempty"),
        ([0.0, 1.0], {"grid": 0}, "grid must be"),
        ([0.0, 1.0], {"centers": []}, "at least one value"),
    ],
)
def test_invalid_slice_arguments_raise(X, arguments, message):
    with pytest.raises(ValueError, match=message):
        KernelSectionDisplay.from_kernel(Gaussian(), X, **arguments)
