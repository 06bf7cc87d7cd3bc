"""The kernel of the block screen. `block_screen.py` has the idea, and `block_layout.py` the data.

For each block it lists the centers without slack, scores them, and stores their new slack. A row
with one candidate takes it. The others are decided exactly one block later, once their memory has
been prefetched. Indices are unsigned where that saves Numba's test for negative ones.
"""

import numpy as np

from gpukmeans.backends.cpu.assign.blocked.block_layout import BLOCK as CENTER_CHUNK
from gpukmeans.backends.cpu.assign.blocked.block_layout import BlockCenters, BlockRows, Workspace
from gpukmeans.backends.cpu.assign.blocked.encoding import NORM, ROW_OFFSET, encode_strip
from gpukmeans.backends.cpu.assign.blocked.tile import score_tile
from gpukmeans.backends.cpu.assign.bounds import DOWN, INFINITY, ONE, UP, ZERO, upper_bound
from gpukmeans.backends.cpu.assign.queues import append, append_lines, prefetch_some
from gpukmeans.backends.cpu.jit import simd
from gpukmeans.backends.cpu.jit.compiling import inline, kernel
from gpukmeans.backends.cpu.jit.scheduling import next_range
from gpukmeans.backends.cpu.jit.simd import Vec
from gpukmeans.backends.cpu.jit.target import BLOCK_ROWS, LANES, TILE_CENTERS
from gpukmeans.backends.cpu.ops.distance import distance
from gpukmeans.backends.cpu.read.reader import Reader, read
from gpukmeans.numerics.frame import FAR, Frame
from gpukmeans.numerics.types import HostArray

SQUARE = LANES * LANES
ALL_LANES = (1 << BLOCK_ROWS) - 1
SCAN_LANES = 64
MAX_LINES = 32  # prefetched for each tile; a processor drops what it has no room for
# In units of one int8 score: a canonical distance, and what float32 adds for a score and for a row
EXACT_COST, FLOAT_SCORE_COST, FLOAT_ROW_COST = 64, 3, 96


@kernel
def assign(
    copier: int,
    reader: Reader,
    schedule: HostArray,
    frame: Frame,
    rows: BlockRows,
    centers: BlockCenters,
    work: Workspace,
    patience: float,  # the overhead, in passes, at which int8 gives up
) -> tuple[bool, bool]:
    """Label the blocks that this thread claims. Return the fields of an `Outcome`."""
    overhead, max_overhead = 0, patience * len(rows.order) * (len(centers.padded) + FLOAT_ROW_COST)
    form, has_copy = centers.form, len(rows.strips) > 0
    undecided = n_candidates = 0  # of the previous block
    (first, stop), are_near = next_range(schedule), True
    while first < stop or undecided:
        block, previous, n_new = first // BLOCK_ROWS, first - BLOCK_ROWS, 0
        count = _list_centers(first, rows, centers, work) if first < stop else 0
        if count:
            strip = rows.strips[block] if has_copy else work.strip
            if not (has_copy and rows.is_encoded[block]):
                ids = simd.address(rows.order, first)
                encode_strip(copier, reader, ids, frame, form, ROW_OFFSET, work.floats, strip)
                if has_copy:
                    rows.is_encoded[block] = True
            norms = simd.load(strip, form.n_words + NORM, BLOCK_ROWS)
            are_near &= simd.bits(norms < FAR) == ALL_LANES
            n_lines = _list_lines(reader, rows.order, previous, undecided, work.lines, 0)
            if first + BLOCK_ROWS < stop:
                n_lines = _list_next(reader, block + 1, rows, work.lines, n_lines)
            n_new = _score(strip, first, count, n_lines, frame, centers, work)
            if len(rows.slack):
                _store_slack(rows.slack[block], count, centers.members.shape[1], work)
            overhead -= BLOCK_ROWS * (FLOAT_SCORE_COST * count + FLOAT_ROW_COST)
        n_exact = _decide(reader, previous, undecided, n_candidates, frame, rows, centers, work)
        undecided, n_candidates = _label(first, n_new, rows, work) if count else 0, n_new
        overhead, first = overhead + EXACT_COST * n_exact, first + BLOCK_ROWS
        if form.as_bytes and centers.overhead[0] + overhead > max_overhead:
            centers.overhead[0] += overhead
            return True, False
        if first >= stop and not undecided:
            first, stop = next_range(schedule)
    centers.overhead[0] += overhead
    return False, are_near


@inline
def _list_centers(first: int, rows: BlockRows, centers: BlockCenters, work: Workspace) -> int:
    """Subtract the drifts from a block's slack, and list the centers that have none left.

    Return their number, or 0 if no label can change.
    """
    (n_groups, size), block, end = centers.members.shape, first // BLOCK_ROWS, BLOCK_ROWS
    is_bounded, has_moved = len(centers.drifts) > 0, False
    own = simd.load(rows.own, first, BLOCK_ROWS)
    fastest = simd.greatest(simd.gather(centers.drifts, own)) if is_bounded else ZERO
    for group in range(0, n_groups, BLOCK_ROWS):
        marked = (1 << min(n_groups - group, BLOCK_ROWS)) - 1
        if is_bounded:
            simd.prefetch(simd.address(rows.slack, (block + 1, group)))
            bits = simd.convert(simd.load(rows.slack, (block, group), BLOCK_ROWS), np.int32) << 16
            drifts = simd.load(centers.group_drifts, group, BLOCK_ROWS)
            left = (simd.reinterpret(bits, np.float32) - (drifts + fastest) * UP) * DOWN
            simd.store(rows.slack, (block, group), _upper_halves(simd.maximum(left, ZERO)))
            marked &= simd.bits(left <= 0)
            has_moved |= marked & simd.bits(drifts > 0) != 0
        if marked:
            end = append(work.groups, end, group, marked, BLOCK_ROWS)
    count: int = (end - BLOCK_ROWS) * size
    if is_bounded and (count == 1 or not has_moved):
        return 0
    if size > 1:
        for at in range(end - BLOCK_ROWS):
            group = work.groups[np.uint32(BLOCK_ROWS + at)]
            for i in range(size):
                work.listed[np.uint32(BLOCK_ROWS + at * size + i)] = centers.members[group, i]
    simd.store(work.listed, 0, own)
    simd.store(work.listed, BLOCK_ROWS + count, simd.splat(np.uint32(len(centers.padded)), LANES))
    return count


@inline
def _upper_halves(floats: Vec) -> Vec:
    return simd.convert(simd.reinterpret(floats, np.int32) >> 16, np.uint16)


@inline
def _list_lines(
    reader: Reader, order: HostArray, first: int, lanes: int, lines: HostArray, count: int
) -> int:
    """List the cache lines of some of a block's rows, if each row is contiguous."""
    while lanes and 0 < reader.column_stride <= 8:
        address = reader.address + order[first + simd.lowest_bit(lanes)] * reader.row_stride
        simd.prefetch(address)  # so that the page tables are walked for all rows at once
        n_bytes = reader.n_features * reader.column_stride
        count = append_lines(lines, count, len(lines), address, n_bytes)
        lanes &= lanes - 1
    return count


@inline
def _list_next(reader: Reader, block: int, rows: BlockRows, lines: HostArray, count: int) -> int:
    if len(rows.strips) and rows.is_encoded[block]:
        start, n_bytes = simd.address(rows.strips, block), rows.strips.strides[0]
        return int(append_lines(lines, count, len(lines), start, n_bytes))
    return int(_list_lines(reader, rows.order, block * BLOCK_ROWS, ALL_LANES, lines, count))


@inline
def _score(
    strip: HostArray,
    first: int,
    count: int,
    n_lines: int,
    frame: Frame,
    centers: BlockCenters,
    work: Workspace,
) -> int:
    """Score the listed centers, find their new slack, and return the number of candidates."""
    form, floor, parity = centers.form, np.float32(frame.floor), first // BLOCK_ROWS & 1
    norm, best = simd.load(strip, form.n_words + NORM, BLOCK_ROWS), simd.splat(INFINITY, BLOCK_ROWS)
    lines_per_tile = min(n_lines * TILE_CENTERS // count + 1, MAX_LINES)
    n_fetched = n_candidates = 0
    for chunk in range(0, count, CENTER_CHUNK):
        size = min(CENTER_CHUNK, count - chunk)
        # Each chunk is compared with the best score so far, so the rows' own centers go first.
        first_slot = 0 if chunk == 0 and count > CENTER_CHUNK else BLOCK_ROWS
        for slot in range(first_slot, BLOCK_ROWS + size, TILE_CENTERS):
            prefetch_some(work.lines, n_lines, n_fetched, lines_per_tile)
            n_fetched, at = n_fetched + lines_per_tile, chunk + slot
            best = score_tile(form, strip, centers.lines, work.listed, at, work.scores, slot, best)
        upper = (upper_bound(best + norm, floor, norm, form.gamma) + floor) * (UP * UP)
        # A center is ruled out for a row if its score plus this is positive.
        offset = simd.where(upper < FAR, norm - upper * upper, -INFINITY)

        candidates = work.candidates[parity]
        end = _find_slack(chunk, size, offset, upper, candidates, n_candidates, work)
        for at in range(n_candidates, end):
            slot = BLOCK_ROWS + candidates[np.uint32(at)]
            candidates[np.uint32(at)] = work.listed[np.uint32(chunk + slot)]
            is_candidate = simd.load(work.scores, slot, BLOCK_ROWS) + offset <= 0
            work.lanes[parity, np.uint32(at)] = simd.bits(is_candidate)
        n_candidates = end
    return n_candidates


@inline
def _find_slack(
    chunk: int, size: int, offset: Vec, upper: Vec, candidates: HostArray, end: int, work: Workspace
) -> int:
    """If a squared distance exceeds upper² by g, the slack is √(upper² + g) - upper.

    Centers that get no slack are appended to `candidates`, by their index in the chunk.
    """
    folded = simd.scratch(np.float32, SQUARE)
    upper = simd.maximum(upper, simd.greatest(upper) / 2)
    per_upper, per_least = 1.0 / upper, ONE / simd.least(upper)
    for first in range(0, size, LANES):
        for at in range(LANES):
            scores = simd.load(work.scores, BLOCK_ROWS + first + at, BLOCK_ROWS)
            simd.store(folded, at * LANES, simd.least_lanes((scores + offset) * per_upper, LANES))
        least = simd.maximum(simd.least_of_runs(simd.load(folded, 0, SQUARE), LANES), ZERO)
        marked = simd.bits(least <= 0) & ((1 << min(size - first, LANES)) - 1)
        end = append(candidates, end, first, marked, LANES)
        new_slack = least / (simd.sqrt(least * per_least + ONE) + ONE)
        simd.store(work.new_slack, chunk + first, simd.minimum(new_slack * (DOWN * DOWN), FAR))
    return end


@inline
def _store_slack(slack: HostArray, count: int, size: int, work: Workspace) -> None:
    if size > 1:
        for at in range(count // size):
            least = INFINITY
            for member in range(at * size, (at + 1) * size):
                least = simd.minimum(least, work.new_slack[np.uint32(member)])
            work.new_slack[at] = least
    for at in range(count // size):
        group = work.groups[np.uint32(BLOCK_ROWS + at)]
        slack[group] = np.float32(work.new_slack[at]).view(np.int32) >> 16


@inline
def _label(first: int, n_candidates: int, rows: BlockRows, work: Workspace) -> int:
    """Label the rows that have one candidate, and return a bit for each of the others."""
    parity, seen, undecided = first // BLOCK_ROWS & 1, 0, 0
    own = label = simd.load(rows.own, first, BLOCK_ROWS)
    for at in range(n_candidates):
        lanes = int(work.lanes[parity, at])
        label = simd.where(simd.mask(lanes, BLOCK_ROWS), work.candidates[parity, at], label)
        undecided |= seen & lanes
        seen |= lanes
    simd.store(rows.own, first, label)
    changed = simd.bits(label != own) & ~undecided
    while changed:
        position = np.uint32(first + simd.lowest_bit(changed))
        rows.labels[rows.order[position]] = rows.own[position]
        changed &= changed - 1
    return undecided


@inline
def _decide(
    reader: Reader,
    first: int,
    undecided: int,
    n_candidates: int,
    frame: Frame,
    rows: BlockRows,
    centers: BlockCenters,
    work: Workspace,
) -> int:
    """Label these rows by canonical distances, and return how many were computed."""
    parity, n_exact = first // BLOCK_ROWS & 1, 0
    while undecided:
        unread, count = undecided, 0
        while unread and count < len(reader.ids):
            reader.ids[count] = rows.order[np.uint32(first + simd.lowest_bit(unread))]
            unread, count = unread & (unread - 1), count + 1
        read(reader, count)
        for i in range(count):
            lane, label, least = simd.lowest_bit(undecided), np.uint32(0), np.inf
            undecided &= undecided - 1
            for base in range(0, n_candidates, SCAN_LANES):
                lanes = simd.load(work.lanes, (parity, base), SCAN_LANES)
                marked = simd.bits((lanes & 1 << lane) != 0)
                n_left = n_candidates - base
                marked &= -1 if n_left >= SCAN_LANES else (1 << n_left) - 1
                while marked:
                    center = work.candidates[parity, np.uint32(base + simd.lowest_bit(marked))]
                    found = distance(frame.metric, reader.values, i, centers.padded, center)
                    wins = (found < least) | ((found == least) & (center < label))
                    label, least = center if wins else label, simd.minimum(found, least)
                    marked, n_exact = marked & (marked - 1), n_exact + 1
            rows.own[np.uint32(first + lane)] = rows.labels[np.uint32(reader.ids[i])] = label
    return n_exact
