"""The screen for many columns or many centers, in bytes or float32. Lanes are centers.

Centers are laid out in *slots*, as up to 16 groups of neighbors. Each row keeps an upper bound
on the distance to its own center, and a lower bound on the distance to the others of each group
(Ding et al., "Yinyang k-means", 2015). A group is scored only where the bounds meet, the row's
own group first. The centers that the scores cannot rule out are decided exactly.
"""

from typing import NamedTuple

import numpy as np

from gpukmeans.backends.chunks import ceil_div, round_up
from gpukmeans.backends.cpu import encoding, simd
from gpukmeans.backends.cpu.bounds import (
    DOWN,
    INFINITY,
    UP,
    exact_bounds,
    gamma_of,
    lower_bound,
    upper_bound,
)
from gpukmeans.backends.cpu.compiling import inline, kernel
from gpukmeans.backends.cpu.distance import distance
from gpukmeans.backends.cpu.encoding import ERROR, NORM, ROW_OFFSET, STEP, TOTAL, Encoded
from gpukmeans.backends.cpu.grouping import group_neighbors
from gpukmeans.backends.cpu.reading import Reader, aligned_empty, read, reader_of
from gpukmeans.backends.cpu.target import LANES, PANEL, TILE_ROWS
from gpukmeans.backends.cpu.tile import dot_tile
from gpukmeans.backends.frame import FAR, Frame
from gpukmeans.backends.protocol import HostArray

MOST_GROUPS = 16
FEWEST_GROUP_PRODUCTS = 2048  # of words; a smaller group costs more to track than to score
BLOCK = 512
QUEUE = BLOCK + TILE_ROWS
BLOCK_BYTES = 1 << 18
MOST_CANDIDATES = 1 << 17
EXACT_COST = 32  # a canonical distance, in scores from bytes; one from float32 costs 4

NONE = -1  # the end of a row's list of candidates
EVERY_CENTER = -2  # in place of a list for which there was no room


class WideRows(NamedTuple):
    words: HostArray
    measures: HostArray
    labels: HostArray
    upper: HostArray
    lower: HostArray  # [n, MOST_GROUPS]


class WideCenters(NamedTuple):
    padded: HostArray
    panels: HostArray
    # By slot. A slot without a center has an infinite norm.
    ids: HostArray
    norms: HostArray
    steps: HostArray
    errors: HostArray
    # By center
    groups: HostArray
    drifts: HostArray  # empty at the first call
    # By group
    group_errors: HostArray
    group_drifts: HostArray
    gamma: np.float32


class Workspace(NamedTuple):
    scores: HostArray  # [TILE_ROWS, slots of a group]
    # The candidates of a block, as a linked list for each row.
    heads: HostArray
    links: HostArray
    ids: HostArray
    lowers: HostArray


class WideScreen:
    """See `assigner.Screen`."""

    row_multiple = BLOCK

    def __init__(self, n_features: int, n_clusters: int, frame: Frame, as_bytes: bool) -> None:
        self.n_features = n_features
        self.frame = frame
        self.as_bytes = as_bytes
        self.gamma = gamma_of(0 if as_bytes else n_features)  # bytes multiply exactly
        n_words = ceil_div(n_features, 4) if as_bytes else n_features
        self.row_cost = 10 + n_clusters * (n_words + 4) / (8 * LANES)
        self.row_bytes = 4 * (n_words + MOST_GROUPS + 6)
        self.block = min(BLOCK, max(BLOCK_BYTES // (4 * n_words), 8 * TILE_ROWS))

        group_size = max(ceil_div(n_clusters, MOST_GROUPS), FEWEST_GROUP_PRODUCTS // n_words, 32)
        n_groups = ceil_div(n_clusters, round_up(group_size, PANEL))
        self.group_size = round_up(ceil_div(n_clusters, n_groups), PANEL)
        self.n_groups = ceil_div(n_clusters, self.group_size)
        self.order = np.arange(n_clusters, dtype=np.int32)

    def allocate(self, n_rows: int) -> WideRows:
        return WideRows(
            *encoding.allocate(n_rows, self.n_features, self.as_bytes),
            labels=np.empty(n_rows, np.int32),
            upper=np.empty(n_rows, np.float32),
            lower=aligned_empty((n_rows, MOST_GROUPS), np.float32),
        )

    def encode(self, reader: Reader, start: int, stop: int, rows: WideRows) -> None:
        out = Encoded(rows.words, rows.measures)
        encoding.encode(reader, start, stop, self.frame, self.gamma, ROW_OFFSET, out)

    def regroup(self, padded: HostArray) -> None:
        self.order = group_neighbors(padded, self.group_size)

    def encode_centers(self, padded: HostArray, drifts: HostArray) -> WideCenters:
        n_clusters, order = len(padded), self.order
        words, measures = encoded = encoding.allocate(n_clusters, self.n_features, self.as_bytes)
        reader = reader_of(padded[:, : self.n_features])
        encoding.encode(reader, 0, n_clusters, self.frame, self.gamma, 0, encoded)

        ids = np.zeros(self.n_groups * self.group_size, np.int32)
        ids[:n_clusters] = order
        panels = aligned_empty((len(ids) // PANEL, 1 + words.shape[1], PANEL), words.dtype)
        panels[:, 1:] = words[ids].reshape(len(panels), PANEL, -1).transpose(0, 2, 1)
        panels[:, 0] = 0
        if self.as_bytes:  # takes the rows' offset out again
            panels[:, 0] -= ROW_OFFSET * measures[ids, TOTAL].astype(np.int32).reshape(-1, PANEL)
        norms, steps, errors = (measures[ids, column] for column in (NORM, STEP, ERROR))
        norms[n_clusters:] = np.inf

        groups = np.empty(n_clusters, np.int32)
        groups[order] = np.arange(n_clusters) // self.group_size
        starts = np.arange(0, n_clusters, self.group_size)
        group_drifts = np.zeros(MOST_GROUPS, np.float32)
        if len(drifts):
            group_drifts[: self.n_groups] = np.maximum.reduceat(drifts[order], starts)
        group_errors = np.maximum.reduceat(errors[:n_clusters], starts)
        return WideCenters(
            padded, panels, ids, norms, steps, errors, groups, drifts, group_errors, group_drifts,
            np.float32(self.gamma),
        )  # fmt: skip

    def assign(
        self, reader: Reader, start: int, stop: int, rows: WideRows, centers: WideCenters
    ) -> float:
        room = min(self.block * max(32, len(self.order) // 8), MOST_CANDIDATES) + self.group_size
        work = Workspace(
            scores=aligned_empty((TILE_ROWS, self.group_size), np.float32),
            heads=np.empty(self.block, np.int32),
            links=np.empty(room, np.int32),
            ids=np.empty(room, np.int32),
            lowers=np.empty(room, np.float32),
        )
        n_scored, n_exact = _assign(reader, start, stop, self.frame, rows, centers, work)
        STATS.append((n_scored, n_exact))
        return float(EXACT_COST * n_exact - 3 * n_scored) if self.as_bytes else 0.0


STATS = []


@kernel
def _assign(
    reader: Reader,
    start: int,
    stop: int,
    frame: Frame,
    rows: WideRows,
    centers: WideCenters,
    work: Workspace,
) -> tuple[int, int]:
    """Return how many distances were scored, and how many were computed exactly."""
    active, own_groups = simd.scratch(np.int64, QUEUE), simd.scratch(np.int64, QUEUE)
    queue = simd.scratch(np.int64, QUEUE)
    n_groups, group_size = len(centers.group_errors), work.scores.shape[1]
    n_scored = n_exact = 0

    for first in range(start, stop, len(work.heads)):
        last = min(first + len(work.heads), stop)
        n_active = _loosen_bounds(rows, centers, first, last, active, own_groups)
        for i in range(last - first):
            work.heads[i] = NONE
        n_candidates = 0

        for turn in range(2 * n_groups):
            group, n_queued = turn % n_groups, 0
            for i in range(n_active):
                row = queue[n_queued] = active[i]
                if turn < n_groups:
                    n_queued += own_groups[i] == group
                else:
                    meets = rows.lower[np.uint64(row), group] <= rows.upper[np.uint64(row)]
                    n_queued += meets & (own_groups[i] != group)
            for i in range(TILE_ROWS):
                queue[n_queued + i] = first
            for at in range(0, n_queued, TILE_ROWS):
                for slot in range(0, group_size, PANEL):
                    panel = (group * group_size + slot) // PANEL
                    dot_tile(rows.words, queue, centers.panels, (at, panel, slot), work.scores)
                for r in range(min(TILE_ROWS, n_queued - at)):
                    row = queue[at + r]
                    n_candidates = _sift(rows, centers, work, r, row, first, group, n_candidates)
            n_scored += n_queued * group_size

        n_open = 0
        for i in range(n_active):
            queue[n_open] = active[i]
            n_open += _is_open(rows, centers, work, active[i], first)
        for at in range(0, n_open, len(reader.ids)):
            count = min(len(reader.ids), n_open - at)
            for i in range(count):
                reader.ids[i] = queue[at + i]
            read(reader, count)
            for i in range(count):
                n_exact += _decide(reader, i, frame, rows, centers, work, first)
    return n_scored, n_exact


@inline
def _loosen_bounds(
    rows: WideRows,
    centers: WideCenters,
    first: int,
    last: int,
    active: HostArray,
    own_groups: HostArray,
) -> int:
    """Widen the bounds by the drifts, and list the rows whose label is no longer certain."""
    group_drifts = simd.load(centers.group_drifts, 0, MOST_GROUPS)
    groups_in_use = (1 << len(centers.group_errors)) - 1
    n_active = 0
    for row in range(first, last):
        if len(centers.drifts):
            label = np.uint32(rows.labels[row])
            own_groups[n_active] = centers.groups[label]
            upper = (rows.upper[row] + centers.drifts[label]) * UP
            lower = (simd.load(rows.lower, row, MOST_GROUPS) - group_drifts) * DOWN
        else:
            own_groups[n_active] = 0
            upper, lower = INFINITY, simd.splat(np.float32(0), MOST_GROUPS)
        rows.upper[row] = upper
        simd.store(rows.lower, row, lower)
        active[n_active] = row
        n_active += simd.bits(lower <= upper) & groups_in_use != 0
    return n_active


@inline
def _sift(
    rows: WideRows,
    centers: WideCenters,
    work: Workspace,
    r: int,
    signed_row: int,
    first: int,
    group: int,
    n_candidates: int,
) -> int:
    """Sort a group's centers into candidates for one row, and the rest, which set its bound."""
    scores, row = work.scores, np.uint64(signed_row)
    group_size = scores.shape[1]
    base = group * group_size
    norm, factor = rows.measures[row, NORM], np.float32(-2) * rows.measures[row, STEP]
    error = (rows.measures[row, ERROR] + centers.group_errors[group]) * UP

    best = simd.splat(INFINITY, LANES)
    for j in range(0, group_size, LANES):
        product = simd.load(scores, (r, j), LANES) * simd.load(centers.steps, base + j, LANES)
        score = simd.multiply_add(product, factor, simd.load(centers.norms, base + j, LANES))
        simd.store(scores, (r, j), score)
        best = simd.minimum(best, score)
    best_score = simd.least(best) + norm
    lower = lower_bound(best_score, error)

    if lower <= rows.upper[row]:
        upper = simd.minimum(rows.upper[row], upper_bound(best_score, error, norm, centers.gamma))
        rows.upper[row] = upper
        reach = (upper + error) * UP * UP
        limit = reach * reach if upper < FAR else INFINITY
        head = work.heads[signed_row - first]
        if n_candidates + group_size > len(work.links):
            head = EVERY_CENTER
        rest = simd.splat(INFINITY, LANES)
        for j in range(0, group_size, LANES):
            score = simd.load(scores, (r, j), LANES) + norm
            is_near = score < limit
            rest = simd.minimum(rest, simd.where(is_near, INFINITY, score))
            near = simd.bits(is_near) if head != EVERY_CENTER else 0
            while near:
                slot = np.uint64(j + simd.lowest_bit(near))
                near &= near - 1
                at, place = np.uint64(n_candidates), np.uint64(base) + slot
                own_error = (rows.measures[row, ERROR] + centers.errors[place]) * UP
                work.lowers[at] = lower_bound(scores[r, slot] + norm, own_error)
                work.ids[at], work.links[at] = centers.ids[place], head
                head = n_candidates
                n_candidates += 1
        work.heads[signed_row - first] = head
        lower = lower_bound(simd.least(rest) + np.float32(0), error)
    rows.lower[row, group] = lower
    return n_candidates


@inline
def _is_open(rows: WideRows, centers: WideCenters, work: Workspace, row: int, first: int) -> bool:
    """Drop the candidates that the final upper bound rules out; a lone survivor is the label."""
    at = work.heads[row - first]
    if at == EVERY_CENTER:
        return True
    head, n_left = NONE, 0
    while at != NONE:
        following = work.links[at]
        if work.lowers[at] <= rows.upper[row]:
            work.links[at], head = head, at
            rows.labels[row] = work.ids[at]
            n_left += 1
        else:
            _lower_to(rows, centers, row, work.ids[at], work.lowers[at])
        at = following
    work.heads[row - first] = head
    return n_left > 1


@inline
def _decide(
    reader: Reader,
    i: int,
    frame: Frame,
    rows: WideRows,
    centers: WideCenters,
    work: Workspace,
    first: int,
) -> int:
    """Choose among a row's candidates by the canonical distance, and return their number."""
    row = reader.ids[i]
    at = work.heads[row - first]
    label, best, n_tried = NONE, np.inf, 0
    while at != NONE and n_tried < len(centers.padded):
        center = n_tried
        if at != EVERY_CENTER:
            center, at = work.ids[at], work.links[at]
        found = distance(reader.values, i, centers.padded, center)
        n_tried += 1
        if found < best or (found == best and center < label):
            label, center, best, found = center, label, found, best
        if center != NONE:
            _lower_to(rows, centers, row, center, exact_bounds(found, frame)[0])
    rows.labels[row], rows.upper[row] = label, exact_bounds(best, frame)[1]
    return n_tried


@inline
def _lower_to(rows: WideRows, centers: WideCenters, row: int, center: int, lower: float) -> None:
    group = centers.groups[center]
    rows.lower[row, group] = simd.minimum(rows.lower[row, group], lower)
