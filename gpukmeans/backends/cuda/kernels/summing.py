"""Exact sums in the fixed point of `limbs.py`: the range they need, and totals over all rows.

Integer atomics commute, so the order in which programs run changes no bit.
"""

import triton
import triton.language as tl

from gpukmeans.backends.cuda.kernels.distance import canonical, read
from gpukmeans.numerics import limbs as fixed_point

ALL_LIMBS = tl.constexpr(fixed_point.ALL_LIMBS)
LIMB_BITS = tl.constexpr(fixed_point.LIMB_BITS)
DIGIT_MASK = tl.constexpr(fixed_point.DIGIT_MASK)
LOWEST_BIT = tl.constexpr(fixed_point.LOWEST_BIT)
MAGNITUDE_BITS = tl.constexpr(fixed_point.MAGNITUDE_BITS)
FRACTION_BITS = tl.constexpr(fixed_point.FRACTION_BITS)
UNIT_EXPONENT = tl.constexpr(fixed_point.UNIT_EXPONENT)
SAMPLED_COLUMNS = tl.constexpr(256)


@triton.jit
def magnitude_range(
    X: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    n_rows: tl.tensor,
    extremes: tl.tensor,  # INOUT, from zero: the largest magnitude, and the smallest above zero
    n_sampled: tl.tensor,  # the bits of so many rows, evenly spaced, follow the extremes
    D: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Both come as bits. Those of the smallest are flipped, so that it too is a maximum."""
    for place in range(tl.program_id(0), n_sampled, tl.num_programs(0)):
        row = place * (n_rows // n_sampled)
        for start in range(0, D, SAMPLED_COLUMNS):
            some = start + tl.arange(0, SAMPLED_COLUMNS)
            sample = read(X, row_stride, column_stride, row, some, D).to(tl.int64, bitcast=True)
            tl.store(extremes + 2 + place * D + some, sample, mask=some < D)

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
    tl.atomic_max(extremes + 1, tl.min(smallest) ^ MAGNITUDE_BITS, sem="relaxed")


@triton.jit
def lowest_bit(bits: tl.tensor) -> tl.tensor:
    """Return the position of the lowest bit that is set."""
    return ((bits & -bits).to(tl.float32).to(tl.int32, bitcast=True) >> 23 & 0xFF) - 127


@triton.jit
def unpack(values: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Return the significands, and how far above limb 0 their lowest bits are."""
    bits = values.to(tl.int64, bitcast=True) & MAGNITUDE_BITS
    exponent = (bits >> 52).to(tl.int32)
    significand = (bits & FRACTION_BITS) | (tl.minimum(exponent, 1).to(tl.int64) << 52)
    return significand, tl.maximum(exponent, 1) - (UNIT_EXPONENT + LOWEST_BIT)


@triton.jit
def digits_in(significand: tl.tensor, position: tl.tensor, limb: tl.tensor) -> tl.tensor:
    shift = position - limb * LIMB_BITS
    up = significand << tl.minimum(tl.maximum(shift, 0), 63).to(tl.int64)
    return (up >> tl.minimum(tl.maximum(-shift, 0), 63).to(tl.int64)) & DIGIT_MASK


@triton.jit
def add_to(total: tl.tensor, values: tl.tensor) -> None:
    """Add a vector of values, none negative, to a full set of limbs."""
    significand, position = unpack(values)
    lowest = tl.min(tl.where(significand != 0, position, 1 << 20)) // LIMB_BITS
    for limb in range(lowest, (tl.max(position) + 52) // LIMB_BITS + 1):
        tl.atomic_add(total + limb, tl.sum(digits_in(significand, position, limb)), sem="relaxed")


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
    add_to(total, terms * tl.load(weights + rows * weight_stride, mask=rows < n_rows, other=0))


@triton.jit
def _count(
    counts: tl.tensor,
    n_copies: tl.tensor,
    n_clusters: tl.tensor,
    labels: tl.tensor,
    amounts: tl.tensor,
) -> None:
    """Programs use different copies of the counts, so that fewer contend for each."""
    own = counts + tl.program_id(0) % n_copies * n_clusters
    tl.atomic_add(own + labels, amounts, mask=amounts > 0, sem="relaxed")


@triton.jit
def count_labels(
    labels: tl.tensor,
    weights: tl.tensor,
    weight_stride: tl.tensor,
    scale: tl.tensor,
    n_rows: tl.tensor,
    counts: tl.tensor,  # INOUT: [n_copies, n_clusters], the sums of ceil(scale · weight)
    n_copies: tl.tensor,
    n_clusters: tl.tensor,
    ROWS: tl.constexpr,
) -> None:
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    amounts = tl.ceil(scale * tl.load(weights + rows * weight_stride, mask=rows < n_rows, other=0))
    ids = tl.load(labels + rows, mask=rows < n_rows, other=0)
    _count(counts, n_copies, n_clusters, ids, amounts.to(tl.int64))


@triton.jit
def add_costs(
    X: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    n_rows: tl.tensor,
    weights: tl.tensor,
    weight_stride: tl.tensor,
    centers: tl.tensor,
    labels: tl.tensor,
    total: tl.tensor,  # INOUT: the limbs of the inertia, and then the rows as `count_labels` counts
    n_copies: tl.tensor,
    n_clusters: tl.tensor,
    D: tl.constexpr,
    METRIC: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    places = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    rows, exists = tl.minimum(places, n_rows - 1), places < n_rows
    ids = tl.load(labels + rows)
    distances = canonical(X, row_stride, column_stride, rows, centers, ids[:, None], D, METRIC)
    shares = tl.load(weights + rows * weight_stride, mask=exists, other=0)
    add_to(total, tl.reshape(distances, (ROWS,)) * shares)
    _count(total + ALL_LIMBS, n_copies, n_clusters, ids, exists.to(tl.int64))
