"""The unit of work: some rows on one backend, with a cache of what has been found about them."""

from collections.abc import Callable
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpukmeans.backends.protocol import (
    UNASSIGNED,
    Assigner,
    Backend,
    ClusterSums,
    Footprint,
    Minimizers,
    Rows,
    Score,
)
from gpukmeans.execution.labelings import Found, Labeling, Nearest
from gpukmeans.numerics.arithmetic import SHORTEST
from gpukmeans.numerics.limbs import empty_sums
from gpukmeans.numerics.metrics import EUCLIDEAN, Metric
from gpukmeans.numerics.types import Array, HostArray
from gpukmeans.runtime.futures import Future


class Weighing(NamedTuple):
    """For cosine, a zero row is at distance 1 from any center. It has no say, so no weight."""

    weights: Array | None
    shares: Array | None  # of a row in its center: for cosine, weight over length
    n_zero_rows: int = 0
    zero_weight: Fraction = Fraction()


class Shard:
    """`read` returns the rows, which are those from `first` on, whenever they are needed."""

    def __init__(
        self,
        backend: Backend,
        read: Callable[[], Array],
        span: range,
        weights: Array | None,
        metric: Metric,
    ) -> None:
        self.backend, self.read, self.metric = backend, read, metric
        self.first, self.n_rows = span.start, len(span)
        self._given_weights = weights
        self._measured: Rows | None = None
        self._rows: Rows | None = None
        self._fetching: Future[Array] | None = None
        self._weighing: Weighing | None = None
        self._share_range: Rows | None = None
        self._found: dict[bool, tuple[int, Found]] = {}  # the last Nearest, and the last other
        self._behind: tuple[int, Found] | None = None  # the Nearest before a prefetched one
        self._assigner: Assigner | None = None
        self._sums: ClusterSums | None = None
        self._minimizers: Minimizers | None = None
        self._assigned: tuple[int, int | None] = (0, None)  # the clusters and the run
        self._summed_run: int | None = None
        self._summed_token = 0  # of the labeling that the sums follow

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
            self._rows = self.backend.load(values, self.metric)
            self._measured = replace(self._rows, values=None)
        return self._rows

    def read_ahead(self) -> None:
        """Have another thread fetch the rows, until they are used or `stop_reading` is called."""
        if self._rows is None:
            self._fetching = Future(partial(self.backend.fetch, self.read))

    def stop_reading(self) -> None:
        if self._fetching:
            self._fetching.settle()
            self._fetching = None

    @property
    def has_rows(self) -> bool:
        return self._rows is not None

    @property
    def weighing(self) -> Weighing:
        if self._weighing is None:
            given = self._given_weights
            weights = None if given is None else self.backend.put(given)
            is_angular = self.metric.is_angular
            self._weighing = (
                self._weigh_directions(weights) if is_angular else Weighing(weights, weights)
            )
        return self._weighing

    @property
    def weights(self) -> Array | None:
        return self.weighing.weights

    @property
    def share_range(self) -> Rows | None:
        """The largest and smallest of the shares, if there are any."""
        if self._share_range is None and (shares := self.weighing.shares) is not None:
            self._share_range = replace(self.backend.load(shares[:, None]), values=None)
        return self._share_range

    @property
    def n_weighted(self) -> int:
        """The rows of positive weight."""
        weights = self.weights if self.weighing.n_zero_rows else self._given_weights
        return self.n_rows if weights is None else int((weights > 0).sum())

    def weighted(self, values: Array) -> Array:
        return values if self.weights is None else values * self.weights

    def holds(self, rows: HostArray) -> HostArray:
        return (self.first <= rows) & (rows < self.first + self.n_rows)

    def labels(self, labeling: Labeling) -> Array:
        """The result is read only, and the next labeling of its kind may overwrite it."""
        return self._find(labeling).labels

    def release_labels(self, labeling: Labeling) -> Array:
        """Return labels that nothing will overwrite. A copy would cost a GPU one more wait."""
        labels = self.labels(labeling)
        if not self.backend.runs_ahead or not isinstance(labeling, Nearest):
            return labels.copy()
        self._assigner = self._sums = self._behind = None
        self._found[True] = labeling.token, Found(labels)
        return labels

    def prefetch(self, labeling: Nearest) -> None:
        """Find the next labels now. Those that they overwrite stay at hand, in the sums."""
        assert self._sums
        token = self._summed_token
        self._find(labeling)
        self._behind = token, Found(self._sums.labels)

    def distances(self, labeling: Labeling) -> Array:
        """Return each row's distance to the center that its label names. Read only."""
        found = self._find(labeling)
        if found.distances is None:
            centers = self.backend.put(labeling.centers)
            found.distances = self.backend.label_distances(self.rows, centers, found.labels)
        return found.distances

    def score(self, labeling: Labeling) -> Score:
        """Its cost is the weighted sum of the `distances`, which are not kept."""
        backend, found = self.backend, self._find(labeling)
        if found.distances is not None:
            return Score(backend.total(found.distances, self.weights))
        return backend.score(self.rows, self.weights, backend.put(labeling.centers), found.labels)

    def squared_distances(self, centers: Array, labels: Array) -> Array:
        """Return squared Euclidean distances, whatever the metric."""
        return self.backend.label_distances(replace(self.rows, metric=EUCLIDEAN), centers, labels)

    def assign(self, centers: Array, run: int | None) -> Array:
        if self._assigner is None or self._assigned[0] != len(centers):
            self._assigner = self.backend.assigner(self.rows, len(centers))
        elif self._assigned[1] != run:
            self._assigner.restart()
        self._assigned = len(centers), run
        return self._assigner.assign(self.rows, centers)

    def sums(self, labeling: Labeling) -> ClusterSums:
        """Return each cluster's exact sums. Within a run, only the rows that moved are read."""
        backend, shares, count = self.backend, self.weighing.shares, len(labeling.centers)
        self._restore_summed_labels()
        labels, sums, add = self.labels(labeling), self._sums, backend.start_sums
        if sums is None or labeling.run is None or len(sums.limbs) != count:
            sums = empty_sums(backend, self.rows, shares, count, self.share_range)
        elif labeling.run != self._summed_run:
            sums.limbs.fill(0)
            sums.labels.fill(UNASSIGNED)
        else:
            add = backend.reduce
        if labeling.run is not None:
            self._sums, self._summed_run, self._summed_token = sums, labeling.run, labeling.token
            if self._behind and self._behind[0] != labeling.token:
                self._behind = None  # its labels are about to be overwritten
        add(self.rows, shares, labels, sums)
        return sums

    def minimizers(self, labeling: Labeling, dtype: np.dtype[Any]) -> Minimizers:
        """Return what finds centers without kept sums. It needs all rows, so all in one shard."""
        if labeling.run is None or labeling.run != self._summed_run or self._minimizers is None:
            shares = self.weighing.shares
            made = self.backend.minimizers(self.rows, shares, len(labeling.centers), dtype)
            if labeling.run is None:
                return made
            self._minimizers, self._summed_run = made, labeling.run
        return self._minimizers

    def footprint(self) -> Footprint:
        """Return the bytes that `rest` would keep."""
        state, copy = self._assigner.footprint() if self._assigner else (0, 0)
        assigner_holds_labels = state > 0
        arrays = [*(self._weighing or ())[:2]]
        if self._sums:
            arrays += [self._sums.limbs, None if self._sums_are_current else self._sums.labels]
        state += sum(array.nbytes for array in arrays if array is not None)
        state += 4 * self.n_rows * (True in self._found and not assigner_holds_labels)
        if self._rows is not None and self.backend.device != "cpu":
            copy += self._rows.values.nbytes
        return Footprint(state, copy + 20 * self.n_rows)  # with two sets of distances, and labels

    def rest(self, keep_state: bool, keep_copy: bool) -> None:
        """Let go of memory. A GPU keeps the rows with the screening copy; the host rereads them."""
        if not keep_copy or self.backend.device == "cpu":
            self._rows = None
            if self._assigner is not None:
                self._assigner.rest(keep_copy)
        if self._sums and self._sums_are_current:  # one array of labels serves until the next pass
            self._sums = replace(self._sums, labels=None)
        if not keep_copy:
            self._found.pop(False, None)
            if True in self._found:
                self._found[True][1].distances = None
        if not keep_state:
            self._found, self._assigner, self._sums, self._weighing = {}, None, None, None

    @property
    def _sums_are_current(self) -> bool:
        return True in self._found and self._found[True][0] == self._summed_token

    def _restore_summed_labels(self) -> None:
        """Undo the sharing of `rest`, before the labels that the sums follow are overwritten."""
        if self._sums and self._sums.labels is None:
            self._sums = replace(self._sums, labels=self._found[True][1].labels.copy())

    def _find(self, labeling: Labeling) -> Found:
        if self._behind and self._behind[0] == labeling.token:
            return self._behind[1]
        is_nearest = isinstance(labeling, Nearest)
        if is_nearest not in self._found or self._found[is_nearest][0] != labeling.token:
            if is_nearest:
                self._restore_summed_labels()
                self._found.pop(is_nearest, None)  # its labels are about to be overwritten
            self._found[is_nearest] = labeling.token, labeling.evaluate(self)
        return self._found[is_nearest][1]

    def _weigh_directions(self, weights: Array | None) -> Weighing:
        xp = self.backend.xp
        origin = xp.zeros((1, self.rows.values.shape[1]))
        lengths = xp.sqrt(self.squared_distances(origin, xp.zeros(self.n_rows, np.int32)))
        is_zero, zero_weight = lengths < SHORTEST, Fraction()
        if n_zero_rows := int(is_zero.sum()):
            zero_weight = self.backend.total(is_zero.astype(np.float64), weights)
            weights = xp.where(is_zero, 0.0, 1.0 if weights is None else weights)
            lengths[is_zero] = 1.0
        with np.errstate(over="ignore"):
            shares = (1.0 if weights is None else weights) / lengths
        return Weighing(weights, shares, n_zero_rows, zero_weight)
