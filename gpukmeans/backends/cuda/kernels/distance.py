"""Reading the caller's matrix in place, and the canonical distance.

A matrix is three arguments: a pointer of its own dtype, and two strides in elements. Centers are
dense float64 [k, D]. Row numbers are widened to 64 bits before they meet a stride. METRIC is a
constant with a metric's `p` and `is_angular`.
"""

import triton
import triton.language as tl

from gpukmeans.numerics import arithmetic, powers

LANES = tl.constexpr(8)
# A program with few distances waits for memory, so it asks for more columns at once.
MAX_FEW_DISTANCES, LONG_UNROLL, SHORT_UNROLL = tl.constexpr(8), tl.constexpr(16), tl.constexpr(4)
INFINITY = tl.constexpr(float("inf"))
SHORTEST = tl.constexpr(arithmetic.SHORTEST)
SMALLEST_NORMAL = tl.constexpr(powers.SMALLEST_NORMAL)

_fractional_power = triton.jit(powers.fractional_power)


@triton.jit
def read(
    X: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    D: tl.constexpr,
) -> tl.tensor:
    """Return X[rows, columns] as float64, and zero past the last column. All rows must exist."""
    offsets = rows.to(tl.int64) * row_stride + columns.to(tl.int64) * column_stride
    if X.dtype.element_ty == tl.bfloat16:
        patterns = tl.load(X.to(tl.pointer_type(tl.uint16)) + offsets, mask=columns < D, other=0)
        values = (patterns.to(tl.uint32) << 16).to(tl.float32, bitcast=True)
    else:
        values = tl.load(X + offsets, mask=columns < D, other=0)
    return values.to(tl.float64)


@triton.jit
def _bits_of(floats: tl.tensor) -> tl.tensor:
    return floats.to(tl.int64, bitcast=True)


@triton.jit
def _float_of(bits: tl.tensor) -> tl.tensor:
    return bits.to(tl.float64, bitcast=True)


@triton.jit
def power(x: tl.tensor, P: tl.constexpr) -> tl.tensor:
    """Return x ** P. In float64 it is `arithmetic.power` step for step; in float32 it is rough."""
    FRACTION: tl.constexpr = P % 1
    if FRACTION == 0:
        result = tl.full(x.shape, 1, x.dtype)
    elif FRACTION == 0.5:
        result = tl.sqrt(x)  # correctly rounded in float64
    elif x.dtype == tl.float32:
        result = tl.exp2(tl.log2(x) * FRACTION)
    else:
        normal = tl.maximum(x, tl.full((), SMALLEST_NORMAL, tl.float64))
        result = tl.where(x == 0, 0.0, _fractional_power(normal, FRACTION, _bits_of, _float_of))
    for bit in tl.static_range(63):
        if 1 << bit <= P:
            if P // (1 << bit) % 2 == 1 or bit == 62:  # past that, only 0, 1 and infinity are left
                result *= x
            x *= x
    return result


@triton.jit
def root(distances: tl.tensor, P: tl.constexpr) -> tl.tensor:
    if P > 1 and P < INFINITY:
        distances = power(distances, 1 / P)
    return distances


@triton.jit
def fold(lanes: tl.tensor) -> tl.tensor:
    """Add neighboring lanes in pairs. A sum of two terms has only one order."""
    A: tl.constexpr = lanes.shape[0]
    B: tl.constexpr = lanes.shape[1]
    fours = tl.sum(tl.reshape(lanes, (A, B, 4, 2)), axis=3)
    twos = tl.sum(tl.reshape(fours, (A, B, 2, 2)), axis=3)
    return tl.sum(twos, axis=2)


@triton.jit
def divisors(
    X: tl.tensor, row_stride: tl.tensor, column_stride: tl.tensor, rows: tl.tensor, D: tl.constexpr
) -> tl.tensor:
    """Return the lengths of rows [A, B], or infinity for one that has no direction."""
    lanes = tl.zeros((rows.shape[0], rows.shape[1], LANES), tl.float64)
    for start in tl.range(0, D, LANES, loop_unroll_factor=4):
        columns = start + tl.arange(0, LANES)[None, None, :]
        values = read(X, row_stride, column_stride, rows[:, :, None], columns, D)
        lanes += values * values
    lengths = tl.sqrt(fold(lanes))
    return tl.where(lengths < tl.full((), SHORTEST, tl.float64), INFINITY, lengths)


@triton.jit
def canonical(
    X: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    rows: tl.tensor,  # [A]
    centers: tl.tensor,
    ids: tl.tensor,  # [A, B] or [1, B]
    D: tl.constexpr,
    METRIC: tl.constexpr,
) -> tl.tensor:
    """Return the [A, B] canonical distances. Kernels are compiled with fusion off."""
    lanes = tl.zeros((rows.shape[0], ids.shape[1], LANES), tl.float64)
    IS_FEW: tl.constexpr = rows.shape[0] * ids.shape[1] <= MAX_FEW_DISTANCES and METRIC.p == 2
    UNROLL: tl.constexpr = min(LONG_UNROLL, (D + LANES - 1) // LANES) if IS_FEW else SHORT_UNROLL
    for start in tl.range(0, D, LANES, loop_unroll_factor=UNROLL):
        columns = start + tl.arange(0, LANES)[None, None, :]
        values = read(X, row_stride, column_stride, rows[:, None, None], columns, D)
        others = read(centers, D, 1, ids[:, :, None], columns, D)
        if METRIC.is_angular:
            lanes += values * others
        elif METRIC.p == 2:
            lanes += (values - others) * (values - others)
        elif METRIC.p == INFINITY:
            lanes = tl.maximum(lanes, tl.abs(values - others))
        else:
            lanes += power(tl.abs(values - others), METRIC.p)
    found = tl.max(lanes, axis=2) if METRIC.p == INFINITY else fold(lanes)
    if METRIC.is_angular:
        lengths = divisors(X, row_stride, column_stride, rows[:, None], D)
        found = 1.0 - found / (lengths * divisors(centers, D, 1, ids, D))
        found = tl.minimum(tl.maximum(found, 0.0), 2.0)
    return found


@triton.jit
def label_distances(
    X: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    n_rows: tl.tensor,
    centers: tl.tensor,
    labels: tl.tensor,
    out: tl.tensor,
    D: tl.constexpr,
    METRIC: tl.constexpr,
    ROWS: tl.constexpr,
) -> None:
    places = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    rows = tl.minimum(places, n_rows - 1)
    ids = tl.load(labels + rows)[:, None]
    distances = canonical(X, row_stride, column_stride, rows, centers, ids, D, METRIC)
    tl.store(out + rows[:, None], distances, mask=(places < n_rows)[:, None])


@triton.jit
def distance_matrix(
    X: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    n_rows: tl.tensor,
    centers: tl.tensor,
    n_clusters: tl.tensor,
    out: tl.tensor,
    ROOTS: tl.constexpr,
    D: tl.constexpr,
    METRIC: tl.constexpr,
    ROWS: tl.constexpr,
    CENTERS: tl.constexpr,
) -> None:
    n_tiles = tl.cdiv(n_clusters, CENTERS)
    rows = tl.program_id(0) // n_tiles * ROWS + tl.arange(0, ROWS)
    ids = tl.program_id(0) % n_tiles * CENTERS + tl.arange(0, CENTERS)[None, :]
    distances = canonical(
        X, row_stride, column_stride, tl.minimum(rows, n_rows - 1),
        centers, tl.minimum(ids, n_clusters - 1), D, METRIC,
    )  # fmt: skip
    if ROOTS and not METRIC.is_angular:
        distances = root(distances, METRIC.p)
    targets = out + rows[:, None].to(tl.int64) * n_clusters + ids
    exists = (rows[:, None] < n_rows) & (ids < n_clusters)
    tl.store(targets, distances.to(out.dtype.element_ty), mask=exists)
