"""Reading tables as they come: any library, any gaps, and columns that say nothing."""

import datetime as dt
import io
import re
import uuid
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from gpukmeans import MixedKMeans, VDMEncoder
from gpukmeans.tables import frames
from tests.estimators.test_mixed import assert_same_bits, fit, shoppers

PARIS = ZoneInfo("Europe/Paris")
NOON = dt.datetime(2024, 3, 1, 12)


def in_chunks(table):
    return pa.concat_tables([table.slice(0, 1), table.slice(1)])


LIBRARIES = {
    "objects": lambda columns: np.array(list(zip(*columns.values(), strict=True)), dtype=object),
    "pandas": pd.DataFrame,
    "pandas objects": lambda columns: pd.DataFrame(columns, dtype=object),
    # pandas tries whether even the largest floats are integers
    "pandas nullable": np.errstate(invalid="ignore")(lambda c: pd.DataFrame(c).convert_dtypes()),
    "pandas arrow": lambda columns: pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "arrow": lambda columns: in_chunks(pa.table(columns)),
}
every_library = pytest.mark.parametrize("make", LIBRARIES.values(), ids=LIBRARIES)


def every_kind(n_rows=40):
    rng = np.random.default_rng(0)
    cells = {
        "number": lambda i: i / 7,
        "whole": lambda i: i % 5,
        "text": lambda i: ["é", "Z", "a", "?"][i % 4],
        "flag": lambda i: i % 2 == 0,
        "written": lambda i: f"{i}.5" if i % 6 else "n/a",
        "price": lambda i: Decimal(i) / 10,
        "day": lambda i: dt.date(1965, 1, 1) + dt.timedelta(i * 90),
        "moment": lambda i: NOON + dt.timedelta(microseconds=i * 123_456_789_123),
        "zoned": lambda i: (NOON + dt.timedelta(i)).replace(tzinfo=PARIS),
        "wait": lambda i: dt.timedelta(microseconds=(i - 20) * 1_234_567),
        "clock": lambda i: dt.time(i % 24, i),
        "nothing": lambda i: None,
        "code": lambda i: i % 3,
    }
    draws = rng.integers(50, size=(len(cells), n_rows)).tolist()
    return {
        name: [None if i < 4 else cell(i) for i in row]
        for (name, cell), row in zip(cells.items(), draws, strict=True)
    }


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


@pytest.mark.parametrize(
    "gap", [None, np.nan, pd.NA, pd.NaT, "", "?", " nA ", "N/A", "NULL", "nan"]
)
def test_any_gap_in_any_column(gap):
    columns = every_kind()
    respelled = {name: [gap if x is None else x for x in cells] for name, cells in columns.items()}
    found, wanted = (fit(pd.DataFrame(each, dtype=object)) for each in (respelled, columns))
    assert_same_bits(found, wanted)
    assert found.columns_left_out_ == {"nothing": "empty"}


def test_a_table_that_went_through_csv():
    table = pd.DataFrame(every_kind()).drop(columns=["wait", "zoned"])
    text = table.to_csv(index=False, na_rep="?")
    read = pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)
    found, wanted = fit(read, categorical=["code"]), fit(table, categorical=["code"])
    assert_same_bits(found, wanted)
    assert_array_equal(found.transform(table), wanted.transform(read))


@pytest.mark.parametrize("gap", ["-", "None", "unknown", "MISSING", "n.a."])
def test_some_words_are_gaps_among_numbers_only(gap):
    table = pd.DataFrame({"x": ["1", "2", "6", gap], "y": ["a", gap, gap, None]})
    assert fit(table, 1).cluster_centers_.tolist() == [[3, gap]]


@every_library
def test_a_few_other_words_among_numbers_are_gaps_too(make):
    numbers = [str(i / 2) for i in range(12)]
    X = make({"x": [*numbers, "refused", "#VALUE!", "refused"]})
    with pytest.warns(UserWarning, match=r"with \['#VALUE!', 'refused'\] as missing") as caught:
        model = MixedKMeans(3, random_state=0, n_init=2).fit(X)
    assert caught[0].filename == __file__
    assert_same_bits(model, fit(make({"x": [*numbers, None, None, None]})))
    assert_same_bits(model, fit(X, numeric=[0]))
    assert_array_equal(model.predict(X), model.labels_)
    with pytest.raises(ValueError, match="holds 'other' at row 1"):
        model.predict([["refused"], ["other"]])


@pytest.mark.parametrize("form", ["{}", "${}"])
def test_numbers_are_noticed_among_many_rows_of_one_word(form):
    cells = ["refused"] * 5000 + [form.format(i) for i in range(10)]
    with pytest.warns(UserWarning, match="read as numbers"):
        fit(pd.DataFrame({"x": cells}), 1)


@pytest.mark.parametrize(
    "form",
    [
        "{},200.5",
        "{},5",
        "${}",
        "{}%",
        "{} kg",
        "\N{MINUS SIGN}{}",
        "3/{}/2024",
        "{}:30 pm",
        "{} Jan 2024",
        "March {}, 2024",
    ],
)
def test_formatted_numbers_are_not_silently_categories(form):
    cells = [form.format(i) for i in range(1, 13)] * 2
    with pytest.warns(
        UserWarning, match=f"'x' is not read .* {re.escape(repr(cells[0]))} at row 0"
    ):
        assert fit(pd.DataFrame({"x": cells})).column_kinds_ == {"x": "nominal"}


@pytest.mark.parametrize("strays", [["1,200"], ["<5"], list("abcd"), ["2024-05-06"]])
def test_numbers_with_stray_values_are_not_silently_categories(strays):
    with pytest.warns(UserWarning, match=f"'x' is not read .* '{strays[0]}' at row 12"):
        assert fit(pd.DataFrame({"x": [*range(12), *strays] * 2})).column_kinds_ == {"x": "nominal"}


@pytest.mark.parametrize(
    "cells", [["1st", "2nd"], ["18-25", "26-35"], ["0", "A", "B"], ["Q1", "Q2"]]
)
def test_categories_with_digits_raise_no_doubt(cells):
    assert fit(pd.DataFrame({"x": cells * 3}), 2).column_kinds_ == {"x": "nominal"}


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


@pytest.mark.parametrize("library", ["pandas", "pandas arrow", "polars", "arrow"])
def test_ordered_categories_are_ranks_and_unordered_ones_nominal(library):
    levels, cells = ["none", "?", "low", "mid", "high"], ["high", "none", "?", None, "low", "high"]
    table = pd.DataFrame({"rank": pd.Categorical(cells, levels, ordered=True)})
    table["code"] = pd.Categorical(list("121212"), ["9", "2", "1"])
    arrow = in_chunks(pa.table(table))
    X = {
        "pandas": table,
        "pandas arrow": arrow.to_pandas(types_mapper=pd.ArrowDtype),
        "polars": pl.DataFrame(
            {"rank": cells, "code": list("121212")},
            {"rank": pl.Enum(levels), "code": pl.Categorical},
        ),
        "arrow": arrow,
    }[library]
    encoder = VDMEncoder().fit(X, [0, 1] * 3)
    assert encoder.categories_ == {"code": ["1", "2"]}
    assert_array_equal(encoder.transform(X)[:, 0], [3, 0, np.nan, np.nan, 1, 3])
    assert_array_equal(encoder.transform([["mid", 1], ["new", 2]])[:, 0], [2, np.nan])
    assert fit(X, 1).cluster_centers_.tolist() == [["mid", "1"]]


def test_description_without_a_frame_library(monkeypatch):
    monkeypatch.setattr(frames, "find_spec", lambda name: None)
    report = fit([[1, "a"], [2, "a"], [6, "b"], [7, "a"]], 1).describe()
    assert report == {"cluster": [0], "cluster_size": [4], "0": [4], "1": ["a"], "1_share": [0.75]}


def test_columns_that_say_nothing_are_left_out():
    table, _ = shoppers()
    rng, n_rows = np.random.default_rng(0), len(table)
    junk = {
        "row": (np.arange(n_rows), "identifier"),
        "shuffled": (rng.permutation(n_rows) + 5000.0, "identifier"),
        "filtered": (np.sort(rng.choice(3 * n_rows, n_rows, replace=False)), "identifier"),
        "one twice": (np.arange(n_rows).clip(1) * 10, "identifier"),
        "customerId": (rng.integers(10**9, size=n_rows), "identifier"),
        "written": ([f"{i:05}" for i in range(n_rows)], "identifier"),
        "key": ([uuid.UUID(int=i) for i in range(n_rows)], "identifier"),
        "note": ([f"called about order {i}" if i % 3 else "" for i in range(n_rows)], "free text"),
        "shop": ("A", "constant"),
        "rate": ([0.1, None] * (n_rows // 2), "constant"),
        "blank": ("?", "empty"),
    }
    model = fit(table.assign(**{name: cells for name, (cells, _) in junk.items()}))
    assert model.columns_left_out_ == {name: reason for name, (_, reason) in junk.items()}
    assert_same_bits(model, fit(table))
    shuffled = table[table.columns[::-1]].assign(extra=[[1]] * n_rows, row=np.inf)
    assert_array_equal(model.predict(shuffled), model.labels_)


@pytest.mark.parametrize(
    "cells",
    [
        [3, 1, 2, 0],
        [171, 158, 183, 166, 190, 175, 162, 169, 178, 154],
        np.random.default_rng(0).choice(np.arange(18, 90), 40, replace=False),
        np.sort(np.random.default_rng(0).choice(10**6, 300, replace=False)),
        np.random.default_rng(0).integers(300, size=300),
    ],
)
def test_whole_measurements_are_kept(cells):
    assert fit(pd.DataFrame({"acid": cells})).column_kinds_ == {"acid": "numeric"}


def test_the_user_has_the_last_word():
    table = pd.DataFrame({"year": range(2000, 2020), "name": list("abcdefghijklmnopqrst")})
    table["shop_id"] = [1, 2] * 10
    with pytest.warns(UserWarning, match="'shop_id' is named like a code"):
        assert fit(table, 2).column_kinds_ == {"shop_id": "nominal"}
    for categorical in (["name"], [1], [False, True, False], "all"):
        kinds = fit(table, categorical=categorical, numeric=["year", 2]).column_kinds_
        assert kinds == {"year": "numeric", "name": "nominal", "shop_id": "numeric"}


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


@pytest.mark.parametrize("gap", [None, np.nan, pd.NaT, "?", "-"])
def test_a_row_of_nothing_but_gaps(gap):
    table = pd.DataFrame(every_kind())[["number", "zoned", "wait"]]
    model = fit(table)
    found = model.transform(pd.DataFrame([[gap] * 3], columns=table.columns))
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


def test_no_usable_column():
    with pytest.raises(ValueError, match=r"no usable column.*'a': 'identifier', 'b': 'constant'"):
        MixedKMeans(2).fit(pd.DataFrame({"a": range(50), "b": "x"}))


@every_library
def test_the_callers_data_is_not_changed(make):
    X, weights = make(every_kind()), np.arange(40.0)
    model = fit(X, sample_weight=weights)
    model.score(X, sample_weight=weights)
    untouched = make(every_kind())
    assert (untouched == X).all() if isinstance(X, np.ndarray) else untouched.equals(X)
    assert_array_equal(weights, np.arange(40.0))
