"""Fitting and querying a `KMeans` on rows of which some values are missing.

The rows come filled in, with the coordinates that have missing values and a mask of them. `KMeans`
serves the complete rows on its own device. Partial distances are computed on the CPU.
"""

from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import check_random_state

from gpukmeans.algorithms.callbacks import as_columns
from gpukmeans.algorithms.partial_distances import IncompleteRows, PartialKMeans
from gpukmeans.backends import ops, selection
from gpukmeans.backends.job import Job
from gpukmeans.estimators.kmeans import TYPICAL_PASSES, KMeans
from gpukmeans.functions.kmeans import kmeans_plusplus
from gpukmeans.inputs.validation import as_metric, as_weights
from gpukmeans.numerics.arithmetic import widen
from gpukmeans.numerics.types import HostArray
from gpukmeans.runtime.user_warnings import warn_of_few_clusters

Missing = tuple[HostArray, HostArray]

MIN_RESTART_SHARE = 0.05  # of the rows; with fewer incomplete, the filled-in fit is start enough
MIN_SAMPLE_ROWS, SAMPLE_ROWS_PER_CLUSTER = 20_000, 200


def fit_rows(model: KMeans, matrix: HostArray, missing: Missing, weights: Any) -> None:
    """Fit the model. The fit of the filled-in rows is one start, and others compete with it."""
    if not len(missing[0]):
        model.fit(matrix, sample_weight=weights)
        return
    n_clusters, limits = int(model.n_clusters), (int(model.max_iter), float(model.tol))
    filled = clone(model).set_params(empty_cluster="keep", random_state=model.random_state)
    starts = [filled.fit(matrix, sample_weight=weights).cluster_centers_]
    whole = PartialKMeans(_incomplete(model, matrix, missing, TYPICAL_PASSES), weights)
    if isinstance(model.init, str) and len(whole.data.incomplete) > MIN_RESTART_SHARE * len(matrix):
        rng = check_random_state(model.random_state)
        rows = np.arange(len(matrix)) if weights is None else np.flatnonzero(weights)
        size = max(MIN_SAMPLE_ROWS, SAMPLE_ROWS_PER_CLUSTER * n_clusters)
        rows = np.sort(rng.permutation(rows)[:size])
        X, own = matrix[rows], None if weights is None else weights[rows]
        options = {"sample_weight": own, "random_state": rng, "device": "cpu"}
        for _ in range(int(model.n_init) * (len(rows) >= n_clusters)):
            starts.append(
                kmeans_plusplus(X, n_clusters, metric="minkowski", p=model.p, **options)[0]
            )
        some = _incomplete(model, X, (missing[0], missing[1][rows]), len(starts) * TYPICAL_PASSES)
        runs = [PartialKMeans(some, own).run(widen(np, each), *limits)[0] for each in starts]
        starts = [min(runs, key=lambda run: run.inertia).centers]

    run, final, history = whole.run(widen(np, starts[0]), *limits)
    model.cluster_centers_, model.labels_ = run.centers.astype(matrix.dtype), final.labels
    model.inertia_, model.n_iter_, model.converged_ = float(run.inertia), run.n_iter, run.converged
    model.cluster_sizes_ = np.bincount(final.labels, minlength=n_clusters)
    model.history_, model.device_ = as_columns(history), filled.device_
    if model.empty_cluster == "relocate":
        warn_of_few_clusters(model.cluster_sizes_)


class PartialQuery:
    """Rows against a model's centers. Those that are `is_empty` get label -1 and distance NaN."""

    def __init__(
        self, model: KMeans, matrix: HostArray, missing: Missing | None = None, is_empty: Any = ()
    ) -> None:
        self.model, self.matrix, self.empty = model, matrix, np.flatnonzero(is_empty)
        self.centers = widen(np, model.cluster_centers_)
        self.data = _incomplete(model, matrix, missing, 1) if missing and len(missing[0]) else None

    def labels_and_distances(self) -> tuple[HostArray, HostArray]:
        if self.data is None:
            labels, distances = self.model.assign(self.matrix)
        else:
            labels, powers = self.data.nearest(self.centers)
            distances = self.data.rows.metric.root(np, powers).astype(self.matrix.dtype)
        labels[self.empty], distances[self.empty] = -1, np.nan
        return labels, distances

    def distance_matrix(self) -> HostArray:
        found: HostArray = self.model.transform(self.matrix)
        if data := self.data:
            for label, powers in enumerate(data.distances_to(self.centers)):
                found[data.incomplete, label] = data.rows.metric.root(np, powers)
        found[self.empty] = np.nan
        return found

    def inertia(self, sample_weight: Any) -> float:
        weights = as_weights(sample_weight, len(self.matrix))
        if len(self.empty):
            weights = np.ones(len(self.matrix)) if weights is None else weights
            weights[self.empty] = 0
        if self.data is not None:
            return float(ops.total(self.data.backend, self.data.nearest(self.centers)[1], weights))
        has_weight = weights is None or weights.any()
        return -self.model.score(self.matrix, sample_weight=weights) if has_weight else 0.0


def _incomplete(
    model: KMeans, matrix: HostArray, missing: Missing, n_passes: int
) -> IncompleteRows:
    job = Job(matrix, int(model.n_clusters), n_passes, as_metric(model.metric, model.p))
    backend = selection.cpu_backend(model.n_threads, job)
    return IncompleteRows(backend, job.metric, matrix, *missing)
