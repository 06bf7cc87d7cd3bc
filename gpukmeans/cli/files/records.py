"""JSON, JSON Lines and ARFF: text whose values have types."""

import json
import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pyarrow as pa

from gpukmeans.cli.files.columnar import typed_source
from gpukmeans.cli.files.decoding import as_utf8
from gpukmeans.cli.files.numerals import is_missing, is_numeral, unmistakable
from gpukmeans.cli.files.opening import File
from gpukmeans.cli.files.source import NoRowsError, Source, positions

SPACE = re.compile(r"\s*")
# The ARFF library refuses dates, and cuts the fractions off "integers", which Weka keeps.
ARFF_TYPE = re.compile(
    r"""(?im)^([ \t]*@attribute[ \t]+(?:"[^"\n]*"|'[^'\n]*'|\S+)[ \t]+)"""
    r"(?:(date)|integer|real|numeric)\b.*"
)


def read_json(file: File, encoding: str | None) -> Source:
    text, notes = as_utf8(file, encoding)
    try:
        values = list(_json_values(text.decode()))
        if not values:
            raise NoRowsError(f"{file.name} is empty.")
        is_lines = len(values) > 1 or (file.suffix != ".json" and isinstance(values[0], dict))
        rows, names, skipped = (values, None, []) if is_lines else _find_rows(values[0])
        columns = _columns(rows, names, file)
        table = pa.table(list(map(_json_column, columns.values())), list(columns))
    except (json.JSONDecodeError, RecursionError, UnicodeError) as error:
        raise ValueError(f"{file.name} is not readable JSON: {error}") from error
    source = typed_source(table, "JSON Lines" if is_lines else "JSON", file)
    has_header = source.names != positions(len(source.names))
    return replace(source, has_header=has_header, skipped=skipped, notes=notes)


def read_arff(file: File, encoding: str | None) -> Source:
    import arff

    data, notes = as_utf8(file, encoding)
    text = ARFF_TYPE.sub(lambda line: line[1] + ("string" if line[2] else "numeric"), data.decode())
    try:
        content = arff.loads(text, encode_nominal=True, return_type=arff.DENSE_GEN)
        attributes, rows = content["attributes"], []
        for row in content["data"]:
            rows.append(row)
            file.check_unpacked(len(rows) * len(row), "cells")  # sparse rows are filled with zeros
    except (arff.ArffException, ValueError, IndexError) as error:
        raise ValueError(f"{file.name} is not a readable ARFF file: {error}") from error
    if not rows:
        raise NoRowsError(f"{file.name} has no rows.")
    kinds = [kind for _, kind in attributes]
    columns = list(map(_arff_column, zip(*rows, strict=True), kinds))
    table = pa.table(columns, [name for name, _ in attributes])
    return replace(typed_source(table, "ARFF", file), notes=notes)


def _json_values(text: str) -> Iterator[Any]:
    decode, end = json.JSONDecoder().raw_decode, 0
    while (space := SPACE.match(text, end)) and space.end() < len(text):
        value, end = decode(text, space.end())
        yield value


def _find_rows(value: Any) -> tuple[list[Any], list[str] | None, list[str]]:
    """Return the rows of a document, their names if given apart, and what else it holds."""
    if not isinstance(value, dict):
        return value if isinstance(value, list) else [value], None, []
    parts = list(value.values())
    tables = [key for key, part in value.items() if _is_list_of(part, dict)]
    if _is_list_of(value.get("columns"), str) and _is_list_of(value.get("data"), list):
        return value["data"], value["columns"], _other_keys(value, "columns", "data")
    if len(tables) == 1:
        return value[tables[0]], None, _other_keys(value, tables[0])
    if tables:
        raise ValueError(f"The JSON holds several tables: {', '.join(tables)}. Save one alone.")
    if _is_list_of(parts, list) and len(set(map(len, parts))) == 1:
        return list(map(list, zip(*parts, strict=True))), list(value), []
    if not _is_list_of(parts, dict):
        return [value], None, []
    # pandas numbers the rows, in the inner keys by default and in the outer ones for "index".
    if all(part.keys() == parts[0].keys() and "".join(part).isdecimal() for part in parts):
        return [[part[row] for part in parts] for row in parts[0]], list(value), []
    if "".join(value).isdecimal():
        return parts, None, []
    raise ValueError("The JSON's keys could name rows or columns. Save it as a list of records.")


def _is_list_of(value: Any, kind: type) -> bool:
    return isinstance(value, list) and bool(value) and all(type(each) is kind for each in value)


def _other_keys(value: dict[str, Any], *used: str) -> list[str]:
    return [f"the key {key!r}" for key in value if key not in used]


def _columns(rows: list[Any], names: list[str] | None, file: File) -> dict[str, list[Any]]:
    if _is_list_of(rows, list):
        if not names and _starts_with_names(rows):
            names, rows = rows[0], rows[1:]
        names = names or positions(len(rows[0]))
        if set(map(len, rows)) != {len(set(names))} or len(set(names)) < len(names):
            raise ValueError(f"The rows of {file.name} do not all have one value for each name.")
        return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))
    if rows and not _is_list_of(rows, dict):
        raise ValueError(
            f'{file.name} is no table. Give records, such as [{{"x": 1}}, {{"x": 2}}].'
        )
    keys = dict.fromkeys(key for row in rows for key in row)
    file.check_unpacked(len(rows) * len(keys), "cells")
    columns: dict[str, list[Any]] = {}
    for key in keys:
        values = [row.get(key) for row in rows]
        types = set(map(type, values))
        if dict in types and types <= {dict, type(None)}:
            fields = _columns([value or {} for value in values], None, file)
            found = {f"{key}.{name}": each for name, each in fields.items()}
        else:
            found = {key: values}
        if repeated := found.keys() & columns.keys():
            raise ValueError(f"{file.name} has two fields named {min(repeated)!r}.")
        columns.update(found)
        file.check_unpacked(len(rows) * len(columns), "cells")
    return columns


def _starts_with_names(rows: list[list[Any]]) -> bool:
    """Whether words stand above numbers, as in an export of a sheet."""
    if len(rows) < 2 or not _is_list_of(rows[0], str):
        return False
    pairs = zip(*rows[:2], strict=False)
    above = [name for name, cell in pairs if type(cell) in (int, float) or is_numeral(str(cell))]
    return any(not is_missing(name) and not is_numeral(name) for name in above)


def _json_column(values: list[Any]) -> pa.Array:
    """A column of mixed types becomes text, which is read as in CSV."""
    types = set(map(type, values)) - {type(None)}
    if str in types:  # an accent may have been written as an escape
        values = [unicodedata.normalize("NFC", v) if type(v) is str else v for v in values]
    if dict not in types and (len(types) == 1 or types == {int, float}):
        with suppress(pa.ArrowException, OverflowError):
            return pa.array(values)
    return pa.array(list(map(_json_text, values)), pa.string())


def _json_text(value: Any) -> str | None:
    if value is None or type(value) is str:
        return value
    return unmistakable(json.dumps(value)) if type(value) is float else json.dumps(value)


def _arff_column(values: Sequence[Any], kind: str | list[str]) -> pa.Array:
    if isinstance(kind, list):
        return pa.DictionaryArray.from_arrays(
            pa.array(values, pa.int32()), pa.array(kind, "string")
        )
    if kind == "STRING":
        return pa.array([None if each is None else str(each) for each in values], pa.string())
    numbers = pa.array(values, pa.float64())
    with suppress(pa.ArrowInvalid):
        return numbers.cast(pa.int64())
    return numbers
