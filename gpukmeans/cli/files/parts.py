"""Several files, a glob or a folder of parts, read as one table."""

import glob
import os
from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import unquote

import pyarrow as pa

from gpukmeans.cli.files.formats import read_cells
from gpukmeans.cli.files.layout.table import find_table
from gpukmeans.cli.files.opening import SIDE_FILE, STDIN
from gpukmeans.cli.files.source import NoRowsError, PartRows, Source
from gpukmeans.cli.messages import counted

HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Inputs:
    paths: list[Path]
    partitions: dict[Path, dict[str, str]] = field(default_factory=dict)  # from `year=2024/`
    skipped: list[str] = field(default_factory=list)


def find_inputs(given: Sequence[Path]) -> Inputs:
    inputs = Inputs([])
    for entry in given:
        # A file may have * or [ in its name, and Windows shells do not expand patterns.
        is_name = entry == STDIN or entry.exists()
        matches = [] if is_name else sorted(map(Path, glob.glob(str(entry), recursive=True)))
        for path in matches or [entry]:
            if path != STDIN and path.is_dir():
                _add_folder(inputs, path)
            elif path.name == "_SUCCESS":  # the mark that Spark leaves
                inputs.skipped.append(f"the file {str(path)!r}")
            else:
                inputs.paths.append(path)
    seen = set()
    for path in inputs.paths:
        if (real := os.path.realpath(path)) in seen:
            raise ValueError(f"{path} is given twice.")
        seen.add(real)
    if not inputs.paths:
        raise ValueError(f"{given[0]} holds no table.")
    return inputs


def read_parts(inputs: Inputs, options: Namespace) -> dict[Path, Source]:
    """Return the cells of each file that has any."""
    grids = {}
    for path in inputs.paths:
        with _in_part(path, inputs):
            grids[path] = read_cells(path, options)
    return grids


def join_parts(
    inputs: Inputs, grids: dict[Path, Source], options: Namespace, known_names: Sequence[str] = ()
) -> Source:
    """The first table settles the header, since a small part says little about it."""
    tables: dict[Path, Source] = {}
    for path, grid in grids.items():
        with _in_part(path, inputs):
            table = find_table(grid, options, known_names)
            if not tables and table.has_header:
                known_names = table.names
                if table.row_numbers is not None and "".join(table.names).isdecimal():
                    options = Namespace(**vars(options) | {"header": True})
            elif not tables:
                options = Namespace(**vars(options) | {"header": False})
            tables[path] = _with_partition(table, inputs.partitions.get(path, {}))
    if not tables:
        raise ValueError(f"None of the {len(inputs.paths)} files has rows.")
    source = next(iter(tables.values())) if len(inputs.paths) == 1 else _concatenated(tables)
    empty = [f"{path}, which has no rows" for path in inputs.paths if path not in tables]
    return replace(source, skipped=[*inputs.skipped, *empty, *source.skipped])


def _add_folder(inputs: Inputs, folder: Path) -> None:
    for path in sorted(each for each in folder.rglob("*") if each.is_file()):
        inside = path.relative_to(folder)
        if "_delta_log" in inside.parts:  # its folder also holds the rows that were deleted
            raise ValueError(f"{folder} is a Delta Lake table. Export it to Parquet first.")
        if not SIDE_FILE.search(inside.as_posix()):
            pairs = (unquote(name).split("=", 1) for name in inside.parts[:-1] if "=" in name)
            inputs.paths.append(path)
            inputs.partitions[path] = dict(pairs)
        elif not path.name.startswith((".", "_")):
            inputs.skipped.append(f"the file {str(path)!r}")


@contextmanager
def _in_part(path: Path, inputs: Inputs) -> Iterator[None]:
    """Among several files, pass over an empty one, and name the one with an error."""
    try:
        yield
    except ValueError as error:
        if len(inputs.paths) == 1:
            raise
        if not isinstance(error, NoRowsError):
            raise ValueError(f"In {path}: {error}") from error


def _with_partition(source: Source, partition: dict[str, str]) -> Source:
    for name, text in partition.items():
        if source.is_matrix or name in source.names:
            continue
        column = pa.repeat("" if text == HIVE_NULL else text, len(source.rows))
        originals = source.originals and source.originals.append_column(name, column)
        rows = source.rows.append_column(name, column)
        source = replace(source, rows=rows, originals=originals, header_cells=None)
    return source


def _concatenated(tables: dict[Path, Source]) -> Source:
    first_path, first = next(iter(tables.items()))
    for path, table in tables.items():
        if table.is_matrix:
            raise ValueError(f"{path} is a matrix, which cannot be joined with other files.")
        if odd := set(table.names) ^ set(first.names):
            raise ValueError(
                f"{first_path} and {path} are not parts of one table: only one of them has the "
                f"column {min(odd)!r}."
            )
    parts = list(tables.values())
    originals = None
    if all(part.originals is not None for part in parts):
        with suppress(ValueError):
            originals = _stacked([part.originals for part in parts])
    return replace(
        first,
        rows=_stacked([part.rows for part in parts]),
        originals=originals,
        form=f"{counted(len(parts), 'file')} of {first.form}",
        row_numbers=PartRows.of(tables),
        skipped=[f"{what} in {path}" for path, table in tables.items() for what in table.skipped],
        notes=[note for part in parts for note in part.notes],
    )


def _stacked(tables: list[pa.Table]) -> pa.Table:
    """Match columns by name. Where their types cannot be joined, they are read as text."""
    columns = {}
    for name in tables[0].column_names:
        pieces = [table.select([name]) for table in tables]
        try:
            columns[name] = pa.concat_tables(pieces, promote_options="permissive")[0]
        except pa.ArrowException:
            try:
                as_text = [piece.cast(pa.schema({name: pa.string()})) for piece in pieces]
            except pa.ArrowException as error:
                raise ValueError(f"The files differ in the type of column {name!r}.") from error
            columns[name] = pa.concat_tables(as_text)[0]
    return pa.table(columns)
