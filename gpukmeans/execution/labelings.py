"""Ways to label rows, as small descriptions that any shard can evaluate.

All that a shard keeps is a cache of their results. So it can be dropped to save memory, or lost
with a worker, and no bit changes.
"""

import os
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from gpukmeans.numerics.types import Array, HostArray

if TYPE_CHECKING:
    from gpukmeans.execution.shard import Shard


def new_token() -> int:
    return int.from_bytes(os.urandom(16))


@dataclass
class Found:
    labels: Array
    distances: Array | None = None  # computed on demand


@dataclass(frozen=True, eq=False)
class Labeling:
    """Each row's nearest center, found from scratch."""

    centers: Array
    token: int = field(default_factory=new_token, kw_only=True)
    # Labelings of one run resemble each other, so a shard carries bounds and sums between them.
    run: int | None = field(default=None, kw_only=True)

    def evaluate(self, shard: "Shard") -> Found:
        if len(self.centers) == 1:
            return Found(shard.backend.xp.zeros(shard.n_rows, np.int32))
        return Found(shard.backend.nearest(shard.rows, shard.backend.put(self.centers)))


@dataclass(frozen=True, eq=False)
class Nearest(Labeling):
    """Each row's nearest center, as one step of a run."""

    def evaluate(self, shard: "Shard") -> Found:
        return Found(shard.assign(shard.backend.put(self.centers), self.run))


@dataclass(frozen=True, eq=False)
class Moved(Labeling):
    """Another labeling, except for a few rows."""

    base: Labeling
    rows: HostArray
    targets: HostArray

    def evaluate(self, shard: "Shard") -> Found:
        labels, is_here = shard.labels(self.base).copy(), shard.holds(self.rows)
        if is_here.any():
            put = shard.backend.put
            labels[put(self.rows[is_here] - shard.first)] = put(
                self.targets[is_here].astype(np.int32)
            )
        return Found(labels)


@dataclass(frozen=True, eq=False)
class Cells(Labeling):
    """The nearest of centers that come in batches: those of `before`, and then `batch`."""

    before: "Cells | None"
    batch: Nearest

    def evaluate(self, shard: "Shard") -> Found:
        if self.before is None:
            return Found(shard.labels(self.batch).copy(), shard.distances(self.batch))
        xp = shard.backend.xp
        labels, closest = shard.labels(self.before), shard.distances(self.before)
        new = shard.distances(self.batch)
        labels = xp.where(
            new < closest, shard.labels(self.batch) + len(self.before.centers), labels
        )
        return Found(labels, xp.minimum(new, closest))


@dataclass(frozen=True, eq=False)
class Sides(Labeling):
    """For each row of cluster j in `base`, the nearer of the centers 2j and 2j + 1."""

    base: Labeling

    def evaluate(self, shard: "Shard") -> Found:
        backend, first = shard.backend, 2 * shard.labels(self.base)
        centers = backend.put(self.centers)
        to_first, to_second = (
            backend.label_distances(shard.rows, centers[i:], first) for i in (0, 1)
        )
        return Found(first + (to_second < to_first))


@dataclass(frozen=True, eq=False)
class Shares:
    """A number for each row: its weight times (its distance + boost), or 0 if it is excluded."""

    labeling: Labeling | None  # None for distances of 0
    boost: float | HostArray = 0.0  # one for all rows, or one for each cluster
    excluded: HostArray = field(default_factory=lambda: np.empty(0, np.int64))

    def evaluate(self, shard: "Shard") -> Array:
        xp = shard.backend.xp
        values = xp.zeros(shard.n_rows) if self.labeling is None else shard.distances(self.labeling)
        rows = self.excluded[shard.holds(self.excluded)] - shard.first
        if isinstance(self.boost, np.ndarray):
            assert self.labeling is not None
            values = values + shard.backend.put(self.boost)[shard.labels(self.labeling)]
        elif self.boost or len(rows):
            values = values + self.boost
        values = shard.weighted(values)
        if len(rows):
            values[shard.backend.put(rows)] = 0.0
        return values
