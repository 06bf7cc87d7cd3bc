"""The one small array through which kernels report to the host.

It starts with the limbs of the centers' shift. Kernels only ever add to it, so it needs no
clearing: the host takes the difference from its last reading.
"""

from typing import Any

import numpy as np

from gpukmeans.backends.limbs import ALL_LIMBS
from gpukmeans.backends.protocol import HostArray

N_MOVED = ALL_LIMBS
N_EMPTY = ALL_LIMBS + 1
N_SCORED = ALL_LIMBS + 2  # rows that went through a screen
N_STEPS = ALL_LIMBS + 3  # steps of the exact decision
SIZE = ALL_LIMBS + 4


class Status:
    def __init__(self, xp: Any) -> None:
        self.counters = xp.zeros(SIZE, np.int64)
        self.latest: HostArray = np.zeros(SIZE, np.int64)  # what the last reading added
        self._seen: HostArray = np.zeros(SIZE, np.int64)

    def read(self) -> HostArray:
        """Wait for the device, and return what has been added since the last call."""
        now: HostArray = self.counters.get()
        self.latest, self._seen = now - self._seen, now
        return self.latest
