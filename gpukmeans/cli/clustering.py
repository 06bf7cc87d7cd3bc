"""Choosing the columns and the estimator that the options mean, and fitting it."""

import sys
from argparse import Namespace
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from gpukmeans.backends import selection
from gpukmeans.backends.protocol import HostArray
from gpukmeans.cli.files.numerals import with_numbers
from gpukmeans.cli.files.source import Source
from gpukmeans.cli.messages import counted
from gpukmeans.data import tallies
from gpukmeans.data.columns import Column, NumericColumn
from gpukmeans.data.kinds import survey
from gpukmeans.data.profiles import Profiles
from gpukmeans.data.tables import as_table
from gpukmeans.data.validation import CLUSTERING_METRICS, as_metric
from gpukmeans.estimators.choosing import KSelection, select_k
from gpukmeans.estimators.kmeans import KMeans
from gpukmeans.estimators.mixed import MixedKMeans

# Restarts matter on small tables. Large ones start from a refined fit of a sample anyway.
MOST_STARTS, ROWS_OF_ALL_STARTS = 10, 1_000_000


@dataclass(frozen=True)
class Choice:
    """What the user said about the columns."""

    used: list[str]
    categorical: list[str]
    numeric: list[str]
    left_out: dict[str, str]


@dataclass(frozen=True)
class Fitted:
    model: KMeans | MixedKMeans
    X: Any  # as the model was given it
    columns: Sequence[Column]
    profiles: Profiles
    selection: KSelection | None
    left_out: dict[Hashable, str] = field(default_factory=dict)


def check_options(options: Namespace) -> None:
    """Refuse what no file could make right, before one is read."""
    if options.p != 2 and options.metric != "minkowski":
        raise ValueError("-p needs --metric minkowski.")
    as_metric(options.metric, options.p, CLUSTERING_METRICS)
    selection.select_backend(options.device, None, selection.Job(np.zeros((1, 1)), 1))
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


def choose_columns(source: Source, options: Namespace, truth: str | None) -> Choice:
    listed = set(source.find_all(options.columns, "--columns") or source.names)
    left_out = {name: "not listed" for name in source.names if name not in listed}
    left_out |= dict.fromkeys(source.find_all(options.ignore, "--ignore"), "ignored")
    left_out |= {} if truth is None else {truth: "truth"}
    used = [name for name in source.names if name not in left_out]
    if not used:
        raise ValueError("--columns, --ignore and --truth leave no column to cluster.")
    numeric = [name for name in source.find_all(options.numeric, "--numeric") if name in used]
    if options.categorical == ["all"] and "all" not in source.names:
        return Choice(used, [name for name in used if name not in numeric], numeric, left_out)
    categorical = source.find_all(options.categorical, "--categorical")
    return Choice(used, [name for name in categorical if name in used], numeric, left_out)


def cluster(source: Source, choice: Choice, options: Namespace) -> Fitted:
    if (n_rows := len(source.rows)) < options.k[-1]:
        raise ValueError(f"The file has {counted(n_rows, 'row')}, too few for -k {options.k[-1]}.")
    shared = {
        "n_init": min(max(ROWS_OF_ALL_STARTS // n_rows, 1), MOST_STARTS),
        "random_state": options.seed,
        "device": options.device,
        "verbose": int(sys.stderr.isatty()),
    }
    if source.is_matrix:
        X = source.rows[:, list(map(int, choice.used))] if choice.left_out else source.rows
        model, tried = _fit_numbers(X, options, shared | {"n_init": "auto"})
        if choice.left_out:
            model.feature_names_in_ = np.array(choice.used, object)
        centers = model.cluster_centers_
        columns = list(map(NumericColumn, choice.used))
        return Fitted(model, X, columns, Profiles(centers, np.full(centers.shape, np.nan)), tried)
    X = with_numbers(
        source.table(choice.used), choice.categorical, options.decimal, source.delimiter
    )
    return (_by_cosine if options.metric == "cosine" else _mixed)(X, choice, options, shared)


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


def _mixed(X: pa.Table, choice: Choice, options: Namespace, shared: dict[str, Any]) -> Fitted:
    model = MixedKMeans(
        options.k[0],
        p=as_metric(options.metric, options.p, CLUSTERING_METRICS).p,
        categorical=choice.categorical,
        numeric=choice.numeric,
        standardize=not options.no_standardize,
        **shared,
    )
    tried = model._select_k(X, options.k) if len(options.k) > 1 else None
    if tried is not None:
        model.set_params(n_clusters=tried.best_k)
    model.fit(X)
    return Fitted(model, X, model._columns, model._profiles, tried, model.columns_left_out_)


def _by_cosine(X: pa.Table, choice: Choice, options: Namespace, shared: dict[str, Any]) -> Fitted:
    """Standardizing would turn the directions, and a constant column is part of them."""
    found = survey(as_table(X), "auto", choice.numeric, None, screen=True)
    constants = [name for name, why in found.left_out.items() if why == "constant"]
    kept = [name for name in constants if pa.types.is_floating(X[name].type)]
    left_out = {name: why for name, why in found.left_out.items() if name not in kept}
    if len(left_out) == X.num_columns:
        raise ValueError(f"The file has no usable column. Left out: {left_out}.")
    found = survey(as_table(X.drop_columns(list(left_out))), "auto", None, None, screen=False)
    matrix = complete_numbers(found.columns, found.values)
    model, tried = _fit_numbers(matrix, options, shared)
    model.feature_names_in_ = np.array([column.name for column in found.columns], object)
    means = Profiles.of(found, model.labels_, model.cluster_sizes_, None, tallies.weighted_mean)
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
