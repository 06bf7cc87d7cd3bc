"""Running a task on all the shards of a dataset, wherever they are."""

import threading
from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any, Protocol

from gpukmeans.backends.protocol import Footprint
from gpukmeans.execution.shard import Shard, Task
from gpukmeans.numerics.types import Array
from gpukmeans.runtime import threads


class Executor(Protocol):
    """Results arrive on the dataset's backend. `shard.py` has the executor of one shard."""

    starts: list[int]  # each shard's first row, rising from 0

    @property
    def shard(self) -> Shard | None: ...  # the one that has all rows, if there is one

    def map(self, task: Task, only: Sequence[int] | None = None) -> list[Any]:
        """Return the results of all shards, or of those that start at these rows, in order."""

    def reduce(self, task: Task, combine: Callable[[Any, Any], Any]) -> Any:
        """Combine the results in any order, without holding all of them."""

    def evict(self) -> None:
        """Free what the shards keep, if memory is short."""


def collect(executor: Executor, task: Task, n_rows: int, xp: Any) -> list[Array]:
    """Join the arrays that a task returns for its rows. The shards must be in this process."""
    joined: list[Array] = []
    lock = threading.Lock()

    def write(shard: Shard) -> None:
        parts = [part if xp is shard.backend.xp else shard.export(part) for part in task(shard)]
        if shard.n_rows == n_rows:
            return joined.extend(parts)
        with lock:
            joined[:] = joined or [xp.empty((n_rows, *p.shape[1:]), p.dtype) for p in parts]
        for whole, part in zip(joined, parts, strict=True):
            whole[shard.span] = part

    executor.map(write)
    return joined


class Stream:
    """Shards that run one after another on one backend, and keep what `spare_bytes` allows.

    Bounds and sums spare most work for their size, so those of all rows come before any copy.
    """

    def __init__(self, shards: list[Shard], spare_bytes: int, reads_ahead: bool) -> None:
        self.shards, self.spare_bytes, self.reads_ahead = shards, spare_bytes, reads_ahead
        self.n_rows = sum(shard.n_rows for shard in shards)
        self.kept = dict.fromkeys(shards, Footprint(0, 0))
        self.total = Footprint(0, 0)

    def results(self, task: Task, only: Sequence[int] | None) -> Iterator[Any]:
        wanted = None if only is None else set(only)
        shards = [shard for shard in self.shards if wanted is None or shard.first in wanted]
        needs_rows = True  # as far as the last shard without them has shown
        try:
            for shard, following in pairwise([*shards, None]):
                assert shard is not None
                if following and self.reads_ahead and needs_rows:
                    following.read_ahead()
                with shard.backend.active():
                    had_rows, result = shard.has_rows, shard.export(task(shard))
                needs_rows = needs_rows if had_rows else shard.has_rows
                self._keep_what_fits(shard)
                shard.stop_reading()
                yield result
        finally:
            for shard in shards:  # their file may be about to close
                shard.stop_reading()

    def evict(self) -> None:
        for shard in self.shards:
            shard.evict(keep_state=False, keep_copy=False)
        self.kept, self.total = dict.fromkeys(self.shards, Footprint(0, 0)), Footprint(0, 0)

    def _keep_what_fits(self, shard: Shard) -> None:
        (state, copy), before = shard.footprint(), self.kept[shard]
        states, copies = self.total.state - before.state, self.total.copy - before.copy
        keep_state = states + copies + state <= self.spare_bytes
        all_states = max(state * self.n_rows // shard.n_rows, states + state)
        # Until a shard has some state, the room that all will need for theirs is unknown.
        has_room = all_states + copies + copy <= self.spare_bytes
        keep_copy = keep_state and has_room and (state > 0 or len(self.shards) == 1)
        shard.evict(keep_state, keep_copy)
        kept = self.kept[shard] = Footprint(state * keep_state, copy * keep_copy)
        self.total = Footprint(states + kept.state, copies + kept.copy)


class StreamedExecutor:
    """One stream for each device, each on a thread of its own."""

    shard = None

    def __init__(self, streams: list[Stream]) -> None:
        self.streams = streams
        self.starts = [shard.first for stream in streams for shard in stream.shards]

    def map(self, task: Task, only: Sequence[int] | None = None) -> list[Any]:
        parts = self._on_all(lambda stream: list(stream.results(task, only)))
        return [result for part in parts for result in part]

    def reduce(self, task: Task, combine: Callable[[Any, Any], Any]) -> Any:
        return reduce(combine, self._on_all(lambda s: reduce(combine, s.results(task, None))))

    def evict(self) -> None:
        for stream in self.streams:
            stream.evict()

    def _on_all(self, work: Callable[[Stream], Any]) -> list[Any]:
        count = len(self.streams)
        found = threads.spread(lambda at, _: (at, work(self.streams[at])), count, 1, count)
        return [result for _, result in sorted(found, key=lambda pair: pair[0])]
