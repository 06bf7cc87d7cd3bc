"""The narrow screen for hundreds of centers, where one slack for each row would spare little.

Rows are sorted once by an early label, so that a strip holds neighbors. For every center, a strip
keeps its slack: how much further away than their own it is from all the strip's rows, at least
(Elkan, 2003, with strips for rows). Only the centers without slack are scored. Those include the
rows' own. docs/exactness.md derives the bound.
"""

from typing import Any, NamedTuple

import numpy as np

from gpukmeans.backends.chunks import round_up
from gpukmeans.backends.cpu import simd
from gpukmeans.backends.cpu.bounds import DOWN, INFINITY, UP, ZERO, upper_bound
from gpukmeans.backends.cpu.compiling import inline, kernel
from gpukmeans.backends.cpu.distance import distance
from gpukmeans.backends.cpu.narrow import (
    STRIP_VALUES,
    NarrowCenters,
    NarrowScreen,
    append,
    fetch_strip,
    row_norms,
    score_pair,
)
from gpukmeans.backends.cpu.reading import Reader, aligned_empty, read
from gpukmeans.backends.cpu.target import LANES, STRIP
from gpukmeans.backends.frame import FAR, Frame
from gpukmeans.backends.protocol import UNASSIGNED, HostArray

FEWEST_CLUSTERS, MOST_CLUSTERS = 128, 512
MOST_FEATURES = 16  # with more, most centers are neighbors
FEWEST_CELL_ROWS = 64  # on average
EXACT_REGRET = 16  # where scores leave that much open, a row's own exact slack does better
SLOTS = MOST_CLUSTERS + STRIP
SCORES = SLOTS * STRIP


class CellRows(NamedTuple):
    strips: HostArray
    labels: HostArray
    order: HostArray  # the row at each place in the strips
    own: HostArray  # the label at each place
    slack: HostArray  # [strips, centers]


def suits(matrix: HostArray, n_clusters: int) -> bool:
    most_clusters = min(MOST_CLUSTERS, len(matrix) // FEWEST_CELL_ROWS)
    return matrix.shape[1] <= MOST_FEATURES and FEWEST_CLUSTERS <= n_clusters <= most_clusters


class CellScreen(NarrowScreen):
    """See `assigner.Screen`. Its `start` and `stop` count places, in the order of `labels`."""

    def __init__(self, n_features: int, n_clusters: int, frame: Frame, labels: HostArray) -> None:
        super().__init__(n_features, n_clusters, frame)
        self.row_cost /= 3
        self.n_slots = round_up(n_clusters, STRIP)
        self.order = np.argsort(labels.astype(np.uint16), kind="stable").astype(np.int32)

    def allocate(self, n_rows: int) -> Any:
        strips, labels, _ = super().allocate(n_rows)
        slack = aligned_empty((len(strips), self.n_slots), np.float32)
        return CellRows(strips, labels, self.order, np.full_like(labels, UNASSIGNED), slack)

    def encode_centers(self, padded: HostArray, drifts: HostArray) -> NarrowCenters:
        """Here `losses` are the drifts themselves."""
        losses = np.zeros(self.n_slots if len(drifts) else 0, np.float32)
        losses[: len(drifts)] = drifts
        return super().encode_centers(padded, drifts[:0])._replace(losses=losses)

    def assign(
        self, reader: Reader, start: int, stop: int, rows: Any, centers: NarrowCenters
    ) -> float:
        return float(EXACT_REGRET * _assign_cells(reader, start, stop, self.frame, rows, centers))


@kernel
def _assign_cells(
    reader: Reader, start: int, stop: int, frame: Frame, rows: CellRows, centers: NarrowCenters
) -> int:
    """Return the number of canonical distances that it took."""
    n_features, floor, n_exact = rows.strips.shape[1], np.float32(frame.floor), 0
    strip, scores = simd.scratch(np.float32, STRIP_VALUES), simd.scratch(np.float32, SCORES)
    wanted, rivals = simd.scratch(np.uint32, SLOTS), simd.scratch(np.uint32, SLOTS)
    lanes_of, found = simd.scratch(np.int64, SLOTS), simd.scratch(np.int32, STRIP)
    for first in range(start, stop, STRIP):
        fetch_strip(rows.strips, first // STRIP, strip)
        count = _without_slack(rows, first, centers, wanted)

        best = simd.splat(INFINITY, STRIP)
        for at in range(0, count, 2):
            center, other = wanted[at], wanted[min(at + 1, count - 1)]
            score, other_score = score_pair(strip, n_features, centers, center, other)
            simd.store(scores, at * STRIP, score)
            simd.store(scores, (at + 1) * STRIP, other_score)
            best = simd.minimum(best, simd.minimum(score, other_score))
        norm = row_norms(strip, n_features, centers.gamma)
        reach = (upper_bound(best + norm, floor, norm, centers.gamma) + floor) * (UP * UP)
        # A center is ruled out for a row if its score plus this is positive.
        offset = simd.where(reach < FAR, norm - reach * reach, -INFINITY)
        n_rivals = _renew(rows.slack[first // STRIP], wanted, count, scores, offset, reach, rivals)

        own = label = simd.load(rows.own, first, STRIP)
        seen = is_open = 0
        for at in range(n_rivals):
            is_candidate = simd.load(scores, rivals[at] * STRIP, STRIP) + offset <= 0
            rivals[at], lanes_of[at] = wanted[rivals[at]], simd.bits(is_candidate)
            label = simd.where(is_candidate, rivals[at], label)
            is_open |= seen & lanes_of[at]
            seen |= lanes_of[at]

        simd.store(found, 0, label)
        pending = is_open | simd.bits(label != own)
        while pending:
            lane = simd.lowest_bit(pending)
            pending &= pending - 1
            if first + lane >= stop:
                break
            row = reader.ids[0] = rows.order[first + lane]
            if is_open >> lane & 1:
                read(reader, 1)
                least = np.inf
                for at in range(n_rivals):
                    if lanes_of[at] >> lane & 1:
                        exact = distance(frame.metric, reader.values, 0, centers.padded, rivals[at])
                        found[lane] = rivals[at] if exact < least else found[lane]
                        least, n_exact = min(least, exact), n_exact + 1
            rows.labels[row] = found[lane]
        simd.store(rows.own, first, simd.load(found, 0, STRIP))
    return n_exact


@inline
def _without_slack(rows: CellRows, first: int, centers: NarrowCenters, wanted: HostArray) -> int:
    """Take the drifts off a strip's slack. List the centers that have none left, and count them."""
    drifts, n_clusters, count = centers.losses, len(centers.norms), 0
    if not len(drifts):
        for center in range(n_clusters):
            wanted[center] = center
        return n_clusters
    own = simd.splat(ZERO, LANES)
    for place in range(first, first + STRIP, LANES):
        own = simd.maximum(own, simd.gather(drifts, simd.load(rows.own, place, LANES), 0))
    fastest = simd.greatest(own)
    for center in range(0, n_clusters, STRIP):
        for lane in range(0, STRIP, 16):
            simd.prefetch(simd.address(rows.slack, (first // STRIP + 1, center + lane)))
        loss = (simd.load(drifts, center, STRIP) + fastest) * UP
        left = (simd.load(rows.slack, (first // STRIP, center), STRIP) - loss) * DOWN
        simd.store(rows.slack, (first // STRIP, center), left)
        count = append(wanted, count, center, n_clusters, left <= 0)
    return count


@inline
def _renew(
    slack: HostArray,  # OUT: of one strip
    wanted: HostArray,
    count: int,
    scores: HostArray,
    offset: simd.Vec,
    reach: simd.Vec,  # just beyond each row's gap to its nearest center
    rivals: HostArray,  # OUT: the places in `wanted` of the centers that some row cannot rule out
) -> int:
    """A squared gap that exceeds reach² by g exceeds reach by √(reach² + g) - reach."""
    excess = simd.scratch(np.float32, SLOTS)
    for at in range(count):
        excess[at] = simd.least(simd.load(scores, at * STRIP, STRIP) + offset)
    simd.store(excess, count, simd.splat(ZERO, LANES))
    widest, n_rivals = simd.greatest(reach), 0
    for at in range(0, count, LANES):
        some = simd.maximum(simd.load(excess, at, LANES), ZERO)
        n_rivals = append(rivals, n_rivals, at, count, some <= 0)
        gain = some / (simd.sqrt(some + widest * widest) + widest)
        simd.store(excess, at, simd.minimum(gain * (DOWN * DOWN), FAR))
    for at in range(count):
        slack[wanted[at]] = excess[at]
    return n_rivals
