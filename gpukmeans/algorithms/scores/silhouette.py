"""Silhouettes from every pair of rows, a tile of the distance matrix at a time.

Rows are sorted by cluster, and each adds up its distances to the others in that order, whatever the
tiles. A tile serves both its rows and its columns. Going through the antidiagonals keeps the order,
and no two tiles of one antidiagonal share a row.
"""

import math
from dataclasses import replace

import numpy as np

from gpukmeans.backends.protocol import Backend, Rows, SilhouetteSums
from gpukmeans.numerics.chunks import row_chunks
from gpukmeans.numerics.types import HostArray

TILE_VALUES = 1 << 22  # the most that one side of a tile holds


def silhouettes(
    backend: Backend, rows: Rows, indices: HostArray, labels: HostArray, weights: HostArray
) -> HostArray:
    """Return the silhouette of each of these rows among them. Labels count from 0."""
    xp, order = backend.xp, np.argsort(labels, kind="stable")
    sources, labels, weights = backend.put(indices[order]), labels[order], weights[order]
    ends = np.flatnonzero(np.diff(labels, append=-1)) + 1
    totals = np.array([math.fsum(part.tolist()) for part in np.split(weights, ends[:-1])])
    closing = np.zeros(len(labels))
    closing[ends - 1] = totals
    tally = SilhouetteSums(
        labels=backend.put(labels.astype(np.int32)),
        weights=backend.put(weights),
        closing=backend.put(closing),
        running=xp.zeros(len(labels)),
        own=xp.zeros(len(labels)),
        other=xp.full(len(labels), np.inf),
    )

    def add_tile(worker: Backend, tile: tuple[slice, slice]) -> None:
        first, second = tile
        some = replace(rows, values=rows.values[sources[first]])
        distances = worker.distance_matrix(
            some, worker.take(rows, sources[second]), np.dtype(float)
        )
        if first == second:  # a cosine may leave a trace there
            distances[(xp.arange(len(distances)),) * 2] = 0.0
        else:
            worker.add_distances(distances.T, tally.part(second), tally.part(first))
        worker.add_distances(distances, tally.part(first), tally.part(second))

    side = min(backend.tile_side, TILE_VALUES // rows.values.shape[1])
    blocks = list(row_chunks(len(labels), 1, side))
    for diagonal in range(2 * len(blocks) - 1):
        firsts = range(max(diagonal - len(blocks) + 1, 0), diagonal // 2 + 1)
        backend.for_each(add_tile, [(blocks[i], blocks[diagonal - i]) for i in firsts])

    rest = np.repeat(totals, np.diff(ends, prepend=0)) - weights
    for row in np.flatnonzero(rest < weights * 2.0**-20):  # there the subtraction loses its digits
        start, stop = np.searchsorted(labels, [labels[row], labels[row] + 1])
        rest[row] = math.fsum([*weights[start:stop].tolist(), -weights[row]])
    with np.errstate(divide="ignore", invalid="ignore"):
        own, other = backend.to_host(tally.own) / rest, backend.to_host(tally.other)
        found = (other - own) / np.maximum(own, other)
    result = np.empty(len(labels))
    result[order] = np.where(np.isfinite(found) & (rest > 0), found, 0.0)  # a lone row scores 0
    return result
