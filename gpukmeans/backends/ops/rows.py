"""Getting at rows, memory and threads."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from gpukmeans.backends.ops.operation import Operation
from gpukmeans.backends.protocol import Backend, Rows
from gpukmeans.numerics.arithmetic import widen
from gpukmeans.numerics.chunks import row_chunks
from gpukmeans.numerics.metrics import EUCLIDEAN, Metric
from gpukmeans.numerics.types import Array, HostArray


def chunks(backend: Backend, n_rows: int, row_size: int) -> Iterator[slice]:
    return row_chunks(n_rows, row_size, backend.chunk_size)


@Operation
def load(backend: Backend, values: Array, metric: Metric = EUCLIDEAN) -> Rows:
    """Bring a matrix to the backend and measure its range."""
    xp, values = backend.xp, backend.put(values)
    largest, smallest = xp.zeros(()), xp.full((), math.inf)
    for chunk in chunks(backend, *values.shape):
        magnitudes = xp.abs(widen(xp, values[chunk]))
        largest = xp.maximum(largest, magnitudes.max())
        smallest = xp.minimum(smallest, xp.where(magnitudes > 0, magnitudes, math.inf).min())
    return Rows(values, float(largest), float(smallest), metric)


@Operation
def fetch(backend: Backend, read: Callable[[], Array]) -> Array:
    """`put` what is read, from any thread, beside whatever the backend is working on."""
    return backend.put(read())


@Operation
def take(backend: Backend, rows: Rows, indices: Array) -> Array:
    """Return some rows as float64."""
    return widen(backend.xp, rows.values[indices])


@Operation
def all_to_host(backend: Backend, *arrays: Array) -> list[HostArray]:
    """Like `to_host`, with one wait for all."""
    return [backend.to_host(array) for array in arrays]


@Operation
def zeros(backend: Backend, count: int) -> Array:
    """Return int64 zeros, for a small result."""
    return backend.xp.zeros(count, np.int64)


@Operation
def free_bytes(backend: Backend) -> int | None:
    """Return the free memory of a GPU, or None for the host."""
    return None


@Operation
def for_each(backend: Backend, work: Callable[[Backend, Any], None], items: Sequence[Any]) -> None:
    """Do independent pieces of work in any order, each on the backend that it is handed."""
    for item in items:
        work(backend, item)
