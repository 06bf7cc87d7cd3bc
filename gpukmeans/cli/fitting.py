"""Choosing the estimator that the options mean, and fitting it."""

import sys
import warnings
from argparse import Namespace
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from gpukmeans import KMeans, KSelection, MixedKMeans, infer_types
from gpukmeans.cli.columns import ColumnChoice, ParsedColumns, ParsedTable, numeric_matrix
from gpukmeans.cli.files.source import Source
from gpukmeans.cli.model_selection import fit_best
from gpukmeans.numerics.types import HostArray
from gpukmeans.runtime.errors import DriftWarning

# Restarts matter on small tables. Large ones start from a refined fit of a sample anyway.
MAX_STARTS, ROWS_OF_ALL_STARTS = 10, 1_000_000
MAX_SCORED_VALUES = 1 << 28  # scores need all rows in memory, which a single k does not


@dataclass(frozen=True)
class Fitted:
    model: KMeans | MixedKMeans
    X: Any  # as the model takes it
    kinds: dict[str, str]
    centers: dict[str, list[Any]]  # by column, in the file's units
    selection: KSelection | None
    left_out: dict[Any, str] = field(default_factory=dict)

    def distances(self) -> HostArray:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DriftWarning)  # of rows that have no weight
            return np.asarray(self.model.assign(self.X)[1])

    def centers_table(self) -> pa.Table:
        """Return each cluster's number, its size and its center."""
        model = self.model
        if isinstance(model, MixedKMeans):
            table = model.describe()
            return table.select([*table.column_names[:2], *self.kinds])
        names = [name + "_" * (name in self.kinds) for name in ("cluster", "cluster_size")]
        columns = np.arange(model.n_clusters), model.cluster_sizes_, *model.cluster_centers_.T
        return pa.table(list(columns), [*names, *self.kinds])


def fit(source: Source, choice: ColumnChoice, parsed: ParsedColumns, options: Namespace) -> Fitted:
    parameters = {
        "n_init": min(max(ROWS_OF_ALL_STARTS // len(source.rows), 1), MAX_STARTS),
        "random_state": options.seed,
        "device": options.device,
        "verbose": int(sys.stderr.isatty()),
    }
    table, weights = parsed.table, parsed.weights
    if table is None:
        return _fit_matrix(source, choice, weights, options, parameters | {"n_init": "auto"})
    if options.metric == "cosine":
        return _fit_cosine(table, weights, options, parameters)
    return _fit_mixed(table, choice, weights, options, parameters)


def _fit_matrix(
    source: Source,
    choice: ColumnChoice,
    weights: HostArray | None,
    options: Namespace,
    parameters: dict[str, Any],
) -> Fitted:
    X = source.rows[:, list(map(int, choice.used))] if choice.left_out else source.rows
    model, selection = _fit_kmeans(X, weights, options, parameters)
    if choice.left_out:
        model.feature_names_in_ = np.array(choice.used, object)
    centers = dict(zip(choice.used, model.cluster_centers_.T.tolist(), strict=True))
    return Fitted(model, X, dict.fromkeys(centers, "numeric"), centers, selection)


def _fit_mixed(
    table: ParsedTable,
    choice: ColumnChoice,
    weights: HostArray | None,
    options: Namespace,
    parameters: dict[str, Any],
) -> Fitted:
    for name in choice.weights:
        if reason := table.typed.left_out.get(name):
            raise ValueError(f"--weight names the column {name!r}, which is left out ({reason}).")
    template = MixedKMeans(
        options.k[0],
        p=1.0 if options.metric == "manhattan" else options.p,
        categorical=choice.categorical,
        numeric=choice.numeric,
        **table.conventions,
        standardize=not options.no_standardize,
        compress_skew=not options.no_compress_skew,
        column_weights=choice.weights or None,
        **parameters,
    )
    wants_scores = options.report is not None
    model, selection = fit_best(
        template, table.typed, len(table.X), options.k, weights, wants_scores
    )
    kinds, left_out = model.column_kinds_, model.columns_left_out_
    by_column = zip(choice.used, model.cluster_centers_.T.tolist(), strict=True)
    centers = {name: values for name, values in by_column if name in kinds}
    return Fitted(model, table.X, kinds, centers, selection, left_out)


def _fit_cosine(
    table: ParsedTable, weights: HostArray | None, options: Namespace, parameters: dict[str, Any]
) -> Fitted:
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
    model, selection = _fit_kmeans(X, weights, options, parameters)
    model.feature_names_in_ = np.array(list(typed.kinds), object)
    model.column_formats_ = typed.formats
    description = typed.describe(model.labels_, model.n_clusters, weights)
    centers = {name: description[name] for name in typed.kinds}
    return Fitted(model, X, typed.kinds, centers, selection, left_out)


def _fit_kmeans(
    X: Any, weights: HostArray | None, options: Namespace, parameters: dict[str, Any]
) -> tuple[KMeans, KSelection | None]:
    parameters = dict(parameters, metric=options.metric, p=options.p, max_memory=options.max_memory)
    is_affordable = not options.max_memory and X.size <= MAX_SCORED_VALUES
    wants_scores = options.report is not None and is_affordable
    return fit_best(KMeans(options.k[0], **parameters), X, len(X), options.k, weights, wants_scores)
