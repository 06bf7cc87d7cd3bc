"""The emulated machine: its settings, which tests may change, and a log of what it has done."""

import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple


class Model(NamedTuple):
    shared_kb: int  # for one block
    float64_slowdown: int


CARDS = {75: Model(64, 32), 80: Model(163, 2), 89: Model(99, 64), 90: Model(227, 2)}


class Fault(AssertionError):
    """A card would crash or go wrong here, or the emulator cannot tell what it would do."""


class Call(NamedTuple):
    """`kind` is "launch", "upload", "download", "copy" or "fill"; or else the host has waited.

    That is a "wait" if it left the card idle, and an "overlapped wait" if more work was queued.
    """

    kind: str
    name: str = ""  # of a kernel
    n_bytes: int = 0
    stream: int = 0


@dataclass
class Machine:
    capability: int = 90
    n_cards: int = 2
    n_multiprocessors: int = 1
    driver_version: int = 13_000
    startup_error: int = 0
    capacity: int = 1 << 36  # bytes on each card
    runs_kernels: bool = True
    edit_ptx: Callable[[str, str], str] = lambda name, ptx: ptx  # as a faulty compiler would

    calls: list[Call] = field(default_factory=list)
    work: dict[str, Counter] = field(default_factory=dict)  # by kernel; see `Counts` in memory.h
    faults: list[str] = field(default_factory=list)
    peak_bytes: int = 0
    lock: threading.RLock = field(default_factory=threading.RLock)

    @property
    def model(self):
        return CARDS[self.capability]

    @property
    def launches(self):
        return [call.name for call in self.calls if call.kind == "launch"]

    @property
    def counts(self):
        """The calls of each kind. "device call" is all that are not waits."""
        counts = Counter(call.kind for call in self.calls)
        counts["device call"] = len(self.calls) - counts["wait"] - counts["overlapped wait"]
        return counts

    def clear_log(self):
        self.calls, self.work, self.peak_bytes = [], {}, 0

    def fault(self, message):
        """Return the exception, and keep its message in case the product catches it."""
        self.faults.append(message)
        return Fault(message)


machine = Machine()
