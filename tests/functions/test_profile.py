"""`profile_clusters`: the right figure for each kind of column, and the words for them."""

from datetime import date

import numpy as np
import pandas as pd
import pytest

from gpukmeans import infer_types, profile_clusters
from gpukmeans.tables.text.formatting import aligned, percentage

LABELS = np.repeat([0, 1], [100, 300])


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "noise": rng.normal(size=400),
            "churn": np.repeat(["No", "Yes", "No", "Yes"], [57, 43, 279, 21]),
            "plan": np.repeat(["basic", "gold", "basic", "free"], [60, 40, 200, 100]),
            "spend": rng.lognormal(3 + 2.0 * LABELS, 1.5),
            "age": rng.normal(60 - 30 * LABELS, 3),
        }
    )


def by_column(profile):
    return {line.column: line for line in profile.lines}


def test_each_kind_of_column_gets_its_statistic(table):
    profile = profile_clusters(table, LABELS)
    lines, groups = by_column(profile), table.groupby(LABELS)
    assert profile.sizes == [100, 300]
    assert list(lines) == ["age", "churn", "spend", "plan", "noise"]
    assert lines["age"].values == pytest.approx([*groups["age"].mean(), table["age"].mean()])
    explained = groups["age"].transform("mean").var() / table["age"].var()
    assert lines["age"].strength == pytest.approx(explained)
    lower = {"q": 0.5, "interpolation": "lower"}
    medians = [*groups["spend"].quantile(**lower), table["spend"].quantile(**lower)]
    assert (lines["spend"].statistic, lines["spend"].values) == ("median", medians)
    assert profile.table[1::2] == [
        ["churn: Yes", "43%", "7%", "16%"],
        ["plan", "gold (40%)", "free (33%)", "basic (65%)"],  # not each cluster's mode
    ]
    age = f"{groups['age'].mean()[0]:.1f}"
    assert profile.descriptions[0] == f"high age ({age}), plan: gold (40%), churn: Yes (43%)"
    assert repr(profile).splitlines()[0] == f"0 (100 rows): {profile.descriptions[0]}"


@pytest.mark.parametrize(
    ("no", "yes", "shown"),
    [("No", "Yes", "Yes"), (0, 1, "1"), (False, True, "True"), ("nein", "ja", "ja")],
)
def test_a_flag_gets_the_rate_of_yes_among_its_values(no, yes, shown):
    X = pd.DataFrame({"flag": pd.Series([yes, yes, no, None, no, no, no, yes], dtype=object)})
    profile = profile_clusters(X, [0] * 4 + [1] * 4)
    assert profile.table == [[f"flag: {shown}", "67%", "25%", "43%"]]
    assert profile.descriptions == [f"flag: {shown} (67%)", f"flag: {no} (75%)"]


def test_weights_count_as_repeats_and_rows_without_a_cluster_do_not_count(table):
    weights = np.random.default_rng(1).integers(0, 4, 400)
    labels = np.where(np.arange(400) % 7 == 0, -1, LABELS)
    found = profile_clusters(table, labels, sample_weight=weights)
    rows = np.repeat(np.arange(400), weights * (labels >= 0))
    wanted = profile_clusters(infer_types(table.iloc[rows], keep_all=True), labels[rows])
    assert (found.table, found.descriptions) == (wanted.table, wanted.descriptions)
    assert found.sizes == [85, 257]


def test_missing_values_dates_and_empty_clusters():
    days = [date(2020, 1, 1), date(2020, 1, 3), date(2023, 5, 1), date(2023, 5, 5)]
    X = pd.DataFrame({"x": [1.0, 2.5, 4.0, None], "day": days, "y": [1.0, 2.0, 6.0, None]})
    profile = profile_clusters(X, [0, 0, 0, 1], n_clusters=3)
    assert by_column(profile)["x"].values == [2.5, None, None, 2.5]
    assert profile.descriptions[1:] == ["late day (2023-05-05)", "no rows"]
    assert profile_clusters(X, [0] * 4).descriptions == ["all rows"]


def test_a_description_says_one_thing_once_and_nothing_of_noise(table):
    twins = table.assign(**{name: table["plan"].where(LABELS == 1, "none") for name in "abc"})
    assert profile_clusters(twins, LABELS).descriptions[0].count("none (100%)") == 1
    halves = profile_clusters(table, np.arange(400) % 2)
    assert halves.descriptions == ["close to the average of all rows"] * 2


@pytest.mark.parametrize(
    ("labels", "options", "cause"),
    [
        ([0, 1], {}, "labels has 2 values, but X has 400 rows"),
        (LABELS / 2, {}, "whole numbers"),
        (LABELS - 2, {}, "whole numbers"),
        (LABELS, {"n_clusters": 1}, "n_clusters == 1, must be >= 2"),
        (np.full(400, -1), {}, "No row with a positive weight has a cluster"),
    ],
)
def test_bad_input(table, labels, options, cause):
    with pytest.raises(ValueError, match=cause):
        profile_clusters(table, labels, **options)


def test_figures_keep_their_differences():
    assert aligned([51.50121, 51.50342, None], 3) == ["51.5012", "51.5034", "-"]
    shares = [0, 0.0004, 0.004, 0.43, 0.996, 0.9999, 1]
    assert list(map(percentage, shares)) == [
        "0%",
        "<0.1%",
        "0.4%",
        "43%",
        "99.6%",
        ">99.9%",
        "100%",
    ]
