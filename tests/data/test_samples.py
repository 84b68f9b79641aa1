import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from numpy.testing import assert_array_equal
from scipy import sparse

from skrkhs._data.deduplication import find_unique_rows
from skrkhs._data.samples import check_samples

DAYS = [datetime.date(1970, 1, 2), datetime.date(1970, 1, 4)]
TIMES = pd.to_datetime(DAYS)


@pytest.mark.parametrize(
    "column",
    [
        DAYS,
        TIMES.as_unit("s"),
        TIMES.as_unit("ns"),
        TIMES.tz_localize("UTC").tz_convert("Asia/Tokyo"),
        pd.to_timedelta([1, 3], unit="D"),
        pd.array([86_400, 259_200], dtype="Int64"),
        [Decimal(86_400), Decimal(259_200)],
    ],
)
def test_pandas_times_become_seconds(column):
    assert_array_equal(
        check_samples(pd.DataFrame({"t": column})), [[86_400], [259_200]]
    )
    mixed = pd.DataFrame({"t": column, "x": [True, False]})
    assert_array_equal(check_samples(mixed), [[86_400, 1], [259_200, 0]])


@pytest.mark.parametrize(
    "dtype", [pl.Date, pl.Datetime("ms"), pl.Datetime("ns", "UTC")]
)
def test_polars_times_become_seconds(dtype):
    frame = pl.DataFrame({"t": pl.Series(DAYS).cast(dtype), "x": [0.5, 1.5]})
    assert_array_equal(check_samples(frame), [[86_400, 0.5], [259_200, 1.5]])
    assert_array_equal(check_samples(frame.select("t")), [[86_400], [259_200]])


@pytest.mark.parametrize(
    ("X", "column"),
    [
        (pd.DataFrame({"a": [1, 2], "b": [1.0, np.nan]}), "'b'"),
        (pd.DataFrame({"a": [1, 2], "b": pd.array([1, None], dtype="Int64")}), "'b'"),
        (pd.DataFrame({"a": [1, 2], "b": [TIMES[0], pd.NaT]}), "'b'"),
        (pd.DataFrame({"a": [1, 2], "b": ["x", None]}), "'b'"),
        (pl.DataFrame({"a": [1.5, 2.5], "b": [1, None]}), "'b'"),
        (np.ma.array([[1, 2]], mask=[[0, 1]]), "1"),
        (sparse.csr_array([[0, np.inf]]), "1"),
        ([[1, None]], "1"),
    ],
)
def test_a_missing_value_names_its_column(X, column):
    with pytest.raises(ValueError, match=f"column {column}.*SimpleImputer"):
        check_samples(X)


@given(
    arrays(
        float,
        array_shapes(min_dims=2, max_dims=2, max_side=8),
        elements=st.sampled_from([0.0, -0.0, 1.0, -1.0, 2.5, -1e-300, 1e300]),
    )
)
def test_unique_rows_match_numpy_for_dense_and_sparse_input(X):
    expected = np.unique(X + 0.0, axis=0)
    for samples in (X, np.asfortranarray(X), sparse.csr_array(X)):
        first_indices, inverse_indices = find_unique_rows(check_samples(samples))
        assert_array_equal(X[first_indices], expected)
        assert_array_equal(X[first_indices][inverse_indices], X)
