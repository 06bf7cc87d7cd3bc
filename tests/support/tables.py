"""Tables for the tests of mixed data, in every library."""

import datetime as dt
from decimal import Decimal
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from gpukmeans import MixedKMeans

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


def shoppers(n_rows=90, seed=0):
    """Three groups, which show in two numbers and two categories."""
    rng = np.random.default_rng(seed)
    groups = np.arange(n_rows) % 3
    noisy = np.where(rng.random(n_rows) < 0.8, groups, rng.integers(3, size=n_rows))
    table = {
        "age": (30 + 15 * groups + rng.normal(0, 3, n_rows)).round(1),
        "city": np.array(["Oslo", "Lima", "Pune"])[noisy],
        "spent": (4000 - 900 * groups + rng.normal(0, 200, n_rows)).round(2),
        "member": noisy == 1,
    }
    return pd.DataFrame(table), groups


def fit(X, n_clusters=3, sample_weight=None, classes=None, **parameters):
    model = MixedKMeans(n_clusters, **{"random_state": 0, "n_init": 2} | parameters)
    return model.fit(X, sample_weight=sample_weight, classes=classes)


def assert_same_bits(found, wanted):
    assert_array_equal(found.labels_, wanted.labels_)
    assert (found.inertia_, found.n_iter_) == (wanted.inertia_, wanted.n_iter_)
