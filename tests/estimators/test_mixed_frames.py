"""Frames that mix numbers, categories, dates and text."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline

from skrkhs import MercerFeatures, RepresenterRidge
from skrkhs.kernels import Delta, Gaussian, Periodic, Spectrum

rng = np.random.default_rng(0)
x, days, codes = (
    rng.standard_normal(60),
    rng.integers(0, 400, 60),
    rng.integers(0, 3, 60),
)
COLUMNS = {
    "x": x,
    "kind": np.array(["red", "green", "blue"])[codes].tolist(),
    "day": np.datetime64("2024-01-01", "ms") + days.astype("m8[D]"),
    "note": ["".join(rng.choice(list("ab"), 6)) for _ in x],
}
y = np.sin(x) + (codes == 1) + days / 400
FRAMES = [
    pd.DataFrame(COLUMNS).astype({"kind": "category"}),
    pl.DataFrame(COLUMNS).cast({"kind": pl.Categorical}),
    pl.DataFrame(COLUMNS).cast(
        {"kind": pl.Enum(["blue", "red", "green"]), "day": pl.Date}
    ),
]


@pytest.mark.parametrize("frame", FRAMES, ids=["pandas", "polars", "enum"])
class TestEachFrame:
    def test_expression_on_mixed_columns_matches_dense_solve(
        self, frame, textbook_ridge
    ):
        week = Periodic(periodicity=7 * 86_400).on("day")
        kernel = Gaussian().on("x") * Delta().on("kind") + week + Spectrum(2).on("note")
        K = Gaussian()(x[:, None]) * (codes[:, None] == codes) + Spectrum(2)(
            COLUMNS["note"]
        )
        K += Periodic(periodicity=7)(days[:, None])
        model = RepresenterRidge(kernel=kernel).fit(frame[:40], y[:40])
        assert_allclose(
            model.predict(frame[40:]),
            textbook_ridge(K[:40, :40], K[40:, :40], y[:40], 1),
        )
        features = make_pipeline(MercerFeatures(kernel), Ridge())
        search = GridSearchCV(features, {"ridge__alpha": [1.0]}).fit(frame, y)
        assert_allclose(search.best_score_, cross_val_score(model, frame, y).mean())

    def test_auto_kernel_matches_formula_on_mixed_columns(self, frame):
        frame = frame[["x", "kind", "day"]]
        model = RepresenterRidge().fit(frame, y)
        distances = (
            abs(x[:, None] - x) / x.std() + abs(days[:, None] - days) / days.std()
        )
        if frame["kind"].dtype.__class__ is pl.Enum:  # ordered as blue, red, green
            ranks = np.array([1, 2, 0])[codes]
            distances += abs(ranks[:, None] - ranks) / ranks.std()
        else:
            distances += 2 * (codes[:, None] != codes)
        expected = 30 * np.exp(-distances / 3)
        assert_allclose(model.kernel_(frame), expected)
        has_gradient = ~np.isnan(model.function_.gradient(frame))
        assert (has_gradient == [True, False, True]).all()

    def test_error_names_the_text_column_if_categories_are_disabled(self, frame):
        with pytest.raises(ValueError, match="Column 'note' holds labels"):
            RepresenterRidge(categorical_features=None).fit(frame[["x", "note"]], y)


@pytest.mark.parametrize("columns", [["x", "flag"], ["flag"]])
def test_binary_category_matches_indicator_feature(columns):
    numbers = pd.DataFrame({"x": x, "flag": 1.0 * (codes == 1)})[columns]
    labels = numbers.assign(flag=pd.Categorical(np.where(codes == 1, "yes", "no")))
    assert_allclose(
        *(RepresenterRidge().fit(X, y).predict(X) for X in (numbers, labels))
    )
    assert_allclose(
        *(MercerFeatures(n_components=2).fit(X).eigenvalues_ for X in (numbers, labels))
    )


def test_predictions_are_invariant_to_category_labels():
    def fit_and_predict(labels):
        frame = pd.DataFrame({"x": x, "kind": pd.Categorical(np.array(labels)[codes])})
        model = RepresenterRidge().fit(frame[codes < 2], y[codes < 2])
        return model.predict(frame)

    assert_allclose(fit_and_predict([0, 1, 2]), fit_and_predict([700, 5, 6]))
    assert_allclose(fit_and_predict([0, 1, 2]), fit_and_predict(["c", "a", "b"]))


def test_missing_category_error_names_the_column():
    frame = pd.DataFrame({"x": [1, 2], "kind": pd.Categorical([3, None])})
    with pytest.raises(ValueError, match=r"'kind'.*SimpleImputer"):
        RepresenterRidge(kernel="rbf").fit(frame, [0, 1])


@pytest.mark.parametrize("frame", FRAMES, ids=["pandas", "polars", "enum"])
@pytest.mark.parametrize("kernel", [Periodic(periodicity=365.25), 2 * Gaussian(30)])
def test_date_kernel_with_parameters_in_days_warns(kernel, frame):
    with pytest.warns(UserWarning, match="'day' is read in seconds"):
        RepresenterRidge(kernel=kernel.on("day")).fit(frame, y)
