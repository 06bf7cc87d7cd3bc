"""The deciding half of the wide screen: from a block's candidates to its labels and bounds."""

import numpy as np

from gpukmeans.backends.cpu import simd, terms
from gpukmeans.backends.cpu.bounds import INFINITY, exact_bounds, lower_bound
from gpukmeans.backends.cpu.compiling import inline
from gpukmeans.backends.cpu.distance import distance, two_nearest
from gpukmeans.backends.cpu.reading import Reader, read
from gpukmeans.backends.cpu.wide_layout import GROUPS, Block, WideCenters, WideRows
from gpukmeans.backends.frame import Frame


@inline
def decide(
    reader: Reader,
    frame: Frame,
    size: int,
    n_listed: int,
    rows: WideRows,
    centers: WideCenters,
    block: Block,
) -> int:
    """Label the block's rows, and return the number of canonical distances that it took."""
    # A row's limit may have fallen since a candidate was listed.
    n_left = 0
    for c in range(n_listed):
        i, slot, score = block.owners[c], block.slots[c], block.values[c]
        survives = score < block.limits[i]
        _note_loser(INFINITY if survives else score, i, slot, centers, block)
        block.owners[np.uint32(n_left)], block.slots[np.uint32(n_left)] = i, slot
        block.survivors[i] += survives
        n_left += survives

    # A lone survivor is the label.
    n_open = 0
    for c in range(n_left):
        i, slot = block.owners[c], block.slots[c]
        rows.labels[block.rows[i]], block.best[i] = centers.ids[slot], np.inf
        block.owners[np.uint32(n_open)], block.slots[np.uint32(n_open)] = i, slot
        n_open += block.survivors[i] > 1

    for first in range(0, n_open, len(reader.ids)):
        count = min(len(reader.ids), n_open - first)
        for at in range(count):
            reader.ids[at] = block.rows[block.owners[np.uint32(first + at)]]
        read(reader, count)
        for at in range(count):
            pair, row = np.uint32(first + at), np.uint32(reader.ids[at])
            i, center, label = block.owners[pair], centers.ids[block.slots[pair]], rows.labels[row]
            found, best = (
                distance(frame.metric, reader.values, at, centers.padded, center),
                block.best[i],
            )
            wins = (found < best) | ((found == best) & (center < label))
            rows.labels[row], block.best[i] = center if wins else label, simd.minimum(found, best)
            rows.upper[row] = simd.minimum(exact_bounds(found, frame)[1], rows.upper[row])
            block.values[pair] = terms.squared_gap(frame.metric, found) * frame.scale * frame.scale
    for c in range(n_open):
        i, slot = block.owners[c], block.slots[c]
        lost = centers.ids[slot] != rows.labels[block.rows[i]]
        _note_loser(block.values[c] if lost else INFINITY, i, slot, centers, block)

    for i in range(size):
        row, is_fresh = block.rows[i], simd.mask(block.own[i] | block.wanted[i], GROUPS)
        fresh = lower_bound(simd.load(block.least, i, GROUPS), centers.floor)
        lower = simd.where(is_fresh, fresh, simd.load(rows.lower, row, GROUPS))
        if block.survivors[i] >= len(block.slots):  # there was no room for its candidates
            reader.ids[0] = row
            read(reader, np.int64(1))
            rows.labels[row], best, second = two_nearest(
                frame.metric, reader.values, np.int64(0), centers.padded
            )
            rows.upper[row] = exact_bounds(best, frame)[1]
            lower = simd.splat(exact_bounds(second, frame)[0], GROUPS)
            n_open += len(centers.padded)
        simd.store(rows.lower, row, lower)
    return n_open


@inline
def _note_loser(score: float, i: int, slot: int, centers: WideCenters, block: Block) -> None:
    group = centers.slot_groups[slot]
    block.least[i, group] = simd.minimum(block.least[i, group], score)
