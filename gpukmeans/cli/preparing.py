"""From the options and the file to the rows that are fitted. Nothing here needs scikit-learn."""

import math
from argparse import Namespace
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gpukmeans.backends import selection
from gpukmeans.backends.job import Job
from gpukmeans.cli.files.numerals import with_numbers
from gpukmeans.cli.files.source import Source, find
from gpukmeans.cli.messages import counted
from gpukmeans.tables.frames import as_table
from gpukmeans.tables.inference import survey
from gpukmeans.tables.preparation import Prepared


@dataclass(frozen=True)
class Choice:
    """What the user said about the columns."""

    used: list[str]
    categorical: list[str]
    numeric: list[str]
    left_out: dict[str, str]
    truth: str | None


@dataclass(frozen=True)
class Rows:
    table: pa.Table  # the columns that were chosen, with numbers as numbers
    prepared: Prepared | None  # for `MixedKMeans`, which cosine does not use

    @property
    def numbers(self) -> list[str]:
        return [each.name for each in self.table.schema if pa.types.is_floating(each.type)]


def check_options(options: Namespace) -> None:
    """Refuse what no file could make right, before one is read."""
    if options.p != 2 and options.metric != "minkowski":
        raise ValueError("-p needs --metric minkowski.")
    if not 1 <= options.p < math.inf:
        raise ValueError(f"-p must be a finite number from 1 up; got {options.p}.")
    selection.select_backend(options.device, None, Job(np.zeros((1, 1)), 1))
    is_matrix = options.file.suffix.lower() == ".npy"
    if options.categorical and (is_matrix or options.metric == "cosine"):
        what = "A .npy matrix is" if is_matrix else "--metric cosine takes"
        raise ValueError(f"{what} only numbers, so --categorical cannot apply.")
    picks_columns = options.columns or options.ignore or options.truth is not None
    if options.max_memory and (picks_columns or not is_matrix):
        raise ValueError(
            "--max-memory streams whole .npy matrices. Tables are held in memory, and so are the "
            "columns that --columns, --ignore or --truth pick."
        )
    if options.max_memory and len(options.k) > 1:
        raise ValueError("A range of k needs all rows in memory. Give --max-memory a single k.")


def choose_columns(source: Source, options: Namespace) -> Choice:
    truth = None if options.truth is None else find(options.truth, source.names, "--truth")
    listed = set(source.find_all(options.columns, "--columns") or source.names)
    left_out = {name: "not listed" for name in source.names if name not in listed}
    left_out |= dict.fromkeys(source.find_all(options.ignore, "--ignore"), "ignored")
    left_out |= {} if truth is None else {truth: "truth"}
    used = [name for name in source.names if name not in left_out]
    if not used:
        raise ValueError("--columns, --ignore and --truth leave no column to cluster.")
    numeric = [name for name in source.find_all(options.numeric, "--numeric") if name in used]
    if options.categorical == ["all"] and "all" not in source.names:
        categorical = [name for name in used if name not in numeric]
    else:
        named = source.find_all(options.categorical, "--categorical")
        categorical = [name for name in named if name in used]
    return Choice(used, categorical, numeric, left_out, truth)


def power(options: Namespace) -> float:
    return 1.0 if options.metric == "manhattan" else float(options.p)


def prepare(source: Source, choice: Choice, options: Namespace) -> Rows | None:
    """Return None for a matrix, which is fitted as it is."""
    if (n_rows := len(source.rows)) < options.k[-1]:
        raise ValueError(f"The file has {counted(n_rows, 'row')}, too few for -k {options.k[-1]}.")
    if source.is_matrix:
        return None
    X = with_numbers(
        source.table(choice.used), choice.categorical, options.decimal, source.delimiter
    )
    if options.metric == "cosine":
        return Rows(X, None)
    table = as_table(X)
    found = survey(table, choice.categorical, choice.numeric, None, screen=True)
    prepared = Prepared(table, found, None, power(options), not options.no_standardize)
    if found.columns:
        prepared.one_hot(selection.default_threads())
    return Rows(X, prepared)
