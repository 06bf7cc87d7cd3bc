"""Laying rows out over shards: whole where they fit, and otherwise in chunks that take turns."""

import operator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from gpukmeans.backends import selection
from gpukmeans.backends.protocol import Backend
from gpukmeans.backends.selection import Job
from gpukmeans.execution import memory, tasks
from gpukmeans.execution.dataset import Dataset
from gpukmeans.execution.executors import Stream, Streams
from gpukmeans.execution.shard import Shard
from gpukmeans.numerics.chunks import ceil_div, row_chunks
from gpukmeans.numerics.types import HostArray

WORKING_SHARE = 4  # a quarter of the room is for the chunk at work, and the rest for what is kept
MIN_CHUNK_BYTES = 1 << 20  # a smaller chunk costs more to dispatch than to compute
MAX_HOST_CHUNK_BYTES = 256 << 20
ENOUGH_THREAD_ROWS, ENOUGH_CLUSTER_ROWS = 1 << 17, 512
SAMPLE_BYTES = 12  # for each row; see `batched_seeding.py`, whose sample is at most an eighth


def lay_out(job: Job, weights: HostArray | None, backends: list[Backend]) -> Dataset:
    """A dataset of one shard expects its backend to be active."""
    n_rows, backend = job.matrix.shape[0], backends[0]
    wanted = memory.needs_of(job, backend).of(n_rows + n_rows // 8)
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
        return Dataset.whole(backend, matrix, weights, job.n_clusters, job.metric)

    held = SAMPLE_BYTES * min(n_rows, 8192 * max(job.n_clusters, 16))
    held += 0 if weights is None else 2 * weights.nbytes
    needs = memory.needs_of(job, backend)
    memory.refuse_below(
        min(held + needs.fixed + (WORKING_SHARE + 1) * _fewest_rows(needs) * needs.per_row, wanted),
        job,
    )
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
        elif backend.device == "cpu":  # a longer chunk would be no faster, and leave less room
            enough = max(
                ENOUGH_THREAD_ROWS * backend.n_threads, ENOUGH_CLUSTER_ROWS * job.n_clusters
            )
            length = min(length, enough, MAX_HOST_CHUNK_BYTES // needs.per_row)
        length = max(length, _fewest_rows(needs))
        shards = []
        for start in range(part.start, part.stop, length):
            span = range(start, min(start + length, part.stop))
            rows = slice(span.start, span.stop)
            read = partial(operator.getitem, job.matrix, rows)
            shards.append(
                Shard(backend, read, span, None if weights is None else weights[rows], job.metric)
            )
        spare = room if holds_all else room - length * per_row
        streams.append(Stream(shards, spare, may_read_ahead and memory.is_fetched(job, backend)))

    lead = backends[0] if backends[0].device == "cpu" else selection.cpu_backend(None, job)
    subsetter = partial(_subset, job, backends, held + length * per_row * (not holds_all))
    return Dataset(lead, Streams(streams), job.matrix, job.metric, job.n_clusters, subsetter)


def _fewest_rows(needs: memory.Needs) -> int:
    return max(MIN_CHUNK_BYTES // needs.per_row, 64)


def _subset(
    job: Job, backends: list[Backend], held: int, data: Dataset, rows: HostArray, weights: HostArray
) -> Dataset:
    """Copy the rows if there is room, and otherwise fetch them from `data` in each pass."""
    data.executor.rest()
    picked = Picked(data, rows)
    job, size = replace(job, matrix=picked), len(rows) * data.n_features * data.dtype.itemsize
    wanted = held + memory.needs_of(job, data.backend).fixed + 3 * size
    if wanted <= memory.budget_of(job, data.backend, wanted):
        job, held = replace(job, matrix=picked[:]), held + size * (backends[0] is data.backend)
    return _split(job, weights, backends, held, may_read_ahead=False)


@dataclass(frozen=True)
class Picked:
    """Some rows of a dataset, as a matrix that is read in parts."""

    data: Dataset
    rows: HostArray
    device = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.data.n_features

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.data.dtype

    def __getitem__(self, part: slice) -> HostArray:
        return self.data.at(self.rows[part], tasks.values_of)
