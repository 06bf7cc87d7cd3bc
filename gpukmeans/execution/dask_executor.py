"""Shards on the workers of a Dask cluster.

Each block of the array becomes a shard where it lies. A task is pinned to that worker,
since an idle one would otherwise steal it and fetch the rows. When a worker is lost, Dask rebuilds
its blocks elsewhere, and the task runs again.
"""

import copy
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial, reduce
from typing import Any

from gpukmeans.backends import selection
from gpukmeans.backends.job import Job
from gpukmeans.execution.dataset import Dataset
from gpukmeans.execution.shard import Shard, Task
from gpukmeans.numerics.metrics import Metric
from gpukmeans.numerics.types import Array, HostArray

PATIENCE = 1.0  # seconds until we look whether a worker is lost
FAN_IN = 16  # results that one task combines
MAX_FETCHED_BYTES = 1 << 28  # a larger sample stays on the workers too


def lay_out(
    client: Any, job: Job, weights: HostArray | None, device: str, n_threads: int | None
) -> Dataset:
    """`job.matrix` is a `Sliceable` Dask array."""
    lead = selection.cpu_backend(n_threads, job)

    def subset(data: Dataset, rows: HostArray, weights: HostArray, n_clusters: int) -> Dataset:
        if len(rows) * data.n_features * data.dtype.itemsize <= MAX_FETCHED_BYTES:
            return Dataset.whole(lead, data.values_at(rows), weights, job.metric)
        part = replace(job, matrix=job.matrix.subset(rows), n_clusters=n_clusters)
        return lay_out(client, part, weights, device, n_threads)

    executor = DaskExecutor(client, job, weights, device, n_threads)
    return Dataset(lead, executor, job.matrix, job.metric, subset)


@dataclass(frozen=True)
class _Block:
    """What a shard is made from. Only that is pickled, should Dask move or spill it."""

    values: Array = field(repr=False)
    convert: Callable[[Array], Array]
    first: int
    weights: HostArray | None
    metric: Metric
    n_clusters: int
    n_passes: int
    device: str
    n_threads: int

    @cached_property
    def shard(self) -> Shard:
        values = self.convert(self.values)
        job = Job(values, self.n_clusters, self.n_passes, self.metric)
        backend = selection.select_backend(self.device, self.n_threads, job)
        span = range(self.first, self.first + len(values))
        return Shard(backend, partial(_same, values), span, self.weights, self.metric)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("shard", "lock")}

    def __sizeof__(self) -> int:
        return int(self.values.nbytes) // 2  # Dask counts the rows already, but not their copy


class DaskExecutor:
    """See `executors.Executor`."""

    shard = None

    def __init__(
        self, client: Any, job: Job, weights: HostArray | None, device: str, n_threads: int | None
    ) -> None:
        self.client, self.convert, self.weights = client, job.matrix.convert, weights
        self.spans, blocks = zip(*job.matrix.blocks(), strict=True)
        self.arrays = client.compute(list(blocks))
        n_threads = n_threads or max(sum(client.nthreads().values()) // len(blocks), 1)
        self.settings = job.metric, job.n_clusters, job.n_passes, device, n_threads
        self.starts = [span.start for span in self.spans]
        self.placed: dict[int, tuple[str, Any]] = {}  # each shard's worker and `_Block`
        self._place()

    def map(self, task: Task, only: Sequence[int] | None = None) -> list[Any]:
        results: list[Any] = self._result(lambda: self._submit(list, self._start(task, only)))
        return results

    def reduce(self, task: Task, combine: Callable[[Any, Any], Any]) -> Any:
        def submit() -> Any:
            futures = self._start(task, None)
            while len(futures) > 1:
                groups = [futures[at : at + FAN_IN] for at in range(0, len(futures), FAN_IN)]
                futures = [self._submit(reduce, combine, group) for group in groups]
            return futures[0]

        return copy.deepcopy(self._result(submit))  # arrays may arrive read only

    def evict(self) -> None:
        """Workers keep to their own limits."""

    def _submit(self, function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        return self.client.submit(function, *arguments, pure=False, **options)

    def _start(self, task: Task, only: Sequence[int] | None) -> list[Any]:
        placed = [self.placed[first] for first in (self.starts if only is None else only)]
        if len(placed) > FAN_IN:  # the centers then go to each worker once
            task = self._submit(_same, task)
        return [self._submit(_run_on, block, task, workers=[at]) for at, block in placed]

    def _result(self, submit: Callable[[], Any]) -> Any:
        future, patience = submit(), PATIENCE
        while True:
            try:
                return future.result(timeout=patience)
            except TimeoutError:
                if future.status == "error":  # the task's own
                    raise
                patience *= 1.5  # a large result may just be slow to arrive
                if self._place():
                    future, patience = submit(), PATIENCE

    def _place(self) -> bool:
        """Put shards without a worker where their blocks are. Return whether there were any."""
        from distributed import wait

        alive = self.client.nthreads()
        self.placed = {first: pair for first, pair in self.placed.items() if pair[0] in alive}
        any_lost = len(self.placed) < len(self.starts)
        while len(self.placed) < len(self.starts):
            wait(self.arrays)
            owners = self.client.who_has(self.arrays)
            for span, array in zip(self.spans, self.arrays, strict=True):
                if array.status == "error":
                    array.result()
                if span.start not in self.placed and (workers := owners.get(array.key)):
                    weights = None if self.weights is None else self.weights[span]
                    arguments = array, self.convert, span.start, weights, *self.settings
                    block = self._submit(_Block, *arguments, workers=workers[:1])
                    self.placed[span.start] = workers[0], block
        return any_lost


def _run_on(block: _Block, task: Task) -> Any:
    # A task that was given up for lost may still be running.
    with vars(block).setdefault("lock", threading.Lock()), block.shard.backend.active():
        return block.shard.export(task(block.shard))


def _same(value: Any) -> Any:
    return value
