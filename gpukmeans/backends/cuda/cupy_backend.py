"""The plain backend on CuPy, with a cuBLAS screen. It serves where Triton is absent or unfit."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

import cupy
import numpy as np

from gpukmeans.backends import ops
from gpukmeans.backends.array_backend import ArrayBackend
from gpukmeans.backends.cuda.checks import known_answers as checks
from gpukmeans.backends.cuda.checks.first_use import verify
from gpukmeans.backends.cuda.cublas import CublasAssigner
from gpukmeans.backends.cuda.device_info import DeviceInfo
from gpukmeans.backends.cuda.discovery import ADVICE, USE_CPU, faults, wait_for_stream
from gpukmeans.backends.cuda.transfer.download import download_all
from gpukmeans.backends.cuda.transfer.upload import upload
from gpukmeans.backends.job import Job
from gpukmeans.backends.protocol import Assigner, Rows
from gpukmeans.backends.sparse.matrix import SparseMatrix
from gpukmeans.numerics import frame
from gpukmeans.numerics.arithmetic import widen
from gpukmeans.numerics.chunks import round_up
from gpukmeans.numerics.types import Array, HostArray
from gpukmeans.runtime.errors import DeviceMemoryError, KernelError

ZEROED_WORDS = 1 << 17  # cleared at a time, for small results
# Estimates, from peak rates: in float32, so many multiprocessors do the work of one CPU thread.
MULTIPROCESSORS_PER_THREAD = 8
# Array operations pass over the rows and the scores many times. That costs as much as so many more
# clusters and columns would.
OVERHEAD_CLUSTERS, OVERHEAD_FEATURES = 1400, 150
SAMPLED_VALUES, MIN_SAMPLED_ROWS = 4096, 31


def sample_size(n_rows: int, n_features: int) -> int:
    """Return the rows for a frame. They are few, since the card is idle while they are sorted."""
    return min(max(SAMPLED_VALUES // n_features, MIN_SAMPLED_ROWS) | 1, frame.SAMPLE_ROWS, n_rows)


class CupyBackend(ArrayBackend):
    """See `protocol.Backend`."""

    xp = cupy
    chunk_size = 1 << 21
    tile_side = 4096
    is_on_trial = False  # in a check, where array operations must not answer for a kernel

    def __init__(self, card: DeviceInfo) -> None:
        self.card, self.n_multiprocessors = card, card.n_multiprocessors
        self.device, self.gpu = f"cuda:{card.number}", card.number
        self.job: Job | None = None
        self._zeroed, self._n_zeroed_used = None, ZEROED_WORDS

    @property
    def has_failed(self) -> bool:
        """Whether the tuned kernels have been given up on this card."""
        return self.card in faults and not self.is_on_trial

    def accept(self, job: Job, checks_now: bool) -> None:
        """Take on a job. Raise `KernelError` if the card cannot be trusted with it."""
        try:
            self._check_operations(job)
        except KernelError as error:
            before = f"{faults[self.card]}. Then " if self.has_failed else ""
            raise KernelError(
                f"On {self.card.name} {before}CuPy and cuBLAS failed: {error}. {ADVICE} {USE_CPU}"
            ) from error

    def speed_in_threads(self, job: Job) -> float:
        """Estimate how many CPU threads would do the job as fast."""
        k, n_features = job.n_clusters, job.matrix.shape[1]
        share = k / (k + OVERHEAD_CLUSTERS) * n_features / (n_features + OVERHEAD_FEATURES)
        return float(share * self.card.n_multiprocessors / MULTIPROCESSORS_PER_THREAD)

    @contextmanager
    def active(self) -> Iterator[None]:
        with cupy.cuda.Device(self.card.number) as device:
            device.use()  # gives a new thread the card's context, which a launch needs
            try:
                yield
            except cupy.cuda.memory.OutOfMemoryError as error:
                total = cupy.cuda.runtime.memGetInfo()[1]
                raise DeviceMemoryError(
                    f"{self.device} ({self.card.name}, {total / 1e9:.1f} GB) ran out of memory. "
                    "Free some, set max_memory so that the rows are streamed, or use device='cpu'. "
                    "All give the same result."
                ) from error
            # The caller may use the results on any stream, and may free the inputs.
            wait_for_stream()

    def free_bytes(self) -> int:
        with cupy.cuda.Device(self.card.number):
            free = cupy.cuda.runtime.memGetInfo()[0] + cupy.get_default_memory_pool().free_bytes()
        return int(free)

    def put(self, array: Array, on_arrival: Callable[[Array], None] | None = None) -> Array:
        """`on_arrival` is given each run of rows as soon as its transfer is queued."""
        if isinstance(array, np.ndarray):
            return upload(array, on_arrival or (lambda part: None))
        if array.data.device_id != self.card.number:
            array = cupy.asarray(array)
        if on_arrival:
            on_arrival(array)
        return array

    def fetch(self, read: Callable[[], Array]) -> Array:
        values = read()
        with self.active(), _side_stream(self.card.number) as stream:
            values = self.put(values)
            stream.synchronize()
        return values

    def all_to_host(self, *arrays: Array) -> list[HostArray]:
        return download_all(arrays)

    def zeros(self, count: int) -> Array:
        """Small arrays share one call that clears them."""
        if count > ZEROED_WORDS // 4:
            return cupy.zeros(count, np.int64)
        if self._n_zeroed_used + count > ZEROED_WORDS:
            self._zeroed, self._n_zeroed_used = cupy.zeros(ZEROED_WORDS, np.int64), 0
        start, self._n_zeroed_used = self._n_zeroed_used, self._n_zeroed_used + round_up(count, 4)
        return self._zeroed[start : start + count]  # type: ignore[index]

    def weight_arguments(self, weights: Array | None) -> tuple[Array, np.int32]:
        """Return pointer and stride, so that one compiled kernel serves with and without."""
        return (_one(self.card), np.int32(0)) if weights is None else (weights, np.int32(1))

    def frame_of(self, rows: Rows) -> frame.Frame:
        sample = rows.sample
        if sample is None:
            indices = frame.sample_indices(len(rows.values), sample_size(*rows.values.shape))
            sample = ops.take(self, rows, self.put(indices)).get()
        return frame.frame_of(widen(np, sample), rows.metric)

    def screened(self, rows: Rows, n_clusters: int, points: frame.Frame, screen: str | None) -> Any:
        """Return what assigns with one screen, for its check."""
        return CupyBackend._assigner_in(self, rows, n_clusters, points)

    def nearest(self, rows: Rows, centers: Array) -> Array:
        if not frame.can_screen(rows.values.shape[1], len(centers)):
            return ops.try_every_center(self, rows, centers)
        points = self.frame_of(replace(rows, values=centers, sample=None))
        return self._assigner_in(rows, len(centers), points).assign(rows, centers)

    def assigner(self, rows: Rows, n_clusters: int) -> Assigner:
        if not frame.can_screen(rows.values.shape[1], n_clusters):
            return super().assigner(rows, n_clusters)
        return self._assigner_in(rows, n_clusters, self.frame_of(rows))

    def _assigner_in(self, rows: Rows, n_clusters: int, points: frame.Frame) -> Assigner:
        if rows.metric.has_means:
            return CublasAssigner(self, points)
        return super().assigner(rows, n_clusters)

    def _check_operations(self, job: Job) -> None:
        """Check those that every such job needs."""
        values, metric = job.matrix, job.metric
        with self.active():
            if isinstance(values, SparseMatrix):
                verify(self, checks.check_sparse, values, metric, 2)
                return
            verify(self, checks.check_range, values)
            verify(self, checks.check_distances, values, metric)
            if metric.p < np.inf and frame.can_screen(values.shape[1], job.n_clusters):
                self._check_assignment(job)
            if job.n_passes > 1 and metric.has_means:
                verify(self, checks.check_moves, values)
                verify(self, checks.check_means, None, values.shape[1], metric.is_angular)

    def _check_assignment(self, job: Job) -> None:
        verify(self, checks.check_assignment, job.matrix, job.metric, 15, None)

    capabilities = ops.declare(free_bytes, fetch, all_to_host, zeros, nearest)


@cache
def _side_stream(number: int) -> Any:
    """One for each card, since CuPy reuses memory only within a stream."""
    with cupy.cuda.Device(number):
        return cupy.cuda.Stream(non_blocking=True)


@cache
def _one(card: DeviceInfo) -> Array:
    one = cupy.ones(1, np.float64)
    cupy.cuda.get_current_stream().synchronize()  # other streams will read it
    return one
