"""Every format, encoding and way of packing gives the result of the plain CSV."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from gpukmeans.cli.files import limits

FRAME = pd.DataFrame(
    {"x": [1.5, 2.5, None, 8.25, 9.75], "n": [1, 2, 3, 20, 22], "c": list("aaabb")}
)
CSV = FRAME.to_csv(index=False).encode()
RECORDS = json.loads(FRAME.to_json(orient="records"))
ARFF = """% A comment
@RELATION demo
@attribute x integer
@attribute 'n' numeric [0,30]
@attribute c {a, b}
@data
1.5,1,a
2.5, 2, 'a'
?,3,a
% Another
8.25,20,b
{0 9.75, 1 22, 2 b}
"""


def zipped(members):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return stream.getvalue()


def written(write, **options):
    write(stream := io.BytesIO(), **options)
    return stream.getvalue()


FILES = {
    **{
        f"{orient}.json": FRAME.to_json(orient=orient).encode()
        for orient in ("records", "columns", "index", "split", "table")
    },
    "lists.json": json.dumps(FRAME.to_dict("list")).encode(),
    "wrapped.json": json.dumps({"count": 5, "results": RECORDS}, indent=2).encode(),
    "mixed.json": json.dumps([RECORDS[0] | {"x": "1.5"}, *RECORDS[1:]]).encode(),
    "lines.jsonl": FRAME.to_json(orient="records", lines=True).encode(),
    "lines.json": FRAME.to_json(orient="records", lines=True).replace('"x":null,', "").encode(),
    "list.jsonl": json.dumps(RECORDS).encode(),
    "t.arff": ARFF.encode(),
    "t.feather": written(FRAME.to_feather),
    "polars.arrow": written(pl.from_pandas(FRAME).cast({"c": pl.Categorical}).write_ipc),
    "stream.arrows": written(pl.from_pandas(FRAME).write_ipc_stream),
    "t.parquet": written(FRAME.to_parquet),
    "t.xlsx": written(FRAME.to_excel, index=False, engine="xlsxwriter"),
    "t.csv.bz2": bz2.compress(CSV),
    "t.csv.xz": lzma.compress(CSV),
    "t.json.gz": gzip.compress(json.dumps(RECORDS).encode()),
    "t.zip": zipped({"data/t.csv": CSV, "README.txt": "Hello", "__MACOSX/._t.csv": "\0"}),
    "parquet.zip": zipped({"t.parquet": written(FRAME.to_parquet)}),
    "t.csv": CSV,
}


def outcome(shell, files):
    found = shell.json(f"fit {files} -k 2")
    profile = {name: found["profile"][name] for name in FRAME}
    return found["rows"], sorted(zip(*profile.values(), strict=True))


WANTED = 5, [(2, 2, "a"), (9, 21, "b")]


@pytest.mark.parametrize("name", FILES)
def test_formats_by_name_and_on_standard_input(shell, monkeypatch, name):
    Path(name).write_bytes(FILES[name])
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FILES[name])))
    assert outcome(shell, name) == outcome(shell, "-") == WANTED
    for ending in ("csv", "xlsx", "parquet"):
        shell.text(f"fit {name} -k 2 --labels out.{ending}")
        assert outcome(shell, f"out.{ending} --ignore cluster") == WANTED


def test_what_is_passed_over_in_a_zip_or_json_is_reported(shell):
    for name, skipped in {
        "t.zip": "the file 'README.txt'",
        "wrapped.json": "the key 'count'",
    }.items():
        Path(name).write_bytes(FILES[name])
        assert skipped in shell.json(f"fit {name} -k 2")["skipped"]


def test_arff_categories_and_dates(shell):
    head = '@relation r\n@attribute c {1,2,3}\n@attribute day date "yyyy-MM-dd"\n@data\n'
    Path("t.arff").write_text(head + "1,2024-01-01\n1,2024-01-03\n3,2024-06-01\n3,2024-06-03\n")
    assert shell.json("fit t.arff -k 2")["columns"] == {"c": "nominal", "day": "date"}


TOWNS = {
    "cp1252": ["Nîmes", "Sète"],
    "gbk": ["北京", "上海"],
    "utf-16": ["Łódź", "東京"],
    "utf-16-le": ["Köln", "Bonn"],
}


@pytest.mark.parametrize("encoding", TOWNS)
def test_encodings_are_found_and_printed(shell, encoding):
    first, second = TOWNS[encoding]
    text = f"town;x\r\n{first};1,5\r\n{first};1,6\r\n{second};8,5\r\n{second};8,6\r\n"
    Path("t.csv").write_bytes(text.encode(encoding))
    found = shell.json("fit t.csv -k 2")
    assert set(found["profile"]["town"]) == {first, second}
    assert found["notes"][0].startswith("t.csv was read as ")


def test_undecodable_bytes_are_an_error(shell):
    Path("t.csv").write_bytes(CSV.replace(b"b", b"b\xff"))
    assert "20,b\\xff" in shell.error("fit t.csv -k 2 --encoding utf-8")
    pq.write_table(pa.table({"c": [b"a", b"b\xff"], "x": [1.5, 2.5]}), "t.parquet")
    assert "at row 1, which is not UTF-8" in shell.error("fit t.parquet -k 2")


def test_several_files_a_glob_and_a_folder(shell):
    Path("parts").mkdir()
    FRAME[:2].to_csv("parts/part-0.csv", index=False)
    FRAME[2:][["c", "x", "n"]].to_csv("parts/part-1.csv", index=False)
    FRAME[:0].to_csv("parts/part-2.csv", index=False)
    for name in ("_SUCCESS", ".part-0.csv.crc", "part-3.csv"):
        Path("parts", name).touch()
    for files in ("parts", "parts/part-*.csv", "parts/part-0.csv parts/part-1.csv"):
        assert outcome(shell, files) == WANTED
    assert len(shell.json("fit parts -k 2 --model model")["skipped"]) == 2
    assert shell.json("predict model parts")["rows"] == 5
    assert "is also an input" in shell.error("fit parts -k 2 --labels parts/part-1.csv")

    Path("parts/part-3.csv").write_text("x,n,c\n1,2,a\ninf,3,b\n")
    assert "at row 3 of parts/part-3.csv" in shell.error("fit parts -k 2")
    Path("parts/part-3.csv").write_text("x,n,d\n1,2,a\n")
    assert "only one of them has the column 'c'" in shell.error("fit parts -k 2")


def test_a_partitioned_folder(shell):
    FRAME.to_parquet("parts", partition_cols=["c"], index=False)
    assert outcome(shell, "parts") == WANTED
    shell.text("fit parts -k 2 --labels out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet").iloc[:, :-1], FRAME)


def test_parts_without_a_header(shell):
    Path("a.csv").write_text("a,1.5\na,1.6\nb,8.5\n")
    Path("b.csv").write_text("c,?\n")
    assert shell.json("fit a.csv b.csv -k 2")["rows"] == 4


VECTORS = [[1.0, 0.0], [2.0, 0.0], [8.0, 5.0], [9.0, 7.0]]
SPARK = [{"type": 0, "size": 2, "indices": [0], "values": each[:1]} for each in VECTORS[:2]]
SPARK += [{"type": 1, "size": None, "indices": None, "values": each} for each in VECTORS[2:]]


@pytest.mark.parametrize(
    "column", [pa.array(VECTORS), pa.array(VECTORS, pa.list_(pa.float32(), 2)), pa.array(SPARK)]
)
def test_a_column_of_vectors(shell, column):
    pq.write_table(pa.table({"v": column, "other": list("abab")}), "t.parquet")
    found = shell.json("fit t.parquet -k 2 --columns v --labels out.parquet --model model")
    assert sorted(zip(*found["profile"].values(), strict=True)) == [(1.5, 0), (8.5, 6)]
    assert pq.read_table("out.parquet")["v"].to_pylist() == column.to_pylist()
    assert shell.json("predict model t.parquet")["sizes"] == [2, 2]


def test_nested_records(shell):
    Path("t.json").write_text(json.dumps([{"at": {"x": x}, "v": [x, y]} for x, y in VECTORS]))
    assert list(shell.json("fit t.json -k 2")["columns"]) == ["at.x", "v[0]", "v[1]"]


REFUSED = {
    "t.sav": (b"$FL2\0\0", "is an SPSS file"),
    "picture": (b"\x89PNG\r\n\x1a\n\0\0\0", "is image/png"),
    "t.bin": (pickle.dumps([1.5] * 9), "is a binary file"),
    "two.zip": (zipped({"a.csv": CSV, "b.csv": CSV}), "has 2: a.csv, b.csv"),
    "nested.zip": (zipped({"a.zip": FILES["t.zip"]}), "holds another archive"),
    "cut.zip": (FILES["t.zip"][:100], "not a readable zip"),
    "cut.json": (FILES["records.json"][:40], "not readable JSON"),
    "deep.json": (b"[" * 100_000, "not readable JSON"),
    "numbers.json": (b"[1, 2, 3]", "is no table"),
    "empty.json": (b"[]", "is empty"),
    "keys.json": (b'{"a": {"x": 1}, "b": {"x": 2}}', "rows or columns"),
    "cut.feather": (FILES["t.feather"][:200], "not a readable Arrow"),
    "bad.arff": (ARFF.replace("20,b", "20,z").encode(), "not a readable ARFF"),
    "matrix.npy.gz": (gzip.compress(b"\x93NUMPY"), "a plain .npy file"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_what_is_not_read_is_named(shell, name):
    Path(name).write_bytes(REFUSED[name][0])
    assert REFUSED[name][1] in shell.error(f"fit {name} -k 2")


def test_size_limits(shell, monkeypatch):
    monkeypatch.setattr(limits, "FREE_BYTES", 1000)
    zeros = b"0,0\n" * 500_000
    attributes = "".join(f"@attribute a{index} real\n" for index in range(8000))
    bombs = {
        "a.zip": zipped({"a.csv": zeros}),
        "b.zip": zipped({"a.csv.gz": gzip.compress(zeros)}),
        "a.bz2": bz2.compress(zeros),
        "a.feather": written(pd.DataFrame({"x": ["a" * 10**7]}).to_feather, compression="zstd"),
        "a.json": json.dumps([{f"{index}": 1} for index in range(5000)]).encode(),
        "a.csv": b"a," * 2000 + b"a\n" + b"1,2\n" * 5000,
        "a.arff.gz": gzip.compress(f"@relation r\n{attributes}@data\n".encode() + b"{}\n" * 999),
    }
    for name, data in bombs.items():
        Path(name).write_bytes(data)
    vectors = pa.FixedSizeListArray.from_arrays(np.zeros(10**6, np.int8), 10**5)
    pq.write_table(pa.table({"v": vectors}), "a.parquet", compression="zstd")
    for name in [*bombs, "a.parquet"]:
        assert "the limit for a file of its size" in shell.error(f"fit {name} -k 2"), name


def test_json_rows_below_a_row_of_names(shell):
    Path("t.json").write_text('[["x", "c"], [1, "a"], [2, "a"], [8, "b"], [9, "b"]]')
    found = shell.json("fit t.json -k 2")
    assert (found["rows"], found["columns"]) == (4, {"x": "numeric", "c": "nominal"})


def test_a_json_number_has_a_point_whatever_the_text_beside_it(shell):
    rows = zip([1.125, "n/a", 8.125, 8.375], ["1,5", "1,5", "8,5", "8,7"], strict=True)
    Path("t.json").write_text(json.dumps([{"x": x, "y": y} for x, y in rows]))
    assert sorted(shell.json("fit t.json -k 2 --decimal ,")["profile"]["x"]) == [1.125, 8.25]
