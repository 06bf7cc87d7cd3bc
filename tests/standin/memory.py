"""The simulated cards, their memory, and the counts of what is done on them."""

import collections
import threading
import weakref
from dataclasses import dataclass, field

import numpy as np

POISON = 0xFB  # huge as a float of any width, and far out of range as an index
GUARD = 256

SHARED_KB = {75: 64, 80: 163, 86: 99, 89: 99, 90: 227, 100: 227, 120: 99}


class OutOfMemoryError(MemoryError):
    pass


class _Thread(threading.local):
    device = 0


@dataclass
class Machine:
    capability: int = 90
    n_cards: int = 2
    driver: int = 13_000
    capacity: int = 1 << 34
    float64_slowdown: int = 2
    startup_error: int | None = None
    interpret: bool = True  # without it kernels are compiled and checked, but not run
    launches: list = field(default_factory=list)
    counts: collections.Counter = field(default_factory=collections.Counter)
    used: int = 0
    peak: int = 0
    queued: list = field(default_factory=list)  # asynchronous work on the current stream
    other_stream: list = field(default_factory=list)

    def reset(self, **settings):
        used = self.used
        self.__init__(**settings)
        self.used = self.peak = used

    def flush(self, count=None):
        """Let the current stream run. Until then its copies have not read their sources."""
        with _running:
            for index, work in enumerate(self.queued[:count]):
                if work is not None:
                    self.queued[index] = None
                    work()

    def wait(self):
        self.counts["synchronizations"] += 1
        self.flush()


_running = threading.RLock()
machine = Machine()
current = _Thread()
_live = {}  # first address: (last address + 1, card)


def allocate(shape, dtype, order="C"):
    size = int(np.prod(shape, dtype=np.int64)) * np.dtype(dtype).itemsize
    if machine.used + size > machine.capacity:
        raise OutOfMemoryError(f"Out of memory allocating {size:,} bytes")
    block = np.full(size + 3 * GUARD, POISON, np.uint8)
    offset = GUARD + -block.ctypes.data % GUARD
    start = block.ctypes.data + offset
    _live[start] = (start + size, current.device)
    machine.used += size
    machine.peak = max(machine.peak, machine.used)
    weakref.finalize(block, _free, start, size)
    return np.ndarray(shape, dtype, block, offset, order=order)


def _free(start, size):
    del _live[start]
    machine.used -= size


def extent_of(address):
    """Return the bounds of the allocation that holds an address."""
    for start, (end, card) in list(_live.items()):
        if start <= address <= end:
            assert card == current.device, f"memory of card {card} used on card {current.device}"
            return start, end
    raise AssertionError("a kernel was given a pointer outside device memory")
