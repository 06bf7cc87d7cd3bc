"""Reading tables from any library, and refusing those that are unusable."""

import datetime as dt
import io

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gpukmeans import VDMEncoder
from gpukmeans.tables import frames
from tests.support.tables import (
    LIBRARIES,
    NOON,
    PARIS,
    assert_same_bits,
    every_kind,
    every_library,
    fit,
    shoppers,
)


@every_library
def test_same_bits_from_every_library(make):
    columns = every_kind()
    X, rows = make(columns), LIBRARIES["objects"](columns)
    found, wanted = fit(X, categorical=[-1]), fit(rows, categorical=[-1])
    assert " ".join(found.column_kinds_.values()) == (
        "numeric numeric nominal nominal numeric numeric "
        "date datetime datetime duration time nominal"
    )
    assert_same_bits(found, wanted)
    assert_array_equal(found.cluster_centers_, wanted.cluster_centers_)
    assert_array_equal(wanted.transform(X), found.transform(rows))
    report = found.describe()
    assert type(report) is (pd.DataFrame if isinstance(X, np.ndarray) else type(X))
    assert len(report) == 3


@every_library
def test_times_and_large_codes_as_categories(make):
    columns = every_kind() | {"code": [2**60, 2**60 + 1] * 20}
    del columns["price"], columns["number"]
    found, wanted = (
        VDMEncoder(categorical="all").fit(X, np.arange(40) % 3)
        for X in (make(columns), LIBRARIES["objects"](columns))
    )
    assert list(found.categories_.values()) == list(wanted.categories_.values())
    assert list(found.categories_.values())[-1] == [2**60, 2**60 + 1]


CELLS = [
    st.sampled_from(["a", "B", " a", "", "NULL", "1", "1.0", "2", "nan", "2024-05-06", "-", "é"]),
    st.floats(allow_infinity=False),
    st.integers(-(2**53), 2**53),
    st.booleans(),
    st.datetimes(dt.datetime(1700, 1, 1), dt.datetime(2200, 1, 1)),
    st.timedeltas(dt.timedelta(-9999), dt.timedelta(9999)),
]


@pytest.mark.filterwarnings("ignore:Column .* is not read")
@given(st.one_of(st.lists(cell | st.none(), min_size=3, max_size=3) for cell in CELLS))
def test_any_column_encodes_alike_from_every_library(cells):
    columns = {"x": cells, "y": list("aab")}
    first, *rest = (
        VDMEncoder().fit_transform(make(columns), [0, 1, 1]) for make in LIBRARIES.values()
    )
    for encoded in rest:
        assert_array_equal(encoded, first)


def test_a_table_that_went_through_csv():
    table = pd.DataFrame(every_kind()).drop(columns=["wait", "zoned"])
    text = table.to_csv(index=False, na_rep="?")
    read = pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)
    found, wanted = fit(read, categorical=["code"]), fit(table, categorical=["code"])
    assert_same_bits(found, wanted)
    assert_array_equal(found.transform(table), wanted.transform(read))


def test_times_are_described_as_times():
    columns = {
        "day": [dt.date(2024, 1, 1), dt.date(2024, 1, 5)],
        "zoned": [NOON.replace(hour=hour, tzinfo=PARIS) for hour in (10, 14)],
        "wait": [dt.timedelta(1), dt.timedelta(2)],
        "clock": [dt.time(8), dt.time(9)],
    }
    report = fit(pl.DataFrame(columns), 1).describe().drop("cluster", "cluster_size")
    wanted = dt.date(2024, 1, 3), NOON.replace(tzinfo=PARIS), dt.timedelta(1.5), dt.time(8, 30)
    assert report.rows() == [wanted]
    assert report["zoned"].dtype.time_zone == "Europe/Paris"


def test_description_without_a_frame_library(monkeypatch):
    monkeypatch.setattr(frames, "find_spec", lambda name: None)
    report = fit([[1, "a"], [2, "a"], [6, "b"], [7, "a"]], 1).describe()
    assert report == {"cluster": [0], "cluster_size": [4], "0": [4], "1": ["a"], "1_share": [0.75]}


@pytest.mark.parametrize("names", [[3, 2, 1, 0], pd.MultiIndex.from_product([["a", "b"]] * 2)])
def test_names_need_not_be_strings(names):
    table = shoppers()[0].set_axis(names, axis=1)
    model = fit(table)
    assert_array_equal(model.predict(table.iloc[:, ::-1]), model.labels_)


def spoiled(column, cell):
    table = shoppers()[0].astype({column: object})
    table.at[5, column] = cell
    return table


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (spoiled("age", -np.inf), r"'age' holds infinity \(-inf\) at row 5"),
        (spoiled("age", "inf"), r"'age' holds infinity \(inf\) at row 5"),
        (spoiled("age", 1j), "'age' holds 1j at row 5"),
        (spoiled("city", [1, 2]), r"'city' holds \[1, 2\] at row 5"),
        (pl.from_pandas(shoppers()[0]).with_columns(city=[1]), r"'city' holds \[1\] at row 0"),
        (pd.concat([shoppers()[0]] * 2, axis=1), "2 columns named 'age'"),
        (pa.table([[1], [2]], names=["age", "age"]), "2 columns named 'age'"),
        (shoppers()[0][:0], r"shape \(0, 4\)"),
        (pl.LazyFrame({"age": [1]}), "Collect it first"),
        ("shoppers.csv", "X is a str. Load it"),
        (np.ma.masked_equal(np.eye(4), 1), "masked"),
        ([[1, "a"], [2]], "differ in length"),
        (shoppers()[0]["age"], "2-dimensional"),
    ],
)
def test_bad_tables_leave_the_earlier_fit(X, message):
    table, _ = shoppers()
    model = fit(table)
    for method in (model.fit, model.predict):
        with pytest.raises((ValueError, TypeError), match=message):
            method(X)
    assert_array_equal(model.predict(table), model.labels_)


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (shoppers()[0].drop(columns="city"), r"lacks columns that the fit used: \['city'\]"),
        (shoppers()[0].to_numpy()[:, :3], "X has 3 features, but MixedKMeans is expecting 4"),
        (spoiled("age", "old"), "'age' is read as numbers or times, but holds 'old' at row 5"),
        (spoiled("age", NOON), r"'age' is read as numbers or times, but holds datetime.* row 5"),
        (shoppers()[0].assign(age=NOON), "'age' holds dates .*, but held numbers"),
    ],
)
def test_tables_that_do_not_match_the_fit(X, message):
    with pytest.raises(ValueError, match=message):
        fit(shoppers()[0]).predict(X)


@pytest.mark.parametrize("missing", [None, np.nan, pd.NaT, "?", "-"])
def test_a_row_of_nothing_but_missing_values(missing):
    table = pd.DataFrame(every_kind())[["number", "zoned", "wait"]]
    model = fit(table)
    found = model.transform(pd.DataFrame([[missing] * 3], columns=table.columns))
    assert_array_equal(found, model.transform([[None] * 3]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"categorical": ["town"]}, "categorical names 'town', which is no column"),
        ({"categorical": [True]}, "mask of 1 entries for 4 columns"),
        ({"categorical": [0], "numeric": ["age"]}, r"\['age'\] are listed as both"),
        ({"numeric": ["city"]}, "'city' is read as numbers or times, but holds '.*' at row 0"),
        ({"classes": "kind"}, "classes names 'kind', which is no column"),
        ({"classes": [7] * 90}, "only 7"),
        ({"n_clusters": 91}, "n_samples=90 should be >= n_clusters=91"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        fit(shoppers()[0], **options)


@every_library
def test_the_callers_data_is_not_changed(make):
    X, weights = make(every_kind()), np.arange(40.0)
    model = fit(X, sample_weight=weights)
    model.score(X, sample_weight=weights)
    untouched = make(every_kind())
    assert (untouched == X).all() if isinstance(X, np.ndarray) else untouched.equals(X)
    assert_array_equal(weights, np.arange(40.0))


def test_arrow_describes_codes_beyond_int64():
    codes = pa.table({"x": pa.array([2**63 + 1] * 3 + [1], pa.uint64())})
    assert fit(codes, 1, categorical="all").describe()["x"].to_pylist() == [str(2**63 + 1)]
