"""The kernel of the cell screen; `cells.py` has the idea.

Indices are unsigned where that saves Numba's test for negative ones.
"""

import numpy as np

from gpukmeans.backends.cpu.assign.blocked.block_layout import (
    BLOCK,
    CellCenters,
    CellRows,
    Workspace,
)
from gpukmeans.backends.cpu.assign.blocked.encoding import NORM, ROW_OFFSET, encode_strip
from gpukmeans.backends.cpu.assign.blocked.tile import score_tile
from gpukmeans.backends.cpu.assign.bounds import DOWN, INFINITY, ONE, UP, ZERO, upper_bound
from gpukmeans.backends.cpu.assign.queues import append, append_lines, prefetch_some
from gpukmeans.backends.cpu.jit import simd
from gpukmeans.backends.cpu.jit.compiling import inline, kernel
from gpukmeans.backends.cpu.jit.scheduling import next_turn
from gpukmeans.backends.cpu.jit.simd import Vec
from gpukmeans.backends.cpu.jit.target import CELL, LANES, TILE_CENTERS
from gpukmeans.backends.cpu.ops.distance import distance
from gpukmeans.backends.cpu.read.reader import Reader, read
from gpukmeans.numerics.frame import FAR, Frame
from gpukmeans.numerics.types import HostArray

SQUARE = LANES * LANES
ALL_LANES = (1 << CELL) - 1
RIVAL_RUN = 64
MAX_LINES = 32  # prefetched for each tile; a processor drops what it has no room for
# In scores from bytes: a canonical distance, and what float32 adds to a score and to reading a row
EXACT_COST, FLOAT_SCORE_COST, FLOAT_ROW_COST = 64, 3, 96


@kernel
def assign(
    copier: int,
    reader: Reader,
    turns: HostArray,
    frame: Frame,
    rows: CellRows,
    centers: CellCenters,
    work: Workspace,
    patience: float,  # the regret at which bytes give up, in passes
) -> tuple[bool, bool]:
    """Label some places. Return the fields of an `Outcome`."""
    regret, most_regret = 0, patience * len(rows.order) * (len(centers.padded) + FLOAT_ROW_COST)
    form, has_copy = centers.form, len(rows.strips) > 0
    open_lanes = n_rivals = 0  # of the cell before
    (first, stop), are_near = next_turn(turns), True
    while first < stop or open_lanes:
        cell, n_new = first // CELL, 0
        count = _list_wanted(first, rows, centers, work) if first < stop else 0
        if count:
            strip = rows.strips[cell] if has_copy else work.strip
            if not (has_copy and rows.is_encoded[cell]):
                ids = simd.address(rows.order, first)
                encode_strip(copier, reader, ids, frame, form, ROW_OFFSET, work.floats, strip)
                if has_copy:
                    rows.is_encoded[cell] = True
            are_near &= simd.bits(simd.load(strip, form.n_words + NORM, CELL) < FAR) == ALL_LANES
            n_lines = _list_lines(reader, rows.order, first - CELL, open_lanes, work.lines, 0)
            if first + CELL < stop:
                n_lines = _list_next_cell(reader, cell + 1, rows, work.lines, n_lines)
            n_new = _score(strip, first, count, n_lines, frame, centers, work)
            if len(rows.slack):
                _renew(rows.slack[cell], count, centers.members.shape[1], work)
            regret -= CELL * (FLOAT_SCORE_COST * count + FLOAT_ROW_COST)
        n_exact = _decide(reader, first - CELL, open_lanes, n_rivals, frame, rows, centers, work)
        open_lanes, n_rivals = _label(first, n_new, rows, work) if count else 0, n_new
        regret, first = regret + EXACT_COST * n_exact, first + CELL
        if form.as_bytes and centers.regret[0] + regret > most_regret:
            centers.regret[0] += regret
            return True, False
        if first >= stop and not open_lanes:
            first, stop = next_turn(turns)
    centers.regret[0] += regret
    return False, are_near


@inline
def _list_wanted(first: int, rows: CellRows, centers: CellCenters, work: Workspace) -> int:
    """Take the drifts off a cell's slack, and list the centers that have none left.

    Return their number, or 0 if no label can change.
    """
    (n_groups, size), cell, end = centers.members.shape, first // CELL, CELL
    is_bounded, has_moved = len(centers.drifts) > 0, False
    own = simd.load(rows.own, first, CELL)
    fastest = simd.greatest(simd.gather(centers.drifts, own)) if is_bounded else ZERO
    for group in range(0, n_groups, CELL):
        marked = (1 << min(n_groups - group, CELL)) - 1
        if is_bounded:
            simd.prefetch(simd.address(rows.slack, (cell + 1, group)))
            bits = simd.convert(simd.load(rows.slack, (cell, group), CELL), np.int32) << 16
            drifts = simd.load(centers.group_drifts, group, CELL)
            left = (simd.reinterpret(bits, np.float32) - (drifts + fastest) * UP) * DOWN
            simd.store(rows.slack, (cell, group), _upper_halves(simd.maximum(left, ZERO)))
            marked &= simd.bits(left <= 0)
            has_moved |= marked & simd.bits(drifts > 0) != 0
        if marked:
            end = append(work.groups, end, group, marked, CELL)
    count: int = (end - CELL) * size
    if is_bounded and (count == 1 or not has_moved):
        return 0
    if size > 1:
        for at in range(end - CELL):
            group = work.groups[np.uint32(CELL + at)]
            for member in range(size):
                work.wanted[np.uint32(CELL + at * size + member)] = centers.members[group, member]
    simd.store(work.wanted, 0, own)
    simd.store(work.wanted, CELL + count, simd.splat(np.uint32(len(centers.padded)), LANES))
    return count


@inline
def _upper_halves(floats: Vec) -> Vec:
    return simd.convert(simd.reinterpret(floats, np.int32) >> 16, np.uint16)


@inline
def _list_lines(
    reader: Reader, order: HostArray, first: int, lanes: int, lines: HostArray, count: int
) -> int:
    """Add the memory of some of a cell's rows to what is prefetched, if each lies in one piece."""
    while lanes and 0 < reader.column_stride <= 8:
        address = reader.address + order[first + simd.lowest_bit(lanes)] * reader.row_stride
        simd.prefetch(address)  # so that the page tables are walked for all rows at once
        count = append_lines(
            lines, count, len(lines), address, reader.n_features * reader.column_stride
        )
        lanes &= lanes - 1
    return count


@inline
def _list_next_cell(reader: Reader, cell: int, rows: CellRows, lines: HostArray, count: int) -> int:
    if len(rows.strips) and rows.is_encoded[cell]:
        start, n_bytes = simd.address(rows.strips, cell), rows.strips.strides[0]
        return int(append_lines(lines, count, len(lines), start, n_bytes))
    return int(_list_lines(reader, rows.order, cell * CELL, ALL_LANES, lines, count))


@inline
def _score(
    strip: HostArray,
    first: int,
    count: int,
    n_lines: int,
    frame: Frame,
    centers: CellCenters,
    work: Workspace,
) -> int:
    """Score the wanted centers, note their gains and the rivals, and count those."""
    form, floor, side = centers.form, np.float32(frame.floor), first // CELL & 1
    norm, best = simd.load(strip, form.n_words + NORM, CELL), simd.splat(INFINITY, CELL)
    lines_per_tile, n_fetched, n_rivals = min(n_lines * TILE_CENTERS // count + 1, MAX_LINES), 0, 0
    for block in range(0, count, BLOCK):
        size = min(BLOCK, count - block)
        # A block is held against the best score so far, so with several the own centers go first.
        for slot in range(0 if block == 0 and count > BLOCK else CELL, CELL + size, TILE_CENTERS):
            prefetch_some(work.lines, n_lines, n_fetched, lines_per_tile)
            n_fetched, at = n_fetched + lines_per_tile, block + slot
            best = score_tile(form, strip, centers.lines, work.wanted, at, work.scores, slot, best)
        reach = (upper_bound(best + norm, floor, norm, form.gamma) + floor) * (UP * UP)
        # A center is ruled out for a row if its score plus this is positive.
        offset = simd.where(reach < FAR, norm - reach * reach, -INFINITY)

        rivals = work.rivals[side]
        end = _note_gains(block, size, offset, reach, rivals, n_rivals, work)
        for at in range(n_rivals, end):
            slot = CELL + rivals[np.uint32(at)]
            rivals[np.uint32(at)] = work.wanted[np.uint32(block + slot)]
            is_candidate = simd.load(work.scores, slot, CELL) + offset <= 0
            work.lanes[side, np.uint32(at)] = simd.bits(is_candidate)
        n_rivals = end
    return n_rivals


@inline
def _note_gains(
    block: int, size: int, offset: Vec, reach: Vec, rivals: HostArray, end: int, work: Workspace
) -> int:
    """A squared gap that exceeds reach² by g exceeds reach by √(reach² + g) - reach.

    The places in the block of the centers that gain nothing are appended to `rivals`.
    """
    folded = simd.scratch(np.float32, SQUARE)
    reach = simd.maximum(reach, simd.greatest(reach) / 2)
    per_reach, per_least = 1.0 / reach, ONE / simd.least(reach)
    for first in range(0, size, LANES):
        for at in range(LANES):
            excess = (simd.load(work.scores, CELL + first + at, CELL) + offset) * per_reach
            simd.store(folded, at * LANES, simd.least_lanes(excess, LANES))
        least = simd.maximum(simd.least_of_runs(simd.load(folded, 0, SQUARE), LANES), ZERO)
        marked = simd.bits(least <= 0) & ((1 << min(size - first, LANES)) - 1)
        end = append(rivals, end, first, marked, LANES)
        gains = least / (simd.sqrt(least * per_least + ONE) + ONE)
        simd.store(work.gains, block + first, simd.minimum(gains * (DOWN * DOWN), FAR))
    return end


@inline
def _renew(slack: HostArray, count: int, size: int, work: Workspace) -> None:
    if size > 1:
        for at in range(count // size):
            least = INFINITY
            for member in range(at * size, (at + 1) * size):
                least = simd.minimum(least, work.gains[np.uint32(member)])
            work.gains[at] = least
    for at in range(count // size):
        slack[work.groups[np.uint32(CELL + at)]] = np.float32(work.gains[at]).view(np.int32) >> 16


@inline
def _label(first: int, n_rivals: int, rows: CellRows, work: Workspace) -> int:
    """Label the rows that have one candidate, and return a bit for each of the others."""
    side, seen, open_lanes = first // CELL & 1, 0, 0
    own = label = simd.load(rows.own, first, CELL)
    for at in range(n_rivals):
        lanes = int(work.lanes[side, at])
        label = simd.where(simd.mask(lanes, CELL), work.rivals[side, at], label)
        open_lanes |= seen & lanes
        seen |= lanes
    simd.store(rows.own, first, label)
    changed = simd.bits(label != own) & ~open_lanes
    while changed:
        place = np.uint32(first + simd.lowest_bit(changed))
        rows.labels[rows.order[place]] = rows.own[place]
        changed &= changed - 1
    return open_lanes


@inline
def _decide(
    reader: Reader,
    first: int,
    open_lanes: int,
    n_rivals: int,
    frame: Frame,
    rows: CellRows,
    centers: CellCenters,
    work: Workspace,
) -> int:
    """Label these rows by the canonical distances to their candidates, and count those."""
    side, n_exact = first // CELL & 1, 0
    while open_lanes:
        unread, count = open_lanes, 0
        while unread and count < len(reader.ids):
            reader.ids[count] = rows.order[np.uint32(first + simd.lowest_bit(unread))]
            unread, count = unread & (unread - 1), count + 1
        read(reader, count)
        for i in range(count):
            lane, label, least = simd.lowest_bit(open_lanes), np.uint32(0), np.inf
            open_lanes &= open_lanes - 1
            for base in range(0, n_rivals, RIVAL_RUN):
                lanes = simd.load(work.lanes, (side, base), RIVAL_RUN)
                marked = simd.bits((lanes & 1 << lane) != 0)
                marked &= -1 if n_rivals - base >= RIVAL_RUN else (1 << n_rivals - base) - 1
                while marked:
                    center = work.rivals[side, np.uint32(base + simd.lowest_bit(marked))]
                    found = distance(frame.metric, reader.values, i, centers.padded, center)
                    wins = (found < least) | ((found == least) & (center < label))
                    label, least = center if wins else label, simd.minimum(found, least)
                    marked, n_exact = marked & (marked - 1), n_exact + 1
            rows.own[np.uint32(first + lane)] = rows.labels[np.uint32(reader.ids[i])] = label
    return n_exact
