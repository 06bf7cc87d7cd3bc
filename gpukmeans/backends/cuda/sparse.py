"""The Triton kernel for sparse rows. A thread adds up one row's entries against one center."""

from collections.abc import Iterator
from typing import Any

import cupy
import numpy as np
import triton
import triton.language as tl

from gpukmeans.backends import ops
from gpukmeans.backends.cuda.checks.first_use import verify
from gpukmeans.backends.cuda.checks.known_answers import check_sparse
from gpukmeans.backends.cuda.fallback import give_up_kernels
from gpukmeans.backends.cuda.kernels.distance import LANES, fold
from gpukmeans.backends.cuda.launcher import launch
from gpukmeans.backends.sparse.backend import SparseBackend
from gpukmeans.backends.sparse.matrix import SparseRows
from gpukmeans.numerics.chunks import ceil_div
from gpukmeans.numerics.types import Array
from gpukmeans.runtime.errors import KernelError

TILE, MAX_TILE_CENTERS = 128, 32  # pairs of a row and a center


class TritonSparseBackend(SparseBackend):
    """See `protocol.Backend`."""

    def distance_chunks(self, rows: Any, centers: Array) -> Iterator[tuple[slice, Array]]:
        # In Fortran order, the centers that meet an entry are neighbors in memory.
        return super().distance_chunks(rows, cupy.ascontiguousarray(centers.T).T)

    def _distances(self, *arguments: Any) -> Array:
        error = None
        if not self.dense.has_failed:
            try:
                return self._launched(*arguments)
            except KernelError as caught:
                error = caught
        give_up_kernels(self.dense, error)
        return super()._distances(*arguments)

    def _launched(
        self, rows: SparseRows, chunk: slice, centers: Array, norms: Array, ids: Array
    ) -> Array:
        (starts, columns, values), n_ids = rows.entries, ids.shape[1]
        out = cupy.empty((chunk.stop - chunk.start, n_ids), np.float64)
        tile_centers = min(1 << (n_ids - 1).bit_length(), MAX_TILE_CENTERS)
        tile_rows = TILE // tile_centers
        verify(self.dense, check_sparse, rows.values, rows.metric, tile_centers)
        launch(
            self.dense.card, sparse_distances,
            ceil_div(len(out), tile_rows) * ceil_div(n_ids, tile_centers),
            starts, columns, values, rows.divisors, np.int64(chunk.start), np.int32(len(out)),
            centers, *(np.int64(stride // centers.itemsize) for stride in centers.strides), norms,
            ids, np.int64(len(ids) > 1), np.int32(n_ids), out,
            rows.metric.is_angular, tile_rows, tile_centers,
        )  # fmt: skip
        return out

    capabilities = SparseBackend.capabilities | ops.declare(distance_chunks)


@triton.jit
def sparse_distances(
    starts: tl.tensor,
    columns: tl.tensor,
    values: tl.tensor,
    divisors: tl.tensor,
    first_row: tl.tensor,
    n_rows: tl.tensor,
    centers: tl.tensor,
    center_stride: tl.tensor,
    column_stride: tl.tensor,
    norms: tl.tensor,
    ids: tl.tensor,
    ids_stride: tl.tensor,  # 0 for one line of centers, 1 for one center for each row
    n_ids: tl.tensor,
    out: tl.tensor,  # OUT [n_rows, n_ids]
    COSINE: tl.constexpr,
    ROWS: tl.constexpr,
    CENTERS: tl.constexpr,
) -> None:
    n_tiles = tl.cdiv(n_ids, CENTERS)
    lines = tl.program_id(0) // n_tiles * ROWS + tl.arange(0, ROWS)[:, None]
    slots = tl.program_id(0) % n_tiles * CENTERS + tl.arange(0, CENTERS)[None, :]
    line = tl.minimum(lines, n_rows - 1)
    center = tl.load(ids + line * ids_stride + tl.minimum(slots, n_ids - 1)).to(tl.int64)
    first, stop = tl.load(starts + first_row + line), tl.load(starts + first_row + line + 1)

    lanes = tl.zeros((ROWS, CENTERS, LANES), tl.float64)
    for step in tl.range(tl.max(stop - first)):
        exists = first + step < stop
        x = tl.load(values + first + step, mask=exists, other=0).to(tl.float64)
        column = tl.load(columns + first + step, mask=exists, other=0).to(tl.int64)
        c = tl.load(centers + center * center_stride + column * column_stride)
        term = x * c if COSINE else x * (x - (c + c))
        is_its_lane = (column % LANES)[:, :, None] == tl.arange(0, LANES)[None, None, :]
        lanes += tl.where(is_its_lane, term[:, :, None], 0.0)

    sums, norm = fold(lanes), tl.load(norms + center)
    if COSINE:
        found = tl.minimum(1.0 - sums / (tl.load(divisors + first_row + line) * norm), 2.0)
    else:
        found = norm + sums
    targets = out + lines.to(tl.int64) * n_ids + slots
    tl.store(targets, tl.maximum(found, 0.0), mask=(lines < n_rows) & (slots < n_ids))
