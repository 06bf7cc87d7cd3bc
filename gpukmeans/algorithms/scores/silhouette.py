"""Silhouettes from every pair of rows, a tile of the distance matrix at a time.

Rows are sorted by cluster, and each adds up its distances to the others in that order, whatever the
tiles. A tile serves both its rows and its columns. Going through the antidiagonals keeps the order,
and no two tiles of one antidiagonal share a row.
"""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from gpukmeans.backends import ops
from gpukmeans.backends.protocol import Backend, Rows
from gpukmeans.backends.sparse.matrix import SparseMatrix
from gpukmeans.numerics.chunks import row_chunks
from gpukmeans.numerics.types import HostArray

TILE_VALUES = 1 << 22  # the most that one side of a tile holds
MAX_SPARSE_SIDE = 128


def silhouettes(
    backend: Backend, rows: Rows, indices: HostArray, labels: HostArray, weights: HostArray
) -> HostArray:
    """Return the silhouette of each of these rows among them. Labels count from 0."""
    xp, order = backend.xp, np.argsort(labels, kind="stable")
    labels, weights = labels[order], weights[order]
    ends = np.flatnonzero(np.diff(labels, append=-1)) + 1
    totals = np.array([math.fsum(part.tolist()) for part in np.split(weights, ends[:-1])])
    closing = np.zeros(len(labels))
    closing[ends - 1] = totals
    given = map(backend.put, (labels.astype(np.int32), weights, closing))
    sums = ops.SilhouetteSums(*given, *(xp.full(len(labels), at) for at in (0.0, 0.0, np.inf)))
    add_all = _add_sparse_rows if isinstance(rows.values, SparseMatrix) else _add_tiles
    add_all(backend, rows, indices[order], sums)

    rest = np.repeat(totals, np.diff(ends, prepend=0)) - weights
    for row in np.flatnonzero(rest < weights * 2.0**-20):  # there the subtraction loses its digits
        start, stop = np.searchsorted(labels, [labels[row], labels[row] + 1])
        rest[row] = math.fsum([*weights[start:stop].tolist(), -weights[row]])
    with np.errstate(divide="ignore", invalid="ignore"):
        own, other = backend.to_host(sums.own) / rest, backend.to_host(sums.other)
        found = (other - own) / np.maximum(own, other)
    result = np.empty(len(labels))
    result[order] = np.where(np.isfinite(found) & (rest > 0), found, 0.0)  # a lone row scores 0
    return result


def _add_tiles(backend: Backend, rows: Rows, indices: HostArray, sums: ops.SilhouetteSums) -> None:
    xp, sources = backend.xp, backend.put(indices)

    def add_tile(worker: Backend, tile: tuple[slice, slice]) -> None:
        first, second = tile
        some = replace(rows, values=rows.values[sources[first]])
        others = ops.take(worker, rows, sources[second])
        distances = worker.distance_matrix(some, others, np.dtype(float))
        if first == second:  # a cosine may leave a trace there
            distances[(xp.arange(len(distances)),) * 2] = 0.0
        else:
            ops.add_distances(worker, distances.T, sums.part(second), sums.part(first))
        ops.add_distances(worker, distances, sums.part(first), sums.part(second))

    side = min(backend.tile_side, TILE_VALUES // rows.values.shape[1])
    blocks = list(row_chunks(len(indices), 1, side))
    for diagonal in range(2 * len(blocks) - 1):
        firsts = range(max(diagonal - len(blocks) + 1, 0), diagonal // 2 + 1)
        ops.for_each(backend, add_tile, [(blocks[i], blocks[diagonal - i]) for i in firsts])


def _add_sparse_rows(
    backend: Any, rows: Rows, indices: HostArray, sums: ops.SilhouetteSums
) -> None:
    """A sparse distance is not symmetric to the last bit, so each row gets all of its own."""
    xp, matrix = backend.xp, rows.values[indices]
    side = math.isqrt(TILE_VALUES * len(matrix) // max(matrix.csr.nnz, len(matrix)))
    for block in row_chunks(len(matrix), 1, min(max(side, 1), MAX_SPARSE_SIDE)):
        narrowed = ops.load(backend, matrix.with_columns_of(block), rows.metric)
        others = ops.take(backend, narrowed, np.arange(block.start, block.stop))
        for chunk, distances in ops.distance_chunks(backend, narrowed, others):
            distances = rows.metric.root(xp, distances)
            both = xp.arange(max(chunk.start, block.start), min(chunk.stop, block.stop))
            distances[both - chunk.start, both - block.start] = 0.0
            ops.add_distances(backend.dense, distances, sums.part(chunk), sums.part(block))
