"""Checking the output paths, and writing to them so that a failure keeps the old files."""

import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

from gpukmeans.cli.files.source import Source
from gpukmeans.cli.output.cells import as_written
from gpukmeans.cli.output.labels import EXTENSIONS
from gpukmeans.cli.output.sheet import SHEET_SHAPE
from gpukmeans.persistence.atomic import replacing


def check_paths(outputs: dict[str, Path | None], inputs: Sequence[Path]) -> None:
    """`outputs` maps each option to its path."""
    taken = dict.fromkeys(inputs, "an input")
    for option, path in outputs.items():
        if path is None:
            continue
        for other, role in taken.items():
            if _are_same(path, other):
                raise ValueError(f"{option} {path} is also {role}. Choose another name.")
        taken[path] = f"the file for {option}"
        if path.exists() and not path.is_file():
            raise ValueError(f"{option} {path} is a folder or a device. Give a file's name.")
        if not (folder := Path(os.path.realpath(path)).parent).is_dir():
            raise ValueError(f"{option} {path} is in a folder that does not exist.")
        if not os.access(folder, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
            raise ValueError(f"{option} {path} cannot be written: permission denied.")
        is_table = option in ("--labels", "--centers")
        if is_table and path.suffix.lower() not in ("", *EXTENSIONS):
            raise ValueError(f"{option} {path} must end in one of {', '.join(EXTENSIONS)}.")


def check_sheet_size(labels: Path | None, source: Source) -> None:
    n_rows, n_columns = len(source.rows), as_written(source).num_columns
    is_full = n_rows >= SHEET_SHAPE[0] or n_columns + 2 > SHEET_SHAPE[1]
    if labels and labels.suffix.lower() == ".xlsx" and is_full:
        raise ValueError(f"The table is too large for a sheet of {labels}. Use .csv or .parquet.")


def write_all(*outputs: tuple[Path | None, Callable[[Path], None]]) -> None:
    """No file is put in place until all are written."""
    with ExitStack() as stack:
        for path, write in outputs:
            if path is not None:
                write(stack.enter_context(replacing(path)))


def _are_same(first: Path, second: Path) -> bool:
    if first.exists() and second.exists():
        return first.samefile(second)
    return os.path.realpath(first) == os.path.realpath(second)
