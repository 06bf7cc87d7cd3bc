"""Reading the caller's matrix in place, and the canonical distance.

A matrix is three arguments: a pointer of its own dtype, and two strides in elements. Centers are
dense float64 [k, D]. Row numbers are widened to 64 bits before they meet a stride.
"""

import triton
import triton.language as tl

LANES = tl.constexpr(8)
INFINITY = tl.constexpr(float("inf"))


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
def canonical(
    X: tl.tensor,
    row_stride: tl.tensor,
    column_stride: tl.tensor,
    rows: tl.tensor,  # [A]
    centers: tl.tensor,
    ids: tl.tensor,  # [A, B] or [1, B]
    D: tl.constexpr,
) -> tl.tensor:
    """Return the [A, B] canonical distances. Kernels are compiled with fusion off."""
    A: tl.constexpr = rows.shape[0]
    B: tl.constexpr = ids.shape[1]
    lanes = tl.zeros((A, B, LANES), tl.float64)
    for start in tl.range(0, D, LANES, loop_unroll_factor=4):
        columns = start + tl.arange(0, LANES)[None, None, :]
        values = read(X, row_stride, column_stride, rows[:, None, None], columns, D)
        difference = values - read(centers, D, 1, ids[:, :, None], columns, D)
        lanes += difference * difference
    # A sum of two terms has only one order.
    fours = tl.sum(tl.reshape(lanes, (A, B, 4, 2)), axis=3)
    twos = tl.sum(tl.reshape(fours, (A, B, 2, 2)), axis=3)
    return tl.sum(twos, axis=2)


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
    ROWS: tl.constexpr,
) -> None:
    places = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    rows = tl.minimum(places, n_rows - 1)
    ids = tl.load(labels + rows)[:, None]
    distances = canonical(X, row_stride, column_stride, rows, centers, ids, D)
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
    ROWS: tl.constexpr,
    CENTERS: tl.constexpr,
) -> None:
    n_tiles = tl.cdiv(n_clusters, CENTERS)
    rows = tl.program_id(0) // n_tiles * ROWS + tl.arange(0, ROWS)
    ids = tl.program_id(0) % n_tiles * CENTERS + tl.arange(0, CENTERS)[None, :]
    distances = canonical(
        X, row_stride, column_stride, tl.minimum(rows, n_rows - 1),
        centers, tl.minimum(ids, n_clusters - 1), D,
    )  # fmt: skip
    if ROOTS:
        distances = tl.sqrt(distances)  # correctly rounded in float64
    cells = out + rows[:, None].to(tl.int64) * n_clusters + ids
    exists = (rows[:, None] < n_rows) & (ids < n_clusters)
    tl.store(cells, distances.to(out.dtype.element_ty), mask=exists)
