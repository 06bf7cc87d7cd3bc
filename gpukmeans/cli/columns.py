"""Choosing the file's columns by the options, and parsing them. Nothing here needs scikit-learn."""

from argparse import Namespace
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from gpukmeans.cli.error_messages import require_no_decisions
from gpukmeans.cli.files.numerals import read_numerals
from gpukmeans.cli.files.source import Source, find
from gpukmeans.cli.messages import counted
from gpukmeans.numerics.types import HostArray
from gpukmeans.runtime.errors import InputError
from gpukmeans.tables.inference import TypedTable, infer_types


@dataclass(frozen=True)
class ColumnChoice:
    """What the user said about the columns."""

    used: list[str]
    categorical: list[str]
    numeric: list[str]
    left_out: dict[str, str]
    truth: str | None


@dataclass(frozen=True)
class ParsedTable:
    X: pa.Table  # the chosen columns, with plain numbers as floats
    typed: TypedTable
    conventions: dict[str, Any]  # the estimator's `decimal` and `dayfirst`


def choose_columns(source: Source, options: Namespace) -> ColumnChoice:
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
    return ColumnChoice(used, categorical, numeric, left_out, truth)


def parse_table(source: Source, choice: ColumnChoice, options: Namespace) -> ParsedTable | None:
    """Return None for a matrix, which is fitted as it is."""
    if (n_rows := len(source.rows)) < options.k[-1]:
        raise ValueError(f"The file has {counted(n_rows, 'row')}, too few for -k {options.k[-1]}.")
    if source.is_matrix:
        return None
    X, decimal, problems = read_numerals(
        source.table(choice.used), choice.categorical, options.decimal, source.delimiter
    )
    conventions: dict[str, Any] = {"decimal": decimal, "dayfirst": options.dayfirst}
    typed = infer_types(X, categorical=choice.categorical, numeric=choice.numeric, **conventions)
    require_no_decisions(problems, typed.ambiguities, source)
    return ParsedTable(X, typed, conventions)


def numeric_matrix(typed: TypedTable, needed_by: str, advice: str = "") -> HostArray:
    """Return the matrix for a `KMeans`, which takes neither categories nor missing values."""
    for (name, kind), values in zip(typed.kinds.items(), typed.values, strict=True):
        if kind != "numeric":
            template = f"{needed_by} takes only numbers, but column $column is {kind}.{advice}"
            raise InputError(template, column=name)
        if (is_missing := np.isnan(values)).any():
            template = (
                "Column $column has a missing value at row $row. Numbers that are taken as they "
                "are must be complete."
            )
            raise InputError(template, column=name, row=int(is_missing.argmax()))
    return np.column_stack(typed.values)
