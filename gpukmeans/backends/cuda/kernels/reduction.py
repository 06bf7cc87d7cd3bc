"""Each cluster's exact sums, as int64 limbs [k, n_limbs, WIDTH]. Column D holds the weight.

A run's first pass adds every row. It sorts them by label, so that one atomic serves many. Later
passes move only the rows whose label has changed.
"""

import triton
import triton.language as tl

from gpukmeans.backends.cuda.kernels.distance import read
from gpukmeans.backends.cuda.kernels.summing import digits_in, lowest_bit, unpack


@triton.jit
def _signed_digits(terms: tl.tensor, limb: tl.tensor) -> tl.tensor:
    significand, position = unpack(terms)
    digits = digits_in(significand, position, limb)
    return tl.where(terms < 0, -digits, digits)


@triton.jit
def _move(
    terms: tl.tensor,  # zero where there is nothing to move
    sums: tl.tensor,  # of cluster 0, in the columns of the terms
    source: tl.tensor,
    target: tl.tensor,
    first_limb: tl.tensor,
    n_limbs: tl.tensor,
    WIDTH: tl.constexpr,
) -> None:
    for limb in range(n_limbs):
        digits = _signed_digits(terms, first_limb + limb)
        entered = sums + (target.to(tl.int64) * n_limbs + limb) * WIDTH
        left = sums + (source.to(tl.int64) * n_limbs + limb) * WIDTH
        tl.atomic_add(entered, digits, mask=digits != 0, sem="relaxed")
        tl.atomic_add(left, -digits, mask=(digits != 0) & (source >= 0), sem="relaxed")


@triton.jit
def move_rows(
    X: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    n_rows: tl.tensor,
    weights: tl.tensor,
    weight_stride: tl.tensor,
    labels: tl.tensor,
    summed_labels: tl.tensor,  # INOUT
    limbs: tl.tensor,  # INOUT
    first_limb: tl.tensor,
    n_limbs: tl.tensor,
    n_moved: tl.tensor,  # INOUT
    D: tl.constexpr,
    WIDTH: tl.constexpr,
    SCANNED: tl.constexpr,  # at most 64
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Scan SCANNED labels at a time, and move the rows whose label has changed, ROWS at a time.

    No array may be declared aligned. Then a lane holds one column in the load and in the atomics,
    which so fill their sectors and need no exchange between threads.
    """
    count, places = tl.zeros((), tl.int64), tl.arange(0, SCANNED)
    for group in range(tl.program_id(0), tl.cdiv(n_rows, SCANNED), tl.num_programs(0)):
        scanned = group * SCANNED + places
        new = tl.load(labels + scanned, mask=scanned < n_rows, other=0)
        old = tl.load(summed_labels + scanned, mask=scanned < n_rows, other=0)
        shares = tl.load(weights + scanned * weight_stride, mask=new != old, other=0)
        waiting = tl.sum((shares > 0).to(tl.int64) << places.to(tl.int64))  # a bit for each row
        while waiting != 0:
            chosen = tl.full((ROWS, 1), -1, tl.int32)
            for place in tl.static_range(ROWS):
                is_its = (tl.arange(0, ROWS)[:, None] == place) & (waiting != 0)
                chosen = tl.where(is_its, lowest_bit(waiting), chosen)
                count += (waiting != 0).to(tl.int64)
                waiting &= waiting - 1
            rows, exists = group * SCANNED + tl.maximum(chosen, 0), chosen >= 0
            target, source = tl.load(labels + rows), tl.load(summed_labels + rows)
            share = tl.load(weights + rows * weight_stride, mask=exists, other=0)
            for start in range(0, D, COLUMNS):
                columns = start + tl.arange(0, COLUMNS)[None, :]
                terms = read(X, row_stride, column_stride, rows, columns, D) * share
                _move(terms, limbs + columns, source, target, first_limb, n_limbs, WIDTH)
            # No weight is negative. Saying so spares a second copy of the loop.
            _move(tl.abs(share), limbs + D, source, target, first_limb, n_limbs, WIDTH)
        tl.debug_barrier()  # other threads may still be reading the old labels
        tl.store(summed_labels + scanned, new, mask=new != old)
    tl.atomic_add(n_moved, count, mask=count > 0, sem="relaxed")


@triton.jit
def sort_rows(
    labels: tl.tensor,
    n_rows: tl.tensor,
    n_clusters: tl.tensor,
    block_rows: tl.tensor,
    order: tl.tensor,  # OUT: each block's rows, by label
    ends: tl.tensor,  # OUT [blocks, n_clusters]: where each label's rows end in `order`
    ROWS: tl.constexpr,
    CLUSTERS: tl.constexpr,
) -> None:
    """A counting sort of one block of rows. Only this program touches the block's `ends`."""
    own, first = ends + tl.program_id(0) * n_clusters, tl.program_id(0) * block_rows
    stop = first + tl.minimum(block_rows, n_rows - first)
    for start in range(0, n_clusters, CLUSTERS):
        ids = start + tl.arange(0, CLUSTERS)
        tl.store(own + ids, 0, mask=ids < n_clusters)
    tl.debug_barrier()
    for start in range(first, stop, ROWS):
        rows = start + tl.arange(0, ROWS)
        counts = own + tl.load(labels + rows, mask=rows < stop, other=0)
        tl.atomic_add(counts, 1, mask=rows < stop, sem="relaxed")
    tl.debug_barrier()
    place = first
    for start in range(0, n_clusters, CLUSTERS):
        ids = start + tl.arange(0, CLUSTERS)
        sizes = tl.load(own + ids, mask=ids < n_clusters, other=0, cache_modifier=".cg")
        tl.store(own + ids, place + tl.cumsum(sizes, 0) - sizes, mask=ids < n_clusters)
        place += tl.sum(sizes)
    tl.debug_barrier()
    for start in range(first, stop, ROWS):
        rows = start + tl.arange(0, ROWS)
        cursors = own + tl.load(labels + rows, mask=rows < stop, other=0)
        places = tl.atomic_add(cursors, 1, mask=rows < stop, sem="relaxed")
        tl.store(order + places, rows, mask=rows < stop)


@triton.jit
def _add_segments(
    X: tl.tensor,  # None to add the weights themselves
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    columns: tl.tensor,
    weights: tl.tensor,
    weight_stride: tl.tensor,
    labels: tl.tensor,
    order: tl.tensor,
    ends: tl.tensor,
    start: tl.tensor,
    stop: tl.tensor,
    limbs: tl.tensor,
    first_limb: tl.tensor,
    n_limbs: tl.tensor,
    limb: tl.tensor,
    D: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    """Add the rows in order[start:stop] to two limbs of some columns, a label at a time."""
    while start < stop:
        label = tl.load(labels + tl.load(order + start))
        end = tl.minimum(tl.load(ends + label), stop)
        low, high = tl.zeros(columns.shape, tl.int64), tl.zeros(columns.shape, tl.int64)
        for first in range(start, end, ROWS):
            places = first + tl.arange(0, ROWS)[:, None]
            rows = tl.load(order + tl.minimum(places, end - 1))
            terms = tl.load(weights + rows * weight_stride, mask=places < end, other=0)
            if X is not None:
                terms *= read(X, row_stride, column_stride, rows, columns[None, :], D)
            low += tl.sum(_signed_digits(terms, first_limb + limb), axis=0)
            high += tl.sum(_signed_digits(terms, first_limb + limb + 1), axis=0)
        sums = limbs + (label.to(tl.int64) * n_limbs + limb) * WIDTH + columns
        tl.atomic_add(sums, low, mask=low != 0, sem="relaxed")
        tl.atomic_add(sums + WIDTH, high, mask=high != 0, sem="relaxed")  # 0 past the last limb
        start = end


@triton.jit
def add_sorted_rows(
    X: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    n_rows: tl.tensor,
    weights: tl.tensor,
    weight_stride: tl.tensor,
    labels: tl.tensor,
    summed_labels: tl.tensor,  # OUT
    limbs: tl.tensor,  # INOUT
    first_limb: tl.tensor,
    n_limbs: tl.tensor,
    n_moved: tl.tensor,  # INOUT
    order: tl.tensor,
    ends: tl.tensor,
    n_clusters: tl.tensor,
    block_rows: tl.tensor,  # a multiple of RUN
    D: tl.constexpr,
    WIDTH: tl.constexpr,
    RUN: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """One warp adds RUN rows. The grid is [runs, pairs of limbs, column tiles + 1], flat."""
    N_TILES: tl.constexpr = (D + COLUMNS - 1) // COLUMNS
    tile, rest = tl.program_id(0) % (N_TILES + 1), tl.program_id(0) // (N_TILES + 1)
    limb, start = rest % tl.cdiv(n_limbs, 2) * 2, rest // tl.cdiv(n_limbs, 2) * RUN
    stop, own = tl.minimum(start + RUN, n_rows), ends + start // block_rows * n_clusters
    if tile < N_TILES:
        _add_segments(
            X, row_stride, column_stride, tile * COLUMNS + tl.arange(0, COLUMNS),
            weights, weight_stride, labels, order, own, start, stop,
            limbs, first_limb, n_limbs, limb, D, WIDTH, ROWS,
        )  # fmt: skip
    else:
        _add_segments(
            None, 0, 0, tl.full((1,), D, tl.int32),
            weights, weight_stride, labels, order, own, start, stop,
            limbs, first_limb, n_limbs, limb, D, WIDTH, 32,
        )  # fmt: skip
        if limb == 0:
            rows = start + tl.arange(0, RUN)
            tl.store(summed_labels + rows, tl.load(labels + rows, mask=rows < stop), rows < stop)
            shares = tl.load(weights + rows * weight_stride, mask=rows < stop, other=0)
            tl.atomic_add(n_moved, tl.sum((shares > 0).to(tl.int64)), sem="relaxed")
