"""Type inference: missing and unparsable values, and the columns that are left out."""

import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from gpukmeans import MixedKMeans, VDMEncoder, infer_types
from tests.support.tables import (
    assert_same_bits,
    every_kind,
    every_library,
    fit,
    in_chunks,
    shoppers,
)


@pytest.mark.parametrize(
    "missing", [None, np.nan, pd.NA, pd.NaT, "", "?", " nA ", "N/A", "NULL", "nan"]
)
def test_any_missing_value_in_any_column(missing):
    columns = every_kind()
    respelled = {
        name: [missing if x is None else x for x in cells] for name, cells in columns.items()
    }
    found, wanted = (fit(pd.DataFrame(each, dtype=object)) for each in (respelled, columns))
    assert_same_bits(found, wanted)
    assert found.columns_left_out_ == {"nothing": "empty"}


@pytest.mark.parametrize("missing", ["-", "None", "unknown", "MISSING", "n.a."])
def test_some_words_are_missing_among_numbers_only(missing):
    table = pd.DataFrame({"x": ["1", "2", "6", missing], "y": ["a", missing, missing, None]})
    assert fit(table, 1).cluster_centers_.tolist() == [[3, missing]]


@every_library
def test_a_few_other_words_among_numbers_are_missing_too(make):
    numbers = [str(i / 2) for i in range(12)]
    X = make({"x": [*numbers, "refused", "#VALUE!", "absent"]})
    with pytest.warns(UserWarning, match=r"with \['absent', 'refused'\] as missing") as caught:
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


@pytest.mark.parametrize("unparsable", [["<5"], list("abcd"), ["2024-05-06"]])
def test_numbers_with_unparsable_values_are_not_silently_categories(unparsable):
    with pytest.warns(UserWarning, match=f"'x' is not read .* '{unparsable[0]}' at row 12"):
        assert fit(pd.DataFrame({"x": [*np.arange(12) / 2, *unparsable] * 2})).column_kinds_ == {
            "x": "nominal"
        }


@pytest.mark.parametrize(
    "cells", [["1st", "2nd"], ["18-25", "26-35"], ["0", "A", "B"], ["Q1", "Q2"]]
)
def test_categories_with_digits_are_not_ambiguous(cells):
    assert fit(pd.DataFrame({"x": cells * 3}), 2).column_kinds_ == {"x": "nominal"}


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


def test_no_usable_column():
    with pytest.raises(ValueError, match=r"no usable column.*'a': 'identifier', 'b': 'constant'"):
        MixedKMeans(2).fit(pd.DataFrame({"a": range(50), "b": "x"}))


def test_types_without_a_fit():
    table = pd.DataFrame({"x": ["1.5", "?", "3"], "y": ["b", None, "a"], "z": 1.5})
    typed = infer_types(table)
    assert (typed.kinds, typed.left_out) == ({"x": "numeric", "y": "nominal"}, {"z": "constant"})
    assert typed.categories == {"y": ("a", "b", None)}
    assert_array_equal(typed.values, [[1.5, np.nan, 3], [1, 2, 0]])
    assert typed.describe(np.array([0, 0, 1]), 2)["x"] == [1.5, 3]
    assert list(infer_types(table, keep_all=True).kinds) == ["x", "y", "z"]


@pytest.mark.parametrize("keep_all", [False, True])
@pytest.mark.parametrize(
    "options",
    [{}, {"categorical": ["age"]}, {"classes": "member"}, {"sample_weight": np.arange(90) % 3}],
)
def test_a_typed_table_gives_the_fit_of_the_table(options, keep_all):
    table = shoppers()[0].assign(shop="A")
    typed = infer_types(table, keep_all=keep_all)
    found, wanted = fit(typed, **options), fit(table, **options)
    assert_same_bits(found, wanted)
    assert found.describe().equals(wanted.describe())
    assert found.columns_left_out_ == wanted.columns_left_out_
    assert_array_equal(found.predict(typed), wanted.labels_)


def test_ambiguities_are_kept_until_the_fit():
    typed = infer_types(pd.DataFrame({"x": [*np.arange(12) / 2, "<5"] * 2}))
    assert [(each.column, each.row) for each in typed.ambiguities] == [("x", 12)]
    with pytest.warns(UserWarning, match="or list it in `categorical`"):
        fit(typed)
