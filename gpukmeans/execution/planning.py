"""Laying rows out over shards: whole where they fit, and otherwise streamed in chunks."""

from dataclasses import replace
from functools import partial
from typing import Any

from gpukmeans.backends import selection
from gpukmeans.backends.job import Job
from gpukmeans.backends.protocol import Backend
from gpukmeans.execution import memory
from gpukmeans.execution.dataset import Dataset
from gpukmeans.execution.executors import Executor, Stream, StreamedExecutor
from gpukmeans.execution.shard import LocalExecutor, Shard
from gpukmeans.numerics.chunks import ceil_div, row_chunks
from gpukmeans.numerics.types import HostArray

WORKING_SHARE = 4  # a quarter of the room is for the chunk at work, and the rest for what is kept
MIN_CHUNK_BYTES = 1 << 20  # a smaller chunk costs more to dispatch than to compute
MAX_HOST_CHUNK_BYTES = 256 << 20
THREAD_ROWS, CLUSTER_ROWS = 1 << 17, 512  # in a chunk that keeps the CPU busy
PASS_BYTES = 1 << 27  # of a chunk, where the rows are read only once
PASS_CENTER_BYTES = 64  # for each value of the centers
SAMPLE_BYTES = 12  # for each row; see `coreset.py`, whose sample is at most an eighth


def lay_out(job: Job, weights: HostArray | None, backends: list[Backend]) -> Dataset:
    """A dataset of one shard expects its backend to be active."""
    n_rows, backend = job.matrix.shape[0], backends[0]
    wanted = (needs := memory.needs_of(job, backend)).of(n_rows + n_rows // 8)
    fits = wanted <= memory.budget_of(job, backend, wanted)
    if not job.can_split and len(backends) == 1:
        memory.refuse_below(wanted, job)
        if job.is_read_in_parts and not fits:
            raise ValueError(
                f"{job.why_whole} needs all rows in memory, up to {wanted / 1e9:,.1f} GB with what "
                "it keeps about them, and less than that is free."
            )
    if len(backends) == 1 and (fits or not job.can_split):
        matrix = job.matrix[:] if job.is_read_in_parts else job.matrix
        return Dataset.whole(backend, matrix, weights, job.metric)

    held = SAMPLE_BYTES * min(n_rows, 8192 * max(job.n_clusters, 16))
    held += 0 if weights is None else 2 * weights.nbytes
    least = held + needs.fixed + (WORKING_SHARE + 1) * _min_rows(needs) * needs.per_row
    memory.refuse_below(min(least, wanted), job)
    return _split(job, weights, backends, held, may_read_ahead=True)


def _split(
    job: Job, weights: HostArray | None, backends: list[Backend], held: int, may_read_ahead: bool
) -> Dataset:
    """`held` bytes of each budget are taken already."""
    n_rows, streams = job.matrix.shape[0], []
    parts = row_chunks(n_rows, 1, ceil_div(n_rows, len(backends)))
    for backend, part in zip(backends, parts, strict=False):
        needs, n_here = memory.needs_of(job, backend), part.stop - part.start
        wanted = held + needs.of(2 * n_here)
        room = memory.budget_of(job, backend, wanted) - held - needs.fixed
        per_row = needs.per_row + memory.upload_of(job, backend)  # of the next chunk
        length = room // WORKING_SHARE // (per_row + needs.optional // 4)  # a copy in bytes
        if holds_all := room >= n_here * (needs.per_row + needs.optional):
            length = n_here
        elif backend.gpu is None:  # a longer chunk would be no faster, and leave less room
            enough = max(THREAD_ROWS * backend.n_threads, CLUSTER_ROWS * job.n_clusters)
            length = min(length, enough, MAX_HOST_CHUNK_BYTES // needs.per_row)
        length = max(length, _min_rows(needs))
        shards = _shards(job, weights, backend, part, length)
        spare = room if holds_all else room - length * per_row
        streams.append(Stream(shards, spare, may_read_ahead and memory.is_fetched(job, backend)))

    lead = backends[0] if backends[0].gpu is None else selection.cpu_backend(None, job)
    subsetter = partial(_subset, job, backends, held + length * per_row * (not holds_all))
    return Dataset(lead, StreamedExecutor(streams), job.matrix, job.metric, subsetter)


def single_pass(job: Job, backend: Backend, result_bytes: int) -> Executor:
    """Return shards that keep nothing. A task may allocate `result_bytes` for each row."""
    n_rows, n_features = job.matrix.shape
    fixed = memory.workspace_of(job, backend) + PASS_CENTER_BYTES * job.n_clusters * n_features
    # The CPU reads an array in place, and screens a little of it at a time.
    in_place = backend.gpu is None and not job.is_read_in_parts
    row_bytes = (32 if in_place else memory.needs_of(job, backend).per_row) + 2 * result_bytes
    row_bytes += memory.upload_of(job, backend)  # of the next chunk
    memory.refuse_below(fixed + row_bytes, job)
    size = PASS_BYTES if job.max_memory is None else min(job.max_memory - fixed, PASS_BYTES)
    shards = _shards(job, None, backend, slice(0, n_rows), max(size // row_bytes, 1))
    if len(shards) == 1:
        return LocalExecutor(shards[0])
    return StreamedExecutor([Stream(shards, -1, memory.is_fetched(job, backend))])  # no room


def _shards(job: Job, weights: Any, backend: Backend, part: slice, length: int) -> list[Shard]:
    shards = []
    for start in range(part.start, part.stop, length):
        rows = slice(start, min(start + length, part.stop))
        read = partial(job.matrix.__getitem__, rows)
        own = None if weights is None else weights[rows]
        shards.append(Shard(backend, read, range(rows.start, rows.stop), own, job.metric))
    return shards


def _min_rows(needs: memory.Needs) -> int:
    return max(MIN_CHUNK_BYTES // needs.per_row, 64)


def _subset(
    job: Job, backends: list[Backend], held: int, data: Dataset, rows: Any, weights: Any, k: int
) -> Dataset:
    """Copy the rows if there is room, and otherwise fetch them from `data` in each pass."""
    data.executor.evict()
    job = replace(job, matrix=_Picked(data, rows), n_clusters=k)
    size = len(rows) * data.n_features * data.dtype.itemsize
    wanted = held + memory.needs_of(job, data.backend).fixed + 3 * size
    if wanted <= memory.budget_of(job, data.backend, wanted):
        job, held = replace(job, matrix=job.matrix[:]), held + size * (backends[0] is data.backend)
    return _split(job, weights, backends, held, may_read_ahead=False)


class _Picked:
    """Some rows of a dataset, as a matrix that is read in parts."""

    def __init__(self, data: Dataset, rows: HostArray) -> None:
        self.data, self.rows = data, rows
        self.shape, self.dtype = (len(rows), data.n_features), data.dtype

    def __getitem__(self, part: slice) -> Any:
        return self.data.values_at(self.rows[part])
