"""The scoring half of the wide screen; `wide.py` has the idea and lays out the data.

Rows whose label is in doubt are collected into a block, which then goes through a few steps.
Each step is a long loop with hardly a branch, since one misprediction costs as much as scoring
forty centers. Indices are unsigned where that saves Numba's test for negative ones.
"""

import numpy as np

from gpukmeans.backends.cpu import simd
from gpukmeans.backends.cpu.bounds import DOWN, INFINITY, UP, lower_bound, score_limit, upper_bound
from gpukmeans.backends.cpu.compiling import inline, kernel
from gpukmeans.backends.cpu.encoding import NORM
from gpukmeans.backends.cpu.reading import CACHE_LINE, Reader
from gpukmeans.backends.cpu.target import LANES, PANEL, TILE_ROWS
from gpukmeans.backends.cpu.tile import score_tile
from gpukmeans.backends.cpu.wide_decision import decide
from gpukmeans.backends.cpu.wide_layout import GROUPS, MASK_BITS, Block, WideCenters, WideRows
from gpukmeans.backends.frame import Frame

# The turns in which a block is scored.
MOVERS = 0  # the few centers that drifted most, so that the rest sets the groups' drifts
OWN_GROUP = 1  # tightens the upper bound
OTHER_GROUPS = 2  # those that the bounds then leave open

UNROLLED_CANDIDATES = 3
PREFETCHED_LINES = 5
EXTREMES = 2 * LANES * TILE_ROWS


@kernel
def assign(
    reader: Reader,
    start: int,
    stop: int,
    frame: Frame,
    rows: WideRows,
    centers: WideCenters,
    block: Block,
) -> tuple[int, int]:
    """Return how many distances were scored, and how many were computed exactly."""
    extremes = simd.scratch(np.float32, EXTREMES)
    n_grouped = centers.n_groups * centers.group_size
    n_scored = n_exact = 0
    while start < stop:
        start, size = _collect(start, stop, rows, centers, block)
        n_listed = 0
        for turn in range(MOVERS if len(centers.ids) > n_grouped else OWN_GROUP, OTHER_GROUPS + 1):
            _choose_groups(turn, size, rows, centers, block)
            for group in range(1 if turn == MOVERS else centers.n_groups):
                base = n_grouped if turn == MOVERS else group * centers.group_size
                width = len(centers.ids) - base if turn == MOVERS else centers.group_size
                n_queued = _enqueue(group, size, block)
                n_scored += n_queued * width
                for at in range(0, n_queued, TILE_ROWS):
                    for lane in range(0, EXTREMES, LANES):
                        simd.store(extremes, lane, simd.splat(INFINITY, LANES))
                    for slot in range(0, width, PANEL):
                        place = (at, (base + slot) // PANEL, slot)
                        score_tile(
                            rows.words, rows.measures, block.queued_rows, centers.panels, place,
                            block.scores, extremes,
                        )  # fmt: skip
                    count = min(TILE_ROWS, n_queued - at)
                    if turn == MOVERS:
                        _spare_drifts(at, count, width, rows, centers, block)
                    else:
                        near = _find_near(at, count, group, extremes, rows, centers, block)
                        n_listed = _list(at, near, group, n_listed, reader, rows, centers, block)
        n_exact += decide(reader, frame, size, n_listed, rows, centers, block)
    return n_scored, n_exact


@inline
def _collect(
    start: int, stop: int, rows: WideRows, centers: WideCenters, block: Block
) -> tuple[int, int]:
    """Widen bounds by the drifts until the block is full. Return the next row and the size."""
    group_drifts = simd.load(centers.group_drifts, 0, GROUPS)
    in_use = (1 << centers.n_groups) - 1
    size = 0
    while start < stop and size < len(block.rows):
        row, i = np.uint32(start), np.uint32(size)
        upper, lower, own = INFINITY, simd.splat(np.float32(0), GROUPS), np.uint16(0)
        if len(centers.drifts):
            label = np.uint32(rows.labels[row])
            upper, own = (rows.upper[row] + centers.drifts[label]) * UP, centers.group_bits[label]
            lower = (simd.load(rows.lower, row, GROUPS) - group_drifts) * DOWN
        rows.upper[row] = upper
        simd.store(rows.lower, row, lower)
        block.rows[i], block.own[i] = row, own
        in_doubt = simd.bits(lower <= upper) & in_use != 0
        words = simd.address(rows.words, row if in_doubt else block.rows[0])
        _prefetch(words, 4 * rows.words.shape[1])
        size += in_doubt
        start += 1
    return start, size


@inline
def _choose_groups(
    turn: int, size: int, rows: WideRows, centers: WideCenters, block: Block
) -> None:
    in_use = (1 << centers.n_groups) - 1
    for i in range(size):
        row, own = block.rows[i], block.own[i]
        meeting = simd.bits(simd.load(rows.lower, row, GROUPS) <= rows.upper[row]) & in_use
        if turn == MOVERS:
            block.wanted[i] = 1
        elif turn == OWN_GROUP:
            block.wanted[i] = block.own[i] = own if meeting else 0
            block.limits[i], block.survivors[i] = score_limit(rows.upper[row], centers.floor), 0
        else:
            block.wanted[i] = meeting & ~own
    simd.store(block.wanted, size, simd.splat(np.uint16(0), MASK_BITS))


@inline
def _enqueue(group: int, size: int, block: Block) -> int:
    count = 0
    for first in range(0, size, MASK_BITS):
        marked = simd.bits((simd.load(block.wanted, first, MASK_BITS) & (1 << group)) != 0)
        while marked:
            i, at = np.uint32(first + simd.lowest_bit(marked)), np.uint32(count)
            block.queue[at], block.queued_rows[at] = i, block.rows[i]
            marked &= marked - 1
            count += 1
    simd.store(block.queued_rows, count, simd.splat(block.rows[0], TILE_ROWS))
    return count


@inline
def _spare_drifts(
    at: int, count: int, width: int, rows: WideRows, centers: WideCenters, block: Block
) -> None:
    """Bound the movers by their scores, and the rest of each group by its smaller drift."""
    spared = simd.load(centers.spared, 0, GROUPS)
    for r in range(count):
        row = block.queued_rows[np.uint32(at + r)]
        least = simd.splat(INFINITY, GROUPS)
        for j in range(0, width, GROUPS):
            least = simd.minimum(least, simd.load(block.scores, (r, j), GROUPS))
        to_movers = lower_bound(least + rows.measures[row, NORM], centers.floor)
        lower = simd.load(rows.lower, row, GROUPS)
        refined = simd.minimum((lower + spared) * DOWN, to_movers)
        simd.store(rows.lower, row, simd.maximum(refined, lower))


@inline
def _find_near(
    at: int,
    count: int,
    group: int,
    extremes: simd.Vec,
    rows: WideRows,
    centers: WideCenters,
    block: Block,
) -> int:
    """Note each row's least score in a group. Return a bit for each row with a candidate there."""
    near_rows = 0
    for r in range(count):
        i, row = block.queue[np.uint32(at + r)], block.queued_rows[np.uint32(at + r)]
        scores = simd.load(extremes, 2 * LANES * r, LANES) + rows.measures[row, NORM]
        block.least[i, group] = simd.least(scores)
        near_rows |= (simd.bits(scores < block.limits[i]) != 0) << r

    pending = near_rows
    while pending:
        r = simd.lowest_bit(pending)
        pending &= pending - 1
        i, row = block.queue[np.uint32(at + r)], block.queued_rows[np.uint32(at + r)]
        norm = rows.measures[row, NORM]
        high = simd.least(simd.load(extremes, 2 * LANES * r + LANES, LANES)) + norm
        upper = simd.minimum(upper_bound(high, centers.floor, norm, centers.gamma), rows.upper[row])
        rows.upper[row], block.limits[i] = upper, score_limit(upper, centers.floor)
    return near_rows


@inline
def _list(
    at: int,
    near_rows: int,
    group: int,
    n_listed: int,
    reader: Reader,
    rows: WideRows,
    centers: WideCenters,
    block: Block,
) -> int:
    """Add these rows' candidates to the list, and note each row's least other score."""
    while near_rows:
        r = np.uint32(simd.lowest_bit(near_rows))
        near_rows &= near_rows - 1
        i, row = block.queue[np.uint32(at + r)], block.queued_rows[np.uint32(at + r)]
        norm, limit = rows.measures[row, NORM], block.limits[i]
        if n_listed + centers.group_size + UNROLLED_CANDIDATES > len(block.slots):
            block.survivors[i] = len(block.slots)  # every center will be tried
            continue
        rest, n_before = simd.splat(INFINITY, PANEL), n_listed
        for first in range(0, centers.group_size, MASK_BITS):
            near = 0
            for j in range(first, min(first + MASK_BITS, centers.group_size), PANEL):
                scores = simd.load(block.scores, (r, j), PANEL) + norm
                rest = simd.minimum(rest, simd.where(scores < limit, INFINITY, scores))
                near |= simd.bits(scores < limit) << (j - first)
            while near:
                for _ in range(UNROLLED_CANDIDATES):  # whether or not there are so many
                    slot, c = np.uint32(first + simd.lowest_bit(near)), np.uint32(n_listed)
                    block.owners[c], block.slots[c] = i, group * centers.group_size + slot
                    block.values[c] = block.scores[r, slot] + norm
                    n_listed += near != 0
                    near &= near - 1
        block.least[i, group] = simd.least(rest)
        # With a second candidate the row itself will probably be needed.
        is_open = (n_listed - n_before > 1) | (block.own[i] >> group != 1)
        source = reader.address + reader.row_stride * (row if is_open else block.rows[0])
        _prefetch(source, reader.n_features * reader.column_stride)
    return n_listed


@inline
def _prefetch(address: int, size: int) -> None:
    for line in range(PREFETCHED_LINES):
        simd.prefetch(address + min(CACHE_LINE * line, size - 1))
