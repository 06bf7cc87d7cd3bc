"""Many problems of one shape on one backend, each operation serving all of them at once.

Their rows lie end to end, and so do their centers: cluster j of problem i has the label i·k + j.
Sums and distances are then those of one large problem. Only the assignment knows the difference.
"""

import math
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

import numpy as np

from gpukmeans.backends.protocol import Backend, ClusterSums, Rows, Update
from gpukmeans.execution.dataset import Dataset
from gpukmeans.numerics import limbs
from gpukmeans.numerics.arithmetic import output_dtype
from gpukmeans.numerics.types import Array, HostArray


class Stack:
    """`matrices` is [b, n, d], and `weights` [b, n]. Centers come and go on the host."""

    def __init__(
        self, backend: Backend, matrices: Array, weights: HostArray | None, n_clusters: int
    ) -> None:
        self.backend, self.n_clusters = backend, n_clusters
        self.n_problems, self.n_rows, self.n_features = matrices.shape
        self.center_dtype = output_dtype(matrices)
        self.rows = backend.load(matrices.reshape(-1, self.n_features))
        self.weights = None if weights is None else backend.put(weights.ravel())
        self._labels = backend.empty((len(self.rows.values),), np.int32)

    def problems(self) -> list["Problem"]:
        return [Problem(self, index) for index in range(self.n_problems)]

    def alone(self, index: int) -> Dataset:
        """Return one problem as a dataset of its own."""
        own = slice(index * self.n_rows, (index + 1) * self.n_rows)
        weights = None if self.weights is None else self.weights[own]
        return Dataset.whole(self.backend, self.rows.values[own], weights, self.n_clusters)

    def assign(self, centers: HostArray, problems: HostArray) -> None:
        """Label the rows of these problems, which at first must be all."""
        stacked = self.backend.put(centers.copy())
        self.backend.nearest_each(self.rows, stacked, problems, self._labels)
        self.centers = stacked.reshape(-1, self.n_features)
        for stale in "moves", "costs":
            vars(self).pop(stale, None)

    def labels(self) -> Array:
        """Return [b, n] labels, counted from 0 in each problem."""
        firsts = self.backend.put(np.arange(self.n_problems, dtype=np.int32) * self.n_clusters)
        return self._by_problem(self._labels) - firsts[:, None]

    def sizes(self, only_weighted: bool = False) -> HostArray:
        labels = self._labels
        labels = labels[self.weights > 0] if only_weighted and self.weights is not None else labels
        sizes = self.backend.xp.bincount(labels, minlength=len(self.centers))
        return self.backend.to_host(self._by_problem(sizes))

    # Each of these is found for all problems when the first of them asks.

    @cached_property
    def moves(self) -> tuple[HostArray, ...]:
        """By problem and cluster: the mean, its squared shift, and whether there is any weight."""
        backend, sums = self.backend, self._sums
        backend.reduce(self.rows, self.weights, self._labels, sums)
        means = backend.means(sums, self.centers, self.center_dtype, False).centers
        own = backend.xp.arange(len(means), dtype=np.int32)
        shifts = backend.label_distances(replace(self.rows, values=means), self.centers, own)
        is_used = sums.limbs[:, :, self.n_features].any(axis=1)
        return tuple(backend.all_to_host(*map(self._by_problem, (means, shifts, is_used))))

    @cached_property
    def costs(self) -> "Totals":
        return self._totals(self.centers)

    @cached_property
    def variations(self) -> "Totals":
        """The squared distances to each problem's own mean. Known after `moves`."""
        xp, firsts = self.backend.xp, self.centers[:: self.n_clusters].copy()
        pooled = self._by_problem(self._sums.limbs).sum(axis=1)
        sums = replace(self._sums, limbs=pooled, moved=xp.zeros(1, np.int64))
        middles = self.backend.means(sums, firsts, np.dtype(np.float64), False).centers
        return self._totals(middles.repeat(self.n_clusters, axis=0))

    @cached_property
    def _sums(self) -> ClusterSums:
        return self._empty_sums(self.rows)

    def _empty_sums(self, rows: Rows) -> ClusterSums:
        return limbs.empty_sums(self.backend, rows, self.weights, len(self.centers))

    def _totals(self, centers: Array) -> "Totals":
        """Add up by cluster first, so that few rows contend for the same sum."""
        backend = self.backend
        distances = backend.load(backend.label_distances(self.rows, centers, self._labels)[:, None])
        sums = self._empty_sums(distances)
        backend.reduce(distances, self.weights, self._labels, sums)
        return Totals(backend.to_host(self._by_problem(sums.limbs).sum(axis=1)), sums.first_limb)

    def _by_problem(self, array: Array) -> Array:
        return array.reshape(self.n_problems, -1, *array.shape[1:])


@dataclass(frozen=True)
class Totals:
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
    """One problem's share of the answers, as its own `Dataset` would give them."""

    stack: Stack
    index: int

    @property
    def mean_variance(self) -> float:
        return float(self.stack.variations.mean(self.index) / self.stack.n_features)

    def update(self) -> Update:
        means, shifts, is_used = (part[self.index] for part in self.stack.moves)
        n_empty = len(is_used) - int(np.count_nonzero(is_used))
        # Moves are not counted by problem. Where there was none, the means are the centers.
        return Update(means, math.fsum(shifts.tolist()), self.stack.n_rows, n_empty)

    def update_after_relocation(self) -> Update:
        """This is rare, and is done for the one problem alone."""
        stack, data = self.stack, self.stack.alone(self.index)
        data.assign(stack.centers[self.index * stack.n_clusters :][: stack.n_clusters].copy())
        update = data.update_after_relocation()
        return Update(data.to_host(update.centers), update.shift, update.n_moved, update.n_empty)

    def inertia(self) -> Fraction:
        return self.stack.costs.total(self.index)

    def spread(self) -> float:
        return self.stack.costs.mean(self.index)
