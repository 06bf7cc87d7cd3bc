"""The profile of a fit, where the caller brings none."""

from dataclasses import replace
from typing import Any

import numpy as np

from gpukmeans.estimators.mixed import MixedKMeans
from gpukmeans.functions.profile.clusters import ClusterProfile, profile_of
from gpukmeans.inputs.validation import as_matrix
from gpukmeans.numerics.types import HostArray
from gpukmeans.plot.sample import Sample, assign, column_names
from gpukmeans.tables.columns import Column, NumericColumn
from gpukmeans.tables.inference import infer_types

MAX_COLUMNS = 100  # of a matrix: those in which the centers differ most


def profile_of_table(model: MixedKMeans, X: Any, weights: HostArray | None) -> ClusterProfile:
    """A table is in memory, so all its rows count."""
    labels = assign(model, X)[0]
    return profile_of(model._columns, model._read(X)[1], labels, weights, len(model.cluster_sizes_))


def profile_of_sample(sample: Sample) -> ClusterProfile:
    columns: list[Column]
    if sample.given is not None and (typed := infer_types(sample.given)).used:
        columns, values = typed.used, typed.values
    elif isinstance(sample.model, MixedKMeans):
        columns, values = sample.model._columns, sample.model._read(sample.rows)[1]
    else:
        spreads, names = np.ptp(sample.centers, axis=0), column_names(sample)
        kept = np.sort(np.argsort(-spreads, kind="stable")[:MAX_COLUMNS])
        columns, values = [NumericColumn(names[i]) for i in kept], list(_matrix(sample, kept).T)
    found = profile_of(columns, values, sample.labels, sample.weights, len(sample.centers))
    return replace(found, sizes=sample.sizes.tolist())


def _matrix(sample: Sample, kept: HostArray) -> HostArray:
    """Return the rows as they are, and not the directions that cosine compares."""
    if hasattr(sample.rows, "toarray"):
        return np.asarray(sample.rows[:, sample.columns[kept]].toarray(), np.float64)
    return np.asarray(as_matrix(sample.rows)[:, kept], np.float64)
