"""Device and pinned memory. Both are the host's own, so an address can be used as it is.

CuPy's pool would hide the ends of arrays, so each array is an allocation of its own here. The
pool's rule stays: freed memory goes straight back to the stream that it was allocated on. Earlier
work on that stream may still use it, and nothing else may.
"""

import bisect
import ctypes
import mmap
from collections import Counter, deque
from dataclasses import dataclass

from tests.support.emulator import streams
from tests.support.emulator.state import machine

POISON = 0xFB
ALIGNMENT = 512
PINNED = -1  # in the place of a card's number
ARENA_BYTES = 1 << 40
MAP_NORESERVE = 0x4000

# Addresses are never used twice, so a stale one cannot pass for a live one.
_arena = mmap.mmap(-1, ARENA_BYTES, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | MAP_NORESERVE)
_base = ctypes.addressof(ctypes.c_char.from_buffer(_arena))
_top = _base
_starts, _live = [], {}
_released = deque()  # by finalizers, which may run in the middle of anything
used = Counter()  # bytes, by card


@dataclass(eq=False)
class Allocation:
    start: int
    stop: int
    device: int
    freed_at: streams.Mark | None = None

    def is_usable_on(self, stream):
        """Whether the work that the stream is running may touch this memory."""
        if self.freed_at is None:
            return True
        return stream is self.freed_at.stream and stream.n_run <= self.freed_at.position


def allocate(size, device):
    global _top
    start, _top = _top, _top + (size + ALIGNMENT + mmap.PAGESIZE) // mmap.PAGESIZE * mmap.PAGESIZE
    ctypes.memset(start, POISON, size)
    _starts.append(start)
    _live[start] = Allocation(start, start + size, device)
    used[device] += size
    if device != PINNED:
        machine.peak_bytes = max(machine.peak_bytes, used[device])
    return _live[start]


def release_later(allocation, stream):
    _released.append((allocation, stream.mark()))


def settle_releases():
    while _released:
        allocation, mark = _released.popleft()
        allocation.freed_at = mark
        used[allocation.device] -= allocation.stop - allocation.start
        if mark.is_reached:
            discard(allocation)
        else:
            mark.stream.enqueue(lambda allocation=allocation: discard(allocation))


def discard(allocation):
    del _live[allocation.start], _starts[bisect.bisect_left(_starts, allocation.start)]
    _arena.madvise(mmap.MADV_DONTNEED, allocation.start - _base, allocation.stop - allocation.start)


def is_in_arena(address):
    return _base <= address < _top


def find(address):
    """Return the allocation that holds an address or ends at it, or None."""
    place = bisect.bisect_right(_starts, address)
    found = _live[_starts[place - 1]] if place else None
    return found if found and address <= found.stop else None


def usable_on(stream):
    return [a for a in _live.values() if a.device == stream.device and a.is_usable_on(stream)]


def check(address, size, stream):
    """Check a range that work on this stream is about to touch. Pageable memory passes."""
    found = find(address)
    if is_in_arena(address) and not (found and found.is_usable_on(stream)):
        raise machine.fault(f"Work on stream {stream.handle} uses memory that has been freed.")
    if found and address + size > found.stop:
        raise machine.fault(f"A transfer of {size} bytes goes out of bounds.")
