"""The float32 screen for few columns and few centers. Lanes are rows.

The screening copy is [n / STRIP, d, STRIP]. Each row keeps its slack: how much further away every
other center is than its own, at least. Only rows whose slack the centers' drift has used up are
scored (Hamerly, 2010), and only those that the scores leave without slack are decided exactly.
"""

from typing import NamedTuple

import numpy as np

from gpukmeans.backends.array.arithmetic import directions
from gpukmeans.backends.chunks import round_up
from gpukmeans.backends.cpu import simd
from gpukmeans.backends.cpu.bounds import (
    DOWN,
    INFINITY,
    ONE,
    ZERO,
    exact_slack,
    framed,
    lower_bound,
    slack_losses,
    to_points,
    upper_bound,
)
from gpukmeans.backends.cpu.compiling import inline, kernel
from gpukmeans.backends.cpu.distance import two_nearest
from gpukmeans.backends.cpu.reading import WIDTH, Reader, aligned_empty, read
from gpukmeans.backends.cpu.target import LANES, STRIP
from gpukmeans.backends.frame import CLAMP, Frame, gamma_of
from gpukmeans.backends.protocol import HostArray

MOST_FEATURES = 64
BLOCK = 1024
STRIP_VALUES = MOST_FEATURES * STRIP
QUEUE = BLOCK + STRIP


class NarrowRows(NamedTuple):
    strips: HostArray
    labels: HostArray
    slack: HostArray


class NarrowCenters(NamedTuple):
    padded: HostArray
    doubled: HostArray  # -2 c, in the frame
    norms: HostArray  # (1 - gamma) |c|²
    losses: HostArray  # the slack that each center's rows have lost; empty at the first call
    gamma: np.float32


class NarrowScreen:
    """See `assigner.Screen`."""

    row_multiple = BLOCK
    copy_fields: tuple[str, ...] = ("strips",)
    order: HostArray = np.empty(0, np.int32)  # of the rows in the strips; empty for their own

    def __init__(self, n_features: int, n_clusters: int, frame: Frame) -> None:
        self.n_features = n_features
        self.frame = frame
        self.row_cost = 1 + n_clusters * (n_features + 5) / (8 * LANES)
        self.row_bytes = 4 * n_features + 8

    def allocate(self, n_rows: int) -> NarrowRows:
        n_padded = round_up(n_rows, STRIP)
        strips = aligned_empty((n_padded // STRIP, self.n_features, STRIP), np.float32)
        rows = NarrowRows(strips, *(aligned_empty((n_padded,), t) for t in (np.int32, np.float32)))
        strips[-1], rows.labels[n_rows:], rows.slack[n_rows:] = 0, 0, 0
        return rows

    def encode(self, reader: Reader, start: int, stop: int, rows: NarrowRows) -> None:
        _encode(reader, start, stop, self.frame, self.order, rows.strips)

    def regroup(self, padded: HostArray) -> None:
        """All centers form one group."""

    def encode_centers(self, padded: HostArray, drifts: HostArray) -> NarrowCenters:
        offset, scale, _, metric = self.frame
        points = directions(np, padded) if metric.is_cosine else padded
        with np.errstate(over="ignore"):
            moved = np.clip((points - offset)[:, : self.n_features] * scale, -CLAMP, CLAMP)
        gamma = gamma_of(self.n_features)
        norms = (1 - gamma) * np.einsum("ij,ij->i", moved, moved)
        doubled = (-2 * moved).astype(np.float32)
        return NarrowCenters(
            padded, doubled, norms.astype(np.float32), slack_losses(drifts), np.float32(gamma)
        )

    def assign(
        self, reader: Reader, start: int, stop: int, rows: NarrowRows, centers: NarrowCenters
    ) -> float:
        _assign(reader, start, stop, self.frame, rows, centers)
        return 0.0


@kernel
def _encode(
    reader: Reader, start: int, stop: int, frame: Frame, order: HostArray, strips: HostArray
) -> None:
    values = reader.values
    for first in range(start, stop, len(reader.ids)):
        count = min(len(reader.ids), stop - first)
        for i in range(count):
            reader.ids[i] = order[first + i] if len(order) else first + i
        read(reader, count)
        to_points(frame.metric, reader, count)
        for i in range(count):
            for j in range(0, reader.n_padded, WIDTH):
                simd.store(values, (i, j), framed(values, i, j, frame))
        for i in range(count):
            strip, lane = np.uint64((first + i) // STRIP), np.uint64((first + i) % STRIP)
            for j in range(reader.n_features):
                strips[strip, j, lane] = values[i, j]


@kernel
def _assign(
    reader: Reader, start: int, stop: int, frame: Frame, rows: NarrowRows, centers: NarrowCenters
) -> None:
    strips, labels, slack = rows
    n_features, n_clusters = strips.shape[1], len(centers.norms)
    floor = np.float32(frame.floor)
    queue, undecided = simd.scratch(np.int64, QUEUE), simd.scratch(np.int64, QUEUE)
    strip = simd.scratch(np.float32, STRIP_VALUES)
    new_labels, new_slack = simd.scratch(np.int32, STRIP), simd.scratch(np.float32, STRIP)
    # Collecting a row into a strip costs about d, and scoring it about k (d + 5) / 2 LANES.
    scoring = n_clusters * (n_features + 5) / (2 * LANES)
    collect_below = BLOCK * scoring / (scoring + 3 * n_features + 12)

    for first in range(start, stop, BLOCK):
        last = min(first + BLOCK, stop)
        n_active = BLOCK
        if len(centers.losses):
            n_active = 0
            for row in range(first, last, LANES):
                losses = simd.gather(centers.losses, simd.load(labels, row, LANES), 0)
                left = (simd.load(slack, row, LANES) - losses) * DOWN
                simd.store(slack, row, left)
                n_active += simd.count(left <= 0)
        collect = n_active < collect_below
        n_queued = last - first
        if collect:
            n_queued = 0
            for row in range(first, last, LANES):
                n_queued = append(queue, n_queued, row, last, simd.load(slack, row, LANES) <= 0)

        n_undecided = 0
        for at in range(0, n_queued, STRIP):
            count, row = min(STRIP, n_queued - at), first + at
            if collect:
                for lane in range(STRIP):
                    source = np.uint64(queue[at + min(lane, count - 1)])
                    where = (source // np.uint64(STRIP), source % np.uint64(STRIP))
                    for j in range(n_features):
                        strip[j * STRIP + lane] = strips[where[0], j, where[1]]
            else:
                fetch_strip(strips, row // STRIP, strip)
            found, left = _score(strip, n_features, centers, floor)
            simd.store(new_labels, 0, found)
            simd.store(new_slack, 0, left)
            if collect:
                for lane in range(count):
                    row = queue[at + lane]
                    labels[row], slack[row] = new_labels[lane], new_slack[lane]
                    undecided[n_undecided] = row
                    n_undecided += new_slack[lane] <= 0
            else:
                simd.store(labels, row, found)
                simd.store(slack, row, left)
                for lane in range(0, STRIP, LANES):
                    is_open = simd.load(new_slack, lane, LANES) <= 0
                    n_undecided = append(undecided, n_undecided, row + lane, last, is_open)

        for at in range(0, n_undecided, len(reader.ids)):
            count = min(len(reader.ids), n_undecided - at)
            for i in range(count):
                reader.ids[i] = undecided[at + i]
            _decide(reader, count, frame, centers.padded, labels, slack)


@inline
def fetch_strip(strips: HostArray, index: int, strip: HostArray) -> None:
    for j in range(strips.shape[1]):
        simd.store(strip, j * STRIP, simd.load(strips, (index, j), STRIP))
        for lane in range(0, STRIP, 16):
            simd.prefetch(simd.address(strips, (index + 2, j, lane)))


@inline
def append(queue: HostArray, count: int, first: int, stop: int, mask: simd.Vec) -> int:
    """Append the rows that `mask` marks, counted from `first`, and return the new length."""
    marked = simd.bits(mask)
    while marked:
        row = first + simd.lowest_bit(marked)
        marked &= marked - 1
        queue[count] = row
        count += row < stop
    return count


@inline
def _score(
    strip: HostArray, n_features: int, centers: NarrowCenters, floor: float
) -> tuple[simd.Vec, simd.Vec]:
    """Return each lane's best center and its slack."""
    best = second = simd.splat(INFINITY, STRIP)
    label = simd.splat(np.int32(0), STRIP)
    last = len(centers.norms) - 1
    for center in range(0, last + 1, 2):
        other = min(center + 1, last)
        score, other_score = score_pair(strip, n_features, centers, center, other)
        label = simd.where(score < best, center, label)
        second = simd.minimum(second, simd.maximum(best, score))
        best = simd.minimum(best, score)
        label = simd.where(other_score < best, other, label)
        second = simd.minimum(second, simd.maximum(best, other_score))
        best = simd.minimum(best, other_score)

    norm = row_norms(strip, n_features, centers.gamma)
    upper = upper_bound(best + norm, floor, norm, centers.gamma)
    return label, (lower_bound(second + norm, floor) - upper) * DOWN


@inline
def score_pair(
    strip: HostArray, n_features: int, centers: NarrowCenters, center: int, other: int
) -> tuple[simd.Vec, simd.Vec]:
    """Two centers share each load, and keep enough additions in flight. A repeat scores worst."""
    score = simd.splat(centers.norms[center], STRIP)
    other_score = simd.splat(centers.norms[other] if other > center else INFINITY, STRIP)
    for j in range(n_features):
        column = simd.load(strip, j * STRIP, STRIP)
        score = simd.multiply_add(column, centers.doubled[center, j], score)
        other_score = simd.multiply_add(column, centers.doubled[other, j], other_score)
    return score, other_score


@inline
def row_norms(strip: HostArray, n_features: int, gamma: float) -> simd.Vec:
    """Return each lane's own part of its scores."""
    norm = simd.splat(ZERO, STRIP)
    for j in range(n_features):
        column = simd.load(strip, j * STRIP, STRIP)
        norm = simd.multiply_add(column, column, norm)
    return norm * (ONE - gamma)


@inline
def _decide(
    reader: Reader, count: int, frame: Frame, padded: HostArray, labels: HostArray, slack: HostArray
) -> None:
    read(reader, count)
    for i in range(count):
        row = reader.ids[i]
        labels[row], best, second = two_nearest(frame.metric, reader.values, i, padded)
        slack[row] = exact_slack(best, second, frame)
