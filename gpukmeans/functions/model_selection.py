"""Scoring fits of the same rows with different numbers of clusters."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.utils import check_scalar

from gpukmeans.algorithms.scores.separation import separation_scores
from gpukmeans.execution.assignment import Assignment, best_centers
from gpukmeans.execution.dataset import Dataset
from gpukmeans.execution.labelings import Given
from gpukmeans.functions.silhouette import checked_sample_size, mean_silhouette, sampler_for
from gpukmeans.functions.structure import has_structure
from gpukmeans.inputs.datasets import Loaded
from gpukmeans.numerics.types import HostArray

COLUMNS = ("k", "inertia", "silhouette", "calinski_harabasz", "davies_bouldin")
MAX_OUTLIER_SHARE = 0.03
MAX_ROWS_FOR_EVERY_K = 300  # so few show structure only faintly, and are quick to fit


@dataclass(frozen=True, repr=False)
class KSelection:
    """What `select_k` found. Printing it shows the table.

    Attributes
    ----------
    best_k, best_model
        Of the highest mean silhouette; the smallest k on a tie.
    models : dict of the fitted `KMeans` or `MixedKMeans` for each k
    table : dict of arrays, ready for a DataFrame
        "k", "inertia", "silhouette", "calinski_harabasz" and "davies_bouldin". The last two are
        Euclidean whatever the metric. Scores are NaN for one cluster.
    has_structure : bool
        Whether the rows cluster better than reference data that has no clusters; see
        docs/better-clusters.md#is-there-any-structure.
    notes : list of str
        Reasons to doubt `best_k`: no structure, or clusters that are only a few outliers.
    sampled, silhouette_rows, n_rows
        Whether the silhouettes are of samples, the size of the largest, and that of X.
    """

    __module__ = "gpukmeans"
    best_k: int
    models: dict[int, Any]
    table: dict[str, HostArray]
    silhouette_rows: int
    n_rows: int
    has_structure: bool | None = None  # None in an older pickle

    @property
    def best_model(self) -> Any:
        return self.models[self.best_k]

    @property
    def sampled(self) -> bool:
        return self.silhouette_rows < self.n_rows

    @property
    def notes(self) -> list[str]:
        return doubts(self.best_model.cluster_sizes_, self.has_structure)

    def __repr__(self) -> str:
        lines = [f"{'k':>5}" + "".join(f"{name:>19}" for name in COLUMNS[1:])]
        for k, *figures in zip(*self.table.values(), strict=True):
            mark = "  best" if k == self.best_k else ""
            lines.append(f"{k:5}" + "".join(f"{figure:19.6g}" for figure in figures) + mark)
        if self.sampled:
            lines.append(f"Silhouettes are of {self.silhouette_rows:,} of {self.n_rows:,} rows.")
        return "\n".join(lines + self.notes)


def doubts(sizes: HostArray, has_structure: bool | None) -> list[str]:
    """Return the reasons to doubt clusters of these sizes."""
    notes = []
    if has_structure is False:
        notes.append(
            "The rows cluster no better than random ones of the same spread, so any k only "
            "cuts them into arbitrary parts."
        )
    is_tiny = sizes < min(MAX_OUTLIER_SHARE, 1 / (10 * len(sizes))) * sizes.sum()
    if np.count_nonzero(~is_tiny) == 1 and sizes[is_tiny].any():
        notes.append(
            f"k={len(sizes)} only splits off {sizes[is_tiny].sum():,} outlying row(s) from "
            f"the other {sizes.max():,}. Look at those rows, or try a larger k."
        )
    return notes


def checked_ks(ks: Iterable[int]) -> list[int]:
    if isinstance(ks, Integral):
        raise ValueError(f"ks must list the values to try, such as range(2, {ks} + 1); got {ks}.")
    counts = sorted({int(check_scalar(k, "each of ks", Integral, min_val=1)) for k in ks})
    if not counts or counts[-1] < 2:
        raise ValueError(f"ks must hold a value of at least 2; got {counts}.")
    return counts


def assignment_of(data: Dataset, labels: HostArray, n_clusters: int) -> Assignment:
    """Return the rows with these labels, and the best centers for them."""
    anywhere = data.take(np.zeros(n_clusters, np.int64))
    centers = best_centers(Assignment(data, Given(anywhere, labels))).centers
    return Assignment(data, Given(centers, labels))


def compare_ks(
    source: Loaded,
    counts: list[int],
    fit: Callable[[int], tuple[Any, Assignment]],
    sample_size: int | None,
    random_state: Any,
    spans: Sequence[slice] | None = None,
) -> KSelection:
    """`spans` are the columns that encode each variable, if the rows come from a table."""
    data, n_rows = source.data, source.data.n_rows
    sample_of = sampler_for(source, checked_sample_size(sample_size, n_rows), random_state)
    models, lines, n_sampled = {}, [], 0
    for k in counts:
        models[k], assignment = fit(k)
        inertia = float(assignment.inertia)
        sample = sample_of(labels := data.backend.to_host(assignment.labels()))
        silhouette = mean_silhouette(source, labels, sample)
        n_sampled = max(n_sampled, len(sample.rows))
        lines.append((k, inertia, silhouette, *separation_scores(assignment)))

    table = dict(zip(COLUMNS, map(np.array, zip(*lines, strict=True)), strict=True))
    if np.isnan(table["silhouette"]).all():
        raise ValueError(
            f"No k of {counts} has a silhouette, which takes from 2 to {n_rows - 1} distinct "
            f"clusters among {n_rows} rows."
        )
    best_k = counts[np.nanargmax(table["silhouette"])]
    tried = [best_k, *(counts if n_rows <= MAX_ROWS_FOR_EVERY_K else counts[-1:])]
    is_clustered = has_structure(source, list(dict.fromkeys(tried)), spans)
    return KSelection(best_k, models, table, n_sampled, n_rows, is_clustered)
