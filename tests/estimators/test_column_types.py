"""Strings, categories and the schema that fit records."""

import io
import pickle
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.ensemble import BaggingRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from skrkhs import (
    RepresenterClassifier,
    RepresenterRidge,
    RepresenterRidgeCV,
    RKHSFunction,
)
from skrkhs.diagnostics import check_psd, effective_dimension, hsic, mmd, power_function
from skrkhs.kernels import Gaussian

N_SAMPLES = 120
rng = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "size": rng.normal(size=N_SAMPLES).round(3),
        "doors": pd.Categorical(rng.choice([2, 3, 5], N_SAMPLES)),
        "color": rng.choice(["red", "green", "blue"], N_SAMPLES),
        "sold": pd.Timestamp("2024", tz="Asia/Tokyo")
        + pd.to_timedelta(rng.integers(0, 999, N_SAMPLES), "h"),
    }
)
y = FRAME["size"] + (FRAME["doors"] == 3) + 2 * (FRAME["color"] == "red")
y = y.to_numpy() + 0.1 * rng.normal(size=N_SAMPLES)
for offset, name in enumerate(FRAME):
    FRAME.loc[offset::11, name] = None


def encode_dictionary(column):
    values = pa.array(column.astype(object).where(column.notna(), None))
    return pd.arrays.ArrowExtensionArray(values.dictionary_encode())


@pytest.fixture(scope="module")
def model():
    return RepresenterRidge().fit(FRAME, y)


@pytest.mark.parametrize(
    "convert",
    [
        pa.Table.from_pandas,
        lambda X: pl.from_pandas(X.astype({"doors": float})),
        lambda X: pa.Table.from_pandas(X.astype({"color": "category"})),
        lambda X: X.astype({"color": object, "doors": "Int8", "size": "Float64"}),
        lambda X: X.astype({"color": pd.CategoricalDtype(["red", "blue", "green"])}),
        lambda X: X.assign(color=encode_dictionary(X["color"])),
        lambda X: X.convert_dtypes(dtype_backend="pyarrow"),
        lambda X: X.assign(sold=X["sold"].dt.tz_convert("UTC").dt.as_unit("ms")),
        lambda X: X.assign(sold=X["sold"].astype(object)),
    ],
)
def test_equivalent_types_give_the_same_model(convert, model):
    converted, expected = convert(FRAME), model.predict(FRAME)
    assert_allclose(model.predict(converted), expected)
    refitted = RepresenterRidge(categorical_features=["doors"]).fit(converted, y)
    assert_allclose(refitted.predict(FRAME), expected)


@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        ("sold", FRAME["sold"].dt.tz_localize(None), "with a time zone.*without"),
        ("sold", np.arange(N_SAMPLES), "dates with a time zone.*numbers"),
        ("sold", FRAME["sold"].astype(str), "dates with a time zone.*strings"),
        ("size", FRAME["sold"] - FRAME["sold"].min(), "numbers.*durations"),
        ("doors", FRAME["doors"].astype(str), "numbers.*strings"),
        ("color", np.arange(N_SAMPLES), "strings.*numbers"),
    ],
)
def test_changed_type_raises_with_both_types(column, values, message, model):
    with pytest.raises(ValueError, match=f"'{column}'.*{message}"):
        model.predict(FRAME.assign(**{column: values}))


def test_column_of_missing_values_has_any_type(model):
    row = FRAME[2:3]  # its color is missing
    assert_allclose(model.predict(row.assign(color=np.nan)), model.predict(row))


@pytest.mark.parametrize("read_csv", [pd.read_csv, pl.read_csv])
def test_csv_file_matches_the_typed_frame(read_csv):
    typed = FRAME[["size", "color"]]
    loaded = read_csv(io.StringIO(typed.to_csv(index=False)))
    expected = RepresenterRidgeCV().fit(typed, y).predict(typed)
    assert_allclose(RepresenterRidgeCV().fit(loaded, y).predict(loaded), expected)


@pytest.mark.parametrize(
    ("cells", "example", "kind"),
    [
        (["1.5", "2.25", "#REF!", "-3e2"], "#REF!", "numbers"),
        (["1,5", "22,25", "3,0"], "22,25", "numbers"),
        (["$1,200.50", "$900.00"], "1,200.50", "numbers"),
        (["12 %", "7 %"], "12 %", "numbers"),
        (["2024-01-05", "2024-02-11 10:30:00"], "2024-02-11", "dates"),
        (["5/1/24", "11/12/2024"], "11/12/2024", "dates"),
        (["Jan 5, 2024", "17 March 2024"], "17 March", "dates"),
        ([1.5, 2.5, "n/a"], "n/a", "numbers"),
    ],
)
def test_strings_that_look_like_values_raise_unless_declared(cells, example, kind):
    frame = pd.DataFrame({"x": y[:12], "raw": cells * (12 // len(cells))})
    with pytest.raises(ValueError, match=f"'raw'.*{example}.*like {kind}"):
        RepresenterRidge().fit(frame, y[:12])
    declared = RepresenterRidge(categorical_features=["raw"]).fit(frame, y[:12])
    labels = frame.assign(raw=[f"level {cell}" for cell in frame["raw"]])
    expected = RepresenterRidge().fit(labels, y[:12]).predict(labels)
    assert_allclose(declared.predict(frame), expected)


@pytest.mark.parametrize("selector", [[1], [False, True], ["doors"]])
def test_categorical_features_matches_the_dtype(selector):
    typed = FRAME[["size", "doors"]]
    plain = typed.astype(float)
    model = RepresenterRidge(categorical_features=selector).fit(plain, y)
    assert_allclose(
        model.predict(plain), RepresenterRidge().fit(typed, y).predict(typed)
    )


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"categorical_features": ["wheels"]}, "categorical_features.*'wheels'"),
        ({"categorical_features": "all"}, "must be 'from_dtype'"),
        ({"categorical_features": [1], "kernel": "rbf"}, "would ignore it"),
    ],
)
def test_invalid_categorical_features_raise(params, message):
    with pytest.raises(ValueError, match=message):
        RepresenterRidge(**params).fit(FRAME, y)


@pytest.mark.parametrize("estimator", [RepresenterRidge, RepresenterRidgeCV])
def test_identifier_and_free_text_change_nothing(estimator):
    X = FRAME[["size", "doors", "color"]].dropna()
    target = y[X.index]
    extended = X.assign(id=[f"A{i}" for i in X.index], note=[f"is {v}" for v in target])
    expected = estimator().fit(X[:60], target[:60]).predict(X[60:])
    actual = estimator().fit(extended[:60], target[:60]).predict(extended[60:])
    assert_allclose(actual, expected, atol=1e-6)


def test_replicated_levels_are_not_identifiers():
    levels = np.arange(40).repeat(5)
    X = pd.DataFrame({"town": [f"town {level}" for level in levels]})
    assert RepresenterRidge().fit(X, np.sin(levels)).score(X, np.sin(levels)) > 0.99


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas, pa.table])
def test_ordered_category_is_its_rank(convert):
    levels, ranks = ["none", "low", "medium", "high"], np.arange(N_SAMPLES) % 4
    grade = pd.Categorical.from_codes(ranks, levels, ordered=True)
    X = convert(pd.DataFrame({"grade": grade, "size": y}))
    if isinstance(X, pl.DataFrame):
        X = X.cast({"grade": pl.Enum(levels)})
    numbers = np.column_stack([ranks, y])
    model = RepresenterRidge().fit(X, y * ranks)
    expected = RepresenterRidge().fit(numbers, y * ranks).predict(numbers)
    assert_allclose(model.predict(X), expected)
    with pytest.raises(ValueError, match=r"'extreme'.*order"):
        model.predict(pd.DataFrame({"grade": ["extreme"], "size": [0.0]}))


def test_object_arrays_of_meta_estimators_work():
    X = FRAME[["size", "color"]]
    scaler = make_column_transformer(
        (StandardScaler(), ["size"]), remainder="passthrough"
    )
    pipeline = make_pipeline(scaler, RepresenterRidge()).fit(X, y)
    assert_allclose(pipeline.predict(X), RepresenterRidge().fit(X, y).predict(X))
    bagging = BaggingRegressor(RepresenterRidge(), 5, random_state=0)
    assert bagging.fit(X[:90], y[:90]).score(X[90:], y[90:]) > 0.6


def test_string_dtype_array_matches_objects():
    cells = FRAME[["color"]].to_numpy(object, na_value=None)
    strings = cells.astype(np.dtypes.StringDType(na_object=None))
    expected = RepresenterRidge().fit(cells, y).predict(cells)
    assert_allclose(RepresenterRidge().fit(strings, y).predict(strings), expected)


@pytest.mark.parametrize("gamma", ["scale", "auto"])
def test_gamma_strings_match_svc(gamma, data):
    X, labels = 3 * data.X + [0, 1, 5], data.y > 0
    expected = SVC(gamma=gamma, tol=1e-8).fit(X, labels).decision_function(X)
    model = RepresenterClassifier(
        0.5, loss="hinge", kernel="rbf", gamma=gamma, tol=1e-9
    )
    assert_allclose(model.fit(X, labels).decision_function(X), expected, atol=1e-4)


def test_functions_kernels_and_diagnostics_check_the_schema(model):
    function = pickle.loads(pickle.dumps(model.function_))
    for call in (
        function,
        RKHSFunction(model.kernel_, FRAME, y).gradient,
        partial(model.kernel_, FRAME),
        partial(power_function, "auto", FRAME),
        partial(mmd, "auto", FRAME),
    ):
        with pytest.raises(ValueError, match=r"'sold' held dates.*holds numbers"):
            call(FRAME.assign(sold=np.arange(N_SAMPLES)))


def test_diagnostics_take_strings_and_missing_values(model):
    kernel, frame = model.kernel_, FRAME[:30]
    eigenvalues = np.linalg.eigvalsh(kernel(frame))
    expected = (eigenvalues / (eigenvalues + 1)).sum()
    assert_allclose(effective_dimension(kernel, frame), expected)
    assert check_psd(kernel, frame)
    assert_allclose(power_function(kernel, frame, frame), 0, atol=1e-5)
    assert mmd("auto", frame, FRAME[30:60], n_permutations=99).pvalue > 0.05
    assert hsic("auto", FRAME, y, n_permutations=99).pvalue < 0.05
    with pytest.raises(ValueError, match=r"NaN in column 'size'.*with_imputation"):
        check_psd(Gaussian().on(["size"]), frame)


@pytest.mark.parametrize("read_csv", [pd.read_csv, pl.read_csv])
@pytest.mark.parametrize(
    ("options", "example"), [({"na_rep": "?"}, r"\?"), ({"decimal": ","}, r"\d,\d")]
)
def test_misread_csv_file_shows_a_cell(options, example, read_csv):
    typed = FRAME[["size", "color"]]
    loaded = read_csv(io.StringIO(typed.to_csv(index=False, **options)))
    with pytest.raises(ValueError, match=f"'size'.*such as '.*{example}"):
        RepresenterRidge().fit(loaded, y)
    with pytest.raises(ValueError, match=f"'size'.*such as '.*{example}"):
        RepresenterRidge().fit(typed, y).predict(loaded)


@pytest.mark.parametrize("read_csv", [pd.read_csv, pl.read_csv])
def test_saved_row_index_is_ignored(read_csv):
    typed = FRAME[["size", "color"]]
    loaded = read_csv(io.BytesIO(typed.to_csv().encode("utf-8-sig")))
    expected = RepresenterRidge().fit(typed, y).predict(typed)
    assert_allclose(RepresenterRidge().fit(loaded, y).predict(loaded), expected)
