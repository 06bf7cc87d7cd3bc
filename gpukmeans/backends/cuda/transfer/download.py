"""Copies to the host that are queued now and waited for later."""

from collections.abc import Sequence
from typing import Any

import cupy
import cupyx
from cupy.cuda import runtime

from gpukmeans.numerics.types import Array, HostArray

MAX_PINNED_BYTES = 1 << 22


def download_all(arrays: Sequence[Array]) -> list[HostArray]:
    """Copy several arrays with one wait. A copy into pageable memory would wait by itself."""
    if sum(array.nbytes for array in arrays) > MAX_PINNED_BYTES:
        return [array.get() for array in arrays]
    buffers = [cupyx.empty_pinned(array.shape, array.dtype) for array in arrays]
    try:
        for array, buffer in zip(arrays, buffers, strict=True):
            if array.size:
                array.get(out=buffer, blocking=False)
    finally:
        cupy.cuda.get_current_stream().synchronize()
    return buffers


class Download:
    """A pinned buffer for arrays of one shape and dtype. Each copy overwrites the last."""

    def __init__(self, shape: tuple[int, ...], dtype: Any) -> None:
        self.is_pending, self.n_started = False, 0
        self._host: HostArray = cupyx.empty_pinned(shape, dtype)
        self._address, self._event = self._host.ctypes.data, cupy.cuda.Event(disable_timing=True)

    def start(self, array: Array, stream: int) -> int:
        """Queue the copy of a contiguous array, and return its number."""
        self.is_pending, self.n_started = True, self.n_started + 1
        kind = runtime.memcpyDeviceToHost
        runtime.memcpyAsync(self._address, array.data.ptr, self._host.nbytes, kind, stream)
        runtime.eventRecord(self._event.ptr, stream)
        return self.n_started

    @property
    def has_arrived(self) -> bool:
        return bool(self._event.done)

    def result(self) -> HostArray:
        """Wait for the copy, but not for the work behind it."""
        runtime.eventSynchronize(self._event.ptr)
        self.is_pending = False
        return self._host

    def poll(self) -> HostArray | None:
        """Return the copy if it has arrived since the last call."""
        if not (self.is_pending and self.has_arrived):
            return None
        self.is_pending = False
        return self._host

    def __del__(self) -> None:
        """The buffer goes back to CuPy's pool, where a late copy would spoil its next use."""
        if self.is_pending and not self.has_arrived:
            self.result()
