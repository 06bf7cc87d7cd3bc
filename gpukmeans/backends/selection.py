"""Choosing a backend for a job. All give the same bits, so only time is at stake."""

import os
import re
from dataclasses import dataclass
from functools import lru_cache

import joblib

from gpukmeans.backends.array.backend import ArrayBackend
from gpukmeans.backends.errors import DeviceError
from gpukmeans.backends.protocol import Backend

# A process stays on plain NumPy until its jobs add up to about what loading the kernels costs.
PLAIN_SECONDS = 0.4
# Smaller jobs end on the CPU before a GPU has woken up.
FEWEST_GPU_PRODUCTS = 2e9
MOST_TUNED_FEATURES = 1 << 18  # with more, float32 rounding leaves a screen nothing to rule out

_plain_seconds_spent = 0.0


@dataclass(frozen=True)
class Job:
    """The size of a job, with the passes over the rows that it is expected to make."""

    n_rows: int
    n_features: int
    n_clusters: int
    n_passes: int = 1
    gpu: int | None = None  # where the rows already are

    @property
    def n_products(self) -> int:
        return self.n_rows * self.n_features * self.n_clusters * self.n_passes

    @property
    def plain_seconds(self) -> float:
        per_pass = 3e-4 + 2e-6 * self.n_features + 1e-8 * self.n_rows * (self.n_features + 4)
        return self.n_passes * per_pass + 2e-9 * self.n_products


def select_backend(device: object, n_threads: int | None, job: Job) -> Backend:
    match = re.fullmatch(r"auto|cpu|cuda(?::([0-9]+))?", device) if isinstance(device, str) else None
    if match is None:
        raise ValueError(f"device must be 'auto', 'cpu', 'cuda' or 'cuda:N'; got {device!r}.")
    if device == "auto" and (job.gpu is not None or job.n_products >= FEWEST_GPU_PRODUCTS):
        try:
            return gpu_backend(job.gpu)
        except DeviceError:
            pass
    elif device not in ("auto", "cpu"):
        return gpu_backend(job.gpu if match[1] is None else int(match[1]))
    return cpu_backend(n_threads, job)


def gpu_backend(index: int | None) -> Backend:
    from gpukmeans.backends.cuda.discovery import open_backend

    return open_backend(index)


def cpu_backend(n_threads: int | None, job: Job) -> Backend:
    global _plain_seconds_spent
    _plain_seconds_spent += job.plain_seconds
    if _plain_seconds_spent < PLAIN_SECONDS or job.n_features > MOST_TUNED_FEATURES:
        return ArrayBackend()
    from gpukmeans.backends.cpu.backend import CpuBackend

    return CpuBackend(default_threads() if n_threads is None else min(n_threads, usable_cores()))


def default_threads() -> int:
    """Return the usable cores, or fewer if OMP_NUM_THREADS says so, as in joblib's workers."""
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(usable_cores(), int(limit)) if limit.isdecimal() and int(limit) else usable_cores()


def usable_cores() -> int:
    return _count_cores(len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 0)


@lru_cache(maxsize=1)
def _count_cores(affinity: int) -> int:
    """Reading the container's limits is slow, so it is redone only when the affinity changes."""
    return int(joblib.cpu_count())
