"""Putting a question to all the shards of a dataset, wherever they are."""

from collections.abc import Callable, Iterator, Sequence
from functools import reduce
from itertools import pairwise
from typing import Any, Protocol

from gpukmeans.backends.protocol import Footprint
from gpukmeans.execution.shard import Shard
from gpukmeans.runtime import threads

Task = Callable[[Shard], Any]


class Executor(Protocol):
    starts: list[int]  # each shard's first row, rising from 0

    def each(self, question: Task, only: Sequence[int] | None = None) -> list[Any]:
        """Return the answers of all shards, or of those that start at these rows, in order."""

    def fold(self, question: Task, combine: Callable[[Any, Any], Any]) -> Any:
        """Combine the answers in any order, without holding all of them."""

    def rest(self) -> None:
        """Free what the shards keep, if memory is short."""


class Solo:
    """All rows in one shard, whose backend the caller keeps active."""

    def __init__(self, shard: Shard) -> None:
        self.shard, self.starts = shard, [0]

    def each(self, question: Task, only: Sequence[int] | None = None) -> list[Any]:
        return [question(self.shard)]

    def fold(self, question: Task, combine: Callable[[Any, Any], Any]) -> Any:
        return question(self.shard)

    def rest(self) -> None:
        """It was planned to fit."""


class Stream:
    """Shards that take turns on one backend, and between turns keep what `spare_bytes` allows.

    Bounds and sums spare most work for their size, so those of all rows come before any copy.
    """

    def __init__(self, shards: list[Shard], spare_bytes: int, reads_ahead: bool) -> None:
        self.shards, self.spare_bytes, self.reads_ahead = shards, spare_bytes, reads_ahead
        self.n_rows = sum(shard.n_rows for shard in shards)
        self.kept = dict.fromkeys(shards, Footprint(0, 0))
        self.total = Footprint(0, 0)

    def answers(self, question: Task, only: Sequence[int] | None) -> Iterator[Any]:
        wanted = None if only is None else set(only)
        shards = [shard for shard in self.shards if wanted is None or shard.first in wanted]
        takes_rows = True  # as far as the last shard without them has shown
        try:
            for shard, following in pairwise([*shards, None]):
                assert shard is not None
                if following and self.reads_ahead and takes_rows:
                    following.read_ahead()
                with shard.backend.active():
                    had_rows, answer = shard.has_rows, question(shard)
                    takes_rows = takes_rows if had_rows else shard.has_rows
                    self._settle(shard)
                    shard.stop_reading()
                yield answer
        finally:
            for shard in shards:  # their file may be about to close
                shard.stop_reading()

    def rest(self) -> None:
        for shard in self.shards:
            shard.rest(keep_state=False, keep_copy=False)
        self.kept, self.total = dict.fromkeys(self.shards, Footprint(0, 0)), Footprint(0, 0)

    def _settle(self, shard: Shard) -> None:
        (state, copy), before = shard.footprint(), self.kept[shard]
        states, copies = self.total.state - before.state, self.total.copy - before.copy
        keep_state = states + copies + state <= self.spare_bytes
        all_states = max(state * self.n_rows // shard.n_rows, states + state)
        # Until a shard has some state, the room that all will need for theirs is unknown.
        has_room = all_states + copies + copy <= self.spare_bytes
        keep_copy = keep_state and has_room and (state > 0 or len(self.shards) == 1)
        shard.rest(keep_state, keep_copy)
        kept = self.kept[shard] = Footprint(state * keep_state, copy * keep_copy)
        self.total = Footprint(states + kept.state, copies + kept.copy)


class Streams:
    """One stream for each device, each on a thread of its own."""

    def __init__(self, streams: list[Stream]) -> None:
        self.streams = streams
        self.starts = [shard.first for stream in streams for shard in stream.shards]

    def each(self, question: Task, only: Sequence[int] | None = None) -> list[Any]:
        parts = self._on_all(lambda stream: list(stream.answers(question, only)))
        return [answer for part in parts for answer in part]

    def fold(self, question: Task, combine: Callable[[Any, Any], Any]) -> Any:
        return reduce(combine, self._on_all(lambda s: reduce(combine, s.answers(question, None))))

    def rest(self) -> None:
        for stream in self.streams:
            stream.rest()

    def _on_all(self, work: Callable[[Stream], Any]) -> list[Any]:
        count = len(self.streams)
        found = threads.spread(lambda at, _: (at, work(self.streams[at])), count, 1, count)
        return [result for _, result in sorted(found, key=lambda pair: pair[0])]
