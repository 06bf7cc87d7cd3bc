"""Assigning a file's rows to the clusters of a saved model."""

from argparse import Namespace
from pathlib import Path
from typing import Any

import numpy as np

from gpukmeans import KMeans, MiniBatchKMeans, MixedKMeans, infer_types, load
from gpukmeans.cli.columns import numeric_matrix
from gpukmeans.cli.error_messages import require_no_decisions
from gpukmeans.cli.files.numerals import read_numerals
from gpukmeans.cli.files.source import Source, find
from gpukmeans.tables.text.parsing import SHARES

Model = KMeans | MiniBatchKMeans | MixedKMeans
Formats = dict[str, dict[str, str]]


def load_model(path: Path, device: str) -> Model:
    model = load(path)
    if not isinstance(model, Model):
        raise ValueError(f"{path} holds a {type(model).__name__}, which has no clusters.")
    model.set_params(device=device)
    if isinstance(model, KMeans):  # one incomplete row should not cost all others their clusters
        model.set_params(nan_policy="omit")
    return model


def given_names(model: Model) -> list[str]:
    """Return the columns that the fit was given; none if it was given an array."""
    return list(getattr(model, "feature_names_in_", []))


def prepare(model: Model, source: Source, options: Namespace) -> tuple[Any, str | None]:
    """Return the rows as the model takes them, and the decimal mark that they were read by."""
    given = given_names(model)
    if not given and len(source.names) != model.n_features_in_:
        raise ValueError(
            f"The model takes {model.n_features_in_} columns, but the file has {len(source.names)}."
        )
    if source.is_matrix and not given:
        return source.rows, None

    kinds = model.column_kinds_ if isinstance(model, MixedKMeans) else {}
    names = (list(map(str, kinds)) or given) if given else source.names
    table = source.table(_matches(names, given, source)).rename_columns(names)
    as_text = [name for name in names if kinds.get(name) in ("nominal", "ordered")]
    formats = getattr(model, "column_formats_", {})
    marks = {each["decimal"] for each in formats.values() if "decimal" in each}
    fitted_decimal = marks.pop() if len(marks) == 1 else None
    table, decimal, problems = read_numerals(
        table, as_text, options.decimal, source.delimiter, fitted_decimal
    )
    require_no_decisions(problems, [], source)
    if isinstance(model, MixedKMeans):
        model.set_params(decimal=decimal, dayfirst=options.dayfirst)
        return table if given else np.asarray(table), decimal
    typed = infer_types(table, numeric=names, decimal=decimal, keep_all=True)
    _require_same_units(formats, typed.formats)
    return numeric_matrix(typed, "The model", allow_nan=isinstance(model, KMeans)), decimal


def _require_same_units(fitted: Formats, found: Formats) -> None:
    """Bare numbers take the fit's unit, except that 0.05 and 5 could both be 5%."""
    for name, notation in fitted.items():
        wanted, unit = notation.get("unit"), found.get(name, {}).get("unit")
        if wanted and unit != wanted and (unit or wanted in SHARES):
            held = f"is in {unit!r}" if unit else "has no unit"
            raise ValueError(f"Column {name!r} {held}, but was in {wanted!r} in the fit.")


def _matches(used: list[str], given: list[str], source: Source) -> list[str]:
    """Match by name, or by position if there are no names and the column counts agree."""
    lacks_names = not source.has_header or all(map(str.isdecimal, given))
    if lacks_names and len(source.names) == len(given) and set(given) != set(source.names):
        in_order = dict(zip(given, source.names, strict=True))
        return [in_order[name] for name in used]
    return [find(name, source.names, "The model") for name in used]
