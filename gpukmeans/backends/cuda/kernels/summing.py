"""Exact sums in the fixed point of `limbs.py`: the range they need, adding, and rounding.

Integer atomics commute, so the order in which programs run changes no bit.
"""

import triton
import triton.language as tl

from gpukmeans.backends import limbs as fixed_point
from gpukmeans.backends.cuda import status
from gpukmeans.backends.cuda.kernels.distance import INFINITY, canonical, divisors, read

LIMB_BITS = tl.constexpr(fixed_point.LIMB_BITS)
DIGIT_MASK = tl.constexpr(fixed_point.DIGIT_MASK)
LOWEST_BIT = tl.constexpr(fixed_point.LOWEST_BIT)
MAGNITUDE_BITS = tl.constexpr(fixed_point.MAGNITUDE_BITS)
FRACTION_BITS = tl.constexpr(fixed_point.FRACTION_BITS)
UNIT_EXPONENT = tl.constexpr(fixed_point.UNIT_EXPONENT)
N_MOVED, N_EMPTY = tl.constexpr(status.N_MOVED), tl.constexpr(status.N_EMPTY)


@triton.jit
def magnitude_range(
    X: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    n_rows: tl.tensor,
    extremes: tl.tensor,  # INOUT: the bits of the largest magnitude and the smallest above zero
    D: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    largest = tl.zeros((ROWS, COLUMNS), tl.int64)
    smallest = tl.full((ROWS, COLUMNS), MAGNITUDE_BITS, tl.int64)
    for tile in range(tl.program_id(0), tl.cdiv(n_rows, ROWS), tl.num_programs(0)):
        rows = tl.minimum(tile * ROWS + tl.arange(0, ROWS), n_rows - 1)[:, None]
        for start in range(0, D, COLUMNS):
            columns = start + tl.arange(0, COLUMNS)[None, :]
            values = read(X, row_stride, column_stride, rows, columns, D)
            bits = values.to(tl.int64, bitcast=True) & MAGNITUDE_BITS
            largest = tl.maximum(largest, bits)
            smallest = tl.where(bits == 0, smallest, tl.minimum(smallest, bits))
    tl.atomic_max(extremes, tl.max(largest), sem="relaxed")
    tl.atomic_min(extremes + 1, tl.min(smallest), sem="relaxed")


@triton.jit
def _unpack(values: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Return the significands, and how far above limb 0 their lowest bits are."""
    bits = values.to(tl.int64, bitcast=True) & MAGNITUDE_BITS
    exponent = (bits >> 52).to(tl.int32)
    significand = (bits & FRACTION_BITS) | (tl.minimum(exponent, 1).to(tl.int64) << 52)
    return significand, tl.maximum(exponent, 1) - (UNIT_EXPONENT + LOWEST_BIT)


@triton.jit
def _digits(significand: tl.tensor, position: tl.tensor, limb: tl.tensor) -> tl.tensor:
    shift = position - limb * LIMB_BITS
    up = significand << tl.minimum(tl.maximum(shift, 0), 63).to(tl.int64)
    return (up >> tl.minimum(tl.maximum(-shift, 0), 63).to(tl.int64)) & DIGIT_MASK


@triton.jit
def _add_to(total: tl.tensor, values: tl.tensor) -> None:
    """Add a vector of values, none negative, to a full set of limbs."""
    significand, position = _unpack(values)
    lowest = tl.min(tl.where(significand != 0, position, 1 << 20)) // LIMB_BITS
    for limb in range(lowest, (tl.max(position) + 52) // LIMB_BITS + 1):
        tl.atomic_add(total + limb, tl.sum(_digits(significand, position, limb)), sem="relaxed")


@triton.jit
def add_up(
    values: tl.tensor,
    weights: tl.tensor,
    weight_stride: tl.tensor,
    n_rows: tl.tensor,
    total: tl.tensor,  # INOUT
    ROWS: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    terms = tl.load(values + rows, mask=rows < n_rows, other=0)
    _add_to(total, terms * tl.load(weights + rows * weight_stride, mask=rows < n_rows, other=0))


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
    limbs: tl.tensor,  # INOUT: [k, n_limbs, WIDTH]
    first_limb: tl.tensor,
    n_limbs: tl.tensor,
    n_moved: tl.tensor,  # INOUT
    D: tl.constexpr,
    WIDTH: tl.constexpr,
    SCANNED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Scan some labels, and move the rows whose label has changed, ROWS at a time."""
    scanned = tl.program_id(0) * SCANNED + tl.arange(0, SCANNED)
    new = tl.load(labels + scanned, mask=scanned < n_rows, other=0)
    changed = new != tl.load(summed_labels + scanned, mask=scanned < n_rows, other=0)
    moves = tl.load(weights + scanned * weight_stride, mask=changed, other=0) > 0
    count = tl.sum(moves.to(tl.int32))
    ranks = tl.where(moves, tl.cumsum(moves.to(tl.int32), 0) - 1, -1)

    for first in range(0, count, ROWS):
        wanted = first + tl.arange(0, ROWS)
        rows = tl.sum(tl.where(ranks[None, :] == wanted[:, None], scanned[None, :], 0), axis=1)
        rows, exists = rows[:, None], (wanted < count)[:, None]
        target = tl.load(labels + rows, mask=exists, other=0).to(tl.int64)
        source = tl.load(summed_labels + rows, mask=exists, other=0).to(tl.int64)
        for start in range(0, D + 1, COLUMNS):
            columns = start + tl.arange(0, COLUMNS)[None, :]
            terms = read(X, row_stride, column_stride, rows, columns, D)
            terms = tl.where(columns == D, 1.0, terms)  # the weight is summed as one more column
            terms *= tl.load(weights + rows * weight_stride)
            significand, position = _unpack(terms)
            for limb in range(n_limbs):
                digits = _digits(significand, position, first_limb + limb)
                digits = tl.where(terms < 0, -digits, digits)
                counts = exists & (digits != 0)
                cells = limbs + (target * n_limbs + limb) * WIDTH + columns
                tl.atomic_add(cells, digits, mask=counts, sem="relaxed")
                cells = limbs + (source * n_limbs + limb) * WIDTH + columns
                tl.atomic_add(cells, -digits, mask=counts & (source >= 0), sem="relaxed")

    tl.debug_barrier()  # other threads may still be reading the old labels
    tl.store(summed_labels + scanned, new, mask=changed)
    tl.atomic_add(n_moved, count.to(tl.int64), mask=count > 0, sem="relaxed")


@triton.jit
def _zeros(like: tl.tensor) -> tl.tensor:
    """Triton may not carry a variable through a loop if another starts as the same value."""
    return tl.zeros(like.shape, tl.int64)


@triton.jit
def _to_float(
    cells: tl.tensor, first_limb: tl.tensor, n_limbs: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    """Round the sums whose lowest limbs are at `cells`, step for step as `limbs.to_float` does."""
    carry = _zeros(cells)
    for j in range(n_limbs):
        carry = (carry + tl.load(cells + j * WIDTH)) >> LIMB_BITS
    sign = tl.where(carry < 0, -1, 1)

    carry, last, before_last, rest = _zeros(cells), _zeros(cells), _zeros(cells), _zeros(cells)
    top, middle, low, sticky = _zeros(cells), _zeros(cells), _zeros(cells), _zeros(cells)
    top_limb = _zeros(cells)
    for j in range(n_limbs + 1):
        carry += sign * tl.load(cells + j * WIDTH, mask=j < n_limbs, other=0)
        digit = carry & DIGIT_MASK
        leads = digit != 0
        top, middle = tl.where(leads, digit, top), tl.where(leads, last, middle)
        low, sticky = tl.where(leads, before_last, low), tl.where(leads, rest, sticky)
        top_limb = tl.where(leads, j, top_limb)
        carry, last, before_last, rest = carry >> LIMB_BITS, digit, last, rest | before_last

    head = (top << 16 | middle >> 16).to(tl.float64) * 2.0**48
    tail = ((middle & 0xFFFF) << LIMB_BITS | low) << 1 | tl.minimum(sticky, 1)
    position = (top_limb + (first_limb - 2)) * LIMB_BITS + LOWEST_BIT
    factor = (((position >> 1) + 1023) << 52).to(tl.float64, bitcast=True)
    return sign.to(tl.float64) * (head + tail.to(tl.float64) * 0.5) * factor * factor


@triton.jit
def take_means(
    limbs: tl.tensor,
    first_limb: tl.tensor,
    n_limbs: tl.tensor,
    n_moved: tl.tensor,  # INOUT: handed on to `counters`, and cleared
    n_clusters: tl.tensor,
    old: tl.tensor,
    new: tl.tensor,  # OUT
    counters: tl.tensor,  # INOUT: see `status.py`
    AS_FLOAT32: tl.constexpr,
    AS_DIRECTIONS: tl.constexpr,
    D: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    places = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    clusters, exists = tl.minimum(places, n_clusters - 1), (places < n_clusters)[:, None]
    sums = limbs + clusters[:, None].to(tl.int64) * n_limbs * WIDTH
    weight = _to_float(sums + D, first_limb, n_limbs, WIDTH)
    divisor = tl.where(weight == 0, INFINITY, weight)
    for turn in tl.static_range(1 + AS_DIRECTIONS):
        if turn == 1:  # the means become directions
            tl.debug_barrier()
            lengths = divisors(new, D, 1, clusters[:, None], D)
            divisor = tl.where(weight == 0, INFINITY, lengths)
            tl.debug_barrier()
        for start in range(0, D, COLUMNS):
            columns = start + tl.arange(0, COLUMNS)[None, :]
            if turn == 0:
                mean = _to_float(sums + tl.minimum(columns, D), first_limb, n_limbs, WIDTH)
            else:
                mean = read(new, D, 1, clusters[:, None], columns, D)
            mean /= divisor
            if turn == AS_DIRECTIONS:
                if AS_FLOAT32:
                    mean = mean.to(tl.float32).to(tl.float64)
                kept = read(old, D, 1, clusters[:, None], columns, D)
                mean = tl.where(divisor == INFINITY, kept, mean)
            cells = new + clusters[:, None].to(tl.int64) * D + columns
            tl.store(cells, mean, mask=exists & (columns < D))

    tl.debug_barrier()  # other threads read the means back, in the canonical lanes
    shifts = canonical(new, D, 1, clusters, old, clusters[:, None], D, 2)
    _add_to(counters, tl.reshape(tl.where(exists, shifts, 0.0), (ROWS,)))
    n_empty = tl.sum((exists & (weight == 0)).to(tl.int64))
    tl.atomic_add(counters + N_EMPTY, n_empty, mask=n_empty > 0, sem="relaxed")
    if tl.program_id(0) == 0:
        tl.atomic_add(counters + N_MOVED, tl.atomic_xchg(n_moved, 0, sem="relaxed"), sem="relaxed")
