"""Assignment for the metrics that have no dot product: canonical distances, eight at a time.

Centers are `transposed`; see `distance.py`. Every distance is exact, so the only bound is that of
`narrow.py`: a row is skipped while it has slack.
"""

from typing import NamedTuple

import numpy as np

from gpukmeans.backends.cpu.assign.bounds import DOWN, exact_slack, slack_losses
from gpukmeans.backends.cpu.assign.screen import Outcome, RowScreen, SlackRows
from gpukmeans.backends.cpu.jit import simd
from gpukmeans.backends.cpu.jit.compiling import inline, kernel
from gpukmeans.backends.cpu.jit.scheduling import next_range
from gpukmeans.backends.cpu.ops.distance import eight_distances, transpose
from gpukmeans.backends.cpu.read.reader import MAX_BATCH_ROWS, WIDTH, Reader, read, reader_of
from gpukmeans.numerics.frame import Frame
from gpukmeans.numerics.types import HostArray

STATE, LANE_NUMBERS = MAX_BATCH_ROWS * WIDTH, np.arange(WIDTH)


class DirectCenters(NamedTuple):
    transposed: HostArray
    n_clusters: int
    losses: HostArray


class DirectScreen(RowScreen):
    """See `screen.Screen`."""

    def __init__(self, n_features: int, n_clusters: int, frame: Frame) -> None:
        self.frame = frame
        self.row_cost = 10 + n_clusters * (n_features + 8) / (2 if frame.metric.p % 1 else 16)

    def encode_centers(self, padded: HostArray, drifts: HostArray) -> DirectCenters:
        transposed = transpose(self.frame.metric, padded)
        return DirectCenters(transposed, len(padded), slack_losses(drifts))

    def assign(
        self, matrix: HostArray, rows: SlackRows, centers: DirectCenters, schedule: HostArray
    ) -> Outcome:
        _assign(reader_of(matrix), schedule, self.frame, rows, centers)
        return Outcome()


@kernel
def _assign(
    reader: Reader, schedule: HostArray, frame: Frame, rows: SlackRows, centers: DirectCenters
) -> None:
    row, stop = next_range(schedule)
    while row < stop:
        count = 0
        while row < stop and count < len(reader.ids):
            left = np.float32(0)
            if len(centers.losses):
                left = (rows.slack[row] - centers.losses[np.uint32(rows.labels[row])]) * DOWN
            reader.ids[count], rows.slack[row] = row, left
            count += int(left <= 0)
            row += 1
        read(reader, count)
        _assign_batch(reader, count, frame, rows, centers)
        if row == stop:
            row, stop = next_range(schedule)


@inline
def _assign_batch(
    reader: Reader, count: int, frame: Frame, rows: SlackRows, centers: DirectCenters
) -> None:
    # These are [rows, lanes]. The outer loop is over panels, so that each stays in the cache.
    bests, seconds = simd.scratch(np.float64, STATE), simd.scratch(np.float64, STATE)
    labels = simd.scratch(np.int64, STATE)
    for at in range(0, count * WIDTH, WIDTH):
        simd.store(bests, at, simd.splat(np.inf, WIDTH))
        simd.store(seconds, at, simd.splat(np.inf, WIDTH))
        simd.store(labels, at, simd.splat(0, WIDTH))

    for panel in range(len(centers.transposed)):
        ids = simd.load(LANE_NUMBERS, 0, WIDTH) + panel * WIDTH
        barrier = simd.where(ids < centers.n_clusters, simd.splat(0.0, WIDTH), np.inf)
        for i in range(count):
            found = eight_distances(frame.metric, reader.values, i, centers.transposed, panel)
            found, at = found + barrier, i * WIDTH
            best, second = simd.load(bests, at, WIDTH), simd.load(seconds, at, WIDTH)
            simd.store(labels, at, simd.where(found < best, ids, simd.load(labels, at, WIDTH)))
            simd.store(seconds, at, simd.minimum(second, simd.maximum(best, found)))
            simd.store(bests, at, simd.minimum(best, found))

    for i in range(count):
        at = i * WIDTH
        best, ids = simd.load(bests, at, WIDTH), simd.load(labels, at, WIDTH)
        least = simd.least(best)
        label = simd.least(simd.where(best == least, ids, centers.n_clusters))
        others = simd.where((ids == label) & (best == least), simd.load(seconds, at, WIDTH), best)
        rows.labels[reader.ids[i]] = label
        rows.slack[reader.ids[i]] = exact_slack(least, simd.least(others), frame)
