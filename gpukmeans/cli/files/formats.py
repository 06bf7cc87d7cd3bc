"""Choosing the reader for a file's format. Any that is not listed means delimited text."""

from argparse import Namespace
from dataclasses import replace
from pathlib import Path

import numpy as np

from gpukmeans.cli.files import opening
from gpukmeans.cli.files.columnar import read_arrow, read_parquet
from gpukmeans.cli.files.opening import File
from gpukmeans.cli.files.records import read_arff, read_json
from gpukmeans.cli.files.source import NoRowsError, Source
from gpukmeans.cli.files.text import read_text
from gpukmeans.cli.files.workbook import read_workbook


def read_cells(path: Path, options: Namespace) -> Source:
    """Do the slow part of the reading. `find_table` does the rest, and may need a model."""
    with opening.opened(path) as file:
        source = _read(file, options)
    if 0 in source.rows.shape:
        raise NoRowsError(f"{file.name} is empty.")
    return replace(source, skipped=[*file.skipped, *source.skipped])


def _read(file: File, options: Namespace) -> Source:
    if file.suffix in opening.WORKBOOKS:
        return read_workbook(file, options)
    if options.sheet is not None:
        raise ValueError(f"--sheet is for workbooks, and {file.name} is none.")
    if file.suffix not in opening.KNOWN:
        return read_text(file, options)
    if options.skip_rows or options.delimiter or options.header is not None:
        raise ValueError("--header, --skip-rows and --delimiter are for text and workbooks.")
    if file.suffix in opening.PARQUET:
        return read_parquet(file)
    if file.suffix in opening.ARROW:
        return read_arrow(file)
    if file.suffix == ".npy":
        return _read_matrix(file)
    return (read_arff if file.suffix == ".arff" else read_json)(file, options.encoding)


def _read_matrix(file: File) -> Source:
    if file.path is None or file.path.suffix.lower() != ".npy":
        raise ValueError(f"{file.name} holds a NumPy matrix. Give it as a plain .npy file.")
    try:
        matrix = np.lib.format.open_memmap(file.path, mode="r")
    except ValueError as error:
        raise ValueError(f"{file.name} is not a .npy file of numbers: {error}") from error
    if matrix.ndim not in (1, 2) or matrix.dtype.kind not in "biuf":
        raise ValueError(
            f"{file.name} must hold a matrix of real numbers; got {matrix.dtype}, shape "
            f"{matrix.shape}."
        )
    return Source(matrix[:, None] if matrix.ndim == 1 else matrix, f"{matrix.dtype} matrix", False)
