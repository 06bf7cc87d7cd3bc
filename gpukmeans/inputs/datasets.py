"""Checking the rows and weights of a job, and laying them out on the devices that suit it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any

from gpukmeans.backends import selection
from gpukmeans.backends.job import Job
from gpukmeans.backends.protocol import Backend
from gpukmeans.backends.sparse.backend import sparse_backend
from gpukmeans.backends.sparse.matrix import SparseMatrix
from gpukmeans.execution import dask_executor, planning
from gpukmeans.execution.dataset import Dataset
from gpukmeans.execution.shard import Shard
from gpukmeans.inputs.sources import dask_client
from gpukmeans.inputs.sparse import refuse_with_sparse
from gpukmeans.inputs.validation import as_weights, check_rows, magnitude_limit
from gpukmeans.numerics.types import HostArray
from gpukmeans.runtime.errors import InputError

SMALLEST_SCALE = 2.0**-500
LARGEST_TERM = 1e250  # of a sum


@dataclass(frozen=True)
class Loaded:
    data: Dataset
    weights: HostArray | None
    limit: float  # on magnitudes
    device: str | list[str]


@contextmanager
def loaded(
    job: Job, sample_weight: Any, device: str | Sequence[str], n_threads: int | None = None
) -> Iterator[Loaded]:
    """The dataset's backend is active within the context."""
    n_rows, n_features = job.matrix.shape
    if n_rows < job.n_clusters:
        raise ValueError(f"n_samples={n_rows} should be >= n_clusters={job.n_clusters}.")
    weights = as_weights(sample_weight, n_rows)
    limit = magnitude_limit(job.metric, n_features, n_rows, weights)
    names, client = selection.device_names(device), dask_client(job.matrix)
    _refuse_unsupported(job, len(names), client is not None)

    backends = [] if client else [open_for(job, name, n_threads) for name in names]
    with backends[0].active() if backends else nullcontext():
        if client:
            data = dask_executor.lay_out(client, job, weights, names[0], n_threads)
            used = data.executor.map(attrgetter("backend.device"), only=[0])
        else:
            data, used = planning.lay_out(job, weights, backends), [b.device for b in backends]
        if not data.largest <= limit:
            raise next(filter(None, data.executor.map(partial(_error_in, limit))))
        if job.metric.is_angular:
            _check_directions(data)
        elif job.metric.has_means and job.n_clusters > 1 and 0 < data.largest < SMALLEST_SCALE:
            raise InputError(
                f"No value$of_data exceeds {data.largest:.3g}, so squared distances would "
                "underflow float64. Rescale the data."
            )
        yield Loaded(data, weights, limit, used if len(used) > 1 else used[0])


def open_for(job: Job, device: str, n_threads: int | None) -> Backend:
    """Return a backend that reads the job's rows."""
    unsupported = {
        f"The metric with p={job.metric.p:g}": not job.metric.has_means,
        "Streaming within max_memory": job.max_memory is not None,
    }
    refuse_with_sparse(job.matrix, unsupported)
    dense = selection.select_backend(device, n_threads, job)
    return sparse_backend(dense) if isinstance(job.matrix, SparseMatrix) else dense


def _refuse_unsupported(job: Job, n_devices: int, on_dask: bool) -> None:
    if (on_dask or n_devices > 1) and not job.can_split:
        where = "on Dask" if on_dask else "over several devices"
        raise ValueError(f"{job.why_whole} needs all rows in one place, so it cannot run {where}.")
    if on_dask and n_devices > 1:
        raise ValueError("On Dask, device names one device for each worker; it cannot be a list.")
    if on_dask and job.max_memory is not None:
        raise ValueError("On Dask, the workers' memory_limit applies; leave max_memory=None.")


def _error_in(limit: float, shard: Shard) -> ValueError | None:
    try:
        check_rows(shard.backend, shard.rows, limit, "X", shard.first)
    except ValueError as error:
        return error
    return None


def _check_directions(data: Dataset) -> None:
    largest = data.weights.largest_in_center
    if not largest:
        raise ValueError("The cosine needs directions, but every row of positive weight is zero.")
    if not largest * max(data.largest, 1) < LARGEST_TERM:
        raise ValueError(f"sample_weight over a row's length reaches {largest:g}; rescale either.")
