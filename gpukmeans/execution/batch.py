"""Many problems of one shape as one dataset, each operation serving all of them at once.

Their rows lie end to end, and so do their centers: cluster j of problem i has the label i·k + j.
Sums and distances are then those of one large problem. Only the assignment knows the difference.
"""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from gpukmeans.backends import ops
from gpukmeans.backends.protocol import Backend, Update
from gpukmeans.execution.assignment import Assignment, NearestCenter, best_centers
from gpukmeans.execution.dataset import Dataset
from gpukmeans.execution.shard import Labeled, Labeling, Shard, new_token
from gpukmeans.numerics import limbs
from gpukmeans.numerics.types import Array, HostArray


class Batch:
    """`matrices` is [b, n, d], and `weights` [b, n]. Centers come and go on the host."""

    def __init__(self, backend: Backend, matrices: Array, weights: HostArray | None) -> None:
        self.n_problems, self.n_rows, n_features = matrices.shape
        flat_weights = None if weights is None else weights.ravel()
        self.data = Dataset.whole(backend, matrices.reshape(-1, n_features), flat_weights)
        self._labels, self._run = backend.empty((self.data.n_rows,), np.int32), new_token()

    def alone(self, index: int) -> Dataset:
        """Return one problem as a dataset of its own."""
        shard, own = self.data.only_shard, slice(index * self.n_rows, (index + 1) * self.n_rows)
        weights = None if shard.weights is None else shard.weights[own]
        return Dataset.whole(shard.backend, shard.rows.values[own], weights)

    def assign(self, centers: HostArray, problems: HostArray) -> "BatchAssignment":
        """Label the rows of these problems anew. At first they must be all."""
        shard = self.data.only_shard
        centers = shard.backend.put(centers.copy())
        ops.nearest_each(shard.backend, shard.rows, centers, problems, self._labels)
        flat = centers.reshape(-1, self.data.n_features)
        return BatchAssignment(self, _Given(flat, self._labels, run=self._run))


@dataclass(frozen=True, eq=False)
class _Given(Labeling):
    labels: Array

    def evaluate(self, shard: Shard) -> Labeled:
        return Labeled(self.labels)


class BatchAssignment(Assignment):
    """Each result is found for all problems when the first of them asks."""

    def __init__(self, batch: Batch, labeling: _Given) -> None:
        super().__init__(batch.data, labeling)
        self.batch, self._labels = batch, labeling.labels
        self.n_clusters = len(self.centers) // batch.n_problems

    def by_problem(self, array: Array) -> Array:
        return array.reshape(self.batch.n_problems, -1, *array.shape[1:])

    def labels(self) -> Array:
        """Return [b, n] labels, counted from 0 in each problem."""
        firsts = np.arange(self.batch.n_problems, dtype=np.int32) * self.n_clusters
        return self.by_problem(self._labels) - self.data.backend.put(firsts)[:, None]

    @cached_property
    def updates(self) -> list[HostArray]:
        """By problem and cluster: the mean, its squared shift, and whether there is any weight."""
        backend, means = self.data.backend, best_centers(self).centers
        rows = replace(self.data.only_shard.rows, values=means)
        own = backend.xp.arange(len(means), dtype=np.int32)
        shifts = ops.label_distances(backend, rows, self.centers, own)
        assert self._sums
        is_used = self._sums.limbs[:, :, self.data.n_features].any(axis=1)
        return ops.all_to_host(backend, *map(self.by_problem, (means, shifts, is_used)))

    @cached_property
    def costs(self) -> "_Totals":
        return self._totals(self.centers)

    @cached_property
    def variations(self) -> "_Totals":
        """The squared distances to each problem's own mean."""
        data, firsts = self.data, self.centers[:: self.n_clusters].copy()
        middles = ops.pooled_means(data.backend, self._sums or self.sums(), firsts, data.metric)
        return self._totals(middles.repeat(self.n_clusters, axis=0))

    def _totals(self, centers: Array) -> "_Totals":
        """Add up by cluster first, so that few rows contend for the same sum."""
        backend, shard = self.data.backend, self.data.only_shard
        distances = ops.load(backend, shard.squared_distances(centers, self._labels)[:, None])
        sums = ops.empty_sums(backend, distances, shard.weight_range, len(centers))
        backend.reduce(distances, shard.weights, self._labels, sums)
        return _Totals(backend.to_host(self.by_problem(sums.limbs).sum(axis=1)), sums.first_limb)


@dataclass(frozen=True)
class _Totals:
    """For each problem, the limbs of the sum of weight · distance, and of the sum of weights."""

    limbs: HostArray
    first_limb: int

    def total(self, index: int, column: int = 0) -> Fraction:
        found = limbs.to_fraction(self.limbs[index, :, column])
        return found * (1 << limbs.LIMB_BITS * self.first_limb)

    def mean(self, index: int) -> float:
        return float(self.total(index)) / float(self.total(index, column=1))


@dataclass(frozen=True)
class Problem:
    """One problem's part of a `BatchAssignment`, which answers as an `Assignment` of it would."""

    whole: BatchAssignment
    index: int
    is_relocated: bool = False

    @property
    def inertia(self) -> Fraction:
        return self.whole.costs.total(self.index)

    def spread(self) -> float:
        return self.whole.costs.mean(self.index)

    def variance(self) -> float:
        return self.whole.variations.mean(self.index) / self.whole.data.n_features

    def relocated(self) -> "Problem":
        return replace(self, is_relocated=True)

    def best_centers(self) -> Update:
        whole = self.whole
        if self.is_relocated:  # this is rare, and is done for the one problem alone
            own = whole.by_problem(whole.centers)[self.index].copy()
            step = best_centers(NearestCenter(whole.batch.alone(self.index))(own).relocated())
            centers = whole.data.backend.to_host(step.centers)
            return Update(centers, step.shift, step.n_moved, step.n_empty)
        means, shifts, is_used = (part[self.index] for part in whole.updates)
        n_empty = len(is_used) - int(np.count_nonzero(is_used))
        # Moves are not counted by problem. Where there was none, the means are the centers.
        return Update(means, math.fsum(shifts.tolist()), whole.batch.n_rows, n_empty)
