"""The screening copies of rows and centers: int8 with a step for each point, float16 or float32.

`measures` is float32 [3, stride]. Each point gets a margin m, such that the error of a score is
at most m(row) + m(center); docs/exactness.md derives it. Copies are [stride, PADDED], and
for `screen_powers` the transpose of that.
"""

import triton
import triton.language as tl

from gpukmeans.backends.cuda.kernels.distance import (
    INFINITY,
    canonical,
    divisors,
    read,
    root,
)
from gpukmeans.numerics import frame

# Lines of `measures`
NORM = tl.constexpr(0)  # the squared norm less the margin
WIDTH = tl.constexpr(1)  # twice the margin; infinite for a clamped point
STEP = tl.constexpr(2)  # what one unit of the copy is worth
# Elements of `terms`, which the frame's offset follows
SCALE, FLOOR, CLAMP, NORM_FACTOR, ERROR_FACTOR = (tl.constexpr(i) for i in range(5))
OFFSET = tl.constexpr(8)
# Elements of `counts`
N_ACTIVE, N_OPEN, FASTEST = tl.constexpr(0), tl.constexpr(1), tl.constexpr(2)

UP = tl.constexpr(1 + frame.RELATIVE_MARGIN)
LEVELS = tl.constexpr(127)
SMALLEST_STEP = tl.constexpr(2.0**-60)
SMALLEST_HALF = tl.constexpr(2.0**-14)


@triton.jit
def framed(values: tl.tensor, columns: tl.tensor, terms: tl.tensor, D: tl.constexpr) -> tl.tensor:
    offset = tl.load(terms + OFFSET + columns, mask=columns < D, other=0)
    clamp = tl.load(terms + CLAMP)
    return tl.minimum(tl.maximum((values - offset) * tl.load(terms + SCALE), -clamp), clamp)


@triton.jit
def factors_of(
    X: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    rows: tl.tensor,
    D: tl.constexpr,
    METRIC: tl.constexpr,
) -> tl.tensor:
    """Return what turns rows [A, 1] into the points that a screen sees."""
    if METRIC.is_angular:
        factors = 1 / divisors(X, row_stride, column_stride, rows, D)
    else:
        factors = tl.full(rows.shape, 1, tl.float64)
    return factors


@triton.jit
def _encode(
    X: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    n_rows: tl.tensor,
    terms: tl.tensor,
    copy: tl.tensor,
    measures: tl.tensor,
    stride: tl.tensor,
    D: tl.constexpr,
    METRIC: tl.constexpr,
    PADDED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Encode ROWS places. Those past the last row get an infinite norm, and so never win."""
    places = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    rows = tl.minimum(places, n_rows - 1)[:, None]
    factors = factors_of(X, row_stride, column_stride, rows, D, METRIC)
    step = tl.full((ROWS,), 1, tl.float64)
    if copy.dtype.element_ty == tl.int8:
        extent = tl.zeros((ROWS, COLUMNS), tl.float64)
        for start in range(0, D, COLUMNS):
            columns = start + tl.arange(0, COLUMNS)[None, :]
            values = read(X, row_stride, column_stride, rows, columns, D)
            values = framed(values * factors, columns, terms, D)
            extent = tl.maximum(extent, tl.abs(values))
        step = tl.maximum(tl.max(extent, axis=1) / LEVELS, SMALLEST_STEP)
        step = step.to(tl.float32).to(tl.float64)

    norms, errors = tl.zeros((ROWS, COLUMNS), tl.float64), tl.zeros((ROWS, COLUMNS), tl.float64)
    for start in range(0, PADDED, COLUMNS):
        columns = start + tl.arange(0, COLUMNS)[None, :]
        values = read(X, row_stride, column_stride, rows, columns, D)
        values = framed(values * factors, columns, terms, D)
        if copy.dtype.element_ty == tl.int8:
            codes = tl.floor(values * (1 / step)[:, None] + 0.5).to(tl.int32).to(tl.int8)
            residuals = values - codes.to(tl.float64) * step[:, None]
        else:
            codes = values.to(tl.float32)
            if copy.dtype.element_ty == tl.float16:  # nothing then rests on subnormal inputs
                codes = tl.where(tl.abs(codes) < SMALLEST_HALF, 0.0, codes).to(tl.float16)
            residuals = values - codes.to(tl.float64)
        if METRIC.p == 2:
            targets = copy + places[:, None].to(tl.int64) * PADDED + columns
        else:
            targets = copy + columns * stride + places[:, None]
        tl.store(targets, codes, mask=columns < PADDED)
        norms += values * values
        errors += residuals * residuals

    norm, error = tl.sum(norms, axis=1), tl.sum(errors, axis=1)
    floor, clamp = tl.load(terms + FLOOR), tl.load(terms + CLAMP)
    margin = norm * tl.load(terms + NORM_FACTOR) + error * tl.load(terms + ERROR_FACTOR)
    margin = tl.minimum(margin + floor * floor, 2.0**120)
    norm_line = tl.where(places < n_rows, norm - margin, INFINITY)
    width_line = tl.where(norm < clamp * clamp, 2 * margin, INFINITY)
    lines = measures + places
    tl.store(lines + NORM * stride, norm_line.to(tl.float32))
    tl.store(lines + WIDTH * stride, width_line.to(tl.float32))
    tl.store(lines + STEP * stride, step.to(tl.float32))


@triton.jit
def encode_rows(
    X: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    n_rows: tl.tensor,
    terms: tl.tensor,
    copy: tl.tensor,  # OUT
    measures: tl.tensor,  # OUT
    stride: tl.tensor,
    D: tl.constexpr,
    METRIC: tl.constexpr,
    PADDED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    _encode(
        X, row_stride, column_stride, n_rows, terms, copy, measures, stride,
        D, METRIC, PADDED, ROWS, COLUMNS,
    )  # fmt: skip


@triton.jit
def encode_centers(
    centers: tl.tensor,
    previous: tl.tensor,
    n_clusters: tl.tensor,
    terms: tl.tensor,
    copy: tl.tensor,  # OUT
    measures: tl.tensor,  # OUT
    stride: tl.tensor,
    drifts: tl.tensor,  # OUT: how far each center has moved, at most
    counts: tl.tensor,  # INOUT
    D: tl.constexpr,
    METRIC: tl.constexpr,
    PADDED: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """Begin an assignment. FASTEST must be zero, as the last assignment left it."""
    _encode(
        centers, D, 1, n_clusters, terms, copy, measures, stride, D, METRIC, PADDED, ROWS, COLUMNS
    )

    places = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    ids = tl.minimum(places, n_clusters - 1)
    moved = tl.reshape(canonical(centers, D, 1, ids, previous, ids[:, None], D, METRIC), (ROWS,))
    distance = tl.sqrt(2 * moved) if METRIC.is_angular else root(moved, METRIC.p)
    drift = (distance * tl.load(terms + SCALE) + tl.load(terms + FLOOR)) * UP
    drift = tl.minimum(drift, 2.0**100).to(tl.float32)
    tl.store(drifts + places, drift)
    # Floats that are not negative are ordered as their bits are.
    tl.atomic_max(counts + FASTEST, tl.max(drift).to(tl.int32, bitcast=True), sem="relaxed")
    if tl.program_id(0) == 0:
        tl.store(counts + N_ACTIVE, 0)
        tl.store(counts + N_OPEN, 0)
