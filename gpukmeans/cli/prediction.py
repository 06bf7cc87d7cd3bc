"""Assigning a file's rows to the clusters of a saved model."""

from pathlib import Path

import numpy as np

from gpukmeans import KMeans, MiniBatchKMeans, MixedKMeans, infer_types, load
from gpukmeans.cli.columns import numeric_matrix
from gpukmeans.cli.files.numerals import with_numbers
from gpukmeans.cli.files.source import Source, find
from gpukmeans.numerics.types import HostArray

Model = KMeans | MiniBatchKMeans | MixedKMeans


def load_model(path: Path, device: str) -> Model:
    model = load(path)
    if not isinstance(model, Model):
        raise ValueError(f"{path} holds a {type(model).__name__}, which has no clusters.")
    model.set_params(device=device)
    return model


def given_names(model: Model) -> list[str]:
    """Return the columns that the fit was given; none if it was given an array."""
    return list(getattr(model, "feature_names_in_", []))


def assign(model: Model, source: Source, decimal: str | None) -> HostArray:
    given = given_names(model)
    if not given and len(source.names) != model.n_features_in_:
        raise ValueError(
            f"The model takes {model.n_features_in_} columns, but the file has {len(source.names)}."
        )
    if source.is_matrix and not given:
        return np.asarray(model.predict(source.rows))

    kinds = model.column_kinds_ if isinstance(model, MixedKMeans) else {}
    names = (list(map(str, kinds)) or given) if given else source.names
    table = source.table(_matches(names, given, source)).rename_columns(names)
    as_text = [name for name in names if kinds.get(name) in ("nominal", "ordered")]
    table = with_numbers(table, as_text, decimal, source.delimiter)
    if isinstance(model, MixedKMeans):
        return np.asarray(model.predict(table if given else np.asarray(table)))
    typed = infer_types(table, numeric=names, keep_all=True)
    return np.asarray(model.predict(numeric_matrix(typed, "The model")))


def _matches(used: list[str], given: list[str], source: Source) -> list[str]:
    """Match by name, or by position if there are no names and the column counts agree."""
    lacks_names = not source.has_header or all(map(str.isdecimal, given))
    if lacks_names and len(source.names) == len(given) and set(given) != set(source.names):
        in_order = dict(zip(given, source.names, strict=True))
        return [in_order[name] for name in used]
    return [find(name, source.names, "The model") for name in used]
