"""The float32 screen for few columns and few centers.

Rows are read in place, a strip at a time, with one row in each lane. Each row keeps its slack: a
lower bound on how much further away any other center is than its own. By the triangle inequality,
a pass lowers it by at most the centers' drift, so only rows without slack are scored (Hamerly,
2010). Rows that the scores leave without slack are decided by canonical distances.
"""

from typing import NamedTuple

import numpy as np

from gpukmeans.backends.cpu.assign import bounds
from gpukmeans.backends.cpu.assign.blocked.encoding import Format, encode_centers
from gpukmeans.backends.cpu.assign.bounds import DOWN, INFINITY, ONE, ZERO
from gpukmeans.backends.cpu.assign.queues import append, append_lines, prefetch_some
from gpukmeans.backends.cpu.assign.screen import Outcome, RowScreen, SlackRows
from gpukmeans.backends.cpu.jit import simd
from gpukmeans.backends.cpu.jit.compiling import inline, kernel
from gpukmeans.backends.cpu.jit.scheduling import next_range
from gpukmeans.backends.cpu.jit.target import LANES, STRIP
from gpukmeans.backends.cpu.ops.distance import two_nearest
from gpukmeans.backends.cpu.read.reader import CACHE_LINE, Reader, read, reader_of
from gpukmeans.backends.cpu.read.transposing import copier_of, read_strip, suits_float32
from gpukmeans.numerics.chunks import round_up
from gpukmeans.numerics.frame import FAR, Frame
from gpukmeans.numerics.types import HostArray

MAX_FEATURES = 64
CHUNK = 4096
STRIP_VALUES = MAX_FEATURES * STRIP
QUEUE = CHUNK + 2 * STRIP
LINES = (8 * MAX_FEATURES // CACHE_LINE + 2) * STRIP


class NarrowCenters(NamedTuple):
    padded: HostArray
    lines: HostArray  # see `encoding.py`
    losses: HostArray  # the slack that each center's rows have lost; empty at the first call
    gamma: np.float32


class NarrowScreen(RowScreen):
    """See `screen.Screen`."""

    row_multiple = STRIP

    def __init__(self, n_features: int, n_clusters: int, frame: Frame) -> None:
        self.n_features, self.frame = n_features, frame
        self.form, self.suits_float32 = Format.of(n_features, as_bytes=False), suits_float32(frame)
        self.row_cost = 1 + (n_clusters + 8) * (n_features + 5) / (8 * LANES)

    def encode_centers(self, padded: HostArray, drifts: HostArray) -> NarrowCenters:
        lines = encode_centers(padded, self.n_features, self.frame, self.form)
        losses = np.zeros(round_up(len(drifts), LANES), np.float32)
        losses[: len(drifts)] = bounds.slack_losses(drifts)
        return NarrowCenters(padded, lines, losses, self.form.gamma)

    def assign(
        self, matrix: HostArray, rows: SlackRows, centers: NarrowCenters, schedule: HostArray
    ) -> Outcome:
        copier, reader = copier_of(matrix, self.suits_float32), reader_of(matrix)
        return Outcome(False, _assign(copier, reader, schedule, self.frame, rows, centers))


@kernel
def _assign(
    copier: int,
    reader: Reader,
    schedule: HostArray,
    frame: Frame,
    rows: SlackRows,
    centers: NarrowCenters,
) -> bool:
    (labels, slack), lines = rows, simd.scratch(np.int64, LINES)
    queue, strip = simd.scratch(np.uint32, QUEUE), simd.scratch(np.float32, STRIP_VALUES)
    new_labels, new_slack = simd.scratch(np.int32, STRIP), simd.scratch(np.float32, STRIP)
    (first, stop), longest = next_range(schedule), simd.splat(ZERO, STRIP)
    while first < stop:
        count = _list_without_slack(first, min(first + CHUNK, stop), rows, centers.losses, queue)
        for at in range(0, count, STRIP):
            read_strip(copier, reader, simd.address(queue, at), STRIP, frame, strip)
            ahead = lines, _list_lines(reader, queue, at + STRIP, lines)
            found, left, norm = _score(
                strip, reader.n_features, centers, np.float32(frame.floor), ahead
            )
            longest = simd.maximum(longest, norm)
            if queue[at + STRIP - 1] - queue[at] == STRIP - 1 and at + STRIP <= count:
                simd.store(labels, queue[at], found)
                simd.store(slack, queue[at], left)
            else:
                simd.store(new_labels, 0, found)
                simd.store(new_slack, 0, left)
                for lane in range(STRIP):
                    row = queue[at + lane]
                    labels[row], slack[row] = new_labels[lane], new_slack[lane]
            _decide(reader, queue, at, simd.bits(left <= 0), frame, centers.padded, rows)
        first, stop = (first + CHUNK, stop) if first + CHUNK < stop else next_range(schedule)
    are_near: bool = simd.greatest(longest) < FAR
    return are_near


@inline
def _list_without_slack(
    first: int, stop: int, rows: SlackRows, losses: HostArray, queue: HostArray
) -> int:
    """Subtract the losses from the slack, and list the rows that have none left."""
    count = 0
    for row in range(first, stop, LANES):
        marked = (1 << min(stop - row, LANES)) - 1
        if len(losses):
            lost = _look_up(losses, simd.load(rows.labels, row, LANES))
            left = (simd.load(rows.slack, row, LANES) - lost) * DOWN
            simd.store(rows.slack, row, left)
            marked &= simd.bits(left <= 0)
        count = append(queue, count, row, marked, LANES)
    if count:
        for at in range(count, count + 2 * STRIP, STRIP):
            simd.store(queue, at, simd.splat(queue[count - 1], STRIP))
    return count


def _gathered(table: HostArray, labels: simd.Vec) -> simd.Vec:
    return simd.gather(table, labels)


def _permuted(table: HostArray, labels: simd.Vec) -> simd.Vec:
    found = simd.splat(ZERO, LANES)
    for first in range(0, len(table), LANES):
        some = simd.permute(simd.load(table, first, LANES), labels)
        found = simd.where(labels >= first, some, found)
    return found


_look_up = inline(_permuted if LANES == 16 else _gathered)


@inline
def _list_lines(reader: Reader, queue: HostArray, first: int, lines: HostArray) -> int:
    """List the cache lines of a strip's rows, if each row is contiguous."""
    n_bytes = reader.n_features * reader.column_stride
    count = 0
    if not 0 < n_bytes <= 8 * reader.n_features:
        return 0
    span = np.int64(queue[first + STRIP - 1] - queue[first]) * reader.row_stride + n_bytes
    if 0 < span <= STRIP * (n_bytes + CACHE_LINE // 2):
        start = reader.address + queue[first] * reader.row_stride
        return int(append_lines(lines, 0, LINES, start, span))
    rows = simd.convert(simd.load(queue, first, STRIP), np.int64) * reader.row_stride
    for offset in range(0, n_bytes + CACHE_LINE - 1, CACHE_LINE):
        simd.store(lines, count, rows + (reader.address + min(offset, n_bytes - 1)))
        count += STRIP
    return count


@inline
def _score(
    strip: HostArray,
    n_features: int,
    centers: NarrowCenters,
    floor: float,
    ahead: tuple[HostArray, int],
) -> tuple[simd.Vec, simd.Vec, simd.Vec]:
    """Return each lane's best center, its slack and its norm."""
    best = second = simd.splat(INFINITY, STRIP)
    label, lines = simd.splat(np.int32(0), STRIP), centers.lines
    step, n_fetched = 2 * ahead[1] // len(centers.padded) + 1, 0
    # Two centers share each load, and keep enough additions in flight.
    for pair in range(len(lines) // 2):
        prefetch_some(ahead[0], ahead[1], n_fetched, step)
        center, other, n_fetched = np.uint32(2 * pair), np.uint32(2 * pair + 1), n_fetched + step
        score = simd.splat(lines[center, np.uint32(n_features)], STRIP)
        other_score = simd.splat(lines[other, np.uint32(n_features)], STRIP)
        for j in range(n_features):
            column = simd.load(strip, j * STRIP, STRIP)
            score = simd.multiply_add(column, lines[center, j], score)
            other_score = simd.multiply_add(column, lines[other, j], other_score)
        label = simd.where(score < best, center, label)
        second = simd.minimum(second, simd.maximum(best, score))
        best = simd.minimum(best, score)
        label = simd.where(other_score < best, other, label)
        second = simd.minimum(second, simd.maximum(best, other_score))
        best = simd.minimum(best, other_score)

    norm = simd.splat(ZERO, STRIP)
    for j in range(n_features):
        column = simd.load(strip, j * STRIP, STRIP)
        norm = simd.multiply_add(column, column, norm)
    norm = norm * (ONE - centers.gamma)
    upper = bounds.upper_bound(best + norm, floor, norm, centers.gamma)
    return label, (bounds.lower_bound(second + norm, floor) - upper) * DOWN, norm


@inline
def _decide(
    reader: Reader,
    queue: HostArray,
    first: int,
    lanes: int,
    frame: Frame,
    padded: HostArray,
    rows: SlackRows,
) -> None:
    while lanes:
        row = reader.ids[0] = queue[first + simd.lowest_bit(lanes)]
        read(reader, np.int64(1))
        rows.labels[row], best, second = two_nearest(frame.metric, reader.values, 0, padded)
        rows.slack[row] = bounds.exact_slack(best, second, frame)
        lanes &= lanes - 1
