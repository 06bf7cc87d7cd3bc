"""Making centers: from the sums of `reduction.py`, from other points, and from rows."""

import triton
import triton.language as tl

from gpukmeans.backends.cuda.kernels.distance import INFINITY, canonical, divisors, read
from gpukmeans.backends.cuda.kernels.summing import DIGIT_MASK, LIMB_BITS, LOWEST_BIT, add_to
from gpukmeans.backends.cuda.launcher import constant_for
from gpukmeans.backends.cuda.transfer import status
from gpukmeans.numerics.metrics import EUCLIDEAN

SQUARES = tl.constexpr(constant_for(EUCLIDEAN))
N_MOVED, N_EMPTY = tl.constexpr(status.N_MOVED), tl.constexpr(status.N_EMPTY)


@triton.jit
def _zeros(like: tl.tensor) -> tl.tensor:
    """Triton may not carry a variable through a loop if another starts as the same value."""
    return tl.zeros(like.shape, tl.int64)


@triton.jit
def _to_float(
    lowest: tl.tensor, first_limb: tl.tensor, n_limbs: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    """Round the sums whose lowest limbs are at `lowest`, step for step as `limbs.to_float` does."""
    carry = _zeros(lowest)
    for j in range(n_limbs):
        carry = (carry + tl.load(lowest + j * WIDTH)) >> LIMB_BITS
    sign = tl.where(carry < 0, -1, 1)

    carry, last, before_last, rest = _zeros(lowest), _zeros(lowest), _zeros(lowest), _zeros(lowest)
    top, middle, low, sticky = _zeros(lowest), _zeros(lowest), _zeros(lowest), _zeros(lowest)
    top_limb = _zeros(lowest)
    for j in range(n_limbs + 1):
        carry += sign * tl.load(lowest + j * WIDTH, mask=j < n_limbs, other=0)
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
def _lengths_of_stored(points: tl.tensor, clusters: tl.tensor, D: tl.constexpr) -> tl.tensor:
    """Return the lengths of points that this program has stored, and may then overwrite."""
    tl.debug_barrier()
    lengths = divisors(points, D, 1, clusters, D)
    tl.debug_barrier()
    return lengths


@triton.jit
def _rounded(values: tl.tensor, as_float32: tl.tensor) -> tl.tensor:
    return tl.where(as_float32 != 0, values.to(tl.float32).to(tl.float64), values)


@triton.jit
def take_means(
    limbs: tl.tensor,
    first_limb: tl.tensor,
    n_limbs: tl.tensor,
    n_moved: tl.tensor,  # INOUT: handed on to `status`, and cleared
    n_clusters: tl.tensor,
    old: tl.tensor,
    new: tl.tensor,  # OUT
    status: tl.tensor,  # INOUT, from zero: see `status.py`
    as_float32: tl.tensor,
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
    for stage in tl.static_range(1 + AS_DIRECTIONS):
        if stage == 1:  # the means become directions
            divisor = _lengths_of_stored(new, clusters[:, None], D)
        for start in range(0, D, COLUMNS):
            columns = start + tl.arange(0, COLUMNS)[None, :]
            targets, is_own = (
                new + clusters[:, None].to(tl.int64) * D + columns,
                exists & (columns < D),
            )
            if stage == 0:
                mean = _to_float(sums + tl.minimum(columns, D), first_limb, n_limbs, WIDTH)
            else:  # a spare lane would read a center while its owner writes it
                mean = tl.load(targets, mask=is_own, other=0)
            mean /= divisor
            if stage == AS_DIRECTIONS:
                kept = read(old, D, 1, clusters[:, None], columns, D)
                mean = tl.where(divisor == INFINITY, kept, _rounded(mean, as_float32))
            tl.store(targets, mean, mask=is_own)

    tl.debug_barrier()  # other threads read the means back, in the canonical lanes
    shifts = canonical(new, D, 1, clusters, old, clusters[:, None], D, SQUARES)
    add_to(status, tl.reshape(tl.where(exists, shifts, 0.0), (ROWS,)))
    n_empty = tl.sum((exists & (weight == 0)).to(tl.int64))
    tl.atomic_add(status + N_EMPTY, n_empty, mask=n_empty > 0, sem="relaxed")
    if tl.program_id(0) == 0:
        tl.store(status + N_MOVED, tl.atomic_xchg(n_moved, 0, sem="relaxed"))


@triton.jit
def extrapolate(
    points: tl.tensor,
    earlier: tl.tensor,
    share: tl.tensor,
    bound: tl.tensor,
    n_clusters: tl.tensor,
    centers: tl.tensor,  # OUT
    as_float32: tl.tensor,
    AS_DIRECTIONS: tl.constexpr,
    D: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """See `protocol.Backend.extrapolate`."""
    places = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    clusters = tl.minimum(places, n_clusters - 1)
    for stage in tl.static_range(1 + AS_DIRECTIONS):
        if stage == 1:
            lengths = _lengths_of_stored(centers, clusters, D)
        for start in range(0, D, COLUMNS):
            columns = start + tl.arange(0, COLUMNS)[None, :]
            value = read(points, D, 1, clusters, columns, D)
            step = value - read(earlier, D, 1, clusters, columns, D)
            value = tl.where(share == 0, value, value + share * step)
            if not AS_DIRECTIONS:
                value = tl.where(value > bound, bound, tl.where(value < -bound, -bound, value))
            if stage == 1:
                value = tl.where((lengths == INFINITY) & (columns == 0), 1.0, value / lengths)
            if stage == AS_DIRECTIONS:
                value = _rounded(value, as_float32)
            targets = centers + clusters.to(tl.int64) * D + columns
            tl.store(targets, value, mask=(places < n_clusters) & (columns < D))


@triton.jit
def take_rows(
    X: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    indices: tl.tensor,
    n_indices: tl.tensor,
    out: tl.tensor,  # OUT: float64 [n_indices, D]
    D: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    places = (tl.program_id(0) * ROWS + tl.arange(0, ROWS))[:, None]
    rows = tl.load(indices + tl.minimum(places, n_indices - 1))
    for start in range(0, D, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)[None, :]
        values = read(X, row_stride, column_stride, rows, columns, D)
        targets = out + places.to(tl.int64) * D + columns
        tl.store(targets, values, mask=(places < n_indices) & (columns < D))
