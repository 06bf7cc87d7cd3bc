"""The profile that the summary and the report show."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from gpukmeans import infer_types, profile_clusters
from gpukmeans.cli.columns import ParsedColumns
from gpukmeans.cli.fitting import Fitted
from gpukmeans.functions.profile.clusters import ClusterProfile
from gpukmeans.numerics.types import HostArray
from gpukmeans.tables.inference import TypedTable

# A matrix may be larger than memory, so only a part of a large one is profiled.
MAX_COLUMNS, MAX_VALUES, MIN_CLUSTER_ROWS = 60, 2_000_000, 20


def of_fit(fitted: Fitted, parsed: ParsedColumns) -> tuple[ClusterProfile, list[str]]:
    """Return the profile, and a note if its figures are estimates."""
    labels, sizes, weights = fitted.model.labels_, fitted.model.cluster_sizes_, parsed.weights
    rows: Any = slice(None)
    notes = []
    if parsed.table is not None:
        typed = parsed.table.typed
    else:
        if fitted.X.size > MAX_VALUES:
            rows, weights = _sample(labels, sizes, weights, MAX_VALUES // fitted.X.shape[1])
            notes.append(f"The profile is of {len(rows):,} sampled rows; --centers are of all.")
        typed = _telling_columns(fitted, rows)
    pairs = [
        (column, values)
        for column, values in zip(typed.used, typed.values, strict=True)
        if column.name in fitted.kinds
    ]
    if extra := parsed.described:
        pairs += zip(extra.used, (values[rows] for values in extra.values), strict=True)
    typed = replace(typed, used=[pair[0] for pair in pairs], values=[pair[1] for pair in pairs])
    profile = profile_clusters(typed, labels[rows], n_clusters=len(sizes), sample_weight=weights)
    return replace(profile, sizes=sizes.tolist()), notes


def _sample(
    labels: HostArray, sizes: HostArray, weights: HostArray | None, count: int
) -> tuple[HostArray, HostArray]:
    """Return about equally many rows of each cluster, and how much each stands for."""
    chances = np.minimum(max(count / len(sizes), MIN_CLUSTER_ROWS) / np.maximum(sizes, 1), 1)
    draws = np.random.default_rng(0).random(len(labels), np.float32)
    rows = np.flatnonzero(draws < chances.astype(np.float32)[labels])
    return rows, (1 if weights is None else weights[rows]) / chances[labels[rows]]


def _telling_columns(fitted: Fitted, rows: Any) -> TypedTable:
    """Keep the columns of a matrix in which the centers differ most."""
    spreads = np.ptp(fitted.model.cluster_centers_, axis=0)
    kept, names = np.sort(np.argsort(-spreads, kind="stable")[:MAX_COLUMNS]), list(fitted.kinds)
    values = fitted.X[rows]
    table = pa.table({names[index]: values[:, index].astype(np.float64) for index in kept})
    return infer_types(table, numeric=table.column_names, keep_all=True)
