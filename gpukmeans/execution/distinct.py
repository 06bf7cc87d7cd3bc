"""The farthest rows that differ from each other. For cosine, multiples of a row count as copies."""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from gpukmeans.backends.sparse.matrix import SparseMatrix, working_columns
from gpukmeans.execution import tasks
from gpukmeans.execution.shard import Labeling, Shard
from gpukmeans.numerics.arithmetic import widen
from gpukmeans.numerics.chunks import row_chunks
from gpukmeans.numerics.types import HostArray

GROWTH = 8  # of the number of rows examined, while too many of them are copies
CHUNK_VALUES = 1 << 15


class FarRow(NamedTuple):
    """These sort the farthest first, and the lowest row on a tie."""

    negated_distance: float
    row: int
    key: bytes  # the same for copies


def farthest(labeling: Labeling, count: int, shard: Shard) -> list[FarRow]:
    """Return up to `count` distinct rows of positive weight, in order."""
    backend, values = shard.backend, shard.rows.values
    found: dict[bytes, FarRow] = {}
    start, stop = 0, count
    while start < shard.n_rows:
        distances, rows = tasks.farthest(labeling, stop, False, shard)
        order = np.lexsort((rows, -distances))[start:stop]
        for chunk in row_chunks(len(order), working_columns(values), CHUNK_VALUES):
            some = order[chunk]
            part = backend.to_host(values[backend.put(rows[some] - shard.first)])
            for place, key in enumerate(_keys(part, shard.metric.is_angular)):
                if key not in found:
                    found[key] = FarRow(-float(distances[some[place]]), int(rows[some[place]]), key)
                    if len(found) == count:
                        return list(found.values())
        start, stop = stop, stop * GROWTH
    return list(found.values())


def merged(count: int, some: list[FarRow], others: list[FarRow]) -> list[FarRow]:
    found: dict[bytes, FarRow] = {}
    for far in sorted(some + others):
        found.setdefault(far.key, far)
    return list(found.values())[:count]


def _keys(rows: Any, as_directions: bool) -> list[bytes]:
    if not isinstance(rows, SparseMatrix):
        return [row.tobytes() for row in _comparable(widen(np, rows), as_directions)]
    keys = []
    for start, stop in pairwise(rows.csr.indptr.tolist()):
        values = _comparable(widen(np, rows.csr.data[start:stop]), as_directions)
        columns = rows.csr.indices[start:stop].astype(np.int64)
        keys.append(columns[values != 0].tobytes() + values[values != 0].tobytes())
    return keys


def _comparable(values: HostArray, as_directions: bool) -> HostArray:
    """Division is exactly rounded, so exact multiples get the same bits. Adding 0 clears -0."""
    if as_directions:  # a row without direction has no weight, and is never asked about
        values = values / np.abs(values).max(axis=-1, keepdims=True)
    return values + 0.0
