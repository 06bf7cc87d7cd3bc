"""Ways to label rows other than by the nearest center, and the costs under a labeling."""

from dataclasses import dataclass, field

import numpy as np

from gpukmeans.backends import ops
from gpukmeans.execution.shard import Labeled, Labeling, Nearest, Shard
from gpukmeans.numerics.types import Array, HostArray


@dataclass(frozen=True, eq=False)
class Moved(Labeling):
    """Another labeling, except for a few rows."""

    base: Labeling
    rows: HostArray
    targets: HostArray

    def evaluate(self, shard: Shard) -> Labeled:
        labels, is_here = shard.labels(self.base).copy(), shard.holds(self.rows)
        if is_here.any():
            rows, targets = self.rows[is_here] - shard.first, self.targets[is_here].astype(np.int32)
            labels[shard.backend.put(rows)] = shard.backend.put(targets)
        return Labeled(labels)


@dataclass(frozen=True, eq=False)
class Given(Labeling):
    """Labels for all rows, from the host."""

    labels: HostArray

    def evaluate(self, shard: Shard) -> Labeled:
        return Labeled(shard.backend.put(self.labels[shard.span].astype(np.int32)))


@dataclass(frozen=True, eq=False)
class Extended(Labeling):
    """The nearest of centers that come in batches: those of `before`, and then `batch`."""

    before: "Extended | None"
    batch: Nearest

    def evaluate(self, shard: Shard) -> Labeled:
        if self.before is None:
            return Labeled(shard.labels(self.batch).copy(), shard.distances(self.batch))
        xp = shard.backend.xp
        labels, closest = shard.labels(self.before), shard.distances(self.before)
        new, new_labels = shard.distances(self.batch), shard.labels(self.batch)
        labels = xp.where(new < closest, new_labels + len(self.before.centers), labels)
        return Labeled(labels, xp.minimum(new, closest))


@dataclass(frozen=True, eq=False)
class OneMore(Labeling):
    """Distances alone, after one more center than the labeling with the token `before` had.

    Its `centers` are a tuple of arrays, so that adding one copies none.
    """

    before: int

    def evaluate(self, shard: Shard) -> Labeled:
        backend, closest = shard.backend, shard.cached_distances(self.before)
        new = self.centers if closest is None else self.centers[-1:]
        centers = backend.put(np.concatenate(new) if len(new) > 1 else new[0])
        labels = Labeling(centers).evaluate(shard).labels
        found = ops.label_distances(backend, shard.rows, centers, labels)
        return Labeled(None, found if closest is None else backend.xp.minimum(closest, found))


@dataclass(frozen=True, eq=False)
class Halves(Labeling):
    """For each row of cluster j in `base`, the nearer of the centers 2j and 2j + 1."""

    base: Labeling

    def evaluate(self, shard: Shard) -> Labeled:
        backend, rows, first = shard.backend, shard.rows, 2 * shard.labels(self.base)
        centers = backend.put(self.centers)
        even, odd = (ops.label_distances(backend, rows, centers[i:], first) for i in (0, 1))
        return Labeled(first + (odd < even))


@dataclass(frozen=True, eq=False)
class Costs:
    """A number for each row: its weight times (its distance + boost), or 0 if it is excluded."""

    labeling: Labeling | None  # None for distances of 0
    boost: float | HostArray = 0.0  # one for all rows, or one for each cluster
    excluded: HostArray = field(default_factory=lambda: np.empty(0, np.int64))

    def evaluate(self, shard: Shard) -> Array:
        xp = shard.backend.xp
        values = xp.zeros(shard.n_rows) if self.labeling is None else shard.distances(self.labeling)
        rows = self.excluded[shard.holds(self.excluded)] - shard.first if len(self.excluded) else ()
        if isinstance(self.boost, np.ndarray):
            assert self.labeling is not None
            values = values + shard.backend.put(self.boost)[shard.labels(self.labeling)]
        elif self.boost or len(rows):
            values = values + self.boost
        values = shard.weighted(values)
        if len(rows):
            values[shard.backend.put(rows)] = 0.0
        return values


WEIGHTS = Costs(None, 1.0)
