"""Shards on the workers of a Dask cluster.

Each block of the array becomes a shard where it lies. A question is a task on that shard, and
depends on nothing else, so Dask can rebuild both when a worker is lost.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from typing import Any

from gpukmeans.backends import selection
from gpukmeans.backends.crews import Question
from gpukmeans.backends.dataset import Dataset
from gpukmeans.backends.metrics import Metric
from gpukmeans.backends.protocol import Array, HostArray
from gpukmeans.backends.selection import Job
from gpukmeans.backends.shard import Shard
from gpukmeans.backends.splitting import Picked

FAN_IN = 16  # more answers than that are combined on the workers
MOST_FETCHED_BYTES = 1 << 28  # a larger sample stays on the workers too


def lay_out(
    client: Any, job: Job, weights: HostArray | None, device: str, n_threads: int | None
) -> Dataset:
    """`job.matrix` is a Dask array with one block across its columns."""
    lead = selection.cpu_backend(n_threads, job)

    def subset(data: Dataset, rows: HostArray, weights: HostArray) -> Dataset:
        if len(rows) * data.n_features * data.dtype.itemsize > MOST_FETCHED_BYTES:
            return lay_out(
                client, replace(job, matrix=job.matrix[rows]), weights, device, n_threads
            )
        return Dataset.whole(lead, Picked(data, rows)[:], weights, job.n_clusters, job.metric)

    crew = DaskCrew(client, job, weights, device, n_threads)
    return Dataset(lead, crew, job.matrix, job.metric, job.n_clusters, subset)


@dataclass(frozen=True)
class _Block:
    """A shard's makings. Only they are pickled, should Dask move or spill it."""

    values: Array = field(repr=False)
    first: int
    weights: HostArray | None
    metric: Metric
    n_clusters: int
    n_passes: int
    device: str
    n_threads: int

    @cached_property
    def shard(self) -> Shard:
        job = Job(self.values, self.n_clusters, self.n_passes, self.metric)
        backend = selection.select_backend(self.device, self.n_threads, job)
        span = range(self.first, self.first + len(self.values))
        return Shard(backend, partial(_same, self.values), span, self.weights, self.metric)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "shard"}

    def __sizeof__(self) -> int:
        return int(self.values.nbytes)


class DaskCrew:
    """See `crews.Crew`."""

    def __init__(
        self, client: Any, job: Job, weights: HostArray | None, device: str, n_threads: int | None
    ) -> None:
        self.client = client
        starts = [0, *itertools.accumulate(job.matrix.chunks[0])]
        spans = {i: slice(a, b) for i, (a, b) in enumerate(itertools.pairwise(starts)) if a < b}
        blocks = job.matrix.to_delayed()[:, 0]
        futures = client.compute([blocks[index] for index in spans])
        n_threads = n_threads or max(sum(client.nthreads().values()) // len(spans), 1)
        settings = job.metric, job.n_clusters, job.n_passes, device, n_threads
        self.blocks = {
            span.start: client.submit(
                _Block, future, span.start, None if weights is None else weights[span], *settings,
                pure=False,
            )
            for span, future in zip(spans.values(), futures, strict=True)
        }  # fmt: skip
        self.starts = list(self.blocks)

    def each(self, question: Question, only: Sequence[int] | None = None) -> list[Any]:
        answers: list[Any] = self.client.gather(self._ask(question, only))
        return answers

    def fold(self, question: Question, combine: Callable[[Any, Any], Any]) -> Any:
        futures = self._ask(question, None)
        while len(futures) > FAN_IN:
            groups = [futures[at : at + FAN_IN] for at in range(0, len(futures), FAN_IN)]
            futures = [self.client.submit(reduce, combine, group, pure=False) for group in groups]
        return reduce(combine, self.client.gather(futures))

    def rest(self) -> None:
        """Workers keep to their own limits."""

    def _ask(self, question: Question, only: Sequence[int] | None) -> list[Any]:
        blocks = [self.blocks[first] for first in (self.starts if only is None else only)]
        if len(blocks) > FAN_IN:  # the centers then go to each worker once
            question = self.client.submit(_same, question, pure=False)
        futures: list[Any] = self.client.map(_answer, blocks, question=question, pure=False)
        return futures


def _answer(block: _Block, question: Question) -> Any:
    with block.shard.backend.active():
        return question(block.shard)


def _same(value: Any) -> Any:
    return value
