"""Choosing the reader by the file's extension. Any that is not listed means text."""

from argparse import Namespace
from pathlib import Path

import numpy as np
import pyarrow as pa

from gpukmeans.cli.files import limits
from gpukmeans.cli.files.layout import unique_names
from gpukmeans.cli.files.source import Source
from gpukmeans.cli.files.text import read_text
from gpukmeans.cli.files.workbook import read_workbook

PARQUET = (".parquet", ".pq")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
REFUSED = (".json", ".jsonl", ".npz", ".zip", ".bz2", ".xz", ".zst", ".feather", ".arrow", ".pkl")


def read_cells(options: Namespace) -> Source:
    """Do the slow part of the reading. `find_table` does the rest, and may need a model."""
    path, suffix = options.file, options.file.suffix.lower()
    if suffix in REFUSED:
        raise ValueError(f"{suffix} files are not read. Give CSV, TSV, Excel, Parquet or .npy.")
    if options.sheet is not None and suffix not in WORKBOOKS:
        raise ValueError(f"--sheet is for workbooks, and {path} is none.")
    if suffix not in (".npy", *PARQUET):
        return (read_workbook if suffix in WORKBOOKS else read_text)(path, options)
    if options.skip_rows or options.delimiter or options.header is not None:
        raise ValueError("--header, --skip-rows and --delimiter are for text and workbooks.")
    source = _read_matrix(path) if suffix == ".npy" else _read_parquet(path)
    if 0 in source.rows.shape:
        raise ValueError(f"{path} is empty.")
    return source


def _read_matrix(path: Path) -> Source:
    try:
        matrix = np.lib.format.open_memmap(path, mode="r")
    except ValueError as error:
        raise ValueError(f"{path} is not a .npy file of numbers: {error}") from error
    if matrix.ndim not in (1, 2) or matrix.dtype.kind not in "biuf":
        raise ValueError(
            f"{path} must hold a matrix of real numbers; got {matrix.dtype}, shape {matrix.shape}."
        )
    return Source(matrix[:, None] if matrix.ndim == 1 else matrix, f"{matrix.dtype} matrix", False)


def _read_parquet(path: Path) -> Source:
    from pyarrow.parquet import ParquetFile

    with path.open("rb") as file:
        try:
            parquet = ParquetFile(file)
            shape = parquet.metadata
            groups = map(shape.row_group, range(shape.num_row_groups))
            limits.check_unpacked(path, sum(group.total_byte_size for group in groups))
            limits.check_unpacked(path, shape.num_rows * shape.num_columns, "cells")
            table = parquet.read()
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"{path} is not a readable Parquet file: {error}") from error
    return Source(table.rename_columns(unique_names(table.column_names)), "Parquet", True)
