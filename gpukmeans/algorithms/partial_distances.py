"""k-means for rows with missing values, on the host (Dixon's partial distances, 1979).

A row is compared with a center on the values that it has, and a center is made of the values that
are there. Both steps lower the same inertia, so this is Lloyd's loop with two other rules.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property
from typing import Any

import numpy as np

from gpukmeans.algorithms.callbacks import Iteration
from gpukmeans.algorithms.lloyd import Clustering, LloydState, lloyd
from gpukmeans.backends import ops
from gpukmeans.backends.protocol import Backend, Rows, Update
from gpukmeans.numerics.metrics import EUCLIDEAN, Metric
from gpukmeans.numerics.types import HostArray

MAX_RELOCATIONS = 8  # after a run's last step


class IncompleteRows:
    """`matrix` has any finite number where `is_missing`, which covers the `columns` of it."""

    def __init__(
        self,
        backend: Backend,
        metric: Metric,
        matrix: HostArray,
        columns: HostArray,
        is_missing: HostArray,
    ) -> None:
        self.backend, self.rows = backend, ops.load(backend, matrix, metric)
        self.columns, self.is_missing = columns, is_missing
        self.incomplete = np.flatnonzero(is_missing.any(axis=1))
        self.work = replace(self.rows, values=matrix[self.incomplete])
        rows, places = np.nonzero(is_missing[self.incomplete])
        self.missing_columns = columns[places]
        self.missing_places = rows * matrix.shape[1] + self.missing_columns

    def distances_to(self, centers: HostArray) -> Iterator[HostArray]:
        """Yield the incomplete rows' distances to each center, whose values fill them in."""
        flat, zeros = self.work.values.reshape(-1), np.zeros(len(self.incomplete), np.int32)
        for center in centers:
            flat[self.missing_places] = center.astype(flat.dtype)[self.missing_columns]
            yield ops.label_distances(self.backend, self.work, center[None], zeros)

    def nearest(self, centers: HostArray) -> tuple[HostArray, HostArray]:
        """Return each row's label and distance."""
        n_rows, count = len(self.is_missing), len(self.incomplete)
        labels, distances = np.empty(n_rows, np.int32), np.empty(n_rows)
        if count < n_rows:
            labels[:] = ops.nearest(self.backend, self.rows, centers)
            distances[:] = ops.label_distances(self.backend, self.rows, centers, labels)
        best, least = np.zeros(count, np.int32), np.full(count, np.inf)
        for label, found in enumerate(self.distances_to(centers) if count else ()):
            best[found < least] = label
            np.minimum(least, found, out=least)
        labels[self.incomplete], distances[self.incomplete] = best, least
        return labels, distances


@dataclass
class PartialAssignment:
    """What `lloyd` asks of an `Assignment`."""

    problem: "PartialKMeans"
    centers: HostArray
    labels: HostArray
    distances: HostArray

    @cached_property
    def inertia(self) -> Fraction:
        return ops.total(self.problem.backend, self.distances, self.problem.weights)

    def variance(self) -> float:
        return self.problem.variance

    def spread(self) -> float:
        mean = float(self.inertia) / self.problem.total_weight
        return mean if self.problem.metric.has_means else math.inf

    def is_empty(self) -> HostArray:
        return np.equal(np.bincount(self.labels, self.problem.weights, len(self.centers)), 0)

    def relocated(self) -> "PartialAssignment":
        """The empty clusters take the farthest rows. Copies of a row are equally far."""
        empty, weights = np.flatnonzero(self.is_empty()), self.problem.weights
        distances = self.distances if weights is None else self.distances * (weights > 0)
        values, firsts = np.unique(distances, return_index=True)
        far, labels = firsts[values > 0][::-1][: len(empty)], self.labels.copy()
        labels[far] = empty[: len(far)]
        return replace(self, labels=labels)


class PartialKMeans:
    """The assignment rule is a call, and the center rule is `best_centers`."""

    def __init__(self, data: IncompleteRows, weights: HostArray | None) -> None:
        self.data, self.weights = data, weights
        self.backend, self.metric, self.dtype = (
            data.backend,
            data.rows.metric,
            data.rows.values.dtype,
        )
        self.total_weight = len(data.is_missing) if weights is None else math.fsum(weights.tolist())
        self._last: PartialAssignment | None = None

    def __call__(self, centers: HostArray) -> Any:
        if self._last is None or centers is not self._last.centers:
            self._last = PartialAssignment(self, centers, *self.data.nearest(centers))
        return self._last

    def prefetch(self, centers: HostArray) -> None:
        """The host does not run ahead."""

    def run(
        self, start: HostArray, max_iter: int, tol: float
    ) -> tuple[Clustering, PartialAssignment, list[Iteration]]:
        history: list[Iteration] = []

        def note(assignment: Any, step: Update, state: LloydState) -> None:
            history.append(Iteration(len(history), math.nan, step.n_moved, step.shift))

        self._rules = [_CenterRule(self, *part, len(start)) for part in self._parts]
        rules: dict[str, Any] = {"max_iter": max_iter, "tol": tol, "relocate": True}
        run = lloyd(self, self.best_centers, LloydState(start), on_iteration=note, **rules)
        for _ in range(MAX_RELOCATIONS):
            if not (run.inertia and self(run.centers).is_empty().any()):
                break
            centers = self.best_centers(self(run.centers).relocated()).centers
            run = replace(run, centers=centers, inertia=self(centers).inertia)
        return run, self(run.centers), history

    def best_centers(self, assignment: PartialAssignment) -> Update:
        """A cluster without any value in a column keeps its center there."""
        old, labels = assignment.centers, assignment.labels
        whole = self._rules[0].update(labels, old)
        centers = whole.centers.copy()
        for column, rule in zip(self.data.columns.tolist(), self._rules[1:], strict=True):
            centers[:, column] = rule.update(labels, old[:, [column]]).centers[:, 0]
        return replace(whole, centers=centers, shift=ops.shift_of(self.backend, centers, old))

    @cached_property
    def variance(self) -> float:
        """That of the filled-in rows, averaged over the columns."""
        rows = replace(self.data.rows, metric=EUCLIDEAN)
        labels, n_features = np.zeros(len(rows.values), np.int32), rows.values.shape[1]
        mean = _CenterRule(self, rows, self.weights, 1).update(labels, np.zeros((1, n_features)))
        cost = ops.score(self.backend, rows, self.weights, mean.centers, labels).cost
        return float(float(cost) / self.total_weight / n_features)

    @cached_property
    def _parts(self) -> list[tuple[Rows, HostArray | None]]:
        """All columns, and then each incomplete one, where a missing value has no weight."""
        data, parts = self.data, [(self.data.rows, self.weights)]
        for column, is_missing in zip(data.columns, data.is_missing.T, strict=True):
            values = ops.load(self.backend, data.rows.values[:, [column]], self.metric)
            parts.append((values, ~is_missing * (1.0 if self.weights is None else self.weights)))
        return parts


class _CenterRule:
    """The best centers of some columns. Only the rows that moved are read again."""

    def __init__(self, problem: PartialKMeans, rows: Rows, weights: Any, n_clusters: int) -> None:
        self.backend, self.dtype = problem.backend, problem.dtype
        self.rows, self.weights = rows, weights
        if rows.metric.has_means:
            span = ops.range_of(self.backend, weights)
            self.sums = ops.empty_sums(self.backend, rows, span, n_clusters)
        else:
            self.minimizer = ops.minimizer(self.backend, rows, weights, n_clusters, self.dtype)

    def update(self, labels: HostArray, centers: HostArray) -> Update:
        if not self.rows.metric.has_means:
            return self.minimizer.update(labels, centers)
        self.backend.reduce(self.rows, self.weights, labels, self.sums)
        return ops.means(self.backend, self.sums, centers, self.dtype, self.rows.metric)
