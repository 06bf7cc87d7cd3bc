"""Profiling the clusters of a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_scalar, column_or_1d

from gpukmeans.functions.profile import wording
from gpukmeans.functions.profile.lines import Line, Members, line_of
from gpukmeans.inputs import tensors
from gpukmeans.inputs.validation import as_weights
from gpukmeans.numerics.types import HostArray
from gpukmeans.tables.columns import Column
from gpukmeans.tables.inference import TypedTable, infer_types


@dataclass(frozen=True, repr=False)
class ClusterProfile:
    """What `profile_clusters` found, which lists its attributes."""

    sizes: list[int]
    descriptions: list[str]
    lines: list[Line]

    @property
    def table(self) -> list[list[str]]:
        return [[wording.title(line), *wording.cells(line)] for line in self.lines]

    def __repr__(self) -> str:
        clusters = enumerate(zip(self.sizes, self.descriptions, strict=True))
        return "\n".join(f"{label} ({size:,} rows): {text}" for label, (size, text) in clusters)


def profile_clusters(
    X: Any, labels: Any, *, n_clusters: int | None = None, sample_weight: Any = None
) -> ClusterProfile:
    """Compare each cluster with all rows, in the columns of a table, the most telling first.

    X need not be what was clustered. It is read as by `infer_types`, or is the result of that.
    Numbers get their mean, or their median if they are strongly skewed. A column of two values gets
    the rate of one, and other categories the share of the most over-represented. Rows whose
    `labels` are -1 do not count. `n_clusters` is one more than the highest label by default.

    The result has for each cluster its `sizes` in rows and its `descriptions`, which printing it
    shows. Its `table` is text: for each column a title, a cell for each cluster and one for all
    rows. Its `lines` hold the figures: the `column`, its `statistic`, the `values`, the
    `categories` that rates and shares refer to, and the `strength`, which is the share of the
    column's variance that lies between the clusters.
    """
    typed = X if isinstance(X, TypedTable) else infer_types(X)
    found = column_or_1d(tensors.to_host(labels))
    if len(found) != typed.n_rows:
        raise ValueError(f"labels has {len(found)} values, but X has {typed.n_rows} rows.")
    if found.dtype.kind not in "iu" or found.min() < -1:
        raise ValueError("labels must be whole numbers from 0 up, or -1 for no cluster.")
    least = int(found.max()) + 1
    count = least if n_clusters is None else n_clusters
    check_scalar(count, "n_clusters", Integral, min_val=least)
    return profile_of(typed.used, typed.values, found, as_weights(sample_weight, len(found)), count)


def profile_of(
    columns: Sequence[Column],
    values: Sequence[HostArray],
    labels: HostArray,
    weights: HostArray | None,
    n_clusters: int,
) -> ClusterProfile:
    labels = labels.astype(np.intp)
    sizes = np.bincount(labels + 1, minlength=n_clusters + 1)[1:]
    counts = labels >= 0 if weights is None else (labels >= 0) & (weights > 0)
    if not counts.any():
        raise ValueError("No row with a positive weight has a cluster.")
    rows = slice(None) if counts.all() else counts
    members = Members(labels[rows], None if weights is None else weights[rows], n_clusters)
    lines = [line_of(c, own[rows], members) for c, own in zip(columns, values, strict=True)]
    lines.sort(key=lambda line: -round(line.strength, 9))  # ties keep the table's order
    shares = (members.totals / members.totals.sum()).tolist()
    return ClusterProfile(sizes.tolist(), wording.descriptions(lines, shares), lines)
