"""The D² sampler of greedy k-means++ on the CPU.

Each row has its nearest center, its distance to it, and from that a fixed-point weight. Weights
are also summed for each chunk of rows, so that the inverse CDF is found in two short scans. By the
triangle inequality, a candidate cannot be closer to a row that lies within half the distance from
its own center to the candidate. So most rows are never read.
"""

from functools import reduce
from typing import Any

import numpy as np

from gpukmeans.backends import ops
from gpukmeans.backends.cpu.jit import simd
from gpukmeans.backends.cpu.jit.compiling import inline, kernel
from gpukmeans.backends.cpu.ops.distance import distance, eight_distances, pad, transpose
from gpukmeans.backends.cpu.read.reader import WIDTH, Reader, read, reader_of
from gpukmeans.backends.protocol import Backend, Rows
from gpukmeans.numerics.chunks import ceil_div
from gpukmeans.numerics.fixed_point import MIN_TOTAL, quantize, scale_for
from gpukmeans.numerics.metrics import Metric
from gpukmeans.numerics.types import HostArray

CHUNK = 1024
# These margins are far wider than the rounding error of a canonical distance.
SAFE_FRACTION = 1 - 2.0**-20
COSINE_ERROR = 2.0**-48  # for each column
UNDERFLOW = 2.0**-1000


class CpuD2Sampler:
    """See `ops.D2Sampler`."""

    def __init__(
        self, backend: Backend, spread: Any, rows: Rows, weights: HostArray, first: HostArray
    ) -> None:
        self.spread = spread
        self.matrix, self.metric = rows.values, rows.metric
        self.weights = weights
        n_rows, n_features = self.matrix.shape
        self.centers = pad(first).copy()  # with room to grow
        self.n_centers = 1
        self.labels = np.zeros(n_rows, np.int32)
        self.closest = ops.label_distances(backend, rows, first, self.labels)
        self.closer = np.empty(n_rows, np.int32)  # bit i mod 32 is set if candidate i is closer
        self.chunk_totals = np.zeros(ceil_div(n_rows, CHUNK), np.int64)
        self.total = 0
        self.fraction = 0.5**self.metric.p * SAFE_FRACTION
        self.error = COSINE_ERROR * n_features if self.metric.is_angular else UNDERFLOW

    def draw(self, uniforms: HostArray) -> HostArray:
        if self.total < MIN_TOTAL:
            costs = self.closest * self.weights if len(self.weights) else self.closest
            self.scale = float(scale_for(np, costs.max(), len(costs)))
            starts = np.arange(0, len(costs), CHUNK)
            np.add.reduceat(quantize(costs, self.scale), starts, out=self.chunk_totals)
            self.total = int(self.chunk_totals.sum())
        rows = np.zeros(len(uniforms), np.int64)
        if self.total:
            _inverse_cdf(
                self.closest, self.weights, self.scale, self.chunk_totals, self.total,
                uniforms, rows,
            )  # fmt: skip
        return rows

    def accept_best(self, candidates: HostArray) -> int:
        metric, padded, label = self.metric, pad(candidates), self.n_centers
        transposed, safe = transpose(metric, padded), np.empty(label)
        _safe_distances(metric, self.centers, transposed, self.fraction, self.error, safe)

        def try_candidates(start: int, stop: int) -> HostArray:
            gains = np.zeros(WIDTH * len(transposed), np.int64)
            _try_candidates(
                metric, reader_of(self.matrix), start, stop, transposed, safe, self.labels,
                self.closest, self.weights, self.scale, self.closer, gains,
            )  # fmt: skip
            return gains

        def add_center(start: int, stop: int) -> None:
            _add_center(
                metric, reader_of(self.matrix), start, stop, padded, best, label, self.closer,
                self.weights, self.scale, self.labels, self.closest, self.chunk_totals,
            )  # fmt: skip

        n_rows, n_features = self.matrix.shape
        gains = reduce(np.add, self.spread(try_candidates, n_rows, 1 + n_features / 4))
        best = int(gains.argmax())
        self.spread(add_center, n_rows, 0.5 + n_features / label, CHUNK)
        self.total -= int(gains[best])
        if label == len(self.centers):
            self.centers = np.concatenate([self.centers, self.centers])
        self.centers[label] = padded[best]
        self.n_centers += 1
        return best


@kernel
def _safe_distances(
    metric: Metric,
    centers: HostArray,
    transposed: HostArray,
    fraction: float,
    error: float,
    safe: HostArray,  # OUT: for each center, the distance within which no candidate is closer
) -> None:
    for center in range(len(safe)):
        nearest = simd.splat(np.inf, WIDTH)
        for panel in range(len(transposed)):
            found = eight_distances(metric, centers, center, transposed, panel)
            nearest = simd.minimum(nearest, found)
        safe[center] = simd.least(nearest) * fraction - error


@inline
def _weight(squared: float, weights: HostArray, row: int, scale: float) -> np.int64:
    return np.int64((squared * weights[row] if len(weights) else squared) * scale)


@kernel
def _inverse_cdf(
    closest: HostArray,
    weights: HostArray,
    scale: float,
    chunk_totals: HostArray,
    total: int,
    uniforms: HostArray,
    rows: HostArray,  # OUT
) -> None:
    for i in range(len(uniforms)):
        left, chunk = simd.minimum(np.int64(uniforms[i] * total), total - 1), 0
        while left >= chunk_totals[chunk]:
            left -= chunk_totals[chunk]
            chunk += 1
        row = chunk * CHUNK - 1
        while left >= 0:
            row += 1
            left -= _weight(closest[row], weights, row, scale)
        rows[i] = row


@kernel
def _try_candidates(
    metric: Metric,
    reader: Reader,
    start: int,
    stop: int,
    transposed: HostArray,
    safe: HostArray,
    labels: HostArray,
    closest: HostArray,
    weights: HostArray,
    scale: float,
    closer: HostArray,  # OUT
    gains: HostArray,  # INOUT
) -> None:
    row = start
    while row < stop:
        count = 0
        while row < stop and count < len(reader.ids):
            closer[row] = 0
            reader.ids[count] = row
            count += closest[row] > safe[np.uint32(labels[row])]
            row += 1
        read(reader, count)
        for panel in range(len(transposed)):
            gained = simd.load(gains, panel * WIDTH, WIDTH)
            for i in range(count):
                at = reader.ids[i]
                found = eight_distances(metric, reader.values, i, transposed, panel)
                closer[at] |= simd.bits(found < closest[at]) << (panel * WIDTH & 31)
                left = simd.minimum(found, closest[at]) * (weights[at] if len(weights) else 1.0)
                current = _weight(closest[at], weights, at, scale)
                gained = gained + (current - simd.convert(left * scale, np.int64))
            simd.store(gains, panel * WIDTH, gained)


@kernel
def _add_center(
    metric: Metric,
    reader: Reader,
    start: int,
    stop: int,
    padded: HostArray,
    index: int,
    label: int,
    closer: HostArray,
    weights: HostArray,
    scale: float,
    labels: HostArray,  # INOUT
    closest: HostArray,  # INOUT
    chunk_totals: HostArray,  # INOUT
) -> None:
    row = start
    while row < stop:
        count = 0
        while row < stop and count < len(reader.ids):
            reader.ids[count] = row
            count += (closer[row] >> (index & 31)) & 1
            row += 1
        read(reader, count)
        for i in range(count):
            at = reader.ids[i]
            found = distance(metric, reader.values, i, padded, index)
            if found < closest[at]:
                lost = _weight(closest[at], weights, at, scale) - _weight(found, weights, at, scale)
                chunk_totals[at // CHUNK] -= lost
                labels[at], closest[at] = label, found
