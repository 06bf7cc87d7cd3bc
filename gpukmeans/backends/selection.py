"""Choosing a backend for a job. All give the same bits, so only time is at stake."""

import math
import os
import re
import warnings
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import joblib

from gpukmeans.backends.array.backend import ArrayBackend
from gpukmeans.backends.cpu.loading import kernel_backend
from gpukmeans.backends.cuda.discovery import open_backend
from gpukmeans.backends.protocol import Backend
from gpukmeans.backends.sparse.matrix import SparseMatrix, working_columns
from gpukmeans.numerics.metrics import EUCLIDEAN, Metric
from gpukmeans.numerics.types import Array
from gpukmeans.runtime import cgroups
from gpukmeans.runtime.errors import DeviceError, KernelError

# A process stays on plain NumPy until its jobs add up to about what loading the kernels costs.
PLAIN_SECONDS = 0.4
# Smaller jobs end on the CPU before a GPU has woken up.
MIN_GPU_PRODUCTS = 1e10
# Below that many products for each value, the CPU is done by the time the rows are uploaded.
MIN_GPU_PRODUCTS_PER_VALUE = 128
# With so many, a GPU is faster even if the rows go up again in each pass.
MIN_STREAMED_CLUSTERS = 4096
PLAIN_BYTES = 64 << 20  # a smaller max_memory leaves no room for plain NumPy's temporaries
SMALL_CHUNK_SIZE = 1 << 13  # shrinks them, for a process that cannot run the kernels
WORKSPACE_BYTES = 1 << 28

_plain_seconds_spent = 0.0


@dataclass(frozen=True)
class Job:
    """Some rows, and the passes over them that a job is expected to make."""

    matrix: Array
    n_clusters: int
    n_passes: int = 1
    metric: Metric = EUCLIDEAN
    max_memory: int | None = None
    whole_for: str = ""  # whatever needs all rows in one shard

    @property
    def why_whole(self) -> str:
        if isinstance(self.matrix, SparseMatrix):
            return "Sparse X"
        return self.whole_for or ("" if self.metric.has_means else f"p={self.metric.p:g}")

    @property
    def can_split(self) -> bool:
        return not self.why_whole

    @property
    def is_read_in_parts(self) -> bool:
        return not hasattr(self.matrix, "nbytes")

    @property
    def n_values(self) -> int:
        return int(self.matrix.shape[0]) * working_columns(self.matrix)

    @property
    def gpu(self) -> int | None:
        """The GPU on which the rows already are."""
        number: int | None = getattr(getattr(self.matrix, "device", None), "id", None)
        return number

    @property
    def n_products(self) -> int:
        return self.n_values * self.n_clusters * self.n_passes

    @property
    def repays_upload(self) -> bool:
        return self.n_products >= max(MIN_GPU_PRODUCTS, MIN_GPU_PRODUCTS_PER_VALUE * self.n_values)

    @property
    def repays_streaming(self) -> bool:
        return self.n_clusters >= MIN_STREAMED_CLUSTERS

    @property
    def gpu_bytes(self) -> int:
        """The most that the job allocates on a GPU. A single pass goes a chunk at a time."""
        n_rows, n_features = self.matrix.shape
        upload = self.n_values * self.matrix.dtype.itemsize if self.gpu is None else 0
        resident = upload + 4 * self.n_values + 128 * n_rows if self.n_passes > 1 else 0
        return int(resident + 64 * self.n_clusters * n_features + 2 * WORKSPACE_BYTES)

    @property
    def plain_seconds(self) -> float:
        n_rows, n_features = self.matrix.shape
        per_pass = 1e-4 + 2e-6 * n_features + 1e-8 * (self.n_values + 4 * n_rows)
        slowdown = 1 if self.metric.has_means else 3 if self.metric.p % 0.5 == 0 else 30
        return float(slowdown * (self.n_passes * per_pass + 2e-9 * self.n_products))


def device_names(device: Any) -> list[str]:
    """Return one device, or several different ones. `select_backend` checks each name."""
    names = list(device) if isinstance(device, list | tuple) else [device]
    if not names or (
        len(names) > 1 and ("auto" in names or len(set(map(str, names))) < len(names))
    ):
        raise ValueError(f"A list for device must name different devices; got {device!r}.")
    return names


def select_backend(device: object, n_threads: int | None, job: Job) -> Backend:
    match = (
        re.fullmatch(r"auto|cpu|cuda(?::([0-9]+))?", device) if isinstance(device, str) else None
    )
    if match is None:
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N'; got {device!r}.")
    if device == "auto" and (job.gpu is not None or job.repays_upload):
        return _repaying_gpu(n_threads, job) or cpu_backend(n_threads, job)
    if device in ("auto", "cpu"):
        return cpu_backend(n_threads, job)
    backend = open_backend(job.gpu if match[1] is None else int(match[1]))
    backend.accept(job, checks_now=False)
    return backend


def _repaying_gpu(n_threads: int | None, job: Job) -> Backend | None:
    try:
        backend = open_backend(job.gpu)
        fits = job.gpu_bytes <= backend.free_bytes() or (job.can_split and job.repays_streaming)

        def is_faster() -> bool:
            return job.gpu is not None or backend.speed_in_threads(job) > thread_count(n_threads)

        if fits and is_faster():
            backend.accept(job, checks_now=True)
            return backend if is_faster() else None  # it may have had to give up its kernels
    except KernelError as error:
        warnings.warn(f"{error} Using the CPU.", RuntimeWarning, stacklevel=2)
    except DeviceError:
        pass
    return None


def cpu_backend(n_threads: int | None, job: Job) -> Backend:
    global _plain_seconds_spent
    _plain_seconds_spent += job.plain_seconds
    plain, has_room = ArrayBackend(), (job.max_memory or PLAIN_BYTES) >= PLAIN_BYTES
    if _plain_seconds_spent < PLAIN_SECONDS and has_room:
        return plain
    if not has_room:
        plain.chunk_size = SMALL_CHUNK_SIZE
    return kernel_backend(thread_count(n_threads)) or plain


def thread_count(n_threads: int | None) -> int:
    return default_threads() if n_threads is None else min(int(n_threads), usable_cores())


def default_threads() -> int:
    """Return the usable cores, or fewer if OMP_NUM_THREADS says so, as in joblib's workers."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(usable_cores(), int(limit)) if limit.isdecimal() and int(limit) else usable_cores()


def usable_cores() -> int:
    return _count_cores(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0)


@lru_cache(maxsize=1)
def _count_cores(affinity: int) -> int:
    """Reading the container's limits is slow, so it is redone only when the affinity changes."""
    return math.ceil(min(int(joblib.cpu_count()), cgroups.cpu_quota()))  # joblib sees only the top
