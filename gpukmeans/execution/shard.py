"""The unit of work: some rows on one backend, with a cache of what has been found about them.

A task names the labels that it is about by a `Labeling`, which any shard can evaluate. So a shard's
cache can be evicted to save memory, or lost with a worker, and no bit changes.
"""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpukmeans.backends import ops
from gpukmeans.backends.protocol import UNASSIGNED, Assigner, Backend, ClusterSums, Footprint, Rows
from gpukmeans.numerics.arithmetic import SHORTEST
from gpukmeans.numerics.metrics import EUCLIDEAN, Metric
from gpukmeans.numerics.types import Array, HostArray
from gpukmeans.runtime.futures import Future

Task = Callable[["Shard"], Any]


def new_token() -> int:
    return int.from_bytes(os.urandom(16))


@dataclass
class Labeled:
    labels: Array
    distances: Array | None = None  # computed on demand


@dataclass(frozen=True, eq=False)
class Labeling:
    """Each row's nearest center, found from scratch."""

    centers: Array
    token: int = field(default_factory=new_token, kw_only=True)
    # Labelings of one run resemble each other, so a shard carries bounds and sums between them.
    run: int | None = field(default=None, kw_only=True)

    def evaluate(self, shard: "Shard") -> Labeled:
        backend = shard.backend
        if len(self.centers) == 1:
            return Labeled(backend.xp.zeros(shard.n_rows, np.int32))
        return Labeled(ops.nearest(backend, shard.rows, backend.put(self.centers)))


@dataclass(frozen=True, eq=False)
class Nearest(Labeling):
    """Each row's nearest center, as one step of a run."""

    def evaluate(self, shard: "Shard") -> Labeled:
        return Labeled(shard.assign(shard.backend.put(self.centers), self.run))


class RowWeights(NamedTuple):
    """For cosine, a zero row is at distance 1 from any center, so it gets no weight here."""

    in_cost: Array | None
    in_center: Array | None  # for cosine, weight over length
    n_zero_rows: int = 0
    zero_weight: Fraction = Fraction()


class Shard:
    """`read` returns the rows of `span` whenever they are needed."""

    def __init__(
        self, backend: Backend, read: Callable[[], Array], span: range, weights: Any, metric: Metric
    ) -> None:
        self.backend, self.read, self.metric = backend, read, metric
        self.first, self.n_rows, self.span = span.start, len(span), slice(span.start, span.stop)
        self._given_weights = weights
        self._measured: Rows | None = None
        self._rows: Rows | None = None
        self._fetching: Future[Array] | None = None
        self._row_weights: RowWeights | None = None
        self._weight_range: Rows | None = None
        self._cache: dict[bool, tuple[int, Labeled]] = {}  # the last Nearest, and the last other
        self._behind: tuple[int, Labeled] | None = None  # the Nearest before a prefetched one
        self._assigner: Assigner | None = None
        self._sums: ClusterSums | None = None
        self._minimizer: ops.Minimizer | None = None
        self._assigned: tuple[int, int | None] = (0, None)  # the clusters and the run
        self._summed_run: int | None = None
        self._summed_token = 0  # of the labeling that the sums follow

    # Rows and weights

    @property
    def rows(self) -> Rows:
        """Their range is measured only the first time."""
        if self._rows is not None:
            return self._rows
        fetched = self._fetching.results() if self._fetching else []
        values, self._fetching = fetched.pop() if fetched else self.read(), None
        if self._measured is not None:
            self._rows = replace(self._measured, values=self.backend.put(values))
        else:
            self._rows = ops.load(self.backend, values, self.metric)
            self._measured = replace(self._rows, values=None)
        return self._rows

    @property
    def has_rows(self) -> bool:
        return self._rows is not None

    def read_ahead(self) -> None:
        """Have another thread fetch the rows, until they are used or `stop_reading` is called."""
        if self._rows is None:
            self._fetching = Future(partial(ops.fetch, self.backend, self.read))

    def stop_reading(self) -> None:
        if self._fetching:
            self._fetching.settle()
            self._fetching = None

    @property
    def row_weights(self) -> RowWeights:
        if self._row_weights is None:
            given = self._given_weights
            weights = None if given is None else self.backend.put(given)
            self._row_weights = RowWeights(weights, weights)
            if self.metric.is_angular:
                self._row_weights = self._weigh_directions(weights)
        return self._row_weights

    @property
    def weights(self) -> Array | None:
        return self.row_weights.in_cost

    @property
    def weight_range(self) -> Rows | None:
        """That of the weights with which rows count in their centers."""
        if self._weight_range is None:
            self._weight_range = ops.range_of(self.backend, self.row_weights.in_center)
        return self._weight_range

    @property
    def n_weighted(self) -> int:
        """The rows of positive weight."""
        weights = self.weights if self.row_weights.n_zero_rows else self._given_weights
        return self.n_rows if weights is None else int((weights > 0).sum())

    def weighted(self, values: Array) -> Array:
        return values if self.weights is None else values * self.weights

    def holds(self, rows: HostArray) -> HostArray:
        return (self.first <= rows) & (rows < self.first + self.n_rows)

    # Labels and distances

    def assign(self, centers: Array, run: int | None) -> Array:
        if self._assigner is None or self._assigned[0] != len(centers):
            self._assigner = self.backend.assigner(self.rows, len(centers))
        elif self._assigned[1] != run:
            self._assigner.restart()
        self._assigned = len(centers), run
        return self._assigner.assign(self.rows, centers)

    def prefetch(self, labeling: Labeling) -> None:
        """Find the next labels now. Those that they overwrite stay at hand, in the sums."""
        if self._sums:
            self._labeled(labeling)
            self._behind = self._summed_token, Labeled(self._sums.labels)

    def labels(self, labeling: Labeling) -> Array:
        """The result is read only, and the next labeling of its kind may overwrite it."""
        return self._labeled(labeling).labels

    def release_labels(self, labeling: Labeling) -> Array:
        """Return labels that nothing will overwrite. A copy would cost a GPU one more wait."""
        labels = self.labels(labeling)
        if not self.backend.runs_ahead or not isinstance(labeling, Nearest):
            return labels.copy()
        self._assigner = self._sums = self._behind = None
        self._cache[True] = labeling.token, Labeled(labels)
        return labels

    def distances(self, labeling: Labeling) -> Array:
        """Return each row's distance to the center that its label names. Read only."""
        backend, found = self.backend, self._labeled(labeling)
        if found.distances is None:
            centers = backend.put(labeling.centers)
            found.distances = ops.label_distances(backend, self.rows, centers, found.labels)
        return found.distances

    def cached_distances(self, token: int) -> Array | None:
        """Return those of the last labeling that was no `Nearest`, if it had this token."""
        last, found = self._cache.get(False, (0, Labeled(None)))
        return found.distances if last == token else None

    def score(self, labeling: Labeling) -> ops.Score:
        """Its cost is the weighted sum of the `distances`, which are not kept."""
        backend, found = self.backend, self._labeled(labeling)
        if found.distances is not None:
            return ops.Score(ops.total(backend, found.distances, self.weights))
        centers = backend.put(labeling.centers)
        return ops.score(backend, self.rows, self.weights, centers, found.labels)

    def squared_distances(self, centers: Array, labels: Array) -> Array:
        """Return squared Euclidean distances, whatever the metric."""
        rows = replace(self.rows, metric=EUCLIDEAN)
        return ops.label_distances(self.backend, rows, centers, labels)

    # Centers

    def sums(self, labeling: Labeling) -> ClusterSums:
        """Return each cluster's exact sums. Within a run, only the rows that moved are read."""
        backend, weights, count = self.backend, self.row_weights.in_center, len(labeling.centers)
        self._restore_summed_labels()
        labels, sums, is_first = self.labels(labeling), self._sums, True
        if sums is None or labeling.run is None or len(sums.limbs) != count:
            sums = ops.empty_sums(backend, self.rows, self.weight_range, count)
        elif is_first := labeling.run != self._summed_run:
            sums.limbs.fill(0)
            sums.labels.fill(UNASSIGNED)
        if labeling.run is not None:
            self._sums, self._summed_run, self._summed_token = sums, labeling.run, labeling.token
            if self._behind and self._behind[0] != labeling.token:
                self._behind = None  # its labels are about to be overwritten
        if is_first:
            ops.start_sums(backend, self.rows, weights, labels, sums)
        else:
            backend.reduce(self.rows, weights, labels, sums)
        return sums

    def minimizer(self, labeling: Labeling, dtype: np.dtype[Any]) -> ops.Minimizer:
        """Return what finds centers without kept sums. It needs all rows, so all in one shard."""
        if labeling.run is None or labeling.run != self._summed_run or self._minimizer is None:
            weights, count = self.row_weights.in_center, len(labeling.centers)
            made = ops.minimizer(self.backend, self.rows, weights, count, dtype)
            if labeling.run is None:
                return made
            self._minimizer, self._summed_run = made, labeling.run
        return self._minimizer

    # Memory

    def export(self, result: Any) -> Any:
        """Bring a task's result to the host, to be combined with those of other shards."""
        if isinstance(result, ClusterSums):
            parts = ops.all_to_host(self.backend, result.limbs, result.moved)
            limbs, moved = (part.copy() for part in parts)
            result.moved.fill(0)
            return ClusterSums(limbs, result.first_limb, None, moved)
        is_array = isinstance(result, self.backend.xp.ndarray)
        return self.backend.to_host(result) if is_array else result

    def footprint(self) -> Footprint:
        """Return the bytes that `evict` could keep."""
        state, copy = self._assigner.footprint() if self._assigner else (0, 0)
        assigner_holds_labels = state > 0
        arrays = [*(self._row_weights or ())[:2]]
        if self._sums:
            arrays += [self._sums.limbs, None if self._sums_are_current else self._sums.labels]
        state += sum(array.nbytes for array in arrays if array is not None)
        state += 4 * self.n_rows * (True in self._cache and not assigner_holds_labels)
        if self._rows is not None and self.backend.gpu is not None:
            copy += self._rows.values.nbytes
        return Footprint(state, copy + 20 * self.n_rows)  # with two sets of distances, and labels

    def evict(self, keep_state: bool, keep_copy: bool) -> None:
        """Let go of memory. A GPU keeps the rows with the screening copy; the host rereads them."""
        if not keep_copy or self.backend.gpu is None:
            self._rows = None
            if self._assigner is not None:
                self._assigner.evict(keep_copy)
        if self._sums and self._sums_are_current:  # one array of labels serves until the next pass
            self._sums = replace(self._sums, labels=None)
        if not keep_copy:
            self._cache.pop(False, None)
            if True in self._cache:
                self._cache[True][1].distances = None
        if not keep_state:
            self._cache, self._assigner, self._sums, self._row_weights = {}, None, None, None
            self._measured = self._measured and replace(self._measured, sample=None)

    @property
    def _sums_are_current(self) -> bool:
        return True in self._cache and self._cache[True][0] == self._summed_token

    def _restore_summed_labels(self) -> None:
        """Undo the sharing of `evict`, before the labels that the sums follow are overwritten."""
        if self._sums and self._sums.labels is None:
            self._sums = replace(self._sums, labels=self._cache[True][1].labels.copy())

    def _labeled(self, labeling: Labeling) -> Labeled:
        if self._behind and self._behind[0] == labeling.token:
            return self._behind[1]
        is_nearest = isinstance(labeling, Nearest)
        if is_nearest not in self._cache or self._cache[is_nearest][0] != labeling.token:
            if is_nearest:
                self._restore_summed_labels()
                self._cache.pop(is_nearest, None)  # its labels are about to be overwritten
            self._cache[is_nearest] = labeling.token, labeling.evaluate(self)
        return self._cache[is_nearest][1]

    def _weigh_directions(self, weights: Array | None) -> RowWeights:
        xp = self.backend.xp
        origin = xp.zeros((1, self.rows.values.shape[1]))
        lengths = xp.sqrt(self.squared_distances(origin, xp.zeros(self.n_rows, np.int32)))
        is_zero, zero_weight = lengths < SHORTEST, Fraction()
        if n_zero_rows := int(is_zero.sum()):
            zero_weight = ops.total(self.backend, is_zero.astype(np.float64), weights)
            weights = xp.where(is_zero, 0.0, 1.0 if weights is None else weights)
            lengths[is_zero] = 1.0
        with np.errstate(over="ignore"):
            in_center = (1.0 if weights is None else weights) / lengths
        return RowWeights(weights, in_center, n_zero_rows, zero_weight)


class LocalExecutor:
    """The `Executor` of one shard, whose backend the caller keeps active. Results stay on it."""

    def __init__(self, shard: Shard) -> None:
        self.shard, self.starts = shard, [0]

    def map(self, task: Task, only: Sequence[int] | None = None) -> list[Any]:
        return [task(self.shard)]

    def reduce(self, task: Task, combine: Callable[[Any, Any], Any]) -> Any:
        return task(self.shard)

    def evict(self) -> None:
        """It was planned to fit."""
