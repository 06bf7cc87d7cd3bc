"""Choosing the estimator that the options mean, and fitting it."""

import sys
import warnings
from argparse import Namespace
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gpukmeans import KMeans, MixedKMeans, infer_types, select_k
from gpukmeans.cli.columns import ColumnChoice, ParsedTable, numeric_matrix
from gpukmeans.cli.files.source import Source
from gpukmeans.functions.model_selection import KSelection

# Restarts matter on small tables. Large ones start from a refined fit of a sample anyway.
MAX_STARTS, ROWS_OF_ALL_STARTS = 10, 1_000_000


@dataclass(frozen=True)
class Fitted:
    model: KMeans | MixedKMeans
    X: Any  # as the model takes it
    kinds: dict[str, str]
    centers: dict[str, list[Any]]  # by column, in the file's units
    description: dict[str, list[Any]]  # the columns of the report's table
    selection: KSelection | None
    left_out: dict[Any, str] = field(default_factory=dict)

    def write_report(self, title: str, path: Path) -> None:
        from gpukmeans.plot.report import render_report

        model, selection = self.model, self.selection
        page = render_report(model, self.X, self.description, title=title, selection=selection)
        path.write_text(page, encoding="utf-8", errors="backslashreplace")


def fit(
    source: Source, choice: ColumnChoice, table: ParsedTable | None, options: Namespace
) -> Fitted:
    parameters = {
        "n_init": min(max(ROWS_OF_ALL_STARTS // len(source.rows), 1), MAX_STARTS),
        "random_state": options.seed,
        "device": options.device,
        "verbose": int(sys.stderr.isatty()),
    }
    if table is None:
        return _fit_matrix(source, choice, options, parameters | {"n_init": "auto"})
    if options.metric == "cosine":
        return _fit_cosine(table, options, parameters)
    return _fit_mixed(table, choice, options, parameters)


def _fit_matrix(
    source: Source, choice: ColumnChoice, options: Namespace, parameters: dict[str, Any]
) -> Fitted:
    X = source.rows[:, list(map(int, choice.used))] if choice.left_out else source.rows
    model, selection = _fit_kmeans(X, options, parameters)
    if choice.left_out:
        model.feature_names_in_ = np.array(choice.used, object)
    centers = dict(zip(choice.used, model.cluster_centers_.T.tolist(), strict=True))
    description = {"cluster_size": model.cluster_sizes_.tolist(), **centers}
    return Fitted(model, X, dict.fromkeys(centers, "numeric"), centers, description, selection)


def _fit_mixed(
    table: ParsedTable, choice: ColumnChoice, options: Namespace, parameters: dict[str, Any]
) -> Fitted:
    model = MixedKMeans(
        options.k[0],
        p=1.0 if options.metric == "manhattan" else options.p,
        categorical=choice.categorical,
        numeric=choice.numeric,
        **table.conventions,
        standardize=not options.no_standardize,
        **parameters,
    )
    selection = model.select_k(table.typed, options.k) if len(options.k) > 1 else None
    model = model.fit(table.typed) if selection is None else selection.best_model
    kinds, left_out = model.column_kinds_, model.columns_left_out_
    by_column = zip(choice.used, model.cluster_centers_.T.tolist(), strict=True)
    centers = {name: values for name, values in by_column if name in kinds}
    description = model.describe().to_pydict()
    return Fitted(model, table.X, table.typed.kinds, centers, description, selection, left_out)


def _fit_cosine(table: ParsedTable, options: Namespace, parameters: dict[str, Any]) -> Fitted:
    """Keep the numbers unscaled, and constant columns too, since both affect a row's direction."""
    for ambiguity in table.typed.ambiguities:
        warnings.warn(ambiguity, stacklevel=1)
    left_out = {
        name: reason
        for name, reason in table.typed.left_out.items()
        if reason != "constant" or not pa.types.is_floating(table.X[name].type)
    }
    if len(left_out) == table.X.num_columns:
        raise ValueError(f"The file has no usable column. Left out: {left_out}.")
    typed = infer_types(table.X.drop_columns(list(left_out)), keep_all=True, **table.conventions)
    X = numeric_matrix(typed, "--metric cosine", " Leave it out with --ignore.")
    model, selection = _fit_kmeans(X, options, parameters)
    model.feature_names_in_ = np.array(list(typed.kinds), object)
    model.column_formats_ = typed.formats
    description = typed.describe(model.labels_, model.n_clusters)
    centers = {name: description[name] for name in typed.kinds}
    return Fitted(model, X, typed.kinds, centers, description, selection, left_out)


def _fit_kmeans(
    X: Any, options: Namespace, parameters: dict[str, Any]
) -> tuple[KMeans, KSelection | None]:
    parameters = dict(parameters, metric=options.metric, p=options.p, max_memory=options.max_memory)
    if len(options.k) == 1:
        return KMeans(options.k[0], **parameters).fit(X), None
    selection = select_k(X, options.k, **parameters)
    return selection.best_model, selection
