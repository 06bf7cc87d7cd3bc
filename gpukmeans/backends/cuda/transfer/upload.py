"""Host arrays go up through two pinned buffers: one is filled while the other is in flight."""

from collections.abc import Callable

import cupy
import cupyx
import numpy as np

from gpukmeans.numerics.chunks import ceil_div, row_chunks
from gpukmeans.numerics.types import Array, HostArray
from gpukmeans.runtime import threads

BUFFER_BYTES = 1 << 25
COPYING_THREADS = 4  # one core cannot keep the bus busy


def upload(array: HostArray, on_arrival: Callable[[Array], None]) -> Array:
    """Return a copy on the current device. Fortran order is kept, and any other becomes C order."""
    if array.ndim == 2 and array.flags.f_contiguous and not array.flags.c_contiguous:
        result = upload(array.T, lambda part: None).T
    elif array.nbytes <= BUFFER_BYTES // 8:
        result = cupy.asarray(np.require(array, requirements=["C", "A"]))
    else:
        return _upload_in_chunks(array, on_arrival)
    on_arrival(result)
    return result


def _upload_in_chunks(array: HostArray, on_arrival: Callable[[Array], None]) -> Array:
    result = cupy.empty(array.shape, array.dtype)
    stream = cupy.cuda.get_current_stream()
    chunks = list(row_chunks(len(array), array[:1].nbytes, BUFFER_BYTES))
    buffers = [cupyx.empty_pinned(array[chunk].shape, array.dtype) for chunk in chunks[:2]]
    sent: list[cupy.cuda.Event] = []
    try:
        for index, chunk in enumerate(chunks):
            if index >= 2:
                sent[index - 2].synchronize()
            buffer = buffers[index % 2][: chunk.stop - chunk.start]
            _copy(array[chunk], buffer)
            result[chunk].set(buffer, stream)
            sent.append(stream.record())
            on_arrival(result[chunk])
    finally:
        stream.synchronize()  # before the buffers go back to the pool
    return result


def _copy(source: HostArray, target: HostArray) -> None:
    def work(start: int, stop: int) -> None:
        target[start:stop] = source[start:stop]

    threads.spread(work, len(source), ceil_div(len(source), COPYING_THREADS), COPYING_THREADS)
