"""Assignment for the metrics that have no dot product: canonical distances, eight at a time.

As in `narrow.py`, a row is skipped while it has slack.
"""

from typing import NamedTuple

import numpy as np

from gpukmeans.backends.cpu.assign.bounds import DOWN, exact_slack, slack_losses
from gpukmeans.backends.cpu.assign.screen import Outcome, RowScreen, SlackRows
from gpukmeans.backends.cpu.jit import simd
from gpukmeans.backends.cpu.jit.compiling import inline, kernel
from gpukmeans.backends.cpu.jit.scheduling import next_turn
from gpukmeans.backends.cpu.ops.distance import eight_distances, transpose
from gpukmeans.backends.cpu.read.reader import (
    LANE_NUMBERS,
    MAX_BATCH_ROWS,
    WIDTH,
    Reader,
    read,
    reader_of,
)
from gpukmeans.numerics.frame import Frame
from gpukmeans.numerics.types import HostArray

STATE = MAX_BATCH_ROWS * WIDTH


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
        self, matrix: HostArray, rows: SlackRows, centers: DirectCenters, turns: HostArray
    ) -> Outcome:
        _assign(reader_of(matrix), turns, self.frame, rows, centers)
        return Outcome()


@kernel
def _assign(
    reader: Reader, turns: HostArray, frame: Frame, rows: SlackRows, centers: DirectCenters
) -> None:
    row, stop = next_turn(turns)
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
            row, stop = next_turn(turns)


@inline
def _assign_batch(
    reader: Reader, count: int, frame: Frame, rows: SlackRows, centers: DirectCenters
) -> None:
    # For each row and lane. The outer loop is over centers, which keeps eight of them in the cache.
    bests, seconds = simd.scratch(np.float64, STATE), simd.scratch(np.float64, STATE)
    labels = simd.scratch(np.int64, STATE)
    for at in range(0, count * WIDTH, WIDTH):
        simd.store(bests, at, simd.splat(np.inf, WIDTH))
        simd.store(seconds, at, simd.splat(np.inf, WIDTH))
        simd.store(labels, at, simd.splat(0, WIDTH))

    for octet in range(len(centers.transposed)):
        ids = simd.load(LANE_NUMBERS, 0, WIDTH) + octet * WIDTH
        barrier = simd.where(ids < centers.n_clusters, simd.splat(0.0, WIDTH), np.inf)
        for i in range(count):
            found = eight_distances(frame.metric, reader.values, i, centers.transposed, octet)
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
        rivals = simd.where((ids == label) & (best == least), simd.load(seconds, at, WIDTH), best)
        rows.labels[reader.ids[i]] = label
        rows.slack[reader.ids[i]] = exact_slack(least, simd.least(rivals), frame)
