"""Choosing the estimator that the options mean, and fitting it."""

import sys
from argparse import Namespace
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from gpukmeans.cli.files.source import Source
from gpukmeans.cli.preparing import Choice, Rows, power
from gpukmeans.estimators.kmeans import KMeans
from gpukmeans.estimators.mixed import MixedKMeans, check_survey
from gpukmeans.functions.model_selection import KSelection, select_k
from gpukmeans.numerics.types import HostArray
from gpukmeans.tables import exact_sums
from gpukmeans.tables.columns import Column, NumericColumn
from gpukmeans.tables.frames import as_table
from gpukmeans.tables.inference import Survey, survey
from gpukmeans.tables.preparation import Prepared
from gpukmeans.tables.profiles import Profiles

# Restarts matter on small tables. Large ones start from a refined fit of a sample anyway.
MAX_STARTS, ROWS_OF_ALL_STARTS = 10, 1_000_000


@dataclass(frozen=True)
class Fitted:
    model: KMeans | MixedKMeans
    X: Any  # as the model was given it
    columns: Sequence[Column]
    profiles: Profiles
    selection: KSelection | None
    left_out: dict[Hashable, str] = field(default_factory=dict)
    gaps: dict[Hashable, int] = field(default_factory=dict)

    def write_report(self, title: str, path: Path) -> None:
        from gpukmeans.plot.report import render_report

        profile = self.profiles.as_columns(self.columns, self.model.cluster_sizes_)
        page = render_report(self.model, self.X, profile, title=title, selection=self.selection)
        path.write_text(page, encoding="utf-8", errors="backslashreplace")


def cluster(source: Source, choice: Choice, rows: Rows | None, options: Namespace) -> Fitted:
    shared = {
        "n_init": min(max(ROWS_OF_ALL_STARTS // len(source.rows), 1), MAX_STARTS),
        "random_state": options.seed,
        "device": options.device,
        "verbose": int(sys.stderr.isatty()),
    }
    if rows is None:
        X = source.rows[:, list(map(int, choice.used))] if choice.left_out else source.rows
        model, tried = _fit_numbers(X, options, shared | {"n_init": "auto"})
        if choice.left_out:
            model.feature_names_in_ = np.array(choice.used, object)
        centers = model.cluster_centers_
        columns = list(map(NumericColumn, choice.used))
        return Fitted(model, X, columns, Profiles(centers, np.full(centers.shape, np.nan)), tried)
    if rows.prepared is None:
        return _by_cosine(rows.table, choice, options, shared)
    return _mixed(rows.table, rows.prepared, choice, options, shared)


def complete_numbers(columns: Sequence[Column], values: Sequence[HostArray]) -> HostArray:
    """Return the matrix for a `KMeans`, which takes neither categories nor gaps."""
    for column, numbers in zip(columns, values, strict=True):
        if column.kind != "numeric":
            raise ValueError(
                f"--metric cosine takes only numbers, but column {column.name!r} is "
                f"{column.kind}. Leave it out with --ignore."
            )
        if (is_gap := np.isnan(numbers)).any():
            raise ValueError(
                f"Column {column.name!r} has a gap at row {is_gap.argmax()}. Numbers that are "
                "taken as they are must be complete."
            )
    return np.column_stack(values)


def _mixed(
    X: pa.Table, prepared: Prepared, choice: Choice, options: Namespace, shared: dict[str, Any]
) -> Fitted:
    found = prepared.found
    check_survey(found, len(X))
    model = MixedKMeans(
        options.k[0],
        p=power(options),
        categorical=choice.categorical,
        numeric=choice.numeric,
        standardize=not options.no_standardize,
        **shared,
    )
    tried = model._select_k(prepared, options.k) if len(options.k) > 1 else None
    if tried is not None:
        model.set_params(n_clusters=tried.best_k)
    model._fit_prepared(prepared)
    return Fitted(model, X, found.columns, model._profiles, tried, found.left_out, _gaps(found))


def _gaps(found: Survey) -> dict[Hashable, int]:
    """Count those among numbers, which the fit filled in. Among categories a gap is one of them."""
    counts = {
        column.name: int(np.count_nonzero(np.isnan(values)))
        for column, values in zip(found.columns, found.values, strict=True)
        if column.kind != "nominal"
    }
    return {name: count for name, count in counts.items() if count}


def _by_cosine(X: pa.Table, choice: Choice, options: Namespace, shared: dict[str, Any]) -> Fitted:
    """Standardizing would turn the directions, and a constant column is part of them."""
    found = survey(as_table(X), "auto", choice.numeric, None, screen=True)
    found.warn()
    constants = [name for name, why in found.left_out.items() if why == "constant"]
    kept = [name for name in constants if pa.types.is_floating(X[name].type)]
    left_out = {name: why for name, why in found.left_out.items() if name not in kept}
    if len(left_out) == X.num_columns:
        raise ValueError(f"The file has no usable column. Left out: {left_out}.")
    found = survey(as_table(X.drop_columns(list(left_out))), "auto", None, None, screen=False)
    matrix = complete_numbers(found.columns, found.values)
    model, tried = _fit_numbers(matrix, options, shared)
    model.feature_names_in_ = np.array([column.name for column in found.columns], object)
    means = Profiles.of(found, model.labels_, model.cluster_sizes_, None, exact_sums.weighted_mean)
    return Fitted(model, matrix, found.columns, means, tried, left_out)


def _fit_numbers(
    X: Any, options: Namespace, shared: dict[str, Any]
) -> tuple[KMeans, KSelection | None]:
    parameters = shared | {
        "metric": options.metric,
        "p": options.p,
        "max_memory": options.max_memory,
    }
    if len(options.k) == 1:
        return KMeans(options.k[0], **parameters).fit(X), None
    tried = select_k(X, options.k, **parameters)
    return tried.best_model, tried
