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
    described: list[str]  # by --profile
    weights: dict[str, float]
    sample_weight: str | None


@dataclass(frozen=True)
class ParsedTable:
    X: pa.Table  # the chosen columns, with plain numbers as floats
    typed: TypedTable
    conventions: dict[str, Any]  # the estimator's `decimal` and `dayfirst`


@dataclass(frozen=True)
class ParsedColumns:
    table: ParsedTable | None  # None for a matrix, which is fitted as it is
    described: TypedTable | None
    weights: HostArray | None  # of the rows


def choose_columns(source: Source, options: Namespace) -> ColumnChoice:
    truth, sample_weight = (
        None if entry is None else find(entry, source.names, option)
        for option, entry in (
            ("--truth", options.truth),
            ("--sample-weight", options.sample_weight),
        )
    )
    described = source.find_all(options.profile, "--profile")
    listed = set(source.find_all(options.columns, "--columns") or source.names)
    left_out = {name: "not listed" for name in source.names if name not in listed}
    left_out |= dict.fromkeys(source.find_all(options.ignore, "--ignore"), "ignored")
    left_out |= dict.fromkeys(described, "only profiled")
    left_out |= {} if sample_weight is None else {sample_weight: "sample weight"}
    left_out |= {} if truth is None else {truth: "truth"}
    used = [name for name in source.names if name not in left_out]
    if not used:
        raise ValueError(
            "--columns, --ignore, --profile, --sample-weight and --truth leave no column "
            "to cluster."
        )
    weights = {
        name: weight
        for names, weight in options.weight
        for name in source.find_all([names], "--weight")
    }
    for name in weights:
        if reason := left_out.get(name):
            raise ValueError(f"--weight names the column {name!r}, which is left out ({reason}).")
    numeric = [name for name in source.find_all(options.numeric, "--numeric") if name in used]
    if options.categorical == ["all"] and "all" not in source.names:
        categorical = [name for name in used if name not in numeric]
    else:
        named = source.find_all(options.categorical, "--categorical")
        categorical = [name for name in named if name in used]
    return ColumnChoice(
        used, categorical, numeric, left_out, truth, described, weights, sample_weight
    )


def parse_columns(source: Source, choice: ColumnChoice, options: Namespace) -> ParsedColumns:
    if (n_rows := len(source.rows)) < options.k[-1]:
        raise ValueError(f"The file has {counted(n_rows, 'row')}, too few for -k {options.k[-1]}.")
    used = [] if source.is_matrix else choice.used
    weighting = [] if choice.sample_weight is None else [choice.sample_weight]
    if not (names := list(dict.fromkeys([*used, *choice.described, *weighting]))):
        return ParsedColumns(None, None, None)
    lists = [entry for entry in options.categorical if entry != "all" or entry in source.names]
    codes = [name for name in source.find_all(lists, "--categorical") if name in choice.described]
    numbers, decimal, problems = read_numerals(
        source.table(names), [*choice.categorical, *codes], options.decimal, source.delimiter
    )
    conventions: dict[str, Any] = {"decimal": decimal, "dayfirst": options.dayfirst}
    table = described = weights = None
    ambiguities = []
    if used:
        X = numbers.select(used)
        typed = infer_types(
            X, categorical=choice.categorical, numeric=choice.numeric, **conventions
        )
        table = ParsedTable(X, typed, conventions)
        ambiguities += typed.ambiguities
    if choice.described:
        X = numbers.select(choice.described)
        described = infer_types(X, categorical=codes, keep_all=True, **conventions)
        ambiguities += described.ambiguities
    require_no_decisions(problems, ambiguities, source)
    if weighting:
        weights = _as_weights(
            infer_types(numbers.select(weighting), numeric=[0], keep_all=True, **conventions)
        )
    return ParsedColumns(table, described, weights)


def _as_weights(typed: TypedTable) -> HostArray:
    [(name, kind)], [weights] = typed.kinds.items(), typed.values
    if kind != "numeric":
        raise ValueError(f"--sample-weight takes numbers, but column {name!r} is {kind}.")
    if not (is_valid := weights >= 0).all():
        row = int(is_valid.argmin())
        found = "no value" if np.isnan(weights[row]) else f"{weights[row]:g}"
        template = f"--sample-weight takes numbers from 0 up, but $column has {found} at row $row."
        raise InputError(template, column=name, row=row)
    if not weights.any():
        raise ValueError(f"--sample-weight needs a weight above 0, but {name!r} has none.")
    return weights


def numeric_matrix(
    typed: TypedTable, needed_by: str, advice: str = "", *, allow_nan: bool = False
) -> HostArray:
    """Return the matrix for a `KMeans`, which takes no categories."""
    for (name, kind), values in zip(typed.kinds.items(), typed.values, strict=True):
        if kind != "numeric":
            template = f"{needed_by} takes only numbers, but column $column is {kind}.{advice}"
            raise InputError(template, column=name)
        if not allow_nan and (is_missing := np.isnan(values)).any():
            template = (
                "Column $column has a missing value at row $row. Numbers that are taken as they "
                "are must be complete."
            )
            raise InputError(template, column=name, row=int(is_missing.argmax()))
    return np.column_stack(typed.values)
