"""Help with choosing the number of clusters."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_scalar

from gpukmeans.algorithms.scores.separation import separation_scores
from gpukmeans.estimators.kmeans import KMeans
from gpukmeans.functions.silhouette import checked_sample_size, mean_silhouette, sampler_for
from gpukmeans.inputs.datasets import loaded
from gpukmeans.inputs.sparse import refuse_with_sparse
from gpukmeans.numerics.types import HostArray

COLUMNS = ("k", "inertia", "silhouette", "calinski_harabasz", "davies_bouldin")


@dataclass(frozen=True, repr=False)
class KSelection:
    """What `select_k` found. Printing it shows the table."""

    __module__ = "gpukmeans"
    best_k: int  # of the highest silhouette; the smallest on a tie
    models: dict[int, KMeans]
    table: dict[str, HostArray]  # by column, ready for pandas.DataFrame or polars.DataFrame
    silhouette_rows: int  # the most for any k
    n_rows: int

    @property
    def best_model(self) -> KMeans:
        return self.models[self.best_k]

    @property
    def sampled(self) -> bool:
        """Whether the silhouettes come from a sample of the rows."""
        return self.silhouette_rows < self.n_rows

    def __repr__(self) -> str:
        lines = [f"{'k':>5}" + "".join(f"{name:>19}" for name in COLUMNS[1:])]
        for k, *figures in zip(*self.table.values(), strict=True):
            mark = "  best" if k == self.best_k else ""
            lines.append(f"{k:5}" + "".join(f"{figure:19.6g}" for figure in figures) + mark)
        if self.sampled:
            lines.append(f"Silhouettes are of {self.silhouette_rows:,} of {self.n_rows:,} rows.")
        return "\n".join(lines)


def select_k(
    X: Any,
    ks: Iterable[int] = range(2, 11),
    *,
    sample_weight: Any = None,
    sample_size: int | None = 10_000,
    **parameters: Any,
) -> KSelection:
    """Fit `KMeans(k, **parameters)` for each k, on rows that are checked and loaded once.

    The best k has the highest mean silhouette, under the models' metric. With more rows than
    `sample_size`, it is estimated from a weighted sample of each cluster; None uses every row.
    """
    if isinstance(ks, Integral):
        raise ValueError(f"ks must list the values to try, such as range(2, {ks} + 1); got {ks}.")
    counts = sorted({int(check_scalar(k, "each of ks", Integral, min_val=1)) for k in ks})
    if not counts or counts[-1] < 2:
        raise ValueError(f"ks must hold a value of at least 2; got {counts}.")
    largest = KMeans(counts[-1], **parameters)
    if largest.checkpoint is not None:
        raise ValueError("select_k makes several fits, so it cannot take a checkpoint.")
    job = replace(largest._job(X, n_fits=len(counts)), whole_for="select_k")
    refuse_with_sparse(job.matrix, {"select_k": True})
    n_rows = job.matrix.shape[0]
    size = checked_sample_size(sample_size, n_rows)

    models, lines, n_sampled = {}, [], 0
    with loaded(job, sample_weight, largest.device, largest.n_threads) as source:
        data, sample_of = source.data, sampler_for(source, size, largest.random_state)
        for k in counts:
            model = models[k] = clone(largest).set_params(n_clusters=k)
            data.n_clusters = k
            model._fit_loaded(X, source)
            sample = sample_of(labels := data.backend.to_host(data.labels()))
            silhouette = mean_silhouette(source, labels, sample)
            n_sampled = max(n_sampled, len(sample.rows))
            lines.append((k, model.inertia_, silhouette, *separation_scores(data)))

    table = dict(zip(COLUMNS, map(np.array, zip(*lines, strict=True)), strict=True))
    if np.isnan(table["silhouette"]).all():
        raise ValueError(
            f"No k of {counts} has a silhouette, which takes from 2 to {n_rows - 1} distinct "
            f"clusters among {n_rows} rows."
        )
    return KSelection(counts[np.nanargmax(table["silhouette"])], models, table, n_sampled, n_rows)
