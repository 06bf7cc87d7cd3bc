"""The tuned GPU backend: the protocol's operations as Triton kernels."""

from fractions import Fraction
from functools import cached_property
from typing import Any

import cupy
import numpy as np

from gpukmeans.backends import ops
from gpukmeans.backends.cuda import tiles
from gpukmeans.backends.cuda.assigner import CudaAssigner, ScreenedRows, verify_screen
from gpukmeans.backends.cuda.checks import known_answers as checks
from gpukmeans.backends.cuda.checks.first_use import verify
from gpukmeans.backends.cuda.cupy_backend import (
    MULTIPROCESSORS_PER_THREAD,
    CupyBackend,
    sample_size,
)
from gpukmeans.backends.cuda.device_info import DeviceInfo
from gpukmeans.backends.cuda.fallback import give_up_kernels, or_array_operations
from gpukmeans.backends.cuda.kernels import centers as center_kernels
from gpukmeans.backends.cuda.kernels import decision, distance, sampling, silhouette_sums, summing
from gpukmeans.backends.cuda.launcher import (
    Launch,
    current_stream,
    launch,
    matrix_arguments,
    prepare,
)
from gpukmeans.backends.cuda.reduction import Reducer
from gpukmeans.backends.cuda.sparse import TritonSparseBackend
from gpukmeans.backends.cuda.tiles import block_for
from gpukmeans.backends.cuda.transfer import status
from gpukmeans.backends.cuda.transfer.download import Download
from gpukmeans.backends.job import Job
from gpukmeans.backends.protocol import Assigner, ClusterSums, Rows
from gpukmeans.numerics import frame, limbs
from gpukmeans.numerics.chunks import ceil_div
from gpukmeans.numerics.fixed_point import TOTAL_BITS
from gpukmeans.numerics.metrics import EUCLIDEAN, Metric
from gpukmeans.numerics.types import Array, HostArray
from gpukmeans.runtime.errors import KernelError

DISTANCE_ROWS = 128
MATRIX_ROWS, MATRIX_CENTERS = 32, 16
BATCH_ROWS, BATCH_CENTERS = 32, 16
SUMMED_ROWS = 4096
SCORED_ROWS = 32
DRAWN_ROWS, DRAWS = 1024, 128
COUNTERS, MAX_COUNT_COPIES = 1024, 64  # that `count_labels` spreads its atomics over
MAX_SPARE_BYTES = 1 << 21  # of centers that are read in case they are wanted
MAX_SAMPLED_FEATURES = 1024  # up to which `load` brings the frame's sample along


class TritonBackend(CupyBackend):
    """See `protocol.Backend`, and `first_use.py` for how each operation is checked."""

    runs_ahead = True

    def __init__(self, card: DeviceInfo) -> None:
        super().__init__(card)
        self.reducer = Reducer(self)
        self._extrapolations: dict[tuple[Any, ...], Launch] = {}

    def accept(self, job: Job, checks_now: bool) -> None:
        """Each kernel is checked before its first use anyway. By then the job cannot move."""
        self.job = job
        try:
            if checks_now:
                self._check_operations(job)
        except KernelError as error:
            give_up_kernels(self, error)

    def speed_in_threads(self, job: Job) -> float:
        if self.has_failed:
            return super().speed_in_threads(job)
        if self.card.capability >= tiles.MIN_TENSOR_CORE_CAPABILITY:
            return np.inf
        return self.card.n_multiprocessors / MULTIPROCESSORS_PER_THREAD

    def screens_for(self, metric: Metric, n_features: int, n_clusters: int) -> list[str]:
        if not metric.has_means:
            return [tiles.POWERS]
        return list(tiles.screens_for(self.card, n_features, n_clusters))

    def sparse_backend(self) -> TritonSparseBackend:
        return TritonSparseBackend(self)

    # Rows

    @or_array_operations
    def load(self, values: Array, metric: Metric = EUCLIDEAN) -> Rows:
        n_rows, n_features = values.shape
        # The sample comes in the same read as the range. Rows on the host need no read.
        is_sampled = not isinstance(values, np.ndarray) and n_features <= MAX_SAMPLED_FEATURES
        n_sampled = sample_size(n_rows, n_features)
        found = self.zeros(2 + n_sampled * n_features * is_sampled)

        def measure(part: Array) -> None:
            verify(self, checks.check_range, part)
            rows, columns, warps = block_for("magnitude_range", n_features)
            n_programs = min(ceil_div(len(part), rows), 64 // warps * self.n_multiprocessors)
            launch(
                self.card, summing.magnitude_range, n_programs,
                *matrix_arguments(part), np.int32(len(part)), found,
                np.int32(n_sampled * is_sampled), n_features, rows, columns, warps=warps,
            )  # fmt: skip

        given, values = values, self.put(values, on_arrival=measure)
        bits = found.get()
        extremes = [bits[0], min(bits[1] ^ limbs.MAGNITUDE_BITS, limbs.INFINITY_BITS)]
        largest, smallest = np.array(extremes).view(np.float64).tolist()
        sample = bits[2:].view(np.float64).reshape(-1, n_features) if is_sampled else None
        if isinstance(given, np.ndarray) and n_features <= MAX_SAMPLED_FEATURES:
            sample = given[frame.sample_indices(n_rows, n_sampled)]
        return Rows(values, largest, smallest, metric, sample)

    @or_array_operations
    def take(self, rows: Rows, indices: Array) -> Array:
        values, taken = rows.values, cupy.empty((len(indices), rows.values.shape[1]), np.float64)
        if len(indices):
            verify(self, checks.check_take, values)
            n_rows, columns, warps = block_for("take_rows", values.shape[1])
            launch(
                self.card, center_kernels.take_rows, ceil_div(len(indices), n_rows),
                *matrix_arguments(values), cupy.ascontiguousarray(indices, np.int64),
                np.int32(len(indices)), taken, values.shape[1], n_rows, columns, warps=warps,
            )  # fmt: skip
        return taken

    # Distances

    @or_array_operations
    def distance_matrix(
        self, rows: Rows, centers: Array, dtype: np.dtype[Any], as_roots: bool = True
    ) -> Array:
        verify(self, checks.check_matrix, rows.values, rows.metric, dtype, as_roots)
        (n_rows, n_features), n_clusters = rows.values.shape, len(centers)
        matrix = cupy.empty((n_rows, n_clusters), dtype)
        n_programs = ceil_div(n_rows, MATRIX_ROWS) * ceil_div(n_clusters, MATRIX_CENTERS)
        launch(
            self.card, distance.distance_matrix, n_programs,
            *matrix_arguments(rows.values), np.int32(n_rows), centers, np.int32(n_clusters), matrix,
            as_roots, n_features, rows.metric, MATRIX_ROWS, MATRIX_CENTERS, warps=8,
        )  # fmt: skip
        return matrix

    @or_array_operations
    def label_distances(self, rows: Rows, centers: Array, labels: Array) -> Array:
        verify(self, checks.check_distances, rows.values, rows.metric)
        n_rows, n_features = rows.values.shape
        distances = cupy.empty(n_rows, np.float64)
        launch(
            self.card, distance.label_distances, ceil_div(n_rows, DISTANCE_ROWS),
            *matrix_arguments(rows.values), np.int32(n_rows), centers, labels, distances,
            n_features, rows.metric, DISTANCE_ROWS, warps=8,
        )  # fmt: skip
        return distances

    @or_array_operations
    def score(self, rows: Rows, weights: Array, centers: Array, labels: Array) -> ops.Score:
        verify(self, checks.check_cost, rows.values, rows.metric)
        (n_rows, n_features), n_copies = rows.values.shape, _count_copies(len(centers))
        found = self.zeros(limbs.ALL_LIMBS + n_copies * len(centers))
        launch(
            self.card, summing.add_costs, ceil_div(n_rows, DISTANCE_ROWS),
            *matrix_arguments(rows.values), np.int32(n_rows), *self.weight_arguments(weights),
            centers, labels, found, np.int32(n_copies), np.int32(len(centers)),
            n_features, rows.metric, DISTANCE_ROWS, warps=8,
        )  # fmt: skip
        found, *copy = self.all_to_host(found, *[centers] * (centers.nbytes <= MAX_SPARE_BYTES))
        sizes = found[limbs.ALL_LIMBS :].reshape(n_copies, -1).sum(axis=0)
        return ops.Score(limbs.to_fraction(found[: limbs.ALL_LIMBS]), sizes, *copy)

    @or_array_operations
    def add_distances(self, distances: Array, seen: Any, seeing: Any) -> None:
        verify(self, checks.check_silhouette_sums)
        sizes = *(stride // distances.itemsize for stride in distances.strides), *distances.shape
        launch(
            self.card, silhouette_sums.add_distances, ceil_div(distances.shape[1], SCORED_ROWS),
            distances, *map(np.int32, sizes), seen.labels, seen.weights, seen.closing,
            seeing.labels, seeing.running, seeing.own, seeing.other, SCORED_ROWS, warps=1,
        )  # fmt: skip

    # Assignment

    @or_array_operations
    def nearest_each(self, rows: Rows, centers: Array, problems: HostArray, labels: Array) -> None:
        verify(self, checks.check_batch, rows.values, rows.metric)
        n_problems, n_clusters, n_features = centers.shape
        n_rows = len(labels) // n_problems
        launch(
            self.card, decision.decide_in_batch, len(problems) * ceil_div(n_rows, BATCH_ROWS),
            *matrix_arguments(rows.values), np.int32(n_rows), centers, np.int32(n_clusters),
            self.put(problems.astype(np.int32)), labels,
            n_features, rows.metric, BATCH_ROWS, BATCH_CENTERS, warps=8,
        )  # fmt: skip

    def screened(self, rows: Rows, n_clusters: int, points: frame.Frame, screen: str | None) -> Any:
        return ScreenedRows(self, rows.values, n_clusters, points, str(screen))

    @or_array_operations
    def _assigner_in(self, rows: Rows, n_clusters: int, points: frame.Frame) -> Assigner:
        screens = self.screens_for(points.metric, len(points.offset), n_clusters)
        return CudaAssigner(self, n_clusters, points, screens)

    def _check_assignment(self, job: Job) -> None:
        screen = self.screens_for(job.metric, job.matrix.shape[1], job.n_clusters)[0]
        verify_screen(self, job.matrix, job.metric, job.n_clusters, screen)

    # Sums and centers

    @or_array_operations
    def start_sums(
        self, rows: Rows, weights: Array | None, labels: Array, sums: ClusterSums
    ) -> None:
        self.reducer.add_all(rows.values, weights, labels, sums)

    @or_array_operations
    def reduce(self, rows: Rows, weights: Array | None, labels: Array, sums: ClusterSums) -> None:
        self.reducer.move(rows.values, weights, labels, sums)

    @or_array_operations
    def means(self, sums: ClusterSums, centers: Array, dtype: np.dtype[Any], metric: Metric) -> Any:
        prepared = self.reducer.means_launch(sums, centers, dtype, metric.is_angular)
        means, report = cupy.empty(centers.shape, np.float64), self.zeros(status.SIZE)
        prepared.run(stream := current_stream(), old=centers, new=means, status=report)
        update = status.QueuedUpdate(means, report, self._status_download)
        update.start_reading(stream)
        return update

    @or_array_operations
    def extrapolate(
        self,
        points: Array,
        earlier: Array,
        share: float,
        bound: float,
        metric: Metric,
        dtype: np.dtype[Any],
    ) -> Array:
        centers, key = cupy.empty(points.shape, np.float64), (points.shape, bound, metric, dtype)
        if not (prepared := self._extrapolations.get(key)):
            (n_clusters, n_features), as_directions = points.shape, metric.is_angular
            verify(self, checks.check_extrapolation, None, n_features, as_directions)
            rows, columns, warps = block_for("extrapolate", n_features)
            prepared = self._extrapolations[key] = prepare(
                self.card, center_kernels.extrapolate, ceil_div(n_clusters, rows),
                points, earlier, np.float64(share), np.float64(bound), np.int32(n_clusters),
                centers, np.int32(dtype == np.float32), int(as_directions), n_features, rows,
                columns, warps=warps,
            )  # fmt: skip
        prepared.set_float("share", share)
        prepared.run(points=points, earlier=earlier, centers=centers)
        return centers

    @or_array_operations
    def total(self, values: Array, weights: Array | None = None) -> Fraction:
        verify(self, checks.check_total)
        total = self.zeros(limbs.ALL_LIMBS)
        launch(
            self.card, summing.add_up, ceil_div(len(values), SUMMED_ROWS),
            values, *self.weight_arguments(weights), np.int32(len(values)), total, SUMMED_ROWS,
            warps=8,
        )  # fmt: skip
        return limbs.to_fraction(total.get())

    @or_array_operations
    def count(self, labels: Array, n_clusters: int, weights: Array | None, scale: float) -> Array:
        verify(self, checks.check_counts)
        n_copies = _count_copies(n_clusters)
        counts = self.zeros(n_copies * n_clusters)
        launch(
            self.card, summing.count_labels, ceil_div(len(labels), SUMMED_ROWS),
            labels, *self.weight_arguments(weights), np.float64(scale), np.int32(len(labels)),
            counts, np.int32(n_copies), np.int32(n_clusters), SUMMED_ROWS, warps=8,
        )  # fmt: skip
        return counts.reshape(n_copies, n_clusters)

    @or_array_operations
    def draw(self, costs: Array, uniforms: HostArray) -> tuple[HostArray, float]:
        verify(self, checks.check_draws)
        n_rows, n_bits, n_draws = np.int32(len(costs)), len(costs).bit_length(), len(uniforms)
        scale = costs.max(), np.int64(TOTAL_BITS - n_bits)
        units, found = cupy.empty(len(costs), np.int64), cupy.empty(n_draws + 1, np.int64)
        launch(
            self.card, sampling.quantize_costs, ceil_div(len(costs), DRAWN_ROWS),
            costs, n_rows, *scale, units, DRAWN_ROWS,
        )  # fmt: skip
        launch(
            self.card, sampling.inverse_cdf, n_draws // DRAWS + 1,
            units.cumsum(), n_rows, np.int32(n_bits), *scale, self.put(uniforms),
            np.int32(n_draws), found, DRAWS,
        )  # fmt: skip
        rows = found.get()
        return rows[:-1], float(rows.view(np.float64)[-1])

    @cached_property
    def _status_download(self) -> Download:
        return Download((status.SIZE,), np.int64)

    capabilities = CupyBackend.capabilities | ops.declare(
        load, take, label_distances, score, add_distances, nearest_each, start_sums, means,
        extrapolate, total, count, draw, sparse_backend,
    )  # fmt: skip


def _count_copies(n_clusters: int) -> int:
    return min(ceil_div(COUNTERS, n_clusters), MAX_COUNT_COPIES)
