"""How much memory a job needs, and how much there is."""

from typing import NamedTuple

import psutil

from gpukmeans.backends import ops
from gpukmeans.backends.job import Job
from gpukmeans.backends.protocol import Backend
from gpukmeans.backends.sparse.matrix import working_columns
from gpukmeans.runtime import cgroups
from gpukmeans.runtime.errors import InputError

MB = 1 << 20
ROW_BYTES = 104  # labels, weights, and what seeding works with
BOUND_BYTES = 96  # for each row, at most
CENTER_BYTES = 512  # for each value of the centers; seeding merges the sums of 3k clusters
THREAD_BYTES = 3 * MB // 2
STRIP_BYTES, LIST_BYTES = 352, 32  # that a thread adds for each column, and for each center
FRAME_BYTES = 2560  # for each column: the sample that a screen's frame is taken from
TEMPORARY_BYTES = 128  # for each value of a chunk of plain array operations
MERGE_PAIRS = 1 << 17  # of centers, whose distances are held at a time
UNCHECKED_BYTES = 128 * MB  # asking what is free takes longer than so small a job
FREE_SHARE = 0.8


class Needs(NamedTuple):
    fixed: int
    per_row: int  # while it is being worked on
    optional: int  # for each row: a screening copy that the backend can do without

    def of(self, n_rows: int) -> int:
        return self.fixed + n_rows * (self.per_row + self.optional)


def needs_of(job: Job, backend: Backend) -> Needs:
    """Return the most that a fit allocates on the backend, with a screening copy in float32."""
    n_features, k = job.matrix.shape[1], job.n_clusters
    fixed = CENTER_BYTES * seeding_batch(k, n_features) * (n_features + 8)
    fixed += 32 * min(9 * k * k, MERGE_PAIRS)
    medians = 0 if job.metric.has_means else 2 * TEMPORARY_BYTES * backend.chunk_size
    fixed += workspace_of(job, backend) + medians * backend.n_threads
    n_columns, size = working_columns(job.matrix), job.matrix.dtype.itemsize
    if backend.gpu is not None:
        return Needs(fixed, ROW_BYTES + BOUND_BYTES + 4 * n_columns + upload_of(job, backend), 0)
    fixed += FRAME_BYTES * n_columns
    # Rows that are read come with the next ones, and with what the reader needs to unpack those.
    read = 3 * size * n_columns * job.is_read_in_parts
    return Needs(fixed, ROW_BYTES + min(k // 16 + 2, BOUND_BYTES) + read, 4 * n_columns + 32)


def seeding_batch(n_clusters: int, n_features: int) -> int:
    """Return the centers that a round of seeding draws: more than k if they are few and small."""
    return max(n_clusters, min(16, 2**14 // (n_features + 8)))


def upload_of(job: Job, backend: Backend) -> int:
    """Return the bytes of a row on its way from the host to a GPU, or 0 if none goes there."""
    goes_up = backend.gpu is not None and job.gpu is None
    return working_columns(job.matrix) * int(job.matrix.dtype.itemsize) * goes_up


def is_fetched(job: Job, backend: Backend) -> bool:
    """Whether getting at a chunk takes time, which can overlap the work on the one before."""
    return job.is_read_in_parts or upload_of(job, backend) > 0


def workspace_of(job: Job, backend: Backend) -> int:
    """Return what any pass needs, however few the rows."""
    if backend.gpu is None:
        buffers = STRIP_BYTES * working_columns(job.matrix) + LIST_BYTES * job.n_clusters
        return (THREAD_BYTES + buffers) * backend.n_threads
    return TEMPORARY_BYTES * backend.chunk_size


def budget_of(job: Job, backend: Backend, wanted: int) -> int:
    """Return `max_memory`, or else most of what is free; no less than `wanted` if that is small."""
    if job.max_memory is not None:
        return job.max_memory
    if wanted <= UNCHECKED_BYTES:
        return wanted
    free = ops.free_bytes(backend)
    return int(FREE_SHARE * (free_host_bytes() if free is None else free))


def refuse_below(minimum: int, job: Job) -> None:
    if job.max_memory is not None and job.max_memory < minimum:
        raise InputError(
            f"$parameter is {job.max_memory:,} bytes, but this job needs at least {minimum} bytes "
            f"({minimum / 1e6:,.1f} MB).",
            parameter="max_memory",
        )


def free_host_bytes() -> int:
    """Return what this process can still allocate, within its groups' limits and its own."""
    found = [psutil.virtual_memory().available]
    if psutil.LINUX:
        process = psutil.Process()
        used = process.memory_info()
        found.append(cgroups.free_bytes(own_use=used.rss - used.shared))
        for kind, size in (psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data):
            limit = process.rlimit(kind)[0]
            found += [] if limit == psutil.RLIM_INFINITY else [limit - size]
    return max(int(min(found)), 0)
