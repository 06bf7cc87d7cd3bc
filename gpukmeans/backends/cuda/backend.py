"""The tuned GPU backend: the protocol's operations as Triton kernels."""

from collections.abc import Iterator
from dataclasses import replace
from fractions import Fraction
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import cupy
import numpy as np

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
from gpukmeans.backends.cuda.tiles import (
    MIN_TENSOR_CORE_CAPABILITY,
    POWERS,
    block_for,
    screens_for,
)
from gpukmeans.backends.cuda.transfer import status
from gpukmeans.backends.cuda.transfer.download import Download
from gpukmeans.backends.protocol import Assigner, ClusterSums, Rows, Score, SilhouetteSums
from gpukmeans.numerics import frame, limbs
from gpukmeans.numerics.chunks import ceil_div, round_up
from gpukmeans.numerics.fixed_point import TOTAL_BITS
from gpukmeans.numerics.metrics import EUCLIDEAN, Metric
from gpukmeans.numerics.types import Array, HostArray
from gpukmeans.runtime.errors import KernelError

if TYPE_CHECKING:
    from gpukmeans.backends.selection import Job

DISTANCE_ROWS, DISTANCE_WARPS, WIDE_DISTANCE_LOADS = 128, 8, True
MATRIX_ROWS, MATRIX_CENTERS = 32, 16
STACKED_ROWS, STACKED_CENTERS = 32, 16
SUMMED_ROWS = 4096
TALLIED_ROWS = 32
DRAWN_ROWS, DRAWS = 1024, 128
COUNTERS, MAX_COUNT_COPIES = 1024, 64  # that `count_labels` spreads its atomics over
ZEROED_WORDS = 1 << 17  # cleared at a time, for small results
MAX_SPARE_BYTES = 1 << 21  # of centers that are read in case they are wanted
MAX_SAMPLED_FEATURES = 1024  # up to which `load` brings the frame's sample along


class TritonBackend(CupyBackend):
    """See `protocol.Backend`, and `first_use.py` for how each operation is checked."""

    runs_ahead = True

    def __init__(self, card: DeviceInfo, only_screen: str | None = None) -> None:
        super().__init__(card)
        self.only_screen, self.reducer = only_screen, Reducer(self)
        self._zeroed, self._n_zeroed_used = None, ZEROED_WORDS
        self._extrapolations: dict[tuple[Any, ...], Launch] = {}

    def accept(self, job: "Job", checks_now: bool) -> None:
        """Each kernel is checked before its first use anyway. By then the job cannot move."""
        self.job = job
        try:
            if checks_now:
                self._check_operations(job)
        except KernelError as error:
            give_up_kernels(self, error)

    def speed_in_threads(self, job: "Job") -> float:
        if self.has_failed:
            return super().speed_in_threads(job)
        if self.card.capability >= MIN_TENSOR_CORE_CAPABILITY:
            return np.inf
        return self.card.n_multiprocessors / MULTIPROCESSORS_PER_THREAD

    def screens_for(self, metric: Metric, n_features: int, n_clusters: int) -> list[str]:
        if not metric.has_means:
            return [POWERS]
        chosen = screens_for(self.card, n_features, n_clusters)
        return [self.only_screen] if self.only_screen else list(chosen)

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

    def distance_chunks(self, rows: Rows, centers: Array) -> Iterator[tuple[slice, Array]]:
        if self.has_failed:
            yield from super().distance_chunks(rows, centers)
            return
        for chunk in self._chunks(len(rows.values), len(centers)):
            part = replace(rows, values=rows.values[chunk])
            yield chunk, self.distance_matrix(part, centers, np.dtype(np.float64), as_roots=False)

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
            *matrix_arguments(rows.values, WIDE_DISTANCE_LOADS), np.int32(n_rows), centers, labels, distances,
            n_features, rows.metric, DISTANCE_ROWS, warps=DISTANCE_WARPS,
        )  # fmt: skip
        return distances

    def cost(self, rows: Rows, weights: Array | None, centers: Array, labels: Array) -> Fraction:
        if self.has_failed:
            return super().cost(rows, weights, centers, labels)
        return self.score(rows, weights, centers, labels).cost

    @or_array_operations
    def score(self, rows: Rows, weights: Array | None, centers: Array, labels: Array) -> Score:
        verify(self, checks.check_cost, rows.values, rows.metric)
        (n_rows, n_features), n_copies = rows.values.shape, _count_copies(len(centers))
        found = self.zeros(limbs.ALL_LIMBS + n_copies * len(centers))
        launch(
            self.card, summing.add_costs, ceil_div(n_rows, DISTANCE_ROWS),
            *matrix_arguments(rows.values, WIDE_DISTANCE_LOADS), np.int32(n_rows), *self.weight_arguments(weights),
            centers, labels, found, np.int32(n_copies), np.int32(len(centers)),
            n_features, rows.metric, DISTANCE_ROWS, warps=DISTANCE_WARPS,
        )  # fmt: skip
        found, *copy = self.all_to_host(found, *[centers] * (centers.nbytes <= MAX_SPARE_BYTES))
        sizes = found[limbs.ALL_LIMBS :].reshape(n_copies, -1).sum(axis=0)
        return Score(limbs.to_fraction(found[: limbs.ALL_LIMBS]), sizes, *copy)

    @or_array_operations
    def add_distances(self, distances: Array, seen: SilhouetteSums, seeing: SilhouetteSums) -> None:
        verify(self, checks.check_tally)
        sizes = *(stride // distances.itemsize for stride in distances.strides), *distances.shape
        launch(
            self.card, silhouette_sums.add_distances, ceil_div(distances.shape[1], TALLIED_ROWS),
            distances, *map(np.int32, sizes), seen.labels, seen.weights, seen.closing,
            seeing.labels, seeing.running, seeing.own, seeing.other, TALLIED_ROWS, warps=1,
        )  # fmt: skip

    # Assignment

    @or_array_operations
    def nearest_each(self, rows: Rows, centers: Array, problems: HostArray, labels: Array) -> None:
        verify(self, checks.check_stack, rows.values, rows.metric)
        n_problems, n_clusters, n_features = centers.shape
        n_rows = len(labels) // n_problems
        launch(
            self.card, decision.decide_in_stack, len(problems) * ceil_div(n_rows, STACKED_ROWS),
            *matrix_arguments(rows.values), np.int32(n_rows), centers, np.int32(n_clusters),
            self.put(problems.astype(np.int32)), labels,
            n_features, rows.metric, STACKED_ROWS, STACKED_CENTERS, warps=8,
        )  # fmt: skip

    def screened(self, rows: Rows, n_clusters: int, points: frame.Frame, screen: str | None) -> Any:
        return ScreenedRows(self, rows.values, n_clusters, points, str(screen))

    @or_array_operations
    def _assigner_in(self, rows: Rows, n_clusters: int, points: frame.Frame) -> Assigner:
        return CudaAssigner(self, n_clusters, points)

    def _check_assignment(self, job: "Job") -> None:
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
    def means(
        self, sums: ClusterSums, centers: Array, dtype: np.dtype[Any], as_directions: bool
    ) -> Any:
        prepared = self.reducer.means_launch(sums, centers, dtype, as_directions)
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
    def count(self, labels: Array, n_clusters: int, weights: Array | None, rate: float) -> Array:
        verify(self, checks.check_counts)
        n_copies = _count_copies(n_clusters)
        counts = self.zeros(n_copies * n_clusters)
        launch(
            self.card, summing.count_labels, ceil_div(len(labels), SUMMED_ROWS),
            labels, *self.weight_arguments(weights), np.float64(rate), np.int32(len(labels)),
            counts, np.int32(n_copies), np.int32(n_clusters), SUMMED_ROWS, warps=8,
        )  # fmt: skip
        return counts.reshape(n_copies, n_clusters)

    @or_array_operations
    def draw(self, shares: Array, uniforms: HostArray) -> tuple[HostArray, float]:
        verify(self, checks.check_draws)
        n_rows, n_bits, n_draws = np.int32(len(shares)), len(shares).bit_length(), len(uniforms)
        rate = shares.max(), np.int64(TOTAL_BITS - n_bits)
        tickets, found = cupy.empty(len(shares), np.int64), cupy.empty(n_draws + 1, np.int64)
        launch(
            self.card, sampling.issue_tickets, ceil_div(len(shares), DRAWN_ROWS),
            shares, n_rows, *rate, tickets, DRAWN_ROWS,
        )  # fmt: skip
        launch(
            self.card, sampling.find_holders, n_draws // DRAWS + 1,
            tickets.cumsum(), n_rows, np.int32(n_bits), *rate, self.put(uniforms),
            np.int32(n_draws), found, DRAWS,
        )  # fmt: skip
        rows = found.get()
        return rows[:-1], float(rows.view(np.float64)[-1])

    @cached_property
    def _status_download(self) -> Download:
        return Download((status.SIZE,), np.int64)


def _count_copies(n_clusters: int) -> int:
    return min(ceil_div(COUNTERS, n_clusters), MAX_COUNT_COPIES)


@cache
def _one(card: DeviceInfo) -> Array:
    one = cupy.ones(1, np.float64)
    cupy.cuda.get_current_stream().synchronize()  # other streams will read it
    return one
